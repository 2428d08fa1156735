/* Cooperative groups: the block, its tiles and their parts, and a thread's place in the grid.
 *
 * A tile wider than a warp waits at the block's barrier. Where the tiles of a block do not keep in
 * step, that is reported like any other barrier that only some threads reach.
 */
#pragma once

#include "kg_async.h"
#include "kg_lanes.h"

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
        if (__width == 0 || __width > 32)
            __syncthreads();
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
    __KG_FUNCTION bool is_valid() { return true; }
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
    __KG_FUNCTION unsigned __first_lane() { return __n == 32 ? 0 : __kg_lane() & -__n; }
public:
    __KG_FUNCTION unsigned __mask() { return __kg_group_mask<__n>(); }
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
    __KG_FUNCTION void sync()
    { if constexpr (__n > 32) __syncthreads(); else __syncwarp(__mask()); }
    __KG_FUNCTION int any(int __holds) { return __any_sync(__mask(), __holds); }
    __KG_FUNCTION int all(int __holds) { return __all_sync(__mask(), __holds); }
    __KG_FUNCTION unsigned ballot(int __holds)
    { return __ballot_sync(__mask(), __holds) >> __first_lane(); }
    template <class __T> __KG_FUNCTION unsigned match_any(__T __x)
    { return __match_any_sync(__mask(), __x) >> __first_lane(); }
    template <class __T> __KG_FUNCTION unsigned match_all(__T __x, int &__holds)
    { return __match_all_sync(__mask(), __x, &__holds) >> __first_lane(); }
    template <class __T> __KG_FUNCTION __T shfl(__T __x, int __lane)
    { return __kg_from_lane<__n>(__x, __lane); }
    template <class __T> __KG_FUNCTION __T shfl_up(__T __x, int __distance)
    { return __kg_from_below<__n>(__x, __distance); }
    template <class __T> __KG_FUNCTION __T shfl_down(__T __x, int __distance)
    { return __kg_from_above<__n>(__x, __distance); }
    template <class __T> __KG_FUNCTION __T shfl_xor(__T __x, int __bits)
    { return __kg_from_partner<__n>(__x, __bits); }
};

/* Some lanes of a warp. Each takes what it needs from all 32 in turn, so that the number of
 * shuffles does not depend on the group. */
class coalesced_group {
    unsigned __lanes;
public:
    __KG_INLINE explicit coalesced_group(unsigned __mask) : __lanes(__mask) {}
    __KG_INLINE unsigned __below() const { return __lanes & ~(~0u << __kg_lane()); }
    __KG_INLINE unsigned __mask() const { return __lanes; }
    __KG_INLINE unsigned size() const { return __popc(__lanes); }
    __KG_INLINE unsigned num_threads() const { return size(); }
    __KG_INLINE unsigned thread_rank() const { return __popc(__below()); }
    __KG_INLINE void sync() const { __syncwarp(__lanes); }
    __KG_INLINE int any(int __holds) const { return __any_sync(__lanes, __holds); }
    __KG_INLINE int all(int __holds) const { return __all_sync(__lanes, __holds); }
    template <class __T> __KG_INLINE __T shfl(__T __x, unsigned __rank) const
    {
        unsigned __rest = __lanes;
        for (unsigned __i = 0; __i < __rank % size(); __i++)
            __rest &= __rest - 1;
        return __kg_from_lane<32>(__x, __ffs(__rest) - 1, __lanes);
    }
    /* Over the lanes in `__taken`; a T of zeros if there are none. */
    template <class __T, class __Op>
    __KG_INLINE __T __fold(__T __x, __Op __op, unsigned __taken) const
    {
        __T __all{};
        for (int __i = 0; __i < 32; __i++) {
            __T __other = __kg_from_lane<32>(__x, __lanes >> __i & 1 ? __i : __kg_lane(), __lanes);
            if (__taken >> __i & 1)
                __all = __i == __ffs(__taken) - 1 ? __other : __T(__op(__all, __other));
        }
        return __all;
    }
};

template <unsigned = 1024> struct block_tile_memory {};

__KG_FUNCTION thread_block this_thread_block() { return {}; }
template <unsigned __n> __KG_FUNCTION thread_block this_thread_block(block_tile_memory<__n> &)
{ return {}; }
__KG_FUNCTION grid_group this_grid() { return {}; }
__KG_FUNCTION thread_block_tile<1> this_thread() { return {0, 1}; }
__KG_UNAVAILABLE("which threads run together is not defined here; use binary_partition on a tile")
coalesced_group coalesced_threads();

template <unsigned __n, class __Parent>
__KG_FUNCTION thread_block_tile<__n, __Parent> tiled_partition(const __Parent &__parent)
{ return {__parent.thread_rank(), __parent.size()}; }
__KG_FUNCTION thread_group tiled_partition(const thread_group &, unsigned __threads)
{ return thread_group(__threads); }
template <class __Group, class __Label>
__KG_FUNCTION coalesced_group labeled_partition(const __Group &__parent, __Label __label)
{ return coalesced_group(__match_any_sync(__parent.__mask(), __label)); }
template <class __Group>
__KG_FUNCTION coalesced_group binary_partition(const __Group &__parent, bool __holds)
{ return labeled_partition(__parent, __holds); }

template <class __Group> __KG_FUNCTION void sync(const __Group &__group) { __group.sync(); }
__KG_NO_GRID_SYNC void sync(const grid_group &);
template <class __Group> __KG_FUNCTION auto thread_rank(const __Group &__group)
{ return __group.thread_rank(); }
template <class __Group> __KG_FUNCTION auto group_size(const __Group &__group)
{ return __group.size(); }

template <class __Group, class __F, class... __T>
__KG_FUNCTION void invoke_one(const __Group &__group, __F &&__function, __T &&...__arguments)
{
    if (__group.thread_rank() == 0)
        __function(static_cast<__T &&>(__arguments)...);
}

template <class __Group, class __To, class __From, class __Size>
__KG_FUNCTION void memcpy_async(const __Group &__group, __To *__to, const __From *__from,
                                __Size __bytes)
{ __kg_copy_together(__group, __to, __from, __bytes); }
template <class __Group, class __T>
__KG_FUNCTION void memcpy_async(const __Group &__group, __T *__to, size_t __room, const __T *__from,
                                size_t __count)
{ __kg_copy_together(__group, __to, __from, min(__room, __count) * sizeof(__T)); }
template <class __Group> __KG_FUNCTION void wait(const __Group &__group) { __group.sync(); }
template <unsigned, class __Group> __KG_FUNCTION void wait_prior(const __Group &__group)
{ __group.sync(); }

/* Unlike their namesakes in std, less and greater give the operand that wins. */
using std::plus, std::bit_and, std::bit_or, std::bit_xor;
__KG_OPERATOR(less, __y < __x ? __y : __x) __KG_OPERATOR(greater, __x < __y ? __y : __x)

template <unsigned __n, class __Parent, class __T, class __Op>
__KG_FUNCTION __T reduce(const thread_block_tile<__n, __Parent> &, __T __x, __Op __op)
{
    __x = __kg_reduce_all<(__n < 32 ? __n : 32)>(__x, __op);
    if constexpr (__n > 32) {
        __shared__ __kg_room<__T, 32> partial;
        __syncthreads();
        if (__kg_lane() == 0)
            partial[__kg_thread_rank() / 32] = __x;
        __syncthreads();
        __x = partial[__kg_thread_rank() / __n * (__n / 32) + __kg_lane() % (__n / 32)];
        __x = __kg_reduce_all<__n / 32>(__x, __op);
    }
    return __x;
}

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

template <class __T, class __Op>
__KG_FUNCTION __T reduce(const coalesced_group &__group, __T __x, __Op __op)
{ return __group.__fold(__x, __op, __group.__mask()); }
template <class __T, class __Op = plus<__T>>
__KG_FUNCTION __T inclusive_scan(const coalesced_group &__group, __T __x, __Op __op = {})
{ return __group.__fold(__x, __op, __group.__below() | 1u << __kg_lane()); }
template <class __T, class __Op = plus<__T>>
__KG_FUNCTION __T exclusive_scan(const coalesced_group &__group, __T __x, __Op __op = {})
{ return __group.__fold(__x, __op, __group.__below()); }

} // namespace cooperative_groups
// clang-format on
