/* cuRAND's device functions for XORWOW and Philox, with the same states and the same sequences.
 * A draw is made from integers, so it is a constant to the derivative. */
#pragma once

#include "kg_lanes.h"

// clang-format off

/* ---- XORWOW: Marsaglia's xorshift over five words, plus a counter ---- */

#define __KG_SPARE_NORMALS \
    int boxmuller_flag, boxmuller_flag_double; \
    float boxmuller_extra; \
    double boxmuller_extra_double;

typedef struct curandStateXORWOW {
    unsigned d, v[5];
    __KG_SPARE_NORMALS
} curandState, curandState_t, curandStateXORWOW_t;

__KG_FUNCTION unsigned curand(curandState *__s)
{
    unsigned __old = __s->v[0] ^ __s->v[0] >> 2, __last = __s->v[4];
    memmove(__s->v, __s->v + 1, 4 * sizeof(unsigned));
    __s->v[4] = __last ^ __last << 4 ^ __old ^ __old << 1;
    return __s->v[4] + (__s->d += 362437);
}

/* A step is linear over GF(2), so n steps are x^n modulo its characteristic polynomial. */
struct __kg_polynomial {
    uint64_t __low, __middle, __high;
    __KG_INLINE bool __has(int __i) const
    { return (__i < 64 ? __low : __i < 128 ? __middle : __high) >> __i % 64 & 1; }
    __KG_INLINE void __add_if(bool __holds, __kg_polynomial __p)
    {
        uint64_t __mask = -(uint64_t)__holds;
        *this = {__low ^ __p.__low & __mask, __middle ^ __p.__middle & __mask,
                 __high ^ __p.__high & __mask};
    }
    __KG_INLINE __kg_polynomial operator*(__kg_polynomial __p) const
    {
        __kg_polynomial __r = {};
        for (int __i = 159; __i >= 0; __i--) {
            __r = {__r.__low << 1, __r.__middle << 1 | __r.__low >> 63,
                   __r.__high << 1 | __r.__middle >> 63};
            __r.__add_if(__r.__has(160), {0x861003000060001, 0xf3c003500062121, 0x100000f0e});
            __r.__add_if(__has(__i), __p);
        }
        return __r;
    }
};

/* Takes the steps that `__stride` stands for, `__n` times. Leaves the counter. */
__KG_FUNCTION void __kg_leap(curandState *__s, __kg_polynomial __stride, uint64_t __n)
{
    __kg_polynomial __all = {1};
    for (int __i = 0; __i < 64 && __n >> __i; __i++, __stride = __stride * __stride)
        if (__n >> __i & 1)
            __all = __all * __stride;
    curandState __walker = *__s;
    memset(__s->v, 0, sizeof __s->v);
    for (int __i = 0; __i < (__n ? 160 : 1); __i++, curand(&__walker))
        __kg_each<5>([&](int __k) { __s->v[__k] ^= __walker.v[__k] * __all.__has(__i); });
}

__KG_FUNCTION void skipahead(uint64_t __n, curandState *__s)
{
    __kg_leap(__s, {2}, __n);
    __s->d += 362437 * (unsigned)__n;
}

/* Sequences lie 2^67 steps apart. */
__KG_FUNCTION void skipahead_sequence(uint64_t __n, curandState *__s)
{ __kg_leap(__s, {0x77bbc24826294934, 0x930052d41a87dad0, 0x947e6dd2}, __n); }

__KG_FUNCTION curandState __kg_seeded(uint64_t __seed, curandState *)
{
    unsigned __a = 1099087573u * ((unsigned)__seed ^ 0xaad26b49);
    unsigned __b = 2591861531u * ((unsigned)(__seed >> 32) ^ 0xf7dcefdd);
    return {6615241 + __a + __b,
            {123456789 + __a, 362436069 ^ __a, 521288629 + __b, 88675123 ^ __b, 5783321 + __a}};
}

/* ---- Philox: four words at a time, from ten rounds over a counter and a key ---- */

typedef struct curandStatePhilox4_32_10 {
    uint4 ctr, output;
    uint2 key;
    unsigned STATE; /* the next word of the output */
    __KG_SPARE_NORMALS
} curandStatePhilox4_32_10_t, __kg_philox;

__KG_FUNCTION void __kg_count(__kg_philox *__s, uint64_t __low, uint64_t __high)
{
    uint64_t __sum = __kg_pair(__s->ctr.x, __s->ctr.y) + __low;
    __high += __kg_pair(__s->ctr.z, __s->ctr.w) + (__sum < __low);
    uint4 __c = __s->ctr = make_uint4(__sum, __sum >> 32, __high, __high >> 32);
    __kg_each<10>([&](unsigned __round) {
        uint64_t __p = __c.x * 0xD2511F53ul, __q = __c.z * 0xCD9E8D57ul;
        __c = make_uint4(__q >> 32 ^ __c.y ^ __s->key.x + __round * 0x9E3779B9, __q,
                         __p >> 32 ^ __c.w ^ __s->key.y + __round * 0xBB67AE85, __p);
    });
    __s->output = __c;
}

__KG_FUNCTION void skipahead(uint64_t __n, __kg_philox *__s)
{
    unsigned __words = __s->STATE + __n % 4;
    __s->STATE = __words % 4;
    __kg_count(__s, __n / 4 + __words / 4, 0);
}

__KG_FUNCTION void skipahead_sequence(uint64_t __n, __kg_philox *__s) { __kg_count(__s, 0, __n); }

__KG_FUNCTION __kg_philox __kg_seeded(uint64_t __seed, __kg_philox *)
{ return {{}, {}, make_uint2(__seed, __seed >> 32)}; }

__KG_FUNCTION unsigned curand(__kg_philox *__s)
{
    uint4 __o = __s->output;
    unsigned __i = __s->STATE++;
    if (__i == 3)
        skipahead(0, __s);
    return __i == 0 ? __o.x : __i == 1 ? __o.y : __i == 2 ? __o.z : __o.w;
}

__KG_FUNCTION uint4 curand4(__kg_philox *__s)
{ return {curand(__s), curand(__s), curand(__s), curand(__s)}; }

/* ---- Both generators, and the distributions ---- */

#define __KG_DRAW template <class __State> __KG_FUNCTION

__KG_DRAW void curand_init(uint64_t __seed, uint64_t __sequence, uint64_t __offset, __State *__s)
{
    __State __fresh = __kg_seeded(__seed, __s);
    skipahead_sequence(__sequence, &__fresh);
    skipahead(__offset, &__fresh);
    *__s = __fresh;
}

/* In (0, 1]. */
__KG_DRAW float curand_uniform(__State *__s) { return curand(__s) * 0x1p-32f + 0x1p-33f; }
__KG_DRAW double __kg_fine_uniform(__State *__s)
{
    uint64_t __low = curand(__s), __high = curand(__s);
    return (__low ^ __high << 21) * 0x1p-53 + 0x1p-54;
}
__KG_FUNCTION double curand_uniform_double(curandState *__s) { return __kg_fine_uniform(__s); }
__KG_FUNCTION double curand_uniform_double(__kg_philox *__s)
{ return curand(__s) * 0x1p-32 + 0x1p-32; }
__KG_FUNCTION float4 curand_uniform4(__kg_philox *__s)
{ return {curand_uniform(__s), curand_uniform(__s), curand_uniform(__s), curand_uniform(__s)}; }

/* By the Box-Muller transform. */
__KG_DRAW float2 curand_normal2(__State *__s)
{
    constexpr float __step = 0x1p-32f * 6.2831855f;
    float __length = sqrtf(-2 * logf(curand_uniform(__s)));
    float __angle = curand(__s) * __step + __step / 2;
    return {__length * __sinf(__angle), __length * __cosf(__angle)};
}
__KG_DRAW double2 curand_normal2_double(__State *__s)
{
    double __length = sqrt(-2 * log(__kg_fine_uniform(__s)));
    double __half_turns = 2 * __kg_fine_uniform(__s);
    return {__length * sinpi(__half_turns), __length * cospi(__half_turns)};
}
__KG_FUNCTION float4 curand_normal4(__kg_philox *__s)
{
    float2 __first = curand_normal2(__s), __second = curand_normal2(__s);
    return {__first.x, __first.y, __second.x, __second.y};
}

/* The second of a pair waits in the state. */
#define __KG_NORMAL(__T, __suffix) \
    __KG_DRAW __T curand_normal##__suffix(__State *__s) \
    { \
        __s->boxmuller_flag##__suffix = __s->boxmuller_flag##__suffix != 1; \
        if (!__s->boxmuller_flag##__suffix) \
            return __s->boxmuller_extra##__suffix; \
        __T##2 __both = curand_normal2##__suffix(__s); \
        __s->boxmuller_extra##__suffix = __both.y; \
        return __both.x; \
    }
__KG_NORMAL(float, ) __KG_NORMAL(double, _double)
    // clang-format on
