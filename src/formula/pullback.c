/* Reverse mode over straight code, with shuffles at fixed distances. It needs no tape, since all
 * values are still at hand. An `if` or a loop, from a device function, is one op whose Jacobian
 * comes from forward mode, a column at a time. */
#include "ad/partials.h"
#include "ad/shadows.h"
#include "formula/writer.h"

static bool can_change(const kg_value *value)
{
    return kg_type_is_float(value->type) && kg_class(value) != KG_CLASS_LEAF;
}

/* ---- Forward mode, for control flow ---- */

static void push(kg_map *tangents, kg_value *inst)
{
    kg_module *module = tangents->module;
    size_t count = inst->results.count;
    for (size_t i = 1; i < count && inst->op == KG_OP_LOOP; i++) {
        if (!can_change(inst->results.items[i]))
            continue;
        kg_value *tangent =
            kg_loop_add_variable(module, inst, kg_derivative_of(tangents, kg_arg(inst, i)));
        kg_map_set(tangents, inst->regions[0]->params.items[i], tangent);
        kg_map_set(tangents, inst->results.items[i], kg_loop_final(tangent));
    }
    KG_FOR_EACH_REGION (region, inst)
        KG_FOR_EACH (inner, region)
            push(tangents, inner);
    for (size_t i = 0; i < count; i++) {
        if (!can_change(inst->results.items[i]))
            continue;
        kg_value *first = kg_derivative_of(tangents, inst->regions[0]->yields.items[i]);
        if (inst->op == KG_OP_LOOP)
            kg_loop_set_next(kg_map_get(tangents, inst->regions[0]->params.items[i]), first);
        else
            kg_map_set(
                tangents, inst->results.items[i],
                kg_if_add_result(module, inst, first,
                                 kg_derivative_of(tangents, inst->regions[1]->yields.items[i])));
    }
    kg_builder after = kg_builder_after(module, inst);
    if (can_change(inst))
        kg_map_set(tangents, inst, kg_build_tangent(&after, tangents, inst));
}

/* ---- Reverse mode ---- */

kg_pullback kg_pullback_begin(kg_writer *w)
{
    return (kg_pullback){w, w->b.region->last, {.module = w->module}};
}

void kg_pullback_seed(kg_pullback *pull, kg_value *value, kg_value *seed)
{
    if (seed && can_change(value))
        kg_map_set(&pull->adjoints, value,
                   kg_build_sum(&pull->w->b, kg_map_get(&pull->adjoints, value), seed));
}

kg_value *kg_pullback_result(const kg_pullback *pull, const kg_value *value)
{
    return kg_derivative_of(&pull->adjoints, value);
}

static void pull_column(kg_pullback *pull, const kg_value *control, kg_value *input)
{
    kg_builder *b = &pull->w->b;
    kg_map copies = {.module = b->module}, tangents = copies;
    kg_value *copy = kg_clone(b, control, &copies);
    kg_type type = kg_derivative_type(input->type);
    kg_map_set(&tangents, input, kg_float(b->module, type, 1));
    push(&tangents, copy);
    for (size_t i = 0; i < control->results.count; i++) {
        kg_value *adjoint = kg_map_get(&pull->adjoints, control->results.items[i]);
        if (!adjoint)
            continue;
        kg_value *term =
            kg_build2(b, KG_OP_MULZ, adjoint, kg_derivative_of(&tangents, copy->results.items[i]));
        kg_pullback_seed(pull, input, kg_build_convert(b, KG_OP_FCONVERT, type, term));
    }
}

static void pull_control(kg_pullback *pull, const kg_value *control)
{
    kg_module *module = pull->w->module;
    kg_values inputs = kg_free_values(module, control);
    for (size_t i = 0; i < control->args.count; i++)
        KG_PUSH(module->scratch, inputs, kg_arg(control, i));
    kg_map done = {.module = module};
    for (size_t i = 0; i < inputs.count; i++) {
        if (can_change(inputs.items[i]) && !kg_map_get(&done, inputs.items[i]))
            pull_column(pull, control, inputs.items[i]);
        kg_map_set(&done, inputs.items[i], inputs.items[i]);
    }
}

/* The lanes that would read beyond the warp have no adjoint, since the code never uses them. */
static kg_value *pull_shuffle(kg_builder *b, const kg_value *shuffle, kg_value *adjoint)
{
    kg_op opposite = shuffle->op == KG_OP_SHUFFLE_UP ? KG_OP_SHUFFLE_DOWN : KG_OP_SHUFFLE_UP;
    kg_value *lane = kg_leaf(b->module, KG_OP_THREAD_INDEX, KG_I32, 0, NULL);
    int64_t distance = kg_const_signed(kg_arg(shuffle, 1));
    kg_value *has_reader = opposite == KG_OP_SHUFFLE_DOWN
                               ? kg_build2_int(b, KG_OP_SLT, lane, KG_WARP_THREADS - distance)
                               : kg_build2(b, KG_OP_SLE, kg_arg(shuffle, 1), lane);
    return kg_build_only_if(
        b, has_reader, kg_build_shuffle(b, opposite, adjoint, kg_arg(shuffle, 1), KG_WARP_THREADS));
}

static void pull_value(kg_pullback *pull, kg_value *inst, kg_value *adjoint)
{
    kg_builder *b = &pull->w->b;
    if (inst->op == KG_OP_SELECT) {
        kg_value *zero = kg_zero(b->module, adjoint->type);
        kg_pullback_seed(pull, kg_arg(inst, 1), kg_build_select(b, kg_arg(inst, 0), adjoint, zero));
        kg_pullback_seed(pull, kg_arg(inst, 2), kg_build_select(b, kg_arg(inst, 0), zero, adjoint));
    } else if (inst->op == KG_OP_FCONVERT) {
        kg_type type = kg_derivative_type(kg_arg(inst, 0)->type);
        kg_pullback_seed(pull, kg_arg(inst, 0), kg_build_convert(b, KG_OP_FCONVERT, type, adjoint));
    } else if (kg_op_is_shuffle(inst->op)) {
        kg_pullback_seed(pull, kg_arg(inst, 0), pull_shuffle(b, inst, adjoint));
    }
    kg_call call = kg_call_of(inst);
    for (unsigned i = 0; i < inst->args.count; i++)
        if (kg_has_partial(inst->op, i) && can_change(call.args[i]))
            kg_pullback_seed(pull, call.args[i], kg_apply_partial(b, &call, i, adjoint));
}

static bool has_adjoints(const kg_pullback *pull, const kg_values *values)
{
    for (size_t i = 0; i < values->count; i++)
        if (kg_map_get(&pull->adjoints, values->items[i]))
            return true;
    return false;
}

void kg_pullback_sweep(kg_pullback *pull)
{
    for (kg_value *inst = pull->w->b.region->last; inst != pull->before; inst = inst->previous) {
        kg_value *adjoint = kg_map_get(&pull->adjoints, inst);
        if (adjoint)
            pull_value(pull, inst, adjoint);
        else if (has_adjoints(pull, &inst->results))
            pull_control(pull, inst);
    }
}
