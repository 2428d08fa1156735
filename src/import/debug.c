/* Reading debug information. The C API names few of a node's parts, so most are found by their
 * place among its operands. */
#include "import/debug.h"

#include <llvm/Config/llvm-config.h>
#include <string.h>

enum { MOST_LISTED_MEMBERS = 4096 }; /* past that, arrays of structs are not spelled out */

enum operand {
    SCOPE_PARENT = 1,
    SCOPE_NAME = 2,
    FUNCTION_VARIABLES = 7,
    VARIABLE_NAME = 1,
    VARIABLE_TYPE = 3,
    TYPE_BASE = LLVM_VERSION_MAJOR >= 21 ? 5 : 3,
    TYPE_MEMBERS = TYPE_BASE + 1,
};

/* As DWARF numbers them. */
enum tag {
    TAG_ARRAY = 0x01,
    TAG_CLASS = 0x02,
    TAG_ENUMERATION = 0x04,
    TAG_MEMBER = 0x0d,
    TAG_POINTER = 0x0f,
    TAG_REFERENCE = 0x10,
    TAG_STRUCT = 0x13,
    TAG_TYPEDEF = 0x16,
    TAG_UNION = 0x17,
    TAG_INHERITANCE = 0x1c,
    TAG_BASE = 0x24,
    TAG_CONST = 0x26,
    TAG_VOLATILE = 0x35,
    TAG_RESTRICT = 0x37,
    TAG_NAMESPACE = 0x39,
    TAG_ATOMIC = 0x47,
};

static kg_llvm_values operands(const kg_importer *importer, LLVMMetadataRef node)
{
    if (!node)
        return (kg_llvm_values){0};
    LLVMValueRef value = LLVMMetadataAsValue(importer->context, node);
    size_t count = LLVMGetMDNodeNumOperands(value);
    kg_llvm_values all = {KG_NEW_ARRAY(importer->arena, LLVMValueRef, count), count, count};
    LLVMGetMDNodeOperands(value, all.items);
    return all;
}

static LLVMMetadataRef operand(const kg_importer *importer, LLVMMetadataRef node, size_t index)
{
    kg_llvm_values all = operands(importer, node);
    return index < all.count && all.items[index] ? LLVMValueAsMetadata(all.items[index]) : NULL;
}

static const char *text_operand(const kg_importer *importer, LLVMMetadataRef node, size_t index)
{
    kg_llvm_values all = operands(importer, node);
    if (index >= all.count || !all.items[index])
        return "";
    unsigned length = 0;
    const char *text = LLVMGetMDString(all.items[index], &length);
    return text ? kg_copy_string(importer->arena, text, length) : "";
}

static enum tag tag_of(LLVMMetadataRef node)
{
    return node ? LLVMGetDINodeTag(node) : 0;
}

/* ---- Positions and names ---- */

static kg_position position_in(kg_importer *importer, LLVMMetadataRef file, unsigned line,
                               unsigned column)
{
    if (!file || line == 0)
        return KG_NOWHERE;
    const char *name = kg_table_get(&importer->files, file);
    if (!name) {
        unsigned length = 0;
        const char *path = LLVMDIFileGetFilename(file, &length);
        name =
            kg_request_user_file(importer->request, kg_copy_string(importer->arena, path, length));
        name = name ? name : "";
        kg_table_set(&importer->files, file, (void *)name);
    }
    return *name ? (kg_position){name, line, column} : KG_NOWHERE;
}

kg_position kg_location_position(kg_importer *importer, LLVMMetadataRef location,
                                 kg_position otherwise)
{
    for (LLVMMetadataRef at = location; at; at = LLVMDILocationGetInlinedAt(at)) {
        kg_position position = position_in(importer, LLVMDIScopeGetFile(LLVMDILocationGetScope(at)),
                                           LLVMDILocationGetLine(at), LLVMDILocationGetColumn(at));
        if (position.file)
            return position;
    }
    return otherwise;
}

kg_position kg_instruction_position(kg_importer *importer, LLVMValueRef inst, kg_position otherwise)
{
    return kg_location_position(importer, LLVMInstructionGetDebugLoc(inst), otherwise);
}

kg_position kg_function_position(kg_importer *importer, LLVMValueRef function)
{
    LLVMMetadataRef node = LLVMGetSubprogram(function);
    return node ? position_in(importer, LLVMDIScopeGetFile(node), LLVMDISubprogramGetLine(node), 0)
                : KG_NOWHERE;
}

const char *kg_qualified_name(const kg_importer *importer, LLVMValueRef function)
{
    LLVMMetadataRef node = LLVMGetSubprogram(function);
    if (!node)
        return kg_llvm_plain_name(importer->arena, function);
    const char *name = text_operand(importer, node, SCOPE_NAME);
    while (tag_of(node = operand(importer, node, SCOPE_PARENT)) == TAG_NAMESPACE) {
        const char *scope = text_operand(importer, node, SCOPE_NAME);
        name = *scope ? kg_format(importer->arena, "%s::%s", scope, name) : name;
    }
    return name;
}

static uint64_t place_in_file(LLVMMetadataRef location)
{
    return (uint64_t)LLVMDILocationGetLine(location) << 32 | LLVMDILocationGetColumn(location);
}

kg_extent kg_loop_extent(const kg_importer *importer, LLVMValueRef back_branch)
{
    static const char kind[] = "llvm.loop";
    LLVMValueRef node = LLVMGetMetadata(
        back_branch, LLVMGetMDKindIDInContext(importer->context, kind, sizeof kind - 1));
    LLVMMetadataRef loop = node ? LLVMValueAsMetadata(node) : NULL;
    kg_extent extent = {operand(importer, loop, 1), operand(importer, loop, 2)};
    bool is_known = extent.start && extent.end &&
                    LLVMGetMetadataKind(extent.start) == LLVMDILocationMetadataKind &&
                    LLVMGetMetadataKind(extent.end) == LLVMDILocationMetadataKind;
    /* All of a macro lies at one place, also what follows a loop in it. */
    return is_known && place_in_file(extent.start) < place_in_file(extent.end) ? extent
                                                                               : (kg_extent){0};
}

bool kg_lies_outside(LLVMValueRef inst, kg_extent extent)
{
    LLVMMetadataRef at = LLVMInstructionGetDebugLoc(inst);
    if (!at || LLVMDILocationGetLine(at) == 0)
        return false;
    LLVMMetadataRef call = LLVMDILocationGetInlinedAt(extent.start);
    while (at && LLVMDILocationGetInlinedAt(at) != call)
        at = LLVMDILocationGetInlinedAt(at);
    return !at || place_in_file(at) < place_in_file(extent.start) ||
           place_in_file(at) > place_in_file(extent.end);
}

kg_variable kg_read_variable(kg_importer *importer, LLVMMetadataRef node)
{
    return (kg_variable){
        text_operand(importer, node, VARIABLE_NAME), operand(importer, node, VARIABLE_TYPE),
        position_in(importer, LLVMDIVariableGetFile(node), LLVMDIVariableGetLine(node), 0)};
}

kg_variables kg_function_variables(kg_importer *importer, LLVMValueRef function)
{
    kg_variables variables = {0};
    kg_llvm_values nodes =
        operands(importer, operand(importer, LLVMGetSubprogram(function), FUNCTION_VARIABLES));
    for (size_t i = 0; i < nodes.count; i++) {
        LLVMMetadataRef node = LLVMValueAsMetadata(nodes.items[i]);
        if (LLVMGetMetadataKind(node) == LLVMDILocalVariableMetadataKind)
            KG_PUSH(importer->arena, variables, kg_read_variable(importer, node));
    }
    return variables;
}

kg_variable kg_global_variable(kg_importer *importer, LLVMValueRef global)
{
    LLVMMetadataRef found = NULL;
    size_t count = 0;
    LLVMValueMetadataEntry *entries = LLVMGlobalCopyAllMetadata(global, &count);
    for (unsigned i = 0; i < count; i++) {
        LLVMMetadataRef node = LLVMValueMetadataEntriesGetMetadata(entries, i);
        if (LLVMGetMetadataKind(node) == LLVMDIGlobalVariableExpressionMetadataKind)
            found = LLVMDIGlobalVariableExpressionGetVariable(node);
    }
    LLVMDisposeValueMetadataEntries(entries);
    return found ? kg_read_variable(importer, found)
                 : (kg_variable){.name = kg_llvm_plain_name(importer->arena, global)};
}

/* ---- Types ---- */

static bool is_transparent(const kg_importer *importer, LLVMMetadataRef type)
{
    enum tag tag = tag_of(type);
    return tag == TAG_TYPEDEF || tag == TAG_CONST || tag == TAG_VOLATILE || tag == TAG_RESTRICT ||
           tag == TAG_ATOMIC || (tag == TAG_ENUMERATION && operand(importer, type, TYPE_BASE));
}

/* What `type` is made from, without typedefs and qualifiers. NULL is void. */
static LLVMMetadataRef bare(const kg_importer *importer, LLVMMetadataRef type)
{
    while (is_transparent(importer, type))
        type = operand(importer, type, TYPE_BASE);
    return type;
}

static LLVMMetadataRef bare_base(const kg_importer *importer, LLVMMetadataRef type)
{
    return bare(importer, operand(importer, type, TYPE_BASE));
}

bool kg_is_declared_const(const kg_importer *importer, LLVMMetadataRef type)
{
    while (tag_of(type) != TAG_CONST &&
           (is_transparent(importer, type) || tag_of(type) == TAG_ARRAY))
        type = operand(importer, type, TYPE_BASE);
    return tag_of(type) == TAG_CONST;
}

LLVMMetadataRef kg_const_referent(const kg_importer *importer, LLVMMetadataRef type)
{
    type = bare(importer, type);
    bool is_const = tag_of(type) == TAG_REFERENCE &&
                    kg_is_declared_const(importer, operand(importer, type, TYPE_BASE));
    return is_const ? bare_base(importer, type) : NULL;
}

const char *kg_pointee_name(const kg_importer *importer, LLVMMetadataRef type)
{
    type = bare(importer, type);
    return tag_of(type) == TAG_POINTER
               ? text_operand(importer, bare_base(importer, type), SCOPE_NAME)
               : "";
}

/* One of OpenCL's, which is described as an array. */
static bool is_vector(LLVMMetadataRef type)
{
    return tag_of(type) == TAG_ARRAY && LLVMDITypeGetFlags(type) & LLVMDIFlagVector;
}

static bool is_record(LLVMMetadataRef type)
{
    enum tag tag = tag_of(type);
    return tag == TAG_STRUCT || tag == TAG_CLASS || tag == TAG_UNION;
}

typedef KG_VECTOR(LLVMMetadataRef) node_list;

/* The bases and fields that take room in an object. */
static node_list data_members(const kg_importer *importer, LLVMMetadataRef record)
{
    node_list members = {0};
    kg_llvm_values all = operands(importer, operand(importer, record, TYPE_MEMBERS));
    for (size_t i = 0; i < all.count; i++) {
        LLVMMetadataRef member = LLVMValueAsMetadata(all.items[i]);
        bool is_field =
            tag_of(member) == TAG_MEMBER && !(LLVMDITypeGetFlags(member) & LLVMDIFlagStaticMember);
        if (is_field || (tag_of(member) == TAG_INHERITANCE &&
                         data_members(importer, bare_base(importer, member)).count > 0))
            KG_PUSH(importer->arena, members, member);
    }
    return members;
}

/* The C API does not give a type's encoding, so it is read from the name. */
static kg_dtype basic_dtype(const kg_importer *importer, LLVMMetadataRef type)
{
    const char *name = text_operand(importer, type, SCOPE_NAME);
    uint64_t bits = LLVMDITypeGetSizeInBits(type);
    if (tag_of(type) == TAG_BASE) {
        if (strcmp(name, "bool") == 0)
            return KG_DTYPE_BOOL;
        if (strcmp(name, "__bf16") == 0)
            return KG_DTYPE_BFLOAT16;
        if (strcmp(name, "_Float16") == 0 || strcmp(name, "__fp16") == 0 ||
            strcmp(name, "half") == 0)
            return KG_DTYPE_FLOAT16;
        if (strcmp(name, "float") == 0 || strstr(name, "double"))
            return bits == 32 ? KG_DTYPE_FLOAT32 : KG_DTYPE_FLOAT64;
    }
    bool is_unsigned = strstr(name, "unsigned") != NULL;
    switch (bits) {
    case 8: return is_unsigned ? KG_DTYPE_UINT8 : KG_DTYPE_INT8;
    case 16: return is_unsigned ? KG_DTYPE_UINT16 : KG_DTYPE_INT16;
    case 32: return is_unsigned ? KG_DTYPE_UINT32 : KG_DTYPE_INT32;
    case 64: return is_unsigned ? KG_DTYPE_UINT64 : KG_DTYPE_INT64;
    default: return KG_DTYPE_UNKNOWN;
    }
}

/* The toolkit's own headers keep these as integers. */
static kg_dtype short_float_dtype(const kg_importer *importer, LLVMMetadataRef type)
{
    const char *name = is_record(type) ? text_operand(importer, type, SCOPE_NAME) : "";
    if (strcmp(name, "__half") == 0)
        return KG_DTYPE_FLOAT16;
    return strcmp(name, "__nv_bfloat16") == 0 ? KG_DTYPE_BFLOAT16 : KG_DTYPE_UNKNOWN;
}

kg_dtype kg_declared_dtype(const kg_importer *importer, LLVMMetadataRef type)
{
    type = bare(importer, type);
    if (short_float_dtype(importer, type) != KG_DTYPE_UNKNOWN)
        return short_float_dtype(importer, type);
    if (tag_of(type) == TAG_BASE || tag_of(type) == TAG_ENUMERATION)
        return basic_dtype(importer, type);
    if (tag_of(type) == TAG_ARRAY)
        return kg_declared_dtype(importer, bare_base(importer, type));
    kg_dtype dtype = KG_DTYPE_UNKNOWN;
    node_list members = is_record(type) ? data_members(importer, type) : (node_list){0};
    for (size_t i = 0; i < members.count; i++) {
        kg_dtype member = kg_declared_dtype(importer, bare_base(importer, members.items[i]));
        if (i > 0 && member != dtype)
            return KG_DTYPE_UNKNOWN;
        dtype = member;
    }
    return dtype;
}

static LLVMMetadataRef innermost_element(const kg_importer *importer, LLVMMetadataRef type)
{
    for (type = bare(importer, type); tag_of(type) == TAG_ARRAY && !is_vector(type);)
        type = bare_base(importer, type);
    return type;
}

/* The hidden field of a wrapper such as __half, or of an accessor, goes by the outer name. */
static const char *member_name(const kg_importer *importer, const char *outer, node_list members,
                               size_t index)
{
    const char *own = text_operand(importer, members.items[index], SCOPE_NAME);
    if (!*own || strcmp(own, "__self") == 0 || (members.count == 1 && kg_starts_with(own, "__")))
        return outer;
    return *outer ? kg_format(importer->arena, "%s.%s", outer, own) : own;
}

static void list_members(const kg_importer *importer, kg_element *element, LLVMMetadataRef type,
                         const char *name, uint64_t offset)
{
    LLVMMetadataRef inner = innermost_element(importer, type);
    uint64_t bytes = inner ? LLVMDITypeGetSizeInBits(inner) / 8 : 0;
    if (bytes == 0 || tag_of(inner) == TAG_UNION)
        return;
    uint64_t count = LLVMDITypeGetSizeInBits(type) / 8 / bytes;
    if (!is_record(inner)) {
        kg_dtype dtype = kg_declared_dtype(importer, inner);
        kg_member number = {name, dtype, offset, count * bytes / kg_dtype_size(dtype)};
        if (number.dtype != KG_DTYPE_UNKNOWN)
            KG_PUSH(importer->arena, element->members, number);
        return;
    }
    node_list members = data_members(importer, inner);
    for (size_t i = 0; i < count && element->members.count < MOST_LISTED_MEMBERS; i++) {
        const char *outer = inner == type ? name : kg_format(importer->arena, "%s[%zu]", name, i);
        for (size_t j = 0; j < members.count; j++)
            if (!(LLVMDITypeGetFlags(members.items[j]) & LLVMDIFlagBitField))
                list_members(importer, element, bare_base(importer, members.items[j]),
                             member_name(importer, outer, members, j),
                             offset + i * bytes + LLVMDITypeGetOffsetInBits(members.items[j]) / 8);
    }
}

kg_element kg_declared_element(const kg_importer *importer, LLVMMetadataRef type)
{
    type = innermost_element(importer, type);
    kg_element element = {
        .bytes = is_record(type) || is_vector(type) ? LLVMDITypeGetSizeInBits(type) / 8 : 0};
    if (element.bytes && kg_declared_dtype(importer, type) == KG_DTYPE_UNKNOWN)
        list_members(importer, &element, type, "", 0);
    return element;
}

typedef struct field_walk {
    const kg_importer *importer;
    kg_position position;
    kg_fields fields;
} field_walk;

static void add_fields(field_walk *walk, LLVMMetadataRef type, const char *name, uint64_t offset);

static _Noreturn void refuse_field(const field_walk *walk, const char *name)
{
    kg_raise(walk->importer->arena, KG_UNSUPPORTED, walk->position,
             "the argument '%s' is a bit-field, or of a type that cannot be passed; make it a "
             "plain number or a pointer",
             name);
}

/* The elements along `axis` and the axes after it, which together take `bytes`. */
static void add_elements(field_walk *walk, LLVMMetadataRef array, size_t axis, const char *name,
                         uint64_t offset, uint64_t bytes)
{
    const kg_importer *importer = walk->importer;
    LLVMMetadataRef range = operand(importer, operand(importer, array, TYPE_MEMBERS), axis);
    if (!range) {
        add_fields(walk, bare_base(importer, array), name, offset);
        return;
    }
    LLVMValueRef length = operands(importer, range).items[0];
    uint64_t count = bytes && LLVMIsAConstantInt(length) ? LLVMConstIntGetZExtValue(length) : 0;
    for (size_t i = 0; i < count; i++)
        add_elements(walk, array, axis + 1, kg_format(importer->arena, "%s[%zu]", name, i),
                     offset + i * (bytes / count), bytes / count);
}

static void add_components(field_walk *walk, LLVMMetadataRef vector, const char *name,
                           uint64_t offset)
{
    const kg_importer *importer = walk->importer;
    LLVMMetadataRef range = operand(importer, operand(importer, vector, TYPE_MEMBERS), 0);
    LLVMMetadataRef lane = bare_base(importer, vector);
    size_t count = LLVMConstIntGetZExtValue(operands(importer, range).items[0]);
    for (size_t i = 0; i < count; i++)
        add_fields(walk, lane,
                   count <= 4 ? kg_format(importer->arena, "%s.%c", name, "xyzw"[i])
                              : kg_format(importer->arena, "%s.s%zx", name, i),
                   offset + i * LLVMDITypeGetSizeInBits(lane) / 8);
}

/* A union is passed as its first member of the largest size. */
static node_list largest_member(node_list members)
{
    node_list largest = {members.items, members.count > 0, 0};
    for (size_t i = 1; i < members.count; i++)
        if (LLVMDITypeGetSizeInBits(members.items[i]) > LLVMDITypeGetSizeInBits(*largest.items))
            largest.items = &members.items[i];
    return largest;
}

static void add_members(field_walk *walk, LLVMMetadataRef record, const char *name, uint64_t offset)
{
    const kg_importer *importer = walk->importer;
    node_list members = data_members(importer, record);
    members = tag_of(record) == TAG_UNION ? largest_member(members) : members;
    for (size_t i = 0; i < members.count; i++) {
        LLVMMetadataRef member = members.items[i];
        const char *whole = member_name(importer, name, members, i);
        if (LLVMDITypeGetFlags(member) & LLVMDIFlagBitField)
            refuse_field(walk, whole);
        add_fields(walk, bare_base(importer, member), whole,
                   offset + LLVMDITypeGetOffsetInBits(member) / 8);
    }
}

static void add_leaf(field_walk *walk, LLVMMetadataRef type, const char *name, uint64_t offset)
{
    const kg_importer *importer = walk->importer;
    kg_field field = {.name = name, .offset = offset};
    field.is_pointer = tag_of(type) == TAG_POINTER || tag_of(type) == TAG_REFERENCE;
    if (field.is_pointer) {
        type = bare_base(importer, type);
        field.takes_any_type =
            !type || strcmp(text_operand(importer, type, SCOPE_NAME), "char") == 0;
        field.element = kg_declared_element(importer, type);
    }
    field.dtype = kg_declared_dtype(importer, type);
    if (!field.is_pointer && field.dtype == KG_DTYPE_UNKNOWN)
        refuse_field(walk, name);
    KG_PUSH(importer->arena, walk->fields, field);
}

static void add_fields(field_walk *walk, LLVMMetadataRef type, const char *name, uint64_t offset)
{
    if (is_record(type) && short_float_dtype(walk->importer, type) == KG_DTYPE_UNKNOWN)
        add_members(walk, type, name, offset);
    else if (is_vector(type))
        add_components(walk, type, name, offset);
    else if (tag_of(type) == TAG_ARRAY)
        add_elements(walk, type, 0, name, offset, LLVMDITypeGetSizeInBits(type) / 8);
    else
        add_leaf(walk, type, name, offset);
}

kg_fields kg_variable_fields(const kg_importer *importer, kg_variable variable)
{
    field_walk walk = {importer, variable.position, {0}};
    add_fields(&walk, bare(importer, variable.type), variable.name, 0);
    return walk.fields;
}
