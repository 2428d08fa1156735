/* An add leaves the branches around it as two results: its amount, and whether it was reached. */
#include "ad/last_adds.h"

#include "opt/opt.h"

bool kg_only_takes_adds(const kg_function *function, const kg_buffer *buffer)
{
    KG_WALK (inst, function->body)
        if (inst->buffer == buffer && !kg_is_shadow_add(inst))
            return false;
    return true;
}

kg_values kg_find_last_adds(const kg_function *function)
{
    kg_module *module = function->module;
    const bool *is_observed = kg_find_observed(function);
    kg_values adds = {0};
    KG_WALK (inst, function->body)
        if (kg_is_shadow_add(inst) && inst->buffer->space == KG_GLOBAL &&
            !is_observed[inst->buffer->id] && !kg_enclosing_loop(inst->parent))
            KG_PUSH(module->scratch, adds, inst);
    return adds;
}

static kg_value *leave_arm(kg_module *module, const kg_region *arm, kg_value *value)
{
    kg_value *zero = kg_zero(module, value->type);
    bool is_first = arm == arm->owner->regions[0];
    if (is_first && kg_is_int(value, 1))
        return kg_arg(arm->owner, 0);
    return kg_if_add_result(module, arm->owner, is_first ? value : zero, is_first ? zero : value);
}

bool kg_lift_add(kg_module *module, kg_value *inst, kg_add *add)
{
    kg_value *outermost = inst;
    while (outermost->parent->owner)
        outermost = outermost->parent->owner;
    if (outermost != inst && !kg_make_available(kg_arg(inst, 0), outermost))
        return false;
    *add = (kg_add){inst->buffer, kg_arg(inst, 0), kg_arg(inst, 1), kg_int(module, KG_BOOL, 1),
                    .position = inst->position};
    for (const kg_region *arm = inst->parent; arm->owner; arm = kg_region_parent(arm)) {
        add->amount = leave_arm(module, arm, add->amount);
        add->on = leave_arm(module, arm, add->on);
    }
    kg_remove(inst);
    return true;
}
