/* Lets one thread do the work of the same lane in several warps of its block. What those warps
 * would each load is then loaded once, and what they add to one address is summed in a register
 * before it is summed over the warp. */
#ifndef KG_AD_JOIN_THREADS_H
#define KG_AD_JOIN_THREADS_H

#include "ad/accumulate.h"

enum { KG_MOST_JOINED = 4 };

/* Thread i of the smaller block stands for those at (i / run * copies + copy) * run + i % run along
 * `axis`, where `run` steps make one warp. */
typedef struct kg_join {
    unsigned copies, axis, run;
} kg_join;

/* For GPUs, after the stacks are lowered. Sets the function's `block`, which the passes that follow
 * must take for the module's. Tests force it wherever it is possible. */
bool kg_join_threads(kg_function *function, const kg_target *target, bool is_forced);

/* thread_copies.c: the rewriting itself. The block collectives from `first_vote` on, by id, only
 * keep threads in step, and come to span one new warp. */
void kg_copy_threads(kg_function *function, kg_join join, uint32_t first_vote);

/* speculate.c: moves the loads from tiles, and the tests of inner branches, out of the branches in
 * a loop's body. No barrier there may order memory. */
bool kg_speculate_trip(kg_indices *indices, kg_value *loop);

#endif
