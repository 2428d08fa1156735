/* Makes a run (see analysis/offsets.h) of the loads, or the stores, that together fill an aligned 8
 * or 16 bytes of global memory. No other pass knows runs, so this follows the last clean-up. For
 * GPUs. */
#ifndef KG_LOWER_WIDE_ACCESSES_H
#define KG_LOWER_WIDE_ACCESSES_H

#include "ir/builder.h"

bool kg_line_up_accesses(kg_function *function);

#endif
