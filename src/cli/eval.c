/* `eval`, and `diff` of a formula. A value is a number if it reads as one, and else a file. */
#include "eval.h"

#include "arguments.h"
#include "results.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARRAYS = 256 };

typedef struct evaluation {
    cli_session session;
    const cli_options *options;
    kg_formula *formula;
    kg_context *context;
    kg_tape *tape;
    kg_operand *operands; /* by argument */
    kg_array **outputs;
    size_t output_count;
    kg_array *arrays[MOST_ARRAYS]; /* all that must be destroyed */
    size_t array_count;
    cli_result *files;
} evaluation;

static void close_evaluation(void *data)
{
    evaluation *e = data;
    kg_tape_destroy(e->tape);
    while (e->array_count)
        kg_array_destroy(e->arrays[--e->array_count]);
    kg_context_destroy(e->context);
    kg_formula_destroy(e->formula);
    cli_session_close(&e->session);
}

static void check(evaluation *e, kg_status status)
{
    cli_check(status, &e->session.error);
}

static kg_array *own(evaluation *e, kg_array *array)
{
    if (e->array_count == MOST_ARRAYS)
        cli_fail_usage("more than %d arrays are named; split the formula", MOST_ARRAYS);
    return e->arrays[e->array_count++] = array;
}

static void open_evaluation(evaluation *e, const cli_options *options, const char *device)
{
    kg_error **error = &e->session.error;
    e->options = options;
    cli_session_open(&e->session, options);
    cli_on_failure(close_evaluation, e);
    check(e, kg_formula_parse(options->file, &e->formula, error));
    if (options->functions)
        check(e,
              kg_formula_use_file(e->formula, options->functions, options->source_options, error));
    cli_check_usage(kg_device_open(device, &e->session.device, error), error);
    check(e, kg_context_create(e->session.device, &e->context, error));
    while (kg_formula_result(e->formula, e->output_count))
        e->output_count++;
}

/* ---- Operands ---- */

static bool is_number(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return !*end;
}

static kg_array *convert(evaluation *e, kg_array *array, kg_dtype dtype)
{
    kg_array *copy;
    check(e, kg_array_copy(array, dtype, &copy, &e->session.error));
    return own(e, copy);
}

/* A number becomes an array of `dtype` with no axes. */
static kg_array *read_array(evaluation *e, const char *text, kg_dtype dtype)
{
    kg_error **error = &e->session.error;
    kg_array *array;
    double number;
    if (!is_number(text, &number)) {
        check(e, kg_array_load(e->context, text, &array, error));
        return own(e, array);
    }
    float narrow = (float)number;
    bool is_wide = dtype == KG_DTYPE_FLOAT64;
    check(e, kg_array_create(e->context, is_wide ? dtype : KG_DTYPE_FLOAT32, 0, NULL,
                             is_wide ? (void *)&number : &narrow, &array, error));
    return own(e, array);
}

static kg_array *find_original(const evaluation *e, const cli_pair *alias)
{
    const cli_pairs *words = &e->options->arguments;
    const cli_pair *original = cli_pairs_find(words, alias->value + 1);
    if (!original || original->value[0] == '@' || !e->operands[original - words->items].array)
        cli_fail("`%s=%s` names no array; name an argument that is given as a file", alias->name,
                 alias->value);
    return e->operands[original - words->items].array;
}

/* The types of the arrays that are given as files, a bit for each. */
typedef unsigned dtype_set;
static const dtype_set floats = ~0U << KG_DTYPE_FLOAT16;

/* A formula takes a number as a double, and a whole one for an integer. Where that would round an
 * integer, or make one of `2.0`, the number goes as an array with no axes. Else this gives NULL. */
static kg_array *keep_type(evaluation *e, const char *text, double number, dtype_set dtypes)
{
    cli_integer value;
    if (!(dtypes & ~floats))
        return NULL;
    if (!cli_read_integer(text, &value) || errno) {
        bool needs_array = !(dtypes & floats) && number == floor(number);
        return needs_array ? read_array(e, text, KG_DTYPE_FLOAT32) : NULL;
    }
    if (number < 0x1p63 && (int64_t)number == (int64_t)value.bits)
        return NULL;
    bool is_unsigned =
        !value.is_negative && (value.bits > INT64_MAX || dtypes & 1 << KG_DTYPE_UINT64);
    kg_array *array;
    check(e, kg_array_create(e->context, is_unsigned ? KG_DTYPE_UINT64 : KG_DTYPE_INT64, 0, NULL,
                             &value.bits, &array, &e->session.error));
    return own(e, array);
}

/* A number that has a derivative is an array, as wide as the widest of the others. */
static kg_array *read_number(evaluation *e, const cli_pair *word, double number, dtype_set dtypes)
{
    if (!cli_pairs_find(&e->options->wrt, word->name) &&
        !cli_pairs_find(&e->options->tangents, word->name))
        return keep_type(e, word->value, number, dtypes);
    return read_array(e, word->value,
                      dtypes & 1 << KG_DTYPE_FLOAT64 ? KG_DTYPE_FLOAT64 : KG_DTYPE_FLOAT32);
}

static void read_operands(evaluation *e)
{
    const cli_pairs *words = &e->options->arguments;
    dtype_set dtypes = 0;
    e->operands = cli_keep(words->count, sizeof *e->operands);
    for (size_t i = 0; i < words->count; i++) {
        kg_operand *operand = &e->operands[i];
        operand->name = words->items[i].name;
        if (is_number(words->items[i].value, &operand->number) || words->items[i].value[0] == '@')
            continue;
        operand->array = read_array(e, words->items[i].value, KG_DTYPE_UNKNOWN);
        dtypes |= 1U << kg_array_layout(operand->array)->dtype;
    }
    for (size_t i = 0; i < words->count; i++)
        if (!e->operands[i].array && words->items[i].value[0] != '@')
            e->operands[i].array = read_number(e, &words->items[i], e->operands[i].number, dtypes);
    for (size_t i = 0; i < words->count; i++)
        if (words->items[i].value[0] == '@')
            e->operands[i].array = find_original(e, &words->items[i]);
}

static kg_array *find_floats(const evaluation *e, const char *name)
{
    const cli_pair *word = cli_pairs_find(&e->options->arguments, name);
    if (!word)
        cli_fail("`%s` is no argument, so it has no derivative; name one of the formula's", name);
    kg_array *array = e->operands[word - e->options->arguments.items].array;
    kg_dtype dtype = kg_array_layout(array)->dtype;
    if (!kg_dtype_is_float(dtype))
        cli_fail("`%s` holds %s, which has no derivative; name a floating-point argument", name,
                 kg_dtype_name(dtype));
    return array;
}

static cli_layout *describe(const kg_layout *like)
{
    cli_layout *layout = cli_keep(1, sizeof *layout);
    *layout = (cli_layout){like->dtype, .rank = like->rank, kg_dtype_size(like->dtype)};
    for (size_t axis = 0; axis < like->rank; axis++)
        layout->bytes *= layout->shape[axis] = (size_t)like->shape[axis];
    return layout;
}

static const char *spell_shape(const kg_layout *layout)
{
    return cli_layout_shape(describe(layout));
}

/* A seed or a tangent, which must be like the array that it belongs to. */
static kg_array *read_derivative(evaluation *e, const char *what, const cli_pair *word,
                                 kg_array *of)
{
    const kg_layout *wanted = kg_array_layout(of);
    kg_array *array = read_array(e, word->value, wanted->dtype);
    const kg_layout *given = kg_array_layout(array);
    double number;
    if (strcmp(spell_shape(given), spell_shape(wanted)) != 0)
        cli_fail("the %s of `%s` has the shape %s, but `%s` has %s; make them agree", what,
                 word->name, spell_shape(given), word->name, spell_shape(wanted));
    if (given->dtype != wanted->dtype && !is_number(word->value, &number))
        cli_fail("the %s of `%s` holds %s, but `%s` holds %s; save it as that", what, word->name,
                 kg_dtype_name(given->dtype), word->name, kg_dtype_name(wanted->dtype));
    return given->dtype == wanted->dtype ? array : convert(e, array, wanted->dtype);
}

static void set_tangent(evaluation *e, const cli_pair *word)
{
    kg_array *array = find_floats(e, word->name), *planes;
    const kg_layout *layout = kg_array_layout(array);
    int64_t shape[KG_MAX_RANK + 1] = {1};
    memcpy(shape + 1, layout->shape, layout->rank * sizeof *shape);
    check(e, kg_array_broadcast(read_derivative(e, "tangent", word, array), layout->rank + 1, shape,
                                &planes, &e->session.error));
    check(e, kg_array_set_tangents(array, own(e, planes), &e->session.error));
}

/* ---- Results ---- */

/* `array` is row-major, and has the shape of `like`, perhaps after an axis of one. */
static void add_file(evaluation *e, const char *name, const char *suffix, kg_array *array,
                     const kg_layout *like)
{
    cli_results_add(&e->files, &e->session, name, suffix, describe(like),
                    kg_array_device_pointer(array));
}

static void add_files(evaluation *e, const char *name, const char *suffix, kg_array *array)
{
    const kg_layout *layout = kg_array_layout(array);
    add_file(e, name, suffix, array, layout);
    if (!e->options->tangents.count || !kg_dtype_is_float(layout->dtype))
        return;
    kg_array *planes;
    check(e, kg_array_tangents(array, &planes, &e->session.error));
    if (!planes)
        check(e, kg_array_create(e->context, layout->dtype, layout->rank, layout->shape, NULL,
                                 &planes, &e->session.error));
    add_file(e, name, cli_format("%s.tangent", suffix), own(e, planes), layout);
}

static kg_array *find_output(const evaluation *e, const char *name)
{
    for (size_t i = 0; i < e->output_count; i++)
        if (strcmp(kg_formula_result(e->formula, i), name) == 0)
            return e->outputs[i];
    cli_fail("the formula has no result called `%s`; give the seed to `%s`", name,
             kg_formula_result(e->formula, 0));
}

static void pull_back(evaluation *e)
{
    const cli_options *options = e->options;
    kg_error **error = &e->session.error;
    size_t count = options->seeds.count;
    kg_array **ends = (kg_array **)cli_keep(2 * count + 2, sizeof *ends),
             **seeds = ends + count + 1;
    for (size_t i = 0; i < count; i++) {
        ends[i] = find_output(e, options->seeds.items[i].name);
        seeds[i] = read_derivative(e, "seed", &options->seeds.items[i], ends[i]);
    }
    if (count == 0 && (e->output_count > 1 || kg_array_layout(e->outputs[0])->rank > 0))
        cli_fail_usage(
            "--wrt needs a seed, unless the result is one number; add --seed %s=FILE.npy",
            kg_formula_result(e->formula, 0));
    check(e, kg_tape_backward(e->tape, count ? ends : e->outputs, seeds, count ? count : 1, error));
    for (size_t i = 0; i < options->wrt.count; i++) {
        const char *name = options->wrt.items[i].name;
        kg_array *gradient;
        check(e, kg_tape_gradient(e->tape, find_floats(e, name), &gradient, error));
        add_files(e, name, ".grad", own(e, gradient));
    }
}

void cli_eval(const cli_options *options)
{
    evaluation *e = cli_keep(1, sizeof *e);
    kg_error **error = &e->session.error;
    if (options->seeds.count && !options->wrt.count)
        cli_fail_usage("--seed needs --wrt; name the arguments whose gradients are wanted");
    open_evaluation(e, options, options->device);
    for (size_t i = 0; i < options->launch_options.count; i++) {
        const cli_pair *option = &options->launch_options.items[i];
        cli_check_usage(kg_context_set_option(e->context, option->name, option->value, error),
                        error);
    }
    read_operands(e);
    for (size_t i = 0; i < options->tangents.count; i++)
        set_tangent(e, &options->tangents.items[i]);
    if (options->wrt.count)
        check(e, kg_tape_create(e->context, &e->tape, error));
    for (size_t i = 0; i < options->wrt.count; i++)
        check(e, kg_tape_watch(e->tape, find_floats(e, options->wrt.items[i].name), error));

    e->outputs = (kg_array **)cli_keep(e->output_count, sizeof *e->outputs);
    check(e, kg_formula_eval(e->formula, e->context, e->operands, options->arguments.count,
                             e->outputs, error));
    for (size_t i = 0; i < e->output_count; i++)
        own(e, e->outputs[i]);
    if (e->tape)
        pull_back(e);
    for (size_t i = 0; i < e->output_count; i++)
        add_files(e, kg_formula_result(e->formula, i), "", e->outputs[i]);
    check(e, kg_device_wait(e->session.device, NULL, error));
    cli_results_write(e->files, &e->session);
    close_evaluation(e);
}

const char *cli_print_formula(const cli_options *options)
{
    evaluation *e = cli_keep(1, sizeof *e);
    open_evaluation(e, options, "cpu");
    read_operands(e);
    kg_diff diff = {.target = options->target,
                    .is_forward = options->is_forward,
                    .of = cli_pairs_words(&options->of),
                    .wrt = cli_pairs_words(&options->wrt)};
    char *source;
    check(e, kg_formula_diff(e->formula, e->operands, options->arguments.count, &diff, &source,
                             &e->session.error));
    const char *text = cli_format("%s", source);
    kg_string_destroy(source);
    close_evaluation(e);
    return text;
}
