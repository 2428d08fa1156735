/* The parts of forward mode that a second derivative uses too. */
#ifndef KG_AD_FORWARD_H
#define KG_AD_FORWARD_H

#include "ad/shadows.h"

typedef struct kg_direction {
    kg_shadows *shadows;
    kg_map tangents; /* of values; an absent one is zero */
} kg_direction;

/* ---- forward.c ---- */

/* Gives a tangent, with its port in `layer`, to each scalar among `sources`, which is by parameter.
 */
void kg_add_scalar_tangents(kg_direction *direction, const bool *sources, size_t layer);

/* Adds the tangents to the module's functions, once the shadows are placed. Rule marks stay, and
 * riders are not yet locked. */
void kg_push_tangents(kg_module *module, const kg_activity *activity, kg_direction *directions,
                      size_t count);

/* ---- directions.c ---- */

/* The first atomic that makes the results depend on the order of the threads, or NULL. */
const kg_value *kg_find_disorder(const kg_function *function);

/* Fills in the plan's `initial_copies` and `disorder`, from the user's functions. */
void kg_plan_repeats(kg_plan *plan);

/* How many of `offered` directions one kernel should carry; at least one. With disorder, all. */
size_t kg_fit_directions(const kg_plan *plan, const kg_activity *activity, const kg_target *target,
                         size_t offered);

#endif
