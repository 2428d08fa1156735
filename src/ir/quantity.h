/* Quantities: integers that the host works out from a launch's scalars, grid and buffer sizes.
 *
 * Each also has a sample, its value for the launch that is being compiled. A pass may decide by
 * comparing samples, through kg_at_most. The comparison is then kept as a guard, and the compiled
 * code serves exactly the launches that give the same answers. Arithmetic saturates.
 */
#ifndef KG_IR_QUANTITY_H
#define KG_IR_QUANTITY_H

#include "ir/ir.h"

typedef enum kg_quantity_kind {
    KG_NUMBER,
    KG_SCALAR_VALUE, /* an integer scalar, read as signed */
    KG_GRID_BLOCKS,  /* along one axis */
    KG_BUFFER_BYTES, /* of a buffer that the user passes */
    KG_SUM,
    KG_DIFFERENCE,
    KG_PRODUCT,
    KG_QUOTIENT, /* rounded down; zero unless the divisor is positive */
    KG_SMALLER,
    KG_LARGER,
    KG_AT_MOST /* 1 or 0 */
} kg_quantity_kind;

/* Equal expressions are one object. */
typedef struct kg_quantity {
    kg_quantity_kind kind;
    int64_t imm; /* the number, or which scalar, axis or buffer */
    const struct kg_quantity *x, *y;
    int64_t sample;
    uint32_t index;
    bool is_guard;
    bool is_relied_on; /* a guard without which the code would be wrong, not just slow */
    struct kg_quantity *next_in_bucket;
} kg_quantity;

typedef struct kg_launch_facts {
    const uint64_t *scalars; /* bits, by index in the module */
    const uint64_t *sizes;   /* by buffer id */
    uint32_t grid[3];
} kg_launch_facts;

typedef struct kg_quantities {
    const kg_module *module;
    kg_launch_facts sample;
    const kg_quantity *const *grid;  /* of the step that is being lowered: see kg_step */
    KG_VECTOR(kg_quantity *) all;    /* operands first */
    size_t wanted_count, fact_count; /* see kg_finish_quantities */
    kg_quantity **buckets;
    size_t bucket_count;
    const kg_quantity *recent_numbers[61]; /* spares most look-ups; a prime, for powers of two */
} kg_quantities;

const kg_quantity *kg_number(kg_quantities *q, int64_t number);
const kg_quantity *kg_launch_fact(kg_quantities *q, kg_quantity_kind kind, uint64_t which);
const kg_quantity *kg_calculate(kg_quantities *q, kg_quantity_kind kind, const kg_quantity *x,
                                const kg_quantity *y);
const kg_quantity *kg_scaled(kg_quantities *q, const kg_quantity *x, int64_t factor);
const kg_quantity *kg_shifted(kg_quantities *q, const kg_quantity *x, int64_t amount);
const kg_quantity *kg_grid_block_count(kg_quantities *q); /* of the user's grid */
/* Along one axis of the grid that the step being lowered runs on. */
const kg_quantity *kg_step_blocks(kg_quantities *q, uint64_t axis);
const kg_quantity *kg_step_block_count(kg_quantities *q); /* of that whole grid */

/* Whether it is that number in every launch. Adds no guard. */
bool kg_is_number(const kg_quantity *x, int64_t number);

/* These answer for the sample, and guard the answer. */
bool kg_at_most(kg_quantities *q, const kg_quantity *x, const kg_quantity *y);
bool kg_same(kg_quantities *q, const kg_quantity *x, const kg_quantity *y);
/* The same where the caller's code is right for every launch after a no, and after either answer.
 * A printed file cannot compile again, so it keeps such code for the launches that differ. */
bool kg_shown_at_most(kg_quantities *q, const kg_quantity *x, const kg_quantity *y);
bool kg_likely_at_most(kg_quantities *q, const kg_quantity *x, const kg_quantity *y);

typedef KG_VECTOR(const kg_quantity *) kg_quantity_list;

/* Drops what neither a guard nor `wanted` (which may hold NULL) needs, and numbers the rest anew:
 * the launch's facts, then up to `wanted_count` what is wanted, then what only guards need. No
 * quantity is made afterwards, and evaluating needs no arena. */
void kg_finish_quantities(kg_quantities *q, const kg_quantity_list *wanted);

/* Fills the first `wanted_count` values, by index. */
void kg_evaluate_wanted(const kg_quantities *q, const kg_launch_facts *facts, int64_t *values);

/* What the guards said of the last launch that they were asked about. */
typedef struct kg_verdict {
    int64_t *values; /* by index */
    bool holds;
} kg_verdict;

kg_verdict kg_sample_verdict(const kg_quantities *q);
/* Whether every guard holds. It evaluates them only if a fact differs from those of `last`. */
bool kg_guards_hold(const kg_quantities *q, const kg_launch_facts *facts, kg_verdict *last);

#endif
