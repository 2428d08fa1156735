/* The commands. Each returns if it succeeds, and otherwise exits with a message. */
#ifndef KG_CLI_COMMANDS_H
#define KG_CLI_COMMANDS_H

#include "options.h"

void cli_launch(const cli_options *options); /* run, grad, jvp and check */
void cli_diff(const cli_options *options);
void cli_info(const cli_options *options);

#endif
