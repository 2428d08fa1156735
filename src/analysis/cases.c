/* Replaces an offset's other variables one at a time. A choice gives a case for each arm. Anything
 * else is compared with an anchor, the linear index that it was made from: `max(x - 1, 0)` is 0 or
 * 1 more than `x - 1`, and `(x + 1) % n` is 0 or n less than `x + 1`. */
#include "analysis/cases.h"

enum { MOST_CASES = 32, MOST_CANDIDATES = 6, MOST_STEPS = 128, DEEPEST = 4 };

typedef struct splitter {
    kg_indices *x;
    kg_quantities *q;
    kg_cases cases;
    int steps_left;
} splitter;

static bool is_extremum(const kg_value *value)
{
    return value->op == KG_OP_SMIN || value->op == KG_OP_SMAX;
}

static kg_value *find_anchor(const splitter *s, kg_value *value, int depth)
{
    const kg_linear *form = kg_linear_of(s->x, value);
    if (kg_is_of_the_thread(form))
        return form->count > 0 ? value : NULL;
    if (depth == 0 || (!is_extremum(value) && value->op != KG_OP_SELECT))
        return NULL;
    kg_value *anchor = find_anchor(s, kg_arg(value, value->args.count - 2), depth - 1);
    return anchor ? anchor : find_anchor(s, kg_arg(value, value->args.count - 1), depth - 1);
}

/* The span of `value` less `anchor` at the site; NULLs if that has too many terms. */
static kg_span span_apart(const splitter *s, const kg_site *site, const kg_value *value,
                          const kg_linear *anchor, int depth)
{
    if (depth == 0 || !is_extremum(value)) {
        const kg_linear *apart = kg_linear_difference(s->x, kg_linear_of(s->x, value), anchor);
        return apart ? kg_site_span(s->x, site, apart) : (kg_span){0};
    }
    kg_span x = span_apart(s, site, kg_arg(value, 0), anchor, depth - 1);
    kg_span y = span_apart(s, site, kg_arg(value, 1), anchor, depth - 1);
    kg_quantity_kind kind = value->op == KG_OP_SMIN ? KG_SMALLER : KG_LARGER;
    if (!x.low || !y.low)
        return (kg_span){0};
    return (kg_span){kg_calculate(s->q, kind, x.low, y.low),
                     kg_calculate(s->q, kind, x.high, y.high)};
}

/* A copy of `old` with one more equation, or NULL. */
static kg_case *refine(const splitter *s, const kg_case *old, kg_equation equation)
{
    if (old->equation_count == KG_MOST_EQUATIONS)
        return NULL;
    kg_case *refined = KG_NEW(s->x->module->scratch, kg_case);
    *refined = *old;
    refined->site = kg_site_copy(&old->site);
    refined->site.is_exact = false;
    refined->equations[refined->equation_count++] = equation;
    return refined;
}

static bool split(splitter *s, const kg_case *whole);

/* The cases in which `variable`, being `value`, is `anchor` plus each of `multiples` of `unit`. */
static bool split_apart(splitter *s, const kg_case *whole, const kg_variable *variable,
                        kg_equation equation, kg_span multiples, const kg_quantity *unit)
{
    kg_quantities *q = s->q;
    const kg_quantity *width = kg_calculate(q, KG_DIFFERENCE, multiples.high, multiples.low);
    if (!kg_at_most(q, width, kg_number(q, MOST_CANDIDATES - 1)) ||
        !kg_at_most(q, width, kg_number(q, width->sample)) ||
        !kg_span_fits(q, kg_span_scaled(q, multiples, unit), KG_I32))
        return false;
    for (int64_t i = 0; i <= width->sample; i++) {
        equation.apart = kg_calculate(q, KG_PRODUCT, kg_shifted(q, multiples.low, i), unit);
        kg_case *part = refine(s, whole, equation);
        kg_linear form = *kg_linear_of(s->x, equation.anchor);
        form.constant = kg_calculate(q, KG_SUM, form.constant, equation.apart);
        if (!part || !kg_site_substitute(s->x, &part->site, variable, &form))
            return false;
        kg_site_confine(s->x, &part->site, &form,
                        kg_linear_span(s->x, kg_linear_of(s->x, equation.value)));
        if (!split(s, part))
            return false;
    }
    return true;
}

static bool split_near_anchor(splitter *s, const kg_case *whole, const kg_variable *variable,
                              kg_value *value)
{
    kg_value *anchor = find_anchor(s, (kg_value *)variable->value, DEEPEST);
    kg_span apart = anchor ? span_apart(s, &whole->site, value, kg_linear_of(s->x, anchor), DEEPEST)
                           : (kg_span){0};
    return apart.low && split_apart(s, whole, variable, (kg_equation){value, anchor, NULL}, apart,
                                    kg_number(s->q, 1));
}

static bool split_remainder(splitter *s, const kg_case *whole, const kg_variable *variable)
{
    kg_quantities *q = s->q;
    kg_value *value = (kg_value *)variable->value;
    const kg_quantity *modulus = kg_shifted(q, variable->span.high, 1);
    kg_span dividend = kg_site_span(s->x, &whole->site, variable->dividend);
    kg_span wraps = {kg_calculate(q, KG_QUOTIENT, dividend.low, modulus),
                     kg_calculate(q, KG_QUOTIENT, dividend.high, modulus)};
    return kg_is_of_the_thread(variable->dividend) &&
           split_apart(s, whole, variable, (kg_equation){value, kg_arg(value, 0), NULL}, wraps,
                       kg_scaled(q, modulus, -1));
}

static bool split_choice(splitter *s, const kg_case *whole, const kg_variable *variable)
{
    kg_value *condition = kg_arg(variable->value, 0);
    for (int holds = 0; holds < 2; holds++) {
        kg_value *arm = kg_arg(variable->value, holds ? 1 : 2);
        const kg_linear *form = kg_linear_of(s->x, arm);
        kg_case *part =
            refine(s, whole, (kg_equation){condition, kg_int(s->x->module, KG_BOOL, holds), NULL});
        if (!part)
            return false;
        kg_site_assume(s->x, &part->site, condition, holds);
        kg_site_trim(s->x, &part->site);
        if (form->count == 0
                ? !split_near_anchor(s, part, variable, arm)
                : !kg_site_substitute(s->x, &part->site, variable, form) || !split(s, part))
            return false;
    }
    return true;
}

static bool split(splitter *s, const kg_case *whole)
{
    const kg_linear *offset = whole->site.offset;
    if (kg_is_of_the_thread(offset)) {
        KG_PUSH(s->x->module->scratch, s->cases, whole);
        return s->cases.count <= MOST_CASES;
    }
    const kg_term *term = offset->terms;
    while (term->variable->kind <= KG_BLOCK_AXIS)
        term++;
    const kg_variable *variable = term->variable;
    if (s->steps_left-- == 0 || kg_type_size(variable->value->type) < 4)
        return false;
    if (variable->kind == KG_REMAINDER)
        return split_remainder(s, whole, variable);
    if (variable->value->op == KG_OP_SELECT)
        return split_choice(s, whole, variable);
    return is_extremum(variable->value) &&
           split_near_anchor(s, whole, variable, (kg_value *)variable->value);
}

kg_cases kg_split_site(kg_indices *indices, const kg_site *site)
{
    splitter s = {indices, indices->q, .steps_left = MOST_STEPS};
    kg_case *whole = KG_NEW(indices->module->scratch, kg_case);
    whole->site = kg_site_copy(site);
    return split(&s, whole) ? s.cases : (kg_cases){0};
}
