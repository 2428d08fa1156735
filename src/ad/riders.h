/* An atomic minimum, maximum or exchange must change a cell and its tangents together. Forward mode
 * follows it with a rider for each tangent: an exchange, flagged KG_RIDES, that counts only if its
 * leader changes the cell. A rider's operands are defined before its leader.
 *
 * Reverse mode can follow riders, but not the lock that carries them out. So that comes last.
 */
#ifndef KG_AD_RIDERS_H
#define KG_AD_RIDERS_H

#include "plan/plan.h"

kg_value *kg_leader_of(kg_module *module, const kg_value *rider);

/* Ensures that the user's kernel has no rider left. The plan clears the locks first of all. */
void kg_lock_riders(kg_plan *plan, kg_provider provider);

#endif
