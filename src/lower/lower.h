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

/* cpu: rewrites the function as what one worker does for a whole block: no THREAD_INDEX and no
 * collective remains, shared and per-thread memory is laid out in the worker's scratch, and
 * `dynamic_bytes` is set. Needs convergence with `warp_group` KG_BLOCK, and kg_lower_faults. */
bool kg_lower_threads(kg_function *function);

#endif
