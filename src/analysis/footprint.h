/* Which threads can touch the same bytes. Answers hold for the launches that pass the guards. */
#ifndef KG_ANALYSIS_FOOTPRINT_H
#define KG_ANALYSIS_FOOTPRINT_H

#include "analysis/span.h"

typedef struct kg_footprints kg_footprints;

/* Lives in the module's scratch arena. */
kg_footprints *kg_analyse_footprints(const kg_function *function);

/* Whether each byte that these accesses to one buffer touch is touched by one thread only: of the
 * block for shared memory, of the launch for global memory. */
bool kg_accesses_are_owned(kg_footprints *footprints, const kg_values *accesses);

#endif
