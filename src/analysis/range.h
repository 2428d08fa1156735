/* Bounds on integers, from constants, the block shape and the limits of loops. */
#ifndef KG_ANALYSIS_RANGE_H
#define KG_ANALYSIS_RANGE_H

#include "ir/ir.h"

/* Inclusive, with the value read as signed; a bool is 0 or 1. */
typedef struct kg_range {
    int64_t low, high;
} kg_range;

kg_range kg_value_range(const kg_module *module, const kg_value *value);

/* How many low bits of `value` are known to be zero. */
unsigned kg_known_low_zeros(const kg_value *value);

#endif
