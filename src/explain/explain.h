/* Telling the user what a backward pass does. Findings are read off the IR at two points of the
 * pipeline and off the finished plan, so no pass reports on itself. All lives in the module's
 * arena.
 */
#ifndef KG_EXPLAIN_EXPLAIN_H
#define KG_EXPLAIN_EXPLAIN_H

#include "plan/plan.h"

typedef enum kg_finding_kind {
#define KG_FINDING(id, before, after) KG_FINDING_##id,
#include "explain/findings.def"
#undef KG_FINDING
} kg_finding_kind;

typedef struct kg_finding {
    kg_position position;
    kg_finding_kind kind;
    const char *subject; /* as it is printed */
} kg_finding;

typedef struct kg_findings {
    const kg_plan *plan;
    KG_VECTOR(kg_finding) all;
    KG_VECTOR(kg_finding) irregular; /* hints that wait to see whether their add stays atomic */
    KG_VECTOR(const char *) names;   /* of the user's variables, sorted; passes make up others */
    kg_values calls;                 /* of maths functions, in the user's kernel */
    bool *is_written;                /* by the id of a user's buffer */
    size_t buffer_count;
} kg_findings;

/* Before any pass has run. */
kg_findings *kg_findings_create(const kg_plan *plan);

/* For each launch, the forward ones first: once while its saves are still instructions, and again
 * when its adds have their last form. Both do nothing where `findings` is NULL, and for a launch's
 * second form with checkpoints, which treats the same values. */
void kg_find_kept_values(kg_findings *findings, const kg_step *step);
void kg_find_accumulation(kg_findings *findings, const kg_step *step);

/* A buffer in the user's terms, such as "the gradient of `x`". */
const char *kg_describe_buffer(kg_arena *arena, const kg_plan *plan, const kg_buffer *buffer);

/* A call of a plan, as far as it has run. */
typedef struct kg_call_facts {
    const kg_plan *plan;
    const uint64_t *sizes, *scalars; /* by buffer id; by index */
    uint64_t held_bytes, most_bytes;
} kg_call_facts;

void kg_print_explanation(kg_text *out, kg_findings *findings, const kg_call_facts *call);

#endif
