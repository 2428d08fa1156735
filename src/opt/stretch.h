/* A stretch of one region whose products can be tried as plain multiplies.
 *
 * A plain multiply gives what MULZ gives, or a NaN. A value is *suspect* if it comes from such
 * products through instructions that hand a NaN on, so it too is either right or a NaN. Whatever
 * would swallow a NaN, or has an effect, must wait until the suspects have been tested.
 *
 * A branch that is seldom taken is tried without it in the same way. Its results are suspects too,
 * and its condition is part of the test.
 */
#ifndef KG_OPT_STRETCH_H
#define KG_OPT_STRETCH_H

#include "opt/opt.h"

typedef struct kg_stretch {
    kg_values members; /* the instructions that make suspects, in order; they can be run again */
    kg_values waiting; /* those in between that must move behind the test */
    kg_values outputs; /* the suspects that are used outside the members */
    kg_values tested;  /* enough outputs that if any output is a NaN, one of these is */
} kg_stretch;

typedef struct kg_stretch_finder kg_stretch_finder;

/* Lives in the module's scratch arena, and knows the values that exist now. */
kg_stretch_finder *kg_stretch_finder_create(const kg_function *function);

/* The stretch that starts at `first`; it has no members if that cannot be one. */
kg_stretch kg_find_stretch(kg_stretch_finder *finder, kg_value *first);

/* A MULZ whose bits no replay depends on. */
bool kg_is_loose_product(const kg_value *inst);
/* The arm of an `if` that holds nothing but rare accesses, where the other is harmless; else -1. */
int kg_rare_arm(const kg_value *inst);
bool kg_is_gamble(const kg_value *inst); /* either of those */

#endif
