/* __half and __nv_bfloat16, and their pairs. Each wraps the compiler's own 16-bit float, so that a
 * value stays a float throughout. Arithmetic is done in float and rounded once. */
#pragma once

#include "kg_std.h"

// clang-format off

/* ---- Single values ---- */

/* Two operands of the type give the type. Any other mixture goes through float. */
#define __KG_SHORT_ARITHMETIC(__H, __sign) \
    template <class __T, __kg_only<__T, __H> = 0> \
    __KG_FUNCTION __H operator __sign(__T __x, __T __y) { return (float)__x __sign (float)__y; } \
    template <class __T> __KG_FUNCTION __H &operator __sign##=(__H &__x, __T __y) \
    { return __x = (float)__x __sign (float)__y; }
#define __KG_SHORT_STEP(__H, __step, __update) \
    __KG_FUNCTION __H &operator __step(__H &__x) { return __x __update 1; } \
    __KG_FUNCTION __H operator __step(__H &__x, int) { __H __old = __x; __step __x; return __old; }
#define __KG_SHORT_OPERATORS(__H) \
    __KG_SHORT_ARITHMETIC(__H, +) __KG_SHORT_ARITHMETIC(__H, -) \
    __KG_SHORT_ARITHMETIC(__H, *) __KG_SHORT_ARITHMETIC(__H, /) \
    __KG_SHORT_STEP(__H, ++, +=) __KG_SHORT_STEP(__H, --, -=) \
    template <class __T, __kg_only<__T, __H> = 0> \
    __KG_FUNCTION __H operator-(__T __x) { return -(float)__x; }

template <class, class> struct __kg_if_same {};
template <class __T> struct __kg_if_same<__T, __T> { typedef int __type; };
template <class __T, class __U> using __kg_only = typename __kg_if_same<__T, __U>::__type;

#define __KG_SHORT_TYPE(__H, __Native) \
    struct __H##_raw { unsigned short x; }; \
    struct __H { \
        __Native __value; \
        __H() = default; \
        __KG_INLINE constexpr __H(float __x) : __value(__x) {} \
        template <class __T, __KG_NUMBER(__T)> \
        __KG_INLINE constexpr __H(__T __x) : __value(__x) {} \
        __KG_INLINE __H(__H##_raw __x) : __value(__builtin_bit_cast(__Native, __x.x)) {} \
        __KG_INLINE __H(const __H##_other &__x); \
        __KG_INLINE constexpr operator float() const { return __value; } \
        __KG_INLINE operator float() const volatile { return __value; } \
        template <class __T, __kg_only<__T, __H##_raw> = 0> __KG_INLINE operator __T() const \
        { return {__builtin_bit_cast(unsigned short, __value)}; } \
        template <class = void> __KG_INLINE void operator=(__H __x) volatile \
        { __value = __x.__value; } \
    }; \
    __KG_SHORT_OPERATORS(__H)

typedef struct __nv_bfloat16 __half_other, nv_bfloat16;
typedef struct __half __nv_bfloat16_other, half;
__KG_SHORT_TYPE(__half, _Float16)
__KG_SHORT_TYPE(__nv_bfloat16, __bf16)
__KG_INLINE __half::__half(const __nv_bfloat16 &__x) : __value((float)__x) {}
__KG_INLINE __nv_bfloat16::__nv_bfloat16(const __half &__x) : __value((float)__x) {}

/* ---- Pairs ---- */

#define __KG_PAIR_ARITHMETIC(__P, __sign) \
    __KG_FUNCTION __P operator __sign(__P __a, __P __b) \
    { return {__a.x __sign __b.x, __a.y __sign __b.y}; } \
    __KG_FUNCTION __P &operator __sign##=(__P &__a, __P __b) { return __a = __a __sign __b; }

#define __KG_PAIR_COMPARISON(__P, __sign) \
    __KG_FUNCTION bool operator __sign(__P __a, __P __b) \
    { return __a.x __sign __b.x && __a.y __sign __b.y; }

#define __KG_PAIR_TYPE(__H, __P) \
    struct __align__(4) __P##_raw { unsigned short x, y; }; \
    struct __align__(4) __P { \
        __H x, y; \
        __P() = default; \
        __KG_INLINE constexpr __P(__H __x, __H __y) : x(__x), y(__y) {} \
        template <class __T, __kg_only<__T, __P##_raw> = 0> \
        __KG_INLINE __P(__T __a) : x(__H##_raw{__a.x}), y(__H##_raw{__a.y}) {} \
    }; \
    __KG_PAIR_COMPARISON(__P, ==) __KG_PAIR_COMPARISON(__P, !=) __KG_PAIR_COMPARISON(__P, <) \
    __KG_PAIR_COMPARISON(__P, <=) __KG_PAIR_COMPARISON(__P, >) __KG_PAIR_COMPARISON(__P, >=) \
    __KG_PAIR_ARITHMETIC(__P, +) __KG_PAIR_ARITHMETIC(__P, -) \
    __KG_PAIR_ARITHMETIC(__P, *) __KG_PAIR_ARITHMETIC(__P, /) \
    __KG_FUNCTION __P operator-(__P __a) { return {-__a.x, -__a.y}; }

__KG_PAIR_TYPE(__half, __half2)
__KG_PAIR_TYPE(__nv_bfloat16, __nv_bfloat162)
typedef __half2 half2;
typedef __nv_bfloat162 nv_bfloat162;

/* ---- Conversions; `__word` is the type's name within a function's ---- */

#define __KG_SHORT_INTEGER(__H, __word, __abbr, __I) \
    __KG_CONVERT(__I, __##__word##2##__abbr##_rn, __H, rintf) \
    __KG_CONVERT(__I, __##__word##2##__abbr##_rz, __H, truncf) \
    __KG_CONVERT(__I, __##__word##2##__abbr##_ru, __H, ceilf) \
    __KG_CONVERT(__I, __##__word##2##__abbr##_rd, __H, floorf) \
    __KG_CONVERT(__H, __##__abbr##2##__word##_rn, __I, )

#define __KG_SHORT_CONVERSIONS(__H, __P, __word) \
    __KG_CONVERT(float, __##__word##2float, __H, ) __KG_CONVERT(__H, __float2##__word, float, ) \
    __KG_CONVERT(__H, __float2##__word##_rn, float, ) \
    __KG_CONVERT(__H, __double2##__word, double, ) \
    __KG_SHORT_INTEGER(__H, __word, int, int) __KG_SHORT_INTEGER(__H, __word, uint, unsigned) \
    __KG_SHORT_INTEGER(__H, __word, short, short) \
    __KG_SHORT_INTEGER(__H, __word, ushort, unsigned short) \
    __KG_SHORT_INTEGER(__H, __word, ll, long long) \
    __KG_SHORT_INTEGER(__H, __word, ull, unsigned long long) \
    __KG_BIT_CAST(short, __##__word##_as_short, __H) \
    __KG_BIT_CAST(unsigned short, __##__word##_as_ushort, __H) \
    __KG_BIT_CAST(__H, __short_as_##__word, short) \
    __KG_BIT_CAST(__H, __ushort_as_##__word, unsigned short) \
    __KG_FUNCTION __P make_##__word##2(__H __x, __H __y) { return {__x, __y}; } \
    __KG_FUNCTION __P __halves2##__word##2(__H __x, __H __y) { return {__x, __y}; } \
    __KG_FUNCTION __P __##__word##2##__word##2(__H __x) { return {__x, __x}; } \
    __KG_FUNCTION __P __float2##__word##2_rn(float __x) { return {__x, __x}; } \
    __KG_FUNCTION __P __floats2##__word##2_rn(float __x, float __y) { return {__x, __y}; } \
    __KG_FUNCTION __P __float22##__word##2_rn(float2 __a) { return {__a.x, __a.y}; } \
    __KG_FUNCTION float2 __##__word##22float2(__P __a) { return {__a.x, __a.y}; } \
    __KG_FUNCTION float __low2float(__P __a) { return __a.x; } \
    __KG_FUNCTION float __high2float(__P __a) { return __a.y; } \
    __KG_FUNCTION __H __low2##__word(__P __a) { return __a.x; } \
    __KG_FUNCTION __H __high2##__word(__P __a) { return __a.y; } \
    __KG_FUNCTION __P __low2##__word##2(__P __a) { return {__a.x, __a.x}; } \
    __KG_FUNCTION __P __high2##__word##2(__P __a) { return {__a.y, __a.y}; } \
    __KG_FUNCTION __P __lows2##__word##2(__P __a, __P __b) { return {__a.x, __b.x}; } \
    __KG_FUNCTION __P __highs2##__word##2(__P __a, __P __b) { return {__a.y, __b.y}; } \
    __KG_FUNCTION __P __lowhigh2highlow(__P __a) { return {__a.y, __a.x}; }

/* ---- Functions, each given as an expression in floats for one value and for a pair ---- */

#define __KG_SHORT1(__H, __P, __one, __two, ...) \
    __KG_FUNCTION __H __one(__H __a) { float __x = __a; return __VA_ARGS__; } \
    __KG_FUNCTION __P __two(__P __a) { return {__one(__a.x), __one(__a.y)}; }
#define __KG_SHORT2(__H, __P, __Result, __one, __two, ...) \
    __KG_FUNCTION __Result __one(__H __a, __H __b) \
    { float __x = __a, __y = __b; return __VA_ARGS__; } \
    __KG_FUNCTION __P __two(__P __a, __P __b) { return {__one(__a.x, __b.x), __one(__a.y, __b.y)}; }
#define __KG_SHORT3(__H, __P, __one, __two, __finish) \
    __KG_FUNCTION __H __one(__H __a, __H __b, __H __c) { return __finish(fmaf(__a, __b, __c)); } \
    __KG_FUNCTION __P __two(__P __a, __P __b, __P __c) \
    { return {__one(__a.x, __b.x, __c.x), __one(__a.y, __b.y, __c.y)}; }
#define __KG_SHORT_MATH(__H, __P, __name) __KG_SHORT1(__H, __P, h##__name, h2##__name, __name(__x))
#define __KG_SHORT_OPERATOR(__H, __P, __name, __sign) \
    __KG_SHORT2(__H, __P, __H, __h##__name, __h##__name##2, __x __sign __y) \
    __KG_SHORT2(__H, __P, __H, __h##__name##_rn, __h##__name##2_rn, __x __sign __y) \
    __KG_SHORT2(__H, __P, __H, __h##__name##_sat, __h##__name##2_sat, __saturatef(__x __sign __y))
#define __KG_SHORT_COMPARISON(__H, __P, __name, __sign) \
    __KG_SHORT2(__H, __P, bool, __h##__name, __h##__name##2, __x __sign __y) \
    __KG_FUNCTION unsigned __h##__name##2_mask(__P __a, __P __b) \
    { return __h##__name(__a.x, __b.x) * 0xffffu | __h##__name(__a.y, __b.y) * 0xffff0000u; } \
    __KG_FUNCTION bool __hb##__name##2(__P __a, __P __b) \
    { return __h##__name(__a.x, __b.x) && __h##__name(__a.y, __b.y); }
#define __KG_SHORT_SHUFFLE(__H, __P, __name, __Lane) \
    __KG_FUNCTION __H __name(unsigned __mask, __H __x, __Lane __lane, int __width = 32) \
    { return __name(__mask, (float)__x, __lane, __width); } \
    __KG_FUNCTION __P __name(unsigned __mask, __P __a, __Lane __lane, int __width = 32) \
    { return {__name(__mask, __a.x, __lane, __width), __name(__mask, __a.y, __lane, __width)}; }

__KG_FUNCTION float __kg_relu(float __x) { return __x < 0 ? 0 : __x; }

#define __KG_SHORT_FUNCTIONS(__H, __P, __Native, __type) \
    __KG_SHORT_MATH(__H, __P, sqrt) __KG_SHORT_MATH(__H, __P, rsqrt) \
    __KG_SHORT_MATH(__H, __P, exp) __KG_SHORT_MATH(__H, __P, exp2) \
    __KG_SHORT_MATH(__H, __P, exp10) __KG_SHORT_MATH(__H, __P, log) \
    __KG_SHORT_MATH(__H, __P, log2) __KG_SHORT_MATH(__H, __P, log10) \
    __KG_SHORT_MATH(__H, __P, sin) __KG_SHORT_MATH(__H, __P, cos) __KG_SHORT_MATH(__H, __P, tanh) \
    __KG_SHORT_MATH(__H, __P, floor) __KG_SHORT_MATH(__H, __P, ceil) \
    __KG_SHORT_MATH(__H, __P, trunc) __KG_SHORT_MATH(__H, __P, rint) \
    __KG_SHORT1(__H, __P, hrcp, h2rcp, 1 / __x) __KG_SHORT1(__H, __P, __hneg, __hneg2, -__x) \
    __KG_SHORT1(__H, __P, __habs, __habs2, fabs(__x)) \
    __KG_SHORT_OPERATOR(__H, __P, add, +) __KG_SHORT_OPERATOR(__H, __P, sub, -) \
    __KG_SHORT_OPERATOR(__H, __P, mul, *) __KG_SHORT2(__H, __P, __H, __hdiv, __h2div, __x / __y) \
    __KG_SHORT2(__H, __P, __H, __hmax, __hmax2, fmax(__x, __y)) \
    __KG_SHORT2(__H, __P, __H, __hmin, __hmin2, fmin(__x, __y)) \
    __KG_SHORT2(__H, __P, __H, __hmax_nan, __hmax2_nan, \
                isunordered(__x, __y) ? NAN : fmax(__x, __y)) \
    __KG_SHORT2(__H, __P, __H, __hmin_nan, __hmin2_nan, \
                isunordered(__x, __y) ? NAN : fmin(__x, __y)) \
    __KG_SHORT1(__H, __P, htanh_approx, h2tanh_approx, __tanhf(__x)) \
    __KG_SHORT3(__H, __P, __hfma, __hfma2, ) \
    __KG_SHORT3(__H, __P, __hfma_sat, __hfma2_sat, __saturatef) \
    __KG_SHORT3(__H, __P, __hfma_relu, __hfma2_relu, __kg_relu) \
    __KG_SHORT_COMPARISON(__H, __P, eq, ==) __KG_SHORT_COMPARISON(__H, __P, neu, !=) \
    __KG_SHORT_COMPARISON(__H, __P, lt, <) __KG_SHORT_COMPARISON(__H, __P, le, <=) \
    __KG_SHORT_COMPARISON(__H, __P, gt, >) __KG_SHORT_COMPARISON(__H, __P, ge, >=) \
    __KG_SHORT2(__H, __P, bool, __hne, __hne2, islessgreater(__x, __y)) \
    __KG_FUNCTION bool __hisnan(__H __x) { return isnan((float)__x); } \
    __KG_FUNCTION __P __hisnan2(__P __a) { return {__hisnan(__a.x), __hisnan(__a.y)}; } \
    __KG_FUNCTION int __hisinf(__H __x) { return isinf((float)__x) ? __x < 0.0f ? -1 : 1 : 0; } \
    __KG_SHORT_SHUFFLE(__H, __P, __shfl_sync, int) \
    __KG_SHORT_SHUFFLE(__H, __P, __shfl_xor_sync, int) \
    __KG_SHORT_SHUFFLE(__H, __P, __shfl_up_sync, unsigned) \
    __KG_SHORT_SHUFFLE(__H, __P, __shfl_down_sync, unsigned) \
    __KG_PRIMITIVE __Native __kg_atomic_add_##__type(void *, __Native); \
    template <class = void> __KG_FUNCTION __H atomicAdd(__H *__place, __H __x) \
    { return (float)__kg_atomic_add_##__type(__place, __x.__value); } \
    template <class = void> __KG_FUNCTION __P atomicAdd(__P *__place, __P __a) \
    { return {atomicAdd(&__place->x, __a.x), atomicAdd(&__place->y, __a.y)}; }

__KG_SHORT_CONVERSIONS(__half, __half2, half)
__KG_SHORT_CONVERSIONS(__nv_bfloat16, __nv_bfloat162, bfloat16)
__KG_SHORT_FUNCTIONS(__half, __half2, _Float16, f16)
__KG_SHORT_FUNCTIONS(__nv_bfloat16, __nv_bfloat162, __bf16, bf16)

namespace std {
#define __KG_SHORT_LIMITS(__H, __min, __max, __epsilon) \
    template <> struct __kg_float_limits<__H> { \
        static __KG_CONSTEXPR __H min() { return __min; } \
        static __KG_CONSTEXPR __H max() { return __max; } \
        static __KG_CONSTEXPR __H lowest() { return -__max; } \
        static __KG_CONSTEXPR __H epsilon() { return __epsilon; } \
        static __KG_CONSTEXPR __H infinity() { return INFINITY; } \
        static __KG_CONSTEXPR __H quiet_NaN() { return NAN; } \
    };
__KG_SHORT_LIMITS(__half, 0x1p-14f, 0x1.ffcp15f, 0x1p-10f)
__KG_SHORT_LIMITS(__nv_bfloat16, 0x1p-126f, 0x1.fep127f, 0x1p-7f)
} // namespace std

/* ---- 8-bit floats, which can be named and moved but not converted ---- */

#define __KG_NO_FP8 __KG_UNAVAILABLE("8-bit floats are not supported; use half or bfloat16")
#define __KG_FP8(__name, __Bits) \
    struct __name { \
        __Bits __x; \
        __name() = default; \
        __KG_NO_FP8 explicit __name(float); \
        __KG_NO_FP8 explicit operator float() const; \
    };
__KG_FP8(__nv_fp8_e4m3, uint8_t) __KG_FP8(__nv_fp8x2_e4m3, uint16_t)
__KG_FP8(__nv_fp8_e5m2, uint8_t) __KG_FP8(__nv_fp8x2_e5m2, uint16_t)
__KG_FP8(__nv_fp8x4_e4m3, uint32_t) __KG_FP8(__nv_fp8x4_e5m2, uint32_t)

#define CUDART_ZERO_FP16 __half(0.0f)
#define CUDART_ONE_FP16 __half(1.0f)
#define CUDART_INF_FP16 __half(INFINITY)
#define CUDART_MAX_NORMAL_FP16 std::numeric_limits<__half>::max()
#define CUDART_MAX_NORMAL_BF16 std::numeric_limits<__nv_bfloat16>::max()
#define CUDART_ZERO_BF16 __nv_bfloat16(0.0f)
#define CUDART_ONE_BF16 __nv_bfloat16(1.0f)
#define CUDART_INF_BF16 __nv_bfloat16(INFINITY)
    // clang-format on
