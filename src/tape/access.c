/* What is checked and saved before any operation reads or writes an array. */
#include "tape/tape.h"

static kg_status admit(kg_context *context, const kg_array *array, bool is_written,
                       const char *name, kg_error **error)
{
    kg_tape *tape = context->tape;
    if (array->context != context)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "`%s` belongs to another context; make all arrays in one, or pass it over "
                       "by DLPack",
                       name);
    if (tape && (tape->loop || kg_node_of(tape, array->storage) == KG_SKETCHED_NODE))
        KG_TRY(kg_loop_admit(tape, array->storage, is_written, name, error));
    if (context->jacobian)
        KG_TRY(kg_jacobian_admit(context->jacobian, array->storage, is_written, name, error));
    return KG_OK;
}

kg_status kg_before_read(kg_context *context, const kg_array *array, const char *name,
                         kg_error **error)
{
    return admit(context, array, false, name, error);
}

static bool is_second_storage(const kg_array *array, const kg_storage *other)
{
    kg_extent extent = kg_array_extent(array);
    return other != array->storage && kg_ranges_overlap(kg_storage_at(array->storage, extent.first),
                                                        (uint64_t)(extent.end - extent.first) *
                                                            kg_dtype_size(array->layout.dtype),
                                                        other->data, kg_storage_bytes(other));
}

static kg_status refuse_second_storage(const char *name, kg_error **error)
{
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "`%s` is written, but its memory is also wrapped as another array, whose "
                   "derivative would not follow; wrap it once, and take views of that array",
                   name);
}

static bool is_wrapped_twice(const kg_array *array)
{
    kg_context *context = array->context;
    pthread_mutex_lock(&context->pool.lock);
    const kg_storage *other = context->exposed;
    while (other && !is_second_storage(array, other))
        other = other->next;
    pthread_mutex_unlock(&context->pool.lock);
    return other != NULL;
}

kg_status kg_check_apart(const kg_operand *written, const kg_operand *operands, size_t count,
                         kg_error **error)
{
    for (size_t i = 0; i < count; i++)
        if (operands[i].array && is_second_storage(written->array, operands[i].array->storage))
            return refuse_second_storage(written->name, error);
    return KG_OK;
}

kg_status kg_before_write(kg_context *context, const kg_array *array, const char *name,
                          kg_error **error)
{
    if (!kg_layout_is_injective(&array->layout))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "`%s` is written, but its strides may show an element twice, as a broadcast "
                       "does; write to a copy",
                       name);
    KG_TRY(admit(context, array, true, name, error));
    if (context->tape && array->storage->is_exposed && is_wrapped_twice(array))
        return refuse_second_storage(name, error);
    return kg_protect_held(array->storage, kg_array_extent(array), error);
}

kg_status kg_before_reading_all(kg_context *context, const kg_operand *operands, size_t count,
                                kg_error **error)
{
    KG_TRY(kg_need(context, "context", error));
    for (size_t i = 0; i < count; i++) {
        KG_TRY(kg_need(operands ? operands[i].name : NULL, "name of an operand", error));
        if (operands[i].array)
            KG_TRY(kg_before_read(context, operands[i].array, operands[i].name, error));
    }
    return KG_OK;
}

static kg_status refuse_disorder(const kg_kernel *kernel, bool is_in_loop, kg_error **error)
{
    kg_error *found = NULL;
    kg_status status = kg_kernel_check_repeatable(kernel, &found);
    if (status != KG_UNSUPPORTED)
        return kg_end_callback(status, found, "kernel", error);
    kg_position position = {kg_error_file(found), kg_error_line(found), kg_error_column(found)};
    kg_fail_at(error, status, position,
               "this atomic makes the results of `%s` depend on the order of its threads, but %s",
               kg_kernel_name(kernel),
               is_in_loop
                   ? "a loop runs it again for the gradient; call the steps without a loop"
                   : "each chunk of the Jacobian runs it again; take the input as one chunk");
    kg_error_destroy(found);
    return status;
}

kg_status kg_before_launch(kg_context *context, kg_kernel *kernel, kg_error **error)
{
    bool is_in_loop = context->tape && context->tape->loop;
    if (!is_in_loop && !kg_jacobian_repeats(context->jacobian))
        return KG_OK;
    for (size_t i = 0; i < KG_KNOWN_KERNELS; i++)
        if (context->repeatable[i] == kernel)
            return KG_OK;
    KG_TRY(refuse_disorder(kernel, is_in_loop, error));
    kg_kernel **oldest = &context->repeatable[context->repeatable_count++ % KG_KNOWN_KERNELS];
    kg_kernel_destroy(*oldest);
    *oldest = kg_kernel_retain(kernel);
    return KG_OK;
}

kg_status kg_need_floats(const kg_array *array, const char *what, kg_error **error)
{
    if (kg_dtype_is_float(array->layout.dtype))
        return KG_OK;
    return kg_fail(error, KG_BAD_ARGUMENT, "an array of %s has no %s; convert it to floats",
                   kg_dtype_name(array->layout.dtype), what);
}

kg_status kg_end_callback(kg_status status, kg_error *own, const char *what, kg_error **error)
{
    if (status != KG_OK && !own)
        return kg_fail(error, status, "the caller's %s failed with status %d, and gave no error",
                       what, (int)status);
    if (status != KG_OK && error)
        *error = own;
    else
        kg_error_destroy(own);
    return status;
}
