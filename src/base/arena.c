/* Arenas: chunks that are freed together, and the guard that failures jump to. */
#include "base/arena.h"

#include "base/limits.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { CHUNK_BYTES = 0 }; /* one allocation each, so that the sanitizer sees overruns */
#else
enum { CHUNK_BYTES = 64 * 1024 };
#endif
enum { SHORT_TEXT = 512, BYTES_BETWEEN_CHECKS = KG_MEGABYTE };

typedef struct chunk {
    struct chunk *next;
    max_align_t data[];
} chunk;

typedef struct budget {
    int seconds; /* 0 if there is no budget */
    double deadline;
    size_t megabytes;
    kg_position position;
} budget;

typedef struct guard {
    jmp_buf exit;
    kg_error **error;
    budget budget;
} guard;

struct kg_arena {
    chunk *chunks;
    char *free_space;
    size_t free_bytes, held_bytes;
    kg_arena *root, *scratch;
    guard *guard;           /* kept in the root */
    size_t unchecked_bytes; /* likewise */
};

kg_arena *kg_arena_create(void)
{
    kg_arena *arena = calloc(1, sizeof *arena);
    if (arena)
        arena->root = arena;
    return arena;
}

kg_arena_mark kg_arena_here(const kg_arena *arena)
{
    return (kg_arena_mark){arena->chunks, arena->free_space, arena->free_bytes, arena->held_bytes};
}

void kg_arena_rewind(kg_arena *arena, kg_arena_mark mark)
{
    while (arena->chunks != mark.chunks) {
        chunk *next = arena->chunks->next;
        free(arena->chunks);
        arena->chunks = next;
    }
    if (mark.free_bytes)
        memset(mark.free_space, 0, mark.free_bytes);
    arena->free_space = mark.free_space;
    arena->free_bytes = mark.free_bytes;
    arena->held_bytes = mark.held_bytes;
}

void kg_arena_clear(kg_arena *arena)
{
    kg_arena_rewind(arena, (kg_arena_mark){0});
}

void kg_arena_destroy(kg_arena *arena)
{
    if (!arena)
        return;
    kg_arena_destroy(arena->scratch);
    kg_arena_clear(arena);
    free(arena);
}

static _Noreturn void raise_no_memory(kg_arena *arena)
{
    longjmp(arena->root->guard->exit, (int)kg_fail_memory(arena->root->guard->error));
}

kg_arena *kg_arena_scratch(kg_arena *arena)
{
    if (!arena->scratch) {
        arena->scratch = kg_arena_create();
        if (!arena->scratch)
            raise_no_memory(arena);
        arena->scratch->root = arena->root;
    }
    return arena->scratch;
}

kg_status kg_arena_guard(kg_arena *arena, void (*work)(void *), void *data, kg_error **error)
{
    guard inner = {.error = error};
    guard *outer = arena->root->guard;
    if (outer)
        inner.budget = outer->budget;
    arena->root->guard = &inner;
    int raised = setjmp(inner.exit);
    if (raised == KG_OK)
        work(data);
    arena->root->guard = outer;
    return (kg_status)raised;
}

void kg_raise(kg_arena *arena, kg_status status, kg_position position, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    status = kg_fail_with(arena->root->guard->error, status, position, format, arguments);
    va_end(arguments);
    longjmp(arena->root->guard->exit, (int)status);
}

/* A busy machine must not turn a kernel into a refusal, so this is processor time. */
static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void kg_arena_limit(kg_arena *arena, int seconds, size_t megabytes, kg_position position)
{
    arena->root->guard->budget = (budget){seconds, thread_seconds() + seconds, megabytes, position};
}

/* Every pass allocates as it goes, which makes this the one place to stop any of them. */
static void check_budget(kg_arena *root, size_t bytes)
{
    const budget *allowed = root->guard ? &root->guard->budget : NULL;
    root->unchecked_bytes += bytes;
    if (!allowed || !allowed->seconds || root->unchecked_bytes < BYTES_BETWEEN_CHECKS)
        return;
    root->unchecked_bytes = 0;
    for (const kg_arena *each = root; each; each = each->scratch)
        bytes += each->held_bytes;
    if (bytes / KG_MEGABYTE >= allowed->megabytes)
        kg_raise(root, KG_UNSUPPORTED, allowed->position,
                 "compiling this kernel needs more than %zu MB of memory; split it, turn "
                 "repeated code into loops, or raise KERNGRAD_MEMORY_LIMIT",
                 allowed->megabytes);
    if (thread_seconds() > allowed->deadline)
        kg_raise(root, KG_UNSUPPORTED, allowed->position,
                 "compiling this kernel takes more than %d seconds; split it, turn repeated code "
                 "into loops, or raise KERNGRAD_TIME_LIMIT",
                 allowed->seconds);
}

static char *add_chunk(kg_arena *arena, size_t bytes)
{
    check_budget(arena->root, bytes);
    chunk *added = calloc(1, sizeof *added + bytes);
    if (!added)
        raise_no_memory(arena);
    added->next = arena->chunks;
    arena->chunks = added;
    arena->held_bytes += bytes;
    return (char *)added->data;
}

void *kg_allocate(kg_arena *arena, size_t count, size_t size)
{
    const size_t alignment = _Alignof(max_align_t);
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        raise_no_memory(arena);
    if (CHUNK_BYTES == 0 || bytes > CHUNK_BYTES / 4)
        return add_chunk(arena, bytes);
    bytes = bytes ? (bytes + alignment - 1) / alignment * alignment : alignment;
    if (bytes > arena->free_bytes) {
        arena->free_space = add_chunk(arena, CHUNK_BYTES);
        arena->free_bytes = CHUNK_BYTES;
    }
    void *memory = arena->free_space;
    arena->free_space += bytes;
    arena->free_bytes -= bytes;
    return memory;
}

void *kg_reserve(kg_arena *arena, void *items, size_t *capacity, size_t wanted, size_t size)
{
    if (wanted <= *capacity)
        return items;
    size_t larger = wanted > 2 * *capacity ? wanted + 1 : 2 * *capacity;
    void *copy = kg_allocate(arena, larger, size);
    if (items)
        memcpy(copy, items, *capacity * size);
    *capacity = larger;
    return copy;
}

void kg_text_append(kg_text *text, const char *data, size_t length)
{
    text->data = kg_reserve(text->arena, text->data, &text->capacity, text->length + length + 1, 1);
    if (length)
        memcpy(text->data + text->length, data, length);
    text->length += length;
    text->data[text->length] = '\0';
}

static const char *spell_unsigned(unsigned number, char *end)
{
    *--end = '\0';
    do
        *--end = (char)('0' + number % 10);
    while (number /= 10);
    return end;
}

/* Printing code is mostly joining strings, which printf is slow at. This is as vsnprintf, but may
 * omit the last zero, and gives SIZE_MAX at any conversion other than %s and %u. */
static size_t join_strings(char *out, size_t room, const char *format, va_list arguments)
{
    size_t length = 0;
    for (char digits[3 * sizeof(unsigned)]; *format; format++) {
        if (*format != '%') {
            if (length < room)
                out[length] = *format;
            length++;
            continue;
        }
        format++;
        const char *piece =
            *format == 's'   ? va_arg(arguments, const char *)
            : *format == 'u' ? spell_unsigned(va_arg(arguments, unsigned), digits + sizeof digits)
                             : NULL;
        if (!piece)
            return SIZE_MAX;
        size_t bytes = strlen(piece);
        if (length + bytes < room)
            memcpy(out + length, piece, bytes + 1);
        length += bytes;
    }
    return length;
}

/* Returns the length of the result, which is at `out` if that is less than `room`. */
static size_t print_into(char *out, size_t room, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    size_t length = join_strings(out, room, format, again);
    va_end(again);
    if (length != SIZE_MAX)
        return length;
    va_copy(again, arguments);
    int printed = vsnprintf(out, room, format, again);
    va_end(again);
    return printed < 0 ? 0 : (size_t)printed;
}

void kg_text_print_with(kg_text *text, const char *format, va_list arguments)
{
    char line[SHORT_TEXT];
    size_t length = print_into(line, sizeof line, format, arguments);
    if (length < sizeof line) {
        kg_text_append(text, line, length);
        return;
    }
    text->data = kg_reserve(text->arena, text->data, &text->capacity, text->length + length + 1, 1);
    print_into(text->data + text->length, length + 1, format, arguments);
    text->length += length;
    text->data[text->length] = '\0';
}

void kg_text_print(kg_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    kg_text_print_with(text, format, arguments);
    va_end(arguments);
}

char *kg_format(kg_arena *arena, const char *format, ...)
{
    kg_text text = {.arena = arena};
    va_list arguments;
    va_start(arguments, format);
    kg_text_print_with(&text, format, arguments);
    va_end(arguments);
    return text.data;
}

char *kg_copy_string(kg_arena *arena, const char *text, size_t length)
{
    kg_text copy = {.arena = arena};
    kg_text_append(&copy, text, length);
    return copy.data;
}
