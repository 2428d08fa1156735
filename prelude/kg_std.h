/* The parts of the C++ library that kernels use, also under cuda::std. Maths is in kg_math.h. */
#pragma once

#define __KG_CONSTEXPR __KG_INLINE constexpr

// clang-format off
namespace std {

/* ---- <type_traits> ---- */

#include "kg_type_traits.h"

__KG_TYPE_TEST(is_class) __KG_TYPE_TEST(is_empty) __KG_TYPE_TEST(is_fundamental)
__KG_TYPE_TEST(is_trivial) __KG_TYPE_TEST(is_trivially_copyable) __KG_TYPE_TEST(is_standard_layout)
__KG_TYPE_TEST(is_volatile) __KG_TYPE_TEST(is_lvalue_reference) __KG_TYPE_TEST(is_rvalue_reference)
__KG_TYPE_TEST(is_function) __KG_TYPE_TEST(is_pod)
__KG_TYPE_RELATION(is_convertible, __is_convertible(__T, __U))
__KG_TYPE_VALUE(alignment_of, size_t, alignof(__T))
__KG_TYPE_VALUE(extent, size_t, __array_extent(__T, 0))
__KG_TYPE_TRANSFORM(remove_cvref, __remove_cvref(__T)) __KG_TYPE_TRANSFORM(type_identity, __T)
__KG_TYPE_TRANSFORM(underlying_type, __underlying_type(__T)) __KG_TYPE_TRANSFORM(add_pointer, __T *)
__KG_TYPE_TRANSFORM(add_const, const __T)

template <size_t __bytes, size_t __alignment = 16> struct aligned_storage {
    struct alignas(__alignment) type { unsigned char __room[__bytes]; };
};
template <size_t __bytes, size_t __alignment = 16>
using aligned_storage_t = typename aligned_storage<__bytes, __alignment>::type;

template <class __T> __host__ __device__ __T &&declval();
template <class __T, class __U> struct common_type {
    typedef decay_t<decltype(true ? declval<__T>() : declval<__U>())> type;
};
template <class __T, class __U> using common_type_t = typename common_type<__T, __U>::type;
template <class __F, class... __T>
using invoke_result_t = decltype(declval<__F>()(declval<__T>()...));

/* ---- <limits> ---- */

template <class __T> struct __kg_float_limits;
#define __KG_FLOAT_LIMITS(__T, __prefix) \
    template <> struct __kg_float_limits<__T> { \
        static constexpr int digits = __prefix##_MANT_DIG, digits10 = __prefix##_DIG; \
        static constexpr int min_exponent = __prefix##_MIN_EXP, max_exponent = __prefix##_MAX_EXP; \
        static __KG_CONSTEXPR __T min() { return __prefix##_MIN; } \
        static __KG_CONSTEXPR __T max() { return __prefix##_MAX; } \
        static __KG_CONSTEXPR __T lowest() { return -__prefix##_MAX; } \
        static __KG_CONSTEXPR __T epsilon() { return __prefix##_EPSILON; } \
        static __KG_CONSTEXPR __T denorm_min() { return __prefix##_TRUE_MIN; } \
        static __KG_CONSTEXPR __T infinity() { return INFINITY; } \
        static __KG_CONSTEXPR __T quiet_NaN() { return NAN; } \
    };
__KG_FLOAT_LIMITS(float, FLT) __KG_FLOAT_LIMITS(double, DBL)

template <class __T> struct __kg_integer_limits {
    static constexpr int digits = __is_same(__T, bool) ? 1 : 8 * sizeof(__T) - __is_signed(__T);
    static __KG_CONSTEXPR __T max() { return ~0ULL >> (64 - digits); }
    static __KG_CONSTEXPR __T min() { return __is_signed(__T) ? -max() - 1 : 0; }
    static __KG_CONSTEXPR __T lowest() { return min(); }
    static __KG_CONSTEXPR __T epsilon() { return 0; }
    static __KG_CONSTEXPR __T infinity() { return 0; }
    static __KG_CONSTEXPR __T quiet_NaN() { return 0; }
};

template <class __T> struct numeric_limits
    : conditional_t<is_integral_v<__T>, __kg_integer_limits<remove_cv_t<__T>>,
                    __kg_float_limits<remove_cv_t<__T>>> {
    static constexpr bool is_specialized = true, is_integer = is_integral_v<__T>;
    static constexpr bool is_signed = !is_unsigned_v<__T>, is_iec559 = !is_integer;
    static constexpr bool has_infinity = !is_integer, has_quiet_NaN = !is_integer;
};

/* ---- <utility> ---- */

template <class __T> __KG_CONSTEXPR remove_reference_t<__T> &&move(__T &&__x) noexcept
{ return static_cast<remove_reference_t<__T> &&>(__x); }
template <class __T> __KG_CONSTEXPR __T &&forward(remove_reference_t<__T> &__x) noexcept
{ return static_cast<__T &&>(__x); }
template <class __T> __KG_CONSTEXPR void swap(__T &__x, __T &__y)
{ __T __old = move(__x); __x = move(__y); __y = move(__old); }
template <class __T, class __U> __KG_CONSTEXPR __T exchange(__T &__place, __U &&__x)
{ __T __old = move(__place); __place = static_cast<__U &&>(__x); return __old; }
template <class __To, class __From> __KG_CONSTEXPR __To bit_cast(const __From &__x)
{ return __builtin_bit_cast(__To, __x); }

template <class __T, class __U> struct pair {
    __T first{};
    __U second{};
    pair() = default;
    __KG_CONSTEXPR pair(const __T &__x, const __U &__y) : first(__x), second(__y) {}
    template <class __X, class __Y>
    __KG_CONSTEXPR pair(const pair<__X, __Y> &__both) : pair(__both.first, __both.second) {}
};
template <class __T, class __U> __KG_CONSTEXPR pair<__T, __U> make_pair(__T __x, __U __y)
{ return {__x, __y}; }

template <class __T, __T... __i> struct integer_sequence {
    static __KG_CONSTEXPR size_t size() { return sizeof...(__i); }
};
template <size_t... __i> using index_sequence = integer_sequence<size_t, __i...>;
template <class __T, __T __n>
using make_integer_sequence = __make_integer_seq<integer_sequence, __T, __n>;
template <size_t __n> using make_index_sequence = make_integer_sequence<size_t, __n>;
template <class... __T> using index_sequence_for = make_index_sequence<sizeof...(__T)>;

/* ---- <optional>, for types with a default constructor ---- */

constexpr struct nullopt_t { explicit nullopt_t() = default; } nullopt{};

template <class __T> class optional {
    __T __item{};
    bool __is_set = false;
public:
    optional() = default;
    __KG_CONSTEXPR optional(nullopt_t) {}
    __KG_CONSTEXPR optional(const __T &__x) : __item(__x), __is_set(true) {}
    __KG_CONSTEXPR bool has_value() const { return __is_set; }
    __KG_CONSTEXPR explicit operator bool() const { return __is_set; }
    __KG_CONSTEXPR const __T &value() const { return assert(has_value()), __item; }
    __KG_CONSTEXPR __T value_or(const __T &__other) const { return __is_set ? __item : __other; }
    __KG_CONSTEXPR const __T &operator*() const { return __item; }
    __KG_CONSTEXPR __T &operator*() { return __item; }
    __KG_CONSTEXPR const __T *operator->() const { return &__item; }
};

/* ---- <initializer_list> and <array> ---- */

template <class __T> class initializer_list {
    const __T *__first = nullptr;
    size_t __count = 0;
public:
    __KG_CONSTEXPR size_t size() const { return __count; }
    __KG_CONSTEXPR const __T *begin() const { return __first; }
    __KG_CONSTEXPR const __T *end() const { return __first + __count; }
};

#define __KG_ARRAY_ACCESS(__const) \
    __KG_CONSTEXPR __const __T &operator[](size_t __i) __const { return __items[__i]; } \
    __KG_CONSTEXPR __const __T &at(size_t __i) __const { return __items[__i]; } \
    __KG_CONSTEXPR __const __T &front() __const { return __items[0]; } \
    __KG_CONSTEXPR __const __T &back() __const { return __items[__n - 1]; } \
    __KG_CONSTEXPR __const __T *data() __const { return __items; } \
    __KG_CONSTEXPR __const __T *begin() __const { return __items; } \
    __KG_CONSTEXPR __const __T *end() __const { return __items + __n; }
template <class __T, size_t __n> struct array {
    typedef __T value_type;
    __T __items[__n];
    __KG_ARRAY_ACCESS() __KG_ARRAY_ACCESS(const)
    __KG_CONSTEXPR size_t size() const { return __n; }
    __KG_CONSTEXPR void fill(const __T &__x) { for (__T &__item : __items) __item = __x; }
};

template <class __T, size_t __n> __KG_CONSTEXPR __T *begin(__T (&__all)[__n]) { return __all; }
template <class __T, size_t __n> __KG_CONSTEXPR __T *end(__T (&__all)[__n]) { return __all + __n; }
template <class __T, size_t __n> __KG_CONSTEXPR size_t size(const __T (&)[__n]) { return __n; }
#define __KG_MEMBER_CALL(__name) \
    template <class __T> __KG_CONSTEXPR auto __name(__T &__all) -> decltype(__all.__name()) \
    { return __all.__name(); }
__KG_MEMBER_CALL(begin) __KG_MEMBER_CALL(end) __KG_MEMBER_CALL(size)

/* ---- <algorithm>, <numeric> and <functional> ---- */

#define __KG_CHOICE(__name, __takes_second) \
    template <class __T> __KG_CONSTEXPR const __T &__name(const __T &__x, const __T &__y) \
    { return __takes_second ? __y : __x; } \
    template <class __T> __KG_CONSTEXPR __T __name(initializer_list<__T> __all) \
    { \
        __T __x = *__all.begin(); \
        for (size_t __i = 1; __i < __all.size(); __i++) \
            __x = std::__name<__T>(__x, __all.begin()[__i]); \
        return __x; \
    }
__KG_CHOICE(min, __y < __x) __KG_CHOICE(max, __x < __y)
template <class __T>
__KG_CONSTEXPR const __T &clamp(const __T &__x, const __T &__low, const __T &__high)
{ return __x < __low ? __low : __high < __x ? __high : __x; }

/* A function object for one type, or for any if that is void. */
#define __KG_OPERATOR(__name, ...) \
    template <class __T = void> struct __name { \
        __KG_CONSTEXPR auto operator()(const __T &__x, const __T &__y) const \
        { return __VA_ARGS__; } \
    }; \
    template <> struct __name<void> { \
        template <class __X, class __Y> \
        __KG_CONSTEXPR auto operator()(const __X &__x, const __Y &__y) const \
        { return __VA_ARGS__; } \
    };
__KG_OPERATOR(plus, __x + __y) __KG_OPERATOR(minus, __x - __y) __KG_OPERATOR(multiplies, __x * __y)
__KG_OPERATOR(divides, __x / __y) __KG_OPERATOR(modulus, __x % __y)
__KG_OPERATOR(less, __x < __y) __KG_OPERATOR(greater, __x > __y) __KG_OPERATOR(equal_to, __x == __y)
__KG_OPERATOR(less_equal, __x <= __y) __KG_OPERATOR(greater_equal, __x >= __y)
__KG_OPERATOR(not_equal_to, __x != __y)
__KG_OPERATOR(logical_and, __x && __y) __KG_OPERATOR(logical_or, __x || __y)
__KG_OPERATOR(bit_and, __x & __y) __KG_OPERATOR(bit_or, __x | __y) __KG_OPERATOR(bit_xor, __x ^ __y)

template <class __I, class __T> __KG_CONSTEXPR void fill(__I __at, __I __end, const __T &__x)
{ for (; __at != __end; ++__at) *__at = __x; }
template <class __I, class __To> __KG_CONSTEXPR __To copy(__I __at, __I __end, __To __to)
{ for (; __at != __end; ++__at, ++__to) *__to = *__at; return __to; }
template <class __I, class __T, class __Op = plus<>>
__KG_CONSTEXPR __T accumulate(__I __at, __I __end, __T __all, __Op __op = {})
{ for (; __at != __end; ++__at) __all = __op(__all, *__at); return __all; }
template <class __I, class __N, class __T>
__KG_CONSTEXPR __I fill_n(__I __at, __N __count, const __T &__x)
{ for (; __count > 0; --__count, ++__at) *__at = __x; return __at; }
template <class __I, class __T> __KG_CONSTEXPR void iota(__I __at, __I __end, __T __x)
{ for (; __at != __end; ++__at, ++__x) *__at = __x; }
template <class __I, class __To, class __Op>
__KG_CONSTEXPR __To transform(__I __at, __I __end, __To __to, __Op __op)
{ for (; __at != __end; ++__at, ++__to) *__to = __op(*__at); return __to; }
template <class __I, class __J, class __T>
__KG_CONSTEXPR __T inner_product(__I __at, __I __end, __J __other, __T __all)
{ for (; __at != __end; ++__at, ++__other) __all = __all + *__at * *__other; return __all; }

#define __KG_BEST_ELEMENT(__name, __is_better) \
    template <class __I, class __Less = less<>> \
    __KG_CONSTEXPR __I __name(__I __at, __I __end, __Less __less = {}) \
    { \
        __I __best = __at; \
        for (; __at != __end; ++__at) \
            if (__is_better) __best = __at; \
        return __best; \
    }
__KG_BEST_ELEMENT(min_element, __less(*__at, *__best))
__KG_BEST_ELEMENT(max_element, __less(*__best, *__at))

#define __KG_BISECTION(__name, __lies_after) \
    template <class __I, class __T, class __Less = less<>> \
    __KG_CONSTEXPR __I __name(__I __at, __I __end, const __T &__x, __Less __less = {}) \
    { \
        while (__at != __end) { \
            __I __middle = __at + (__end - __at) / 2; \
            if (__lies_after) __at = __middle + 1; else __end = __middle; \
        } \
        return __at; \
    }
__KG_BISECTION(lower_bound, __less(*__middle, __x))
__KG_BISECTION(upper_bound, !__less(__x, *__middle))

} // namespace std

namespace cuda {
namespace std { using namespace ::std; }
__KG_OPERATOR(minimum, __y < __x ? __y : __x) __KG_OPERATOR(maximum, __x < __y ? __y : __x)
template <class __T, class __U> __KG_CONSTEXPR auto ceil_div(__T __x, __U __y)
{ return __x / __y + (__x % __y != 0); }
template <class __T, class __U> __KG_CONSTEXPR auto round_up(__T __x, __U __y)
{ return cuda::ceil_div(__x, __y) * __y; }
enum thread_scope {
    thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread
};
} // namespace cuda
// clang-format on
