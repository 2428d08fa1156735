/* Simpler trip counts for loops in which threads stride over a range, under guards. */
#ifndef KG_OPT_TRIPS_H
#define KG_OPT_TRIPS_H

#include "ir/builder.h"

/* Takes out of a loop's count what both its ends share, such as the start of a row. */
bool kg_rebase_trips(kg_function *function);

/* Gives all threads one count where the stride divides the range, in loops that add atomically:
 * lanes can then merge their adds without predicates. */
bool kg_even_out_trips(kg_function *function);
/* The same in loops that hold a barrier, which is then seen to be reached by the whole block. */
bool kg_even_out_barriers(kg_function *function);

#endif
