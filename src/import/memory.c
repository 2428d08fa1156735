/* Translating memory accesses. An access names one buffer, so one through a pointer that may point
 * into several becomes a chain of `if`s on its selector. */
#include "import/copies.h"
#include "import/instructions.h"
#include "import/pointers.h"

#include <assert.h>

/* An access without its place. */
typedef struct access {
    kg_op op;
    kg_type type; /* of the result */
    uint64_t imm;
    unsigned flags;
    kg_value *operands[2];
} access;

static kg_value *access_buffer(kg_importer *importer, kg_buffer *buffer, kg_value *offset,
                               const access *what)
{
    kg_builder *b = &importer->b;
    if (buffer->space == KG_CONSTANT && what->op != KG_OP_LOAD) {
        kg_build_failure(b, kg_format(importer->arena, "writes to the constant '%s'; copy it first",
                                      buffer->name));
        return kg_zero(b->module, what->type == KG_VOID ? KG_BOOL : what->type);
    }
    kg_value *inst = kg_build(b, what->op, what->type, kg_ops[what->op].operands,
                              (kg_value *[]){offset, what->operands[0], what->operands[1]});
    inst->buffer = buffer;
    inst->imm = what->imm;
    inst->flags = what->flags;
    return inst;
}

/* Chooses among the pointer's targets from `first` up to `end`, by halves. */
static kg_value *access_among(kg_importer *importer, kg_pointer pointer, size_t first, size_t end,
                              const access *what)
{
    kg_buffer **buffers = pointer.targets->buffers.items;
    if (end - first == 1)
        return access_buffer(importer, buffers[first], pointer.offset, what);
    kg_builder *b = &importer->b;
    size_t middle = (first + end) / 2;
    kg_value *last_low = kg_buffer_start(importer, buffers[middle - 1]).selector;
    kg_op test = middle - first == 1 ? KG_OP_EQ : KG_OP_ULE;
    kg_value *branch = kg_build_if(b, kg_build2(b, test, pointer.selector, last_low));
    b->region = branch->regions[0];
    kg_value *low = access_among(importer, pointer, first, middle, what);
    b->region = branch->regions[1];
    kg_value *high = access_among(importer, pointer, middle, end, what);
    b->region = branch->parent;
    return what->type == KG_VOID ? NULL : kg_if_add_result(b->module, branch, low, high);
}

static kg_value *access_pointer(kg_importer *importer, kg_pointer pointer, access what)
{
    if (pointer.targets->buffers.count > 0)
        return access_among(importer, pointer, 0, pointer.targets->buffers.count, &what);
    kg_build_failure(&importer->b, "uses a pointer that is null or was never set; point "
                                   "it at a buffer first");
    return what.type == KG_VOID ? NULL : kg_zero(importer->module, what.type);
}

/* ---- Loads and stores ---- */

/* Where a load or a store, or a member of what it moves, takes place. */
typedef struct place {
    kg_pointer pointer;
    uint64_t alignment;
    unsigned flags;
} place;

static place place_of(kg_importer *importer, LLVMValueRef inst, unsigned pointer_index)
{
    return (place){kg_pointer_of(importer, LLVMGetOperand(inst, pointer_index)),
                   LLVMGetAlignment(inst), LLVMGetVolatile(inst) ? KG_VOLATILE : 0};
}

static place advance(kg_importer *importer, place at, uint64_t bytes)
{
    at.pointer =
        kg_pointer_advance(importer, at.pointer, kg_int(importer->module, KG_I64, (int64_t)bytes));
    while (bytes % at.alignment)
        at.alignment /= 2;
    return at;
}

/* What memory can move at once: a field of a packed struct goes in pieces. */
static kg_type piece_type(place at, kg_type type)
{
    return at.alignment < kg_type_size(type) ? kg_integer_type((unsigned)at.alignment) : type;
}

/* What `check` holds the address to, where the source claims more than the type's own. */
static uint64_t claimed_alignment(place at, kg_type type)
{
    return at.alignment <= kg_type_size(type) ? 0 : at.alignment < 16 ? at.alignment : 16;
}

static kg_value *load_scalar(kg_importer *importer, place at, kg_type type)
{
    if (type == KG_BOOL)
        return kg_build_resize(&importer->b, type, load_scalar(importer, at, KG_I8), false);
    access what = {KG_OP_LOAD, piece_type(at, type), claimed_alignment(at, type),
                   .flags = at.flags};
    kg_values pieces = {0};
    for (unsigned done = 0; done < kg_type_size(type); done += kg_type_size(what.type))
        KG_PUSH(importer->arena, pieces,
                access_pointer(importer, advance(importer, at, done).pointer, what));
    assert(pieces.count > 0);
    return (what.type == type ? pieces : kg_regroup_bits(importer, pieces, type)).items[0];
}

static void store_scalar(kg_importer *importer, place at, kg_value *value)
{
    if (value->op == KG_OP_UNDEF) /* padding, or a field that was never set */
        value = kg_zero(importer->module, value->type);
    if (value->type == KG_BOOL)
        value = kg_build_resize(&importer->b, KG_I8, value, false);
    kg_type type = piece_type(at, value->type);
    kg_values pieces = kg_one_part(importer, value);
    pieces = type == value->type ? pieces : kg_regroup_bits(importer, pieces, type);
    for (size_t i = 0; i < pieces.count; i++)
        access_pointer(importer, advance(importer, at, i * kg_type_size(type)).pointer,
                       (access){KG_OP_STORE,
                                KG_VOID,
                                claimed_alignment(at, value->type),
                                at.flags,
                                {pieces.items[i]}});
}

static void check_holds_pointers(const kg_importer *importer, place at)
{
    for (size_t i = 0; i < at.pointer.targets->buffers.count; i++) {
        const kg_buffer *buffer = at.pointer.targets->buffers.items[i];
        if (kg_starts_with(buffer->name, "_ZTV") || kg_starts_with(buffer->name, "_vtable$"))
            KG_REFUSE(importer, "a call of a virtual function is not supported; make the class a "
                                "template argument, or choose among direct calls");
        if (buffer->space == KG_GLOBAL || buffer->space == KG_CONSTANT)
            KG_REFUSE(importer,
                      "'%s' holds pointers, and what they point to is not an argument; pass each "
                      "buffer as an argument, or one buffer and offsets into it",
                      buffer->name);
    }
}

static void load_parts(kg_importer *importer, place at, LLVMTypeRef type, kg_values *parts)
{
    if (kg_llvm_is_pointer(type)) {
        check_holds_pointers(importer, at);
        kg_pointer loaded = kg_pointer_unpack(importer, load_scalar(importer, at, KG_I64));
        kg_append_parts(importer, parts, kg_pointer_parts(importer, loaded));
    } else if (!kg_llvm_is_aggregate(type)) {
        KG_PUSH(importer->arena, *parts,
                load_scalar(importer, at, kg_require_scalar(importer, type)));
    }
    for (unsigned i = 0; i < kg_llvm_member_count(type); i++)
        load_parts(importer,
                   advance(importer, at, kg_llvm_member_offset(importer->layout, type, i)),
                   kg_llvm_member_type(type, i), parts);
}

/* Returns the parts that are left. */
static kg_value **store_parts(kg_importer *importer, place at, LLVMTypeRef type, kg_value **parts)
{
    if (kg_llvm_is_pointer(type)) {
        check_holds_pointers(importer, at);
        store_scalar(importer, at,
                     kg_pointer_pack(importer, (kg_pointer){parts[0], parts[1], NULL}));
        return parts + 2;
    }
    if (!kg_llvm_is_aggregate(type)) {
        store_scalar(importer, at, parts[0]);
        return parts + 1;
    }
    for (unsigned i = 0; i < kg_llvm_member_count(type); i++)
        parts = store_parts(importer,
                            advance(importer, at, kg_llvm_member_offset(importer->layout, type, i)),
                            kg_llvm_member_type(type, i), parts);
    return parts;
}

kg_values kg_translate_load(kg_importer *importer, LLVMValueRef load)
{
    kg_values parts = {0};
    load_parts(importer, place_of(importer, load, 0), LLVMTypeOf(load), &parts);
    if (kg_targets_of(importer, load)->is_untraceable)
        KG_REFUSE(importer, "this pointer may have been copied from a buffer, or stored as an "
                            "integer; keep it in a variable of pointer type throughout");
    return parts;
}

void kg_translate_store(kg_importer *importer, LLVMValueRef store)
{
    LLVMValueRef value = LLVMGetOperand(store, 0);
    if (LLVMIsPoison(value))
        kg_build_failure(&importer->b, "stores an undefined value; look for a division "
                                       "by zero, or a shift or conversion that is out of range");
    store_parts(importer, place_of(importer, store, 1), LLVMTypeOf(value),
                kg_parts(importer, value).items);
}

kg_value *kg_translate_atomic(kg_importer *importer, LLVMValueRef call, kg_op op, uint64_t imm)
{
    access what = {.op = op, .type = kg_require_scalar(importer, LLVMTypeOf(call)), .imm = imm};
    for (int i = 1; i < kg_ops[op].operands; i++)
        what.operands[i - 1] = kg_scalar_of(importer, LLVMGetOperand(call, i));
    return access_pointer(importer, kg_pointer_of(importer, LLVMGetOperand(call, 0)), what);
}

/* ---- Copies that are large, or whose size is not a constant ---- */

static kg_value *repeated_byte(kg_builder *b, kg_value *byte, kg_type type)
{
    if (kg_is_const(byte))
        return kg_leaf(b->module, KG_OP_CONST, type, kg_repeat_byte(byte->imm, type), NULL);
    kg_value *wide = kg_build_resize(b, kg_integer_type(kg_type_size(type)), byte, false);
    kg_value *bits = kg_build2_int(b, KG_OP_MUL, wide, (int64_t)kg_repeat_byte(1, type));
    return kg_build_convert(b, KG_OP_BITCAST, type, bits);
}

static place element_of(kg_importer *importer, LLVMValueRef pointer, kg_value *offset, kg_type type)
{
    return (place){kg_pointer_advance(importer, kg_pointer_of(importer, pointer), offset),
                   kg_type_size(type), 0};
}

/* memmove runs backwards where it would otherwise overwrite what it has yet to read. */
static kg_value *element_index(kg_importer *importer, LLVMValueRef call, kg_value *loop)
{
    kg_builder *b = &importer->b;
    kg_value *trip = kg_loop_trip(loop), *ends[2];
    if (!LLVMIsAMemMoveInst(call))
        return trip;
    kg_comparable_pointers(importer, LLVMGetOperand(call, 0), LLVMGetOperand(call, 1), ends);
    kg_value *forwards = kg_build2(b, KG_OP_SLT, ends[0], ends[1]);
    kg_value *last = kg_build2_int(b, KG_OP_SUB, kg_loop_limit(loop), 1);
    return kg_build_select(b, forwards, trip, kg_build2(b, KG_OP_SUB, last, trip));
}

void kg_translate_copy(kg_importer *importer, LLVMValueRef call)
{
    kg_builder *b = &importer->b;
    kg_type type = kg_copy_element_type(importer, call);
    LLVMValueRef destination = LLVMGetOperand(call, 0), source = LLVMGetOperand(call, 1);
    kg_value *bytes = kg_scalar_of(importer, LLVMGetOperand(call, 2));
    kg_value *count = kg_build2_int(b, KG_OP_UDIV, bytes, kg_type_size(type));
    kg_value *loop = kg_build_loop(b, NULL, count);

    b->region = loop->regions[0];
    kg_value *offset = kg_build_offset(b, element_index(importer, call, loop), kg_type_size(type));
    kg_value *element =
        LLVMIsAMemSetInst(call)
            ? repeated_byte(b, kg_scalar_of(importer, source), type)
            : load_scalar(importer, element_of(importer, source, offset, type), type);
    store_scalar(importer, element_of(importer, destination, offset, type), element);
    b->region = loop->parent;
}
