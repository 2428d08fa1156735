/* The headers in prelude/, which the importer carries inside itself. */
#ifndef KG_IMPORT_PRELUDE_H
#define KG_IMPORT_PRELUDE_H

#include "import/request.h"

typedef struct kg_embedded_file {
    const char *name, *text;
} kg_embedded_file;

extern const kg_embedded_file kg_prelude_files[]; /* ends with a NULL name */

/* Writes them to "prelude" in the request's folder, with the map "prelude.yaml", by which clang
 * also finds them under the names in headers.txt. */
void kg_unpack_prelude(const kg_request *request);

/* The prelude's file for a header that was not found; NULL unless it is a known library's. */
const char *kg_library_stand_in(kg_arena *arena, const char *name);

#endif
