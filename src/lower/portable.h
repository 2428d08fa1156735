/* Passes that fit a function to OpenCL C and Metal. For other targets they change nothing. */
#ifndef KG_LOWER_PORTABLE_H
#define KG_LOWER_PORTABLE_H

#include "plan/plan.h"

/* Leaves no collective but BARRIER and, where the target has warps, WARP_BARRIER, BALLOT and
 * full-width shuffles of 32 bits. Needs convergence. It adds shared buffers, so spills follow it.
 */
bool kg_lower_collectives(kg_function *function, const kg_target *target);

/* Where the target has no 64-bit atomics, does them on halves, or refuses them. */
bool kg_lower_wide_atomics(const kg_step *step, const kg_target *target);

/* For a target that wants it, rewrites the function as one loop round one barrier. No optimisation
 * may follow. */
bool kg_lower_to_one_barrier(kg_function *function, const kg_target *target);

#endif
