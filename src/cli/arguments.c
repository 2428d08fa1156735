/* A value is a number for a scalar. For a buffer it is a .npy file, `null`, or `@NAME` for the very
 * memory of another argument.
 */
#include "arguments.h"

#include "accessors.h"
#include "made_up.h"
#include "npy.h"
#include "structs.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *how_to_give(const kg_parameter *parameter)
{
    if (parameter->is_shared)
        return cli_format("%s=shared:BYTES", parameter->name);
    return cli_format("%s=%s", parameter->name, parameter->is_buffer ? "FILE.npy" : "NUMBER");
}

static void check_none_missing(const cli_session *session)
{
    const char *missing = "";
    size_t count = 0;
    for (size_t i = 0; i < kg_kernel_parameter_count(session->kernel); i++) {
        const kg_parameter *parameter = kg_kernel_parameter(session->kernel, i);
        if (!parameter->is_optional && !cli_session_argument(session, parameter) &&
            !cli_is_shape_of_buffer(session->kernel, parameter)) {
            missing = cli_format("%s %s", missing, how_to_give(parameter));
            count++;
        }
    }
    if (count > 0)
        cli_fail("the kernel %s is missing %s; add%s", kg_kernel_name(session->kernel),
                 count == 1 ? "an argument" : cli_format("%zu arguments", count), missing);
}

void cli_arguments_match(cli_session *session)
{
    const cli_pairs *words = &session->options->arguments;
    session->arguments = cli_keep(words->count, sizeof *session->arguments);
    session->argument_count = words->count;
    for (size_t i = 0; i < words->count; i++) {
        session->arguments[i].parameter = cli_session_parameter(session, words->items[i].name);
        session->arguments[i].text = words->items[i].value;
    }
    check_none_missing(session);
}

/* ---- Scalars ---- */

static bool read_float(const char *text, double *value)
{
    char *end;
    errno = 0;
    *value = strtod(text, &end);
    return end != text && !*end && !(errno == ERANGE && isinf(*value));
}

double cli_parse_float(const char *text, const char *label)
{
    double value;
    if (!read_float(text, &value))
        cli_fail("%s is `%s`, which is not a number that a double holds; write one such as 2 or "
                 "-0.5",
                 label, text);
    return value;
}

bool cli_read_integer(const char *text, cli_integer *value)
{
    errno = 0;
    *value = (cli_integer){*text == 't', *text == '-'};
    if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0)
        return true;
    const char *digits = text + (value->is_negative || *text == '+');
    int base = digits[0] == '0' && tolower((unsigned char)digits[1]) == 'x' ? 16 : 10;
    char *end;
    value->bits =
        value->is_negative ? (uint64_t)strtoll(text, &end, base) : strtoull(text, &end, base);
    value->is_negative &= value->bits != 0;
    return isdigit((unsigned char)*digits) && !*end;
}

cli_integer cli_parse_integer(const char *text, const char *label)
{
    cli_integer value;
    if (!cli_read_integer(text, &value))
        cli_fail("%s is `%s`, but the kernel takes an integer; write one such as 2", label, text);
    if (errno)
        cli_fail("%s is %s, which does not fit in 64 bits; give a smaller number", label, text);
    return value;
}

static kg_status set_integer(cli_session *session, const char *name, const char *text)
{
    cli_integer value = cli_parse_integer(text, cli_format("the argument `%s`", name));
    return value.is_negative
               ? kg_launch_set_int(session->launch, name, (int64_t)value.bits, &session->error)
               : kg_launch_set_uint(session->launch, name, value.bits, &session->error);
}

static kg_status set_float(cli_session *session, const char *name, const char *text)
{
    double value = cli_parse_float(text, cli_format("the argument `%s`", name));
    return kg_launch_set_float(session->launch, name, value, &session->error);
}

uint32_t cli_parse_shared(const kg_parameter *parameter, const char *text)
{
    static const char prefix[] = "shared:";
    const char *digits = strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : "";
    char *end;
    unsigned long long bytes = strtoull(digits, &end, 10);
    if (!isdigit((unsigned char)*digits) || *end || bytes > UINT32_MAX)
        cli_fail("the argument `%s` is `%s`, but it points to shared memory; write %s",
                 parameter->name, text, how_to_give(parameter));
    return (uint32_t)bytes;
}

static kg_status set_scalar(cli_session *session, const kg_parameter *parameter, const char *text)
{
    if (parameter->is_shared)
        return kg_launch_set_uint(session->launch, parameter->name,
                                  cli_parse_shared(parameter, text), &session->error);
    return kg_dtype_is_float(parameter->dtype) ? set_float(session, parameter->name, text)
                                               : set_integer(session, parameter->name, text);
}

static void bind_scalar(cli_session *session, const cli_argument *argument)
{
    const kg_parameter *parameter = argument->parameter;
    argument->value->layout.bytes = kg_dtype_size(parameter->dtype);
    cli_check(set_scalar(session, parameter, argument->text), &session->error);
}

/* ---- Buffers ---- */

static void load_buffer(cli_session *session, const cli_argument *argument)
{
    const char *name = argument->parameter->name;
    bool is_made_up = session->options->command == CLI_CHECK && cli_is_shape(argument->text);
    double number;
    if (!is_made_up && read_float(argument->text, &number))
        cli_fail("the argument `%s` is a buffer, not a number; write %s=FILE.npy, or %s=null", name,
                 name, name);
    const char *label = cli_format("the argument `%s` (%s)", name, argument->text);
    cli_array array =
        is_made_up ? cli_make_up(session, argument) : cli_npy_read(argument->text, label);
    if (!argument->parameter->takes_any_type)
        cli_array_convert(&array, argument->parameter->dtype, session->options->casts, label);
    cli_check_structs(&array.layout, argument->parameter, label);
    argument->value->layout = array.layout;
    argument->value->memory = cli_session_upload(session, &array);
}

static void set_buffer(cli_session *session, const cli_argument *argument)
{
    const kg_parameter *parameter = argument->parameter;
    cli_value *value = argument->value;
    kg_dtype dtype =
        parameter->takes_any_type || value->memory ? value->layout.dtype : parameter->dtype;
    value->is_written |= parameter->is_written && value->memory;
    cli_check(kg_launch_set_buffer(session->launch, parameter->name, value->memory, dtype,
                                   cli_layout_count(&value->layout), &session->error),
              &session->error);
}

static bool is_alias(const cli_argument *argument)
{
    return argument->parameter->is_buffer && argument->text[0] == '@';
}

/* Follows a chain such as z=@y y=@x to its end. */
static const cli_argument *find_original(cli_session *session, const cli_argument *alias)
{
    const cli_argument *at = alias;
    for (size_t steps = 0; steps < session->argument_count; steps++) {
        const char *name = at->text + 1;
        const cli_argument *next =
            cli_session_argument(session, cli_session_parameter(session, name));
        if (!next || !next->parameter->is_buffer)
            cli_fail("%s=@%s does not name a buffer that is given; name one that is",
                     at->parameter->name, name);
        if (!is_alias(next))
            return next;
        at = next;
    }
    cli_fail("%s=%s leads round in a circle; give one of those buffers a .npy file",
             alias->parameter->name, alias->text);
}

static void bind_alias(cli_session *session, cli_argument *alias)
{
    const kg_parameter *parameter = alias->parameter;
    alias->value = find_original(session, alias)->value;
    const cli_layout *layout = &alias->value->layout;
    if (alias->value->memory && !parameter->takes_any_type && parameter->dtype != layout->dtype)
        cli_fail("%s=%s names a buffer of %s, but `%s` takes %s; give it a file of its own",
                 parameter->name, alias->text, cli_layout_type(layout), parameter->name,
                 cli_layout_type(&(cli_layout){.dtype = parameter->dtype}));
    cli_check_structs(layout, parameter, cli_format("%s=%s", parameter->name, alias->text));
    set_buffer(session, alias);
}

static void bind_original(cli_session *session, cli_argument *argument)
{
    const kg_parameter *parameter = argument->parameter;
    argument->value = cli_keep(1, sizeof *argument->value);
    argument->value->layout.dtype = parameter->dtype;
    if (!parameter->is_buffer) {
        bind_scalar(session, argument);
        return;
    }
    if (strcmp(argument->text, "null") != 0)
        load_buffer(session, argument);
    set_buffer(session, argument);
}

static void set_offset(cli_session *session, const cli_pair *offset)
{
    char *end;
    unsigned long long elements = strtoull(offset->value, &end, 10);
    if (!isdigit((unsigned char)offset->value[0]) || *end)
        cli_fail("the offset `%s` is not a count of elements; write --offset %s=1", offset->value,
                 offset->name);
    cli_check(kg_launch_set_offset(session->launch, offset->name, elements, &session->error),
              &session->error);
}

void cli_arguments_bind(cli_session *session)
{
    for (size_t i = 0; i < session->argument_count; i++)
        if (!is_alias(&session->arguments[i]))
            bind_original(session, &session->arguments[i]);
    for (size_t i = 0; i < session->argument_count; i++)
        if (is_alias(&session->arguments[i]))
            bind_alias(session, &session->arguments[i]);
    for (size_t i = 0; i < session->argument_count; i++)
        if (session->arguments[i].parameter->is_buffer)
            cli_bind_shape(session, &session->arguments[i]);
    for (size_t i = 0; i < session->options->offsets.count; i++)
        set_offset(session, &session->options->offsets.items[i]);
}

const cli_argument *cli_arguments_find(cli_session *session, const char *name, const char *flag)
{
    const kg_parameter *parameter = cli_session_parameter(session, name);
    const cli_argument *argument = cli_session_argument(session, parameter);
    if (!argument || (parameter->is_buffer && !argument->value->memory))
        cli_fail("%s names `%s`, which is %s; give it as %s", flag, name,
                 argument ? "null" : "not given", how_to_give(parameter));
    return argument;
}
