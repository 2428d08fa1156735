/* __shared__ variables of a class with a constructor, which nvcc accepts and never constructs. */
#ifndef KG_IMPORT_SHARED_OBJECTS_H
#define KG_IMPORT_SHARED_OBJECTS_H

#include "import/request.h"

/* The room for a variable is called this, followed by the variable's name. */
#define KG_ROOM_PREFIX "__kg_room_"

/* Whether clang's message is its refusal of such a variable. */
bool kg_is_about_shared_object(const char *message);

/* Returns preprocessed `text` with each __shared__ variable unconstructed, on the same lines. */
const char *kg_unconstruct_shared(const kg_request *request, const char *text);

#endif
