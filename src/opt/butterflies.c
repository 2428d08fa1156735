/* At a tie, `v = v < other ? other : v` makes two partners pick different winners. Their values
 * agree but their derivatives do not, and a softmax that subtracts them gets a wrong gradient. With
 * `fmax` both take half of each, and the steps can be recognised as a reduction.
 */
#include "opt/butterflies.h"

#include "opt/suppose.h"

kg_op kg_contest_of(const kg_value *value)
{
    if (value->op == KG_OP_FMAX || value->op == KG_OP_FMIN)
        return value->op;
    const kg_value *test = kg_choice_condition(value);
    if (!test || (test->op != KG_OP_FLT && test->op != KG_OP_FLE))
        return KG_OP_COUNT;
    const kg_value *x = kg_choice_arm(value, 0), *y = kg_choice_arm(value, 1);
    if (kg_arg(test, 0) == y && kg_arg(test, 1) == x)
        return KG_OP_FMAX;
    return kg_arg(test, 0) == x && kg_arg(test, 1) == y ? KG_OP_FMIN : KG_OP_COUNT;
}

static bool is_partner(const kg_value *other, const kg_value *own)
{
    return other->op == KG_OP_SHUFFLE_XOR && kg_arg(other, 0) == own;
}

/* A test with another use may also pick the winner's index, which the value must go on to match. */
bool kg_level_butterflies(kg_function *function)
{
    const uint32_t *uses = kg_count_uses(function);
    bool changed = false;
    KG_WALK (inst, function->body) {
        kg_op op = inst->op == KG_OP_SELECT ? kg_contest_of(inst) : KG_OP_COUNT;
        if (op == KG_OP_COUNT || uses[kg_arg(inst, 0)->id] != 1)
            continue;
        kg_value *x = kg_arg(inst, 1), *y = kg_arg(inst, 2);
        if (!is_partner(x, y) && !is_partner(y, x))
            continue;
        kg_builder b = kg_builder_before(function->module, inst);
        kg_replace(inst, kg_build2(&b, op, x, y));
        kg_resolve(inst)->name = inst->name;
        kg_remove(inst);
        changed = true;
    }
    kg_resolve_region(function->body);
    return changed;
}
