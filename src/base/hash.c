/* Hashes by xxHash's XXH3, inlined so that the library depends on no other at run time. */
#include "base/hash.h"

#include "base/file.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

void kg_hash_add(kg_hash *hash, const void *data, size_t length)
{
    XXH128_hash_t item = XXH3_128bits(data, length);
    const uint64_t chain[] = {hash->low, hash->high, item.low64, item.high64};
    XXH128_hash_t next = XXH3_128bits(chain, sizeof chain);
    *hash = (kg_hash){.low = next.low64, .high = next.high64};
}

void kg_hash_add_string(kg_hash *hash, const char *text)
{
    kg_hash_add(hash, text ? text : "", text ? strlen(text) + 1 : 0);
}

void kg_hash_add_file_identity(kg_hash *hash, const char *path)
{
    kg_path real;
    kg_hash_add_string(hash, realpath(path, real.text) ? real.text : path);
    struct stat facts;
    if (stat(path, &facts) != 0)
        return;
    const int64_t identity[] = {facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
    kg_hash_add(hash, identity, sizeof identity);
}

kg_hash kg_hash_of(const void *data, size_t length)
{
    kg_hash hash = {0};
    kg_hash_add(&hash, data, length);
    return hash;
}

kg_hash_text kg_hash_print(kg_hash hash)
{
    kg_hash_text text;
    snprintf(text.digits, sizeof text.digits, "%016" PRIx64 "%016" PRIx64, hash.high, hash.low);
    return text;
}
