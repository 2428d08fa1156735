/* Every value starts as the same in all lanes, and differences spread until nothing changes. */
#include "analysis/varying.h"

typedef struct spread {
    bool *varies;
    bool changed;
} spread;

static bool varies(spread *s, const kg_value *value)
{
    return s->varies[value->id] |= value->op == KG_OP_LANE;
}

static void mark(spread *s, const kg_value *value, bool differs)
{
    s->changed |= differs && !s->varies[value->id];
    s->varies[value->id] |= differs;
}

static void visit_control(spread *s, const kg_value *control)
{
    const kg_region *first = control->regions[0];
    bool is_loop = control->op == KG_OP_LOOP;
    mark(s, control, varies(s, kg_arg(control, 0)));
    if (is_loop)
        mark(s, control, varies(s, kg_loop_limit(control)) || varies(s, first->yields.items[0]));
    for (size_t i = 0; i < control->results.count; i++) {
        const kg_value *other = is_loop ? kg_arg(control, i) : control->regions[1]->yields.items[i];
        bool differs =
            (i > 0 || !is_loop) && (varies(s, first->yields.items[i]) || varies(s, other));
        if (is_loop)
            mark(s, first->params.items[i], differs);
        mark(s, control->results.items[i], differs || varies(s, control));
    }
}

static void visit_instruction(spread *s, const kg_value *inst)
{
    bool differs = inst->flags & KG_CONSECUTIVE || inst->op == KG_OP_SHUFFLE_XOR;
    for (size_t i = 0; i < inst->args.count; i++)
        differs |= varies(s, kg_arg(inst, i));
    /* An atomic gives each lane another value, unless it is the only one that the lanes make. */
    differs |=
        kg_writes_memory(inst) && inst->op != KG_OP_STORE && !(inst->flags & KG_WARP_UNIFORM);
    mark(s, inst, differs && inst->op != KG_OP_BALLOT && inst->op != KG_OP_SHUFFLE_INDEX);
}

static void visit_region(spread *s, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_LOOP)
            visit_control(s, inst);
        KG_FOR_EACH_REGION (inner, inst)
            visit_region(s, inner);
        (kg_class(inst) == KG_CLASS_CONTROL ? visit_control : visit_instruction)(s, inst);
    }
}

bool *kg_find_varying(const kg_function *function)
{
    const kg_module *module = function->module;
    spread s = {KG_NEW_ARRAY(module->scratch, bool, module->value_count), true};
    while (s.changed) {
        s.changed = false;
        visit_region(&s, function->body);
    }
    return s.varies;
}
