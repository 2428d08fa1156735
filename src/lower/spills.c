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

/* The next to go of the shared buffers in `uses`, or NULL if those fit in `room`. */
static kg_buffer *choose_spill(const kg_module *module, const uint8_t *uses, size_t count,
                               int64_t room)
{
    kg_buffer *choice = NULL;
    for (size_t i = 0; i < count; i++) {
        kg_buffer *buffer = module->buffers.items[i];
        if (!uses[i] || buffer->space != KG_SHARED)
            continue;
        room -= (int64_t)padded_size(buffer);
        if (!choice || spills_before(buffer, choice))
            choice = buffer;
    }
    return room < 0 ? choice : NULL;
}

/* Where a shared buffer has moved to; all NULL if it stays. */
typedef struct spill {
    kg_buffer *global;
    kg_value *base;
} spill;

static spill add_spill(kg_step *step, const kg_buffer *shared)
{
    kg_module *module = step->function->module;
    kg_buffer *global = kg_module_add_buffer(module, shared->name, KG_GLOBAL, KG_ROLE_INTERNAL,
                                             shared->dtype, padded_size(shared));
    global->is_temporary = global->is_aligned = true;
    KG_PUSH(module->arena, step->slot_buffers, global);
    kg_builder start = kg_builder_at_start(module, step->function->body);
    kg_value *slot = kg_leaf(module, KG_OP_SLOT, KG_I32, 0, NULL);
    return (spill){global, kg_build_offset(&start, slot, global->size)};
}

bool kg_lower_spills(kg_step *step, const kg_target *target)
{
    kg_module *module = step->function->module;
    size_t count = module->buffers.count;
    uint8_t *uses = kg_buffer_uses(module, step->function->body);
    int64_t room = (int64_t)target->max_shared_bytes - (int64_t)routine_bytes(step->function);
    spill *spills = KG_NEW_ARRAY(module->scratch, spill, count);
    for (kg_buffer *shared; (shared = choose_spill(module, uses, count, room));) {
        spills[shared->id] = add_spill(step, shared);
        uses[shared->id] = 0;
    }
    KG_WALK (inst, step->function->body) {
        const spill *moved = inst->buffer ? &spills[inst->buffer->id] : NULL;
        if (!moved || !moved->global)
            continue;
        kg_builder b = kg_builder_before(module, inst);
        inst->args.items[0] = kg_build2(&b, KG_OP_ADD, moved->base, kg_arg(inst, 0));
        inst->buffer = moved->global;
    }
    return step->slot_buffers.count > 0;
}
