/* .npy files: whatever is read can be written, and then reads as the same array. */
#include "target.h"

#include <sys/mman.h>
#include <unistd.h>

/* Reads what has been written to `file`, which lies in memory, and closes it. */
static kg_npy *read_back(FILE *file)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    require(fflush(file) == 0, "there is memory");
    kg_npy *npy = NULL;
    kg_error *error = NULL;
    kg_status status = kg_npy_read(path, NULL, &npy, &error);
    require_clear_outcome(status, error);
    fclose(file);
    return npy;
}

static FILE *open_in_memory(void)
{
    FILE *file = fdopen(memfd_create("npy", 0), "w");
    require(file, "there is a file in memory");
    return file;
}

static bool is_same_array(const kg_npy *first, const kg_npy *second)
{
    bool is_same = first->dtype == second->dtype && first->rank == second->rank &&
                   first->bytes == second->bytes;
    for (size_t axis = 0; is_same && axis < first->rank; axis++)
        is_same = first->shape[axis] == second->shape[axis];
    return is_same && (!first->bytes || memcmp(first->data, second->data, first->bytes) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    FILE *file = open_in_memory();
    fwrite(data, 1, length, file);
    kg_npy *first = read_back(file);
    if (!first)
        return 0;
    require(first->bytes <= length, "an array is no larger than its file");
    file = open_in_memory();
    require(kg_npy_write(first, file, NULL) == KG_OK, "what was read can be written");
    kg_npy *second = read_back(file);
    require(second && is_same_array(first, second), "what was written reads as the same array");
    kg_npy_destroy(first);
    kg_npy_destroy(second);
    return 0;
}
