/* Follows nested choices to their leaves, each under the tests that select it. If the leaves are
 * one index plus constants, and their spans are disjoint, the choice determines that index. */
#include "analysis/wraps.h"

enum { DEEPEST_CHOICE = 3, DEEPEST_INDEX = 3 };

typedef struct leaf {
    const kg_site *site;
    const kg_linear *form;
    kg_span span;
} leaf;

/* The leaves that can be chosen. `source` is the first that is not constant. */
typedef struct leaves {
    const kg_linear *source;
    leaf items[1 << DEEPEST_CHOICE];
    size_t count;
} leaves;

const kg_quantity *kg_quotient_divisor(kg_indices *x, const kg_variable *variable,
                                       const kg_linear **dividend)
{
    const kg_value *value = variable->value;
    const kg_quantity *divisor = NULL;
    if (value->op == KG_OP_SDIV || value->op == KG_OP_UDIV) {
        const kg_linear *form = kg_linear_of(x, kg_arg(value, 1));
        divisor = form->count == 0 ? form->constant : NULL;
    } else if ((value->op == KG_OP_LSHR || value->op == KG_OP_ASHR) &&
               kg_is_const(kg_arg(value, 1)) && kg_arg(value, 1)->imm < 31) {
        divisor = kg_number(x->q, INT64_C(1) << kg_arg(value, 1)->imm);
    }
    if (!divisor || !kg_at_most(x->q, kg_number(x->q, 1), divisor))
        return NULL;
    *dividend = kg_linear_of(x, kg_arg(value, 0));
    return kg_span_is_natural(x->q, kg_linear_span(x, *dividend)) ? divisor : NULL;
}

static kg_site *copy_site(kg_indices *x, const kg_site *site)
{
    kg_site *copy = KG_NEW(x->module->scratch, kg_site);
    *copy = kg_site_copy(site);
    copy->is_exact = false;
    return copy;
}

static const kg_linear *find_source(kg_indices *x, const kg_value *value, int depth)
{
    if (depth == 0 || value->op != KG_OP_SELECT) {
        const kg_linear *form = kg_linear_of(x, value);
        return form->count > 0 ? form : NULL;
    }
    const kg_linear *source = find_source(x, kg_arg(value, 1), depth - 1);
    return source ? source : find_source(x, kg_arg(value, 2), depth - 1);
}

/* False if a leaf varies in another way than the source. */
static bool add_leaves(kg_indices *x, leaves *all, const kg_site *site, const kg_value *value,
                       int depth)
{
    if (depth == 0 || value->op != KG_OP_SELECT) {
        const kg_linear *form = kg_linear_of(x, value);
        if (form->count > 0 && !kg_same_terms(form, all->source))
            return false;
        kg_span reach = kg_site_span(x, site, all->source);
        if (kg_at_most(x->q, reach.low, reach.high))
            all->items[all->count++] = (leaf){site, form, kg_site_span(x, site, form)};
        return true;
    }
    for (int holds = 0; holds < 2; holds++) {
        kg_site *arm = copy_site(x, site);
        kg_site_assume(x, arm, kg_arg(value, 0), holds);
        kg_site_trim(x, arm);
        if (!add_leaves(x, all, arm, kg_arg(value, holds ? 1 : 2), depth - 1))
            return false;
    }
    return true;
}

static void narrow(kg_indices *x, kg_site *site, const kg_linear *form, int depth);

/* Narrows `site` for the source too. Finds none unless `value` chooses among shifts of one index.
 */
static leaves find_leaves(kg_indices *x, kg_site *site, const kg_value *value, int depth)
{
    leaves all = {0};
    if (value->op != KG_OP_SELECT || !(all.source = find_source(x, value, DEEPEST_CHOICE)))
        return all;
    narrow(x, site, all.source, depth);
    if (!add_leaves(x, &all, site, value, DEEPEST_CHOICE))
        all.count = 0;
    return all;
}

/* NULLs if the site says nothing of it. */
static kg_span narrow_span(kg_indices *x, kg_site *site, const kg_variable *variable, int depth)
{
    kg_quantities *q = x->q;
    const kg_linear *dividend;
    const kg_quantity *divisor = kg_quotient_divisor(x, variable, &dividend);
    if (divisor) {
        narrow(x, site, dividend, depth);
        kg_span whole = kg_site_span(x, site, dividend);
        return (kg_span){kg_calculate(q, KG_QUOTIENT, whole.low, divisor),
                         kg_calculate(q, KG_QUOTIENT, whole.high, divisor)};
    }
    leaves all = find_leaves(x, site, variable->value, depth);
    kg_span span = all.count > 0 ? all.items[0].span : (kg_span){0};
    for (size_t i = 1; i < all.count; i++)
        span = kg_span_hull(q, span, all.items[i].span);
    return span;
}

static void narrow(kg_indices *x, kg_site *site, const kg_linear *form, int depth)
{
    for (size_t i = 0; depth > 0 && i < form->count; i++) {
        const kg_variable *variable = form->terms[i].variable;
        kg_span span = narrow_span(x, site, variable, depth - 1);
        if (span.low && kg_span_fits(x->q, span, KG_I32))
            kg_site_confine(x, site, kg_linear_of(x, variable->value), span);
    }
}

const kg_site *kg_site_narrowed(kg_indices *x, const kg_site *site)
{
    kg_site *copy = copy_site(x, site);
    narrow(x, copy, site->offset, DEEPEST_INDEX);
    return copy;
}

static bool are_disjoint(kg_quantities *q, kg_span x, kg_span y)
{
    return !kg_at_most(q, y.low, x.high) || !kg_at_most(q, x.low, y.high);
}

const kg_linear *kg_choice_source(kg_indices *x, const kg_site *site, const kg_variable *choice)
{
    leaves all = find_leaves(x, copy_site(x, site), choice->value, DEEPEST_INDEX - 1);
    for (size_t i = 0; i < all.count; i++) {
        const leaf *own = &all.items[i];
        kg_span reach = kg_site_span(x, own->site, all.source);
        if (!kg_span_fits(x->q, reach, KG_I32) ||
            (own->form->count == 0 && !kg_at_most(x->q, reach.high, reach.low)))
            return NULL;
        for (size_t j = 0; j < i; j++)
            if (!are_disjoint(x->q, own->span, all.items[j].span))
                return NULL;
    }
    return all.count > 0 ? all.source : NULL;
}
