/* The maths functions that a formula may call, with the host's versions of them. */
#include "formula/writer.h"

#include <math.h>
#include <string.h>

static double reciprocal_root(double x)
{
    return 1 / sqrt(x);
}

typedef struct maths {
    const char *name;
    kg_op op;
    double (*of_one)(double), (*of_two)(double, double);
} maths;

/* Those that have no name serve the test of an operator alone. */
static const maths functions[] = {
#define ONE(op, name) {#name, KG_OP_##op, name, NULL}
#define TWO(op, name) {#name, KG_OP_##op, NULL, name}
    ONE(FABS, fabs),
    ONE(FLOOR, floor),
    ONE(CEIL, ceil),
    ONE(FTRUNC, trunc),
    ONE(ROUND, round),
    ONE(RINT, rint),
    ONE(SQRT, sqrt),
    ONE(CBRT, cbrt),
    ONE(EXP, exp),
    ONE(EXP2, exp2),
    ONE(EXPM1, expm1),
    ONE(LOG, log),
    ONE(LOG2, log2),
    ONE(LOG10, log10),
    ONE(LOG1P, log1p),
    ONE(SIN, sin),
    ONE(COS, cos),
    ONE(TAN, tan),
    ONE(ASIN, asin),
    ONE(ACOS, acos),
    ONE(ATAN, atan),
    ONE(SINH, sinh),
    ONE(COSH, cosh),
    ONE(TANH, tanh),
    ONE(ASINH, asinh),
    ONE(ACOSH, acosh),
    ONE(ATANH, atanh),
    ONE(ERF, erf),
    ONE(ERFC, erfc),
    ONE(TGAMMA, tgamma),
    TWO(POW, pow),
    TWO(ATAN2, atan2),
    TWO(HYPOT, hypot),
    TWO(COPYSIGN, copysign),
    TWO(FMOD, fmod),
    {"rsqrt", KG_OP_RSQRT, reciprocal_root, NULL},
    {"lgamma", KG_OP_LGAMMA, NULL, NULL},
    {"erfinv", KG_OP_ERFINV, NULL, NULL},
    {"normcdf", KG_OP_NORMCDF, NULL, NULL},
    {"", KG_OP_FMIN, NULL, fmin},
    {"", KG_OP_FMAX, NULL, fmax},
    {"", KG_OP_FAST_EXP, exp, NULL},
    {"", KG_OP_FAST_LOG, log, NULL}
#undef ONE
#undef TWO
};

bool kg_find_maths(const char *name, kg_op *op)
{
    for (const maths *f = functions; f < functions + KG_LENGTH(functions); f++) {
        if (strcmp(f->name, name) == 0) {
            *op = f->op;
            return true;
        }
    }
    return false;
}

bool kg_evaluate_maths(kg_op op, double x, double y, double *result)
{
    for (const maths *f = functions; f < functions + KG_LENGTH(functions); f++) {
        if (f->op == op && (f->of_one || f->of_two)) {
            *result = f->of_one ? f->of_one(x) : f->of_two(x, y);
            return true;
        }
    }
    return false;
}
