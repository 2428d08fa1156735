/* Metal's maths, integer, relational, geometric and packing functions. What Metal lacks, such as
 * erf, is left out, since many files define their own. `fast` is as accurate as `precise`. */
#pragma once

#include "../vector/maths.h"
#include "kg_types.h"

// clang-format off
#define __KG_MATHS \
    using __kg::abs, __kg::acos, __kg::acosh, __kg::asin, __kg::asinh, __kg::atan, __kg::atan2, \
        __kg::atanh, __kg::ceil, __kg::clamp, __kg::copysign, __kg::cos, __kg::cosh, __kg::cospi, \
        __kg::distance, __kg::divide, __kg::exp, __kg::exp10, __kg::exp2, __kg::fabs, __kg::fdim, \
        __kg::floor, __kg::fma, __kg::fmax, __kg::fmax3, __kg::fmedian3, __kg::fmin, __kg::fmin3, \
        __kg::fmod, __kg::fract, __kg::frexp, __kg::ilogb, __kg::ldexp, __kg::length, __kg::log, \
        __kg::log10, __kg::log2, __kg::max, __kg::max3, __kg::median3, __kg::min, __kg::min3, \
        __kg::modf, __kg::nextafter, __kg::normalize, __kg::pow, __kg::powr, __kg::rint, \
        __kg::round, __kg::rsqrt, __kg::saturate, __kg::sin, __kg::sincos, __kg::sinh, \
        __kg::sinpi, __kg::sqrt, __kg::tan, __kg::tanh, __kg::tanpi, __kg::trunc;

namespace metal {

__KG_MATHS
namespace precise { __KG_MATHS }
namespace fast { __KG_MATHS }
using __kg::mix, __kg::sign, __kg::smoothstep, __kg::step;
using __kg::isfinite, __kg::isinf, __kg::isnan, __kg::isnormal, __kg::isordered, __kg::isunordered;
using __kg::signbit, __kg::cross, __kg::distance_squared, __kg::dot, __kg::length_squared;
using __kg::absdiff, __kg::addsat, __kg::clz, __kg::ctz, __kg::extract_bits, __kg::hadd;
using __kg::insert_bits, __kg::mad24, __kg::madhi, __kg::madsat, __kg::mul24, __kg::mulhi;
using __kg::popcount, __kg::reverse_bits, __kg::rhadd, __kg::rotate, __kg::subsat;

/* ---- Choices ---- */

constexpr bool any(bool x) { return x; }
constexpr bool all(bool x) { return x; }
template <int N> constexpr bool any(vec<bool, N> v)
{ return __kg::fold([](bool x, bool y) { return x | y; }, v); }
template <int N> constexpr bool all(vec<bool, N> v) { return !any(!v); }

template <class A, class B, __kg::when<__is_arithmetic(A) && __is_arithmetic(B)> = 0>
constexpr auto select(A a, B b, bool takes_second) { return takes_second ? b : a; }
template <class A, class B, class V = __kg::common<A, B>>
constexpr V select(const A &a, const B &b, bool takes_second) { return takes_second ? V(b) : V(a); }
template <class A, class B, int N>
constexpr auto select(const A &a, const B &b, vec<bool, N> takes_second)
{
    typedef vec<__kg::element<decltype(a + b)>, N> V;
    return __kg::map([](auto x, auto y, bool z) { return z ? y : x; }, V(a), V(b), takes_second);
}

/* ---- Geometry ---- */

template <class A, class B, class V = __kg::common<A, B>> V reflect(const A &ray, const B &normal)
{ return ray - 2 * dot(normal, ray) * normal; }

template <class A, class B, class C, class V = __kg::common<A, B, C>>
V faceforward(const A &normal, const B &ray, const C &reference)
{ return dot(reference, ray) < 0 ? V(normal) : -normal; }

template <class A, class B, class V = __kg::common<A, B>>
V refract(const A &ray, const B &normal, __kg::element<V> ratio)
{
    auto cosine = dot(normal, ray);
    decltype(cosine) square = 1 - ratio * ratio * (1 - cosine * cosine);
    return square < 0 ? V(0) : ratio * ray - (ratio * cosine + sqrt(square)) * normal;
}

/* ---- Normalised integers; templates, so that a file pays only for those that it uses ---- */

#define __KG_PACK(T, format, N, Part, low) \
    template <class P = Part, int n = N> uint pack_##T##_to_##format(__kg::same<vec<T, n>> x) \
    { return as_type<uint>(vec<P, n>(rint(clamp(vec<float, n>(x), low, 1) * __kg::highest<P>))); } \
    template <class P = Part, int n = N> vec<T, n> unpack_##format##_to_##T(uint x) \
    { return vec<T, n>(max(vec<float, n>(as_type<vec<P, n>>(x)) / __kg::highest<P>, low)); }
#define __KG_PACKS(T) \
    __KG_PACK(T, unorm4x8, 4, uchar, 0) __KG_PACK(T, snorm4x8, 4, char, -1) \
    __KG_PACK(T, unorm2x16, 2, ushort, 0) __KG_PACK(T, snorm2x16, 2, short, -1)
__KG_PACKS(float) __KG_PACKS(half)

} // namespace metal

/* ---- The builtins behind Apple's headers, which libraries call to add overloads ---- */

#define __METAL_FAST_MATH__ 1
#define __METAL_MAYBE_FAST_MATH__ 1
#define __METAL_PRECISE_MATH__ 0

#define __KG_BUILTIN(name, n) \
    inline float __metal_##name(__KG_PARAMETERS##n(float), int = 0) \
    { return __kg::name(__KG_OPERANDS##n(float)); }
#define __KG_BUILTINS(a, b, c, d, n) \
    __KG_BUILTIN(a, n) __KG_BUILTIN(b, n) __KG_BUILTIN(c, n) __KG_BUILTIN(d, n)
__KG_BUILTINS(acos, acosh, asin, asinh, 1) __KG_BUILTINS(atan, atanh, ceil, cos, 1)
__KG_BUILTINS(cosh, cospi, exp, exp10, 1) __KG_BUILTINS(exp2, fabs, floor, fract, 1)
__KG_BUILTINS(log, log10, log2, rint, 1) __KG_BUILTINS(round, rsqrt, sin, sinh, 1)
__KG_BUILTINS(sinpi, sqrt, tan, tanh, 1) __KG_BUILTIN(tanpi, 1) __KG_BUILTIN(trunc, 1)
__KG_BUILTINS(atan2, divide, fmax, fmin, 2) __KG_BUILTINS(fmod, nextafter, pow, powr, 2)
__KG_BUILTINS(fma, fmax3, fmedian3, fmin3, 3)
inline float __metal_ldexp(float x, int n, int = 0) { return __kg::ldexp(x, n); }
inline float __metal_frexp(float x, int *exponent) { return __kg::frexp(x, *exponent); }
// clang-format on
