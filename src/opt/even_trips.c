/* Only the count changes. A loop's counters are start + trip * step, with their own starts. */
#include "opt/trips.h"

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "ir/shape.h"

enum { DEEPEST_QUANTITY = 6 };

/* `x` as an integer of `type`, in which it must fit; NULL if it is no sum of products of scalars.
 */
static kg_value *build_quantity(kg_builder *b, const kg_quantity *x, kg_type type, int depth)
{
    kg_module *module = b->module;
    if (x->kind == KG_NUMBER)
        return kg_int(module, type, x->imm);
    if (x->kind == KG_SCALAR_VALUE) {
        kg_type own = kg_dtype_type(module->scalars.items[x->imm].dtype);
        return kg_build_resize(b, type, kg_leaf(module, KG_OP_SCALAR, own, (uint64_t)x->imm, NULL),
                               true);
    }
    if (depth == 0 || x->kind < KG_SUM || x->kind > KG_PRODUCT)
        return NULL;
    kg_value *first = build_quantity(b, x->x, type, depth - 1);
    kg_value *second = first ? build_quantity(b, x->y, type, depth - 1) : NULL;
    kg_op op = x->kind == KG_SUM ? KG_OP_ADD : x->kind == KG_PRODUCT ? KG_OP_MUL : KG_OP_SUB;
    return second ? kg_build2(b, op, first, second) : NULL;
}

/* Minus the terms of `form`; NULL unless they are a multiple of the thread's index along x. */
static kg_value *build_start(kg_indices *indices, kg_builder *b, const kg_linear *form,
                             kg_type type)
{
    if (form->count == 0)
        return kg_zero(b->module, type);
    kg_value *index = kg_leaf(b->module, KG_OP_THREAD_INDEX, KG_I32, 0, NULL);
    const kg_quantity *factor = form->terms[0].factor;
    if (factor->kind != KG_NUMBER || factor->imm >= 0 || factor->imm < -UINT16_MAX)
        return NULL;
    const kg_linear *rest = kg_linear_sum(indices, form, kg_linear_of(indices, index),
                                          kg_scaled(indices->q, factor, -1));
    if (!rest || rest->count > 0)
        return NULL;
    return kg_build_unwrapped(b, KG_OP_MUL, kg_build_resize(b, type, index, false),
                              kg_int(b->module, type, -factor->imm));
}

static bool is_stride_count(const kg_value *inst)
{
    return inst->op == KG_OP_STRIPS || inst->op == KG_OP_UTRIPS;
}

static bool rebase(kg_indices *indices, kg_value *trips)
{
    kg_quantities *q = indices->q;
    const kg_linear *low = kg_linear_of(indices, kg_arg(trips, 0));
    const kg_linear *high = kg_linear_of(indices, kg_arg(trips, 1));
    const kg_linear *gap = high->count ? kg_linear_difference(indices, high, low) : NULL;
    kg_builder b = kg_builder_before(indices->module, trips);
    kg_value *start = gap ? build_start(indices, &b, gap, trips->type) : NULL;
    kg_value *end = start ? build_quantity(&b, gap->constant, trips->type, DEEPEST_QUANTITY) : NULL;
    if (!end || !kg_span_fits(q, (kg_span){gap->constant, gap->constant}, trips->type))
        return false;
    if (trips->op == KG_OP_UTRIPS &&
        !kg_span_is_natural(
            q, kg_span_hull(q, kg_linear_span(indices, low), kg_linear_span(indices, high))))
        return false;
    trips->op = KG_OP_STRIPS;
    trips->args.items[0] = start;
    trips->args.items[1] = end;
    return true;
}

bool kg_rebase_trips(kg_function *function)
{
    kg_indices *indices = NULL;
    bool changed = false;
    KG_WALK (inst, function->body) {
        if (!is_stride_count(inst) || kg_class(kg_arg(inst, 1)) == KG_CLASS_LEAF ||
            !function->module->quantities || kg_serves_any_launch(function->module))
            continue;
        indices = indices ? indices : kg_analyse_indices(function);
        changed |= rebase(indices, inst);
    }
    return changed;
}

static bool is_global_atomic(const kg_value *inst)
{
    return inst->op == KG_OP_ATOMIC && inst->buffer->space == KG_GLOBAL;
}

static bool even_out(kg_map *spans, kg_value *trips)
{
    kg_span low = kg_value_span(spans, kg_arg(trips, 0)),
            high = kg_value_span(spans, kg_arg(trips, 1));
    if (!kg_is_const(kg_arg(trips, 2)) || high.low != high.high || low.low == low.high ||
        low.low->kind != KG_NUMBER || low.high->kind != KG_NUMBER)
        return false;
    kg_span count = kg_value_span(spans, trips);
    if (!kg_shown_at_most(spans->module->quantities, count.high, count.low))
        return false;
    trips->args.items[0] = kg_int(spans->module, trips->type, low.low->imm);
    return true;
}

static bool even_out_loops(kg_function *function, bool (*gains)(const kg_value *))
{
    kg_map spans = {.module = function->module};
    bool changed = false;
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_LOOP && is_stride_count(kg_loop_limit(inst)) && kg_holds(inst, gains))
            changed |= even_out(&spans, kg_loop_limit(inst));
    return changed;
}

bool kg_even_out_trips(kg_function *function)
{
    return even_out_loops(function, is_global_atomic);
}

bool kg_even_out_barriers(kg_function *function)
{
    return !kg_serves_any_launch(function->module) && even_out_loops(function, kg_is_block_barrier);
}
