/* The words, numbers and strings of the text form. Each reader skips blanks first, never passes
 * the end of a line, and raises KG_BAD_SOURCE if it is not a `take` and finds something else. */
#ifndef KG_IR_SCANNER_H
#define KG_IR_SCANNER_H

#include "ir/ir.h"

typedef struct kg_scanner {
    kg_arena *arena;
    const char *at, *end;
    unsigned line;
    const char *file; /* of the last position read */
} kg_scanner;

typedef struct kg_word {
    const char *start;
    size_t length;
} kg_word;

_Noreturn void kg_scan_fail(const kg_scanner *s, const char *problem);
_Noreturn void kg_scan_fail_word(const kg_scanner *s, const char *problem, kg_word word);

/* The next character: '\n' at the end of a line or of the text, and at a comment. */
char kg_scan_peek(kg_scanner *s);
/* Moves to the next line that holds something; false at the end of the text. */
bool kg_scan_find_line(kg_scanner *s);
void kg_scan_end_line(kg_scanner *s);

bool kg_scan_take(kg_scanner *s, char c);
bool kg_scan_take_word(kg_scanner *s, const char *word);
/* The index of the word taken, or -1. */
int kg_scan_take_any(kg_scanner *s, const char *const *words, size_t count);
void kg_scan_expect(kg_scanner *s, char c);

kg_word kg_scan_peek_word(kg_scanner *s); /* may be empty */
kg_word kg_scan_word(kg_scanner *s);
bool kg_word_is(kg_word word, const char *text);

uint64_t kg_scan_number(kg_scanner *s, uint64_t largest);
uint64_t kg_scan_constant(kg_scanner *s, kg_type type); /* its bits */
const char *kg_scan_string(kg_scanner *s);
const uint8_t *kg_scan_bytes(kg_scanner *s, uint64_t count);
/* Leaves `position` as it is where the text has none. */
bool kg_scan_take_position(kg_scanner *s, kg_position *position);

#endif
