/* Files and folders over POSIX. No descriptor opened here survives an exec by another thread. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_READ_BYTES = 4096, OPEN_FOLDER_LIMIT = 8 };

int kg_path_print(kg_path *path, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path->text, sizeof path->text, format, arguments);
    va_end(arguments);
    if (length >= 0 && (size_t)length < sizeof path->text)
        return 0;
    path->text[0] = '\0';
    return ENAMETOOLONG;
}

bool kg_path_list_next(const char **list, kg_path *entry)
{
    while (*list && **list) {
        const char *start = *list;
        size_t length = strcspn(start, ":");
        *list = start + length + (start[length] == ':');
        if (length > 0 && kg_path_print(entry, "%.*s", (int)length, start) == 0)
            return true;
    }
    return false;
}

const char *kg_environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int kg_environment_number(const char *name, int usual)
{
    const char *text = kg_environment(name);
    char *end = NULL;
    long long chosen = text ? strtoll(text, &end, 10) : 0;
    if (chosen <= 0 || *end)
        return usual;
    return chosen < INT_MAX ? (int)chosen : INT_MAX;
}

/* The size is only a hint: the file may grow, or be a pipe. */
static int read_to_end(int file, char **data, size_t *length)
{
    struct stat facts;
    if (fstat(file, &facts) != 0)
        return errno;
    for (size_t capacity = (size_t)facts.st_size + FIRST_READ_BYTES;; capacity *= 2) {
        char *larger = realloc(*data, capacity + 1);
        if (!larger)
            return ENOMEM;
        *data = larger;
        while (*length < capacity) {
            ssize_t got = read(file, larger + *length, capacity - *length);
            if (got < 0 && errno != EINTR)
                return errno;
            if (got == 0) {
                larger[*length] = '\0';
                return 0;
            }
            *length += got > 0 ? (size_t)got : 0;
        }
    }
}

int kg_file_read(const char *path, char **data, size_t *length)
{
    *data = NULL;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno;
    size_t total = 0;
    int failure = read_to_end(file, data, &total);
    close(file);
    if (failure) {
        free(*data);
        *data = NULL;
    } else if (length) {
        *length = total;
    }
    return failure;
}

static int write_all(int file, const char *data, size_t length)
{
    while (length > 0) {
        ssize_t written = write(file, data, length);
        if (written < 0 && errno != EINTR)
            return errno;
        if (written > 0) {
            data += written;
            length -= (size_t)written;
        }
    }
    return 0;
}

static int write_and_close(int file, const void *data, size_t length)
{
    int failure = write_all(file, data, length);
    return close(file) != 0 && !failure ? errno : failure;
}

int kg_file_write(const char *path, const void *data, size_t length)
{
    struct stat facts;
    if (lstat(path, &facts) == 0 && !S_ISREG(facts.st_mode)) {
        int existing = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
        return existing < 0 ? errno : write_and_close(existing, data, length);
    }
    kg_path temporary;
    if (kg_path_print(&temporary, "%s.XXXXXX", path) != 0)
        return ENAMETOOLONG;
    int file = mkostemp(temporary.text, O_CLOEXEC);
    if (file < 0)
        return errno;
    int failure = write_and_close(file, data, length);
    if (!failure && rename(temporary.text, path) != 0)
        failure = errno;
    if (failure)
        unlink(temporary.text);
    return failure;
}

bool kg_file_exists(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 && !S_ISDIR(facts.st_mode);
}

static int make_one_folder(const char *path)
{
    if (mkdir(path, S_IRWXU) == 0)
        return 0;
    int failure = errno;
    struct stat facts;
    if (stat(path, &facts) != 0)
        return failure;
    return S_ISDIR(facts.st_mode) ? 0 : ENOTDIR;
}

int kg_folder_make(const char *path)
{
    int failure = make_one_folder(path);
    kg_path parent;
    if (failure != ENOENT || !*path || kg_path_print(&parent, "%s", path) != 0)
        return failure;
    for (char *slash = strchr(parent.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        failure = make_one_folder(parent.text);
        if (failure)
            return failure;
        *slash = '/';
    }
    return make_one_folder(path);
}

const char *kg_temporary_root(void)
{
    const char *chosen = kg_environment("TMPDIR");
    return chosen && access(chosen, W_OK | X_OK) == 0 ? chosen : "/tmp";
}

int kg_folder_make_temporary(const char *parent, kg_path *out)
{
    if (kg_path_print(out, "%s/kerngrad-XXXXXX", parent ? parent : kg_temporary_root()) != 0)
        return ENAMETOOLONG;
    return mkdtemp(out->text) ? 0 : errno;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    remove(path);
    return 0;
}

void kg_folder_remove(const char *path)
{
    nftw(path, remove_entry, OPEN_FOLDER_LIMIT, FTW_DEPTH | FTW_PHYS);
}
