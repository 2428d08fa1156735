/* Sums that are rescaled as a running maximum moves, as in an online softmax, need no tape.
 *
 * No spelling is known here. For a sum s, the maximum m and a rate c, this multiplies out a trip
 * along each of its paths, and looks for the identity
 *
 *   s' exp(c m') = s exp(c m) + the sum of some a exp(c x)
 *
 * in which no a and no x depends on s or m. Then, where r is the final m held constant, the final s
 * has the derivative of
 *
 *   s0 exp(c (m0 - r)) + the sum over all trips of a exp(c (x - r)) - c s m
 *
 * with c s held constant too. That is its surrogate. The reverse sweep knows r, and nothing else
 * carries over from one trip to the next. The forward sweep keeps the user's arithmetic.
 */
#include "ad/extrema.h"

#include <math.h>

enum { STEPS_PER_SUM = 20000, MOST_STEPS = 400000 };

struct kg_rescaling {
    const kg_value *exponential; /* one of the user's, to be imitated */
    kg_monomial rate;
    kg_polynomial *gains; /* by sum: the terms that a trip adds */
    bool drops_empty;     /* an arm drops the sums while the maximum is minus infinity */
};

typedef struct prover {
    kg_running *running;
    kg_expander expander;
    kg_polynomial rate;
    kg_map ranks; /* a choice -> a number that grows along the trip */
    size_t rank_count;
    bool starts_constant; /* the sum in hand */
    bool has_restored;
} prover;

/* ---- The proof ---- */

static bool depends(const prover *p, const kg_monomial *term)
{
    for (size_t i = 0; i < term->count; i++)
        if (kg_map_get(&p->running->derived, term->factors[i].value))
            return true;
    for (size_t i = 0; i < term->exponent.count; i++)
        if (depends(p, &term->exponent.items[i]))
            return true;
    return false;
}

static kg_polynomial dependent_part(prover *p, kg_polynomial x)
{
    kg_polynomial part = {0};
    for (size_t i = 0; i < x.count; i++)
        if (depends(p, &x.items[i]))
            kg_polynomial_add(&p->expander, &part, x.items[i]);
    return part;
}

static void rank_choice(prover *p, const kg_value *value)
{
    if (!kg_map_get(&p->running->derived, value) || !kg_choice_condition(value))
        return;
    size_t *rank = KG_NEW(p->ranks.module->scratch, size_t);
    *rank = ++p->rank_count;
    kg_map_set(&p->ranks, value, rank);
}

static void rank_choices(prover *p, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        KG_FOR_EACH_REGION (inner, inst)
            rank_choices(p, inner);
        rank_choice(p, inst);
        for (size_t i = 0; i < inst->results.count; i++)
            rank_choice(p, inst->results.items[i]);
    }
}

static size_t rank_of(const prover *p, const kg_value *value)
{
    const size_t *rank = value ? kg_map_get(&p->ranks, value) : NULL;
    return rank ? *rank : 0;
}

/* The latest of `latest`, which may be NULL, and the choices in `x`. */
static kg_value *latest_choice(const prover *p, kg_polynomial x, kg_value *latest)
{
    for (const kg_monomial *term = x.items; term < x.items + x.count; term++) {
        for (const kg_factor *f = term->factors; f < term->factors + term->count; f++)
            if (f->kind == KG_TIMES && rank_of(p, f->value) > rank_of(p, latest))
                latest = f->value;
        latest = latest_choice(p, term->exponent, latest);
    }
    return latest;
}

static kg_polynomial times_rate(prover *p, kg_value *value)
{
    return kg_polynomial_product(&p->expander, p->rate, kg_expand(&p->expander, value));
}

/* `sum` times the exponential of the rate times `extremum`. */
static kg_polynomial unscaled(prover *p, kg_value *sum, kg_value *extremum)
{
    kg_expander *e = &p->expander;
    kg_monomial power = {.number = 1, .exponent = times_rate(p, extremum)};
    return kg_polynomial_product(e, kg_expand(e, sum), kg_polynomial_of(e, power));
}

/* Where the maximum so far is minus infinity, the sum so far counts for nothing. An arm for that
 * case may leave it out; this gives it back. If m is never assigned, each term that is added at
 * such a time holds the user's own exp(-inf + inf), so it is a NaN or is dropped in turn. */
static void restore_empty_sum(prover *p, const kg_value *test, kg_polynomial *arms)
{
    const kg_monomial *rate = p->rate.items;
    if ((test->op != KG_OP_FEQ && test->op != KG_OP_FNE) || !p->starts_constant ||
        p->running->is_assigned || !kg_is_float(kg_arg(test, 1), -INFINITY) || rate->count ||
        rate->number < 0)
        return;
    int empty = test->op == KG_OP_FNE;
    kg_polynomial old = dependent_part(p, arms[!empty]);
    if (old.count != 1 || dependent_part(p, arms[empty]).count > 0 ||
        !kg_same_polynomial(old.items->exponent, times_rate(p, kg_arg(test, 0))))
        return;
    kg_polynomial_add(&p->expander, &arms[empty], *old.items);
    p->has_restored = true;
}

static kg_polynomial join_arms(prover *p, kg_value *condition, const kg_polynomial *arms)
{
    kg_expander *e = &p->expander;
    kg_polynomial joined = {0};
    for (int arm = 0; arm < 2; arm++) {
        kg_factor guard = {condition, arm ? KG_UNLESS : KG_WHERE};
        for (size_t i = 0; i < arms[arm].count; i++) {
            const kg_monomial *term = &arms[arm].items[i];
            if (!kg_polynomial_has(arms[!arm], term))
                kg_polynomial_add(e, &joined, kg_with_factor(e, *term, guard));
            else if (arm == 0)
                kg_polynomial_add(e, &joined, *term);
        }
    }
    return joined;
}

/* Such a sum is one that no path uses. */
static bool is_undefined(kg_polynomial x)
{
    for (const kg_monomial *term = x.items; term < x.items + x.count; term++)
        for (size_t i = 0; i < term->count; i++)
            if (term->factors[i].value->op == KG_OP_UNDEF)
                return true;
    return false;
}

static void suppose(prover *p, const kg_value *condition, int arm)
{
    kg_map_set(&p->expander.truths, condition, kg_int(p->expander.module, KG_BOOL, arm == 0));
}

/* `x` without the choices on `condition`. Both arms are followed back until they agree on all that
 * depends on the variables; the proof fails if they never do. */
static kg_polynomial eliminate(prover *p, kg_polynomial x, kg_value *condition)
{
    kg_expander *e = &p->expander;
    kg_polynomial arms[2];
    for (int arm = 0; arm < 2; arm++) {
        suppose(p, condition, arm);
        arms[arm] = kg_expand_again(e, x);
    }
    kg_map_set(&e->truths, condition, NULL);
    if (is_undefined(arms[0]) != is_undefined(arms[1]))
        return arms[is_undefined(arms[0])];
    restore_empty_sum(p, condition, arms);
    while (e->steps_left >= 0 &&
           !kg_same_polynomial(dependent_part(p, arms[0]), dependent_part(p, arms[1]))) {
        const kg_value *choice = latest_choice(p, arms[0], latest_choice(p, arms[1], NULL));
        e->steps_left = choice ? e->steps_left - 1 : -1;
        for (int arm = 0; choice && arm < 2; arm++) {
            suppose(p, condition, arm);
            if (latest_choice(p, arms[arm], NULL) == choice)
                arms[arm] = eliminate(p, arms[arm], kg_choice_condition(choice));
        }
    }
    kg_map_set(&e->truths, condition, NULL);
    return join_arms(p, condition, arms);
}

/* The x of a term whose exponent is the rate times x, or NULL. */
static kg_value *find_candidate(const kg_monomial *rate, const kg_monomial *term)
{
    const kg_monomial *exponent = term->exponent.items;
    for (size_t i = 0; term->exponent.count == 1 && i < exponent->count; i++) {
        kg_monomial rest = kg_without_factor(*exponent, i);
        if (exponent->factors[i].kind == KG_TIMES &&
            kg_polynomial_has((kg_polynomial){&rest, 1, 1}, rate))
            return exponent->factors[i].value;
    }
    return NULL;
}

static bool prove_sum(prover *p, kg_value *sum, kg_polynomial *gain)
{
    kg_running *r = p->running;
    kg_value *const *next = r->loop->regions[0]->yields.items;
    p->starts_constant = !kg_is_active(r->sweep->activity, kg_arg(r->loop, sum->imm));
    kg_polynomial x = unscaled(p, next[sum->imm], next[r->extremum->imm]);
    for (const kg_value *choice; (choice = latest_choice(p, x, NULL));)
        x = eliminate(p, x, kg_choice_condition(choice));
    for (const kg_monomial *term = x.items; term < x.items + x.count; term++) {
        if (depends(p, term))
            continue;
        if (!find_candidate(p->rate.items, term))
            return false;
        kg_polynomial_add(&p->expander, gain, *term);
    }
    return kg_same_polynomial(dependent_part(p, x), unscaled(p, sum, r->extremum)) &&
           p->expander.steps_left >= 0;
}

static bool prove(prover *p, kg_rescaling *found)
{
    const kg_values *sums = &p->running->sums;
    size_t steps = sums->count * STEPS_PER_SUM;
    p->expander.steps_left = (int)(steps < MOST_STEPS ? steps : MOST_STEPS);
    p->rate = (kg_polynomial){&found->rate, 1, 1};
    found->gains = KG_NEW_ARRAY(p->expander.module->scratch, kg_polynomial, sums->count);
    for (size_t i = 0; i < sums->count; i++)
        if (!prove_sum(p, sums->items[i], &found->gains[i]))
            return false;
    found->drops_empty = p->has_restored;
    return true;
}

/* Takes for the rate, but for its sign, the fixed multiple of the maximum in `exponent`. */
static bool guess_rate(prover *p, kg_value *exponent, kg_monomial *rate)
{
    kg_polynomial x = dependent_part(p, kg_expand(&p->expander, exponent));
    if (x.count == 0 || x.items->exponent.count)
        return false;
    *rate = *x.items;
    for (size_t i = rate->count; i-- > 0;)
        if (kg_is_inside(rate->factors[i].value, p->running->loop))
            *rate = kg_without_factor(*rate, i);
    rate->number = fabs(rate->number);
    return true;
}

const kg_rescaling *kg_find_rescaling(kg_running *r)
{
    kg_module *module = r->sweep->module;
    kg_rescaling *found = KG_NEW(module->scratch, kg_rescaling);
    KG_WALK (inst, r->loop->regions[0])
        if (kg_exponential_base(inst->op) && kg_map_get(&r->derived, inst) &&
            (!found->exponential || inst->op < found->exponential->op))
            found->exponential = inst;
    if (!found->exponential)
        return NULL;
    prover p = {r,
                {module, &r->derived, found->exponential->op, {.module = module}, STEPS_PER_SUM},
                .ranks = {.module = module}};
    rank_choices(&p, r->loop->regions[0]);
    if (!guess_rate(&p, kg_arg(found->exponential, 0), &found->rate))
        return NULL;
    if (prove(&p, found))
        return found;
    found->rate.number *= -1;
    return prove(&p, found) ? found : NULL;
}

/* ---- The surrogates ---- */

typedef struct writer {
    kg_running *running;
    const kg_rescaling *found;
    kg_builder b;
    kg_value *reference; /* r */
    kg_map weights;      /* x -> exp(c (x - r)) */
} writer;

static kg_value *build2(writer *w, kg_op op, kg_value *x, kg_value *y)
{
    return kg_activate(w->running, kg_build2(&w->b, op, x, y));
}

static kg_value *convert(writer *w, kg_type type, kg_value *x)
{
    if (x->type == type)
        return x;
    kg_value *converted = kg_build_convert(&w->b, KG_OP_FCONVERT, type, x);
    kg_share_activity(w->running->sweep->activity, converted, x);
    return converted;
}

static kg_value *choose(writer *w, kg_value *condition, kg_value *x, kg_value *y)
{
    return kg_activate(w->running, kg_build_select(&w->b, condition, x, y));
}

static kg_value *build_is_infinite(kg_builder *b, kg_value *x)
{
    return kg_build2_float(b, KG_OP_FEQ, kg_build1(b, KG_OP_FABS, x), INFINITY);
}

/* `x` times all of `term` but its power. The guards come last, so that they hide any NaN. */
static kg_value *build_multiple(writer *w, const kg_monomial *term, kg_value *x)
{
    kg_module *module = w->b.module;
    kg_value *zero = kg_zero(module, x->type);
    if (term->number != 1)
        x = build2(w, KG_OP_FMUL, x, kg_float(module, x->type, term->number));
    for (const kg_factor *f = term->factors; f < term->factors + term->count; f++)
        if (f->kind <= KG_OVER)
            x = build2(w, f->kind == KG_OVER ? KG_OP_FDIV : KG_OP_FMUL, x,
                       convert(w, x->type, kg_reach_value(w->running, f->value)));
    for (const kg_factor *f = term->factors; f < term->factors + term->count; f++)
        if (f->kind > KG_OVER)
            x = choose(w, kg_reach_value(w->running, f->value), f->kind == KG_WHERE ? x : zero,
                       f->kind == KG_WHERE ? zero : x);
    return x;
}

/* An infinite r was never subtracted from itself, or the sum would be a NaN or have been dropped.
 */
static kg_value *build_weight(writer *w, kg_value *x)
{
    if (kg_map_get(&w->weights, x))
        return kg_map_get(&w->weights, x);
    const kg_value *model = w->found->exponential;
    kg_type type = x->type > w->reference->type ? x->type : w->reference->type;
    kg_value *wide = convert(w, type, kg_reach_value(w->running, x));
    kg_value *r = convert(w, type, w->reference);
    kg_value *is_level = kg_build2(&w->b, KG_OP_AND, kg_build2(&w->b, KG_OP_FEQ, wide, r),
                                   build_is_infinite(&w->b, r));
    kg_value *level = kg_float(w->b.module, type, w->found->drops_empty ? -INFINITY : 0);
    kg_value *gap = choose(w, is_level, level, build2(w, KG_OP_FSUB, wide, r));
    kg_value *exponent = convert(w, model->type, build_multiple(w, &w->found->rate, gap));
    kg_value *weight = kg_activate(w->running, kg_build1(&w->b, model->op, exponent));
    kg_map_set(&w->weights, x, weight);
    return weight;
}

/* Returns the sum of `gain` over all trips. */
static kg_value *add_plain_sum(writer *w, kg_type type, kg_polynomial gain)
{
    kg_running *r = w->running;
    kg_value *param = kg_loop_add_variable(w->b.module, r->loop, kg_zero(w->b.module, type));
    kg_value *sum = kg_activate(r, param);
    for (const kg_monomial *term = gain.items; term < gain.items + gain.count; term++) {
        kg_value *weight = build_weight(w, find_candidate(&w->found->rate, term));
        sum = build2(w, KG_OP_FADD, sum, build_multiple(w, term, convert(w, type, weight)));
    }
    kg_loop_set_next(param, sum);
    return kg_activate(r, kg_loop_final(param));
}

/* c s m, of which only m carries a derivative. */
static kg_value *build_drift(writer *w, kg_value *sum, kg_value *extremum)
{
    int base = kg_exponential_base(w->found->exponential->op);
    kg_value *slope = build_multiple(w, &w->found->rate, sum);
    slope = kg_build2_float(&w->b, KG_OP_FMUL, slope, kg_logarithm_of_base(base));
    slope = kg_build_select(&w->b, build_is_infinite(&w->b, w->reference),
                            kg_zero(w->b.module, sum->type), slope);
    return build2(w, KG_OP_FMUL, slope, convert(w, sum->type, extremum));
}

void kg_replace_sums(kg_running *r, const kg_rescaling *found, kg_value *extremum)
{
    kg_module *module = r->sweep->module;
    kg_position position = found->exponential->position;
    kg_builder after = {module, &r->after, NULL, position};
    kg_value *final = kg_loop_final(r->extremum);
    kg_value *constant = kg_build_select(&after, kg_int(module, KG_BOOL, 1), final, final);
    writer inside = {r,
                     found,
                     {module, r->loop->regions[0], NULL, position},
                     kg_add_foresight(r, constant),
                     {.module = module}};
    writer outside = {r, found, after, constant, {.module = module}};
    for (size_t i = 0; i < r->sums.count; i++) {
        kg_value *param = r->sums.items[i], *start = kg_arg(r->loop, param->imm);
        kg_value *sum = add_plain_sum(&inside, param->type, found->gains[i]);
        if (!kg_is_float(start, 0)) {
            kg_value *weight = build_weight(&outside, kg_arg(r->loop, r->extremum->imm));
            kg_value *rest =
                build2(&outside, KG_OP_FMUL, start, convert(&outside, sum->type, weight));
            sum = build2(&outside, KG_OP_FADD, sum, rest);
        }
        if (extremum)
            sum = build2(&outside, KG_OP_FSUB, sum,
                         build_drift(&outside, kg_loop_final(param), extremum));
        kg_replace_variable(r, param, sum);
    }
}
