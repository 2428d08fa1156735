/* LLVM's atomics and fences as the prelude's primitives, and NVVM's cached loads as plain ones. */
#include "import/stand_ins.h"

#include <string.h>

/* Calls __kg_NAME_TYPE, whose first operand is the pointer of `access`. */
static LLVMValueRef build_atomic(const kg_importer *importer, LLVMValueRef access, const char *name,
                                 LLVMValueRef *operands, unsigned count)
{
    LLVMTypeRef type = LLVMTypeOf(operands[1]);
    operands[0] = LLVMBuildPointerCast(importer->llvm_builder, LLVMGetOperand(access, 0),
                                       LLVMPointerTypeInContext(importer->context, 0), "");
    name = kg_format(importer->arena, "__kg_%s_%s", name, kg_type_name(kg_llvm_scalar_type(type)));
    return kg_llvm_build_call(importer->llvm_builder, name, type, operands, count);
}

static const char *combiner_of(LLVMAtomicRMWBinOp operation)
{
    switch (operation) {
    case LLVMAtomicRMWBinOpAdd:
    case LLVMAtomicRMWBinOpSub:
    case LLVMAtomicRMWBinOpFAdd:
    case LLVMAtomicRMWBinOpFSub: return "add";
    case LLVMAtomicRMWBinOpXchg: return "exchange";
    case LLVMAtomicRMWBinOpAnd: return "and";
    case LLVMAtomicRMWBinOpOr: return "or";
    case LLVMAtomicRMWBinOpXor: return "xor";
    case LLVMAtomicRMWBinOpMax: return "smax";
    case LLVMAtomicRMWBinOpMin: return "smin";
    case LLVMAtomicRMWBinOpUMax: return "umax";
    case LLVMAtomicRMWBinOpUMin: return "umin";
    case LLVMAtomicRMWBinOpFMax: return "fmax";
    case LLVMAtomicRMWBinOpFMin: return "fmin";
    case LLVMAtomicRMWBinOpUIncWrap: return "increment";
    case LLVMAtomicRMWBinOpUDecWrap: return "decrement";
    default: return NULL;
    }
}

static LLVMValueRef build_update(const kg_importer *importer, LLVMValueRef inst)
{
    LLVMAtomicRMWBinOp operation = LLVMGetAtomicRMWBinOp(inst);
    LLVMValueRef operand = LLVMGetOperand(inst, 1);
    if (!combiner_of(operation) || kg_llvm_scalar_type(LLVMTypeOf(inst)) < KG_I16)
        return NULL;
    if (operation == LLVMAtomicRMWBinOpSub)
        operand = LLVMBuildNeg(importer->llvm_builder, operand, "");
    else if (operation == LLVMAtomicRMWBinOpFSub)
        operand = LLVMBuildFNeg(importer->llvm_builder, operand, "");
    return build_atomic(importer, inst,
                        kg_format(importer->arena, "atomic_%s", combiner_of(operation)),
                        (LLVMValueRef[]){NULL, operand}, 2);
}

static LLVMValueRef build_swap(const kg_importer *importer, LLVMValueRef inst)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMValueRef expected = LLVMGetOperand(inst, 1);
    if (kg_llvm_scalar_type(LLVMTypeOf(expected)) < KG_I16)
        return NULL;
    LLVMValueRef old = build_atomic(importer, inst, "compare_swap",
                                    (LLVMValueRef[]){NULL, expected, LLVMGetOperand(inst, 2)}, 3);
    LLVMValueRef pair = LLVMBuildInsertValue(builder, LLVMGetUndef(LLVMTypeOf(inst)), old, 0, "");
    return LLVMBuildInsertValue(builder, pair, LLVMBuildICmp(builder, LLVMIntEQ, old, expected, ""),
                                1, "");
}

/* Before version 20, LLVM tells a scope only in the printed form. */
static LLVMValueRef build_fence(const kg_importer *importer, LLVMValueRef inst)
{
    char *text = LLVMPrintValueToString(inst);
    bool is_local = strstr(text, "\"block\"") || LLVMIsAtomicSingleThread(inst);
    LLVMDisposeMessage(text);
    LLVMValueRef scope = LLVMConstInt(kg_llvm_type(importer->context, KG_I32),
                                      is_local ? KG_FENCE_BLOCK : KG_FENCE_DEVICE, false);
    return kg_llvm_build_call(importer->llvm_builder, "__kg_fence", LLVMTypeOf(inst), &scope, 1);
}

static bool is_cached_load(LLVMValueRef inst)
{
    const char *callee = kg_llvm_callee(inst);
    return kg_starts_with(callee, "llvm.nvvm.ldg.global.") ||
           kg_starts_with(callee, "llvm.nvvm.ldu.global.");
}

static LLVMValueRef build_plain(const kg_importer *importer, LLVMValueRef inst)
{
    kg_llvm_build_before(importer->llvm_builder, inst);
    switch (LLVMGetInstructionOpcode(inst)) {
    case LLVMAtomicRMW: return build_update(importer, inst);
    case LLVMAtomicCmpXchg: return build_swap(importer, inst);
    case LLVMFence: return build_fence(importer, inst);
    default:
        return is_cached_load(inst) ? LLVMBuildLoad2(importer->llvm_builder, LLVMTypeOf(inst),
                                                     LLVMGetOperand(inst, 0), "")
                                    : NULL;
    }
}

void kg_rewrite_special_accesses(kg_importer *importer)
{
    kg_llvm_values all = kg_llvm_all_instructions(importer->arena, importer->source);
    for (size_t i = 0; i < all.count; i++) {
        LLVMValueRef inst = all.items[i];
        if ((LLVMIsALoadInst(inst) || LLVMIsAStoreInst(inst)) &&
            LLVMGetOrdering(inst) != LLVMAtomicOrderingNotAtomic)
            LLVMSetVolatile(inst, true);
        LLVMValueRef plain = build_plain(importer, inst);
        if (plain)
            kg_llvm_replace(inst, plain);
    }
}
