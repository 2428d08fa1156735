/* Finite differences, taken one operation at a time and in double precision.
 *
 * A maths function's partial is a central difference about the operands that the kernel really has;
 * for plain arithmetic the limit of that quotient is written out. Chained along the path taken,
 * these give the difference quotient of the whole kernel. Unlike running it at two nearby inputs,
 * that never steps over a branch, and its step suits every operation however long the kernel is.
 *
 * The variance adds up what a correct derivative may still differ by: its rounding in the kernel's
 * own type, the error of each quotient, and at a kink the gap between the two sides.
 */
#include "check/machine.h"

#include "ad/partials.h"

static const double relative_step = 6e-6;  /* about the cube root of DBL_EPSILON */
static const double usual_variance = 1e60; /* below it, rounding shows that a slope fits a float */
enum { SHRINKINGS = 5, SHRINK_FACTOR = 256 };

typedef struct partial {
    double value, error;
} partial;

static double roundoff(kg_type type)
{
    return type == KG_F64 ? DBL_EPSILON : FLT_EPSILON;
}

/* Zero wins, even against a NaN or an infinity. */
static inline double times(double x, double y)
{
    double product = x * y;
    return isnan(product) && (x == 0 || y == 0) ? 0 : product;
}

static inline kg_slope scaled(kg_slope slope, double factor, double rounding)
{
    double value = times(slope.value, factor), error = rounding * value;
    return (kg_slope){value, times(slope.variance, factor * factor) + error * error};
}

static inline kg_slope sum(kg_slope x, kg_slope y, double rounding)
{
    double value = x.value + y.value, error = rounding * value;
    return (kg_slope){value, x.variance + y.variance + error * error};
}

static inline kg_slope product(double x, kg_slope dx, double y, kg_slope dy, double rounding)
{
    return sum(scaled(dx, y, rounding), scaled(dy, x, rounding), 0);
}

/* Of an operation that gives one of two operands. At a tie any share will do. */
static kg_slope winner(double result, double x, kg_slope dx, double y, kg_slope dy)
{
    if (x != y)
        return result == x ? dx : dy;
    double gap = (dx.value - dy.value) / 2;
    return (kg_slope){dy.value + gap, fmax(dx.variance, dy.variance) + gap * gap};
}

/* ---- Maths functions ---- */

/* A function about a point, along one operand. */
typedef struct probe {
    kg_math_function *function;
    double operands[3], centre;
    unsigned index;
} probe;

static inline double value_at(const probe *p, double operand)
{
    const double *x = p->operands;
    return p->function(p->index == 0 ? operand : x[0], p->index == 1 ? operand : x[1],
                       p->index == 2 ? operand : x[2]);
}

/* The two one-sided quotients part with the curvature, or at a kink. */
static partial central(const probe *p, double step)
{
    double x = p->operands[p->index], high = x + step, low = x - step;
    double above = value_at(p, high) - p->centre, below = p->centre - value_at(p, low);
    double scale = 1 / (high - low);
    double value = (above + below) * scale, bend = fabs(above - below) * scale;
    double truncation = bend < 1e-3 * fabs(value) ? 4 * bend * bend / fabs(value) : bend;
    return (partial){value, truncation + 2 * DBL_EPSILON * fabs(p->centre) * scale};
}

/* At the edge of the domain. A quotient that grows as its step shrinks has no limit. */
static partial one_sided(const probe *p, double step)
{
    double x = p->operands[p->index];
    step = isfinite(value_at(p, x + step)) ? step : -step;
    double far = (value_at(p, x + step) - p->centre) / step;
    double near = (value_at(p, x + step / SHRINK_FACTOR) - p->centre) / (step / SHRINK_FACTOR);
    if (!(fabs(near) <= 1.05 * fabs(far)))
        return (partial){copysign(INFINITY, near), 0};
    return (partial){near, fabs(near - far)};
}

/* A step in proportion to the operand suits a logarithm, and a fixed one a sine. The smaller of the
 * two is tried first, and the larger if that drowns in rounding. */
static partial estimate(const probe *p)
{
    double size = fabs(p->operands[p->index]);
    double small = relative_step * (size == 0 || size > 1 ? 1 : size);
    partial best = central(p, small);
    if (best.error < 1e-8 * fabs(best.value))
        return best;
    partial wide = central(p, relative_step * fmax(size, 1));
    if (wide.error < best.error || (!isfinite(best.value) && size > 1))
        best = wide;
    for (int i = 0; i < SHRINKINGS && size > 0; i++) { /* near a pole, or the domain's edge */
        partial finer = central(p, small /= SHRINK_FACTOR);
        if (isfinite(best.value) && !(finer.error < best.error))
            break;
        best = finer;
    }
    return isfinite(best.value) ? best : one_sided(p, relative_step * (size ? size : 1));
}

static void note_steepness(kg_machine *machine, const kg_order *order, size_t t, const probe *p)
{
    if (!machine->first_steep.inst)
        machine->first_steep =
            (kg_cause){KG_STEEP, order->inst, (uint32_t)t, machine->block,
                       .numbers = {p->centre, p->operands[0], p->operands[1], p->operands[2]}};
}

static kg_slope slope_of_function(kg_machine *machine, const kg_order *order, size_t t)
{
    kg_type type = order->result->type;
    probe p = {.function = machine->job.maths->in_double[order->inst->op]};
    for (size_t i = 0; i < order->operand_count; i++)
        p.operands[i] = kg_number_of(type, order->operands[i]->bits[t]);
    kg_slope total = {0};
    bool has_centre = false;
    for (p.index = 0; p.index < order->operand_count; p.index++) {
        kg_slope operand = order->operands[p.index]->slopes[t];
        if ((operand.value == 0 && operand.variance == 0) ||
            !kg_has_partial(order->inst->op, p.index))
            continue;
        if (!has_centre)
            p.centre = p.function(p.operands[0], p.operands[1], p.operands[2]);
        has_centre = true;
        double x = p.operands[p.index];
        partial found = !isfinite(p.centre) ? (partial){NAN, 0}
                        : isinf(x)          ? (partial){0, 0}
                                            : estimate(&p);
        if (!isfinite(found.value))
            note_steepness(machine, order, t, &p);
        /* A formula such as 1 - tanh^2 is only as exact as the function's result. */
        double error = found.error + roundoff(type) * (fabs(p.centre) < 1 ? fabs(p.centre) : 1) /
                                         (fabs(x) > 1 ? fabs(x) : 1);
        total = sum(total, scaled(operand, found.value, 4 * roundoff(type)), 0);
        total.variance += times(error * error, operand.value * operand.value);
    }
    return total;
}

/* ---- Ops ---- */

/* Sums and products of floats are most of the work, and these loops have no branch. They leave out
 * that zero wins, and so return whether all came out finite. */
static bool differ_sums(const kg_machine *machine, const kg_order *order, double sign)
{
    kg_slope *result = order->result->slopes;
    const kg_slope *x = order->operands[0]->slopes, *y = order->operands[1]->slopes;
    uint64_t unusual = 0;
    KG_EACH_THREAD (t, machine) {
        result[t] = sum(x[t], (kg_slope){sign * y[t].value, y[t].variance}, FLT_EPSILON);
        unusual += !(result[t].variance < usual_variance);
    }
    return unusual == 0;
}

static bool differ_products(const kg_machine *machine, const kg_order *order)
{
    kg_slope *result = order->result->slopes;
    const kg_slope *dx = order->operands[0]->slopes, *dy = order->operands[1]->slopes;
    const uint64_t *x_bits = order->operands[0]->bits, *y_bits = order->operands[1]->bits;
    uint64_t unusual = 0;
    KG_EACH_THREAD (t, machine) {
        double x = kg_number_of(KG_F32, x_bits[t]), y = kg_number_of(KG_F32, y_bits[t]);
        double first = dx[t].value * y, second = dy[t].value * x;
        double variance = dx[t].variance * y * y + dy[t].variance * x * x +
                          (double)FLT_EPSILON * FLT_EPSILON * (first * first + second * second);
        result[t] = (kg_slope){first + second, variance};
        unusual += !(variance < usual_variance);
    }
    return unusual == 0;
}

KG_VECTORISED static bool differ_quickly(const kg_machine *machine, const kg_order *order)
{
    kg_op op = order->inst->op;
    if (order->result->type != KG_F32)
        return false;
    if (op == KG_OP_FADD || op == KG_OP_FSUB)
        return differ_sums(machine, order, op == KG_OP_FADD ? 1 : -1);
    return op == KG_OP_FMUL && differ_products(machine, order);
}

#define GIVE(expression)                                                                           \
    KG_EACH_THREAD (t, machine)                                                                    \
        result[t] = (expression);                                                                  \
    return

#define NUMBER(index) kg_number_of(type, order->operands[index]->bits[t])
#define RESULT kg_number_of(type, order->result->bits[t])

static void differ(kg_machine *machine, const kg_order *order)
{
    const kg_type type = order->result->type;
    const double rounding = roundoff(type);
    kg_slope *result = order->result->slopes;
    const kg_slope *x = order->operands[0]->slopes;
    const kg_slope *y = order->operand_count > 1 ? order->operands[1]->slopes : x;
    const kg_slope *z = order->operand_count > 2 ? order->operands[2]->slopes : x;
    switch (order->inst->op) {
    case KG_OP_FADD: GIVE(sum(x[t], y[t], rounding));
    case KG_OP_FSUB: GIVE(sum(x[t], scaled(y[t], -1, 0), rounding));
    case KG_OP_FNEG: GIVE(scaled(x[t], -1, 0));
    case KG_OP_FMUL:
    case KG_OP_MULZ: GIVE(product(NUMBER(0), x[t], NUMBER(1), y[t], rounding));
    case KG_OP_FMA: GIVE(sum(product(NUMBER(0), x[t], NUMBER(1), y[t], rounding), z[t], rounding));
    case KG_OP_FDIV: GIVE(product(-RESULT / NUMBER(1), x[t], 1 / NUMBER(1), y[t], rounding));
    case KG_OP_FMIN:
    case KG_OP_FMAX: GIVE(winner(RESULT, NUMBER(0), x[t], NUMBER(1), y[t]));
    case KG_OP_FABS: GIVE(winner(RESULT, NUMBER(0), x[t], -NUMBER(0), scaled(x[t], -1, 0)));
    case KG_OP_FCONVERT: GIVE(scaled(x[t], 1, rounding));
    case KG_OP_SELECT: GIVE(order->operands[0]->bits[t] ? y[t] : z[t]);
    default:
        if (kg_class(order->inst) == KG_CLASS_MATH) {
            GIVE(slope_of_function(machine, order, t));
        }
        GIVE((kg_slope){0});
    }
}

bool kg_compute_slopes(kg_machine *machine, const kg_order *order)
{
    if (differ_quickly(machine, order))
        return true;
    differ(machine, order);
    bool are_finite = true;
    KG_EACH_THREAD (t, machine)
        are_finite &= !kg_is_steep(order->result, t);
    return are_finite;
}

kg_slope kg_combine_slopes(kg_combiner combiner, kg_type type, const uint64_t bits[2],
                           const kg_slope slopes[2])
{
    double old = kg_number_of(type, bits[0]), operand = kg_number_of(type, bits[1]);
    switch (combiner) {
    case KG_COMBINE_ADD: return sum(slopes[0], slopes[1], roundoff(type));
    case KG_COMBINE_MUL: return product(old, slopes[0], operand, slopes[1], roundoff(type));
    default:
        if (combiner == KG_COMBINE_EXCHANGE && old != operand)
            return slopes[1];
        return winner(kg_number_of(type, kg_combine(combiner, type, bits[0], bits[1])), old,
                      slopes[0], operand, slopes[1]);
    }
}
