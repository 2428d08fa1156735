/* Storages: counted runs of elements, from the pool or the caller, each with its tangents. */
#include "array/array.h"

#include <stdlib.h>

enum { VECTOR_BYTES = 16 }; /* code is specialised on alignment to this */

kg_status kg_storage_wrap(kg_context *context, kg_dtype dtype, size_t count, void *data,
                          kg_storage **out, kg_error **error)
{
    kg_storage *storage = *out = malloc(sizeof *storage);
    if (!storage) {
        kg_fail_memory(error);
        return KG_OUT_OF_MEMORY;
    }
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
    if (status == KG_OK)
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

static kg_extent whole(const kg_storage *storage)
{
    return (kg_extent){0, (int64_t)storage->count};
}

static kg_extent in_plane(const kg_storage *storage, kg_extent run, size_t plane)
{
    int64_t start = (int64_t)(plane * storage->count);
    return (kg_extent){start + run.first, start + run.end};
}

static bool is_whole(const kg_storage *storage, kg_extent run)
{
    return (size_t)(run.end - run.first) == storage->count;
}

static kg_status clear_tangents(kg_storage *storage, kg_extent run, kg_error **error)
{
    if (storage->tangents && is_whole(storage, run))
        return kg_storage_clear(storage->tangents, error);
    for (size_t k = 0; k < storage->tangent_count; k++)
        KG_TRY(kg_storage_clear_run(storage->tangents, in_plane(storage, run, k), error));
    return KG_OK;
}

kg_status kg_storage_clear_run(kg_storage *storage, kg_extent run, kg_error **error)
{
    size_t bytes = (size_t)(run.end - run.first) * kg_dtype_size(storage->dtype);
    if (bytes == 0)
        return KG_OK;
    KG_TRY(kg_storage_check_memory(storage, error));
    KG_TRY(kg_device_zero(storage->context->device, kg_storage_at(storage, run.first), bytes,
                          storage->context->stream, error));
    return clear_tangents(storage, run, error);
}

kg_status kg_storage_clear(kg_storage *storage, kg_error **error)
{
    return kg_storage_clear_run(storage, whole(storage), error);
}

static kg_status keep_if(kg_status status, kg_storage **storage)
{
    if (status != KG_OK) {
        kg_storage_release(*storage);
        *storage = NULL;
    }
    return status;
}

kg_status kg_storage_create_zeros(kg_context *context, kg_dtype dtype, size_t count,
                                  kg_storage **out, kg_error **error)
{
    KG_TRY(kg_storage_create(context, dtype, count, out, error));
    return keep_if(kg_storage_clear(*out, error), out);
}

static kg_status move_tangents(kg_storage *to, kg_extent there, const kg_storage *from,
                               kg_extent run, kg_error **error)
{
    if (!from->tangents)
        return clear_tangents(to, there, error);
    if (is_whole(to, there) && !to->tangents)
        KG_TRY(kg_storage_allocate_tangents(to, from->tangent_count, error));
    KG_TRY(kg_storage_need_tangents(to, from->tangent_count, error));
    if (is_whole(to, there) && is_whole(from, run))
        return kg_storage_move(to->tangents, 0, from->tangents, whole(from->tangents), error);
    for (size_t k = 0; k < from->tangent_count; k++)
        KG_TRY(kg_storage_move(to->tangents, in_plane(to, there, k).first, from->tangents,
                               in_plane(from, run, k), error));
    return KG_OK;
}

kg_status kg_storage_move(kg_storage *to, int64_t first, const kg_storage *from, kg_extent run,
                          kg_error **error)
{
    int64_t count = run.end - run.first;
    KG_TRY(kg_storage_check_memory(from, error));
    KG_TRY(move_tangents(to, (kg_extent){first, first + count}, from, run, error));
    if (count == 0)
        return KG_OK;
    return kg_device_copy(to->context->device, kg_storage_at(to, first),
                          kg_storage_at(from, run.first), (size_t)count * kg_dtype_size(to->dtype),
                          to->context->stream, error);
}

kg_status kg_storage_extract(const kg_storage *storage, kg_extent run, kg_storage **out,
                             kg_error **error)
{
    KG_TRY(create_skewed(storage->context, storage->dtype, (size_t)(run.end - run.first),
                         (uintptr_t)kg_storage_at(storage, run.first) % VECTOR_BYTES, out, error));
    return keep_if(kg_storage_move(*out, 0, storage, run, error), out);
}

kg_status kg_storage_copy(const kg_storage *storage, kg_storage **out, kg_error **error)
{
    return kg_storage_extract(storage, whole(storage), out, error);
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

kg_status kg_storage_allocate_tangents(kg_storage *storage, size_t directions, kg_error **error)
{
    if (storage->count > KG_MOST_ELEMENTS / directions) {
        kg_fail(error, KG_OUT_OF_MEMORY,
                "%zu tangents of %zu elements are more than any device holds; use fewer",
                directions, storage->count);
        return KG_OUT_OF_MEMORY;
    }
    KG_TRY(kg_storage_create(storage->context, storage->dtype, directions * storage->count,
                             &storage->tangents, error));
    storage->tangent_count = directions;
    return KG_OK;
}

kg_status kg_storage_need_tangents(kg_storage *storage, size_t directions, kg_error **error)
{
    if (storage->tangents || directions == 0)
        return kg_count_directions(storage, &directions, error);
    KG_TRY(kg_storage_allocate_tangents(storage, directions, error));
    return kg_storage_clear(storage->tangents, error);
}

void kg_storage_drop_tangents(kg_storage *storage)
{
    kg_storage_release(storage->tangents);
    storage->tangents = NULL;
    storage->tangent_count = 0;
}
