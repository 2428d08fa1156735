/* Failing and allocating in the command. Unlike the library, it answers a failure by exiting. */
#ifndef KG_CLI_SUPPORT_H
#define KG_CLI_SUPPORT_H

#include "kerngrad.h"

#define CLI_PRINTF __attribute__((format(printf, 1, 2)))
#define CLI_LENGTH(array) (sizeof(array) / sizeof *(array))

enum { CLI_EXIT_FAILED = 1, CLI_EXIT_USAGE = 2 };

/* Each prints "error: " and the text, which is "cause; remedy". */
_Noreturn void cli_fail(const char *format, ...) CLI_PRINTF;       /* the kernel or its data */
_Noreturn void cli_fail_usage(const char *format, ...) CLI_PRINTF; /* the command line */
/* Exits with the library's message, and a note of the command's. */
_Noreturn void cli_fail_noting(kg_error *error, const char *note);

/* Both exit with the library's message unless `status` is KG_OK. The second is for calls whose
 * KG_BAD_ARGUMENT means a wrong command line. */
void cli_check(kg_status status, kg_error *const *error);
void cli_check_usage(kg_status status, kg_error *const *error);

/* Sets the one function, or NULL, that a failure calls before it exits. It must not fail itself. */
void cli_on_failure(void (*function)(void *), void *data);

/* Zeroed memory that the caller frees: for the contents of arrays. */
void *cli_allocate(size_t count, size_t size);

/* Zeroed memory, and a string, that last until the program ends: for all that is small. */
void *cli_keep(size_t count, size_t size);
char *cli_format(const char *format, ...) CLI_PRINTF;

#endif
