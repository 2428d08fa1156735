/* NumPy's .npy files, versions 1 to 3. */
#ifndef KG_CLI_NPY_H
#define KG_CLI_NPY_H

#include "array.h"

#include <stdio.h>

/* Reads an array in any memory order and byte order, or exits with a message about `label`. */
cli_array cli_npy_read(const char *path, const char *label);

/* Returns false, with errno set, if writing fails. */
bool cli_npy_write(FILE *file, const cli_array *array);

#endif
