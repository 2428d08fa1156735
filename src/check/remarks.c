/* Warnings and notes, which are laid out like errors. */
#include "check/remarks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_REMARK = 4096 };

static void add(kg_text *out, const char *kind, kg_position position, const char *format,
                va_list arguments)
{
    /* Copied out first, since adding to `out` may leave the guard. */
    char message[LONGEST_REMARK];
    kg_error *error = NULL;
    kg_fail_with(&error, KG_KERNEL_FAULT, position, format, arguments);
    snprintf(message, sizeof message, "%s", kg_error_message(error));
    size_t file_length = kg_error_file(error) ? strlen(kg_error_file(error)) : 0;
    kg_error_destroy(error);

    const char *label = strstr(message + strnlen(message, file_length), "error: ");
    if (label)
        kg_text_print(out, "%.*s%s%s\n", (int)(label - message), message, kind,
                      label + strlen("error"));
}

void kg_remark_warning(kg_remarks *remarks, kg_position position, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(&remarks->report, "warning", position, format, arguments);
    va_end(arguments);
}

void kg_remark_note(kg_remarks *remarks, kg_position position, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(&remarks->notes, "note", position, format, arguments);
    va_end(arguments);
}

kg_status kg_fail_with_notes(const kg_remarks *remarks, kg_error *raised, kg_error **error)
{
    kg_status status = kg_error_status(raised);
    kg_position position = {kg_error_file(raised), kg_error_line(raised), kg_error_column(raised)};
    const kg_text *notes = &remarks->notes;
    char *message = NULL;
    if (!notes->length || asprintf(&message, "%s\n%.*s", kg_error_message(raised),
                                   (int)notes->length - 1, notes->data) < 0)
        message = NULL;
    status =
        kg_fail_verbatim(error, status, position, message ? message : kg_error_message(raised));
    free(message);
    kg_error_destroy(raised);
    return status;
}
