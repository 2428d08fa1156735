/* CUDA's integer functions and intrinsics, and the casts between floats and their bits. */
#pragma once

// clang-format off
#define __KG_EXTREMES(__prefix, __T, __X, __Y) \
    __KG_FUNCTION __T __prefix##min(__X __x, __Y __y) \
    { return __builtin_elementwise_min((__T)__x, (__T)__y); } \
    __KG_FUNCTION __T __prefix##max(__X __x, __Y __y) \
    { return __builtin_elementwise_max((__T)__x, (__T)__y); }
#define __KG_SIGNED(__T) \
    __KG_EXTREMES(, __T, __T, __T) \
    __KG_EXTREMES(, unsigned __T, unsigned __T, unsigned __T) \
    __KG_EXTREMES(, unsigned __T, unsigned __T, __T) \
    __KG_EXTREMES(, unsigned __T, __T, unsigned __T) \
    __KG_FUNCTION __T abs(__T __x) { return __builtin_elementwise_abs(__x); }
__KG_SIGNED(int) __KG_SIGNED(long) __KG_SIGNED(long long)
__KG_EXTREMES(u, unsigned, unsigned, unsigned)
__KG_EXTREMES(ll, long long, long long, long long)
__KG_EXTREMES(ull, unsigned long long, unsigned long long, unsigned long long)
__KG_FUNCTION long labs(long __x) { return abs(__x); }
__KG_FUNCTION long long llabs(long long __x) { return abs(__x); }
namespace std { using ::abs, ::labs, ::llabs; }

#define __KG_BITS(__suffix, __T) \
    __KG_FUNCTION int __popc##__suffix(unsigned __T __x) { return __builtin_popcountg(__x); } \
    __KG_FUNCTION int __clz##__suffix(__T __x) \
    { return __builtin_clzg((unsigned __T)__x, 8 * (int)sizeof __x); } \
    __KG_FUNCTION int __ffs##__suffix(__T __x) \
    { return 8 * (int)sizeof __x - __clz##__suffix(__x & -(unsigned __T)__x); }
__KG_BITS(, int) __KG_BITS(ll, long long)
__KG_FUNCTION unsigned __brev(unsigned __x) { return __builtin_bitreverse32(__x); }
__KG_FUNCTION unsigned long long __brevll(unsigned long long __x)
{ return __builtin_bitreverse64(__x); }

__KG_FUNCTION int __mulhi(int __x, int __y) { return (int64_t)__x * __y >> 32; }
__KG_FUNCTION unsigned __umulhi(unsigned __x, unsigned __y) { return (uint64_t)__x * __y >> 32; }
__KG_FUNCTION int __mul24(int __x, int __y)
{ return (unsigned)((int)((unsigned)__x << 8) >> 8) * (unsigned)((int)((unsigned)__y << 8) >> 8); }
__KG_FUNCTION unsigned __umul24(unsigned __x, unsigned __y)
{ return (__x & 0xffffff) * (__y & 0xffffff); }
__KG_FUNCTION unsigned long long __umul64hi(unsigned long long __x, unsigned long long __y)
{
    uint64_t __a = __x >> 32, __b = (uint32_t)__x, __c = __y >> 32, __d = (uint32_t)__y;
    uint64_t __middle = __a * __d + (__b * __d >> 32);
    return __a * __c + (__middle >> 32) + ((__b * __c + (uint32_t)__middle) >> 32);
}
__KG_FUNCTION long long __mul64hi(long long __x, long long __y)
{ return __umul64hi(__x, __y) - (__x >> 63 & __y) - (__y >> 63 & __x); }

__KG_FUNCTION int __hadd(int __x, int __y) { return ((int64_t)__x + __y) >> 1; }
__KG_FUNCTION int __rhadd(int __x, int __y) { return ((int64_t)__x + __y + 1) >> 1; }
__KG_FUNCTION unsigned __uhadd(unsigned __x, unsigned __y) { return ((uint64_t)__x + __y) >> 1; }
__KG_FUNCTION unsigned __urhadd(unsigned __x, unsigned __y)
{ return ((uint64_t)__x + __y + 1) >> 1; }
__KG_FUNCTION unsigned __sad(int __x, int __y, unsigned __z)
{ return (unsigned)max(__x, __y) - min(__x, __y) + __z; }
__KG_FUNCTION unsigned __usad(unsigned __x, unsigned __y, unsigned __z)
{ return max(__x, __y) - min(__x, __y) + __z; }

__KG_FUNCTION uint64_t __kg_pair(unsigned __low, unsigned __high)
{ return (uint64_t)__high << 32 | __low; }
#define __KG_FUNNEL(__suffix, __distance) \
    __KG_FUNCTION unsigned __funnelshift_l##__suffix(unsigned __x, unsigned __y, unsigned __n) \
    { return __kg_pair(__x, __y) << (__distance) >> 32; } \
    __KG_FUNCTION unsigned __funnelshift_r##__suffix(unsigned __x, unsigned __y, unsigned __n) \
    { return __kg_pair(__x, __y) >> (__distance); }
__KG_FUNNEL(, __n & 31) __KG_FUNNEL(c, min(__n, 32u))

__KG_FUNCTION unsigned __kg_pick_byte(uint64_t __bytes, unsigned __selector, int __place)
{ return (__bytes >> 8 * (__selector >> 4 * __place & 7) & 0xff) << 8 * __place; }
__KG_FUNCTION unsigned __byte_perm(unsigned __x, unsigned __y, unsigned __selector)
{
    uint64_t __bytes = __kg_pair(__x, __y);
    return __kg_pick_byte(__bytes, __selector, 0) | __kg_pick_byte(__bytes, __selector, 1) |
           __kg_pick_byte(__bytes, __selector, 2) | __kg_pick_byte(__bytes, __selector, 3);
}

#define __KG_BIT_CAST(__To, __name, __From) \
    __KG_FUNCTION __To __name(__From __x) { return __builtin_bit_cast(__To, __x); }
__KG_BIT_CAST(int, __float_as_int, float) __KG_BIT_CAST(float, __int_as_float, int)
__KG_BIT_CAST(unsigned, __float_as_uint, float) __KG_BIT_CAST(float, __uint_as_float, unsigned)
__KG_BIT_CAST(long long, __double_as_longlong, double)
__KG_BIT_CAST(double, __longlong_as_double, long long)
__KG_FUNCTION int __double2hiint(double __x) { return (uint64_t)__double_as_longlong(__x) >> 32; }
__KG_FUNCTION int __double2loint(double __x) { return __double_as_longlong(__x); }
__KG_FUNCTION double __hiloint2double(int __high, int __low)
{ return __longlong_as_double(__kg_pair(__low, __high)); }
// clang-format on
