/* Storages: counted runs of elements, from the pool or the caller, each with its tangents. */
#include "array/array.h"

#include <stdlib.h>

enum { VECTOR_BYTES = 16 }; /* code is specialised on alignment to this */

kg_status kg_storage_wrap(kg_context *context, kg_dtype dtype, size_t count, void *data,
                          kg_storage **out, kg_error **error)
{
    kg_storage *storage = *out = malloc(sizeof *storage);
    if (!storage)
        return kg_fail_memory(error);
    *storage = (kg_storage){.references = 1,
                            .context = kg_context_retain(context),
                            .data = data,
                            .count = count,
                            .dtype = dtype,
                            .serial = ++context->storages_made};
    return KG_OK;
}

/* The elements start `skew` bytes into the block. */
static kg_status create_skewed(kg_context *context, kg_dtype dtype, size_t count, size_t skew,
                               kg_storage **out, kg_error **error)
{
    kg_block *block;
    *out = NULL;
    KG_TRY(kg_pool_take(&context->pool, count * kg_dtype_size(dtype) + skew, &block, error));
    kg_status status =
        kg_storage_wrap(context, dtype, count, (char *)block->memory + skew, out, error);
    if (*out)
        (*out)->block = block;
    else
        kg_pool_give(&context->pool, block);
    return status;
}

kg_status kg_storage_create(kg_context *context, kg_dtype dtype, size_t count, kg_storage **out,
                            kg_error **error)
{
    return create_skewed(context, dtype, count, 0, out, error);
}

kg_storage *kg_storage_retain(kg_storage *storage)
{
    atomic_fetch_add(&storage->references, 1);
    return storage;
}

void kg_storage_expose(kg_storage *storage)
{
    kg_context *context = storage->context;
    pthread_mutex_lock(&context->pool.lock);
    if (!storage->is_exposed) {
        storage->link = &context->exposed;
        storage->next = context->exposed;
        if (storage->next)
            storage->next->link = &storage->next;
        context->exposed = storage;
        storage->is_exposed = true;
    }
    pthread_mutex_unlock(&context->pool.lock);
}

static void forget_exposed(kg_storage *storage)
{
    pthread_mutex_lock(&storage->context->pool.lock);
    *storage->link = storage->next;
    if (storage->next)
        storage->next->link = storage->link;
    pthread_mutex_unlock(&storage->context->pool.lock);
}

void kg_storage_release(kg_storage *storage)
{
    if (!storage || atomic_fetch_sub(&storage->references, 1) > 1)
        return;
    kg_context *context = storage->context;
    if (storage->is_exposed)
        forget_exposed(storage);
    if (storage->block)
        kg_pool_give(&context->pool, storage->block);
    if (storage->release)
        storage->release(storage);
    kg_storage_release(storage->tangents);
    free(storage);
    kg_context_destroy(context);
}

size_t kg_storage_bytes(const kg_storage *storage)
{
    return storage->count * kg_dtype_size(storage->dtype);
}

void *kg_storage_at(const kg_storage *storage, int64_t element)
{
    if (!storage->data)
        return NULL;
    return (char *)storage->data + element * (int64_t)kg_dtype_size(storage->dtype);
}

kg_status kg_storage_clear(kg_storage *storage, kg_error **error)
{
    const kg_context *context = storage->context;
    kg_backend *backend = context->device->backend;
    if (storage->count)
        KG_TRY(backend->functions->zero(backend, storage->data, kg_storage_bytes(storage),
                                        context->stream, error));
    return storage->tangents ? kg_storage_clear(storage->tangents, error) : KG_OK;
}

kg_status kg_storage_copy_run(kg_storage *to, int64_t to_first, const kg_storage *from,
                              int64_t from_first, size_t count, kg_error **error)
{
    if (count == 0)
        return KG_OK;
    KG_TRY(kg_storage_check_memory(from, error));
    kg_backend *backend = to->context->device->backend;
    return backend->functions->copy(backend, kg_storage_at(to, to_first),
                                    kg_storage_at(from, from_first),
                                    count * kg_dtype_size(to->dtype), to->context->stream, error);
}

kg_status kg_storage_copy(const kg_storage *storage, kg_storage **out, kg_error **error)
{
    kg_storage *copy;
    *out = NULL;
    KG_TRY(create_skewed(storage->context, storage->dtype, storage->count,
                         (uintptr_t)storage->data % VECTOR_BYTES, &copy, error));
    copy->tangent_count = storage->tangent_count;
    kg_status status = kg_storage_copy_run(copy, 0, storage, 0, storage->count, error);
    if (status == KG_OK && storage->tangents)
        status = kg_storage_copy(storage->tangents, &copy->tangents, error);
    if (status == KG_OK)
        *out = copy;
    else
        kg_storage_release(copy);
    return status;
}

kg_status kg_storage_check_memory(const kg_storage *storage, kg_error **error)
{
    if (storage->data || storage->count == 0)
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "an array wraps a null pointer, so it can only be described; wrap its memory");
}

kg_status kg_count_directions(const kg_storage *storage, size_t *directions, kg_error **error)
{
    if (*directions == 0)
        *directions = storage->tangent_count;
    if (storage->tangent_count == 0 || storage->tangent_count == *directions)
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "an array with %zu tangents meets one with %zu; give both the same number, or "
                   "take the old ones away by setting them to NULL",
                   *directions, storage->tangent_count);
}

kg_status kg_storage_need_tangents(kg_storage *storage, size_t directions, kg_error **error)
{
    if (storage->tangents || directions == 0)
        return kg_count_directions(storage, &directions, error);
    if (storage->count > KG_MOST_ELEMENTS / directions)
        return kg_fail(error, KG_OUT_OF_MEMORY,
                       "%zu tangents of %zu elements are more than any device holds; use fewer",
                       directions, storage->count);
    KG_TRY(kg_storage_create(storage->context, storage->dtype, directions * storage->count,
                             &storage->tangents, error));
    storage->tangent_count = directions;
    return kg_storage_clear(storage->tangents, error);
}

void kg_storage_drop_tangents(kg_storage *storage)
{
    kg_storage_release(storage->tangents);
    storage->tangents = NULL;
    storage->tangent_count = 0;
}
