/* Metal's matrices, which are stored by column. */
#pragma once

#include "../vector/maths.h"
#include "kg_types.h"

// clang-format off
namespace metal {

template <class T, int C, int R = C> struct matrix {
    typedef vec<T, R> column;
    column columns[C];

    matrix() = default;
    constexpr matrix(T diagonal) : matrix(__kg::indices<C>(), [=](int c) {
        return column(__kg::indices<R>(), [=](int r) { return r == c ? diagonal : T(0); });
    }) {}
    constexpr matrix(column a, column b) : columns{a, b} { __has<2>(); }
    constexpr matrix(column a, column b, column c) : columns{a, b, c} { __has<3>(); }
    template <int count = C, __kg::when<count == 4> = 0>
    constexpr matrix(column a, column b, column c, column d) : columns{a, b, c, d} {}
    template <class... A, __kg::when<sizeof...(A) == C * R && (__is_arithmetic(A) && ...)> = 0>
    constexpr matrix(A... numbers) : columns{}
    {
        int i = 0;
        ((columns[i / R][i % R] = T(numbers), i++), ...);
    }
    template <class U> constexpr explicit matrix(const matrix<U, C, R> &other)
        : matrix(__kg::indices<C>(), [&](int c) { return column(other[c]); }) {}
    template <int... c, class Maker>
    constexpr matrix(__kg::sequence<int, c...>, Maker make) : columns{make(c)...} {}

    constexpr column &operator[](long c) { return columns[c]; }
    constexpr const column &operator[](long c) const { return columns[c]; }

    template <class B> constexpr matrix &operator+=(const B &b) { return *this = *this + b; }
    template <class B> constexpr matrix &operator-=(const B &b) { return *this = *this - b; }
    template <class B> constexpr matrix &operator*=(const B &b) { return *this = *this * b; }
    template <class B> constexpr matrix &operator/=(const B &b) { return *this = *this / b; }

private:
    template <int count> static constexpr void __has()
    { static_assert(count == C, "the matrix has another number of columns; give each of them"); }
};

#define __KG_MATRIX(T, C, R) \
    typedef matrix<T, C, R> T##C##x##R, matrix_##T##C##x##R, simd_##T##C##x##R;
#define __KG_MATRICES(T, C) __KG_MATRIX(T, C, 2) __KG_MATRIX(T, C, 3) __KG_MATRIX(T, C, 4)
__KG_MATRICES(half, 2) __KG_MATRICES(half, 3) __KG_MATRICES(half, 4)
__KG_MATRICES(float, 2) __KG_MATRICES(float, 3) __KG_MATRICES(float, 4)

#define __KG_SHAPED template <class T, int C, int R>
#define __KG_BY_COLUMN(sign, parameters, ...) \
    __KG_SHAPED constexpr matrix<T, C, R> operator sign parameters \
    { return {__kg::indices<C>(), [&](int c) { return __VA_ARGS__; }}; }
__KG_BY_COLUMN(-, (const matrix<T, C, R> &a), -a[c])
__KG_BY_COLUMN(+, (const matrix<T, C, R> &a, const matrix<T, C, R> &b), a[c] + b[c])
__KG_BY_COLUMN(-, (const matrix<T, C, R> &a, const matrix<T, C, R> &b), a[c] - b[c])
__KG_BY_COLUMN(*, (const matrix<T, C, R> &a, __kg::same<T> factor), a[c] * factor)
__KG_BY_COLUMN(*, (__kg::same<T> factor, const matrix<T, C, R> &a), factor * a[c])
__KG_BY_COLUMN(/, (const matrix<T, C, R> &a, __kg::same<T> divisor), a[c] / divisor)

template <class T, int C, int R, bool is_packed>
constexpr vec<T, R> operator*(const matrix<T, C, R> &a, const __kg::vector<T, C, is_packed> &v)
{
    vec<T, R> sum = a[0] * v[0];
    __kg::each<C - 1>([&](int c) { sum += a[c + 1] * v[c + 1]; });
    return sum;
}

template <class T, int C, int R, bool is_packed>
constexpr vec<T, C> operator*(const __kg::vector<T, R, is_packed> &v, const matrix<T, C, R> &a)
{ return vec<T, C>(__kg::indices<C>(), [&](int c) { return __kg::dot(v, a[c]); }); }

template <class T, int C, int K, int R>
constexpr matrix<T, C, R> operator*(const matrix<T, K, R> &a, const matrix<T, C, K> &b)
{ return {__kg::indices<C>(), [&](int c) { return a * b[c]; }}; }

__KG_SHAPED constexpr matrix<T, R, C> transpose(const matrix<T, C, R> &a)
{
    return {__kg::indices<R>(), [&](int r) {
        return vec<T, C>(__kg::indices<C>(), [&](int c) { return a[c][r]; });
    }};
}

/* Expands along the first column. */
template <class T, int N> constexpr T determinant(const matrix<T, N, N> &a)
{
    if constexpr (N == 1) {
        return a[0][0];
    } else {
        T sum = 0;
        __kg::each<N>([&](int left_out) {
            matrix<T, N - 1> rest(__kg::indices<N - 1>(), [&](int c) {
                return vec<T, N - 1>(__kg::indices<N - 1>(),
                                     [&](int r) { return a[c + 1][r + (r >= left_out)]; });
            });
            T term = a[0][left_out] * determinant(rest);
            sum += left_out % 2 ? -term : term;
        });
        return sum;
    }
}

} // namespace metal
// clang-format on
