/* Forward mode: each active value gets a tangent beside it, and each active buffer a shadow that is
 * accessed wherever the buffer is. Control flow and collectives stay as they are. */
#include "ad/accumulate.h"
#include "ad/partials.h"
#include "ad/rules.h"

enum { LOCKS = 4096 };

typedef struct forward {
    kg_plan *plan;
    kg_module *module;
    const kg_activity *activity;
    kg_shadows *shadows;
    kg_map tangents;
    kg_buffer *locks;
} forward;

static kg_value *tangent_of(const forward *f, const kg_value *value)
{
    return kg_or_zero(f->module, kg_map_get(&f->tangents, value), value->type);
}

static void set_tangent(forward *f, const kg_value *value, kg_value *tangent)
{
    kg_name_derivative(f->module, tangent, value);
    kg_map_set(&f->tangents, value, tangent);
}

static kg_value *arithmetic_tangent(const forward *f, kg_builder *b, kg_value *inst)
{
    kg_call call = {.op = inst->op, .result = inst};
    for (size_t i = 0; i < inst->args.count; i++)
        call.args[i] = kg_arg(inst, i);
    kg_value *sum = NULL;
    for (unsigned i = 0; i < inst->args.count; i++) {
        kg_value *change = kg_map_get(&f->tangents, call.args[i]);
        if (change && kg_has_partial(inst->op, i))
            sum = kg_build_sum(b, sum, kg_apply_partial(b, &call, i, change));
    }
    return sum;
}

static kg_value *value_tangent(const forward *f, kg_builder *b, kg_value *inst)
{
    kg_type type = kg_derivative_type(inst->type);
    switch (inst->op) {
    case KG_OP_LOAD: {
        const kg_shadow *shadow = kg_shadow_of(f->shadows, inst->buffer);
        return kg_build_load(b, type, shadow->buffer,
                             kg_build_shadow_offset(b, shadow, kg_arg(inst, 0)));
    }
    case KG_OP_SELECT:
        return kg_build_select(b, kg_arg(inst, 0), tangent_of(f, kg_arg(inst, 1)),
                               tangent_of(f, kg_arg(inst, 2)));
    case KG_OP_FCONVERT:
        return kg_build_convert(b, KG_OP_FCONVERT, type, tangent_of(f, kg_arg(inst, 0)));
    case KG_OP_WARP_REDUCE:
    case KG_OP_BLOCK_REDUCE: {
        kg_value *tangent = tangent_of(f, kg_arg(inst, 0));
        if (inst->imm == KG_COMBINE_ADD)
            return kg_build_reduce(b, inst->op, KG_COMBINE_ADD, tangent);
        kg_value *wins = kg_build2(b, KG_OP_FEQ, kg_arg(inst, 0), inst);
        tangent = kg_build_select(b, wins, tangent, kg_zero(b->module, tangent->type));
        return kg_build_winners_share(b, inst->op, tangent, wins);
    }
    default:
        if (kg_op_is_shuffle(inst->op))
            return kg_build_shuffle(b, inst->op, tangent_of(f, kg_arg(inst, 0)), kg_arg(inst, 1),
                                    (int)kg_arg(inst, 2)->imm);
        return arithmetic_tangent(f, b, inst);
    }
}

static kg_value *build_changes_cell(kg_builder *b, const kg_value *atomic, kg_value *old)
{
    if (atomic->imm == KG_COMBINE_EXCHANGE)
        return kg_int(b->module, KG_BOOL, 1);
    kg_type bits = kg_integer_type(kg_type_size(old->type));
    kg_value *after = kg_build_combine(b, (kg_combiner)atomic->imm, old, kg_arg(atomic, 1));
    return kg_build2(b, KG_OP_NE, kg_build_convert(b, KG_OP_BITCAST, bits, after),
                     kg_build_convert(b, KG_OP_BITCAST, bits, old));
}

static kg_value *build_lock_offset(forward *f, kg_builder *b, const kg_value *atomic)
{
    if (!f->locks)
        f->locks =
            kg_plan_add_buffer(f->plan, "locks", KG_ROLE_INTERNAL, KG_DTYPE_INT32, KG_TEMPORARY,
                               kg_number(f->module->quantities, (int64_t)LOCKS * 4));
    kg_value *key = kg_build2_int(b, KG_OP_LSHR, kg_arg(atomic, 0), 2);
    if (atomic->buffer->space == KG_SHARED)
        key = kg_build2(b, KG_OP_ADD, key, kg_build2_int(b, KG_OP_MUL, kg_build_block_rank(b), 61));
    return kg_build_offset(b, kg_build2_int(b, KG_OP_AND, key, LOCKS - 1), 4);
}

static void build_fence(kg_builder *b)
{
    kg_build(b, KG_OP_FENCE, KG_VOID, 0, NULL)->imm = KG_FENCE_DEVICE;
}

/* A minimum, maximum or exchange must change the cell and its tangent together, so it runs under a
 * lock. The lock is given back in the trip that takes it, so lanes of one warp cannot deadlock. */
static void push_selection(forward *f, kg_value *atomic, const kg_shadow *shadow)
{
    kg_module *module = f->module;
    kg_builder b = kg_builder_before(module, atomic);
    kg_value *offset = kg_arg(atomic, 0), *lock = build_lock_offset(f, &b, atomic);
    f->shadows->of[atomic->buffer->id].is_contested = true;
    kg_value *seen = kg_undef(module, atomic->type), *worth_trying = NULL;
    if (atomic->buffer->space == KG_GLOBAL) {
        seen = kg_build_load(&b, atomic->type, atomic->buffer, offset);
        seen->flags = KG_VOLATILE;
        worth_trying = build_changes_cell(&b, atomic, seen);
    }
    kg_value *loop = kg_build_loop(&b, worth_trying, NULL);
    kg_value *old = kg_loop_add_variable(module, loop, seen);

    b = kg_builder_inside(&b, loop->regions[0]);
    kg_value *unlocked = kg_zero(module, KG_I32);
    kg_value *holder = kg_build(&b, KG_OP_COMPARE_SWAP, KG_I32, 3,
                                (kg_value *[]){lock, unlocked, kg_int(module, KG_I32, 1)});
    holder->buffer = f->locks;
    kg_builder held = kg_build_when(&b, kg_build2(&b, KG_OP_EQ, holder, unlocked));
    build_fence(&held);
    kg_value *returned =
        kg_build_atomic(&held, (kg_combiner)atomic->imm, atomic->buffer, offset, kg_arg(atomic, 1));
    kg_builder won = kg_build_when(&held, build_changes_cell(&held, atomic, returned));
    kg_build_atomic(&won, KG_COMBINE_EXCHANGE, shadow->buffer,
                    kg_build_shadow_offset(&won, shadow, offset), tangent_of(f, kg_arg(atomic, 1)));
    build_fence(&held);
    kg_build_atomic(&held, KG_COMBINE_EXCHANGE, f->locks, lock, unlocked);

    kg_loop_set_next(old, kg_export(module, returned, old));
    kg_loop_set_go(loop, kg_build2(&b, KG_OP_NE, holder, unlocked));
    kg_replace(atomic, kg_loop_final(old));
    kg_remove(atomic);
}

static void push_write(forward *f, kg_value *write, const kg_shadow *shadow)
{
    kg_builder b = kg_builder_after(f->module, write);
    kg_value *offset = kg_arg(write, 0), *operand = kg_arg(write, 1);
    kg_value *tangent = kg_map_get(&f->tangents, operand);
    if (write->op == KG_OP_STORE) {
        kg_build_shadow_clear(&b, shadow, offset, operand->type, tangent != NULL);
        if (tangent)
            kg_build_store(&b, shadow->buffer, kg_build_shadow_offset(&b, shadow, offset), tangent);
    } else if (kg_atomic_selects(write) && kg_type_is_float(operand->type)) {
        push_selection(f, write, shadow);
    } else if (tangent) {
        kg_build_atomic(&b, KG_COMBINE_ADD, shadow->buffer,
                        kg_build_shadow_offset(&b, shadow, offset), tangent);
    }
}

static void push_rule(forward *f, kg_value *call)
{
    const kg_rule *rule = kg_rule_of(f->module, call);
    kg_values tangents = {0}, outputs = kg_rule_outputs(f->module, call);
    for (size_t i = 0; i < rule->input_count; i++)
        KG_PUSH(f->module->scratch, tangents, kg_map_get(&f->tangents, kg_arg(call, i)));
    kg_builder b = kg_builder_before(f->module, call);
    tangents = kg_apply_rule(&b, rule, true, call->args, tangents);
    for (size_t i = 0; i < outputs.count && i < tangents.count; i++)
        if (outputs.items[i])
            set_tangent(f, outputs.items[i], tangents.items[i]);
}

static void push_region(forward *f, kg_region *region);

static void push_branch(forward *f, kg_value *branch)
{
    KG_FOR_EACH_REGION (arm, branch)
        push_region(f, arm);
    for (size_t i = 0, count = branch->results.count; i < count; i++)
        if (kg_is_active(f->activity, branch->results.items[i])) {
            kg_value *tangent = kg_if_add_result(
                f->module, branch, tangent_of(f, branch->regions[0]->yields.items[i]),
                tangent_of(f, branch->regions[1]->yields.items[i]));
            set_tangent(f, branch->results.items[i], tangent);
        }
}

static void push_loop(forward *f, kg_value *loop)
{
    kg_region *body = loop->regions[0];
    size_t count = body->params.count;
    for (size_t i = 1; i < count; i++) {
        if (!kg_is_active(f->activity, body->params.items[i]) &&
            !kg_is_active(f->activity, loop->results.items[i]))
            continue;
        kg_value *tangent = kg_loop_add_variable(f->module, loop, tangent_of(f, kg_arg(loop, i)));
        set_tangent(f, body->params.items[i], tangent);
        set_tangent(f, loop->results.items[i], kg_loop_final(tangent));
    }
    push_region(f, body);
    for (size_t i = 1; i < count; i++) {
        kg_value *tangent = kg_map_get(&f->tangents, body->params.items[i]);
        if (tangent)
            kg_loop_set_next(tangent, tangent_of(f, body->yields.items[i]));
    }
}

static void push_region(forward *f, kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_IF) {
            push_branch(f, inst);
        } else if (inst->op == KG_OP_LOOP) {
            push_loop(f, inst);
        } else if (kg_writes_memory(inst) && kg_shadow_of(f->shadows, inst->buffer)) {
            push_write(f, inst, kg_shadow_of(f->shadows, inst->buffer));
        } else if (inst->op == KG_OP_RULE_CALL && kg_is_active(f->activity, inst)) {
            push_rule(f, inst);
        } else if (inst->op != KG_OP_RULE_OUTPUT && kg_is_active(f->activity, inst)) {
            kg_builder b = kg_builder_after(f->module, inst);
            set_tangent(f, inst, value_tangent(f, &b, inst));
        }
    }
}

static void add_scalar_tangents(forward *f, const kg_request *request)
{
    kg_module *module = f->module;
    for (size_t i = 0, count = module->scalars.count; i < count; i++) {
        kg_scalar scalar = module->scalars.items[i];
        if (scalar.parameter < 0 || !request->sources[scalar.parameter])
            continue;
        kg_type type = kg_dtype_type(scalar.dtype);
        kg_value *tangent =
            kg_module_add_scalar(module, kg_format(module->arena, "d_%s", scalar.name),
                                 kg_type_dtype(kg_derivative_type(type)), -1);
        f->plan->scalar_tangents[scalar.parameter] = tangent;
        kg_map_set(&f->tangents, kg_leaf(module, KG_OP_SCALAR, type, i, NULL), tangent);
    }
}

static void choose_read_only_shadows(const forward *f)
{
    for (size_t i = 0; i < f->shadows->count; i++)
        f->shadows->of[i].is_read_only = true;
    for (size_t i = 0; i < f->module->functions.count; i++)
        KG_WALK (inst, f->module->functions.items[i]->body)
            if (kg_writes_memory(inst))
                f->shadows->of[inst->buffer->id].is_read_only = false;
}

void kg_forward_mode(kg_plan *plan, const kg_request *request)
{
    kg_module *module = plan->module;
    forward f = {plan, module, kg_analyse_activity(module, request), .tangents.module = module};
    f.shadows = kg_find_shadows(plan, f.activity, request->sources, request->sinks);
    choose_read_only_shadows(&f);
    kg_place_shadows(f.shadows);
    add_scalar_tangents(&f, request);

    size_t count = module->functions.count;
    for (size_t i = 0; i < count; i++) {
        kg_function *function = module->functions.items[i];
        function->name = kg_format(module->arena, "%s_jvp", function->name);
        push_region(&f, function->body);
        kg_resolve_region(function->body);
        kg_finish_rules(function);
    }
    if (count == 1 && kg_is_on(request->switches, KG_SWITCH_OWNERSHIP))
        kg_use_ownership(module->functions.items[0], f.shadows, false);
    if (count == 1 && kg_is_on(request->switches, KG_SWITCH_NARROW_STORES))
        kg_narrow_shadows(module->functions.items[0], f.shadows);
    if (f.locks)
        kg_plan_zero(plan, KG_FORWARD, f.locks);
    kg_plan_shadow_starts(f.shadows, KG_FORWARD);
    for (size_t i = 0; i < count; i++)
        kg_plan_launch(plan, KG_FORWARD, module->functions.items[i]);
    kg_plan_shadow_ends(f.shadows, KG_FORWARD);
}
