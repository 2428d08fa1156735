/* Metal's function constants, and the program-scope variables that are computed from them. */
#ifndef KG_IMPORT_PROGRAM_VARIABLES_H
#define KG_IMPORT_PROGRAM_VARIABLES_H

#include "import/importer.h"

/* Adds a scalar input for each function constant, and makes the kernel run all initialisers. */
void kg_initialise_program_variables(kg_importer *importer);

/* Once all is inlined, turns them into local variables. Returns whether there were any. */
bool kg_localise_program_variables(kg_importer *importer);

#endif
