/* What kg_launch_apply hands to the tape: a launch of the user's whose arrays are bound. */
#ifndef KG_TAPE_LAUNCHES_H
#define KG_TAPE_LAUNCHES_H

#include "tape/tape.h"

typedef struct kg_bound_array {
    const kg_parameter *parameter;
    kg_array *given;
    kg_array *array; /* `given`, retained, or its row-major copy */
    size_t leader;   /* the first that is this very view */
    bool is_written; /* under any of its names */
} kg_bound_array;

typedef struct kg_bound_launch {
    kg_context *context;
    kg_launch *launch;
    kg_bound_array *arrays;
    kg_tangent *tangents;
    size_t count, tangent_count, directions;
} kg_bound_launch;

/* Runs the launch, with its tangents, and records it if the tape needs that. */
kg_status kg_run_bound_launch(const kg_bound_launch *bound, kg_error **error);

#endif
