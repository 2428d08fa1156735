/* Arrays on the host, always row-major and little-endian, and changes of their type. */
#ifndef KG_CLI_ARRAY_H
#define KG_CLI_ARRAY_H

#include "support.h"

enum { CLI_MOST_AXES = 64 };

typedef kg_npy_item cli_item;

/* All that describes an array but its contents. */
typedef struct cli_layout {
    kg_dtype dtype;     /* of a structured array: the type of all its fields, or unknown */
    const char *fields; /* of a structured array or raw bytes, NumPy's description; else NULL */
    bool has_utf8_fields;
    const cli_item *item; /* as the file has it */
    size_t shape[CLI_MOST_AXES], rank;
    size_t bytes;
} cli_layout;

typedef struct cli_array {
    cli_layout layout;
    void *data; /* its owner frees it */
} cli_array;

/* The number of scalars, or of bytes where the type is unknown. */
size_t cli_layout_count(const cli_layout *layout);
const char *cli_layout_shape(const cli_layout *layout); /* "(3, 4)" */
const char *cli_layout_type(const cli_layout *layout);  /* "float32", "structs" */

/* Gives the array the type `wanted`, or exits with a message about `label`. Integers must keep
 * their values. Anything else is converted only if `casts`. */
void cli_array_convert(cli_array *array, kg_dtype wanted, bool casts, const char *label);

#endif
