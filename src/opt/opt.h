/* Passes that keep a function's meaning. Each returns whether it changed anything. */
#ifndef KG_OPT_OPT_H
#define KG_OPT_OPT_H

#include "analysis/uniformity.h"
#include "ir/builder.h"

/* The result of a pure op other than a maths function, from the bits of constant operands of type
 * `operand_type` (for SELECT, that of its arms). False where it is not safely known. */
bool kg_evaluate(kg_op op, kg_type type, kg_type operand_type, const uint64_t *operands,
                 uint64_t *result);

/* Moves a pure computation in front of `control`, if all that it needs is outside. */
bool kg_make_available(kg_value *value, kg_value *control);
/* Moves a value there, with all that it needs, unchecked. */
void kg_move_in_front(kg_value *value, kg_value *control);

/* Folds constants and identities, shares repeated values, and prunes branches and loops. */
bool kg_simplify(kg_function *function);
bool kg_remove_dead_code(kg_function *function);
/* Moves what does not change out of loops. */
bool kg_hoist(kg_function *function);
/* Rewrites counters in terms of the trip, and tests of them as the loop's limit. */
bool kg_count_loops(kg_function *function);
/* Says so in a loop's limit where the code around it shows that the limit is not negative. */
bool kg_bound_limits(kg_function *function);
/* Spells out STRIPS and UTRIPS, which no target has. */
bool kg_expand_trips(kg_function *function);
bool kg_unroll(kg_function *function);
/* Tests a loop's variables at the end of a trip, where the next trip would only have left. */
bool kg_rotate_loops(kg_function *function);
/* Unrolls the loops that stride over a row, to the length that this launch needs. */
bool kg_unroll_rows(kg_function *function);
/* Makes a shared buffer private where no cell of it is seen by two threads. */
bool kg_privatise_shared(kg_function *function);
/* Pads or transposes a refilled tile to suit the loops that read it. For GPUs. */
bool kg_lay_out_tiles(kg_function *function);
/* Turns private buffers that are accessed at constant offsets alone into values. */
bool kg_promote_private(kg_function *function);
/* Makes bools of the bytes that only ever hold one. */
bool kg_narrow_flags(kg_function *function);
/* Makes one `if` of nested ones that only add a condition, as `a && b` and `a || b` do. */
bool kg_join_branches(kg_function *function);
bool kg_join_branches_in(kg_module *module, kg_region *region); /* such as a loop's body */
/* Fuses multiply-adds, then marks all float arithmetic exact so that a replay repeats its bits. */
bool kg_fuse_multiply_adds(kg_function *function);
/* Lets the powers of two in a loop's derivatives cancel. The user's arithmetic must be exact. */
bool kg_gather_constant_factors(kg_function *function);
/* Removes barriers that order nothing. Needs convergence. */
bool kg_prune_barriers(kg_function *function);
/* Simplifies and removes dead code until nothing changes. */
bool kg_clean_up(kg_function *function);

/* Replaces compare-and-swap loops that add, multiply, or take a minimum or maximum by one ATOMIC.
 */
bool kg_recognise_swap_loops(kg_function *function);

/* Replaces spelled-out sums, minima and maxima over a warp or a block by WARP_REDUCE and
 * BLOCK_REDUCE, which may add in another order. Needs convergence. */
bool kg_recognise_reductions(kg_function *function);

/* Makes MULZ a plain multiply where that is the same, or where it pays to try that and repeat on a
 * NaN. Needs convergence. The second, for tests, tries whether or not it pays. */
bool kg_make_products_plain(kg_function *function);
bool kg_make_all_products_plain(kg_function *function);

/* Makes every `if` and `loop` that holds a collective uniform over the collective's group, and all
 * masks full. With `warp_group` KG_BLOCK, warp collectives are converged over the whole block. */
bool kg_converge(kg_function *function, kg_group warp_group);
/* The same for the collectives over `group` that a pass has added to converged code. */
bool kg_converge_again(kg_function *function, kg_group group);

#endif
