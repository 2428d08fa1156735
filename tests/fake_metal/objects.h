/* A strict stand-in for the Objective-C runtime and for the part of Metal that kerngrad uses,
 * written from Apple's documentation. Whatever Metal would reject, or leave undefined, ends the
 * process with a message and status 70.
 *
 * A kernel runs by being read back through kerngrad's importer, on the cpu device. Commands run as
 * late as Metal allows, and new buffers hold rubbish, so a missing wait or fill shows.
 *
 * FAKE_METAL holds any of these words:
 *   old       a discrete GPU under macOS 12: no unified memory, Metal 3 or math modes; 64 lanes
 *   narrow    pipelines take 64 threads
 *   wide      SIMD-groups have 64 lanes
 *   failing   every command buffer with a kernel fails
 *   refusing  no source compiles
 *   slow      making a library takes 2 seconds; with `late`, making a pipeline does
 *   leaks     an object that is left at exit is an error
 */
#ifndef FAKE_METAL_OBJECTS_H
#define FAKE_METAL_OBJECTS_H

#include "kerngrad.h"

#include <stdarg.h>

enum { SLOTS = 31, MOST_HELD = SLOTS + 4, SHARED_BYTES = 32768 };

typedef struct object object;

/* `bytes` of a buffer, from `offset` on; or of setBytes, whose buffer is a copy. */
typedef struct range {
    object *buffer;
    size_t offset, bytes;
} range;

/* One struct serves every class. */
struct object {
    const char *class; /* a class object has "+" before its name */
    _Atomic long references;
    object *held[MOST_HELD]; /* released with it */
    size_t held_count;
    char *data; /* a string's text, a buffer's contents */
    size_t length;
    bool is_private;                /* a buffer */
    bool is_fast, has_fast_library; /* options */
    int state;                      /* a command buffer's status; whether an encoder has ended */
    object *encoder, *next;         /* of a command buffer; the next one that is committed */
    object *pipeline;               /* from here on, an encoder's one command */
    range slots[SLOTS], to, from;
    uint32_t grid[3], block[3];
    kg_kernel *kernel; /* from here on, a pipeline */
    size_t most_threads, shared_bytes;
};

typedef struct method {
    const char *class, *selector;
    uintptr_t (*call)(object *self, va_list *arguments);
} method;

/* ---- objects.c ---- */

__attribute__((format(printf, 2, 3))) void require(bool holds, const char *format, ...);
bool is_set(const char *word); /* in FAKE_METAL */
object *create(const char *class);
object *create_text(const char *class, const char *text);
object *autorelease(object *self);
object *hold(object *holder, object *held);
void release(object *self);
object *take_object(va_list *arguments, const char *class); /* the next argument, checked */

/* ---- metal.c ---- */

const method *find_method(const char *class, const char *selector); /* or NULL */

/* ---- kernels.c ---- */

/* Fills in a pipeline from its source, or returns a message. */
const char *read_kernel(object *pipeline, const char *source, const char *name);
/* Runs an encoder's dispatch, or returns a message. */
const char *run_kernel(const object *encoder);

#endif
