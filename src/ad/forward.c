/* Forward mode: each active value gets a tangent beside it, and each active buffer a shadow that is
 * accessed wherever the buffer is. Control flow and collectives stay as they are. Each direction
 * has tangents and shadows of its own, and clean-up shares the slopes between them. */
#include "ad/forward.h"

#include "ad/accumulate.h"
#include "ad/partials.h"
#include "ad/riders.h"
#include "ad/rules.h"

typedef struct forward {
    kg_module *module;
    const kg_activity *activity;
    kg_direction *directions, *end;
} forward;

static kg_value *tangent_of(const kg_direction *d, const kg_value *value)
{
    return kg_derivative_of(&d->tangents, value);
}

static void set_tangent(kg_direction *d, const kg_value *value, kg_value *tangent)
{
    kg_name_derivative(d->tangents.module, tangent, value);
    kg_map_set(&d->tangents, value, tangent);
}

static kg_value *value_tangent(const kg_direction *d, kg_builder *b, kg_value *inst)
{
    switch (inst->op) {
    case KG_OP_LOAD: {
        const kg_shadow *shadow = kg_shadow_of(d->shadows, inst->buffer);
        return kg_build_load(b, kg_derivative_type(inst->type), shadow->buffer,
                             kg_build_shadow_offset(b, shadow, kg_arg(inst, 0)));
    }
    case KG_OP_WARP_REDUCE:
    case KG_OP_BLOCK_REDUCE: {
        kg_value *tangent = tangent_of(d, kg_arg(inst, 0));
        if (inst->imm == KG_COMBINE_ADD)
            return kg_build_reduce(b, inst->op, KG_COMBINE_ADD, tangent);
        kg_value *wins = kg_build2(b, KG_OP_FEQ, kg_arg(inst, 0), inst);
        tangent = kg_build_only_if(b, wins, tangent);
        return kg_build_winners_share(b, inst->op, tangent, wins);
    }
    default:
        if (kg_op_is_shuffle(inst->op))
            return kg_build_shuffle(b, inst->op, tangent_of(d, kg_arg(inst, 0)), kg_arg(inst, 1),
                                    (int)kg_arg(inst, 2)->imm);
        return kg_build_tangent(b, &d->tangents, inst);
    }
}

static void push_selection(const forward *f, kg_value *atomic)
{
    kg_builder before = kg_builder_before(f->module, atomic);
    kg_builder after = kg_builder_after(f->module, atomic);
    for (kg_direction *d = f->directions; d < f->end; d++) {
        kg_shadow *shadow = &d->shadows->of[atomic->buffer->id];
        kg_value *offset = kg_build_shadow_offset(&before, shadow, kg_arg(atomic, 0));
        kg_build_atomic(&after, KG_COMBINE_EXCHANGE, shadow->buffer, offset,
                        tangent_of(d, kg_arg(atomic, 1)))
            ->flags = KG_RIDES;
        shadow->is_contested = true;
    }
}

static void push_write(kg_builder *b, const kg_direction *d, const kg_value *write)
{
    const kg_shadow *shadow = kg_shadow_of(d->shadows, write->buffer);
    kg_value *offset = kg_arg(write, 0), *operand = kg_arg(write, 1);
    kg_value *tangent = kg_map_get(&d->tangents, operand);
    if (write->op == KG_OP_STORE) {
        kg_build_shadow_clear(b, shadow, offset, operand->type, tangent != NULL);
        if (tangent)
            kg_build_store(b, shadow->buffer, kg_build_shadow_offset(b, shadow, offset), tangent);
    } else if (tangent) {
        kg_build_atomic(b, KG_COMBINE_ADD, shadow->buffer,
                        kg_build_shadow_offset(b, shadow, offset), tangent);
    }
}

static void push_rule(const forward *f, kg_value *call)
{
    const kg_rule *rule = kg_rule_of(f->module, call);
    kg_values outputs = kg_rule_outputs(f->module, call);
    kg_builder b = kg_builder_after(f->module, call);
    kg_values operands = kg_rule_operands(&b, call);
    for (kg_direction *d = f->directions; d < f->end; d++) {
        kg_values tangents = {0};
        for (size_t i = 0; i < rule->input_count; i++)
            KG_PUSH(f->module->scratch, tangents, kg_map_get(&d->tangents, kg_arg(call, i)));
        tangents = kg_apply_rule(&b, rule, true, operands, tangents);
        for (size_t i = 0; i < outputs.count && i < tangents.count; i++)
            if (outputs.items[i])
                set_tangent(d, outputs.items[i], tangents.items[i]);
    }
}

static void push_region(const forward *f, kg_region *region);

static void push_branch(const forward *f, kg_value *branch)
{
    KG_FOR_EACH_REGION (arm, branch)
        push_region(f, arm);
    for (size_t i = 0, count = branch->results.count; i < count; i++) {
        if (!kg_is_active(f->activity, branch->results.items[i]))
            continue;
        for (kg_direction *d = f->directions; d < f->end; d++)
            set_tangent(d, branch->results.items[i],
                        kg_if_add_result(f->module, branch,
                                         tangent_of(d, branch->regions[0]->yields.items[i]),
                                         tangent_of(d, branch->regions[1]->yields.items[i])));
    }
}

static void push_loop(const forward *f, kg_value *loop)
{
    kg_region *body = loop->regions[0];
    size_t count = body->params.count;
    for (size_t i = 1; i < count; i++) {
        if (!kg_is_active(f->activity, body->params.items[i]) &&
            !kg_is_active(f->activity, loop->results.items[i]))
            continue;
        for (kg_direction *d = f->directions; d < f->end; d++) {
            kg_value *tangent =
                kg_loop_add_variable(f->module, loop, tangent_of(d, kg_arg(loop, i)));
            set_tangent(d, body->params.items[i], tangent);
            set_tangent(d, loop->results.items[i], kg_loop_final(tangent));
        }
    }
    push_region(f, body);
    for (kg_direction *d = f->directions; d < f->end; d++) {
        for (size_t i = 1; i < count; i++) {
            kg_value *tangent = kg_map_get(&d->tangents, body->params.items[i]);
            if (tangent)
                kg_loop_set_next(tangent, tangent_of(d, body->yields.items[i]));
        }
    }
}

static void push_instruction(const forward *f, kg_value *inst)
{
    kg_builder b = kg_builder_after(f->module, inst);
    bool is_write = kg_writes_memory(inst) && kg_buffer_is_active(f->activity, inst->buffer);
    if (is_write && kg_atomic_selects(inst) && kg_type_is_float(inst->type)) {
        push_selection(f, inst);
    } else if (is_write) {
        for (kg_direction *d = f->directions; d < f->end; d++)
            push_write(&b, d, inst);
    } else if (inst->op == KG_OP_RULE_CALL && kg_is_active(f->activity, inst)) {
        push_rule(f, inst);
    } else if (inst->op != KG_OP_RULE_OUTPUT && kg_is_active(f->activity, inst)) {
        for (kg_direction *d = f->directions; d < f->end; d++)
            set_tangent(d, inst, value_tangent(d, &b, inst));
    }
}

static void push_region(const forward *f, kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_IF)
            push_branch(f, inst);
        else if (inst->op == KG_OP_LOOP)
            push_loop(f, inst);
        else
            push_instruction(f, inst);
    }
}

void kg_add_scalar_tangents(kg_direction *d, const bool *sources, size_t layer)
{
    kg_plan *plan = d->shadows->plan;
    kg_module *module = plan->module;
    for (size_t i = 0, count = module->scalars.count; i < count; i++) {
        kg_scalar scalar = module->scalars.items[i];
        if (scalar.parameter < 0 || !sources[scalar.parameter])
            continue;
        kg_type type = kg_dtype_type(scalar.dtype);
        kg_value *tangent =
            kg_module_add_scalar(module, kg_format(module->arena, "d_%s", scalar.name),
                                 kg_type_dtype(kg_derivative_type(type)), -1);
        plan->scalar_tangents[kg_port_index(plan, layer, (size_t)scalar.parameter)] = tangent;
        kg_map_set(&d->tangents, kg_leaf(module, KG_OP_SCALAR, type, i, NULL), tangent);
    }
}

void kg_push_tangents(kg_module *module, const kg_activity *activity, kg_direction *directions,
                      size_t count)
{
    forward f = {module, activity, directions, directions + count};
    for (size_t i = 0; i < module->functions.count; i++) {
        push_region(&f, module->functions.items[i]->body);
        kg_resolve_region(module->functions.items[i]->body);
    }
}

static void choose_read_only_shadows(const kg_module *module, const kg_shadows *shadows)
{
    for (size_t i = 0; i < shadows->count; i++)
        shadows->of[i].is_read_only = true;
    for (size_t i = 0; i < module->functions.count; i++)
        KG_WALK (inst, module->functions.items[i]->body)
            if (kg_writes_memory(inst))
                shadows->of[inst->buffer->id].is_read_only = false;
}

/* Several tangents lie one behind the other, so they are aligned only where the variant says. */
static void inherit_alignment(const kg_shadows *shadows)
{
    for (const kg_shadow *shadow = shadows->of; shadow < shadows->of + shadows->count; shadow++) {
        if (shadow->given)
            shadow->given->is_aligned = shadow->given->origin->is_aligned;
        if (shadow->wanted)
            shadow->wanted->is_aligned = shadow->wanted->origin->is_aligned;
    }
}

static kg_direction start_direction(kg_plan *plan, const kg_activity *activity,
                                    const kg_request *request, size_t layer)
{
    kg_direction d = {kg_find_shadows(plan, activity, request->sources, request->sinks, layer),
                      {.module = plan->module}};
    if (plan->directions > 1)
        inherit_alignment(d.shadows);
    choose_read_only_shadows(plan->module, d.shadows);
    kg_place_shadows(d.shadows);
    kg_add_scalar_tangents(&d, request->sources, layer);
    return d;
}

static void simplify_shadows(kg_function *function, kg_shadows *shadows, kg_switches switches)
{
    if (kg_is_on(switches, KG_SWITCH_OWNERSHIP))
        kg_use_ownership(function, shadows, false);
    if (kg_is_on(switches, KG_SWITCH_NARROW_STORES))
        kg_narrow_shadows(function, shadows);
}

void kg_forward_mode(kg_plan *plan, const kg_request *request, size_t directions)
{
    kg_module *module = plan->module;
    const kg_activity *activity = kg_analyse_activity(module, request);
    kg_plan_repeats(plan);
    if (directions > 1)
        plan->directions = kg_fit_directions(plan, activity, request->target, directions);
    kg_direction each[KG_MOST_DIRECTIONS], *end = each + plan->directions;
    for (size_t k = 0; k < plan->directions; k++)
        each[k] = start_direction(plan, activity, request, k);
    kg_push_tangents(module, activity, each, plan->directions);
    kg_lock_riders(plan, KG_TEMPORARY);

    size_t count = module->functions.count;
    for (size_t i = 0; i < count; i++) {
        kg_function *function = module->functions.items[i];
        function->name = kg_format(module->arena, "%s_jvp", function->name);
        kg_finish_rules(function);
    }
    for (const kg_direction *d = each; d < end; d++) {
        if (count == 1)
            simplify_shadows(module->functions.items[0], d->shadows, request->switches);
        kg_plan_shadow_starts(d->shadows, KG_FORWARD);
    }
    for (size_t i = 0; i < count; i++)
        kg_plan_launch(plan, KG_FORWARD, module->functions.items[i]);
    for (const kg_direction *d = each; d < end; d++)
        kg_plan_shadow_ends(d->shadows, KG_FORWARD);
}
