/* The life of a session, and its device memory. */
#include "session.h"

#include <stdlib.h>

typedef struct cli_allocation {
    void *memory;
    struct cli_allocation *next;
} cli_allocation;

static void close_after_failure(void *session)
{
    cli_session_close(session);
}

void cli_session_open(cli_session *session, const cli_options *options)
{
    *session = (cli_session){.options = options};
    cli_on_failure(close_after_failure, session);
}

void *cli_session_allocate(cli_session *session, size_t bytes)
{
    cli_allocation *made = cli_keep(1, sizeof *made);
    cli_check(kg_device_allocate(session->device, bytes, NULL, &made->memory, &session->error),
              &session->error);
    made->next = session->allocations;
    session->allocations = made;
    return made->memory;
}

void *cli_session_upload(cli_session *session, cli_array *array)
{
    size_t bytes = array->layout.bytes;
    void *memory = cli_session_allocate(session, bytes);
    cli_check(kg_device_write(session->device, memory, array->data, bytes, NULL, &session->error),
              &session->error);
    free(array->data);
    array->data = NULL;
    return memory;
}

void cli_session_close(cli_session *session)
{
    cli_on_failure(NULL, NULL);
    for (const cli_allocation *each = session->allocations; each; each = each->next)
        kg_device_free(session->device, each->memory, NULL);
    kg_launch_destroy(session->launch);
    kg_kernel_destroy(session->kernel);
    kg_device_destroy(session->device);
}

cli_argument *cli_session_argument(const cli_session *session, const kg_parameter *parameter)
{
    for (size_t i = 0; i < session->argument_count; i++)
        if (session->arguments[i].parameter == parameter)
            return &session->arguments[i];
    return NULL;
}

const kg_parameter *cli_session_parameter(cli_session *session, const char *name)
{
    const kg_parameter *parameter;
    cli_check(kg_kernel_find_parameter(session->kernel, name, &parameter, &session->error),
              &session->error);
    return parameter;
}
