/* Tries a whole kernel with plain multiplies for MULZ, where a loop has many of them. For GPUs. */
#ifndef KG_AD_PLAIN_KERNEL_H
#define KG_AD_PLAIN_KERNEL_H

#include "ir/builder.h"

/* Needs convergence, and leaves a private flag to be promoted. `tape`, which may be NULL, is a
 * buffer that the kernel fills before it reads it. Tests force it however few the products are. */
bool kg_try_plain_kernel(kg_function *function, const kg_buffer *tape, bool is_forced);

#endif
