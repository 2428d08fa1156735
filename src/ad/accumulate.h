/* How adjoints reach memory. The rules make every add to a shadow an atomic, and every take an
 * exchange. These passes replace them with something cheaper wherever that is shown to be the same.
 */
#ifndef KG_AD_ACCUMULATE_H
#define KG_AD_ACCUMULATE_H

#include "ad/shadows.h"
#include "analysis/ownership.h"
#include "opt/opt.h"

bool kg_is_shadow_add(const kg_value *inst);
/* By buffer id: whether something other than such an add accesses it. */
const bool *kg_find_observed(const kg_function *function);

/* An add on its way out of branches and loops. `amount` is zero where `on` is false. */
typedef struct kg_add {
    kg_buffer *buffer;
    kg_value *offset, *amount, *on;
    const kg_linear *form;
    kg_value *last;       /* the instruction that it must follow */
    bool is_observed;     /* the function does more than add to `buffer` */
    bool is_exported;     /* `offset` is undefined where `on` is false */
    kg_position position; /* of the load that it reverses, or of one of them */
} kg_add;

typedef KG_VECTOR(kg_add) kg_adds;

/* Emits `if (on) add`. */
kg_value *kg_build_add(kg_builder *b, const kg_add *add);

/* In loops, moves the work on an adjoint into the arm of the branch in which it is not zero. */
bool kg_skip_zeros(kg_function *function);

/* Sums in a register all that one thread adds to one address, across branches and trips. */
bool kg_merge_adds(kg_function *function);

/* The same, and then sums across the lanes, or the block, that add to one address. For GPUs. */
bool kg_reduce_adds(kg_function *function);
/* Emits what it can of `adds`, which are due at `b`, and leaves the rest. */
void kg_emit_reductions(kg_indices *indices, kg_builder *b, kg_adds *adds);
/* Emits up to 32 adds of one type, at addresses on which the whole warp at `b` agrees. */
void kg_emit_warp_sums(const kg_indices *indices, kg_builder *b, const kg_add *adds, size_t count);
/* The lane bits that an offset does not depend on, if the warp agrees on every trip; 0 if too few.
 */
unsigned kg_free_lane_bits(kg_indices *indices, const kg_linear *form, bool trips_agree);

/* How many neighbouring lanes are likely to share an address, if several and no rule shows it. */
unsigned kg_crowd_of(kg_indices *indices, const kg_buffer *buffer, const kg_linear *form);
/* Emits those of `adds` whose crowd is long, and leaves the rest. The whole warp must be at `b`. */
enum { KG_LONG_CROWD = KG_WARP_THREADS / 2 };
void kg_emit_crowds(kg_indices *indices, kg_builder *b, kg_adds *adds);

/* Whether a thread that adds at `x` and at `y` may well share an address with a nearby lane. */
bool kg_lanes_may_meet(kg_indices *indices, const kg_buffer *buffer, const kg_linear *x,
                       const kg_linear *y);
/* Rewrites `adds` so that such lanes add once. The whole warp must be at `b`. */
void kg_merge_lanes(kg_indices *indices, kg_builder *b, kg_adds *adds);

/* Keeps a warp's lanes in the same trip of the loops in which they add to the same addresses. */
bool kg_align_loops(kg_function *function);
/* Makes all threads of a warp or block run each of `loops` together, trip by trip. */
void kg_run_in_step(kg_function *function, const kg_indices *indices, const kg_values *loops,
                    kg_group group);
bool kg_moves_with(const kg_linear *form, const kg_value *loop);
bool kg_is_listed(const kg_values *values, const kg_value *value);

/* Puts the shared shadows whose adds one loop sums over the warp in one buffer. For GPUs. */
bool kg_join_shadows(kg_function *function);

/* Where the forward sweep still fills a tile, lets it use the memory of the refilled one. */
bool kg_share_tiles_between_sweeps(kg_function *function);

/* Lets each thread gather the adds to one cell of a shared tile. For GPUs. */
bool kg_turn_tiles(kg_function *function);

/* A loop whose trips could be spread over `parts` times as many blocks, along the grid's z. */
typedef struct kg_split {
    kg_value *loop;
    const kg_quantity *parts;
    kg_map from_loop; /* the values outside the loop that depend on its sums */
} kg_split;

kg_split *kg_find_split(const kg_function *function, const kg_target *target); /* or NULL */
/* Fails, with nothing changed, if global memory takes anything but adds that nothing reads. */
bool kg_apply_split(kg_function *function, const kg_split *split);

/* Runs several trips of an innermost loop as one, with their loads first. For GPUs. */
bool kg_group_trips(kg_function *function);
/* The same before reverse mode, for loops that would save their state in every trip. */
bool kg_group_recurrences(kg_function *function);

/* Uses plain loads and stores on shadow cells that one thread owns, reads seeds where they lie, and
 * finds the shadows that need no start. `function` is the only one that uses the shadows.
 * It finds most if it directly follows kg_merge_adds. */
bool kg_use_ownership(kg_function *function, kg_shadows *shadows, bool keeps_global_adds);

/* Where threads add to cells at fixed steps from their own, lets each thread work out and store all
 * that its cell gets. `function` is the only one that uses the shadows, and reads its seeds in
 * place. */
bool kg_gather_adds(kg_function *function, kg_shadows *shadows);

/* Sums busy adds in shared memory, over a run of the user's blocks. For GPUs. With `always`, tests
 * have it take any small table. */
bool kg_stage_adds(kg_plan *plan, kg_step *step, const kg_target *target, bool always);

/* Whether all blocks add to the same addresses, so that a block that runs several of the user's
 * could hold the sums in registers. */
bool kg_blocks_share_adds(const kg_function *function);

#endif
