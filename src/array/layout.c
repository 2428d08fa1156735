/* Arithmetic on shapes and strides. */
#include "array/array.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kg_status check_kind(kg_dtype dtype, size_t rank, const int64_t *shape, kg_error **error)
{
    if ((unsigned)dtype > KG_DTYPE_FLOAT64)
        return kg_fail(error, KG_BAD_ARGUMENT, "%d is no type; pass one of KG_DTYPE_*", (int)dtype);
    if (rank > KG_MAX_RANK)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "an array has at most %d axes, not %zu; merge some of them", KG_MAX_RANK,
                       rank);
    if (rank && !shape)
        return kg_fail(error, KG_BAD_ARGUMENT, "the shape is NULL; pass %zu lengths", rank);
    return KG_OK;
}

kg_status kg_layout_make(kg_dtype dtype, size_t rank, const int64_t *shape, kg_layout *out,
                         kg_error **error)
{
    KG_TRY(check_kind(dtype, rank, shape, error));
    kg_layout layout = {.dtype = dtype, .rank = rank};
    int64_t stride = 1;
    bool is_sound = true;
    for (size_t axis = rank; axis-- > 0;) {
        int64_t length = layout.shape[axis] = shape[axis];
        layout.strides[axis] = stride;
        is_sound = is_sound && length >= 0 &&
                   !__builtin_mul_overflow(stride, length ? length : 1, &stride) &&
                   stride <= KG_MOST_ELEMENTS;
    }
    if (!is_sound)
        return kg_fail(
            error, KG_BAD_ARGUMENT,
            "no array has the shape %s; give lengths from 0 whose product is at most 2^56",
            kg_shape_text(&layout).text);
    *out = layout;
    return KG_OK;
}

int64_t kg_layout_count(const kg_layout *layout)
{
    int64_t count = 1;
    for (size_t axis = 0; axis < layout->rank; axis++)
        count *= layout->shape[axis];
    return count;
}

bool kg_layout_is_row_major(const kg_layout *layout)
{
    int64_t stride = 1;
    bool follows = true;
    for (size_t axis = layout->rank; axis-- > 0;) {
        follows &= layout->shape[axis] == 1 || layout->strides[axis] == stride;
        stride *= layout->shape[axis];
    }
    return follows || stride == 0;
}

/* Each axis must step past all that the finer ones reach. */
bool kg_layout_is_injective(const kg_layout *layout)
{
    for (size_t axis = 0; axis < layout->rank; axis++) {
        int64_t reach = 0, stride = llabs(layout->strides[axis]);
        for (size_t other = 0; other < layout->rank; other++)
            if (other != axis && llabs(layout->strides[other]) <= stride)
                reach += llabs(layout->strides[other]) * (layout->shape[other] - 1);
        if (layout->shape[axis] > 1 && stride <= reach)
            return kg_layout_count(layout) == 0;
    }
    return true;
}

bool kg_same_shape(const kg_layout *x, const kg_layout *y)
{
    return x->rank == y->rank && memcmp(x->shape, y->shape, x->rank * sizeof *x->shape) == 0;
}

kg_extent kg_layout_extent(const kg_layout *layout, int64_t offset)
{
    kg_extent extent = {offset, offset + 1};
    for (size_t axis = 0; axis < layout->rank; axis++) {
        if (layout->shape[axis] == 0)
            return (kg_extent){offset, offset};
        int64_t reach = layout->strides[axis] * (layout->shape[axis] - 1);
        *(reach < 0 ? &extent.first : &extent.end) += reach;
    }
    return extent;
}

bool kg_extents_meet(kg_extent x, kg_extent y)
{
    return x.first < x.end && y.first < y.end && x.first < y.end && y.first < x.end;
}

/* The extent of a view without the axes whose strides are multiples of `period`. */
static kg_extent extent_within(kg_layout layout, int64_t offset, int64_t period)
{
    for (size_t axis = 0; axis < layout.rank; axis++)
        if (layout.strides[axis] % period == 0)
            layout.shape[axis] = 1;
    return kg_layout_extent(&layout, offset);
}

/* Columns of one matrix interleave, but keep to their own places within a row. */
bool kg_views_may_meet(const kg_layout *x, int64_t x_offset, const kg_layout *y, int64_t y_offset)
{
    if (!kg_extents_meet(kg_layout_extent(x, x_offset), kg_layout_extent(y, y_offset)))
        return false;
    for (size_t axis = 0; axis < x->rank + y->rank; axis++) {
        int64_t period = llabs(axis < x->rank ? x->strides[axis] : y->strides[axis - x->rank]);
        if (period == 0)
            continue;
        kg_extent a = extent_within(*x, x_offset, period), b = extent_within(*y, y_offset, period);
        int64_t gap = ((b.first - a.first) % period + period) % period;
        if (gap >= a.end - a.first && gap + b.end - b.first <= period)
            return false;
    }
    return true;
}

kg_layout_text kg_shape_text(const kg_layout *layout)
{
    kg_layout_text out = {"("};
    size_t length = 1;
    for (size_t axis = 0; axis < layout->rank; axis++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64,
                                   axis ? ", " : "", layout->shape[axis]);
    snprintf(out.text + length, sizeof out.text - length, "%s)", layout->rank == 1 ? "," : "");
    return out;
}
