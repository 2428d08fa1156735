/* What `run`, `grad`, `jvp` and `check` share: loading the kernel and binding its arguments. */
#include "arguments.h"
#include "check.h"
#include "commands.h"
#include "derivatives.h"

#include <stdio.h>
#include <time.h>

/* The milliseconds since `*mark`, which moves to now. */
static double lap(double *mark)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double before = *mark;
    *mark = 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
    return *mark - before;
}

static void create_launch(cli_session *session)
{
    const cli_options *options = session->options;
    kg_error **error = &session->error;
    cli_check(kg_launch_create(session->kernel, session->device, &session->launch, error), error);
    for (size_t i = 0; i < options->launch_options.count; i++) {
        const cli_pair *option = &options->launch_options.items[i];
        cli_check_usage(kg_launch_set_option(session->launch, option->name, option->value, error),
                        error);
    }
    cli_check(kg_launch_set_shape(session->launch, options->grid, options->block,
                                  options->shared_bytes, error),
              error);
}

static void run_and_write(cli_session *session)
{
    kg_error **error = &session->error;
    cli_result *results = NULL;
    for (size_t i = 0; i < session->argument_count; i++) {
        const cli_argument *argument = &session->arguments[i];
        if (argument->value->is_written)
            cli_results_add(&results, session, argument->parameter->name, "",
                            &argument->value->layout, argument->value->memory);
    }
    switch (session->options->command) {
    case CLI_GRAD: cli_run_grad(session, &results); break;
    case CLI_JVP: cli_run_jvp(session, &results); break;
    default: cli_check(kg_launch_run(session->launch, error), error); break;
    }
    cli_check(kg_device_wait(session->device, NULL, error), error);
    cli_results_write(results, session);
}

/* A GPU's driver leaves part of its start to the first allocation and the first copy. */
static void finish_starting(kg_device *device)
{
    void *memory = NULL;
    if (kg_device_allocate(device, 1, NULL, &memory, NULL) == KG_OK)
        kg_device_write(device, memory, "", 1, NULL, NULL);
    kg_device_free(device, memory, NULL);
}

void cli_launch(const cli_options *options)
{
    cli_session session;
    cli_session_open(&session, options);
    kg_error **error = &session.error;
    double mark = 0;
    lap(&mark);

    /* The kernel comes first, so that most mistakes are reported without starting a driver. */
    cli_check(kg_kernel_load(options->file, options->kernel, options->source_options,
                             &session.kernel, error),
              error);
    cli_arguments_match(&session);
    double kernel_time = lap(&mark);

    cli_check_usage(kg_device_open(options->device, &session.device, error), error);
    if (options->times)
        finish_starting(session.device);
    double device_time = lap(&mark);

    create_launch(&session);
    cli_arguments_bind(&session);
    if (options->command == CLI_CHECK)
        cli_run_check(&session);
    else
        run_and_write(&session);
    if (options->times)
        fprintf(stderr, "time: device %.2f ms, kernel %.2f ms, rest %.2f ms\n", device_time,
                kernel_time, lap(&mark));
    cli_session_close(&session);
}
