/* Indices that are not linear, but lose nothing: a quotient beside its remainder, and a choice that
 * moves stretches of an index without overlap, as `i == n ? 0 : i` does. */
#ifndef KG_ANALYSIS_WRAPS_H
#define KG_ANALYSIS_WRAPS_H

#include "analysis/sites.h"

/* A copy of `site` that also bounds the quotients and choices in its offset. Not for counting. */
const kg_site *kg_site_narrowed(kg_indices *x, const kg_site *site);

/* The positive divisor if `variable` is a quotient of a natural `dividend`, else NULL. */
const kg_quantity *kg_quotient_divisor(kg_indices *x, const kg_variable *variable,
                                       const kg_linear **dividend);

/* A form that has one value wherever `site` is reached with one value of `choice`, or NULL. */
const kg_linear *kg_choice_source(kg_indices *x, const kg_site *site, const kg_variable *choice);

#endif
