/* What the parts of kg_kernel_diff share. */
#ifndef KG_RUNTIME_DIFF_H
#define KG_RUNTIME_DIFF_H

#include "runtime/runtime.h"

/* The target that files are printed for; NULL is "cuda". */
kg_status kg_find_printed_target(const char *name, kg_target *out, kg_error **error);

/* Fills in a likely grid, unless the launch has one, and the integers and lengths for which
 * `is_given` (by parameter) is false. Under the arena's guard. No result depends on the guess:
 * it only decides which launches the tuned kernels serve. */
void kg_guess_launch(kg_arena *arena, kg_launch *launch, const bool *is_given);
/* Turns a launch into one nearby whose sizes are not multiples of a block, nor of a warp. */
void kg_roughen_launch(kg_arena *arena, kg_launch *launch);

#endif
