/* What printed source must declare or define before it calls a maths function. */
#ifndef KG_EMIT_MATH_HELPERS_H
#define KG_EMIT_MATH_HELPERS_H

#include "base/arena.h"
#include "base/target.h"

enum { KG_MATH_PRINTED_WORDS = 8 };

/* Appends, at file scope, what a call of `spelling` needs: a spelling from ir/math_ops.def, or
 * "fmaf" or "fma". The text includes no header; in C it links with libm. `printed` is a set of
 * KG_MATH_PRINTED_WORDS words, zeroed for each file, that keeps anything from appearing twice. */
void kg_emit_math_helper(kg_text *out, kg_dialect dialect, const char *spelling, uint64_t *printed);

#endif
