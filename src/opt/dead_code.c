/* Removes whatever nothing that can be observed depends on, by marking from what can.
 *
 * Stores to memory that ends with the function live only if a live instruction reads that buffer.
 * A SAVE lives only if a RESTORE of its edge does; then every copy of both ends lives, so that the
 * stack stays balanced. The copies of a LOG_READ likewise live or die together.
 */
#include "opt/fold.h"

enum { OBSERVED = 1, USED = 2 };

typedef struct marker {
    kg_module *module;
    uint8_t *live; /* by id */
    kg_values pending;
    kg_values *buffer_writes; /* by buffer id */
    KG_VECTOR(kg_values) edges;
    kg_values counts; /* the barriers that count */
} marker;

static inline void mark_as(marker *m, kg_value *value, unsigned reason)
{
    if (!m->live[value->id] && kg_class(value) != KG_CLASS_LEAF)
        KG_PUSH(m->module->scratch, m->pending, value);
    m->live[value->id] |= reason;
}

static inline void mark(marker *m, kg_value *value)
{
    mark_as(m, value, USED);
}

static void mark_all_once(marker *m, kg_values *values)
{
    while (values->count)
        mark(m, values->items[--values->count]);
}

static void mark_projection(marker *m, const kg_value *value)
{
    kg_value *control = value->owner;
    mark(m, control);
    KG_FOR_EACH_REGION (inner, control)
        mark(m, inner->yields.items[value->imm]);
    if (control->op == KG_OP_LOOP)
        mark(m, kg_arg(control, value->imm));
}

static void mark_needs(marker *m, kg_value *value)
{
    if (kg_class(value) == KG_CLASS_PROJECTION) {
        mark_projection(m, value);
        return;
    }
    if (value->parent && value->parent->owner)
        mark(m, value->parent->owner);
    if (value->op == KG_OP_LOOP) {
        mark(m, value->results.items[0]);
        mark(m, kg_loop_limit(value));
        return;
    }
    for (size_t i = 0; i < value->args.count; i++)
        mark(m, kg_arg(value, i));
    if (kg_reads_memory(value))
        mark_all_once(m, &m->buffer_writes[value->buffer->id]);
    if (value->op == KG_OP_RESTORE || value->op == KG_OP_LOG_READ)
        mark_all_once(m, &m->edges.items[value->imm]);
}

static void mark_if_observable(marker *m, kg_value *inst)
{
    kg_arena *scratch = m->module->scratch;
    if (inst->op == KG_OP_BARRIER_COUNT)
        KG_PUSH(scratch, m->counts, inst);
    if (inst->op == KG_OP_SAVE || inst->op == KG_OP_RESTORE || inst->op == KG_OP_LOG_READ) {
        while (m->edges.count <= inst->imm)
            KG_PUSH(scratch, m->edges, (kg_values){0});
        KG_PUSH(scratch, m->edges.items[inst->imm], inst);
        if (inst->flags & KG_LOGGED)
            mark(m, inst);
    } else if (kg_writes_memory(inst) &&
               (inst->buffer->space != KG_GLOBAL || inst->buffer->is_temporary)) {
        KG_PUSH(scratch, m->buffer_writes[inst->buffer->id], inst);
    } else if (kg_writes_memory(inst) || kg_orders_memory(inst) || inst->flags & KG_VOLATILE ||
               kg_class(inst) == KG_CLASS_EFFECT) {
        mark_as(m, inst, OBSERVED);
    }
}

static bool drop_dead_results(const marker *m, kg_value *control)
{
    bool *keep = KG_NEW_ARRAY(m->module->scratch, bool, control->results.count);
    bool changed = false;
    for (size_t i = 0; i < control->results.count; i++) {
        keep[i] = m->live[control->results.items[i]->id] ||
                  (control->op == KG_OP_LOOP && m->live[control->regions[0]->params.items[i]->id]);
        changed |= !keep[i];
    }
    if (changed)
        kg_drop_results(control, keep);
    return changed;
}

static bool sweep(const marker *m, kg_region *region)
{
    bool changed = false;
    KG_FOR_EACH (inst, region) {
        if (!m->live[inst->id]) {
            kg_remove(inst);
            changed = true;
        } else if (kg_class(inst) == KG_CLASS_CONTROL) {
            changed |= drop_dead_results(m, inst);
            KG_FOR_EACH_REGION (inner, inst)
                changed |= sweep(m, inner);
        }
    }
    return changed;
}

static bool drop_unused_counts(const marker *m)
{
    bool changed = false;
    for (size_t i = 0; i < m->counts.count; i++) {
        kg_value *inst = m->counts.items[i];
        if (!(m->live[inst->id] & USED)) {
            inst->op = KG_OP_BARRIER;
            inst->type = KG_VOID;
            inst->args.count = 0;
            changed = true;
        }
    }
    return changed;
}

bool kg_remove_dead_code(kg_function *function)
{
    kg_module *module = function->module;
    marker m = {.module = module,
                .live = KG_NEW_ARRAY(module->scratch, uint8_t, module->value_count),
                .buffer_writes = KG_NEW_ARRAY(module->scratch, kg_values, module->buffers.count)};
    KG_WALK (inst, function->body)
        if (!kg_op_is_pure(inst->op))
            mark_if_observable(&m, inst);
    while (m.pending.count)
        mark_needs(&m, m.pending.items[--m.pending.count]);
    bool changed = sweep(&m, function->body);
    if (!drop_unused_counts(&m))
        return changed;
    kg_remove_dead_code(function); /* what was counted */
    return true;
}
