/* Metal's atomics, barriers and fences. */
#pragma once

#include "../vector/atomics.h"
#include "kg_types.h"

// clang-format off
namespace metal {

enum memory_order {
    memory_order_relaxed, memory_order_acquire = 2, memory_order_release, memory_order_acq_rel,
    memory_order_seq_cst
};
enum thread_scope {
    thread_scope_thread, thread_scope_threadgroup, thread_scope_device, thread_scope_simdgroup = 4
};
enum class mem_flags {
    mem_none, mem_device, mem_threadgroup, mem_texture = 4, mem_threadgroup_imageblock = 8,
    mem_object_data = 16
};
constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }

inline void threadgroup_barrier(mem_flags) { __kg_barrier(); }
inline void simdgroup_barrier(mem_flags) { __kg_warp_barrier(~0u); }
inline void atomic_thread_fence(mem_flags, memory_order, thread_scope scope = thread_scope_device)
{
    if (scope == thread_scope_device) __kg_fence(1);
    else __kg_fence(0);
}

template <class T> struct atomic { T __value; };
template <class T> using _atomic = atomic<T>;
typedef atomic<bool> atomic_bool;
typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;
typedef atomic<ulong> atomic_ulong;
typedef atomic<float> atomic_float;

template <class T> T atomic_load_explicit(const volatile atomic<T> *place, memory_order)
{ return place->__value; }
template <class T>
void atomic_store_explicit(volatile atomic<T> *place, __kg::same<T> x, memory_order)
{ place->__value = x; }

#define __KG_UPDATE(name, operation) \
    template <class T> \
    T atomic_##name##_explicit(volatile atomic<T> *place, __kg::same<T> x, memory_order) \
    { return __kg::atomics::operation(&place->__value, x); }
__KG_UPDATE(exchange, exchange) __KG_UPDATE(fetch_add, fetch_add) __KG_UPDATE(fetch_sub, fetch_sub)
__KG_UPDATE(fetch_min, fetch_min) __KG_UPDATE(fetch_max, fetch_max) __KG_UPDATE(fetch_or, fetch_or)
__KG_UPDATE(fetch_and, fetch_and) __KG_UPDATE(fetch_xor, fetch_xor) __KG_UPDATE(min, fetch_min)
__KG_UPDATE(max, fetch_max)

template <class T>
bool atomic_compare_exchange_weak_explicit(volatile atomic<T> *place, T *expected,
                                           __kg::same<T> desired, memory_order, memory_order)
{ return __kg::atomics::compare_exchange(&place->__value, expected, desired); }

} // namespace metal
// clang-format on
