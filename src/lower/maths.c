/* Maths functions as arithmetic, for a cpu: the C library's take one number at a time.
 *
 * The polynomials are minimax fits, lowest power first. Each function is within 2 units in the last
 * place, and gives the same bits in a vector's lane as in a scalar.
 */
#include "lower/lanes.h"
#include "lower/lower.h"

#include <math.h>

#define POLYNOMIAL(b, x, coefficients) build_polynomial(b, x, coefficients, KG_LENGTH(coefficients))

/* Adding this rounds a float below 2^22 to a whole number, which is then in the low bits. */
static const double ROUNDER = 0x1.8p23;
static const double LN2_HIGH = 0x1.62e43p-1, LN2_LOW = -0x1.05c61p-29;
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };

static kg_value *number(const kg_builder *b, double value)
{
    return kg_float(b->module, KG_F32, value);
}

static kg_value *build_fma(kg_builder *b, kg_value *x, kg_value *y, kg_value *z)
{
    return kg_build3(b, KG_OP_FMA, x, y, z);
}

static kg_value *to_bits(kg_builder *b, kg_value *x)
{
    return kg_build_convert(b, KG_OP_BITCAST, kg_integer_type(kg_type_size(x->type)), x);
}

static kg_value *from_bits(kg_builder *b, kg_value *bits)
{
    return kg_build_convert(b, KG_OP_BITCAST, bits->type == KG_I64 ? KG_F64 : KG_F32, bits);
}

static kg_value *is_below(kg_builder *b, kg_value *x, double limit)
{
    return kg_build2_float(b, KG_OP_FLT, x, limit);
}

static kg_value *is_above(kg_builder *b, kg_value *x, double limit)
{
    return kg_build2(b, KG_OP_FLT, number(b, limit), x);
}

/* A NaN stays. */
static kg_value *at_most(kg_builder *b, kg_value *x, double limit)
{
    return kg_build_select(b, is_above(b, x, limit), number(b, limit), x);
}

static kg_value *build_polynomial(kg_builder *b, kg_value *x, const float *coefficients,
                                  size_t count)
{
    kg_value *sum = number(b, coefficients[count - 1]);
    for (size_t i = count - 1; i-- > 0;)
        sum = build_fma(b, sum, x, number(b, coefficients[i]));
    return sum;
}

static kg_value *build_power_of_two(kg_builder *b, kg_value *exponent)
{
    kg_value *biased = kg_build2_int(b, KG_OP_ADD, exponent, EXPONENT_BIAS);
    return from_bits(b, kg_build2_int(b, KG_OP_SHL, biased, FRACTION_BITS));
}

/* exp(x) = 2^n exp(r). The power is applied in two halves, so that it overflows only with the
 * result. */
static kg_value *build_exp(kg_builder *b, kg_value *x)
{
    static const float tail[] = {
        1, 1, 0.49999994f, 0.16666521f, 0.041668277f, 0.008368687f, 0.0013819824f};
    /* A result that underflows is slow to make on some processors, so a zero is selected instead.
     */
    kg_value *vanishes = is_below(b, x, -104);
    x = kg_build_select(b, vanishes, number(b, 0), at_most(b, x, 89));
    kg_value *rounded = build_fma(b, x, number(b, M_LOG2E), number(b, ROUNDER));
    kg_value *n = kg_build2_float(b, KG_OP_FSUB, rounded, ROUNDER);
    kg_value *r = build_fma(b, n, number(b, -LN2_LOW), build_fma(b, n, number(b, -LN2_HIGH), x));
    kg_value *power =
        kg_build2_int(b, KG_OP_SUB, to_bits(b, rounded), (int64_t)number(b, ROUNDER)->imm);
    kg_value *half = kg_build2_int(b, KG_OP_ASHR, power, 1);
    kg_value *y = POLYNOMIAL(b, r, tail);
    y = kg_build2(b, KG_OP_FMUL, y, build_power_of_two(b, half));
    y = kg_build2(b, KG_OP_FMUL, y, build_power_of_two(b, kg_build2(b, KG_OP_SUB, power, half)));
    return kg_build_select(b, vanishes, number(b, 0), y);
}

/* log(x) = n log 2 + log(1 + f), with f within a third of 0. */
static kg_value *build_log(kg_builder *b, kg_value *x)
{
    static const float tail[] = {-0.5f,       0.33333215f,  -0.249998f,  0.20010446f, -0.16680376f,
                                 0.14005306f, -0.12185714f, 0.13986897f, -0.12885657f};
    kg_value *is_tiny = is_below(b, x, 0x1p-126);
    kg_value *bits =
        to_bits(b, kg_build_select(b, is_tiny, kg_build2_float(b, KG_OP_FMUL, x, 0x1p23), x));
    kg_value *above = kg_build2_int(b, KG_OP_SUB, bits, (int64_t)number(b, 2.0 / 3)->imm);
    kg_value *power = kg_build2_int(b, KG_OP_ASHR, above, FRACTION_BITS);
    bits = kg_build2(b, KG_OP_SUB, bits, kg_build2_int(b, KG_OP_SHL, power, FRACTION_BITS));
    kg_value *f = kg_build2_float(b, KG_OP_FSUB, from_bits(b, bits), 1);
    kg_value *n = kg_build_convert(b, KG_OP_SINT_TO_FLOAT, KG_F32, power);
    n = kg_build2(b, KG_OP_FSUB, n,
                  kg_build_select(b, is_tiny, number(b, FRACTION_BITS), number(b, 0)));
    kg_value *y = build_fma(b, kg_build2(b, KG_OP_FMUL, POLYNOMIAL(b, f, tail), f), f, f);
    y = build_fma(b, n, number(b, LN2_HIGH), y);
    y = kg_build_select(b, is_below(b, x, INFINITY), y, x);
    kg_value *edge = kg_build_select(b, kg_build2_float(b, KG_OP_FEQ, x, 0), number(b, -INFINITY),
                                     number(b, NAN));
    return kg_build_select(b, is_above(b, x, 0), y, edge);
}

static kg_value *build_erf(kg_builder *b, kg_value *x)
{
    static const float near[] = {0.12837915f,   -0.37612498f, 0.11281827f,
                                 -0.026766231f, 0.004991762f, -0.0005980214f};
    static const float far[] = {-0.12871768f,   -0.6348594f,    -0.1067377f,    0.02420843f,
                                -0.0038600804f, 0.00037774548f, -1.6834627e-05f};
    kg_value *size = at_most(b, kg_build1(b, KG_OP_FABS, x), 4);
    kg_value *small =
        build_fma(b, POLYNOMIAL(b, kg_build2(b, KG_OP_FMUL, size, size), near), size, size);
    kg_value *log_rest = POLYNOMIAL(b, size, far);
    log_rest = build_fma(b, log_rest, size, kg_build1(b, KG_OP_FNEG, size));
    kg_value *large = kg_build2(b, KG_OP_FSUB, number(b, 1), build_exp(b, log_rest));
    return kg_build2(b, KG_OP_COPYSIGN, kg_build_select(b, is_below(b, size, 0.93), small, large),
                     x);
}

/* x + x s p(s), where s is the square of x. */
static kg_value *build_odd_series(kg_builder *b, kg_value *x, const float *coefficients,
                                  size_t count)
{
    kg_value *square = kg_build2(b, KG_OP_FMUL, x, x);
    kg_value *rest = build_polynomial(b, square, coefficients, count);
    return build_fma(b, kg_build2(b, KG_OP_FMUL, rest, square), x, x);
}

static kg_value *build_tanh(kg_builder *b, kg_value *x)
{
    static const float near[] = {-0.33333284f, 0.13331486f, -0.053743172f, 0.020649709f,
                                 -0.005716203f};
    kg_value *size = at_most(b, kg_build1(b, KG_OP_FABS, x), 10);
    kg_value *small = build_odd_series(b, size, near, KG_LENGTH(near));
    kg_value *sum =
        kg_build2_float(b, KG_OP_FADD, build_exp(b, kg_build2(b, KG_OP_FADD, size, size)), 1);
    kg_value *large =
        kg_build2(b, KG_OP_FSUB, number(b, 1), kg_build2(b, KG_OP_FDIV, number(b, 2), sum));
    return kg_build2(b, KG_OP_COPYSIGN, kg_build_select(b, is_below(b, size, 0.625), small, large),
                     x);
}

/* The sine of `x` and `quarters` more quarter turns, for an x of moderate size. */
static kg_value *build_near_sine(kg_builder *b, kg_value *x, int quarters)
{
    static const double quarter_turn[] = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
    static const float sine[] = {-0.16666654f, 0.008332096f, -0.00019505629f};
    static const float cosine[] = {1, -0.5f, 0.041666646f, -0.0013887289f, 2.4428211e-05f};
    kg_value *rounded = build_fma(b, x, number(b, M_2_PI), number(b, ROUNDER));
    kg_value *n = kg_build2_float(b, KG_OP_FSUB, rounded, ROUNDER);
    for (size_t i = 0; i < KG_LENGTH(quarter_turn); i++)
        x = build_fma(b, n, number(b, -quarter_turn[i]), x);
    kg_value *quarter = kg_build2_int(b, KG_OP_ADD, to_bits(b, rounded), quarters);
    kg_value *is_odd = kg_build_convert(b, KG_OP_TRUNC, KG_BOOL, quarter);
    kg_value *if_odd = POLYNOMIAL(b, kg_build2(b, KG_OP_FMUL, x, x), cosine);
    kg_value *y = kg_build_select(b, is_odd, if_odd, build_odd_series(b, x, sine, KG_LENGTH(sine)));
    kg_value *sign = kg_build2_int(b, KG_OP_SHL, kg_build2_int(b, KG_OP_AND, quarter, 2), 30);
    return from_bits(b, kg_build2(b, KG_OP_XOR, to_bits(b, y), sign));
}

/* The library keeps the large operands, whose reduction needs many more digits of pi. */
static kg_value *build_sine(kg_builder *b, kg_op op, kg_value *x)
{
    kg_value *near = build_near_sine(b, x, op == KG_OP_COS);
    if (op == KG_OP_SIN)
        near = kg_build_select(b, kg_build2_float(b, KG_OP_FEQ, x, 0), x, near);
    kg_value *branch = kg_build_if(b, is_above(b, kg_build1(b, KG_OP_FABS, x), 50000));
    kg_builder far = kg_builder_inside(b, branch->regions[0]);
    return kg_if_add_result(b->module, branch, kg_build1(&far, op, x), near);
}

static kg_value *build_function(kg_builder *b, const kg_value *inst)
{
    if (inst->type != KG_F32 || kg_class(inst) != KG_CLASS_MATH)
        return NULL;
    kg_value *x = kg_arg(inst, 0);
    switch (inst->op) {
    case KG_OP_EXP:
    case KG_OP_FAST_EXP: return build_exp(b, x);
    case KG_OP_LOG:
    case KG_OP_FAST_LOG: return build_log(b, x);
    case KG_OP_ERF: return build_erf(b, x);
    case KG_OP_TANH:
    case KG_OP_FAST_TANH: return build_tanh(b, x);
    case KG_OP_SIN:
    case KG_OP_FAST_SIN: return build_sine(b, KG_OP_SIN, x);
    case KG_OP_COS:
    case KG_OP_FAST_COS: return build_sine(b, KG_OP_COS, x);
    default: return NULL;
    }
}

static bool rewrite(kg_function *function, kg_value *(*build)(kg_builder *, const kg_value *))
{
    bool changed = false;
    KG_WALK (inst, function->body) {
        kg_builder b = kg_builder_before(function->module, inst);
        kg_value *built = build(&b, inst);
        if (!built)
            continue;
        kg_replace(inst, built);
        kg_remove(inst);
        changed = true;
    }
    kg_resolve_region(function->body);
    return changed;
}

bool kg_lower_maths(kg_function *function)
{
    return rewrite(function, build_function);
}

/* ---- Functions that are exact ---- */

/* A NaN loses, and -0 is less than +0. */
static kg_value *build_extreme(kg_builder *b, bool is_least, kg_value *x, kg_value *y)
{
    if (kg_is_const(x) && !kg_is_const(y))
        return build_extreme(b, is_least, y, x);
    if (kg_is_const(y) && !kg_is_float(y, 0) && !isnan(kg_const_float(y)))
        return kg_build_select(b, kg_build2(b, KG_OP_FLT, is_least ? x : y, is_least ? y : x), x,
                               y);
    kg_value *wins = kg_build2(b, KG_OP_FLT, is_least ? x : y, is_least ? y : x);
    wins = kg_build2(b, KG_OP_OR, wins, kg_build2(b, KG_OP_FNE, y, y));
    kg_value *x_bits = to_bits(b, x);
    kg_value *tie = kg_build2(b, is_least ? KG_OP_OR : KG_OP_AND, x_bits, to_bits(b, y));
    kg_value *winner = kg_build_select(b, wins, x, y);
    tie = from_bits(b, tie);
    return kg_build_select(b, kg_build2(b, KG_OP_FEQ, x, y), tie, winner);
}

static kg_value *build_magnitude_bits(kg_builder *b, kg_value *x)
{
    return kg_build2_int(b, KG_OP_AND, to_bits(b, x), (int64_t)(kg_type_mask(x->type) >> 1));
}

static kg_value *build_copysign(kg_builder *b, kg_value *x, kg_value *y)
{
    kg_value *sign =
        kg_build2_int(b, KG_OP_AND, to_bits(b, y), ~(int64_t)(kg_type_mask(y->type) >> 1));
    return from_bits(b, kg_build2(b, KG_OP_OR, build_magnitude_bits(b, x), sign));
}

static kg_value *build_mulz(kg_builder *b, kg_value *x, kg_value *y)
{
    kg_value *is_zero = kg_build2_float(b, KG_OP_FEQ, x, 0);
    is_zero = kg_build2(b, KG_OP_OR, is_zero, kg_build2_float(b, KG_OP_FEQ, y, 0));
    return kg_build_select(b, is_zero, kg_zero(b->module, x->type), kg_build2(b, KG_OP_FMUL, x, y));
}

static kg_value *build_choice(kg_builder *b, const kg_value *inst)
{
    if (!kg_op_is_pure(inst->op))
        return NULL;
    kg_value *x = kg_arg(inst, 0);
    kg_value *y = kg_arg(inst, inst->args.count - 1);
    switch (inst->op) {
    case KG_OP_SMIN: return kg_build_select(b, kg_build2(b, KG_OP_SLT, x, y), x, y);
    case KG_OP_SMAX: return kg_build_select(b, kg_build2(b, KG_OP_SLT, y, x), x, y);
    case KG_OP_UMIN: return kg_build_select(b, kg_build2(b, KG_OP_ULT, x, y), x, y);
    case KG_OP_UMAX: return kg_build_select(b, kg_build2(b, KG_OP_ULT, y, x), x, y);
    case KG_OP_FMIN:
    case KG_OP_FMAX: return build_extreme(b, inst->op == KG_OP_FMIN, x, y);
    case KG_OP_FABS: return from_bits(b, build_magnitude_bits(b, x));
    case KG_OP_COPYSIGN: return build_copysign(b, x, y);
    case KG_OP_MULZ: return build_mulz(b, x, y);
    case KG_OP_FAST_DIVIDE: return kg_build2(b, KG_OP_FDIV, x, y);
    case KG_OP_RSQRT:
        return kg_build2(b, KG_OP_FDIV, kg_float(b->module, x->type, 1),
                         kg_build1(b, KG_OP_SQRT, x));
    default: return NULL;
    }
}

void kg_spell_out_choices(kg_function *function)
{
    rewrite(function, build_choice);
}
