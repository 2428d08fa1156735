/* Atomic adds that follow an atomic minimum or maximum hide the value that won it. So one of the
 * adders is made a witness of that value.
 *
 * The minimum or maximum raises a flag for its cell. Each adder reads the cell, lowers the flag,
 * and only then adds. The one that found the flag raised has read before any add.
 */
#include "ad/sweep.h"

enum { STRETCH = 2 }; /* a word for each cell, even of 16 bits */
enum { SELECTS = 1, ADDS = 2 };

static bool is_float_atomic(const kg_value *inst)
{
    return inst->op == KG_OP_ATOMIC && kg_type_is_float(inst->type) && !(inst->flags & KG_RIDES);
}

/* By buffer id. */
static const uint8_t *find_atomics(const kg_function *function)
{
    kg_module *module = function->module;
    uint8_t *kinds = KG_NEW_ARRAY(module->scratch, uint8_t, module->buffers.count);
    KG_WALK (inst, function->body)
        if (is_float_atomic(inst))
            kinds[inst->buffer->id] |= kg_atomic_selects(inst) ? SELECTS : ADDS;
    return kinds;
}

static void add_witnesses(kg_plan *plan, kg_function *function, kg_buffer *buffer,
                          kg_map *witnesses)
{
    kg_module *module = plan->module;
    kg_buffer *flags = kg_module_add_buffer(
        module, kg_format(module->arena, "%s_flags", buffer->name), buffer->space, KG_ROLE_INTERNAL,
        KG_DTYPE_INT32, buffer->size * STRETCH);
    /* A flag that starts raised only makes a witness that nobody asks. */
    if (buffer->space == KG_GLOBAL)
        kg_plan_provide(plan, flags, KG_KEPT,
                        kg_scaled(module->quantities, kg_plan_bytes(plan, buffer), STRETCH));
    KG_WALK (atomic, function->body) {
        if (atomic->buffer != buffer || !is_float_atomic(atomic))
            continue;
        kg_builder b = kg_builder_before(module, atomic), after = kg_builder_after(module, atomic);
        kg_value *offset = kg_arg(atomic, 0), *flag = kg_build_offset(&b, offset, STRETCH);
        if (kg_atomic_selects(atomic)) {
            kg_build_atomic(&after, KG_COMBINE_EXCHANGE, flags, flag, kg_int(module, KG_I32, 1));
            continue;
        }
        kg_witness *witness = KG_NEW(module->scratch, kg_witness);
        witness->seen = kg_build_load(&b, atomic->type, buffer, offset);
        witness->seen->flags = KG_VOLATILE;
        kg_fence_scope scope = buffer->space == KG_GLOBAL ? KG_FENCE_DEVICE : KG_FENCE_BLOCK;
        kg_build(&b, KG_OP_FENCE, KG_VOID, 0, NULL)->imm = scope;
        witness->flag =
            kg_build_atomic(&b, KG_COMBINE_EXCHANGE, flags, flag, kg_zero(module, KG_I32));
        kg_build(&b, KG_OP_FENCE, KG_VOID, 0, NULL)->imm = scope;
        kg_map_set(witnesses, atomic, witness);
    }
}

kg_map kg_add_witnesses(kg_plan *plan, const kg_activity *activity)
{
    kg_module *module = plan->module;
    kg_map witnesses = {.module = module};
    for (size_t i = 0; i < module->functions.count; i++) {
        const uint8_t *kinds = find_atomics(module->functions.items[i]);
        for (size_t j = 0, count = module->buffers.count; j < count; j++) {
            kg_buffer *buffer = module->buffers.items[j];
            if (kinds[j] == (SELECTS | ADDS) && kg_buffer_is_active(activity, buffer))
                add_witnesses(plan, module->functions.items[i], buffer, &witnesses);
        }
    }
    return witnesses;
}
