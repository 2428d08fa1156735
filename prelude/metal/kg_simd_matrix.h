/* Matrices of 8 by 8 that a SIMD-group holds together. Each lane has two neighbours in a row, in
 * the places where libraries expect them through thread_elements(). Products go by shuffles. */
#pragma once

#include "../vector/lanes.h"
#include "kg_types.h"

// clang-format off
namespace __kg::tile {

inline int row() { return (own_lane() >> 1 & 3) | (own_lane() >> 2 & 4); }
inline int column() { return (own_lane() << 1 & 2) | (own_lane() >> 1 & 4); } /* of the first */
constexpr int holder(int row, int column)
{ return (row & 3) << 1 | (row & 4) << 2 | (column & 2) >> 1 | (column & 4) << 1; }

inline long place(int i, ulong stride, ulong2 origin, bool is_transposed)
{
    int x = is_transposed ? row() : column() + i, y = is_transposed ? column() + i : row();
    return (origin.y + y) * stride + origin.x + x;
}

} // namespace __kg::tile

namespace metal {

template <class T, int C, int R = C> struct simdgroup_matrix {
    static_assert(C == 8 && R == 8, "a SIMD-group matrix is 8 by 8; use tiles of that size");
    typedef vec<T, 2> storage_type;
    storage_type __own;

    simdgroup_matrix() = default;
    simdgroup_matrix(T diagonal)
    {
        int place = __kg::tile::row() - __kg::tile::column();
        __own = storage_type(place == 0 ? diagonal : T(0), place == 1 ? diagonal : T(0));
    }
    storage_type &thread_elements() { return __own; }
    const storage_type &thread_elements() const { return __own; }
};
typedef simdgroup_matrix<half, 8> simdgroup_half8x8;
typedef simdgroup_matrix<bfloat, 8> simdgroup_bfloat8x8;
typedef simdgroup_matrix<float, 8> simdgroup_float8x8;

template <class T, int C, int R = C> simdgroup_matrix<T, C, R> make_filled_simdgroup_matrix(T x)
{
    simdgroup_matrix<T, C, R> filled;
    filled.__own = x;
    return filled;
}

/* The lanes of an Apple GPU run in step, so each sees what the others have just stored. */
template <class T>
void simdgroup_load(simdgroup_matrix<T, 8> &to, const T *from, ulong stride = 8, ulong2 origin = 0,
                    bool is_transposed = false)
{
    __kg_warp_barrier(~0u);
    using __kg::tile::place;
    __kg::each<2>([&](int i) { to.__own[i] = from[place(i, stride, origin, is_transposed)]; });
    __kg_warp_barrier(~0u);
}

template <class T>
void simdgroup_store(simdgroup_matrix<T, 8> from, T *to, ulong stride = 8, ulong2 origin = 0,
                     bool is_transposed = false)
{
    __kg_warp_barrier(~0u);
    using __kg::tile::place;
    __kg::each<2>([&](int i) { to[place(i, stride, origin, is_transposed)] = from.__own[i]; });
    __kg_warp_barrier(~0u);
}

/* Each shuffle has one distance for all lanes, since its reverse is then one shuffle too. So a lane
 * meets the rows of b in the order row() ^ k, and sorts its row of a to match. */
template <class D, class A, class B, class C>
void simdgroup_multiply_accumulate(simdgroup_matrix<D, 8> &d, simdgroup_matrix<A, 8> a,
                                   simdgroup_matrix<B, 8> b, simdgroup_matrix<C, 8> c)
{
    using namespace __kg::tile;
    vec<float, 2> left(a.__own), right(b.__own), sum(c.__own);
    auto from = [](auto own, int mask) { return mask ? __kg::shuffle_xor(own, mask) : own; };
    vec<float, 8> factors(__kg::indices<8>(),
                          [&](int k) { return from(left[k % 2], holder(0, k)); });
    __kg::each<3>([&](int bit) {
        bool swaps = (row() ^ column()) >> bit & 1;
        factors = vec<float, 8>(__kg::indices<8>(), [&](int k) {
            float kept = factors[k], swapped = factors[k ^ 1 << bit];
            return swaps ? swapped : kept;
        });
    });
    __kg::each<8>([&](int k) { sum += factors[k] * from(right, holder(k, 0)); });
    d.__own = vec<D, 2>(sum);
}

template <class D, class A, class B>
void simdgroup_multiply(simdgroup_matrix<D, 8> &d, simdgroup_matrix<A, 8> a,
                        simdgroup_matrix<B, 8> b)
{ simdgroup_multiply_accumulate(d, a, b, make_filled_simdgroup_matrix<D, 8>(0)); }

template <class T> auto operator*(simdgroup_matrix<T, 8> a, simdgroup_matrix<T, 8> b)
{
    simdgroup_multiply(a, a, b);
    return a;
}

} // namespace metal
// clang-format on
