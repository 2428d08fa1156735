/* A buffer read as an array with a cell for each thread, and accesses to it as steps from the
 * thread's own cell to a neighbour's. Answers hold for the launches that pass the guards. */
#ifndef KG_ANALYSIS_LATTICE_H
#define KG_ANALYSIS_LATTICE_H

#include "analysis/sites.h"

enum { KG_MOST_COORDINATES = 6, KG_NO_AXIS = -1 };

/* `block index * block size + thread index`, or one of the two alone. */
typedef struct kg_coordinate {
    int thread_axis, block_axis;
    const kg_linear *index;
    const kg_quantity *threads; /* how many values it takes; at most 2^30 */
    const kg_quantity *stride;  /* in bytes */
    const kg_quantity *length;  /* the next stride over this one; NULL for the last */
} kg_coordinate;

/* The coordinates name each thread of the launch once. The smallest stride comes first. */
typedef struct kg_lattice {
    kg_coordinate coordinates[KG_MOST_COORDINATES];
    size_t count;
    int64_t cell_bytes; /* the first stride */
} kg_lattice;

/* The access is `field` bytes into the cell at the thread's coordinates plus `steps`. Every such
 * sum but the last is within its coordinate's length: no step runs from one row into another. */
typedef struct kg_shift {
    const kg_quantity *steps[KG_MOST_COORDINATES]; /* none is longer than its `threads` */
    int64_t field;
} kg_shift;

/* The lattice that has the terms of `offset`, or NULL. */
const kg_lattice *kg_find_lattice(kg_indices *indices, const kg_linear *offset);

/* Returns false if the site is not shown to be a shift in this lattice. */
bool kg_find_shift(kg_indices *indices, const kg_lattice *lattice, const kg_site *site,
                   kg_shift *shift);

#endif
