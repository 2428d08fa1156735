/* Identifiers for generated source. */
#ifndef KG_EMIT_NAMES_H
#define KG_EMIT_NAMES_H

#include "base/arena.h"

/* A set of identifiers: start from {.arena = arena}. */
typedef struct kg_names {
    kg_arena *arena;
    struct kg_name *entries;
    size_t count, capacity;
} kg_names;

/* Adds `name`, which must outlive the set; false if it was there. */
bool kg_names_add(kg_names *names, const char *name);

/* A new identifier that is like `wish`, which may hold any bytes, or a temporary's if that is NULL.
 * It is no keyword, macro or function of any dialect, and does not start with kg_. */
const char *kg_names_claim(kg_names *names, const char *wish);

#endif
