/* Errors: a status, a position and a finished message that quotes the source line. */
#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LONGEST_QUOTED_LINE = 400 };

struct kg_error {
    kg_status status;
    unsigned line, column;
    const char *file, *message; /* stored behind the struct */
};

/* Reporting that memory ran out must need none. */
static kg_error no_memory = {
    .status = KG_OUT_OF_MEMORY,
    .message = "error: the host is out of memory; free some and try again",
};

kg_status kg_fail_memory(kg_error **error)
{
    if (error)
        *error = &no_memory;
    return KG_OUT_OF_MEMORY;
}

kg_status kg_fail_verbatim(kg_error **error, kg_status status, kg_position position,
                           const char *message)
{
    if (!error)
        return status;
    size_t message_size = strlen(message) + 1;
    size_t file_size = position.file ? strlen(position.file) + 1 : 0;
    kg_error *made = malloc(sizeof *made + message_size + file_size);
    if (!made)
        return kg_fail_memory(error);
    char *strings = (char *)(made + 1);
    *made = (kg_error){.status = status, .message = memcpy(strings, message, message_size)};
    if (position.file) {
        made->file = memcpy(strings + message_size, position.file, file_size);
        made->line = position.line;
        made->column = position.column;
    }
    *error = made;
    return status;
}

/* Returns the line at `position` without its ending, or NULL. The caller frees it. */
static char *read_source_line(kg_position position)
{
    struct stat facts;
    if (stat(position.file, &facts) != 0 || !S_ISREG(facts.st_mode))
        return NULL;
    FILE *file = fopen(position.file, "r");
    if (!file)
        return NULL;
    char *line = NULL;
    size_t capacity = 0;
    unsigned number = 0;
    while (number < position.line && getline(&line, &capacity, file) >= 0)
        number++;
    fclose(file);
    if (!line || number < position.line) {
        free(line);
        return NULL;
    }
    line[strcspn(line, "\r\n")] = '\0';
    return line;
}

static void quote_source(FILE *out, kg_position position)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const unsigned mark_length = sizeof byte_order_mark - 1;
    char *whole = read_source_line(position);
    const char *line = whole;
    if (line && strncmp(line, byte_order_mark, mark_length) == 0) {
        line += mark_length;
        position.column -= position.column > mark_length ? mark_length : 0;
    }
    size_t length = line ? strlen(line) : 0;
    if (length > 0 && length <= LONGEST_QUOTED_LINE) {
        fprintf(out, "\n%5u | %s", position.line, line);
        if (position.column > 0 && position.column <= length) {
            fputs("\n      | ", out);
            for (unsigned i = 0; i + 1 < position.column; i++) {
                bool continues_character = ((unsigned char)line[i] & 0xc0) == 0x80;
                if (!continues_character)
                    fputc(line[i] == '\t' ? '\t' : ' ', out);
            }
            fputc('^', out);
        }
    }
    free(whole);
}

kg_status kg_fail_with(kg_error **error, kg_status status, kg_position position, const char *format,
                       va_list arguments)
{
    if (!error)
        return status;
    if (position.line == 0)
        position = KG_NOWHERE;
    char *message = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&message, &length);
    if (!out)
        return kg_fail_memory(error);
    if (position.file)
        fprintf(out, "%s:%u:%u: ", position.file, position.line,
                position.column ? position.column : 1);
    fputs("error: ", out);
    vfprintf(out, format, arguments);
    if (position.file)
        quote_source(out, position);
    bool complete = fclose(out) == 0 && message;
    status = complete ? kg_fail_verbatim(error, status, position, message) : kg_fail_memory(error);
    free(message);
    return status;
}

kg_status kg_fail_at(kg_error **error, kg_status status, kg_position position, const char *format,
                     ...)
{
    va_list arguments;
    va_start(arguments, format);
    status = kg_fail_with(error, status, position, format, arguments);
    va_end(arguments);
    return status;
}

kg_status kg_fail(kg_error **error, kg_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    status = kg_fail_with(error, status, KG_NOWHERE, format, arguments);
    va_end(arguments);
    return status;
}

kg_status kg_error_status(const kg_error *error)
{
    return error ? error->status : KG_OK;
}

const char *kg_error_message(const kg_error *error)
{
    return error ? error->message : "";
}

const char *kg_error_file(const kg_error *error)
{
    return error ? error->file : NULL;
}

unsigned kg_error_line(const kg_error *error)
{
    return error ? error->line : 0;
}

unsigned kg_error_column(const kg_error *error)
{
    return error ? error->column : 0;
}

void kg_error_destroy(kg_error *error)
{
    if (error != &no_memory)
        free(error);
}
