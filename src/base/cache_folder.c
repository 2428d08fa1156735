/* The cache's folder and files. There are no locks.
 *
 * An entry is written in a private folder and appears by rename, so a reader sees all of it or
 * none, and a killed writer leaves only that folder, which a later one sweeps away. Its checksum
 * covers its key too, so an entry that is cut short, damaged or misplaced is simply a miss.
 */
#include "base/cache_folder.h"

#include "base/eviction.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

enum { STALE_SECONDS = 3600 }; /* longer than any child is allowed to run by default */

enum { WORKING_BYTES = 2 << 20 }; /* the prelude, precompiled too, and a small kernel */

static bool usual_folder(kg_path *folder)
{
    const char *chosen = kg_environment("KERNGRAD_CACHE_DIR");
    const char *caches = kg_environment("XDG_CACHE_HOME");
    const char *home = kg_environment("HOME");
    if (chosen) /* a compiler would take a leading "-" for an option */
        return kg_path_print(folder, "%s%s/" KG_VERSION, *chosen == '/' ? "" : "./", chosen) == 0;
    if (caches && *caches == '/')
        return kg_path_print(folder, "%s/kerngrad/" KG_VERSION, caches) == 0;
    return home && kg_path_print(folder, "%s/.cache/kerngrad/" KG_VERSION, home) == 0;
}

static bool fallback_folder(kg_path *folder)
{
    return kg_path_print(folder, "%s/kerngrad-cache-%u-" KG_VERSION, kg_temporary_root(),
                         (unsigned)geteuid()) == 0;
}

static bool (*const folder_choices[])(kg_path *) = {usual_folder, fallback_folder};
enum { FOLDER_CHOICES = sizeof folder_choices / sizeof *folder_choices };

/* Code from the cache is run, so nobody but this user and root may be able to put it there. */
static bool is_trusted(const char *folder)
{
    struct stat facts;
    return lstat(folder, &facts) == 0 && S_ISDIR(facts.st_mode) &&
           (facts.st_uid == geteuid() || facts.st_uid == 0) &&
           (facts.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

static void name_entry(kg_path *path, const kg_path *cache, kg_hash key, const char *extension)
{
    kg_path_print(path, "%s/%s.%s", cache->text, kg_hash_print(key).digits, extension);
}

static kg_hash checksum(kg_hash key, const void *data, size_t length)
{
    kg_hash_add(&key, data, length);
    return key;
}

/* Checks the checksum and takes it off. */
static bool unseal(kg_cache_entry *entry, kg_hash key)
{
    if (entry->length < sizeof(kg_hash))
        return false;
    entry->length -= sizeof(kg_hash);
    kg_hash expected = checksum(key, entry->data, entry->length);
    bool is_whole = memcmp(entry->data + entry->length, &expected, sizeof expected) == 0;
    entry->data[entry->length] = '\0';
    return is_whole;
}

bool kg_cache_find(kg_hash key, const char *extension,
                   bool (*accept)(const kg_cache_entry *entry, void *context), void *context)
{
    bool accepted = false;
    for (size_t i = 0; i < FOLDER_CHOICES && !accepted; i++) {
        kg_path cache;
        if (!folder_choices[i](&cache) || !is_trusted(cache.text))
            continue;
        kg_cache_entry entry;
        name_entry(&entry.path, &cache, key, extension);
        accepted = kg_file_read(entry.path.text, &entry.data, &entry.length) == 0 &&
                   unseal(&entry, key) && accept(&entry, context);
        free(entry.data);
        if (accepted)
            kg_note_use(entry.path.text);
    }
    return accepted;
}

static void sweep_stale_workshops(const char *parent)
{
    DIR *listing = opendir(parent);
    if (!listing)
        return;
    for (const struct dirent *item; (item = readdir(listing));) {
        kg_path path;
        struct stat facts;
        if (item->d_name[0] != '.' && kg_path_print(&path, "%s/%s", parent, item->d_name) == 0 &&
            lstat(path.text, &facts) == 0 && time(NULL) - facts.st_mtime > STALE_SECONDS)
            kg_folder_remove(path.text);
    }
    closedir(listing);
}

static int make_workshop(kg_workshop *workshop)
{
    int failure = kg_folder_make(workshop->cache.text);
    if (failure)
        return failure;
    if (!is_trusted(workshop->cache.text))
        return EPERM;
    kg_path parent;
    kg_path_print(&parent, "%s/partial", workshop->cache.text);
    failure = kg_folder_make(parent.text);
    if (failure)
        return failure;
    sweep_stale_workshops(parent.text);
    return kg_folder_make_temporary(parent.text, &workshop->folder);
}

static kg_status fail_to_write(const char *path, int failure, kg_error **error)
{
    return kg_fail(error, KG_SYSTEM_ERROR,
                   "cannot write to the cache at %s: %s; set KERNGRAD_CACHE_DIR to a folder of "
                   "your own with room",
                   path, strerror(failure));
}

kg_status kg_workshop_open(kg_workshop *workshop, kg_error **error)
{
    int failure = ENOENT;
    for (size_t i = 0; i < FOLDER_CHOICES && failure; i++)
        failure = folder_choices[i](&workshop->cache) ? make_workshop(workshop) : ENAMETOOLONG;
    return failure ? fail_to_write(workshop->cache.text, failure, error) : KG_OK;
}

void kg_workshop_close(const kg_workshop *workshop)
{
    kg_folder_remove(workshop->folder.text);
}

kg_status kg_workshop_explain(const kg_workshop *workshop, kg_status status, kg_error **error)
{
    struct statvfs disk;
    if (status == KG_OK || statvfs(workshop->folder.text, &disk) != 0 || disk.f_blocks == 0 ||
        (uint64_t)disk.f_bavail * disk.f_frsize >= WORKING_BYTES)
        return status;
    kg_error *symptom = error ? *error : NULL;
    status = kg_fail(error, KG_SYSTEM_ERROR,
                     "the disk of the cache at %s is full; make room there, or set "
                     "KERNGRAD_CACHE_DIR to a folder on another\nnote: it showed as: %s",
                     workshop->cache.text, kg_error_message(symptom));
    kg_error_destroy(symptom);
    return status;
}

static int publish(const kg_workshop *workshop, const kg_path *path, const void *data,
                   size_t length)
{
    kg_path draft;
    kg_path_print(&draft, "%s/entry", workshop->folder.text);
    int failure = kg_file_write(draft.text, data, length);
    if (failure)
        return failure;
    if (rename(draft.text, path->text) != 0)
        return errno;
    kg_note_addition(workshop->cache.text, length);
    return 0;
}

void kg_workshop_store(const kg_workshop *workshop, kg_hash key, const char *extension,
                       const void *data, size_t length)
{
    kg_hash seal = checksum(key, data, length);
    char *sealed = malloc(length + sizeof seal);
    if (!sealed)
        return;
    memcpy(sealed, data, length);
    memcpy(sealed + length, &seal, sizeof seal);
    kg_path path;
    name_entry(&path, &workshop->cache, key, extension);
    publish(workshop, &path, sealed, length + sizeof seal);
    free(sealed);
}

kg_status kg_workshop_keep(const kg_workshop *workshop, kg_hash key, const char *extension,
                           const void *data, size_t length, kg_path *path, kg_error **error)
{
    name_entry(path, &workshop->cache, key, extension);
    int failure = publish(workshop, path, data, length);
    return failure ? fail_to_write(workshop->cache.text, failure, error) : KG_OK;
}
