/* memcpy, memmove and memset, as loads and stores in the types of the data. */
#ifndef KG_IMPORT_COPIES_H
#define KG_IMPORT_COPIES_H

#include "import/importer.h"

/* Replaces each one of a small constant size in the kernel. */
void kg_split_small_copies(kg_importer *importer);

/* The scalar type in which a loop should do the work of `call`. */
kg_type kg_copy_element_type(kg_importer *importer, LLVMValueRef call);

/* The integer `byte` repeated to fill `type`, as bits. */
uint64_t kg_repeat_byte(uint64_t byte, kg_type type);

#endif
