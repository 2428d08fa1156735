/* A points-to analysis that ignores the order of instructions. Sets only grow, until a sweep over
 * the kernel changes none. Pointers in a local or shared buffer are told apart by their offset
 * where that is a constant, so that the fields of a struct do not mix. */
#include "import/targets.h"

enum { ANYWHERE = -1 };

/* The pointers that are stored at one offset of a buffer. */
typedef struct slot {
    int64_t offset;
    kg_targets targets;
} slot;

typedef KG_VECTOR(slot *) slots;

typedef struct analysis {
    kg_importer *importer;
    slots *contents; /* by buffer */
    bool changed;
} analysis;

static bool add_buffer(kg_arena *arena, kg_targets *set, kg_buffer *buffer)
{
    for (size_t i = 0; i < set->buffers.count; i++)
        if (set->buffers.items[i] == buffer)
            return false;
    KG_PUSH(arena, set->buffers, buffer);
    kg_buffer **items = set->buffers.items;
    for (size_t i = set->buffers.count - 1; i > 0 && items[i - 1]->id > buffer->id; i--) {
        items[i] = items[i - 1];
        items[i - 1] = buffer;
    }
    return true;
}

static bool add_all(kg_arena *arena, kg_targets *set, const kg_targets *more)
{
    bool changed =
        more->may_be_null > set->may_be_null || more->is_untraceable > set->is_untraceable;
    set->may_be_null |= more->may_be_null;
    set->is_untraceable |= more->is_untraceable;
    for (size_t i = 0; i < more->buffers.count; i++)
        changed |= add_buffer(arena, set, more->buffers.items[i]);
    return changed;
}

static kg_targets *set_of(kg_importer *importer, LLVMValueRef value)
{
    kg_targets *set = kg_table_get(&importer->targets, value);
    if (set)
        return set;
    set = KG_NEW(importer->arena, kg_targets);
    kg_table_set(&importer->targets, value, set);
    kg_buffer *root = kg_root_buffer(importer, value);
    if (root)
        add_buffer(importer->arena, set, root);
    else if (LLVMIsAConstantPointerNull(value) || LLVMIsAConstantAggregateZero(value))
        set->may_be_null = true;
    else if (LLVMIsAConstant(value) && !LLVMIsAGlobalValue(value))
        for (int i = 0; i < LLVMGetNumOperands(value); i++)
            add_all(importer->arena, set, set_of(importer, LLVMGetOperand(value, i)));
    return set;
}

const kg_targets *kg_targets_of(kg_importer *importer, LLVMValueRef value)
{
    return set_of(importer, value);
}

kg_buffer *kg_only_target(kg_importer *importer, LLVMValueRef value)
{
    const kg_targets *set = set_of(importer, value);
    return set->buffers.count == 1 && !set->may_be_null ? set->buffers.items[0] : NULL;
}

static void include(analysis *a, kg_targets *set, const kg_targets *more)
{
    a->changed |= add_all(a->importer->arena, set, more);
}

/* Where in its buffer an access of `type` lies. */
static int64_t constant_offset(const analysis *a, LLVMValueRef pointer, LLVMTypeRef type)
{
    int64_t offset = 0;
    pointer = kg_llvm_without_casts(pointer);
    while (kg_llvm_opcode(pointer) == LLVMGetElementPtr) {
        kg_displacement step =
            kg_llvm_displacement(a->importer->arena, a->importer->layout, pointer);
        if (step.terms.count > 0)
            return ANYWHERE;
        offset += step.constant;
        pointer = kg_llvm_without_casts(LLVMGetOperand(pointer, 0));
    }
    return type && !kg_llvm_is_aggregate(type) && kg_root_buffer(a->importer, pointer) ? offset
                                                                                       : ANYWHERE;
}

static kg_targets *slot_at(analysis *a, const kg_buffer *buffer, int64_t offset)
{
    slots *all = &a->contents[buffer->id];
    for (size_t i = 0; i < all->count; i++)
        if (all->items[i]->offset == offset)
            return &all->items[i]->targets;
    slot *added = KG_NEW(a->importer->arena, slot);
    added->offset = offset;
    KG_PUSH(a->importer->arena, *all, added);
    return &added->targets;
}

static bool is_empty(const kg_targets *set)
{
    return set->buffers.count == 0 && !set->may_be_null && !set->is_untraceable;
}

/* `type` is NULL for a copy. */
static void write_memory(analysis *a, LLVMValueRef pointer, LLVMTypeRef type,
                         const kg_targets *stored)
{
    const kg_targets *places = set_of(a->importer, pointer);
    for (size_t i = 0; !is_empty(stored) && i < places->buffers.count; i++)
        include(a, slot_at(a, places->buffers.items[i], constant_offset(a, pointer, type)), stored);
}

static kg_targets read_memory(analysis *a, LLVMValueRef pointer, LLVMTypeRef type)
{
    kg_targets found = {0};
    const kg_targets *places = set_of(a->importer, pointer);
    for (size_t i = 0; i < places->buffers.count; i++) {
        const kg_buffer *buffer = places->buffers.items[i];
        const slots *all = &a->contents[buffer->id];
        int64_t offset = all->count ? constant_offset(a, pointer, type) : ANYWHERE;
        for (size_t j = 0; j < all->count; j++)
            if (offset == ANYWHERE || all->items[j]->offset == ANYWHERE ||
                all->items[j]->offset == offset)
                add_all(a->importer->arena, &found, &all->items[j]->targets);
        found.is_untraceable |=
            !type && (buffer->space == KG_GLOBAL || buffer->space == KG_CONSTANT);
    }
    return found;
}

/* A pointer's bits in memory are not its address, so as an integer it cannot be followed there. */
static kg_targets through_memory(LLVMTypeRef type, const kg_targets *set)
{
    if (kg_llvm_holds_pointer(type))
        return *set;
    return (kg_targets){.is_untraceable =
                            kg_llvm_scalar_type(type) == KG_I64 && set->buffers.count > 0};
}

static void visit_load(analysis *a, LLVMValueRef load)
{
    LLVMTypeRef type = LLVMTypeOf(load);
    if (!kg_llvm_holds_pointer(type))
        return;
    kg_targets found = read_memory(a, LLVMGetOperand(load, 0), type);
    found.may_be_null = true; /* memory may have been cleared as bytes */
    include(a, set_of(a->importer, load), &found);
}

static void visit_store(analysis *a, LLVMValueRef store)
{
    LLVMValueRef value = LLVMGetOperand(store, 0);
    kg_targets stored = through_memory(LLVMTypeOf(value), set_of(a->importer, value));
    write_memory(a, LLVMGetOperand(store, 1), LLVMTypeOf(value), &stored);
}

static void inherit(analysis *a, LLVMValueRef inst, int first, int end)
{
    for (int i = first; i < end; i++)
        include(a, set_of(a->importer, inst), set_of(a->importer, LLVMGetOperand(inst, i)));
}

/* An address in shared memory fits in 32 bits. */
static void inherit_shared(analysis *a, LLVMValueRef inst)
{
    const kg_targets *wide = set_of(a->importer, LLVMGetOperand(inst, 0));
    for (size_t i = 0; i < wide->buffers.count; i++)
        if (wide->buffers.items[i]->space == KG_SHARED &&
            kg_llvm_scalar_type(LLVMTypeOf(inst)) == KG_I32)
            a->changed |=
                add_buffer(a->importer->arena, set_of(a->importer, inst), wide->buffers.items[i]);
}

static void visit(analysis *a, LLVMValueRef inst)
{
    switch (LLVMGetInstructionOpcode(inst)) {
    case LLVMLoad: visit_load(a, inst); break;
    case LLVMStore: visit_store(a, inst); break;
    case LLVMCall:
        if (LLVMIsAMemIntrinsic(inst) && !LLVMIsAMemSetInst(inst)) {
            kg_targets copied = read_memory(a, LLVMGetOperand(inst, 1), NULL);
            write_memory(a, LLVMGetOperand(inst, 0), NULL, &copied);
        }
        break;
    case LLVMSub: /* a difference of two addresses is a plain number */
        if (kg_llvm_opcode(LLVMGetOperand(inst, 1)) != LLVMPtrToInt)
            inherit(a, inst, 0, 1);
        break;
    case LLVMGetElementPtr:
    case LLVMUDiv:
    case LLVMLShr: inherit(a, inst, 0, 1); break;
    case LLVMTrunc: inherit_shared(a, inst); break;
    case LLVMSelect: inherit(a, inst, 1, 3); break;
    case LLVMPHI:
    case LLVMAddrSpaceCast:
    case LLVMFreeze:
    case LLVMZExt:
    case LLVMSExt:
    case LLVMPtrToInt:
    case LLVMIntToPtr:
    case LLVMAdd:
    case LLVMMul:
    case LLVMShl:
    case LLVMAnd:
    case LLVMOr:
    case LLVMInsertValue:
    case LLVMExtractValue:
    case LLVMInsertElement:
    case LLVMExtractElement:
    case LLVMShuffleVector: inherit(a, inst, 0, LLVMGetNumOperands(inst)); break;
    default: break;
    }
}

void kg_find_targets(kg_importer *importer)
{
    analysis a = {importer, KG_NEW_ARRAY(importer->arena, slots, importer->module->buffers.count),
                  true};
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel);
    while (a.changed) {
        a.changed = false;
        for (size_t i = 0; i < all.count; i++)
            visit(&a, all.items[i]);
    }
}
