/* Binds arrays to a launch of the user's kernel. A kernel sees a pointer to consecutive elements,
 * so any other view is copied out and back, by operations that the tape records like any other. */
#include "tape/launches.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static kg_status copy_launch(const kg_launch *from, kg_context *context, kg_launch **out,
                             kg_error **error)
{
    const kg_kernel *kernel = from->kernel;
    size_t buffers = kernel->module->buffers.count;
    KG_TRY(kg_launch_create(from->kernel, context->device, out, error));
    kg_launch *to = *out;
    memcpy(to->is_set, from->is_set, kernel->parameter_count * sizeof *to->is_set);
    memcpy(to->dtypes, from->dtypes, kernel->parameter_count * sizeof *to->dtypes);
    memcpy(to->scalars, from->scalars, kernel->module->scalars.count * sizeof *to->scalars);
    memcpy((void *)to->addresses, (void *)from->addresses, buffers * sizeof *to->addresses);
    memcpy(to->sizes, from->sizes, buffers * sizeof *to->sizes);
    memcpy(to->offsets, from->offsets, buffers * sizeof *to->offsets);
    return KG_OK;
}

static kg_status set_number(kg_launch *launch, const kg_parameter *parameter, double number,
                            kg_error **error)
{
    bool is_integer = !kg_dtype_is_float(parameter->dtype) && number == trunc(number);
    if (is_integer && fabs(number) < 0x1p63)
        return kg_launch_set_int(launch, parameter->name, (int64_t)number, error);
    return kg_launch_set_float(launch, parameter->name, number, error);
}

/* ---- Which arrays are one ---- */

static bool is_same_view(const kg_array *x, const kg_array *y)
{
    const kg_layout *a = &x->layout, *b = &y->layout;
    if (x->storage != y->storage || x->offset != y->offset)
        return false;
    if (kg_layout_is_row_major(a) && kg_layout_is_row_major(b))
        return kg_layout_count(a) == kg_layout_count(b);
    return kg_same_shape(a, b) && memcmp(a->strides, b->strides, a->rank * sizeof *a->strides) == 0;
}

static kg_status add_array(kg_bound_launch *b, const kg_parameter *parameter, kg_array *array,
                           kg_error **error)
{
    kg_bound_array added = {parameter, array, NULL, b->count, parameter->is_written};
    for (size_t i = 0; i < b->count; i++) {
        kg_bound_array *other = &b->arrays[i];
        if (!parameter->is_buffer || !other->parameter->is_buffer || other->leader != i ||
            !is_same_view(other->given, array))
            continue;
        added.leader = i;
        other->is_written |= added.is_written;
    }
    b->arrays[b->count++] = added;
    for (size_t i = 0; i < b->count; i++)
        b->arrays[i].is_written = b->arrays[b->arrays[i].leader].is_written;
    size_t directions = b->directions;
    KG_TRY(kg_count_directions(array->storage, &directions, error));
    b->directions = directions;
    return KG_OK;
}

static kg_status take_operands(kg_bound_launch *b, const kg_operand *operands, size_t count,
                               kg_error **error)
{
    for (size_t i = 0; i < count; i++) {
        const kg_parameter *parameter;
        KG_TRY(kg_kernel_find_parameter(b->launch->kernel, operands[i].name, &parameter, error));
        for (size_t j = 0; j < i; j++)
            if (strcmp(operands[j].name, parameter->name) == 0)
                return kg_fail(error, KG_BAD_ARGUMENT, "`%s` is given twice; give it once",
                               parameter->name);
        KG_TRY(operands[i].array ? add_array(b, parameter, operands[i].array, error)
                                 : set_number(b->launch, parameter, operands[i].number, error));
    }
    return KG_OK;
}

/* ---- What would lose a derivative ---- */

static bool is_operand(const kg_bound_launch *b, const kg_parameter *parameter)
{
    for (size_t i = 0; i < b->count; i++)
        if (b->arrays[i].parameter == parameter)
            return true;
    return false;
}

static kg_status refuse_pointers(const kg_bound_launch *b, kg_error **error)
{
    const kg_kernel *kernel = b->launch->kernel;
    for (size_t i = 0; i < kernel->parameter_count; i++) {
        const kg_parameter *parameter = &kernel->parameters[i];
        if (parameter->is_buffer && b->launch->addresses[kernel->places[i]] &&
            !is_operand(b, parameter))
            return kg_fail_at(
                error, KG_BAD_ARGUMENT, kg_parameter_position(kernel, i),
                "`%s` is bound to a pointer, which derivatives cannot follow; give it "
                "as an operand, from kg_array_wrap",
                parameter->name);
    }
    return KG_OK;
}

static kg_status refuse_overlaps(const kg_bound_launch *b, const kg_bound_array *written,
                                 kg_error **error)
{
    const kg_array *x = written->given;
    for (size_t i = 0; i < b->count; i++) {
        const kg_bound_array *other = &b->arrays[i];
        const kg_array *y = other->given;
        if (other->parameter->is_buffer && other->leader != written->leader &&
            x->storage == y->storage &&
            kg_views_may_meet(&x->layout, x->offset, &y->layout, y->offset))
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "`%s` and `%s` may overlap in part, and one is written; pass the very "
                           "same view under both names, or a copy",
                           written->parameter->name, other->parameter->name);
    }
    return KG_OK;
}

static bool has_derivatives(const kg_bound_launch *b, const kg_array *array)
{
    return array->storage->tangents || kg_node_of(b->context->tape, array->storage);
}

/* Derivatives are added up in the array's type, so that must be the type of every float in it. */
static kg_status refuse_hidden_floats(const kg_bound_launch *b, const kg_bound_array *bound,
                                      kg_error **error)
{
    bool is_reached = has_derivatives(b, bound->given);
    for (size_t i = 0; i < b->count && bound->is_written; i++)
        is_reached |= has_derivatives(b, b->arrays[i].given);
    const kg_parameter *parameter = bound->parameter;
    kg_dtype dtype = bound->given->layout.dtype;
    bool hides = dtype == KG_DTYPE_UNKNOWN && parameter->member_count == 0;
    for (size_t i = 0; i < parameter->member_count; i++)
        hides |=
            kg_dtype_is_float(parameter->members[i].dtype) && parameter->members[i].dtype != dtype;
    if (!is_reached || !hides)
        return KG_OK;
    return kg_fail(
        error, KG_UNSUPPORTED,
        "the structs of `%s` hold floats that its array of %s cannot carry derivatives "
        "for; give the array the type of those floats, or split the struct if they differ",
        parameter->name, kg_dtype_name(dtype));
}

static kg_status check_arrays(const kg_bound_launch *b, const kg_operand *operands, size_t count,
                              kg_error **error)
{
    KG_TRY(refuse_pointers(b, error));
    for (size_t i = 0; i < b->count; i++) {
        const kg_bound_array *bound = &b->arrays[i];
        const kg_operand operand = {bound->parameter->name, bound->given, 0};
        KG_TRY(kg_storage_check_memory(bound->given->storage, error));
        KG_TRY(refuse_hidden_floats(b, bound, error));
        if (!bound->parameter->is_written)
            continue;
        KG_TRY(refuse_overlaps(b, bound, error));
        KG_TRY(kg_check_apart(&operand, operands, count, error));
        KG_TRY(kg_before_write(b->context, bound->given, operand.name, error));
    }
    return KG_OK;
}

/* ---- Binding ---- */

static void *address_of(const kg_array *array)
{
    return kg_storage_at(array->storage, array->offset);
}

/* A launch wants its planes of tangents dense, and gives one gradient to one address. */
static bool needs_copy(const kg_bound_launch *b, size_t index)
{
    const kg_bound_array *bound = &b->arrays[index];
    const kg_array *given = bound->given;
    if (!kg_layout_is_row_major(&given->layout))
        return true;
    if (b->directions > 1 && !kg_array_covers_storage(given) &&
        (given->storage->tangents || (bound->is_written && kg_dtype_is_float(given->layout.dtype))))
        return true;
    for (size_t i = 0; i < index && has_derivatives(b, given); i++)
        if (b->arrays[i].given->storage != given->storage &&
            address_of(b->arrays[i].given) == address_of(given))
            return true;
    return false;
}

/* Binding resets the offset that the launch came with. */
static kg_status set_buffer(kg_launch *launch, const kg_parameter *parameter, const kg_array *array,
                            kg_error **error)
{
    size_t index = (size_t)(parameter - launch->kernel->parameters);
    size_t offset =
        launch->offsets[launch->kernel->places[index]] / kg_dtype_size(launch->dtypes[index]);
    KG_TRY(kg_launch_set_buffer(launch, parameter->name, address_of(array), array->layout.dtype,
                                (size_t)kg_layout_count(&array->layout), error));
    return offset ? kg_launch_set_offset(launch, parameter->name, offset, error) : KG_OK;
}

static kg_status bind_buffer(kg_bound_launch *b, size_t index, kg_error **error)
{
    kg_bound_array *bound = &b->arrays[index];
    kg_dtype dtype = bound->given->layout.dtype;
    if (bound->leader != index)
        bound->array = kg_array_retain(b->arrays[bound->leader].array);
    else if (needs_copy(b, index))
        KG_TRY(kg_array_copy(bound->given, dtype, &bound->array, error));
    else
        bound->array = kg_array_retain(bound->given);
    return set_buffer(b->launch, bound->parameter, bound->array, error);
}

static kg_status bind_tangent(kg_bound_launch *b, const kg_bound_array *bound, kg_error **error)
{
    const kg_array *array = bound->array;
    if (!kg_dtype_is_float(array->layout.dtype) || kg_layout_count(&array->layout) == 0)
        return KG_OK;
    if (bound->is_written)
        KG_TRY(kg_storage_need_tangents(array->storage, b->directions, error));
    if (!array->storage->tangents)
        return KG_OK;
    void *planes = kg_storage_at(array->storage->tangents, array->offset);
    b->tangents[b->tangent_count++] = (kg_tangent){bound->parameter->name, planes,
                                                   bound->parameter->is_written ? planes : NULL, 0};
    return KG_OK;
}

static kg_status read_element(kg_storage *storage, int64_t offset, uint64_t *bits, kg_error **error)
{
    kg_array element = kg_array_on_stack(storage, offset, &(kg_layout){.dtype = storage->dtype});
    *bits = 0;
    return kg_array_download(&element, bits, error);
}

/* `numbers` has room for one tangent in each direction. */
static kg_status bind_scalar(kg_bound_launch *b, kg_bound_array *bound, double *numbers,
                             kg_error **error)
{
    const kg_array *array = bound->array = kg_array_retain(bound->given);
    kg_storage *storage = array->storage;
    const char *name = bound->parameter->name;
    kg_type type = kg_dtype_type(storage->dtype);
    uint64_t bits;
    if (kg_layout_count(&array->layout) != 1 || storage->dtype == KG_DTYPE_UNKNOWN)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "`%s` is a scalar, but is given an array of shape %s; give it one number",
                       name, kg_shape_text(&array->layout).text);
    KG_TRY(read_element(storage, array->offset, &bits, error));
    if (kg_type_is_integer(type) && kg_type_dtype(type) == storage->dtype)
        return kg_launch_set_int(b->launch, name, kg_bits_to_signed(type, bits), error);
    if (!kg_type_is_float(type))
        return kg_launch_set_uint(b->launch, name, bits, error);
    KG_TRY(kg_launch_set_float(b->launch, name, kg_bits_to_float(type, bits), error));
    for (size_t k = 0; k < storage->tangent_count; k++) {
        KG_TRY(read_element(storage->tangents, array->offset + (int64_t)(k * storage->count), &bits,
                            error));
        numbers[k] = kg_bits_to_float(type, bits);
    }
    if (storage->tangents)
        b->tangents[b->tangent_count++] = (kg_tangent){.name = name, .initial = numbers};
    return KG_OK;
}

static kg_status bind_and_run(kg_bound_launch *b, double *numbers, kg_error **error)
{
    for (size_t i = 0; i < b->count; i++)
        KG_TRY(b->arrays[i].parameter->is_buffer
                   ? bind_buffer(b, i, error)
                   : bind_scalar(b, &b->arrays[i], numbers ? numbers + i * b->directions : NULL,
                                 error));
    for (size_t i = 0; i < b->count && b->directions; i++)
        if (b->arrays[i].parameter->is_buffer)
            KG_TRY(bind_tangent(b, &b->arrays[i], error));
    KG_TRY(kg_run_bound_launch(b, error));
    for (size_t i = 0; i < b->count; i++) {
        const kg_bound_array *bound = &b->arrays[i];
        if (bound->leader == i && bound->is_written && bound->array != bound->given)
            KG_TRY(kg_assign(bound->given, bound->array, error));
    }
    return KG_OK;
}

static kg_status apply(kg_bound_launch *b, const kg_launch *launch, const kg_operand *operands,
                       size_t count, kg_error **error)
{
    if (launch->has_shape)
        KG_TRY(kg_launch_set_shape(b->launch, launch->grid, launch->block, launch->shared_bytes,
                                   error));
    KG_TRY(kg_before_launch(b->context, launch->kernel, error));
    KG_TRY(take_operands(b, operands, count, error));
    KG_TRY(check_arrays(b, operands, count, error));
    double *numbers = b->directions ? calloc(b->directions, (count + 1) * sizeof *numbers) : NULL;
    kg_status status =
        numbers || !b->directions ? bind_and_run(b, numbers, error) : kg_fail_memory(error);
    free(numbers);
    return status;
}

kg_status kg_launch_apply(const kg_launch *launch, kg_context *context, const kg_operand *operands,
                          size_t count, kg_error **error)
{
    kg_launch *copy;
    KG_TRY(kg_need(launch, "launch", error));
    KG_TRY(kg_before_reading_all(context, operands, count, error));
    KG_TRY(copy_launch(launch, context, &copy, error));
    kg_launch_setting own = kg_enter_context(copy, context);
    kg_bound_launch b = {.context = context, .launch = copy};
    b.arrays = calloc(count + 1, sizeof *b.arrays + sizeof *b.tangents);
    b.tangents = b.arrays ? (kg_tangent *)(b.arrays + count) : NULL;
    kg_status status = b.arrays ? apply(&b, launch, operands, count, error) : kg_fail_memory(error);
    for (size_t i = 0; i < b.count; i++)
        kg_array_destroy(b.arrays[i].array);
    free(b.arrays);
    kg_leave_context(b.launch, &own);
    kg_launch_destroy(b.launch);
    return status;
}
