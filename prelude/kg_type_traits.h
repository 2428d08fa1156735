/* The type traits that C++ and Metal have in common, and macros with which each adds its own.
 * It is included inside `std` or `metal`, once __KG_CONSTEXPR is defined. */
#pragma once

// clang-format off
template <class __T, __T __v> struct integral_constant {
    static constexpr __T value = __v;
    typedef __T value_type;
    typedef integral_constant type;
    __KG_CONSTEXPR operator __T() const { return __v; }
    __KG_CONSTEXPR __T operator()() const { return __v; }
};
template <bool __v> using bool_constant = integral_constant<bool, __v>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;
template <class...> using void_t = void;

template <bool, class = void> struct enable_if {};
template <class __T> struct enable_if<true, __T> { typedef __T type; };
template <bool __v, class __T = void> using enable_if_t = typename enable_if<__v, __T>::type;
template <bool, class __T, class> struct conditional { typedef __T type; };
template <class __T, class __U> struct conditional<false, __T, __U> { typedef __U type; };
template <bool __v, class __T, class __U>
using conditional_t = typename conditional<__v, __T, __U>::type;

#define __KG_TYPE_VALUE(__name, __Type, ...) \
    template <class __T> constexpr __Type __name##_v = __VA_ARGS__; \
    template <class __T> struct __name : integral_constant<__Type, __name##_v<__T>> {};
__KG_TYPE_VALUE(negation, bool, !__T::value)

#define __KG_TYPE_TEST(__name) __KG_TYPE_VALUE(__name, bool, __##__name(__T))
__KG_TYPE_TEST(is_void) __KG_TYPE_TEST(is_integral) __KG_TYPE_TEST(is_floating_point)
__KG_TYPE_TEST(is_arithmetic) __KG_TYPE_TEST(is_signed) __KG_TYPE_TEST(is_unsigned)
__KG_TYPE_TEST(is_pointer) __KG_TYPE_TEST(is_reference) __KG_TYPE_TEST(is_const)
__KG_TYPE_TEST(is_enum) __KG_TYPE_TEST(is_array) __KG_TYPE_TEST(is_scalar)

#define __KG_TYPE_JUNCTION(__name, __sign) \
    template <class... __T> constexpr bool __name##_v = (bool(__T::value) __sign ...); \
    template <class... __T> struct __name : bool_constant<__name##_v<__T...>> {};
__KG_TYPE_JUNCTION(conjunction, &&) __KG_TYPE_JUNCTION(disjunction, ||)

#define __KG_TYPE_RELATION(__name, ...) \
    template <class __T, class __U> constexpr bool __name##_v = __VA_ARGS__; \
    template <class __T, class __U> struct __name : bool_constant<__name##_v<__T, __U>> {};
__KG_TYPE_RELATION(is_same, __is_same(__T, __U))
__KG_TYPE_RELATION(is_base_of, __is_base_of(__T, __U))

#define __KG_TYPE_TRANSFORM(__name, ...) \
    template <class __T> struct __name { typedef __VA_ARGS__ type; }; \
    template <class __T> using __name##_t = typename __name<__T>::type;
__KG_TYPE_TRANSFORM(remove_cv, __remove_cv(__T))
__KG_TYPE_TRANSFORM(remove_const, __remove_const(__T))
__KG_TYPE_TRANSFORM(remove_reference, __remove_reference_t(__T))
__KG_TYPE_TRANSFORM(decay, __decay(__T)) __KG_TYPE_TRANSFORM(make_signed, __make_signed(__T))
__KG_TYPE_TRANSFORM(make_unsigned, __make_unsigned(__T))
__KG_TYPE_TRANSFORM(remove_pointer, __remove_pointer(__T))
__KG_TYPE_TRANSFORM(remove_extent, __remove_extent(__T))
__KG_TYPE_TRANSFORM(remove_volatile, __remove_volatile(__T))
