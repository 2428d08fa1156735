/* Arithmetic on integers that C lacks. */
#ifndef KG_BASE_INTEGERS_H
#define KG_BASE_INTEGERS_H

#include <stdint.h>
#include <stdlib.h>

/* For x >= 0 and y > 0. */
static inline int64_t kg_divide_up(int64_t x, int64_t y)
{
    return (x + y - 1) / y;
}

static inline int64_t kg_divide_down(int64_t x, int64_t y)
{
    return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

/* The greatest one, which is 0 only of two zeros. */
static inline int64_t kg_common_divisor(int64_t x, int64_t y)
{
    return y == 0 ? llabs(x) : kg_common_divisor(y, x % y);
}

#endif
