/* Looks at the operations that lie on a cycle from a float variable back to itself. */
#include "ad/recurrences.h"

enum { MOST_VARIABLES = 64 };

/* Sets of the loop's variables, by value id. */
typedef struct flows {
    uint64_t *sources; /* those that the value is computed from */
    uint64_t *targets; /* those that it reaches, in this trip or a later one */
} flows;

static void spread_back(const flows *f, const kg_region *body)
{
    for (size_t i = 1; i < body->params.count; i++)
        f->targets[body->yields.items[i]->id] |= f->targets[body->params.items[i]->id];
    KG_FOR_EACH_REVERSE (inst, body)
        for (size_t i = 0; i < inst->args.count && kg_type_is_float(inst->type); i++)
            f->targets[kg_arg(inst, i)->id] |= f->targets[inst->id];
}

static flows find_flows(kg_module *module, const kg_region *body)
{
    flows f = {KG_NEW_ARRAY(module->scratch, uint64_t, module->value_count),
               KG_NEW_ARRAY(module->scratch, uint64_t, module->value_count)};
    for (size_t i = 1; i < body->params.count; i++) {
        const kg_value *variable = body->params.items[i];
        f.sources[variable->id] = f.targets[variable->id] = UINT64_C(1) << i;
    }
    KG_FOR_EACH (inst, body)
        for (size_t i = 0; i < inst->args.count && kg_type_is_float(inst->type); i++)
            f.sources[inst->id] |= f.sources[kg_arg(inst, i)->id];
    for (size_t round = 1; round < body->params.count; round++)
        spread_back(&f, body);
    return f;
}

/* Whether operand `index` lies on a cycle through `inst`. */
static bool comes_round(const flows *f, const kg_value *inst, size_t index)
{
    return f->sources[kg_arg(inst, index)->id] & f->targets[inst->id];
}

static bool is_product(const kg_value *inst)
{
    return inst->op == KG_OP_FMUL || inst->op == KG_OP_FMA || inst->op == KG_OP_FDIV;
}

static bool is_sum(const kg_value *inst)
{
    return inst->op == KG_OP_FADD || inst->op == KG_OP_FSUB || inst->op == KG_OP_FMA;
}

static bool is_fixed_variable(const kg_value *value, const kg_value *loop)
{
    return !kg_is_const(value) &&
           !kg_is_inside(value->op == KG_OP_LOAD ? kg_arg(value, 0) : value, loop);
}

bool kg_needs_its_history(kg_module *module, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    if (body->params.count > MOST_VARIABLES)
        return false;
    flows f = find_flows(module, body);
    bool scales = false, shifts = false;
    KG_FOR_EACH (inst, body) {
        if (!(f.sources[inst->id] & f.targets[inst->id]))
            continue;
        if (kg_class(inst) == KG_CLASS_MATH ||
            (is_product(inst) && comes_round(&f, inst, 0) && comes_round(&f, inst, 1)))
            return true;
        shifts |= is_sum(inst);
        for (size_t i = 0; i < 2 && is_product(inst); i++) /* as in Horner's rule */
            scales |= comes_round(&f, inst, i) && is_fixed_variable(kg_arg(inst, !i), loop);
    }
    return scales && shifts;
}
