/* Whether a structured array is laid out as the kernel's struct is. */
#ifndef KG_CLI_STRUCTS_H
#define KG_CLI_STRUCTS_H

#include "array.h"

/* Exits with a message about `label` if it is not. A plain array passes. */
void cli_check_structs(const cli_layout *layout, const kg_parameter *parameter, const char *label);

#endif
