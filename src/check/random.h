/* Random bits that need no state, so that any element's can be had alone. */
#ifndef KG_CHECK_RANDOM_H
#define KG_CHECK_RANDOM_H

#include <stdint.h>

/* Two rounds of multiplying by an odd constant and folding the high half down. */
static inline uint64_t kg_random_bits(uint64_t stream, uint64_t index)
{
    const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t bits = (index + 1 + (stream + 1) * golden_ratio) * golden_ratio;
    bits = (bits ^ bits >> 32) * golden_ratio;
    return bits ^ bits >> 32;
}

/* Between 1/2 and 1 in size, of either sign, and exact in every floating-point type. */
static inline double kg_random_weight(uint64_t stream, uint64_t index)
{
    uint64_t bits = kg_random_bits(stream, index);
    int size = 64 + (int)(bits % 64), sign = 1 - 2 * (int)(bits >> 63);
    return sign * size * 0x1p-7;
}

#endif
