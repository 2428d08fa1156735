/* Prints what a cpu's lanes do together, in the vector extension that GCC and clang share.
 *
 * Narrow types take an int in each lane: a bool is 0 or -1, an integer is widened with its sign,
 * and a half without. What has no form here runs for one lane at a time.
 */
#include "emit/printer.h"

#include "analysis/range.h"

#include <inttypes.h>

/* ---- Types and operands ---- */

static kg_type lane_type(kg_type type)
{
    return kg_type_size(type) < 4 ? KG_I32 : type;
}

static const char *use_vector_type(kg_printer *p, kg_type type, bool is_unsigned)
{
    struct kg_vector_type *known = &p->vector_types[type][is_unsigned];
    if (known->name && known->lanes == p->lanes)
        return known->name;
    const char *name = kg_format(p->arena, "kg_%s%sx%u", is_unsigned ? "u" : "",
                                 kg_type_name(type) + is_unsigned, p->lanes);
    unsigned size = kg_type_size(type);
    kg_define(p, name,
              kg_format(p->arena,
                        "typedef %s $N __attribute__((vector_size(%u), aligned(%u), may_alias));\n",
                        is_unsigned ? "$U" : "$T", p->lanes * size, size),
              type, KG_VOID);
    *known = (struct kg_vector_type){name, p->lanes};
    return name;
}

const char *kg_spell_vector_type(kg_printer *p, kg_type type)
{
    return use_vector_type(p, lane_type(type), false);
}

/* The integer vector of the same size as one of `type`. */
static const char *bits_type(kg_printer *p, kg_type type)
{
    return use_vector_type(p, kg_integer_type(kg_type_size(lane_type(type))), false);
}

bool kg_involves_lanes(const kg_printer *p, const kg_value *inst)
{
    return kg_notes(p, inst)->varies || (p->lanes > 1 && kg_class(inst) == KG_CLASS_WARP);
}

/* A vector whose lane k is `vector[k ^ distance]`, or k itself if `vector` is NULL. */
static const char *list_lanes(kg_printer *p, kg_type type, const char *vector, unsigned distance)
{
    kg_text list = {.arena = p->arena};
    kg_text_print(&list, "(%s){", kg_spell_vector_type(p, type));
    for (unsigned lane = 0; lane < p->lanes; lane++)
        kg_text_print(&list, "%s%s%s%u%s", lane ? ", " : "", vector ? vector : "",
                      vector ? "[" : "", lane ^ distance, vector ? "]" : "");
    kg_text_print(&list, "}");
    return list.data;
}

const char *kg_spell_vector(kg_printer *p, const kg_value *value)
{
    if (kg_notes(p, value)->is_vector)
        return kg_notes(p, value)->name;
    if (value->op == KG_OP_LANE)
        return list_lanes(p, KG_I32, NULL, 0);
    kg_type type = lane_type(value->type);
    const char *name = kg_format(p->arena, "kg_all_%sx%u", kg_type_name(type), p->lanes);
    kg_define(p, name, "#define $N(x) (($T)(x) - ($V){0})\n", type, KG_VOID);
    kg_expression scalar = kg_spell_as(p, value, false);
    if (value->type == KG_BOOL)
        scalar.text = kg_format(p->arena, "-%s", kg_enclose(p, scalar, KG_BINDS_ATOM));
    return kg_format(p->arena, "%s(%s)", name, scalar.text);
}

static const char *operand(kg_printer *p, const kg_value *inst, size_t index, bool is_unsigned)
{
    const kg_value *value = kg_arg(inst, index);
    const char *vector = kg_spell_vector(p, value);
    if (!is_unsigned || !kg_type_is_integer(value->type))
        return vector;
    return kg_format(p->arena, "(%s)%s", use_vector_type(p, lane_type(value->type), true), vector);
}

static const char *convert(kg_printer *p, const char *vector, kg_type to)
{
    return kg_format(p->arena, "__builtin_convertvector(%s, %s)", vector,
                     kg_spell_vector_type(p, to));
}

/* ---- Operators ---- */

static const struct {
    const char *text;
    bool is_unsigned;
} operators[KG_OP_COUNT] = {
    [KG_OP_ADD] = {"+", true},    [KG_OP_SUB] = {"-", true},   [KG_OP_MUL] = {"*", true},
    [KG_OP_SDIV] = {"/", false},  [KG_OP_UDIV] = {"/", true},  [KG_OP_SREM] = {"%", false},
    [KG_OP_UREM] = {"%", true},   [KG_OP_AND] = {"&", false},  [KG_OP_OR] = {"|", false},
    [KG_OP_XOR] = {"^", false},   [KG_OP_SHL] = {"<<", true},  [KG_OP_LSHR] = {">>", true},
    [KG_OP_ASHR] = {">>", false}, [KG_OP_EQ] = {"==", false},  [KG_OP_NE] = {"!=", false},
    [KG_OP_SLT] = {"<", false},   [KG_OP_SLE] = {"<=", false}, [KG_OP_ULT] = {"<", true},
    [KG_OP_ULE] = {"<=", true},   [KG_OP_FEQ] = {"==", false}, [KG_OP_FNE] = {"!=", false},
    [KG_OP_FLT] = {"<", false},   [KG_OP_FLE] = {"<=", false}, [KG_OP_FADD] = {"+", false},
    [KG_OP_FSUB] = {"-", false},  [KG_OP_FMUL] = {"*", false}, [KG_OP_FDIV] = {"/", false},
};

static bool is_division(kg_op op)
{
    return op >= KG_OP_SDIV && op <= KG_OP_UREM;
}

static bool has_operator(const kg_printer *p, const kg_value *inst)
{
    if (!operators[inst->op].text)
        return false;
    const kg_value *right = kg_arg(inst, 1);
    if (kg_type_size(inst->type) < 4 && inst->type != KG_BOOL)
        return inst->op >= KG_OP_AND && inst->op <= KG_OP_XOR;
    if (is_division(inst->op))
        return kg_is_const(right) && kg_const_signed(right) > 0;
    if (inst->op < KG_OP_SHL || inst->op > KG_OP_ASHR)
        return true;
    kg_range count = kg_value_range(p->module, right);
    return count.low >= 0 && count.high < kg_type_bits(inst->type);
}

/* An operator takes a scalar beside a vector, if it has just the type of a lane. */
static const char *operand_of_operator(kg_printer *p, const kg_value *inst, size_t index)
{
    const kg_value *value = kg_arg(inst, index);
    bool is_unsigned = operators[inst->op].is_unsigned;
    if (kg_notes(p, value)->varies || kg_type_size(value->type) < 4)
        return operand(p, inst, index, is_unsigned);
    return kg_enclose(p, kg_spell_as(p, value, is_unsigned), KG_BINDS_PREFIX);
}

static const char *spell_operator(kg_printer *p, const kg_value *inst)
{
    bool is_unsigned = operators[inst->op].is_unsigned;
    const char *x = operand_of_operator(p, inst, 0);
    const char *text = kg_format(p->arena, "%s %s %s", x, operators[inst->op].text,
                                 operand_of_operator(p, inst, 1));
    if (inst->type == KG_BOOL)
        return kg_type_size(lane_type(kg_arg(inst, 0)->type)) == 4 ? text
                                                                   : convert(p, text, KG_BOOL);
    return is_unsigned ? kg_format(p->arena, "(%s)(%s)", kg_spell_vector_type(p, inst->type), text)
                       : text;
}

static const char *spell_select(kg_printer *p, const kg_value *inst)
{
    kg_type type = lane_type(inst->type);
    const char *bits = bits_type(p, type);
    const char *name = kg_format(p->arena, "kg_select_%sx%u", kg_type_name(type), p->lanes);
    kg_define(p, name,
              kg_format(p->arena,
                        "#define $N(mask, x, y) (($V)(((%s)(x) & (mask)) | ((%s)(y) & ~(mask))))\n",
                        bits, bits),
              type, KG_VOID);
    const char *mask = operand(p, inst, 0, false);
    if (kg_type_size(type) == 8)
        mask = convert(p, mask, KG_I64);
    const char *x = operand(p, inst, 1, false);
    return kg_format(p->arena, "%s(%s, %s, %s)", name, mask, x, operand(p, inst, 2, false));
}

/* `vector` holds ints, of which the low bits are to be kept as lanes of `type`. */
static const char *narrowed(kg_printer *p, const char *vector, kg_type type)
{
    if (kg_type_is_float(type))
        return kg_format(p->arena, "%s & 0xffff", vector);
    unsigned spare = 32 - kg_type_bits(type);
    return kg_format(p->arena, "(%s)((%s)%s << %u) >> %u", kg_spell_vector_type(p, type),
                     use_vector_type(p, KG_I32, true), vector, spare, spare);
}

static const char *spell_conversion(kg_printer *p, const kg_value *inst)
{
    kg_type from = kg_arg(inst, 0)->type;
    kg_type to = inst->type;
    bool is_unsigned = inst->op == KG_OP_ZEXT || inst->op == KG_OP_UINT_TO_FLOAT;
    bool has_half = kg_type_is_short_float(from) || kg_type_is_short_float(to);
    if ((has_half && inst->op != KG_OP_BITCAST) || inst->op == KG_OP_FLOAT_TO_SINT ||
        inst->op == KG_OP_FLOAT_TO_UINT)
        return NULL;
    const char *x = operand(p, inst, 0, is_unsigned && kg_type_size(from) >= 4);
    if (is_unsigned && kg_type_size(from) < 4)
        x = kg_format(p->arena, "%s & %" PRIu64, x, kg_type_mask(from));
    x = inst->op == KG_OP_BITCAST ? kg_format(p->arena, "(%s)%s", kg_spell_vector_type(p, to), x)
                                  : convert(p, x, to);
    return kg_type_size(to) < 4 && (inst->op == KG_OP_TRUNC || has_half) ? narrowed(p, x, to) : x;
}

/* ---- Routines ---- */

/* GCC makes poor code of a loop over a vector's lanes, so it is told the instruction. */
typedef struct instruction {
    kg_op op;
    const char *scalar;  /* less its f */
    const char *builtin; /* less its type and size */
    const char *extra_operand;
} instruction;

static const instruction instructions[] = {
    {KG_OP_FMA, "fma", "vfmadd", ""},      {KG_OP_SQRT, "sqrt", "sqrt", ""},
    {KG_OP_RINT, "rint", "round", ", 8"},  {KG_OP_FLOOR, "floor", "round", ", 9"},
    {KG_OP_CEIL, "ceil", "round", ", 10"}, {KG_OP_FTRUNC, "trunc", "round", ", 11"},
};

/* Without AVX, gcc warns about a function that returns a vector, and no pragma stops it. */
#define ROUTINE "static inline __attribute__((always_inline))\n"

static const char *instruction_text(const kg_printer *p, const instruction *known, kg_type type)
{
    bool takes_three = kg_ops[known->op].operands == 3;
    unsigned bytes = p->lanes * kg_type_size(type);
    const char *loop = kg_format(
        p->arena,
        "    for (int i = 0; i < $W; i++)\n        x[i] = __builtin_%s%s(x[i]%s);\n    return x;\n",
        known->scalar, type == KG_F32 ? "f" : "", takes_three ? ", y[i], z[i]" : "");
    if (bytes == 16 || bytes == 32)
        loop = kg_format(p->arena,
                         "#if defined(__FMA__) && !defined(__clang__)\n    return "
                         "__builtin_ia32_%s%s%s(x%s%s);\n"
                         "#else\n%s#endif\n",
                         known->builtin, type == KG_F32 ? "ps" : "pd", bytes == 32 ? "256" : "",
                         takes_three ? ", y, z" : "", known->extra_operand, loop);
    return kg_format(p->arena, ROUTINE "$V $N($V x%s)\n{\n%s}\n", takes_three ? ", $V y, $V z" : "",
                     loop);
}

/* A double holds the quotient of two ints closely enough to be cut off right. */
static const char *division_text(kg_printer *p, kg_op op)
{
    const char *wide = use_vector_type(p, KG_F64, false);
    const char *natural = use_vector_type(p, KG_I32, true);
    const char *own = operators[op].is_unsigned ? natural : "$V";
    const char *result = op == KG_OP_SREM || op == KG_OP_UREM ? "(natural)x - q * (natural)y" : "q";
    return kg_format(p->arena,
                     ROUTINE "$V $N($V x, $V y)\n{\n"
                             "    typedef %s natural;\n    typedef %s own;\n    typedef %s wide;\n"
                             "    $V negates = %s, trivial = (y == 0) | negates;\n"
                             "    own divisor = (own)((y & ~trivial) - trivial);\n"
                             "    wide exact = __builtin_convertvector((own)x, wide) / "
                             "__builtin_convertvector(divisor, wide);\n"
                             "    natural q = (natural)__builtin_convertvector(exact, own);\n"
                             "    q = (q ^ (natural)negates) - (natural)negates;\n"
                             "    return ($V)(%s);\n}\n",
                     natural, own, wide, operators[op].is_unsigned ? "{0}" : "y == -1", result);
}

static const char *truncation_text(kg_printer *p)
{
    const char *floats = use_vector_type(p, KG_F32, false);
    return kg_format(
        p->arena,
        ROUTINE
        "$V $N(%s x)\n{\n"
        "    $V fits = (x > -0x1p31f) & (x < 0x1p31f);\n"
        "    $V whole = __builtin_convertvector((%s)(($V)x & fits), $V);\n"
        "    return whole | ((x >= 0x1p31f) & INT32_MAX) | ((x <= -0x1p31f) & INT32_MIN);\n}\n",
        floats, floats);
}

static const char *ballot_text(const kg_printer *p)
{
    return kg_format(
        p->arena,
        "static inline int $N($V mask)\n{\n#ifdef %s\n"
        "    typedef float floats __attribute__((vector_size(sizeof mask)));\n"
        "    return __builtin_ia32_movmskps%s((floats)mask);\n#else\n"
        "    int bits = 0;\n    for (int i = 0; i < $W; i++)\n        bits |= mask[i] & 1 << i;\n"
        "    return bits;\n#endif\n}\n",
        p->lanes == 8 ? "__AVX__" : "__SSE__", p->lanes == 8 ? "256" : "");
}

static const char *routine_text(kg_printer *p, const kg_value *inst)
{
    for (size_t i = 0; i < KG_LENGTH(instructions); i++)
        if (instructions[i].op == inst->op)
            return instruction_text(p, &instructions[i], inst->type);
    if (inst->type != KG_I32)
        return NULL;
    if (inst->op == KG_OP_FLOAT_TO_SINT && kg_arg(inst, 0)->type == KG_F32)
        return truncation_text(p);
    return is_division(inst->op)      ? division_text(p, inst->op)
           : inst->op == KG_OP_BALLOT ? ballot_text(p)
                                      : NULL;
}

static const char *call_routine(kg_printer *p, const kg_value *inst, const char *text)
{
    const char *name = kg_format(p->arena, "kg_%s_%sx%u", kg_ops[inst->op].name,
                                 kg_type_name(inst->type), p->lanes);
    kg_define(p, name, text, inst->type, KG_VOID);
    kg_text call = {.arena = p->arena};
    size_t count = inst->op == KG_OP_BALLOT ? 1 : inst->args.count;
    for (size_t i = 0; i < count; i++)
        kg_text_print(&call, "%s%s", i ? ", " : "", operand(p, inst, i, false));
    return kg_format(p->arena, "%s(%s)", name, call.data);
}

/* ---- Memory ---- */

static const char *spell_access(kg_printer *p, const kg_value *access)
{
    if (!(access->flags & KG_CONSECUTIVE))
        return NULL;
    if (access->op == KG_OP_ATOMIC)
        return kg_spell_locked_update(p, access);
    kg_type type = kg_access_type(access);
    const char *stored = use_vector_type(p, type, false);
    const char *cells = kg_format(p->arena, "*(%s%s *)%s", access->op == KG_OP_LOAD ? "const " : "",
                                  stored, kg_spell_address(p, access, false));
    if (access->op == KG_OP_LOAD)
        return type == lane_type(type) ? cells : convert(p, cells, type);
    const char *value = operand(p, access, 1, false);
    return type == lane_type(type)
               ? kg_format(p->arena, "%s = %s", cells, value)
               : kg_format(p->arena, "%s = __builtin_convertvector(%s, %s)", cells, value, stored);
}

const char *kg_spell_vector_instruction(kg_printer *p, const kg_value *inst)
{
    if (has_operator(p, inst))
        return spell_operator(p, inst);
    const char *text = routine_text(p, inst);
    if (text)
        return call_routine(p, inst, text);
    switch (inst->op) {
    case KG_OP_FNEG: return kg_format(p->arena, "-%s", operand(p, inst, 0, false));
    case KG_OP_SELECT: return spell_select(p, inst);
    case KG_OP_SHUFFLE_INDEX:
        return kg_format(p->arena, "%s[%" PRIu64 "]", operand(p, inst, 0, false),
                         kg_arg(inst, 1)->imm);
    case KG_OP_SHUFFLE_XOR:
        return list_lanes(p, inst->type, operand(p, inst, 0, false),
                          (unsigned)kg_arg(inst, 1)->imm);
    default:
        return kg_class(inst) == KG_CLASS_CONVERT  ? spell_conversion(p, inst)
               : kg_class(inst) == KG_CLASS_MEMORY ? spell_access(p, inst)
                                                   : NULL;
    }
}
