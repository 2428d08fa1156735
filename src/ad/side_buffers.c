/* Adding a side buffer, and the code that clears it. */
#include "ad/side_buffers.h"

#include "ir/shape.h"

kg_builder kg_build_strided_loop(kg_builder *b, kg_value *first, kg_value *step, kg_value *count,
                                 kg_value **index)
{
    kg_value *loop = kg_build_loop(b, kg_build2(b, KG_OP_SLT, first, count), NULL);
    *index = kg_loop_add_variable(b->module, loop, first);
    kg_builder body = kg_builder_inside(b, loop->regions[0]);
    kg_value *next = kg_build_unwrapped(&body, KG_OP_ADD, *index, step);
    kg_loop_set_next(*index, next);
    kg_loop_set_go(loop, kg_build2(&body, KG_OP_SLT, next, count));
    return body;
}

static void clear_at_start(kg_function *function, kg_buffer *side, kg_type type)
{
    kg_module *module = function->module;
    kg_builder b = kg_builder_at_start(module, function->body);
    b.position = side->position;
    bool is_shared = side->space == KG_SHARED;
    kg_value *first = is_shared ? kg_build_resize(&b, KG_I64, kg_build_thread_rank(&b), false)
                                : kg_zero(module, KG_I64);
    kg_value *step = is_shared ? kg_build_block_threads(&b, KG_I64) : kg_int(module, KG_I64, 1);
    kg_value *count = kg_int(module, KG_I64, (int64_t)(side->size / kg_type_size(type))), *index;
    kg_builder body = kg_build_strided_loop(&b, first, step, count, &index);
    kg_build_store(&body, side, kg_build_offset(&body, index, kg_type_size(type)),
                   kg_zero(module, type));
    if (is_shared)
        kg_build_barrier(&b);
}

kg_buffer *kg_add_side_buffer(kg_function *function, kg_buffer *origin, const char *purpose,
                              kg_type type, unsigned cell_bytes)
{
    kg_module *module = function->module;
    uint64_t cells = (origin->size + cell_bytes - 1) / cell_bytes;
    kg_buffer *side = kg_module_add_buffer(
        module, kg_format(module->arena, "%s_%s", origin->name, purpose), origin->space,
        KG_ROLE_INTERNAL, kg_type_dtype(type), cells * kg_type_size(type));
    side->origin = origin;
    side->position = origin->position;
    if (side->space != KG_GLOBAL)
        clear_at_start(function, side, type);
    return side;
}
