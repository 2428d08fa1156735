/* Writing one kernel of a schedule as IR. Sizes and strides are the kernel's arguments, so that
 * other shapes mostly give the same kernel. */
#ifndef KG_FORMULA_WRITER_H
#define KG_FORMULA_WRITER_H

#include "formula/problem.h"
#include "ir/builder.h"

/* ---- writer.c ---- */

typedef struct kg_writer {
    const kg_problem *p;
    kg_module *module;
    kg_builder b;
    kg_type index; /* of counters and of offsets in elements */
    kg_extents extents;
    kg_places places; /* which decide where neighbouring indices are counted as one */
    bool has_runs;    /* a thread takes neighbouring elements, so alignment matters */
    kg_job *job;
    kg_values scalars; /* by the job's scalars */
    KG_VECTOR(kg_buffer *) buffers;
} kg_writer;

/* `most_points` bounds every counter. */
kg_writer *kg_writer_create(const kg_problem *p, const char *name, const kg_extents *extents,
                            int64_t most_points);
/* Adds the kernel to the schedule. */
void kg_writer_finish(kg_writer *w);

kg_value *kg_build_argument(kg_writer *w, kg_type type, kg_scalar_source source);
/* A number of type `index` that is an argument, unless it is so small that it pays to compile in.
 */
kg_value *kg_build_size(kg_writer *w, const char *name, int64_t size);
kg_value *kg_build_plus(kg_writer *w, kg_value *x, kg_value *y); /* these three never wrap */
kg_value *kg_build_times(kg_writer *w, kg_value *x, kg_value *y);
kg_value *kg_build_step(kg_writer *w, kg_value *x, int64_t scale, kg_value *y); /* x scale + y */
kg_value *kg_build_and(kg_writer *w, kg_value *x, kg_value *y);                 /* NULL is true */
/* Moves the cursor into an `if`, unless `condition` is NULL. Returns the cursor to come back to. */
kg_builder kg_enter_when(kg_writer *w, kg_value *condition);
kg_values kg_build_shuffles(kg_writer *w, kg_op op, const kg_values *values, int distance);
kg_buffer *kg_buffer_of(kg_writer *w, const kg_view *view);
const char *kg_index_name(const kg_problem *p, int index);

/* ---- spread.c ---- */

/* A counter for each index. Indices that are counted as one share a run. */
typedef struct kg_point {
    kg_value *counters[KG_MOST_INDICES];
    kg_value *runs[KG_MOST_INDICES]; /* at the innermost index of each: its counter */
    kg_order members[KG_MOST_INDICES];
} kg_point;

/* Sets the counters of `order` to its point number `flat`, the last index counting fastest. */
void kg_point_set(kg_writer *w, kg_point *point, const kg_order *order, kg_value *flat);
kg_point *kg_origin(kg_writer *w); /* where every counter is zero */
/* Whether a step of `outer` is a whole pass of `inner`: in one place, and in all of the writer's.
 */
bool kg_indices_adjoin(const kg_place *place, const kg_extents *extents, int outer, int inner);
bool kg_all_adjoin(const kg_writer *w, int outer, int inner);

enum { KG_MOST_COPIES = 4 };

/* How points are shared out. A team of one thread or one warp takes `copies` points. */
typedef struct kg_spread {
    int lanes, copies;
    kg_order row;   /* along neighbouring teams */
    kg_order outer; /* along blocks; the copies too, if there is any */
    kg_order slab;  /* along blocks, the same for all copies */
    bool is_scalar; /* cpu: threads are not to run as vectors */
} kg_spread;

typedef struct kg_team {
    kg_point points[KG_MOST_COPIES];
    kg_value *writes[KG_MOST_COPIES]; /* false for a point that only repeats another; or NULL */
    kg_value *lane;
} kg_team;

/* Sets the kernel's shape, and finds the points of the thread's team. */
kg_team *kg_spread_points(kg_writer *w, const kg_spread *spread);

/* ---- operations.c ---- */

/* A value has a real form if its kind is KG_REAL, and a whole one if it is known to be whole. */
typedef struct kg_datum {
    kg_kind kind;
    kg_value *real, *whole; /* the latter an integer or a bool */
} kg_datum;

kg_type kg_kind_type(const kg_problem *p, kg_kind kind);
kg_dtype kg_kind_dtype(const kg_problem *p, kg_kind kind);
kg_datum kg_datum_of(kg_kind kind, kg_value *value);
kg_value *kg_build_as(kg_writer *w, kg_datum datum, kg_kind kind); /* of kg_kind_type */
kg_value *kg_build_less(kg_writer *w, kg_kind kind, kg_value *x, kg_value *y);
kg_datum kg_tally(const kg_writer *w, int64_t number);
kg_value *kg_build_truth(kg_writer *w, kg_datum datum); /* a bool */
/* An operator or a function on the values of its arguments, which it may change. */
kg_datum kg_build_call(kg_writer *w, const kg_node *call, kg_datum *args);

/* ---- expressions.c ---- */

/* Expressions at one point. What it has built stays in its memo, so it keeps to one region. */
typedef struct kg_instance {
    kg_writer *w;
    const kg_point *point;
    kg_datum *memo;          /* by node */
    kg_value *const *inputs; /* the operator's arguments, or what the pipe is given */
} kg_instance;

kg_instance kg_instance_at(kg_writer *w, const kg_point *point);
kg_datum kg_build_node(kg_instance *at, const kg_node *node);
/* The right side, in the reduction's kinds. */
kg_values kg_build_values(kg_instance *at);
/* The user's operator. Arrays that it captures are taken from `at`'s memo where that has them. */
kg_values kg_build_operator(const kg_instance *at, const kg_values *left, const kg_values *right,
                            kg_kind *kinds);

/* ---- maths.c ---- */

bool kg_find_maths(const char *name, kg_op *op);
/* The host's version of a maths op, with a second operand that one of one ignores; else false. */
bool kg_evaluate_maths(kg_op op, double x, double y, double *result);

/* ---- accesses.c ---- */

/* `value` modulo `length`. One that is near lies from -length to 2 length. */
kg_value *kg_build_wrapped(kg_builder *b, kg_value *value, kg_value *length, bool is_near);
kg_datum kg_build_read(kg_instance *at, const kg_place *place);
kg_value *kg_build_read_as(kg_instance *at, const kg_place *place, kg_kind kind);

typedef enum kg_write_mode { KG_STORE, KG_ADD, KG_ADD_ATOMICALLY } kg_write_mode;
void kg_build_write(kg_instance *at, const kg_place *place, kg_write_mode mode, kg_datum datum);

/* Faults where a subscript in `nodes` leaves its axis, on the path that their conditions take.
 * Other code takes such an element for zero, and writes nothing there. */
void kg_build_checks(kg_instance *at, const kg_nodes *nodes);
void kg_build_place_check(kg_instance *at, const kg_place *place, kg_value *is_taken);

/* ---- functions.c ---- */

/* Inlines a device function of the user's. `width` values at a time make one argument. It gives
 * `width` results of `kinds`. */
kg_values kg_build_device_call(kg_writer *w, const kg_node *name, const kg_values *arguments,
                               size_t width, const kg_kind *kinds);

/* ---- pullback.c ---- */

/* Reverse mode over straight code: adjoints by value, which the caller seeds and reads. */
typedef struct kg_pullback {
    kg_writer *w;
    const kg_value *before; /* the instruction in front of the code, or NULL */
    kg_map adjoints;
} kg_pullback;

kg_pullback kg_pullback_begin(kg_writer *w); /* at the cursor */
void kg_pullback_seed(kg_pullback *pull, kg_value *value, kg_value *seed);
void kg_pullback_sweep(kg_pullback *pull);
kg_value *kg_pullback_result(const kg_pullback *pull, const kg_value *value); /* maybe a zero */

#endif
