/* Building a plan. */
#include "plan/plan.h"

kg_plan *kg_plan_create(kg_module *module, size_t parameter_count)
{
    kg_plan *plan = KG_NEW(module->arena, kg_plan);
    plan->module = module;
    plan->parameter_count = parameter_count;
    plan->directions = 1;
    size_t ports = KG_MOST_DIRECTIONS * parameter_count;
    plan->given = KG_NEW_ARRAY(module->arena, kg_buffer *, ports);
    plan->wanted = KG_NEW_ARRAY(module->arena, kg_buffer *, ports);
    plan->scalar_tangents = KG_NEW_ARRAY(module->arena, kg_value *, ports);
    return plan;
}

void kg_plan_provide(kg_plan *plan, kg_buffer *buffer, kg_provider provider,
                     const kg_quantity *bytes)
{
    buffer->is_aligned |= provider != KG_FROM_CALLER;
    KG_PUSH(plan->module->arena, plan->allocations, (kg_allocation){buffer, provider, bytes});
}

kg_buffer *kg_plan_add_buffer(kg_plan *plan, const char *name, kg_role role, kg_dtype dtype,
                              kg_provider provider, const kg_quantity *bytes)
{
    kg_buffer *buffer = kg_module_add_buffer(plan->module, name, KG_GLOBAL, role, dtype, 0);
    buffer->is_aligned = true; /* the runtime stages a caller's pointer that is not */
    kg_plan_provide(plan, buffer, provider, bytes);
    return buffer;
}

const kg_quantity *kg_plan_bytes(const kg_plan *plan, const kg_buffer *buffer)
{
    for (size_t i = 0; i < plan->allocations.count; i++)
        if (plan->allocations.items[i].buffer == buffer)
            return plan->allocations.items[i].bytes;
    return kg_number(plan->module->quantities, (int64_t)buffer->size);
}

const kg_quantity *kg_plan_user_bytes(const kg_plan *plan)
{
    kg_quantities *q = plan->module->quantities;
    const kg_quantity *bytes = kg_number(q, 0);
    for (size_t i = 0; i < plan->allocations.count; i++)
        if (plan->allocations.items[i].buffer->role == KG_ROLE_USER)
            bytes = kg_calculate(q, KG_SUM, bytes, plan->allocations.items[i].bytes);
    return bytes;
}

void kg_plan_add_copy(kg_plan *plan, kg_copies *copies, kg_buffer *origin)
{
    kg_buffer *copy = kg_module_add_buffer(plan->module, origin->name, KG_GLOBAL, KG_ROLE_INTERNAL,
                                           origin->dtype, 0);
    copy->origin = origin;
    KG_PUSH(plan->module->arena, *copies, copy);
}

kg_value *kg_plan_add_scalar(kg_plan *plan, const char *name, kg_dtype dtype,
                             const kg_quantity *value)
{
    for (size_t i = 0; i < plan->scalars.count; i++) {
        const kg_derived_scalar *old = &plan->scalars.items[i];
        if (old->value == value && old->leaf->type == kg_dtype_type(dtype))
            return kg_leaf(plan->module, KG_OP_SCALAR, old->leaf->type, old->leaf->imm, NULL);
    }
    kg_value *leaf = kg_module_add_scalar(plan->module, name, dtype, -1);
    KG_PUSH(plan->module->arena, plan->scalars, (kg_derived_scalar){leaf, value});
    return leaf;
}

static kg_step *add_step(kg_plan *plan, kg_phase phase, kg_step_kind kind, kg_buffer *to)
{
    kg_step *step = KG_NEW(plan->module->arena, kg_step);
    step->kind = kind;
    step->to = to;
    KG_PUSH(plan->module->arena, plan->steps[phase], step);
    return step;
}

void kg_plan_zero(kg_plan *plan, kg_phase phase, kg_buffer *buffer)
{
    add_step(plan, phase, KG_STEP_ZERO, buffer);
}

void kg_plan_copy(kg_plan *plan, kg_phase phase, kg_buffer *to, kg_buffer *from)
{
    add_step(plan, phase, KG_STEP_COPY, to)->from = from;
}

void kg_plan_upload(kg_plan *plan, kg_buffer *buffer)
{
    add_step(plan, KG_FORWARD, KG_STEP_UPLOAD, buffer);
}

kg_step *kg_plan_launch(kg_plan *plan, kg_phase phase, kg_function *function)
{
    kg_step *step = add_step(plan, phase, KG_STEP_LAUNCH, NULL);
    step->function = function;
    return step;
}

void kg_plan_do_last_first(kg_plan *plan, kg_phase phase)
{
    kg_step **steps = plan->steps[phase].items;
    for (size_t i = plan->steps[phase].count - 1; i > 0; i--) {
        kg_step *last = steps[i];
        steps[i] = steps[i - 1];
        steps[i - 1] = last;
    }
}

static void list_quantities(kg_arena *arena, const kg_step *step, kg_quantity_list *list)
{
    for (int axis = 0; axis < 3; axis++)
        KG_PUSH(arena, *list, step->grid[axis]);
    if (step->log)
        KG_PUSH(arena, *list, step->log->bound);
    if (step->tape)
        KG_PUSH(arena, *list, step->tape->bound);
    if (step->checkpoints)
        KG_PUSH(arena, *list, step->checkpoints->unit);
    if (step->with_checkpoints)
        list_quantities(arena, step->with_checkpoints, list);
}

void kg_plan_finish(kg_plan *plan)
{
    kg_arena *scratch = plan->module->scratch;
    kg_quantity_list wanted = {0};
    for (size_t i = 0; i < plan->allocations.count; i++)
        KG_PUSH(scratch, wanted, plan->allocations.items[i].bytes);
    for (size_t i = 0; i < plan->scalars.count; i++)
        KG_PUSH(scratch, wanted, plan->scalars.items[i].value);
    for (kg_phase phase = 0; phase < KG_PHASE_COUNT; phase++)
        for (size_t i = 0; i < plan->steps[phase].count; i++)
            list_quantities(scratch, plan->steps[phase].items[i], &wanted);
    kg_finish_quantities(plan->module->quantities, &wanted);
}
