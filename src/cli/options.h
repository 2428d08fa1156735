/* The command line, checked as far as that is possible without the kernel. */
#ifndef KG_CLI_OPTIONS_H
#define KG_CLI_OPTIONS_H

#include "support.h"

typedef enum cli_command {
    CLI_RUN,
    CLI_GRAD,
    CLI_JVP,
    CLI_CHECK,
    CLI_DIFF,
    CLI_EVAL,
    CLI_INFO,
    CLI_HELP,
    CLI_VERSION
} cli_command;

typedef struct cli_pair {
    const char *name, *value;
} cli_pair;

/* No name occurs twice. */
typedef struct cli_pairs {
    cli_pair *items;
    size_t count;
} cli_pairs;

typedef struct cli_options {
    cli_command command;
    const char *file; /* or a formula */
    const char *functions, *kernel, *device, *target, *out;
    uint32_t grid[3], block[3];
    size_t shared_bytes;
    const char **source_options; /* as kg_kernel_load takes them */
    size_t source_option_count;
    cli_pairs arguments, seeds, tangents, offsets, launch_options;
    cli_pairs of, wrt; /* without values */
    bool casts, times, explains, is_json, is_forward, skips_derivatives;
} cli_options;

/* Exits if the command line is wrong. */
cli_options cli_options_parse(int count, char **words);

/* NULL if `name` is not among them. */
const cli_pair *cli_pairs_find(const cli_pairs *pairs, const char *name);

/* A NULL-ended list of NAME=VALUE, or of NAME where there is no value; NULL if there are none. */
const char *const *cli_pairs_words(const cli_pairs *pairs);

#endif
