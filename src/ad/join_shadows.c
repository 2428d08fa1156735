/* Lays side by side, in one buffer, the shared shadows that one loop adds to.
 *
 * An add to a float in shared memory is a compare-and-swap loop. The lanes that end up with a
 * trip's sums can go through one such loop together only if they add to one buffer.
 */
#include "ad/accumulate.h"

enum { ALIGNMENT = 16 };

typedef KG_VECTOR(kg_buffer *) buffers;

static bool has_buffer(const buffers *list, const kg_buffer *buffer)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == buffer)
            return true;
    return false;
}

static buffers find_summed_shadows(kg_indices *indices, const kg_value *loop)
{
    buffers found = {0};
    KG_WALK (add, loop->regions[0]) {
        if (!kg_is_shadow_add(add) || add->buffer->space != KG_SHARED || add->type != KG_F32 ||
            kg_enclosing_loop(add->parent) != loop || has_buffer(&found, add->buffer))
            continue;
        const kg_linear *form = kg_linear_of(indices, kg_arg(add, 0));
        if (kg_moves_with(form, loop) && kg_free_lane_bits(indices, form, false))
            KG_PUSH(indices->module->scratch, found, add->buffer);
    }
    return found;
}

static void move_into(kg_function *function, const kg_buffer *part, kg_buffer *whole)
{
    uint64_t start = (whole->size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    whole->size = start + part->size;
    KG_WALK (inst, function->body) {
        if (inst->buffer != part)
            continue;
        kg_builder b = kg_builder_before(function->module, inst);
        inst->args.items[0] = kg_build_unwrapped(&b, KG_OP_ADD, kg_arg(inst, 0),
                                                 kg_int(b.module, KG_I64, (int64_t)start));
        inst->buffer = whole;
    }
}

bool kg_join_shadows(kg_function *function)
{
    kg_module *module = function->module;
    kg_indices *indices = NULL;
    KG_WALK (loop, function->body) {
        if (loop->op != KG_OP_LOOP)
            continue;
        indices = indices ? indices : kg_analyse_indices(function);
        buffers parts = find_summed_shadows(indices, loop);
        if (parts.count < 2)
            continue;
        kg_buffer *whole =
            kg_module_add_buffer(module, "d_tiles", KG_SHARED, KG_ROLE_SHADOW, KG_DTYPE_FLOAT32, 0);
        whole->position = parts.items[0]->position;
        for (size_t i = 0; i < parts.count; i++)
            move_into(function, parts.items[i], whole);
        return true;
    }
    return false;
}
