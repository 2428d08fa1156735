/* Failing and allocating in the command. */
#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct kept {
    struct kept *next;
    max_align_t data[];
} kept;

static kept *all_kept;
static void (*clean_up)(void *);
static void *clean_up_data;

void cli_on_failure(void (*function)(void *), void *data)
{
    clean_up = function;
    clean_up_data = data;
}

static _Noreturn void leave(int exit_status)
{
    if (clean_up)
        clean_up(clean_up_data);
    exit(exit_status);
}

static void print_error(const char *format, va_list arguments)
{
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void cli_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_error(format, arguments);
    va_end(arguments);
    leave(CLI_EXIT_FAILED);
}

void cli_fail_usage(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_error(format, arguments);
    va_end(arguments);
    leave(CLI_EXIT_USAGE);
}

static _Noreturn void exit_with(kg_error *error, int exit_status)
{
    fprintf(stderr, "%s\n", kg_error_message(error));
    kg_error_destroy(error);
    leave(exit_status);
}

void cli_fail_noting(kg_error *error, const char *note)
{
    fprintf(stderr, "%s\nnote: %s\n", kg_error_message(error), note);
    kg_error_destroy(error);
    leave(CLI_EXIT_FAILED);
}

void cli_check(kg_status status, kg_error *const *error)
{
    if (status != KG_OK)
        exit_with(*error, CLI_EXIT_FAILED);
}

void cli_check_usage(kg_status status, kg_error *const *error)
{
    if (status != KG_OK)
        exit_with(*error, status == KG_BAD_ARGUMENT ? CLI_EXIT_USAGE : CLI_EXIT_FAILED);
}

void *cli_allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory)
        cli_fail(
            "the host is out of memory: %.0f bytes are needed; free some, or use smaller arrays",
            (double)count * (double)size);
    return memory;
}

static void free_kept(void)
{
    while (all_kept) {
        kept *next = all_kept->next;
        free(all_kept);
        all_kept = next;
    }
}

void *cli_keep(size_t count, size_t size)
{
    if (!all_kept)
        atexit(free_kept);
    kept *block = cli_allocate(1, sizeof *block + count * size);
    block->next = all_kept;
    all_kept = block;
    return block->data;
}

char *cli_format(const char *format, ...)
{
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, arguments);
    size_t size = (size_t)(length < 0 ? 0 : length) + 1;
    char *text = cli_keep(size, 1);
    vsnprintf(text, size, format, again);
    va_end(again);
    va_end(arguments);
    return text;
}
