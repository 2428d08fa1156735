/* The arguments of a kernel in LLVM IR. Debug information gives their names and types where it is
 * there and fits. Otherwise the name is LLVM's, or argN, and signature.c supplies the type. */
#include "import/foreign.h"
#include "import/signature.h"

#include <ctype.h>
#include <llvm/Config/llvm-config.h>
#include <string.h>

typedef KG_VECTOR(LLVMMetadataRef) nodes;

/* Unoptimised code lists its variables only where it declares them. LLVM 21 has no call for that.
 */
static nodes declared_variables(const kg_importer *importer)
{
    nodes found = {0};
#if LLVM_VERSION_MAJOR <= 20
    LLVMSetIsNewDbgInfoFormat(importer->source, false);
#endif
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel);
    for (size_t i = 0; i < all.count; i++) {
        if (strcmp(kg_llvm_callee(all.items[i]), "llvm.dbg.declare") == 0)
            KG_PUSH(importer->arena, found, LLVMValueAsMetadata(LLVMGetOperand(all.items[i], 1)));
#if LLVM_VERSION_MAJOR >= 22
        for (LLVMDbgRecordRef record = LLVMGetFirstDbgRecord(all.items[i]); record;
             record = LLVMGetNextDbgRecord(record))
            if (LLVMDbgRecordGetKind(record) == LLVMDbgRecordDeclare)
                KG_PUSH(importer->arena, found, LLVMDbgVariableRecordGetVariable(record));
#endif
    }
#if LLVM_VERSION_MAJOR <= 20
    LLVMSetIsNewDbgInfoFormat(importer->source, true);
#endif
    return found;
}

static kg_variables find_variables(kg_importer *importer)
{
    kg_variables variables = kg_function_variables(importer, importer->kernel);
    nodes declared = variables.count ? (nodes){0} : declared_variables(importer);
    for (size_t i = 0; i < declared.count; i++)
        if (LLVMDIVariableGetScope(declared.items[i]) == LLVMGetSubprogram(importer->kernel))
            KG_PUSH(importer->arena, variables, kg_read_variable(importer, declared.items[i]));
    return variables;
}

static bool fits(const kg_importer *importer, unsigned index, kg_variable variable)
{
    LLVMTypeRef type = LLVMTypeOf(LLVMGetParam(importer->kernel, index));
    if (!variable.type || kg_struct_argument_type(importer, index))
        return variable.type != NULL;
    kg_fields fields = kg_variable_fields(importer, variable);
    return fields.count == 1 &&
           (fields.items[0].is_pointer
                ? kg_llvm_is_pointer(type)
                : kg_dtype_type(fields.items[0].dtype) == kg_llvm_scalar_type(type));
}

static bool is_taken(const kg_strings *names, const char *name)
{
    return !(isalpha((unsigned char)*name) || *name == '_') || kg_strings_contain(names, name);
}

void kg_declare_foreign_arguments(kg_importer *importer)
{
    if (kg_declare_numba_arguments(importer))
        return;
    unsigned count = LLVMCountParams(importer->kernel);
    kg_variables variables = find_variables(importer);
    bool is_described = variables.count >= count;
    for (unsigned i = 0; i < count && is_described; i++)
        is_described = fits(importer, i, variables.items[i]);
    kg_strings names = {0};
    for (unsigned i = 0; i < count; i++) {
        const char *own = kg_llvm_name(LLVMGetParam(importer->kernel, i));
        kg_variable variable = is_described ? variables.items[i]
                                            : (kg_variable){kg_format(importer->arena, "%s", own),
                                                            NULL, importer->b.position};
        if (is_taken(&names, variable.name))
            variable.name = kg_format(importer->arena, "arg%u", i);
        KG_PUSH(importer->arena, names, variable.name);
        kg_declare_argument(importer, i, variable);
    }
}

/* An optimiser copies floats as integers, so integers tell nothing. */
void kg_infer_buffer_types(const kg_function *function)
{
    kg_module *module = function->module;
    unsigned *types = KG_NEW_ARRAY(module->scratch, unsigned, module->buffers.count);
    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_MEMORY)
            types[inst->buffer->id] |= 1U << kg_access_type(inst);
    for (size_t i = 0; i < module->buffers.count; i++) {
        kg_buffer *buffer = module->buffers.items[i];
        if (!buffer->takes_any_type || buffer->dtype != KG_DTYPE_UNKNOWN ||
            __builtin_popcount(types[i]) != 1 || !kg_type_is_float(__builtin_ctz(types[i])))
            continue;
        buffer->dtype = kg_type_dtype(__builtin_ctz(types[i]));
        buffer->takes_any_type = false;
    }
}
