/* One launch from the command line: its kernel, its device and what is bound to its parameters. */
#ifndef KG_CLI_SESSION_H
#define KG_CLI_SESSION_H

#include "array.h"
#include "options.h"

/* A scalar, or a buffer, which may have several names. */
typedef struct cli_value {
    cli_layout layout; /* a scalar's has no axes */
    void *memory;      /* on the device; NULL for a scalar and for a null pointer */
    bool is_written;
    void *seed, *gradient, *tangent, *final_tangent; /* on the device, where the command has one */
} cli_value;

typedef struct cli_argument {
    const kg_parameter *parameter;
    const char *text; /* what follows the "=" */
    cli_value *value;
} cli_argument;

typedef struct cli_session {
    const cli_options *options;
    kg_kernel *kernel;
    kg_device *device;
    kg_launch *launch;
    cli_argument *arguments; /* in the order of options->arguments */
    size_t argument_count;
    struct cli_allocation *allocations;
    kg_error *error; /* for every call to the library */
} cli_session;

/* Starts an empty session, which a failure closes. */
void cli_session_open(cli_session *session, const cli_options *options);

/* Exits if the kernel has none of that name. */
const kg_parameter *cli_session_parameter(cli_session *session, const char *name);
/* NULL if the command line gives none for the parameter. */
cli_argument *cli_session_argument(const cli_session *session, const kg_parameter *parameter);

/* Device memory that lasts until cli_session_close. */
void *cli_session_allocate(cli_session *session, size_t bytes);
/* The same with the array's contents, which it frees. */
void *cli_session_upload(cli_session *session, cli_array *array);

void cli_session_close(cli_session *session);

#endif
