/* The kernel's arguments, as the scalars and buffers that a launch binds by name.
 *
 * A struct arrives in memory. It is replaced by a local variable, filled with one call for each
 * field. LLVM then dissolves the variable like any other, and each call that stays is one input.
 */
#include "import/signature.h"

#include <string.h>

#define FIELD_PREFIX "__kg_field."

enum { LARGEST_ARGUMENT = 32764 }; /* CUDA's limit, in bytes */

static kg_value *add_input(kg_importer *importer, kg_field field, kg_position position)
{
    kg_module *module = importer->module;
    int parameter = (int)importer->inputs.count;
    kg_value *leaf = NULL;
    if (field.is_pointer) {
        kg_buffer *buffer =
            kg_module_add_buffer(module, field.name, KG_GLOBAL, KG_ROLE_USER, field.dtype, 0);
        buffer->takes_any_type = field.takes_any_type;
        buffer->element = field.element;
        buffer->parameter = parameter;
        buffer->position = position;
        leaf = kg_leaf(module, KG_OP_ADDRESS, KG_I64, 0, buffer);
    } else {
        leaf = kg_module_add_scalar(module, field.name, field.dtype, parameter);
        module->scalars.items[leaf->imm].position = position;
    }
    KG_PUSH(importer->arena, importer->inputs, leaf);
    return leaf;
}

/* A call that stands for the latest input. */
static LLVMValueRef build_field(const kg_importer *importer, LLVMBuilderRef builder, kg_field field)
{
    LLVMContextRef context = importer->context;
    LLVMTypeRef type = field.is_pointer ? LLVMPointerTypeInContext(context, 0)
                                        : kg_llvm_type(context, kg_dtype_type(field.dtype));
    LLVMTypeRef index_type = LLVMInt32TypeInContext(context);
    LLVMTypeRef signature = LLVMFunctionType(type, &index_type, 1, false);
    const char *name = kg_format(importer->arena, FIELD_PREFIX "%s",
                                 field.is_pointer ? "pointer" : kg_dtype_name(field.dtype));
    LLVMValueRef function = LLVMGetNamedFunction(importer->source, name);
    if (!function) {
        function = LLVMAddFunction(importer->source, name, signature);
        static const char *const harmless[] = {"memory", "nounwind", "willreturn"};
        for (size_t i = 0; i < KG_LENGTH(harmless); i++)
            LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                                    kg_llvm_attribute(context, harmless[i]));
    }
    LLVMValueRef index = LLVMConstInt(index_type, importer->inputs.count - 1, false);
    LLVMValueRef call = LLVMBuildCall2(builder, signature, function, &index, 1, "");
    bool is_bool = !field.is_pointer && field.dtype == KG_DTYPE_BOOL;
    return is_bool ? LLVMBuildZExt(builder, call, LLVMInt8TypeInContext(context), "") : call;
}

static void declare_struct(kg_importer *importer, unsigned index, LLVMTypeRef type,
                           kg_variable variable)
{
    unsigned long long bytes = LLVMABISizeOfType(importer->layout, type);
    if (bytes > LARGEST_ARGUMENT)
        kg_raise(importer->arena, KG_UNSUPPORTED, variable.position,
                 "the argument '%s' takes %llu bytes, and a kernel can be passed %d; pass a "
                 "pointer to it",
                 variable.name, bytes, LARGEST_ARGUMENT);
    kg_fields fields = kg_argument_fields(importer, index, variable);
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMValueRef first = LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(importer->kernel));
    LLVMPositionBuilderBefore(builder, first);
    LLVMValueRef copy =
        LLVMBuildAlloca(builder, type, kg_format(importer->arena, "%s.copy", variable.name));
    LLVMReplaceAllUsesWith(LLVMGetParam(importer->kernel, index), copy);
    for (size_t i = 0; i < fields.count; i++) {
        add_input(importer, fields.items[i], variable.position);
        LLVMBuildStore(builder, build_field(importer, builder, fields.items[i]),
                       kg_llvm_build_offset(builder, copy, fields.items[i].offset));
    }
}

void kg_declare_argument(kg_importer *importer, unsigned index, kg_variable variable)
{
    LLVMValueRef argument = LLVMGetParam(importer->kernel, index);
    LLVMTypeRef type = kg_struct_argument_type(importer, index);
    if (type) {
        declare_struct(importer, index, type, variable);
        return;
    }
    kg_fields fields = kg_argument_fields(importer, index, variable);
    if (fields.count != 1 || kg_llvm_is_aggregate(LLVMTypeOf(argument)))
        kg_raise(importer->arena, KG_UNSUPPORTED, variable.position,
                 "the type of the argument '%s' cannot be passed; use a number, a pointer or a "
                 "plain struct",
                 variable.name);
    kg_table_set(&importer->arguments, argument,
                 add_input(importer, fields.items[0], variable.position));
}

/* The members of a parameter pack share one name. */
static bool has_own_name(const kg_variables *variables, unsigned count, unsigned index)
{
    for (unsigned i = 0; i < count; i++)
        if (i != index && strcmp(variables->items[i].name, variables->items[index].name) == 0)
            return false;
    return *variables->items[index].name != '\0';
}

void kg_declare_arguments(kg_importer *importer)
{
    kg_variables variables = kg_function_variables(importer, importer->kernel);
    unsigned count = LLVMCountParams(importer->kernel);
    if (variables.count < count)
        KG_REFUSE(importer, "the kernel's arguments have no debug information; remove its "
                            "'nodebug' attribute");
    for (unsigned i = 0; i < count; i++) {
        kg_variable variable = variables.items[i];
        if (!has_own_name(&variables, count, i))
            variable.name = kg_format(importer->arena, "arg%u", i);
        kg_declare_argument(importer, i, variable);
    }
}

kg_value *kg_input_leaf(const kg_importer *importer, LLVMValueRef value)
{
    if (kg_starts_with(kg_llvm_callee(value), FIELD_PREFIX))
        return importer->inputs.items[LLVMConstIntGetZExtValue(LLVMGetOperand(value, 0))];
    return LLVMIsAArgument(value) ? kg_table_get(&importer->arguments, value) : NULL;
}
