/* Pointers, as a buffer's number and a byte offset. */
#ifndef KG_IMPORT_POINTERS_H
#define KG_IMPORT_POINTERS_H

#include "import/targets.h"
#include "import/values.h"

typedef struct kg_pointer {
    kg_value *selector; /* i32: the buffer's id plus 1, or 0 for null */
    kg_value *offset;   /* i64 */
    const kg_targets *targets;
} kg_pointer;

kg_pointer kg_pointer_of(kg_importer *importer, LLVMValueRef value);
kg_values kg_pointer_parts(const kg_importer *importer, kg_pointer pointer);
kg_pointer kg_buffer_start(const kg_importer *importer, const kg_buffer *buffer);
kg_pointer kg_constant_pointer(const kg_importer *importer, LLVMValueRef constant);
/* The constant that part `index` of `value` always is, being the selector of one buffer; or NULL.
 */
kg_value *kg_fixed_part(kg_importer *importer, LLVMValueRef value, size_t index);

kg_pointer kg_pointer_advance(kg_importer *importer, kg_pointer pointer, kg_value *bytes);
kg_pointer kg_translate_indexing(kg_importer *importer, LLVMValueRef gep);

/* A pointer as an i64, and back. Only a global buffer has its true address. */
kg_value *kg_pointer_address(kg_importer *importer, kg_pointer pointer);
kg_pointer kg_translate_integer_to_pointer(kg_importer *importer, LLVMValueRef cast);
/* Two integers that compare and subtract as the two pointers do. */
void kg_comparable_pointers(kg_importer *importer, LLVMValueRef first, LLVMValueRef second,
                            kg_value *integers[2]);

/* The i64 that stands for a pointer in local and shared memory. Null is all zeros. */
kg_value *kg_pointer_pack(kg_importer *importer, kg_pointer pointer);
kg_pointer kg_pointer_unpack(kg_importer *importer, kg_value *packed);

#endif
