/* The value of an op on constants, with the same bits that a device would give. */
#include "opt/opt.h"

#include <math.h>

static uint64_t reverse_bits(uint64_t x, unsigned bits)
{
    uint64_t reversed = 0;
    for (unsigned i = 0; i < bits; i++)
        reversed = reversed << 1 | (x >> i & 1);
    return reversed;
}

static uint64_t evaluate_integer(kg_op op, kg_type type, uint64_t x, uint64_t y)
{
    int64_t sx = kg_bits_to_signed(type, x), sy = kg_bits_to_signed(type, y);
    unsigned bits = kg_type_bits(type);
    switch (op) {
    case KG_OP_ADD: return x + y;
    case KG_OP_SUB: return x - y;
    case KG_OP_MUL: return x * y;
    case KG_OP_SDIV: return sy == -1 ? 0 - x : sy ? (uint64_t)(sx / sy) : 0;
    case KG_OP_UDIV: return y ? x / y : 0;
    case KG_OP_SREM: return sy == -1 || sy == 0 ? 0 : (uint64_t)(sx % sy);
    case KG_OP_UREM: return y ? x % y : 0;
    case KG_OP_AND: return x & y;
    case KG_OP_OR: return x | y;
    case KG_OP_XOR: return x ^ y;
    case KG_OP_SHL: return y < bits ? x << y : 0;
    case KG_OP_LSHR: return y < bits ? x >> y : 0;
    case KG_OP_ASHR: return (uint64_t)(sx >> (y < bits ? y : 63));
    case KG_OP_SMIN: return sx < sy ? x : y;
    case KG_OP_SMAX: return sx > sy ? x : y;
    case KG_OP_UMIN: return x < y ? x : y;
    case KG_OP_UMAX: return x > y ? x : y;
    case KG_OP_POPCOUNT: return (uint64_t)__builtin_popcountll(x);
    case KG_OP_LEADING_ZEROS: return x ? (uint64_t)__builtin_clzll(x) - (64 - bits) : bits;
    case KG_OP_REVERSE_BITS: return reverse_bits(x, bits);
    case KG_OP_EQ: return x == y;
    case KG_OP_NE: return x != y;
    case KG_OP_SLT: return sx < sy;
    case KG_OP_SLE: return sx <= sy;
    case KG_OP_ULT: return x < y;
    default: return x <= y;
    }
}

static uint64_t count_trips(kg_op op, kg_type type, const uint64_t *x)
{
    if (!evaluate_integer(op == KG_OP_STRIPS ? KG_OP_SLT : KG_OP_ULT, type, x[0], x[1]))
        return 0;
    if (kg_bits_to_signed(type, x[2]) <= 0)
        return UINT64_MAX;
    return ((x[1] - x[0] - 1) & kg_type_mask(type)) / x[2] + 1;
}

/* A double holds enough digits that rounding twice is exact for these, except for FMA. */
static double evaluate_float(kg_op op, kg_type type, const double *x)
{
    switch (op) {
    case KG_OP_FADD: return x[0] + x[1];
    case KG_OP_FSUB: return x[0] - x[1];
    case KG_OP_FMUL: return x[0] * x[1];
    case KG_OP_FDIV: return x[0] / x[1];
    case KG_OP_FNEG: return -x[0];
    case KG_OP_MULZ: return x[0] == 0 || x[1] == 0 ? 0 : x[0] * x[1];
    case KG_OP_FEQ: return x[0] == x[1];
    case KG_OP_FNE: return x[0] != x[1];
    case KG_OP_FLT: return x[0] < x[1];
    case KG_OP_FLE: return x[0] <= x[1];
    default:
        return type == KG_F64 ? fma(x[0], x[1], x[2]) : fmaf((float)x[0], (float)x[1], (float)x[2]);
    }
}

static uint64_t saturate(double number, kg_type type, bool is_signed)
{
    uint64_t high = kg_type_mask(type) >> is_signed;
    double past_high = ldexp(1, (int)kg_type_bits(type) - is_signed);
    if (isnan(number) || (!is_signed && number <= 0))
        return 0;
    if (number >= past_high)
        return high;
    if (number <= -past_high)
        return ~high;
    return is_signed ? (uint64_t)(int64_t)number : (uint64_t)number;
}

static uint64_t evaluate_conversion(kg_op op, kg_type to, kg_type from, uint64_t x)
{
    int64_t number = from == KG_BOOL ? -(int64_t)x : kg_bits_to_signed(from, x);
    switch (op) {
    case KG_OP_SEXT: return (uint64_t)number;
    case KG_OP_FCONVERT: return kg_float_to_bits(to, kg_bits_to_float(from, x));
    case KG_OP_SINT_TO_FLOAT:
        return kg_float_to_bits(to, to == KG_F32 ? (double)(float)number : (double)number);
    case KG_OP_UINT_TO_FLOAT:
        return kg_float_to_bits(to, to == KG_F32 ? (double)(float)x : (double)x);
    case KG_OP_FLOAT_TO_SINT: return saturate(kg_bits_to_float(from, x), to, true);
    case KG_OP_FLOAT_TO_UINT: return saturate(kg_bits_to_float(from, x), to, false);
    default: return x;
    }
}

bool kg_evaluate(kg_op op, kg_type type, kg_type operand_type, const uint64_t *operands,
                 uint64_t *result)
{
    int count = kg_ops[op].operands;
    switch (kg_ops[op].class) {
    case KG_CLASS_INTEGER:
    case KG_CLASS_COMPARE:
        if (op >= KG_OP_SDIV && op <= KG_OP_UREM && operands[1] == 0)
            return false;
        *result = count == 3 ? count_trips(op, type, operands)
                             : evaluate_integer(op, operand_type, operands[0],
                                                count > 1 ? operands[1] : 0);
        break;
    case KG_CLASS_FLOAT:
    case KG_CLASS_FLOAT_COMPARE: {
        double numbers[3] = {0};
        for (int i = 0; i < count; i++)
            numbers[i] = kg_bits_to_float(operand_type, operands[i]);
        double number = evaluate_float(op, operand_type, numbers);
        *result = type == KG_BOOL ? number != 0 : kg_float_to_bits(type, number);
        break;
    }
    case KG_CLASS_CONVERT:
        *result = evaluate_conversion(op, type, operand_type, operands[0]);
        break;
    case KG_CLASS_SELECT: *result = operands[operands[0] ? 1 : 2]; break;
    default: return false;
    }
    *result &= kg_type_mask(type);
    return true;
}
