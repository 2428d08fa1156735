/* What the kernels of a PyTorch extension take from ATen and c10. Host code is never compiled, so
 * tensors and dispatch macros are left out. */
#pragma once

#include "kg_half.h"
#include "kg_std.h"

#define C10_HOST __host__
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_RESTRICT __restrict__
#define C10_WARP_SIZE 32
#define C10_LAUNCH_BOUNDS_1(...)
#define C10_LAUNCH_BOUNDS_2(...)
#define CUDA_KERNEL_ASSERT assert
#define CUDA_KERNEL_LOOP_TYPE(__i, __n, __Index)                                                   \
    int64_t __kg_item = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;                            \
    for (__Index __i = __kg_item; __kg_item < (__n);                                               \
         __kg_item += blockDim.x * gridDim.x, __i = __kg_item)
#define CUDA_KERNEL_LOOP(__i, __n) CUDA_KERNEL_LOOP_TYPE(__i, __n, int)

// clang-format off
namespace c10 {
typedef __half Half;
typedef __nv_bfloat16 BFloat16;
} // namespace c10

namespace std {
#define __KG_SHORT_LIMITS(__H, __min, __max, __epsilon) \
    template <> struct __kg_float_limits<__H> { \
        static __KG_CONSTEXPR __H min() { return __min; } \
        static __KG_CONSTEXPR __H max() { return __max; } \
        static __KG_CONSTEXPR __H lowest() { return -__max; } \
        static __KG_CONSTEXPR __H epsilon() { return __epsilon; } \
        static __KG_CONSTEXPR __H infinity() { return INFINITY; } \
        static __KG_CONSTEXPR __H quiet_NaN() { return NAN; } \
    };
__KG_SHORT_LIMITS(__half, 0x1p-14f, 0x1.ffcp15f, 0x1p-10f)
__KG_SHORT_LIMITS(__nv_bfloat16, 0x1p-126f, 0x1.fep127f, 0x1p-7f)
} // namespace std

namespace at {
using namespace c10;

template <class __T> using opmath_type = std::conditional_t<__is_class(__T), float, __T>;
template <class __T, bool __is_cuda>
using acc_type = std::conditional_t<__is_integral(__T), int64_t,
                                    std::conditional_t<!__is_cuda && __is_same(__T, float), double,
                                                       opmath_type<__T>>>;

template <class __T> struct DefaultPtrTraits { typedef __T *PtrType; };
template <class __T> struct RestrictPtrTraits { typedef __T *__restrict__ PtrType; };

/* Indexing drops the first axis, and at the last one gives the element. */
#define __KG_ACCESSOR \
    __KG_INLINE __Index size(int __axis) const { return sizes[__axis]; } \
    __KG_INLINE __Index stride(int __axis) const { return strides[__axis]; } \
    __KG_INLINE __T *data() const { return pointer; } \
    __KG_INLINE decltype(auto) operator[](__Index __i) const \
    { \
        if constexpr (__axes == 1) \
            return pointer[strides[0] * __i]; \
        else \
            return TensorAccessor<__T, __axes - 1, __Traits, __Index>{pointer + strides[0] * __i, \
                                                                      sizes + 1, strides + 1}; \
    }

template <class __T, size_t __axes, template <class> class __Traits = DefaultPtrTraits,
          class __Index = int64_t>
struct TensorAccessor {
    __T *pointer;
    const __Index *sizes, *strides;
    __KG_ACCESSOR
};

template <class __T, size_t __axes, template <class> class __Traits = DefaultPtrTraits,
          class __Index = int64_t>
struct GenericPackedTensorAccessor {
    __T *pointer;
    __Index sizes[__axes], strides[__axes];
    __KG_ACCESSOR
};

#define __KG_PACKED(__name, __Default) \
    template <class __T, size_t __axes, template <class> class __Traits = DefaultPtrTraits, \
              class __Index = __Default> \
    using __name = GenericPackedTensorAccessor<__T, __axes, __Traits, __Index>;
__KG_PACKED(PackedTensorAccessor, int64_t)
__KG_PACKED(PackedTensorAccessor32, int32_t) __KG_PACKED(PackedTensorAccessor64, int64_t)

} // namespace at

namespace torch { using namespace at; }

template <class __T> __KG_FUNCTION __T gpuAtomicAdd(__T *__place, std::type_identity_t<__T> __x)
{ return atomicAdd(__place, __x); }
template <class __T>
__KG_FUNCTION void gpuAtomicAddNoReturn(__T *__place, std::type_identity_t<__T> __x)
{ atomicAdd(__place, __x); }
// clang-format on
