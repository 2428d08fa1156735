/* Translating the calls that inlining leaves: the prelude's primitives and LLVM's intrinsics.
 *
 * A primitive is an undefined function __kg_OP, with an optional suffix for its type such as _f32.
 * It takes the op's operands, after its `imm` if it has one. __kg_exact_OP adds KG_EXACT, and
 * __kg_atomic_COMBINER is an atomic.
 */
#include "import/debug.h"
#include "import/instructions.h"
#include "import/ptx_forms.h"
#include "import/stand_ins.h"

#include <string.h>

enum { MOST_OPERANDS = 4 };

static bool is_word(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && memcmp(text, word, length) == 0;
}

/* Applies an arithmetic op to each lane of the call's first arguments. */
static kg_values translate_arithmetic(kg_importer *importer, LLVMValueRef call, kg_op op,
                                      unsigned flags)
{
    size_t count = (size_t)kg_ops[op].operands;
    kg_values operands[MOST_OPERANDS] = {0};
    for (unsigned i = 0; i < count; i++)
        operands[i] = kg_parts(importer, LLVMGetOperand(call, i));
    for (size_t lane = 0; lane < operands[0].count; lane++) {
        kg_value *args[MOST_OPERANDS];
        for (size_t i = 0; i < count; i++)
            args[i] = operands[i].items[lane];
        operands[0].items[lane] = kg_build_arithmetic(&importer->b, op, count, args, flags);
    }
    return operands[0];
}

/* ---- Primitives ---- */

static size_t length_without_type(const char *name)
{
    const char *suffix = strrchr(name, '_');
    for (kg_type type = KG_I8; suffix && type < KG_TYPE_COUNT; type++)
        if (strcmp(suffix + 1, kg_type_name(type)) == 0)
            return (size_t)(suffix - name);
    return strlen(name);
}

static void translate_fault(kg_importer *importer, LLVMValueRef call)
{
    LLVMValueRef text = kg_llvm_without_casts(LLVMGetOperand(call, 0));
    size_t length = 0;
    const char *message = LLVMIsAGlobalVariable(text)
                              ? LLVMGetAsString(LLVMGetInitializer(text), &length)
                              : "stops the kernel";
    kg_build_failure(&importer->b, kg_format(importer->arena, "%s", message));
}

/* A leaf, a collective or a fence. */
static kg_value *translate_effect(kg_importer *importer, LLVMValueRef call, kg_op op)
{
    unsigned count = (unsigned)kg_ops[op].operands, first = LLVMGetNumArgOperands(call) - count;
    uint64_t imm = first ? LLVMConstIntGetZExtValue(LLVMGetOperand(call, 0)) : 0;
    kg_type type = kg_llvm_scalar_type(LLVMTypeOf(call));
    if (kg_ops[op].class == KG_CLASS_LEAF)
        return kg_leaf(importer->module, op, type, imm, NULL);
    kg_value *args[MOST_OPERANDS];
    for (unsigned i = 0; i < count; i++)
        args[i] = kg_scalar_of(importer, LLVMGetOperand(call, first + i));
    kg_value *inst = kg_build(&importer->b, op, type, count, args);
    inst->imm = imm;
    return inst;
}

static kg_combiner combiner_named(const char *name, size_t length)
{
    kg_combiner combiner = 0;
    while (combiner < KG_COMBINER_COUNT && !is_word(name, length, kg_combiner_name(combiner)))
        combiner++;
    return combiner;
}

/* Removes `prefix` from the name, if it is there. */
static bool take_prefix(const char **name, const char *prefix)
{
    bool is_there = kg_starts_with(*name, prefix);
    *name += is_there ? strlen(prefix) : 0;
    return is_there;
}

static _Noreturn void refuse_undefined(const kg_importer *importer, LLVMValueRef call)
{
    kg_raise(importer->arena, KG_BAD_SOURCE, importer->b.position,
             "the function '%s' is declared but not defined; include the file that has its body",
             kg_llvm_plain_name(importer->arena, LLVMGetCalledValue(call)));
}

/* `name` is "OP_TYPE.TEXT", and LLVM may have added a dot and a number. */
static kg_values translate_mark(kg_importer *importer, LLVMValueRef call, const char *name)
{
    kg_strings words = kg_strings_split(importer->arena, name, ".");
    kg_op op = kg_op_named(words.items[0], length_without_type(words.items[0]));
    if (op == KG_OP_COUNT)
        refuse_undefined(importer, call);
    kg_values inputs = {0};
    for (unsigned i = 0; op == KG_OP_RULE && i < LLVMGetNumArgOperands(call); i++)
        kg_append_parts(importer, &inputs, kg_parts(importer, LLVMGetOperand(call, i)));
    kg_value *mark = op == KG_OP_RULE
                         ? kg_build(&importer->b, op, KG_BOOL, inputs.count, inputs.items)
                         : translate_effect(importer, call, op);
    mark->text = words.items[1];
    return kg_one_part(importer, mark);
}

static kg_values translate_primitive(kg_importer *importer, LLVMValueRef call, const char *name)
{
    if (strchr(name, '.'))
        return translate_mark(importer, call, name);
    unsigned flags = take_prefix(&name, "exact_") ? KG_EXACT : 0;
    if (take_prefix(&name, "atomic_")) {
        kg_combiner combiner = combiner_named(name, length_without_type(name));
        return kg_one_part(importer, kg_translate_atomic(importer, call, KG_OP_ATOMIC, combiner));
    }
    kg_op op = kg_op_named(name, length_without_type(name));
    if (op == KG_OP_COUNT)
        refuse_undefined(importer, call);
    if (op == KG_OP_FAULT) {
        translate_fault(importer, call);
        return (kg_values){0};
    }
    if (op == KG_OP_COMPARE_SWAP)
        return kg_one_part(importer, kg_translate_atomic(importer, call, op, 0));
    if (kg_ops[op].class >= KG_CLASS_INTEGER && kg_ops[op].class <= KG_CLASS_MATH)
        return translate_arithmetic(importer, call, op, flags);
    return kg_one_part(importer, translate_effect(importer, call, op));
}

/* ---- Intrinsics ---- */

static kg_op intrinsic_op(const char *name, size_t length)
{
    static const struct {
        const char *name;
        kg_op op;
    } renamed[] = {{"minnum", KG_OP_FMIN},        {"maxnum", KG_OP_FMAX},
                   {"fmuladd", KG_OP_FMA},        {"ctpop", KG_OP_POPCOUNT},
                   {"ctlz", KG_OP_LEADING_ZEROS}, {"bitreverse", KG_OP_REVERSE_BITS},
                   {"trunc", KG_OP_FTRUNC},       {"nearbyint", KG_OP_RINT},
                   {"roundeven", KG_OP_RINT},     {"minimumnum", KG_OP_FMIN},
                   {"maximumnum", KG_OP_FMAX}};
    for (size_t i = 0; i < KG_LENGTH(renamed); i++)
        if (is_word(name, length, renamed[i].name))
            return renamed[i].op;
    kg_op op = kg_op_named(name, length);
    return op != KG_OP_COUNT && kg_op_is_pure(op) ? op : KG_OP_COUNT;
}

static bool has_plain_operands(LLVMValueRef call, kg_op op)
{
    bool counts_bits = op == KG_OP_LEADING_ZEROS || op == KG_OP_REVERSE_BITS;
    if (LLVMGetIntrinsicID(LLVMGetCalledValue(call)) == 0 ||
        (counts_bits && kg_llvm_scalar_type(LLVMTypeOf(call)) < KG_I32))
        return false;
    for (int i = 0; i < kg_ops[op].operands; i++)
        if (LLVMTypeOf(LLVMGetOperand(call, i)) != LLVMTypeOf(call))
            return false;
    return true;
}

static kg_value *build_absolute(kg_builder *b, kg_value *x)
{
    return kg_build2(b, KG_OP_SMAX, x, kg_build2(b, KG_OP_SUB, kg_zero(b->module, x->type), x));
}

static kg_value *build_trailing_zeros(kg_builder *b, kg_value *x)
{
    kg_value *below = kg_build2(b, KG_OP_AND, kg_build2_int(b, KG_OP_XOR, x, -1),
                                kg_build2_int(b, KG_OP_SUB, x, 1));
    return kg_build_arithmetic(b, KG_OP_POPCOUNT, 1, &below, 0);
}

static kg_values map_lanes(kg_importer *importer, LLVMValueRef call,
                           kg_value *(*build)(kg_builder *, kg_value *))
{
    kg_values lanes = kg_parts(importer, LLVMGetOperand(call, 0));
    for (size_t i = 0; i < lanes.count; i++)
        lanes.items[i] = build(&importer->b, lanes.items[i]);
    return lanes;
}

static kg_values translate_intrinsic(kg_importer *importer, LLVMValueRef call, const char *name)
{
    size_t length = strcspn(name, ".");
    kg_op op = intrinsic_op(name, length);
    if (op != KG_OP_COUNT && has_plain_operands(call, op))
        return translate_arithmetic(importer, call, op, 0);
    if (is_word(name, length, "expect"))
        return kg_parts(importer, LLVMGetOperand(call, 0));
    if (is_word(name, length, "abs"))
        return map_lanes(importer, call, build_absolute);
    if (is_word(name, length, "cttz"))
        return map_lanes(importer, call, build_trailing_zeros);
    const char *own = name;
    if (take_prefix(&own, "nvvm.")) {
        take_prefix(&own, "read.ptx.sreg.");
        KG_REFUSE(importer, "the intrinsic 'llvm.%s' is not supported; %s", name,
                  kg_ptx_way_forward(own));
    }
    if (LLVMIsAMemIntrinsic(call))
        kg_translate_copy(importer, call);
    else if (is_word(name, length, "trap"))
        kg_build_failure(&importer->b, "reaches a trap; check the condition before it");
    else if (!is_word(name, length, "assume") && !is_word(name, length, "prefetch") &&
             !is_word(name, length, "dbg") && !is_word(name, length, "invariant"))
        KG_REFUSE(
            importer,
            "the compiler builtin '%s' is not supported; use the language's own function for it",
            name);
    return (kg_values){0};
}

/* ---- Other calls ---- */

kg_values kg_translate_call(kg_importer *importer, LLVMValueRef call)
{
    LLVMValueRef callee = LLVMGetCalledValue(call);
    if (LLVMIsAInlineAsm(callee)) {
        kg_refuse_assembly(importer, call);
        return (kg_values){0};
    }
    if (!LLVMIsAFunction(callee))
        KG_REFUSE(importer, "a call through a function pointer or a virtual function is not "
                            "supported; choose among direct calls with `if` or `switch`");
    if (!LLVMIsDeclaration(callee))
        KG_REFUSE(importer, "'%s' calls itself, and recursion is not supported; write it as a loop",
                  kg_qualified_name(importer, callee));
    const char *name = kg_llvm_name(callee);
    if (take_prefix(&name, "__kg_"))
        return translate_primitive(importer, call, name);
    if (take_prefix(&name, "llvm."))
        return translate_intrinsic(importer, call, name);
    refuse_undefined(importer, call);
}
