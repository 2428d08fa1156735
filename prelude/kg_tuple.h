/* std::tuple, with std::get and structured bindings also for pairs and arrays. */
#pragma once

#include "kg_std.h"

// clang-format off
namespace std {

template <size_t, class __T> struct __kg_slot { __T __item; };
template <size_t __i, class __T> __KG_CONSTEXPR __T &get(__kg_slot<__i, __T> &__slot)
{ return __slot.__item; }
template <size_t __i, class __T> __KG_CONSTEXPR __T &&get(__kg_slot<__i, __T> &&__slot)
{ return static_cast<__T &&>(__slot.__item); }
template <size_t __i, class __T> __KG_CONSTEXPR const __T &get(const __kg_slot<__i, __T> &__slot)
{ return __slot.__item; }

#define __KG_GET(__const) \
    template <size_t __i, class __T, size_t __n> \
    __KG_CONSTEXPR __const __T &get(__const array<__T, __n> &__all) { return __all[__i]; } \
    template <size_t __i, class __T, class __U> \
    __KG_CONSTEXPR auto &get(__const pair<__T, __U> &__both) \
    { if constexpr (__i == 0) return __both.first; else return __both.second; }
__KG_GET() __KG_GET(const)
template <size_t __i, class __T, size_t __n> __KG_CONSTEXPR __T &&get(array<__T, __n> &&__all)
{ return move(__all[__i]); }

template <class, class...> struct __kg_slots;
template <size_t... __i, class... __T>
struct __kg_slots<index_sequence<__i...>, __T...> : __kg_slot<__i, __T>... {
    __KG_CONSTEXPR __kg_slots() : __kg_slot<__i, __T>{}... {}
    __KG_CONSTEXPR __kg_slots(int, const __T &...__x) : __kg_slot<__i, __T>{__x}... {}
    template <class __Other>
    __KG_CONSTEXPR __kg_slots(const __Other *__all) : __kg_slots(0, std::get<__i>(*__all)...) {}
    template <class __Other> __KG_CONSTEXPR void __assign(const __Other &__all)
    { ((std::get<__i>(*this) = std::get<__i>(__all)), ...); }
};

template <class... __T> struct tuple : __kg_slots<index_sequence_for<__T...>, __T...> {
    typedef __kg_slots<index_sequence_for<__T...>, __T...> __Slots;
    tuple() = default;
    tuple(const tuple &) = default;
    __KG_CONSTEXPR tuple(const __T &...__x) : __Slots(0, __x...) {}
    template <class... __U> __KG_CONSTEXPR tuple(const tuple<__U...> &__all) : __Slots(&__all) {}
    __KG_CONSTEXPR tuple &operator=(const tuple &__all) { return this->__assign(__all), *this; }
    template <template <class...> class __Other, class... __U>
    __KG_CONSTEXPR tuple &operator=(const __Other<__U...> &__all)
    { return this->__assign(__all), *this; }
};

template <class... __T> __KG_CONSTEXPR tuple<__T...> make_tuple(__T... __x) { return {__x...}; }
template <class... __T> __KG_CONSTEXPR tuple<__T &...> tie(__T &...__x) { return {__x...}; }

/* A struct is bound field by field unless this has a `value` for it. */
template <class> struct tuple_size {};
template <class __T> struct tuple_size<const __T> : tuple_size<__T> {};
template <class... __T>
struct tuple_size<tuple<__T...>> : integral_constant<size_t, sizeof...(__T)> {};
template <class __T, size_t __n>
struct tuple_size<array<__T, __n>> : integral_constant<size_t, __n> {};

template <size_t, class> struct tuple_element;
template <size_t __i, class __T> using tuple_element_t = typename tuple_element<__i, __T>::type;
template <size_t __i, class __T>
struct tuple_element<__i, const __T> : add_const<tuple_element_t<__i, __T>> {};
template <size_t __i, class... __T>
struct tuple_element<__i, tuple<__T...>> : type_identity<__type_pack_element<__i, __T...>> {};
template <size_t __i, class __T, size_t __n>
struct tuple_element<__i, array<__T, __n>> : type_identity<__T> {};

} // namespace std
// clang-format on
