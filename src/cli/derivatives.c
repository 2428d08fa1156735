/* Seeds, gradients and tangents belong to a buffer, not to one of its names. So whichever name the
 * user picks, a seed is passed once, and a gradient or a tangent under every name.
 */
#include "derivatives.h"

#include "arguments.h"
#include "npy.h"
#include "structs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Names with device memory, as the library takes them. */
typedef struct named_list {
    const char **names;
    void **memory;
    size_t count;
} named_list;

static named_list make_list(const cli_session *session)
{
    return (named_list){
        .names = (const char **)cli_keep(session->argument_count, sizeof(char *)),
        .memory = (void **)cli_keep(session->argument_count, sizeof(void *)),
    };
}

static void append(named_list *list, const cli_argument *argument, void *memory)
{
    list->names[list->count] = argument->parameter->name;
    list->memory[list->count++] = memory;
}

static const cli_argument *find_differentiable(cli_session *session, const char *name,
                                               const char *flag)
{
    const cli_argument *argument = cli_arguments_find(session, name, flag);
    const cli_layout *layout = &argument->value->layout;
    if (layout->dtype != KG_DTYPE_UNKNOWN && !kg_dtype_is_float(layout->dtype))
        cli_fail("%s names `%s`, which holds %s and so has no derivative; name a floating-point "
                 "argument",
                 flag, name, cli_layout_type(layout));
    return argument;
}

static size_t long_axes(const cli_layout *layout, size_t *sizes)
{
    size_t count = 0;
    for (size_t axis = 0; axis < layout->rank; axis++)
        if (layout->shape[axis] != 1)
            sizes[count++] = layout->shape[axis];
    return count;
}

/* A flat array may stand for any shape. Two other shapes of one size are likely a transposition. */
static bool shapes_agree(const cli_layout *a, const cli_layout *b)
{
    size_t a_sizes[CLI_MOST_AXES], b_sizes[CLI_MOST_AXES];
    size_t a_rank = long_axes(a, a_sizes), b_rank = long_axes(b, b_sizes);
    return a->bytes == b->bytes &&
           (a_rank <= 1 || b_rank <= 1 ||
            (a_rank == b_rank && memcmp(a_sizes, b_sizes, a_rank * sizeof *a_sizes) == 0));
}

static bool device_holds(cli_session *session, const void *memory, const cli_array *array)
{
    size_t bytes = array->layout.bytes;
    void *held = cli_allocate(bytes, 1);
    cli_check(kg_device_read(session->device, held, memory, bytes, NULL, &session->error),
              &session->error);
    bool is_same = memcmp(held, array->data, bytes) == 0;
    free(held);
    return is_same;
}

/* Puts a seed or a tangent (`what`) at `*memory`, unless another name has put the same there. */
static void load_direction(cli_session *session, const cli_pair *given, const char *what,
                           const cli_argument *argument, void **memory)
{
    const cli_layout *buffer = &argument->value->layout;
    const char *label = cli_format("the %s of `%s` (%s)", what, given->name, given->value);
    cli_array array = cli_npy_read(given->value, label);
    cli_array_convert(&array, buffer->dtype, session->options->casts, label);
    cli_check_structs(&array.layout, argument->parameter, label);
    if (!shapes_agree(&array.layout, buffer))
        cli_fail("%s has shape %s, but `%s` has shape %s; give it the buffer's shape", label,
                 cli_layout_shape(&array.layout), given->name, cli_layout_shape(buffer));
    if (!*memory)
        *memory = cli_session_upload(session, &array);
    else if (!device_holds(session, *memory, &array))
        cli_fail("%s differs from the one given under another name of the same buffer; give one %s",
                 label, what);
    free(array.data);
}

static bool is_differentiable_output(const cli_argument *argument)
{
    bool holds_floats = kg_dtype_is_float(argument->value->layout.dtype);
    for (size_t i = 0; i < argument->parameter->member_count; i++)
        holds_floats |= kg_dtype_is_float(argument->parameter->members[i].dtype);
    return argument->value->is_written && holds_floats;
}

/* ---- grad ---- */

static void check_seed_not_forgotten(const cli_session *session)
{
    for (size_t i = 0; i < session->argument_count && session->options->seeds.count == 0; i++)
        if (is_differentiable_output(&session->arguments[i]))
            cli_fail_usage("grad needs the gradient of the loss by an output; add, for example, "
                           "--seed %s=FILE.npy",
                           session->arguments[i].parameter->name);
}

static named_list load_seeds(cli_session *session)
{
    check_seed_not_forgotten(session);
    named_list seeds = make_list(session);
    for (size_t i = 0; i < session->options->seeds.count; i++) {
        const cli_pair *given = &session->options->seeds.items[i];
        const cli_argument *argument = find_differentiable(session, given->name, "--seed");
        cli_value *value = argument->value;
        if (!argument->parameter->is_buffer)
            cli_fail("--seed names `%s`, which is a scalar and so not an output; name a buffer",
                     given->name);
        if (!value->is_written)
            fprintf(stderr,
                    "warning: --seed names `%s`, which the kernel never writes, so the seed "
                    "reaches that buffer's own gradient alone; seed an output\n",
                    given->name);
        bool is_first = !value->seed;
        load_direction(session, given, "seed", argument, &value->seed);
        if (is_first)
            append(&seeds, argument, value->seed);
    }
    return seeds;
}

static named_list plan_gradients(cli_session *session, cli_result **results)
{
    for (size_t i = 0; i < session->options->wrt.count; i++) {
        const char *name = session->options->wrt.items[i].name;
        const cli_argument *argument = find_differentiable(session, name, "--wrt");
        cli_value *value = argument->value;
        if (!value->gradient)
            value->gradient = cli_session_allocate(session, value->layout.bytes);
        cli_results_add(results, session, argument->parameter->name, ".grad",
                        &argument->value->layout, value->gradient);
    }
    named_list gradients = make_list(session);
    for (size_t i = 0; i < session->argument_count; i++)
        if (session->arguments[i].value->gradient)
            append(&gradients, &session->arguments[i], session->arguments[i].value->gradient);
    return gradients;
}

static kg_status print_explanation(kg_record *record, kg_error **error)
{
    const char *text;
    kg_status status = kg_record_explain(record, &text, error);
    if (status == KG_OK)
        fputs(text, stdout);
    return status;
}

void cli_run_grad(cli_session *session, cli_result **results)
{
    named_list seeds = load_seeds(session), gradients = plan_gradients(session, results);
    kg_error **error = &session->error;
    kg_record *record;
    cli_check(kg_launch_record(session->launch, seeds.names, seeds.count, gradients.names,
                               gradients.count, &record, error),
              error);
    kg_status status = kg_record_backward(record, (const void *const *)seeds.memory,
                                          gradients.memory, NULL, error);
    if (status == KG_OK)
        status = kg_device_wait(session->device, NULL, error);
    if (status == KG_OK && session->options->explains)
        status = print_explanation(record, error);
    kg_record_destroy(record);
    cli_check(status, error);
}

/* ---- jvp ---- */

static void load_tangents(cli_session *session)
{
    for (size_t i = 0; i < session->options->tangents.count; i++) {
        const cli_pair *given = &session->options->tangents.items[i];
        const cli_argument *argument = find_differentiable(session, given->name, "--tangent");
        cli_value *value = argument->value;
        if (argument->parameter->is_buffer)
            load_direction(session, given, "tangent", argument, &value->tangent);
    }
}

/* Returns false if the argument has no tangent, before or after. */
static bool plan_tangent(cli_session *session, const cli_argument *argument, cli_result **results,
                         kg_tangent *out)
{
    const char *name = argument->parameter->name;
    cli_value *value = argument->value;
    if (is_differentiable_output(argument)) {
        if (!value->final_tangent)
            value->final_tangent = value->tangent
                                       ? value->tangent
                                       : cli_session_allocate(session, value->layout.bytes);
        cli_results_add(results, session, argument->parameter->name, ".tangent",
                        &argument->value->layout, value->final_tangent);
    }
    *out = (kg_tangent){.name = name, .initial = value->tangent, .final = value->final_tangent};
    const cli_pair *given = cli_pairs_find(&session->options->tangents, name);
    if (given && !argument->parameter->is_buffer)
        out->scalar = cli_parse_float(given->value, cli_format("the tangent of `%s`", name));
    return given || out->initial || out->final;
}

void cli_run_jvp(cli_session *session, cli_result **results)
{
    load_tangents(session);
    kg_tangent *tangents = cli_keep(session->argument_count, sizeof *tangents);
    size_t count = 0;
    for (size_t i = 0; i < session->argument_count; i++)
        count += plan_tangent(session, &session->arguments[i], results, &tangents[count]);
    cli_check(kg_launch_jvp(session->launch, tangents, count, &session->error), &session->error);
}
