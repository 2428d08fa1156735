/* Proves that a polynomial is not negative: from the ranges of its atoms, after cancelling its
 * negative terms against those of a few conditions. */
#include "host/proofs.h"

enum { PROOF_DEPTH = 3, PROOF_STEPS = 2000 };

kg_multinomial kg_find_cofactor(const kg_conditions *c, const kg_monomial *whole,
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

/* The example meets every condition, so what is negative there has no proof. This cuts off most of
 * the search, at a small part of the cost of a range. */
static bool is_refuted(const kg_conditions *c, const kg_multinomial *x)
{
    return c->natural.count > 0 && kg_multinomial_sample(&c->atoms, x) < 0;
}

static bool prove_natural(kg_conditions *c, const kg_multinomial *x, int depth, long *steps);

/* Tries to cancel `term` of `x` against one of `known`, which is natural. */
static bool prove_with(kg_conditions *c, const kg_multinomial *x, const kg_monomial *term,
                       const kg_multinomial *known, int depth, long *steps)
{
    for (const kg_monomial *own = known->terms; own < known->terms + known->count; own++) {
        if (own->coefficient > 0)
            continue;
        kg_multinomial cofactor = kg_find_cofactor(c, term, own);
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
    if (is_refuted(c, x))
        return false;
    if (kg_multinomial_range(&c->atoms, x).low >= 0)
        return true;
    for (size_t i = 0; depth > 0 && kg_constant_term(x) < 0 && i < c->natural.count; i++) {
        kg_multinomial rest = kg_multinomial_sum(x, &c->natural.items[i], -1);
        if (rest.count <= x->count && !is_refuted(c, &rest) &&
            kg_multinomial_range(&c->atoms, &rest).low >= 0)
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

bool kg_proves_natural(kg_conditions *c, const kg_multinomial *x)
{
    long steps = c->budget > 0 ? PROOF_STEPS : 1, allowed = steps;
    bool holds = false;
    for (int depth = 0; depth <= PROOF_DEPTH && !holds; depth++)
        holds = prove_natural(c, x, depth, &steps);
    c->budget -= allowed - steps;
    return holds;
}

bool kg_proves_below(kg_conditions *c, const kg_multinomial *x, const kg_multinomial *y, int gap)
{
    kg_multinomial room = kg_multinomial_sum(y, x, -1);
    room = kg_multinomial_shifted(&room, -gap);
    return kg_proves_natural(c, &room);
}
