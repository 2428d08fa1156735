/* The launches of `grad` and `jvp`. Each adds its own files to `results`. */
#ifndef KG_CLI_DERIVATIVES_H
#define KG_CLI_DERIVATIVES_H

#include "results.h"

void cli_run_grad(cli_session *session, cli_result **results);
void cli_run_jvp(cli_session *session, cli_result **results);

#endif
