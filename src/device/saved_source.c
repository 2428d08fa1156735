/* Asking such a driver for its binary makes some compile every kernel a second time. */
#include "device/saved_source.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

static kg_status report(int failure, const char *verb, const char *path, kg_error **error)
{
    return failure
               ? kg_fail(error, KG_SYSTEM_ERROR, "cannot %s %s: %s", verb, path, strerror(failure))
               : KG_OK;
}

kg_status kg_save_source(kg_backend *backend, const char *source_path, const char *binary_path,
                         kg_error **error)
{
    (void)backend;
    char *source;
    size_t length, start = strlen(source_path) + 1;
    KG_TRY(report(kg_file_read(source_path, &source, &length), "read", source_path, error));
    char *file = malloc(start + length + 1);
    kg_status status = file ? KG_OK : kg_fail_memory(error);
    if (file) {
        memcpy(file, source_path, start);
        memcpy(file + start, source, length + 1);
        status = report(kg_file_write(binary_path, file, start + length + 1), "write", binary_path,
                        error);
    }
    free(file);
    free(source);
    return status;
}

kg_status kg_read_saved_source(const char *binary_path, char **path, const char **source,
                               kg_error **error)
{
    size_t length;
    KG_TRY(report(kg_file_read(binary_path, path, &length), "read", binary_path, error));
    size_t end = strlen(*path);
    *source = *path + end + (end < length);
    return KG_OK;
}
