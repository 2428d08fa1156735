/* The pure ops, for all threads of a crowd. Common ones have a loop of their own; the rest go
 * through the optimiser's evaluator. */
#include "check/machine.h"

#include "opt/opt.h"

/* The operands and the result of an order. An operand that it lacks repeats the first. */
#define OPERANDS(order)                                                                            \
    uint64_t *result = (order)->result->bits;                                                      \
    const uint64_t *x = (order)->operands[0]->bits;                                                \
    const uint64_t *y = (order)->operand_count > 1 ? (order)->operands[1]->bits : x;               \
    const uint64_t *z = (order)->operand_count > 2 ? (order)->operands[2]->bits : x

#define GIVE(expression)                                                                           \
    KG_EACH_THREAD (t, machine)                                                                    \
        result[t] = (expression);                                                                  \
    return true

#define SIGNED(operand) ((int64_t)((operand)[t] << spare_bits) >> spare_bits)
#define NUMBER(operand) kg_number_of(type, (operand)[t])

KG_VECTORISED static bool compute_integers(const kg_machine *machine, const kg_order *order)
{
    OPERANDS(order);
    const uint64_t mask = kg_type_mask(order->result->type);
    const uint64_t bits = kg_type_bits(order->operands[0]->type);
    const uint64_t spare_bits = 64 - bits;
    switch (order->inst->op) {
    case KG_OP_ADD: GIVE((x[t] + y[t]) & mask);
    case KG_OP_SUB: GIVE((x[t] - y[t]) & mask);
    case KG_OP_MUL: GIVE(x[t] * y[t] & mask);
    case KG_OP_AND: GIVE(x[t] & y[t]);
    case KG_OP_OR: GIVE(x[t] | y[t]);
    case KG_OP_XOR: GIVE(x[t] ^ y[t]);
    case KG_OP_SHL: GIVE(y[t] < bits ? x[t] << y[t] & mask : 0);
    case KG_OP_LSHR: GIVE(y[t] < bits ? x[t] >> y[t] : 0);
    case KG_OP_UDIV: GIVE(y[t] ? x[t] / y[t] : 0);
    case KG_OP_UREM: GIVE(y[t] ? x[t] % y[t] : 0);
    case KG_OP_SMIN: GIVE(SIGNED(x) < SIGNED(y) ? x[t] : y[t]);
    case KG_OP_SMAX: GIVE(SIGNED(x) > SIGNED(y) ? x[t] : y[t]);
    case KG_OP_EQ: GIVE(x[t] == y[t]);
    case KG_OP_NE: GIVE(x[t] != y[t]);
    case KG_OP_ULT: GIVE(x[t] < y[t]);
    case KG_OP_ULE: GIVE(x[t] <= y[t]);
    case KG_OP_SLT: GIVE(SIGNED(x) < SIGNED(y));
    case KG_OP_SLE: GIVE(SIGNED(x) <= SIGNED(y));
    case KG_OP_SEXT: GIVE((uint64_t)SIGNED(x) & mask);
    case KG_OP_ZEXT:
    case KG_OP_TRUNC:
    case KG_OP_BITCAST:
    case KG_OP_STOP: GIVE(x[t] & mask);
    case KG_OP_SELECT: GIVE(x[t] ? y[t] : z[t]);
    default: return false;
    }
}

/* A double holds enough digits that rounding twice is exact for these. Inlined, this has loops of
 * their own for a `type` that is a constant. */
static inline __attribute__((always_inline)) bool
compute_floats(const kg_machine *machine, const kg_order *order, kg_type type)
{
    OPERANDS(order);
    const kg_op op = order->inst->op;
    if (kg_ops[op].class == KG_CLASS_MATH) {
        const kg_maths *maths = machine->job.maths;
        kg_math_function *function = type == KG_F32 ? maths->in_float[op] : maths->in_double[op];
        GIVE(kg_bits_of(type, function(NUMBER(x), NUMBER(y), NUMBER(z))));
    }
    switch (op) {
    case KG_OP_FADD: GIVE(kg_bits_of(type, NUMBER(x) + NUMBER(y)));
    case KG_OP_FSUB: GIVE(kg_bits_of(type, NUMBER(x) - NUMBER(y)));
    case KG_OP_FMUL: GIVE(kg_bits_of(type, NUMBER(x) * NUMBER(y)));
    case KG_OP_FDIV: GIVE(kg_bits_of(type, NUMBER(x) / NUMBER(y)));
    case KG_OP_FLT: GIVE(NUMBER(x) < NUMBER(y));
    case KG_OP_FLE: GIVE(NUMBER(x) <= NUMBER(y));
    default: return false;
    }
}

KG_VECTORISED static bool compute_singles(const kg_machine *machine, const kg_order *order)
{
    return compute_floats(machine, order, KG_F32);
}

static uint64_t evaluate(kg_op op, kg_type type, kg_type operand_type, const uint64_t *operands)
{
    uint64_t result = 0; /* also that of a division by zero */
    kg_evaluate(op, type, operand_type, operands, &result);
    return result;
}

static bool compute_any(const kg_machine *machine, const kg_order *order)
{
    OPERANDS(order);
    GIVE(evaluate(order->inst->op, order->result->type, order->operands[0]->type,
                  (uint64_t[]){x[t], y[t], z[t]}));
}

void kg_compute(kg_machine *machine, const kg_order *order)
{
    kg_type type = order->operands[0]->type;
    if (!compute_integers(machine, order) &&
        !(type == KG_F32 ? compute_singles(machine, order) : compute_floats(machine, order, type)))
        compute_any(machine, order);
    kg_spread_taints(machine, order, order->result->slopes && !kg_compute_slopes(machine, order));
}

void kg_move(kg_machine *machine, const kg_order *order)
{
    const kg_register *from = order->operands[0];
    kg_register *to = order->result;
    for (const kg_thread_run *run = machine->runs; run < machine->runs_end; run++) {
        size_t count = run->end - run->first;
        memcpy(&to->bits[run->first], &from->bits[run->first], count * sizeof *to->bits);
        if (to->slopes)
            memcpy(&to->slopes[run->first], &from->slopes[run->first], count * sizeof *to->slopes);
    }
    if (from->is_tainted || to->is_tainted)
        KG_EACH_THREAD (t, machine)
            kg_set_taint(machine, to, t, kg_taint_of(from, t));
}

/* As on a GPU, a NaN loses and -0 is less than +0. */
static bool is_lesser(double x, double y)
{
    return x < y || (x == y && signbit(x));
}

static uint64_t combine_floats(kg_combiner combiner, kg_type type, uint64_t old, uint64_t operand)
{
    double x = kg_number_of(type, old), y = kg_number_of(type, operand);
    switch (combiner) {
    case KG_COMBINE_ADD: return kg_bits_of(type, x + y);
    case KG_COMBINE_MUL: return kg_bits_of(type, x * y);
    case KG_COMBINE_FMIN: return isnan(y) || is_lesser(x, y) ? old : operand;
    default: return isnan(y) || is_lesser(y, x) ? old : operand;
    }
}

uint64_t kg_combine(kg_combiner combiner, kg_type type, uint64_t old, uint64_t operand)
{
    static const kg_op ops[KG_COMBINER_COUNT] = {
        [KG_COMBINE_ADD] = KG_OP_ADD,   [KG_COMBINE_MUL] = KG_OP_MUL,
        [KG_COMBINE_SMIN] = KG_OP_SMIN, [KG_COMBINE_SMAX] = KG_OP_SMAX,
        [KG_COMBINE_UMIN] = KG_OP_UMIN, [KG_COMBINE_UMAX] = KG_OP_UMAX,
        [KG_COMBINE_AND] = KG_OP_AND,   [KG_COMBINE_OR] = KG_OP_OR,
        [KG_COMBINE_XOR] = KG_OP_XOR,
    };
    switch (combiner) {
    case KG_COMBINE_EXCHANGE: return operand;
    case KG_COMBINE_INCREMENT: return old >= operand ? 0 : old + 1;
    case KG_COMBINE_DECREMENT: return old == 0 || old > operand ? operand : old - 1;
    case KG_COMBINE_ADD:
    case KG_COMBINE_MUL:
    case KG_COMBINE_FMIN:
    case KG_COMBINE_FMAX:
        if (kg_type_is_float(type))
            return combine_floats(combiner, type, old, operand);
        break;
    default: break;
    }
    kg_type integer = kg_integer_type(kg_type_size(type));
    return evaluate(ops[combiner], integer, integer, (uint64_t[]){old, operand});
}
