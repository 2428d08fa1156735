/* A thread's place in the launch, barriers, votes and shuffles. */
#pragma once

// clang-format off

/* ---- threadIdx and its kin; a primitive takes the axis ---- */

#define __KG_INDEX(__variable, __op) \
    __KG_PRIMITIVE __attribute__((const)) unsigned __kg_##__op(int); \
    struct __kg_##__op##_type { \
        __KG_FUNCTION unsigned __get_x() { return __kg_##__op(0); } \
        __KG_FUNCTION unsigned __get_y() { return __kg_##__op(1); } \
        __KG_FUNCTION unsigned __get_z() { return __kg_##__op(2); } \
        __declspec(property(get = __get_x)) unsigned x; \
        __declspec(property(get = __get_y)) unsigned y; \
        __declspec(property(get = __get_z)) unsigned z; \
        __KG_INLINE operator uint3() const { return {x, y, z}; } \
        __KG_INLINE operator dim3() const { return {x, y, z}; } \
    }; \
    extern const __device__ __kg_##__op##_type __variable;
__KG_INDEX(threadIdx, thread_index) __KG_INDEX(blockIdx, block_index)
__KG_INDEX(blockDim, block_size) __KG_INDEX(gridDim, grid_size)

constexpr int warpSize = 32;

__KG_FUNCTION unsigned __kg_thread_rank()
{ return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__KG_FUNCTION unsigned __kg_block_threads() { return blockDim.x * blockDim.y * blockDim.z; }
__KG_FUNCTION unsigned __kg_lane() { return __kg_thread_rank() % 32; }
__KG_FUNCTION void __nanosleep(unsigned) {}
/* Launches never overlap here. */
__KG_FUNCTION void cudaGridDependencySynchronize() {}
__KG_FUNCTION void cudaTriggerProgrammaticLaunchCompletion() {}

/* ---- Barriers and votes ---- */

#define __KG_COLLECTIVE __KG_PRIMITIVE __attribute__((convergent, nomerge))
__KG_COLLECTIVE void __kg_barrier();
__KG_COLLECTIVE int __kg_barrier_count(bool);
__KG_COLLECTIVE void __kg_warp_barrier(unsigned __mask);
__KG_COLLECTIVE unsigned __kg_ballot(bool, unsigned __mask);

/* clang has a builtin of this name, whose intrinsic differs between versions. */
#define __syncthreads __kg_barrier
__KG_FUNCTION int __syncthreads_count(int __holds) { return __kg_barrier_count(__holds); }
__KG_FUNCTION int __syncthreads_and(int __holds) { return __kg_barrier_count(!__holds) == 0; }
__KG_FUNCTION int __syncthreads_or(int __holds) { return __kg_barrier_count(__holds) != 0; }
__KG_FUNCTION void __syncwarp(unsigned __mask = ~0u) { __kg_warp_barrier(__mask); }

__KG_FUNCTION unsigned __ballot_sync(unsigned __mask, int __holds)
{ return __kg_ballot(__holds, __mask); }
__KG_FUNCTION int __any_sync(unsigned __mask, int __holds)
{ return __kg_ballot(__holds, __mask) != 0; }
__KG_FUNCTION int __all_sync(unsigned __mask, int __holds) { return !__any_sync(__mask, !__holds); }
__KG_FUNCTION int __uni_sync(unsigned __mask, int __holds)
{ return __all_sync(__mask, __holds) | __all_sync(__mask, !__holds); }
__KG_FUNCTION unsigned __activemask() { return __kg_ballot(true, ~0u); }
__KG_FUNCTION unsigned __ballot(int __holds) { return __ballot_sync(~0u, __holds); }
__KG_FUNCTION int __any(int __holds) { return __any_sync(~0u, __holds); }
__KG_FUNCTION int __all(int __holds) { return __all_sync(~0u, __holds); }

/* ---- Shuffles ---- */

#define __KG_SHUFFLE_AS(__name, __op, __Lane, __T, __type) \
    __KG_FUNCTION __T __name##_sync(unsigned __mask, __T __x, __Lane __lane, int __width = 32) \
    { return __kg_##__op##_##__type(__x, __lane, __width, __mask); }
#define __KG_SHUFFLE(__name, __op, __Lane) \
    __KG_COLLECTIVE int __kg_##__op##_i32(int, int, int, unsigned); \
    __KG_COLLECTIVE long long __kg_##__op##_i64(long long, int, int, unsigned); \
    __KG_COLLECTIVE float __kg_##__op##_f32(float, int, int, unsigned); \
    __KG_COLLECTIVE double __kg_##__op##_f64(double, int, int, unsigned); \
    __KG_SHUFFLE_AS(__name, __op, __Lane, int, i32) \
    __KG_SHUFFLE_AS(__name, __op, __Lane, unsigned, i32) \
    __KG_SHUFFLE_AS(__name, __op, __Lane, long, i64) \
    __KG_SHUFFLE_AS(__name, __op, __Lane, unsigned long, i64) \
    __KG_SHUFFLE_AS(__name, __op, __Lane, long long, i64) \
    __KG_SHUFFLE_AS(__name, __op, __Lane, unsigned long long, i64) \
    __KG_SHUFFLE_AS(__name, __op, __Lane, float, f32) \
    __KG_SHUFFLE_AS(__name, __op, __Lane, double, f64) \
    template <class __T> __KG_FUNCTION __T __name(__T __x, __Lane __lane, int __width = 32) \
    { return __name##_sync(~0u, __x, __lane, __width); }
__KG_SHUFFLE(__shfl, shuffle_index, int) __KG_SHUFFLE(__shfl_xor, shuffle_xor, int)
__KG_SHUFFLE(__shfl_up, shuffle_up, unsigned) __KG_SHUFFLE(__shfl_down, shuffle_down, unsigned)

/* ---- Matches, from one vote for each bit ---- */

template <class __T> __KG_FUNCTION unsigned __match_any_sync(unsigned __mask, __T __x)
{
    typedef decltype(+__x) __Promoted;
    __Promoted __value = __x;
    uint64_t __bits = 0;
    memcpy(&__bits, &__value, sizeof __value);
    unsigned __equal = __kg_ballot(true, __mask);
    for (int __i = 0; __i < 8 * (int)sizeof __value; __i++) {
        bool __bit = __bits >> __i & 1;
        __equal &= __kg_ballot(__bit, __mask) ^ (__bit - 1u);
    }
    return __equal;
}

template <class __T> __KG_FUNCTION unsigned __match_all_sync(unsigned __mask, __T __x, int *__holds)
{
    *__holds = __match_any_sync(__mask, __x) == __kg_ballot(true, __mask);
    return *__holds ? __mask : 0;
}

/* ---- Integer reductions ---- */

/* Operands move by shuffles: a float's bits that went through votes would lose their derivative. */
#define __KG_REDUCE(__T, __name, __identity, __combined) \
    __KG_FUNCTION __T __name(unsigned __mask, __T __x) \
    { \
        unsigned __lanes = __kg_ballot(true, __mask); \
        __T __a = __identity; \
        for (int __i = 0; __i < 32; __i++) { \
            __T __b = __shfl_sync(__mask, __x, __i); \
            if (__lanes >> __i & 1) \
                __a = __combined; \
        } \
        return __a; \
    }
__KG_REDUCE(unsigned, __reduce_add_sync, 0, __a + __b)
__KG_REDUCE(unsigned, __reduce_and_sync, ~0u, __a & __b)
__KG_REDUCE(unsigned, __reduce_or_sync, 0, __a | __b)
__KG_REDUCE(unsigned, __reduce_xor_sync, 0, __a ^ __b)
__KG_REDUCE(unsigned, __reduce_max_sync, 0, __a > __b ? __a : __b)
__KG_REDUCE(unsigned, __reduce_min_sync, ~0u, __a < __b ? __a : __b)
__KG_REDUCE(int, __reduce_add_sync, 0, (unsigned)__a + __b)
__KG_REDUCE(int, __reduce_max_sync, -0x7fffffff - 1, __a > __b ? __a : __b)
__KG_REDUCE(int, __reduce_min_sync, 0x7fffffff, __a < __b ? __a : __b)
// clang-format on
