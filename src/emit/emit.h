/* The source printer. */
#ifndef KG_EMIT_EMIT_H
#define KG_EMIT_EMIT_H

#include "ir/ir.h"

/* Prints lowered functions of one module as one file that needs no header of ours. Each is exported
 * under its `name`, which must be an identifier, and takes kg_function_inputs as device/device.h
 * describes. The same functions always give the same text. */
void kg_emit(kg_text *out, kg_function *const *functions, size_t count, const kg_target *target);

#endif
