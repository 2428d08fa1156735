/* Compiling one kernel of a file that does not compile as a whole. */
#ifndef KG_IMPORT_WHOLE_FILE_H
#define KG_IMPORT_WHOLE_FILE_H

#include "import/diagnostics.h"
#include "import/missing.h"
#include "import/unusable.h"

typedef struct kg_compiled_slice {
    const char *text;        /* as clang took it */
    const char *bitcode;     /* a path */
    const char *kernel;      /* with its namespaces */
    kg_diagnostics unusable; /* for kg_refuse_unusable */
} kg_compiled_slice;

/* `whole` is the first error in the whole file. Sets the request's `read` and `missing`. */
kg_compiled_slice kg_compile_slice(kg_request *request, kg_sources input, kg_diagnostic whole);
/* The same for Metal, which is always cut down, and rewritten as C++. */
kg_compiled_slice kg_compile_metal(kg_request *request, kg_sources input);

#endif
