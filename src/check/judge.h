/* How well the derivatives in an examination's subjects agree with a machine's slopes. */
#ifndef KG_CHECK_JUDGE_H
#define KG_CHECK_JUDGE_H

#include "check/examination.h"

/* The relative error allowed. Below `least` it is absolute, since subnormals are coarse or flushed.
 */
typedef struct kg_precision {
    double tolerance, least;
} kg_precision;

typedef struct kg_comparison {
    kg_examination *examination;
    const kg_machine *machine;
    kg_arena *spare; /* for further machines */
    kg_precision precision;
    size_t seeded; /* how many results have a slope to compare with */
} kg_comparison;

/* How a derivative has done. */
typedef struct kg_outcome {
    kg_float_place place; /* no subject: along the whole direction */
    double got, expected;
    double excess; /* the error, in units of what is allowed */
} kg_outcome;

/* Makes up the subjects' seeds. */
kg_comparison kg_start_comparison(kg_examination *examination, const kg_machine *machine);

/* Of the last trial; forward mode gives its worst element, and a negative excess if there is none.
 * Faults where an operation is to blame for a derivative that is not finite. */
kg_outcome kg_judge(const kg_comparison *comparison, bool is_forward);

/* The element of the gradient behind a miss along the whole direction; or else `whole`. */
kg_outcome kg_find_culprit(const kg_comparison *comparison, kg_outcome whole);

#endif
