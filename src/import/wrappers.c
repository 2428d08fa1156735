/* Putting the wrappers of prelude/kerngrad.cuh to work.
 *
 * C++ cannot list the numbers in a struct, but LLVM's types can. So a wrapper says what is to be
 * done to a whole object, and that is spelled out here once all that it calls has been inlined. */
#include "import/debug.h"
#include "import/marks.h"

#include <string.h>

enum { MOST_NUMBERS = 1024 };

/* As in the prelude. */
typedef enum step {
    COPY,
    CLEAR,
    STOP,
    INPUT,
    OLD_INPUT,
    OUTPUT,
    TAKE_INPUT,
    TAKE_OUTPUT,
    GIVE_INPUT,
    GIVE_OUTPUT,
    STEP_COUNT
} step;

typedef struct expander {
    kg_importer *importer;
    LLVMBuilderRef builder;
    const char *name; /* of the function that has the rule */
    kg_position position;
    kg_llvm_values inputs;
    LLVMValueRef rule;
    unsigned counts[STEP_COUNT];
} expander;

/* ---- Objects ---- */

/* A primitive's name may go on after a dot with the instruction's text. */
static LLVMValueRef build_mark(expander *e, kg_op op, uint64_t imm, LLVMTypeRef type,
                               LLVMValueRef first, LLVMValueRef second)
{
    LLVMContextRef context = e->importer->context;
    LLVMValueRef operands[] = {LLVMConstInt(LLVMInt32TypeInContext(context), imm, false), first,
                               second};
    const char *name = kg_format(e->importer->arena, "__kg_%s_%s.%s", kg_ops[op].name,
                                 kg_type_name(kg_llvm_scalar_type(type)), e->name);
    return kg_llvm_build_call(e->builder, name,
                              op == KG_OP_RULE_GIVE ? LLVMVoidTypeInContext(context) : type,
                              operands, 1 + (unsigned)kg_ops[op].operands);
}

static LLVMValueRef mark_float(expander *e, step what, LLVMTypeRef type, LLVMValueRef value)
{
    uint64_t index = e->counts[what]++;
    uint64_t end = 2 * index + (what == TAKE_OUTPUT || what == GIVE_OUTPUT);
    switch (what) {
    case INPUT:
    case OLD_INPUT:
        value = build_mark(e, KG_OP_RULE_INPUT, what == OLD_INPUT, type, value, NULL);
        KG_PUSH(e->importer->arena, e->inputs, value);
        return value;
    case OUTPUT: return build_mark(e, KG_OP_RULE_OUTPUT, index, type, e->rule, value);
    case TAKE_INPUT:
    case TAKE_OUTPUT: return build_mark(e, KG_OP_RULE_TAKE, end, type, NULL, NULL);
    case GIVE_INPUT:
    case GIVE_OUTPUT: build_mark(e, KG_OP_RULE_GIVE, end, type, value, NULL); return value;
    default: return value;
    }
}

/* An integer is stopped too, since it may hold the bits of floats. */
static void expand_number(expander *e, step what, LLVMValueRef call, LLVMTypeRef type,
                          uint64_t offset, unsigned alignment)
{
    kg_type scalar = kg_llvm_scalar_type(type);
    LLVMValueRef value = LLVMConstNull(type), from = LLVMGetOperand(LLVMGetOperand(call, 1), 0);
    if (what != CLEAR && what != TAKE_INPUT && what != TAKE_OUTPUT) {
        value =
            LLVMBuildLoad2(e->builder, type, kg_llvm_build_offset(e->builder, from, offset), "");
        LLVMSetAlignment(value, alignment);
    }
    if (what == STOP && scalar > KG_I8)
        value = build_mark(e, KG_OP_STOP, 0, type, value, NULL);
    else if (kg_type_is_float(scalar))
        value = mark_float(e, what, type, value);
    LLVMValueRef to = kg_llvm_build_offset(e->builder, LLVMGetOperand(call, 2), offset);
    LLVMSetAlignment(LLVMBuildStore(e->builder, value, to), alignment);
}

static void expand_member(expander *e, step what, LLVMValueRef call, LLVMTypeRef type,
                          uint64_t offset, unsigned alignment)
{
    LLVMTargetDataRef layout = e->importer->layout;
    if (!kg_llvm_is_aggregate(type))
        expand_number(e, what, call, type, offset, 1U << __builtin_ctzll(offset | alignment));
    for (unsigned i = 0; i < kg_llvm_member_count(type); i++)
        expand_member(e, what, call, kg_llvm_member_type(type, i),
                      offset + kg_llvm_member_offset(layout, type, i), alignment);
}

static void expand_object(expander *e, LLVMValueRef call)
{
    LLVMTargetDataRef layout = e->importer->layout;
    LLVMTypeRef type = LLVMGetGEPSourceElementType(LLVMGetOperand(call, 1));
    if (LLVMABISizeOfType(layout, type) > MOST_NUMBERS * sizeof(float))
        kg_raise(e->importer->arena, KG_UNSUPPORTED,
                 kg_instruction_position(e->importer, call, e->position),
                 "`%s` is given an object of %llu bytes, and at most %zu can have a derivative of "
                 "your own; split it, or pass what has no derivative as a pointer to const",
                 e->name, LLVMABISizeOfType(layout, type), MOST_NUMBERS * sizeof(float));
    kg_llvm_build_before(e->builder, call);
    expand_member(e, (step)LLVMConstIntGetZExtValue(LLVMGetOperand(call, 0)), call, type, 0,
                  LLVMABIAlignmentOfType(layout, type));
    kg_llvm_replace(call, NULL);
}

static void start_rule(expander *e, LLVMValueRef call)
{
    LLVMTypeRef type = LLVMFunctionType(LLVMTypeOf(call), NULL, 0, true);
    LLVMValueRef primitive = LLVMAddFunction(
        e->importer->source, kg_format(e->importer->arena, "__kg_rule.%s.", e->name), type);
    kg_llvm_build_before(e->builder, call);
    e->rule =
        LLVMBuildCall2(e->builder, type, primitive, e->inputs.items, (unsigned)e->inputs.count, "");
    kg_llvm_replace(call, e->rule);
}

/* Inlining keeps the order of the calls, by which the numbers are counted. */
static void expand_function(kg_importer *importer, LLVMValueRef function, LLVMValueRef subject)
{
    expander e = {importer, importer->llvm_builder,
                  subject ? kg_spell(importer->arena, subject).name : "kg_stop_gradient",
                  .position = kg_function_position(importer, subject ? subject : function)};
    kg_llvm_values all = kg_llvm_instructions(importer->arena, function);
    for (size_t i = 0; i < all.count; i++) {
        if (strcmp(kg_llvm_callee(all.items[i]), "__kg_each_number") == 0)
            expand_object(&e, all.items[i]);
        else if (strcmp(kg_llvm_callee(all.items[i]), "__kg_rule_starts") == 0)
            start_rule(&e, all.items[i]);
    }
}

/* ---- Calls ---- */

/* A pointer to a member holds its function as an integer. */
static LLVMValueRef function_in(LLVMValueRef constant)
{
    while (!LLVMIsAFunction(constant) && LLVMGetNumOperands(constant) > 0)
        constant = LLVMGetOperand(constant, 0);
    return LLVMIsAFunction(constant);
}

static void set_inlined(const kg_importer *importer, LLVMValueRef function, bool is_inlined)
{
    if (is_inlined)
        LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                                kg_llvm_attribute(importer->context, "alwaysinline"));
    else
        LLVMRemoveEnumAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                                       kg_llvm_attribute_kind("alwaysinline"));
}

/* Maps each function that has a rule to its wrapper, and each wrapper to its function. */
static kg_llvm_values find_ruled(kg_importer *importer, kg_table *partners)
{
    kg_llvm_values ruled = {0};
    KG_EACH_GLOBAL(global, importer->source)
    {
        if (!kg_starts_with(kg_llvm_name(global), KG_BINDING_PREFIX))
            continue;
        LLVMValueRef function = function_in(LLVMGetOperand(LLVMGetInitializer(global), 0));
        LLVMValueRef wrapper = function_in(LLVMGetOperand(LLVMGetInitializer(global), 1));
        if (!function)
            KG_REFUSE(importer, "a virtual function cannot have a rule; give it to a plain one");
        if (kg_table_get(partners, function))
            continue;
        LLVMReplaceAllUsesWith(function_in(LLVMGetOperand(LLVMGetInitializer(global), 2)),
                               function);
        KG_PUSH(importer->arena, ruled, function);
        kg_table_set(partners, function, wrapper);
        kg_table_set(partners, wrapper, function);
    }
    return ruled;
}

/* Nothing in a rule, or in the body that it replaces, is differentiated. So those keep calling the
 * function itself, and a rule may do so without recursion. */
static void redirect(kg_importer *importer, LLVMValueRef function, const kg_table *partners)
{
    LLVMValueRef aside = LLVMAddFunction(importer->source, "", LLVMGlobalGetValueType(function));
    KG_EACH_FUNCTION(caller, importer->source)
    {
        kg_llvm_values all = kg_table_get(partners, caller)
                                 ? kg_llvm_instructions(importer->arena, caller)
                                 : (kg_llvm_values){0};
        for (size_t i = 0; i < all.count; i++)
            for (int j = 0; j < LLVMGetNumOperands(all.items[i]); j++)
                if (LLVMGetOperand(all.items[i], j) == function)
                    LLVMSetOperand(all.items[i], j, aside);
    }
    LLVMReplaceAllUsesWith(function, kg_table_get(partners, function));
    LLVMReplaceAllUsesWith(aside, function);
    set_inlined(importer, function, !LLVMIsDeclaration(function));
}

void kg_install_wrappers(kg_importer *importer)
{
    if (!LLVMGetNamedFunction(importer->source, "__kg_each_number"))
        return;
    kg_table partners = {.arena = importer->arena};
    kg_llvm_values ruled = find_ruled(importer, &partners);
    for (size_t i = 0; i < ruled.count; i++)
        set_inlined(importer, ruled.items[i], false);
    if (ruled.count > 0)
        kg_run_llvm_passes(importer, "always-inline");
    for (size_t i = 0; i < ruled.count; i++) {
        expand_function(importer, kg_table_get(&partners, ruled.items[i]), ruled.items[i]);
        redirect(importer, ruled.items[i], &partners);
    }
    KG_EACH_FUNCTION(function, importer->source)
    expand_function(importer, function, NULL);
}

/* ---- Pointers to one object ---- */

static bool access_fits(const kg_importer *importer, LLVMValueRef access, LLVMValueRef pointer,
                        int64_t offset, int64_t size)
{
    LLVMValueRef moved = LLVMIsAStoreInst(access) ? LLVMGetOperand(access, 0) : access;
    if (LLVMIsAICmpInst(access))
        return true;
    return (LLVMIsALoadInst(access) || LLVMIsAStoreInst(access)) && moved != pointer &&
           offset >= 0 &&
           offset + (int64_t)LLVMStoreSizeOfType(importer->layout, LLVMTypeOf(moved)) <= size;
}

/* An index that varies may only move within the object, as into an array that is a field of it. */
static LLVMValueRef find_stray_use(const kg_importer *importer, LLVMValueRef pointer,
                                   int64_t offset, int64_t size)
{
    for (LLVMUseRef use = LLVMGetFirstUse(pointer); use; use = LLVMGetNextUse(use)) {
        LLVMValueRef user = LLVMGetUser(use);
        if (!LLVMIsAGetElementPtrInst(user)) {
            if (!access_fits(importer, user, pointer, offset, size))
                return user;
            continue;
        }
        kg_displacement moved = kg_llvm_displacement(importer->arena, importer->layout, user);
        for (size_t i = 0; i < moved.terms.count; i++)
            if ((int64_t)moved.terms.items[i].stride >= size)
                return user;
        LLVMValueRef stray = find_stray_use(importer, user, offset + moved.constant, size);
        if (stray)
            return stray;
    }
    return NULL;
}

bool kg_release_objects(kg_importer *importer)
{
    bool found = false;
    kg_llvm_values all = kg_llvm_instructions(importer->arena, importer->kernel);
    for (size_t i = 0; i < all.count; i++) {
        LLVMValueRef call = all.items[i];
        if (strcmp(kg_llvm_callee(call), "__kg_one_object") != 0)
            continue;
        LLVMValueRef stray =
            find_stray_use(importer, call, 0, LLVMConstIntGetSExtValue(LLVMGetOperand(call, 1)));
        if (stray)
            kg_raise(importer->arena, KG_UNSUPPORTED,
                     kg_instruction_position(importer, stray, importer->b.position),
                     "in a function that has a rule, a pointer parameter leads to one object, but "
                     "this one is used for more; take a reference to an array, as in "
                     "`float (&v)[3]`, or a pointer to const for a table without derivatives");
        kg_llvm_replace(call, LLVMGetOperand(call, 0));
        found = true;
    }
    return found;
}
