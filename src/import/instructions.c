/* Translating instructions other than calls and memory accesses. Vectors go lane by lane. */
#include "import/instructions.h"
#include "import/debug.h"
#include "import/pointers.h"

#include <string.h>

static kg_values operand_parts(kg_importer *importer, LLVMValueRef operation, unsigned index)
{
    return kg_parts(importer, LLVMGetOperand(operation, index));
}

static kg_type lane_type(const kg_importer *importer, LLVMValueRef value)
{
    LLVMTypeRef type = LLVMTypeOf(value);
    return kg_require_scalar(importer,
                             kg_llvm_is_aggregate(type) ? LLVMGetElementType(type) : type);
}

/* ---- Arithmetic ---- */

static kg_op arithmetic_op(LLVMOpcode opcode)
{
    switch (opcode) {
    case LLVMAdd: return KG_OP_ADD;
    case LLVMSub: return KG_OP_SUB;
    case LLVMMul: return KG_OP_MUL;
    case LLVMSDiv: return KG_OP_SDIV;
    case LLVMUDiv: return KG_OP_UDIV;
    case LLVMSRem: return KG_OP_SREM;
    case LLVMURem: return KG_OP_UREM;
    case LLVMAnd: return KG_OP_AND;
    case LLVMOr: return KG_OP_OR;
    case LLVMXor: return KG_OP_XOR;
    case LLVMShl: return KG_OP_SHL;
    case LLVMLShr: return KG_OP_LSHR;
    case LLVMAShr: return KG_OP_ASHR;
    case LLVMFAdd: return KG_OP_FADD;
    case LLVMFSub: return KG_OP_FSUB;
    case LLVMFMul: return KG_OP_FMUL;
    case LLVMFDiv: return KG_OP_FDIV;
    case LLVMFRem: return KG_OP_FMOD;
    case LLVMFNeg: return KG_OP_FNEG;
    default: return KG_OP_COUNT;
    }
}

static unsigned wrap_flags(LLVMValueRef operation, kg_op op)
{
    bool may_wrap = op == KG_OP_ADD || op == KG_OP_SUB || op == KG_OP_MUL || op == KG_OP_SHL;
    return may_wrap && LLVMIsAInstruction(operation) && LLVMGetNSW(operation) ? KG_NO_WRAP : 0;
}

/* clang marks what it may contract, which is all that no pragma protects. Other makers of LLVM IR
 * leave the mark out, and NVVM contracts their code all the same. */
static unsigned exact_flags(const kg_importer *importer, LLVMValueRef operation, kg_op op)
{
    bool may_fuse = op == KG_OP_FADD || op == KG_OP_FSUB || op == KG_OP_FMUL;
    if (!may_fuse || importer->request->language == KG_LLVM_IR || !LLVMIsAInstruction(operation))
        return 0;
    return LLVMGetFastMathFlags(operation) & LLVMFastMathAllowContract ? 0 : KG_EXACT;
}

static kg_value *translate_lane(kg_importer *importer, LLVMValueRef operation, kg_value *args[2])
{
    kg_builder *b = &importer->b;
    LLVMOpcode opcode = kg_llvm_opcode(operation);
    kg_op op = arithmetic_op(opcode);
    /* An optimiser turns a sum with no carries into an `or`, which the analyses cannot follow. */
    if (op == KG_OP_OR && LLVMIsAInstruction(operation) && LLVMGetIsDisjoint(operation) &&
        args[0]->type != KG_BOOL && args[1] && kg_is_const(args[1]))
        return kg_build_arithmetic(b, KG_OP_ADD, 2, args, KG_NO_WRAP);
    if (op != KG_OP_COUNT)
        return kg_build_arithmetic(b, op, args[1] ? 2 : 1, args,
                                   wrap_flags(operation, op) |
                                       exact_flags(importer, operation, op));
    if (opcode == LLVMICmp)
        return kg_build_integer_comparison(b, LLVMGetICmpPredicate(operation), args[0], args[1]);
    if (opcode == LLVMFCmp)
        return kg_build_float_comparison(b, LLVMGetFCmpPredicate(operation), args[0], args[1]);
    /* LLVM turns a signed index that it knows to be natural into an unsigned one. The analyses of
     * indices cannot see why it is natural, and read the signed form. */
    if (opcode == LLVMZExt && LLVMIsAInstruction(operation) && LLVMGetNNeg(operation))
        opcode = LLVMSExt;
    /* OpenCL's indices are size_t, so `int i` is stepped in 64 bits, which hides a loop's count. */
    if (opcode == LLVMTrunc && importer->request->language == KG_OPENCL &&
        lane_type(importer, operation) == KG_I32)
        return kg_build_narrowed(b, KG_I32, args[0]);
    return kg_build_cast(b, opcode, lane_type(importer, operation), args[0]);
}

static kg_values translate_lanes(kg_importer *importer, LLVMValueRef operation)
{
    kg_values lanes = operand_parts(importer, operation, 0), others = {0};
    if (LLVMGetNumOperands(operation) > 1)
        others = operand_parts(importer, operation, 1);
    for (size_t i = 0; i < lanes.count; i++)
        lanes.items[i] =
            translate_lane(importer, operation,
                           (kg_value *[]){lanes.items[i], others.count ? others.items[i] : NULL});
    return lanes;
}

static kg_values translate_select(kg_importer *importer, LLVMValueRef select)
{
    kg_values conditions = operand_parts(importer, select, 0);
    kg_values parts = operand_parts(importer, select, 1);
    kg_values others = operand_parts(importer, select, 2);
    for (size_t i = 0; i < parts.count; i++)
        if (parts.items[i] != others.items[i])
            parts.items[i] =
                kg_build_select(&importer->b, conditions.items[i * conditions.count / parts.count],
                                parts.items[i], others.items[i]);
    return parts;
}

/* ---- Pointers as numbers ---- */

static kg_values compare_pointers(kg_importer *importer, LLVMValueRef comparison)
{
    kg_value *integers[2];
    kg_comparable_pointers(importer, LLVMGetOperand(comparison, 0), LLVMGetOperand(comparison, 1),
                           integers);
    LLVMIntPredicate predicate = LLVMGetICmpPredicate(comparison);
    if (predicate >= LLVMIntUGT && predicate <= LLVMIntULE) /* an offset may be negative */
        predicate += LLVMIntSGT - LLVMIntUGT;
    return kg_one_part(
        importer, kg_build_integer_comparison(&importer->b, predicate, integers[0], integers[1]));
}

static bool is_pointer_difference(LLVMValueRef operation)
{
    return kg_llvm_opcode(operation) == LLVMSub &&
           kg_llvm_scalar_type(LLVMTypeOf(operation)) == KG_I64 &&
           kg_llvm_opcode(LLVMGetOperand(operation, 0)) == LLVMPtrToInt &&
           kg_llvm_opcode(LLVMGetOperand(operation, 1)) == LLVMPtrToInt;
}

static kg_values subtract_pointers(kg_importer *importer, LLVMValueRef difference)
{
    kg_value *integers[2];
    kg_comparable_pointers(importer, LLVMGetOperand(LLVMGetOperand(difference, 0), 0),
                           LLVMGetOperand(LLVMGetOperand(difference, 1), 0), integers);
    return kg_one_part(importer,
                       kg_build_arithmetic(&importer->b, KG_OP_SUB, 2, integers, KG_NO_WRAP));
}

static kg_values pointer_to_integer(kg_importer *importer, LLVMValueRef cast)
{
    kg_value *address =
        kg_pointer_address(importer, kg_pointer_of(importer, LLVMGetOperand(cast, 0)));
    return kg_one_part(importer,
                       kg_build_resize(&importer->b, lane_type(importer, cast), address, false));
}

/* ---- Aggregates ---- */

/* The parts of `whole` that an extractvalue or insertvalue names. */
static kg_values named_member(LLVMValueRef inst, kg_values whole)
{
    LLVMTypeRef type = LLVMTypeOf(LLVMGetOperand(inst, 0));
    size_t first = 0;
    for (unsigned depth = 0; depth < LLVMGetNumIndices(inst); depth++) {
        unsigned index = LLVMGetIndices(inst)[depth];
        for (unsigned i = 0; i < index; i++)
            first += kg_part_count(kg_llvm_member_type(type, i));
        type = kg_llvm_member_type(type, index);
    }
    return (kg_values){whole.items + first, kg_part_count(type), 0};
}

static kg_values insert_member(kg_importer *importer, LLVMValueRef inst)
{
    kg_values whole = operand_parts(importer, inst, 0), member = named_member(inst, whole);
    kg_values inserted = operand_parts(importer, inst, 1);
    for (size_t i = 0; i < member.count; i++)
        member.items[i] = inserted.items[i];
    return whole;
}

/* `chosen` if `index` is `lane`, and `other` if not. */
static kg_value *choose_lane(kg_builder *b, kg_value *index, size_t lane, kg_value *chosen,
                             kg_value *other)
{
    if (kg_is_const(index))
        return index->imm == lane ? chosen : other;
    return kg_build_select(b, kg_build2_int(b, KG_OP_EQ, index, (int64_t)lane), chosen, other);
}

static kg_values extract_lane(kg_importer *importer, LLVMValueRef inst)
{
    kg_values all = operand_parts(importer, inst, 0);
    kg_value *index = kg_scalar_of(importer, LLVMGetOperand(inst, 1));
    size_t width = kg_part_count(LLVMTypeOf(inst));
    for (size_t i = width; i < all.count; i++)
        all.items[i % width] =
            choose_lane(&importer->b, index, i / width, all.items[i], all.items[i % width]);
    all.count = width;
    return all;
}

static kg_values insert_lane(kg_importer *importer, LLVMValueRef inst)
{
    kg_values all = operand_parts(importer, inst, 0), lane = operand_parts(importer, inst, 1);
    kg_value *index = kg_scalar_of(importer, LLVMGetOperand(inst, 2));
    for (size_t i = 0; i < all.count; i++)
        all.items[i] = choose_lane(&importer->b, index, i / lane.count, lane.items[i % lane.count],
                                   all.items[i]);
    return all;
}

static kg_values shuffle_lanes(kg_importer *importer, LLVMValueRef inst)
{
    kg_values all = operand_parts(importer, inst, 0), shuffled = {0};
    kg_append_parts(importer, &all, operand_parts(importer, inst, 1));
    kg_value *none = kg_undef(importer->module, lane_type(importer, inst));
    for (unsigned i = 0; i < LLVMGetNumMaskElements(inst); i++) {
        int lane = LLVMGetMaskValue(inst, i);
        KG_PUSH(importer->arena, shuffled, lane < 0 ? none : all.items[lane]);
    }
    return shuffled;
}

/* ---- Dispatch ---- */

kg_values kg_translate_operation(kg_importer *importer, LLVMValueRef operation)
{
    if (is_pointer_difference(operation))
        return subtract_pointers(importer, operation);
    if (arithmetic_op(kg_llvm_opcode(operation)) != KG_OP_COUNT)
        return translate_lanes(importer, operation);
    switch (kg_llvm_opcode(operation)) {
    case LLVMICmp:
        if (kg_llvm_is_pointer(LLVMTypeOf(LLVMGetOperand(operation, 0))))
            return compare_pointers(importer, operation);
        return translate_lanes(importer, operation);
    case LLVMFCmp:
    case LLVMTrunc:
    case LLVMZExt:
    case LLVMSExt:
    case LLVMFPToUI:
    case LLVMFPToSI:
    case LLVMUIToFP:
    case LLVMSIToFP:
    case LLVMFPTrunc:
    case LLVMFPExt: return translate_lanes(importer, operation);
    case LLVMSelect: return translate_select(importer, operation);
    case LLVMBitCast:
        return kg_regroup_bits(importer, operand_parts(importer, operation, 0),
                               lane_type(importer, operation));
    case LLVMAddrSpaceCast:
    case LLVMFreeze: return operand_parts(importer, operation, 0);
    case LLVMGetElementPtr:
        return kg_pointer_parts(importer, kg_translate_indexing(importer, operation));
    case LLVMPtrToInt: return pointer_to_integer(importer, operation);
    case LLVMIntToPtr:
        return kg_pointer_parts(importer, kg_translate_integer_to_pointer(importer, operation));
    case LLVMExtractValue: return named_member(operation, operand_parts(importer, operation, 0));
    case LLVMInsertValue: return insert_member(importer, operation);
    case LLVMExtractElement: return extract_lane(importer, operation);
    case LLVMInsertElement: return insert_lane(importer, operation);
    case LLVMShuffleVector: return shuffle_lanes(importer, operation);
    case LLVMLoad: return kg_translate_load(importer, operation);
    case LLVMCall: return kg_translate_call(importer, operation);
    case LLVMAtomicRMW:
    case LLVMAtomicCmpXchg:
        KG_REFUSE(importer, "this atomic operation, or its type, is not supported; use one that "
                            "CUDA has, such as atomicAdd or atomicCAS, on a single number");
    default:
        KG_REFUSE(importer, "this statement needs a computed jump, variable arguments or another "
                            "feature that is not supported; write it in plain CUDA C++");
    }
}

void kg_build_failure(kg_builder *b, const char *text)
{
    kg_build_fault(b, kg_int(b->module, KG_BOOL, 1), text, NULL, NULL);
}

static void translate_unreachable(kg_importer *importer, LLVMValueRef inst)
{
    LLVMValueRef previous = LLVMGetPreviousInstruction(inst);
    const char *callee = previous ? kg_llvm_callee(previous) : "";
    if (strcmp(callee, "__kg_fault") != 0 && strcmp(callee, "llvm.trap") != 0)
        kg_build_failure(&importer->b, "gets to code whose behaviour is undefined; look "
                                       "for a variable without a value, or a division by zero");
}

void kg_translate_instruction(kg_importer *importer, LLVMValueRef inst)
{
    importer->b.position = kg_instruction_position(importer, inst, importer->b.position);
    if (LLVMIsAStoreInst(inst))
        kg_translate_store(importer, inst);
    else if (LLVMIsAUnreachableInst(inst))
        translate_unreachable(importer, inst);
    else if (!LLVMIsABranchInst(inst) && !LLVMIsAReturnInst(inst) && !LLVMIsAAllocaInst(inst) &&
             !kg_input_leaf(importer, inst))
        kg_define(importer, inst, kg_translate_operation(importer, inst));
}
