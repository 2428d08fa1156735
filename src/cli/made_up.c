/* Reads a shape with its range and type, and has the library make up the numbers. */
#include "made_up.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

bool cli_is_shape(const char *text)
{
    size_t length = strspn(text, "0123456789x");
    return isdigit((unsigned char)*text) && (!text[length] || text[length] == ':');
}

static _Noreturn void refuse(const cli_argument *argument)
{
    cli_fail_usage("%s=%s is no shape to make up; write one such as 100, 8x64, 8x64:-1..1 or "
                   "100:float16",
                   argument->parameter->name, argument->text);
}

static void read_axes(const cli_argument *argument, char *axes, cli_layout *layout)
{
    for (char *axis; (axis = strsep(&axes, "x"));) {
        if (!*axis || layout->rank == CLI_MOST_AXES)
            refuse(argument);
        layout->shape[layout->rank++] = strtoull(axis, NULL, 10);
    }
}

static bool read_range(char *text, double range[2])
{
    char *dots = strstr(text, ".."), *low_end, *high_end;
    if (!dots || dots == text || !dots[2])
        return false;
    *dots = '\0';
    range[0] = strtod(text, &low_end);
    range[1] = strtod(dots + 2, &high_end);
    return !*low_end && !*high_end;
}

static kg_dtype read_type(const cli_argument *argument, const char *name)
{
    for (kg_dtype dtype = KG_DTYPE_BOOL; dtype <= KG_DTYPE_FLOAT64; dtype++)
        if (strcmp(name, kg_dtype_name(dtype)) == 0)
            return dtype;
    refuse(argument);
}

static size_t count_bytes(const cli_argument *argument, const cli_layout *layout)
{
    size_t bytes = layout->dtype == KG_DTYPE_UNKNOWN ? argument->parameter->element_bytes
                                                     : kg_dtype_size(layout->dtype);
    for (size_t axis = 0; axis < layout->rank; axis++)
        if (__builtin_mul_overflow(bytes, layout->shape[axis], &bytes) || bytes > SIZE_MAX / 4)
            cli_fail("%s=%s is larger than any memory; give a smaller shape",
                     argument->parameter->name, argument->text);
    return bytes;
}

cli_array cli_make_up(cli_session *session, const cli_argument *argument)
{
    cli_array array = {.layout.dtype = argument->parameter->dtype};
    char *rest = cli_format("%s", argument->text);
    read_axes(argument, strsep(&rest, ":"), &array.layout);
    double range[2];
    bool has_range = false;
    for (char *word; (word = strsep(&rest, ":"));) {
        if (!has_range && read_range(word, range))
            has_range = true;
        else
            array.layout.dtype = read_type(argument, word);
    }
    array.layout.bytes = count_bytes(argument, &array.layout);
    array.data = cli_allocate(array.layout.bytes, 1);
    cli_check(kg_parameter_make_up(argument->parameter, array.layout.dtype,
                                   cli_layout_count(&array.layout), has_range ? range : NULL,
                                   array.data, &session->error),
              &session->error);
    return array;
}
