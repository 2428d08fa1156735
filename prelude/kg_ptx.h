/* What the C++ that the importer writes for PTX instructions builds on; see ptx_forms.def. */
#pragma once

namespace __kg_ptx
{
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef _Float16 f16;
typedef __bf16 bf16;
typedef float f32;
typedef double f64;
typedef char *pointer;

/* ---- Registers hold bits, whatever type they were declared with ---- */

template <class T> constexpr bool is_float = __is_floating_point(T);
template <int bytes> struct word;
template <> struct word<1> {
    typedef u8 type;
};
template <> struct word<2> {
    typedef u16 type;
};
template <> struct word<4> {
    typedef u32 type;
};
template <> struct word<8> {
    typedef u64 type;
};
template <class T> using bits = typename word<sizeof(T)>::type;

/* Lane `lane` of `x`, seen as a row of T. A float stays a float where it can. */
template <class T, class From> __KG_FUNCTION T get(From x, int lane = 0)
{
    if constexpr (__is_same(T, From) || (is_float<T> && is_float<From> && sizeof(T) > 2))
        return x;
    else if constexpr (is_float<From>)
        return get<T>(__builtin_bit_cast(bits<From>, x), lane);
    else if constexpr (__is_pointer(From))
        return get<T>((u64)x, lane);
    else if constexpr (is_float<T>)
        return __builtin_bit_cast(T, get<bits<T>>(x, lane));
    else if constexpr (sizeof(T) < sizeof(From) && !__is_same(T, bool))
        return (T)(x >> 8 * sizeof(T) * lane);
    else
        return (T)x;
}

template <class To, class T> __KG_FUNCTION void put(To &to, T x)
{
    to = get<To>(x);
}

template <class T, class... Rest> __KG_FUNCTION u64 pack(T low, Rest... rest)
{
    if constexpr (sizeof...(rest) == 0)
        return get<bits<T>>(low);
    else
        return get<bits<T>>(low) | pack(rest...) << 8 * sizeof(T);
}

template <class T, class From> __KG_FUNCTION T *at(From address, long offset)
{
    if constexpr (__is_pointer(From))
        return (T *)(address + offset);
    else
        return (T *)((pointer)(u64)(bits<From>)address + offset);
}

/* ---- Numbers ---- */

template <class T> constexpr int width = 8 * sizeof(T);
template <class T> constexpr T lowest = __is_signed(T) ? T(1ull << (width<T> - 1)) : 0;
template <class T> constexpr T highest = T(~lowest<T>);

template <class T, class From> __KG_FUNCTION T clamp(From x)
{
    if constexpr (is_float<From>)
        return x != x                  ? 0
               : x <= (From)lowest<T>  ? lowest<T>
               : x >= (From)highest<T> ? highest<T>
                                       : T(x);
    else
        return x < 0 ? (s64)x<(s64)lowest<T> ? lowest<T> : T(x) : (u64)x>(u64) highest<T>
                           ? highest<T>
                           : T(x);
}

template <class T> __KG_FUNCTION auto widen(T x)
{
    if constexpr (__is_signed(T))
        return (s64)x;
    else
        return (u64)x;
}

template <class T> __KG_FUNCTION T high_product(T a, T b)
{
    if constexpr (sizeof(T) < 8)
        return widen(a) * widen(b) >> width<T>;
    else
        return __is_signed(T) ? __mul64hi(a, b) : __umul64hi(a, b);
}

template <class T> __KG_FUNCTION T shift_left(T a, u32 n)
{
    return n < width<T> ? bits<T>(a) << n : 0;
}
template <class T> __KG_FUNCTION T shift_right(T a, u32 n)
{
    return n < width<T> ? a >> n : a < 0 ? -1 : 0;
}

template <class T> __KG_FUNCTION T extract_field(T a, u32 first, u32 count)
{
    u32 end = min(first + count, (u32)width<T>);
    T raised = shift_left(a, width<T> - end);
    return count ? shift_right(raised, width<T> - end + min(first, end)) : 0;
}

template <class T> __KG_FUNCTION T insert_field(T field, T a, u32 first, u32 count)
{
    T mask = shift_left<T>(~shift_left<T>(~T(0), count), first);
    return a & ~mask | shift_left(field, first) & mask;
}

/* The top bit of each selector asks for the byte's sign. */
__KG_FUNCTION u32 signs(u32 bytes, u32 selector, int place)
{
    u32 mask = 0xffu << 8 * place;
    return selector >> 4 * place & 8 ? bytes >> 8 * place & 0x80 ? mask : 0 : bytes & mask;
}
__KG_FUNCTION u32 permute(u32 a, u32 b, u32 c)
{
    u32 bytes = __byte_perm(a, b, c);
    return c & 0x8888
               ? signs(bytes, c, 0) | signs(bytes, c, 1) | signs(bytes, c, 2) | signs(bytes, c, 3)
               : bytes;
}

/* Split on each input in turn, so that a constant table folds to what one would write. */
__KG_FUNCTION u32 look_up(u32 c, u32 table)
{
    return c & -(table >> 1 & 1) | ~c & -(table & 1);
}
__KG_FUNCTION u32 look_up(u32 b, u32 c, u32 table)
{
    return b & look_up(c, table >> 2) | ~b & look_up(c, table);
}
__KG_FUNCTION u32 look_up(u32 a, u32 b, u32 c, u32 table)
{
    return a & look_up(b, c, table >> 4) | ~a & look_up(b, c, table);
}

__KG_PRIMITIVE __attribute__((const)) f64 __kg_saturate_f64(f64);
__KG_FUNCTION f32 relu(f32 x)
{
    return x < 0 ? 0 : x;
}
template <class T> __KG_FUNCTION T with_nan(T a, T b, T extreme)
{
    return a != a ? a : b != b ? b : extreme;
}

/* ---- Comparisons, by their modifiers ---- */

#define __KG_TEST(name, ...)                                                                       \
    template <class T> __KG_FUNCTION bool is_##name(T a, T b)                                      \
    {                                                                                              \
        return __VA_ARGS__;                                                                        \
    }
__KG_TEST(eq, a == b)
__KG_TEST(ne, is_float<T> ? (a < b) | (a > b) : a != b)
__KG_TEST(lt, a < b)
__KG_TEST(le, a <= b)
__KG_TEST(gt, a > b)
__KG_TEST(ge, a >= b)
__KG_TEST(lo, a < b)
__KG_TEST(ls, a <= b)
__KG_TEST(hi, a > b)
__KG_TEST(hs, a >= b)
__KG_TEST(equ, !is_ne(a, b))
__KG_TEST(neu, a != b)
__KG_TEST(ltu, !(a >= b))
__KG_TEST(leu, !(a > b))
__KG_TEST(gtu, !(a <= b))
__KG_TEST(geu, !(a < b))
__KG_TEST(nan, (a != a) | (b != b))
__KG_TEST(num, !is_nan(a, b))

/* ---- Shuffles: `c` holds a mask of the lane's segment, and a bound within it ---- */

__KG_FUNCTION int segment(u32 c)
{
    return c >> 8 & 31;
}
__KG_FUNCTION int first_lane(u32 c)
{
    return __kg_lane() & segment(c);
}
__KG_FUNCTION int bound(u32 c)
{
    return first_lane(c) | c & 31 & ~segment(c);
}

#define __KG_PTX_SHUFFLE(mode, usual_bound, function, source, compare)                             \
    __KG_FUNCTION int source_##mode(int b, u32 c)                                                  \
    {                                                                                              \
        int lane = __kg_lane();                                                                    \
        b &= 31;                                                                                   \
        return source;                                                                             \
    }                                                                                              \
    __KG_FUNCTION bool reaches_##mode(int b, u32 c)                                                \
    {                                                                                              \
        return source_##mode(b, c) compare bound(c);                                               \
    }                                                                                              \
    template <class T> __KG_FUNCTION T shuffle_##mode(T a, int b, u32 c, u32 mask)                 \
    {                                                                                              \
        int lanes = 32 - segment(c);                                                               \
        if ((lanes & (lanes - 1)) == 0 && ((c ^ usual_bound) & (lanes - 1)) == 0)                  \
            return function(mask, a, b & 31, lanes);                                               \
        return __shfl_sync(mask, a, reaches_##mode(b, c) ? source_##mode(b, c) : __kg_lane());     \
    }
__KG_PTX_SHUFFLE(up, 0, __shfl_up_sync, lane - b, >=)
__KG_PTX_SHUFFLE(down, 31, __shfl_down_sync, lane + b, <=)
__KG_PTX_SHUFFLE(bfly, 31, __shfl_xor_sync, lane ^ b, <=)
__KG_PTX_SHUFFLE(idx, 31, __shfl_sync, first_lane(c) | b & ~segment(c), <=)

/* NVVM's own form of the intrinsic takes the mode as a number. */
__KG_FUNCTION void shuffle_by_mode(int &value, bool &reaches, int mode, int a, int b, u32 c,
                                   u32 mask)
{
    switch (mode) {
    case 0: value = shuffle_idx(a, b, c, mask), reaches = reaches_idx(b, c); break;
    case 1: value = shuffle_up(a, b, c, mask), reaches = reaches_up(b, c); break;
    case 2: value = shuffle_down(a, b, c, mask), reaches = reaches_down(b, c); break;
    default: value = shuffle_bfly(a, b, c, mask), reaches = reaches_bfly(b, c);
    }
}

/* ---- For builtins.c ---- */

template <class T> __KG_FUNCTION bits<T> plain(T x)
{
    return x;
}
template <class T> __KG_FUNCTION T funnel(T high, T low, u32 n)
{
    return shift_left(high, n) | shift_right(plain(low), width<T> - n);
}

/* The mask has two bits for NaNs, and then one for each class from -inf to +inf. */
template <class T> __KG_FUNCTION bool is_in_class(T x, int mask)
{
    int size = isinf(x) ? 3 : isnormal(x) ? 2 : x != 0;
    return isnan(x) ? mask & 2 : mask >> (signbit(x) ? 5 - size : 6 + size) & 1;
}

struct missing {
};
struct any_pointer {
    pointer address;
    template <class T> __KG_INLINE operator T *() const
    {
        return (T *)address;
    }
};
template <class T> __KG_FUNCTION T argument(T x)
{
    return x;
}
__KG_FUNCTION any_pointer argument(pointer x)
{
    return {x};
}

#define __KG_CALLER(name) [](auto... a) -> decltype(name(a...)) { return name(a...); }
template <class F, class G, class... A>
__KG_FUNCTION auto call(int, F f, G, A... a) -> decltype(f(a...))
{
    return f(a...);
}
template <class F, class G, class... A> __KG_FUNCTION auto call(long, F, G g, A... a)
{
    return g(a...);
}
template <class F, class G> __KG_FUNCTION auto either(F f, G g)
{
    return [=](auto... a) { return call(0, f, g, a...); };
}
#define __KG_FIRST_OF(first, second, undefined)                                                    \
    either(__KG_CALLER(first), either(__KG_CALLER(second), [](auto...) { return undefined({}); }))

/* ---- Memory ---- */

__KG_PRIMITIVE f16 __kg_atomic_add_f16(void *, f16);
__KG_PRIMITIVE bf16 __kg_atomic_add_bf16(void *, bf16);
__KG_PRIMITIVE f32 __kg_atomic_fmin_f32(void *, f32);
__KG_PRIMITIVE f32 __kg_atomic_fmax_f32(void *, f32);
__KG_PRIMITIVE f64 __kg_atomic_fmin_f64(void *, f64);
__KG_PRIMITIVE f64 __kg_atomic_fmax_f64(void *, f64);
using ::atomicAdd;
__KG_FUNCTION f32 atomicAdd(f16 *place, f32 x)
{
    return __kg_atomic_add_f16(place, x);
}
__KG_FUNCTION f32 atomicAdd(bf16 *place, f32 x)
{
    return __kg_atomic_add_bf16(place, x);
}

/* Copies `used` bytes, and fills the rest with zeros. */
__KG_FUNCTION void copy(u32 *to, const u32 *from, u32 bytes, u32 used)
{
    if (used == bytes) {
        memcpy(to, from, bytes);
        return;
    }
    for (u32 i = 0; i < bytes / 4; i++)
        to[i] = 4 * i + 4 <= used ? from[i] : 4 * i + 2 == used ? *(const u16 *)(from + i) : 0;
    if (used % 2)
        __kg_fault(
            "cp.async copies an odd number of bytes, which is not supported; use plain loads");
}
} // namespace __kg_ptx
