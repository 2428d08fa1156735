/* An Apple GPU's rules for numbers: no doubles, and no subnormal floats. */
#ifndef KG_LOWER_APPLE_H
#define KG_LOWER_APPLE_H

#include "ir/builder.h"

/* ---- doubles.c: both need a specialised and cleaned function, before differentiation ---- */

/* Raises KG_UNSUPPORTED where the first double enters. */
void kg_refuse_doubles(const kg_function *function);

/* Computes doubles as floats. Refuses those that the caller passes, and any use of their bits. */
bool kg_narrow_doubles(kg_function *function);

/* ---- subnormals.c ---- */

/* Makes float32 arithmetic take and give a subnormal as zero. Moves and changes of sign keep it. */
bool kg_flush_subnormals(kg_function *function);

#endif
