/* The limits that make compiling end, which docs/limits.md states. */
#ifndef KG_BASE_LIMITS_H
#define KG_BASE_LIMITS_H

#include "base/file.h"

#include <time.h>

enum {
    KG_MOST_SOURCE_MEGABYTES = 16,
    KG_MOST_PASS_MEGABYTES = 4096,
    KG_MOST_PASS_SECONDS = 120,
    KG_MOST_COMPILER_MEGABYTES = 4096,
    KG_MOST_COMPILER_SECONDS = 600,
    KG_USUAL_CACHE_MEGABYTES = 1024,
    KG_MEGABYTE = 1 << 20
};

/* The seconds that a step of compiling may take. */
static inline int kg_time_limit(int usual)
{
    return kg_environment_number("KERNGRAD_TIME_LIMIT", usual);
}

/* The megabytes that it may hold. */
static inline int kg_memory_limit(int usual)
{
    return kg_environment_number("KERNGRAD_MEMORY_LIMIT", usual);
}

/* A clock for deadlines, which never jumps. */
static inline double kg_steady_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
