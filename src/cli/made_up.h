/* Buffers that `check` is given only as shapes: 8x64, 100:-1..1, 256:float16. */
#ifndef KG_CLI_MADE_UP_H
#define KG_CLI_MADE_UP_H

#include "session.h"

bool cli_is_shape(const char *text);

/* Exits if the argument's range or type does not fit its parameter. */
cli_array cli_make_up(cli_session *session, const cli_argument *argument);

#endif
