/* The prelude as a precompiled header, kept in the cache. */
#ifndef KG_IMPORT_PRECOMPILED_H
#define KG_IMPORT_PRECOMPILED_H

#include "import/request.h"

/* What clang calls the prelude's folder in a precompiled header. No such folder exists. */
#define KG_PRECOMPILED_FOLDER "/<kerngrad>"

/* Adds the flags by which clang reads the prelude's `header` first, in precompiled form. `command`
 * has clang and its flags, but none of the user's and no file. Returns false, and adds nothing, if
 * the header has to be read as text. */
bool kg_add_precompiled_header(const kg_request *request, kg_strings *command, const char *header);

#endif
