/* The forms of a specialised kernel that the machine runs. Neither has the user's rules. */
#ifndef KG_CHECK_PREPARE_H
#define KG_CHECK_PREPARE_H

#include "ir/ir.h"

/* Computes doubles as floats. It changes the module's buffers, so it comes before any cloning. */
void kg_prepare_as_floats(kg_function *function);

/* Optimised for the machine's speed alone: each access to shared memory, or to a global buffer that
 * is written, stays where it is, and so does each use of a variable that was never set. */
void kg_prepare_to_watch(kg_function *function);

/* Whether a float may travel as an integer, which slopes do not follow. */
bool kg_moves_float_bits(const kg_function *function);

/* Optimised freely, as before differentiation. */
void kg_prepare_to_differ(kg_function *function);

#endif
