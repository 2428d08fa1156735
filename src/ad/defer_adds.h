/* Lets the last of several loops over a row make the adds of them all. For GPUs. */
#ifndef KG_AD_DEFER_ADDS_H
#define KG_AD_DEFER_ADDS_H

#include "ir/builder.h"

/* It follows kg_merge_adds, which must run again if this changed anything. It finds most where the
 * seeds are read in place. */
bool kg_defer_adds(kg_function *function);

#endif
