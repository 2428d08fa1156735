/* Places in a launch's dynamic memory, for the passes that lay it out. */
#ifndef KG_LOWER_LAYOUT_H
#define KG_LOWER_LAYOUT_H

#include "ir/ir.h"

enum { KG_CACHE_LINE = 64 };

/* A copy of `buffer` with `size` bytes at the end of the function's dynamic memory, which grows.
 * Functions share their buffers, so each lays out copies. */
kg_buffer *kg_place_copy(kg_function *function, const kg_buffer *buffer, uint64_t size,
                         uint64_t alignment);

#endif
