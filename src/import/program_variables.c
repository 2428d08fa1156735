/* Metal's function constants, and the program-scope variables that are computed from them.
 *
 * To C++ these are variables that are set before the program starts. Here the kernel sets them
 * first, and once all is inlined they become its own local variables.
 */
#include "import/program_variables.h"
#include "import/metal.h"
#include "import/signature.h"

/* One that an argument hides is left out, unless another function uses it. */
static void declare_function_constant(kg_importer *importer, LLVMValueRef global)
{
    kg_variable variable = kg_global_variable(importer, global);
    if (kg_is_input_name(importer, variable.name) && !LLVMGetFirstUse(global))
        return;
    while (kg_is_input_name(importer, variable.name))
        variable.name = kg_format(importer->arena, "%s_", variable.name);
    kg_fill_from_inputs(importer, global, kg_variable_fields(importer, variable),
                        variable.position);
}

void kg_initialise_program_variables(kg_importer *importer)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMValueRef start = LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(importer->kernel));
    while (LLVMIsAAllocaInst(start))
        start = LLVMGetNextInstruction(start);
    LLVMPositionBuilderBefore(builder, start);
    LLVMSetCurrentDebugLocation2(
        builder, LLVMDIBuilderCreateDebugLocation(importer->context, 0, 0,
                                                  LLVMGetSubprogram(importer->kernel), NULL));
    KG_EACH_GLOBAL(global, importer->source)
    if (kg_llvm_is_in_section(global, KG_CONSTANT_SECTION))
        declare_function_constant(importer, global);
    LLVMValueRef list = LLVMGetNamedGlobal(importer->source, "llvm.global_ctors");
    for (int i = 0; list && i < LLVMGetNumOperands(LLVMGetInitializer(list)); i++) {
        LLVMValueRef initialiser = LLVMGetOperand(LLVMGetOperand(LLVMGetInitializer(list), i), 1);
        LLVMBuildCall2(builder, LLVMGlobalGetValueType(initialiser), initialiser, NULL, 0, "");
    }
    if (list)
        LLVMDeleteGlobal(list);
    LLVMSetCurrentDebugLocation2(builder, NULL);
}

/* The local pointer that stands for `constant`, or NULL. New code goes at the builder. */
static LLVMValueRef local_place(const kg_importer *importer, const kg_table *locals,
                                LLVMValueRef constant)
{
    if (!LLVMIsAConstantExpr(constant) || kg_llvm_opcode(constant) != LLVMGetElementPtr)
        return kg_table_get(locals, constant);
    LLVMValueRef base = local_place(importer, locals, LLVMGetOperand(constant, 0));
    int64_t offset = kg_llvm_displacement(importer->arena, importer->layout, constant).constant;
    return base ? kg_llvm_build_offset(importer->llvm_builder, base, (uint64_t)offset) : NULL;
}

bool kg_localise_program_variables(kg_importer *importer)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel);
    kg_table locals = {.arena = importer->arena};
    kg_llvm_build_before(builder, all.items[0]);
    KG_EACH_GLOBAL(global, importer->source)
    {
        if (LLVMGetPointerAddressSpace(LLVMTypeOf(global)) != 0 || LLVMIsGlobalConstant(global) ||
            LLVMIsDeclaration(global))
            continue;
        LLVMValueRef local = LLVMBuildAlloca(builder, LLVMGlobalGetValueType(global), "");
        LLVMBuildStore(builder, LLVMGetInitializer(global), local);
        kg_table_set(&locals, global, local);
    }
    for (size_t i = 0; i < all.count && locals.count > 0; i++) {
        for (int j = 0; j < LLVMGetNumOperands(all.items[i]); j++) {
            LLVMValueRef local = local_place(importer, &locals, LLVMGetOperand(all.items[i], j));
            if (local)
                LLVMSetOperand(all.items[i], j, local);
        }
    }
    return locals.count > 0;
}
