/* At a tie, `v = v < other ? other : v` makes two partners pick different winners. Their values
 * agree but their derivatives do not, and a softmax that subtracts them gets a wrong gradient. With
 * `fmax` both take half of each, and the steps can be recognised as a reduction.
 */
#include "opt/butterflies.h"

#include "opt/suppose.h"

static kg_op contest_between(const kg_value *test, const kg_value *x, const kg_value *y)
{
    if (test->op != KG_OP_FLT && test->op != KG_OP_FLE)
        return KG_OP_COUNT;
    if (kg_arg(test, 0) == y && kg_arg(test, 1) == x)
        return KG_OP_FMAX;
    return kg_arg(test, 0) == x && kg_arg(test, 1) == y ? KG_OP_FMIN : KG_OP_COUNT;
}

kg_op kg_contest_of(const kg_value *value)
{
    if (value->op == KG_OP_FMAX || value->op == KG_OP_FMIN)
        return value->op;
    const kg_value *test = kg_choice_condition(value);
    return test ? contest_between(test, kg_choice_arm(value, 0), kg_choice_arm(value, 1))
                : KG_OP_COUNT;
}

/* A 16-bit float is widened for the shuffle. */
static const kg_value *unconverted(const kg_value *value)
{
    while (value->op == KG_OP_FCONVERT)
        value = kg_arg(value, 0);
    return value;
}

static bool is_partner(const kg_value *other, const kg_value *own)
{
    other = unconverted(other);
    return (other->op == KG_OP_SHUFFLE_XOR || other->op == KG_OP_SHUFFLE_INDEX) &&
           unconverted(kg_arg(other, 0)) == unconverted(own);
}

/* `arm` as `test` sees it, which widens a 16-bit float. */
static kg_value *as_compared(const kg_value *test, kg_value *arm)
{
    for (size_t i = 0; i < test->args.count && arm->type < KG_F32; i++)
        if (kg_arg(test, i)->op == KG_OP_FCONVERT && kg_arg(kg_arg(test, i), 0) == arm)
            return kg_arg(test, i);
    return arm;
}

static bool level_step(kg_module *module, kg_value *select)
{
    const kg_value *test = kg_arg(select, 0);
    kg_value *x = kg_arg(select, 1), *y = kg_arg(select, 2);
    if (!is_partner(x, y) && !is_partner(y, x))
        return false;
    x = as_compared(test, x);
    y = as_compared(test, y);
    kg_op op = contest_between(test, x, y);
    if (op == KG_OP_COUNT)
        return false;
    kg_builder b = kg_builder_before(module, select);
    kg_value *best = kg_build_convert(&b, KG_OP_FCONVERT, select->type, kg_build2(&b, op, x, y));
    best->name = select->name;
    kg_replace(select, best);
    kg_remove(select);
    return true;
}

/* A test with another use may also pick the winner's index, which the value must go on to match. */
bool kg_level_butterflies(kg_function *function)
{
    const uint32_t *uses = kg_count_uses(function);
    bool changed = false;
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_SELECT && uses[kg_arg(inst, 0)->id] == 1)
            changed |= level_step(function->module, inst);
    kg_resolve_region(function->body);
    return changed;
}
