/* LLVM's types have no names for fields, no signs and no pointees. So fields are numbered, integers
 * are signed, and a pointer takes a buffer of any type. */
#include "import/signature.h"

LLVMTypeRef kg_struct_argument_type(const kg_importer *importer, unsigned index)
{
    LLVMAttributeRef by_value =
        LLVMGetEnumAttributeAtIndex(importer->kernel, index + 1, kg_llvm_attribute_kind("byval"));
    return by_value ? LLVMGetTypeAttributeValue(by_value) : NULL;
}

static void add_fields(const kg_importer *importer, kg_fields *fields, LLVMTypeRef type,
                       const char *name, uint64_t offset)
{
    bool is_pointer = kg_llvm_is_pointer(type);
    kg_dtype dtype = kg_type_dtype(kg_llvm_scalar_type(type));
    if (is_pointer || dtype != KG_DTYPE_UNKNOWN)
        KG_PUSH(importer->arena, *fields,
                (kg_field){name, offset, dtype, is_pointer, .takes_any_type = is_pointer});
    for (unsigned i = 0; i < kg_llvm_member_count(type); i++)
        add_fields(importer, fields, kg_llvm_member_type(type, i),
                   LLVMGetTypeKind(type) == LLVMStructTypeKind
                       ? kg_format(importer->arena, "%s.field%u", name, i)
                       : kg_format(importer->arena, "%s[%u]", name, i),
                   offset + kg_llvm_member_offset(importer->layout, type, i));
}

kg_fields kg_argument_fields(const kg_importer *importer, unsigned index, kg_variable variable)
{
    if (variable.type)
        return kg_variable_fields(importer, variable);
    LLVMTypeRef type = kg_struct_argument_type(importer, index);
    kg_fields fields = {0};
    add_fields(importer, &fields, type ? type : LLVMTypeOf(LLVMGetParam(importer->kernel, index)),
               variable.name, 0);
    return fields;
}
