/* A hash table from addresses or words to pointers. */
#ifndef KG_IMPORT_TABLE_H
#define KG_IMPORT_TABLE_H

#include "base/arena.h"

/* Start from {.arena = arena}. */
typedef struct kg_table {
    kg_arena *arena;
    struct kg_table_entry *entries;
    size_t count, capacity;
} kg_table;

/* NULL if absent. */
void *kg_table_get(const kg_table *table, const void *key);
void kg_table_set(kg_table *table, const void *key, void *item);

/* The same with the `length` bytes at `word` as the key. The table does not copy them. */
void *kg_table_get_word(const kg_table *table, const char *word, size_t length);
void kg_table_set_word(kg_table *table, const char *word, size_t length, void *item);

#endif
