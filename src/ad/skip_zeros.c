/* Moves work into the arm of a branch that needs it.
 *
 * A reversed branch hands out adjoints that are zero from one of its arms. Whatever only scales
 * those, adds them to memory or adds them to a sum is known in that arm, so the other arm can do it
 * alone. A trip that contributed nothing then costs no more than its test.
 */
#include "ad/accumulate.h"
#include "analysis/effects.h"
#include "opt/fold.h"

enum { FARTHEST = 200, LARGEST_OPERAND = 48 };

typedef struct sinker {
    kg_module *module;
    kg_value *branch;
    int idle;     /* the arm with the zeros */
    kg_map later; /* the instructions behind the branch that stay there */
    kg_map copies;
} sinker;

static kg_value *in_arm(const sinker *s, kg_value *value, int arm)
{
    value = kg_resolve(value);
    bool is_result = value->op == KG_OP_RESULT && value->owner == s->branch;
    return is_result ? kg_resolve(s->branch->regions[arm]->yields.items[value->imm]) : value;
}

static bool is_later(const sinker *s, const kg_value *value)
{
    return kg_map_get(&s->later, value->op == KG_OP_RESULT ? value->owner : value);
}

static bool is_idle_zero(const sinker *s, kg_value *value)
{
    kg_value *idle = in_arm(s, value, s->idle);
    return idle != kg_resolve(value) && kg_type_is_float(idle->type) && kg_is_float(idle, 0);
}

/* What `inst` gives if the idle arm was taken, where a zero from there settles that; else NULL. */
static kg_value *idle_value(const sinker *s, const kg_value *inst)
{
    kg_value *args[3] = {0};
    bool has_zero = false;
    for (size_t i = 0; i < inst->args.count; i++) {
        args[i] = in_arm(s, kg_arg(inst, i), s->idle);
        has_zero |= is_idle_zero(s, kg_arg(inst, i));
    }
    if (!has_zero || !kg_type_is_float(inst->type))
        return NULL;
    if (inst->op == KG_OP_MULZ && !(inst->flags & KG_EXACT))
        return kg_zero(s->module, inst->type);
    if (inst->op == KG_OP_FADD && inst->flags & KG_ANY_ORDER) {
        kg_value *other = args[is_idle_zero(s, kg_arg(inst, 0))];
        return is_later(s, other) ? NULL : other;
    }
    if (inst->op != KG_OP_SELECT)
        return kg_fold_constants(s->module, inst, args);
    return args[1] && args[1] == args[2] && kg_is_const(args[1]) ? args[1] : NULL;
}

static bool can_repeat(const sinker *s, const kg_values *operands, int *budget)
{
    for (size_t i = 0; i < operands->count; i++) {
        const kg_value *operand = kg_resolve(operands->items[i]);
        if (is_later(s, operand) && (!kg_op_is_pure(operand->op) || (*budget)-- <= 0 ||
                                     !can_repeat(s, &operand->args, budget)))
            return false;
    }
    return true;
}

static kg_values operands_of(const sinker *s, const kg_value *inst)
{
    if (inst->op != KG_OP_IF)
        return inst->args;
    kg_values operands = kg_free_values(s->module, inst);
    KG_PUSH(s->module->scratch, operands, kg_arg(inst, 0));
    return operands;
}

/* Repeats `inst` at the end of the working arm, with the operands that come after the branch. */
static kg_value *repeat_in_arm(sinker *s, kg_value *inst)
{
    kg_values operands = operands_of(s, inst);
    for (size_t i = 0; i < operands.count; i++) {
        kg_value *operand = kg_resolve(operands.items[i]);
        kg_map_set(&s->copies, operand,
                   is_later(s, operand) ? repeat_in_arm(s, operand) : in_arm(s, operand, !s->idle));
    }
    kg_builder b = kg_builder_at_end(s->module, s->branch->regions[!s->idle]);
    return kg_clone(&b, inst, &s->copies);
}

static void hand_out(const sinker *s, kg_value *value, kg_value *working, kg_value *idle)
{
    kg_replace(value, kg_if_add_result(s->module, s->branch, s->idle ? working : idle,
                                       s->idle ? idle : working));
    value->replacement->name = value->name;
}

static bool sink(sinker *s, kg_value *inst, bool adds_can_move)
{
    int budget = LARGEST_OPERAND;
    kg_value *idle = kg_op_is_pure(inst->op) ? idle_value(s, inst) : NULL;
    bool is_add = adds_can_move && kg_is_shadow_add(inst) && is_idle_zero(s, kg_arg(inst, 1));
    if (!(idle || is_add) || !can_repeat(s, &inst->args, &budget))
        return false;
    kg_value *working = repeat_in_arm(s, inst);
    if (idle)
        hand_out(s, inst, working, idle);
    kg_remove(inst);
    return true;
}

static bool is_more_than_arithmetic(const kg_value *inst)
{
    return !kg_op_is_pure(inst->op) && inst->op != KG_OP_IF;
}

/* A rare save whose flag comes from the working arm need not be tested for in the other. */
static bool sink_rare_branch(sinker *s, kg_value *inst)
{
    if (inst->op != KG_OP_IF || !kg_holds(inst, kg_is_rare) || inst->regions[1]->first ||
        !kg_is_int(in_arm(s, kg_arg(inst, 0), s->idle), 0))
        return false;
    const kg_values *skipped = &inst->regions[1]->yields;
    for (size_t i = 0; i < skipped->count; i++)
        if (is_later(s, kg_resolve(skipped->items[i])))
            return false;
    int budget = LARGEST_OPERAND;
    kg_values operands = operands_of(s, inst);
    if (!can_repeat(s, &operands, &budget))
        return false;
    const kg_value *working = repeat_in_arm(s, inst);
    for (size_t i = 0; i < skipped->count; i++)
        hand_out(s, inst->results.items[i], working->results.items[i],
                 in_arm(s, skipped->items[i], s->idle));
    kg_remove(inst);
    return true;
}

static bool does_more_than_add(const kg_value *inst)
{
    return is_more_than_arithmetic(inst) && !kg_is_shadow_add(inst) &&
           !(inst->op == KG_OP_LOAD && inst->buffer->role != KG_ROLE_SHADOW);
}

static int count_zeros(const kg_region *arm)
{
    int count = 0;
    for (size_t i = 0; i < arm->yields.count; i++)
        count += arm->yields.items[i]->type == KG_BOOL ? kg_is_int(arm->yields.items[i], 0)
                                                       : kg_is_float(arm->yields.items[i], 0);
    return count;
}

static bool sink_into(sinker *s, kg_value *branch)
{
    int first = count_zeros(branch->regions[0]), second = count_zeros(branch->regions[1]);
    s->branch = branch;
    s->idle = second > first;
    if (first == second || kg_holds(branch, kg_is_loop))
        return false;
    bool changed = false, adds_can_move = true, saves_can_move = true;
    kg_value *inst = branch->next;
    for (int seen = 0; inst && seen < FARTHEST; seen++) {
        kg_value *next = inst->next;
        if (sink(s, inst, adds_can_move) || (saves_can_move && sink_rare_branch(s, inst))) {
            changed = true;
        } else {
            kg_map_set(&s->later, inst, inst);
            adds_can_move &= !kg_holds(inst, does_more_than_add);
            saves_can_move &= !kg_holds(inst, is_more_than_arithmetic);
        }
        inst = next;
    }
    for (kg_value *stayed = branch->next; stayed != inst; stayed = stayed->next)
        kg_map_set(&s->later, stayed, NULL);
    return changed;
}

static bool sink_in(sinker *s, kg_region *region, bool is_in_loop)
{
    bool changed = false;
    for (kg_value *inst = region->first; inst; inst = inst->next) {
        if (inst->op == KG_OP_IF && is_in_loop)
            changed |= sink_into(s, inst);
        KG_FOR_EACH_REGION (inner, inst)
            changed |= sink_in(s, inner, is_in_loop || inst->op == KG_OP_LOOP);
    }
    return changed;
}

bool kg_skip_zeros(kg_function *function)
{
    sinker s = {function->module, .later = {.module = function->module},
                .copies = {.module = function->module}};
    bool changed = sink_in(&s, function->body, false);
    kg_resolve_region(function->body);
    return changed;
}
