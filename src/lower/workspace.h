/* Passes that give a launch what it needs from the workspace, and note that in its step. */
#ifndef KG_LOWER_WORKSPACE_H
#define KG_LOWER_WORKSPACE_H

#include "plan/plan.h"

/* Turns SAVE, RESTORE and LOG_* into accesses to stacks. A forward step comes before the step that
 * replays it. */
bool kg_lower_stacks(kg_plan *plan, kg_step *step, const kg_target *target);

int64_t kg_stack_words(kg_type type);
/* The most words that one run of `region` saves on the tape, or NULL if there is no bound. */
const kg_quantity *kg_most_saved_words(kg_module *module, const kg_region *region);

/* Lets a backward kernel run its long loops again from checkpoints, instead of saving each trip.
 * Comes before the stacks, and before any pass that reshapes one sweep's loops alone. */
bool kg_lower_checkpoints(kg_step *step, bool is_forced);

/* GPU: moves shared buffers into the workspace until the rest fit the target. */
bool kg_lower_spills(kg_step *step, const kg_target *target);

/* GPU: where each running block needs memory of its own, or the step is to fill the chip once, lets
 * a limited number of blocks loop over the user's. */
bool kg_lower_block_loop(kg_plan *plan, kg_step *step);

/* sm_90: joins adds to neighbouring floats of a shadow. */
bool kg_lower_wide_adds(kg_function *function, const kg_plan *plan);

typedef struct kg_fault_site {
    uint32_t number; /* a hash of the rest, so that printed code depends on nothing else */
    const char *kernel, *text;
    kg_position position;
} kg_fault_site;

typedef KG_VECTOR(kg_fault_site) kg_fault_sites;

/* Gives each FAULT its site and the plan's record, and adds the site to `sites`. */
bool kg_lower_faults(kg_plan *plan, kg_function *function, const char *kernel,
                     kg_fault_sites *sites);

#endif
