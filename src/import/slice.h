/* Cutting one kernel, with all that it needs, out of a preprocessed file. */
#ifndef KG_IMPORT_SLICE_H
#define KG_IMPORT_SLICE_H

#include "import/request.h"

/* The variable that points at a kernel, and so makes clang instantiate it. */
#define KG_ENTRY_NAME "__kg_entry"

const char *kg_entry_text(kg_arena *arena, const char *kernel);

typedef struct kg_slice {
    const char *text;   /* what is kept stays at its line and column */
    const char *kernel; /* with its namespaces */
} kg_slice;

/* Raises an error unless the request names one kernel of `text`. */
kg_slice kg_slice_source(const kg_request *request, const char *text);
/* The text of the slice for an earlier slice's `kernel`; NULL if `text` lacks that. */
const char *kg_slice_again(const kg_request *request, const char *text, const char *kernel);

#endif
