/* The runtime: reference counts, autorelease pools and messages. A freed object stays behind as a
 * husk, so that a later message to it is caught. */
#include "objects.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_AUTORELEASED = 4096, BROKEN = 70 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long living;
static _Thread_local object *pooled[MOST_AUTORELEASED]; /* NULL starts a pool */
static _Thread_local size_t pooled_count;

void require(bool holds, const char *format, ...)
{
    if (holds)
        return;
    va_list values;
    va_start(values, format);
    fputs("fake Metal: ", stderr);
    vfprintf(stderr, format, values);
    fputs("\n", stderr);
    va_end(values);
    _exit(BROKEN);
}

__attribute__((destructor)) static void check_for_leaks(void)
{
    require(living == 0 || !is_set("leaks"), "%ld objects were never released", living);
}

bool is_set(const char *word)
{
    const char *words = getenv("FAKE_METAL");
    return words && strstr(words, word);
}

object *create(const char *class)
{
    object *self = calloc(1, sizeof *self);
    require(self, "out of memory");
    self->class = class;
    self->references = 1;
    __atomic_add_fetch(&living, 1, __ATOMIC_RELAXED);
    return self;
}

object *create_text(const char *class, const char *text)
{
    object *self = create(class);
    self->data = strdup(text);
    return self;
}

object *autorelease(object *self)
{
    require(pooled_count > 0, "a %s is autoreleased with no pool in place", self->class);
    require(pooled_count < MOST_AUTORELEASED, "the pool grows without end");
    return pooled[pooled_count++] = self;
}

object *hold(object *holder, object *held)
{
    require(holder->held_count < MOST_HELD, "a %s holds too much", holder->class);
    held->references++;
    return holder->held[holder->held_count++] = held;
}

void release(object *self)
{
    require(self->references > 0, "a %s is released too often", self->class);
    if (--self->references > 0)
        return;
    require(!strstr(self->class, "Encoder") || self->state, "an encoder goes without endEncoding");
    for (size_t i = 0; i < self->held_count; i++)
        release(self->held[i]);
    free(self->data);
    kg_kernel_destroy(self->kernel);
    __atomic_sub_fetch(&living, 1, __ATOMIC_RELAXED);
}

object *take_object(va_list *arguments, const char *class)
{
    object *given = va_arg(*arguments, object *);
    require(given && given->references > 0 && strcmp(given->class, class) == 0,
            "an argument is no living %s", class);
    return given;
}

void *objc_autoreleasePoolPush(void)
{
    pooled[pooled_count] = NULL;
    return (void *)&pooled[pooled_count++];
}

void objc_autoreleasePoolPop(void *pool)
{
    pthread_mutex_lock(&lock);
    while (pooled_count > 0 && pooled[pooled_count - 1])
        release(pooled[--pooled_count]);
    require(pooled_count > 0 && pool == (void *)&pooled[pooled_count - 1],
            "pools are popped out of order");
    pooled_count--;
    pthread_mutex_unlock(&lock);
}

const char *sel_registerName(const char *name)
{
    return name;
}

object *objc_getClass(const char *name)
{
    static object classes[] = {{.class = "+NSString", .references = 1},
                               {.class = "+MTLCompileOptions", .references = 1}};
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++)
        if (strcmp(classes[i].class + 1, name) == 0)
            return &classes[i];
    return NULL;
}

static uintptr_t receive(object *self, const char *selector, va_list *arguments)
{
    require(self->references > 0, "%s is sent to a %s that has been freed", selector, self->class);
    if (strcmp(selector, "retain") == 0) {
        self->references++;
        return (uintptr_t)self;
    }
    if (strcmp(selector, "release") == 0) {
        release(self);
        return 0;
    }
    if (strcmp(selector, "respondsToSelector:") == 0)
        return find_method(self->class, va_arg(*arguments, const char *)) != NULL;
    const method *found = find_method(self->class, selector);
    require(found, "a %s does not recognise %s", self->class, selector);
    require(!strstr(self->class, "Encoder") || !self->state, "%s follows endEncoding", selector);
    return found->call(self, arguments);
}

/* On Linux a variadic function gets its arguments where any other does. */
uintptr_t objc_msgSend(object *self, const char *selector, ...)
{
    if (!self)
        return 0;
    va_list arguments;
    va_start(arguments, selector);
    pthread_mutex_lock(&lock);
    uintptr_t result = receive(self, selector, &arguments);
    pthread_mutex_unlock(&lock);
    va_end(arguments);
    return result;
}
