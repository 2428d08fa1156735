/* Quantities as polynomials in several integers: the form in which they are simplified and printed.
 *
 * The arithmetic is exact, and the printed code uses integers wide enough for that.
 */
#ifndef KG_HOST_MULTINOMIAL_H
#define KG_HOST_MULTINOMIAL_H

#include "ir/quantity.h"

typedef __int128 kg_wide;

enum { KG_MOST_FACTORS = 7, KG_MOST_MONOMIALS = 24 };

typedef struct kg_monomial {
    kg_wide coefficient;
    uint16_t degree, atoms[KG_MOST_FACTORS]; /* their indices, rising, and then zeros */
} kg_monomial;

typedef struct kg_multinomial {
    size_t count;
    bool is_lost;                         /* it grew too large to hold, and means nothing */
    kg_monomial terms[KG_MOST_MONOMIALS]; /* highest degree first; none is zero */
} kg_multinomial;

/* Inclusive. An end of KG_ENDLESS, or minus that, stands for any larger one. */
typedef struct kg_interval {
    kg_wide low, high;
} kg_interval;

#define KG_ENDLESS ((kg_wide)1 << 125)

/* A fact of the launch, or an operation that a polynomial cannot express. */
typedef struct kg_atom {
    kg_quantity_kind kind;
    const kg_multinomial *x, *y; /* NULL for a fact */
    const char *name, *source;   /* of a fact: its variable, and what that is set from */
    kg_interval range;           /* in the launches that are considered */
    kg_interval natural;         /* of a fact: in any launch */
    kg_wide sample;              /* for the example */
    bool is_mentioned;           /* by what has been spelled */
} kg_atom;

typedef KG_VECTOR(kg_atom) kg_atoms;

kg_multinomial kg_constant_multinomial(kg_wide number);
kg_multinomial kg_atom_multinomial(size_t atom);
/* `x` plus `factor` times `y`. */
kg_multinomial kg_multinomial_sum(const kg_multinomial *x, const kg_multinomial *y, kg_wide factor);
kg_multinomial kg_multinomial_product(const kg_multinomial *x, const kg_multinomial *y);
kg_multinomial kg_multinomial_shifted(const kg_multinomial *x, kg_wide amount);
kg_multinomial kg_multinomial_scaled(const kg_multinomial *x, kg_wide factor);
bool kg_same_multinomial(const kg_multinomial *x, const kg_multinomial *y);
bool kg_multinomial_is_constant(const kg_multinomial *x);
kg_wide kg_constant_term(const kg_multinomial *x);
kg_wide kg_floor_quotient(kg_wide x, kg_wide y); /* `y` is positive */

kg_wide kg_multinomial_sample(const kg_atoms *atoms, const kg_multinomial *x);
void kg_update_samples(kg_atoms *atoms); /* of the operations, from those of the facts */
kg_interval kg_multinomial_range(const kg_atoms *atoms, const kg_multinomial *x);
/* Works out the operations' ranges from those of the facts. */
void kg_update_ranges(kg_atoms *atoms, size_t first);
/* The most that any step in evaluating `x` as it is spelled can be away from zero. */
kg_wide kg_multinomial_magnitude(const kg_atoms *atoms, const kg_multinomial *x);

/* A C expression. Marks the facts that it mentions. */
const char *kg_spell_multinomial(kg_arena *arena, kg_atoms *atoms, const kg_multinomial *x);

#endif
