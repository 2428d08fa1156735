/* What follows from the conditions so far. A no means only that no proof was found in budget. */
#ifndef KG_HOST_PROOFS_H
#define KG_HOST_PROOFS_H

#include "host/conditions.h"

bool kg_proves_natural(kg_conditions *c, const kg_multinomial *x);
/* `x + gap <= y` */
bool kg_proves_below(kg_conditions *c, const kg_multinomial *x, const kg_multinomial *y, int gap);

/* The monomial by which `part` must be multiplied to have the atoms of `whole`, if that is known
 * not to be negative; else a lost one. */
kg_multinomial kg_find_cofactor(const kg_conditions *c, const kg_monomial *whole,
                                const kg_monomial *part);

#endif
