/* Telling a loop whose reverse needs its earlier states from sums, products and extrema, which
 * other passes reverse without them. No result depends on the answer. */
#ifndef KG_AD_RECURRENCES_H
#define KG_AD_RECURRENCES_H

#include "ir/ir.h"

/* The body of `loop` has no branch or loop. */
bool kg_needs_its_history(kg_module *module, const kg_value *loop);

#endif
