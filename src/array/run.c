/* Runs a launch on whole storages, carrying their tangents. */
#include "array/array.h"

#include <stdlib.h>

kg_launch_setting kg_enter_context(kg_launch *launch, kg_context *context)
{
    kg_launch_setting own = {launch->stream, launch->allocator, launch->options};
    launch->stream = context->stream;
    launch->allocator = kg_pool_allocator(&context->pool);
    launch->options = context->options;
    launch->options.trusts_indices = own.options.trusts_indices;
    return own;
}

void kg_leave_context(kg_launch *launch, const kg_launch_setting *own)
{
    launch->stream = own->stream;
    launch->allocator = own->allocator;
    launch->options = own->options;
}

typedef struct binding {
    kg_launch *launch;
    const char *const *names;
    kg_array *const *arrays;
    size_t count, directions;
} binding;

static kg_status bind_storages(binding *b, kg_error **error)
{
    for (size_t i = 0; i < b->count; i++) {
        const kg_storage *storage = b->arrays[i] ? b->arrays[i]->storage : &(kg_storage){0};
        KG_TRY(kg_storage_check_memory(storage, error));
        KG_TRY(kg_count_directions(storage, &b->directions, error));
        KG_TRY(kg_launch_set_buffer(b->launch, b->names[i], storage->data, storage->dtype,
                                    storage->count, error));
    }
    return KG_OK;
}

static bool is_written(const binding *b, size_t i)
{
    const kg_parameter *parameter;
    return kg_kernel_find_parameter(b->launch->kernel, b->names[i], &parameter, NULL) == KG_OK &&
           parameter->is_written;
}

static kg_status run_with_tangents(const binding *b, kg_tangent *tangents, kg_error **error)
{
    size_t count = 0;
    for (size_t i = 0; i < b->count; i++)
        if (b->arrays[i] && kg_dtype_is_float(b->arrays[i]->storage->dtype) && is_written(b, i))
            KG_TRY(kg_storage_need_tangents(b->arrays[i]->storage, b->directions, error));
    for (size_t i = 0; i < b->count; i++) {
        const kg_storage *planes = b->arrays[i] ? b->arrays[i]->storage->tangents : NULL;
        if (planes && planes->count)
            tangents[count++] = (kg_tangent){.name = b->names[i],
                                             .initial = planes->data,
                                             .final = is_written(b, i) ? planes->data : NULL};
    }
    return kg_launch_jvp_many(b->launch, tangents, count, b->directions, error);
}

static kg_status run(const binding *b, kg_error **error)
{
    if (b->directions == 0)
        return kg_launch_run(b->launch, error);
    kg_tangent *tangents = calloc(b->count + 1, sizeof *tangents);
    kg_status status = tangents ? run_with_tangents(b, tangents, error) : kg_fail_memory(error);
    free(tangents);
    return status;
}

kg_status kg_run_on_storages(kg_context *context, kg_launch *launch, const char *const *names,
                             kg_array *const *arrays, size_t count, kg_error **error)
{
    binding b = {launch, names, arrays, count, 0};
    KG_TRY(bind_storages(&b, error));
    kg_launch_setting own = kg_enter_context(launch, context);
    kg_status status = run(&b, error);
    kg_leave_context(launch, &own);
    return status;
}
