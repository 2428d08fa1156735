/* What the fuzz targets of the parsers share. Each target defines libFuzzer's entry point, and is
 * linked with libFuzzer or with mutate.c. A target stops the program to report a fault. */
#ifndef KG_TESTS_PARSERS_TARGET_H
#define KG_TESTS_PARSERS_TARGET_H

#include "base/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length);

typedef struct fuzz_input {
    kg_arena *arena;
    const char *data; /* with no zero byte after it */
    size_t length;
} fuzz_input;

static inline void require(bool holds, const char *claim)
{
    if (holds)
        return;
    fprintf(stderr, "it should hold that %s\n", claim);
    abort();
}

/* Bad input may be refused, but with a message, and never as a bug of kerngrad's. */
static inline void require_clear_outcome(kg_status status, kg_error *error)
{
    require((status == KG_OK) == !error, "there is an error exactly after a failure");
    if (status == KG_INTERNAL_ERROR)
        fprintf(stderr, "%s\n", kg_error_message(error));
    require(status != KG_INTERNAL_ERROR, "bad input is no internal error");
    require(!error || strstr(kg_error_message(error), "error: "), "a refusal has a message");
    kg_error_destroy(error);
}

/* Runs `work` on a fuzz_input, under the guard of a new arena. */
static inline int run_guarded(void (*work)(void *), const uint8_t *data, size_t length)
{
    fuzz_input input = {kg_arena_create(), (const char *)data, length};
    require(input.arena, "there is memory");
    kg_error *error = NULL;
    kg_status status = kg_arena_guard(input.arena, work, &input, &error);
    require_clear_outcome(status, error);
    kg_arena_destroy(input.arena);
    return 0;
}

#endif
