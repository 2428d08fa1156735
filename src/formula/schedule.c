/* Making a schedule's parts, and running it on arrays. */
#include "formula/schedule.h"

#include "array/array.h"
#include "base/file.h"

kg_view *kg_view_create(kg_schedule *schedule, const char *name, int slot, const kg_layout *layout)
{
    kg_view *view = KG_NEW(schedule->arena, kg_view);
    *view = (kg_view){name, slot, slot, slot, KG_AT_START, kg_layout_count(layout), *layout};
    schedule->has_large_storage |= view->storage_count >= KG_LARGE_COUNT;
    return view;
}

const kg_view *kg_schedule_array(kg_schedule *schedule, const char *name, kg_dtype dtype,
                                 int64_t count, bool is_saved)
{
    const kg_view *view =
        kg_view_create(schedule, name, schedule->first_slot + (int)schedule->arrays.count,
                       &(kg_layout){dtype, 1, {count}, {1}});
    KG_PUSH(schedule->arena, schedule->arrays, (kg_own_array){view, is_saved});
    return view;
}

kg_job *kg_schedule_job(kg_schedule *schedule, kg_job_kind kind)
{
    kg_job *job = KG_NEW(schedule->arena, kg_job);
    job->kind = kind;
    KG_PUSH(schedule->arena, schedule->jobs, job);
    return job;
}

void kg_schedule_destroy(kg_schedule *schedule)
{
    for (size_t i = 0; i < schedule->jobs.count; i++) {
        kg_blas_release(schedule->jobs.items[i]->blas);
        kg_launch_destroy(schedule->jobs.items[i]->launch);
    }
    kg_arena_destroy(schedule->arena);
}

kg_status kg_job_prepare(kg_job *job, kg_shelf *shelf, kg_device *device, kg_error **error)
{
    if (job->launch)
        return KG_OK;
    kg_kernel *kernel;
    kg_launch *launch;
    KG_TRY(kg_shelf_find(shelf, job->text, false, &kernel, error));
    KG_TRY(kg_launch_create(kernel, device, &launch, error));
    /* No access leaves its array, and tests make sure of that. */
    launch->options.trusts_indices = !kg_environment("KERNGRAD_VALIDATE");
    kg_status status = kg_launch_set_shape(launch, job->grid, job->block, 0, error);
    for (size_t i = 0; i < job->scalars.count && status == KG_OK; i++) {
        const kg_scalar_source *source = &job->scalars.items[i];
        status = kg_launch_set_int(launch, source->name,
                                   source->kind == KG_FIXED ? source->value : 0, error);
    }
    if (status == KG_OK)
        job->launch = launch;
    else
        kg_launch_destroy(launch);
    return status;
}

static kg_status set_scalar(kg_launch *launch, const kg_scalar_source *source,
                            kg_array *const *slots, const double *numbers, kg_error **error)
{
    switch (source->kind) {
    case KG_OFFSET:
        return kg_launch_set_int(launch, source->name, slots[source->which]->offset / source->value,
                                 error);
    case KG_REAL_NUMBER:
        return kg_launch_set_float(launch, source->name, numbers[source->which], error);
    case KG_WHOLE_NUMBER:
        return kg_launch_set_int(launch, source->name, (int64_t)numbers[source->which], error);
    default: return KG_OK;
    }
}

static kg_status run_launch(const kg_job *job, kg_context *context, kg_array *const *slots,
                            const double *numbers, kg_error **error)
{
    kg_array *arrays[KG_MOST_BUFFERS];
    for (size_t i = 0; i < job->slots.count; i++)
        arrays[i] = slots[job->slots.items[i]];
    for (size_t i = 0; i < job->scalars.count; i++)
        KG_TRY(set_scalar(job->launch, &job->scalars.items[i], slots, numbers, error));
    return kg_run_on_storages(context, job->launch, job->names.items, arrays, job->slots.count,
                              error);
}

static kg_status run_product(kg_job *job, kg_context *context, kg_array *const *slots,
                             kg_error **error)
{
    if (!job->blas)
        KG_TRY(kg_blas_acquire(context->device->backend, &job->blas, error));
    kg_matrix_product product = job->product;
    kg_matrix_stack *stacks[] = {&product.left, &product.right, &product.result};
    for (size_t i = 0; i < KG_LENGTH(stacks); i++) {
        const kg_array *array = slots[job->matrices[i]->slot];
        KG_TRY(kg_storage_check_memory(array->storage, error));
        stacks[i]->data = kg_storage_at(array->storage, array->offset + job->starts[i]);
    }
    return kg_blas_multiply(job->blas, &product, context->stream, error);
}

kg_status kg_schedule_run(kg_schedule *schedule, kg_shelf *shelf, kg_context *context,
                          kg_array **slots, const double *numbers, kg_error **error)
{
    for (size_t i = 0; i < schedule->arrays.count; i++) {
        const kg_view *view = schedule->arrays.items[i].view;
        KG_TRY(kg_array_allocate(context, &view->layout, &slots[view->slot], error));
    }
    for (size_t i = 0; i < schedule->jobs.count; i++) {
        kg_job *job = schedule->jobs.items[i];
        if (job->kind == KG_JOB_ZERO) {
            KG_TRY(kg_array_clear_storage(slots[job->slot], error));
        } else if (job->kind == KG_JOB_PRODUCT) {
            KG_TRY(run_product(job, context, slots, error));
        } else {
            KG_TRY(kg_job_prepare(job, shelf, context->device, error));
            KG_TRY(run_launch(job, context, slots, numbers, error));
        }
    }
    return KG_OK;
}
