/* The reverse sweep over arithmetic, branches and loops.
 *
 * Adjoints are values too. The reverse of an `if` is an `if` on the same condition, whose results
 * are the new adjoints of the outer values that it used. The reverse of a loop visits the same
 * trips, last first; its variables are those adjoints and the adjoints of the loop's own variables.
 */
#include "ad/partials.h"
#include "ad/rules.h"
#include "ad/sweep.h"
#include "analysis/effects.h"

kg_value *kg_adjoint(const kg_sweep *s, const kg_value *value)
{
    return kg_map_get(&s->adjoints, value);
}

void kg_add_adjoint(kg_sweep *s, kg_builder *b, const kg_value *value, kg_value *amount)
{
    if (!amount || !kg_is_active(s->activity, value))
        return;
    kg_value *sum = kg_build_sum(b, kg_adjoint(s, value), amount);
    kg_name_derivative(s->module, sum, value);
    kg_map_set(&s->adjoints, value, sum);
}

static kg_value *adjoint_or_zero(const kg_sweep *s, const kg_value *value)
{
    return kg_or_zero(s->module, kg_adjoint(s, value), value->type);
}

static void reverse_arithmetic(kg_sweep *s, kg_builder *b, kg_value *inst, kg_value *adjoint)
{
    kg_call call = {.op = inst->op, .result = kg_primal(s, inst)};
    for (size_t i = 0; i < inst->args.count; i++)
        call.args[i] = kg_primal(s, kg_arg(inst, i));
    for (unsigned i = 0; i < inst->args.count; i++)
        if (kg_is_active(s->activity, kg_arg(inst, i)) && kg_has_partial(inst->op, i))
            kg_add_adjoint(s, b, kg_arg(inst, i), kg_apply_partial(b, &call, i, adjoint));
}

static void reverse_pure(kg_sweep *s, kg_builder *b, kg_value *inst, kg_value *adjoint)
{
    if (kg_map_get(&s->surrogates, inst)) {
        kg_add_adjoint(s, b, kg_map_get(&s->surrogates, inst), adjoint);
    } else if (inst->op == KG_OP_SELECT) {
        kg_value *test = kg_primal(s, kg_arg(inst, 0)), *zero = kg_zero(s->module, adjoint->type);
        kg_add_adjoint(s, b, kg_arg(inst, 1), kg_build_select(b, test, adjoint, zero));
        kg_add_adjoint(s, b, kg_arg(inst, 2), kg_build_select(b, test, zero, adjoint));
    } else if (inst->op == KG_OP_FCONVERT) {
        kg_type type = kg_derivative_type(kg_arg(inst, 0)->type);
        kg_add_adjoint(s, b, kg_arg(inst, 0), kg_build_convert(b, KG_OP_FCONVERT, type, adjoint));
    } else {
        reverse_arithmetic(s, b, inst, adjoint);
    }
}

static void reverse_rule(kg_sweep *s, kg_builder *b, const kg_value *call)
{
    kg_values adjoints = kg_rule_outputs(s->module, call), operands = {0};
    for (size_t i = 0; i < adjoints.count; i++)
        adjoints.items[i] = adjoints.items[i] ? kg_adjoint(s, adjoints.items[i]) : NULL;
    for (size_t i = 0; i < call->args.count; i++)
        KG_PUSH(s->module->scratch, operands, kg_primal(s, kg_arg(call, i)));
    adjoints = kg_apply_rule(b, kg_rule_of(s->module, call), false, operands, adjoints);
    for (size_t i = 0; i < adjoints.count; i++)
        kg_add_adjoint(s, b, kg_arg(call, i), adjoints.items[i]);
}

static kg_values active_free_values(const kg_sweep *s, const kg_value *control)
{
    kg_values values = kg_free_values(s->module, control);
    size_t kept = 0;
    for (size_t i = 0; i < values.count; i++)
        if (kg_is_active(s->activity, values.items[i]))
            values.items[kept++] = values.items[i];
    values.count = kept;
    return values;
}

static void reverse_branch(kg_sweep *s, kg_builder *b, kg_value *branch)
{
    kg_values outer = active_free_values(s, branch);
    kg_value **before = KG_NEW_ARRAY(s->module->scratch, kg_value *, outer.count);
    kg_value **after_first = KG_NEW_ARRAY(s->module->scratch, kg_value *, outer.count);
    for (size_t i = 0; i < outer.count; i++)
        before[i] = kg_adjoint(s, outer.items[i]);

    kg_value *reversed = kg_build_if(b, kg_primal(s, kg_arg(branch, 0)));
    for (int arm = 0; arm < 2; arm++) {
        const kg_region *region = branch->regions[arm];
        kg_builder inside = kg_builder_inside(b, reversed->regions[arm]);
        kg_replay_region(s, &inside, region);
        for (size_t i = 0; i < branch->results.count; i++)
            kg_add_adjoint(s, &inside, region->yields.items[i],
                           kg_adjoint(s, branch->results.items[i]));
        kg_reverse_region(s, &inside, region);
        for (size_t i = 0; arm == 0 && i < outer.count; i++) {
            after_first[i] = adjoint_or_zero(s, outer.items[i]);
            kg_map_set(&s->adjoints, outer.items[i], before[i]);
        }
    }
    for (size_t i = 0; i < outer.count; i++) {
        kg_value *after_second = adjoint_or_zero(s, outer.items[i]);
        if (after_first[i] == after_second)
            continue;
        kg_value *result = kg_if_add_result(s->module, reversed, after_first[i], after_second);
        kg_name_derivative(s->module, result, outer.items[i]);
        kg_map_set(&s->adjoints, outer.items[i], result);
    }
}

static kg_value *add_adjoint_variable(kg_sweep *s, kg_value *reversed, const kg_value *value)
{
    kg_value *param = kg_loop_add_variable(s->module, reversed, adjoint_or_zero(s, value));
    kg_name_derivative(s->module, param, value);
    return param;
}

static void reverse_loop(kg_sweep *s, kg_builder *b, kg_value *loop)
{
    kg_module *module = s->module;
    const kg_region *body = loop->regions[0];
    kg_value *trips =
        kg_primal(s, kg_loop_is_counted(loop) ? kg_loop_limit(loop) : loop->results.items[0]);
    kg_value *last = kg_build2_int(b, KG_OP_SUB, trips, 1);
    kg_value *reversed = kg_build_loop(b, NULL, trips);
    kg_map_set(&s->reversed_loops, loop, reversed);

    size_t count = body->params.count;
    kg_value **carried = KG_NEW_ARRAY(module->scratch, kg_value *, count);
    for (size_t i = 1; i < count; i++)
        if (kg_is_active(s->activity, body->params.items[i]) ||
            kg_is_active(s->activity, loop->results.items[i]))
            carried[i] = add_adjoint_variable(s, reversed, loop->results.items[i]);
    kg_values outer = active_free_values(s, loop);
    kg_value **sums = KG_NEW_ARRAY(module->scratch, kg_value *, outer.count);
    for (size_t i = 0; i < outer.count; i++) {
        sums[i] = add_adjoint_variable(s, reversed, outer.items[i]);
        kg_map_set(&s->adjoints, outer.items[i], sums[i]);
    }

    kg_builder inside = kg_builder_inside(b, reversed->regions[0]);
    kg_value *trip = kg_build2(&inside, KG_OP_SUB, last, kg_loop_trip(reversed));
    trip->name = kg_loop_trip(loop)->name;
    kg_map_set(&s->replayed, kg_loop_trip(loop), trip);
    kg_replay_region(s, &inside, body);
    for (size_t i = 1; i < count; i++)
        kg_add_adjoint(s, &inside, body->yields.items[i], carried[i]);
    kg_reverse_region(s, &inside, body);

    for (size_t i = 0; i < outer.count; i++) {
        kg_loop_set_next(sums[i], kg_adjoint(s, outer.items[i]));
        kg_map_set(&s->adjoints, outer.items[i], kg_loop_final(sums[i]));
    }
    for (size_t i = 1; i < count; i++) {
        if (!carried[i])
            continue;
        kg_loop_set_next(carried[i], adjoint_or_zero(s, body->params.items[i]));
        kg_add_adjoint(s, b, kg_arg(loop, i), kg_loop_final(carried[i]));
    }
}

void kg_reverse_region(kg_sweep *s, kg_builder *b, const kg_region *region)
{
    KG_FOR_EACH_REVERSE (inst, region) {
        b->position = inst->position;
        if (inst->op == KG_OP_IF)
            reverse_branch(s, b, inst);
        else if (inst->op == KG_OP_LOOP)
            reverse_loop(s, b, inst);
        else if (kg_class(inst) == KG_CLASS_MEMORY)
            kg_reverse_access(s, b, inst);
        else if (kg_is_collective(inst))
            kg_reverse_collective(s, b, inst);
        else if (inst->op == KG_OP_RULE_CALL && kg_is_active(s->activity, inst))
            reverse_rule(s, b, inst);
        else if (inst->op == KG_OP_FENCE)
            kg_build(b, KG_OP_FENCE, KG_VOID, 0, NULL)->imm = inst->imm;
        else if (kg_op_is_pure(inst->op) && kg_adjoint(s, inst))
            reverse_pure(s, b, inst, kg_adjoint(s, inst));
    }
}
