/* The floating-point functions of both languages. A half is computed as a float and then rounded.
 * Each is an op of ir/math_ops.def, or is composed of those without work on a float's bits. */
#pragma once

#include "integers.h"

// clang-format off
#define __KG_PARAMETERS1(T) T x
#define __KG_PARAMETERS2(T) T x, T y
#define __KG_PARAMETERS3(T) T x, T y, T z
#define __KG_OPERANDS1(T) T(x)
#define __KG_OPERANDS2(T) T(x), T(y)
#define __KG_OPERANDS3(T) T(x), T(y), T(z)

#ifdef __METAL__
#define __KG_PRECISIONS(define, ...) define(float, f32, __VA_ARGS__)
#else
#define __KG_PRECISIONS(define, ...) \
    define(float, f32, __VA_ARGS__) define(double, f64, __VA_ARGS__)
#endif

/* `n` counts the operands x, y and z, whose type is T. */
#define __KG_FORMULA(Type, suffix, name, n, ...) \
    inline auto name(__KG_PARAMETERS##n(Type)) { typedef Type T; return __VA_ARGS__; }
#define __KG_PRIMITIVE(T, suffix, name, op, n) \
    __KG_PURE T __kg_##op##_##suffix(__KG_PARAMETERS##n(T)); \
    inline T name(__KG_PARAMETERS##n(T)) { return __kg_##op##_##suffix(__KG_OPERANDS##n(T)); }
#define __KG_HALF(Result, name, n) \
    inline Result name(__KG_PARAMETERS##n(half)) { return name(__KG_OPERANDS##n(float)); } \
    template <class... A, when<sizeof...(A) == n && (is_usual<A> && ...)> = 0> \
    constexpr auto name(A... a) { return name(mixed<takes_integers(#name), A...>(a)...); } \
    __KG_LANES(name)

#define __KG_RENAMED(name, op, n) \
    __KG_PRECISIONS(__KG_PRIMITIVE, name, op, n) __KG_HALF(half, name, n)
#define __KG_OP(name, n) __KG_RENAMED(name, name, n)
#define __KG_COMPOSED(name, n, ...) \
    __KG_PRECISIONS(__KG_FORMULA, name, n, T(__VA_ARGS__)) __KG_HALF(half, name, n)
#define __KG_TEST(name, n, ...) \
    __KG_PRECISIONS(__KG_FORMULA, name, n, bool(__VA_ARGS__)) __KG_HALF(bool, name, n)

namespace __kg {

/* Operands of several types are converted as for their sum, and integers become floats. */
template <class T> constexpr bool is_usual = __is_arithmetic(T) && !__is_same(T, __bf16);
template <class... A> using sum_type = decltype((A() + ... + 0));
template <bool keeps_integers, class... A>
using mixed = either<__is_integral(sum_type<A...>) && !keeps_integers, float, sum_type<A...>>;

constexpr bool takes_integers(const char *name)
{
    const char *both[] = {"abs", "clamp", "max", "max3", "median3", "min", "min3"};
    for (const char *other : both)
        if (__builtin_strcmp(name, other) == 0)
            return true;
    return false;
}

__KG_OP(fabs, 1) __KG_OP(floor, 1) __KG_OP(ceil, 1) __KG_OP(round, 1) __KG_OP(rint, 1)
__KG_OP(logb, 1) __KG_OP(saturate, 1) __KG_OP(sqrt, 1) __KG_OP(rsqrt, 1) __KG_OP(exp, 1)
__KG_OP(exp2, 1) __KG_OP(exp10, 1) __KG_OP(log, 1) __KG_OP(log2, 1) __KG_OP(log10, 1)
__KG_OP(sin, 1) __KG_OP(cos, 1) __KG_OP(tan, 1) __KG_OP(sinpi, 1) __KG_OP(cospi, 1)
__KG_OP(asin, 1) __KG_OP(acos, 1) __KG_OP(atan, 1) __KG_OP(sinh, 1) __KG_OP(cosh, 1)
__KG_OP(tanh, 1) __KG_OP(asinh, 1) __KG_OP(acosh, 1) __KG_OP(atanh, 1)
__KG_OP(fmin, 2) __KG_OP(fmax, 2) __KG_OP(copysign, 2) __KG_OP(fmod, 2) __KG_OP(pow, 2)
__KG_OP(atan2, 2) __KG_OP(fma, 3)
__KG_RENAMED(trunc, ftrunc, 1) __KG_RENAMED(abs, fabs, 1) __KG_RENAMED(min, fmin, 2)
__KG_RENAMED(max, fmax, 2) __KG_RENAMED(scale, ldexp, 2)

template <class T> constexpr T least_normal = sizeof(T) == 2 ? 0x1p-14f : 0x1p-126f;
template <> constexpr double least_normal<double> = __DBL_MIN__;
template <class T>
constexpr T epsilon = sizeof(T) == 2 ? 0x1p-10f : sizeof(T) == 4 ? 0x1p-23f : 0x1p-52f;

__KG_TEST(isnan, 1, x != x)
__KG_TEST(isinf, 1, fabs(x) == __builtin_inff())
__KG_TEST(isfinite, 1, fabs(x) < __builtin_inff())
__KG_TEST(signbit, 1, copysign(T(1), x) < 0)
__KG_TEST(isordered, 2, (x == x) & (y == y))
__KG_TEST(isunordered, 2, !isordered(x, y))

__KG_COMPOSED(fdim, 2, x <= y ? 0 : x - y)
__KG_COMPOSED(divide, 2, x / y)
__KG_COMPOSED(powr, 2, x < 0 ? __builtin_nanf("") : pow(x, y))
__KG_COMPOSED(tanpi, 1, sinpi(x) / cospi(x))
__KG_COMPOSED(clamp, 3, fmin(fmax(x, y), z))
__KG_COMPOSED(mix, 3, x + (y - x) * z)
__KG_COMPOSED(sign, 1, isnan(x) ? 0 : copysign(T(x != 0), x))
__KG_COMPOSED(step, 2, !(y < x))
__KG_COMPOSED(smooth, 1, x * x * (3 - 2 * x))
__KG_COMPOSED(smoothstep, 3, smooth(saturate((z - x) / (y - x))))
__KG_COMPOSED(min3, 3, fmin(x, fmin(y, z))) __KG_COMPOSED(fmin3, 3, min3(x, y, z))
__KG_COMPOSED(max3, 3, fmax(x, fmax(y, z))) __KG_COMPOSED(fmax3, 3, max3(x, y, z))
__KG_COMPOSED(median3, 3, fmax(fmin(x, y), fmin(fmax(x, y), z)))
__KG_COMPOSED(fmedian3, 3, median3(x, y, z))

/* ---- Functions that depend on the format, or have an integer beside the float ---- */

__KG_PRECISIONS(__KG_PRIMITIVE, nextafter, nextafter, 2)
inline half nextafter(half x, half y)
{
    float nudged = fmax(fabs(nextafter(float(x), float(y))), float(least_normal<half>));
    float unit = scale(float(epsilon<half>), logb(nudged));
    return x == y || isunordered(x, y) ? x + (y - x) : isinf(x) ? copysign(half(65504), x)
                                                                : half(x + (y > x ? unit : -unit));
}

#define __KG_BY_FORMAT(T, suffix, Wide) \
    inline bool isnormal(T x) { return isfinite(x) & (fabs(x) >= least_normal<T>); } \
    inline T ldexp(T x, int n) { return scale(Wide(x), Wide(n)); } \
    inline T fract(T x) \
    { \
        T rest = isinf(x) ? copysign(T(0), x) : x - floor(x); \
        return rest == 1 ? 1 - epsilon<T> / 2 : rest; \
    } \
    inline int frexp_exponent(T x) { return isfinite(x) && x != 0 ? int(logb(x)) + 1 : 0; } \
    inline T modf_fraction(T x) \
    { return isinf(x) ? copysign(T(0), x) : signbit(x) ? -(trunc(x) - x) : x - trunc(x); } \
    inline int ilogb(T x) \
    { return isfinite(x) ? (x == 0 ? lowest<int> : int(logb(x))) : highest<int>; }
#define __KG_BY_OWN_FORMAT(T, suffix, ...) __KG_BY_FORMAT(T, suffix, T)
__KG_BY_FORMAT(half, f16, float) __KG_PRECISIONS(__KG_BY_OWN_FORMAT, )
__KG_LANES(nextafter) __KG_LANES(isnormal) __KG_LANES(ldexp) __KG_LANES(fract)
__KG_LANES(frexp_exponent) __KG_LANES(modf_fraction) __KG_LANES(ilogb)

template <class T, class E> T frexp(T x, E &exponent)
{ return ldexp(x, -(exponent = frexp_exponent(x))); }
template <class T> T modf(same<T> x, T &whole) { whole = trunc(x); return modf_fraction(x); }
template <class T> T sincos(same<T> x, T &cosine) { cosine = cos(x); return sin(x); }

/* ---- Geometry ---- */

template <class A> auto total(const A &v)
{
    if constexpr (is_vector<A>) return fold([](auto x, auto y) { return x + y; }, v);
    else return v;
}
template <class A, class B, class = common<A, B>> auto dot(const A &a, const B &b)
{ return total(a * b); }
template <class A, class = common<A>> auto length_squared(const A &a) { return dot(a, a); }
template <class A, class = common<A>> auto length(const A &a) { return sqrt(dot(a, a)); }
template <class A, class = common<A>> auto normalize(const A &a) { return a * rsqrt(dot(a, a)); }
template <class A, class B, class = common<A, B>> auto distance(const A &a, const B &b)
{ return length(a - b); }
template <class A, class B, class = common<A, B>> auto distance_squared(const A &a, const B &b)
{ return length_squared(a - b); }

/* Of four lanes, the last is zero. */
template <class A, class B, class V = common<A, B>> V cross(const A &a, const B &b)
{
    V result(0);
    each<3>([&](int i) {
        int j = (i + 1) % 3, k = (i + 2) % 3;
        result[i] = a[j] * b[k] - a[k] * b[j];
    });
    return result;
}

} // namespace __kg
// clang-format on
