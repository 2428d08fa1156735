/* The partial derivatives of float arithmetic and maths functions, shared by both modes. */
#ifndef KG_AD_PARTIALS_H
#define KG_AD_PARTIALS_H

#include "ir/builder.h"

/* An op of class FLOAT or MATH, with values that are visible at the builder's cursor. */
typedef struct kg_call {
    kg_op op;
    kg_value *args[3];
    kg_value *result;
} kg_call;

kg_call kg_call_of(kg_value *inst); /* with its own operands and result */

/* Whether the partial by operand `index` can be other than zero. */
bool kg_has_partial(kg_op op, unsigned index);

/* Builds `change` times the partial by operand `index`, zero if either is zero whatever the other
 * holds. Needs kg_has_partial. */
kg_value *kg_apply_partial(kg_builder *b, const kg_call *call, unsigned index, kg_value *change);

/* The tangent of `inst`, from those of its operands in `tangents`; NULL is zero. It is arithmetic,
 * a maths function, a select or a conversion, and any other op gives zero. */
kg_value *kg_build_tangent(kg_builder *b, const kg_map *tangents, kg_value *inst);

#endif
