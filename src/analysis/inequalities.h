/* Proofs that relate indices to each other, where spans alone cannot: that `k < min(256, n - base)`
 * gives `base + k < n`, whatever `n` and `base` are. */
#ifndef KG_ANALYSIS_INEQUALITIES_H
#define KG_ANALYSIS_INEQUALITIES_H

#include "analysis/linear.h"

/* A form that is at most zero exactly where `test`, made in `region`, is `holds`; or NULL. */
const kg_linear *kg_test_as_form(kg_indices *indices, const kg_region *region, const kg_value *test,
                                 bool holds);

/* Whether the branches and loops around `region` show that `form` is at most zero there. */
bool kg_is_at_most_zero(kg_indices *indices, const kg_region *region, const kg_linear *form);
bool kg_is_natural_in(kg_indices *indices, const kg_region *region, const kg_value *value);

#endif
