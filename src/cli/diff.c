/* `diff`: prints a derivative as a source file. Its arguments are examples, and may be left out. */
#include "arguments.h"
#include "commands.h"
#include "eval.h"
#include "npy.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A uint64 goes as its bits, so the library cannot see what does not fit. */
static int64_t parse_integer(const kg_parameter *parameter, const char *text)
{
    const char *label = cli_format("the example `%s`", parameter->name);
    cli_integer value = cli_parse_integer(text, label);
    bool is_uint64 = !parameter->is_buffer && parameter->dtype == KG_DTYPE_UINT64;
    if (is_uint64 ? value.is_negative : !value.is_negative && value.bits > INT64_MAX)
        cli_fail("%s is %s, which does not fit %s; give a number that does", label, text,
                 parameter->is_buffer ? "a length" : kg_dtype_name(parameter->dtype));
    return (int64_t)value.bits;
}

static cli_layout measure_array(kg_example *example, const kg_parameter *parameter,
                                const char *path)
{
    cli_array array =
        cli_npy_read(path, cli_format("the example `%s` (%s)", parameter->name, path));
    free(array.data);
    bool counts_bytes = parameter->dtype == KG_DTYPE_UNKNOWN && !parameter->takes_any_type;
    example->dtype = array.layout.dtype;
    example->value = (int64_t)(counts_bytes ? array.layout.bytes : cli_layout_count(&array.layout));
    return array.layout;
}

/* Sets `layout` if the word names an array. */
static kg_example read_example(cli_session *session, const cli_pair *word, cli_layout *layout)
{
    const kg_parameter *parameter = cli_session_parameter(session, word->name);
    kg_example example = {.name = word->name};
    if (parameter->is_shared)
        example.value = cli_parse_shared(parameter, word->value);
    else if (!parameter->is_buffer && kg_dtype_is_float(parameter->dtype))
        cli_parse_float(word->value, cli_format("the example `%s`", word->name));
    else if (!parameter->is_buffer || cli_read_integer(word->value, &(cli_integer){0}))
        example.value = parse_integer(parameter, word->value);
    else if (word->value[0] == '@')
        example.same_as = word->value + 1;
    else if (strcmp(word->value, "null") == 0)
        example.is_null = true;
    else
        *layout = measure_array(&example, parameter, word->value);
    return example;
}

/* An accessor's array gives its sizes too. They come first, so that the user's own words win. */
static kg_example *read_examples(cli_session *session, size_t *count)
{
    const cli_pairs *words = &session->options->arguments;
    size_t room = kg_kernel_parameter_count(session->kernel);
    kg_example *all = cli_keep(room + words->count, sizeof *all), *first = all + room;
    for (size_t i = 0; i < words->count; i++) {
        cli_layout layout = {0};
        all[room + i] = read_example(session, &words->items[i], &layout);
        for (size_t axis = 0; axis < layout.rank && first > all; axis++) {
            const char *name = cli_format("%s.sizes[%zu]", words->items[i].name, axis);
            const kg_parameter *size;
            if (kg_kernel_find_parameter(session->kernel, name, &size, NULL) == KG_OK)
                *--first = (kg_example){.name = name, .value = (int64_t)layout.shape[axis]};
        }
    }
    *count = (size_t)(all + room - first) + words->count;
    return first;
}

static void write_source(const char *path, const char *source)
{
    if (strcmp(path, "-") == 0) {
        fputs(source, stdout);
        return;
    }
    FILE *file = fopen(path, "we");
    bool is_written = file && fputs(source, file) >= 0;
    if ((!file || fclose(file) == 0) && is_written)
        return;
    int failure = errno;
    struct stat facts;
    if (file && lstat(path, &facts) == 0 && S_ISREG(facts.st_mode))
        remove(path); /* half a file would look like a whole one to make */
    cli_fail("cannot write %s: %s; name another file with -o", path, strerror(failure));
}

static bool is_same_file(const char *x, const char *y)
{
    struct stat first, second;
    return stat(x, &first) == 0 && stat(y, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* NULL where the extension names none. */
static const char *target_of(const char *path)
{
    const char *dot = strrchr(path, '.'), *extension = dot ? dot + 1 : "";
    if (strcmp(extension, "metal") == 0 || strcmp(extension, "c") == 0)
        return extension;
    return strcmp(extension, "cl") == 0 ? "opencl" : NULL;
}

void cli_diff(const cli_options *options)
{
    cli_options chosen = *options;
    options = &chosen;
    if (!chosen.target)
        chosen.target = target_of(chosen.out);
    struct stat facts;
    if (strchr(options->file, '=') && stat(options->file, &facts) != 0) {
        write_source(options->out, cli_print_formula(options));
        return;
    }
    if (is_same_file(options->file, options->out))
        cli_fail_usage("-o names the kernel's own source; name a new file");
    cli_session session;
    cli_session_open(&session, options);
    kg_error **error = &session.error;
    cli_check(kg_kernel_load(options->file, options->kernel, options->source_options,
                             &session.kernel, error),
              error);
    size_t example_count;
    const kg_example *examples = read_examples(&session, &example_count);
    kg_diff diff = {.target = options->target,
                    .is_forward = options->is_forward,
                    .of = cli_pairs_words(&options->of),
                    .wrt = cli_pairs_words(&options->wrt),
                    .shared_bytes = options->shared_bytes,
                    .examples = examples,
                    .example_count = example_count,
                    .options = cli_pairs_words(&options->launch_options)};
    memcpy(diff.block, options->block, sizeof diff.block);
    memcpy(diff.grid, options->grid, sizeof diff.grid);

    char *source;
    cli_check(kg_kernel_diff(session.kernel, &diff, &source, error), error);
    const char *text = cli_format("%s", source);
    kg_string_destroy(source);
    write_source(options->out, text);
    cli_session_close(&session);
}
