/* A slice: all that a thread runs to compute some values, so that another thread can repeat it. */
#ifndef KG_OPT_SLICE_H
#define KG_OPT_SLICE_H

#include "ir/builder.h"

typedef struct kg_slice {
    const kg_region *body;
    kg_map needed;
    int cost; /* roughly, in instructions, with indices free */
} kg_slice;

/* The slice of `values`, which lie in the function's body itself. NULL if they need more than
 * arithmetic, branches and loads of memory that the function does not write. */
const kg_slice *kg_find_slice(const kg_function *function, const kg_values *values);
/* The same within the body of `loop`, of whose parameters they may need the trip alone. */
const kg_slice *kg_find_trip_slice(const kg_function *function, const kg_value *loop,
                                   const kg_values *values);

/* Like kg_clone_region, except that what `map` already has is not copied. The copy claims no
 * uniformity. */
void kg_clone_slice(kg_builder *b, const kg_slice *slice, kg_map *map);

#endif
