/* Buffers with a cell for each thread, in the order of the threads so that accesses coalesce. */
#include "ad/handover.h"

#include "analysis/effects.h"
#include "ir/shape.h"

static kg_type stored_type(kg_type type)
{
    return type == KG_BOOL ? KG_I8 : type;
}

const kg_quantity *kg_launch_threads(const kg_module *module)
{
    kg_quantities *q = module->quantities;
    return kg_scaled(q, kg_grid_block_count(q), kg_most_block_threads(module));
}

kg_buffer *kg_add_thread_cells(kg_plan *plan, const char *name, kg_type type, kg_provider provider)
{
    const kg_quantity *bytes =
        kg_scaled(plan->module->quantities, kg_launch_threads(plan->module), kg_type_size(type));
    return kg_plan_add_buffer(plan, name, KG_ROLE_INTERNAL, kg_type_dtype(stored_type(type)),
                              provider, bytes);
}

static kg_value *build_cell_offset(kg_builder *b, kg_type type)
{
    kg_value *block = kg_build_block_rank(b);
    kg_value *first = kg_build2(b, KG_OP_MUL, block, kg_build_block_threads(b, KG_I64));
    kg_value *rank = kg_build_resize(b, KG_I64, kg_build_thread_rank(b), false);
    return kg_build_offset(b, kg_build2(b, KG_OP_ADD, first, rank), kg_type_size(type));
}

void kg_build_own_store(kg_builder *b, kg_buffer *cells, kg_value *value)
{
    kg_value *offset = build_cell_offset(b, value->type);
    kg_build_store(b, cells, offset,
                   kg_build_convert(b, KG_OP_ZEXT, stored_type(value->type), value));
}

kg_value *kg_build_own_load(kg_builder *b, kg_buffer *cells, kg_type type)
{
    kg_value *stored = kg_build_load(b, stored_type(type), cells, build_cell_offset(b, type));
    return kg_build_convert(b, KG_OP_TRUNC, type, stored);
}

bool kg_writes_only_for_itself(const kg_function *function, const kg_value *loop)
{
    if (!kg_region_holds(loop->regions[0], kg_writes_memory))
        return true;
    const uint8_t *uses = kg_buffer_uses(function->module, loop->regions[0]);
    KG_WALK (inst, function->body)
        if (inst->buffer && uses[inst->buffer->id] & KG_WRITTEN &&
            (inst->buffer->space == KG_GLOBAL ||
             (kg_reads_memory(inst) && !kg_is_inside(inst, loop))))
            return false;
    return true;
}

void kg_hand_over(kg_plan *plan, kg_value *source, kg_value *result, const char *name,
                  kg_group group)
{
    kg_module *module = plan->module;
    kg_buffer *cells =
        kg_add_thread_cells(plan, kg_format(module->arena, "%s_kept", name), result->type, KG_KEPT);
    kg_builder b = kg_builder_after(module, source->owner);
    kg_build_own_store(&b, cells, source);
    b = kg_builder_before(module, result->owner);
    kg_value *kept = kg_build_own_load(&b, cells, result->type);
    kept->name = result->name;
    kept->flags |= kg_group_flags(group);
    kg_replace(result, kept);
}
