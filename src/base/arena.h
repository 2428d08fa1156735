/* Arenas, and the vectors and strings that live in them.
 *
 * Compiling runs inside kg_arena_guard and owns nothing but arena memory. So a refusal, or a lack
 * of memory, jumps straight back to the guard: passes pass no status along, and nothing leaks.
 */
#ifndef KG_BASE_ARENA_H
#define KG_BASE_ARENA_H

#include "base/error.h"

typedef struct kg_arena kg_arena;

kg_arena *kg_arena_create(void); /* NULL without memory */
void kg_arena_destroy(kg_arena *arena);

/* A second arena under the same guard, for what one pass needs. It goes with its parent. */
kg_arena *kg_arena_scratch(kg_arena *arena);
void kg_arena_clear(kg_arena *arena);

/* Rewinding gives up what was allocated since the mark. The arena must not be cleared between. */
typedef struct kg_arena_mark {
    void *chunks;
    char *free_space;
    size_t free_bytes, held_bytes;
} kg_arena_mark;

kg_arena_mark kg_arena_here(const kg_arena *arena);
void kg_arena_rewind(kg_arena *arena, kg_arena_mark mark);

/* Runs `work(data)` and returns KG_OK, or what it raised. Guards nest. */
kg_status kg_arena_guard(kg_arena *arena, void (*work)(void *), void *data, kg_error **error);

/* Until the innermost guard is left, allocating refuses the kernel at `position` once this thread
 * has worked for `seconds` more, or the arena and its scratch hold more than `megabytes`. */
void kg_arena_limit(kg_arena *arena, int seconds, size_t megabytes, kg_position position);

/* Leaves the innermost guard with an error; the text is as for kg_fail. */
_Noreturn void kg_raise(kg_arena *arena, kg_status status, kg_position position, const char *format,
                        ...) KG_PRINTF(4);

/* Everything below needs a guard. Memory comes zeroed. */
void *kg_allocate(kg_arena *arena, size_t count, size_t size);
#define KG_NEW(arena, type) ((type *)kg_allocate(arena, 1, sizeof(type)))
#define KG_NEW_ARRAY(arena, type, count) ((type *)kg_allocate(arena, count, sizeof(type)))
#define KG_LENGTH(array) (sizeof(array) / sizeof *(array))

/* A growing array; all zeros is an empty one. `item` must not itself push to `vector`. */
#define KG_VECTOR(type)                                                                            \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }
#define KG_PUSH(arena, vector, ...)                                                                \
    ((vector).items = (vector).count < (vector).capacity                                           \
                          ? (void *)(vector).items                                                 \
                          : kg_reserve(arena, (void *)(vector).items, &(vector).capacity,          \
                                       (vector).count + 1, sizeof *(vector).items),                \
     (vector).items[(vector).count] = (__VA_ARGS__), (void)(vector).count++)

/* Returns `items`, or a larger copy with room for `wanted`. */
void *kg_reserve(kg_arena *arena, void *items, size_t *capacity, size_t wanted, size_t size);

char *kg_copy_string(kg_arena *arena, const char *text, size_t length);
char *kg_format(kg_arena *arena, const char *format, ...) KG_PRINTF(2);

/* A growing string: start from {.arena = arena}. `data` is NULL until something is appended. */
typedef struct kg_text {
    kg_arena *arena;
    char *data;
    size_t length, capacity;
} kg_text;

void kg_text_append(kg_text *text, const char *data, size_t length);
void kg_text_print(kg_text *text, const char *format, ...) KG_PRINTF(2);
void kg_text_print_with(kg_text *text, const char *format, va_list arguments);

#endif
