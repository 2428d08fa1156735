/* What Metal and OpenCL C share: this folder is plain C++ in the namespace __kg, on which the
 * libraries of both languages are built.
 *
 * As in kg_cuda.h, a call of an undefined __kg_OP becomes the op OP. Unlike there, names are plain,
 * since no macro of the user's is defined until all of this has been read.
 */
#pragma once

// clang-format off
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong, size_t;
typedef _Float16 half;

#define __KG_PURE extern "C" __attribute__((const, nothrow))
#define __KG_COLLECTIVE extern "C" __attribute__((nothrow, convergent, nomerge))

__KG_PURE uint __kg_thread_index(int axis);
__KG_PURE uint __kg_block_index(int axis);
__KG_PURE uint __kg_block_size(int axis);
__KG_PURE uint __kg_grid_size(int axis);
__KG_COLLECTIVE void __kg_barrier();
__KG_COLLECTIVE void __kg_warp_barrier(uint mask);
extern "C" void __kg_fence(int scope); /* a kg_fence_scope */
extern "C" __attribute__((noreturn)) void __kg_fault(const char *message);

namespace __kg {

template <class T> struct identity { typedef T type; };
template <class T> using same = typename identity<T>::type; /* takes no part in deduction */
template <class T> using plain = __remove_cvref(T);

template <bool, class T> struct enable {};
template <class T> struct enable<true, T> : identity<T> {};
template <bool holds, class T = int> using when = typename enable<holds, T>::type;

template <bool, class A, class B> struct choice : identity<A> {};
template <class A, class B> struct choice<false, A, B> : identity<B> {};
template <bool first, class A, class B> using either = typename choice<first, A, B>::type;

template <class, int... i> struct sequence {};
template <int count> using indices = __make_integer_seq<sequence, int, count>;

/* A loop that is unrolled in the source, so that the arrays it indexes become registers. */
template <class Body, int... i> constexpr void each_of(Body body, sequence<int, i...>)
{ (body(i), ...); }
template <int count, class Body> constexpr void each(Body body) { each_of(body, indices<count>()); }

/* Shared memory for a variable of type T, whose constructor must not run. */
template <class T> struct alignas(T) bytes_for { char __bytes[sizeof(T)]; };
template <class T> using room = either<__is_trivially_constructible(T), T, bytes_for<T>>;

inline uint thread_rank()
{
    uint row = __kg_thread_index(2) * __kg_block_size(1) + __kg_thread_index(1);
    return row * __kg_block_size(0) + __kg_thread_index(0);
}
inline uint block_threads() { return __kg_block_size(0) * __kg_block_size(1) * __kg_block_size(2); }
inline uint block_warps() { return (block_threads() + 31) / 32; }
inline uint own_lane() { return thread_rank() % 32; }

} // namespace __kg
// clang-format on
