/* The parts of LLVM's values, and how they get out of the regions that define them. */
#include "import/values.h"
#include "import/instructions.h"
#include "import/names.h"
#include "import/pointers.h"

#include <assert.h>

size_t kg_part_count(LLVMTypeRef type)
{
    if (!kg_llvm_is_aggregate(type))
        return kg_llvm_is_pointer(type) ? 2 : 1;
    size_t count = 0;
    for (unsigned i = 0; i < kg_llvm_member_count(type); i++)
        count += kg_part_count(kg_llvm_member_type(type, i));
    return count;
}

kg_type kg_require_scalar(const kg_importer *importer, LLVMTypeRef type)
{
    kg_type scalar = kg_llvm_scalar_type(type);
    if (scalar == KG_VOID)
        KG_REFUSE(importer,
                  "numbers of %llu bits are not supported; use types of 8, 16, 32 or 64 bits",
                  LLVMSizeOfTypeInBits(importer->layout, type));
    return scalar;
}

kg_values kg_one_part(const kg_importer *importer, kg_value *value)
{
    kg_values parts = {KG_NEW(importer->arena, kg_value *), 1, 1};
    parts.items[0] = value;
    return parts;
}

void kg_append_parts(const kg_importer *importer, kg_values *list, kg_values more)
{
    for (size_t i = 0; i < more.count; i++)
        KG_PUSH(importer->arena, *list, more.items[i]);
}

/* ---- Leaving regions ---- */

/* The result that carries `value` out of `region`, which defines it. A use is dominated by its
 * definition, so in a loop it is the last trip's value that counts. */
static kg_value *lift(kg_importer *importer, kg_value *value, const kg_region *region)
{
    kg_value *result = kg_table_get(&importer->lifted, value);
    if (result)
        return result;
    kg_value *owner = region->owner, *none = kg_undef(importer->module, value->type);
    if (owner->op == KG_OP_LOOP) {
        kg_value *variable = kg_loop_add_variable(importer->module, owner, none);
        kg_loop_set_next(variable, value);
        result = kg_loop_final(variable);
    } else {
        bool is_first = region == owner->regions[0];
        result = kg_if_add_result(importer->module, owner, is_first ? value : none,
                                  is_first ? none : value);
    }
    result->name = value->name;
    kg_table_set(&importer->lifted, value, result);
    return result;
}

static kg_value *visible_in(kg_importer *importer, kg_value *value, const kg_region *region)
{
    for (;;) {
        const kg_region *home = kg_defining_region(value);
        if (!home || kg_region_encloses(home, region))
            return value;
        value = lift(importer, value, home);
    }
}

kg_value *kg_visible(kg_importer *importer, kg_value *value)
{
    return visible_in(importer, value, importer->b.region);
}

kg_value *kg_join(kg_importer *importer, kg_value *branch, kg_value *if_true, kg_value *if_false)
{
    if_true = visible_in(importer, if_true, branch->regions[0]);
    if_false = visible_in(importer, if_false, branch->regions[1]);
    return if_true == if_false ? if_true
                               : kg_if_add_result(importer->module, branch, if_true, if_false);
}

/* ---- Parts ---- */

static kg_values constant_parts(kg_importer *importer, LLVMValueRef constant)
{
    LLVMTypeRef type = LLVMTypeOf(constant);
    if (LLVMIsAConstantExpr(constant))
        return kg_translate_operation(importer, constant);
    if (kg_llvm_is_pointer(type))
        return kg_pointer_parts(importer, kg_constant_pointer(importer, constant));
    if (kg_llvm_is_aggregate(type)) {
        kg_values parts = {0};
        for (unsigned i = 0; i < kg_llvm_member_count(type); i++)
            kg_append_parts(importer, &parts,
                            kg_parts(importer, LLVMGetAggregateElement(constant, i)));
        return parts;
    }
    kg_type scalar = kg_require_scalar(importer, type);
    return kg_one_part(importer, LLVMIsUndef(constant)
                                     ? kg_undef(importer->module, scalar)
                                     : kg_leaf(importer->module, KG_OP_CONST, scalar,
                                               kg_llvm_constant_bits(constant), NULL));
}

kg_values kg_parts(kg_importer *importer, LLVMValueRef value)
{
    kg_buffer *root = kg_root_buffer(importer, value);
    if (root)
        return kg_pointer_parts(importer, kg_buffer_start(importer, root));
    kg_value *input = kg_input_leaf(importer, value);
    if (input)
        return kg_one_part(importer, input);
    if (LLVMIsAConstant(value))
        return constant_parts(importer, value);
    const kg_values *defined = kg_table_get(&importer->parts, value);
    kg_values parts = {0};
    for (size_t i = 0; i < defined->count; i++) {
        kg_value *fixed = kg_fixed_part(importer, value, i);
        KG_PUSH(importer->arena, parts, fixed ? fixed : kg_visible(importer, defined->items[i]));
    }
    return parts;
}

kg_value *kg_scalar_of(kg_importer *importer, LLVMValueRef value)
{
    kg_values parts = kg_parts(importer, value);
    assert(parts.count == 1);
    return parts.items[0];
}

void kg_define(kg_importer *importer, LLVMValueRef inst, kg_values parts)
{
    const char *name = kg_marked_name(importer->arena, inst);
    for (size_t i = 0; i < parts.count; i++)
        if (!parts.items[i]->name && kg_class(parts.items[i]) != KG_CLASS_LEAF)
            parts.items[i]->name = name;
    kg_values *kept = KG_NEW(importer->arena, kg_values);
    *kept = parts;
    kg_table_set(&importer->parts, inst, kept);
}

/* ---- Bits ---- */

static kg_value *build_bits(kg_builder *b, kg_value *value)
{
    if (!kg_type_is_float(value->type))
        return value;
    return kg_build_convert(b, KG_OP_BITCAST, kg_integer_type(kg_type_size(value->type)), value);
}

/* The bits of `parts` from `first` on, as the integer `type`. */
static kg_value *gather_bits(kg_builder *b, kg_values parts, unsigned first, kg_type type)
{
    unsigned width = kg_type_bits(parts.items[0]->type);
    kg_value *word = NULL;
    for (unsigned at = 0; at < kg_type_bits(type); at += width) {
        kg_value *piece = build_bits(b, parts.items[(first + at) / width]);
        if (first % width)
            piece = kg_build2_int(b, KG_OP_LSHR, piece, first % width);
        piece = kg_build_resize(b, type, piece, false);
        word = word ? kg_build2(b, KG_OP_OR, word, kg_build2_int(b, KG_OP_SHL, piece, at)) : piece;
    }
    return word;
}

kg_values kg_regroup_bits(kg_importer *importer, kg_values parts, kg_type type)
{
    kg_builder *b = &importer->b;
    kg_type integer = kg_type_is_float(type) ? kg_integer_type(kg_type_size(type)) : type;
    unsigned total = (unsigned)parts.count * kg_type_bits(parts.items[0]->type);
    kg_values regrouped = {0};
    for (unsigned first = 0; first < total; first += kg_type_bits(type))
        KG_PUSH(importer->arena, regrouped,
                kg_build_convert(b, KG_OP_BITCAST, type, gather_bits(b, parts, first, integer)));
    return regrouped;
}
