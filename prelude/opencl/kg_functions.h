/* OpenCL C's maths, integer, geometric and relational functions, where they are not Metal's. */
#pragma once

#include "../vector/maths.h"

// clang-format off
#define __KG_ALIAS(name, ...) template <class... A> auto name(A... a) { return __VA_ARGS__(a...); }
#define __KG_GENERIC(name, n, ...) \
    template <class T> auto name(__KG_PARAMETERS##n(T)) { return __VA_ARGS__; }

namespace __kg::opencl {

/* ---- Maths ---- */

constexpr double pi = 3.14159265358979323846;

__KG_OP(cbrt, 1) __KG_OP(erf, 1) __KG_OP(erfc, 1) __KG_OP(expm1, 1) __KG_OP(log1p, 1)
__KG_OP(lgamma, 1) __KG_OP(tgamma, 1) __KG_OP(hypot, 2) __KG_OP(remainder, 2)
__KG_COMPOSED(mad, 3, x * y + z)
__KG_COMPOSED(acospi, 1, acos(x) / T(pi)) __KG_COMPOSED(asinpi, 1, asin(x) / T(pi))
__KG_COMPOSED(atanpi, 1, atan(x) / T(pi)) __KG_COMPOSED(atan2pi, 2, atan2(x, y) / T(pi))
__KG_COMPOSED(degrees, 1, x * T(180 / pi)) __KG_COMPOSED(radians, 1, x * T(pi / 180))
__KG_COMPOSED(recip, 1, 1 / x)
__KG_COMPOSED(maxmag, 2, fabs(x) > fabs(y) ? x : fabs(y) > fabs(x) ? y : fmax(x, y))
__KG_COMPOSED(minmag, 2, fabs(x) < fabs(y) ? x : fabs(y) < fabs(x) ? y : fmin(x, y))

template <class T> using wide = either<sizeof(T) == 8, double, float>;
template <class T> T pown(T x, int n) { return pow(wide<T>(x), wide<T>(n)); }
template <class T> T rootn(T x, int n)
{
    T size = pow(fabs(wide<T>(x)), 1 / wide<T>(n));
    return n % 2 ? copysign(size, x) : n == 0 || x < 0 ? T(__builtin_nanf("")) : size;
}
template <class T> int gamma_sign(T x)
{
    bool is_negative = x == 0 ? signbit(x) : x < 0 && x != floor(x) && fmod(floor(x), T(2)) != 0;
    return is_negative ? -1 : 1;
}

/* The quotient's sign and seven lowest bits. */
template <class T> int low_quotient(T x, T y)
{
    wide<T> step = fabs(y), rest = fmod(wide<T>(fabs(x)), 128 * step);
    int low = int(rint(rest / step - remainder(rest, step) / step)) & 127;
    return signbit(x) == signbit(y) ? low : -low;
}
template <class T, when<!is_vector<T>> = 0> auto nan(T)
{ return either<sizeof(T) == 2, half, wide<T>>(__builtin_nanf("")); }

/* A scalar template would be preferred for a vector too, so these are extended by hand. */
#define __KG_EXTEND(name, X, Y) \
    template <class T, int N> auto name(vector<X, N> x, vector<Y, N> y) \
    { return map([](auto a, auto b) { return name(a, b); }, x, y); }
__KG_EXTEND(pown, T, int) __KG_EXTEND(rootn, T, int) __KG_EXTEND(low_quotient, T, T) __KG_LANES(nan)
template <class T, int N> auto gamma_sign(vector<T, N> x)
{ return map([](T a) { return gamma_sign(a); }, x); }

template <class T> T fract(T x, T *whole) { *whole = floor(x); return __kg::fract(x); }
template <class T> T modf(T x, T *whole) { return __kg::modf(x, *whole); }
template <class T> T sincos(T x, T *cosine) { return __kg::sincos(x, *cosine); }
template <class T, class E> T frexp(T x, E *exponent) { return __kg::frexp(x, *exponent); }
template <class T, class E> T lgamma_r(T x, E *sign) { *sign = gamma_sign(x); return lgamma(x); }
template <class T, class E> T remquo(T x, T y, E *quotient)
{ *quotient = low_quotient(x, y); return remainder(x, y); }

/* The device's own approximations, where the IR has them. */
#define __KG_NATIVE(name, n) \
    __KG_RENAMED(native_##name, fast_##name, n) __KG_ALIAS(half_##name, name)
#define __KG_ACCURATE(name) __KG_ALIAS(native_##name, name) __KG_ALIAS(half_##name, name)
__KG_NATIVE(exp, 1) __KG_NATIVE(exp10, 1) __KG_NATIVE(log, 1) __KG_NATIVE(log2, 1)
__KG_NATIVE(log10, 1) __KG_NATIVE(sin, 1) __KG_NATIVE(cos, 1) __KG_NATIVE(tan, 1)
__KG_NATIVE(divide, 2) __KG_ACCURATE(exp2) __KG_ACCURATE(powr) __KG_ACCURATE(recip)
__KG_ACCURATE(rsqrt) __KG_ACCURATE(sqrt)

/* ---- Integers ---- */

__KG_ALIAS(abs_diff, absdiff) __KG_ALIAS(add_sat, addsat) __KG_ALIAS(sub_sat, subsat)
__KG_ALIAS(mul_hi, mulhi) __KG_ALIAS(mad_hi, madhi) __KG_ALIAS(mad_sat, madsat)
__KG_ALIAS(bit_reverse, reverse_bits)

template <int bytes> using integer =
    either<bytes == 1, char, either<bytes == 2, short, either<bytes == 4, int, long>>>;

/* `f` on the lanes of vectors, or else on scalars. */
template <class F, class A, class... Rest> auto apply(F f, A a, Rest... rest)
{
    if constexpr (is_vector<A>) return map(f, a, rest...);
    else return f(a, rest...);
}

template <class A, class B> auto upsample(A high, B low)
{ return apply([](auto x, auto y) { return ulong(x) << bits<decltype(x)> | y; }, high, low); }
template <class A> auto bitfield_insert(A base, A insert, uint offset, uint count)
{ return apply([=](auto x, auto y) { return insert_bits(x, y, offset, count); }, base, insert); }
template <class A> auto bitfield_extract_signed(A a, uint offset, uint count)
{ return apply([=](auto x) { return extract_bits(integer<sizeof x>(x), offset, count); }, a); }
template <class A> auto bitfield_extract_unsigned(A a, uint offset, uint count)
{
    typedef unsigned_of<element<A>> Unsigned;
    return apply([=](auto x) { return extract_bits(Unsigned(x), offset, count); }, a);
}

/* ---- Geometry; the plain forms do not overflow on the way ---- */

__KG_GENERIC(dot, 2, total(x * y))
template <class T> auto length(T x)
{
    if constexpr (is_vector<T>) return fold([](auto a, auto b) { return hypot(a, b); }, x);
    else return fabs(x);
}
__KG_GENERIC(distance, 2, opencl::length(x - y))
__KG_GENERIC(fast_length, 1, sqrt(opencl::dot(x, x)))
__KG_GENERIC(fast_distance, 2, fast_length(x - y))
template <class T> T normalize(T x)
{ auto size = opencl::length(x); return size == 0 ? x : x / size; }
template <class T> T fast_normalize(T x)
{ auto square = opencl::dot(x, x); return square == 0 ? x : x * rsqrt(square); }

/* ---- Relations; in a vector, true is -1 ---- */

template <class A> auto truth(A holds)
{
    if constexpr (is_vector<A>) return -vector<int, shape<A>::lanes>(holds);
    else return int(holds);
}
#define __KG_RELATION(name, n, ...) __KG_GENERIC(name, n, truth(__VA_ARGS__))
__KG_RELATION(isequal, 2, x == y) __KG_RELATION(isnotequal, 2, x != y)
__KG_RELATION(isgreater, 2, x > y) __KG_RELATION(isgreaterequal, 2, x >= y)
__KG_RELATION(isless, 2, x < y) __KG_RELATION(islessequal, 2, x <= y)
__KG_RELATION(islessgreater, 2, x < y || x > y)
__KG_RELATION(isordered, 2, __kg::isordered(x, y))
__KG_RELATION(isunordered, 2, __kg::isunordered(x, y))
__KG_RELATION(isnan, 1, __kg::isnan(x)) __KG_RELATION(isinf, 1, __kg::isinf(x))
__KG_RELATION(isfinite, 1, __kg::isfinite(x)) __KG_RELATION(isnormal, 1, __kg::isnormal(x))
__KG_RELATION(signbit, 1, __kg::signbit(x))

template <class T> int any(T x) { return total(apply([](auto a) { return int(a < 0); }, x)) != 0; }
template <class T> int all(T x) { return !any(T(~x)); }

/* A vector's lanes choose by their highest bit. */
template <class T, class C> T select(T a, T b, C condition)
{
    return apply([](auto x, auto y, auto z) {
        return (is_vector<C> ? integer<sizeof z>(z) < 0 : z != 0) ? y : x;
    }, a, b, condition);
}

template <class T> T bitselect(T a, T b, T mask)
{
    return apply([](auto x, auto y, auto z) {
        typedef integer<sizeof x> Bits;
        Bits i = __builtin_bit_cast(Bits, x), j = __builtin_bit_cast(Bits, y);
        Bits k = __builtin_bit_cast(Bits, z);
        return __builtin_bit_cast(decltype(x), Bits((i & ~k) | (j & k)));
    }, a, b, mask);
}

template <class T, int N, class Mask> auto shuffle(vector<T, N> a, Mask mask)
{ return map([&](auto i) { return a[i % N]; }, mask); }
template <class T, int N, class Mask> auto shuffle2(vector<T, N> a, vector<T, N> b, Mask mask)
{ return map([&](auto i) { T x = a[i % N], y = b[i % N]; return i & N ? y : x; }, mask); }

} // namespace __kg::opencl
// clang-format on
