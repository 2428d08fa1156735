/* LLVM's scalar arithmetic in the IR's smaller set of ops. The IR computes on neither bools nor
 * 16-bit floats, so both are widened, and the result is narrowed again. */
#include "import/instructions.h"

enum { MOST_OPERANDS = 4, DEEPEST_NARROWING = 4 };

static kg_value *widen_float(kg_builder *b, kg_value *x)
{
    return kg_type_is_short_float(x->type) ? kg_build_convert(b, KG_OP_FCONVERT, KG_F32, x) : x;
}

/* A true bool is -1 when it is read with a sign. */
static kg_value *extend(kg_builder *b, kg_type type, kg_value *x, bool is_signed)
{
    if (x->type != KG_BOOL || !is_signed)
        return kg_build_resize(b, type, x, is_signed);
    return kg_build_only_if(b, x, kg_int(b->module, type, -1));
}

static bool needs_wider_integer(kg_op op, kg_type type)
{
    if (type == KG_BOOL)
        return op != KG_OP_AND && op != KG_OP_OR && op != KG_OP_XOR;
    return op == KG_OP_POPCOUNT && type < KG_I32;
}

kg_value *kg_build_arithmetic(kg_builder *b, kg_op op, size_t count, kg_value *const *args,
                              unsigned flags)
{
    kg_type type = args[0]->type;
    bool is_widened = needs_wider_integer(op, type);
    bool is_signed = op == KG_OP_SMIN || op == KG_OP_SMAX;
    kg_value *wide[MOST_OPERANDS] = {args[0]};
    for (size_t i = 0; i < count; i++)
        wide[i] = is_widened ? extend(b, KG_I32, args[i], is_signed) : widen_float(b, args[i]);
    kg_value *result = kg_build(b, op, wide[0]->type, count, wide);
    result->flags = flags;
    return kg_build_convert(b, is_widened ? KG_OP_TRUNC : KG_OP_FCONVERT, type, result);
}

kg_value *kg_build_integer_comparison(kg_builder *b, LLVMIntPredicate predicate, kg_value *x,
                                      kg_value *y)
{
    if (x->type == KG_BOOL && predicate != LLVMIntEQ && predicate != LLVMIntNE) {
        x = extend(b, KG_I32, x, predicate >= LLVMIntSGT);
        y = extend(b, KG_I32, y, predicate >= LLVMIntSGT);
    }
    switch (predicate) {
    case LLVMIntEQ: return kg_build2(b, KG_OP_EQ, x, y);
    case LLVMIntNE: return kg_build2(b, KG_OP_NE, x, y);
    case LLVMIntUGT: return kg_build2(b, KG_OP_ULT, y, x);
    case LLVMIntUGE: return kg_build2(b, KG_OP_ULE, y, x);
    case LLVMIntULT: return kg_build2(b, KG_OP_ULT, x, y);
    case LLVMIntULE: return kg_build2(b, KG_OP_ULE, x, y);
    case LLVMIntSGT: return kg_build2(b, KG_OP_SLT, y, x);
    case LLVMIntSGE: return kg_build2(b, KG_OP_SLE, y, x);
    case LLVMIntSLT: return kg_build2(b, KG_OP_SLT, x, y);
    default: return kg_build2(b, KG_OP_SLE, x, y);
    }
}

static kg_value *build_either(kg_builder *b, kg_op op, kg_value *x, kg_value *y)
{
    kg_value *forward = kg_build2(b, op, x, y);
    return kg_build2(b, KG_OP_OR, forward, kg_build2(b, op, y, x));
}

kg_value *kg_build_float_comparison(kg_builder *b, LLVMRealPredicate predicate, kg_value *x,
                                    kg_value *y)
{
    x = widen_float(b, x);
    y = widen_float(b, y);
    switch (predicate) {
    case LLVMRealPredicateFalse: return kg_zero(b->module, KG_BOOL);
    case LLVMRealOEQ: return kg_build2(b, KG_OP_FEQ, x, y);
    case LLVMRealOGT: return kg_build2(b, KG_OP_FLT, y, x);
    case LLVMRealOGE: return kg_build2(b, KG_OP_FLE, y, x);
    case LLVMRealOLT: return kg_build2(b, KG_OP_FLT, x, y);
    case LLVMRealOLE: return kg_build2(b, KG_OP_FLE, x, y);
    case LLVMRealONE: return build_either(b, KG_OP_FLT, x, y);
    case LLVMRealORD: return build_either(b, KG_OP_FLE, x, y);
    case LLVMRealUNE: return kg_build2(b, KG_OP_FNE, x, y);
    default: /* LLVM numbers the rest from the other end, as the negations of those above */
        return kg_build_not(b,
                            kg_build_float_comparison(b, LLVMRealPredicateTrue - predicate, x, y));
    }
}

static kg_value *integer_to_float(kg_builder *b, kg_type type, kg_value *x, bool is_signed)
{
    x = x->type < KG_I32 ? extend(b, KG_I32, x, is_signed) : x;
    kg_value *wide = kg_build_convert(b, is_signed ? KG_OP_SINT_TO_FLOAT : KG_OP_UINT_TO_FLOAT,
                                      kg_type_is_short_float(type) ? KG_F32 : type, x);
    return kg_build_convert(b, KG_OP_FCONVERT, type, wide);
}

static kg_value *float_to_integer(kg_builder *b, kg_type type, kg_value *x, bool is_signed)
{
    kg_value *wide = kg_build_convert(b, is_signed ? KG_OP_FLOAT_TO_SINT : KG_OP_FLOAT_TO_UINT,
                                      type < KG_I32 ? KG_I32 : type, widen_float(b, x));
    return kg_build_resize(b, type, wide, is_signed);
}

kg_value *kg_build_cast(kg_builder *b, LLVMOpcode opcode, kg_type type, kg_value *x)
{
    switch (opcode) {
    case LLVMTrunc:
    case LLVMZExt: return kg_build_resize(b, type, x, false);
    case LLVMSExt: return extend(b, type, x, true);
    case LLVMSIToFP:
    case LLVMUIToFP: return integer_to_float(b, type, x, opcode == LLVMSIToFP);
    case LLVMFPToSI:
    case LLVMFPToUI: return float_to_integer(b, type, x, opcode == LLVMFPToSI);
    default: return kg_build_convert(b, KG_OP_FCONVERT, type, x);
    }
}

static kg_value *narrow(kg_builder *b, kg_type type, kg_value *x, int depth)
{
    if ((x->op == KG_OP_SEXT || x->op == KG_OP_ZEXT) && kg_arg(x, 0)->type == type)
        return kg_arg(x, 0);
    if (depth == 0 || (x->op != KG_OP_ADD && x->op != KG_OP_SUB && x->op != KG_OP_MUL))
        return kg_build_resize(b, type, x, false);
    kg_value *first = narrow(b, type, kg_arg(x, 0), depth - 1);
    return kg_build2(b, x->op, first, narrow(b, type, kg_arg(x, 1), depth - 1));
}

kg_value *kg_build_narrowed(kg_builder *b, kg_type type, kg_value *x)
{
    return narrow(b, type, x, DEEPEST_NARROWING);
}
