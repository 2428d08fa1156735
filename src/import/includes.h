/* The paths on which an import depends. */
#ifndef KG_IMPORT_INCLUDES_H
#define KG_IMPORT_INCLUDES_H

#include "import/request.h"

/* One line for each: "+PATH" for a file of the user's that matters, and "-PATH" where an include
 * was looked for in vain, since a new file there would be read instead. */
const char *kg_list_dependencies(const kg_request *request);

#endif
