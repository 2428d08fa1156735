/* A running maximum or minimum, and the sums that are rescaled as it moves. */
#ifndef KG_AD_EXTREMA_H
#define KG_AD_EXTREMA_H

#include "ad/sweep.h"
#include "opt/expansion.h"

typedef struct kg_running {
    kg_sweep *sweep;
    kg_value *loop, *extremum; /* the latter is one of the former's parameters */
    kg_values sums;            /* the other active variables that depend on it */
    kg_map derived;            /* the floats of a trip that depend on any of these variables */
    bool is_assigned;          /* some arm sets it to a value that does not depend on it */
    kg_map exports;
    kg_map replacements; /* for the loop's results */
    kg_region after;     /* code that is to follow the loop, and sees its true results */
} kg_running;

/* What each trip adds to each sum, as in rescaled_sums.c. */
typedef struct kg_rescaling kg_rescaling;

/* NULL unless every sum is shown to be rescaled. Changes nothing. */
const kg_rescaling *kg_find_rescaling(kg_running *r);
/* Gives the sums their surrogates. `extremum` takes the adjoint of the final extremum. */
void kg_replace_sums(kg_running *r, const kg_rescaling *found, kg_value *extremum);

/* `value` as the end of the loop's body sees it: zero where its arm did not run. */
kg_value *kg_reach_value(kg_running *r, kg_value *value);
/* Lets `value` carry a derivative, and returns it. */
kg_value *kg_activate(const kg_running *r, kg_value *value);
/* A new variable of the loop that only the reverse sweep may use. There it is `value`, which is
 * computed after the loop. */
kg_value *kg_add_foresight(kg_running *r, kg_value *value);
/* Hands the adjoint of a variable's final value to `surrogate`. */
void kg_replace_variable(kg_running *r, kg_value *param, kg_value *surrogate);

/* Gives the loop of the result `final` one more: the first trip that began with that value. */
kg_value *kg_track_settling(kg_module *module, const kg_value *final);
/* That `final`, for such a result in the forward sweep; NULL for any other. */
const kg_value *kg_settled_extremum(const kg_sweep *s, const kg_value *result);

#endif
