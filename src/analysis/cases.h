/* A clamped, periodic or chosen index is not linear, but it is in each of a few cases. */
#ifndef KG_ANALYSIS_CASES_H
#define KG_ANALYSIS_CASES_H

#include "analysis/sites.h"

enum { KG_MOST_EQUATIONS = 8 };

/* `value` is `anchor` plus `apart`, which fits an i32 or is NULL for bools. */
typedef struct kg_equation {
    kg_value *value, *anchor;
    const kg_quantity *apart;
} kg_equation;

/* Where the equations hold, the access is this site. They use values that its offset needs. */
typedef struct kg_case {
    kg_site site;
    kg_equation equations[KG_MOST_EQUATIONS];
    size_t equation_count;
} kg_case;

typedef KG_VECTOR(const kg_case *) kg_cases;

/* Cases of which exactly one holds wherever the site is reached, each with an offset that is linear
 * in the indices of the thread and the block. None if they are not found, or too many. */
kg_cases kg_split_site(kg_indices *indices, const kg_site *site);

#endif
