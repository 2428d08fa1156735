/* Identifiers for generated source. */
#ifndef KG_EMIT_NAMES_H
#define KG_EMIT_NAMES_H

#include "base/arena.h"

/* A set of identifiers: start from {.arena = arena}. */
typedef struct kg_names {
    kg_arena *arena;
    struct kg_name *entries;
    size_t count, capacity;
    KG_VECTOR(const char *) claimed; /* in order */
    bool is_portable;                /* the words of OpenCL C and Metal are reserved too */
} kg_names;

/* Adds `name`, which must outlive the set; false if it was there. */
bool kg_names_add(kg_names *names, const char *name);

bool kg_names_holds(const kg_names *names, const char *name);
kg_names kg_names_copy(const kg_names *names);

/* Like `wish`, and an identifier of ours once a word is added to it. */
const char *kg_name_stem(kg_arena *arena, const char *wish);

/* A new identifier that is like `wish`, which may hold any bytes, or a temporary's if that is NULL.
 * It is no keyword, macro or function of C or CUDA, and does not start with kg_. */
const char *kg_names_claim(kg_names *names, const char *wish);
/* Ends a scope: frees what has been claimed since `claimed.count` was `count`. */
void kg_names_release(kg_names *names, size_t count);

#endif
