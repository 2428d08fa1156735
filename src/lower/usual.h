/* Guesses at the tests of indices that nearly all warps answer alike, such as those for the edge of
 * an array, and a short check that the guesses hold for a thread. */
#ifndef KG_LOWER_USUAL_H
#define KG_LOWER_USUAL_H

#include "analysis/linear.h"
#include "plan/plan.h"

/* An i32 that is linear in the indices of the thread and the block, and where it must lie. */
typedef struct kg_window {
    kg_value *index;
    kg_span span;
} kg_window;

/* The answers hold where each index is in its window and each of `others` has its answer. */
typedef struct kg_usual {
    kg_map answers; /* from comparisons, none of which depends on memory, to constants */
    KG_VECTOR(kg_window) windows;
    kg_values others;
} kg_usual;

/* `region` has no branches. */
kg_usual kg_guess_usual_answers(const kg_plan *plan, kg_indices *indices, const kg_region *region);

#endif
