/* How many lanes of a warp are likely to share an address, as with `scale[i / width]`. This is a
 * guess from the launch in hand, so no result may depend on it. */
#ifndef KG_ANALYSIS_CROWDING_H
#define KG_ANALYSIS_CROWDING_H

#include "analysis/linear.h"

/* The mean length of a run of neighbouring lanes in which `form` has one value, up to 32. It is 0
 * for short runs, and where the form has no lane in a quotient, a remainder or a load. */
unsigned kg_guess_crowding(kg_indices *indices, const kg_linear *form);

#endif
