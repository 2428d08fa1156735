/* Reading and linking LLVM's modules. */
#ifndef KG_IMPORT_MODULES_H
#define KG_IMPORT_MODULES_H

#include "import/importer.h"

/* Bitcode that clang has just written. */
LLVMModuleRef kg_read_own_module(const kg_importer *importer, const char *path);

/* Moves the code of `own` into the importer's source, without its debug information. */
void kg_link_own_module(kg_importer *importer, LLVMModuleRef own);

#endif
