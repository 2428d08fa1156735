/* Reorders long stretches of arithmetic that would not fit in a thread's registers. For GPUs. */
#ifndef KG_OPT_SCHEDULE_H
#define KG_OPT_SCHEDULE_H

#include "ir/builder.h"

/* Needs convergence, and comes after the passes that move code. Tests force it on any stretch. */
bool kg_relieve_registers(kg_function *function, bool is_forced);

#endif
