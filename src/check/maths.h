/* The maths functions for the checker's machine. Many exist only as source, so those that a kernel
 * uses are compiled for the cpu device, and give its very bits. */
#ifndef KG_CHECK_MATHS_H
#define KG_CHECK_MATHS_H

#include "device/device.h"
#include "ir/ir.h"

typedef double kg_math_function(double x, double y, double z); /* extra operands are ignored */

typedef struct kg_maths {
    kg_math_function *in_float[KG_OP_COUNT], *in_double[KG_OP_COUNT];
    kg_binary *binary;
} kg_maths;

/* Source for the functions that `function` uses; NULL if `maths` has them all. */
const char *kg_maths_source(const kg_maths *maths, const kg_function *function);
/* Replaces what `maths` has; it starts as zeros. Unload it also after a failure. */
kg_status kg_maths_load(kg_maths *maths, kg_backend *cpu, const char *source, kg_error **error);
void kg_maths_unload(kg_maths *maths, kg_backend *cpu);

#endif
