/* Translating single LLVM instructions at the importer's builder. */
#ifndef KG_IMPORT_INSTRUCTIONS_H
#define KG_IMPORT_INSTRUCTIONS_H

#include "import/values.h"

/* Moves the builder's position to `inst`, translates it and records its parts. Phis and the edges
 * of a terminator are left to the caller. */
void kg_translate_instruction(kg_importer *importer, LLVMValueRef inst);

/* Each returns the parts of the result. The first also takes a constant expression. */
kg_values kg_translate_operation(kg_importer *importer, LLVMValueRef operation);
kg_values kg_translate_call(kg_importer *importer, LLVMValueRef call);
kg_values kg_translate_load(kg_importer *importer, LLVMValueRef load);
void kg_translate_store(kg_importer *importer, LLVMValueRef store);
void kg_translate_copy(kg_importer *importer, LLVMValueRef call); /* memcpy, memmove, memset */
/* ATOMIC or COMPARE_SWAP, from a call that takes the pointer and then the operands. */
kg_value *kg_translate_atomic(kg_importer *importer, LLVMValueRef call, kg_op op, uint64_t imm);

/* ---- Scalar arithmetic ---- */

/* Any arithmetic op, computed in a wider type where the IR lacks it for the operands' own. */
kg_value *kg_build_arithmetic(kg_builder *b, kg_op op, size_t count, kg_value *const *args,
                              unsigned flags);
kg_value *kg_build_integer_comparison(kg_builder *b, LLVMIntPredicate predicate, kg_value *x,
                                      kg_value *y);
kg_value *kg_build_float_comparison(kg_builder *b, LLVMRealPredicate predicate, kg_value *x,
                                    kg_value *y);
kg_value *kg_build_cast(kg_builder *b, LLVMOpcode opcode, kg_type type, kg_value *x);
/* The low bits of `x`, from sums and products in `type` itself. */
kg_value *kg_build_narrowed(kg_builder *b, kg_type type, kg_value *x);

/* Reports `text` wherever a thread gets here. */
void kg_build_failure(kg_builder *b, const char *text);

#endif
