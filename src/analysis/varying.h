/* Which values differ between the lanes of a cpu's vector, in a function that has `lanes`. */
#ifndef KG_ANALYSIS_VARYING_H
#define KG_ANALYSIS_VARYING_H

#include "ir/ir.h"

/* By id, in the scratch arena. An `if` or a `loop` varies where the lanes part ways at it, and a
 * store where any operand does. A loop's parameter is judged among the lanes still in the loop. */
bool *kg_find_varying(const kg_function *function);

#endif
