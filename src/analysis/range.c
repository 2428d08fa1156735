/* Bounds on integers, by interval arithmetic over the few instructions nearest to a value. */
#include "analysis/range.h"

#include "ir/shape.h"

enum { VISITS = 64 }; /* values looked at for one answer */

typedef struct search {
    const kg_module *module;
    int visits_left;
} search;

static int64_t smaller(int64_t x, int64_t y)
{
    return x < y ? x : y;
}

static int64_t larger(int64_t x, int64_t y)
{
    return x > y ? x : y;
}

static kg_range whole_range(kg_type type)
{
    if (type == KG_BOOL)
        return (kg_range){0, 1};
    int64_t high = (int64_t)(kg_type_mask(type) >> 1);
    return (kg_range){-high - 1, high};
}

static kg_range join(kg_range x, kg_range y)
{
    return (kg_range){smaller(x.low, y.low), larger(x.high, y.high)};
}

/* One corner of a sum, difference or product; saturates and sets `overflowed` beyond `whole`. */
static int64_t corner(kg_op op, int64_t x, int64_t y, kg_range whole, bool *overflowed)
{
    int64_t result;
    bool wrapped = op == KG_OP_ADD   ? __builtin_add_overflow(x, y, &result)
                   : op == KG_OP_SUB ? __builtin_sub_overflow(x, y, &result)
                                     : __builtin_mul_overflow(x, y, &result);
    if (wrapped)
        result = (op == KG_OP_MUL ? (x < 0) != (y < 0) : x < 0) ? INT64_MIN : INT64_MAX;
    *overflowed |= wrapped || result < whole.low || result > whole.high;
    return larger(whole.low, smaller(result, whole.high));
}

static kg_range arithmetic_range(const kg_value *value, kg_range x, kg_range y)
{
    kg_range whole = whole_range(value->type), result = {INT64_MAX, INT64_MIN};
    bool overflowed = false;
    for (int i = 0; i < 4; i++) {
        int64_t at =
            corner(value->op, i & 1 ? x.low : x.high, i & 2 ? y.low : y.high, whole, &overflowed);
        result = join(result, (kg_range){at, at});
    }
    return overflowed && !(value->flags & KG_NO_WRAP) ? whole : result;
}

static int64_t all_ones_over(int64_t number)
{
    return number == 0 ? 0 : (int64_t)(UINT64_MAX >> __builtin_clzll((uint64_t)number));
}

static kg_range binary_range(const kg_value *value, kg_range x, kg_range y)
{
    uint64_t mask = kg_type_mask(value->type);
    bool natural = x.low >= 0 && y.low >= 0;
    bool shift_known = y.low == y.high && y.low > 0 && y.low < kg_type_bits(value->type);
    kg_range whole = whole_range(value->type);
    switch (value->op) {
    case KG_OP_ADD:
    case KG_OP_SUB:
    case KG_OP_MUL: return arithmetic_range(value, x, y);
    case KG_OP_UDIV:
        if (x.low < 0)
            return y.low > 1 ? (kg_range){0, (int64_t)(mask / (uint64_t)y.low)} : whole;
        return y.low > 0 ? (kg_range){x.low / y.high, x.high / y.low} : whole;
    case KG_OP_SDIV:
        if (y.low <= 0)
            return whole;
        return join((kg_range){x.low / y.low, x.high / y.low},
                    (kg_range){x.low / y.high, x.high / y.high});
    case KG_OP_UREM: return y.low > 0 ? (kg_range){0, y.high - 1} : whole;
    case KG_OP_SREM: return y.low > 0 ? (kg_range){x.low >= 0 ? 0 : 1 - y.high, y.high - 1} : whole;
    case KG_OP_AND:
    case KG_OP_UMIN:
        if (x.low < 0 && y.low < 0)
            return whole;
        return (kg_range){0, smaller(x.low < 0 ? y.high : x.high, y.low < 0 ? x.high : y.high)};
    case KG_OP_OR:
    case KG_OP_XOR: return natural ? (kg_range){0, all_ones_over(x.high | y.high)} : whole;
    case KG_OP_LSHR:
        if (x.low < 0)
            return shift_known ? (kg_range){0, (int64_t)(mask >> y.low)} : whole;
        return shift_known ? (kg_range){x.low >> y.low, x.high >> y.low} : (kg_range){0, x.high};
    case KG_OP_ASHR: return shift_known ? (kg_range){x.low >> y.low, x.high >> y.low} : whole;
    case KG_OP_SMIN: return (kg_range){smaller(x.low, y.low), smaller(x.high, y.high)};
    case KG_OP_UMAX:
        return natural ? (kg_range){larger(x.low, y.low), larger(x.high, y.high)} : whole;
    case KG_OP_SMAX: return (kg_range){larger(x.low, y.low), larger(x.high, y.high)};
    default: return whole;
    }
}

static kg_range find_range(search *s, const kg_value *value);

/* Of the trip counter, or of the number of trips made. */
static kg_range trips_range(search *s, const kg_value *value)
{
    kg_range limit = find_range(s, kg_loop_limit(value->owner));
    if (limit.low < 0)
        return value->type == KG_I64 ? (kg_range){0, INT64_MAX} : whole_range(value->type);
    return (kg_range){0, larger(limit.high - (value->op == KG_OP_PARAM), 0)};
}

static int64_t steps_between(int64_t low, int64_t high, int64_t step)
{
    uint64_t steps = low < high ? ((uint64_t)high - (uint64_t)low - 1) / (uint64_t)step + 1 : 0;
    return steps > INT64_MAX ? INT64_MAX : (int64_t)steps;
}

static kg_range counted_range(search *s, const kg_value *trips)
{
    kg_range step = find_range(s, kg_arg(trips, 2)), high = find_range(s, kg_arg(trips, 1));
    kg_range low = find_range(s, kg_arg(trips, 0)), whole = whole_range(trips->type);
    if (step.low <= 0 || (trips->op == KG_OP_UTRIPS && (low.low < 0 || high.low < 0)))
        return whole;
    kg_range range = {steps_between(low.high, high.low, step.high),
                      steps_between(low.low, high.high, step.low)};
    return range.high <= whole.high && (range.high < INT64_MAX || low.low >= 0) ? range : whole;
}

static kg_range conversion_range(search *s, const kg_value *value)
{
    const kg_value *operand = kg_arg(value, 0);
    kg_range from = find_range(s, operand), whole = whole_range(value->type);
    if (value->op == KG_OP_SEXT)
        return operand->type == KG_BOOL ? (kg_range){-1, 0} : from;
    if (value->op == KG_OP_ZEXT)
        return from.low >= 0 ? from : (kg_range){0, (int64_t)kg_type_mask(operand->type)};
    return from.low >= whole.low && from.high <= whole.high ? from : whole;
}

static kg_range find_range(search *s, const kg_value *value)
{
    while (value->replacement)
        value = value->replacement;
    if (kg_is_const(value))
        return (kg_range){kg_const_signed(value), kg_const_signed(value)};
    if (s->visits_left-- <= 0 || value->type == KG_BOOL)
        return whole_range(value->type);
    int64_t threads = value->imm < 3 && s->module->block[0] ? s->module->block[value->imm] : 1024;
    switch (value->op) {
    case KG_OP_THREAD_INDEX: return (kg_range){0, threads - 1};
    case KG_OP_BLOCK_SIZE: return (kg_range){1, threads};
    case KG_OP_BLOCK_INDEX: return (kg_range){0, value->imm ? 65534 : INT32_MAX - 1};
    case KG_OP_GRID_SIZE: return (kg_range){1, value->imm ? 65535 : INT32_MAX};
    case KG_OP_LANE: return (kg_range){0, (int64_t)value->imm - 1};
    case KG_OP_SLOT: return (kg_range){0, INT32_MAX};
    case KG_OP_ADDRESS: /* specialising folds a null one */
        return (kg_range){kg_serves_any_launch(s->module) ? 0 : 1, INT64_MAX / 2};
    case KG_OP_BUFFER_SIZE: return (kg_range){0, INT64_MAX};
    case KG_OP_BARRIER_COUNT: return (kg_range){0, 1024};
    case KG_OP_POPCOUNT:
    case KG_OP_LEADING_ZEROS: return (kg_range){0, kg_type_bits(value->type)};
    case KG_OP_SEXT:
    case KG_OP_ZEXT:
    case KG_OP_TRUNC: return conversion_range(s, value);
    case KG_OP_STRIPS:
    case KG_OP_UTRIPS: return counted_range(s, value);
    case KG_OP_SELECT: {
        kg_range if_true = find_range(s, kg_arg(value, 1));
        return join(if_true, find_range(s, kg_arg(value, 2)));
    }
    case KG_OP_PARAM:
    case KG_OP_RESULT:
        if (value->owner->op == KG_OP_LOOP && value->imm == 0)
            return trips_range(s, value);
        break;
    default: break;
    }
    if (kg_class(value) != KG_CLASS_INTEGER || value->args.count != 2)
        return whole_range(value->type);
    kg_range y = find_range(s, kg_arg(value, 1));
    return binary_range(value, find_range(s, kg_arg(value, 0)), y);
}

kg_range kg_value_range(const kg_module *module, const kg_value *value)
{
    search s = {module, VISITS};
    return find_range(&s, value);
}

static unsigned find_low_zeros(const kg_value *value, int *visits_left)
{
    while (value->replacement)
        value = value->replacement;
    unsigned bits = kg_type_bits(value->type);
    if (kg_is_const(value))
        return value->imm ? (unsigned)__builtin_ctzll(value->imm) : bits;
    if ((*visits_left)-- <= 0 || !kg_op_is_pure(value->op) || !kg_type_is_integer(value->type))
        return 0;
    size_t last = value->args.count - 1;
    unsigned y = find_low_zeros(kg_arg(value, last), visits_left);
    unsigned x = last ? find_low_zeros(kg_arg(value, last - 1), visits_left) : y;
    switch (value->op) {
    case KG_OP_ADD:
    case KG_OP_SUB:
    case KG_OP_OR:
    case KG_OP_XOR:
    case KG_OP_SMIN:
    case KG_OP_SMAX:
    case KG_OP_SELECT:
    case KG_OP_SEXT:
    case KG_OP_ZEXT:
    case KG_OP_TRUNC: return (unsigned)smaller(smaller(x, y), bits);
    case KG_OP_MUL: return (unsigned)smaller(x + y, bits);
    case KG_OP_AND: return (unsigned)larger(x, y);
    case KG_OP_SHL:
        if (kg_is_const(kg_arg(value, 1)) && kg_arg(value, 1)->imm < bits)
            return (unsigned)smaller(x + (unsigned)kg_arg(value, 1)->imm, bits);
        return x;
    default: return 0;
    }
}

unsigned kg_known_low_zeros(const kg_value *value)
{
    int visits_left = VISITS;
    return find_low_zeros(value, &visits_left);
}
