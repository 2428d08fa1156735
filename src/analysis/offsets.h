/* What the byte offsets of two accesses to one buffer say about each other. */
#ifndef KG_ANALYSIS_OFFSETS_H
#define KG_ANALYSIS_OFFSETS_H

#include "analysis/range.h"

/* The bytes that an access may touch, in any thread: `size` of them from an offset that lies in
 * `range` and is `remainder` plus a multiple of `stride`. */
typedef struct kg_footprint {
    kg_range range;
    int64_t stride, remainder, size;
} kg_footprint;

kg_footprint kg_access_footprint(const kg_module *module, const kg_value *access);
bool kg_footprints_meet(const kg_footprint *x, const kg_footprint *y);

/* Whether offset `to` is offset `from` plus a small constant, which goes to `distance`. */
bool kg_offset_distance(const kg_value *from, const kg_value *to, int64_t *distance);

/* Loads or stores that stand side by side and fill aligned bytes may be marked as a run, which is
 * printed as one access. The first has their number for `imm`, and the others have this. */
enum { KG_RUN_GOES_ON = 1 };

#endif
