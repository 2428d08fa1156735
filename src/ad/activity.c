/* Activity, as two searches over one graph of flows: forward from the sources, and back from the
 * sinks. Its nodes are the values, then the buffers. */
#include "ad/activity.h"

#include "ad/partials.h"
#include "ad/rules.h"

enum { VARIED = 1, USEFUL = 2 };

struct kg_activity {
    kg_module *module;
    uint8_t *values, *buffers;
    size_t value_count, buffer_count;
};

typedef KG_VECTOR(uint32_t) nodes;

typedef struct graph {
    kg_module *module;
    nodes *edges[2]; /* forward, then backward */
    uint8_t *marks;
    uint32_t first_buffer;
} graph;

bool kg_atomic_selects(const kg_value *atomic)
{
    return atomic->op == KG_OP_ATOMIC && atomic->imm >= KG_COMBINE_EXCHANGE &&
           atomic->imm <= KG_COMBINE_FMAX;
}

static void link_nodes(graph *g, uint32_t from, uint32_t to)
{
    KG_PUSH(g->module->scratch, g->edges[0][from], to);
    KG_PUSH(g->module->scratch, g->edges[1][to], from);
}

static void link_values(graph *g, const kg_value *from, const kg_value *to)
{
    if (kg_type_is_float(from->type) && kg_type_is_float(to->type))
        link_nodes(g, from->id, to->id);
}

static void link_control(graph *g, const kg_value *control)
{
    for (size_t i = 0; i < control->results.count; i++) {
        const kg_value *result = control->results.items[i];
        if (!kg_type_is_float(result->type))
            continue;
        KG_FOR_EACH_REGION (inner, control)
            link_values(g, inner->yields.items[i], result);
        if (control->op == KG_OP_LOOP) {
            const kg_region *body = control->regions[0];
            link_values(g, kg_arg(control, i), result);
            link_values(g, kg_arg(control, i), body->params.items[i]);
            link_values(g, body->yields.items[i], body->params.items[i]);
        }
    }
}

/* Through a function that has a rule, each input may reach each output, and the body is cut off. */
static void link_mark(graph *g, const kg_value *mark)
{
    if (mark->op == KG_OP_RULE_OUTPUT &&
        (kg_arg(mark, 0)->op != KG_OP_RULE_CALL || kg_arg(mark, 0)->parent != mark->parent))
        kg_raise(
            g->module->arena, KG_INTERNAL_ERROR, mark->position,
            "a result of `%s` has been parted from its rule; please report this bug in kerngrad",
            mark->text);
    if (mark->op == KG_OP_RULE_OUTPUT)
        link_nodes(g, kg_arg(mark, 0)->id, mark->id);
    if (mark->op == KG_OP_RULE_CALL)
        for (size_t i = 0; i < kg_rule_of(g->module, mark)->input_count; i++)
            link_nodes(g, kg_arg(mark, i)->id, mark->id);
}

static void link_instruction(graph *g, const kg_value *inst)
{
    kg_op_class class = kg_class(inst);
    if (class == KG_CLASS_CONTROL) {
        link_control(g, inst);
    } else if (class == KG_CLASS_RULE) {
        link_mark(g, inst);
    } else if (class == KG_CLASS_MEMORY) {
        uint32_t buffer = g->first_buffer + inst->buffer->id;
        if (kg_type_is_float(inst->type))
            link_nodes(g, buffer, inst->id);
        if (kg_writes_memory(inst) && kg_type_is_float(kg_arg(inst, 1)->type))
            link_nodes(g, kg_arg(inst, 1)->id, buffer);
    } else if (inst->op != KG_OP_BITCAST) {
        bool has_rule = class == KG_CLASS_FLOAT || class == KG_CLASS_MATH;
        for (unsigned i = 0; i < inst->args.count; i++)
            if (!has_rule || kg_has_partial(inst->op, i))
                link_values(g, kg_arg(inst, i), inst);
    }
}

static void search(graph *g, uint32_t start, uint8_t mark)
{
    nodes pending = {0};
    KG_PUSH(g->module->scratch, pending, start);
    while (pending.count) {
        uint32_t node = pending.items[--pending.count];
        if (g->marks[node] & mark)
            continue;
        g->marks[node] |= mark;
        const nodes *next = &g->edges[mark == USEFUL][node];
        for (size_t i = 0; i < next->count; i++)
            KG_PUSH(g->module->scratch, pending, next->items[i]);
    }
}

static void search_from_ends(graph *g, const kg_request *request)
{
    kg_module *module = g->module;
    for (size_t i = 0; i < module->buffers.count; i++) {
        int parameter = module->buffers.items[i]->parameter;
        if (parameter >= 0 && request->sources[parameter])
            search(g, g->first_buffer + (uint32_t)i, VARIED);
        if (parameter >= 0 && request->sinks[parameter])
            search(g, g->first_buffer + (uint32_t)i, USEFUL);
    }
    for (size_t i = 0; i < module->leaves.capacity; i++) {
        const kg_value *leaf = module->leaves.items[i];
        int parameter =
            leaf && leaf->op == KG_OP_SCALAR ? module->scalars.items[leaf->imm].parameter : -1;
        if (parameter >= 0 && request->sources[parameter])
            search(g, leaf->id, VARIED);
    }
}

static void refuse_active_results(const kg_activity *activity, const kg_function *function)
{
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_ATOMIC && kg_is_active(activity, inst))
            kg_raise(
                function->module->arena, KG_UNSUPPORTED, inst->position,
                "the value that this atomic returns from `%s` carries a derivative, but depends "
                "on the order in which threads arrive; read the cell after a barrier or in a "
                "later launch, or use a scan",
                inst->buffer->name);
}

kg_activity *kg_analyse_activity(kg_module *module, const kg_request *request)
{
    size_t count = module->value_count + module->buffers.count;
    graph g = {
        module,
        {KG_NEW_ARRAY(module->scratch, nodes, count), KG_NEW_ARRAY(module->scratch, nodes, count)},
        KG_NEW_ARRAY(module->arena, uint8_t, count),
        module->value_count};
    for (size_t i = 0; i < module->functions.count; i++)
        KG_WALK (inst, module->functions.items[i]->body)
            link_instruction(&g, inst);
    search_from_ends(&g, request);

    kg_activity *activity = KG_NEW(module->arena, kg_activity);
    *activity = (kg_activity){module, g.marks, g.marks + g.first_buffer, module->value_count,
                              module->buffers.count};
    for (size_t i = 0; i < module->functions.count; i++)
        refuse_active_results(activity, module->functions.items[i]);
    return activity;
}

bool kg_is_active(const kg_activity *activity, const kg_value *value)
{
    return value->id < activity->value_count && activity->values[value->id] == (VARIED | USEFUL);
}

bool kg_buffer_is_active(const kg_activity *activity, const kg_buffer *buffer)
{
    return buffer->id < activity->buffer_count &&
           activity->buffers[buffer->id] == (VARIED | USEFUL);
}

void kg_set_activity(kg_activity *activity, const kg_value *value, bool is_active)
{
    activity->values = kg_reserve(activity->module->arena, activity->values, &activity->value_count,
                                  (size_t)value->id + 1, 1);
    activity->values[value->id] = is_active ? VARIED | USEFUL : 0;
}

void kg_share_activity(kg_activity *activity, const kg_value *copy, const kg_value *original)
{
    kg_set_activity(activity, copy, kg_is_active(activity, original));
}
