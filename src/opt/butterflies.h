/* Gives all lanes of a butterfly one derivative for their common maximum or minimum. */
#ifndef KG_OPT_BUTTERFLIES_H
#define KG_OPT_BUTTERFLIES_H

#include "ir/builder.h"

/* FMAX or FMIN where `value` is that op, or chooses between two values by comparing them; else
 * KG_OP_COUNT. */
kg_op kg_contest_of(const kg_value *value);

/* Ensures the same results, unless a butterfly meets a NaN, or zeros of both signs. */
bool kg_level_butterflies(kg_function *function);

#endif
