/* Building IR at a cursor. Nothing is simplified here; src/opt does that. */
#ifndef KG_IR_BUILDER_H
#define KG_IR_BUILDER_H

#include "ir/ir.h"

typedef struct kg_builder {
    kg_module *module;
    kg_region *region;
    kg_value *before;     /* NULL: at the region's end */
    kg_position position; /* given to new instructions */
} kg_builder;

/* New code inherits the source position of the instruction beside it. */
kg_builder kg_builder_before(kg_module *module, kg_value *inst);
kg_builder kg_builder_after(kg_module *module, kg_value *inst);
kg_builder kg_builder_at_start(kg_module *module, kg_region *region);
kg_builder kg_builder_at_end(kg_module *module, kg_region *region);
/* At the end of `region`, with `b`'s position. */
kg_builder kg_builder_inside(const kg_builder *b, kg_region *region);

kg_value *kg_build(kg_builder *b, kg_op op, kg_type type, size_t count, kg_value *const *args);

/* The result has the first operand's type, or is a bool for a comparison. */
kg_value *kg_build1(kg_builder *b, kg_op op, kg_value *x);
kg_value *kg_build2(kg_builder *b, kg_op op, kg_value *x, kg_value *y);
kg_value *kg_build3(kg_builder *b, kg_op op, kg_value *x, kg_value *y, kg_value *z);
/* The second operand is a constant of the first one's type. */
kg_value *kg_build2_int(kg_builder *b, kg_op op, kg_value *x, int64_t y);
kg_value *kg_build2_float(kg_builder *b, kg_op op, kg_value *x, double y);
/* Integer arithmetic that is known not to overflow. */
kg_value *kg_build_unwrapped(kg_builder *b, kg_op op, kg_value *x, kg_value *y);
kg_value *kg_build_unwrapped_int(kg_builder *b, kg_op op, kg_value *x, int64_t y);
kg_value *kg_build_not(kg_builder *b, kg_value *condition);
kg_value *kg_build_select(kg_builder *b, kg_value *condition, kg_value *x, kg_value *y);
kg_value *kg_build_only_if(kg_builder *b, kg_value *condition, kg_value *x);    /* else zero */
kg_value *kg_build_convert(kg_builder *b, kg_op op, kg_type type, kg_value *x); /* x if the same */
kg_value *kg_build_resize(kg_builder *b, kg_type type, kg_value *x, bool is_signed);

kg_value *kg_build_load(kg_builder *b, kg_type type, kg_buffer *buffer, kg_value *offset);
kg_value *kg_build_store(kg_builder *b, kg_buffer *buffer, kg_value *offset, kg_value *value);
kg_value *kg_build_atomic(kg_builder *b, kg_combiner combiner, kg_buffer *buffer, kg_value *offset,
                          kg_value *operand);
/* The byte offset of element `index`, an unsigned integer of any width. */
kg_value *kg_build_offset(kg_builder *b, kg_value *index, uint64_t element_bytes);

/* Collectives over all lanes. */
kg_value *kg_build_barrier(kg_builder *b);
kg_value *kg_build_warp_barrier(kg_builder *b);
kg_value *kg_build_ballot(kg_builder *b, kg_value *condition);
kg_value *kg_build_shuffle(kg_builder *b, kg_op op, kg_value *value, kg_value *lane, int width);
kg_value *kg_build_reduce(kg_builder *b, kg_op op, kg_combiner combiner, kg_value *value);
/* x and y combined by plain arithmetic, and the operand that changes nothing. */
kg_value *kg_build_combine(kg_builder *b, kg_combiner combiner, kg_value *x, kg_value *y);
kg_value *kg_combiner_identity(kg_module *module, kg_combiner combiner, kg_type type);
/* The lane (0 to 31) that `lane` reads in a shuffle. */
kg_value *kg_build_shuffle_source(kg_builder *b, kg_op op, kg_value *lane, kg_value *operand,
                                  kg_value *width);

kg_value *kg_build_thread_rank(kg_builder *b); /* i32: x fastest */
kg_value *kg_build_lane(kg_builder *b);        /* i32 */
kg_value *kg_build_block_rank(kg_builder *b);  /* i64 */
kg_value *kg_build_block_count(kg_builder *b); /* i64 */

/* An `if` with no results; fill its regions through kg_builder_inside. */
kg_value *kg_build_if(kg_builder *b, kg_value *condition);
/* The same, where only the first region matters: returns a builder for it. */
kg_builder kg_build_when(kg_builder *b, kg_value *condition);
kg_value *kg_if_add_result(kg_module *module, kg_value *branch, kg_value *if_true,
                           kg_value *if_false);

/* Lets a pass use a value beyond the `if` that defines it: afterwards each such use is of a new
 * result, which is undefined where the other arm ran. */
void kg_repair_visibility(kg_function *function);
/* A new result of the `if` around `value`: that value, or `otherwise` from the other arm. */
kg_value *kg_export(kg_module *module, kg_value *value, kg_value *otherwise);

/* A loop whose body yields `go` true until that is set. `go` NULL is true; `limit` NULL is none,
 * with an i64 trip counter. */
kg_value *kg_build_loop(kg_builder *b, kg_value *go, kg_value *limit);
/* Adds a variable that stays unchanged until its yield is set; returns the parameter. */
kg_value *kg_loop_add_variable(kg_module *module, kg_value *loop, kg_value *initial);
void kg_loop_set_next(kg_value *param, kg_value *next);
void kg_loop_set_go(kg_value *loop, kg_value *go);
/* Gives a loop a new limit and a new trip counter. Returns the old counter, to be replaced. */
kg_value *kg_loop_renew_trip(kg_module *module, kg_value *loop, kg_value *limit);
kg_value *kg_loop_trip(const kg_value *loop);
kg_value *kg_loop_final(const kg_value *param); /* the result for a parameter */
bool kg_loop_is_counted(const kg_value *loop);  /* it makes exactly `limit` trips */

/* Reports `text` where `failed` holds. `first` and `second` are i64 or NULL. Returns the FAULT,
 * whose site and buffer are filled in by kg_lower_faults. */
kg_value *kg_build_fault(kg_builder *b, kg_value *failed, const char *text, kg_value *first,
                         kg_value *second);

/* Copies an instruction, with its regions. Operands go through `map`, and the copy is added to it.
 */
kg_value *kg_clone(kg_builder *b, const kg_value *inst, kg_map *map);
/* Copies the instructions of `region`; its parameters must be in `map`. */
void kg_clone_region(kg_builder *b, const kg_region *region, kg_map *map);
kg_function *kg_clone_function(const kg_function *function, const char *name);

#endif
