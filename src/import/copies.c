/* Splitting copies into scalars.
 *
 * clang copies every struct with memcpy, and people move floats as int4. Left to itself LLVM would
 * make integers of both. So each side of a copy is traced to what declares its type, and a float
 * or a pointer on either side wins over an integer. Among floats, a buffer's declared type wins,
 * since halves are moved as float4 too. A temporary takes on the type of the data passing through.
 */
#include "import/copies.h"

enum { LARGEST_SPLIT_BYTES = 256, LONGEST_TRACE = 64 };

/* A place `offset` bytes into an endless array of `type`, which is NULL if unknown. */
typedef struct view {
    LLVMTypeRef type;
    int64_t offset;
    bool is_certain; /* it is the declared type of a buffer */
} view;

/* One end of a copy. */
typedef struct side {
    LLVMValueRef pointer, root;
    int64_t offset; /* from the root, apart from what varies */
    view declared;  /* by the variable or the argument */
    view indexed;   /* by the last indexing of the pointer */
    unsigned alignment;
} side;

typedef struct copy {
    LLVMValueRef call;
    side sides[2]; /* the destination, then any source */
    unsigned side_count;
} copy;

typedef struct splitter {
    kg_importer *importer;
    kg_table adopted; /* an integer temporary to the view of what it carries */
} splitter;

static uint64_t size_of(const splitter *s, LLVMTypeRef type)
{
    return LLVMABISizeOfType(s->importer->layout, type);
}

static bool is_integer(LLVMTypeRef type)
{
    return type && LLVMGetTypeKind(type) == LLVMIntegerTypeKind;
}

/* The scalar that starts `distance` bytes after the view's place, or NULL. */
static LLVMTypeRef scalar_at(const splitter *s, view from, uint64_t distance)
{
    LLVMTypeRef type = from.type;
    int64_t period = type ? (int64_t)size_of(s, type) : 0;
    if (period == 0)
        return NULL;
    uint64_t offset = (uint64_t)((from.offset + (int64_t)distance) % period + period) % period;
    while (kg_llvm_is_aggregate(type)) {
        if (offset >= size_of(s, type))
            return NULL;
        unsigned index = LLVMGetTypeKind(type) == LLVMStructTypeKind
                             ? LLVMElementAtOffset(s->importer->layout, type, offset)
                             : offset / size_of(s, LLVMGetElementType(type));
        if (index >= kg_llvm_member_count(type))
            return NULL;
        offset -= kg_llvm_member_offset(s->importer->layout, type, index);
        type = kg_llvm_member_type(type, index);
    }
    bool is_usable = kg_llvm_is_pointer(type) || kg_llvm_scalar_type(type) > KG_BOOL;
    return offset == 0 && is_usable ? type : NULL;
}

static view root_view(const splitter *s, LLVMValueRef root)
{
    const view *adopted = kg_table_get(&s->adopted, root);
    if (adopted)
        return *adopted;
    if (LLVMIsAAllocaInst(root))
        return (view){.type = LLVMGetAllocatedType(root)};
    if (LLVMIsAGlobalVariable(root) && !LLVMIsDeclaration(root))
        return (view){.type = LLVMGlobalGetValueType(root), .is_certain = true};
    const kg_value *input = kg_input_leaf(s->importer, root);
    if (!input || input->buffer->dtype == KG_DTYPE_UNKNOWN)
        return (view){0}; /* also dynamic shared memory, whose declared type means nothing */
    kg_type type = kg_dtype_type(input->buffer->dtype);
    return (view){.type = kg_llvm_type(s->importer->context, type), .is_certain = true};
}

/* The pointer that `pointer` is made from, or NULL. Of several, any will do for a type. */
static LLVMValueRef origin(LLVMValueRef pointer)
{
    switch (kg_llvm_opcode(pointer)) {
    case LLVMGetElementPtr:
    case LLVMAddrSpaceCast:
    case LLVMPHI: return LLVMGetOperand(pointer, 0);
    case LLVMSelect: return LLVMGetOperand(pointer, 1);
    default: return NULL;
    }
}

static side trace_side(const splitter *s, LLVMValueRef call, unsigned index)
{
    side traced = {.pointer = LLVMGetOperand(call, index), .root = LLVMGetOperand(call, index)};
    for (int step = 0; step < LONGEST_TRACE && origin(traced.root); step++) {
        LLVMValueRef at = traced.root;
        if (kg_llvm_opcode(at) == LLVMGetElementPtr) {
            traced.offset +=
                kg_llvm_displacement(s->importer->arena, s->importer->layout, at).constant;
            if (!traced.indexed.type)
                traced.indexed = (view){LLVMGetGEPSourceElementType(at), traced.offset, false};
        }
        traced.root = origin(at);
    }
    traced.declared = root_view(s, traced.root);
    traced.declared.offset += traced.offset;
    LLVMAttributeRef align =
        LLVMGetCallSiteEnumAttribute(call, index + 1, kg_llvm_attribute_kind("align"));
    traced.alignment = align ? (unsigned)LLVMGetEnumAttributeValue(align) : 1;
    return traced;
}

static copy trace_copy(const splitter *s, LLVMValueRef call)
{
    copy traced = {.call = call, .side_count = LLVMIsAMemSetInst(call) ? 1 : 2};
    for (unsigned i = 0; i < traced.side_count; i++)
        traced.sides[i] = trace_side(s, call, i);
    return traced;
}

static bool is_aligned(const splitter *s, const side *end, uint64_t distance, uint64_t bytes)
{
    LLVMTypeRef own = scalar_at(s, end->declared, distance);
    return (bytes <= end->alignment && distance % bytes == 0) || (own && size_of(s, own) >= bytes);
}

static bool fits(const splitter *s, const copy *whole, LLVMTypeRef type, uint64_t distance,
                 uint64_t room)
{
    for (unsigned i = 0; type && i < whole->side_count; i++)
        if (!is_aligned(s, &whole->sides[i], distance, size_of(s, type)))
            return false;
    return type && size_of(s, type) <= room;
}

/* How much a view's opinion of a piece counts. */
typedef enum rank { NO_TYPE, BYTE, INTEGER, FLOAT, CERTAIN_FLOAT, POINTER } rank;

static rank rank_of(view seen, LLVMTypeRef type)
{
    if (!type)
        return NO_TYPE;
    if (is_integer(type))
        return LLVMGetIntTypeWidth(type) == 8 ? BYTE : INTEGER;
    if (kg_llvm_is_pointer(type))
        return POINTER;
    return seen.is_certain ? CERTAIN_FLOAT : FLOAT;
}

/* The type of the piece at `distance`, of at most `room` bytes. */
static LLVMTypeRef choose_piece(const splitter *s, const copy *whole, uint64_t distance,
                                uint64_t room)
{
    LLVMTypeRef best = NULL;
    rank best_rank = NO_TYPE;
    for (unsigned i = 0; i < 2 * whole->side_count; i++) {
        const side *end = &whole->sides[i % whole->side_count];
        view seen = i < whole->side_count ? end->declared : end->indexed;
        LLVMTypeRef type = scalar_at(s, seen, distance);
        if (rank_of(seen, type) > best_rank && fits(s, whole, type, distance, room)) {
            best = type;
            best_rank = rank_of(seen, type);
        }
    }
    if (best)
        return best;
    LLVMTypeRef word = LLVMInt32TypeInContext(s->importer->context);
    return fits(s, whole, word, distance, room) ? word
                                                : LLVMInt8TypeInContext(s->importer->context);
}

uint64_t kg_repeat_byte(uint64_t byte, kg_type type)
{
    return byte * UINT64_C(0x0101010101010101) & kg_type_mask(type);
}

static LLVMValueRef filling(const splitter *s, LLVMValueRef call, LLVMTypeRef type)
{
    kg_type bits = kg_integer_type(size_of(s, type));
    uint64_t pattern = kg_repeat_byte(LLVMConstIntGetZExtValue(LLVMGetOperand(call, 1)), bits);
    LLVMValueRef integer = LLVMConstInt(kg_llvm_type(s->importer->context, bits), pattern, false);
    return kg_llvm_is_pointer(type) ? LLVMConstIntToPtr(integer, type)
                                    : LLVMConstBitCast(integer, type);
}

static LLVMValueRef read_piece(const splitter *s, const copy *whole, LLVMTypeRef type,
                               uint64_t distance)
{
    if (whole->side_count == 1)
        return filling(s, whole->call, type);
    LLVMBuilderRef builder = s->importer->llvm_builder;
    return LLVMBuildLoad2(builder, type,
                          kg_llvm_build_offset(builder, whole->sides[1].pointer, distance), "");
}

/* The first piece bears the alignment of the whole, such as a float4's, for `check` to test. */
static void pass_on_alignment(LLVMValueRef access, const side *end, uint64_t distance)
{
    if (distance == 0 && end->alignment > LLVMGetAlignment(access))
        LLVMSetAlignment(access, end->alignment);
}

/* All loads come before all stores, which also serves memmove. */
static void split(const splitter *s, const copy *whole)
{
    LLVMBuilderRef builder = s->importer->llvm_builder;
    kg_llvm_build_before(builder, whole->call);
    uint64_t bytes = LLVMConstIntGetZExtValue(LLVMGetOperand(whole->call, 2));
    bool is_volatile = LLVMConstIntGetZExtValue(LLVMGetOperand(whole->call, 3));
    LLVMValueRef pieces[LARGEST_SPLIT_BYTES] = {0};
    for (uint64_t at = 0; at < bytes; at += size_of(s, LLVMTypeOf(pieces[at]))) {
        pieces[at] = read_piece(s, whole, choose_piece(s, whole, at, bytes - at), at);
        if (!LLVMIsALoadInst(pieces[at]))
            continue;
        LLVMSetVolatile(pieces[at], is_volatile);
        pass_on_alignment(pieces[at], &whole->sides[1], at);
    }
    for (uint64_t at = 0; at < bytes; at += size_of(s, LLVMTypeOf(pieces[at]))) {
        LLVMValueRef place = kg_llvm_build_offset(builder, whole->sides[0].pointer, at);
        LLVMValueRef store = LLVMBuildStore(builder, pieces[at], place);
        LLVMSetVolatile(store, is_volatile);
        pass_on_alignment(store, &whole->sides[0], at);
    }
    LLVMInstructionEraseFromParent(whole->call);
}

static bool is_small(LLVMValueRef call)
{
    LLVMValueRef bytes = LLVMGetOperand(call, 2);
    return LLVMIsAConstantInt(bytes) && LLVMConstIntGetZExtValue(bytes) <= LARGEST_SPLIT_BYTES &&
           (!LLVMIsAMemSetInst(call) || LLVMIsAConstantInt(LLVMGetOperand(call, 1)));
}

static bool holds_integers(view seen)
{
    return !seen.type || is_integer(kg_llvm_uniform_scalar(seen.type));
}

static bool is_better(view offered, view own)
{
    if (holds_integers(offered) || own.is_certain)
        return false;
    return holds_integers(own) || (offered.is_certain && kg_llvm_uniform_scalar(own.type) &&
                                   !kg_llvm_holds_pointer(own.type));
}

static bool adopt(splitter *s, const side *temporary, const side *data)
{
    view carried = holds_integers(data->declared) ? data->indexed : data->declared;
    if (!LLVMIsAAllocaInst(temporary->root) || !is_better(carried, temporary->declared))
        return false;
    view *adopted = KG_NEW(s->importer->arena, view);
    *adopted = carried;
    adopted->offset -= temporary->offset;
    kg_table_set(&s->adopted, temporary->root, adopted);
    return true;
}

static void spread_types(splitter *s, const kg_llvm_values *calls)
{
    bool changed = true;
    for (int round = 0; changed && round < LONGEST_TRACE; round++) {
        changed = false;
        for (size_t i = 0; i < calls->count; i++) {
            copy whole = trace_copy(s, calls->items[i]);
            for (unsigned end = 0; whole.side_count == 2 && end < 2; end++)
                changed |= adopt(s, &whole.sides[end], &whole.sides[1 - end]);
        }
    }
}

void kg_split_small_copies(kg_importer *importer)
{
    splitter s = {importer, {.arena = importer->arena}};
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel), calls = {0};
    for (size_t i = 0; i < all.count; i++)
        if (LLVMIsAMemIntrinsic(all.items[i]) && is_small(all.items[i]))
            KG_PUSH(importer->arena, calls, all.items[i]);
    spread_types(&s, &calls);
    for (size_t i = 0; i < calls.count; i++) {
        copy whole = trace_copy(&s, calls.items[i]);
        split(&s, &whole);
    }
}

/* A power of two that divides the integer `value`, at most 8. */
static uint64_t known_factor(LLVMValueRef value, int depth)
{
    if (LLVMIsAConstantInt(value))
        return UINT64_C(1) << __builtin_ctzll(LLVMConstIntGetZExtValue(value) | 8);
    LLVMOpcode opcode = depth > 0 ? kg_llvm_opcode(value) : 0;
    if (opcode == LLVMSExt || opcode == LLVMZExt || opcode == LLVMTrunc)
        return known_factor(LLVMGetOperand(value, 0), depth - 1);
    if (opcode != LLVMMul && opcode != LLVMShl)
        return 1;
    LLVMValueRef right = LLVMGetOperand(value, 1);
    uint64_t factor = known_factor(LLVMGetOperand(value, 0), depth - 1);
    if (opcode == LLVMMul)
        factor *= known_factor(right, depth - 1);
    else if (LLVMIsAConstantInt(right))
        factor <<= LLVMConstIntGetZExtValue(right) < 3 ? LLVMConstIntGetZExtValue(right) : 3;
    return factor < 8 ? factor : 8;
}

kg_type kg_copy_element_type(kg_importer *importer, LLVMValueRef call)
{
    splitter s = {importer, {.arena = importer->arena}};
    copy whole = trace_copy(&s, call);
    uint64_t room = known_factor(LLVMGetOperand(call, 2), 4);
    LLVMTypeRef type = choose_piece(&s, &whole, 0, room);
    return kg_llvm_is_pointer(type) ? KG_I64 : kg_llvm_scalar_type(type);
}
