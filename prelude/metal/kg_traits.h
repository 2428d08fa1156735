/* Metal's type traits, numeric limits, `array` and `uniform`. */
#pragma once

#include "../vector/maths.h"
#include "kg_types.h"

// clang-format off
namespace metal {

#define __KG_CONSTEXPR constexpr
#include "../kg_type_traits.h"

__KG_TYPE_VALUE(is_vector, bool, __kg::is_vector<__remove_cv(__T)>)
__KG_TYPE_VALUE(is_class, bool, __is_class(__T) && !is_vector_v<__T>)
__KG_TYPE_RELATION(is_convertible,
    __is_convertible(__T, __U) && (!__is_same(__U, bfloat) || __is_same(__T, __U)))
__KG_TYPE_TRANSFORM(remove_addrspace, __T)
__KG_TYPE_TRANSFORM(make_scalar, __kg::element<__remove_cv(__T)>)
template <class T> T &&declval();
template <class... T> struct _conjunction : conjunction<T...> {};
template <class... T> struct _disjunction : disjunction<T...> {};
template <class T> struct vec_elements : integral_constant<int, __kg::shape<T>::lanes> {};

/* ---- Limits ---- */

/* As in C++, a class without a specialisation has T() for every limit. */
template <class T> struct numeric_limits {
    static constexpr bool is_specialized = __is_integral(T), is_integer = __is_integral(T);
    static constexpr bool is_signed = __is_signed(T), has_infinity = false, has_quiet_NaN = false;
    static constexpr int digits = __is_same(T, bool) ? 1 : __kg::bits<T> - is_signed;
    static constexpr T max()
    {
        static_assert(!__kg::is_vector<T>, "a vector has no limits here; take its element's");
        if constexpr (is_integer) return T(~0ul >> (64 - digits));
        else return T();
    }
    static constexpr T min()
    {
        if constexpr (is_signed) return T(~max());
        else return is_integer ? T() : max();
    }
    static constexpr T lowest() { return min(); }
    static constexpr T epsilon() { return T(); }
    static constexpr T infinity() { return T(); }
    static constexpr T quiet_NaN() { return T(); }
};

#define __KG_LIMITS(T, precision, exponent, least, most) \
    template <> struct numeric_limits<T> { \
        static constexpr bool is_specialized = true, is_integer = false, is_signed = true; \
        static constexpr bool has_infinity = true, has_quiet_NaN = true; \
        static constexpr int radix = 2, digits = precision; \
        static constexpr int max_exponent = exponent, min_exponent = 3 - exponent; \
        static constexpr T max() { return T(most); } \
        static constexpr T min() { return T(least); } \
        static constexpr T lowest() { return T(-most); } \
        static constexpr T epsilon() { return T(2.0f / (1 << digits)); } \
        static constexpr T denorm_min() { return T(least * float(epsilon())); } \
        static constexpr T infinity() { return T(INFINITY); } \
        static constexpr T quiet_NaN() { return T(NAN); } \
    };
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};
__KG_LIMITS(half, 11, 16, 0x1p-14f, 65504.0f) __KG_LIMITS(bfloat, 8, 128, FLT_MIN, 0x1.fep127f)
__KG_LIMITS(float, 24, 128, FLT_MIN, FLT_MAX)

/* ---- Containers ---- */

template <class T, size_t count> struct array {
    T __items[count];
    constexpr T &operator[](size_t i) { return __items[i]; }
    constexpr const T &operator[](size_t i) const { return __items[i]; }
    constexpr size_t size() const { return count; }
    constexpr bool empty() const { return count == 0; }
#define __KG_ENDS(qualifier) \
    constexpr qualifier T *data() qualifier { return __items; } \
    constexpr qualifier T *begin() qualifier { return __items; } \
    constexpr qualifier T *end() qualifier { return __items + count; } \
    constexpr qualifier T &front() qualifier { return __items[0]; } \
    constexpr qualifier T &back() qualifier { return __items[count - 1]; }
    __KG_ENDS() __KG_ENDS(const)
};

/* Only a promise to the compiler. */
template <class T> using uniform = T;
template <class T> constexpr T make_uniform(T x) { return x; }

} // namespace metal
// clang-format on
