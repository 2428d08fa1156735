/* Inline PTX, rewritten as C++ that the prelude gives a meaning. */
#ifndef KG_IMPORT_PTX_H
#define KG_IMPORT_PTX_H

#include "import/request.h"

/* Gives statements for the namespace __kg_ptx, in which operand $N is the variable rN. `text` is as
 * LLVM holds it. What is not supported is refused by name at `position`. */
const char *kg_translate_ptx(kg_arena *arena, const char *text, size_t operand_count,
                             kg_position position);
/* The same, but gives NULL instead of refusing. */
const char *kg_try_ptx(kg_arena *arena, const char *text, size_t operand_count);

/* nvcc takes %laneid in an asm with operands, where clang wants %%laneid. `source` is preprocessed.
 */
const char *kg_escape_ptx_registers(const kg_request *request, const char *source);

#endif
