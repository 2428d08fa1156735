/* The partial derivatives of float arithmetic and maths functions, each written once.
 *
 * A rule builds the change times one partial. Most build a slope and hand it to `scale`, where zero
 * wins. Those of piecewise linear functions route the change with a select instead. Rules use only
 * ops that have rules, so they can be differentiated again. docs/maths.md lists the edge points.
 */
#include "ad/partials.h"

#include "ad/shadows.h"

#include <assert.h>
#include <math.h>

/* One use of a rule. */
typedef struct site {
    kg_builder *b;
    const kg_call *call;
    unsigned index;
    kg_value *x; /* operand `index` */
    kg_value *result, *change;
} site;

typedef kg_value *rule(const site *s);

/* ---- Arithmetic in the call's type ---- */

static kg_value *number(const site *s, double value)
{
    return kg_float(s->b->module, s->change->type, value);
}

static kg_value *of(const site *s, kg_op op, kg_value *x)
{
    return kg_build1(s->b, op, x);
}

static kg_value *negated(const site *s, kg_value *x)
{
    return of(s, KG_OP_FNEG, x);
}

static kg_value *plus(const site *s, kg_value *x, double y)
{
    if (kg_is_const(x))
        return number(s, kg_const_float(x) + y);
    return kg_build2_float(s->b, KG_OP_FADD, x, y);
}

static kg_value *times(const site *s, kg_value *x, double y)
{
    return kg_build2_float(s->b, KG_OP_FMUL, x, y);
}

static kg_value *product(const site *s, kg_value *x, kg_value *y)
{
    return kg_build2(s->b, KG_OP_FMUL, x, y);
}

static kg_value *square(const site *s, kg_value *x)
{
    return product(s, x, x);
}

/* The fast forms are differentiated in fast forms. */
static kg_op like_call(const site *s, kg_op accurate, kg_op fast)
{
    return s->call->op >= KG_OP_FAST_EXP ? fast : accurate;
}

static kg_value *over(const site *s, double x, kg_value *y)
{
    if (kg_is_const(y) && !kg_is_float(y, 0))
        return number(s, x / kg_const_float(y));
    return kg_build2(s->b, like_call(s, KG_OP_FDIV, KG_OP_FAST_DIVIDE), number(s, x), y);
}

/* x times y, where a zero wins over an infinity or a NaN. */
static kg_value *mulz(const site *s, kg_value *x, kg_value *y)
{
    bool is_plain = kg_is_const(y) && isfinite(kg_const_float(y)) && kg_const_float(y) != 0;
    return kg_build2(s->b, is_plain ? KG_OP_FMUL : KG_OP_MULZ, x, y);
}

static kg_value *scale(const site *s, kg_value *slope)
{
    return mulz(s, s->change, slope);
}

static kg_value *equals(const site *s, kg_value *x, double y)
{
    return kg_build2_float(s->b, KG_OP_FEQ, x, y);
}

static kg_value *less(const site *s, kg_value *x, kg_value *y)
{
    return kg_build2(s->b, KG_OP_FLT, x, y);
}

static kg_value *is_negative(const site *s, kg_value *x)
{
    return less(s, x, number(s, 0));
}

static kg_value *pick(const site *s, kg_value *condition, kg_value *x, kg_value *y)
{
    return kg_build_select(s->b, condition, x, y);
}

/* Of the first two operands. */
static kg_value *other(const site *s)
{
    return s->call->args[1 - s->index];
}

/* ---- Arithmetic ---- */

static kg_value *partial_identity(const site *s)
{
    return s->change;
}

static kg_value *partial_fneg(const site *s)
{
    return negated(s, s->change);
}

static kg_value *partial_fsub(const site *s)
{
    return s->index == 0 ? s->change : partial_fneg(s);
}

/* Also of a multiply-add. */
static kg_value *partial_fmul(const site *s)
{
    return s->index == 2 ? s->change : scale(s, other(s));
}

/* Both partials share one reciprocal, and the divisor is never squared. */
static kg_value *partial_fdiv(const site *s)
{
    kg_value *quotient = scale(s, over(s, 1, s->call->args[1]));
    return s->index == 0 ? quotient : negated(s, mulz(s, quotient, s->result));
}

/* ---- Piecewise linear functions ---- */

static kg_value *halve_at_tie(const site *s, kg_value *is_tie, kg_value *otherwise)
{
    return pick(s, is_tie, times(s, s->change, 0.5), otherwise);
}

/* Of fmin and fmax. The operands decide, never the result, which may have been saved. */
static kg_value *partial_extreme(const site *s)
{
    kg_value *first = s->call->args[0], *second = s->call->args[1], *zero = number(s, 0);
    kg_value *is_better =
        s->call->op == KG_OP_FMIN ? less(s, first, second) : less(s, second, first);
    kg_value *second_is_nan = kg_build2(s->b, KG_OP_FNE, second, second);
    kg_value *first_wins = kg_build2(s->b, KG_OP_OR, is_better, second_is_nan);
    kg_value *share =
        s->index == 0 ? pick(s, first_wins, s->change, zero) : pick(s, first_wins, zero, s->change);
    return halve_at_tie(s, kg_build2(s->b, KG_OP_FEQ, first, second), share);
}

static kg_value *partial_fabs(const site *s)
{
    kg_value *zero = number(s, 0);
    kg_value *below = pick(s, is_negative(s, s->x), negated(s, s->change), zero);
    return pick(s, less(s, zero, s->x), s->change, below);
}

static kg_value *partial_copysign(const site *s)
{
    kg_value *sign = kg_build2(s->b, KG_OP_COPYSIGN, number(s, 1), other(s));
    kg_value *magnitude = partial_fabs(s);
    return pick(s, is_negative(s, sign), negated(s, magnitude), magnitude);
}

/* As fmin(fmax(x, 0), 1). */
static kg_value *partial_saturate(const site *s)
{
    kg_value *zero = number(s, 0), *above = less(s, zero, s->x);
    kg_value *is_inside = kg_build2(s->b, KG_OP_AND, above, less(s, s->x, number(s, 1)));
    kg_value *at_zero = equals(s, s->x, 0);
    kg_value *is_tie = kg_build2(s->b, KG_OP_OR, at_zero, equals(s, s->x, 1));
    return halve_at_tie(s, is_tie, pick(s, is_inside, s->change, zero));
}

/* The multiple that was taken off comes from the result: x / y may round across a whole number. */
static kg_value *partial_fmod(const site *s)
{
    if (s->index == 0)
        return s->change;
    kg_value *removed = kg_build2(s->b, KG_OP_FSUB, s->result, other(s));
    return scale(s, of(s, KG_OP_RINT, kg_build2(s->b, KG_OP_FDIV, removed, s->x)));
}

static kg_value *partial_ldexp(const site *s)
{
    return kg_build2(s->b, KG_OP_LDEXP, s->change, other(s));
}

/* ---- Roots and norms ---- */

/* A GPU's reciprocal root is much cheaper than a division by the result. */
static kg_value *partial_sqrt(const site *s)
{
    return scale(s, times(s, of(s, KG_OP_RSQRT, s->x), 0.5));
}

static kg_value *partial_fast_reciprocal(const site *s)
{
    return scale(s, times(s, square(s, s->result), -1));
}

static kg_value *partial_rsqrt(const site *s)
{
    kg_value *squared = square(s, s->result);
    return scale(s, product(s, times(s, s->result, -0.5), squared));
}

static kg_value *partial_cbrt(const site *s)
{
    return scale(s, over(s, 1.0 / 3, square(s, s->result)));
}

static kg_value *partial_rcbrt(const site *s)
{
    kg_value *squared = square(s, s->result);
    return scale(s, product(s, times(s, squared, -1.0 / 3), squared));
}

/* A true division, since the reciprocal of a tiny length overflows. */
static kg_value *partial_hypot(const site *s)
{
    kg_value *cosine = kg_build2(s->b, KG_OP_FDIV, s->x, s->result);
    return scale(s, pick(s, equals(s, s->result, 0), number(s, 0), cosine));
}

/* x times `factor` to the `power`, a factor at a time so that nothing overflows on the way. */
static kg_value *times_power(const site *s, kg_value *x, kg_value *factor, int power)
{
    for (int i = 0; i < power; i++)
        x = mulz(s, x, factor);
    return x;
}

static kg_value *partial_rhypot(const site *s)
{
    return scale(s, times_power(s, negated(s, s->x), s->result, 3));
}

/* ---- Exponentials, logarithms and powers ---- */

static kg_value *partial_exp(const site *s)
{
    return scale(s, s->result);
}

static kg_value *partial_exp2(const site *s)
{
    return scale(s, times(s, s->result, M_LN2));
}

static kg_value *partial_exp10(const site *s)
{
    return scale(s, times(s, s->result, M_LN10));
}

/* The result plus one would cancel for a negative x. */
static kg_value *partial_expm1(const site *s)
{
    return scale(s, of(s, KG_OP_EXP, s->x));
}

static kg_value *partial_log(const site *s)
{
    return scale(s, over(s, 1, s->x));
}

static kg_value *partial_log2(const site *s)
{
    return scale(s, over(s, M_LOG2E, s->x));
}

static kg_value *partial_log10(const site *s)
{
    return scale(s, over(s, M_LOG10E, s->x));
}

static kg_value *partial_log1p(const site *s)
{
    return scale(s, over(s, 1, plus(s, s->x, 1)));
}

static kg_value *power(const site *s, kg_value *base, kg_value *exponent)
{
    if (kg_is_float(exponent, 1))
        return base;
    if (kg_is_float(exponent, 2))
        return square(s, base);
    kg_value *raised = kg_build2(s->b, s->call->op, base, exponent);
    if (s->call->op == KG_OP_POW)
        return raised;
    /* The fast form goes through a logarithm, and makes a NaN of zero to the zero. */
    return pick(s, equals(s, exponent, 0), number(s, 1), raised);
}

/* By the base, a second power: the result over x fails at zero and where the result underflows. */
static kg_value *partial_pow(const site *s)
{
    kg_value *base = s->call->args[0], *exponent = s->call->args[1];
    if (s->index == 0)
        return scale(s, mulz(s, power(s, base, plus(s, exponent, -1)), exponent));
    kg_value *nonzero = pick(s, equals(s, base, 0), number(s, 1), base);
    return scale(s, mulz(s, s->result, of(s, like_call(s, KG_OP_LOG, KG_OP_FAST_LOG), nonzero)));
}

/* ---- Circular and hyperbolic functions ---- */

static kg_value *partial_sin(const site *s)
{
    return scale(s, of(s, like_call(s, KG_OP_COS, KG_OP_FAST_COS), s->x));
}

static kg_value *partial_cos(const site *s)
{
    return scale(s, negated(s, of(s, like_call(s, KG_OP_SIN, KG_OP_FAST_SIN), s->x)));
}

static kg_value *partial_tan(const site *s)
{
    return scale(s, plus(s, square(s, s->result), 1));
}

static kg_value *partial_sinpi(const site *s)
{
    return scale(s, times(s, of(s, KG_OP_COSPI, s->x), M_PI));
}

static kg_value *partial_cospi(const site *s)
{
    return scale(s, times(s, of(s, KG_OP_SINPI, s->x), -M_PI));
}

/* Rounded once, so nothing cancels near one. */
static kg_value *one_minus_square(const site *s)
{
    return kg_build3(s->b, KG_OP_FMA, negated(s, s->x), s->x, number(s, 1));
}

static kg_value *partial_asin(const site *s)
{
    return scale(s, of(s, KG_OP_RSQRT, one_minus_square(s)));
}

static kg_value *partial_acos(const site *s)
{
    return negated(s, partial_asin(s));
}

static kg_value *partial_atan(const site *s)
{
    return scale(s, over(s, 1, plus(s, square(s, s->x), 1)));
}

static kg_value *partial_atan2(const site *s)
{
    kg_value *inverse = kg_build2(s->b, KG_OP_RHYPOT, s->call->args[0], s->call->args[1]);
    return scale(s, times_power(s, s->index == 0 ? other(s) : negated(s, other(s)), inverse, 2));
}

static kg_value *partial_sinh(const site *s)
{
    return scale(s, of(s, KG_OP_COSH, s->x));
}

static kg_value *partial_cosh(const site *s)
{
    return scale(s, of(s, KG_OP_SINH, s->x));
}

/* 1 - tanh^2 cancels to nothing in the tails. It equals exp(-2|x|) (1 + |tanh|)^2, which needs no
 * division. A sign stands in for fabs, whose slope at zero would spoil higher derivatives. */
static kg_value *partial_tanh(const site *s)
{
    kg_value *sign = pick(s, is_negative(s, s->x), number(s, -1), number(s, 1));
    kg_value *exponent = times(s, product(s, s->x, sign), -2);
    kg_value *decay = of(s, like_call(s, KG_OP_EXP, KG_OP_FAST_EXP), exponent);
    return scale(s, product(s, decay, square(s, kg_build2(s->b, KG_OP_FADD, s->result, sign))));
}

static kg_value *partial_asinh(const site *s)
{
    return scale(s, kg_build2_float(s->b, KG_OP_RHYPOT, s->x, 1));
}

static kg_value *partial_acosh(const site *s)
{
    kg_value *below = of(s, KG_OP_RSQRT, plus(s, s->x, -1));
    return scale(s, product(s, below, of(s, KG_OP_RSQRT, plus(s, s->x, 1))));
}

static kg_value *partial_atanh(const site *s)
{
    return scale(s, over(s, 1, one_minus_square(s)));
}

/* ---- Error and gamma functions ---- */

#define ROOT_TWO_PI (2 * M_SQRT2 / M_2_SQRTPI)

/* The change times height * exp(rate * x^2). */
static kg_value *scale_by_bell(const site *s, double height, double rate, kg_value *x)
{
    return scale(s, times(s, of(s, KG_OP_EXP, times(s, square(s, x), rate)), height));
}

static kg_value *partial_erf(const site *s)
{
    return scale_by_bell(s, M_2_SQRTPI, -1, s->x);
}

static kg_value *partial_erfc(const site *s)
{
    return scale_by_bell(s, -M_2_SQRTPI, -1, s->x);
}

static kg_value *partial_erfinv(const site *s)
{
    return scale_by_bell(s, 1 / M_2_SQRTPI, 1, s->result);
}

static kg_value *partial_erfcinv(const site *s)
{
    return scale_by_bell(s, -1 / M_2_SQRTPI, 1, s->result);
}

static kg_value *partial_normcdf(const site *s)
{
    return scale_by_bell(s, 1 / ROOT_TWO_PI, -0.5, s->x);
}

static kg_value *partial_normcdfinv(const site *s)
{
    return scale_by_bell(s, ROOT_TWO_PI, 0.5, s->result);
}

static kg_value *of_order(const site *s, kg_op family, kg_value *order)
{
    return kg_build2(s->b, family, order, s->x);
}

/* 2 x erfcx(x) - 2 / sqrt(pi) cancels for a large x. */
static kg_value *partial_erfcx(const site *s)
{
    return scale(s, of_order(s, KG_OP_DIFF_ERFCX, number(s, 1)));
}

static kg_value *partial_lgamma(const site *s)
{
    return scale(s, of_order(s, KG_OP_POLYGAMMA, number(s, 0)));
}

static kg_value *partial_tgamma(const site *s)
{
    return scale(s, product(s, s->result, of_order(s, KG_OP_POLYGAMMA, number(s, 0))));
}

static kg_value *partial_next_order(const site *s)
{
    return scale(s, of_order(s, s->call->op, plus(s, other(s), 1)));
}

/* ---- Bessel functions ---- */

/* The slope of order n is the mean of order n - 1 and `sign` times order n + 1. Order -1 is `sign`
 * times order 1. */
static kg_value *scale_by_neighbours(const site *s, kg_op family, kg_value *order, double sign)
{
    kg_value *above = times(s, of_order(s, family, plus(s, order, 1)), sign / 2);
    kg_value *below = times(s, of_order(s, family, plus(s, order, -1)), 0.5);
    below = pick(s, equals(s, order, 0), above, below);
    return scale(s, kg_build2(s->b, KG_OP_FADD, below, above));
}

static kg_value *partial_j0(const site *s)
{
    return scale(s, negated(s, of(s, KG_OP_J1, s->x)));
}

static kg_value *partial_y0(const site *s)
{
    return scale(s, negated(s, of(s, KG_OP_Y1, s->x)));
}

static kg_value *partial_i0(const site *s)
{
    return scale(s, of(s, KG_OP_I1, s->x));
}

static kg_value *partial_j1(const site *s)
{
    return scale_by_neighbours(s, KG_OP_JN, number(s, 1), -1);
}

static kg_value *partial_y1(const site *s)
{
    return scale_by_neighbours(s, KG_OP_YN, number(s, 1), -1);
}

static kg_value *partial_i1(const site *s)
{
    return scale_by_neighbours(s, KG_OP_BESSEL_I, number(s, 1), 1);
}

static kg_value *partial_jn(const site *s)
{
    return scale_by_neighbours(s, s->call->op, other(s), -1);
}

static kg_value *partial_bessel_i(const site *s)
{
    return scale_by_neighbours(s, KG_OP_BESSEL_I, other(s), 1);
}

/* ---- The table ---- */

/* Constant between their steps. */
#define partial_floor NULL
#define partial_ceil NULL
#define partial_ftrunc NULL
#define partial_round NULL
#define partial_rint NULL
#define partial_logb NULL

#define partial_fmin partial_extreme
#define partial_fmax partial_extreme
#define partial_remainder partial_fmod
#define partial_nextafter partial_identity
#define partial_rounded_rsqrt partial_rsqrt
#define partial_norm3d partial_hypot
#define partial_rnorm3d partial_rhypot
#define partial_yn partial_jn
#define partial_polygamma partial_next_order
#define partial_diff_erfcx partial_next_order
#define partial_fast_exp partial_exp
#define partial_fast_exp10 partial_exp10
#define partial_fast_log partial_log
#define partial_fast_log2 partial_log2
#define partial_fast_log10 partial_log10
#define partial_fast_sin partial_sin
#define partial_fast_cos partial_cos
#define partial_fast_tan partial_tan
#define partial_fast_pow partial_pow
#define partial_fast_tanh partial_tanh
#define partial_fast_divide partial_fdiv

static rule *const rules[KG_OP_COUNT] = {
    [KG_OP_FADD] = partial_identity, [KG_OP_FSUB] = partial_fsub, [KG_OP_FMUL] = partial_fmul,
    [KG_OP_FDIV] = partial_fdiv,     [KG_OP_FNEG] = partial_fneg, [KG_OP_FMA] = partial_fmul,
    [KG_OP_MULZ] = partial_fmul,
#define KG_MATH(id, name, ...) [KG_OP_##id] = partial_##name,
#include "ir/math_ops.def"
#undef KG_MATH
};

bool kg_has_partial(kg_op op, unsigned index)
{
    switch (op) {
    case KG_OP_COPYSIGN:
    case KG_OP_NEXTAFTER:
    case KG_OP_LDEXP: return index == 0;
    case KG_OP_JN:
    case KG_OP_YN:
    case KG_OP_BESSEL_I:
    case KG_OP_POLYGAMMA:
    case KG_OP_DIFF_ERFCX: return index == 1;
    default: return rules[op] != NULL;
    }
}

kg_value *kg_apply_partial(kg_builder *b, const kg_call *call, unsigned index, kg_value *change)
{
    assert(kg_has_partial(call->op, index));
    site s = {b, call, index, call->args[index], call->result, change};
    return rules[call->op](&s);
}

kg_call kg_call_of(kg_value *inst)
{
    kg_call call = {.op = inst->op, .result = inst};
    for (size_t i = 0; i < inst->args.count && i < KG_LENGTH(call.args); i++)
        call.args[i] = kg_arg(inst, i);
    return call;
}

kg_value *kg_build_tangent(kg_builder *b, const kg_map *tangents, kg_value *inst)
{
    if (inst->op == KG_OP_SELECT)
        return kg_build_select(b, kg_arg(inst, 0), kg_derivative_of(tangents, kg_arg(inst, 1)),
                               kg_derivative_of(tangents, kg_arg(inst, 2)));
    if (inst->op == KG_OP_FCONVERT)
        return kg_build_convert(b, KG_OP_FCONVERT, kg_derivative_type(inst->type),
                                kg_derivative_of(tangents, kg_arg(inst, 0)));
    kg_call call = kg_call_of(inst);
    kg_value *sum = NULL;
    for (unsigned i = 0; i < inst->args.count; i++) {
        kg_value *change = kg_map_get(tangents, kg_arg(inst, i));
        if (change && kg_has_partial(inst->op, i))
            sum = kg_build_sum(b, sum, kg_apply_partial(b, &call, i, change));
    }
    return sum;
}
