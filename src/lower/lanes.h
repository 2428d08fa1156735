/* Running the threads of a sweep as the lanes of a cpu's vectors. */
#ifndef KG_LOWER_LANES_H
#define KG_LOWER_LANES_H

#include "ir/builder.h"

/* Whether threads may wait for one another through memory, so that each must keep its own order. */
bool kg_may_hold_locks(const kg_function *function);

/* Takes code in which each lane is a thread of its own to the form that lower.h describes. */
void kg_fit_to_lanes(kg_function *function);

/* All lanes' values combined into one that does not vary. */
kg_value *kg_build_lane_total(kg_builder *b, uint32_t lanes, kg_combiner combiner, kg_value *value);

/* ---- What the parts of kg_fit_to_lanes share ---- */

typedef struct kg_fitter {
    kg_module *module;
    uint32_t lanes;
    kg_value *lane, *exists;   /* that is true, and yet counts as varying */
    const bool *needs_atomics; /* by buffer: locks will not do for its updates */
    uint32_t analysed;         /* values from this id on are new, and vary */
    const bool *varies;
    const uint32_t *uses;
    kg_map lines, copies;
    kg_value *latest_turns, *latest_mask; /* see kg_take_turns */
} kg_fitter;

/* The lanes that run some code, of which there is always one at least. NULLs stand for all. */
typedef struct kg_mask {
    kg_value *on;
    kg_value *is_full;
} kg_mask;

/* An integer that is `first + lane * step` where `holds` does; NULL is always. */
typedef struct kg_line {
    kg_value *first, *holds;
    int64_t step;
} kg_line;

bool kg_varies(const kg_fitter *f, const kg_value *value);
kg_value *kg_build_both(kg_builder *b, kg_value *x, kg_value *y); /* NULL is true */
kg_value *kg_build_any_lane(kg_builder *b, kg_value *condition);
kg_value *kg_build_all_lanes(const kg_fitter *f, kg_builder *b, kg_value *condition);

/* Builds the line of a pure instruction beside it, if it has one. */
void kg_note_line(kg_fitter *f, kg_value *inst);
kg_line kg_line_of(const kg_fitter *f, kg_value *value); /* `first` is NULL if there is none */

/* Replaces `first` and `last`, which are neighbours or the same, by a copy for one lane after
 * another. That joins the latest such code if it is near. */
void kg_take_turns(kg_fitter *f, kg_value *first, kg_value *last, kg_mask mask);
/* Fits an access, and the check of its bounds that precedes it, if that is not NULL. */
void kg_fit_access(kg_fitter *f, kg_value *check, kg_value *access, kg_mask mask);
/* Fits an `if` that reports a fault. */
void kg_fit_check(kg_fitter *f, kg_value *check, kg_mask mask);
/* Whether `inst` is an `if` that only reports a fault; whether that is `access` out of bounds. */
bool kg_is_check(const kg_value *inst);
bool kg_checks_bounds_of(const kg_value *check, const kg_value *access);

/* Rewrites a minimum, a sign and the like as comparisons and selections, which vectors have. */
void kg_spell_out_choices(kg_function *function);

#endif
