/* Device functions whose bodies do not compile, and which the kernel may never call. */
#ifndef KG_IMPORT_UNUSABLE_H
#define KG_IMPORT_UNUSABLE_H

#include "import/diagnostics.h"
#include "import/importer.h"
#include "import/tokens.h"

/* The preprocessed `text` with a mark for the body that holds `error`, which joins `unusable`.
 * NULL if the error is in a kernel, outside any body, or in one that affects types. */
const char *kg_make_unusable(kg_arena *arena, const char *text, const kg_token *tokens,
                             kg_diagnostic error, kg_diagnostics *unusable);

/* Raises the error of a marked function that the importer's kernel may call. */
void kg_refuse_unusable(const kg_importer *importer);

#endif
