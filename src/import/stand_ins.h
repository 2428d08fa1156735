/* Replacing what the GPU's own compiler would give a meaning by calls of the prelude. */
#ifndef KG_IMPORT_STAND_INS_H
#define KG_IMPORT_STAND_INS_H

#include "import/importer.h"

/* Inline PTX, and the functions of builtins.h. What is not supported stays as it is, to be refused
 * if the kernel turns out to reach it. Returns whether it added functions. */
bool kg_link_stand_ins(kg_importer *importer);

/* LLVM's atomics and fences, and NVVM's loads with a cache hint. */
void kg_rewrite_special_accesses(kg_importer *importer);

/* Refuses a call of inline assembly that has stayed, unless it only restrains the compiler. */
void kg_refuse_assembly(const kg_importer *importer, LLVMValueRef call);

#endif
