/* CUDA's vector types, with its alignments, and dim3. */
#pragma once

// clang-format off
#define __KG_VECTORS(__name, __T) \
    struct __name##1 { __T x; }; \
    struct __align__(2 * sizeof(__T)) __name##2 { __T x, y; }; \
    struct __name##3 { __T x, y, z; }; \
    struct __align__(sizeof(__T) < 8 ? 4 * sizeof(__T) : 16) __name##4 { __T x, y, z, w; }; \
    __KG_FUNCTION __name##1 make_##__name##1(__T __x) { return {__x}; } \
    __KG_FUNCTION __name##2 make_##__name##2(__T __x, __T __y) { return {__x, __y}; } \
    __KG_FUNCTION __name##3 make_##__name##3(__T __x, __T __y, __T __z) \
    { return {__x, __y, __z}; } \
    __KG_FUNCTION __name##4 make_##__name##4(__T __x, __T __y, __T __z, __T __w) \
    { return {__x, __y, __z, __w}; }

__KG_VECTORS(char, signed char)     __KG_VECTORS(uchar, unsigned char)
__KG_VECTORS(short, short)          __KG_VECTORS(ushort, unsigned short)
__KG_VECTORS(int, int)              __KG_VECTORS(uint, unsigned)
__KG_VECTORS(long, long)            __KG_VECTORS(ulong, unsigned long)
__KG_VECTORS(longlong, long long)   __KG_VECTORS(ulonglong, unsigned long long)
__KG_VECTORS(float, float)          __KG_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    __KG_INLINE constexpr dim3(unsigned __x = 1, unsigned __y = 1, unsigned __z = 1)
        : x(__x), y(__y), z(__z) {}
    __KG_INLINE constexpr dim3(uint3 __v) : x(__v.x), y(__v.y), z(__v.z) {}
    __KG_INLINE constexpr operator uint3() const { return {x, y, z}; }
};
// clang-format on
