/* Metal's type traits, numeric limits, `array` and `uniform`. */
#pragma once

#include "../vector/maths.h"
#include "kg_types.h"

// clang-format off
namespace metal {

template <class T, T constant> struct integral_constant {
    static constexpr T value = constant;
    typedef T value_type;
    typedef integral_constant type;
    constexpr operator T() const { return value; }
    constexpr T operator()() const { return value; }
};
template <bool value> using bool_constant = integral_constant<bool, value>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;

template <bool holds, class T = void> struct enable_if : __kg::enable<holds, T> {};
template <bool holds, class T = void> using enable_if_t = __kg::when<holds, T>;
template <bool first, class A, class B> struct conditional : __kg::choice<first, A, B> {};
template <bool first, class A, class B> using conditional_t = __kg::either<first, A, B>;
template <class...> using void_t = void;
template <class T> T &&declval();

#define __KG_QUESTION(name, ...) \
    template <class T> constexpr bool name##_v = __VA_ARGS__; \
    template <class T> struct name : bool_constant<name##_v<T>> {};
#define __KG_RELATION(name, ...) \
    template <class A, class B> constexpr bool name##_v = __VA_ARGS__; \
    template <class A, class B> struct name : bool_constant<name##_v<A, B>> {};
#define __KG_CHANGE(name, ...) \
    template <class T> struct name { typedef __VA_ARGS__ type; }; \
    template <class T> using name##_t = typename name<T>::type;
#define __KG_LOGIC(name, sign) \
    template <class... A> constexpr bool name##_v = (bool(A::value) sign ...); \
    template <class... A> struct name : bool_constant<name##_v<A...>> {}; \
    template <class... A> struct _##name : name<A...> {};

__KG_QUESTION(is_integral, __is_integral(T))
__KG_QUESTION(is_floating_point, __is_floating_point(T))
__KG_QUESTION(is_arithmetic, __is_arithmetic(T)) __KG_QUESTION(is_signed, __is_signed(T))
__KG_QUESTION(is_unsigned, __is_unsigned(T)) __KG_QUESTION(is_scalar, __is_scalar(T))
__KG_QUESTION(is_void, __is_void(T)) __KG_QUESTION(is_enum, __is_enum(T))
__KG_QUESTION(is_class, __is_class(T) && !__kg::is_vector<__remove_cv(T)>)
__KG_QUESTION(is_pointer, __is_pointer(T)) __KG_QUESTION(is_reference, __is_reference(T))
__KG_QUESTION(is_array, __is_array(T)) __KG_QUESTION(is_const, __is_const(T))
__KG_QUESTION(is_vector, __kg::is_vector<__remove_cv(T)>) __KG_QUESTION(negation, !T::value)
__KG_RELATION(is_same, __is_same(A, B)) __KG_RELATION(is_base_of, __is_base_of(A, B))
__KG_RELATION(is_convertible, __is_convertible(A, B) && (!__is_same(B, bfloat) || __is_same(A, B)))
__KG_CHANGE(remove_const, __remove_const(T)) __KG_CHANGE(remove_volatile, __remove_volatile(T))
__KG_CHANGE(remove_cv, __remove_cv(T)) __KG_CHANGE(remove_reference, __remove_reference_t(T))
__KG_CHANGE(remove_pointer, __remove_pointer(T)) __KG_CHANGE(remove_extent, __remove_extent(T))
__KG_CHANGE(remove_addrspace, T) __KG_CHANGE(decay, __decay(T))
__KG_CHANGE(make_signed, __make_signed(T)) __KG_CHANGE(make_unsigned, __make_unsigned(T))
__KG_CHANGE(make_scalar, __kg::element<__remove_cv(T)>)
__KG_LOGIC(conjunction, &&) __KG_LOGIC(disjunction, ||)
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
