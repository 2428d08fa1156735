/* Arithmetic on pointers.
 *
 * Null has the offset -BIAS. So an access through a pointer that is either null or in a buffer is
 * out of that buffer's bounds where it is null, and needs no check of its own.
 */
#include "import/pointers.h"

#define BIAS (INT64_C(1) << 40)

enum { SELECTOR_SHIFT = 48 };

static kg_value *selector_of(const kg_importer *importer, const kg_buffer *buffer)
{
    return kg_int(importer->module, KG_I32, buffer->id + 1);
}

kg_pointer kg_pointer_of(kg_importer *importer, LLVMValueRef value)
{
    kg_values parts = kg_parts(importer, value);
    return (kg_pointer){parts.items[0], parts.items[1], kg_targets_of(importer, value)};
}

kg_values kg_pointer_parts(const kg_importer *importer, kg_pointer pointer)
{
    kg_values parts = kg_one_part(importer, pointer.selector);
    KG_PUSH(importer->arena, parts, pointer.offset);
    return parts;
}

kg_pointer kg_buffer_start(const kg_importer *importer, const kg_buffer *buffer)
{
    return (kg_pointer){selector_of(importer, buffer), kg_zero(importer->module, KG_I64), NULL};
}

kg_pointer kg_constant_pointer(const kg_importer *importer, LLVMValueRef constant)
{
    kg_module *module = importer->module;
    if (LLVMIsUndef(constant))
        return (kg_pointer){kg_undef(module, KG_I32), kg_undef(module, KG_I64), NULL};
    if (!LLVMIsNull(constant))
        KG_REFUSE(importer,
                  "a pointer to the function '%s' is kept until run time; choose among direct "
                  "calls with `if` or `switch`, or pass the function as a template argument",
                  kg_llvm_plain_name(importer->arena, constant));
    return (kg_pointer){kg_zero(module, KG_I32), kg_int(module, KG_I64, -BIAS), NULL};
}

kg_value *kg_fixed_part(kg_importer *importer, LLVMValueRef value, size_t index)
{
    bool is_selector = index == 0 && kg_llvm_is_pointer(LLVMTypeOf(value));
    const kg_buffer *buffer = is_selector ? kg_only_target(importer, value) : NULL;
    return buffer ? selector_of(importer, buffer) : NULL;
}

static kg_value *add_bytes(kg_builder *b, kg_value *first, kg_value *second)
{
    if (kg_is_int(first, 0) || kg_is_int(second, 0))
        return kg_is_int(first, 0) ? second : first;
    if (kg_is_const(first) && kg_is_const(second))
        return kg_int(b->module, KG_I64, (int64_t)(first->imm + second->imm));
    return kg_build_unwrapped(b, KG_OP_ADD, first, second);
}

kg_pointer kg_pointer_advance(kg_importer *importer, kg_pointer pointer, kg_value *bytes)
{
    pointer.offset = add_bytes(&importer->b, pointer.offset, bytes);
    return pointer;
}

static kg_value *build_selects(kg_importer *importer, kg_pointer pointer, const kg_buffer *buffer)
{
    return kg_build2(&importer->b, KG_OP_EQ, pointer.selector, selector_of(importer, buffer));
}

kg_pointer kg_translate_indexing(kg_importer *importer, LLVMValueRef gep)
{
    kg_builder *b = &importer->b;
    kg_pointer pointer = kg_pointer_of(importer, LLVMGetOperand(gep, 0));
    kg_displacement sum = kg_llvm_displacement(importer->arena, importer->layout, gep);
    for (size_t i = 0; i < sum.terms.count; i++) {
        struct kg_term term = sum.terms.items[i];
        kg_value *bytes = kg_build_resize(b, KG_I64, kg_scalar_of(importer, term.index), true);
        if (term.stride != 1)
            bytes = kg_build_unwrapped_int(b, KG_OP_MUL, bytes, (int64_t)term.stride);
        pointer = kg_pointer_advance(importer, pointer, bytes);
    }
    return kg_pointer_advance(importer, pointer, kg_int(b->module, KG_I64, sum.constant));
}

static kg_value *buffer_address(const kg_importer *importer, kg_buffer *buffer)
{
    if (buffer->space == KG_GLOBAL)
        return kg_leaf(importer->module, KG_OP_ADDRESS, KG_I64, 0, buffer);
    return kg_int(importer->module, KG_I64, ((int64_t)buffer->id + 1) << SELECTOR_SHIFT);
}

kg_value *kg_pointer_address(kg_importer *importer, kg_pointer pointer)
{
    const kg_targets *targets = pointer.targets;
    bool has_null = targets->may_be_null || targets->buffers.count == 0;
    kg_value *start = has_null ? kg_int(importer->module, KG_I64, BIAS) : NULL;
    for (size_t i = 0; i < targets->buffers.count; i++) {
        kg_buffer *buffer = targets->buffers.items[i];
        kg_value *own = buffer_address(importer, buffer);
        start = start ? kg_build_select(&importer->b, build_selects(importer, pointer, buffer), own,
                                        start)
                      : own;
    }
    return add_bytes(&importer->b, start, pointer.offset);
}

kg_pointer kg_translate_integer_to_pointer(kg_importer *importer, LLVMValueRef cast)
{
    kg_buffer *buffer = kg_only_target(importer, cast);
    if (!buffer)
        KG_REFUSE(importer, "this pointer is made from an integer that does not come from one "
                            "known buffer; pass it as a pointer, and add offsets to that");
    kg_builder *b = &importer->b;
    kg_value *integer = kg_scalar_of(importer, LLVMGetOperand(cast, 0));
    kg_pointer pointer = kg_buffer_start(importer, buffer);
    pointer.offset = kg_build2(b, KG_OP_SUB, kg_build_resize(b, KG_I64, integer, false),
                               buffer_address(importer, buffer));
    if (buffer->space == KG_SHARED) /* PTX keeps such an address in 32 bits */
        pointer.offset =
            kg_build_resize(b, KG_I64, kg_build_resize(b, KG_I32, integer, false), true);
    return pointer;
}

void kg_comparable_pointers(kg_importer *importer, LLVMValueRef first, LLVMValueRef second,
                            kg_value *integers[2])
{
    const kg_buffer *buffer = kg_only_target(importer, first);
    bool share_buffer = buffer && buffer == kg_only_target(importer, second);
    for (int i = 0; i < 2; i++) {
        kg_pointer pointer = kg_pointer_of(importer, i == 0 ? first : second);
        integers[i] = share_buffer ? pointer.offset : kg_pointer_address(importer, pointer);
    }
}

kg_value *kg_pointer_pack(kg_importer *importer, kg_pointer pointer)
{
    kg_builder *b = &importer->b;
    kg_value *selector = kg_build_resize(b, KG_I64, pointer.selector, false);
    kg_value *high = kg_build2_int(b, KG_OP_SHL, selector, SELECTOR_SHIFT);
    return kg_build2(b, KG_OP_ADD, high, kg_build2_int(b, KG_OP_ADD, pointer.offset, BIAS));
}

kg_pointer kg_pointer_unpack(kg_importer *importer, kg_value *packed)
{
    kg_builder *b = &importer->b;
    kg_value *high = kg_build2_int(b, KG_OP_LSHR, packed, SELECTOR_SHIFT);
    kg_value *selector = kg_build_resize(b, KG_I32, high, false);
    kg_value *low = kg_build2_int(b, KG_OP_AND, packed, (INT64_C(1) << SELECTOR_SHIFT) - 1);
    return (kg_pointer){selector, kg_build2_int(b, KG_OP_SUB, low, BIAS), NULL};
}
