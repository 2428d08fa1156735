/* Loop nests: the one scheduler for maps and for reductions whose order is free, and the planning
 * of what they write. */
#ifndef KG_FORMULA_NEST_H
#define KG_FORMULA_NEST_H

#include "formula/writer.h"

/* ---- nest.c ---- */

/* For each point of `kept`, combines the elements over `reduced` into a state, and finishes it.
 *
 *   sum           the totals
 *   max, min      the extremes, then the number of the first point that has each
 *   logsumexp     the maxima, then the sums of exp(element - maximum)
 */
typedef struct kg_nest kg_nest;
struct kg_nest {
    const char *name;
    kg_extents extents;
    kg_index_set kept, reduced; /* `reduced` has at least one point */
    kg_places places;           /* those that it touches, which decide the schedule */
    kg_reduction reduction;     /* a sum, unless it is set */
    size_t width;
    const kg_kind *kinds; /* NULL: all real */
    kg_values (*element)(const kg_nest *nest, kg_instance *at);
    void (*finish)(const kg_nest *nest, kg_instance *at, const kg_values *state);
    const void *data;
};

void kg_schedule_nest(const kg_problem *p, const kg_nest *nest);

/* The indices of `set`, with that which `places` step through most finely last. */
kg_order kg_sort_indices(const kg_places *places, const kg_extents *extents, kg_index_set set);
/* Whether neighbouring threads do better to step through `reduced` than through `kept`. */
bool kg_favours_reduced(const kg_places *places, const kg_order *kept, const kg_order *reduced);
/* Moves the outer indices of `row` to `outer`, if what remains is long enough to fill blocks. */
void kg_split_row(const kg_writer *w, kg_spread *spread);
bool kg_is_on_cpu(const kg_problem *p);

/* ---- monoids.c ---- */

kg_values kg_nest_start(kg_writer *w, const kg_nest *nest, kg_value *position);
/* `elements` lie at `position`, which is later than any in `state`. */
kg_values kg_nest_absorb(kg_writer *w, const kg_nest *nest, const kg_values *state,
                         const kg_values *elements, kg_value *position);
kg_values kg_nest_merge(kg_writer *w, const kg_nest *nest, const kg_values *x, const kg_values *y);
/* x - y, and zero between equal infinities. */
kg_value *kg_build_gap(kg_builder *b, kg_value *x, kg_value *y);

/* The formula's own reduction, applied in order to two tuples of values. */
kg_values kg_build_combination(const kg_instance *at, const kg_values *left,
                               const kg_values *right);
kg_values kg_build_identity(kg_instance *at);

/* ---- writes.c ---- */

/* Something that a kernel adds to at each of its points. */
typedef struct kg_write {
    const kg_place *place; /* NULL: nothing */
    kg_write_mode mode;
    const kg_view *staged_for; /* of a type too narrow to add up in, which `place` stands in for */
} kg_write;

/* Whether each element that the writes touch over `set` is touched once. */
bool kg_writes_are_exclusive(const kg_write *writes, size_t count, const kg_extents *extents,
                             kg_index_set set);
/* Chooses the modes, and zeroes blank storage that is not all stored. The kernel comes next, then
 * kg_finish_writes. With `skips`, it leaves some points out. */
void kg_plan_writes(const kg_problem *p, kg_write *writes, size_t count, const kg_extents *extents,
                    kg_index_set set, bool skips);
void kg_finish_writes(const kg_problem *p, const kg_write *writes, size_t count);
void kg_zero_if_blank(const kg_problem *p, const kg_view *view);
/* Adds `from`, summed over the indices of `set` that `to` lacks, to `to`. */
void kg_schedule_transfer(const kg_problem *p, const kg_place *from, const kg_place *to,
                          const kg_extents *extents, kg_index_set set);
/* Stores zero wherever a left side lies. */
void kg_schedule_clear(const kg_problem *p, const kg_place *left);

#endif
