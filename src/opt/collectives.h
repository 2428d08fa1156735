/* What convergence does to single collectives, and the steps that prepare for it. */
#ifndef KG_OPT_COLLECTIVES_H
#define KG_OPT_COLLECTIVES_H

#include "opt/opt.h"

/* Old code relies on a warp running in step. This puts a warp barrier on each side of a volatile
 * access to shared memory. */
bool kg_order_volatile_accesses(kg_function *function);

/* A warp agrees on `index / 32` only if the index is not negative. This makes such divisions
 * unsigned where the launch is small enough to show that. */
bool kg_unsign_warp_numbers(kg_function *function);

/* A barrier opens only when the threads that skip it have returned, so others may read what those
 * stored on their way out. This copies such code to where they leave a branch or a loop. */
bool kg_let_leavers_finish(kg_function *function);

/* Faults where a shuffle reads a lane that is at a shuffle in the other arm, and likewise for warp
 * barriers between arms that share memory. A GPU pairs the two,
 * while converged code would run them one after the other. */
bool kg_watch_paired_shuffles(kg_function *function);

/* Faults where a thread comes to a barrier after missing one. Returns the private flag that
 * kg_predicate_collective sets for that, or NULL if no barrier can be missed. */
kg_buffer *kg_watch_barriers(kg_function *function);

/* Lets all threads run `collective`, with the effect of those where `on` holds. */
void kg_predicate_collective(kg_module *module, kg_value *collective, kg_value *on,
                             kg_buffer *missed);

/* Makes masks full and widths constant. Needs convergence. */
bool kg_widen_masks(kg_function *function);

#endif
