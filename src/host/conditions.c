/* Turns guards into bounds on single facts and polynomials that must not be negative, and leaves
 * out each that follows from the rest. A proof that fails only costs a line.
 *
 * A minimum, a maximum or a quotient in a guard is taken to come out as it did for the example, and
 * that becomes a condition too. This gives up a few odd launches for much shorter conditions.
 */
#include "host/conditions.h"

#include <string.h>

enum {
    LARGEST_CARRY = 2,
    LEAST_SIZE = 16, /* an integer that is as large in the example is taken to be positive */
    PROOF_DEPTH = 3,
    PROOF_STEPS = 2000,
    ALL_PROOF_STEPS = 400000
};

kg_conditions *kg_conditions_create(kg_arena *arena, const kg_quantities *quantities)
{
    kg_conditions *c = KG_NEW(arena, kg_conditions);
    *c = (kg_conditions){.arena = arena, .quantities = quantities, .budget = ALL_PROOF_STEPS};
    c->facts = KG_NEW_ARRAY(arena, const kg_multinomial *, quantities->all.count);
    c->known = KG_NEW_ARRAY(arena, const kg_multinomial *, quantities->all.count);
    return c;
}

static const kg_multinomial *keep(const kg_conditions *c, kg_multinomial x)
{
    kg_multinomial *kept = KG_NEW(c->arena, kg_multinomial);
    *kept = x;
    return kept;
}

void kg_define_fact(kg_conditions *c, const kg_quantity *fact, int64_t scale, const char *name,
                    const char *source, kg_interval range)
{
    kg_multinomial unit = name ? kg_atom_multinomial(c->atoms.count) : kg_constant_multinomial(1);
    c->facts[fact->index] = keep(c, kg_multinomial_scaled(&unit, scale));
    if (name)
        KG_PUSH(c->arena, c->atoms,
                (kg_atom){fact->kind, .name = name, .source = source, range, range,
                          .sample = fact->sample / scale});
}

/* ---- Proofs ---- */

/* The monomial by which `part` must be multiplied to have the atoms of `whole`, if that is known
 * not to be negative; else a lost one. */
static kg_multinomial find_cofactor(const kg_conditions *c, const kg_monomial *whole,
                                    const kg_monomial *part)
{
    kg_multinomial rest = kg_constant_multinomial(1);
    size_t matched = 0;
    for (size_t i = 0; i < whole->degree; i++) {
        if (matched < part->degree && part->atoms[matched] == whole->atoms[i]) {
            matched++;
            continue;
        }
        rest.terms[0].atoms[rest.terms[0].degree++] = whole->atoms[i];
        rest.is_lost |= c->atoms.items[whole->atoms[i]].range.low < 0;
    }
    rest.is_lost |= matched < part->degree || matched == 0;
    return rest;
}

/* If `term` of `x` is a multiple of a quotient by a constant: a multiple of `x`, or less, that has
 * the dividend in its place. Else lost. */
static kg_multinomial without_rounding(const kg_conditions *c, const kg_multinomial *x,
                                       const kg_monomial *term)
{
    const kg_atom *atom = term->degree == 1 ? &c->atoms.items[term->atoms[0]] : NULL;
    if (!atom || atom->kind != KG_QUOTIENT || !kg_multinomial_is_constant(atom->y) ||
        kg_constant_term(atom->y) < 1)
        return (kg_multinomial){.is_lost = true};
    kg_wide divisor = kg_constant_term(atom->y);
    kg_multinomial alone = kg_atom_multinomial(term->atoms[0]);
    kg_multinomial rest = kg_multinomial_sum(x, &alone, -term->coefficient);
    kg_multinomial worst = kg_multinomial_shifted(atom->x, term->coefficient > 0 ? 1 - divisor : 0);
    rest = kg_multinomial_scaled(&rest, divisor);
    return kg_multinomial_sum(&rest, &worst, term->coefficient);
}

static bool prove_natural(kg_conditions *c, const kg_multinomial *x, int depth, long *steps);

/* Tries to cancel `term` of `x` against one of `known`, which is natural. */
static bool prove_with(kg_conditions *c, const kg_multinomial *x, const kg_monomial *term,
                       const kg_multinomial *known, int depth, long *steps)
{
    for (const kg_monomial *own = known->terms; own < known->terms + known->count; own++) {
        if (own->coefficient > 0)
            continue;
        kg_multinomial cofactor = find_cofactor(c, term, own);
        if (cofactor.is_lost)
            continue;
        kg_multinomial taken = kg_multinomial_product(known, &cofactor);
        kg_multinomial rest = kg_multinomial_scaled(x, -own->coefficient);
        rest = kg_multinomial_sum(&rest, &taken, term->coefficient);
        if (prove_natural(c, &rest, depth - 1, steps))
            return true;
    }
    return false;
}

static bool prove_natural(kg_conditions *c, const kg_multinomial *x, int depth, long *steps)
{
    if (x->is_lost || (*steps)-- <= 0)
        return false;
    if (kg_multinomial_range(&c->atoms, x).low >= 0)
        return true;
    for (size_t i = 0; depth > 0 && kg_constant_term(x) < 0 && i < c->natural.count; i++) {
        kg_multinomial rest = kg_multinomial_sum(x, &c->natural.items[i], -1);
        if (rest.count <= x->count && kg_multinomial_range(&c->atoms, &rest).low >= 0)
            return true;
    }
    for (const kg_monomial *term = x->terms; depth > 0 && term < x->terms + x->count; term++) {
        kg_multinomial rounded = without_rounding(c, x, term);
        if (prove_natural(c, &rounded, depth - 1, steps))
            return true;
        for (size_t i = 0; term->coefficient < 0 && i < c->natural.count; i++)
            if (prove_with(c, x, term, &c->natural.items[i], depth, steps))
                return true;
    }
    return false;
}

static bool is_natural(kg_conditions *c, const kg_multinomial *x)
{
    long steps = c->budget > 0 ? PROOF_STEPS : 1, allowed = steps;
    bool holds = false;
    for (int depth = 0; depth <= PROOF_DEPTH && !holds; depth++)
        holds = prove_natural(c, x, depth, &steps);
    c->budget -= allowed - steps;
    return holds;
}

/* `x + gap <= y` */
static bool is_below(kg_conditions *c, const kg_multinomial *x, const kg_multinomial *y, int gap)
{
    kg_multinomial room = kg_multinomial_sum(y, x, -1);
    room = kg_multinomial_shifted(&room, -gap);
    return is_natural(c, &room);
}

/* ---- Requirements ---- */

static kg_multinomial in_lowest_terms(kg_multinomial x)
{
    kg_wide divisor = 0;
    for (size_t i = 0; i < x.count && x.terms[i].degree > 0; i++) {
        kg_wide other = x.terms[i].coefficient;
        for (other = other < 0 ? -other : other; other != 0;) {
            kg_wide rest = divisor % other;
            divisor = other;
            other = rest;
        }
    }
    kg_wide constant = kg_constant_term(&x);
    if (divisor == 0)
        return x;
    x.count -= constant != 0;
    for (size_t i = 0; i < x.count; i++)
        x.terms[i].coefficient /= divisor;
    return kg_multinomial_shifted(&x, kg_floor_quotient(constant, divisor));
}

/* Narrows a fact's range if `x` is about that fact alone. */
static bool take_as_bound(kg_conditions *c, const kg_multinomial *x)
{
    kg_wide constant = kg_constant_term(x);
    if (x->count != (constant ? 2U : 1U) || x->terms[0].degree != 1)
        return false;
    kg_atom *atom = &c->atoms.items[x->terms[0].atoms[0]];
    if (atom->x)
        return false;
    if (x->terms[0].coefficient > 0 && atom->range.low < -constant)
        atom->range.low = -constant;
    if (x->terms[0].coefficient < 0 && atom->range.high > constant)
        atom->range.high = constant;
    kg_update_ranges(&c->atoms, 0);
    return true;
}

static void require_natural(kg_conditions *c, kg_multinomial x);

/* Says the same without a quotient, if term `index` is just that. */
static bool multiply_out(kg_conditions *c, const kg_multinomial *x, size_t index)
{
    const kg_monomial *term = &x->terms[index];
    kg_wide sign = term->coefficient;
    if (term->degree != 1 || (sign != 1 && sign != -1))
        return false;
    kg_atom atom = c->atoms.items[term->atoms[0]];
    if (atom.kind != KG_QUOTIENT || kg_multinomial_range(&c->atoms, atom.y).low < 1)
        return false;
    kg_multinomial alone = kg_atom_multinomial(term->atoms[0]);
    kg_multinomial rest = kg_multinomial_sum(x, &alone, -sign);
    rest = kg_multinomial_shifted(&rest, sign < 0);
    rest = kg_multinomial_product(&rest, atom.y);
    rest = kg_multinomial_sum(&rest, atom.x, sign);
    rest = kg_multinomial_shifted(&rest, -(sign < 0));
    if (rest.is_lost || (c->budget -= PROOF_DEPTH) < 0)
        return false;
    require_natural(c, rest);
    return true;
}

/* Says as much, or more, without a minimum or a maximum, if term `index` is a multiple of one. */
static bool take_apart(kg_conditions *c, const kg_multinomial *x, size_t index)
{
    const kg_monomial *term = &x->terms[index];
    kg_atom atom = term->degree == 1 ? c->atoms.items[term->atoms[0]] : (kg_atom){0};
    if (atom.kind != KG_SMALLER && atom.kind != KG_LARGER)
        return false;
    kg_multinomial alone = kg_atom_multinomial(term->atoms[0]);
    kg_multinomial rest = kg_multinomial_sum(x, &alone, -term->coefficient);
    kg_multinomial first = kg_multinomial_sum(&rest, atom.x, term->coefficient);
    kg_multinomial second = kg_multinomial_sum(&rest, atom.y, term->coefficient);
    if (first.is_lost || second.is_lost || (c->budget -= PROOF_DEPTH) < 0)
        return false;
    bool needs_both = (atom.kind == KG_SMALLER) == (term->coefficient > 0);
    if (!needs_both && (is_natural(c, &first) || is_natural(c, &second)))
        return true;
    bool prefers_first =
        kg_multinomial_sample(&c->atoms, &first) >= kg_multinomial_sample(&c->atoms, &second);
    if (needs_both || prefers_first)
        require_natural(c, first);
    if (needs_both || !prefers_first)
        require_natural(c, second);
    return true;
}

/* A test against overflow of 64 bits may as well ask for a round number, and say no more. */
static kg_multinomial with_margin(const kg_conditions *c, const kg_multinomial *x)
{
    const kg_wide roomy = (kg_wide)1 << 56;
    if (kg_constant_term(x) < roomy)
        return *x;
    kg_multinomial strict = kg_constant_multinomial(roomy);
    for (size_t i = 0; i + 1 < x->count; i++) {
        kg_multinomial term = {.count = 1, .terms = {x->terms[i]}};
        if (kg_multinomial_range(&c->atoms, &term).low < 0)
            strict = kg_multinomial_sum(&strict, &term, 1);
    }
    return kg_multinomial_sample(&c->atoms, &strict) >= 0 ? strict : *x;
}

static void require_natural(kg_conditions *c, kg_multinomial x)
{
    x = in_lowest_terms(x);
    if (take_as_bound(c, &x) || is_natural(c, &x))
        return;
    x = in_lowest_terms(with_margin(c, &x));
    if (take_as_bound(c, &x) || is_natural(c, &x))
        return;
    for (size_t i = 0; i < x.count; i++)
        if (take_apart(c, &x, i))
            return;
    for (size_t i = 0; i < x.count; i++)
        if (multiply_out(c, &x, i))
            return;
    KG_PUSH(c->arena, c->natural, x);
}

static kg_multinomial find_operation(kg_conditions *c, kg_quantity_kind kind,
                                     const kg_multinomial *x, const kg_multinomial *y,
                                     int64_t sample)
{
    for (size_t i = 0; i < c->atoms.count; i++) {
        const kg_atom *atom = &c->atoms.items[i];
        if (atom->kind == kind && kg_same_multinomial(atom->x, x) &&
            kg_same_multinomial(atom->y, y))
            return kg_atom_multinomial(i);
    }
    if (c->atoms.count > UINT16_MAX)
        kg_raise(c->arena, KG_UNSUPPORTED, KG_NOWHERE,
                 "the tuned kernel has too many assumptions to print; leave out the block shape");
    KG_PUSH(c->arena, c->atoms, (kg_atom){kind, .x = x, .y = y, .sample = sample});
    kg_update_ranges(&c->atoms, c->atoms.count - 1);
    return kg_atom_multinomial(c->atoms.count - 1);
}

/* `x + gap <= y` */
static void require_below(kg_conditions *c, const kg_multinomial *x, const kg_multinomial *y,
                          int gap)
{
    kg_multinomial room = kg_multinomial_sum(y, x, -1);
    if (kg_multinomial_shifted(&room, -gap).is_lost)
        room = find_operation(c, KG_DIFFERENCE, keep(c, *y), keep(c, *x), 0);
    require_natural(c, kg_multinomial_shifted(&room, -gap));
}

/* ---- From quantities to polynomials ---- */

/* Little can be said of a product unless its factors are positive, as sizes are. */
static kg_multinomial multiply(kg_conditions *c, const kg_quantity *quantity,
                               const kg_multinomial *x, const kg_multinomial *y)
{
    const kg_multinomial zero = {0};
    for (int side = 0; side < 2 && c->may_assume && quantity->y->kind != KG_NUMBER; side++) {
        const kg_quantity *factor = side ? quantity->y : quantity->x;
        if (factor->kind == KG_SCALAR_VALUE && factor->sample > 0)
            require_below(c, &zero, side ? y : x, 1);
    }
    return kg_multinomial_product(x, y);
}

/* The terms of `x` that the monomial `y` divides, over `y`; a constant is rounded down. */
static kg_multinomial divide_terms(const kg_conditions *c, const kg_multinomial *x,
                                   const kg_monomial *y)
{
    kg_multinomial quotient = {0};
    for (const kg_monomial *term = x->terms; term < x->terms + x->count; term++) {
        kg_multinomial part = {.count = 1, .terms = {*term}};
        part.terms[0].coefficient = 1;
        if (y->degree > 0)
            part = find_cofactor(c, term, y);
        if (!part.is_lost && (term->degree == 0 || term->coefficient % y->coefficient == 0))
            quotient = kg_multinomial_sum(&quotient, &part,
                                          kg_floor_quotient(term->coefficient, y->coefficient));
    }
    return quotient;
}

/* An index over a row's length is the row, give or take one. Lost if it is not that simple. */
static kg_multinomial divide(kg_conditions *c, const kg_quantity *quantity, const kg_multinomial *x,
                             const kg_multinomial *y)
{
    const kg_multinomial lost = {.is_lost = true}, zero = {0};
    if (c->may_assume && quantity->y->sample > 0)
        require_below(c, &zero, y, 1);
    if (y->count != 1 || y->terms[0].coefficient < 0 || !is_below(c, &zero, y, 1))
        return lost;
    kg_multinomial quotient = divide_terms(c, x, y->terms);
    kg_wide missing = quantity->sample - kg_multinomial_sample(&c->atoms, &quotient);
    if (missing < -LARGEST_CARRY || missing > LARGEST_CARRY)
        return lost;
    quotient = kg_multinomial_shifted(&quotient, missing);
    kg_multinomial whole = kg_multinomial_product(&quotient, y);
    kg_multinomial rest = kg_multinomial_sum(x, &whole, -1);
    if (c->may_assume && y->terms[0].degree > 0 && !rest.is_lost) {
        require_below(c, &zero, &rest, 0);
        require_below(c, &rest, y, 1);
        return quotient;
    }
    return is_below(c, &zero, &rest, 0) && is_below(c, &rest, y, 1) ? quotient : lost;
}

/* What is likelier to be the smaller ranks lower: a size fits its buffer, and a grid covers both.
 */
typedef enum rank { OF_SCALARS, OF_BUFFERS, OF_GRID, OF_OPERATIONS } rank;

static rank rank_facts(const kg_conditions *c, const kg_multinomial *x)
{
    rank highest = OF_SCALARS;
    for (const kg_monomial *term = x->terms; term < x->terms + x->count; term++) {
        for (size_t i = 0; i < term->degree; i++) {
            const kg_atom *atom = &c->atoms.items[term->atoms[i]];
            rank own = atom->x                         ? OF_OPERATIONS
                       : atom->kind == KG_GRID_BLOCKS  ? OF_GRID
                       : atom->kind == KG_BUFFER_BYTES ? OF_BUFFERS
                                                       : OF_SCALARS;
            highest = own > highest ? own : highest;
        }
    }
    return highest;
}

/* The smaller or the larger operand.  */
static kg_multinomial choose(kg_conditions *c, const kg_quantity *quantity, const kg_multinomial *x,
                             const kg_multinomial *y)
{
    bool x_is_low = is_below(c, x, y, 0);
    if (!x_is_low && !is_below(c, y, x, 0)) {
        /* To say how a clamped count of trips comes out would rule out whole ranges of sizes. */
        bool clamps_count = quantity->y->kind == KG_NUMBER && rank_facts(c, x) == OF_OPERATIONS;
        if (!c->may_assume || clamps_count)
            return (kg_multinomial){.is_lost = true};
        x_is_low = quantity->x->sample != quantity->y->sample
                       ? quantity->x->sample < quantity->y->sample
                       : rank_facts(c, x) < rank_facts(c, y);
        require_below(c, x_is_low ? x : y, x_is_low ? y : x, 0);
    }
    return x_is_low == (quantity->kind == KG_SMALLER) ? *x : *y;
}

/* Lost unless the operation comes out as a polynomial of its operands' atoms. */
static kg_multinomial work_out(kg_conditions *c, const kg_quantity *quantity,
                               const kg_multinomial *x, const kg_multinomial *y)
{
    switch (quantity->kind) {
    case KG_SUM: return kg_multinomial_sum(x, y, 1);
    case KG_DIFFERENCE: return kg_multinomial_sum(x, y, -1);
    case KG_PRODUCT: return multiply(c, quantity, x, y);
    case KG_QUOTIENT: return divide(c, quantity, x, y);
    case KG_SMALLER:
    case KG_LARGER: return choose(c, quantity, x, y);
    default: return (kg_multinomial){.is_lost = true};
    }
}

static const kg_multinomial *convert(kg_conditions *c, const kg_quantity *quantity)
{
    if (c->known[quantity->index])
        return c->known[quantity->index];
    kg_multinomial result = kg_constant_multinomial(quantity->imm);
    if (quantity->x) {
        const kg_multinomial *x = convert(c, quantity->x), *y = convert(c, quantity->y);
        result = work_out(c, quantity, x, y);
        if (result.is_lost)
            result = find_operation(c, quantity->kind, x, y, quantity->sample);
    } else if (quantity->kind != KG_NUMBER) {
        result = *c->facts[quantity->index];
    }
    if (result.count <= 2) {
        kg_interval range = kg_multinomial_range(&c->atoms, &result);
        if (range.low == range.high && range.low == (int64_t)range.low)
            result = kg_constant_multinomial(range.low);
    }
    return c->known[quantity->index] = keep(c, result);
}

static void forget_conversions(kg_conditions *c)
{
    memset((void *)c->known, 0, c->quantities->all.count * sizeof *c->known);
}

/* ---- Taking in guards ---- */

/* `x + gap <= y` */
static void take_order(kg_conditions *c, const kg_quantity *x, const kg_quantity *y, int gap)
{
    bool splits = (x->kind == KG_LARGER || y->kind == KG_SMALLER) && (c->budget -= PROOF_DEPTH) > 0;
    if (splits && x->kind == KG_LARGER) {
        take_order(c, x->x, y, gap);
        take_order(c, x->y, y, gap);
    } else if (splits) {
        take_order(c, x, y->x, gap);
        take_order(c, x, y->y, gap);
    } else {
        const kg_multinomial *low = convert(c, x);
        require_below(c, low, convert(c, y), gap);
    }
}

static void drop_implied(kg_conditions *c)
{
    for (size_t i = c->natural.count; i-- > 0;) {
        kg_multinomial *items = c->natural.items, tried = items[i];
        items[i] = kg_constant_multinomial(0);
        if (!is_natural(c, &tried))
            items[i] = tried;
        else
            memmove(items + i, items + i + 1, (--c->natural.count - i) * sizeof *items);
    }
}

static bool may_overflow(kg_conditions *c)
{
    const kg_quantities *q = c->quantities;
    bool overflows = false;
    for (size_t i = 0; i < c->natural.count; i++)
        overflows |= kg_multinomial_magnitude(&c->atoms, &c->natural.items[i]) == KG_ENDLESS;
    for (size_t i = 0; i < q->wanted_count; i++)
        overflows |= kg_multinomial_magnitude(&c->atoms, convert(c, q->all.items[i])) == KG_ENDLESS;
    return overflows;
}

/* Gives up the launches with huge sizes, if that is what it takes to compute exactly. */
static void rule_out_overflow(kg_conditions *c)
{
    for (kg_wide most = INT32_MAX; may_overflow(c); most /= 2) {
        if (most == 0)
            kg_raise(c->arena, KG_UNSUPPORTED, KG_NOWHERE,
                     "the tuned kernel's sizes are too large to print; leave out the block shape");
        for (kg_atom *atom = c->atoms.items; atom < c->atoms.items + c->atoms.count; atom++) {
            if (atom->x || atom->kind == KG_BUFFER_BYTES)
                continue;
            atom->range.low = atom->range.low < -most ? -most : atom->range.low;
            atom->range.high = atom->range.high > most ? most : atom->range.high;
        }
        kg_update_ranges(&c->atoms, 0);
    }
}

void kg_assume_guards(kg_conditions *c)
{
    const kg_quantities *q = c->quantities;
    c->may_assume = true;
    for (kg_atom *fact = c->atoms.items; fact < c->atoms.items + c->atoms.count; fact++)
        if (fact->kind == KG_SCALAR_VALUE && fact->sample >= LEAST_SIZE)
            fact->range.low = 1;
    /* The second round knows from the start the bounds that the first has found. */
    for (int round = 0; round < 2; round++) {
        c->natural.count = 0;
        for (size_t i = 0; i < q->all.count; i++) {
            const kg_quantity *guard = q->all.items[i];
            if (guard->is_relied_on && guard->sample)
                take_order(c, guard->x, guard->y, 0);
            else if (guard->is_relied_on)
                take_order(c, guard->y, guard->x, 1);
        }
        forget_conversions(c);
    }
    c->may_assume = false;
    drop_implied(c);
    rule_out_overflow(c);
}

bool kg_conditions_admit(kg_conditions *c, const kg_launch_facts *launch)
{
    const kg_quantities *q = c->quantities;
    int64_t *values = KG_NEW_ARRAY(c->arena, int64_t, q->wanted_count);
    kg_evaluate_wanted(q, launch, values);
    for (size_t i = 0; i < q->fact_count; i++) {
        const kg_monomial *term = c->facts[i]->terms;
        if (term->degree == 0)
            continue;
        kg_atom *fact = &c->atoms.items[term->atoms[0]];
        fact->sample = values[i] / term->coefficient;
        if (fact->sample < fact->range.low || fact->sample > fact->range.high)
            return false;
    }
    kg_update_samples(&c->atoms);
    for (size_t i = 0; i < c->natural.count; i++)
        if (kg_multinomial_sample(&c->atoms, &c->natural.items[i]) < 0)
            return false;
    return true;
}

/* ---- Spelling ---- */

static const char *spell(kg_conditions *c, const kg_multinomial *x)
{
    c->needs_128_bits |= kg_multinomial_magnitude(&c->atoms, x) > INT64_MAX;
    return kg_spell_multinomial(c->arena, &c->atoms, x);
}

static const char *spell_number(kg_conditions *c, kg_wide number)
{
    kg_multinomial constant = kg_constant_multinomial(number);
    return spell(c, &constant);
}

static void spell_bounds(kg_conditions *c, kg_atom *fact, kg_strings *out)
{
    kg_interval range = fact->range;
    bool has_low = range.low > fact->natural.low, has_high = range.high < fact->natural.high;
    const char *low = kg_format(c->arena, "%s >= %s", fact->name, spell_number(c, range.low));
    const char *high = kg_format(c->arena, "%s <= %s", fact->name, spell_number(c, range.high));
    if (!has_low && !has_high)
        return;
    fact->is_mentioned = true;
    KG_PUSH(c->arena, *out,
            range.low == range.high
                ? kg_format(c->arena, "%s == %s", fact->name, spell_number(c, range.low))
            : has_low && has_high ? kg_format(c->arena, "%s && %s", low, high)
            : has_low             ? low
                                  : high);
}

/* The negative terms go to the left. */
static const char *spell_comparison(kg_conditions *c, kg_multinomial x, bool is_equation)
{
    bool is_strict = !is_equation && kg_constant_term(&x) == -1;
    x = kg_multinomial_shifted(&x, is_strict);
    kg_multinomial left = {0}, right = {0};
    for (size_t i = 0; i < x.count; i++) {
        kg_multinomial *side = x.terms[i].coefficient < 0 ? &left : &right;
        side->terms[side->count++] = x.terms[i];
    }
    left = kg_multinomial_scaled(&left, -1);
    const char *first = spell(c, &left);
    return kg_format(c->arena, "%s %s %s", first,
                     is_equation ? "=="
                     : is_strict ? "<"
                                 : "<=",
                     spell(c, &right));
}

static size_t find_opposite(const kg_conditions *c, size_t index)
{
    kg_multinomial opposite = kg_multinomial_scaled(&c->natural.items[index], -1);
    for (size_t i = 0; i < c->natural.count; i++)
        if (kg_same_multinomial(&c->natural.items[i], &opposite))
            return i;
    return index;
}

kg_strings kg_spell_conditions(kg_conditions *c)
{
    kg_strings conditions = {0};
    for (size_t i = 0; i < c->atoms.count; i++)
        if (!c->atoms.items[i].x)
            spell_bounds(c, &c->atoms.items[i], &conditions);
    for (size_t i = 0; i < c->natural.count; i++) {
        size_t opposite = find_opposite(c, i);
        if (opposite >= i)
            KG_PUSH(c->arena, conditions, spell_comparison(c, c->natural.items[i], opposite > i));
    }
    return conditions;
}

kg_interval kg_quantity_range(kg_conditions *c, const kg_quantity *quantity)
{
    return kg_multinomial_range(&c->atoms, convert(c, quantity));
}

const char *kg_spell_quantity(kg_conditions *c, const kg_quantity *quantity)
{
    const kg_multinomial *x = convert(c, quantity);
    kg_multinomial most = kg_constant_multinomial(INT64_MAX),
                   least = kg_multinomial_scaled(&most, -1);
    const char *text = spell(c, x);
    if (!is_below(c, x, &most, 0))
        text = kg_format(c->arena, "kg_min(%s, LLONG_MAX)", text);
    return is_below(c, &least, x, 0) ? text : kg_format(c->arena, "kg_max(%s, -LLONG_MAX)", text);
}

kg_strings kg_take_mentioned_facts(kg_conditions *c)
{
    kg_strings facts = {0};
    for (kg_atom *atom = c->atoms.items; atom < c->atoms.items + c->atoms.count; atom++) {
        if (atom->is_mentioned && !atom->x)
            KG_PUSH(c->arena, facts, kg_format(c->arena, "%s = %s", atom->name, atom->source));
        atom->is_mentioned = false;
    }
    return facts;
}
