/* Which loop of a reverse sweep takes back what a loop of the forward sweep saves. */
#ifndef KG_LOWER_LOOP_PAIRS_H
#define KG_LOWER_LOOP_PAIRS_H

#include "ir/ir.h"

/* Maps a forward loop to the counted loop that restores, trip for trip, all that it saves and
 * nothing else. A loop that saves nothing, or whose reverse has another shape, is absent. */
kg_map kg_pair_loops(const kg_function *function);

/* One more than the highest edge of the tape and the log. */
uint64_t kg_count_edges(const kg_function *function);

#endif
