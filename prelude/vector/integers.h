/* The integer functions of both languages, under Metal's names. Each keeps its operands' type. */
#pragma once

#include "vector.h"

// clang-format off
namespace __kg {

template <class T> constexpr int bits = 8 * sizeof(T);
template <class T> using unsigned_of = __make_unsigned(T);
template <class T> constexpr T highest = unsigned_of<T>(-1) >> __is_signed(T);
template <class T> constexpr T lowest = ~highest<T>;

namespace integers {

/* As single ops, which the analyses of indices can follow. */
template <class T> constexpr T smaller(T x, T y)
{ return __builtin_is_constant_evaluated() ? (x < y ? x : y) : __builtin_elementwise_min(x, y); }
template <class T> constexpr T larger(T x, T y)
{ return __builtin_is_constant_evaluated() ? (x < y ? y : x) : __builtin_elementwise_max(x, y); }

template <class T> constexpr T high_product(T x, T y)
{
    if constexpr (bits<T> < 64) {
        return either<__is_signed(T), long, ulong>(x) * y >> bits<T>;
    } else {
        ulong a = ulong(x) >> 32, b = uint(x), c = ulong(y) >> 32, d = uint(y);
        ulong middle = a * d + (b * d >> 32);
        ulong high = a * c + (middle >> 32) + ((b * c + uint(middle)) >> 32);
        return high - (x < 0 ? y : 0) - (y < 0 ? x : 0);
    }
}

template <class T> constexpr T saturating_sum(T x, T y)
{
    if (y > 0) return x > highest<T> - y ? highest<T> : x + y;
    return x < lowest<T> - y ? lowest<T> : x + y;
}

template <class T> constexpr T saturating_difference(T x, T y)
{
    if (y > 0) return x < lowest<T> + y ? lowest<T> : x - y;
    return x > highest<T> + y ? highest<T> : x - y;
}

/* The sum is taken in two words, and fits if the high one only repeats the sign. */
template <class T> constexpr T saturating_product_sum(T x, T y, T z)
{
    unsigned_of<T> product = ulong(x) * ulong(y), low = product + z;
    T high = high_product(x, y) + (low < product) - (z < 0);
    return high == -T(T(low) < 0) ? T(low) : high < 0 ? lowest<T> : highest<T>;
}

template <class T> constexpr T rotated(unsigned_of<T> x, uint by)
{ return x << by % bits<T> | x >> -by % bits<T>; }

template <class T> constexpr T field(T x, uint offset, uint count)
{ return count ? T(ulong(x) << (bits<T> - offset - count)) >> (bits<T> - count) : 0; }

template <class T> constexpr T with_field(T base, T insert, uint offset, uint count)
{
    ulong mask = count ? ~0ul >> (64 - count) << offset : 0;
    return (base & ~mask) | (ulong(insert) << offset & mask);
}

} // namespace integers

#define __KG_INTEGER(T) \
    constexpr T min(T x, T y) { return integers::smaller(x, y); } \
    constexpr T max(T x, T y) { return integers::larger(x, y); } \
    constexpr T clamp(T x, T low, T high) { return min(max(x, low), high); } \
    constexpr T min3(T x, T y, T z) { return min(x, min(y, z)); } \
    constexpr T max3(T x, T y, T z) { return max(x, max(y, z)); } \
    constexpr T median3(T x, T y, T z) { return max(min(x, y), min(max(x, y), z)); } \
    constexpr T abs(T x) { return __is_signed(T) ? max(x, T(-unsigned_of<T>(x))) : x; } \
    constexpr unsigned_of<T> absdiff(T x, T y) { return unsigned_of<T>(max(x, y)) - min(x, y); } \
    constexpr T hadd(T x, T y) { return (x >> 1) + (y >> 1) + (x & y & 1); } \
    constexpr T rhadd(T x, T y) { return (x >> 1) + (y >> 1) + ((x | y) & 1); } \
    constexpr T addsat(T x, T y) { return integers::saturating_sum(x, y); } \
    constexpr T subsat(T x, T y) { return integers::saturating_difference(x, y); } \
    constexpr T mulhi(T x, T y) { return integers::high_product(x, y); } \
    constexpr T madhi(T x, T y, T z) { return unsigned_of<T>(mulhi(x, y)) + z; } \
    constexpr T madsat(T x, T y, T z) { return integers::saturating_product_sum(x, y, z); } \
    constexpr T rotate(T x, T by) { return integers::rotated<T>(x, by); } \
    constexpr T popcount(T x) { return __builtin_popcountl(unsigned_of<T>(x)); } \
    constexpr T clz(T x) { return __builtin_clzg(ulong(unsigned_of<T>(x)), 64) - 64 + bits<T>; } \
    constexpr T ctz(T x) { return popcount(T(~x & (unsigned_of<T>(x) - 1))); } \
    constexpr T reverse_bits(T x) { return __builtin_bitreverse64(x) >> (64 - bits<T>); } \
    constexpr T extract_bits(T x, uint offset, uint count) \
    { return integers::field(x, offset, count); } \
    constexpr T insert_bits(T base, T insert, uint offset, uint count) \
    { return integers::with_field(base, insert, offset, count); }
__KG_INTEGER(char) __KG_INTEGER(same<signed char>) __KG_INTEGER(uchar) __KG_INTEGER(short)
__KG_INTEGER(ushort) __KG_INTEGER(int) __KG_INTEGER(uint) __KG_INTEGER(long) __KG_INTEGER(ulong)

/* Operands beyond 24 bits leave the result to the device. */
#define __KG_SHORT_PRODUCT(T) \
    constexpr T mul24(T x, T y) { return x * y; } \
    constexpr T mad24(T x, T y, T z) { return x * y + z; }
__KG_SHORT_PRODUCT(int) __KG_SHORT_PRODUCT(uint)

/* maths.h extends those that also take floats. */
__KG_LANES(absdiff) __KG_LANES(hadd) __KG_LANES(rhadd) __KG_LANES(addsat) __KG_LANES(subsat)
__KG_LANES(mulhi) __KG_LANES(madhi) __KG_LANES(madsat) __KG_LANES(rotate) __KG_LANES(popcount)
__KG_LANES(clz) __KG_LANES(ctz) __KG_LANES(reverse_bits) __KG_LANES(extract_bits)
__KG_LANES(insert_bits) __KG_LANES(mul24) __KG_LANES(mad24)

} // namespace __kg
// clang-format on
