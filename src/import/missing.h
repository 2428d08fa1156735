/* Preprocessing a file some of whose includes cannot be found. */
#ifndef KG_IMPORT_MISSING_H
#define KG_IMPORT_MISSING_H

#include "import/slice.h"

/* What clang is given. A template is instantiated by a main file of ours that follows the user's.
 */
typedef struct kg_sources {
    const char *first, *main;
} kg_sources;

/* Returns the text. An include that is not found leads to the prelude if it belongs to a known
 * library; any other is taken as empty, and listed in the request's `missing`. */
const char *kg_preprocess(kg_request *request, kg_sources input, bool lacks_include);

/* Raises an error if the slice would be another one, had a missing include defined a macro that
 * the user's files test. */
void kg_refuse_missing_macros(const kg_request *request, kg_sources input, kg_slice slice);

#endif
