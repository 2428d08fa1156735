/* Sums in a register all that one thread adds to one address.
 *
 * Adds commute, so each can wait until something looks at its buffer: a load, a store or a take, or
 * a barrier if the function has any of those. While it waits it merges with adds to the same
 * address, leaves an `if` as two results (the amount, and whether it happened), and leaves a loop
 * in which its address is fixed as two variables.
 */
#include "ad/accumulate.h"
#include "analysis/effects.h"
#include "opt/suppose.h"

enum { MOST_WAITING = 160, MOST_CARRIED = 64 };

typedef struct merger {
    kg_module *module;
    kg_indices *indices;
    const bool *is_observed;
    bool reduces, changed;
} merger;

bool kg_is_shadow_add(const kg_value *inst)
{
    return inst->op == KG_OP_ATOMIC && inst->imm == KG_COMBINE_ADD &&
           inst->buffer->role == KG_ROLE_SHADOW;
}

kg_value *kg_build_add(kg_builder *b, const kg_add *add)
{
    kg_builder inside = kg_is_int(add->on, 1) ? *b : kg_build_when(b, add->on);
    inside.position = add->position;
    return kg_build_atomic(&inside, KG_COMBINE_ADD, add->buffer, add->offset, add->amount);
}

/* Emits `due`, at the latest in front of `before`. */
static void emit(const merger *m, kg_region *region, kg_value *before, kg_adds *due)
{
    if (due->count == 0)
        return;
    kg_builder b = {m->module, region, before, due->items[0].last->position};
    if (m->reduces)
        kg_emit_reductions(m->indices, &b, due);
    for (size_t i = due->count; i-- > 0;) {
        b = kg_builder_after(m->module, due->items[i].last);
        kg_build_add(&b, &due->items[i]);
    }
    due->count = 0;
}

static bool observes_alone(const kg_value *inst, const kg_buffer *buffer)
{
    if (kg_class(inst) == KG_CLASS_MEMORY)
        return inst->buffer == buffer && !kg_is_shadow_add(inst);
    return kg_orders_memory(inst);
}

static bool observes(const merger *m, const kg_value *inst, const kg_buffer *buffer)
{
    if (!m->is_observed[buffer->id])
        return false;
    KG_FOR_EACH_REGION (region, inst)
        KG_WALK (inner, region)
            if (observes_alone(inner, buffer))
                return true;
    return observes_alone(inst, buffer);
}

static size_t count_adds_to(const kg_adds *adds, const kg_buffer *buffer)
{
    size_t count = 0;
    for (size_t i = 0; i < adds->count; i++)
        count += adds->items[i].buffer == buffer;
    return count;
}

/* A warp sums 32 adds at a time, and then adds once for each buffer among them. So where too many
 * wait, a buffer that has that many goes alone. Returns whether one did. */
static bool emit_full_batch(const merger *m, kg_adds *waiting, kg_value *inst)
{
    const kg_buffer *buffer = waiting->items[0].buffer;
    if (!m->reduces || count_adds_to(waiting, buffer) < KG_WARP_THREADS)
        return false;
    kg_adds due = {0};
    size_t kept = 0;
    for (size_t i = 0; i < waiting->count; i++) {
        if (waiting->items[i].buffer == buffer && due.count < KG_WARP_THREADS)
            KG_PUSH(m->module->scratch, due, waiting->items[i]);
        else
            waiting->items[kept++] = waiting->items[i];
    }
    waiting->count = kept;
    emit(m, inst->parent, inst, &due);
    return true;
}

static void emit_observed(const merger *m, kg_adds *waiting, kg_value *inst)
{
    while (waiting->count > KG_WARP_THREADS &&
           (waiting->count >= MOST_WAITING || observes(m, inst, waiting->items[0].buffer)))
        if (!emit_full_batch(m, waiting, inst))
            break;
    kg_adds due = {0};
    size_t kept = 0;
    for (size_t i = 0; i < waiting->count; i++) {
        if (waiting->count >= MOST_WAITING || observes(m, inst, waiting->items[i].buffer))
            KG_PUSH(m->module->scratch, due, waiting->items[i]);
        else
            waiting->items[kept++] = waiting->items[i];
    }
    waiting->count = kept;
    emit(m, inst->parent, inst, &due);
}

/* `b` is where the new add has just become known. */
static void wait_with(merger *m, kg_builder *b, kg_adds *waiting, kg_add add)
{
    for (kg_add *old = waiting->items; old < waiting->items + waiting->count; old++) {
        if (old->buffer != add.buffer || old->is_exported || add.is_exported ||
            old->amount->type != add.amount->type || !kg_same_linear(old->form, add.form))
            continue;
        if (old->on != add.on && !kg_is_int(old->on, 1))
            old->on = kg_is_int(add.on, 1) ? add.on : kg_build2(b, KG_OP_OR, old->on, add.on);
        old->last = old->amount = kg_build_sum(b, old->amount, add.amount);
        return;
    }
    KG_PUSH(m->module->scratch, *waiting, add);
}

/* Adds that happen together share one result, by which they can be told. */
static kg_value *flag_result(kg_module *module, kg_value *branch, kg_value *if_true,
                             kg_value *if_false)
{
    for (size_t i = 0; i < branch->results.count; i++)
        if (branch->regions[0]->yields.items[i] == if_true &&
            branch->regions[1]->yields.items[i] == if_false)
            return branch->results.items[i];
    return kg_if_add_result(module, branch, if_true, if_false);
}

/* As it is for an add that has left other branches before. */
static bool is_zero_unless(kg_module *module, kg_value *amount, const kg_value *condition)
{
    kg_suppositions s = {.module = module, .is_exact = true};
    kg_suppose(&s, condition, kg_zero(module, KG_BOOL));
    return kg_supposed_value(&s, amount) == kg_zero(module, amount->type);
}

static void leave_arm(kg_module *module, kg_add *add, kg_value *branch, const kg_region *arm)
{
    kg_value *zero = kg_zero(module, add->amount->type), *no = kg_zero(module, KG_BOOL);
    if (arm == branch->regions[1]) {
        add->on = flag_result(module, branch, no, add->on);
        add->amount = kg_if_add_result(module, branch, zero, add->amount);
        return;
    }
    add->on = kg_is_int(add->on, 1) ? kg_arg(branch, 0) : flag_result(module, branch, add->on, no);
    if (!is_zero_unless(module, add->amount, kg_arg(branch, 0)) ||
        !kg_make_available(add->amount, branch))
        add->amount = kg_if_add_result(module, branch, add->amount, zero);
}

static void leave_loop(kg_module *module, kg_add *add, kg_value *loop)
{
    kg_builder end = kg_builder_at_end(module, loop->regions[0]);
    kg_value *sum = kg_loop_add_variable(module, loop, kg_zero(module, add->amount->type));
    sum->name = add->buffer->name;
    sum->position = add->position;
    kg_loop_set_next(sum, kg_build_sum(&end, sum, add->amount));
    add->amount = kg_loop_final(sum);
    if (!kg_is_inside(add->on, loop) && kg_is_int(kg_arg(loop, 0), 1)) {
        kg_builder before = kg_builder_before(module, loop);
        kg_value *limit = kg_loop_limit(loop);
        kg_value *enters = kg_build2(&before, KG_OP_ULT, kg_zero(module, limit->type), limit);
        add->on = kg_is_const(limit) ? add->on : kg_build2(&before, KG_OP_AND, add->on, enters);
        return;
    }
    kg_value *ever = kg_loop_add_variable(module, loop, kg_zero(module, KG_BOOL));
    kg_loop_set_next(ever, kg_build2(&end, KG_OP_OR, ever, add->on));
    add->on = kg_loop_final(ever);
}

/* Lanes can compare addresses only where they all are, so such an address is worth handing out. */
static bool export_offset(const merger *m, const kg_adds *adds, kg_add *add)
{
    for (const kg_add *other = adds->items; m->reduces && other < adds->items + adds->count;
         other++) {
        if (other->buffer != add->buffer ||
            !kg_lanes_may_meet(m->indices, add->buffer, add->form, other->form))
            continue;
        add->offset = kg_export(m->module, add->offset, kg_undef(m->module, KG_I64));
        add->is_exported = true;
        return true;
    }
    return false;
}

/* A loop that carries a large state has no registers for sums that shared memory can hold. */
static bool is_crowded(const kg_value *loop, const kg_add *add)
{
    return add->buffer->space == KG_SHARED && loop->results.count > MOST_CARRIED;
}

static kg_adds merge_in(merger *m, kg_region *region);

static void merge_from(merger *m, kg_value *control, kg_adds *waiting)
{
    kg_builder after = kg_builder_after(m->module, control);
    KG_FOR_EACH_REGION (inner, control) {
        kg_adds adds = merge_in(m, inner), stuck = {0};
        for (kg_add *add = adds.items; add < adds.items + adds.count; add++) {
            bool is_loop = control->op == KG_OP_LOOP;
            bool leaves =
                !(is_loop && (observes(m, control, add->buffer) || is_crowded(control, add))) &&
                (kg_make_available(add->offset, control) ||
                 (!is_loop && export_offset(m, &adds, add)));
            if (!leaves) {
                KG_PUSH(m->module->scratch, stuck, *add);
                continue;
            }
            if (is_loop)
                leave_loop(m->module, add, control);
            else
                leave_arm(m->module, add, control, inner);
            add->last = control;
            wait_with(m, &after, waiting, *add);
        }
        emit(m, inner, NULL, &stuck);
    }
}

/* Returns the adds that are still waiting at the region's end. */
static kg_adds merge_in(merger *m, kg_region *region)
{
    kg_adds waiting = {0};
    KG_FOR_EACH (inst, region) {
        if (kg_op_is_pure(inst->op))
            continue;
        emit_observed(m, &waiting, inst);
        if (kg_class(inst) == KG_CLASS_CONTROL) {
            merge_from(m, inst, &waiting);
        } else if (kg_is_shadow_add(inst)) {
            /* A sum with zero marks the place, and is folded away later. */
            kg_builder b = kg_builder_before(m->module, inst);
            kg_value *amount = kg_build_sum(&b, kg_arg(inst, 1), kg_zero(m->module, inst->type));
            wait_with(m, &b, &waiting,
                      (kg_add){inst->buffer, kg_arg(inst, 0), amount, kg_int(m->module, KG_BOOL, 1),
                               kg_linear_of(m->indices, kg_arg(inst, 0)), amount,
                               m->is_observed[inst->buffer->id], .position = inst->position});
            kg_remove(inst);
            m->changed = true;
        }
    }
    return waiting;
}

const bool *kg_find_observed(const kg_function *function)
{
    bool *is_observed =
        KG_NEW_ARRAY(function->module->scratch, bool, function->module->buffers.count);
    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_MEMORY && !kg_is_shadow_add(inst))
            is_observed[inst->buffer->id] = true;
    return is_observed;
}

static bool merge(kg_function *function, bool reduces)
{
    kg_module *module = function->module;
    if (!kg_region_holds(function->body, kg_is_shadow_add))
        return false;
    merger m = {module, kg_analyse_indices(function), kg_find_observed(function), reduces, false};
    kg_adds waiting = merge_in(&m, function->body);
    emit(&m, function->body, NULL, &waiting);
    return m.changed;
}

bool kg_merge_adds(kg_function *function)
{
    return merge(function, false);
}

bool kg_reduce_adds(kg_function *function)
{
    return merge(function, true);
}

bool kg_blocks_share_adds(const kg_function *function)
{
    kg_indices *indices = NULL;
    KG_WALK (inst, function->body) {
        if (!kg_is_shadow_add(inst) || inst->buffer->space != KG_GLOBAL)
            continue;
        indices = indices ? indices : kg_analyse_indices(function);
        const kg_linear *form = kg_linear_of(indices, kg_arg(inst, 0));
        size_t own = 0;
        while (own < form->count && form->terms[own].variable->kind == KG_THREAD_PIECE)
            own++;
        if (own == form->count)
            return true;
    }
    return false;
}
