/* Which threads agree on a value, among those that compute it in the same trip of every loop
 * around it. A load from an agreed address is agreed too, unless atomics or volatile accesses
 * could race with it. */
#ifndef KG_ANALYSIS_UNIFORMITY_H
#define KG_ANALYSIS_UNIFORMITY_H

#include "ir/ir.h"

/* The widest group that agrees; a larger number is a smaller group. */
typedef enum kg_group { KG_LAUNCH, KG_BLOCK, KG_WARP, KG_THREAD } kg_group;

static inline kg_group kg_narrower_group(kg_group x, kg_group y)
{
    return x > y ? x : y;
}

/* The flag that says that `group` agrees on a value. */
static inline unsigned kg_group_flags(kg_group group)
{
    return group <= KG_BLOCK ? KG_BLOCK_UNIFORM : group == KG_WARP ? KG_WARP_UNIFORM : 0;
}

typedef struct kg_uniformity kg_uniformity;

/* Lives in the module's scratch arena. Values made later count as KG_THREAD, leaves excepted. */
kg_uniformity *kg_analyse_uniformity(const kg_function *function);
kg_group kg_value_group(const kg_uniformity *uniformity, const kg_value *value);
/* The group that takes the same arm of an `if`, or makes the same number of trips of a `loop`. */
kg_group kg_control_group(const kg_uniformity *uniformity, const kg_value *control);
/* The group that is all inside `region` or all outside it. */
kg_group kg_region_group(const kg_uniformity *uniformity, const kg_region *region);

#endif
