/* What a piece of code does to memory. */
#include "analysis/effects.h"

uint8_t *kg_buffer_uses(kg_module *module, const kg_region *region)
{
    uint8_t *uses = KG_NEW_ARRAY(module->scratch, uint8_t, module->buffers.count);
    KG_WALK (inst, region) {
        if (kg_class(inst) != KG_CLASS_MEMORY)
            continue;
        uses[inst->buffer->id] |= inst->op == KG_OP_LOAD    ? KG_LOADED
                                  : inst->op == KG_OP_STORE ? KG_STORED
                                                            : KG_UPDATED;
        if (inst->flags & KG_VOLATILE)
            uses[inst->buffer->id] |= KG_POLLED;
    }
    return uses;
}

kg_values *kg_buffer_accesses(const kg_function *function)
{
    kg_module *module = function->module;
    kg_values *accesses = KG_NEW_ARRAY(module->scratch, kg_values, module->buffers.count);
    KG_WALK (inst, function->body)
        if (inst->buffer)
            KG_PUSH(module->scratch, accesses[inst->buffer->id], inst);
    return accesses;
}

bool kg_region_holds(const kg_region *region, bool (*test)(const kg_value *))
{
    KG_WALK (inst, region)
        if (test(inst))
            return true;
    return false;
}

uint64_t kg_shared_bytes(const kg_function *function)
{
    kg_module *module = function->module;
    const uint8_t *uses = kg_buffer_uses(module, function->body);
    uint64_t bytes = 0;
    for (size_t i = 0; i < module->buffers.count; i++)
        if (uses[i] && module->buffers.items[i]->space == KG_SHARED)
            bytes += module->buffers.items[i]->size;
    return bytes;
}

bool kg_holds(const kg_value *inst, bool (*test)(const kg_value *))
{
    KG_FOR_EACH_REGION (inner, inst)
        if (kg_region_holds(inner, test))
            return true;
    return test(inst);
}

bool kg_is_loop(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP;
}

bool kg_is_collective(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_WARP || kg_class(inst) == KG_CLASS_BLOCK;
}

bool kg_is_block_collective(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_BLOCK;
}

bool kg_is_block_barrier(const kg_value *inst)
{
    return inst->op == KG_OP_BARRIER || inst->op == KG_OP_BARRIER_COUNT;
}

bool kg_is_rare(const kg_value *inst)
{
    return inst->flags & KG_RARE;
}

bool kg_is_save(const kg_value *inst)
{
    return inst->op == KG_OP_SAVE;
}

static bool changes(const kg_value *inst, const kg_buffer *buffer)
{
    if (kg_writes_memory(inst))
        return inst->buffer == buffer;
    return kg_orders_memory(inst) && buffer->space != KG_PRIVATE;
}

bool kg_may_change(const kg_value *inst, const kg_buffer *buffer)
{
    KG_FOR_EACH_REGION (region, inst)
        KG_WALK (inner, region)
            if (changes(inner, buffer))
                return true;
    return changes(inst, buffer);
}
