/* One version's plan, with the C expression for each thing that it refers to. */
#ifndef KG_HOST_VERSION_H
#define KG_HOST_VERSION_H

#include "host/writer.h"

typedef struct kg_version_writer {
    kg_writer *w;
    const kg_host_version *version;
    const kg_plan *plan;
    kg_conditions *conditions;
    const char **buffers; /* by id */
    const char **scalars; /* by index; NULL for one that is a quantity */
    kg_names locals;      /* of the function in hand */
} kg_version_writer;

/* ---- version.c ---- */

const char *kg_claim_local(kg_version_writer *v, const char *wish);
const char *kg_spell_bytes(const kg_version_writer *v, const kg_buffer *buffer);

/* ---- steps.c ---- */

/* The statements that run one phase. */
void kg_write_steps(kg_version_writer *v, kg_phase phase);

#endif
