/* A tensor accessor `a` is a buffer of that name, with the scalars `a.sizes[k]` and, optionally,
 * `a.strides[k]`. Those that the command line leaves out come from the array. */
#ifndef KG_CLI_ACCESSORS_H
#define KG_CLI_ACCESSORS_H

#include "session.h"

/* Whether the parameter is a size or a stride of an accessor. */
bool cli_is_shape_of_buffer(const kg_kernel *kernel, const kg_parameter *parameter);

/* Does nothing for a buffer that is no accessor. Exits if the array's axes do not fit. */
void cli_bind_shape(cli_session *session, const cli_argument *buffer);

#endif
