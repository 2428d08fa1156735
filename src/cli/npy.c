/* The library's .npy files as the command's arrays. */
#include "npy.h"

#include <string.h>

/* A layout points into its file's description, so that lasts until the program ends. */
static kg_npy **keep_file(void)
{
    return (kg_npy **)cli_keep(1, sizeof(kg_npy *));
}

cli_array cli_npy_read(const char *path, const char *label)
{
    kg_error *error = NULL;
    kg_npy **kept = keep_file();
    cli_check(kg_npy_read(path, label, kept, &error), &error);
    kg_npy *npy = *kept;
    cli_array array = {{npy->dtype, npy->fields, npy->has_utf8_fields, npy->item, .rank = npy->rank,
                        .bytes = npy->bytes},
                       npy->data};
    memcpy(array.layout.shape, npy->shape, npy->rank * sizeof *npy->shape);
    npy->data = NULL;
    return array;
}

bool cli_npy_write(FILE *file, const cli_array *array)
{
    const cli_layout *layout = &array->layout;
    const kg_npy npy = {layout->dtype, layout->fields, layout->has_utf8_fields, layout->item,
                        layout->shape, layout->rank,   layout->bytes,           array->data};
    return kg_npy_write(&npy, file, NULL) == KG_OK;
}
