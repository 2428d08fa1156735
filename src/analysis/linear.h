/* Integers as linear forms: a quantity plus a sum of variables, each times a quantity.
 *
 * The variables are the pieces of the thread's index, the block's index, the trips of loops, and
 * whatever else is not linear in those. A form equals its value as a true integer, without
 * wrapping, in every launch that passes the guards.
 */
#ifndef KG_ANALYSIS_LINEAR_H
#define KG_ANALYSIS_LINEAR_H

#include "analysis/span.h"
#include "analysis/uniformity.h"

enum { KG_MOST_TERMS = 12, KG_MOST_THREAD_PIECES = 12 };

typedef enum kg_variable_kind {
    KG_THREAD_PIECE, /* (thread index / divisor) mod extent */
    KG_BLOCK_AXIS,
    KG_TRIP, /* a loop's counter, running up or down */
    KG_REMAINDER,
    KG_OPAQUE
} kg_variable_kind;

typedef struct kg_linear kg_linear;

typedef struct kg_variable {
    kg_variable_kind kind;
    const kg_value *value;
    kg_span span;
    uint32_t id;
    uint32_t divisor;          /* of a piece */
    const kg_value *loop;      /* of a trip */
    const kg_linear *dividend; /* of a remainder, whose span gives the modulus */
} kg_variable;

typedef struct kg_term {
    const kg_variable *variable;
    const kg_quantity *factor;
} kg_term;

struct kg_linear {
    const kg_quantity *constant;
    size_t count;
    kg_term terms[KG_MOST_TERMS]; /* in order of the variables' ids */
};

/* What is known of one function's integers. Lives in the module's scratch arena. */
typedef struct kg_indices {
    kg_module *module;
    kg_quantities *q;
    const kg_uniformity *uniformity;
    kg_map spans, forms;
    const kg_variable *pieces[KG_MOST_THREAD_PIECES]; /* their ids are their places here */
    size_t piece_count;
    uint32_t variable_count;
} kg_indices;

kg_indices *kg_analyse_indices(const kg_function *function);
const kg_linear *kg_linear_of(kg_indices *indices, const kg_value *value);

/* `x` plus `factor` times `y`, or NULL if that has too many terms. */
kg_linear *kg_linear_sum(kg_indices *indices, const kg_linear *x, const kg_linear *y,
                         const kg_quantity *factor);
kg_linear *kg_linear_difference(kg_indices *indices, const kg_linear *x, const kg_linear *y);
const kg_quantity *kg_factor_of(const kg_linear *form, const kg_variable *variable); /* or NULL */
kg_span kg_linear_span(kg_indices *indices, const kg_linear *form);

/* Whether the two have the same terms, and whether their constants agree too. Adds no guard. */
bool kg_same_terms(const kg_linear *x, const kg_linear *y);
bool kg_same_linear(const kg_linear *x, const kg_linear *y);

/* Whether it has no variables but the indices of the thread and the block. */
bool kg_is_of_the_thread(const kg_linear *form);
bool kg_depends_on_data(const kg_linear *form); /* some variable is opaque */

/* The group that agrees on a variable. */
kg_group kg_variable_group(const kg_indices *indices, const kg_variable *variable);

#endif
