/* Small questions about LLVM's values and types. */
#include "import/llvm.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CALL_ARGUMENTS = 4 };

kg_llvm_values kg_llvm_instructions(kg_arena *arena, LLVMValueRef function)
{
    kg_llvm_values all = {0};
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
         block = LLVMGetNextBasicBlock(block))
        for (LLVMValueRef inst = LLVMGetFirstInstruction(block); inst;
             inst = LLVMGetNextInstruction(inst))
            KG_PUSH(arena, all, inst);
    return all;
}

kg_llvm_values kg_llvm_all_instructions(kg_arena *arena, LLVMModuleRef module)
{
    kg_llvm_values all = {0};
    KG_EACH_FUNCTION(function, module)
    {
        kg_llvm_values own = kg_llvm_instructions(arena, function);
        for (size_t i = 0; i < own.count; i++)
            KG_PUSH(arena, all, own.items[i]);
    }
    return all;
}

const char *kg_llvm_name(LLVMValueRef value)
{
    size_t length = 0;
    return LLVMGetValueName2(value, &length);
}

const char *kg_llvm_plain_name(kg_arena *arena, LLVMValueRef global)
{
    const char *symbol = kg_llvm_name(global), *name = symbol;
    size_t length = strlen(symbol);
    if (strncmp(symbol, "_Z", 2) == 0) {
        /* A nested name is a list of identifiers, each behind its length. */
        bool is_nested = symbol[2] == 'N';
        const char *at = symbol + 2 + strspn(symbol + 2, "NKLZ");
        for (bool more = true; more && isdigit((unsigned char)*at); more = is_nested) {
            char *end = NULL;
            size_t claimed = strtoul(at, &end, 10);
            name = end;
            length = strnlen(name, claimed);
            at = name + length;
        }
    }
    return kg_copy_string(arena, name, length);
}

LLVMOpcode kg_llvm_opcode(LLVMValueRef value)
{
    return LLVMIsAConstantExpr(value) ? LLVMGetConstOpcode(value) : LLVMGetInstructionOpcode(value);
}

const char *kg_llvm_callee(LLVMValueRef value)
{
    LLVMValueRef callee = LLVMIsACallInst(value) ? LLVMGetCalledValue(value) : NULL;
    return callee && LLVMIsAFunction(callee) ? kg_llvm_name(callee) : "";
}

bool kg_llvm_is_in_section(LLVMValueRef global, const char *name)
{
    const char *section = LLVMGetSection(global);
    return section && strcmp(section, name) == 0;
}

uint64_t kg_llvm_constant_bits(LLVMValueRef number)
{
    LLVMTypeRef type = LLVMTypeOf(number);
    unsigned bits = kg_type_bits(kg_llvm_scalar_type(type));
    return LLVMConstIntGetZExtValue(
        LLVMConstBitCast(number, LLVMIntTypeInContext(LLVMGetTypeContext(type), bits)));
}

LLVMValueRef kg_llvm_without_casts(LLVMValueRef pointer)
{
    while (kg_llvm_opcode(pointer) == LLVMAddrSpaceCast)
        pointer = LLVMGetOperand(pointer, 0);
    return pointer;
}

LLVMValueRef kg_llvm_build_offset(LLVMBuilderRef builder, LLVMValueRef pointer, uint64_t bytes)
{
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(pointer));
    LLVMValueRef index = LLVMConstInt(LLVMInt64TypeInContext(context), bytes, false);
    return LLVMBuildInBoundsGEP2(builder, LLVMInt8TypeInContext(context), pointer, &index, 1, "");
}

unsigned kg_llvm_attribute_kind(const char *name)
{
    return LLVMGetEnumAttributeKindForName(name, strlen(name));
}

LLVMAttributeRef kg_llvm_attribute(LLVMContextRef context, const char *name)
{
    return LLVMCreateEnumAttribute(context, kg_llvm_attribute_kind(name), 0);
}

void kg_llvm_build_before(LLVMBuilderRef builder, LLVMValueRef inst)
{
    LLVMPositionBuilderBefore(builder, inst);
    LLVMSetCurrentDebugLocation2(builder, LLVMInstructionGetDebugLoc(inst));
}

LLVMValueRef kg_llvm_build_call(LLVMBuilderRef builder, const char *name, LLVMTypeRef result,
                                LLVMValueRef *arguments, unsigned count)
{
    LLVMTypeRef types[MOST_CALL_ARGUMENTS];
    assert(count <= MOST_CALL_ARGUMENTS);
    for (unsigned i = 0; i < count; i++)
        types[i] = LLVMTypeOf(arguments[i]);
    LLVMTypeRef type = LLVMFunctionType(result, types, count, false);
    LLVMModuleRef module =
        LLVMGetGlobalParent(LLVMGetBasicBlockParent(LLVMGetInsertBlock(builder)));
    LLVMValueRef function = LLVMGetNamedFunction(module, name);
    function = function ? function : LLVMAddFunction(module, name, type);
    return LLVMBuildCall2(builder, type, function, arguments, count, "");
}

LLVMValueRef kg_llvm_add_local(LLVMBuilderRef builder, LLVMValueRef inst, LLVMTypeRef type)
{
    LLVMValueRef function = LLVMGetBasicBlockParent(LLVMGetInstructionParent(inst));
    kg_llvm_build_before(builder, LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(function)));
    return LLVMBuildAlloca(builder, type, "");
}

void kg_llvm_replace(LLVMValueRef inst, LLVMValueRef with)
{
    if (LLVMGetFirstUse(inst))
        LLVMReplaceAllUsesWith(inst, with);
    LLVMInstructionEraseFromParent(inst);
}

bool kg_llvm_is_pointer(LLVMTypeRef type)
{
    return LLVMGetTypeKind(type) == LLVMPointerTypeKind;
}

bool kg_llvm_holds_pointer(LLVMTypeRef type)
{
    if (!kg_llvm_is_aggregate(type))
        return kg_llvm_is_pointer(type);
    unsigned count = LLVMGetTypeKind(type) == LLVMStructTypeKind ? kg_llvm_member_count(type) : 1;
    for (unsigned i = 0; i < count; i++)
        if (kg_llvm_holds_pointer(kg_llvm_member_type(type, i)))
            return true;
    return false;
}

kg_type kg_llvm_scalar_type(LLVMTypeRef type)
{
    switch (LLVMGetTypeKind(type)) {
    case LLVMHalfTypeKind: return KG_F16;
    case LLVMBFloatTypeKind: return KG_BF16;
    case LLVMFloatTypeKind: return KG_F32;
    case LLVMDoubleTypeKind: return KG_F64;
    case LLVMIntegerTypeKind:
        for (kg_type integer = KG_BOOL; integer <= KG_I64; integer++)
            if (kg_type_bits(integer) == LLVMGetIntTypeWidth(type))
                return integer;
        return KG_VOID;
    default: return KG_VOID;
    }
}

LLVMTypeRef kg_llvm_type(LLVMContextRef context, kg_type type)
{
    switch (type) {
    case KG_F16: return LLVMHalfTypeInContext(context);
    case KG_BF16: return LLVMBFloatTypeInContext(context);
    case KG_F32: return LLVMFloatTypeInContext(context);
    case KG_F64: return LLVMDoubleTypeInContext(context);
    default: return LLVMIntTypeInContext(context, kg_type_bits(type));
    }
}

bool kg_llvm_is_aggregate(LLVMTypeRef type)
{
    LLVMTypeKind kind = LLVMGetTypeKind(type);
    return kind == LLVMStructTypeKind || kind == LLVMArrayTypeKind || kind == LLVMVectorTypeKind;
}

unsigned kg_llvm_member_count(LLVMTypeRef type)
{
    switch (LLVMGetTypeKind(type)) {
    case LLVMStructTypeKind: return LLVMCountStructElementTypes(type);
    case LLVMArrayTypeKind: return (unsigned)LLVMGetArrayLength2(type);
    case LLVMVectorTypeKind: return LLVMGetVectorSize(type);
    default: return 0;
    }
}

LLVMTypeRef kg_llvm_member_type(LLVMTypeRef type, unsigned index)
{
    return LLVMGetTypeKind(type) == LLVMStructTypeKind ? LLVMStructGetTypeAtIndex(type, index)
                                                       : LLVMGetElementType(type);
}

uint64_t kg_llvm_member_offset(LLVMTargetDataRef layout, LLVMTypeRef type, unsigned index)
{
    return LLVMGetTypeKind(type) == LLVMStructTypeKind
               ? LLVMOffsetOfElement(layout, type, index)
               : index * LLVMABISizeOfType(layout, LLVMGetElementType(type));
}

LLVMTypeRef kg_llvm_uniform_scalar(LLVMTypeRef type)
{
    if (!kg_llvm_is_aggregate(type))
        return type;
    if (LLVMGetTypeKind(type) != LLVMStructTypeKind)
        return kg_llvm_uniform_scalar(LLVMGetElementType(type));
    LLVMTypeRef scalar = NULL;
    for (unsigned i = 0; i < kg_llvm_member_count(type); i++) {
        LLVMTypeRef member = kg_llvm_uniform_scalar(kg_llvm_member_type(type, i));
        if (i > 0 && member != scalar)
            return NULL;
        scalar = member;
    }
    return scalar;
}

kg_displacement kg_llvm_displacement(kg_arena *arena, LLVMTargetDataRef layout, LLVMValueRef gep)
{
    kg_displacement sum = {0};
    uint64_t constant = 0;
    LLVMTypeRef type = LLVMGetGEPSourceElementType(gep);
    for (int i = 1; i < LLVMGetNumOperands(gep); i++) {
        LLVMValueRef index = LLVMGetOperand(gep, i);
        if (i > 1 && LLVMGetTypeKind(type) == LLVMStructTypeKind) {
            unsigned field = (unsigned)LLVMConstIntGetZExtValue(index);
            constant += LLVMOffsetOfElement(layout, type, field);
            type = LLVMStructGetTypeAtIndex(type, field);
            continue;
        }
        type = i > 1 ? LLVMGetElementType(type) : type;
        uint64_t stride = LLVMABISizeOfType(layout, type);
        if (LLVMIsAConstantInt(index))
            constant += stride * (uint64_t)LLVMConstIntGetSExtValue(index);
        else
            KG_PUSH(arena, sum.terms, (struct kg_term){index, stride});
    }
    sum.constant = (int64_t)constant;
    return sum;
}
