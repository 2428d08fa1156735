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

/* The same for OpenCL C and Metal, given C's spelling for double. Returns what to call. */
const char *kg_use_portable_math(kg_text *out, const kg_target *target, const char *spelling,
                                 bool is_float, uint64_t *printed);

/* ---- The rows of the tables ---- */

typedef enum kg_math_form {
    LIBRARY, /* declared only */
    GENERIC, /* one text for both precisions */
    WIDE,    /* computed in double; the float form rounds that */
    NARROW   /* for a target without doubles */
} kg_math_form;

enum {
    IN_C = 1 << KG_DIALECT_C,
    IN_CUDA = 1 << KG_DIALECT_CUDA,
    IN_METAL = 1 << KG_DIALECT_METAL,
    IN_PORTABLE = 1 << KG_DIALECT_OPENCL | IN_METAL,
    IN_ALL = IN_C | IN_CUDA | IN_PORTABLE
};

typedef struct kg_math_helper {
    kg_math_form form;
    unsigned dialects;
    const char *name, *parameters, *body;
} kg_math_helper;

/* The body of a WIDE helper's float form, which passes its parameters on. */
const char *kg_math_rounding_body(kg_arena *arena, const kg_math_helper *h);

#endif
