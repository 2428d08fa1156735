/* Building what one cpu worker does for a whole block: code that runs once, between sweeps. A sweep
 * is a loop over the block's threads.
 *
 * Each value of the original function is a scalar, is recomputed in each sweep that needs it, or is
 * computed in one sweep. In the last case it gets an array, with a cell for each thread, when code
 * outside that sweep first asks for it.
 */
#ifndef KG_LOWER_SWEEPS_H
#define KG_LOWER_SWEEPS_H

#include "ir/builder.h"

typedef struct kg_sweep {
    kg_value *loop; /* the outermost */
    kg_builder body;
    kg_value *indices[3], *rank;
    kg_value *vector; /* counts the vectors of threads in the block */
    bool repeats;     /* it lies in a loop */
} kg_sweep;

typedef struct kg_sweeper {
    kg_function *function;
    kg_builder block; /* where the next sweep goes */
    kg_sweep *open;   /* the sweep that is being filled, or NULL */
    struct kg_home *homes;
    kg_map in_sweep, in_block; /* from original values */
} kg_sweeper;

/* Builds into `body`. The function's own body is the original, and must not change from here on. */
kg_sweeper kg_sweeper_start(kg_function *function, kg_region *body);

/* Moves `b` into a new loop, and returns its counter. */
kg_value *kg_enter_loop(kg_builder *b, uint32_t trips, const char *name);
kg_value *kg_enter_loop_of(kg_builder *b, kg_value *trips, const char *name);
/* The same for a loop that takes `count` items a vector at a time; returns each lane's item. */
kg_value *kg_enter_vectors(const kg_sweeper *s, kg_builder *b, uint32_t count, const char *name);
kg_value *kg_vector_lane(const kg_sweeper *s); /* 0 where there are no vectors */
/* `x * factor + y`, for numbers too small to wrap. */
kg_value *kg_build_index(kg_builder *b, kg_value *x, int64_t factor, kg_value *y);

/* For code that runs once, before the open sweep. */
kg_builder kg_before_sweep(const kg_sweeper *s);

/* An array has cells up to the end of the last warp. A bool takes an i32 cell. */
kg_buffer *kg_new_array(kg_sweeper *s, const char *name, kg_type type, uint32_t cells);
kg_value *kg_build_cell_load(kg_builder *b, kg_type type, kg_buffer *array, kg_value *index);
void kg_build_cell_store(kg_builder *b, kg_buffer *array, kg_value *index, kg_value *value);
uint32_t kg_padded_threads(const kg_module *module); /* at most */

/* Where an original value is to be found from now on. */
void kg_set_scalar(kg_sweeper *s, const kg_value *value, kg_value *scalar);
void kg_set_in_sweep(kg_sweeper *s, const kg_value *value, kg_value *computed);
void kg_set_array(kg_sweeper *s, const kg_value *value, kg_buffer *array);
/* Leaves `inst` to be recomputed wherever it is used, if that is cheap. */
bool kg_defer(kg_sweeper *s, const kg_value *inst);

bool kg_is_scalar(const kg_sweeper *s, const kg_value *value);
bool kg_is_recomputed(const kg_sweeper *s, const kg_value *value); /* a scalar is too */

/* The current thread's value, in the open sweep. */
kg_value *kg_thread_value(kg_sweeper *s, kg_value *value);
/* The first thread's value, and an array of all threads' values that the open sweep does not
 * write. These end the open sweep if they need its work. */
kg_value *kg_first_value(kg_sweeper *s, kg_value *value);
kg_buffer *kg_value_array(kg_sweeper *s, kg_value *value);

/* Copies an instruction into the open sweep, or to run once with the first thread's operands. */
kg_value *kg_copy_to_sweep(kg_sweeper *s, const kg_value *inst);
kg_value *kg_copy_to_block(kg_sweeper *s, const kg_value *inst);

/* Builds a shuffle, WARP_REDUCE or BLOCK_REDUCE from arrays. */
void kg_sweep_collective(kg_sweeper *s, const kg_value *inst);

#endif
