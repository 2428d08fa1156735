/* Passes that bring a kernel into the form that both derivatives need. They run after
 * specialisation, where a global buffer's `dtype` is the type that it was bound with. */
#ifndef KG_AD_PREPARE_H
#define KG_AD_PREPARE_H

#include "ir/builder.h"

/* The read by which some loop waits for another thread, or NULL. Without `with_locks`, a lock that
 * its taker gives back before any collective does not count: it cannot hang on cpu. */
const kg_value *kg_find_wait(const kg_function *function, bool with_locks);

/* Raises KG_UNSUPPORTED for a device-wide fence or a loop that waits for another thread. */
void kg_refuse_block_handshakes(const kg_function *function);

/* Ensures that a float whose bits pass through integers, or through floats of another width, moves
 * as a float of its own type. Any other way from a float that depends on a source back into a
 * float that reaches a sink is refused, here or by a fault at run time. The three arrays are by
 * buffer id and by scalar index: what is differentiated, and what is seeded or asked for. */
bool kg_follow_float_bits(kg_function *function, const bool *source_buffers,
                          const bool *source_scalars, const bool *sink_buffers);

/* Rewrites atomic products of floats as sums, after kg_follow_float_bits. Products in a global
 * buffer append a function to the module, which must run next, with the same block shape.
 *
 * Both passes may add global buffers of KG_ROLE_INTERNAL that have an `origin`. Each must start as
 * zeros, with one element of its own dtype for each element of the origin's. */
bool kg_expand_atomic_products(kg_function *function, bool has_doubles);

#endif
