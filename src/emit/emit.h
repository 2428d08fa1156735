/* The source printer. */
#ifndef KG_EMIT_EMIT_H
#define KG_EMIT_EMIT_H

#include "ir/ir.h"

/* Prints lowered functions of one module as one file that needs no header of ours. Each is exported
 * under its `name`, which must be an identifier, and takes kg_function_inputs as device/device.h
 * describes. The same functions always give the same text. */
void kg_emit(kg_text *out, kg_function *const *functions, size_t count, const kg_target *target);

/* The same in parts, for a file that a person keeps. Its kernels are static, may come from several
 * modules, quote the user's source, and count on no flag of a CUDA compiler. On cpu, `grid` is
 * followed by the block's shape. */
typedef struct kg_printer kg_printer;

kg_printer *kg_printer_create(kg_arena *arena, const kg_target *target);
const char *kg_print_kernel(kg_printer *p, const kg_function *function);
/* What must come before the kernels that have been printed; in OpenCL C and Metal, all of that. */
const char *kg_printed_definitions(const kg_printer *p);

/* `text`, changed where it would end a comment or draw a warning inside one. */
const char *kg_comment_text(kg_arena *arena, const char *text);
/* "FILE:LINE" without the folder. */
const char *kg_spell_position(kg_arena *arena, kg_position position);

#endif
