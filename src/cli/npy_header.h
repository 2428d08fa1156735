/* The header of a .npy file: a Python dict literal with the type, order and shape of the array. */
#ifndef KG_CLI_NPY_HEADER_H
#define KG_CLI_NPY_HEADER_H

#include "array.h"

/* An element of the array, or a field of one. */
typedef struct cli_item {
    kg_dtype dtype;
    size_t bytes, repeats; /* of one, and how many lie side by side */
    bool is_big_endian;    /* itself, or a field of it */
    struct cli_item *fields, *next;
} cli_item;

typedef struct cli_npy_header {
    cli_layout layout;
    const cli_item *item;
    bool is_column_major;
} cli_npy_header;

/* Exits with a message about `label` if the header is damaged, or its type is not supported. */
cli_npy_header cli_npy_header_parse(const char *text, const char *label);

/* The dict for a row-major array, without padding. */
const char *cli_npy_header_print(const cli_layout *layout);

#endif
