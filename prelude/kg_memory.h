/* Atomics, fences, and the loads and stores with cache hints, which are plain ones here.
 * An atomic of any scope is treated as one for the whole device. */
#pragma once

// clang-format off
#define __KG_SCOPES(__define, __name, ...) \
    __define(__name, __VA_ARGS__) __define(__name##_block, __VA_ARGS__) \
    __define(__name##_system, __VA_ARGS__)

/* A primitive takes `__Bits`, so that signed and unsigned types can share it. */
#define __KG_ATOMIC_AS(__name, __T, __primitive, __sign) \
    __KG_FUNCTION __T __name(__T *__place, __T __x) { return __primitive(__place, __sign __x); }
#define __KG_ATOMIC(__name, __T, __combiner, __type, __Bits) \
    __KG_PRIMITIVE __Bits __kg_atomic_##__combiner##_##__type(void *, __Bits); \
    __KG_SCOPES(__KG_ATOMIC_AS, __name, __T, __kg_atomic_##__combiner##_##__type, )
#define __KG_INTEGER_ATOMIC(__name, __signed, __unsigned) \
    __KG_ATOMIC(__name, int, __signed, i32, int) \
    __KG_ATOMIC(__name, unsigned, __unsigned, i32, int) \
    __KG_ATOMIC(__name, unsigned long long, __unsigned, i64, long long)

__KG_INTEGER_ATOMIC(atomicAdd, add, add) __KG_INTEGER_ATOMIC(atomicExch, exchange, exchange)
__KG_INTEGER_ATOMIC(atomicMin, smin, umin) __KG_INTEGER_ATOMIC(atomicMax, smax, umax)
__KG_INTEGER_ATOMIC(atomicAnd, and, and) __KG_INTEGER_ATOMIC(atomicOr, or, or)
__KG_INTEGER_ATOMIC(atomicXor, xor, xor)
__KG_ATOMIC(atomicMin, long long, smin, i64, long long)
__KG_ATOMIC(atomicMax, long long, smax, i64, long long)
__KG_ATOMIC(atomicAnd, long long, and, i64, long long)
__KG_ATOMIC(atomicOr, long long, or, i64, long long)
__KG_ATOMIC(atomicXor, long long, xor, i64, long long)
__KG_ATOMIC(atomicInc, unsigned, increment, i32, int)
__KG_ATOMIC(atomicDec, unsigned, decrement, i32, int)
__KG_ATOMIC(atomicAdd, float, add, f32, float) __KG_ATOMIC(atomicExch, float, exchange, f32, float)
__KG_SCOPES(__KG_ATOMIC_AS, atomicSub, int, __kg_atomic_add_i32, 0u -)
__KG_SCOPES(__KG_ATOMIC_AS, atomicSub, unsigned, __kg_atomic_add_i32, 0u -)

/* A template, so that the version that many files define for old GPUs may stand beside it. */
__KG_PRIMITIVE double __kg_atomic_add_f64(void *, double);
#define __KG_DOUBLE_ADD(__name, ...) \
    template <class = void> __KG_ATOMIC_AS(__name, double, __kg_atomic_add_f64, )
__KG_SCOPES(__KG_DOUBLE_ADD, atomicAdd, )

#define __KG_VECTOR_ADD(__name, ...) \
    template <class = void> __KG_FUNCTION float2 __name(float2 *__p, float2 __v) \
    { return {atomicAdd(&__p->x, __v.x), atomicAdd(&__p->y, __v.y)}; } \
    template <class = void> __KG_FUNCTION float4 __name(float4 *__p, float4 __v) \
    { \
        return {atomicAdd(&__p->x, __v.x), atomicAdd(&__p->y, __v.y), \
                atomicAdd(&__p->z, __v.z), atomicAdd(&__p->w, __v.w)}; \
    }
__KG_SCOPES(__KG_VECTOR_ADD, atomicAdd, )

__KG_PRIMITIVE short __kg_compare_swap_i16(void *, short, short);
__KG_PRIMITIVE int __kg_compare_swap_i32(void *, int, int);
__KG_PRIMITIVE long long __kg_compare_swap_i64(void *, long long, long long);
#define __KG_COMPARE_SWAP(__name, __T, __type) \
    __KG_FUNCTION __T __name(__T *__place, __T __expected, __T __desired) \
    { return __kg_compare_swap_##__type(__place, __expected, __desired); }
__KG_SCOPES(__KG_COMPARE_SWAP, atomicCAS, unsigned short, i16)
__KG_SCOPES(__KG_COMPARE_SWAP, atomicCAS, int, i32)
__KG_SCOPES(__KG_COMPARE_SWAP, atomicCAS, unsigned, i32)
__KG_SCOPES(__KG_COMPARE_SWAP, atomicCAS, unsigned long long, i64)

__KG_PRIMITIVE void __kg_fence(int __scope); /* a kg_fence_scope */
__KG_FUNCTION void __threadfence_block() { __kg_fence(0); }
__KG_FUNCTION void __threadfence() { __kg_fence(1); }
__KG_FUNCTION void __threadfence_system() { __kg_fence(1); }

/* Room for a __shared__ variable whose constructor must not run; the importer puts it in. */
template <class __T> union __kg_unconstructed {
    __T __value;
    __device__ __kg_unconstructed() {}
    __device__ ~__kg_unconstructed() {}
};

__KG_FUNCTION size_t __cvta_generic_to_shared(const void *__place) { return (size_t)__place; }
__KG_FUNCTION size_t __cvta_generic_to_global(const void *__place) { return (size_t)__place; }
__KG_FUNCTION void *__cvta_shared_to_generic(size_t __address) { return (void *)__address; }
__KG_FUNCTION void *__cvta_global_to_generic(size_t __address) { return (void *)__address; }

template <class __T> struct __kg_same { typedef __T __type; };
#define __KG_LOAD(__name) \
    template <class __T> __KG_FUNCTION __T __name(const __T *__place) { return *__place; }
#define __KG_STORE(__name) \
    template <class __T> \
    __KG_FUNCTION void __name(__T *__place, typename __kg_same<__T>::__type __x) { *__place = __x; }
__KG_LOAD(__ldg) __KG_LOAD(__ldca) __KG_LOAD(__ldcg) __KG_LOAD(__ldcs) __KG_LOAD(__ldlu)
__KG_LOAD(__ldcv)
__KG_STORE(__stwb) __KG_STORE(__stcg) __KG_STORE(__stcs) __KG_STORE(__stwt)
