/* A kernel from a string. The string becomes a file of the cache, named by its contents, so that
 * the importer, its cache and the messages treat it like any other source. */
#include "base/cache_folder.h"

#include <ctype.h>
#include <string.h>

static bool is_word(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]))
        length++;
    return length > 0 && !text[length];
}

static kg_status keep_text(const char *text, const char *extension, kg_path *path, kg_error **error)
{
    kg_workshop workshop;
    KG_TRY(kg_workshop_open(&workshop, error));
    size_t length = strlen(text);
    kg_status status =
        kg_workshop_keep(&workshop, kg_hash_of(text, length), extension, text, length, path, error);
    kg_workshop_close(&workshop);
    return status;
}

kg_status kg_kernel_load_text(const char *text, const char *extension, const char *name,
                              const char *const *options, kg_kernel **out, kg_error **error)
{
    *out = NULL;
    if (!text || !extension || !is_word(extension))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "a kernel needs its text, and an extension such as `cu`; pass both");
    kg_path path;
    KG_TRY(keep_text(text, extension, &path, error));
    return kg_kernel_load(path.text, name, options, out, error);
}
