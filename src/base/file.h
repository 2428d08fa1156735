/* Files and folders. A function that returns int gives 0 or an errno value, and leaves the message
 * to its caller, who knows what the file is for. */
#ifndef KG_BASE_FILE_H
#define KG_BASE_FILE_H

#include "base/error.h"

#include <limits.h>

typedef struct kg_path {
    char text[PATH_MAX];
} kg_path;

/* A result that is too long leaves `path` empty, which names no file, and gives ENAMETOOLONG. */
int kg_path_print(kg_path *path, const char *format, ...) KG_PRINTF(2);

/* Takes the next nonempty entry off a list such as $PATH; false at its end. `*list` may be NULL. */
bool kg_path_list_next(const char **list, kg_path *entry);

/* The value of an environment variable, or NULL if it is unset or empty. */
const char *kg_environment(const char *name);

/* The same as a positive number; `usual` if it is anything else. */
int kg_environment_number(const char *name, int usual);

/* Reads a whole file. `*data` ends with an extra zero byte, and the caller frees it; on failure it
 * is NULL. `length` may be NULL. */
int kg_file_read(const char *path, char **data, size_t *length);

/* Writes a temporary beside `path` and renames it, so that no reader sees a part. Only the owner
 * may read the file. A device, a pipe or a link is written through instead, and never replaced. */
int kg_file_write(const char *path, const void *data, size_t length);

bool kg_file_exists(const char *path); /* and is not a folder */

/* Makes a folder and its missing parents, for their owner alone. It may exist already. */
int kg_folder_make(const char *path);

const char *kg_temporary_root(void); /* $TMPDIR if it can be written, else /tmp */

/* Makes a new private folder in `parent`, or in kg_temporary_root if that is NULL. */
int kg_folder_make_temporary(const char *parent, kg_path *out);

/* Removes a folder and all in it, as far as possible. Follows no links. */
void kg_folder_remove(const char *path);

#endif
