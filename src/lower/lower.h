/* Passes that fit a specialised function to a target. Each returns whether it changed anything. */
#ifndef KG_LOWER_LOWER_H
#define KG_LOWER_LOWER_H

#include "ir/builder.h"

/* Puts a fault before each access to a user's buffer (or to a copy, one whose `origin` is a user's
 * buffer and whose role is not shadow) that may be out of bounds or misaligned. */
bool kg_lower_bounds(kg_function *function);

/* GPU: rewrites WARP_REDUCE and BLOCK_REDUCE as shuffles and shared memory. Needs convergence. */
bool kg_lower_reductions(kg_function *function);

/* GPU: gives an `offset` to the shared buffers that do not fit the static limit, and sets
 * `dynamic_bytes`. Needs all shared buffers together to fit the target. */
bool kg_lower_shared_layout(kg_function *function, const kg_target *target);

/* cpu: writes the commonest maths functions as arithmetic, which vectors can do. Kernels that must
 * agree bit for bit need this both or neither. */
bool kg_lower_maths(kg_function *function);

/* cpu: sets `lanes`, which asks kg_lower_threads for vector code. */
bool kg_choose_lanes(kg_function *function, const kg_target *target);

/* cpu: rewrites the function as what one worker does for a whole block: no THREAD_INDEX and no
 * barrier remains, shared and per-thread memory is laid out in the worker's scratch, and
 * `dynamic_bytes` is set. Needs convergence with `warp_group` KG_BLOCK, and kg_lower_faults.
 *
 * With `lanes` above 1 the result runs on that many lanes in step, and is fit only for printing.
 * What does not depend on LANE happens once, not once in each lane; BALLOT and the shuffles act on
 * the lanes; and an `if` whose condition differs between them runs for one lane after another. */
bool kg_lower_threads(kg_function *function);

/* cpu: fills in `worker_sums`, after kg_lower_threads. */
bool kg_plan_worker_sums(kg_function *function);

#endif
