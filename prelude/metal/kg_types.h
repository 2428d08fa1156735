/* Metal's scalar and vector types, their limits, and the types that kerngrad lacks. */
#pragma once

#include "../kg_limits.h"
#include "../vector/vector.h"

// clang-format off
typedef __bf16 bfloat;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t, ptrdiff_t, intptr_t;
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t, uintptr_t;

namespace metal {
template <class T, int N> using vec = __kg::vector<T, N>;
template <class T, int N> using packed_vec = __kg::vector<T, N, true>;
typedef decltype(nullptr) nullptr_t;
using ::half, ::bfloat, ::uchar, ::ushort, ::uint, ::ulong, ::size_t, ::ptrdiff_t;
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
}

#define __KG_VECTOR(T, N) \
    typedef metal::vec<T, N> T##N, vector_##T##N, simd_##T##N; \
    typedef metal::packed_vec<T, N> packed_##T##N; \
    namespace metal { using ::T##N, ::packed_##T##N; }
#define __KG_VECTORS(T) __KG_VECTOR(T, 2) __KG_VECTOR(T, 3) __KG_VECTOR(T, 4)
__KG_VECTORS(bool) __KG_VECTORS(char) __KG_VECTORS(uchar) __KG_VECTORS(short) __KG_VECTORS(ushort)
__KG_VECTORS(int) __KG_VECTORS(uint) __KG_VECTORS(long) __KG_VECTORS(ulong) __KG_VECTORS(half)
__KG_VECTORS(bfloat) __KG_VECTORS(float)
namespace simd = metal;

template <class To, class From> constexpr To as_type(From from)
{
    static_assert(sizeof(To) == sizeof(From), "as_type needs two types of one size; convert first");
    return __builtin_bit_cast(To, from);
}
namespace metal { using ::as_type; }

constexpr bfloat operator""_bf(long double x) { return bfloat(x); }

#define __KG_ABSENT(why) __attribute__((unavailable(why)))
typedef float __kg_double __KG_ABSENT("Metal has no double; use float");

namespace metal {
enum class access { sample, read, write, read_write };
#define __KG_NO_TEXTURE \
    __KG_ABSENT("textures are not supported; pass the data as a buffer, and interpolate in " \
                "the kernel")
#define __KG_TEXTURE(name) template <class, access = access::sample> struct __KG_NO_TEXTURE name {};
__KG_TEXTURE(texture1d) __KG_TEXTURE(texture1d_array) __KG_TEXTURE(texture2d)
__KG_TEXTURE(texture2d_array) __KG_TEXTURE(texture2d_ms) __KG_TEXTURE(texture3d)
__KG_TEXTURE(texturecube) __KG_TEXTURE(texturecube_array) __KG_TEXTURE(texture_buffer)
__KG_TEXTURE(depth2d) __KG_TEXTURE(depth2d_array) __KG_TEXTURE(depthcube)
struct __KG_NO_TEXTURE sampler {};
} // namespace metal

#define NULL __null
#define assert(...) ((void)0)

#define HUGE_VALH (half(INFINITY))
#define MAXHALF (half(65504))
#define HALF_MAX MAXHALF
#define HALF_MIN (half(0x1p-14f))
#define HALF_EPSILON (half(0x1p-10f))

#define M_E_F 2.71828182845904523536f
#define M_LOG2E_F 1.44269504088896340736f
#define M_LOG10E_F 0.43429448190325182765f
#define M_LN2_F 0.69314718055994530942f
#define M_LN10_F 2.30258509299404568402f
#define M_PI_F 3.14159265358979323846f
#define M_PI_2_F 1.57079632679489661923f
#define M_PI_4_F 0.78539816339744830962f
#define M_1_PI_F 0.31830988618379067154f
#define M_2_PI_F 0.63661977236758134308f
#define M_2_SQRTPI_F 1.12837916709551257390f
#define M_SQRT2_F 1.41421356237309504880f
#define M_SQRT1_2_F 0.70710678118654752440f
#define M_E_H (half(M_E_F))
#define M_LOG2E_H (half(M_LOG2E_F))
#define M_LOG10E_H (half(M_LOG10E_F))
#define M_LN2_H (half(M_LN2_F))
#define M_LN10_H (half(M_LN10_F))
#define M_PI_H (half(M_PI_F))
#define M_PI_2_H (half(M_PI_2_F))
#define M_PI_4_H (half(M_PI_4_F))
#define M_1_PI_H (half(M_1_PI_F))
#define M_2_PI_H (half(M_2_PI_F))
#define M_2_SQRTPI_H (half(M_2_SQRTPI_F))
#define M_SQRT2_H (half(M_SQRT2_F))
#define M_SQRT1_2_H (half(M_SQRT1_2_F))
// clang-format on
