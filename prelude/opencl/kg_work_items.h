/* OpenCL C's functions on a work-item's place, and those in which work-items take part together:
 * barriers, atomics, copies, sub-groups and work-groups. A sub-group is a warp. */
#pragma once

#include "../vector/atomics.h"
#include "../vector/lanes.h"
#include "kg_functions.h"

// clang-format off
namespace __kg::opencl {

/* ---- Places ---- */

#define __KG_AXIS(name, op, beyond) \
    inline size_t name(uint axis) \
    { return axis == 0 ? op(0) : axis == 1 ? op(1) : axis == 2 ? op(2) : beyond; }
__KG_AXIS(get_local_id, __kg_thread_index, 0) __KG_AXIS(get_group_id, __kg_block_index, 0)
__KG_AXIS(get_local_size, __kg_block_size, 1) __KG_AXIS(get_num_groups, __kg_grid_size, 1)
__KG_ALIAS(get_enqueued_local_size, get_local_size)

inline size_t get_global_id(uint axis)
{ return get_group_id(axis) * get_local_size(axis) + get_local_id(axis); }
inline size_t get_global_size(uint axis) { return get_num_groups(axis) * get_local_size(axis); }
inline size_t get_global_offset(uint) { return 0; }
inline uint get_work_dim() { return get_global_size(2) > 1 ? 3 : get_global_size(1) > 1 ? 2 : 1; }
inline size_t get_local_linear_id() { return thread_rank(); }
inline size_t get_global_linear_id()
{
    size_t row = get_global_id(2) * get_global_size(1) + get_global_id(1);
    return row * get_global_size(0) + get_global_id(0);
}

inline uint get_sub_group_local_id() { return own_lane(); }
inline uint get_sub_group_id() { return thread_rank() / 32; }
inline uint get_max_sub_group_size() { return 32; }
inline uint get_sub_group_size() { return min(32u, block_threads() - thread_rank() / 32 * 32); }
__KG_ALIAS(get_num_sub_groups, block_warps) __KG_ALIAS(get_enqueued_num_sub_groups, block_warps)

/* For reqd_work_group_size. */
inline void require_local_size(uint x, uint y, uint z)
{
    if ((x != __kg_block_size(0)) | (y != __kg_block_size(1)) | (z != __kg_block_size(2)))
        __kg_fault("is in a block that is not the reqd_work_group_size; launch with that shape");
}

/* ---- Barriers and fences ---- */

enum { SCOPE_DEVICE = 2, GLOBAL_FENCE = 2 }; /* as clang's header numbers them */

inline void barrier(uint) { __kg_barrier(); }
inline void work_group_barrier(uint, int = 0) { __kg_barrier(); }
inline void sub_group_barrier(uint, int = 0) { __kg_warp_barrier(~0u); }
inline void mem_fence(uint) { __kg_fence(0); }
__KG_ALIAS(read_mem_fence, mem_fence) __KG_ALIAS(write_mem_fence, mem_fence)
inline void atomic_work_item_fence(uint flags, int, int scope)
{
    if (flags & GLOBAL_FENCE && (scope == SCOPE_DEVICE || scope == SCOPE_DEVICE + 1)) __kg_fence(1);
    else __kg_fence(0);
}

/* ---- Copies, which are done at once; waiting for one is a barrier ---- */

template <class T>
void copy_together(T *to, size_t to_stride, const T *from, size_t from_stride, size_t count)
{
    for (size_t i = thread_rank(); i < count; i += block_threads())
        to[i * to_stride] = from[i * from_stride];
}
template <class T> void *async_work_group_copy(T *to, const T *from, size_t count, void *event)
{ copy_together(to, 1, from, 1, count); return event; }
template <class T>
void *async_gather(T *to, const T *from, size_t count, size_t stride, void *event)
{ copy_together(to, 1, from, stride, count); return event; }
template <class T>
void *async_scatter(T *to, const T *from, size_t count, size_t stride, void *event)
{ copy_together(to, stride, from, 1, count); return event; }
inline void wait_group_events(int, void *) { __kg_barrier(); }
inline void prefetch(const void *, size_t) {}

/* ---- Atomics; the arguments after the operand are an order and a scope ---- */

#define __KG_OLD_ATOMIC(name, ...) \
    __KG_ALIAS(atomic_##name, __VA_ARGS__) __KG_ALIAS(atom_##name, __VA_ARGS__)
#define __KG_NEW_ATOMIC(name, ...) \
    template <class T, class X, class... Order> auto atomic_##name(T *place, X x, Order...) \
    { return __VA_ARGS__; } \
    __KG_ALIAS(atomic_##name##_explicit, atomic_##name)
#define __KG_ATOMIC(name) \
    __KG_OLD_ATOMIC(name, atomics::fetch_##name) \
    __KG_NEW_ATOMIC(fetch_##name, atomics::fetch_##name(place, x))
__KG_ATOMIC(add) __KG_ATOMIC(sub) __KG_ATOMIC(min) __KG_ATOMIC(max) __KG_ATOMIC(and)
__KG_ATOMIC(or) __KG_ATOMIC(xor)

__KG_GENERIC(increment, 1, atomics::fetch_add(x, 1))
__KG_GENERIC(decrement, 1, atomics::fetch_sub(x, 1))
__KG_OLD_ATOMIC(inc, increment) __KG_OLD_ATOMIC(dec, decrement)
__KG_OLD_ATOMIC(xchg, atomics::exchange) __KG_OLD_ATOMIC(cmpxchg, atomics::compare_swap)
__KG_NEW_ATOMIC(exchange, atomics::exchange(place, x))
__KG_NEW_ATOMIC(store, void(*(volatile T *)place = x)) __KG_ALIAS(atomic_init, atomic_store)

template <class T, class... Order> T atomic_load(T *place, Order...)
{ return *(volatile T *)place; }
template <class T, class... Order>
bool atomic_compare_exchange_strong(T *place, T *expected, T x, Order...)
{ return atomics::compare_exchange(place, expected, x); }
__KG_ALIAS(atomic_load_explicit, atomic_load)
__KG_ALIAS(atomic_compare_exchange_strong_explicit, atomic_compare_exchange_strong)
__KG_ALIAS(atomic_compare_exchange_weak, atomic_compare_exchange_strong)
__KG_ALIAS(atomic_compare_exchange_weak_explicit, atomic_compare_exchange_strong)

/* ---- Sub-groups ---- */

__KG_ALIAS(sub_group_broadcast, shuffle_index)
__KG_ALIAS(sub_group_non_uniform_broadcast, shuffle_index)
__KG_ALIAS(sub_group_shuffle, shuffle_index) __KG_ALIAS(sub_group_shuffle_xor, shuffle_xor)
__KG_ALIAS(sub_group_shuffle_up, shuffle_up) __KG_ALIAS(sub_group_shuffle_down, shuffle_down)
__KG_GENERIC(sub_group_broadcast_first, 1, shuffle_index(x, first_active_lane()))
template <class T> T sub_group_clustered_rotate(T x, int by, uint run)
{ return shuffle_index(x, (own_lane() + by) & (run - 1), run); }
template <class T> T sub_group_rotate(T x, int by) { return sub_group_clustered_rotate(x, by, 32); }

inline int sub_group_any(int holds) { return ballot(holds) != 0; }
inline int sub_group_all(int holds) { return !sub_group_any(!holds); }
inline int sub_group_elect() { return own_lane() == first_active_lane(); }
__KG_ALIAS(sub_group_non_uniform_any, sub_group_any)
__KG_ALIAS(sub_group_non_uniform_all, sub_group_all)
__KG_GENERIC(sub_group_non_uniform_all_equal, 1, sub_group_all(x == sub_group_broadcast_first(x)))

__KG_GENERIC(sub_group_ballot, 1, vector<T, 4>(ballot(x), 0, 0, 0))
template <class T> int sub_group_ballot_bit_extract(T votes, uint lane)
{ return votes[0] >> lane & 1; }
__KG_GENERIC(sub_group_inverse_ballot, 1, sub_group_ballot_bit_extract(x, own_lane()))
__KG_GENERIC(present, 1, x[0] & ~0u >> (32 - get_sub_group_size()))
__KG_GENERIC(sub_group_ballot_bit_count, 1, popcount(present(x)))
__KG_GENERIC(sub_group_ballot_inclusive_scan, 1, popcount(x[0] << (31 - own_lane())))
__KG_GENERIC(sub_group_ballot_exclusive_scan, 1, popcount(x[0] & ~(~0u << own_lane())))
__KG_GENERIC(sub_group_ballot_find_lsb, 1, ctz(present(x)))
__KG_GENERIC(sub_group_ballot_find_msb, 1, 31 - clz(present(x)))

#define __KG_COMBINED(group, name, By) \
    __KG_GENERIC(group##_reduce_##name, 1, reduce<By>(x)) \
    __KG_GENERIC(group##_scan_inclusive_##name, 1, scan<By, true>(x)) \
    __KG_GENERIC(group##_scan_exclusive_##name, 1, scan<By, false>(x))
#define __KG_NON_UNIFORM(name, By) \
    __KG_COMBINED(sub_group_non_uniform, name, By) \
    __KG_ALIAS(sub_group_clustered_reduce_##name, reduce_cluster<By>)
__KG_COMBINED(sub_group, add, by_sum) __KG_COMBINED(sub_group, min, by_min)
__KG_COMBINED(sub_group, max, by_max)
__KG_NON_UNIFORM(add, by_sum) __KG_NON_UNIFORM(mul, by_product) __KG_NON_UNIFORM(min, by_min)
__KG_NON_UNIFORM(max, by_max) __KG_NON_UNIFORM(and, by_and) __KG_NON_UNIFORM(or, by_or)
__KG_NON_UNIFORM(xor, by_xor)

/* ---- Work-groups ---- */

__KG_CARRIERS(__KG_REDUCE, block_reduce)

/* Combines what the last lanes of the first `warps` warps hold. */
template <class By, class T> T combine_warps(T x, uint warps)
{
    static __attribute__((address_space(3), loader_uninitialized)) T sub_group_results[32];
    T *results = (T *)sub_group_results, combined = By::template identity<T>();
    if (own_lane() + 1 == get_sub_group_size())
        results[get_sub_group_id()] = x;
    __kg_barrier();
    for (uint i = 0; i < warps; i++)
        combined = By::combine(combined, results[i]);
    __kg_barrier();
    return combined;
}

template <class By, class T> T reduce_block(T x)
{
    if constexpr (By::template code<T> >= 0)
        return T(carry_block_reduce<By::template code<T>>(carrier<T>(x)));
    else return combine_warps<By>(scan<By, true>(x), block_warps());
}

template <class By, bool is_inclusive, class T> T scan_block(T x)
{
    T before = combine_warps<By>(scan<By, true>(x), get_sub_group_id());
    return By::combine(before, scan<By, is_inclusive>(x));
}

#define __KG_WORK_GROUP(name, By) \
    __KG_GENERIC(work_group_reduce_##name, 1, reduce_block<By>(x)) \
    __KG_GENERIC(work_group_scan_inclusive_##name, 1, scan_block<By, true>(x)) \
    __KG_GENERIC(work_group_scan_exclusive_##name, 1, scan_block<By, false>(x))
__KG_WORK_GROUP(add, by_sum) __KG_WORK_GROUP(min, by_min) __KG_WORK_GROUP(max, by_max)

inline int work_group_any(int holds) { return reduce_block<by_sum>(int(holds != 0)) != 0; }
inline int work_group_all(int holds) { return !work_group_any(!holds); }
template <class T> T work_group_broadcast(T value, size_t x, size_t y = 0, size_t z = 0)
{
    bool is_source = (x == get_local_id(0)) & (y == get_local_id(1)) & (z == get_local_id(2));
    return reduce_block<by_sum>(is_source ? value : -T(0));
}

} // namespace __kg::opencl
// clang-format on
