/* Turns an `if` that holds little but another `if` into one branch on both conditions.
 *
 * `a || b || c` arrives as nested branches that hand out a flag, and the code that they skip to as
 * a later branch on that flag. Joined, the two have one condition and become the arms of one `if`,
 * which shows that they exclude each other. Loops are left alone: their flags are exits.
 */
#include "analysis/effects.h"
#include "opt/fold.h"

enum { MOST_SPECULATED = 24 };

/* The arm that does the work, if the other is empty; else -1. */
static int working_arm(const kg_value *branch)
{
    bool first = branch->regions[0]->first, second = branch->regions[1]->first;
    return first == second ? -1 : second;
}

/* The `if` in `arm`, if all else there is a little index arithmetic. */
static kg_value *lone_branch(const kg_region *arm)
{
    kg_value *found = NULL;
    int others = 0;
    KG_FOR_EACH (inst, arm) {
        if (inst->op == KG_OP_IF && !found)
            found = inst;
        else if (!kg_can_speculate(inst) || kg_type_is_float(inst->type) ||
                 ++others > MOST_SPECULATED)
            return NULL;
    }
    return found && working_arm(found) >= 0 && !kg_holds(found, kg_is_collective) ? found : NULL;
}

static void swap_arms(kg_builder *b, kg_value *branch)
{
    kg_region *first = branch->regions[0];
    branch->regions[0] = branch->regions[1];
    branch->regions[1] = first;
    branch->args.items[0] = kg_build_not(b, kg_arg(branch, 0));
}

/* Whether `value` is `condition` (1), its opposite (0), or neither (-1). */
static int agreement(const kg_value *value, const kg_value *condition)
{
    bool agrees = true;
    for (; kg_negated(value); value = kg_negated(value))
        agrees = !agrees;
    for (; kg_negated(condition); condition = kg_negated(condition))
        agrees = !agrees;
    return value == condition ? agrees : -1;
}

/* Result `i` of `outer`, once `inner` branches on `joined`. Both work in `arm`. */
static kg_value *joined_result(kg_builder *b, const kg_value *outer, const kg_value *inner,
                               kg_value *joined, size_t i)
{
    int arm = working_arm(inner);
    kg_value *worked = kg_resolve(outer->regions[arm]->yields.items[i]);
    kg_value *skipped = kg_resolve(outer->regions[!arm]->yields.items[i]);
    if (worked->owner == inner &&
        kg_resolve(inner->regions[!arm]->yields.items[worked->imm]) == skipped)
        return worked;
    int agrees = agreement(worked, kg_arg(inner, 0));
    if (agrees >= 0 && kg_is_int(skipped, agrees == arm))
        return agrees ? joined : kg_build_not(b, joined);
    return kg_build_select(b, kg_arg(outer, 0), arm ? skipped : worked, arm ? worked : skipped);
}

static bool join(kg_module *module, kg_value *outer)
{
    int arm = working_arm(outer);
    kg_value *inner = arm < 0 ? NULL : lone_branch(outer->regions[arm]);
    if (!inner)
        return false;
    kg_splice(outer->parent, outer, outer->regions[arm]);
    kg_builder before = kg_builder_before(module, inner), after = kg_builder_before(module, outer);
    if (working_arm(inner) != arm)
        swap_arms(&before, inner);
    kg_value *joined =
        kg_build2(&before, arm ? KG_OP_OR : KG_OP_AND, kg_arg(outer, 0), kg_arg(inner, 0));
    for (size_t i = 0; i < outer->results.count; i++)
        kg_replace(outer->results.items[i], joined_result(&after, outer, inner, joined, i));
    inner->args.items[0] = joined;
    kg_remove(outer);
    return true;
}

static bool join_in(kg_module *module, kg_region *region)
{
    bool changed = false;
    KG_FOR_EACH (inst, region) {
        if (inst->op != KG_OP_IF)
            continue;
        KG_FOR_EACH_REGION (arm, inst)
            changed |= join_in(module, arm);
        changed |= join(module, inst);
    }
    return changed;
}

bool kg_join_branches_in(kg_module *module, kg_region *region)
{
    bool changed = join_in(module, region);
    kg_resolve_region(region);
    return changed;
}

bool kg_join_branches(kg_function *function)
{
    return kg_join_branches_in(function->module, function->body);
}
