/* The kernel's arguments where the debug information may be missing, as in LLVM IR from elsewhere.
 */
#ifndef KG_IMPORT_SIGNATURE_H
#define KG_IMPORT_SIGNATURE_H

#include "import/debug.h"

/* The fields of argument `index`: by the variable's declared type, or else by LLVM's. */
kg_fields kg_argument_fields(const kg_importer *importer, unsigned index, kg_variable variable);

/* The type of a struct that is passed by value; NULL for any other argument. */
LLVMTypeRef kg_struct_argument_type(const kg_importer *importer, unsigned index);

/* From arguments.c: adds the inputs for one argument. */
void kg_declare_argument(kg_importer *importer, unsigned index, kg_variable variable);
/* Adds an input for each field, and stores it at its offset from `place`, at LLVM's builder. */
void kg_fill_from_inputs(kg_importer *importer, LLVMValueRef place, kg_fields fields,
                         kg_position position);

#endif
