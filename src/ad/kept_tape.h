/* Where a nest of loops saves a few words for much work, the user's own launch fills the tape, and
 * the backward kernel need not run those loops again.
 *
 * That tape is for the whole grid, and no larger than the kernel's own buffers. The blocks that
 * overflow it, or that would make a rare save, are left to a second backward kernel, which replays
 * as usual.
 */
#ifndef KG_AD_KEPT_TAPE_H
#define KG_AD_KEPT_TAPE_H

#include "ad/sweep.h"

typedef struct kg_sweep_split {
    kg_region *forward; /* the forward sweep, with the user's stores */
    kg_map in_forward;  /* a value of the backward kernel -> the same there */
    kg_function *quick; /* the backward kernel without its forward loops */
    kg_kept_tape *tape;
} kg_sweep_split;

/* These two go around the first clean-up of the backward kernel. If that may qualify, the first
 * gives its forward sweep the user's stores; the second copies the sweep, and drops them again. */
bool kg_open_sweep_split(const kg_sweep *s);
kg_sweep_split *kg_copy_forward_sweep(const kg_sweep *s);

/* For the finished backward kernel. If this succeeds, `user` fills the tape. */
bool kg_finish_sweep_split(kg_sweep *s, kg_function *user);

#endif
