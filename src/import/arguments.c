/* The kernel's arguments, as the scalars and buffers that a launch binds by name.
 *
 * A struct arrives in memory. It is replaced by a local variable, filled with one call for each
 * field. LLVM then dissolves the variable like any other, and each call that stays is one input.
 */
#include "import/metal.h"
#include "import/opencl.h"
#include "import/program_variables.h"
#include "import/signature.h"

#include <string.h>

#define FIELD_PREFIX "__kg_field."

enum { LARGEST_ARGUMENT = 32764 }; /* CUDA's limit, in bytes */
enum { LARGEST_REFERENT = 1024 };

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

void kg_fill_from_inputs(kg_importer *importer, LLVMValueRef place, kg_fields fields,
                         kg_position position)
{
    LLVMBuilderRef builder = importer->llvm_builder;
    for (size_t i = 0; i < fields.count; i++) {
        add_input(importer, fields.items[i], position);
        LLVMBuildStore(builder, build_field(importer, builder, fields.items[i]),
                       kg_llvm_build_offset(builder, place, fields.items[i].offset));
    }
}

/* The argument is a pointer to a `type`, or a vector. */
static void declare_struct(kg_importer *importer, unsigned index, LLVMTypeRef type,
                           kg_variable variable)
{
    unsigned long long bytes = LLVMABISizeOfType(importer->layout, type);
    if (bytes > LARGEST_ARGUMENT)
        kg_raise(importer->arena, KG_UNSUPPORTED, variable.position,
                 "the argument '%s' takes %llu bytes, and a kernel can be passed %d; pass a "
                 "pointer to it",
                 variable.name, bytes, LARGEST_ARGUMENT);
    LLVMBuilderRef builder = importer->llvm_builder;
    LLVMValueRef first = LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(importer->kernel));
    LLVMValueRef argument = LLVMGetParam(importer->kernel, index);
    LLVMPositionBuilderBefore(builder, first);
    LLVMValueRef copy =
        LLVMBuildAlloca(builder, type, kg_format(importer->arena, "%s.copy", variable.name));
    LLVMSetAlignment(copy, LLVMGetAlignment(copy) > 16 ? LLVMGetAlignment(copy) : 16);
    kg_fill_from_inputs(importer, copy, kg_argument_fields(importer, index, variable),
                        variable.position);
    LLVMReplaceAllUsesWith(argument, kg_llvm_is_pointer(LLVMTypeOf(argument))
                                         ? copy
                                         : LLVMBuildLoad2(builder, type, copy, ""));
}

/* One input gives the buffer and its size; see kg_is_shared_argument in the runtime. */
static void declare_shared(kg_importer *importer, LLVMValueRef argument, kg_variable variable)
{
    kg_fields fields = kg_variable_fields(importer, variable);
    if (fields.count != 1 || !fields.items[0].is_pointer)
        kg_raise(importer->arena, KG_UNSUPPORTED, variable.position,
                 "the argument '%s' lies in shared memory; make it a pointer", variable.name);
    kg_buffer *buffer = kg_module_add_buffer(importer->module, variable.name, KG_SHARED,
                                             KG_ROLE_USER, fields.items[0].dtype, 0);
    buffer->parameter = (int)importer->inputs.count;
    buffer->takes_any_type = true; /* kernels carve it up, whatever type they declare */
    buffer->position = variable.position;
    add_input(importer, (kg_field){variable.name, .dtype = KG_DTYPE_UINT32}, variable.position);
    kg_table_set(&importer->variables, argument, buffer);
}

void kg_declare_argument(kg_importer *importer, unsigned index, kg_variable variable)
{
    LLVMValueRef argument = LLVMGetParam(importer->kernel, index);
    LLVMTypeRef type = LLVMGetTypeKind(LLVMTypeOf(argument)) == LLVMVectorTypeKind
                           ? LLVMTypeOf(argument)
                           : kg_struct_argument_type(importer, index);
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

/* A reference to something small that cannot change is given as a value. */
static void declare_metal_argument(kg_importer *importer, unsigned index, kg_variable variable)
{
    LLVMValueRef argument = LLVMGetParam(importer->kernel, index);
    LLVMMetadataRef referent = kg_const_referent(importer, variable.type);
    uint64_t bytes = referent ? LLVMDITypeGetSizeInBits(referent) / 8 : 0;
    LLVMTypeRef room = LLVMArrayType2(LLVMInt8TypeInContext(importer->context), bytes);
    if (kg_starts_with(variable.name, KG_SUPPLIED_PREFIX)) {
        LLVMReplaceAllUsesWith(argument, LLVMGetUndef(LLVMTypeOf(argument)));
    } else if (kg_starts_with(variable.name, KG_SHARED_PREFIX)) {
        variable.name += strlen(KG_SHARED_PREFIX);
        declare_shared(importer, argument, variable);
    } else if (referent && bytes <= LARGEST_REFERENT) {
        variable.type = referent;
        declare_struct(importer, index, room, variable);
    } else {
        kg_declare_argument(importer, index, variable);
    }
}

static void declare_in_language(kg_importer *importer, unsigned index, kg_variable variable)
{
    LLVMValueRef argument = LLVMGetParam(importer->kernel, index);
    LLVMTypeRef type = LLVMTypeOf(argument);
    if (importer->request->language == KG_OPENCL)
        kg_check_opencl_argument(importer, variable);
    if (importer->request->language == KG_METAL)
        declare_metal_argument(importer, index, variable);
    else if (kg_llvm_is_pointer(type) && LLVMGetPointerAddressSpace(type) == KG_ADDRESS_SHARED)
        declare_shared(importer, argument, variable);
    else
        kg_declare_argument(importer, index, variable);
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
        declare_in_language(importer, i, variable);
    }
    if (importer->request->language == KG_METAL)
        kg_initialise_program_variables(importer);
}

kg_value *kg_input_leaf(const kg_importer *importer, LLVMValueRef value)
{
    if (kg_starts_with(kg_llvm_callee(value), FIELD_PREFIX))
        return importer->inputs.items[LLVMConstIntGetZExtValue(LLVMGetOperand(value, 0))];
    return LLVMIsAArgument(value) ? kg_table_get(&importer->arguments, value) : NULL;
}
