/* Sums over a block's warps what each of them adds to the same cells of a gradient. For GPUs. */
#ifndef KG_AD_SUM_WARPS_H
#define KG_AD_SUM_WARPS_H

#include "ir/builder.h"

/* It follows kg_reduce_adds, which brings such adds out of branches and loops. */
bool kg_sum_across_warps(kg_function *function, const kg_target *target);
bool kg_is_sum_of_warps(const kg_value *amount); /* one that it has made */

#endif
