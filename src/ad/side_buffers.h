/* Buffers that keep something beside each element of one of the user's. */
#ifndef KG_AD_SIDE_BUFFERS_H
#define KG_AD_SIDE_BUFFERS_H

#include "ir/builder.h"

/* Adds a buffer in the space of `origin`, with one `type` for each `cell_bytes` of it, that holds
 * zeros when `function` starts. The runtime sizes and clears a global one, for which `cell_bytes`
 * must be the size of the origin's dtype. */
kg_buffer *kg_add_side_buffer(kg_function *function, kg_buffer *origin, const char *purpose,
                              kg_type type, unsigned cell_bytes);

/* A loop over first, first + step, ... below `count`, all i64. Returns a builder for its body. */
kg_builder kg_build_strided_loop(kg_builder *b, kg_value *first, kg_value *step, kg_value *count,
                                 kg_value **index);

#endif
