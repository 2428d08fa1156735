/* Starts loads before the reductions that come first. For GPUs. */
#ifndef KG_OPT_EARLY_LOADS_H
#define KG_OPT_EARLY_LOADS_H

#include "ir/builder.h"

bool kg_load_early(kg_function *function);

#endif
