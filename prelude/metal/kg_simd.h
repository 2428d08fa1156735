/* Metal's functions over a SIMD-group, which is a warp, and over a quad-group of four lanes. */
#pragma once

#include "../vector/lanes.h"
#include "kg_types.h"

// clang-format off
#define __KG_ANY template <class T, __kg::when<__kg::is_operand<T>> = 0>

#define __KG_MOVES(group, width) \
    __KG_ANY T group##_shuffle(T x, ushort lane) { return __kg::shuffle_index(x, lane, width); } \
    __KG_ANY T group##_broadcast(T x, ushort lane) { return __kg::shuffle_index(x, lane, width); } \
    __KG_ANY T group##_shuffle_xor(T x, ushort mask) { return __kg::shuffle_xor(x, mask, width); } \
    __KG_ANY T group##_shuffle_up(T x, ushort by) { return __kg::shuffle_up(x, by, width); } \
    __KG_ANY T group##_shuffle_down(T x, ushort by) { return __kg::shuffle_down(x, by, width); } \
    __KG_ANY T group##_shuffle_and_fill_up(T x, __kg::same<T> fill, ushort by, ushort run = width) \
    { \
        T own = __kg::shuffle_up(x, by, run), other = __kg::shuffle_down(fill, run - by, run); \
        return __kg::own_lane() % run >= by ? own : other; \
    } \
    __KG_ANY T group##_shuffle_and_fill_down(T x, __kg::same<T> fill, ushort by, \
                                             ushort run = width) \
    { \
        T own = __kg::shuffle_down(x, by, run), other = __kg::shuffle_up(fill, run - by, run); \
        return __kg::own_lane() % run + by < run ? own : other; \
    } \
    __KG_ANY T group##_shuffle_rotate_up(T x, ushort by) \
    { return group##_shuffle_and_fill_up(x, x, by % width); } \
    __KG_ANY T group##_shuffle_rotate_down(T x, ushort by) \
    { return group##_shuffle_and_fill_down(x, x, by % width); }

#define __KG_VOTES(group, width, Bits) \
    struct group##_vote { \
        typedef Bits vote_t; \
        vote_t __bits; \
        constexpr explicit group##_vote(vote_t bits = 0) : __bits(bits) {} \
        constexpr explicit operator vote_t() const { return __bits; } \
        constexpr bool any() const { return uint(__bits) != 0; } \
        constexpr bool all() const { return uint(__bits) == ~0u >> (32 - width); } \
    }; \
    inline uint __##group##_votes(bool holds) \
    { return __kg::ballot(holds) >> (__kg::own_lane() & -width) & ~0u >> (32 - width); } \
    inline group##_vote group##_ballot(bool holds) \
    { return group##_vote(__##group##_votes(holds)); } \
    inline group##_vote group##_active_threads_mask() { return group##_ballot(true); } \
    inline bool group##_any(bool holds) { return __##group##_votes(holds) != 0; } \
    inline bool group##_all(bool holds) { return !group##_any(!holds); } \
    inline bool group##_is_first() \
    { return __kg::own_lane() % width == __kg::ctz(__##group##_votes(true)); } \
    __KG_ANY T group##_broadcast_first(T x) \
    { return __kg::shuffle_index(x, __kg::ctz(__##group##_votes(true)), width); }

#define __KG_REDUCTION(name) \
    __KG_ANY T simd_##name(T x) { return __kg::reduce<__kg::by_##name>(x); } \
    __KG_ANY T quad_##name(T x) { return __kg::reduce_cluster<__kg::by_##name>(x, 4); }
#define __KG_SCAN(kind, name, is_inclusive) \
    __KG_ANY T simd_prefix_##kind##_##name(T x) \
    { return __kg::scan<__kg::by_##name, is_inclusive>(x); }

namespace metal {
__KG_MOVES(simd, 32) __KG_MOVES(quad, 4) __KG_VOTES(simd, 32, ulong) __KG_VOTES(quad, 4, ushort)
__KG_REDUCTION(sum) __KG_REDUCTION(product) __KG_REDUCTION(min) __KG_REDUCTION(max)
__KG_REDUCTION(and) __KG_REDUCTION(or) __KG_REDUCTION(xor)
__KG_SCAN(inclusive, sum, true) __KG_SCAN(inclusive, product, true)
__KG_SCAN(exclusive, sum, false) __KG_SCAN(exclusive, product, false)
}

/* ---- The builtins behind Apple's headers ---- */

#define __KG_SIMD(name) \
    template <class... A> auto __metal_simd_##name(A... a) { return metal::simd_##name(a...); }
__KG_SIMD(broadcast) __KG_SIMD(shuffle) __KG_SIMD(shuffle_up) __KG_SIMD(shuffle_down)
__KG_SIMD(shuffle_xor) __KG_SIMD(shuffle_rotate_up) __KG_SIMD(shuffle_rotate_down)
__KG_SIMD(shuffle_and_fill_up) __KG_SIMD(shuffle_and_fill_down) __KG_SIMD(sum) __KG_SIMD(product)
__KG_SIMD(min) __KG_SIMD(max) __KG_SIMD(prefix_inclusive_sum) __KG_SIMD(prefix_exclusive_sum)
__KG_SIMD(prefix_inclusive_product) __KG_SIMD(prefix_exclusive_product)
namespace metal {
template <class T> struct __is_valid_simdgroup_type {
    static constexpr bool value = __kg::is_operand<T> && sizeof(__kg::element<T>) <= 4 &&
                                  !__is_same(__kg::element<T>, bfloat) && !__is_same(T, bool);
};
}
inline ushort __metal_get_simdgroup_size(ushort) { return 32; }
inline ushort __metal_get_thread_index_in_simdgroup(ushort) { return __kg::own_lane(); }
// clang-format on
