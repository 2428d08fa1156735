/* The header of a .npy file: a Python dict literal with the type, order and shape of the array. */
#ifndef KG_CLI_NPY_HEADER_H
#define KG_CLI_NPY_HEADER_H

#include "array.h"

typedef struct cli_npy_header {
    cli_layout layout;
    bool is_column_major;
} cli_npy_header;

/* Exits with a message about `label` if the header is damaged, or its type is not supported. */
cli_npy_header cli_npy_header_parse(const char *text, const char *label);

/* The dict for a row-major array, without padding. */
const char *cli_npy_header_print(const cli_layout *layout);

#endif
