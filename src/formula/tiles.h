/* Reductions and scans that keep the order of their operands, as a hierarchy of tiles.
 *
 * A team combines one tile in straight code: each thread a run of neighbours, then the warp by
 * shuffles. The tiles' totals are the sequence of the level above. In a scan, that level hands each
 * tile a carry: the combination of all before it. The operator never meets its identity. */
#ifndef KG_FORMULA_TILES_H
#define KG_FORMULA_TILES_H

#include "formula/passes.h"

enum { KG_LONGEST_RUN = 16 };

typedef const kg_place *kg_tuple_places[KG_MOST_RESULTS];

typedef struct kg_level {
    const struct kg_level *below, *above;
    kg_extents extents;
    kg_order along, batch; /* the sequence, and what there is one sequence for */
    kg_places places;
    int tile;       /* an index */
    int shift;      /* 1: a scan's last element is unused, and each result lies one further on */
    int64_t length; /* of what is used */
    int run;
    kg_spread spread;
    kg_order teams;                  /* the batch and the tile, as the next two lie */
    kg_tuple_places totals, carries; /* where there are several tiles */
} kg_level;

typedef struct kg_tile {
    const kg_level *level;
    kg_writer *w;
    kg_instance base; /* at the team's point, with what the operator captures */
    kg_value *lane;
    kg_value *exists[KG_LONGEST_RUN]; /* the same value for all, if runs are whole */
    kg_instance elements[KG_LONGEST_RUN];
    kg_point results[KG_LONGEST_RUN]; /* where a scan's outputs lie */
    kg_values inputs[KG_LONGEST_RUN], outputs[KG_LONGEST_RUN];
    kg_values carry, total;
    kg_value *has_total;           /* in one lane */
    kg_value *chunk, *chunk_count; /* this thread's run, among all of the sequence */
} kg_tile;

kg_level *kg_plan_levels(const kg_problem *p, const kg_outlet *outlet);

/* Starts a kernel. `checks` makes it fault on an index that is out of range. */
kg_tile *kg_tile_create(const kg_problem *p, const kg_level *level, const char *name);
void kg_tile_load(kg_tile *t, bool checks);
void kg_tile_reduce(kg_tile *t); /* sets `total` */
void kg_tile_scan(kg_tile *t);   /* sets `carry`, `outputs` and, if the tile is full, `total` */

/* Reads a tuple at the team's tile, or the nearest from `first` to `last`. */
kg_values kg_tile_read(kg_tile *t, const kg_place *const *places, int64_t first, int64_t last);
/* Runs `body` for each element of the thread's run, where it exists. */
void kg_tile_for_each(kg_tile *t, void (*body)(kg_tile *t, int element, const void *data),
                      const void *data);

#endif
