/* OpenCL C's conversions, and its loads and stores of vectors and halves. */
#pragma once

#include "kg_functions.h"

// clang-format off
namespace __kg::opencl {

enum rounding { usual, rte, rtz, rtp, rtn };

/* Negative, zero or positive, as `rounded` is less than `exact`, equal to it or greater. */
template <class To, class From> int compare_rounded(To rounded, From exact)
{
    if constexpr (__is_integral(From)) {
        if (__kg::isinf(rounded) || rounded >= wide<To>(highest<From> / 2 + 1) * 2)
            return rounded > 0 ? 1 : -1;
    }
    return (From(rounded) > exact) - (From(rounded) < exact);
}

/* The nearest value, or its neighbour if that lies on the wrong side. */
template <class To, rounding mode, class From> To to_float(From x)
{
    To nearest = To(x);
    constexpr bool is_exact = __is_floating_point(From) && sizeof(To) >= sizeof x;
    if constexpr (is_exact || mode == usual || mode == rte) {
        return nearest;
    } else {
        bool goes_up = mode == rtp || (mode == rtz && x < 0);
        int excess = compare_rounded(nearest, x);
        To far = To(goes_up ? __builtin_inff() : -__builtin_inff());
        return (goes_up ? excess < 0 : excess > 0) ? nextafter(nearest, far) : nearest;
    }
}

template <class To, bool saturates, rounding mode, class From> To to_integer(From x)
{
    if constexpr (__is_floating_point(From)) {
        From whole = mode == rte ? rint(x) : mode == rtp ? ceil(x) : mode == rtn ? floor(x) : x;
        if constexpr (!saturates)
            return To(whole);
        wide<From> low = lowest<To>, past = wide<From>(highest<To> / 2 + 1) * 2;
        if (whole != whole)
            return 0;
        return whole <= low ? lowest<To> : whole >= past ? highest<To> : To(whole);
    } else if constexpr (saturates) {
        return x < 0 ? (long(x) < long(lowest<To>) ? lowest<To> : To(x))
                     : ulong(x) > ulong(highest<To>) ? highest<To> : To(x);
    } else {
        return To(x);
    }
}

template <class To, bool saturates, rounding mode, class A> auto convert(A a)
{
    return apply([](auto x) {
        if constexpr (__is_floating_point(To)) return to_float<To, mode>(x);
        else return to_integer<To, saturates, mode>(x);
    }, a);
}

/* ---- Loads and stores ---- */

template <int N, rounding, class T> auto vload(size_t index, const T *from)
{
    if constexpr (N == 1) return from[index];
    else return vector<T, N>(indices<N>(), [=](int i) { return from[index * N + i]; });
}

template <int N, rounding, class A, class T> void vstore(A a, size_t index, T *to)
{
    if constexpr (N == 1) to[index] = a;
    else each<N>([&](int i) { to[index * N + i] = a[i]; });
}

template <int N, rounding mode> auto vload_half(size_t index, const half *from)
{ return convert<float, false, usual>(vload<N, mode>(index, from)); }
template <int N, rounding mode, class A> void vstore_half(A a, size_t index, half *to)
{ vstore<N, mode>(convert<half, false, mode>(a), index, to); }

/* The aligned forms give three lanes the room of four. */
template <int N, rounding mode> auto vloada_half(size_t index, const half *from)
{ return vload_half<N, mode>(index, from + index * (N == 3)); }
template <int N, rounding mode, class A> void vstorea_half(A a, size_t index, half *to)
{ vstore_half<N, mode>(a, index, to + index * (N == 3)); }

} // namespace __kg::opencl
// clang-format on
