/* The result files of a command, which appear all together or not at all. */
#ifndef KG_CLI_RESULTS_H
#define KG_CLI_RESULTS_H

#include "session.h"

typedef struct cli_result {
    const char *path, *temporary;
    const cli_layout *layout;
    const void *memory; /* on the device */
    struct cli_result *next;
} cli_result;

/* Plans the file NAME`suffix`.npy, with that layout. Call this before the launch: it
 * exits if the file would replace an input. */
void cli_results_add(cli_result **results, const cli_session *session, const char *name,
                     const char *suffix, const cli_layout *layout, const void *memory);

/* Makes the folder and writes the files, or exits and leaves none of them. */
void cli_results_write(cli_result *results, cli_session *session);

#endif
