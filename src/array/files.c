/* Device arrays from and to .npy files. */
#include "array/array.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

static kg_status upload(kg_context *context, const kg_npy *npy, const char *path, kg_array **out,
                        kg_error **error)
{
    if (npy->fields || npy->rank > KG_MAX_RANK)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "%s holds %s of %zu axes, but an array holds numbers on at most %d; save it "
                       "so, or read it with kg_npy_read",
                       path, npy->fields ? "structs" : "an array", npy->rank, KG_MAX_RANK);
    int64_t shape[KG_MAX_RANK];
    for (size_t axis = 0; axis < npy->rank; axis++)
        shape[axis] = (int64_t)npy->shape[axis];
    return kg_array_create(context, npy->dtype, npy->rank, shape, npy->data, out, error);
}

kg_status kg_array_load(kg_context *context, const char *path, kg_array **out, kg_error **error)
{
    kg_npy *npy;
    *out = NULL;
    KG_TRY(kg_npy_read(path, NULL, &npy, error));
    kg_status status = upload(context, npy, path, out, error);
    kg_npy_destroy(npy);
    return status;
}

static kg_status write_file(const kg_npy *npy, const char *path, kg_error **error)
{
    FILE *file = fopen(path, "wbe");
    int failure = file && kg_npy_write(npy, file, NULL) == KG_OK ? 0 : errno;
    if (file && fclose(file) != 0 && !failure)
        failure = errno;
    if (file && !failure)
        return KG_OK;
    struct stat facts;
    if (file && lstat(path, &facts) == 0 && S_ISREG(facts.st_mode))
        remove(path);
    errno = failure;
    return kg_fail(error, KG_SYSTEM_ERROR, "cannot write %s: %m; choose another path", path);
}

kg_status kg_array_save(const kg_array *array, const char *path, kg_error **error)
{
    KG_TRY(kg_need(array, "array", error));
    KG_TRY(kg_need(path, "path", error));
    const kg_layout *layout = &array->layout;
    size_t shape[KG_MAX_RANK];
    for (size_t axis = 0; axis < layout->rank; axis++)
        shape[axis] = (size_t)layout->shape[axis];
    size_t bytes = (size_t)kg_layout_count(layout) * kg_dtype_size(layout->dtype);
    kg_npy npy = {layout->dtype, .shape = shape, .rank = layout->rank, .bytes = bytes,
                  .data = malloc(bytes ? bytes : 1)};
    kg_status status = npy.data ? kg_array_download(array, npy.data, error) : kg_fail_memory(error);
    if (status == KG_OK)
        status = write_file(&npy, path, error);
    free(npy.data);
    return status;
}
