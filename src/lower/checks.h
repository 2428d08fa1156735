/* What `--checked` and `check` need of a specialised function; bounds.c has the code. */
#ifndef KG_LOWER_CHECKS_H
#define KG_LOWER_CHECKS_H

#include "ir/builder.h"

/* For devices on which a thread goes on after a fault: puts each access that may be out of bounds
 * or misaligned under a test, and a fault in its other arm. Done before differentiation, this
 * guards the accesses to derivatives too. */
bool kg_guard_accesses(kg_function *function);

/* The importer gives a load or a store the alignment that the source claims, as `imm`, where that
 * is more than its size. Only `check` wants it, and it would keep equal accesses apart. */
void kg_forget_alignments(kg_function *function);

/* The end of a fault's message, with {0} for the offset and {1} for the buffer's size. Both count
 * elements if kg_counts_elements holds, and otherwise bytes. */
const char *kg_out_of_bounds_text(kg_arena *arena, const kg_value *access);
bool kg_counts_elements(const kg_value *access);
const char *kg_misaligned_text(kg_arena *arena, const kg_value *access, unsigned bytes);
const char *kg_access_verb(const kg_value *access); /* "reads" */

#endif
