/* A derivative must launch wherever its kernel does, though it may want twice the shared memory.
 * What does not fit moves to the workspace, where each running block has a copy. Barriers order
 * global memory within a block too, so nothing else changes. */
#include "analysis/effects.h"
#include "ir/shape.h"
#include "lower/workspace.h"

static uint64_t padded_size(const kg_buffer *buffer)
{
    return (buffer->size + 15) / 16 * 16;
}

static bool spills_before(const kg_buffer *x, const kg_buffer *y)
{
    bool x_is_ours = x->role != KG_ROLE_USER, y_is_ours = y->role != KG_ROLE_USER;
    return x_is_ours != y_is_ours ? x_is_ours : x->size > y->size;
}

/* A reduction that is still an op becomes a routine, with a cell for each warp. */
static uint64_t routine_bytes(const kg_function *function)
{
    bool is_counted[KG_COMBINER_COUNT][KG_TYPE_COUNT] = {0};
    uint64_t bytes = 0;
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_BLOCK_REDUCE || is_counted[inst->imm][inst->type])
            continue;
        is_counted[inst->imm][inst->type] = true;
        bytes += (uint64_t)KG_MOST_BLOCK_THREADS / KG_WARP_THREADS * kg_type_size(inst->type);
    }
    return bytes;
}

static kg_buffer *choose_spill(const kg_function *function, const kg_target *target)
{
    kg_module *module = function->module;
    const uint8_t *uses = kg_buffer_uses(module, function->body);
    kg_buffer *choice = NULL;
    uint64_t total = routine_bytes(function);
    for (size_t i = 0; i < module->buffers.count; i++) {
        kg_buffer *buffer = module->buffers.items[i];
        if (!uses[i] || buffer->space != KG_SHARED)
            continue;
        total += padded_size(buffer);
        if (!choice || spills_before(buffer, choice))
            choice = buffer;
    }
    return total > target->max_shared_bytes ? choice : NULL;
}

bool kg_lower_spills(kg_step *step, const kg_target *target)
{
    kg_module *module = step->function->module;
    for (kg_buffer *shared; (shared = choose_spill(step->function, target));) {
        kg_buffer *global = kg_module_add_buffer(module, shared->name, KG_GLOBAL, KG_ROLE_INTERNAL,
                                                 shared->dtype, padded_size(shared));
        global->is_temporary = global->is_aligned = true;
        KG_PUSH(module->arena, step->slot_buffers, global);
        kg_builder start = kg_builder_at_start(module, step->function->body);
        kg_value *base =
            kg_build_offset(&start, kg_leaf(module, KG_OP_SLOT, KG_I32, 0, NULL), global->size);
        KG_WALK (inst, step->function->body) {
            if (inst->buffer != shared)
                continue;
            kg_builder b = kg_builder_before(module, inst);
            inst->args.items[0] = kg_build2(&b, KG_OP_ADD, base, kg_arg(inst, 0));
            inst->buffer = global;
        }
    }
    return step->slot_buffers.count > 0;
}
