/* Float arithmetic multiplied out, as over the real numbers, to prove identities between values.
 * All lives in the module's scratch arena. */
#ifndef KG_OPT_EXPANSION_H
#define KG_OPT_EXPANSION_H

#include "opt/suppose.h"

enum { KG_MOST_FACTORS = 8 };

typedef enum kg_factor_kind {
    KG_TIMES,
    KG_OVER,
    KG_WHERE, /* 1 where the bool holds, else 0 */
    KG_UNLESS
} kg_factor_kind;

typedef struct kg_factor {
    kg_value *value;
    kg_factor_kind kind;
} kg_factor;

typedef struct kg_monomial kg_monomial;
typedef KG_VECTOR(kg_monomial) kg_polynomial;

/* `number`, times the factors, times the base to the power of `exponent`. */
struct kg_monomial {
    double number;
    size_t count;
    kg_factor factors[KG_MOST_FACTORS];
    kg_polynomial exponent;
};

typedef struct kg_expander {
    kg_module *module;
    const kg_map *opened; /* the values to multiply out; any other is a factor */
    kg_op exponential;    /* those of its base are multiplied out */
    kg_map truths;        /* conditions -> the constants that they are supposed to be */
    int steps_left;       /* negative once anything has grown too large; no result counts then */
} kg_expander;

/* 2, 10, or 3 for e; 0 if the op is no exponential. */
int kg_exponential_base(kg_op op);
double kg_logarithm_of_base(int base); /* the natural one */

kg_polynomial kg_expand(kg_expander *e, kg_value *value);
/* Expands the factors of `x` anew, for more suppositions. */
kg_polynomial kg_expand_again(kg_expander *e, kg_polynomial x);

kg_polynomial kg_polynomial_of(kg_expander *e, kg_monomial term);
kg_polynomial kg_polynomial_product(kg_expander *e, kg_polynomial x, kg_polynomial y);
void kg_polynomial_add(kg_expander *e, kg_polynomial *sum, kg_monomial term);
kg_monomial kg_with_factor(kg_expander *e, kg_monomial term, kg_factor factor);
kg_monomial kg_without_factor(kg_monomial term, size_t place);

bool kg_polynomial_has(kg_polynomial x, const kg_monomial *term);
bool kg_same_polynomial(kg_polynomial x, kg_polynomial y);

#endif
