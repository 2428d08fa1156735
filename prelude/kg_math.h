/* CUDA's maths library, with the macros of <math.h>, <float.h> and <math_constants.h>.
 *
 * __kg_NAME_f32 and __kg_NAME_f64 stay undefined: the importer turns a call into the op NAME of
 * ir/math_ops.def. The other functions are composed of those so that the chain rule gives the right
 * derivative, which rules out any work on a float's bits.
 *
 * Needs __host__ and __device__. Names start with two underscores because a user's -D comes first.
 */
#pragma once

#define HUGE_VAL (__builtin_inf())
#define FP_NAN 0
#define FP_INFINITE 1
#define FP_ZERO 2
#define FP_SUBNORMAL 3
#define FP_NORMAL 4

#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

#define FLT_DECIMAL_DIG __FLT_DECIMAL_DIG__
#define FLT_MIN_10_EXP __FLT_MIN_10_EXP__
#define FLT_MAX_10_EXP __FLT_MAX_10_EXP__
#define FLT_TRUE_MIN __FLT_DENORM_MIN__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define DBL_MANT_DIG __DBL_MANT_DIG__
#define DBL_DIG __DBL_DIG__
#define DBL_DECIMAL_DIG __DBL_DECIMAL_DIG__
#define DBL_MIN_EXP __DBL_MIN_EXP__
#define DBL_MAX_EXP __DBL_MAX_EXP__
#define DBL_MIN_10_EXP __DBL_MIN_10_EXP__
#define DBL_MAX_10_EXP __DBL_MAX_10_EXP__
#define DBL_TRUE_MIN __DBL_DENORM_MIN__

#define CUDART_INF HUGE_VAL
#define CUDART_NAN (__builtin_nan(""))
#define CUDART_ZERO 0.0
#define CUDART_NEG_ZERO (-0.0)
#define CUDART_ONE 1.0
#define CUDART_THIRD (1.0 / 3)
#define CUDART_TWOTHIRD (2.0 / 3)
#define CUDART_SQRT_HALF M_SQRT1_2
#define CUDART_SQRT_TWO M_SQRT2
#define CUDART_PI M_PI
#define CUDART_PIO2 M_PI_2
#define CUDART_PIO4 M_PI_4
#define CUDART_3PIO4 2.35619449019234492885
#define CUDART_2_OVER_PI M_2_PI
#define CUDART_SQRT_2PI 2.50662827463100050242
#define CUDART_SQRT_PIO2 1.25331413731550025121
#define CUDART_SQRT_2OPI 0.79788456080286535588
#define CUDART_L2E M_LOG2E
#define CUDART_L2T 3.32192809488736234787
#define CUDART_LG2 0.301029995663981195214
#define CUDART_LGE M_LOG10E
#define CUDART_LN2 M_LN2
#define CUDART_LNT M_LN10
#define CUDART_LNPI 1.14472988584940017414
#define CUDART_MIN_DENORM DBL_TRUE_MIN
#define CUDART_TWO_TO_23 0x1p23
#define CUDART_TWO_TO_52 0x1p52
#define CUDART_TWO_TO_53 0x1p53
#define CUDART_TWO_TO_54 0x1p54

#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define CUDART_MIN_DENORM_F FLT_TRUE_MIN
#define CUDART_MAX_NORMAL_F FLT_MAX
#define CUDART_NORM_HUGE_F FLT_MAX
#define CUDART_SQRT_2_OVER_PI_F ((float)CUDART_SQRT_2OPI)
#define CUDART_ZERO_F ((float)CUDART_ZERO)
#define CUDART_NEG_ZERO_F ((float)CUDART_NEG_ZERO)
#define CUDART_ONE_F ((float)CUDART_ONE)
#define CUDART_THIRD_F ((float)CUDART_THIRD)
#define CUDART_SQRT_HALF_F ((float)CUDART_SQRT_HALF)
#define CUDART_SQRT_TWO_F ((float)CUDART_SQRT_TWO)
#define CUDART_PI_F ((float)CUDART_PI)
#define CUDART_PIO2_F ((float)CUDART_PIO2)
#define CUDART_PIO4_F ((float)CUDART_PIO4)
#define CUDART_3PIO4_F ((float)CUDART_3PIO4)
#define CUDART_2_OVER_PI_F ((float)CUDART_2_OVER_PI)
#define CUDART_L2E_F ((float)CUDART_L2E)
#define CUDART_L2T_F ((float)CUDART_L2T)
#define CUDART_LG2_F ((float)CUDART_LG2)
#define CUDART_LGE_F ((float)CUDART_LGE)
#define CUDART_LN2_F ((float)CUDART_LN2)
#define CUDART_LNT_F ((float)CUDART_LNT)
#define CUDART_LNPI_F ((float)CUDART_LNPI)
#define CUDART_TWO_TO_M126_F 0x1p-126f
#define CUDART_TWO_TO_23_F 0x1p23f
#define CUDART_TWO_TO_24_F 0x1p24f
#define CUDART_TWO_TO_31_F 0x1p31f
#define CUDART_TWO_TO_32_F 0x1p32f
#define CUDART_TWO_TO_126_F 0x1p126f

typedef float float_t;
typedef double double_t;

// clang-format off

/* ---- Ways to declare a function; `__n` counts its operands ---- */

#define __KG_MATH static inline __attribute__((always_inline, nodebug)) __host__ __device__
#define __KG_PARAMS1(__X, __Y, __Z) __X __x
#define __KG_PARAMS2(__X, __Y, __Z) __X __x, __Y __y
#define __KG_PARAMS3(__X, __Y, __Z) __X __x, __Y __y, __Z __z
#define __KG_ARGS1(__cast) __cast __x
#define __KG_ARGS2(__cast) __cast __x, __cast __y
#define __KG_ARGS3(__cast) __cast __x, __cast __y, __cast __z

template <bool> struct __kg_if_number {};
template <> struct __kg_if_number<true> { typedef int __type; };
#define __KG_NUMBER(__T) typename __kg_if_number<__is_arithmetic(__T) || __is_enum(__T)>::__type = 0
#define __KG_NUMBERS1 template <class __X, __KG_NUMBER(__X)>
#define __KG_NUMBERS2 template <class __X, class __Y, __KG_NUMBER(__X), __KG_NUMBER(__Y)>
#define __KG_NUMBERS3 \
    template <class __X, class __Y, class __Z, __KG_NUMBER(__X), __KG_NUMBER(__Y), __KG_NUMBER(__Z)>

#define __KG_DECLARE(__T, __symbol, __n) \
    extern "C" __attribute__((const, nothrow)) __host__ __device__ \
    __T __symbol(__KG_PARAMS##__n(__T, __T, __T));
#define __KG_OP(__op, __n) \
    __KG_DECLARE(float, __kg_##__op##_f32, __n) __KG_DECLARE(double, __kg_##__op##_f64, __n)
#define __KG_ALIAS(__T, __name, __target, __n) \
    __KG_MATH __T __name(__KG_PARAMS##__n(__T, __T, __T)) { return __target(__KG_ARGS##__n()); }

/* NAMEf, NAME for float and for double, and NAME in double for any other mixture of numbers. */
#define __KG_OVERLOADS(__name, __f32, __f64, __n) \
    __KG_ALIAS(float, __name##f, __f32, __n) \
    __KG_ALIAS(float, __name, __f32, __n) \
    __KG_ALIAS(double, __name, __f64, __n) \
    __KG_NUMBERS##__n __KG_MATH double __name(__KG_PARAMS##__n(__X, __Y, __Z)) \
    { return __f64(__KG_ARGS##__n((double))); }
#define __KG_RENAMED(__name, __op, __n) \
    __KG_OVERLOADS(__name, __kg_##__op##_f32, __kg_##__op##_f64, __n)
#define __KG_PLAIN(__name, __n) __KG_OP(__name, __n) __KG_RENAMED(__name, __name, __n)

/* Expands `__define(type, name, ...)` for NAMEf, and for NAME in both precisions. */
#define __KG_FORMS(__define, __name, ...) \
    __define(float, __name##f, __VA_ARGS__) \
    __define(float, __name, __VA_ARGS__) \
    __define(double, __name, __VA_ARGS__)

/* ---- Functions that are one op ---- */

__KG_PLAIN(fabs, 1) __KG_PLAIN(floor, 1) __KG_PLAIN(ceil, 1) __KG_PLAIN(round, 1)
__KG_PLAIN(rint, 1) __KG_PLAIN(logb, 1) __KG_PLAIN(sqrt, 1) __KG_PLAIN(rsqrt, 1)
__KG_PLAIN(cbrt, 1) __KG_PLAIN(rcbrt, 1) __KG_PLAIN(exp, 1) __KG_PLAIN(exp2, 1)
__KG_PLAIN(exp10, 1) __KG_PLAIN(expm1, 1) __KG_PLAIN(log, 1) __KG_PLAIN(log2, 1)
__KG_PLAIN(log10, 1) __KG_PLAIN(log1p, 1) __KG_PLAIN(sin, 1) __KG_PLAIN(cos, 1) __KG_PLAIN(tan, 1)
__KG_PLAIN(sinpi, 1) __KG_PLAIN(cospi, 1) __KG_PLAIN(asin, 1) __KG_PLAIN(acos, 1)
__KG_PLAIN(atan, 1) __KG_PLAIN(sinh, 1) __KG_PLAIN(cosh, 1) __KG_PLAIN(tanh, 1)
__KG_PLAIN(asinh, 1) __KG_PLAIN(acosh, 1) __KG_PLAIN(atanh, 1) __KG_PLAIN(erf, 1)
__KG_PLAIN(erfc, 1) __KG_PLAIN(erfcx, 1) __KG_PLAIN(erfinv, 1) __KG_PLAIN(erfcinv, 1)
__KG_PLAIN(normcdf, 1) __KG_PLAIN(normcdfinv, 1) __KG_PLAIN(lgamma, 1) __KG_PLAIN(tgamma, 1)
__KG_PLAIN(j0, 1) __KG_PLAIN(j1, 1) __KG_PLAIN(y0, 1) __KG_PLAIN(y1, 1)
__KG_PLAIN(fmin, 2) __KG_PLAIN(fmax, 2) __KG_PLAIN(copysign, 2) __KG_PLAIN(fmod, 2)
__KG_PLAIN(remainder, 2) __KG_PLAIN(nextafter, 2) __KG_PLAIN(hypot, 2) __KG_PLAIN(rhypot, 2)
__KG_PLAIN(pow, 2) __KG_PLAIN(atan2, 2)
__KG_PLAIN(fma, 3) __KG_PLAIN(norm3d, 3) __KG_PLAIN(rnorm3d, 3)
__KG_OP(ftrunc, 1) __KG_RENAMED(trunc, ftrunc, 1) __KG_RENAMED(nearbyint, rint, 1)
__KG_OP(i0, 1) __KG_RENAMED(cyl_bessel_i0, i0, 1)
__KG_OP(i1, 1) __KG_RENAMED(cyl_bessel_i1, i1, 1)

__KG_ALIAS(float, abs, __kg_fabs_f32, 1) __KG_ALIAS(double, abs, __kg_fabs_f64, 1)
#define __KG_EXTREME(__name) \
    __KG_ALIAS(float, __name, __kg_f##__name##_f32, 2) \
    __KG_ALIAS(double, __name, __kg_f##__name##_f64, 2) \
    __KG_MATH double __name(float __x, double __y) { return __kg_f##__name##_f64(__x, __y); } \
    __KG_MATH double __name(double __x, float __y) { return __kg_f##__name##_f64(__x, __y); }
__KG_EXTREME(min) __KG_EXTREME(max)

/* A whole exponent makes the result a double, as under nvcc. */
__KG_MATH double pow(double __x, int __n) { return __n == 2 ? __x * __x : pow(__x, (double)__n); }
__KG_MATH double pow(float __x, int __n) { return pow((double)__x, __n); }

__KG_OP(jn, 2) __KG_OP(yn, 2) __KG_OP(ldexp, 2)
__KG_MATH float jnf(int __n, float __x) { return __kg_jn_f32(__n, __x); }
__KG_MATH float jn(int __n, float __x) { return __kg_jn_f32(__n, __x); }
__KG_MATH double jn(int __n, double __x) { return __kg_jn_f64(__n, __x); }
__KG_MATH float ynf(int __n, float __x) { return __kg_yn_f32(__n, __x); }
__KG_MATH float yn(int __n, float __x) { return __kg_yn_f32(__n, __x); }
__KG_MATH double yn(int __n, double __x) { return __kg_yn_f64(__n, __x); }
#define __KG_SCALE(__name, __N) \
    __KG_MATH float __name##f(float __x, __N __n) { return __kg_ldexp_f32(__x, __n); } \
    __KG_MATH float __name(float __x, __N __n) { return __kg_ldexp_f32(__x, __n); } \
    __KG_MATH double __name(double __x, __N __n) { return __kg_ldexp_f64(__x, __n); } \
    __KG_NUMBERS1 __KG_MATH double __name(__X __x, __N __n) { return __kg_ldexp_f64(__x, __n); }
__KG_SCALE(ldexp, int) __KG_SCALE(scalbn, int) __KG_SCALE(scalbln, long)

/* ---- Classes of numbers ---- */

/* A function of __x, in either precision, whose result is no float. */
#define __KG_QUERY(__result, __name, ...) \
    __KG_MATH __result __name(float __x) { return __VA_ARGS__; } \
    __KG_MATH __result __name(double __x) { return __VA_ARGS__; } \
    __KG_NUMBERS1 __KG_MATH __result __name(__X __x) { return __name((double)__x); }
__KG_QUERY(bool, isnan, __x != __x)
__KG_QUERY(bool, isinf, fabs(__x) == INFINITY)
__KG_QUERY(bool, isfinite, fabs(__x) < INFINITY)
__KG_QUERY(bool, signbit, copysign((decltype(__x))1, __x) < 0)
__KG_QUERY(bool, isnormal, isfinite(__x) & (fabs(__x) >= (sizeof __x == 4 ? FLT_MIN : DBL_MIN)))
__KG_QUERY(int, fpclassify, isnan(__x) ? FP_NAN : isinf(__x) ? FP_INFINITE : __x == 0 ? FP_ZERO :
                            isnormal(__x) ? FP_NORMAL : FP_SUBNORMAL)
#define __KG_CLASS(__name, __test) \
    __KG_MATH int __name##f(float __x) { return __test(__x); } \
    __KG_MATH int __name(double __x) { return __test(__x); }
__KG_CLASS(__isnan, isnan) __KG_CLASS(__isinf, isinf) __KG_CLASS(__finite, isfinite)
__KG_CLASS(__signbit, signbit)

#define __KG_COMPARISON(__name, ...) \
    __KG_NUMBERS2 __KG_MATH bool __name(__X __x, __Y __y) { return __VA_ARGS__; }
__KG_COMPARISON(isgreater, __x > __y) __KG_COMPARISON(isgreaterequal, __x >= __y)
__KG_COMPARISON(isless, __x < __y) __KG_COMPARISON(islessequal, __x <= __y)
__KG_COMPARISON(islessgreater, (__x < __y) | (__x > __y))
__KG_COMPARISON(isunordered, isnan(__x) | isnan(__y))

__KG_MATH float nanf(const char *) { return NAN; }
__KG_MATH double nan(const char *) { return NAN; }

/* ---- Composite functions ---- */

#define __KG_WHOLE(__result, __name, ...) \
    __KG_QUERY(__result, __name, (__result)(__VA_ARGS__)) \
    __KG_MATH __result __name##f(float __x) { return __name(__x); }
__KG_WHOLE(long, lrint, rint(__x)) __KG_WHOLE(long long, llrint, rint(__x))
__KG_WHOLE(long, lround, round(__x)) __KG_WHOLE(long long, llround, round(__x))
__KG_WHOLE(int, ilogb, isnan(__x) ? FP_ILOGBNAN : (int)logb(__x))

template <class __T> __KG_MATH __T __kg_fdim(__T __x, __T __y)
{
    return __x <= __y ? 0 : __x - __y;
}
__KG_OVERLOADS(fdim, __kg_fdim, __kg_fdim, 2)
__KG_MATH float fdividef(float __x, float __y) { return __x / __y; }
__KG_MATH double fdivide(double __x, double __y) { return __x / __y; }

#define __KG_SINCOS(__T, __name, __sin, __cos) \
    __KG_MATH void __name(__T __x, __T *__s, __T *__c) { *__s = __sin(__x); *__c = __cos(__x); }
__KG_FORMS(__KG_SINCOS, sincos, sin, cos) __KG_FORMS(__KG_SINCOS, sincospi, sinpi, cospi)

/* The fraction has the sign of __x even where it is zero, and slope one there too. */
#define __KG_MODF(__T, __name, ...) \
    __KG_MATH __T __name(__T __x, __T *__whole) \
    { \
        __T __w = *__whole = trunc(__x); \
        return isinf(__x) ? copysign((__T)0, __x) : signbit(__x) ? -(__w - __x) : __x - __w; \
    }
__KG_FORMS(__KG_MODF, modf, )

#define __KG_FREXP(__T, __name, ...) \
    __KG_MATH __T __name(__T __x, int *__exponent) \
    { \
        *__exponent = isfinite(__x) && __x != 0 ? (int)logb(__x) + 1 : 0; \
        return ldexp(__x, -*__exponent); \
    }
__KG_FORMS(__KG_FREXP, frexp, )

/* Only the quotient's sign and three lowest bits are promised. */
#define __KG_REMQUO(__T, __name, ...) \
    __KG_MATH __T __name(__T __x, __T __y, int *__quotient) \
    { \
        __T __step = fabs(__y), __rest = fmod(fabs(__x), 8 * __step); \
        int __low = (int)rint(__rest / __step - remainder(__rest, __step) / __step) & 7; \
        *__quotient = signbit(__x) == signbit(__y) ? __low : -__low; \
        return remainder(__x, __y); \
    }
__KG_FORMS(__KG_REMQUO, remquo, )

#define __KG_NORM4(__T, __name, __last) \
    __KG_MATH __T __name(__T __x, __T __y, __T __z, __T __w) \
    { return __last(norm3d(__x, __y, __z), __w); }
__KG_FORMS(__KG_NORM4, norm4d, hypot) __KG_FORMS(__KG_NORM4, rnorm4d, rhypot)

#define __KG_NORM(__T, __name, __last) \
    __KG_MATH __T __name(int __n, const __T *__p) \
    { \
        __T __length = 0; \
        for (int __i = 0; __i < __n - 1; __i++) \
            __length = hypot(__length, __p[__i]); \
        return __last(__length, __n > 0 ? __p[__n - 1] : 0); \
    }
__KG_NORM(float, normf, hypot) __KG_NORM(double, norm, hypot)
__KG_NORM(float, rnormf, rhypot) __KG_NORM(double, rnorm, rhypot)

/* ---- Fast forms ---- */

#define __KG_SINGLE(__name, __op, __n) \
    __KG_DECLARE(float, __kg_##__op##_f32, __n) __KG_ALIAS(float, __name, __kg_##__op##_f32, __n)
__KG_SINGLE(__expf, fast_exp, 1) __KG_SINGLE(__exp10f, fast_exp10, 1)
__KG_SINGLE(__logf, fast_log, 1) __KG_SINGLE(__log2f, fast_log2, 1)
__KG_SINGLE(__log10f, fast_log10, 1) __KG_SINGLE(__powf, fast_pow, 2)
__KG_SINGLE(__sinf, fast_sin, 1) __KG_SINGLE(__cosf, fast_cos, 1) __KG_SINGLE(__tanf, fast_tan, 1)
__KG_SINGLE(__tanhf, fast_tanh, 1) __KG_SINGLE(__fdividef, fast_divide, 2)
__KG_SINGLE(__saturatef, saturate, 1) __KG_SINGLE(__frsqrt_rn, rounded_rsqrt, 1)
__KG_SINCOS(float, __sincosf, __sinf, __cosf)

/* ---- Rounding to nearest, never fused ---- */

#define __KG_EXACT(__op) \
    __KG_OP(exact_f##__op, 2) \
    __KG_ALIAS(float, __f##__op##_rn, __kg_exact_f##__op##_f32, 2) \
    __KG_ALIAS(double, __d##__op##_rn, __kg_exact_f##__op##_f64, 2)
__KG_EXACT(add) __KG_EXACT(sub) __KG_EXACT(mul) __KG_EXACT(div)
__KG_ALIAS(float, __fmaf_rn, fmaf, 3) __KG_ALIAS(float, __fmaf_ieee_rn, fmaf, 3)
__KG_ALIAS(double, __fma_rn, fma, 3)
__KG_ALIAS(float, __fsqrt_rn, sqrtf, 1) __KG_ALIAS(double, __dsqrt_rn, sqrt, 1)
__KG_MATH float __frcp_rn(float __x) { return __fdiv_rn(1, __x); }
__KG_MATH double __drcp_rn(double __x) { return __ddiv_rn(1, __x); }

/* ---- Directed rounding: `__to` is an infinity or zero ---- */

/* `__close` is a neighbour of the true result, which is greater by `__excess`. */
template <class __T> __KG_MATH __T __kg_direct(__T __close, double __excess, float __to)
{
    bool __moves = __excess > 0 ? __to > __close : __excess < 0 && __to < __close;
    return __moves ? nextafter(__close, (__T)__to) : __close;
}

/* Double holds a product of floats, and keeps an inexact quotient or root apart from any float. */
__KG_MATH float __kg_narrow(double __x, float __to)
{
    return __kg_direct((float)__x, __dsub_rn(__x, (float)__x), __to);
}

/* Knuth's two-sum finds what the addition lost. Rounding down makes an exact zero negative. */
template <class __T> __KG_MATH __T __kg_directed_sum(double __x, double __y, float __to)
{
    double __sum = __to < 0 ? -__dsub_rn(-__x, __y) : __dadd_rn(__x, __y);
    double __part = __dsub_rn(__sum, __x);
    double __lost = __dadd_rn(__dsub_rn(__x, __dsub_rn(__sum, __part)), __dsub_rn(__y, __part));
    return __kg_direct((__T)__sum, __dadd_rn(__dsub_rn(__sum, (__T)__sum), __lost), __to);
}

/* In double, a fused multiply-add finds the error, on fractions so that it cannot underflow. */
__KG_MATH double __kg_double_sum(double __x, double __y, float __to)
{
    double __sum = __kg_directed_sum<double>(__x, __y, __to);
    bool __overflows = isinf(__dadd_rn(__x, __y)) & isfinite(__x) & isfinite(__y);
    return __kg_direct(__sum, __overflows ? -__sum : 0, __to);
}

__KG_MATH double __kg_double_product(double __x, double __y, float __to)
{
    int __m, __n;
    double __a = frexp(__x, &__m), __b = frexp(__y, &__n), __product = __dmul_rn(__x, __y);
    return __kg_direct(__product, fma(__a, __b, -ldexp(__product, -__m - __n)), __to);
}

__KG_MATH double __kg_double_quotient(double __x, double __y, float __to)
{
    int __m, __n;
    double __a = frexp(__x, &__m), __b = frexp(__y, &__n), __quotient = __ddiv_rn(__x, __y);
    return __kg_direct(__quotient, fma(-ldexp(__quotient, __n - __m), __b, __a) * __b, __to);
}

__KG_MATH double __kg_double_root(double __x, float __to)
{
    double __root = sqrt(__x), __scale = __x < 1 ? 0x1p200 : 1, __r = __root * __scale;
    return __kg_direct(__root, fma(-__r, __r, __x * __scale * __scale), __to);
}

#define __KG_REFUSED(__name, __n) \
    __attribute__((unavailable("fma in double has no directed rounding; use the _rn form"))) \
    __host__ __device__ double __name(__KG_PARAMS##__n(double, double, double));
#define __KG_FROM_INTEGER(__T, __name, __I, __to) \
    __KG_MATH __T __name(__I __x) \
    { return __x ? __kg_directed_sum<__T>(__x - (__x & 0xffff), __x & 0xffff, __to) : 0; }
#define __KG_DIRECTED(__mode, __to) \
    __KG_MATH float __fadd_##__mode(float __x, float __y) \
    { return __kg_directed_sum<float>(__x, __y, __to); } \
    __KG_MATH float __fsub_##__mode(float __x, float __y) { return __fadd_##__mode(__x, -__y); } \
    __KG_MATH float __fmul_##__mode(float __x, float __y) \
    { return __kg_narrow(__dmul_rn(__x, __y), __to); } \
    __KG_MATH float __fdiv_##__mode(float __x, float __y) \
    { return __kg_narrow(__ddiv_rn(__x, __y), __to); } \
    __KG_MATH float __frcp_##__mode(float __x) { return __fdiv_##__mode(1, __x); } \
    __KG_MATH float __fsqrt_##__mode(float __x) { return __kg_narrow(__dsqrt_rn(__x), __to); } \
    __KG_MATH float __fmaf_##__mode(float __x, float __y, float __z) \
    { return __kg_directed_sum<float>(__dmul_rn(__x, __y), __z, __to); } \
    __KG_ALIAS(float, __fmaf_ieee_##__mode, __fmaf_##__mode, 3) \
    __KG_MATH float __double2float_##__mode(double __x) { return __kg_narrow(__x, __to); } \
    __KG_MATH float __int2float_##__mode(int __x) { return __kg_narrow(__x, __to); } \
    __KG_MATH float __uint2float_##__mode(unsigned __x) { return __kg_narrow(__x, __to); } \
    __KG_FROM_INTEGER(float, __ll2float_##__mode, long long, __to) \
    __KG_FROM_INTEGER(float, __ull2float_##__mode, unsigned long long, __to) \
    __KG_FROM_INTEGER(double, __ll2double_##__mode, long long, __to) \
    __KG_FROM_INTEGER(double, __ull2double_##__mode, unsigned long long, __to) \
    __KG_MATH double __dadd_##__mode(double __x, double __y) \
    { return __kg_double_sum(__x, __y, __to); } \
    __KG_MATH double __dsub_##__mode(double __x, double __y) \
    { return __dadd_##__mode(__x, -__y); } \
    __KG_MATH double __dmul_##__mode(double __x, double __y) \
    { return __kg_double_product(__x, __y, __to); } \
    __KG_MATH double __ddiv_##__mode(double __x, double __y) \
    { return __kg_double_quotient(__x, __y, __to); } \
    __KG_MATH double __drcp_##__mode(double __x) { return __ddiv_##__mode(1, __x); } \
    __KG_MATH double __dsqrt_##__mode(double __x) { return __kg_double_root(__x, __to); } \
    __KG_REFUSED(__fma_##__mode, 3)
__KG_DIRECTED(rz, 0) __KG_DIRECTED(ru, INFINITY) __KG_DIRECTED(rd, -INFINITY)

/* ---- Conversions ---- */

#define __KG_CONVERT(__To, __name, __From, __round) \
    __KG_MATH __To __name(__From __x) { return (__To)__round(__x); }
#define __KG_CONVERSIONS(__T, __abbr, __I) \
    __KG_CONVERT(__I, __##__T##2##__abbr##_rn, __T, rint) \
    __KG_CONVERT(__I, __##__T##2##__abbr##_rz, __T, trunc) \
    __KG_CONVERT(__I, __##__T##2##__abbr##_ru, __T, ceil) \
    __KG_CONVERT(__I, __##__T##2##__abbr##_rd, __T, floor) \
    __KG_CONVERT(__T, __##__abbr##2##__T##_rn, __I, )
__KG_CONVERSIONS(float, int, int) __KG_CONVERSIONS(double, int, int)
__KG_CONVERSIONS(float, uint, unsigned) __KG_CONVERSIONS(double, uint, unsigned)
__KG_CONVERSIONS(float, ll, long long) __KG_CONVERSIONS(double, ll, long long)
__KG_CONVERSIONS(float, ull, unsigned long long) __KG_CONVERSIONS(double, ull, unsigned long long)
__KG_CONVERT(float, __double2float_rn, double, )

namespace std {
using ::fabs, ::fabsf; using ::floor, ::floorf; using ::ceil, ::ceilf; using ::trunc, ::truncf;
using ::round, ::roundf; using ::rint, ::rintf; using ::nearbyint, ::nearbyintf;
using ::logb, ::logbf; using ::sqrt, ::sqrtf; using ::cbrt, ::cbrtf; using ::exp, ::expf;
using ::exp2, ::exp2f; using ::expm1, ::expm1f; using ::log, ::logf; using ::log2, ::log2f;
using ::log10, ::log10f; using ::log1p, ::log1pf; using ::sin, ::sinf; using ::cos, ::cosf;
using ::tan, ::tanf; using ::asin, ::asinf; using ::acos, ::acosf; using ::atan, ::atanf;
using ::sinh, ::sinhf; using ::cosh, ::coshf; using ::tanh, ::tanhf; using ::asinh, ::asinhf;
using ::acosh, ::acoshf; using ::atanh, ::atanhf; using ::erf, ::erff; using ::erfc, ::erfcf;
using ::lgamma, ::lgammaf; using ::tgamma, ::tgammaf; using ::fmin, ::fminf; using ::fmax, ::fmaxf;
using ::fdim, ::fdimf; using ::copysign, ::copysignf; using ::fmod, ::fmodf;
using ::remainder, ::remainderf; using ::remquo, ::remquof; using ::nextafter, ::nextafterf;
using ::hypot, ::hypotf; using ::pow, ::powf; using ::atan2, ::atan2f; using ::fma, ::fmaf;
using ::ldexp, ::ldexpf; using ::scalbn, ::scalbnf; using ::scalbln, ::scalblnf;
using ::frexp, ::frexpf; using ::modf, ::modff; using ::ilogb, ::ilogbf; using ::lrint, ::lrintf;
using ::llrint, ::llrintf; using ::lround, ::lroundf; using ::llround, ::llroundf;
using ::nan, ::nanf; using ::abs; using ::isnan; using ::isinf; using ::isfinite; using ::isnormal;
using ::signbit; using ::fpclassify; using ::isgreater; using ::isgreaterequal; using ::isless;
using ::islessequal; using ::islessgreater; using ::isunordered; using ::float_t; using ::double_t;
__KG_ALIAS(float, hypot, norm3df, 3) __KG_ALIAS(double, hypot, norm3d, 3)
}

// clang-format on
