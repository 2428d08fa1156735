/* Complex numbers: cuComplex.h, and one class for std, cuda::std, Thrust and c10. */
#pragma once

#include "kg_std.h"

// clang-format off
namespace std {

#define __KG_COMPLEX_OPERATOR(__sign) \
    __KG_CONSTEXPR complex &operator __sign##=(complex __z) { return *this = *this __sign __z; } \
    __KG_CONSTEXPR complex &operator __sign##=(__T __x) { return *this = *this __sign __x; }

/* The fields have the names of c10's, which kernels use directly. */
template <class __T> struct complex {
    typedef __T value_type;
    __T real_ = 0, imag_ = 0;
    complex() = default;
    __KG_CONSTEXPR complex(__T __x, __T __y = 0) : real_(__x), imag_(__y) {}
    template <class __U>
    __KG_CONSTEXPR complex(const complex<__U> &__z) : real_(__z.real_), imag_(__z.imag_) {}
    __KG_CONSTEXPR __T real() const { return real_; }
    __KG_CONSTEXPR __T imag() const { return imag_; }
    __KG_CONSTEXPR void real(__T __x) { real_ = __x; }
    __KG_CONSTEXPR void imag(__T __y) { imag_ = __y; }
    __KG_CONSTEXPR complex operator-() const { return {-real_, -imag_}; }
    __KG_COMPLEX_OPERATOR(+) __KG_COMPLEX_OPERATOR(-)
    __KG_COMPLEX_OPERATOR(*) __KG_COMPLEX_OPERATOR(/)

    friend __KG_CONSTEXPR bool operator==(complex __z, complex __w)
    { return __z.real_ == __w.real_ && __z.imag_ == __w.imag_; }
    friend __KG_CONSTEXPR bool operator!=(complex __z, complex __w) { return !(__z == __w); }
    friend __KG_CONSTEXPR complex operator+(complex __z, complex __w)
    { return {__z.real_ + __w.real_, __z.imag_ + __w.imag_}; }
    friend __KG_CONSTEXPR complex operator-(complex __z, complex __w) { return __z + -__w; }
    friend __KG_CONSTEXPR complex operator*(complex __z, __T __x)
    { return {__z.real_ * __x, __z.imag_ * __x}; }
    friend __KG_CONSTEXPR complex operator*(__T __x, complex __z) { return __z * __x; }
    friend __KG_CONSTEXPR complex operator*(complex __z, complex __w)
    { return __z * __w.real_ + complex(-__z.imag_, __z.real_) * __w.imag_; }
    friend __KG_CONSTEXPR complex operator/(complex __z, __T __x)
    { return {__z.real_ / __x, __z.imag_ / __x}; }
    /* Without a square, which might overflow. */
    friend __KG_INLINE complex operator/(complex __z, complex __w)
    {
        __T __length = hypot(__w.real_, __w.imag_);
        return __z / __length * (complex(__w.real_, -__w.imag_) / __length);
    }
};

#define __KG_COMPLEX_FUNCTION(__Result, __name, ...) \
    template <class __T> __KG_FUNCTION __Result __name(const complex<__T> &__z) \
    { __T __x = __z.real_, __y = __z.imag_; return __VA_ARGS__; }
template <class __T> __KG_FUNCTION complex<__T> polar(__T __length, __T __angle = 0)
{ return {__length * cos(__angle), __length * sin(__angle)}; }
__KG_COMPLEX_FUNCTION(__T, real, __x) __KG_COMPLEX_FUNCTION(__T, imag, __y)
__KG_COMPLEX_FUNCTION(__T, abs, hypot(__x, __y)) __KG_COMPLEX_FUNCTION(__T, arg, atan2(__y, __x))
__KG_COMPLEX_FUNCTION(__T, norm, __x * __x + __y * __y)
__KG_COMPLEX_FUNCTION(complex<__T>, conj, {__x, -__y})
__KG_COMPLEX_FUNCTION(complex<__T>, exp, polar(exp(__x), __y))
__KG_COMPLEX_FUNCTION(complex<__T>, log, {log(abs(__z)), arg(__z)})
__KG_COMPLEX_FUNCTION(complex<__T>, sqrt, polar(sqrt(abs(__z)), arg(__z) / 2))

} // namespace std

/* `__suffix` is that of the functions' names. */
#define __KG_CU_OPERATOR(__Z, __T, __name, __sign) \
    __KG_FUNCTION __Z __name(__Z __z, __Z __w) \
    { \
        auto __result = std::complex<__T>(__z.x, __z.y) __sign std::complex<__T>(__w.x, __w.y); \
        return {__result.real_, __result.imag_}; \
    }
#define __KG_CU_COMPLEX(__Z, __T, __suffix) \
    typedef __T##2 __Z; \
    __KG_FUNCTION __Z make_##__Z(__T __x, __T __y) { return {__x, __y}; } \
    __KG_FUNCTION __T cuCreal##__suffix(__Z __z) { return __z.x; } \
    __KG_FUNCTION __T cuCimag##__suffix(__Z __z) { return __z.y; } \
    __KG_FUNCTION __T cuCabs##__suffix(__Z __z) { return hypot(__z.x, __z.y); } \
    __KG_FUNCTION __Z cuConj##__suffix(__Z __z) { return {__z.x, -__z.y}; } \
    __KG_CU_OPERATOR(__Z, __T, cuCadd##__suffix, +) \
    __KG_CU_OPERATOR(__Z, __T, cuCsub##__suffix, -) \
    __KG_CU_OPERATOR(__Z, __T, cuCmul##__suffix, *) \
    __KG_CU_OPERATOR(__Z, __T, cuCdiv##__suffix, /) \
    __KG_FUNCTION __Z cuCfma##__suffix(__Z __x, __Z __y, __Z __z) \
    { return cuCadd##__suffix(cuCmul##__suffix(__x, __y), __z); }
__KG_CU_COMPLEX(cuFloatComplex, float, f)
__KG_CU_COMPLEX(cuDoubleComplex, double, )

typedef cuFloatComplex cuComplex, cufftComplex;
typedef cuDoubleComplex cufftDoubleComplex;
typedef float cufftReal;
typedef double cufftDoubleReal;
__KG_FUNCTION cuComplex make_cuComplex(float __x, float __y) { return {__x, __y}; }
__KG_FUNCTION cuDoubleComplex cuComplexFloatToDouble(cuComplex __z) { return {__z.x, __z.y}; }
__KG_FUNCTION cuComplex cuComplexDoubleToFloat(cuDoubleComplex __z)
{ return make_cuComplex(__z.x, __z.y); }
// clang-format on
