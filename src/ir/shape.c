/* The size of a block, fixed or not. */
#include "ir/shape.h"

uint32_t kg_most_block_threads(const kg_module *module)
{
    return kg_serves_any_launch(module) ? KG_MOST_BLOCK_THREADS : kg_module_block_threads(module);
}

bool kg_block_divides_by(const kg_module *module, uint32_t threads)
{
    return !kg_serves_any_launch(module) && kg_module_block_threads(module) % threads == 0;
}

kg_value *kg_build_block_threads(kg_builder *b, kg_type type)
{
    kg_module *module = b->module;
    if (!kg_serves_any_launch(module))
        return kg_int(module, type, kg_module_block_threads(module));
    kg_value *threads = kg_leaf(module, KG_OP_BLOCK_SIZE, KG_I32, 0, NULL);
    for (unsigned axis = 1; axis < 3; axis++)
        threads = kg_build_unwrapped(b, KG_OP_MUL, threads,
                                     kg_leaf(module, KG_OP_BLOCK_SIZE, KG_I32, axis, NULL));
    threads->name = "threads";
    return kg_build_resize(b, type, threads, true);
}
