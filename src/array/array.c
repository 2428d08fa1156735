/* Making and destroying arrays. */
#include "array/array.h"

#include <stdlib.h>

kg_array kg_array_on_stack(kg_storage *storage, int64_t offset, const kg_layout *layout)
{
    return (kg_array){1, storage->context, storage, offset, *layout};
}

kg_status kg_array_over(kg_storage *storage, int64_t offset, const kg_layout *layout,
                        kg_array **out, kg_error **error)
{
    kg_array *array = *out = malloc(sizeof *array);
    if (!array) {
        kg_fail_memory(error);
        return KG_OUT_OF_MEMORY;
    }
    *array = kg_array_on_stack(kg_storage_retain(storage), offset, layout);
    return KG_OK;
}

/* As kg_array_over, taking over a reference to the storage, also on failure. */
static kg_status adopt(kg_storage *storage, int64_t offset, const kg_layout *layout, kg_array **out,
                       kg_error **error)
{
    kg_status status = kg_array_over(storage, offset, layout, out, error);
    kg_storage_release(storage);
    return status;
}

kg_status kg_array_keep_if(kg_status status, kg_array **array)
{
    if (status != KG_OK) {
        kg_array_destroy(*array);
        *array = NULL;
    }
    return status;
}

kg_status kg_array_allocate(kg_context *context, const kg_layout *layout, kg_array **out,
                            kg_error **error)
{
    kg_layout dense;
    kg_storage *storage;
    *out = NULL;
    KG_TRY(kg_layout_make(layout->dtype, layout->rank, layout->shape, &dense, error));
    KG_TRY(
        kg_storage_create(context, dense.dtype, (size_t)kg_layout_count(&dense), &storage, error));
    return adopt(storage, 0, &dense, out, error);
}

kg_status kg_array_create(kg_context *context, kg_dtype dtype, size_t rank, const int64_t *shape,
                          const void *host, kg_array **out, kg_error **error)
{
    kg_layout layout;
    *out = NULL;
    KG_TRY(kg_need(context, "context", error));
    KG_TRY(kg_layout_make(dtype, rank, shape, &layout, error));
    KG_TRY(kg_array_allocate(context, &layout, out, error));
    return kg_array_keep_if(
        host ? kg_array_upload(*out, host, error) : kg_array_clear_storage(*out, error), out);
}

/* An axis along which nothing is reached may come with any stride, and keeps the one it has. */
static kg_status take_strides(kg_layout *layout, const int64_t *strides, kg_error **error)
{
    int64_t room = KG_MOST_ELEMENTS;
    for (size_t axis = 0; axis < layout->rank && kg_layout_count(layout); axis++) {
        int64_t steps = layout->shape[axis] - 1;
        if (steps == 0)
            continue;
        if (strides[axis] > room / steps || strides[axis] < -(room / steps))
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "the stride of axis %zu reaches past any memory; count it in elements",
                           axis);
        layout->strides[axis] = strides[axis];
        room -= llabs(strides[axis]) * steps;
    }
    return KG_OK;
}

kg_status kg_array_wrap(kg_context *context, void *data, const kg_layout *layout, kg_array **out,
                        kg_error **error)
{
    kg_layout view;
    kg_storage *storage;
    *out = NULL;
    KG_TRY(kg_need(context, "context", error));
    KG_TRY(kg_need(layout, "layout", error));
    KG_TRY(kg_layout_make(layout->dtype, layout->rank, layout->shape, &view, error));
    KG_TRY(take_strides(&view, layout->strides, error));
    size_t size = kg_dtype_size(view.dtype);
    if ((uintptr_t)data % size != 0)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "%p is not aligned to the %zu bytes of %s; wrap an aligned copy", data, size,
                       kg_dtype_name(view.dtype));
    kg_extent extent = kg_layout_extent(&view, 0);
    void *lowest = data ? (char *)data + extent.first * (int64_t)size : NULL;
    KG_TRY(kg_storage_wrap(context, view.dtype, (size_t)(extent.end - extent.first), lowest,
                           &storage, error));
    kg_storage_expose(storage);
    return adopt(storage, -extent.first, &view, out, error);
}

kg_array *kg_array_retain(kg_array *array)
{
    if (array)
        atomic_fetch_add(&array->references, 1);
    return array;
}

void kg_array_destroy(kg_array *array)
{
    if (!array || atomic_fetch_sub(&array->references, 1) > 1)
        return;
    kg_storage_release(array->storage);
    free(array);
}

const kg_layout *kg_array_layout(const kg_array *array)
{
    return &array->layout;
}

void *kg_array_device_pointer(kg_array *array)
{
    kg_storage_expose(array->storage);
    return kg_storage_at(array->storage, array->offset);
}

kg_extent kg_array_extent(const kg_array *array)
{
    return kg_layout_extent(&array->layout, array->offset);
}

bool kg_array_covers_storage(const kg_array *array)
{
    return (size_t)kg_layout_count(&array->layout) == array->storage->count &&
           kg_layout_is_injective(&array->layout);
}

kg_status kg_array_clear_storage(kg_array *array, kg_error **error)
{
    return kg_storage_clear(array->storage, error);
}

kg_status kg_array_copy_storage(kg_array *array, kg_array **out, kg_error **error)
{
    kg_storage *copy;
    *out = NULL;
    KG_TRY(kg_storage_copy(array->storage, &copy, error));
    return adopt(copy, array->offset, &array->layout, out, error);
}
