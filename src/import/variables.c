/* The buffers for variables in memory: __constant__ and __device__ ones, which a launch may bind,
 * constant tables, shared arrays, and the local arrays that LLVM could not dissolve. */
#include "import/debug.h"
#include "import/names.h"
#include "import/shared_objects.h"

#include <ctype.h>
#include <string.h>

static void write_constant(const kg_importer *importer, LLVMValueRef constant, uint8_t *bytes)
{
    LLVMTypeRef type = LLVMTypeOf(constant);
    if (LLVMIsNull(constant) || LLVMIsUndef(constant))
        return;
    for (unsigned i = 0; i < kg_llvm_member_count(type); i++)
        write_constant(importer, LLVMGetAggregateElement(constant, i),
                       bytes + kg_llvm_member_offset(importer->layout, type, i));
    kg_type scalar = kg_llvm_scalar_type(type);
    if (scalar == KG_VOID || LLVMIsAConstantExpr(constant))
        return; /* a pointer, which is refused where it is loaded */
    uint64_t bits = kg_llvm_constant_bits(constant);
    for (unsigned i = 0; i < kg_type_size(scalar); i++)
        bytes[i] = (uint8_t)(bits >> 8 * i);
}

static bool is_word_character(char character)
{
    return isalnum((unsigned char)character) || character == '_';
}

/* To LLVM an initialiser of zeros is the same as none, so only the text can tell. */
static bool source_initialises(kg_arena *arena, kg_variable variable)
{
    const char *at = variable.position.file ? kg_read_text(arena, variable.position.file) : NULL;
    for (unsigned line = 1; at && line < variable.position.line; line++)
        at = strchr(at, '\n') ? strchr(at, '\n') + 1 : NULL;
    const char *start = at;
    size_t length = strlen(variable.name);
    for (; at && *at && *at != '\n'; at++) {
        if (strncmp(at, variable.name, length) != 0 || is_word_character(at[length]) ||
            (at > start && is_word_character(at[-1])))
            continue;
        char next = at[strcspn(at, "={;,")];
        return next == '=' || next == '{';
    }
    return false;
}

static kg_dtype layout_dtype(LLVMTypeRef type)
{
    LLVMTypeRef scalar = kg_llvm_uniform_scalar(type);
    return scalar ? kg_type_dtype(kg_llvm_scalar_type(scalar)) : KG_DTYPE_UNKNOWN;
}

static kg_buffer *add_buffer(kg_importer *importer, kg_variable variable, kg_space space,
                             LLVMTypeRef type)
{
    kg_dtype dtype =
        variable.type ? kg_declared_dtype(importer, variable.type) : layout_dtype(type);
    kg_buffer *buffer = kg_module_add_buffer(importer->module, variable.name, space, KG_ROLE_USER,
                                             dtype, LLVMABISizeOfType(importer->layout, type));
    buffer->position = variable.position;
    if (space == KG_GLOBAL)
        buffer->element = kg_declared_element(importer, variable.type);
    return buffer;
}

static kg_buffer *declare_shared(kg_importer *importer, LLVMValueRef global, kg_variable variable)
{
    bool is_dynamic = LLVMIsDeclaration(global);
    for (size_t i = 0; is_dynamic && i < importer->module->buffers.count; i++)
        if (importer->module->buffers.items[i]->is_dynamic)
            return importer->module->buffers.items[i];
    if (kg_starts_with(variable.name, KG_ROOM_PREFIX))
        variable.name += strlen(KG_ROOM_PREFIX);
    kg_buffer *buffer = add_buffer(importer, variable, KG_SHARED, LLVMGlobalGetValueType(global));
    buffer->is_dynamic = is_dynamic;
    buffer->size = is_dynamic ? 0 : buffer->size;
    return buffer;
}

static void copy_initialiser(const kg_importer *importer, LLVMValueRef global, kg_buffer *buffer)
{
    uint8_t *bytes = KG_NEW_ARRAY(importer->arena, uint8_t, buffer->size);
    write_constant(importer, LLVMGetInitializer(global), bytes);
    buffer->initial = bytes;
}

static kg_buffer *declare_table(kg_importer *importer, LLVMValueRef global, kg_variable variable)
{
    /* clang calls the initialiser of a local array "__const.function.array". */
    const char *last_dot = strrchr(kg_llvm_name(global), '.');
    if (!variable.type && last_dot)
        variable.name = kg_format(importer->arena, "%s",
                                  isdigit((unsigned char)last_dot[1]) ? "table" : last_dot + 1);
    variable.name = *variable.name ? variable.name : "text";
    kg_buffer *buffer = add_buffer(importer, variable, KG_CONSTANT, LLVMGlobalGetValueType(global));
    copy_initialiser(importer, global, buffer);
    return buffer;
}

bool kg_is_input_name(const kg_importer *importer, const char *name)
{
    for (size_t i = 0; i < importer->inputs.count; i++) {
        const kg_value *input = importer->inputs.items[i];
        if (strcmp(input->buffer ? input->buffer->name : input->name, name) == 0)
            return true;
    }
    return false;
}

static kg_buffer *declare_input(kg_importer *importer, LLVMValueRef global, kg_variable variable)
{
    /* A variable may be hidden by an argument, or have a namesake in another scope. */
    while (kg_is_input_name(importer, variable.name))
        variable.name = kg_format(importer->arena, "%s_", variable.name);
    kg_buffer *buffer = add_buffer(importer, variable, KG_GLOBAL, LLVMGlobalGetValueType(global));
    buffer->parameter = (int)importer->inputs.count;
    KG_PUSH(importer->arena, importer->inputs,
            kg_leaf(importer->module, KG_OP_ADDRESS, KG_I64, 0, buffer));
    LLVMValueRef contents = LLVMGetInitializer(global);
    if (contents && !LLVMIsUndef(contents) &&
        (!LLVMIsNull(contents) || source_initialises(importer->arena, variable)))
        copy_initialiser(importer, global, buffer);
    return buffer;
}

static kg_buffer *declare_global(kg_importer *importer, LLVMValueRef global)
{
    kg_variable variable = kg_global_variable(importer, global);
    if (LLVMGetPointerAddressSpace(LLVMTypeOf(global)) == KG_ADDRESS_SHARED)
        return declare_shared(importer, global, variable);
    if (LLVMIsGlobalConstant(global) && !LLVMIsDeclaration(global))
        return declare_table(importer, global, variable);
    return declare_input(importer, global, variable);
}

static kg_buffer *declare_local(kg_importer *importer, LLVMValueRef alloca)
{
    const char *name = kg_marked_name(importer->arena, alloca);
    kg_variable variable = {.name = name ? name : "temporary"};
    LLVMUseRef use = LLVMGetFirstUse(alloca);
    variable.position =
        kg_instruction_position(importer, use ? LLVMGetUser(use) : alloca, importer->b.position);
    LLVMValueRef count = LLVMGetOperand(alloca, 0);
    if (!LLVMIsAConstantInt(count))
        kg_raise(importer->arena, KG_UNSUPPORTED, variable.position,
                 "the size of the local array '%s' is not a constant; give it a fixed size",
                 variable.name);
    return add_buffer(
        importer, variable, KG_PRIVATE,
        LLVMArrayType2(LLVMGetAllocatedType(alloca), LLVMConstIntGetZExtValue(count)));
}

/* Whether `constant` reaches the kernel other than as the text of a message. */
static bool is_used(LLVMValueRef constant)
{
    for (LLVMUseRef use = LLVMGetFirstUse(constant); use; use = LLVMGetNextUse(use)) {
        LLVMValueRef user = LLVMGetUser(use);
        if (LLVMIsAInstruction(user) ? strcmp(kg_llvm_callee(user), "__kg_fault") != 0
                                     : LLVMIsAConstantExpr(user) && is_used(user))
            return true;
    }
    return false;
}

void kg_declare_variables(kg_importer *importer)
{
    KG_EACH_GLOBAL(global, importer->source)
    if (is_used(global))
        kg_table_set(&importer->variables, global, declare_global(importer, global));
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel);
    for (size_t i = 0; i < all.count; i++)
        if (LLVMIsAAllocaInst(all.items[i]))
            kg_table_set(&importer->variables, all.items[i], declare_local(importer, all.items[i]));
}

kg_buffer *kg_root_buffer(const kg_importer *importer, LLVMValueRef value)
{
    const kg_value *input = kg_input_leaf(importer, value);
    return input ? input->buffer : kg_table_get(&importer->variables, value);
}

void kg_zero_written_variables(const kg_function *function)
{
    KG_WALK (inst, function->body) {
        kg_buffer *buffer = inst->buffer;
        if (buffer && kg_writes_memory(inst) && buffer->space == KG_GLOBAL && buffer->size > 0 &&
            !buffer->initial)
            buffer->initial = KG_NEW_ARRAY(function->module->arena, uint8_t, buffer->size);
    }
}
