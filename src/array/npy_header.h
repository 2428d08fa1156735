/* The header of a .npy file: a Python dict literal with the type, order and shape of the array.
 * Both functions need the arena's guard. */
#ifndef KG_ARRAY_NPY_HEADER_H
#define KG_ARRAY_NPY_HEADER_H

#include "base/arena.h"

/* Describes the array in `npy`, which starts zeroed, and returns whether it is column-major. Raises
 * an error about `label` if the header is damaged, or its type is not supported. */
bool kg_npy_parse_header(kg_arena *arena, const char *text, const char *label, kg_npy *npy);

/* The dict for a row-major array, without padding. */
const char *kg_npy_print_header(kg_arena *arena, const kg_npy *npy);

#endif
