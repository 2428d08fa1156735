/* Tries each fact around a region alone: the goal follows if it exceeds the fact by nothing. */
#include "analysis/inequalities.h"

#include "ir/builder.h"

enum { DEEPEST = 5 };

typedef struct prover {
    kg_indices *indices;
    const kg_region *region; /* of the facts that are being tried */
    const kg_linear *goal;
    bool is_lemma; /* it proves a sign for another proof, and may not ask for a third */
} prover;

/* `low` - `high` + `gap`, or NULL. */
static const kg_linear *excess(kg_indices *indices, const kg_linear *low, const kg_linear *high,
                               int64_t gap)
{
    kg_linear *form = low && high ? kg_linear_difference(indices, low, high) : NULL;
    if (form)
        form->constant = kg_shifted(indices->q, form->constant, gap);
    return form;
}

static bool is_never_positive(kg_indices *indices, const kg_linear *form)
{
    return form &&
           kg_at_most(indices->q, kg_linear_span(indices, form).high, kg_number(indices->q, 0));
}

static bool prove(prover p);

static bool is_natural(const prover *p, const kg_value *value, int depth)
{
    kg_indices *indices = p->indices;
    const kg_linear *form = kg_linear_of(indices, value);
    if (kg_span_is_natural(indices->q, kg_linear_span(indices, form)))
        return true;
    if (value->op == KG_OP_SMIN && depth > 0)
        return is_natural(p, kg_arg(value, 0), depth - 1) &&
               is_natural(p, kg_arg(value, 1), depth - 1);
    const kg_linear *zero = kg_linear_of(indices, kg_zero(indices->module, value->type));
    return !p->is_lemma &&
           prove((prover){indices, p->region, excess(indices, zero, form, 0), true});
}

/* `low` + `gap` is at most `high`, both read as signed. */
typedef struct ordering {
    const kg_value *low, *high;
    int64_t gap;
} ordering;

static ordering read_test(const prover *p, const kg_value *test, bool holds)
{
    if (test->op < KG_OP_SLT || test->op > KG_OP_ULE)
        return (ordering){0};
    const kg_value *x = kg_arg(test, 0), *y = kg_arg(test, 1);
    if (test->op >= KG_OP_ULT && !(is_natural(p, x, DEEPEST) && is_natural(p, y, DEEPEST)))
        return (ordering){0};
    bool is_strict = test->op == KG_OP_SLT || test->op == KG_OP_ULT;
    return holds ? (ordering){x, y, is_strict} : (ordering){y, x, !is_strict};
}

const kg_linear *kg_test_as_form(kg_indices *indices, const kg_region *region, const kg_value *test,
                                 bool holds)
{
    ordering order = read_test(&(prover){indices, region, NULL, false}, test, holds);
    return order.low ? excess(indices, kg_linear_of(indices, order.low),
                              kg_linear_of(indices, order.high), order.gap)
                     : NULL;
}

/* Whether the goal follows from `low` + `gap` <= `high`. */
static bool follows_from_bound(const prover *p, const kg_linear *low, int64_t gap,
                               const kg_value *high, int depth)
{
    const kg_linear *fact = excess(p->indices, low, kg_linear_of(p->indices, high), gap);
    if (is_never_positive(p->indices, excess(p->indices, p->goal, fact, 0)))
        return true;
    return depth > 0 && high->op == KG_OP_SMIN &&
           (follows_from_bound(p, low, gap, kg_arg(high, 0), depth - 1) ||
            follows_from_bound(p, low, gap, kg_arg(high, 1), depth - 1));
}

static bool follows_from_test(const prover *p, const kg_value *test, bool holds, int depth)
{
    if (test->type != KG_BOOL || depth == 0)
        return false;
    if (test->op == KG_OP_XOR && kg_is_int(kg_arg(test, 1), 1))
        return follows_from_test(p, kg_arg(test, 0), !holds, depth - 1);
    if (test->op == (holds ? KG_OP_AND : KG_OP_OR))
        return follows_from_test(p, kg_arg(test, 0), holds, depth - 1) ||
               follows_from_test(p, kg_arg(test, 1), holds, depth - 1);
    ordering order = read_test(p, test, holds);
    return order.low && follows_from_bound(p, kg_linear_of(p->indices, order.low), order.gap,
                                           order.high, DEEPEST);
}

/* Whether the goal follows from `trip` being below `limit`, read as unsigned. */
static bool follows_from_limit(const prover *p, const kg_linear *trip, const kg_value *limit,
                               int depth)
{
    if (depth == 0)
        return false;
    if (limit->op == KG_OP_UMIN)
        return follows_from_limit(p, trip, kg_arg(limit, 0), depth - 1) ||
               follows_from_limit(p, trip, kg_arg(limit, 1), depth - 1);
    if (limit->op == KG_OP_SELECT &&
        (kg_is_int(kg_arg(limit, 1), 0) || kg_is_int(kg_arg(limit, 2), 0)))
        return follows_from_limit(p, trip, kg_arg(limit, 1 + kg_is_int(kg_arg(limit, 1), 0)),
                                  depth - 1);
    if (limit->op == KG_OP_SMAX && kg_is_int(kg_arg(limit, 1), 0))
        return follows_from_bound(p, trip, 1, kg_arg(limit, 0), DEEPEST);
    if (limit->op != KG_OP_STRIPS || !kg_is_const(kg_arg(limit, 2)) ||
        kg_const_signed(kg_arg(limit, 2)) <= 0)
        return is_natural(p, limit, DEEPEST) && follows_from_bound(p, trip, 1, limit, DEEPEST);
    const kg_linear *counter =
        kg_linear_sum(p->indices, kg_linear_of(p->indices, kg_arg(limit, 0)), trip,
                      kg_number(p->indices->q, kg_const_signed(kg_arg(limit, 2))));
    return follows_from_bound(p, counter, 1, kg_arg(limit, 1), DEEPEST);
}

static bool follows_from_owner(const prover *p, const kg_region *region)
{
    const kg_value *owner = region->owner;
    if (owner->op == KG_OP_IF)
        return follows_from_test(p, kg_arg(owner, 0), region == owner->regions[0], DEEPEST);
    return follows_from_limit(p, kg_linear_of(p->indices, kg_loop_trip(owner)),
                              kg_loop_limit(owner), DEEPEST);
}

static bool prove(prover p)
{
    for (const kg_region *region = p.region; region->owner; region = p.region) {
        p.region = kg_region_parent(region);
        if (follows_from_owner(&p, region))
            return true;
    }
    return is_never_positive(p.indices, p.goal);
}

bool kg_is_at_most_zero(kg_indices *indices, const kg_region *region, const kg_linear *form)
{
    return prove((prover){indices, region, form, false});
}

bool kg_is_natural_in(kg_indices *indices, const kg_region *region, const kg_value *value)
{
    return is_natural(&(prover){indices, region, NULL, false}, value, DEEPEST);
}
