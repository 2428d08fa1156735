/* Shuffles, reductions and scans over the lanes of a warp that are active. */
#pragma once

#include "maths.h"

// clang-format off
__KG_COLLECTIVE uint __kg_ballot(bool holds, uint mask);

namespace __kg {

/* What the IR moves and reduces a T as. */
template <class T> using carrier =
    either<__is_floating_point(T), either<sizeof(T) == 8, double, float>,
           either<sizeof(T) == 8, long, int>>;

#define __KG_CARRIERS(define, op) \
    define(op, int, i32) define(op, long, i64) define(op, float, f32) define(op, double, f64)

/* ---- Shuffles ---- */

#define __KG_MOVE(op, T, suffix) \
    __KG_COLLECTIVE T __kg_##op##_##suffix(T, int lane, int width, uint mask); \
    inline T carry_##op(T x, int lane, int width) \
    { return __kg_##op##_##suffix(x, lane, width, ~0u); }
#define __KG_SHUFFLE(op) \
    __KG_CARRIERS(__KG_MOVE, op) \
    template <class T, when<is_operand<T>> = 0> T op(T x, int lane, int width = 32) \
    { \
        if constexpr (is_vector<T>) \
            return map([=](auto part) { return op(part, lane, width); }, x); \
        else return T(carry_##op(carrier<T>(x), lane, width)); \
    }
__KG_SHUFFLE(shuffle_index) __KG_SHUFFLE(shuffle_xor) __KG_SHUFFLE(shuffle_up)
__KG_SHUFFLE(shuffle_down)

inline uint ballot(bool holds) { return __kg_ballot(holds, ~0u); }
inline uint first_active_lane() { return ctz(ballot(true)); }

/* ---- Combiners; `code` is the kg_combiner with which the IR reduces, or -1 ---- */

#define __KG_COMBINER(name, neutral, combined, reduced) \
    struct name { \
        template <class T> static constexpr T identity() { return T(neutral); } \
        template <class T> static T combine(T x, T y) { return T(combined); } \
        template <class T> static constexpr int code = reduced; \
    };
template <class T> constexpr T top()
{
    if constexpr (__is_floating_point(T)) return T(__builtin_inff());
    else return highest<T>;
}
template <class T> constexpr T bottom()
{
    if constexpr (__is_floating_point(T)) return -top<T>();
    else return lowest<T>;
}

__KG_COMBINER(by_sum, 0, x + y, __is_floating_point(T) || sizeof(T) <= 4 ? 0 : -1)
__KG_COMBINER(by_product, 1, x * y, -1)
__KG_COMBINER(by_min, top<T>(), min(x, y), __is_floating_point(T) ? 7 : -1)
__KG_COMBINER(by_max, bottom<T>(), max(x, y), __is_floating_point(T) ? 8 : -1)
__KG_COMBINER(by_and, ~0ul, x & y, -1)
__KG_COMBINER(by_or, 0, x | y, -1)
__KG_COMBINER(by_xor, 0, x ^ y, -1)

#define __KG_REDUCE(op, T, suffix) \
    __KG_COLLECTIVE T __kg_##op##_##suffix(int combiner, T); \
    template <int code> T carry_##op(T x) { return __kg_##op##_##suffix(code, x); }
__KG_CARRIERS(__KG_REDUCE, warp_reduce)

/* ---- Scans and reductions ---- */

/* A ladder needs each lane to pass values on, so it serves only where no lane in between is off. */
template <class By, bool is_inclusive, class T> T scan_scalar(T x)
{
    uint active = ballot(true), lane = own_lane();
    T result = By::template identity<T>();
    if (active & (active + 1)) {
        for (uint i = 0; i < 32; i++) {
            T other = shuffle_index(x, i);
            if (active >> i & 1 && i < lane + is_inclusive)
                result = By::combine(result, other);
        }
        return result;
    }
    each<5>([&](int step) {
        T other = shuffle_up(x, 1 << step);
        x = lane >> step ? By::combine(other, x) : x;
    });
    if constexpr (is_inclusive)
        return x;
    T before = shuffle_up(x, 1);
    return lane ? before : result;
}

template <class By, bool is_inclusive, class T> T scan(T x)
{
    if constexpr (is_vector<T>)
        return map([](auto part) { return scan<By, is_inclusive>(part); }, x);
    else return scan_scalar<By, is_inclusive>(x);
}

template <class By, class T> T reduce(T x)
{
    if constexpr (is_vector<T>)
        return map([](auto part) { return reduce<By>(part); }, x);
    else if constexpr (By::template code<T> >= 0)
        return T(carry_warp_reduce<By::template code<T>>(carrier<T>(x)));
    else
        return shuffle_index(scan<By, true>(x), 31 - clz(ballot(true)));
}

/* Over each run of `width` lanes, a power of two. */
template <class By, class T> T reduce_cluster(T x, int width)
{
    uint active = ballot(true), first = own_lane() & -width;
    T result = By::template identity<element<T>>();
    for (int i = 0; i < width; i++) {
        T other = shuffle_index(x, i, width);
        if (active >> (first + i) & 1)
            result = By::combine(result, other);
    }
    return result;
}

} // namespace __kg
// clang-format on
