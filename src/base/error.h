/* Making errors. The public header says how they are read. */
#ifndef KG_BASE_ERROR_H
#define KG_BASE_ERROR_H

#include "kerngrad.h"

#include <stdarg.h>

#define KG_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* A place in the user's source; `file` is NULL where there is none. */
typedef struct kg_position {
    const char *file;
    unsigned line, column;
} kg_position;

#define KG_NOWHERE ((kg_position){0})

/* Sets `*error`, unless `error` is NULL, and returns `status`. The text is "cause; remedy": the
 * position, "error: " and the source line with its caret are added here. */
kg_status kg_fail(kg_error **error, kg_status status, const char *format, ...) KG_PRINTF(3);
kg_status kg_fail_at(kg_error **error, kg_status status, kg_position position, const char *format,
                     ...) KG_PRINTF(4);
kg_status kg_fail_with(kg_error **error, kg_status status, kg_position position, const char *format,
                       va_list arguments);
kg_status kg_fail_memory(kg_error **error);

/* The same for a message that is already whole, such as the importer's. */
kg_status kg_fail_verbatim(kg_error **error, kg_status status, kg_position position,
                           const char *message);

/* Returns from the calling function unless `call` gives KG_OK. */
#define KG_TRY(call)                                                                               \
    do {                                                                                           \
        kg_status tried = (call);                                                                  \
        if (tried != KG_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

#endif
