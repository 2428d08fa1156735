/* The cache on disk: a folder of entries, each named by the hash of all that decides it. */
#ifndef KG_BASE_CACHE_FOLDER_H
#define KG_BASE_CACHE_FOLDER_H

#include "base/file.h"
#include "base/hash.h"

typedef struct kg_cache_entry {
    kg_path path; /* the file is the data followed by a checksum */
    char *data;
    size_t length;
} kg_cache_entry;

/* Offers each undamaged entry for `key` to `accept`, until that returns true. An entry's data ends
 * with an extra zero byte and lasts for the call. Returns whether one was accepted. */
bool kg_cache_find(kg_hash key, const char *extension,
                   bool (*accept)(const kg_cache_entry *entry, void *context), void *context);

/* A private folder in which entries are made. */
typedef struct kg_workshop {
    kg_path cache, folder;
} kg_workshop;

kg_status kg_workshop_open(kg_workshop *workshop, kg_error **error);
void kg_workshop_close(const kg_workshop *workshop);

/* Returns `status`, the outcome of work in the workshop. Tools report a full disk in many ways, or
 * not at all, so after a failure on a disk that is all but full this says so first. */
kg_status kg_workshop_explain(const kg_workshop *workshop, kg_status status, kg_error **error);

/* Adds an entry or replaces it. A failure only means that the work is done again next time. */
void kg_workshop_store(const kg_workshop *workshop, kg_hash key, const char *extension,
                       const void *data, size_t length);

/* Puts a file with no checksum in the cache, for people and compilers to read at `path`. */
kg_status kg_workshop_keep(const kg_workshop *workshop, kg_hash key, const char *extension,
                           const void *data, size_t length, kg_path *path, kg_error **error);

#endif
