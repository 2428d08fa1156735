/* Child processes: no shell, captured output and limits on time and memory. Safe from several
 * threads. */
#ifndef KG_BASE_PROCESS_H
#define KG_BASE_PROCESS_H

#include "base/file.h"

typedef enum kg_ending {
    KG_ENDED_BY_EXIT,
    KG_ENDED_BY_SIGNAL,
    KG_ENDED_BY_TIME,
    KG_ENDED_BY_MEMORY,
    KG_ENDED_BY_INTERRUPT
} kg_ending;

typedef struct kg_process {
    kg_ending ending;
    int code;              /* the exit status, the signal, or the seconds or megabytes allowed */
    char *output, *errors; /* standard output and standard error, each with an extra zero byte */
    size_t output_length, errors_length;
} kg_process;

/* Runs the NULL-ended `arguments`, the first a path or a name on PATH, with empty input and none of
 * the caller's other descriptors. The child and all that it started are ended after `seconds`, or
 * KERNGRAD_TIME_LIMIT, when they hold more memory than a compiler may, when this thread handles
 * SIGINT, and on Linux also when the caller's process ends. Returns 0 once it has ended, however it
 * did, and the caller frees `process`. Otherwise returns an errno value, such as ENOENT, and there
 * is nothing to free. */
int kg_process_run(const char *const *arguments, int seconds, kg_process *process);
void kg_process_free(kg_process *process);

bool kg_process_succeeded(const kg_process *process); /* exit status 0 */
bool kg_process_met_limit(const kg_process *process); /* and was ended for that */

enum { KG_ENDING_BYTES = 80 };

/* Such as "exited with status 2" or "did not finish in 60 seconds". Returns `text`. */
const char *kg_process_describe(const kg_process *process, char *text, size_t size);

/* Finds an executable file: `name` itself if it has a slash, else the first of that name on PATH.
 */
bool kg_program_find(const char *name, kg_path *out);

/* Finds a program that comes with kerngrad: beside this code, in ../libexec/kerngrad from there, at
 * `as_built` unless that is empty, or on PATH. */
bool kg_own_program_find(const char *name, const char *as_built, kg_path *out);

/* The folder of the library, or of the program, that holds this code. */
bool kg_own_folder(kg_path *out);

#endif
