/* Putting tangents on an array and taking them off, and Jacobians as chunks of them. */
#include "tape/tape.h"

#include <stdlib.h>
#include <string.h>

/* The array's tangents, with the directions as a first axis. It need not have them yet. */
static kg_status stack_layout(const kg_array *array, size_t directions, kg_layout *out,
                              kg_error **error)
{
    const kg_layout *layout = &array->layout;
    if (layout->rank == KG_MAX_RANK)
        return kg_fail(
            error, KG_BAD_ARGUMENT,
            "the tangents of an array of %d axes would need one more; reshape it to fewer",
            KG_MAX_RANK);
    *out = (kg_layout){
        layout->dtype, layout->rank + 1, {(int64_t)directions}, {(int64_t)array->storage->count}};
    memcpy(out->shape + 1, layout->shape, layout->rank * sizeof *out->shape);
    memcpy(out->strides + 1, layout->strides, layout->rank * sizeof *out->strides);
    return KG_OK;
}

static kg_status check_tangents(const kg_array *array, const kg_array *tangents, kg_layout *stacked,
                                kg_error **error)
{
    const kg_layout *given = &tangents->layout;
    KG_TRY(kg_need_floats(array, "tangents", error));
    KG_TRY(kg_before_read(array->context, tangents, "tangents", error));
    KG_TRY(stack_layout(array, given->rank ? (size_t)given->shape[0] : 0, stacked, error));
    if (!kg_same_shape(stacked, given) || given->shape[0] == 0 || !kg_dtype_is_float(given->dtype))
        return kg_fail(
            error, KG_BAD_ARGUMENT,
            "the tangents are %s of shape %s, but the array has shape %s; give floats of "
            "that shape, with an axis of one or more directions in front",
            kg_dtype_name(given->dtype), kg_shape_text(given).text,
            kg_shape_text(&array->layout).text);
    if (tangents->storage->tangents)
        return kg_fail(error, KG_UNSUPPORTED,
                       "the tangents have tangents of their own; for a second derivative, record "
                       "the arrays that have tangents on a tape");
    return kg_before_write(array->context, array, "array", error);
}

static kg_status take_tangents_away(kg_storage *storage, kg_error **error)
{
    kg_layout flat = {storage->dtype, 1, {(int64_t)storage->count}, {1}};
    kg_array whole = kg_array_on_stack(storage, 0, &flat);
    KG_TRY(kg_before_write(storage->context, &whole, "array", error));
    kg_storage_drop_tangents(storage);
    return KG_OK;
}

kg_status kg_array_set_tangents(kg_array *array, kg_array *tangents, kg_error **error)
{
    kg_layout stacked = {0};
    KG_TRY(kg_need(array, "array", error));
    kg_storage *storage = array->storage;
    if (!tangents)
        return storage->tangents ? take_tangents_away(storage, error) : KG_OK;
    KG_TRY(check_tangents(array, tangents, &stacked, error));
    if (kg_array_covers_storage(array))
        kg_storage_drop_tangents(storage);
    KG_TRY(kg_storage_need_tangents(storage, (size_t)stacked.shape[0], error));
    kg_array planes = kg_array_on_stack(storage->tangents, array->offset, &stacked);
    return kg_move_into(&planes, tangents, error);
}

kg_status kg_array_tangents(const kg_array *array, kg_array **out, kg_error **error)
{
    kg_layout stacked;
    *out = NULL;
    KG_TRY(kg_need(array, "array", error));
    if (!array->storage->tangents)
        return KG_OK;
    KG_TRY(stack_layout(array, array->storage->tangent_count, &stacked, error));
    KG_TRY(kg_array_allocate(array->context, &stacked, out, error));
    kg_array planes = kg_array_on_stack(array->storage->tangents, array->offset, &stacked);
    return kg_array_keep_if(kg_move_into(*out, &planes, error), out);
}

/* ---- Jacobians ---- */

typedef struct kg_jacobian {
    kg_array_function *function;
    void *data;
    kg_array *input, *result;
    int64_t chunk, count; /* of the input's elements */
    kg_layout output;
    uint64_t last_outer;             /* the serial of the last storage from before this chunk */
    KG_VECTOR(kg_storage *) written; /* those among them that it may have given tangents */
} kg_jacobian;

/* Tangents from elsewhere would be taken for the chunk's own. */
kg_status kg_jacobian_admit(kg_jacobian *jacobian, kg_storage *storage, bool is_written,
                            const char *name, kg_error **error)
{
    if (storage->serial > jacobian->last_outer)
        return KG_OK;
    for (size_t i = 0; i < jacobian->written.count; i++)
        if (jacobian->written.items[i] == storage)
            return KG_OK;
    if (storage->tangents)
        return kg_fail(error, KG_UNSUPPORTED,
                       "`%s` has tangents from outside the Jacobian, which would mix with its own; "
                       "set them to NULL first",
                       name);
    if (!is_written)
        return KG_OK;
    KG_TRY(KG_GROW(jacobian->written, 1, error));
    jacobian->written.items[jacobian->written.count++] = kg_storage_retain(storage);
    return KG_OK;
}

bool kg_jacobian_repeats(const kg_jacobian *jacobian)
{
    return jacobian && jacobian->chunk < jacobian->count;
}

/* Direction k is along element `first + k`. The last chunk is padded, to share the others' code. */
static kg_status make_input(const kg_jacobian *j, int64_t first, kg_array **out, kg_error **error)
{
    kg_storage *one;
    KG_TRY(kg_array_copy(j->input, j->input->layout.dtype, out, error));
    kg_storage *storage = (*out)->storage;
    KG_TRY(kg_storage_need_tangents(storage, (size_t)j->chunk, error));
    KG_TRY(kg_context_one(storage->context, storage->dtype, &one, error));
    kg_status status = KG_OK;
    for (int64_t k = 0; k < j->chunk && first + k < j->count && status == KG_OK; k++)
        status = kg_storage_move(storage->tangents, k * j->count + first + k, one,
                                 (kg_extent){0, 1}, error);
    kg_storage_release(one);
    return status;
}

static kg_status make_result(kg_jacobian *j, const kg_array *output, kg_error **error)
{
    const kg_layout *in = &j->input->layout, *out = &output->layout;
    int64_t shape[2 * KG_MAX_RANK];
    memcpy(shape, out->shape, out->rank * sizeof *shape);
    memcpy(shape + out->rank, in->shape, in->rank * sizeof *shape);
    j->output = *out;
    return kg_array_create(output->context, out->dtype, out->rank + in->rank, shape, NULL,
                           &j->result, error);
}

static kg_status check_output(kg_jacobian *j, const kg_array *output, kg_error **error)
{
    kg_context *context = j->input->context;
    KG_TRY(kg_need(output, "function's result", error));
    KG_TRY(kg_before_read(context, output, "result", error));
    KG_TRY(kg_need_floats(output, "Jacobian", error));
    if (!j->result)
        KG_TRY(make_result(j, output, error));
    if (kg_node_of(context->tape, output->storage))
        return kg_fail(
            error, KG_UNSUPPORTED,
            "a tape cannot differentiate a Jacobian; take it while no tape is recording, "
            "or of arrays that are not watched");
    if (kg_same_shape(&j->output, &output->layout))
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "the function gives shape %s and then %s for the same input; let it depend on "
                   "that alone",
                   kg_shape_text(&j->output).text, kg_shape_text(&output->layout).text);
}

static kg_status store_columns(kg_jacobian *j, int64_t first, const kg_array *output,
                               kg_error **error)
{
    kg_layout from, to;
    size_t directions = (size_t)j->chunk;
    KG_TRY(check_output(j, output, error));
    if (!output->storage->tangents)
        return KG_OK;
    KG_TRY(kg_count_directions(output->storage, &directions, error));
    KG_TRY(stack_layout(output, (size_t)(j->count - first < j->chunk ? j->count - first : j->chunk),
                        &from, error));
    to = from;
    to.dtype = j->result->layout.dtype;
    to.strides[0] = 1;
    memcpy(to.strides + 1, j->result->layout.strides, output->layout.rank * sizeof *to.strides);
    kg_array columns = kg_array_on_stack(j->result->storage, first, &to);
    kg_array planes = kg_array_on_stack(output->storage->tangents, output->offset, &from);
    return kg_move_into(&columns, &planes, error);
}

static kg_status run_chunk(kg_jacobian *j, int64_t first, kg_error **error)
{
    kg_array *input = NULL, *output = NULL;
    j->last_outer = j->input->context->storages_made;
    kg_status status = make_input(j, first, &input, error);
    if (status == KG_OK) {
        kg_error *own = NULL;
        status = j->function(j->data, input, &output, &own);
        status = kg_end_callback(status, own, "function", error);
    }
    if (status == KG_OK)
        status = store_columns(j, first, output, error);
    while (j->written.count) {
        kg_storage *storage = j->written.items[--j->written.count];
        kg_storage_drop_tangents(storage);
        kg_storage_release(storage);
    }
    kg_array_destroy(output);
    kg_array_destroy(input);
    return status;
}

/* A short input gets a power of two, since each number of tangents is compiled for. */
static int64_t choose_chunk(const kg_array *input, size_t wanted)
{
    size_t most = wanted ? wanted : kg_most_directions(input->context->device), chunk = 1;
    while (chunk < most && chunk < (size_t)kg_layout_count(&input->layout))
        chunk *= 2;
    return (int64_t)(chunk < most ? chunk : most);
}

kg_status kg_array_jacobian(kg_array_function *function, void *data, kg_array *input, size_t chunk,
                            kg_array **out, kg_error **error)
{
    *out = NULL;
    KG_TRY(kg_need(input, "input", error));
    KG_TRY(kg_need(function ? input : NULL, "function", error));
    KG_TRY(kg_need_floats(input, "tangents", error));
    kg_context *context = input->context;
    if (context->jacobian)
        return kg_fail(error, KG_UNSUPPORTED,
                       "one Jacobian is taken inside another; for a Hessian, let the function take "
                       "its gradient on a tape");
    kg_jacobian j = {function, data, input, .chunk = choose_chunk(input, chunk),
                     .count = kg_layout_count(&input->layout)};
    context->jacobian = &j;
    kg_status status = run_chunk(&j, 0, error);
    for (int64_t first = j.chunk; first < j.count && status == KG_OK; first += j.chunk)
        status = run_chunk(&j, first, error);
    context->jacobian = NULL;
    free((void *)j.written.items);
    *out = j.result;
    return kg_array_keep_if(status, out);
}
