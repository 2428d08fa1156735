/* LLVM would fold `undef * x` to a NaN, which looks like a constant of the user's. It leaves a
 * frozen `undef` alone, and that is translated as undefined all the same. */
#include "import/unset.h"

#include "import/names.h"

/* Masks, shifts and changes of width are left to LLVM: with them it packs a struct's padding. */
static bool is_arithmetic(LLVMValueRef inst)
{
    switch (LLVMGetInstructionOpcode(inst)) {
    case LLVMFNeg:
    case LLVMFAdd:
    case LLVMFSub:
    case LLVMFMul:
    case LLVMFDiv:
    case LLVMFCmp:
    case LLVMFPExt:
    case LLVMFPTrunc:
    case LLVMFPToSI:
    case LLVMSIToFP:
    case LLVMAdd:
    case LLVMSub:
    case LLVMMul:
    case LLVMICmp:
    case LLVMSExt: return true;
    default: return false;
    }
}

static bool is_unset_number(LLVMValueRef value)
{
    return LLVMIsUndef(value) && kg_llvm_scalar_type(LLVMTypeOf(value)) != KG_VOID;
}

void kg_keep_unset_uses(kg_importer *importer)
{
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel);
    for (size_t i = 0; i < all.count; i++) {
        LLVMValueRef inst = all.items[i];
        bool is_result = LLVMIsAPHINode(inst) && kg_starts_with(kg_llvm_name(inst), "retval");
        if (!is_result && !is_arithmetic(inst))
            continue;
        for (unsigned j = 0; j < (unsigned)LLVMGetNumOperands(inst); j++) {
            LLVMValueRef operand = LLVMGetOperand(inst, j);
            if (!is_unset_number(operand))
                continue;
            if (is_result) { /* a path ends with no `return`; only what has a name is watched */
                kg_mark_name(importer->arena, inst, "return_value");
                break;
            }
            kg_llvm_build_before(importer->llvm_builder, inst);
            LLVMSetOperand(inst, j, LLVMBuildFreeze(importer->llvm_builder, operand, ""));
        }
    }
}
