/* Kernels that come as LLVM IR for NVPTX, from clang or from Numba. */
#ifndef KG_IMPORT_FOREIGN_H
#define KG_IMPORT_FOREIGN_H

#include "import/importer.h"

/* ---- foreign.c ---- */

/* Reads the requested .ll or .bc file into the importer's `source`, and checks that it is valid and
 * for the right target. */
void kg_read_foreign(kg_importer *importer);

/* ---- foreign_arguments.c ---- */

/* Like kg_declare_arguments, with whatever names and types the IR has kept. */
void kg_declare_foreign_arguments(kg_importer *importer);
/* Gives a buffer with no declared type the one type of float that `function` accesses it as. */
void kg_infer_buffer_types(const kg_function *function);

/* ---- numba.c ---- */

/* Declares the arguments, and returns true, if the kernel is Numba's. */
bool kg_declare_numba_arguments(kg_importer *importer);

#endif
