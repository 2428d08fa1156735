/* Removes the entries that were used longest ago, as their times of modification tell.
 *
 * Listing a full cache costs as much as a small compile. So the length of the file "added" counts
 * the pages that were added since the last listing. When they reach an eighth of the limit, the
 * cache is cut to the other seven eighths. Processes that race can only lose a count, or both cut.
 */
#include "base/eviction.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096, SHARES = 8, LONGEST_EXTENSION = 15, FIRST_CAPACITY = 256 };
enum { SPARED_SECONDS = 10 }; /* a compiler or a loader may be about to open such an entry */

typedef struct entry {
    char name[KG_HASH_DIGITS + LONGEST_EXTENSION + 2];
    time_t used;
    uint64_t pages;
} entry;

typedef struct listing {
    entry *entries;
    size_t count, capacity;
    uint64_t pages;
} listing;

static uint64_t pages_of(uint64_t bytes)
{
    return (bytes + PAGE_BYTES - 1) / PAGE_BYTES;
}

static bool is_entry_name(const char *name)
{
    return strspn(name, "0123456789abcdef") == KG_HASH_DIGITS && name[KG_HASH_DIGITS] == '.' &&
           strlen(name) < sizeof(entry){0}.name;
}

static void add_entry(listing *list, const char *name, const struct stat *facts)
{
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : FIRST_CAPACITY;
        entry *larger = realloc(list->entries, capacity * sizeof *larger);
        if (!larger)
            return;
        list->entries = larger;
        list->capacity = capacity;
    }
    entry *added = &list->entries[list->count++];
    *added = (entry){.used = facts->st_mtime, .pages = pages_of((uint64_t)facts->st_size)};
    memcpy(added->name, name, strlen(name) + 1);
    list->pages += added->pages;
}

static int compare_uses(const void *left, const void *right)
{
    const entry *first = left, *second = right;
    return (first->used > second->used) - (first->used < second->used);
}

static void cut_to(DIR *items, int folder, uint64_t pages)
{
    listing list = {0};
    struct stat facts;
    for (const struct dirent *item; (item = readdir(items));)
        if (is_entry_name(item->d_name) &&
            fstatat(folder, item->d_name, &facts, AT_SYMLINK_NOFOLLOW) == 0)
            add_entry(&list, item->d_name, &facts);
    if (list.count > 0)
        qsort(list.entries, list.count, sizeof *list.entries, compare_uses);
    time_t now = time(NULL);
    for (size_t i = 0; i < list.count && list.pages > pages; i++) {
        const entry *oldest = &list.entries[i];
        if (llabs(now - oldest->used) >= SPARED_SECONDS && unlinkat(folder, oldest->name, 0) == 0)
            list.pages -= oldest->pages;
    }
    free(list.entries);
}

/* Returns whether the count has reached `most`, and then starts it again. */
static bool count_pages(int folder, uint64_t pages, uint64_t most)
{
    int tally = openat(folder, "added", O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (tally < 0)
        return true;
    struct stat facts;
    uint64_t count = fstat(tally, &facts) == 0 ? (uint64_t)facts.st_size + pages : most;
    bool is_reached = ftruncate(tally, count < most ? (off_t)count : 0) != 0 || count >= most;
    close(tally);
    return is_reached;
}

void kg_note_addition(const char *cache, size_t bytes)
{
    DIR *items = opendir(cache);
    if (!items)
        return;
    int folder = dirfd(items);
    uint64_t megabytes = kg_environment_number("KERNGRAD_CACHE_LIMIT", KG_USUAL_CACHE_MEGABYTES);
    uint64_t share = megabytes * (KG_MEGABYTE / PAGE_BYTES / SHARES);
    if (folder >= 0 && count_pages(folder, pages_of(bytes), share))
        cut_to(items, folder, (SHARES - 1) * share);
    closedir(items);
}

void kg_note_use(const char *path)
{
    utimensat(AT_FDCWD, path, NULL, 0);
}
