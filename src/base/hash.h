/* 128-bit hashes, for naming cache entries and noticing damage. They do not resist an attacker. */
#ifndef KG_BASE_HASH_H
#define KG_BASE_HASH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { KG_HASH_DIGITS = 32 };

/* All zeros is the hash of no items. */
typedef struct kg_hash {
    uint64_t low, high;
} kg_hash;

typedef struct kg_hash_text {
    char digits[KG_HASH_DIGITS + 1];
} kg_hash_text;

/* Each adds one item. Items keep their order and bounds: "ab", "c" differs from "a", "bc". */
void kg_hash_add(kg_hash *hash, const void *data, size_t length);
void kg_hash_add_string(kg_hash *hash, const char *text); /* NULL differs from "" */

/* Adds a file's real path, size and time of change: enough to notice that a large program was
 * replaced, without reading it. */
void kg_hash_add_file_identity(kg_hash *hash, const char *path);

kg_hash kg_hash_of(const void *data, size_t length);
kg_hash_text kg_hash_print(kg_hash hash);

#endif
