/* Cooperative groups: the block, its tiles of up to a warp, and a thread's place in the grid. */
#pragma once

#include "kg_lanes.h"
#include "kg_std.h"

// clang-format off
namespace cooperative_groups {

/* A block, or a tile whose width is known only at run time. */
class thread_group {
    unsigned __width; /* 0 for the block */
public:
    __KG_INLINE explicit thread_group(unsigned __threads) : __width(__threads) {}
    __KG_INLINE unsigned size() const { return __width ? __width : __kg_block_threads(); }
    __KG_INLINE unsigned num_threads() const { return size(); }
    __KG_INLINE unsigned thread_rank() const
    { return __width ? __kg_thread_rank() % __width : __kg_thread_rank(); }
    __KG_INLINE void sync() const
    {
        if (__width == 0)
            __syncthreads();
        else if (__width > 32)
            __kg_fault("a tile of more than 32 threads cannot be synchronised; use the block");
        else
            __syncwarp(~0u >> (32 - __width) << (__kg_lane() & -__width));
    }
};

struct thread_block : thread_group {
    __KG_INLINE thread_block() : thread_group(0) {}
    __KG_FUNCTION void sync() { __syncthreads(); }
    __KG_FUNCTION unsigned size() { return __kg_block_threads(); }
    __KG_FUNCTION unsigned num_threads() { return size(); }
    __KG_FUNCTION unsigned thread_rank() { return __kg_thread_rank(); }
    __KG_FUNCTION dim3 group_index() { return blockIdx; }
    __KG_FUNCTION dim3 thread_index() { return threadIdx; }
    __KG_FUNCTION dim3 group_dim() { return blockDim; }
    __KG_FUNCTION dim3 dim_threads() { return blockDim; }
};

#define __KG_NO_GRID_SYNC \
    __KG_UNAVAILABLE("a barrier across the grid is not supported; split the kernel in two there")

struct grid_group {
    __KG_NO_GRID_SYNC void sync() const;
    __KG_FUNCTION dim3 block_index() { return blockIdx; }
    __KG_FUNCTION dim3 dim_blocks() { return gridDim; }
    __KG_FUNCTION dim3 group_dim() { return gridDim; }
    __KG_FUNCTION uint64_t num_blocks() { return (uint64_t)gridDim.x * gridDim.y * gridDim.z; }
    __KG_FUNCTION uint64_t block_rank()
    { return ((uint64_t)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
    __KG_FUNCTION uint64_t size() { return num_blocks() * __kg_block_threads(); }
    __KG_FUNCTION uint64_t num_threads() { return size(); }
    __KG_FUNCTION uint64_t thread_rank()
    { return block_rank() * __kg_block_threads() + __kg_thread_rank(); }
};

template <unsigned __n, class __Parent = void> class thread_block_tile : public thread_group {
    template <unsigned, class> friend class thread_block_tile;
    unsigned __parent_rank, __parent_size;
    __KG_FUNCTION unsigned __mask() { return __kg_group_mask<__n>(); }
    __KG_FUNCTION unsigned __first_lane() { return __n == 32 ? 0 : __kg_lane() & -__n; }
public:
    __KG_INLINE thread_block_tile(unsigned __rank, unsigned __size)
        : thread_group(__n), __parent_rank(__rank), __parent_size(__size) {}
    template <class __Other>
    __KG_INLINE thread_block_tile(const thread_block_tile<__n, __Other> &__tile)
        : thread_block_tile(__tile.__parent_rank, __tile.__parent_size) {}
    static __KG_CONSTEXPR unsigned size() { return __n; }
    static __KG_CONSTEXPR unsigned num_threads() { return __n; }
    __KG_FUNCTION unsigned thread_rank() { return __kg_thread_rank() % __n; }
    __KG_INLINE unsigned meta_group_rank() const { return __parent_rank / __n; }
    __KG_INLINE unsigned meta_group_size() const { return (__parent_size + __n - 1) / __n; }
    __KG_FUNCTION void sync() { __syncwarp(__mask()); }
    __KG_FUNCTION int any(int __holds) { return __any_sync(__mask(), __holds); }
    __KG_FUNCTION int all(int __holds) { return __all_sync(__mask(), __holds); }
    __KG_FUNCTION unsigned ballot(int __holds)
    { return __ballot_sync(__mask(), __holds) >> __first_lane(); }
    template <class __T> __KG_FUNCTION unsigned match_any(__T __x)
    { return __match_any_sync(__mask(), __x) >> __first_lane(); }
    template <class __T> __KG_FUNCTION __T shfl(__T __x, int __lane)
    { return __kg_from_lane<__n>(__x, __lane); }
    template <class __T> __KG_FUNCTION __T shfl_up(__T __x, int __distance)
    { return __kg_from_below<__n>(__x, __distance); }
    template <class __T> __KG_FUNCTION __T shfl_down(__T __x, int __distance)
    { return __kg_from_above<__n>(__x, __distance); }
    template <class __T> __KG_FUNCTION __T shfl_xor(__T __x, int __bits)
    { return __kg_from_partner<__n>(__x, __bits); }
};

__KG_FUNCTION thread_block this_thread_block() { return {}; }
__KG_FUNCTION grid_group this_grid() { return {}; }
__KG_FUNCTION thread_block_tile<1> this_thread() { return {0, 1}; }
__KG_UNAVAILABLE("which threads run together is not defined here; use a tile and a ballot")
thread_group coalesced_threads();

template <unsigned __n, class __Parent>
__KG_FUNCTION thread_block_tile<__n, __Parent> tiled_partition(const __Parent &__parent)
{ return {__parent.thread_rank(), __parent.size()}; }
__KG_FUNCTION thread_group tiled_partition(const thread_group &, unsigned __threads)
{ return thread_group(__threads); }

template <class __Group> __KG_FUNCTION void sync(const __Group &__group) { __group.sync(); }
__KG_NO_GRID_SYNC void sync(const grid_group &);

/* Unlike their namesakes in std, less and greater give the operand that wins. */
using std::plus, std::bit_and, std::bit_or, std::bit_xor;
__KG_OPERATOR(less, __y < __x ? __y : __x) __KG_OPERATOR(greater, __x < __y ? __y : __x)

template <unsigned __n, class __Parent, class __T, class __Op>
__KG_FUNCTION __T reduce(const thread_block_tile<__n, __Parent> &, __T __x, __Op __op)
{ return __kg_reduce_all<__n>(__x, __op); }

template <unsigned __n, class __Parent, class __T, class __Op = plus<__T>>
__KG_FUNCTION __T inclusive_scan(const thread_block_tile<__n, __Parent> &, __T __x, __Op __op = {})
{ return __kg_scan<__n>(__x, __op); }

template <unsigned __n, class __Parent, class __T, class __Op = plus<__T>>
__KG_FUNCTION __T exclusive_scan(const thread_block_tile<__n, __Parent> &__tile, __T __x,
                                 __Op __op = {})
{
    __T __before = __tile.shfl_up(__kg_scan<__n>(__x, __op), 1);
    return __tile.thread_rank() == 0 ? __T{} : __before;
}

} // namespace cooperative_groups
// clang-format on
