/* The library does the checking; this adds what only the command knows, which inputs it made up. */
#include "check.h"

#include "made_up.h"

#include <stdio.h>

static const char *list_made_up(const cli_session *session)
{
    const char *names = NULL;
    for (size_t i = 0; i < session->argument_count; i++) {
        const cli_argument *argument = &session->arguments[i];
        const char *name = argument->parameter->name;
        if (argument->parameter->is_buffer && cli_is_shape(argument->text))
            names = names ? cli_format("%s, %s", names, name) : name;
    }
    return names;
}

void cli_run_check(cli_session *session)
{
    static const char *const none[] = {NULL};
    const cli_options *options = session->options;
    kg_check check = {.of = cli_pairs_words(&options->of),
                      .wrt = options->skips_derivatives ? none : cli_pairs_words(&options->wrt)};
    char *report;
    kg_status status = kg_launch_check(session->launch, &check, &report, &session->error);
    const char *made_up = list_made_up(session);
    if (status == KG_KERNEL_FAULT && made_up)
        cli_fail_noting(session->error,
                        cli_format("the numbers in %s are made up; if they do not suit the kernel, "
                                   "add a range, as in 100:0..9",
                                   made_up));
    cli_check(status, &session->error);
    fputs(report, stdout);
    kg_string_destroy(report);
}
