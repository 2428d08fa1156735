/* The language's operators and functions, on values of each kind, as straight IR. Both arms of a
 * condition are computed, and one is selected. */
#include "formula/writer.h"

#include <assert.h>
#include <string.h>

enum { LARGEST_MULTIPLIED_POWER = 16 };

/* ---- Kinds ---- */

kg_type kg_kind_type(const kg_problem *p, kg_kind kind)
{
    return kind == KG_REAL ? p->real : KG_I64;
}

kg_dtype kg_kind_dtype(const kg_problem *p, kg_kind kind)
{
    return kg_type_dtype(kg_kind_type(p, kind));
}

kg_datum kg_datum_of(kg_kind kind, kg_value *value)
{
    return kind == KG_REAL ? (kg_datum){kind, .real = value} : (kg_datum){kind, .whole = value};
}

kg_value *kg_build_as(kg_writer *w, kg_datum datum, kg_kind kind)
{
    kg_builder *b = &w->b;
    if (kind != KG_REAL)
        return datum.whole ? kg_build_resize(b, KG_I64, datum.whole, false)
                           : kg_build_convert(b, KG_OP_FLOAT_TO_SINT, KG_I64, datum.real);
    if (datum.real)
        return datum.real;
    assert(datum.whole);
    if (kg_is_const(datum.whole) && datum.whole->type == KG_I64 && datum.kind != KG_UNSIGNED)
        return kg_float(w->module, w->p->real, (double)kg_const_signed(datum.whole));
    if (datum.whole->type == KG_BOOL)
        return kg_build_only_if(b, datum.whole, kg_float(w->module, w->p->real, 1));
    return kg_build_convert(b,
                            datum.kind == KG_UNSIGNED ? KG_OP_UINT_TO_FLOAT : KG_OP_SINT_TO_FLOAT,
                            w->p->real, datum.whole);
}

static kg_kind mix(kg_datum x, kg_datum y)
{
    return x.kind > y.kind ? x.kind : y.kind;
}

kg_value *kg_build_less(kg_writer *w, kg_kind kind, kg_value *x, kg_value *y)
{
    return kg_build2(&w->b,
                     kind == KG_REAL       ? KG_OP_FLT
                     : kind == KG_UNSIGNED ? KG_OP_ULT
                                           : KG_OP_SLT,
                     x, y);
}

/* ---- Arithmetic ---- */

typedef struct arithmetic {
    const char *name;
    kg_op real, whole, unsigned_whole;
} arithmetic;

static const arithmetic arithmetics[] = {
    {"+", KG_OP_FADD, KG_OP_ADD, KG_OP_ADD},      {"-", KG_OP_FSUB, KG_OP_SUB, KG_OP_SUB},
    {"*", KG_OP_FMUL, KG_OP_MUL, KG_OP_MUL},      {"//", KG_OP_FDIV, KG_OP_SDIV, KG_OP_UDIV},
    {"%", KG_OP_FMOD, KG_OP_SREM, KG_OP_UREM},    {"mod", KG_OP_FMOD, KG_OP_SREM, KG_OP_UREM},
    {"min", KG_OP_FMIN, KG_OP_SMIN, KG_OP_UMIN},  {"max", KG_OP_FMAX, KG_OP_SMAX, KG_OP_UMAX},
    {"fmin", KG_OP_FMIN, KG_OP_SMIN, KG_OP_UMIN}, {"fmax", KG_OP_FMAX, KG_OP_SMAX, KG_OP_UMAX}};

static const arithmetic *find_arithmetic(const char *name)
{
    for (size_t i = 0; i < KG_LENGTH(arithmetics); i++)
        if (strcmp(arithmetics[i].name, name) == 0)
            return &arithmetics[i];
    return NULL;
}

/* A quotient is rounded down, and a remainder has the divisor's sign, as in NumPy. */
static kg_value *build_operation(kg_writer *w, kg_op op, kg_value *x, kg_value *y)
{
    kg_builder *b = &w->b;
    kg_value *result = kg_build2(b, op, x, y), *zero = kg_zero(w->module, x->type);
    if (op == KG_OP_FDIV)
        return kg_build1(b, KG_OP_FLOOR, result);
    if (op != KG_OP_SDIV && op != KG_OP_SREM && op != KG_OP_FMOD)
        return result;
    kg_kind kind = op == KG_OP_FMOD ? KG_REAL : KG_SIGNED;
    kg_value *rest = op == KG_OP_SDIV ? kg_build2(b, KG_OP_SREM, x, y) : result;
    kg_value *is_opposed =
        kg_build_select(b, kg_build_less(w, kind, y, zero), kg_build_less(w, kind, zero, rest),
                        kg_build_less(w, kind, rest, zero));
    kg_value *change = op == KG_OP_SDIV ? kg_int(w->module, x->type, -1) : y;
    return kg_build_select(b, is_opposed, kg_build_combine(b, KG_COMBINE_ADD, result, change),
                           result);
}

static kg_datum calculate(kg_writer *w, const char *name, kg_datum x, kg_datum y)
{
    const arithmetic *how = find_arithmetic(name);
    kg_datum result = {.kind = mix(x, y) > KG_TALLY ? mix(x, y) : KG_TALLY};
    if (x.whole && y.whole)
        result.whole =
            build_operation(w, result.kind == KG_UNSIGNED ? how->unsigned_whole : how->whole,
                            kg_build_as(w, x, KG_SIGNED), kg_build_as(w, y, KG_SIGNED));
    if (result.kind == KG_REAL)
        result.real =
            build_operation(w, how->real, kg_build_as(w, x, KG_REAL), kg_build_as(w, y, KG_REAL));
    return result;
}

kg_datum kg_tally(const kg_writer *w, int64_t number)
{
    return kg_datum_of(KG_TALLY, kg_int(w->module, KG_I64, number));
}

static kg_datum negate(kg_writer *w, kg_datum x)
{
    kg_datum result = calculate(w, "-", kg_tally(w, 0), x);
    if (x.real)
        result.real = kg_build1(&w->b, KG_OP_FNEG, x.real);
    return result;
}

static kg_datum apply_to_reals(kg_writer *w, kg_op op, const kg_datum *args)
{
    kg_value *reals[3];
    for (int i = 0; i < kg_ops[op].operands; i++)
        reals[i] = kg_build_as(w, args[i], KG_REAL);
    return kg_datum_of(KG_REAL,
                       kg_build(&w->b, op, w->p->real, (size_t)kg_ops[op].operands, reals));
}

static kg_datum multiply_out(kg_writer *w, kg_datum base, int exponent)
{
    if (exponent <= 1)
        return exponent ? base : kg_tally(w, 1);
    kg_datum half = multiply_out(w, base, exponent / 2), square = calculate(w, "*", half, half);
    return exponent % 2 ? calculate(w, "*", square, base) : square;
}

static kg_datum as_real(kg_writer *w, kg_datum whole)
{
    return (kg_datum){KG_REAL, kg_build_as(w, whole, KG_REAL), whole.whole};
}

/* Whether `base` is a constant whose power fits an int64. */
static bool find_power(kg_datum base, uint64_t exponent, int64_t *power)
{
    bool fits = base.kind == KG_TALLY && kg_is_const(base.whole) && exponent < 64;
    for (*power = 1; fits && exponent > 0; exponent--)
        fits = !__builtin_mul_overflow(*power, kg_const_signed(base.whole), power);
    return fits;
}

static kg_datum raise_to(kg_writer *w, const kg_node *exponent, kg_datum *args)
{
    const kg_problem *p = w->p;
    int64_t power;
    if (exponent->is_integer && find_power(args[0], exponent->integer, &power))
        return p->real_dtype ? as_real(w, kg_tally(w, power)) : kg_tally(w, power);
    if (!exponent->is_integer || exponent->number > LARGEST_MULTIPLIED_POWER)
        return apply_to_reals(w, KG_OP_POW, args);
    /* 1000^7 is meant as a float. */
    if (args[0].kind <= KG_TALLY && (kg_is_const(args[0].whole) || !kg_has_only_integers(p)))
        args[0] = as_real(w, args[0]);
    return multiply_out(w, args[0], (int)exponent->number);
}

static kg_value *compare_as(kg_writer *w, kg_kind kind, const char *sign, kg_datum x, kg_datum y)
{
    static const kg_op ops[][4] = {{KG_OP_EQ, KG_OP_NE, KG_OP_SLT, KG_OP_SLE},
                                   {KG_OP_EQ, KG_OP_NE, KG_OP_ULT, KG_OP_ULE},
                                   {KG_OP_FEQ, KG_OP_FNE, KG_OP_FLT, KG_OP_FLE}};
    int column = sign[0] == '=' ? 0 : sign[0] == '!' ? 1 : sign[1] ? 3 : 2;
    kg_value *left = kg_build_as(w, x, kind), *right = kg_build_as(w, y, kind);
    bool is_mirrored = sign[0] == '>';
    return kg_build2(&w->b, ops[kind - KG_SIGNED][column], is_mirrored ? right : left,
                     is_mirrored ? left : right);
}

static kg_value *compare_wholes(kg_writer *w, const char *sign, kg_datum x, kg_datum y)
{
    if ((x.kind == KG_UNSIGNED) == (y.kind == KG_UNSIGNED))
        return compare_as(w, x.kind == KG_UNSIGNED ? KG_UNSIGNED : KG_SIGNED, sign, x, y);
    kg_value *holds = compare_as(w, KG_UNSIGNED, sign, x, y);
    /* A negative number compares with any unsigned one as it does with zero. */
    kg_datum zero = kg_tally(w, 0);
    kg_value *is_negative = compare_as(w, KG_SIGNED, "<", x.kind == KG_UNSIGNED ? y : x, zero);
    *(x.kind == KG_UNSIGNED ? &x : &y) = zero;
    return kg_build_select(&w->b, is_negative, compare_as(w, KG_SIGNED, sign, x, y), holds);
}

/* Whether a real's whole form has not wrapped round; NULL where it cannot have. */
static kg_value *build_is_exact(kg_writer *w, kg_datum x)
{
    if (!x.real || kg_class(x.whole) == KG_CLASS_LEAF)
        return NULL;
    return kg_build2_float(&w->b, KG_OP_FLT, kg_build1(&w->b, KG_OP_FABS, x.real), 0x1p62);
}

static kg_datum compare(kg_writer *w, const char *sign, kg_datum x, kg_datum y)
{
    if (!x.whole || !y.whole || (x.real && y.real))
        return kg_datum_of(KG_BOOLEAN, compare_as(w, KG_REAL, sign, x, y));
    kg_value *holds = compare_wholes(w, sign, x, y);
    kg_value *is_exact = build_is_exact(w, x.real ? x : y);
    if (is_exact)
        holds = kg_build_select(&w->b, is_exact, holds, compare_as(w, KG_REAL, sign, x, y));
    return kg_datum_of(KG_BOOLEAN, holds);
}

kg_value *kg_build_truth(kg_writer *w, kg_datum datum)
{
    if (datum.whole && datum.whole->type == KG_BOOL)
        return datum.whole;
    return compare(w, "!=", datum, kg_tally(w, 0)).whole;
}

static kg_datum choose(kg_writer *w, kg_value *condition, kg_datum x, kg_datum y)
{
    kg_datum result = {.kind = mix(x, y)};
    if (x.whole && y.whole)
        result.whole = kg_build_select(&w->b, condition, kg_build_as(w, x, KG_SIGNED),
                                       kg_build_as(w, y, KG_SIGNED));
    if (result.kind == KG_REAL)
        result.real = kg_build_select(&w->b, condition, kg_build_as(w, x, KG_REAL),
                                      kg_build_as(w, y, KG_REAL));
    return result;
}

/* ---- Calls ---- */

static void check_count(const kg_problem *p, const kg_node *call, size_t count)
{
    if (call->args.count != count)
        kg_raise_at(p->work, KG_BAD_SOURCE, call->spot, "`%s` takes %zu arguments, not %zu%s",
                    call->name, count, call->args.count,
                    kg_subscript_edge(call) ? "; with one, it must be a whole subscript" : "");
}

static bool takes(const kg_writer *w, const kg_node *call, const char *name, size_t count)
{
    if (kg_node_calls(call, name))
        check_count(w->p, call, count);
    return kg_node_calls(call, name);
}

static kg_datum call_device_function(kg_writer *w, const kg_node *call, const kg_datum *args)
{
    kg_values values = {0};
    for (size_t i = 0; i < call->args.count; i++)
        KG_PUSH(w->p->work, values,
                kg_build_as(w, args[i], args[i].kind <= KG_TALLY ? KG_REAL : args[i].kind));
    return kg_datum_of(KG_REAL,
                       kg_build_device_call(w, call, &values, 1, &(kg_kind){KG_REAL}).items[0]);
}

static kg_datum call_function(kg_writer *w, const kg_node *call, const kg_datum *args)
{
    kg_op op;
    if (kg_find_maths(call->name, &op)) {
        check_count(w->p, call, (size_t)kg_ops[op].operands);
        return apply_to_reals(w, op, args);
    }
    if (takes(w, call, "abs", 1))
        return args[0].real                  ? apply_to_reals(w, KG_OP_FABS, args)
               : args[0].kind == KG_UNSIGNED ? args[0]
                                             : calculate(w, "max", args[0], negate(w, args[0]));
    if (takes(w, call, "clamp", 3))
        return calculate(w, "min", calculate(w, "max", args[0], args[1]), args[2]);
    if (takes(w, call, "int", 1))
        return kg_datum_of(KG_SIGNED, kg_build_as(w, args[0], KG_SIGNED));
    if (takes(w, call, "float", 1))
        return kg_datum_of(KG_REAL, kg_build_as(w, args[0], KG_REAL));
    if (takes(w, call, "isnan", 1))
        return compare(w, "!=", args[0], args[0]);
    if (kg_node_calls(call, "pad"))
        kg_raise_at(w->p->work, KG_BAD_SOURCE, call->spot,
                    "`pad` must be a whole subscript; write it as `x[pad(i+k, 1)]`");
    if (!w->p->shelf->file && (kg_node_calls(call, "sum") || kg_node_calls(call, "prod")))
        kg_raise_at(w->p->work, KG_BAD_SOURCE, call->spot,
                    "there is no `%s`; an index that is not on the left is reduced, by `+` or by a "
                    "reduction in front such as `(*)`",
                    call->name);
    return call_device_function(w, call, args);
}

static kg_datum build_logic(kg_writer *w, const kg_node *call, const kg_datum *args)
{
    kg_value *first = kg_build_truth(w, args[0]);
    if (call->args.count == 1)
        return kg_datum_of(KG_BOOLEAN, kg_build_not(&w->b, first));
    kg_op op = call->name[0] == '&' ? KG_OP_AND : KG_OP_OR;
    return kg_datum_of(KG_BOOLEAN, kg_build2(&w->b, op, first, kg_build_truth(w, args[1])));
}

/* Every kernel of a formula must round alike, to take the same side of a condition or a tie. So a
 * sum is fused with a product here or not at all. */
static kg_value *fix_rounding(kg_writer *w, const kg_node *call, kg_value *sum)
{
    for (size_t side = 0; side < 2 && sum->op != KG_OP_FMA; side++) {
        const kg_value *product = kg_arg(sum, side);
        if (product->op != KG_OP_FMUL || call->args.items[side]->is_local)
            continue;
        kg_value *factor = kg_arg(product, 0), *addend = kg_arg(sum, !side);
        kg_value **negative = side ? &factor : &addend;
        if (sum->op == KG_OP_FSUB)
            *negative = kg_build1(&w->b, KG_OP_FNEG, *negative);
        sum = kg_build3(&w->b, KG_OP_FMA, factor, kg_arg(product, 1), addend);
    }
    sum->flags |= KG_EXACT;
    return sum;
}

kg_datum kg_build_call(kg_writer *w, const kg_node *call, kg_datum *args)
{
    const char *name = call->name;
    size_t count = call->args.count;
    if (kg_node_calls(call, "!") || name[0] == '&' || name[0] == '|')
        return build_logic(w, call, args);
    if (name[0] == '?')
        return choose(w, kg_build_truth(w, args[0]), args[1], args[2]);
    if (strchr("<>=!", name[0]))
        return compare(w, name, args[0], args[1]);
    if (name[0] == '^')
        return raise_to(w, call->args.items[1], args);
    if (kg_node_calls(call, "/"))
        return apply_to_reals(w, KG_OP_FDIV, args);
    if (name[0] == '-' && count == 1)
        return negate(w, args[0]);
    const arithmetic *how = find_arithmetic(name);
    if (!how)
        return call_function(w, call, args);
    if (count < 2 || how->real == KG_OP_FMOD)
        check_count(w->p, call, 2);
    kg_datum result = args[0];
    for (size_t i = 1; i < count; i++)
        result = calculate(w, name, result, args[i]);
    if (result.real && (how->real == KG_OP_FADD || how->real == KG_OP_FSUB))
        result.real = fix_rounding(w, call, result.real);
    return result;
}
