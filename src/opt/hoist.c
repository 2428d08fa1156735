/* Moves what does not change out of loops, innermost first. Integer arithmetic leaves the branches
 * inside a loop too, since it costs little and the analyses of indices and bounds look for it.
 * Anything that could fail moves only if the loop was sure to reach it. */
#include "analysis/effects.h"
#include "opt/opt.h"

static bool operands_are_outside(const kg_value *inst, const kg_value *loop)
{
    for (size_t i = 0; i < inst->args.count; i++)
        if (kg_is_inside(kg_arg(inst, i), loop))
            return false;
    return true;
}

static bool can_hoist(const kg_value *inst, const kg_value *loop, const uint8_t *buffer_uses)
{
    bool every_trip = inst->parent == loop->regions[0];
    if (kg_can_speculate(inst))
        return every_trip || !kg_type_is_float(inst->type);
    const kg_value *limit = kg_loop_limit(loop);
    if (!every_trip || !kg_is_int(kg_arg(loop, 0), 1) || !kg_is_const(limit) || limit->imm == 0)
        return false;
    if (inst->op != KG_OP_LOAD)
        return kg_op_is_pure(inst->op);
    return !(inst->flags & KG_VOLATILE) &&
           (!(buffer_uses[inst->buffer->id] & KG_WRITTEN) || !kg_may_change(loop, inst->buffer));
}

static bool hoist_from(kg_region *region, const uint8_t *buffer_uses)
{
    bool changed = false;
    KG_FOR_EACH (control, region) {
        KG_FOR_EACH_REGION (inner, control)
            changed |= hoist_from(inner, buffer_uses);
        if (control->op != KG_OP_LOOP)
            continue;
        KG_WALK (inst, control->regions[0]) {
            if (operands_are_outside(inst, control) && can_hoist(inst, control, buffer_uses)) {
                kg_remove(inst);
                kg_insert(region, control, inst);
                changed = true;
            }
        }
    }
    return changed;
}

bool kg_hoist(kg_function *function)
{
    return hoist_from(function->body, kg_buffer_uses(function->module, function->body));
}
