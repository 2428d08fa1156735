/* What the kernels of a PyTorch extension take from ATen and c10. Host code is never compiled, so
 * tensors and dispatch macros are left out. */
#pragma once

#include "kg_complex.h"
#include "kg_half.h"
#include "kg_tuple.h"

#define TORCH_VERSION_MAJOR 2
#define TORCH_VERSION_MINOR 4
#define TORCH_VERSION_PATCH 0

#define C10_ALWAYS_INLINE __forceinline__
#define C10_UNUSED __attribute__((unused))
#define C10_LIKELY(...) (__VA_ARGS__)
#define C10_UNLIKELY(...) (__VA_ARGS__)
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

/* Unlike CUDA's types, these make a 16-bit float of an integer operand. */
#define __KG_WITH_INTEGER(__H, __sign) \
    template <class __T, class __U, \
              std::enable_if_t<(__is_same(__T, __H) && __is_integral(__U)) || \
                               (__is_integral(__T) && __is_same(__U, __H)), int> = 0> \
    __KG_FUNCTION __H operator __sign(__T __x, __U __y) { return __H(__x) __sign __H(__y); }

/* A type of its own, since files specialise templates for both it and CUDA's. */
#define __KG_TORCH_SHORT(__H, __Base) \
    struct __H : __Base { \
        struct from_bits_t {}; \
        static __KG_CONSTEXPR from_bits_t from_bits() { return {}; } \
        __H() = default; \
        __KG_CONSTEXPR __H(float __x) : __Base(__x) {} \
        template <class __T, __kg_only<__T, __Base> = 0> \
        __KG_CONSTEXPR __H(const __T &__x) : __Base(__x) {} \
        __KG_INLINE __H(unsigned short __bits, from_bits_t) : __Base(__Base##_raw{__bits}) {} \
        __KG_INLINE unsigned short __get() const \
        { return __builtin_bit_cast(unsigned short, __value); } \
        __KG_INLINE void __put(unsigned short __bits) { *this = __H(__bits, from_bits()); } \
        __declspec(property(get = __get, put = __put)) unsigned short x; \
    }; \
    __KG_SHORT_OPERATORS(__H) \
    __KG_WITH_INTEGER(__H, +) __KG_WITH_INTEGER(__H, -) \
    __KG_WITH_INTEGER(__H, *) __KG_WITH_INTEGER(__H, /)
__KG_TORCH_SHORT(Half, __half)
__KG_TORCH_SHORT(BFloat16, __nv_bfloat16)

using std::complex;
template <class __T> constexpr __T pi = M_PI;

namespace cuda::compat {
using ::abs, ::ceil, ::copysign, ::exp, ::floor, ::log, ::log1p, ::max, ::min, ::normcdf, ::pow;
using ::rsqrt, ::sincos, ::sqrt, ::tan, ::tanh;
} // namespace cuda::compat

} // namespace c10

namespace std {
template <> struct __kg_float_limits<c10::Half> : __kg_float_limits<__half> {};
template <> struct __kg_float_limits<c10::BFloat16> : __kg_float_limits<__nv_bfloat16> {};
} // namespace std

namespace at {
using namespace c10;

template <class __T>
using opmath_type =
    std::conditional_t<__is_base_of(__half, __T) || __is_base_of(__nv_bfloat16, __T), float, __T>;
template <class __T, bool __is_cuda>
using acc_type = std::conditional_t<__is_integral(__T), int64_t,
                                    std::conditional_t<!__is_cuda && __is_same(__T, float), double,
                                                       opmath_type<__T>>>;

template <class __T> struct numeric_limits : std::numeric_limits<__T> {
    static __KG_CONSTEXPR __T upper_bound()
    { return __is_integral(__T) ? numeric_limits::max() : numeric_limits::infinity(); }
    static __KG_CONSTEXPR __T lower_bound()
    { return __is_integral(__T) ? numeric_limits::lowest() : __T(-numeric_limits::infinity()); }
};

template <class __T> __KG_CONSTEXPR __T ceil_div(__T __x, __T __y) { return (__x + __y - 1) / __y; }
template <class __T> __KG_CONSTEXPR __T round_up(__T __x, __T __y)
{ return ceil_div(__x, __y) * __y; }

template <class __T> __KG_FUNCTION bool _isnan(__T __x) { return __x != __x; }
template <class __T> __KG_FUNCTION bool _isinf(__T __x) { return ::isinf(double(__x)); }

template <class __T> struct DefaultPtrTraits { typedef __T *PtrType; };
template <class __T> struct RestrictPtrTraits { typedef __T *__restrict__ PtrType; };

/* Indexing drops the first axis, and at the last one gives the element. */
#define __KG_ACCESSOR \
    __KG_INLINE __Index size(int __axis) const { return sizes[__axis]; } \
    __KG_INLINE __Index stride(int __axis) const { return strides[__axis]; } \
    __KG_INLINE __T *data() const { return __self; } \
    __KG_INLINE decltype(auto) operator[](__Index __i) const \
    { \
        if constexpr (__axes == 1) \
            return __self[strides[0] * __i]; \
        else \
            return TensorAccessor<__T, __axes - 1, __Traits, __Index>{__self + strides[0] * __i, \
                                                                      sizes + 1, strides + 1}; \
    }

template <class __T, size_t __axes, template <class> class __Traits = DefaultPtrTraits,
          class __Index = int64_t>
struct TensorAccessor {
    __T *__self;
    const __Index *sizes, *strides;
    __KG_ACCESSOR
};

/* As an argument, the field `__self` goes by the name of the whole. */
template <class __T, size_t __axes, template <class> class __Traits = DefaultPtrTraits,
          class __Index = int64_t>
struct GenericPackedTensorAccessor {
    __T *__self;
    __Index sizes[__axes], strides[__axes];
    __KG_ACCESSOR
};

#define __KG_PACKED(__name, __Default) \
    template <class __T, size_t __axes, template <class> class __Traits = DefaultPtrTraits, \
              class __Index = __Default> \
    using __name = GenericPackedTensorAccessor<__T, __axes, __Traits, __Index>;
__KG_PACKED(PackedTensorAccessor, int64_t)
__KG_PACKED(PackedTensorAccessor32, int32_t) __KG_PACKED(PackedTensorAccessor64, int64_t)

namespace native {
template <class __T, class __Index>
__KG_FUNCTION void fastAtomicAdd(__T *__all, __Index __i, __Index, __T __x, bool)
{ atomicAdd(__all + __i, __x); }
namespace cuda_utils {
template <class __T> __KG_FUNCTION __T WarpReduceSum(__T __x)
{
    for (int __distance = 16; __distance > 0; __distance /= 2)
        __x += __shfl_down_sync(~0u, __x, __distance);
    return __x;
}
/* For a block of whole warps along x. The first thread gets the sum. */
template <class __T> __KG_FUNCTION __T BlockReduceSum(__T __x, __T *__sums)
{
    __x = cuda_utils::WarpReduceSum(__x);
    __syncthreads();
    if (threadIdx.x % 32 == 0) __sums[threadIdx.x / 32] = __x;
    __syncthreads();
    __x = threadIdx.x < blockDim.x / 32 ? __sums[threadIdx.x] : __T(0);
    return threadIdx.x < 32 ? cuda_utils::WarpReduceSum(__x) : __x;
}
} // namespace cuda_utils
namespace memory {
template <class __T, int __n> struct alignas(sizeof(__T) * __n) aligned_vector { __T val[__n]; };
} // namespace memory
} // namespace native

} // namespace at

namespace torch { using namespace at; }

template <class __T> __KG_FUNCTION __T gpuAtomicAdd(__T *__place, std::type_identity_t<__T> __x)
{ return atomicAdd(__place, __x); }
template <class __T>
__KG_FUNCTION void gpuAtomicAddNoReturn(__T *__place, std::type_identity_t<__T> __x)
{ atomicAdd(__place, __x); }

#define __KG_TORCH_SHUFFLE(__name, __shuffle) \
    template <class __T> \
    __KG_FUNCTION __T __name(__T __x, int __lane, int __width = 32, unsigned __mask = ~0u) \
    { return __shuffle(__mask, __x, __lane, __width); }
__KG_TORCH_SHUFFLE(WARP_SHFL, __shfl_sync) __KG_TORCH_SHUFFLE(WARP_SHFL_XOR, __shfl_xor_sync)
__KG_TORCH_SHUFFLE(WARP_SHFL_UP, __shfl_up_sync)
__KG_TORCH_SHUFFLE(WARP_SHFL_DOWN, __shfl_down_sync)
__KG_FUNCTION unsigned ACTIVE_MASK() { return __activemask(); }
__KG_FUNCTION void WARP_SYNC(unsigned __mask = ~0u) { __syncwarp(__mask); }
__KG_FUNCTION unsigned WARP_BALLOT(int __x, unsigned __mask = ~0u)
{ return __ballot_sync(__mask, __x); }
// clang-format on
