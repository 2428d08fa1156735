/* The size of a block, for passes that also serve a module with no fixed block shape.
 *
 * Such a module is the general version of a printed file, and runs in any launch. It asks no
 * question of the launch, and only the optimisations that runtime/diff.c lists run on it.
 */
#ifndef KG_IR_SHAPE_H
#define KG_IR_SHAPE_H

#include "ir/builder.h"

enum { KG_MOST_BLOCK_THREADS = 1024 };

static inline bool kg_serves_any_launch(const kg_module *module)
{
    return module->block[0] == 0;
}

uint32_t kg_most_block_threads(const kg_module *module);
/* Whether the block's threads are known to be a multiple of `threads`. */
bool kg_block_divides_by(const kg_module *module, uint32_t threads);

/* A constant wherever the shape is fixed. */
kg_value *kg_build_block_threads(kg_builder *b, kg_type type);

#endif
