/* What a launch's code is specialised on, including which of its names are one buffer. */
#include "runtime/runtime.h"

#include <string.h>

kg_switches kg_allowed_switches(const kg_options *options)
{
    kg_switches keeping = (kg_switches)1 << KG_SWITCH_KEEP_TAPE | (kg_switches)1
                                                                      << KG_SWITCH_SUMMARIES;
    return options->workspace ? options->switches & ~keeping : options->switches;
}

size_t kg_variant_size(const kg_kernel *kernel)
{
    return sizeof(kg_variant) + kernel->parameter_count * sizeof(kg_usage);
}

static kg_status check_complete(const kg_launch *launch, kg_error **error)
{
    const kg_kernel *kernel = launch->kernel;
    if (!launch->has_shape)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "the launch has no grid and block; set its shape first");
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        const kg_parameter *parameter = &kernel->parameters[i];
        if (!launch->is_set[i] && !parameter->is_optional)
            return kg_fail_at(error, KG_BAD_ARGUMENT, kg_parameter_position(kernel, i),
                              "the argument `%s` is missing; give it %s of %s", parameter->name,
                              parameter->is_buffer ? "an array" : "a value",
                              kg_dtype_name(parameter->dtype));
    }
    return KG_OK;
}

/* A `__local` or `threadgroup` pointer is a shared buffer, and a scalar that gives its bytes. */
static kg_status describe_shared_arguments(kg_launch *launch, kg_error **error)
{
    const kg_kernel *kernel = launch->kernel;
    uint64_t bytes = 0;
    for (size_t i = 0; i < kernel->module->buffers.count; i++) {
        const kg_buffer *buffer = kernel->module->buffers.items[i];
        if (!kg_is_shared_argument(buffer))
            continue;
        kg_usage *usage = &launch->variant->usages[buffer->parameter];
        usage->bytes = (uint32_t)launch->scalars[kernel->places[buffer->parameter]];
        bytes += usage->bytes;
    }
    return bytes ? kg_check_shared(launch, bytes, error) : KG_OK;
}

kg_status kg_describe_launch(kg_launch *launch, kg_mode mode, kg_error **error)
{
    const kg_kernel *kernel = launch->kernel;
    KG_TRY(check_complete(launch, error));
    kg_variant *variant = memset(launch->variant, 0, kg_variant_size(kernel));
    variant->mode = mode;
    variant->switches = kg_allowed_switches(&launch->options);
    variant->settings = launch->options.settings;
    variant->shared_bytes = (uint32_t)launch->shared_bytes;
    memcpy(variant->block, launch->block, sizeof variant->block);
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        kg_usage *usage = &variant->usages[i];
        bool is_bound = kernel->parameters[i].is_buffer && launch->is_set[i];
        const void *data = is_bound ? launch->addresses[kernel->places[i]] : NULL;
        usage->offset = is_bound ? launch->offsets[kernel->places[i]] : 0;
        usage->same_as = (uint32_t)i;
        usage->dtype = (uint8_t)(is_bound ? launch->dtypes[i] : kernel->parameters[i].dtype);
        usage->is_unset = !launch->is_set[i];
        usage->is_null = is_bound && !data;
        usage->is_aligned = (uintptr_t)data % 16 == 0;
    }
    return describe_shared_arguments(launch, error);
}

bool kg_ranges_overlap(const void *x, uint64_t x_bytes, const void *y, uint64_t y_bytes)
{
    return x && y && x_bytes && y_bytes && (uintptr_t)x < (uintptr_t)y + y_bytes &&
           (uintptr_t)y < (uintptr_t)x + x_bytes;
}

static bool overlap(const kg_launch *launch, size_t i, size_t j)
{
    const kg_kernel *kernel = launch->kernel;
    uint32_t x = kernel->places[i], y = kernel->places[j];
    return kernel->parameters[i].is_buffer && kernel->parameters[j].is_buffer &&
           kg_ranges_overlap(launch->addresses[x], launch->sizes[x], launch->addresses[y],
                             launch->sizes[y]);
}

static bool coincide(const kg_launch *launch, size_t i, size_t j)
{
    uint32_t x = launch->kernel->places[i], y = launch->kernel->places[j];
    return launch->addresses[x] == launch->addresses[y] && launch->sizes[x] == launch->sizes[y];
}

static bool is_written_under_any_name(const kg_launch *launch, size_t i)
{
    for (size_t j = 0; j < launch->kernel->parameter_count; j++)
        if (launch->kernel->parameters[j].is_written && overlap(launch, i, j))
            return true;
    return false;
}

/* Names that are only read stay apart, as in f(x, x.detach()), unless both get a gradient. */
kg_status kg_merge_aliases(kg_launch *launch, kg_error **error)
{
    kg_variant *variant = launch->variant;
    const kg_parameter *parameters = launch->kernel->parameters;
    kg_usage *usages = variant->usages;
    for (size_t i = 0; i < launch->kernel->parameter_count; i++) {
        for (size_t j = 0; j < i && parameters[i].is_buffer; j++) {
            if (!overlap(launch, i, j))
                continue;
            if (!coincide(launch, i, j) && (parameters[i].is_written || parameters[j].is_written))
                return kg_fail_at(
                    error, KG_BAD_ARGUMENT, kg_parameter_position(launch->kernel, i),
                    "`%s` and `%s` overlap in part, and one is written; pass the very same "
                    "buffer under both names, or separate ones",
                    parameters[j].name, parameters[i].name);
            bool share_gradient =
                variant->mode == KG_MODE_GRAD && usages[i].is_source && usages[j].is_source;
            if (coincide(launch, i, j) && usages[i].same_as == i &&
                (share_gradient || is_written_under_any_name(launch, i)))
                usages[i].same_as = usages[j].same_as;
        }
    }
    return KG_OK;
}
