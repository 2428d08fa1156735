/* The limits that make compiling end, which docs/limits.md states. */
#ifndef KG_BASE_LIMITS_H
#define KG_BASE_LIMITS_H

#include "base/file.h"

enum {
    KG_MOST_SOURCE_MEGABYTES = 16,
    KG_MOST_PASS_MEGABYTES = 4096,
    KG_MOST_PASS_SECONDS = 120,
    KG_USUAL_CACHE_MEGABYTES = 1024,
    KG_MEGABYTE = 1 << 20
};

/* The seconds that a step of compiling may take. */
static inline int kg_time_limit(int usual)
{
    return kg_environment_number("KERNGRAD_TIME_LIMIT", usual);
}

#endif
