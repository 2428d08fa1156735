/* Runs NVRTC in a child process, kerngrad-nvrtc. In our own it could not be held to a limit: the
 * cancellation that it offers is not looked at for minutes on end.
 */
#include "device/nvrtc.h"

#include "base/arena.h"
#include "device/compilers.h"
#include "device/nvrtc_flags.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PROGRAM_NAME "kerngrad-nvrtc"

kg_hash kg_nvrtc_identity(const char *library)
{
    kg_hash identity = {0};
    kg_hash_add_file_identity(&identity, library);
    for (size_t i = 0; i < KG_LENGTH(kg_nvrtc_flags); i++)
        kg_hash_add_string(&identity, kg_nvrtc_flags[i].text);
    return identity;
}

static kg_status report_failure(const kg_process *process, const char *source_path,
                                kg_error **error)
{
    KG_TRY(kg_check_compiler_ending("NVRTC", process, source_path, error));
    char *message, ending[KG_ENDING_BYTES];
    long status = strtol(process->output, &message, 10);
    if (*message == '\n' && status > KG_OK && status <= KG_INTERNAL_ERROR)
        return kg_fail_verbatim(error, (kg_status)status, KG_NOWHERE, message + 1);
    return kg_fail(error, KG_SYSTEM_ERROR,
                   "NVRTC %s on the generated source, which is kept at %s; name another in "
                   "KERNGRAD_NVRTC, or report this with that file\n%.*s",
                   kg_process_describe(process, ending, sizeof ending), source_path,
                   KG_LONGEST_COMPILER_LOG, process->errors);
}

kg_status kg_nvrtc_compile(const char *library, uint32_t architecture, const char *source_path,
                           const char *binary_path, kg_error **error)
{
    kg_path program;
    if (!kg_own_program_find(PROGRAM_NAME, KG_NVRTC_PROGRAM_PATH, &program))
        return kg_fail(error, KG_UNAVAILABLE,
                       "the program " PROGRAM_NAME ", which compiles for cuda, was not found; put "
                       "it beside kerngrad's library, or on PATH");
    char number[16];
    snprintf(number, sizeof number, "%u", architecture);
    const char *const command[] = {program.text, library, number, source_path, binary_path, NULL};
    kg_process process;
    int failure = kg_process_run(command, KG_MOST_COMPILER_SECONDS, &process);
    if (failure)
        return kg_fail(error, KG_SYSTEM_ERROR, "cannot start %s: %s; install kerngrad again",
                       program.text, strerror(failure));
    bool has_compiled = kg_process_succeeded(&process) && kg_file_exists(binary_path);
    kg_status status = has_compiled ? KG_OK : report_failure(&process, source_path, error);
    kg_process_free(&process);
    return status;
}
