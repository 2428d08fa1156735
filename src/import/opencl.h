/* Kernels in OpenCL C. clang declares the built-in functions itself, and leaves their calls. */
#ifndef KG_IMPORT_OPENCL_H
#define KG_IMPORT_OPENCL_H

#include "import/debug.h"

/* ---- opencl.c ---- */

/* The function in the importer's `source` that has the body of the requested kernel. */
LLVMValueRef kg_choose_opencl_kernel(kg_importer *importer);

/* Refuses an image, a sampler and their like. */
void kg_check_opencl_argument(const kg_importer *importer, kg_variable variable);

/* Makes a store to some components of a vector leave the others alone. */
void kg_narrow_vector_stores(const kg_importer *importer);

/* ---- opencl_builtins.c ---- */

/* Gives a body to each built-in that is called, or refuses it. Returns whether there were any. */
bool kg_link_opencl_builtins(kg_importer *importer);

/* ---- opencl_names.c ---- */

/* The C++ that calls the built-in `symbol` on the variables a0, a1 and so on, and in `types` what
 * those have to be. NULL if the symbol is not a built-in's. */
const char *kg_spell_opencl_call(kg_arena *arena, const char *symbol, kg_strings *types);

#endif
