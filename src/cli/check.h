/* `kerngrad check`, once its launch is bound. */
#ifndef KG_CLI_CHECK_H
#define KG_CLI_CHECK_H

#include "session.h"

/* Prints the report, or exits with the first fault. */
void cli_run_check(cli_session *session);

#endif
