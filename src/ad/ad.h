/* Forward and reverse mode. Both take the module's functions, which run in order with the user's
 * launch shape, and put the steps of the derivative into a plan.
 *
 * Needs: specialised, cleaned and converged functions, after the passes of prepare.h.
 */
#ifndef KG_AD_AD_H
#define KG_AD_AD_H

#include "base/switches.h"
#include "plan/plan.h"

typedef struct kg_request {
    /* By parameter: what the derivative is by, and what it is of. */
    const bool *sources, *sinks;
    kg_switches switches;
    const kg_target *target;
    bool is_for_gpu; /* also on cpu, where a test asks for the same passes */
} kg_request;

/* Carries as many of `directions` as pay in one kernel, and notes their number in the plan. */
void kg_forward_mode(kg_plan *plan, const kg_request *request, size_t directions);

/* Leaves SAVE, RESTORE and LOG_* in the functions for kg_lower_stacks. */
void kg_reverse_mode(kg_plan *plan, const kg_request *request);

#endif
