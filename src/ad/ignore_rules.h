/* The kernel without the user's own derivatives, to compare them with ours. */
#ifndef KG_AD_IGNORE_RULES_H
#define KG_AD_IGNORE_RULES_H

#include "ir/ir.h"

/* Leaves the rules of functions as dead code. A value that is cut off from the gradient stays so.
 */
void kg_ignore_rules(kg_function *function);

#endif
