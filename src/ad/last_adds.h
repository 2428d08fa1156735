/* Adds to a gradient that can wait until the end of the kernel. */
#ifndef KG_AD_LAST_ADDS_H
#define KG_AD_LAST_ADDS_H

#include "ad/accumulate.h"

bool kg_only_takes_adds(const kg_function *function, const kg_buffer *buffer);

/* The adds that lie in no loop, to global shadows that take nothing else. */
kg_values kg_find_last_adds(const kg_function *function);

/* Removes one of those, and describes it in values that the function's body can see. Returns false,
 * and leaves it, if its offset cannot be computed there. */
bool kg_lift_add(kg_module *module, kg_value *inst, kg_add *add);

#endif
