/* Printed source to loaded code, through the cache. An entry is the binary with a checksum behind
 * it, which loaders ignore, and its source is kept beside it under the same name.
 */
#include "base/cache_folder.h"
#include "runtime/cache.h"

#include <stdlib.h>

static const struct extensions {
    const char *source, *binary;
} extensions[] = {
    [KG_DIALECT_C] = {"c", "so"},
    [KG_DIALECT_CUDA] = {"cu", "cubin"},
    [KG_DIALECT_OPENCL] = {"cl", "clbin"},
    [KG_DIALECT_METAL] = {"metal", "checked"},
};

typedef struct request {
    kg_backend *backend;
    const struct extensions *extension;
    const char *source;
    size_t length;
    kg_hash key;
    kg_binary **out;
    kg_error *refusal; /* of an entry, by a driver that compiles as it loads */
} request;

static bool load_entry(const kg_cache_entry *entry, void *context)
{
    request *wanted = context;
    kg_backend *backend = wanted->backend;
    kg_error *error = NULL;
    kg_status status = backend->functions->load(backend, entry->path.text, wanted->out, &error);
    if (status == KG_UNSUPPORTED) /* it met a limit, and would again */
        wanted->refusal = error;
    else
        kg_error_destroy(error);
    return status == KG_OK || wanted->refusal;
}

static kg_status hand_over(kg_error *refusal, kg_error **error)
{
    kg_status status = kg_error_status(refusal);
    if (refusal && error)
        *error = refusal;
    else
        kg_error_destroy(refusal);
    return status;
}

static void store_binary(const request *wanted, const kg_workshop *workshop, const char *path)
{
    char *data;
    size_t length;
    if (kg_file_read(path, &data, &length) == 0)
        kg_workshop_store(workshop, wanted->key, wanted->extension->binary, data, length);
    free(data);
}

/* Loads from the workshop, so that success does not depend on the entry staying in the cache. */
static kg_status build(const request *wanted, const kg_workshop *workshop, kg_error **error)
{
    kg_backend *backend = wanted->backend;
    kg_path source, binary;
    KG_TRY(kg_workshop_keep(workshop, wanted->key, wanted->extension->source, wanted->source,
                            wanted->length, &source, error));
    kg_path_print(&binary, "%s/%s.%s", workshop->folder.text, kg_hash_print(wanted->key).digits,
                  wanted->extension->binary);
    KG_TRY(backend->functions->compile(backend, source.text, binary.text, error));
    KG_TRY(backend->functions->load(backend, binary.text, wanted->out, error));
    store_binary(wanted, workshop, binary.text);
    return KG_OK;
}

kg_status kg_compile(kg_backend *backend, const char *source, size_t length, kg_binary **out,
                     kg_error **error)
{
    *out = NULL;
    request wanted = {backend, &extensions[backend->target.dialect], source,
                      length,  kg_hash_of(source, length),           out,
                      NULL};
    kg_hash_add_string(&wanted.key, backend->fingerprint);
    if (kg_cache_find(wanted.key, wanted.extension->binary, load_entry, &wanted))
        return hand_over(wanted.refusal, error);
    kg_workshop workshop;
    KG_TRY(kg_workshop_open(&workshop, error));
    kg_status status = kg_workshop_explain(&workshop, build(&wanted, &workshop, error), error);
    kg_workshop_close(&workshop);
    return status;
}
