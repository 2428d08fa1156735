/* The text form of the IR, which docs/ir.md describes, and the validator. */
#ifndef KG_IR_TEXT_H
#define KG_IR_TEXT_H

#include "ir/ir.h"

/* Parsing what was printed gives a module that prints the same. */
void kg_print_module(kg_text *out, const kg_module *module);
void kg_print_function(kg_text *out, const kg_function *function);
/* The line that `inst` has in its function's text, with no indent and no newline. */
void kg_print_instruction(kg_text *out, const kg_function *function, const kg_value *inst);

/* Raises KG_BAD_SOURCE, naming the line, unless the text is a valid module. */
kg_module *kg_parse_module(kg_arena *arena, const char *text, size_t length);

/* Raises KG_INTERNAL_ERROR, naming `stage` and the instruction, unless types, operand counts,
 * visibility and links are all in order and no operand awaits replacement. */
void kg_validate(const kg_function *function, const char *stage);

/* The first thing that kg_validate objects to. */
typedef struct kg_flaw {
    const char *problem;  /* NULL if there is none */
    const kg_value *inst; /* NULL if the function's body as a whole is at fault */
} kg_flaw;

kg_flaw kg_find_flaw(const kg_function *function);

#endif
