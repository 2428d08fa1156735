/* Interval arithmetic on quantities. */
#include "analysis/span.h"

#include "analysis/range.h"
#include "ir/shape.h"

enum { DEEPEST = 40, TOO_MANY_TRIPS = 1 << 30 };

kg_span kg_span_sum(kg_quantities *q, kg_span x, kg_span y)
{
    return (kg_span){kg_calculate(q, KG_SUM, x.low, y.low),
                     kg_calculate(q, KG_SUM, x.high, y.high)};
}

kg_span kg_span_scaled(kg_quantities *q, kg_span x, const kg_quantity *factor)
{
    const kg_quantity *low = kg_calculate(q, KG_PRODUCT, x.low, factor);
    const kg_quantity *high = kg_calculate(q, KG_PRODUCT, x.high, factor);
    bool keeps_order = low == high || kg_at_most(q, kg_number(q, 0), factor);
    return keeps_order ? (kg_span){low, high} : (kg_span){high, low};
}

bool kg_span_fits(kg_quantities *q, kg_span span, kg_type type)
{
    /* The ends of i64 are where quantities saturate, so they do not count. */
    int64_t high = (int64_t)(kg_type_mask(type) >> 1) - (type == KG_I64);
    return kg_shown_at_most(q, span.high, kg_number(q, high)) &&
           kg_shown_at_most(q, kg_number(q, -high - 1), span.low);
}

bool kg_span_is_natural(kg_quantities *q, kg_span span)
{
    return kg_at_most(q, kg_number(q, 0), span.low);
}

static kg_span pointwise(kg_quantities *q, kg_quantity_kind kind, kg_span x, kg_span y)
{
    return (kg_span){kg_calculate(q, kind, x.low, y.low), kg_calculate(q, kind, x.high, y.high)};
}

kg_span kg_span_hull(kg_quantities *q, kg_span x, kg_span y)
{
    return (kg_span){kg_calculate(q, KG_SMALLER, x.low, y.low),
                     kg_calculate(q, KG_LARGER, x.high, y.high)};
}

static kg_span reversed(kg_span x)
{
    return (kg_span){x.high, x.low};
}

static kg_span remainder_span(kg_quantities *q, kg_span x, kg_span y)
{
    if (x.low != x.high || y.low != y.high)
        return (kg_span){kg_number(q, 0), kg_shifted(q, y.high, -1)};
    const kg_quantity *whole = kg_calculate(q, KG_QUOTIENT, x.low, y.low);
    const kg_quantity *rest =
        kg_calculate(q, KG_DIFFERENCE, x.low, kg_calculate(q, KG_PRODUCT, whole, y.low));
    return (kg_span){rest, rest};
}

/* Ops that agree with ordinary arithmetic only on natural numbers. */
static kg_span natural_span(kg_quantities *q, const kg_value *value, kg_span x, kg_span y)
{
    const kg_span unknown = {0};
    if (!kg_span_is_natural(q, x) || !kg_span_is_natural(q, y))
        return unknown;
    const kg_value *amount = kg_arg(value, 1);
    switch (value->op) {
    case KG_OP_MUL: return pointwise(q, KG_PRODUCT, x, y);
    case KG_OP_UMIN: return pointwise(q, KG_SMALLER, x, y);
    case KG_OP_UMAX: return pointwise(q, KG_LARGER, x, y);
    case KG_OP_SDIV:
    case KG_OP_UDIV:
        return kg_at_most(q, kg_number(q, 1), y.low) ? pointwise(q, KG_QUOTIENT, x, reversed(y))
                                                     : unknown;
    case KG_OP_SREM:
    case KG_OP_UREM:
        return kg_at_most(q, kg_number(q, 1), y.low) ? remainder_span(q, x, y) : unknown;
    case KG_OP_LSHR:
    case KG_OP_ASHR: {
        if (!kg_is_const(amount) || amount->imm > 62)
            return unknown;
        const kg_quantity *divisor = kg_number(q, INT64_C(1) << amount->imm);
        return pointwise(q, KG_QUOTIENT, x, (kg_span){divisor, divisor});
    }
    default: return unknown;
    }
}

static kg_span find_span(kg_map *known, const kg_value *value, int depth);

static kg_span binary_span(kg_map *known, const kg_value *value, int depth)
{
    kg_quantities *q = known->module->quantities;
    kg_span x = find_span(known, kg_arg(value, 0), depth);
    kg_span y = find_span(known, kg_arg(value, 1), depth);
    switch (value->op) {
    case KG_OP_ADD: return kg_span_sum(q, x, y);
    case KG_OP_SUB: return pointwise(q, KG_DIFFERENCE, x, reversed(y));
    case KG_OP_SMIN: return pointwise(q, KG_SMALLER, x, y);
    case KG_OP_SMAX: return pointwise(q, KG_LARGER, x, y);
    case KG_OP_MUL:
        if (x.low == x.high || y.low == y.high)
            return y.low == y.high ? kg_span_scaled(q, x, y.low) : kg_span_scaled(q, y, x.low);
        break;
    case KG_OP_UMIN:
        if (kg_is_const(kg_arg(value, 1)) && y.low->imm < 0 && kg_span_is_natural(q, x))
            return x;
        break;
    default: break;
    }
    return natural_span(q, value, x, y);
}

/* 1 or 0 if every thread gets that answer, else -1. */
static int decide(kg_map *known, const kg_value *test, int depth)
{
    kg_quantities *q = known->module->quantities;
    if (test->op < KG_OP_SLT || test->op > KG_OP_ULE)
        return -1;
    kg_span x = find_span(known, kg_arg(test, 0), depth),
            y = find_span(known, kg_arg(test, 1), depth);
    if (test->op >= KG_OP_ULT && !(kg_span_is_natural(q, x) && kg_span_is_natural(q, y)))
        return -1;
    int gap = test->op == KG_OP_SLT || test->op == KG_OP_ULT;
    if (kg_shown_at_most(q, kg_shifted(q, x.high, gap), y.low))
        return 1;
    /* Only a no is relied on. */
    const kg_quantity *least = kg_shifted(q, x.low, gap);
    return kg_likely_at_most(q, least, y.high) || kg_at_most(q, least, y.high) ? -1 : 0;
}

static const kg_quantity *steps_between(kg_quantities *q, const kg_quantity *low,
                                        const kg_quantity *high, const kg_quantity *step)
{
    const kg_quantity *gap = kg_shifted(q, kg_calculate(q, KG_DIFFERENCE, high, low), -1);
    return kg_calculate(q, KG_LARGER, kg_shifted(q, kg_calculate(q, KG_QUOTIENT, gap, step), 1),
                        kg_number(q, 0));
}

static kg_span counted_span(kg_map *known, const kg_value *trips, int depth)
{
    kg_quantities *q = known->module->quantities;
    kg_span low = find_span(known, kg_arg(trips, 0), depth),
            high = find_span(known, kg_arg(trips, 1), depth);
    kg_span step = find_span(known, kg_arg(trips, 2), depth);
    if (!kg_at_most(q, kg_number(q, 1), step.low) ||
        (trips->op == KG_OP_UTRIPS && !(kg_span_is_natural(q, low) && kg_span_is_natural(q, high))))
        return (kg_span){0};
    return (kg_span){steps_between(q, low.high, high.low, step.high),
                     steps_between(q, low.low, high.high, step.low)};
}

static kg_span select_span(kg_map *known, const kg_value *select, int depth)
{
    int decided = decide(known, kg_arg(select, 0), depth);
    if (decided >= 0)
        return find_span(known, kg_arg(select, decided ? 1 : 2), depth);

    return kg_span_hull(known->module->quantities, find_span(known, kg_arg(select, 1), depth),
                        find_span(known, kg_arg(select, 2), depth));
}

static kg_span derive_span(kg_map *known, const kg_value *value, int depth)
{
    kg_quantities *q = known->module->quantities;
    const kg_quantity *exact;
    switch (value->op) {
    case KG_OP_SCALAR:
        if (known->module->scalars.items[value->imm].parameter < 0)
            return (kg_span){0};
        exact = kg_launch_fact(q, KG_SCALAR_VALUE, value->imm);
        return (kg_span){exact, exact};
    case KG_OP_GRID_SIZE:
    case KG_OP_BLOCK_INDEX:
        exact = kg_step_blocks(q, value->imm);
        if (value->op == KG_OP_GRID_SIZE)
            return (kg_span){exact, exact};
        return (kg_span){kg_number(q, 0), kg_shifted(q, exact, -1)};
    case KG_OP_SEXT:
    case KG_OP_ZEXT:
    case KG_OP_TRUNC: {
        if (kg_arg(value, 0)->type == KG_BOOL)
            return (kg_span){0};
        kg_span from = find_span(known, kg_arg(value, 0), depth);
        return value->op != KG_OP_ZEXT || kg_span_is_natural(q, from) ? from : (kg_span){0};
    }
    case KG_OP_SELECT: return select_span(known, value, depth);
    case KG_OP_STRIPS:
    case KG_OP_UTRIPS: return counted_span(known, value, depth);
    case KG_OP_PARAM:
    case KG_OP_RESULT: {
        if (value->owner->op != KG_OP_LOOP || value->imm != 0)
            return (kg_span){0};
        kg_span limit = find_span(known, kg_loop_limit(value->owner), depth);
        if (!kg_span_is_natural(q, limit))
            return (kg_span){0};
        const kg_quantity *last = kg_shifted(q, limit.high, -(value->op == KG_OP_PARAM));
        return (kg_span){kg_number(q, 0), kg_calculate(q, KG_LARGER, last, kg_number(q, 0))};
    }
    default:
        if (kg_class(value) == KG_CLASS_INTEGER && value->args.count == 2)
            return binary_span(known, value, depth);
        return (kg_span){0};
    }
}

static kg_span find_span(kg_map *known, const kg_value *value, int depth)
{
    kg_module *module = known->module;
    kg_quantities *q = module->quantities;
    kg_span *span = kg_map_get(known, value);
    if (span)
        return *span;
    span = KG_NEW(module->scratch, kg_span);
    if (depth > 0 && kg_type_is_integer(value->type) && !kg_serves_any_launch(module))
        *span = derive_span(known, value, depth - 1);
    bool is_leaf = kg_class(value) == KG_CLASS_LEAF;
    if (!span->low || !(is_leaf || kg_span_fits(q, *span, value->type))) {
        kg_range range = kg_value_range(module, value);
        *span = (kg_span){kg_number(q, range.low), kg_number(q, range.high)};
    }
    kg_map_set(known, value, span);
    return *span;
}

kg_span kg_value_span(kg_map *known, const kg_value *value)
{
    return find_span(known, value, DEEPEST);
}

bool kg_always_holds(kg_map *known, const kg_value *test)
{
    return decide(known, test, DEEPEST) == 1;
}

const kg_quantity *kg_most_trips(kg_map *known, const kg_value *loop)
{
    kg_quantities *q = known->module->quantities;
    kg_span limit = kg_value_span(known, kg_loop_limit(loop));
    bool useful =
        kg_span_is_natural(q, limit) && kg_at_most(q, limit.high, kg_number(q, TOO_MANY_TRIPS - 1));
    return useful ? limit.high : NULL;
}
