/* Describing a launch: its shape and arguments, each checked as it is set. */
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

kg_status kg_launch_create(kg_kernel *kernel, kg_device *device, kg_launch **out, kg_error **error)
{
    *out = NULL;
    if (!kernel || !device)
        return kg_fail(error, KG_BAD_ARGUMENT, "a launch needs a kernel and a device; pass both");
    size_t buffers = kernel->module->buffers.count, scalars = kernel->module->scalars.count;
    kg_launch *launch =
        calloc(1, sizeof *launch + buffers * (sizeof(void *) + 2 * sizeof(uint64_t)) +
                      scalars * sizeof(uint64_t) + kg_variant_size(kernel) +
                      kernel->parameter_count * (sizeof(kg_dtype) + sizeof(bool)));
    if (!launch)
        return kg_fail_memory(error);
    launch->sizes = (uint64_t *)(launch + 1);
    launch->offsets = launch->sizes + buffers;
    launch->scalars = launch->offsets + buffers;
    launch->addresses = (void **)(launch->scalars + scalars);
    launch->variant = (kg_variant *)(launch->addresses + buffers);
    launch->dtypes = (kg_dtype *)((char *)launch->variant + kg_variant_size(kernel));
    launch->is_set = (bool *)(launch->dtypes + kernel->parameter_count);
    launch->kernel = kg_kernel_retain(kernel);
    launch->device = kg_device_retain(device);
    launch->options.switches = KG_ALL_SWITCHES;
    for (size_t i = 0; i < buffers; i++)
        launch->sizes[i] = kernel->module->buffers.items[i]->size;
    *out = launch;
    return KG_OK;
}

void kg_launch_destroy(kg_launch *launch)
{
    if (!launch)
        return;
    kg_kernel_destroy(launch->kernel);
    kg_device_destroy(launch->device);
    free(launch->options.dump);
    free(launch->options.dump_file);
    free(launch);
}

kg_status kg_launch_set_shape(kg_launch *launch, const uint32_t grid[3], const uint32_t block[3],
                              size_t shared_bytes, kg_error **error)
{
    KG_TRY(kg_check_extents(launch, grid, block, error));
    KG_TRY(kg_check_shared(launch, shared_bytes, error));
    memcpy(launch->grid, grid, sizeof launch->grid);
    memcpy(launch->block, block, sizeof launch->block);
    launch->shared_bytes = shared_bytes;
    launch->has_shape = true;
    return KG_OK;
}

void kg_launch_set_stream(kg_launch *launch, void *stream)
{
    launch->stream = stream;
}

void kg_launch_set_allocator(kg_launch *launch, const kg_allocator *allocator)
{
    launch->allocator = allocator ? *allocator : (kg_allocator){0};
}

static kg_status find_argument(const kg_launch *launch, const char *name, bool is_buffer,
                               size_t *index, kg_error **error)
{
    KG_TRY(kg_find_parameter(launch->kernel, name, index, error));
    if (launch->kernel->parameters[*index].is_buffer == is_buffer)
        return KG_OK;
    return kg_fail_at(error, KG_BAD_ARGUMENT, kg_parameter_position(launch->kernel, *index),
                      is_buffer ? "`%s` is a scalar; give it a number, not an array"
                                : "`%s` is a buffer; give it an array, not a number",
                      name);
}

static bool takes_dtype(const kg_parameter *parameter, kg_dtype dtype)
{
    if (parameter->takes_any_type || parameter->dtype == KG_DTYPE_UNKNOWN ||
        parameter->dtype == dtype)
        return true;
    return dtype != KG_DTYPE_UNKNOWN && !kg_dtype_is_float(dtype) &&
           !kg_dtype_is_float(parameter->dtype) &&
           kg_dtype_size(dtype) == kg_dtype_size(parameter->dtype);
}

kg_status kg_launch_set_buffer(kg_launch *launch, const char *name, void *data, kg_dtype dtype,
                               size_t count, kg_error **error)
{
    const kg_kernel *kernel = launch->kernel;
    size_t index, size = kg_dtype_size(dtype);
    KG_TRY(find_argument(launch, name, true, &index, error));
    const kg_parameter *parameter = &kernel->parameters[index];
    kg_position position = kg_parameter_position(kernel, index);
    uint32_t id = kernel->places[index];
    uint64_t declared_bytes = kernel->module->buffers.items[id]->size;

    if ((unsigned)dtype > KG_DTYPE_FLOAT64 || (data && !takes_dtype(parameter, dtype)))
        return kg_fail_at(error, KG_BAD_ARGUMENT, position,
                          "`%s` holds %s, but is given %s; convert the array", name,
                          kg_dtype_name(parameter->dtype), kg_dtype_name(dtype));
    if ((!data && count > 0) || count > INT64_MAX / 4 / size)
        return kg_fail_at(error, KG_BAD_ARGUMENT, position,
                          "`%s` cannot have %zu elements at %p; pass its true address and length",
                          name, count, data);
    if ((uintptr_t)data % size != 0)
        return kg_fail_at(
            error, KG_BAD_ARGUMENT, position,
            "`%s` is not aligned to the %zu bytes of its elements; pass an aligned copy", name,
            size);
    if (declared_bytes && count * size != declared_bytes)
        return kg_fail_at(error, KG_BAD_ARGUMENT, position,
                          "`%s` is declared with %" PRIu64
                          " elements, but is given %zu; pass all of them",
                          name, declared_bytes / size, count);
    launch->addresses[id] = data;
    launch->sizes[id] = count * size;
    launch->offsets[id] = 0;
    launch->dtypes[index] = data ? dtype : parameter->dtype;
    launch->is_set[index] = true;
    return KG_OK;
}

kg_status kg_launch_set_offset(kg_launch *launch, const char *name, size_t offset, kg_error **error)
{
    const kg_kernel *kernel = launch->kernel;
    size_t index;
    KG_TRY(find_argument(launch, name, true, &index, error));
    kg_position position = kg_parameter_position(kernel, index);
    uint32_t id = kernel->places[index];
    if (!launch->is_set[index] || kernel->module->buffers.items[id]->size)
        return kg_fail_at(error, KG_BAD_ARGUMENT, position,
                          "`%s` takes no offset; only a pointer does, once it has its array", name);
    size_t size = kg_dtype_size(launch->dtypes[index]), count = launch->sizes[id] / size;
    if (offset > count)
        return kg_fail_at(
            error, KG_BAD_ARGUMENT, position,
            "`%s` has %zu elements, so its offset cannot be %zu; pass the whole array", name, count,
            offset);
    launch->offsets[id] = offset * size;
    return KG_OK;
}

static void set_bits(kg_launch *launch, size_t index, uint64_t bits)
{
    launch->scalars[launch->kernel->places[index]] = bits;
    launch->is_set[index] = true;
}

static kg_status set_integer(kg_launch *launch, const char *name, bool negative, uint64_t magnitude,
                             kg_error **error)
{
    size_t index;
    KG_TRY(find_argument(launch, name, false, &index, error));
    kg_dtype dtype = launch->kernel->parameters[index].dtype;
    kg_type type = kg_dtype_type(dtype);
    if (kg_type_is_float(type)) {
        set_bits(launch, index,
                 kg_float_to_bits(type, negative ? -(double)magnitude : (double)magnitude));
        return KG_OK;
    }
    bool is_signed = kg_type_is_integer(type) && kg_type_dtype(type) == dtype;
    uint64_t highest = kg_type_mask(type) >> is_signed, lowest = is_signed ? highest + 1 : 0;
    if (magnitude > (negative ? lowest : highest))
        return kg_fail_at(error, KG_BAD_ARGUMENT, kg_parameter_position(launch->kernel, index),
                          "%s%" PRIu64
                          " does not fit `%s`, which is %s; pass a value from %s%" PRIu64
                          " to %" PRIu64,
                          negative ? "-" : "", magnitude, name, kg_dtype_name(dtype),
                          is_signed ? "-" : "", lowest, highest);
    set_bits(launch, index, (negative ? 0 - magnitude : magnitude) & kg_type_mask(type));
    return KG_OK;
}

kg_status kg_launch_set_int(kg_launch *launch, const char *name, int64_t value, kg_error **error)
{
    return set_integer(launch, name, value < 0, value < 0 ? 0 - (uint64_t)value : (uint64_t)value,
                       error);
}

kg_status kg_launch_set_uint(kg_launch *launch, const char *name, uint64_t value, kg_error **error)
{
    return set_integer(launch, name, false, value, error);
}

kg_status kg_launch_set_float(kg_launch *launch, const char *name, double value, kg_error **error)
{
    size_t index;
    KG_TRY(find_argument(launch, name, false, &index, error));
    kg_dtype dtype = launch->kernel->parameters[index].dtype;
    if (!kg_dtype_is_float(dtype))
        return kg_fail_at(error, KG_BAD_ARGUMENT, kg_parameter_position(launch->kernel, index),
                          "`%s` is %s, but is given the float %g; pass a whole number", name,
                          kg_dtype_name(dtype), value);
    set_bits(launch, index, kg_float_to_bits(kg_dtype_type(dtype), value));
    return KG_OK;
}
