/* Which buffers each pointer may point into. */
#ifndef KG_IMPORT_TARGETS_H
#define KG_IMPORT_TARGETS_H

#include "import/importer.h"

typedef struct kg_targets {
    KG_VECTOR(kg_buffer *) buffers; /* in order of their ids */
    bool may_be_null;
    bool is_untraceable; /* it may have been rebuilt from bits that were kept in memory */
} kg_targets;

/* Needs every buffer to be declared. */
void kg_find_targets(kg_importer *importer);

/* For a pointer, an aggregate that holds pointers, or an integer that was made from one. */
const kg_targets *kg_targets_of(kg_importer *importer, LLVMValueRef value);

/* The buffer that `value` certainly points into, or NULL. */
kg_buffer *kg_only_target(kg_importer *importer, LLVMValueRef value);

#endif
