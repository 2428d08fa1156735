/* A hash table with open addressing. A key of length 0 is an address. */
#include "import/table.h"

#include <string.h>

typedef struct kg_table_entry {
    const char *key;
    size_t length;
    void *item;
} entry;

static size_t hash_key(const char *key, size_t length)
{
    uint64_t hash = length ? 0 : (uintptr_t)key;
    for (size_t i = 0; i < length; i++)
        hash = hash * 131 + (unsigned char)key[i];
    return hash * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

/* The entry that holds the key, or the empty one where it belongs. */
static entry *find(const kg_table *table, const char *key, size_t length)
{
    for (size_t at = hash_key(key, length);; at++) {
        entry *found = &table->entries[at & (table->capacity - 1)];
        if (!found->key)
            return found;
        if (found->length == length &&
            (length ? memcmp(found->key, key, length) == 0 : found->key == key))
            return found;
    }
}

static void grow(kg_table *table)
{
    kg_table old = *table;
    table->capacity = old.capacity ? 2 * old.capacity : 64;
    table->entries = KG_NEW_ARRAY(table->arena, entry, table->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].key)
            *find(table, old.entries[i].key, old.entries[i].length) = old.entries[i];
}

void *kg_table_get_word(const kg_table *table, const char *word, size_t length)
{
    return table->count ? find(table, word, length)->item : NULL;
}

void kg_table_set_word(kg_table *table, const char *word, size_t length, void *item)
{
    if (2 * table->count >= table->capacity)
        grow(table);
    entry *found = find(table, word, length);
    table->count += !found->key;
    *found = (entry){word, length, item};
}

void *kg_table_get(const kg_table *table, const void *key)
{
    return kg_table_get_word(table, key, 0);
}

void kg_table_set(kg_table *table, const void *key, void *item)
{
    kg_table_set_word(table, key, 0, item);
}
