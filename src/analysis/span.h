/* Bounds on integers in terms of the launch's arguments. Where range.h holds for every launch,
 * these hold for the launches that pass the module's guards. */
#ifndef KG_ANALYSIS_SPAN_H
#define KG_ANALYSIS_SPAN_H

#include "ir/quantity.h"

/* Inclusive, with the value read as signed. Both are one object if the host can work it out. */
typedef struct kg_span {
    const kg_quantity *low, *high;
} kg_span;

/* `known` remembers answers: start from {.module = module}. */
kg_span kg_value_span(kg_map *known, const kg_value *value);

kg_span kg_span_sum(kg_quantities *q, kg_span x, kg_span y);
kg_span kg_span_scaled(kg_quantities *q, kg_span x, const kg_quantity *factor);
kg_span kg_span_hull(kg_quantities *q, kg_span x, kg_span y);
bool kg_span_fits(kg_quantities *q, kg_span span, kg_type type);
bool kg_span_is_natural(kg_quantities *q, kg_span span);

/* Whether `test` orders two integers in a way that their spans ensure. */
bool kg_always_holds(kg_map *known, const kg_value *test);

/* The most trips that `loop` can make, or NULL if there is no useful bound. */
const kg_quantity *kg_most_trips(kg_map *known, const kg_value *loop);

#endif
