/* Shuffles, reductions and scans of any type over groups of `__width` lanes, a power of two.
 * Cooperative groups and CUB are built on these. */
#pragma once

#include "kg_std.h"

// clang-format off
template <int __width> __KG_FUNCTION unsigned __kg_group_mask()
{
    static_assert(__width <= 32 && (__width & (__width - 1)) == 0,
                  "only groups of 1, 2, 4, 8, 16 or 32 threads can exchange values");
    return __width == 32 ? ~0u : ~0u >> (32 - __width) << (__kg_lane() & -__width);
}

/* A struct goes word by word. */
#define __KG_MOVE(__name, __shuffle) \
    template <int __width, class __T> \
    __KG_FUNCTION __T __name(__T __x, int __lane, unsigned __mask = __kg_group_mask<__width>()) \
    { \
        if constexpr (__is_arithmetic(__T)) { \
            return __shuffle(__mask, __x, __lane, __width); \
        } else { \
            int __words[(sizeof __x + 3) / 4] = {}; \
            memcpy(__words, &__x, sizeof __x); \
            __kg_each<sizeof __words / 4>([&](int __i) { \
                __words[__i] = __name<__width>(__words[__i], __lane, __mask); \
            }); \
            memcpy(&__x, __words, sizeof __x); \
            return __x; \
        } \
    }

/* A loop that is unrolled in the source, so that the arrays it indexes become registers. */
template <int __count, class __Body> __KG_FUNCTION void __kg_each(__Body __body)
{
    if constexpr (__count > 0) {
        __kg_each<__count - 1>(__body);
        __body(__count - 1);
    }
}

__KG_MOVE(__kg_from_lane, __shfl_sync) __KG_MOVE(__kg_from_partner, __shfl_xor_sync)
__KG_MOVE(__kg_from_below, __shfl_up_sync) __KG_MOVE(__kg_from_above, __shfl_down_sync)

/* Room for values in shared memory, where nothing may have a constructor. */
template <class __T, int __count> struct __kg_room {
    alignas(__T) std::conditional_t<__is_trivial(__T), __T, char[sizeof(__T)]> __items[__count];
    __KG_INLINE __T &operator[](int __i) { return reinterpret_cast<__T *>(__items)[__i]; }
};

/* Every lane gets the result; the operator must commute. */
template <int __width, class __T, class __Op> __KG_FUNCTION __T __kg_reduce_all(__T __x, __Op __op)
{
    for (int __distance = __width / 2; __distance > 0; __distance /= 2)
        __x = __op(__x, __kg_from_partner<__width>(__x, __distance));
    return __x;
}

/* The first lane gets the result over the first `__valid` lanes, with operands in order. */
template <int __width, class __T, class __Op>
__KG_FUNCTION __T __kg_reduce_first(__T __x, __Op __op, int __valid)
{
    for (int __distance = 1; __distance < __width; __distance *= 2) {
        __T __other = __kg_from_above<__width>(__x, __distance);
        if ((int)__kg_lane() % __width + __distance < min(__valid, __width))
            __x = __op(__x, __other);
    }
    return __x;
}

template <int __width, class __T, class __Op> __KG_FUNCTION __T __kg_scan(__T __x, __Op __op)
{
    for (int __distance = 1; __distance < __width; __distance *= 2) {
        __T __other = __kg_from_below<__width>(__x, __distance);
        if ((int)__kg_lane() % __width >= __distance)
            __x = __op(__other, __x);
    }
    return __x;
}
// clang-format on
