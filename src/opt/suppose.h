/* Evaluating part of a function under suppositions such as "this test fails". */
#ifndef KG_OPT_SUPPOSE_H
#define KG_OPT_SUPPOSE_H

#include "opt/opt.h"

typedef struct kg_supposition {
    const kg_value *value;
    kg_value *constant;
} kg_supposition;

/* Start from {.module = module}; lower `facts.count` to take suppositions back. */
typedef struct kg_suppositions {
    kg_module *module;
    KG_VECTOR(kg_supposition) facts;
    int steps_left;
    bool is_exact; /* an undefined arm does not count as the other one */
} kg_suppositions;

void kg_suppose(kg_suppositions *s, const kg_value *value, kg_value *constant);

/* The constant that `value` then has on every path, or NULL if a short search does not show one. */
kg_value *kg_supposed_value(kg_suppositions *s, kg_value *value);

/* For a SELECT or the result of an `if`: what it chooses by (NULL for any other value), and what it
 * gives in arm 0, where that holds, or in arm 1. */
kg_value *kg_choice_condition(const kg_value *value);
kg_value *kg_choice_arm(const kg_value *choice, int arm);

/* Like kg_clone_region, leaving out the arms that cannot be taken. */
void kg_clone_supposing(kg_builder *b, const kg_region *region, kg_suppositions *s, kg_map *map);

#endif
