/* The reductions' arithmetic. Choices are made by selects, so that a derivative follows the first
 * winner alone. A NaN wins over every number. */
#include "formula/nest.h"

#include <math.h>

static kg_kind kind_of(const kg_nest *nest, size_t component)
{
    return nest->kinds ? nest->kinds[component] : KG_REAL;
}

static kg_value *worst(kg_writer *w, kg_reduction reduction, kg_kind kind, size_t bytes)
{
    bool is_min = reduction == KG_REDUCE_MIN;
    if (kind == KG_REAL)
        return kg_float(w->module, w->p->real, is_min ? INFINITY : -INFINITY);
    if (kind == KG_UNSIGNED)
        return kg_int(w->module, KG_I64, is_min ? -1 : 0);
    int64_t highest = INT64_MAX >> (64 - 8 * bytes);
    return kg_int(w->module, KG_I64, is_min ? highest : -highest - 1);
}

/* Whether `x` replaces the earlier `best`. */
static kg_value *beats(kg_writer *w, kg_reduction reduction, kg_kind kind, kg_value *x,
                       kg_value *best)
{
    kg_builder *b = &w->b;
    kg_value *low = reduction == KG_REDUCE_MIN ? x : best, *high = low == x ? best : x;
    if (kind != KG_REAL)
        return kg_build_less(w, kind, low, high);
    return kg_build2(b, KG_OP_AND, kg_build_not(b, kg_build2(b, KG_OP_FLE, high, low)),
                     kg_build2(b, KG_OP_FEQ, best, best));
}

kg_value *kg_build_gap(kg_builder *b, kg_value *x, kg_value *y)
{
    kg_value *gap = kg_build2(b, KG_OP_FSUB, x, y);
    gap->flags |= KG_EXACT; /* the maximum is one of the rounded values */
    kg_value *is_void =
        kg_build2(b, KG_OP_AND, kg_build2(b, KG_OP_FEQ, x, y), kg_build2(b, KG_OP_FNE, gap, gap));
    return kg_build_select(b, is_void, kg_zero(b->module, x->type), gap);
}

/* Gives exp(lower - higher), and whether `y` is the higher. */
static kg_value *build_ratio(kg_builder *b, kg_value *x, kg_value *y, kg_value **y_is_higher)
{
    kg_value *gap = kg_build_gap(b, y, x);
    *y_is_higher = kg_build2(b, KG_OP_FLT, x, y);
    return kg_build1(b, KG_OP_EXP,
                     kg_build_select(b, *y_is_higher, kg_build1(b, KG_OP_FNEG, gap), gap));
}

/* ---- In any order ---- */

static kg_values make_state(const kg_writer *w, const kg_nest *nest)
{
    size_t count = nest->reduction == KG_REDUCE_SUM ? nest->width : 2 * nest->width;
    return (kg_values){KG_NEW_ARRAY(w->p->work, kg_value *, count), count, count};
}

kg_values kg_nest_start(kg_writer *w, const kg_nest *nest, kg_value *position)
{
    kg_values state = make_state(w, nest);
    for (size_t i = 0; i < nest->width; i++) {
        kg_value *zero = kg_zero(w->module, kg_kind_type(w->p, kind_of(nest, i)));
        state.items[i] = zero;
        if (nest->reduction == KG_REDUCE_SUM)
            continue;
        state.items[i] = worst(w, nest->reduction, kind_of(nest, i), sizeof(int64_t));
        state.items[nest->width + i] = nest->reduction == KG_REDUCE_LOGSUMEXP ? zero : position;
    }
    return state;
}

static kg_value *merge_sums(kg_builder *b, kg_value *const x[2], kg_value *const y[2],
                            kg_value **takes)
{
    kg_value *ratio = build_ratio(b, x[0], y[0], takes);
    kg_value *lower = kg_build_select(b, *takes, x[1], y[1]);
    return kg_build2(b, KG_OP_FADD, kg_build2(b, KG_OP_FMUL, lower, ratio),
                     kg_build_select(b, *takes, y[1], x[1]));
}

static kg_values join(kg_writer *w, const kg_nest *nest, const kg_values *xs, const kg_values *ys,
                      bool is_later)
{
    kg_builder *b = &w->b;
    kg_values state = make_state(w, nest);
    for (size_t i = 0, second = nest->width; i < nest->width; i++, second++) {
        if (nest->reduction == KG_REDUCE_SUM) {
            state.items[i] = kg_build_combine(b, KG_COMBINE_ADD, xs->items[i], ys->items[i]);
            continue;
        }
        kg_value *x[] = {xs->items[i], xs->items[second]}, *y[] = {ys->items[i], ys->items[second]};
        kg_value *takes;
        if (nest->reduction == KG_REDUCE_LOGSUMEXP) {
            state.items[second] = merge_sums(b, x, y, &takes);
        } else {
            takes = beats(w, nest->reduction, kind_of(nest, i), y[0], x[0]);
            if (!is_later)
                takes = kg_build_select(
                    b, kg_build2(b, KG_OP_SLT, y[1], x[1]),
                    kg_build_not(b, beats(w, nest->reduction, kind_of(nest, i), x[0], y[0])),
                    takes);
            state.items[second] = kg_build_select(b, takes, y[1], x[1]);
        }
        state.items[i] = kg_build_select(b, takes, y[0], x[0]);
    }
    return state;
}

kg_values kg_nest_absorb(kg_writer *w, const kg_nest *nest, const kg_values *state,
                         const kg_values *elements, kg_value *position)
{
    kg_values other = make_state(w, nest);
    kg_value *second =
        nest->reduction == KG_REDUCE_LOGSUMEXP ? kg_float(w->module, w->p->real, 1) : position;
    for (size_t i = 0; i < other.count; i++)
        other.items[i] = i < nest->width ? elements->items[i] : second;
    return join(w, nest, state, &other, true);
}

kg_values kg_nest_merge(kg_writer *w, const kg_nest *nest, const kg_values *x, const kg_values *y)
{
    return join(w, nest, x, y, false);
}

/* ---- In order ---- */

static kg_value *combine(kg_writer *w, kg_kind kind, kg_value *x, kg_value *y)
{
    kg_builder *b = &w->b;
    kg_reduction reduction = w->p->s->reduction;
    if (reduction == KG_REDUCE_SUM || reduction == KG_REDUCE_PRODUCT)
        return kg_build_combine(b, reduction == KG_REDUCE_SUM ? KG_COMBINE_ADD : KG_COMBINE_MUL, x,
                                y);
    if (reduction != KG_REDUCE_LOGSUMEXP)
        return kg_build_select(b, beats(w, reduction, kind, y, x), y, x);
    kg_value *takes, *ratio = build_ratio(b, x, y, &takes);
    return kg_build2(b, KG_OP_FADD, kg_build_select(b, takes, y, x),
                     kg_build1(b, KG_OP_LOG1P, ratio));
}

kg_values kg_build_combination(const kg_instance *at, const kg_values *left, const kg_values *right)
{
    const kg_problem *p = at->w->p;
    if (p->s->reduction == KG_REDUCE_OPERATOR)
        return kg_build_operator(at, left, right, NULL);
    kg_values results = {0};
    for (size_t i = 0; i < left->count; i++)
        KG_PUSH(p->work, results, combine(at->w, p->kinds[i], left->items[i], right->items[i]));
    return results;
}

static kg_value *build_unit(kg_instance *at, size_t component)
{
    kg_writer *w = at->w;
    const kg_statement *s = w->p->s;
    kg_kind kind = w->p->kinds[component];
    if (s->reduction == KG_REDUCE_OPERATOR)
        return kg_build_as(w, kg_build_node(at, s->own.identity.items[component]), kind);
    if (s->reduction == KG_REDUCE_SUM || s->reduction == KG_REDUCE_PRODUCT)
        return kg_build_as(
            w, kg_datum_of(KG_TALLY, kg_int(w->module, KG_I64, s->reduction == KG_REDUCE_PRODUCT)),
            kind);
    kg_dtype dtype = kg_result_dtype(w->p, kind);
    if (dtype == KG_DTYPE_BOOL)
        return kg_int(w->module, KG_I64, s->reduction == KG_REDUCE_MIN);
    bool is_unsigned = kind != KG_REAL && kg_type_dtype(kg_dtype_type(dtype)) != dtype;
    return worst(w, s->reduction, is_unsigned ? KG_UNSIGNED : kind, kg_dtype_size(dtype));
}

kg_values kg_build_identity(kg_instance *at)
{
    kg_values identity = {0};
    for (size_t i = 0; i < at->w->p->s->values.count; i++)
        KG_PUSH(at->w->p->work, identity, build_unit(at, i));
    return identity;
}
