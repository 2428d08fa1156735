/* Identities of single instructions. A float rewrite keeps every bit, signed zeros included, since
 * a replay must take the path that the forward kernel took. */
#include "opt/fold.h"

#include "analysis/range.h"

#include <math.h>

kg_value *kg_negated(const kg_value *value)
{
    bool negates =
        value->op == KG_OP_XOR && value->type == KG_BOOL && kg_is_int(kg_arg(value, 1), 1);
    return negates ? kg_arg(value, 0) : NULL;
}

kg_value *kg_fold_constants(kg_module *module, const kg_value *inst, kg_value *const *args)
{
    uint64_t bits[3] = {0}, result;
    size_t count = inst->args.count;
    for (size_t i = 0; i < count; i++) {
        if (!args[i] || !kg_is_const(args[i]))
            return NULL;
        bits[i] = args[i]->imm;
    }
    if (!kg_evaluate(inst->op, inst->type, kg_arg(inst, count - 1)->type, bits, &result))
        return NULL;
    return kg_leaf(module, KG_OP_CONST, inst->type, result, NULL);
}

/* `y` NULL leaves one operand. No rewrite adds any. */
static kg_value *rewrite(kg_value *inst, kg_op op, kg_value *x, kg_value *y)
{
    inst->op = op;
    inst->args.count = y ? 2 : 1;
    inst->args.items[0] = x;
    if (y)
        inst->args.items[1] = y;
    return inst;
}

static kg_value *rewrite_int(kg_module *module, kg_value *inst, kg_op op, kg_value *x, uint64_t y)
{
    return rewrite(inst, op, x, kg_leaf(module, KG_OP_CONST, x->type, y, NULL));
}

static bool commutes(kg_op op)
{
    return op == KG_OP_ADD || op == KG_OP_MUL || (op >= KG_OP_AND && op <= KG_OP_XOR) ||
           (op >= KG_OP_SMIN && op <= KG_OP_UMAX) || op == KG_OP_EQ || op == KG_OP_NE ||
           op == KG_OP_FADD || op == KG_OP_FMUL || op == KG_OP_MULZ || op == KG_OP_FMA;
}

static bool is_power_of_two(uint64_t number)
{
    return number && !(number & (number - 1));
}

/* (x op a) op b, as x op (a op b). */
static kg_value *merge_constants(kg_module *module, kg_value *inst)
{
    kg_value *inner = kg_arg(inst, 0), *outer_constant = kg_arg(inst, 1);
    if (inner->op != inst->op || !commutes(inst->op) || !kg_is_const(kg_arg(inner, 1)))
        return NULL;
    int64_t a = kg_const_signed(kg_arg(inner, 1)), b = kg_const_signed(outer_constant);
    bool small = a == (int16_t)a && b == (int16_t)b && kg_type_size(inst->type) >= 4;
    if (!small || !(inner->flags & KG_NO_WRAP))
        inst->flags &= ~(unsigned)KG_NO_WRAP;
    kg_value *merged =
        kg_fold_constants(module, inst, (kg_value *[]){kg_arg(inner, 1), outer_constant});
    return rewrite(inst, inst->op, kg_arg(inner, 0), merged);
}

/* An offset into one of two buffers: each side must show its own, for its own branch to see. */
static kg_value *add_to_choice(kg_module *module, kg_value *inst, const kg_value *choice,
                               kg_value *amount)
{
    kg_builder b = kg_builder_before(module, inst);
    kg_value *if_true = kg_build2(&b, KG_OP_ADD, kg_arg(choice, 1), amount);
    kg_value *if_false = kg_build2(&b, KG_OP_ADD, kg_arg(choice, 2), amount);
    if_true->flags = if_false->flags = inst->flags;
    return kg_build_select(&b, kg_arg(choice, 0), if_true, if_false);
}

static kg_value *fold_with_constant(kg_module *module, kg_value *inst, kg_value *x, kg_value *y)
{
    kg_op op = inst->op;
    bool shifts = op >= KG_OP_SHL && op <= KG_OP_ASHR;
    if (y->imm == 0 && (op == KG_OP_MUL || op == KG_OP_AND))
        return y;
    if (y->imm == 0 && (op == KG_OP_ADD || op == KG_OP_SUB || op == KG_OP_OR || op == KG_OP_XOR ||
                        op == KG_OP_UMAX || shifts))
        return x;
    if (y->imm == 1 && (op == KG_OP_MUL || op == KG_OP_SDIV || op == KG_OP_UDIV))
        return x;
    if (kg_is_int(y, -1) && (op == KG_OP_AND || op == KG_OP_OR))
        return op == KG_OP_AND ? x : y;
    if (op == KG_OP_ADD && x->op == KG_OP_SELECT &&
        (kg_is_const(kg_arg(x, 1)) || kg_is_const(kg_arg(x, 2))) && x->type == KG_I64)
        return add_to_choice(module, inst, x, y);
    if (op == KG_OP_SUB && y->imm != (kg_type_mask(y->type) >> 1) + 1)
        return rewrite_int(module, inst, KG_OP_ADD, x, 0 - y->imm);
    if (op == KG_OP_SHL && y->imm + 1 < kg_type_bits(y->type) && y->imm < 63)
        return rewrite_int(module, inst, KG_OP_MUL, x, UINT64_C(1) << y->imm);
    if (op == KG_OP_UDIV && is_power_of_two(y->imm))
        return rewrite_int(module, inst, KG_OP_LSHR, x, (uint64_t)__builtin_ctzll(y->imm));
    if (op == KG_OP_UREM && is_power_of_two(y->imm))
        return rewrite_int(module, inst, KG_OP_AND, x, y->imm - 1);
    return merge_constants(module, inst);
}

static kg_value *only_value(kg_module *module, const kg_value *inst)
{
    kg_range range = kg_value_range(module, inst);
    return range.low == range.high ? kg_int(module, inst->type, range.low) : NULL;
}

static kg_value *fold_by_range(kg_module *module, kg_value *inst, kg_value *x, kg_value *y)
{
    kg_op op = inst->op;
    if (op == KG_OP_ADD || op == KG_OP_SUB || op == KG_OP_MUL || inst->type == KG_BOOL)
        return NULL;
    kg_range a = kg_value_range(module, x), b = kg_value_range(module, y);
    bool natural = a.low >= 0 && b.low >= 0;
    if (natural && (op == KG_OP_SDIV || op == KG_OP_SREM || op == KG_OP_ASHR))
        return rewrite(inst,
                       op == KG_OP_SDIV   ? KG_OP_UDIV
                       : op == KG_OP_SREM ? KG_OP_UREM
                                          : KG_OP_LSHR,
                       x, y);
    if (natural && op == KG_OP_UREM && a.high < b.low)
        return x;
    if (natural && op == KG_OP_AND && kg_is_const(y) && is_power_of_two(y->imm + 1) &&
        a.high <= b.low)
        return x;
    bool is_min = op == KG_OP_SMIN || (natural && op == KG_OP_UMIN);
    bool is_max = op == KG_OP_SMAX || (natural && op == KG_OP_UMAX);
    if ((is_min || is_max) && (a.high <= b.low || b.high <= a.low))
        return (a.high <= b.low) == is_min ? x : y;
    return only_value(module, inst);
}

/* `x < c || x != x`, or the same with `c < x`, where c is a number: one comparison can tell. */
static bool is_beyond_or_nan(const kg_value *order, const kg_value *nan)
{
    if (order->op != KG_OP_FLT || nan->op != KG_OP_FNE || kg_arg(nan, 0) != kg_arg(nan, 1))
        return false;
    size_t side = kg_arg(order, 1) == kg_arg(nan, 0);
    const kg_value *bound = kg_arg(order, !side);
    return kg_arg(order, side) == kg_arg(nan, 0) && kg_is_const(bound) &&
           !isnan(kg_const_float(bound));
}

static kg_value *build_opposite_order(kg_module *module, kg_value *before, const kg_value *order)
{
    kg_builder b = kg_builder_before(module, before);
    return kg_build2(&b, KG_OP_FLE, kg_arg(order, 1), kg_arg(order, 0));
}

static kg_value *fold_integer(kg_module *module, kg_value *inst)
{
    if (inst->args.count != 2)
        return inst->args.count == 3 ? only_value(module, inst) : NULL;
    kg_op op = inst->op;
    kg_value *x = kg_arg(inst, 0), *y = kg_arg(inst, 1);
    if (x == y && (op == KG_OP_SUB || op == KG_OP_XOR))
        return kg_zero(module, inst->type);
    if (x == y && (op == KG_OP_AND || op == KG_OP_OR || (op >= KG_OP_SMIN && op <= KG_OP_UMAX)))
        return x;
    if ((op == KG_OP_AND || op == KG_OP_OR) && (kg_negated(x) == y || kg_negated(y) == x))
        return kg_int(module, KG_BOOL, op == KG_OP_OR);
    if (op == KG_OP_OR && is_beyond_or_nan(x, y))
        return rewrite_int(module, inst, KG_OP_XOR, build_opposite_order(module, inst, x), 1);
    if (op == KG_OP_SUB && x->op == KG_OP_ADD && (kg_arg(x, 0) == y || kg_arg(x, 1) == y))
        return kg_arg(x, kg_arg(x, 0) == y);
    kg_value *folded = kg_is_const(y) ? fold_with_constant(module, inst, x, y) : NULL;
    return folded ? folded : fold_by_range(module, inst, x, y);
}

/* A test of a flag that has been widened, or chosen between two constants, is that flag. */
static kg_value *fold_flag_test(kg_module *module, kg_value *inst, kg_value *x, kg_value *y)
{
    kg_value *flag = x, *yes = kg_int(module, x->type, 1), *no = kg_zero(module, x->type);
    if (x->op == KG_OP_SELECT) {
        flag = kg_arg(x, 0);
        yes = kg_arg(x, 1);
        no = kg_arg(x, 2);
    } else if (x->op == KG_OP_ZEXT) {
        flag = kg_arg(x, 0);
    }
    if (flag->type != KG_BOOL)
        return NULL;
    yes = kg_fold_constants(module, inst, (kg_value *[]){yes, y});
    no = kg_fold_constants(module, inst, (kg_value *[]){no, y});
    if (!yes || !no)
        return NULL;
    return yes == no ? yes : yes->imm ? flag : rewrite_int(module, inst, KG_OP_XOR, flag, 1);
}

static bool is_shifted(const kg_value *value, const kg_value *base)
{
    return (value->op == KG_OP_ADD || value->op == KG_OP_SUB) && kg_arg(value, 0) == base &&
           kg_is_const(kg_arg(value, 1)) && !kg_is_int(kg_arg(value, 1), 0);
}

/* `(c ? y + 4 : y) != y`, as in a shuffle's source lane, is `c`. */
static kg_value *fold_shift_test(kg_module *module, kg_value *inst, kg_value *x, const kg_value *y)
{
    if ((inst->op != KG_OP_EQ && inst->op != KG_OP_NE) || x->op != KG_OP_SELECT ||
        kg_arg(x, 2) != y || !is_shifted(kg_arg(x, 1), y))
        return NULL;
    return inst->op == KG_OP_NE ? kg_arg(x, 0)
                                : rewrite_int(module, inst, KG_OP_XOR, kg_arg(x, 0), 1);
}

static kg_value *fold_comparison(kg_module *module, kg_value *inst)
{
    kg_op op = inst->op;
    kg_value *x = kg_arg(inst, 0), *y = kg_arg(inst, 1);
    bool holds_if_equal = op == KG_OP_EQ || op == KG_OP_SLE || op == KG_OP_ULE;
    if (x == y)
        return kg_int(module, KG_BOOL, holds_if_equal);
    kg_value *folded =
        kg_is_const(y) ? fold_flag_test(module, inst, x, y) : fold_shift_test(module, inst, x, y);
    if (folded)
        return folded;

    kg_range a = kg_value_range(module, x), b = kg_value_range(module, y);
    if (op == KG_OP_EQ || op == KG_OP_NE)
        return a.high < b.low || b.high < a.low ? kg_int(module, KG_BOOL, op == KG_OP_NE) : NULL;
    if ((op == KG_OP_ULT || op == KG_OP_ULE) && (a.low < 0 || b.low < 0))
        return NULL;
    if (holds_if_equal ? a.high <= b.low : a.high < b.low)
        return kg_int(module, KG_BOOL, 1);
    return (holds_if_equal ? a.low > b.high : a.low >= b.high) ? kg_int(module, KG_BOOL, 0) : NULL;
}

/* `x < y ? x : y` and the like. */
static kg_value *fold_to_extremum(kg_value *inst, const kg_value *test, kg_value *x, kg_value *y)
{
    if (test->op < KG_OP_SLT || test->op > KG_OP_ULE)
        return NULL;
    bool is_signed = test->op <= KG_OP_SLE;
    if (kg_arg(test, 0) == x && kg_arg(test, 1) == y)
        return rewrite(inst, is_signed ? KG_OP_SMIN : KG_OP_UMIN, x, y);
    if (kg_arg(test, 0) == y && kg_arg(test, 1) == x)
        return rewrite(inst, is_signed ? KG_OP_SMAX : KG_OP_UMAX, x, y);
    return NULL;
}

/* A select between the result of an `if` on the same test and an earlier value is another result.
 */
static kg_value *fold_into_branch(kg_module *module, const kg_value *select, int arm)
{
    const kg_value *result = kg_arg(select, 1 + (size_t)arm);
    kg_value *branch = result->op == KG_OP_RESULT ? result->owner : NULL;
    kg_value *other = kg_arg(select, 2 - (size_t)arm);
    if (!branch || branch->op != KG_OP_IF || kg_arg(branch, 0) != kg_arg(select, 0) ||
        branch->regions[!arm]->yields.items[result->imm]->op != KG_OP_UNDEF ||
        !(kg_class(other) == KG_CLASS_LEAF ||
          (other->op == KG_OP_PARAM && kg_is_inside(branch, other->owner))))
        return NULL;
    kg_value *own = branch->regions[arm]->yields.items[result->imm];
    if (kg_defining_region(kg_resolve(own)) != branch->regions[arm])
        return NULL;
    kg_value *joined = kg_if_add_result(module, branch, arm ? other : own, arm ? own : other);
    joined->name = result->name;
    return joined;
}

static kg_value *fold_select(kg_module *module, kg_value *inst)
{
    kg_value *test = kg_arg(inst, 0), *x = kg_arg(inst, 1), *y = kg_arg(inst, 2);
    if (kg_is_const(test))
        return test->imm ? x : y;
    if (x == y || y->op == KG_OP_UNDEF || x->op == KG_OP_UNDEF)
        return x->op == KG_OP_UNDEF ? y : x;
    if (kg_negated(test)) {
        inst->args.items[0] = kg_negated(test);
        inst->args.items[1] = y;
        inst->args.items[2] = x;
        return inst;
    }
    for (size_t i = 1; i <= 2; i++) {
        if (kg_arg(inst, i)->op == KG_OP_SELECT && kg_arg(kg_arg(inst, i), 0) == test) {
            inst->args.items[i] = kg_arg(kg_arg(inst, i), i);
            return inst;
        }
    }
    kg_value *result = fold_into_branch(module, inst, 0);
    if (result || (result = fold_into_branch(module, inst, 1)))
        return result;
    if (x == test || y == test)
        return rewrite(inst, y == test ? KG_OP_AND : KG_OP_OR, x, y);
    if (inst->type != KG_BOOL)
        return fold_to_extremum(inst, test, x, y);
    if (kg_is_int(y, 0))
        return rewrite(inst, KG_OP_AND, test, x);
    if (kg_is_int(x, 1))
        return rewrite(inst, KG_OP_OR, test, y);
    if (!kg_is_const(x) && !kg_is_const(y))
        return NULL;
    kg_builder b = kg_builder_before(module, inst);
    kg_value *opposite = kg_build_not(&b, test);
    return kg_is_const(x) ? rewrite(inst, KG_OP_AND, opposite, y)
                          : rewrite(inst, KG_OP_OR, opposite, x);
}

static kg_value *fold_conversion(kg_value *inst)
{
    kg_value *inner = kg_arg(inst, 0);
    if (inner->type == inst->type)
        return inner;
    if (kg_class(inner) != KG_CLASS_CONVERT)
        return NULL;
    kg_op op = inst->op;
    kg_value *source = kg_arg(inner, 0);
    bool widened = inner->op == KG_OP_SEXT || inner->op == KG_OP_ZEXT;
    if (op == KG_OP_TRUNC && widened)
        return rewrite(inst, kg_type_bits(inst->type) > kg_type_bits(source->type) ? inner->op : op,
                       source, NULL);
    if ((op == KG_OP_SEXT && widened) || (op == inner->op && op != KG_OP_FCONVERT))
        return rewrite(inst, inner->op, source, NULL);
    if (op == KG_OP_FCONVERT && inner->op == op && source->type == inst->type &&
        kg_type_size(inner->type) > kg_type_size(source->type))
        return source;
    return NULL;
}

/* The derivative of a square adds one product twice. Doubling its first factor is cheaper, since a
 * sum of squares shares that. */
static kg_value *fold_sum(kg_module *module, kg_value *inst, kg_value *x, kg_value *y)
{
    if (kg_is_float(y, 0))
        return x;
    bool has_rest = x->op == KG_OP_FADD && x->flags & KG_ANY_ORDER && kg_arg(x, 1) == y;
    if (y->op != KG_OP_MULZ || y->flags & KG_EXACT || (x != y && !has_rest))
        return NULL;
    kg_builder b = kg_builder_before(module, inst);
    kg_value *twice =
        kg_build2(&b, KG_OP_MULZ, kg_build2_float(&b, KG_OP_FMUL, kg_arg(y, 0), 2), kg_arg(y, 1));
    return x == y ? twice : rewrite(inst, KG_OP_FADD, kg_arg(x, 0), twice);
}

static kg_value *fold_float(kg_module *module, kg_value *inst)
{
    kg_value *x = kg_arg(inst, 0), *y = kg_arg(inst, inst->args.count > 1);
    switch (inst->op) {
    case KG_OP_FNEG: return x->op == KG_OP_FNEG ? kg_arg(x, 0) : NULL;
    case KG_OP_MULZ:
        if (kg_is_float(y, 0))
            return kg_zero(module, inst->type);
        return kg_is_const(y) && isfinite(kg_const_float(y)) ? rewrite(inst, KG_OP_FMUL, x, y)
                                                             : NULL;
    case KG_OP_FMUL:
    case KG_OP_FDIV:
        return kg_is_float(y, 1)    ? x
               : kg_is_float(y, -1) ? rewrite(inst, KG_OP_FNEG, x, NULL)
                                    : NULL;
    case KG_OP_FMA:
        if (kg_is_float(y, 1))
            return rewrite(inst, KG_OP_FADD, x, kg_arg(inst, 2));
        return kg_is_float(y, -1) ? rewrite(inst, KG_OP_FSUB, kg_arg(inst, 2), x) : NULL;
    case KG_OP_FADD: return inst->flags & KG_ANY_ORDER ? fold_sum(module, inst, x, y) : NULL;
    default: return NULL;
    }
}

kg_value *kg_fold(kg_module *module, kg_value *inst)
{
    kg_value *constant = kg_fold_constants(module, inst, inst->args.items);
    if (constant)
        return constant;
    if (commutes(inst->op) && kg_is_const(kg_arg(inst, 0)) && !kg_is_const(kg_arg(inst, 1))) {
        kg_value *first = kg_arg(inst, 0);
        inst->args.items[0] = kg_arg(inst, 1);
        inst->args.items[1] = first;
        return inst;
    }
    switch (kg_class(inst)) {
    case KG_CLASS_INTEGER: return fold_integer(module, inst);
    case KG_CLASS_COMPARE: return fold_comparison(module, inst);
    case KG_CLASS_SELECT: return fold_select(module, inst);
    case KG_CLASS_CONVERT: return fold_conversion(inst);
    case KG_CLASS_FLOAT: return fold_float(module, inst);
    default: return NULL;
    }
}
