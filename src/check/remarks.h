/* What a check has to say. The first fault ends it, by leaving the arena's guard. */
#ifndef KG_CHECK_REMARKS_H
#define KG_CHECK_REMARKS_H

#include "base/arena.h"

typedef struct kg_remarks {
    kg_text report; /* warnings and the summary */
    kg_text notes;  /* what follows the message of the fault that is about to be raised */
} kg_remarks;

/* Each adds "FILE:LINE:COLUMN: warning: ..." or "note: ...", with the source line. */
void kg_remark_warning(kg_remarks *remarks, kg_position position, const char *format, ...)
    KG_PRINTF(3);
void kg_remark_note(kg_remarks *remarks, kg_position position, const char *format, ...)
    KG_PRINTF(3);

/* Hands on the outcome of a guard: consumes `raised`, and sets `*error` to it with the notes. */
kg_status kg_fail_with_notes(const kg_remarks *remarks, kg_error *raised, kg_error **error);

#endif
