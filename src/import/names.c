/* A value from the variable x is called "$x.". LLVM only ever appends to a name, and its own
 * names never start with the mark. */
#include "import/names.h"
#include "import/debug.h"

#include <ctype.h>
#include <string.h>

enum { MARK = '$' };

void kg_mark_name(kg_arena *arena, LLVMValueRef value, const char *name)
{
    const char *marked = kg_format(arena, "%c%s.", MARK, name);
    LLVMSetValueName2(value, marked, strlen(marked));
}

const char *kg_marked_name(kg_arena *arena, LLVMValueRef value)
{
    const char *name = kg_llvm_name(value);
    return name[0] == MARK ? kg_copy_string(arena, name + 1, strcspn(name + 1, ".")) : NULL;
}

/* clang adds a suffix, or digits, to tell apart variables of one name. NULL for a temporary. */
static const char *find_variable(const kg_table *variables, const char *name)
{
    for (size_t length = strcspn(name, "."); length > 0; length--) {
        const char *found = kg_table_get_word(variables, name, length);
        if (found || !isdigit((unsigned char)name[length - 1]))
            return found;
    }
    return NULL;
}

/* A call loses its name when it is inlined, so a copy of its result takes it. */
static LLVMValueRef store_copy(LLVMBuilderRef builder, LLVMValueRef store)
{
    kg_llvm_build_before(builder, store);
    LLVMValueRef copy = LLVMBuildFreeze(builder, LLVMGetOperand(store, 0), "");
    LLVMSetOperand(store, 0, copy);
    return copy;
}

static void mark_stored_value(const kg_importer *importer, LLVMValueRef store)
{
    kg_arena *arena = importer->arena;
    LLVMValueRef value = LLVMGetOperand(store, 0), place = LLVMGetOperand(store, 1);
    const char *name = LLVMIsAAllocaInst(place) ? kg_marked_name(arena, place) : NULL;
    LLVMTypeKind kind = LLVMGetTypeKind(LLVMTypeOf(value));
    if (name && LLVMIsACallInst(value) && (kind == LLVMFloatTypeKind || kind == LLVMDoubleTypeKind))
        value = store_copy(importer->llvm_builder, store);
    if (name && LLVMIsAInstruction(value) && !LLVMIsAAllocaInst(value) &&
        !kg_marked_name(arena, value))
        kg_mark_name(arena, value, name);
}

void kg_mark_names(kg_importer *importer, LLVMValueRef function)
{
    if (!kg_function_position(importer, function).file)
        return;
    kg_variables list = kg_function_variables(importer, function);
    kg_table variables = {.arena = importer->arena};
    for (size_t i = 0; i < list.count; i++) {
        const char *name = list.items[i].name;
        kg_table_set_word(&variables, name, strlen(name), (void *)name);
    }
    kg_llvm_values all = kg_llvm_instructions(importer->arena, function);
    for (size_t i = 0; i < all.count; i++) {
        LLVMValueRef inst = all.items[i];
        const char *name =
            LLVMIsAAllocaInst(inst) ? find_variable(&variables, kg_llvm_name(inst)) : NULL;
        if (name)
            kg_mark_name(importer->arena, inst, name);
        else if (LLVMIsAStoreInst(inst))
            mark_stored_value(importer, inst);
    }
}
