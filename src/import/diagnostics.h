/* clang's errors as messages of ours. */
#ifndef KG_IMPORT_DIAGNOSTICS_H
#define KG_IMPORT_DIAGNOSTICS_H

#include "import/request.h"

typedef struct kg_diagnostic {
    kg_position position; /* in the user's files, if the error or one of its notes is */
    const char *text;
} kg_diagnostic;

typedef KG_VECTOR(kg_diagnostic) kg_diagnostics;

kg_diagnostic kg_first_diagnostic(const kg_request *request, const char *log);

/* The first few of the request's missing includes, for a message. */
const char *kg_missing_includes(const kg_request *request);

/* Adds a remedy, and names a feature of CUDA that the prelude leaves out on purpose. */
_Noreturn void kg_raise_diagnostic(const kg_request *request, kg_diagnostic diagnostic);

#endif
