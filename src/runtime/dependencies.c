/* A record has a line "+HASH PATH" for each file that was read, and "-PATH" for each that was not
 * there. Contents decide whether it still holds; times only tell whether it may be made at all.
 */
#include "runtime/dependencies.h"

#include "base/file.h"
#include "base/hash.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { COARSEST_FILE_SECONDS = 2, TICK_NANOSECONDS = 500000, MOST_TICKS = 40 };

static bool is_before(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

struct timespec kg_dependencies_start(void)
{
    /* Files are stamped by a clock that lags by up to a tick: let it catch up. */
    struct timespec now, stamp;
    clock_gettime(CLOCK_REALTIME, &now);
    for (int i = 0; i < MOST_TICKS; i++) {
        clock_gettime(CLOCK_REALTIME_COARSE, &stamp);
        if (is_before(now, stamp))
            break;
        nanosleep(&(struct timespec){.tv_nsec = TICK_NANOSECONDS}, NULL);
    }
    return stamp;
}

static bool changed_before(const struct stat *facts, struct timespec start)
{
    struct timespec change = facts->st_ctim;
    if (change.tv_nsec == 0) /* a file system that keeps whole seconds */
        change.tv_sec += COARSEST_FILE_SECONDS;
    return is_before(change, start);
}

static bool is_unchanged_since(const char *path, struct timespec start)
{
    struct stat file, link;
    return stat(path, &file) == 0 && changed_before(&file, start) && lstat(path, &link) == 0 &&
           changed_before(&link, start);
}

static bool hash_contents(const char *path, kg_hash_text *out)
{
    char *data;
    size_t length;
    if (kg_file_read(path, &data, &length) != 0)
        return false;
    *out = kg_hash_print(kg_hash_of(data, length));
    free(data);
    return true;
}

/* A line that is too long comes out empty, which is not a valid one. */
static bool next_line(const char **text, kg_path *line)
{
    if (!**text)
        return false;
    size_t length = strcspn(*text, "\n");
    kg_path_print(line, "%.*s", (int)length, *text);
    *text += length + ((*text)[length] == '\n');
    return true;
}

static bool record_line(FILE *record, const char *line, struct timespec start)
{
    const char *path = line + 1;
    if (*line == '-')
        return !kg_file_exists(path) && fprintf(record, "-%s\n", path) > 0;
    /* The time is read last, so that it covers the hashing too. */
    kg_hash_text hash;
    return *line == '+' && hash_contents(path, &hash) && is_unchanged_since(path, start) &&
           fprintf(record, "+%s %s\n", hash.digits, path) > 0;
}

bool kg_dependencies_record(FILE *record, const char *list, struct timespec start)
{
    for (kg_path line; next_line(&list, &line);)
        if (!record_line(record, line.text, start))
            return false;
    return true;
}

static bool line_holds(const char *line)
{
    if (*line == '-')
        return !kg_file_exists(line + 1);
    kg_hash_text hash;
    return strlen(line) > KG_HASH_DIGITS + 2 && hash_contents(line + KG_HASH_DIGITS + 2, &hash) &&
           memcmp(line + 1, hash.digits, KG_HASH_DIGITS) == 0;
}

bool kg_dependencies_hold(const char *record)
{
    for (kg_path line; next_line(&record, &line);)
        if (!line_holds(line.text))
            return false;
    return true;
}
