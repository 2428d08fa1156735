/* Copies between an array and row-major memory on the host. A strided view is sorted out on the
 * host, so that reading one compiles nothing: the stretch of storage that holds it is fetched
 * whole, or piece by piece where most of that would be gaps. */
#include "array/array.h"

#include <stdlib.h>
#include <string.h>

enum { CHEAP_GAP = 1 << 14 }; /* elements that cost less than another call of the driver */

/* A view with the place of each element on the host. */
typedef struct transfer {
    const kg_storage *storage;
    int64_t offset;
    kg_layout layout;
    char *host;
    const int64_t *host_strides;
    bool is_write;
} transfer;

static kg_status move_run(const transfer *t, char *host, kg_extent run, kg_error **error)
{
    const kg_context *context = t->storage->context;
    kg_backend *backend = context->device->backend;
    size_t bytes = (size_t)(run.end - run.first) * kg_dtype_size(t->layout.dtype);
    void *memory = kg_storage_at(t->storage, run.first);
    return t->is_write
               ? backend->functions->write(backend, memory, host, bytes, context->stream, error)
               : backend->functions->read(backend, host, memory, bytes, context->stream, error);
}

/* Copies between the host's elements and those of a copy of the storage, at `own`. */
static void exchange(const transfer *t, size_t axis, char *host, char *own)
{
    int64_t size = (int64_t)kg_dtype_size(t->layout.dtype);
    if (axis == t->layout.rank) {
        memcpy(t->is_write ? own : host, t->is_write ? host : own, (size_t)size);
        return;
    }
    for (int64_t i = 0; i < t->layout.shape[axis]; i++)
        exchange(t, axis + 1, host + i * t->host_strides[axis] * size,
                 own + i * t->layout.strides[axis] * size);
}

static kg_status move_stretch(const transfer *t, kg_extent extent, kg_error **error)
{
    size_t size = kg_dtype_size(t->layout.dtype);
    char *copy = malloc((size_t)(extent.end - extent.first) * size);
    if (!copy)
        return kg_fail_memory(error);
    kg_status status = move_run(&(transfer){t->storage, .layout = t->layout}, copy, extent, error);
    if (status == KG_OK)
        exchange(t, 0, t->host, copy + (size_t)(t->offset - extent.first) * size);
    if (status == KG_OK && t->is_write)
        status = move_run(t, copy, extent, error);
    free(copy);
    return status;
}

static size_t widest_axis(const kg_layout *layout)
{
    size_t widest = 0;
    for (size_t axis = 0; axis < layout->rank; axis++)
        if (layout->shape[widest] == 1 ||
            (layout->shape[axis] > 1 &&
             llabs(layout->strides[axis]) > llabs(layout->strides[widest])))
            widest = axis;
    return widest;
}

static kg_status move_view(const transfer *t, kg_error **error)
{
    kg_extent extent = kg_layout_extent(&t->layout, t->offset);
    size_t axis = widest_axis(&t->layout);
    int64_t gaps = extent.end - extent.first - 2 * kg_layout_count(&t->layout);
    if (gaps / CHEAP_GAP <= t->layout.shape[axis])
        return move_stretch(t, extent, error);
    transfer piece = *t;
    piece.layout.shape[axis] = 1;
    for (int64_t i = 0; i < t->layout.shape[axis]; i++) {
        piece.offset = t->offset + i * t->layout.strides[axis];
        piece.host = t->host + i * t->host_strides[axis] * (int64_t)kg_dtype_size(t->layout.dtype);
        KG_TRY(move_view(&piece, error));
    }
    return KG_OK;
}

static kg_status move(const kg_array *array, void *host, bool is_write, kg_error **error)
{
    const kg_layout *layout = &array->layout;
    kg_layout dense;
    if (kg_layout_count(layout) == 0)
        return KG_OK;
    KG_TRY(kg_need(host, "host memory", error));
    KG_TRY(kg_storage_check_memory(array->storage, error));
    KG_TRY(kg_layout_make(layout->dtype, layout->rank, layout->shape, &dense, error));
    transfer t = {array->storage, array->offset, *layout, host, dense.strides, is_write};
    if (kg_layout_is_row_major(layout))
        return move_run(&t, host, kg_array_extent(array), error);
    if (array->context->device->backend->functions != &kg_cpu_functions)
        return move_view(&t, error);
    exchange(&t, 0, host, kg_storage_at(array->storage, array->offset));
    return KG_OK;
}

kg_status kg_array_download(const kg_array *array, void *host, kg_error **error)
{
    KG_TRY(kg_device_wait(array->context->device, array->context->stream, error));
    return move(array, host, false, error);
}

kg_status kg_array_upload(const kg_array *array, const void *host, kg_error **error)
{
    return move(array, (void *)host, true, error);
}
