/* Whether two executions of accesses can touch the same byte.
 *
 * Their offsets, read as digits, give an equation: the sum of stride * (difference of digits) lies
 * in a small interval. Taken from the largest stride down, each difference has only a few
 * candidates in any sensible layout, so a short search finds all solutions. What matters is which
 * variables are equal in every one of them: if those include the thread's, the byte has one owner.
 */
#include "analysis/ownership.h"

#include "analysis/wraps.h"
#include "ir/builder.h"

enum {
    MOST_CANDIDATES = 3,
    MOST_STEPS = 200,
    MOST_SITES = 96,
    FIRST_BLOCK_BIT = 16,
    FIRST_LOOP_BIT = 20,
    FIRST_PART_BIT = 50,
    MOST_PARTS = 12
};

/* A set of variables that are forced to be equal. With no solution at all, it is all ones. */
typedef uint64_t forced;
static const forced no_solution = UINT64_MAX;

typedef struct search {
    kg_indices *indices;
    kg_quantities *q;
    const kg_site *sites[2];
    kg_group scope; /* the group that both executions belong to */
    int steps_left;
    const kg_variable *parts[MOST_PARTS]; /* the quotients and remainders that have a bit */
    size_t part_count;
} search;

/* One unknown: a digit of the first offset less one of the second. Either may be absent. */
typedef struct unknown {
    const kg_linear *indices[2];
    const kg_quantity *stride; /* positive */
    bool is_flipped;           /* the true stride is negative */
    kg_span span, rest;        /* of the unknown, and of the sum of all later ones */
} unknown;

typedef struct equation {
    unknown items[2 * KG_MOST_TERMS];
    size_t count;
} equation;

static forced loop_bit(const kg_value *loop)
{
    unsigned depth = FIRST_LOOP_BIT;
    while ((loop = kg_enclosing_loop(loop->parent)))
        depth++;
    return depth < FIRST_PART_BIT ? UINT64_C(1) << depth : 0;
}

static forced bit_of(const kg_variable *variable)
{
    switch (variable->kind) {
    case KG_THREAD_PIECE: return UINT64_C(1) << variable->id;
    case KG_BLOCK_AXIS: return UINT64_C(1) << (FIRST_BLOCK_BIT + variable->value->imm);
    case KG_TRIP: return loop_bit(variable->loop);
    default: return 0;
    }
}

static forced part_bit(search *s, const kg_variable *part)
{
    size_t place = 0;
    while (place < s->part_count && s->parts[place] != part)
        place++;
    if (place == MOST_PARTS)
        return 0;
    s->parts[place] = part;
    s->part_count += place == s->part_count;
    return UINT64_C(1) << (FIRST_PART_BIT + place);
}

static kg_span negated(kg_quantities *q, kg_span span)
{
    return kg_span_scaled(q, span, kg_number(q, -1));
}

static void add_unknown(const search *s, equation *e, const kg_digit *first, const kg_digit *second)
{
    kg_quantities *q = s->q;
    const kg_quantity *zero = kg_number(q, 0), *stride = first ? first->stride : second->stride;
    kg_span span = first ? first->span : (kg_span){zero, zero};
    if (second)
        span = kg_span_sum(q, span, negated(q, second->span));
    bool is_flipped = !kg_at_most(q, kg_number(q, 1), stride);
    if (is_flipped && kg_at_most(q, zero, stride))
        return;
    unknown added = {{first ? first->index : NULL, second ? second->index : NULL},
                     is_flipped ? kg_scaled(q, stride, -1) : stride,
                     is_flipped,
                     is_flipped ? negated(q, span) : span,
                     {zero, zero}};
    size_t place = e->count++;
    for (; place > 0 && e->items[place - 1].stride->sample < added.stride->sample; place--)
        e->items[place] = e->items[place - 1];
    e->items[place] = added;
}

static const kg_digit *take_partner(const search *s, const kg_digit *digit, const kg_digits *others,
                                    uint32_t *taken)
{
    const kg_digit *found = NULL;
    for (const kg_digit *other = others->items; other < others->items + others->count; other++)
        if (!(*taken >> (other - others->items) & 1) &&
            other->stride->sample == digit->stride->sample &&
            (!found || kg_same_terms(other->index, digit->index)))
            found = other;
    if (!found || !kg_same(s->q, found->stride, digit->stride))
        return NULL;
    *taken |= 1U << (found - others->items);
    return found;
}

static forced solve(search *s, const kg_linear *first, const kg_linear *second, kg_span target,
                    size_t most_terms);

/* Searching on from here would guard on remainders of the sizes, and seldom rule anything out. */
static bool names_two_threads(const search *s, const kg_linear *first, const kg_linear *second,
                              const kg_quantity *difference)
{
    for (size_t i = 0; i < first->count; i++)
        if (first->terms[i].variable->kind != KG_THREAD_PIECE &&
            first->terms[i].variable->kind != KG_BLOCK_AXIS)
            return false;
    return difference->kind != KG_NUMBER && kg_same_terms(first, second) &&
           !kg_same(s->q, difference, kg_number(s->q, 0));
}

static forced equate(search *s, const kg_linear *form)
{
    const kg_quantity *zero = kg_number(s->q, 0);
    return s->steps_left-- > 0 ? solve(s, form, form, (kg_span){zero, zero}, KG_MOST_TERMS) : 0;
}

static forced follow_opaque(search *s, const kg_variable *variable)
{
    const kg_linear *source;
    if (kg_quotient_divisor(s->indices, variable, &source))
        return part_bit(s, variable);
    if (s->sites[0] != s->sites[1])
        return 0;
    source = kg_choice_source(s->indices, s->sites[0], variable);
    return source ? equate(s, source) : 0;
}

/* What follows from the first digit being the second plus `difference`. */
static forced follow(search *s, const unknown *u, const kg_quantity *difference)
{
    const kg_linear *first = u->indices[0], *second = u->indices[1];
    if (!first || !second)
        return 0;
    if (u->is_flipped)
        difference = kg_scaled(s->q, difference, -1);
    size_t terms = first->count > second->count ? first->count : second->count;
    if (terms > 1 && names_two_threads(s, first, second, difference))
        return 0;
    if (terms > 1)
        return solve(s, first, second, (kg_span){difference, difference}, terms - 1);

    const kg_variable *variable = first->terms[0].variable;
    if (variable != second->terms[0].variable || !kg_same(s->q, difference, kg_number(s->q, 0)))
        return 0;
    if (variable->kind == KG_OPAQUE)
        return follow_opaque(s, variable);
    if (variable->kind != KG_REMAINDER)
        return bit_of(variable);
    /* Numbers that are less than the modulus apart have the same remainder only if they are equal.
     */
    kg_span apart =
        kg_span_sum(s->q, kg_site_span(s->indices, s->sites[0], variable->dividend),
                    negated(s->q, kg_site_span(s->indices, s->sites[1], variable->dividend)));
    if (!kg_at_most(s->q, apart.high, variable->span.high) ||
        !kg_at_most(s->q, negated(s->q, apart).high, variable->span.high))
        return part_bit(s, variable);
    return part_bit(s, variable) | equate(s, variable->dividend);
}

static forced search_from(search *s, const equation *e, size_t place, kg_span target)
{
    kg_quantities *q = s->q;
    const kg_quantity *zero = kg_number(q, 0);
    if (place == e->count)
        return kg_at_most(q, target.low, zero) && kg_at_most(q, zero, target.high) ? 0
                                                                                   : no_solution;
    if (s->steps_left-- <= 0)
        return 0;
    const unknown *u = &e->items[place];
    kg_span room = kg_span_sum(q, target, negated(q, u->rest));
    const kg_quantity *low =
        kg_scaled(q, kg_calculate(q, KG_QUOTIENT, kg_scaled(q, room.low, -1), u->stride), -1);
    const kg_quantity *high = kg_calculate(q, KG_QUOTIENT, room.high, u->stride);
    low = kg_calculate(q, KG_LARGER, low, u->span.low);
    high = kg_calculate(q, KG_SMALLER, high, u->span.high);
    if (!kg_at_most(q, high, kg_shifted(q, low, MOST_CANDIDATES - 1)))
        return search_from(
            s, e, place + 1,
            kg_span_sum(q, target, negated(q, kg_span_scaled(q, (kg_span){low, high}, u->stride))));

    forced always = no_solution;
    for (int i = 0; always && kg_at_most(q, kg_shifted(q, low, i), high); i++) {
        const kg_quantity *candidate = kg_shifted(q, low, i);
        if (candidate->sample == 0 && kg_same(q, candidate, zero))
            candidate = zero;
        const kg_quantity *used =
            kg_scaled(q, kg_calculate(q, KG_PRODUCT, candidate, u->stride), -1);
        forced rest = search_from(s, e, place + 1, kg_span_sum(q, target, (kg_span){used, used}));
        always &= rest == no_solution ? rest : rest | follow(s, u, candidate);
    }
    return always;
}

static bool is_fixed(const search *s, const kg_variable *variable)
{
    const kg_region *region = kg_defining_region(variable->value);
    return kg_variable_group(s->indices, variable) <= s->scope && variable->kind != KG_TRIP &&
           !kg_enclosing_loop(region);
}

/* Solves: first - second lies in `target`. */
static forced solve(search *s, const kg_linear *first, const kg_linear *second, kg_span target,
                    size_t most_terms)
{
    kg_quantities *q = s->q;
    kg_digits digits[2] = {kg_site_digits(s->indices, s->sites[0], first, most_terms),
                           kg_site_digits(s->indices, s->sites[1], second, most_terms)};
    equation e = {.count = 0};
    uint32_t taken = 0;
    for (const kg_digit *digit = digits[0].items; digit < digits[0].items + digits[0].count;
         digit++) {
        const kg_digit *partner = take_partner(s, digit, &digits[1], &taken);
        bool cancels = partner && digit->index->count == 1 &&
                       kg_same_terms(digit->index, partner->index) &&
                       is_fixed(s, digit->index->terms[0].variable);
        if (!cancels)
            add_unknown(s, &e, digit, partner);
    }
    for (size_t i = 0; i < digits[1].count; i++)
        if (!(taken >> i & 1))
            add_unknown(s, &e, NULL, &digits[1].items[i]);
    for (size_t i = e.count; i-- > 1;)
        e.items[i - 1].rest =
            kg_span_sum(q, e.items[i].rest, kg_span_scaled(q, e.items[i].span, e.items[i].stride));

    const kg_quantity *shift = kg_calculate(q, KG_DIFFERENCE, second->constant, first->constant);
    return search_from(s, &e, 0, kg_span_sum(q, target, (kg_span){shift, shift}));
}

/* Saturated quantities would make the search unsound. */
static bool is_modest(kg_indices *x, const kg_site *site)
{
    for (size_t i = 0; i < site->offset->count; i++) {
        const kg_term *term = &site->offset->terms[i];
        kg_span span = kg_span_scaled(x->q, term->variable->span, term->factor);
        if (span.high->sample > INT64_MAX / 256 || span.low->sample < INT64_MIN / 256)
            return false;
    }
    return true;
}

/* The dividend of a quotient that is equal, if the remainder of that division is equal too. */
static const kg_linear *rejoined(search *s, const kg_variable *quotient, forced equal)
{
    const kg_linear *dividend;
    const kg_quantity *divisor = kg_quotient_divisor(s->indices, quotient, &dividend);
    if (!divisor || !(equal & part_bit(s, quotient)))
        return NULL;
    for (size_t i = 0; i < s->part_count; i++) {
        const kg_variable *rest = s->parts[i];
        if (rest->kind == KG_REMAINDER && equal & part_bit(s, rest) &&
            kg_same_linear(rest->dividend, dividend) &&
            kg_same(s->q, kg_shifted(s->q, rest->span.high, 1), divisor))
            return dividend;
    }
    return NULL;
}

/* A dividend may be a quotient itself, so this goes on until nothing more follows. */
static forced rejoin_parts(search *s, forced equal)
{
    for (forced before = 0; equal != before && equal != no_solution;) {
        before = equal;
        for (size_t i = 0; i < s->part_count; i++) {
            const kg_linear *dividend = rejoined(s, s->parts[i], equal);
            equal |= dividend ? equate(s, dividend) : 0;
        }
    }
    return equal;
}

static forced meet(kg_indices *indices, const kg_site *x, const kg_site *y)
{
    if (!is_modest(indices, x) || !is_modest(indices, y))
        return 0;
    search s = {indices,
                indices->q,
                {x, y},
                x->buffer->space == KG_SHARED ? KG_BLOCK : KG_LAUNCH,
                .steps_left = MOST_STEPS};
    kg_span overlap = {kg_number(s.q, 1 - x->size), kg_number(s.q, y->size - 1)};
    return rejoin_parts(&s, solve(&s, x->offset, y->offset, overlap, KG_MOST_TERMS));
}

/* Whether both sites allow `variable` one and the same value only. */
static bool is_pinned(kg_indices *indices, const kg_site *x, const kg_site *y,
                      const kg_variable *variable)
{
    kg_quantities *q = indices->q;
    kg_linear alone = {kg_number(q, 0), 1, {{variable, kg_number(q, 1)}}};
    kg_span first = kg_site_span(indices, x, &alone), second = kg_site_span(indices, y, &alone);
    if (kg_at_most(q, first.high, second.low) && kg_at_most(q, second.high, first.low))
        return true;
    for (size_t i = 0; i < x->bound_count; i++) {
        const kg_bound *own = &x->bounds[i];
        for (size_t j = 0; j < y->bound_count && kg_factor_of(own->index, variable); j++) {
            const kg_bound *other = &y->bounds[j];
            if (kg_same_terms(own->index, other->index) &&
                kg_at_most(q, own->span.high, other->span.low) &&
                kg_at_most(q, other->span.high, own->span.low) &&
                kg_index_is_dense(indices, x, own->index))
                return true;
        }
    }
    return false;
}

static bool agree(kg_indices *indices, const kg_site *x, const kg_site *y, forced equal,
                  const kg_variable *variable)
{
    return equal & bit_of(variable) || is_pinned(indices, x, y, variable);
}

static bool are_one_thread(kg_indices *indices, const kg_site *x, const kg_site *y, forced equal)
{
    for (size_t i = 0; i < indices->piece_count; i++)
        if (!agree(indices, x, y, equal, indices->pieces[i]))
            return false;
    for (unsigned axis = 0; axis < 3 && x->buffer->space == KG_GLOBAL; axis++) {
        const kg_value *block = kg_leaf(indices->module, KG_OP_BLOCK_INDEX, KG_I32, axis, NULL);
        if (!agree(indices, x, y, equal, kg_linear_of(indices, block)->terms[0].variable))
            return false;
    }
    return true;
}

/* Whether the two executions are in the same trip of `region`'s loops. */
static bool are_one_trip(kg_indices *indices, const kg_region *region, forced equal)
{
    for (const kg_value *loop = kg_enclosing_loop(region); loop;
         loop = kg_enclosing_loop(loop->parent)) {
        if (equal & loop_bit(loop))
            continue;
        const kg_quantity *trips = kg_most_trips(&indices->spans, loop);
        if (!trips || !kg_at_most(indices->q, trips, kg_number(indices->q, 1)))
            return false;
    }
    return true;
}

bool kg_meet_in_one_thread(kg_indices *indices, const kg_site *x, const kg_site *y)
{
    return are_one_thread(indices, x, y, meet(indices, x, y));
}

/* The `if` that has one region in each arm, or NULL. */
static const kg_value *parting_branch(const kg_region *x, const kg_region *y)
{
    for (; x->owner; x = kg_region_parent(x))
        if (x->owner->op == KG_OP_IF &&
            kg_region_encloses(x->owner->regions[x == x->owner->regions[0]], y))
            return x->owner;
    return NULL;
}

bool kg_never_meet(kg_indices *indices, const kg_site *x, const kg_site *y)
{
    forced equal = meet(indices, x, y);
    const kg_value *branch = parting_branch(x->region, y->region);
    return equal == no_solution || (branch && are_one_thread(indices, x, y, equal) &&
                                    are_one_trip(indices, branch->parent, equal));
}

bool kg_sites_are_owned(kg_indices *indices, const kg_sites *sites)
{
    for (size_t i = 0; i < sites->count; i++)
        for (size_t j = i + 1; j-- > 0;)
            if (sites->count > MOST_SITES ||
                !kg_meet_in_one_thread(indices, sites->items[i], sites->items[j]))
                return false;
    return true;
}

bool kg_sites_touch_once(kg_indices *indices, const kg_sites *sites)
{
    kg_sites narrowed = {0};
    for (size_t i = 0; i < sites->count; i++) {
        const kg_site *site = kg_site_narrowed(indices, sites->items[i]);
        KG_PUSH(indices->module->scratch, narrowed, site);
        forced equal = sites->count > MOST_SITES ? 0 : meet(indices, site, site);
        if (!equal || !are_one_thread(indices, site, site, equal) ||
            !are_one_trip(indices, site->region, equal))
            return false;
        for (size_t j = 0; j < i; j++)
            if (!kg_never_meet(indices, site, narrowed.items[j]))
                return false;
    }
    return true;
}

bool kg_site_is_within(kg_indices *indices, const kg_site *site, const kg_quantity *bytes)
{
    kg_span span = kg_site_span(indices, site, site->offset);
    return kg_span_is_natural(indices->q, span) &&
           kg_shown_at_most(indices->q, kg_shifted(indices->q, span.high, site->size), bytes);
}

bool kg_sites_cover(kg_indices *indices, const kg_sites *sites, const kg_quantity *bytes)
{
    kg_quantities *q = indices->q;
    const kg_quantity *touched = kg_number(q, 0);
    for (size_t i = 0; i < sites->count; i++) {
        const kg_site *site = sites->items[i];
        const kg_quantity *count = kg_site_count(indices, site);
        if (!count || !kg_site_is_within(indices, kg_site_narrowed(indices, site), bytes))
            return false;
        touched = kg_calculate(q, KG_SUM, touched, kg_scaled(q, count, site->size));
    }
    return kg_shown_at_most(q, bytes, touched);
}
