/* Keeping in sight the uses of variables that have no value, so that `check` can report them. */
#ifndef KG_IMPORT_UNSET_H
#define KG_IMPORT_UNSET_H

#include "import/importer.h"

/* Runs once the variables are in registers, and before anything is simplified. */
void kg_keep_unset_uses(kg_importer *importer);

#endif
