/* From the words NAME=VALUE to a launch's arguments. Each function exits if they do not fit. */
#ifndef KG_CLI_ARGUMENTS_H
#define KG_CLI_ARGUMENTS_H

#include "session.h"

/* Matches the words with the kernel's parameters. Needs no device. */
void cli_arguments_match(cli_session *session);

/* Reads each value, puts it on the device and sets it in the launch. */
void cli_arguments_bind(cli_session *session);

/* The argument that `flag`, such as "--seed", names. It was given, and is not a null pointer. */
const cli_argument *cli_arguments_find(cli_session *session, const char *name, const char *flag);

/* `label` says what the number is, for the message. */
double cli_parse_float(const char *text, const char *label);

/* From INT64_MIN to UINT64_MAX. */
typedef struct cli_integer {
    uint64_t bits;
    bool is_negative;
} cli_integer;

/* Whether `text` is a decimal or hexadecimal integer, `true` or `false`. One that needs more than
 * 64 bits is, and sets errno. */
bool cli_read_integer(const char *text, cli_integer *value);
cli_integer cli_parse_integer(const char *text, const char *label);

/* The number in "shared:BYTES", for a `__local` or `threadgroup` pointer. */
uint32_t cli_parse_shared(const kg_parameter *parameter, const char *text);

#endif
