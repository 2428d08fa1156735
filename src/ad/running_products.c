/* Finds running products, by following what an error in one would do to the rest of its trip. */
#include "ad/running_products.h"
#include "analysis/effects.h"
#include "opt/suppose.h"

enum { MOST_CHOICES = 16, MOST_PRODUCTS = 16 };

/* How a value made from an inverted variable compares with the one that the kernel had. */
typedef enum accuracy {
    EXACT,
    CLOSE,     /* within a small relative error */
    CANCELLED, /* a sum, whose error is small only beside its terms */
    ARBITRARY  /* a comparison, an index or the like */
} accuracy;

typedef struct tracer {
    const kg_sweep *s;
    const kg_value *loop;
    uint8_t *accuracies; /* by id */
    kg_running_products *found;
} tracer;

static accuracy worse(accuracy x, accuracy y)
{
    return x > y ? x : y;
}

static accuracy of_operand(const tracer *t, const kg_value *inst, size_t index)
{
    return t->accuracies[kg_arg(inst, index)->id];
}

static accuracy of_operands(const tracer *t, const kg_value *inst)
{
    accuracy worst = EXACT;
    for (size_t i = 0; i < inst->args.count; i++)
        worst = worse(worst, of_operand(t, inst, i));
    return worst;
}

static accuracy of_arithmetic(const tracer *t, const kg_value *inst)
{
    accuracy worst = of_operands(t, inst);
    switch (inst->op) {
    case KG_OP_FNEG: return worst;
    case KG_OP_FCONVERT: return kg_type_size(inst->type) >= 4 ? worst : ARBITRARY;
    case KG_OP_SELECT: return of_operand(t, inst, 0) ? ARBITRARY : worst;
    case KG_OP_FADD:
    case KG_OP_FSUB: return worse(worst, CANCELLED);
    case KG_OP_FMUL:
    case KG_OP_FDIV: return worst == CLOSE ? CLOSE : ARBITRARY;
    case KG_OP_FMA:
        return worse(of_operand(t, inst, 0), of_operand(t, inst, 1)) > CLOSE
                   ? ARBITRARY
                   : worse(worst, CANCELLED);
    default: return ARBITRARY;
    }
}

static bool ends_loop(const tracer *t, const kg_value *test, bool holds)
{
    kg_module *module = t->s->module;
    kg_suppositions facts = {.module = module};
    for (const kg_region *arm = test->parent; arm->owner != t->loop; arm = kg_region_parent(arm))
        kg_suppose(&facts, kg_arg(arm->owner, 0),
                   kg_int(module, KG_BOOL, arm == arm->owner->regions[0]));
    kg_suppose(&facts, test, kg_int(module, KG_BOOL, holds));
    const kg_value *go = kg_supposed_value(&facts, t->loop->regions[0]->yields.items[0]);
    return go && go->imm == 0;
}

static bool note_exit_test(const tracer *t, kg_value *inst)
{
    if (inst->type != KG_BOOL || kg_holds(t->loop, kg_is_collective))
        return false;
    bool leaves_if = ends_loop(t, inst, true);
    if (!leaves_if && !ends_loop(t, inst, false))
        return false;
    KG_PUSH(t->s->module->scratch, t->found->exit_tests, (kg_exit_test){inst, leaves_if});
    return true;
}

/* The reverse sweep takes nothing from the operand, unless it repeats the store. */
static bool only_writes(const tracer *t, const kg_value *inst)
{
    if (inst->op == KG_OP_ATOMIC)
        return inst->imm == KG_COMBINE_ADD && !of_operand(t, inst, 0);
    const kg_buffer *buffer = inst->op == KG_OP_STORE ? kg_accessed_buffer(t->s, inst) : NULL;
    return buffer && !t->s->views[buffer->id].refilled && !of_operand(t, inst, 0);
}

static bool is_untouched(const tracer *t, const kg_value *inner_loop)
{
    kg_values used = kg_free_values(t->s->module, inner_loop);
    for (size_t i = 0; i < used.count; i++)
        if (t->accuracies[used.items[i]->id])
            return false;
    return !of_operands(t, inner_loop);
}

static bool trace_region(const tracer *t, const kg_region *region);

static bool trace_branch(const tracer *t, const kg_value *branch)
{
    if (of_operands(t, branch) || !trace_region(t, branch->regions[0]) ||
        !trace_region(t, branch->regions[1]))
        return false;
    for (size_t i = 0; i < branch->results.count; i++)
        t->accuracies[branch->results.items[i]->id] =
            worse(t->accuracies[branch->regions[0]->yields.items[i]->id],
                  t->accuracies[branch->regions[1]->yields.items[i]->id]);
    return true;
}

/* Whether the error is harmless to the reverse of `inst`. */
static bool trace(const tracer *t, kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_CONTROL)
        return inst->op == KG_OP_IF ? trace_branch(t, inst) : is_untouched(t, inst);
    if (!of_operands(t, inst))
        return true;
    if (!kg_op_is_pure(inst->op))
        return only_writes(t, inst);
    if (note_exit_test(t, inst))
        return true;
    t->accuracies[inst->id] = of_arithmetic(t, inst);
    return t->accuracies[inst->id] != ARBITRARY || !kg_is_active(t->s->activity, inst);
}

static bool trace_region(const tracer *t, const kg_region *region)
{
    KG_FOR_EACH (inst, region)
        if (!trace(t, inst))
            return false;
    return true;
}

/* With `t` NULL, this looks at the shape alone. */
static bool is_multiple(const tracer *t, const kg_value *value, const kg_value *param, int *budget)
{
    if (value == param)
        return true;
    if (!kg_is_inside(value, param->owner) || (*budget)-- <= 0)
        return false;
    const kg_value *condition = kg_choice_condition(value);
    if (condition)
        return !(t && t->accuracies[condition->id]) &&
               is_multiple(t, kg_choice_arm(value, 0), param, budget) &&
               is_multiple(t, kg_choice_arm(value, 1), param, budget);
    return value->op == KG_OP_FMUL && (kg_arg(value, 0) == param || kg_arg(value, 1) == param) &&
           !(t && of_operand(t, value, kg_arg(value, 0) == param));
}

static bool is_product(const tracer *t, const kg_value *param)
{
    int budget = MOST_CHOICES;
    return is_multiple(t, param->owner->regions[0]->yields.items[param->imm], param, &budget);
}

/* Whether all of `found`'s variables can be inverted together; lists their exit tests. */
static bool can_invert(const kg_sweep *s, const kg_value *loop, kg_running_products *found)
{
    tracer t = {s, loop, KG_NEW_ARRAY(s->module->scratch, uint8_t, s->module->value_count), found};
    for (size_t i = 0; i < found->params.count; i++)
        t.accuracies[found->params.items[i]->id] = CLOSE;
    if (!trace_region(&t, loop->regions[0]))
        return false;
    for (size_t i = 0; i < found->params.count; i++)
        if (!is_product(&t, found->params.items[i]))
            return false;
    return true;
}

kg_running_products kg_find_running_products(const kg_sweep *s, const kg_value *loop)
{
    const kg_values *params = &loop->regions[0]->params;
    kg_running_products found = {0};
    for (size_t i = 1, tried = 0; i < params->count && tried < MOST_PRODUCTS; i++) {
        if (!kg_type_is_float(params->items[i]->type) || kg_type_size(params->items[i]->type) < 4 ||
            !is_product(NULL, params->items[i]))
            continue;
        tried++;
        kg_running_products more = {.params = found.params};
        KG_PUSH(s->module->scratch, more.params, params->items[i]);
        if (can_invert(s, loop, &more))
            found = more;
    }
    return found;
}
