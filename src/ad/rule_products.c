/* Following the derivatives that a rule takes through its code. */
#include "ad/rules.h"
#include "analysis/effects.h"

/* What depends on a derivative that the rule takes. */
typedef struct dependence {
    kg_map values;
    bool *buffers;
    bool changed;
} dependence;

static bool depends(const dependence *d, const kg_value *value)
{
    return kg_map_get(&d->values, value) != NULL;
}

static void spread(dependence *d, bool holds, kg_value *to)
{
    if (!holds || depends(d, to))
        return;
    kg_map_set(&d->values, to, to);
    d->changed = true;
}

static void spread_through_control(dependence *d, const kg_value *control)
{
    bool is_loop = control->op == KG_OP_LOOP;
    for (size_t i = is_loop; i < control->results.count; i++) {
        bool holds = is_loop && depends(d, kg_arg(control, i));
        KG_FOR_EACH_REGION (inner, control)
            holds |= depends(d, inner->yields.items[i]);
        spread(d, holds, control->results.items[i]);
        if (is_loop)
            spread(d, holds, control->regions[0]->params.items[i]);
    }
}

static void spread_through(dependence *d, kg_value *inst)
{
    bool holds = kg_reads_memory(inst) && d->buffers[inst->buffer->id];
    for (size_t i = 0; i < inst->args.count; i++)
        holds |= depends(d, kg_arg(inst, i));
    spread(d, holds, inst);
    if (holds && kg_writes_memory(inst))
        d->buffers[inst->buffer->id] = true;
}

static dependence find_dependence(kg_module *module, const kg_rule *rule)
{
    dependence d = {
        {.module = module}, KG_NEW_ARRAY(module->scratch, bool, module->buffers.count), true};
    for (size_t i = 0; i < rule->taken.count; i++)
        if (rule->taken.items[i])
            spread(&d, true, rule->taken.items[i]);
    while (d.changed) {
        d.changed = false;
        KG_WALK (inst, &rule->code) {
            if (kg_class(inst) == KG_CLASS_CONTROL)
                spread_through_control(&d, inst);
            else
                spread_through(&d, inst);
        }
    }
    return d;
}

/* ---- Zeros ---- */

static bool is_quotient(const kg_value *inst)
{
    return inst->op == KG_OP_FDIV || inst->op == KG_OP_FAST_DIVIDE;
}

static kg_value *build_with_zeros(kg_builder *b, const kg_value *inst)
{
    kg_value *x = kg_arg(inst, 0), *y = kg_arg(inst, 1);
    if (is_quotient(inst))
        y = kg_build2(b, inst->op, kg_float(b->module, y->type, 1), y);
    kg_value *product = kg_build2(b, KG_OP_MULZ, x, y);
    return inst->op == KG_OP_FMA ? kg_build2(b, KG_OP_FADD, product, kg_arg(inst, 2)) : product;
}

/* A quotient becomes a product too, so that the rule stays visibly linear. */
void kg_let_zeros_win(kg_module *module, kg_rule *rule)
{
    dependence d = find_dependence(module, rule);
    KG_WALK (inst, &rule->code) {
        bool is_product = inst->op == KG_OP_FMUL || inst->op == KG_OP_FMA;
        if (!is_product && !is_quotient(inst))
            continue;
        kg_value *x = kg_arg(inst, 0), *y = kg_arg(inst, 1);
        if (is_product ? !depends(&d, x) && !depends(&d, y) : !depends(&d, x) || depends(&d, y))
            continue;
        kg_builder b = kg_builder_before(module, inst);
        kg_replace(inst, build_with_zeros(&b, inst));
        kg_remove(inst);
    }
    kg_resolve_region(&rule->code);
    for (size_t i = 0; i < rule->given.count; i++)
        rule->given.items[i] = rule->given.items[i] ? kg_resolve(rule->given.items[i]) : NULL;
}

/* ---- Linearity ---- */

static bool is_term(const dependence *d, const kg_value *value)
{
    return depends(d, value) || value->op == KG_OP_UNDEF || kg_is_float(value, 0);
}

static bool control_is_linear(const dependence *d, const kg_value *control)
{
    for (size_t i = 0; i < control->results.count; i++) {
        if (!depends(d, control->results.items[i]))
            continue;
        KG_FOR_EACH_REGION (inner, control)
            if (!is_term(d, inner->yields.items[i]))
                return false;
        if (control->op == KG_OP_LOOP && !is_term(d, kg_arg(control, i)))
            return false;
    }
    return true;
}

static bool is_linear(const dependence *d, const kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_CONTROL)
        return control_is_linear(d, inst);
    if (inst->op == KG_OP_STORE && d->buffers[inst->buffer->id])
        return inst->buffer->space == KG_PRIVATE && is_term(d, kg_arg(inst, 1));
    if (!depends(d, inst))
        return true;
    switch (inst->op) {
    case KG_OP_FNEG:
    case KG_OP_FCONVERT: return true;
    case KG_OP_LOAD: return kg_type_is_float(inst->type);
    case KG_OP_FADD:
    case KG_OP_FSUB: return is_term(d, kg_arg(inst, 0)) && is_term(d, kg_arg(inst, 1));
    case KG_OP_SELECT: return is_term(d, kg_arg(inst, 1)) && is_term(d, kg_arg(inst, 2));
    case KG_OP_MULZ: return depends(d, kg_arg(inst, 0)) != depends(d, kg_arg(inst, 1));
    default: return false;
    }
}

const kg_value *kg_find_nonlinearity(kg_module *module, const kg_rule *rule)
{
    dependence d = find_dependence(module, rule);
    KG_WALK (inst, &rule->code)
        if (!is_linear(&d, inst))
            return inst;
    for (size_t i = 0; i < rule->given.count; i++)
        if (rule->given.items[i] && !is_term(&d, rule->given.items[i]))
            return rule->given.items[i];
    return NULL;
}
