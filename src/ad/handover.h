/* Passes in which one launch leaves a few values of each thread for a later launch. */
#ifndef KG_AD_HANDOVER_H
#define KG_AD_HANDOVER_H

#include "ad/sweep.h"

/* A global buffer with a cell for each thread of the user's launch. It starts undefined. */
kg_buffer *kg_add_thread_cells(kg_plan *plan, const char *name, kg_type type, kg_provider provider);
void kg_build_own_store(kg_builder *b, kg_buffer *cells, kg_value *value);
kg_value *kg_build_own_load(kg_builder *b, kg_buffer *cells, kg_type type);
const kg_quantity *kg_launch_threads(const kg_module *module);

/* Whether `loop` writes no global memory, and nothing that the rest of `function` reads. */
bool kg_writes_only_for_itself(const kg_function *function, const kg_value *loop);
/* Has the forward kernel store its loop's result `source`, and loads that in place of `result`, on
 * which `group` agrees. */
void kg_hand_over(kg_plan *plan, kg_value *source, kg_value *result, const char *name,
                  kg_group group);

/* Where the finished backward kernel runs one of the user's long loops only for its results, has
 * the user's kernel leave those behind instead. */
void kg_keep_summaries(kg_sweep *s);

/* Where a few irregular adds are all that keeps a gradient from being stored, takes them out of
 * `function`, the only one that uses the shadows. Returns a function that makes them and must run
 * next, with the user's launch shape; or NULL. */
kg_function *kg_postpone_adds(kg_function *function, kg_shadows *shadows);

#endif
