/* A statement together with its operands' layouts: the types, the range of each index, and where
 * each access lies. Everything here needs the guard of the schedule's arena. */
#ifndef KG_FORMULA_PROBLEM_H
#define KG_FORMULA_PROBLEM_H

#include "base/integers.h"
#include "formula/schedule.h"
#include "ir/ir.h"

/* Indices, outermost first. */
typedef struct kg_order {
    uint8_t count, items[KG_MOST_INDICES];
} kg_order;

/* Each index counts from 0 to its extent. */
typedef struct kg_extents {
    int64_t of[KG_MOST_INDICES];
} kg_extents;

kg_order kg_order_of(kg_index_set set);
kg_index_set kg_order_set(const kg_order *order);
int64_t kg_count_points(const kg_extents *extents, kg_index_set set);

/* What a value is. Mixing two gives the later. A tally is an integer that has no type of its own,
 * such as a literal, and takes that of the arrays. */
typedef enum kg_kind { KG_BOOLEAN, KG_TALLY, KG_SIGNED, KG_UNSIGNED, KG_REAL } kg_kind;

/* A subscript that is not a sum of multiples of indices, or that may leave its axis. */
typedef struct kg_bend {
    const kg_node *subscript;
    size_t axis;
    int64_t length, stride;
} kg_bend;

/* The elements of a view that an access touches: start + strides . counters + the bends. */
typedef struct kg_place {
    const kg_view *view;
    const kg_node *node; /* NULL in the schedule's own arrays */
    int64_t start, strides[KG_MOST_INDICES];
    kg_bend bends[KG_MAX_RANK];
    size_t bend_count;
    kg_index_set indices; /* on which the element depends */
} kg_place;

typedef KG_VECTOR(const kg_place *) kg_places;

typedef struct kg_problem {
    const kg_statement *s;
    kg_schedule *schedule;
    kg_arena *work; /* cleared once the schedule is built */
    kg_shelf *shelf;
    const kg_target *target;
    const kg_backend *blas_backend; /* NULL where no library may be called */
    bool is_saving;                 /* a backward pass may follow */

    const kg_view *views[KG_OWN_SLOTS]; /* by slot; NULL for a number, or an absent array */
    double numbers[KG_MOST_OPERANDS];   /* only those that set a shape may decide anything */

    kg_dtype real_dtype, integer_dtype; /* KG_DTYPE_UNKNOWN if no array has such values */
    kg_type real;                       /* what floats are computed in */
    kg_kind kinds[KG_MOST_RESULTS];     /* of the reduction's components */
    bool is_flag[KG_MOST_RESULTS];      /* a component whose elements are only 0 or 1 */
    kg_kind result_kinds[KG_MOST_RESULTS];
    kg_layout results[KG_MOST_RESULTS];

    size_t whole_rank;
    int64_t starts[KG_MOST_INDICES]; /* an index's value is its start plus its counter */
    kg_extents extents;
    kg_index_set kept, reduced;
    int scanned; /* an index, or -1 */

    const kg_place **places;                /* of the accesses that are read, by node */
    const kg_place *lefts[KG_MOST_RESULTS]; /* by result */
    /* What the forward pass leaves for the backward pass, where it needs to. */
    const kg_place *saved_states[2 * KG_MOST_RESULTS], *saved_results[KG_MOST_RESULTS];
    struct kg_level *levels;
    bool *is_blank; /* by slot: the storage is uninitialised, and stands for zeros */
} kg_problem;

#define KG_REFUSE(p, spot, ...) kg_raise_at((p)->work, KG_BAD_ARGUMENT, spot, __VA_ARGS__)

/* Fills in the rest from the operands' views and numbers, or raises what does not fit. */
void kg_pose_problem(kg_problem *p);
void kg_place_accesses(kg_problem *p); /* again, for other views of the same shapes */
/* Raises unless the user's operator passes a quick test of associativity and of its identity. */
void kg_check_operator(const kg_problem *p);
bool kg_is_whole_number(double number); /* and fits an int64 */
bool kg_has_only_integers(const kg_problem *p);
kg_dtype kg_result_dtype(const kg_problem *p, kg_kind kind);

/* `offsets` are those of the views, by slot. */
bool kg_can_read_in_place(const kg_problem *p, size_t operand, const int64_t *offsets);

/* ---- ranges.c ---- */

/* constant + factors . values of the indices */
typedef struct kg_affine {
    int64_t constant, factors[KG_MOST_NAMED_INDICES];
    kg_index_set indices;
} kg_affine;

bool kg_find_affine(const kg_problem *p, const kg_node *node, kg_affine *form);
/* The least and greatest value of `form`. */
void kg_affine_bounds(const kg_problem *p, const kg_affine *form, int64_t bounds[2]);
int64_t kg_size_of(const kg_problem *p, const kg_node *size);
void kg_find_ranges(kg_problem *p);
/* The index that a subscript is and nothing more, or -1. */
int kg_plain_index(const kg_node *subscript);

/* ---- places.c ---- */

/* Where `access` lies in `view`, which has the shape of its array. */
const kg_place *kg_place_in(const kg_problem *p, const kg_node *access, const kg_view *view);
/* A new row-major array of the schedule's with an element for each point of `order`. */
const kg_place *kg_place_create(const kg_problem *p, const char *name, kg_dtype dtype,
                                const kg_extents *extents, const kg_order *order, bool is_saved);
/* Whether each point of `set` has an element of its own, whatever the other indices are. */
bool kg_place_is_injective(const kg_place *place, const kg_extents *extents, kg_index_set set);
bool kg_places_are_disjoint(const kg_place *x, const kg_place *y, const kg_extents *extents);
/* The accesses to arrays in `nodes` that are values, and not parts of subscripts. */
kg_nodes kg_value_accesses(const kg_problem *p, const kg_nodes *nodes);

#endif
