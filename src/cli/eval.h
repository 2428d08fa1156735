/* The commands that take a formula where the others take a file. */
#ifndef KG_CLI_EVAL_H
#define KG_CLI_EVAL_H

#include "options.h"

void cli_eval(const cli_options *options);
const char *cli_print_formula(const cli_options *options); /* for `diff` */

#endif
