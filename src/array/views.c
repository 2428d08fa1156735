/* Views: other shapes and strides over the same storage. */
#include "array/array.h"

#include <inttypes.h>
#include <stdlib.h>

static kg_status find_axis(const kg_layout *layout, int axis, size_t *out, kg_error **error)
{
    int rank = (int)layout->rank;
    *out = (size_t)(axis < 0 ? axis + rank : axis);
    if (*out < layout->rank)
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "an array of shape %s has no axis %d; count from 0, or from -1 at the end",
                   kg_shape_text(layout).text, axis);
}

static bool slice_fits(int64_t length, int64_t start, int64_t count, int64_t step)
{
    if (count <= 0 || step == 0)
        return count == 0 && step != 0;
    int64_t last;
    return start >= 0 && start < length && !__builtin_mul_overflow(count - 1, step, &last) &&
           last >= -start && last < length - start;
}

kg_status kg_array_slice(kg_array *array, int axis, int64_t start, int64_t count, int64_t step,
                         kg_array **out, kg_error **error)
{
    size_t at;
    *out = NULL;
    KG_TRY(kg_need(array, "array", error));
    KG_TRY(find_axis(&array->layout, axis, &at, error));
    kg_layout view = array->layout;
    if (!slice_fits(view.shape[at], start, count, step))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "axis %d of length %" PRId64 " has no %" PRId64 " places from %" PRId64
                       " in steps of %" PRId64
                       "; keep the slice inside it, with a step other than 0",
                       axis, view.shape[at], count, start, step);
    view.shape[at] = count;
    int64_t offset = array->offset + (kg_layout_count(&view) ? start * view.strides[at] : 0);
    view.strides[at] *= count > 1 ? step : 1;
    return kg_array_over(array->storage, offset, &view, out, error);
}

kg_status kg_array_transpose(kg_array *array, const int *axes, kg_array **out, kg_error **error)
{
    *out = NULL;
    KG_TRY(kg_need(array, "array", error));
    kg_layout view = array->layout;
    bool is_taken[KG_MAX_RANK] = {0};
    for (size_t axis = 0; axis < view.rank; axis++) {
        size_t from = view.rank - 1 - axis;
        if (axes)
            KG_TRY(find_axis(&array->layout, axes[axis], &from, error));
        if (is_taken[from])
            return kg_fail(error, KG_BAD_ARGUMENT, "axis %zu is named twice; name each once", from);
        is_taken[from] = true;
        view.shape[axis] = array->layout.shape[from];
        view.strides[axis] = array->layout.strides[from];
    }
    return kg_array_over(array->storage, array->offset, &view, out, error);
}

/* From the last axis, cuts the old ones into runs that have one stride. Each run must be made of
 * whole new axes. */
static bool restride(const kg_layout *old, kg_layout *view)
{
    size_t next = old->rank;
    int64_t left = 1, stride = 1; /* the places of the run that no new axis has taken */
    for (size_t axis = view->rank; axis-- > 0;) {
        while (left % view->shape[axis] != 0) {
            next--;
            if (left == 1)
                stride = old->strides[next];
            else if (old->shape[next] != 1 && old->strides[next] != left * stride)
                return false;
            left *= old->shape[next];
        }
        view->strides[axis] = stride;
        left /= view->shape[axis];
        stride *= view->shape[axis];
    }
    return true;
}

kg_status kg_array_reshape(kg_array *array, size_t rank, const int64_t *shape, kg_array **out,
                           kg_error **error)
{
    kg_layout view;
    *out = NULL;
    KG_TRY(kg_need(array, "array", error));
    const kg_layout *old = &array->layout;
    KG_TRY(kg_layout_make(old->dtype, rank, shape, &view, error));
    if (kg_layout_count(&view) != kg_layout_count(old))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "shape %s has %" PRId64 " elements, but %s has %" PRId64
                       "; keep their number",
                       kg_shape_text(old).text, kg_layout_count(old), kg_shape_text(&view).text,
                       kg_layout_count(&view));
    if (!kg_layout_is_row_major(old) && !restride(old, &view))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "no strides show this view of shape %s as %s; reshape a copy of it",
                       kg_shape_text(old).text, kg_shape_text(&view).text);
    return kg_array_over(array->storage, array->offset, &view, out, error);
}

bool kg_layout_stretch(const kg_layout *layout, kg_layout *view)
{
    if (view->rank < layout->rank)
        return false;
    size_t added = view->rank - layout->rank;
    for (size_t axis = 0; axis < view->rank; axis++) {
        bool is_repeated = axis < added || layout->shape[axis - added] == 1;
        if (!is_repeated && layout->shape[axis - added] != view->shape[axis])
            return false;
        view->strides[axis] = is_repeated ? 0 : layout->strides[axis - added];
    }
    return true;
}

kg_status kg_array_broadcast(kg_array *array, size_t rank, const int64_t *shape, kg_array **out,
                             kg_error **error)
{
    kg_layout view;
    *out = NULL;
    KG_TRY(kg_need(array, "array", error));
    KG_TRY(kg_layout_make(array->layout.dtype, rank, shape, &view, error));
    if (!kg_layout_stretch(&array->layout, &view))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "shape %s does not broadcast to %s; from the last axis, each length must be "
                       "the same or 1",
                       kg_shape_text(&array->layout).text, kg_shape_text(&view).text);
    return kg_array_over(array->storage, array->offset, &view, out, error);
}
