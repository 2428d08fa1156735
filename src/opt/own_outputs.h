/* Keeps in variables the elements of an output that a thread stores and then reads or stores again,
 * and stores each of them once. */
#ifndef KG_OPT_OWN_OUTPUTS_H
#define KG_OPT_OWN_OUTPUTS_H

#include "ir/builder.h"

/* Leaves private buffers to be promoted. */
bool kg_hold_own_outputs(kg_function *function);

#endif
