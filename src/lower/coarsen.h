/* More work for each thread of a short kernel. */
#ifndef KG_LOWER_COARSEN_H
#define KG_LOWER_COARSEN_H

#include "plan/plan.h"

/* GPU: lets a block run several of the user's at once, with all their loads first, and sets the
 * step's grid to suit. Follows the passes that reason about which thread touches what. */
bool kg_coarsen(kg_plan *plan, kg_step *step, const kg_target *target);

#endif
