/* What the functions that a GPU's compiler provides mean, as C++ over prelude/kg_ptx.h: NVVM's
 * intrinsics, libdevice, and those of LLVM's own intrinsics that are no op of ours. */
#ifndef KG_IMPORT_BUILTINS_H
#define KG_IMPORT_BUILTINS_H

#include "import/llvm.h"

/* Statements over the variables r0, r1 and so on, which are the results and then the arguments.
 * NULL if `name` is no such function. */
const char *kg_builtin_meaning(kg_arena *arena, const char *name, size_t results, size_t arguments);

#endif
