/* What the rewritten source calls in place of Metal's attributes; see import/metal.h. */
#pragma once

#include "kg_types.h"

// clang-format off
namespace __kg::attributes {

/* A parameter takes as many axes as its type has. */
template <class Declared> auto fit(uint x, uint y = 0, uint z = 0)
{
    typedef plain<Declared> T;
    if constexpr (is_vector<T>)
        return T(indices<shape<T>::lanes>(), [=](int i) { return i == 0 ? x : i == 1 ? y : z; });
    else return T(x);
}

#define __KG_NUMBER(name, ...) template <class T> auto name() { return fit<T>(__VA_ARGS__); }
#define __KG_AXES(name, along) __KG_NUMBER(name, along(0), along(1), along(2))

inline uint global_index(int axis)
{ return __kg_block_index(axis) * __kg_block_size(axis) + __kg_thread_index(axis); }
inline uint global_size(int axis) { return __kg_grid_size(axis) * __kg_block_size(axis); }

__KG_AXES(thread_position_in_grid, global_index) __KG_AXES(threads_per_grid, global_size)
__KG_AXES(thread_position_in_threadgroup, __kg_thread_index)
__KG_AXES(threadgroup_position_in_grid, __kg_block_index)
__KG_AXES(threads_per_threadgroup, __kg_block_size) __KG_AXES(threadgroups_per_grid, __kg_grid_size)
__KG_AXES(dispatch_threads_per_threadgroup, __kg_block_size)
__KG_AXES(grid_size, global_size) __KG_NUMBER(grid_origin, 0)
__KG_NUMBER(thread_index_in_threadgroup, thread_rank())
__KG_NUMBER(thread_index_in_simdgroup, own_lane())
__KG_NUMBER(simdgroup_index_in_threadgroup, thread_rank() / 32)
__KG_NUMBER(threads_per_simdgroup, 32) __KG_NUMBER(thread_execution_width, 32)
__KG_NUMBER(simdgroups_per_threadgroup, block_warps())
__KG_NUMBER(dispatch_simdgroups_per_threadgroup, block_warps())
__KG_NUMBER(thread_index_in_quadgroup, thread_rank() % 4)
__KG_NUMBER(quadgroup_index_in_threadgroup, thread_rank() / 4)
__KG_NUMBER(quadgroups_per_threadgroup, (block_threads() + 3) / 4)
__KG_NUMBER(dispatch_quadgroups_per_threadgroup, (block_threads() + 3) / 4)

} // namespace __kg::attributes

/* A launch gives every function constant that its kernel mentions. */
template <class T> constexpr bool is_function_constant_defined(const T &) { return true; }
// clang-format on
