/* Carrying the names of the user's variables through LLVM's passes, in the names of its values. */
#ifndef KG_IMPORT_NAMES_H
#define KG_IMPORT_NAMES_H

#include "import/importer.h"

/* Names each variable of `function`, and each value that is stored to one. */
void kg_mark_names(kg_importer *importer, LLVMValueRef function);

void kg_mark_name(kg_arena *arena, LLVMValueRef value, const char *name);

/* The variable that `value` came from, or NULL. */
const char *kg_marked_name(kg_arena *arena, LLVMValueRef value);

#endif
