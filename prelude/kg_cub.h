/* CUB's reductions, scans, loads and stores over a warp or a block. The choice of algorithm is
 * ignored where it does not change the result. Operands keep their order. */
#pragma once

#include "kg_half.h"
#include "kg_lanes.h"

#define CUB_VERSION 200400
#define CUB_PTX_WARP_THREADS 32
#define CUB_MAX(__x, __y) ((__y) > (__x) ? (__y) : (__x))
#define CUB_MIN(__x, __y) ((__y) < (__x) ? (__y) : (__x))

// clang-format off
namespace cub {

typedef std::plus<> Sum;
typedef cuda::minimum<> Min;
typedef cuda::maximum<> Max;

template <class __K, class __V> struct KeyValuePair {
    __K key;
    __V value;
    KeyValuePair() = default;
    __KG_INLINE KeyValuePair(__K __key, __V __value) : key(__key), value(__value) {}
};

#define __KG_ARG(__name, __beats) \
    struct __name { \
        template <class __T> __KG_INLINE __T operator()(const __T &__x, const __T &__y) const \
        { \
            bool __is_tie = __x.value == __y.value; \
            return __y.value __beats __x.value || (__is_tie && __y.key < __x.key) ? __y : __x; \
        } \
    };
__KG_ARG(ArgMin, <) __KG_ARG(ArgMax, >)

template <class __T> struct Uninitialized {
    __kg_room<__T, 1> __room;
    __KG_INLINE __T &Alias() { return __room[0]; }
};

template <class __I, class __N, class __T> __KG_FUNCTION __N LowerBound(__I __at, __N __n, __T __x)
{ return std::lower_bound(__at, __at + __n, __x) - __at; }
template <class __I, class __N, class __T> __KG_FUNCTION __N UpperBound(__I __at, __N __n, __T __x)
{ return std::upper_bound(__at, __at + __n, __x) - __at; }

/* ---- Warps ---- */

__KG_FUNCTION unsigned LaneId() { return __kg_lane(); }

template <int __width, class __T>
__KG_FUNCTION __T ShuffleIndex(__T __x, int __lane, unsigned __mask)
{ return __kg_from_lane<__width>(__x, __lane, __mask); }
template <int __width, class __T>
__KG_FUNCTION __T ShuffleUp(__T __x, int __distance, int __first, unsigned __mask)
{
    int __own = __kg_lane() % __width;
    return ShuffleIndex<__width>(__x, __own - __distance < __first ? __own : __own - __distance,
                                 __mask);
}
template <int __width, class __T>
__KG_FUNCTION __T ShuffleDown(__T __x, int __distance, int __last, unsigned __mask)
{
    int __own = __kg_lane() % __width;
    return ShuffleIndex<__width>(__x, __own + __distance > __last ? __own : __own + __distance,
                                 __mask);
}

template <class __T, int __width = 32, int = 0> struct WarpReduce {
    struct TempStorage {};
    __KG_INLINE WarpReduce(TempStorage &) {}
    __KG_INLINE __T Sum(__T __x) { return __kg_reduce_all<__width>(__x, cub::Sum()); }
    __KG_INLINE __T Sum(__T __x, int __valid) { return Reduce(__x, cub::Sum(), __valid); }
    __KG_INLINE __T Max(__T __x, int __valid = __width) { return Reduce(__x, cub::Max(), __valid); }
    __KG_INLINE __T Min(__T __x, int __valid = __width) { return Reduce(__x, cub::Min(), __valid); }
    template <class __Op> __KG_INLINE __T Reduce(__T __x, __Op __op, int __valid = __width)
    { return __kg_reduce_first<__width>(__x, __op, __valid); }
};

/* Tells an operator from the value that a scan starts with. */
#define __KG_IS_OPERATOR(__Op) std::enable_if_t<!__is_convertible(__Op, __T), int> = 0

/* The sums, for a class that has the general scans. Further arguments receive the total. */
#define __KG_SUMS \
    template <class __In, class __Out, class... __Rest> \
    __KG_INLINE void InclusiveSum(__In &&__x, __Out &__out, __Rest &...__rest) \
    { InclusiveScan(__x, __out, Sum(), __rest...); } \
    template <class __In, class __Out, class... __Rest> \
    __KG_INLINE void ExclusiveSum(__In &&__x, __Out &__out, __Rest &...__rest) \
    { ExclusiveScan(__x, __out, __T{}, Sum(), __rest...); }

template <class __T, int __width = 32, int = 0> struct WarpScan {
    struct TempStorage {};
    __KG_INLINE WarpScan(TempStorage &) {}
    __KG_INLINE __T Broadcast(__T __x, unsigned __lane)
    { return __kg_from_lane<__width>(__x, __lane); }
    template <class __Op, class... __Total>
    __KG_INLINE void InclusiveScan(__T __x, __T &__out, __Op __op, __Total &...__total)
    {
        __out = __kg_scan<__width>(__x, __op);
        ((__total = Broadcast(__out, __width - 1)), ...);
    }
    template <class __Op, class... __Total>
    __KG_INLINE void ExclusiveScan(__T __x, __T &__out, __T __start, __Op __op, __Total &...__total)
    {
        InclusiveScan(__x, __x, __op, __total...);
        __x = __kg_from_below<__width>(__x, 1);
        __out = __start;
        if (__kg_lane() % __width > 0)
            __out = __op(__start, __x);
    }
    /* With no start, CUB leaves the first lane's result undefined. */
    template <class __Op, __KG_IS_OPERATOR(__Op), class... __Total>
    __KG_INLINE void ExclusiveScan(__T __x, __T &__out, __Op __op, __Total &...__total)
    {
        InclusiveScan(__x, __x, __op, __total...);
        __out = __kg_from_below<__width>(__x, 1);
    }
    template <class __Op> __KG_INLINE void Scan(__T __x, __T &__with, __T &__without, __Op __op)
    {
        InclusiveScan(__x, __with, __op);
        __without = __kg_from_below<__width>(__with, 1);
    }
    __KG_SUMS
};

/* ---- Blocks ---- */

enum BlockReduceAlgorithm {
    BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

/* One value for each warp, in the caller's shared memory or in the class's own. */
#define __KG_BLOCK_STORAGE(__Class) \
    static constexpr int __threads = __x_size * __y_size * __z_size; \
    static constexpr int __warps = (__threads + 31) / 32; \
    struct TempStorage { __kg_room<__T, __warps + 1> __room; }; \
    __kg_room<__T, __warps + 1> &__partial; \
    static __device__ TempStorage &__own() { __shared__ TempStorage cub; return cub; } \
    __KG_INLINE __Class(TempStorage &__storage) : __partial(__storage.__room) {} \
    __device__ __Class() : __Class(__own()) {}

template <class __T, int __count, class __Op>
__KG_FUNCTION __T __kg_fold(const __T (&__items)[__count], __Op __op)
{
    __T __all = __items[0];
    __kg_each<__count - 1>([&](int __i) { __all = __op(__all, __items[__i + 1]); });
    return __all;
}

template <class __T, int __x_size, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS,
          int __y_size = 1, int __z_size = 1, int = 0>
struct BlockReduce {
    __KG_BLOCK_STORAGE(BlockReduce)

    template <class __Op> __KG_INLINE __T __across_warps(__T __x, __Op __op, int __valid)
    {
        if (__kg_lane() == 0)
            __partial[__kg_thread_rank() / 32] = __x;
        __syncthreads();
        if (__kg_thread_rank() == 0)
            for (int __warp = 1; __warp < __warps; __warp++)
                if (32 * __warp < __valid)
                    __x = __op(__x, __partial[__warp]);
        return __x;
    }
    template <class __Op> __KG_INLINE __T Reduce(__T __x, __Op __op, int __valid = __threads)
    {
        int __in_warp = min(__valid, __threads) - (int)(__kg_thread_rank() & -32);
        return __across_warps(__kg_reduce_first<32>(__x, __op, __in_warp), __op, __valid);
    }
    __KG_INLINE __T Sum(__T __x)
    {
        if constexpr (__threads % 32 == 0)
            return __across_warps(__kg_reduce_all<32>(__x, cub::Sum()), cub::Sum(), __threads);
        return Reduce(__x, cub::Sum());
    }
    __KG_INLINE __T Sum(__T __x, int __valid) { return Reduce(__x, cub::Sum(), __valid); }
    template <int __count> __KG_INLINE __T Sum(const __T (&__items)[__count])
    { return Sum(__kg_fold(__items, cub::Sum())); }
    template <int __count, class __Op>
    __KG_INLINE __T Reduce(const __T (&__items)[__count], __Op __op)
    { return Reduce(__kg_fold(__items, __op), __op); }
};

template <class __T, int __x_size, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int __y_size = 1,
          int __z_size = 1, int = 0>
struct BlockScan {
    __KG_BLOCK_STORAGE(BlockScan)

    /* What precedes a thread's items; for the first thread, only a start can. */
    struct __prefix {
        __T __value;
        bool __exists;
        template <class __Op> __KG_INLINE __T __then(__T __x, __Op __op) const
        {
            if (__exists)
                return __op(__value, __x);
            return __x;
        }
    };

    /* `__last`, if given, receives the total, or is called with it and gives the start. */
    template <class __Op, class... __Last>
    __KG_INLINE __prefix __before(__T __x, __prefix __start, __Op __op, __Last &...__last)
    {
        int __rank = __kg_thread_rank();
        __x = __kg_scan<32>(__x, __op);
        if (__kg_lane() == 31 || __rank == __threads - 1)
            __partial[__rank / 32] = __x;
        __syncthreads();
        (__finish(__start, __op, __last), ...);
        for (int __warp = 0; __warp < __warps - 1; __warp++)
            if (__warp < __rank / 32)
                __start = {__start.__then(__partial[__warp], __op), true};
        __x = __kg_from_below<32>(__x, 1);
        return __kg_lane() == 0 ? __start : __prefix{__start.__then(__x, __op), true};
    }
    template <class __Op> __KG_INLINE void __finish(__prefix &, __Op __op, __T &__total)
    {
        __total = __partial[0];
        for (int __warp = 1; __warp < __warps; __warp++)
            __total = __op(__total, __partial[__warp]);
    }
    template <class __Op, class __Callback>
    __KG_INLINE void __finish(__prefix &__start, __Op __op, __Callback &__callback)
    {
        if (__kg_thread_rank() < 32) {
            __T __total;
            __finish(__start, __op, __total);
            __total = __callback(__total);
            if (__kg_lane() == 0)
                __partial[__warps] = __total;
        }
        __syncthreads();
        __start = {__partial[__warps], true};
    }

    template <int __count, class __Op, class... __Last>
    __KG_INLINE void InclusiveScan(const __T (&__in)[__count], __T (&__out)[__count], __Op __op,
                                   __Last &...__last)
    {
        __prefix __sum = __before(__kg_fold(__in, __op), {__in[0], false}, __op, __last...);
        __kg_each<__count>(
            [&](int __i) { __sum = {__out[__i] = __sum.__then(__in[__i], __op), true}; });
    }
    template <int __count, class __Op, class... __Last>
    __KG_INLINE void __exclusive(const __T (&__in)[__count], __T (&__out)[__count],
                                 __prefix __start, __Op __op, __Last &...__last)
    {
        __prefix __sum = __before(__kg_fold(__in, __op), __start, __op, __last...);
        __kg_each<__count>([&](int __i) {
            __T __item = __in[__i];
            __out[__i] = __sum.__value;
            __sum = {__sum.__then(__item, __op), true};
        });
    }
    template <int __count, class __Op, class... __Last>
    __KG_INLINE void ExclusiveScan(const __T (&__in)[__count], __T (&__out)[__count],
                                   std::type_identity_t<__T> __start, __Op __op, __Last &...__last)
    { __exclusive(__in, __out, {__start, true}, __op, __last...); }
    template <int __count, class __Op, __KG_IS_OPERATOR(__Op), class... __Last>
    __KG_INLINE void ExclusiveScan(const __T (&__in)[__count], __T (&__out)[__count], __Op __op,
                                   __Last &...__last)
    { __exclusive(__in, __out, {__in[0], false}, __op, __last...); }
    template <class __Op, __KG_IS_OPERATOR(__Op), class... __Last>
    __KG_INLINE void ExclusiveScan(__T __x, __T &__out, __Op __op, __Last &...__last)
    { __out = __before(__x, {__x, false}, __op, __last...).__value; }
    template <class __Op, class... __Last>
    __KG_INLINE void InclusiveScan(__T __x, __T &__out, __Op __op, __Last &...__last)
    { __out = __before(__x, {__x, false}, __op, __last...).__then(__x, __op); }
    template <class __Op, class... __Last>
    __KG_INLINE void ExclusiveScan(__T __x, __T &__out, __T __start, __Op __op, __Last &...__last)
    { __out = __before(__x, {__start, true}, __op, __last...).__value; }
    __KG_SUMS
};

/* ---- Loads and stores ---- */

/* The items of the thread `__rank` of `__threads`: side by side, or one in each stripe. */
template <int __threads, bool __is_striped> struct __kg_items {
    template <int __count, class __Body>
    __KG_FUNCTION void __each(int __rank, int __valid, __Body __body)
    {
        __kg_each<__count>([&](int __i) {
            int __place = __is_striped ? __i * __threads + __rank : __rank * __count + __i;
            if (__valid == INT_MAX || __place < __valid)
                __body(__i, __place);
        });
    }
    template <class __From, class __T, int __count, class... __Fill>
    __KG_FUNCTION void __load(int __rank, __From __from, __T (&__items)[__count],
                              int __valid = INT_MAX, __Fill... __fill)
    {
        __kg_each<__count>([&](int __i) { ((__items[__i] = __fill), ...); });
        __each<__count>(__rank, __valid, [&](int __i, int __at) { __items[__i] = __from[__at]; });
    }
    template <class __To, class __T, int __count>
    __KG_FUNCTION void __store(int __rank, __To __to, __T (&__items)[__count],
                               int __valid = INT_MAX)
    { __each<__count>(__rank, __valid, [&](int __i, int __at) { __to[__at] = __items[__i]; }); }
};

#define __KG_MOVER(__Class, __Verb, __move, __rank, ...) \
    struct __Class { \
        struct TempStorage {}; \
        __Class() = default; \
        __KG_INLINE __Class(TempStorage &) {} \
        template <class... __A> __KG_FUNCTION void __Verb(__A &&...__arguments) \
        { __kg_items<__VA_ARGS__>::__move(__rank, __arguments...); } \
    };

#define __KG_MOVERS(__Verb, __VERB, __move) \
    enum Block##__Verb##Algorithm { \
        BLOCK_##__VERB##_DIRECT, BLOCK_##__VERB##_STRIPED, BLOCK_##__VERB##_VECTORIZE, \
        BLOCK_##__VERB##_TRANSPOSE, BLOCK_##__VERB##_WARP_TRANSPOSE, \
        BLOCK_##__VERB##_WARP_TRANSPOSE_TIMESLICED \
    }; \
    enum Warp##__Verb##Algorithm { \
        WARP_##__VERB##_DIRECT, WARP_##__VERB##_STRIPED, WARP_##__VERB##_VECTORIZE, \
        WARP_##__VERB##_TRANSPOSE \
    }; \
    template <class, int __x_size, int, Block##__Verb##Algorithm __way = BLOCK_##__VERB##_DIRECT, \
              int __y_size = 1, int __z_size = 1, int = 0> \
    __KG_MOVER(Block##__Verb, __Verb, __move, __kg_thread_rank(), __x_size * __y_size * __z_size, \
               __way == BLOCK_##__VERB##_STRIPED) \
    template <class, int, Warp##__Verb##Algorithm __way = WARP_##__VERB##_DIRECT, \
              int __width = 32, int = 0> \
    __KG_MOVER(Warp##__Verb, __Verb, __move, __kg_lane() % __width, __width, \
               __way == WARP_##__VERB##_STRIPED) \
    template <class... __A> __KG_FUNCTION void __Verb##DirectBlocked(__A &&...__arguments) \
    { __kg_items<0, false>::__move(__arguments...); } \
    template <int __threads, class... __A> \
    __KG_FUNCTION void __Verb##DirectStriped(__A &&...__arguments) \
    { __kg_items<__threads, true>::__move(__arguments...); }
__KG_MOVERS(Load, LOAD, __load)
__KG_MOVERS(Store, STORE, __store)

} // namespace cub
// clang-format on
