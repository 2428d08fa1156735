/* What to say of a compiler that was not left to finish. */
#include "device/compilers.h"

#include "base/thread.h"

#include <stdio.h>

kg_status kg_check_compiler_ending(const char *compiler, const kg_process *process,
                                   const char *source_path, kg_error **error)
{
    char ending[KG_ENDING_BYTES];
    if (process->ending == KG_ENDED_BY_INTERRUPT)
        return kg_fail(error, KG_SYSTEM_ERROR, "%s was stopped by Ctrl-C; try again", compiler);
    if (!kg_process_met_limit(process))
        return KG_OK;
    return kg_fail(error, KG_UNSUPPORTED,
                   "%s %s on the generated source, which is kept at %s; split the kernel, turn "
                   "repeated code into loops, or raise that limit",
                   compiler, kg_process_describe(process, ending, sizeof ending), source_path);
}

kg_status kg_compile_in_driver(const kg_backend *backend, const char *source_path,
                               void (*compile)(void *), void (*discard)(void *), void *job,
                               kg_error **error)
{
    const kg_process late = {.ending = KG_ENDED_BY_TIME,
                             .code = kg_time_limit(KG_MOST_COMPILER_SECONDS)};
    if (kg_run_or_abandon(compile, discard, job, late.code))
        return KG_OK;
    char compiler[sizeof backend->name + sizeof "the compiler of "];
    snprintf(compiler, sizeof compiler, "the compiler of %s", backend->name);
    return kg_check_compiler_ending(compiler, &late, source_path, error);
}
