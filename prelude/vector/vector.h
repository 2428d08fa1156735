/* Vectors, as a class. clang's own vector types would turn a cast into a copy of the bits, and a
 * store to one component into a store to all. */
#pragma once

#include "base.h"

// clang-format off
namespace std {
template <class T> struct initializer_list { const T *first; size_t count; };
}

/* Apart from __kg, whose functions would otherwise be found through their arguments. */
namespace __kg_vectors {
using __kg::when, __kg::sequence, __kg::indices;

template <class T, int N, bool is_packed = false> struct vector;

/* A scalar counts as one lane. */
template <class A> struct shape { typedef A element; enum { lanes = 1, is_vector = false }; };
template <class T, int N, bool is_packed> struct shape<vector<T, N, is_packed>>
{ typedef T element; enum { lanes = N, is_vector = true }; };
template <class A> using element = typename shape<A>::element;
template <class A> constexpr bool is_vector = shape<A>::is_vector;
template <class A> constexpr bool is_operand = is_vector<A> || __is_arithmetic(A) || __is_enum(A);

/* Lane `i` of all the parts in a row. */
template <class T, int i, class A, class... Rest>
constexpr T lane_among(const A &part, const Rest &...rest)
{
    if constexpr (i >= shape<A>::lanes) return lane_among<T, i - shape<A>::lanes>(rest...);
    else if constexpr (is_vector<A>) return T(part[i]);
    else return T(part);
}

template <class T, int N> struct components { T __all[N]; };
template <class T> struct components<T, 2> { T x, y; };
template <class T> struct components<T, 3> { T x, y, z; };
template <class T> struct components<T, 4> { T x, y, z, w; };

#define __KG_COLOUR(name, i) \
    __declspec(property(get = __get_##name, put = __put_##name)) T name; \
    constexpr T __get_##name() const { return __lane<i>(); } \
    constexpr T __put_##name(T value) & { __lane<i>(); return (*this)[i] = value; }

template <class T, int N, bool is_packed>
struct alignas(sizeof(T) * (is_packed ? 1 : N + (N == 3))) vector : components<T, N> {
    vector() = default;
    constexpr vector(T all) : vector(indices<N>(), [=](int) { return all; }) {}
    constexpr vector(const vector<T, N, !is_packed> &other) : vector(__join(indices<N>(), other)) {}
    template <class U, bool other_is_packed, when<!__is_same(T, U)> = 0>
    constexpr explicit vector(const vector<U, N, other_is_packed> &other)
        : vector(__join(indices<N>(), other)) {}
    template <class... A, when<(sizeof...(A) > 1 && (shape<A>::lanes + ... + 0) == N &&
                                (__is_constructible(T, element<A>) && ...))> = 0>
    constexpr vector(const A &...parts) : vector(__join(indices<N>(), parts...)) {}

    /* The specification does not say whether {x} fills all lanes or the first. */
    constexpr vector(std::initializer_list<T> list)
        : vector(indices<N>(), [=](size_t i) { return i < list.count ? list.first[i] : T(); })
    {
        if (list.count > N || (list.count < N && list.first[list.count - 1] != T()))
            __kg_fault("makes a vector from too few or too many numbers in braces; give every "
                       "component, or write float4(x) to repeat one");
    }

    template <int... i, class Maker>
    constexpr vector(sequence<int, i...>, Maker make) : components<T, N>{T(make(i))...} {}

    /* A swizzle is a temporary, so assigning to a part of it must not compile. */
    vector(const vector &) = default;
    vector &operator=(const vector &) & = default;
    constexpr T &operator[](long i) & { return const_cast<T &>(__at(i)); }
    constexpr const T &operator[](long i) const & { return __at(i); }

    __KG_COLOUR(r, 0) __KG_COLOUR(g, 1) __KG_COLOUR(b, 2) __KG_COLOUR(a, 3)
#ifdef __METAL__
    __kg_swizzles /* replaced by those that the source spells */
#endif

private:
    constexpr const T &__at(long i) const
    {
        if constexpr (N < 2 || N > 4) {
            return this->__all[i];
        } else {
            if (!__builtin_is_constant_evaluated())
                return (&this->x)[i];
            if constexpr (N > 3) if (i == 3) return this->w;
            if constexpr (N > 2) if (i == 2) return this->z;
            return i ? this->y : this->x;
        }
    }

    template <int... i, class... A>
    static constexpr vector __join(sequence<int, i...> all, const A &...parts)
    {
        T lanes[] = {lane_among<T, i>(parts...)...};
        return vector(all, [&](int j) { return lanes[j]; });
    }

    template <int i> constexpr T __lane() const
    {
        static_assert(i < N, "the vector has no such component; use a longer vector");
        return __at(i);
    }
    template <int... i> constexpr auto __pick() const
    { return vector<T, sizeof...(i)>(__lane<i>()...); }
    template <int... i> constexpr auto __place(vector<T, sizeof...(i)> value)
    {
        int next = 0;
        ((__lane<i>(), (*this)[i] = value[next++]), ...);
        return value;
    }
};

/* ---- Applying a function to each lane ---- */

template <class... A> struct first_vector {};
template <class A, class... Rest> struct first_vector<A, Rest...> : first_vector<Rest...> {};
template <class T, int N, bool is_packed, class... Rest>
struct first_vector<vector<T, N, is_packed>, Rest...> : __kg::identity<vector<T, N>> {};

/* Exists for operands of which one at least is a vector. */
template <class... A>
using common = when<(is_operand<A> && ...), typename first_vector<A...>::type>;

/* A scalar among the operands is converted to the lanes' type. */
template <class V, class A> constexpr auto operand_lane(const A &operand, int i)
{
    static_assert(!is_vector<A> || (int)shape<A>::lanes == (int)shape<V>::lanes,
                  "these vectors differ in length; take a swizzle of the longer one");
    if constexpr (is_vector<A>) return operand[i];
    else return element<V>(operand);
}

template <class R, class V, class F, class... A> constexpr auto map_to(F f, const A &...operands)
{
    return vector<R, shape<V>::lanes>(indices<shape<V>::lanes>(),
                                      [&](int i) { return f(operand_lane<V>(operands, i)...); });
}

template <class F, class... A> constexpr auto map(F f, const A &...operands)
{
    typedef common<A...> V;
    return map_to<decltype(f(operand_lane<V>(operands, 0)...)), V>(f, operands...);
}

template <class F, class T, int N, bool is_packed>
constexpr T fold(F f, const vector<T, N, is_packed> &v)
{
    T result = v[0];
    __kg::each<N - 1>([&](int i) { result = f(result, v[i + 1]); });
    return result;
}

/* ---- Operators ---- */

#define __KG_UNARY(sign, Result) \
    template <class A, class V = common<A>> constexpr auto operator sign(const A &a) \
    { return map_to<Result, V>([](auto x) { return sign x; }, a); }
#define __KG_BINARY(sign, Result, ...) \
    template <class A, class B, class V = common<A, B>> \
    constexpr auto operator sign(const A &a, const B &b) \
    { return map_to<Result, V>([](auto x, auto y) { return __VA_ARGS__; }, a, b); }
#define __KG_COMPARISON(sign) __KG_BINARY(sign, bool, x sign y)
#define __KG_ASSIGNMENT(sign) \
    template <class T, int N, bool is_packed, class B> \
    constexpr auto &operator sign##=(vector<T, N, is_packed> &a, const B &b) \
    { return a = a sign b; }
#define __KG_ARITHMETIC(sign) __KG_BINARY(sign, element<V>, x sign y) __KG_ASSIGNMENT(sign)
#define __KG_SHIFT(sign) \
    __KG_BINARY(sign, element<V>, x sign (y & (8 * sizeof x - 1))) __KG_ASSIGNMENT(sign)
#define __KG_STEP(sign) \
    template <class T, int N, bool is_packed> \
    constexpr auto &operator sign##sign(vector<T, N, is_packed> &a) { return a sign##= 1; } \
    template <class T, int N, bool is_packed> \
    constexpr auto operator sign##sign(vector<T, N, is_packed> &a, int) \
    { auto old = a; a sign##= 1; return old; }

__KG_UNARY(+, element<V>) __KG_UNARY(-, element<V>) __KG_UNARY(~, element<V>) __KG_UNARY(!, bool)
__KG_ARITHMETIC(+) __KG_ARITHMETIC(-) __KG_ARITHMETIC(*) __KG_ARITHMETIC(/) __KG_ARITHMETIC(%)
__KG_ARITHMETIC(&) __KG_ARITHMETIC(|) __KG_ARITHMETIC(^) __KG_SHIFT(<<) __KG_SHIFT(>>)
__KG_COMPARISON(==) __KG_COMPARISON(!=) __KG_COMPARISON(<) __KG_COMPARISON(<=)
__KG_COMPARISON(>) __KG_COMPARISON(>=) __KG_COMPARISON(&&) __KG_COMPARISON(||)
__KG_STEP(+) __KG_STEP(-)

} // namespace __kg_vectors

namespace __kg {
using __kg_vectors::vector, __kg_vectors::shape, __kg_vectors::element, __kg_vectors::common;
using __kg_vectors::is_vector, __kg_vectors::is_operand, __kg_vectors::map, __kg_vectors::fold;
}

/* Extends the scalar overloads of `name` so far to vectors. */
#define __KG_LANES(name) \
    template <class... A, class = common<A...>> constexpr auto name(const A &...a) \
    { return map([](auto... x) { return name(x...); }, a...); }
// clang-format on
