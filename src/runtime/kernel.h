/* Kernels that are written as IR, and not imported. */
#ifndef KG_RUNTIME_KERNEL_H
#define KG_RUNTIME_KERNEL_H

#include "kerngrad.h"

/* Takes over `text` and frees it, also on failure. */
kg_status kg_kernel_adopt(char *text, size_t length, kg_kernel **out, kg_error **error);

#endif
