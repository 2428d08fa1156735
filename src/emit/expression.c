/* Prints instructions as expressions.
 *
 * An integer expression has the signed or the unsigned type of its width, whichever needs no cast;
 * one of 8 or 16 bits may be an int within that type's range. Arithmetic that may wrap is unsigned.
 */
#include "analysis/range.h"
#include "emit/printer.h"

#include <assert.h>
#include <string.h>

/* By dialect, then float or double. */
static const char *const maths_spellings[KG_OP_COUNT][2][2] = {
#define KG_MATH(id, name, operands, c_float, c_double, cuda_float, cuda_double)                    \
    [KG_OP_##id] = {{c_float, c_double}, {cuda_float, cuda_double}},
#include "ir/math_ops.def"
#undef KG_MATH
};

static const struct {
    const char *text;
    kg_binding binding;
} operators[KG_OP_COUNT] = {
    [KG_OP_ADD] = {"+", KG_BINDS_SUM},         [KG_OP_SUB] = {"-", KG_BINDS_SUM},
    [KG_OP_MUL] = {"*", KG_BINDS_PRODUCT},     [KG_OP_SDIV] = {"/", KG_BINDS_PRODUCT},
    [KG_OP_UDIV] = {"/", KG_BINDS_PRODUCT},    [KG_OP_SREM] = {"%", KG_BINDS_PRODUCT},
    [KG_OP_UREM] = {"%", KG_BINDS_PRODUCT},    [KG_OP_AND] = {"&", KG_BINDS_BITS},
    [KG_OP_OR] = {"|", KG_BINDS_BITS},         [KG_OP_XOR] = {"^", KG_BINDS_BITS},
    [KG_OP_SHL] = {"<<", KG_BINDS_BITS},       [KG_OP_LSHR] = {">>", KG_BINDS_BITS},
    [KG_OP_ASHR] = {">>", KG_BINDS_BITS},      [KG_OP_EQ] = {"==", KG_BINDS_COMPARISON},
    [KG_OP_NE] = {"!=", KG_BINDS_COMPARISON},  [KG_OP_SLT] = {"<", KG_BINDS_COMPARISON},
    [KG_OP_SLE] = {"<=", KG_BINDS_COMPARISON}, [KG_OP_ULT] = {"<", KG_BINDS_COMPARISON},
    [KG_OP_ULE] = {"<=", KG_BINDS_COMPARISON}, [KG_OP_FEQ] = {"==", KG_BINDS_COMPARISON},
    [KG_OP_FNE] = {"!=", KG_BINDS_COMPARISON}, [KG_OP_FLT] = {"<", KG_BINDS_COMPARISON},
    [KG_OP_FLE] = {"<=", KG_BINDS_COMPARISON}, [KG_OP_FADD] = {"+", KG_BINDS_SUM},
    [KG_OP_FSUB] = {"-", KG_BINDS_SUM},        [KG_OP_FMUL] = {"*", KG_BINDS_PRODUCT},
    [KG_OP_FDIV] = {"/", KG_BINDS_PRODUCT},
};

/* ---- Forms of expression ---- */

static kg_expression atom(const char *text, bool is_unsigned)
{
    return (kg_expression){text, KG_BINDS_ATOM, is_unsigned, NULL, NULL};
}

static kg_expression prefixed(const kg_printer *p, const char *prefix, kg_expression x)
{
    kg_binding binding = *prefix == *x.text && *prefix == '-' ? KG_BINDS_ATOM : KG_BINDS_PREFIX;
    const char *text = kg_format(p->arena, "%s%s", prefix, kg_enclose(p, x, binding));
    return (kg_expression){text, KG_BINDS_PREFIX, x.is_unsigned, NULL, NULL};
}

static kg_expression cast(const kg_printer *p, kg_type type, bool is_unsigned, kg_expression x)
{
    x.is_unsigned = is_unsigned && kg_type_is_integer(type);
    return prefixed(p, kg_format(p->arena, "(%s)", kg_spell_type(p, type, is_unsigned)), x);
}

/* Mixed bitwise or logical operators get the parentheses that compilers ask for. */
static kg_expression binary(const kg_printer *p, kg_expression x, const char *symbol,
                            kg_binding binding, kg_expression y)
{
    kg_binding right = binding == KG_BINDS_BITS    ? KG_BINDS_PREFIX
                       : binding == KG_BINDS_LOGIC ? KG_BINDS_COMPARISON
                                                   : binding + 1;
    kg_binding left = binding >= KG_BINDS_SUM ? binding : right;
    if (binding < KG_BINDS_COMPARISON && x.symbol && strcmp(x.symbol, symbol) == 0)
        left = binding;
    if (*x.text == '!' && binding > KG_BINDS_LOGIC)
        left = KG_BINDS_ATOM;
    const char *tail = kg_enclose(p, y, right);
    const char *text = kg_format(p->arena, "%s %s %s", kg_enclose(p, x, left), symbol, tail);
    return (kg_expression){text, binding, x.is_unsigned || y.is_unsigned, symbol,
                           text + strlen(text) - strlen(tail)};
}

static kg_expression infix(const kg_printer *p, kg_op op, kg_expression x, kg_expression y)
{
    return binary(p, x, operators[op].text, operators[op].binding, y);
}

static kg_expression call(kg_printer *p, const char *name, kg_type type, kg_type operand_type,
                          const char *arguments)
{
    const kg_routine *routine = kg_find_routine(p->language, name, type, operand_type);
    assert(routine && "the function is not lowered for this dialect");
    const char *callee = kg_use_routine(p, routine, type, operand_type);
    kg_expression result = atom(kg_format(p->arena, "%s(%s)", callee, arguments),
                                routine->is_unsigned && kg_type_is_integer(type));
    result.binding = *callee == '(' ? KG_BINDS_PREFIX : KG_BINDS_ATOM;
    return result;
}

/* The operands from `first` on, with commas between. */
static const char *list_operands(kg_printer *p, const kg_value *inst, size_t first,
                                 bool is_unsigned)
{
    const char *list = "";
    for (size_t i = first; i < inst->args.count; i++)
        list = kg_format(p->arena, "%s%s%s", list, i > first ? ", " : "",
                         kg_spell_as(p, kg_arg(inst, i), is_unsigned).text);
    return list;
}

static kg_expression call_routine(kg_printer *p, const kg_value *inst)
{
    const char *name = kg_routine_name(p->arena, inst);
    kg_type operand_type = inst->args.count && !inst->buffer ? kg_arg(inst, 0)->type : KG_VOID;
    const kg_routine *routine = kg_find_routine(p->language, name, inst->type, operand_type);
    bool is_unsigned = routine && routine->is_unsigned;
    const char *arguments = list_operands(p, inst, 0, is_unsigned);
    if (inst->buffer)
        arguments = kg_format(p->arena, "%s, %s", p->buffers[inst->buffer->id].name, arguments);
    return call(p, name, inst->type, operand_type, arguments);
}

static kg_expression call_atomic(kg_printer *p, const kg_value *inst)
{
    if (inst->op == KG_OP_ATOMIC && p->buffers[inst->buffer->id].takes_locks)
        return atom(kg_spell_locked_update(p, inst), false);
    const kg_routine *routine = kg_find_atomic(p->language, p->arena, inst, inst->type);
    assert(routine && "the atomic is not lowered for this dialect");
    const char *operands = list_operands(p, inst, 1, routine->is_unsigned);
    const char *cell = kg_spell_address(p, inst, routine->is_unsigned);
    const char *callee = kg_use_atomic(p, routine, inst->type, inst->buffer->space);
    return atom(kg_format(p->arena, "%s(%s, %s)", callee, cell, operands), routine->is_unsigned);
}

/* ---- Operands ---- */

static kg_expression spell_leaf(kg_printer *p, const kg_value *leaf)
{
    const kg_language *language = p->language;
    bool is_unsigned = language->indices_are_unsigned;
    switch (leaf->op) {
    case KG_OP_CONST: return kg_spell_constant(p, leaf->type, leaf->imm, false);
    case KG_OP_THREAD_INDEX: return atom(language->thread_indices[leaf->imm], is_unsigned);
    case KG_OP_BLOCK_INDEX: return atom(language->block_indices[leaf->imm], is_unsigned);
    case KG_OP_GRID_SIZE: return atom(language->grid_sizes[leaf->imm], is_unsigned);
    case KG_OP_BLOCK_SIZE:
        if (kg_serves_any_launch(p->module))
            return atom(language->block_sizes[leaf->imm], is_unsigned);
        return kg_spell_constant(p, KG_I32, p->module->block[leaf->imm], false);
    case KG_OP_LANE: return atom("kg_lane", false);
    case KG_OP_SLOT: return atom(language->slot, is_unsigned);
    case KG_OP_ADDRESS:
        return cast(p, KG_I64, false, atom(p->buffers[leaf->buffer->id].name, false));
    default: return kg_spell_constant(p, leaf->type, 0, false);
    }
}

kg_expression kg_spell_operand(kg_printer *p, const kg_value *value)
{
    const kg_value_notes *notes = kg_notes(p, value);
    if (notes->is_vector) {
        kg_expression lane = atom(kg_format(p->arena, "%s[kg_lane]", notes->name), false);
        return value->type == KG_BOOL ? infix(p, KG_OP_NE, lane, atom("0", false)) : lane;
    }
    if (notes->name)
        return atom(notes->name, notes->is_unsigned);
    return notes->is_inlined ? kg_spell_instruction(p, value) : spell_leaf(p, value);
}

static bool is_small_natural(const kg_value *value)
{
    return kg_is_const(value) && kg_type_is_integer(value->type) && kg_const_signed(value) >= 0 &&
           value->imm <= INT32_MAX;
}

/* Whether it is small and made of the thread's indices and the block's sizes, which are unsigned.
 */
static bool is_of_indices(const kg_printer *p, const kg_value *value)
{
    if (value->op == KG_OP_THREAD_INDEX || value->op == KG_OP_BLOCK_SIZE)
        return p->language->indices_are_unsigned && kg_favours_tidiness(p);
    if ((value->op != KG_OP_ADD && value->op != KG_OP_MUL) || kg_notes(p, value)->name)
        return false;
    const kg_value *y = kg_arg(value, 1);
    return is_of_indices(p, kg_arg(value, 0)) && (is_small_natural(y) || is_of_indices(p, y)) &&
           kg_value_range(p->module, value).high < INT32_MAX;
}

/* An operand as it is before a widening that C would make unasked. */
static const kg_value *before_widening(const kg_printer *p, const kg_value *value)
{
    bool widens = (value->op == KG_OP_SEXT || value->op == KG_OP_ZEXT) &&
                  kg_notes(p, value)->is_inlined && kg_arg(value, 0)->type == KG_I32;
    return widens ? kg_arg(value, 0) : value;
}

/* The operand of `widening`, in a type that C widens the same way. */
static kg_expression spell_narrow(kg_printer *p, const kg_value *widening)
{
    const kg_value *narrow = kg_arg(widening, 0);
    return is_of_indices(p, narrow) ? kg_spell_operand(p, narrow)
                                    : kg_spell_as(p, narrow, widening->op == KG_OP_ZEXT);
}

static kg_expression with_sign(kg_printer *p, const kg_value *value, kg_expression x,
                               bool is_unsigned)
{
    if (!kg_type_is_integer(value->type) || x.is_unsigned == is_unsigned)
        return x;
    if (before_widening(p, value) != value)
        return cast(p, value->type, is_unsigned, spell_narrow(p, value));
    return kg_is_const(value) ? kg_spell_constant(p, value->type, value->imm, is_unsigned)
                              : cast(p, value->type, is_unsigned, x);
}

kg_expression kg_spell_as(kg_printer *p, const kg_value *value, bool is_unsigned)
{
    return with_sign(p, value, kg_spell_operand(p, value), is_unsigned);
}

typedef enum sign_rule { SIGNED, UNSIGNED, SAME_SIGN } sign_rule;

typedef struct pair {
    kg_expression x, y;
} pair;

/* A small constant takes the type of the variable beside it, and needs no suffix. */
static kg_expression beside(kg_printer *p, const kg_value *value, kg_expression x,
                            const kg_value *other, bool is_unsigned)
{
    if (!is_small_natural(value) || kg_is_const(other) || other->op == KG_OP_UNDEF)
        return with_sign(p, value, x, is_unsigned);
    return atom(kg_spell_constant(p, KG_I32, value->imm, false).text, is_unsigned);
}

static pair spell_pair(kg_printer *p, const kg_value *x, const kg_value *y, sign_rule rule)
{
    pair both = {kg_spell_operand(p, x), {0}};
    both.y = kg_spell_operand(p, y);
    bool is_unsigned =
        rule == SAME_SIGN ? both.x.is_unsigned || both.y.is_unsigned : rule == UNSIGNED;
    both.x = beside(p, x, both.x, y, is_unsigned);
    both.y = beside(p, y, both.y, x, is_unsigned);
    return both;
}

static kg_expression spell_binary(kg_printer *p, const kg_value *inst, sign_rule rule)
{
    pair both = spell_pair(p, kg_arg(inst, 0), kg_arg(inst, 1), rule);
    return infix(p, inst->op, both.x, both.y);
}

/* ---- Integers ---- */

static kg_expression narrowed(const kg_printer *p, const kg_value *inst, kg_expression x)
{
    return inst->type < KG_I32 ? cast(p, inst->type, x.is_unsigned, x) : x;
}

/* If one operand has the type that the arithmetic needs, C converts the other. */
static kg_expression spell_with_few_casts(kg_printer *p, const kg_value *inst, bool is_unsigned)
{
    kg_expression sides[2];
    size_t typed = before_widening(p, kg_arg(inst, 0)) != kg_arg(inst, 0) &&
                   before_widening(p, kg_arg(inst, 1)) == kg_arg(inst, 1);
    const kg_value *other = kg_arg(inst, !typed);
    sides[typed] = kg_spell_operand(p, kg_arg(inst, typed));
    bool is_narrow = before_widening(p, other) != other;
    sides[!typed] = is_narrow ? spell_narrow(p, other) : kg_spell_operand(p, other);
    if (!is_unsigned && !is_narrow)
        sides[!typed] = with_sign(p, other, sides[!typed], false);
    if (!is_unsigned || is_narrow || !sides[!typed].is_unsigned)
        sides[typed] = with_sign(p, kg_arg(inst, typed), sides[typed], is_unsigned);
    kg_expression result = infix(p, inst->op, sides[0], sides[1]);
    result.is_unsigned = is_unsigned;
    return result;
}

static bool may_wrap(const kg_printer *p, const kg_value *inst)
{
    if (inst->flags & KG_NO_WRAP)
        return false;
    /* The usual step back from a count is the one case worth knowing. */
    return inst->op != KG_OP_ADD || !kg_is_int(kg_arg(inst, 1), -1) ||
           kg_arg(inst, 0)->op != KG_OP_STRIPS ||
           kg_value_range(p->module, kg_arg(inst, 0)).low < 0;
}

static kg_expression spell_arithmetic(kg_printer *p, const kg_value *inst)
{
    const kg_value *x = kg_arg(inst, 0);
    const kg_value *y = kg_arg(inst, 1);
    bool is_unsigned = inst->type >= KG_I32 && (may_wrap(p, inst) || is_of_indices(p, inst));
    if (inst->op == KG_OP_SUB && kg_is_int(x, 0))
        return narrowed(p, inst, prefixed(p, "-", kg_spell_as(p, y, is_unsigned)));
    if (inst->op == KG_OP_ADD && kg_is_const(y) && !kg_is_const(x) && kg_const_signed(y) < 0 &&
        kg_const_signed(y) > INT32_MIN) {
        kg_expression size = kg_spell_constant(p, KG_I32, (uint64_t)-kg_const_signed(y), false);
        return narrowed(p, inst, infix(p, KG_OP_SUB, kg_spell_as(p, x, is_unsigned), size));
    }
    if (inst->type < KG_I32 || kg_is_const(x) || kg_is_const(y) || x->op == KG_OP_UNDEF ||
        y->op == KG_OP_UNDEF)
        return narrowed(p, inst, spell_binary(p, inst, is_unsigned ? UNSIGNED : SIGNED));
    return spell_with_few_casts(p, inst, is_unsigned);
}

static kg_expression spell_division(kg_printer *p, const kg_value *inst, sign_rule rule)
{
    kg_range divisor = kg_value_range(p->module, kg_arg(inst, 1));
    bool is_safe = p->language->division_traps || inst->type < KG_I32
                       ? divisor.low > 0 || divisor.high < -1
                       : !kg_is_int(kg_arg(inst, 1), 0) && !kg_is_int(kg_arg(inst, 1), -1);
    return is_safe ? spell_binary(p, inst, rule) : call_routine(p, inst);
}

static kg_expression spell_shift(kg_printer *p, const kg_value *inst)
{
    const kg_value *count = kg_arg(inst, 1);
    kg_range range = kg_value_range(p->module, count);
    if (range.low < 0 || range.high >= kg_type_bits(inst->type))
        return call_routine(p, inst);
    if (inst->op == KG_OP_SHL && inst->flags & KG_NO_WRAP && inst->type >= KG_I32 &&
        kg_is_const(count) && count->imm < 31) {
        kg_expression factor = kg_spell_constant(p, KG_I32, UINT64_C(1) << count->imm, false);
        return infix(p, KG_OP_MUL, kg_spell_as(p, kg_arg(inst, 0), false), factor);
    }
    kg_expression x = kg_spell_as(p, kg_arg(inst, 0), inst->op != KG_OP_ASHR);
    kg_expression shifted =
        infix(p, inst->op, x,
              kg_is_const(count) ? kg_spell_constant(p, KG_I32, count->imm, false)
                                 : kg_spell_operand(p, count));
    shifted.is_unsigned = x.is_unsigned;
    return inst->op == KG_OP_SHL ? narrowed(p, inst, shifted) : shifted;
}

static kg_expression spell_logic(kg_printer *p, const kg_value *inst)
{
    if (inst->op == KG_OP_XOR && kg_is_int(kg_arg(inst, 1), 1))
        return kg_spell_opposite(p, kg_arg(inst, 0));
    pair both = spell_pair(p, kg_arg(inst, 0), kg_arg(inst, 1), SIGNED);
    if (inst->op == KG_OP_XOR)
        return infix(p, KG_OP_NE, both.x, both.y);
    if (p->language->avoids_branches)
        return infix(p, inst->op, both.x, both.y);
    return binary(p, both.x, inst->op == KG_OP_AND ? "&&" : "||", KG_BINDS_LOGIC, both.y);
}

static kg_expression spell_bitwise(kg_printer *p, const kg_value *inst)
{
    if (inst->type == KG_BOOL)
        return spell_logic(p, inst);
    if (inst->op == KG_OP_XOR && kg_is_int(kg_arg(inst, 1), -1))
        return narrowed(p, inst, prefixed(p, "~", kg_spell_operand(p, kg_arg(inst, 0))));
    return spell_binary(p, inst, SAME_SIGN);
}

/* A constant goes to the right. */
static kg_expression compare(kg_printer *p, const kg_value *inst, bool is_opposite)
{
    /* By whether it is strict, whether it is opposite, and whether its operands are swapped. */
    static const char *const orders[2][2][2] = {{{"<=", ">="}, {">", "<"}},
                                                {{"<", ">"}, {">=", "<="}}};
    bool is_unsigned = inst->op == KG_OP_ULT || inst->op == KG_OP_ULE;
    bool swaps =
        kg_is_const(kg_arg(inst, 0)) || (is_opposite && kg_arg(inst, 0)->op == KG_OP_SCALAR);
    sign_rule rule = inst->op <= KG_OP_NE ? SAME_SIGN : is_unsigned ? UNSIGNED : SIGNED;
    pair both = spell_pair(p, kg_arg(inst, swaps), kg_arg(inst, !swaps), rule);
    bool is_strict = inst->op == KG_OP_SLT || inst->op == KG_OP_ULT;
    const char *symbol = rule != SAME_SIGN ? orders[is_strict][is_opposite][swaps]
                         : (inst->op == KG_OP_EQ) != is_opposite ? "=="
                                                                 : "!=";
    kg_expression compared = binary(p, both.x, symbol, KG_BINDS_COMPARISON, both.y);
    compared.is_unsigned = false;
    return compared;
}

kg_expression kg_spell_opposite(kg_printer *p, const kg_value *condition)
{
    if (kg_notes(p, condition)->is_inlined && kg_class(condition) == KG_CLASS_COMPARE)
        return compare(p, condition, true);
    return prefixed(p, "!", kg_spell_operand(p, condition));
}

static kg_expression spell_sum(kg_printer *p, const kg_value *sum)
{
    const kg_value *y = kg_arg(sum, 1);
    if (y->op != KG_OP_FNEG || !kg_notes(p, y)->is_inlined)
        return spell_binary(p, sum, SIGNED);
    pair both = spell_pair(p, kg_arg(sum, 0), kg_arg(y, 0), SIGNED);
    return infix(p, KG_OP_FSUB, both.x, both.y);
}

static kg_expression spell_select(kg_printer *p, const kg_value *inst)
{
    kg_expression test = kg_spell_operand(p, kg_arg(inst, 0));
    const char *condition =
        kg_enclose(p, test, test.binding == KG_BINDS_BITS ? KG_BINDS_ATOM : KG_BINDS_LOGIC);
    pair arms = spell_pair(p, kg_arg(inst, 1), kg_arg(inst, 2), SAME_SIGN);
    const char *text = kg_format(p->arena, "%s ? %s : %s", condition,
                                 kg_enclose(p, arms.x, KG_BINDS_LOGIC), arms.y.text);
    return (kg_expression){text, KG_BINDS_CHOICE, arms.x.is_unsigned, NULL, NULL};
}

/* ---- Conversions ---- */

/* A double is rounded to odd on its way to a half, so that it is rounded only once in effect. */
static kg_expression convert_float(kg_printer *p, kg_type to, kg_type from, kg_expression x)
{
    if (from == to)
        return x;
    if (kg_type_is_short_float(from))
        return convert_float(p, to, KG_F32, call(p, "fconvert", KG_F32, from, x.text));
    if (!kg_type_is_short_float(to))
        return cast(p, to, false, x);
    if (from == KG_F64)
        x = call(p, "round_to_odd", KG_F32, KG_F64, x.text);
    return call(p, "fconvert", to, KG_F32, x.text);
}

static kg_expression spell_widening(kg_printer *p, kg_type type, const kg_value *operand,
                                    bool is_signed)
{
    kg_expression narrow = is_of_indices(p, operand) ? kg_spell_operand(p, operand)
                                                     : kg_spell_as(p, operand, !is_signed);
    kg_expression wide = cast(p, type, false, narrow);
    return is_signed && operand->type == KG_BOOL ? prefixed(p, "-", wide) : wide;
}

static kg_expression spell_conversion(kg_printer *p, const kg_value *inst)
{
    const kg_value *operand = kg_arg(inst, 0);
    kg_type to = inst->type;
    switch (inst->op) {
    case KG_OP_SEXT:
    case KG_OP_ZEXT: return spell_widening(p, to, operand, inst->op == KG_OP_SEXT);
    case KG_OP_TRUNC: {
        kg_expression x = kg_spell_operand(p, operand);
        return cast(p, to, false, to == KG_BOOL ? infix(p, KG_OP_AND, x, atom("1", false)) : x);
    }
    case KG_OP_FCONVERT: return convert_float(p, to, operand->type, kg_spell_operand(p, operand));
    case KG_OP_SINT_TO_FLOAT:
    case KG_OP_UINT_TO_FLOAT: {
        kg_type wide = !kg_type_is_short_float(to) ? to
                       : p->target->lacks_doubles  ? KG_F32
                                                   : KG_F64;
        bool is_signed = inst->op == KG_OP_SINT_TO_FLOAT;
        kg_expression x = is_signed && operand->type == KG_BOOL
                              ? cast(p, wide, false, spell_widening(p, KG_I32, operand, true))
                              : spell_widening(p, wide, operand, is_signed);
        return convert_float(p, to, wide, x);
    }
    case KG_OP_BITCAST:
        return kg_type_size(to) == 2 ? cast(p, to, false, kg_spell_operand(p, operand))
                                     : call_routine(p, inst);
    default: {
        kg_type wide = kg_type_is_short_float(operand->type) ? KG_F32 : operand->type;
        kg_expression x = convert_float(p, wide, operand->type, kg_spell_operand(p, operand));
        return to == KG_BOOL ? infix(p, KG_OP_FLE, atom("1", false), x)
                             : call(p, kg_ops[inst->op].name, to, wide, x.text);
    }
    }
}

/* ---- The rest ---- */

/* On NVIDIA's OpenCL these are the instructions that CUDA uses. Elsewhere their error is unknown.
 */
static const char *const native_spellings[KG_OP_COUNT] = {
    [KG_OP_FMIN] = "fmin",
    [KG_OP_FMAX] = "fmax",
    [KG_OP_FAST_EXP] = "native_exp",
    [KG_OP_FAST_EXP10] = "native_exp10",
    [KG_OP_FAST_LOG] = "native_log",
    [KG_OP_FAST_LOG2] = "native_log2",
    [KG_OP_FAST_LOG10] = "native_log10",
    [KG_OP_FAST_SIN] = "native_sin",
    [KG_OP_FAST_COS] = "native_cos",
    [KG_OP_FAST_DIVIDE] = "native_divide",
    [KG_OP_FAST_RECIPROCAL] = "native_recip",
};

static const char *use_maths(kg_printer *p, const kg_value *inst)
{
    bool is_float = inst->type == KG_F32;
    if (!kg_is_portable(p->dialect)) {
        const char *spelling = maths_spellings[inst->op][p->dialect][!is_float];
        kg_emit_math_helper(&p->definitions, p->dialect, spelling, p->maths_defined);
        return spelling;
    }
    if (is_float && p->target->architecture && native_spellings[inst->op])
        return native_spellings[inst->op];
    const char *spelling = is_float && inst->op == KG_OP_ROUNDED_RSQRT
                               ? "kg_rounded_rsqrt"
                               : maths_spellings[inst->op][KG_DIALECT_C][true];
    return kg_use_portable_math(&p->definitions, p->target, spelling, is_float, p->maths_defined);
}

static kg_expression spell_maths(kg_printer *p, const kg_value *inst)
{
    const char *spelling = use_maths(p, inst);
    return atom(kg_format(p->arena, "%s(%s)", spelling, list_operands(p, inst, 0, false)), false);
}

/* With neither a mask nor a width. */
static kg_expression spell_whole_warp_op(kg_printer *p, const kg_value *inst)
{
    const char *arguments = inst->args.count > 1 ? kg_spell_as(p, kg_arg(inst, 0), false).text : "";
    if (kg_op_is_shuffle(inst->op))
        arguments =
            kg_format(p->arena, "%s, %s", arguments, kg_spell_as(p, kg_arg(inst, 1), false).text);
    return call(p, kg_ops[inst->op].name, inst->type, KG_VOID, arguments);
}

/* The mask comes first, and a full width goes without saying. */
static kg_expression spell_warp_op(kg_printer *p, const kg_value *inst)
{
    size_t count = inst->args.count - 1;
    const char *arguments = kg_spell_lanes(p, kg_arg(inst, count));
    bool is_whole = !kg_serves_any_launch(p->module) && kg_is_int(kg_arg(inst, count), -1);
    if (kg_op_is_shuffle(inst->op) && kg_is_int(kg_arg(inst, 2), KG_WARP_THREADS))
        count--;
    for (size_t i = 0; i < count; i++)
        arguments =
            kg_format(p->arena, "%s, %s", arguments, kg_spell_as(p, kg_arg(inst, i), false).text);
    if (kg_op_is_shuffle(inst->op) && !is_whole)
        return atom(kg_format(p->arena, "%s(%s)", kg_use_padded_shuffle(p, inst), arguments),
                    false);
    return call(p, kg_ops[inst->op].name, inst->type, KG_VOID, arguments);
}

kg_expression kg_spell_instruction(kg_printer *p, const kg_value *inst)
{
    if (kg_notes(p, inst)->is_pinned)
        return call_routine(p, inst);
    switch (inst->op) {
    case KG_OP_ADD:
    case KG_OP_SUB:
    case KG_OP_MUL: return spell_arithmetic(p, inst);
    case KG_OP_SDIV:
    case KG_OP_SREM: return spell_division(p, inst, SIGNED);
    case KG_OP_UDIV:
    case KG_OP_UREM: return spell_division(p, inst, UNSIGNED);
    case KG_OP_AND:
    case KG_OP_OR:
    case KG_OP_XOR: return spell_bitwise(p, inst);
    case KG_OP_SHL:
    case KG_OP_LSHR:
    case KG_OP_ASHR: return spell_shift(p, inst);
    case KG_OP_FNEG: return prefixed(p, "-", kg_spell_operand(p, kg_arg(inst, 0)));
    case KG_OP_STRIPS:
        if (kg_is_int(kg_arg(inst, 0), 0) && kg_is_int(kg_arg(inst, 2), 1))
            return call(p, "smax", inst->type, inst->type,
                        kg_format(p->arena, "%s, %s", kg_spell_as(p, kg_arg(inst, 1), false).text,
                                  kg_spell_as(p, kg_arg(inst, 0), false).text));
        break;
    case KG_OP_FADD: return spell_sum(p, inst);
    case KG_OP_WARP_REDUCE:
    case KG_OP_BLOCK_REDUCE:
        return atom(kg_format(p->arena, "%s(%s)", kg_use_reduction(p, inst),
                              list_operands(p, inst, 0, false)),
                    false);
    case KG_OP_SELECT: return spell_select(p, inst);
    case KG_OP_LOAD: return kg_spell_cell(p, inst);
    default: break;
    }
    switch (kg_class(inst)) {
    case KG_CLASS_COMPARE: return compare(p, inst, false);
    case KG_CLASS_CONVERT: return spell_conversion(p, inst);
    case KG_CLASS_MATH: return spell_maths(p, inst);
    case KG_CLASS_MEMORY: return call_atomic(p, inst);
    case KG_CLASS_WARP:
        return kg_is_portable(p->dialect) ? spell_whole_warp_op(p, inst) : spell_warp_op(p, inst);
    default:
        return operators[inst->op].text ? spell_binary(p, inst, SIGNED) : call_routine(p, inst);
    }
}
