/* Scheduling a formula's value and its gradient. */
#ifndef KG_FORMULA_PASSES_H
#define KG_FORMULA_PASSES_H

#include "formula/nest.h"

/* ---- value.c ---- */

void kg_schedule_value(kg_problem *p);

/* The left sides, by component of what is assigned. */
typedef struct kg_outlet {
    kg_write writes[KG_MOST_RESULTS];
} kg_outlet;

/* Applies the pipe to the reduction's results, and writes the left sides. */
void kg_build_results(kg_instance *at, const kg_outlet *outlet, const kg_values *reduced);
/* The places that `nodes` read, subscripts included, after those of `first`. */
kg_places kg_places_read(const kg_problem *p, kg_places first, const kg_nodes *nodes);
/* The reduction that is scheduled: with a single operand, any is a sum. */
kg_reduction kg_effective_reduction(const kg_problem *p);
bool kg_keeps_order(const kg_problem *p);
const char *kg_kernel_title(const kg_problem *p, const char *part);

/* ---- gradient.c ---- */

/* The problem has views for the seeds and the wanted gradients, and in a result's slot for the
 * gradient of a target. */
void kg_schedule_gradient(const kg_problem *p);

/* Expressions whose values have seeds, over some indices. */
typedef struct kg_term {
    const kg_nodes *nodes;
    const kg_place *const *seeds; /* by node; NULL is zero */
    kg_index_set indices;
    bool is_pipe;
    int winner; /* the component whose saved winner stands for the reduced indices, or -1 */
} kg_term;

/* Where the gradient of `access` goes, or NULL if it is not wanted. */
const kg_place *kg_gradient_place(const kg_problem *p, const kg_node *access);
/* The adjoint of each of `accesses` at one point. */
kg_values kg_build_adjoints(kg_instance *at, const kg_term *term, const kg_nodes *accesses);
kg_places kg_term_places(const kg_problem *p, const kg_term *term);

/* ---- gathers.c ---- */

/* Schedules the gradient of accesses to one array with a thread for each of its elements. False,
 * with nothing done, where their subscripts cannot be solved or that would not pay. */
bool kg_schedule_gather(const kg_problem *p, const kg_term *term, const kg_nodes *accesses);

/* ---- folds.c: products, the user's operators and all scans ---- */

void kg_schedule_fold(kg_problem *p, const kg_outlet *outlet);
void kg_schedule_fold_gradient(const kg_problem *p, const kg_place *const *seeds);

/* ---- contractions.c ---- */

/* Each schedules a sum of products a pair of factors at a time, or gives false with nothing done.
 */
bool kg_schedule_contraction(const kg_problem *p, const kg_nest *nest);
bool kg_schedule_contraction_gradient(const kg_problem *p, const kg_term *term, kg_node *access);

#endif
