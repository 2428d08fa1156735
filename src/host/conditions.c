/* Turns guards into bounds on single facts and polynomials that must not be negative, and leaves
 * out each that follows from the rest. A proof that fails only costs a line.
 *
 * A minimum, a maximum or a quotient in a guard is taken to come out as it did for the example, and
 * that becomes a condition too. This gives up a few odd launches for much shorter conditions.
 */
#include "host/conditions.h"

#include "host/proofs.h"

#include <string.h>

enum {
    LARGEST_CARRY = 2,
    LEAST_SIZE = 16, /* an integer that is as large in the example is taken to be positive */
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
    if (rest.is_lost || --c->budget < 0)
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
    if (first.is_lost || second.is_lost || --c->budget < 0)
        return false;
    bool needs_both = (atom.kind == KG_SMALLER) == (term->coefficient > 0);
    if (!needs_both && (kg_proves_natural(c, &first) || kg_proves_natural(c, &second)))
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
    if (take_as_bound(c, &x) || kg_proves_natural(c, &x))
        return;
    x = in_lowest_terms(with_margin(c, &x));
    if (take_as_bound(c, &x) || kg_proves_natural(c, &x))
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
            part = kg_find_cofactor(c, term, y);
        if (!part.is_lost && (term->degree == 0 || term->coefficient % y->coefficient == 0))
            quotient = kg_multinomial_sum(&quotient, &part,
                                          kg_floor_quotient(term->coefficient, y->coefficient));
    }
    return quotient;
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

/* An index over a row's length is the row, give or take one. Lost if it is not that simple. */
static kg_multinomial divide(kg_conditions *c, const kg_quantity *quantity, const kg_multinomial *x,
                             const kg_multinomial *y)
{
    const kg_multinomial lost = {.is_lost = true}, zero = {0};
    if (c->may_assume && quantity->y->sample > 0)
        require_below(c, &zero, y, 1);
    if (y->count != 1 || y->terms[0].coefficient < 0 || !kg_proves_below(c, &zero, y, 1))
        return lost;
    kg_multinomial quotient = divide_terms(c, x, y->terms);
    kg_wide missing = quantity->sample - kg_multinomial_sample(&c->atoms, &quotient);
    if (missing < -LARGEST_CARRY || missing > LARGEST_CARRY)
        return lost;
    quotient = kg_multinomial_shifted(&quotient, missing);
    kg_multinomial whole = kg_multinomial_product(&quotient, y);
    kg_multinomial rest = kg_multinomial_sum(x, &whole, -1);
    if (c->may_assume && y->terms[0].degree > 0 && rank_facts(c, y) != OF_OPERATIONS &&
        !rest.is_lost) {
        require_below(c, &zero, &rest, 0);
        require_below(c, &rest, y, 1);
        return quotient;
    }
    return kg_proves_below(c, &zero, &rest, 0) && kg_proves_below(c, &rest, y, 1) ? quotient : lost;
}

/* The smaller or the larger operand.  */
static kg_multinomial choose(kg_conditions *c, const kg_quantity *quantity, const kg_multinomial *x,
                             const kg_multinomial *y)
{
    bool x_is_low = kg_proves_below(c, x, y, 0);
    if (!x_is_low && !kg_proves_below(c, y, x, 0)) {
        /* To say how a clamped count of trips comes out would rule out whole ranges of sizes. */
        bool clamps_count = rank_facts(c, x) == OF_OPERATIONS &&
                            (quantity->y->kind == KG_NUMBER || rank_facts(c, y) == OF_OPERATIONS);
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

const kg_multinomial *kg_convert_quantity(kg_conditions *c, const kg_quantity *quantity)
{
    if (c->known[quantity->index])
        return c->known[quantity->index];
    kg_multinomial result = kg_constant_multinomial(quantity->imm);
    if (quantity->x) {
        const kg_multinomial *x = kg_convert_quantity(c, quantity->x),
                             *y = kg_convert_quantity(c, quantity->y);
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
    bool splits = (x->kind == KG_LARGER || y->kind == KG_SMALLER) && --c->budget > 0;
    if (splits && x->kind == KG_LARGER) {
        take_order(c, x->x, y, gap);
        take_order(c, x->y, y, gap);
    } else if (splits) {
        take_order(c, x, y->x, gap);
        take_order(c, x, y->y, gap);
    } else {
        const kg_multinomial *low = kg_convert_quantity(c, x);
        require_below(c, low, kg_convert_quantity(c, y), gap);
    }
}

static void drop_implied(kg_conditions *c)
{
    for (size_t i = c->natural.count; i-- > 0;) {
        kg_multinomial *items = c->natural.items, tried = items[i];
        items[i] = kg_constant_multinomial(0);
        if (!kg_proves_natural(c, &tried))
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
        overflows |= kg_multinomial_magnitude(&c->atoms, kg_convert_quantity(c, q->all.items[i])) ==
                     KG_ENDLESS;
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
