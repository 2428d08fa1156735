/* Keeping the cache within its size limit. */
#ifndef KG_BASE_EVICTION_H
#define KG_BASE_EVICTION_H

#include <stddef.h>

/* Notes that an entry of `bytes` was added to the folder, and now and then makes room. */
void kg_note_addition(const char *cache, size_t bytes);

/* Notes that the entry at `path` was used, which makes it the last to go. */
void kg_note_use(const char *path);

#endif
