/* Shadows: the memory that holds a buffer's tangents or adjoints, in either mode.
 *
 * A shadow has its buffer's layout. The derivative of a 16-bit float is a float32, so the shadow of
 * a buffer that holds any is stretched to twice the size.
 */
#ifndef KG_AD_SHADOWS_H
#define KG_AD_SHADOWS_H

#include "ad/activity.h"
#include "ir/builder.h"

typedef struct kg_shadow {
    kg_buffer *buffer; /* NULL where the primal is not active */
    unsigned stretch;  /* 1 or 2 */
    kg_type cell;      /* the narrowest derivative in it */
    /* Of a global buffer: what the caller passes in and gets back, or NULL. */
    kg_buffer *given, *wanted;
    bool is_read_only;   /* `buffer` is `given` */
    bool is_contested;   /* forward mode: it takes exchanges under a lock */
    bool needs_no_start; /* every element is stored before it is read */
    bool has_late_adds;  /* a later launch adds to it */
} kg_shadow;

typedef struct kg_shadows {
    kg_plan *plan;
    const kg_activity *activity;
    kg_shadow *of; /* by the primal's id */
    size_t count;
} kg_shadows;

kg_type kg_derivative_type(kg_type type);
kg_value *kg_build_sum(kg_builder *b, kg_value *x, kg_value *y); /* NULL stands for zero */
kg_value *kg_or_zero(kg_module *module, kg_value *derivative, kg_type primal_type);
kg_value *kg_derivative_of(const kg_map *derivatives, const kg_value *value); /* maybe a zero */
void kg_name_derivative(kg_module *module, kg_value *derivative, const kg_value *primal);

/* Finds each buffer's layout, and adds the caller's buffers to the plan. `given` and `wanted` are
 * by parameter, and the ports are in `layer`. No shadow has its `buffer` yet. */
kg_shadows *kg_find_shadows(kg_plan *plan, const kg_activity *activity, const bool *given,
                            const bool *wanted, size_t layer);
/* Gives every active buffer its shadow, once `is_read_only` has been chosen. */
void kg_place_shadows(kg_shadows *shadows);
/* A buffer for the shadow that is none of the caller's. A global one is not yet provided. */
kg_buffer *kg_add_own_shadow(kg_plan *plan, const kg_shadow *shadow, kg_buffer *primal);

/* Loads from the caller's `given` what the shadow would start with at `offset`. */
kg_value *kg_build_given_load(kg_builder *b, const kg_shadow *shadow, kg_value *offset,
                              kg_type type);

/* Lets `function`, the only one that uses the shadows, work on the caller's 16-bit buffers where it
 * only loads from a stretched shadow, or only stores to it. */
bool kg_narrow_shadows(kg_function *function, kg_shadows *shadows);

const kg_quantity *kg_shadow_bytes(const kg_plan *plan, const kg_shadow *shadow);

/* The steps that set the global shadows to what was given, and that hand over what is wanted. */
void kg_plan_shadow_starts(const kg_shadows *shadows, kg_phase phase);
void kg_plan_shadow_ends(const kg_shadows *shadows, kg_phase phase);
/* Fills `to` with the contents of `from`, or with zeros if that is NULL. */
void kg_plan_transfer(kg_plan *plan, kg_phase phase, kg_buffer *to, kg_buffer *from, bool converts);
/* Converts between a float32 buffer and a narrower one. */
void kg_plan_conversion(kg_plan *plan, kg_phase phase, kg_buffer *to, kg_buffer *from);

const kg_shadow *kg_shadow_of(const kg_shadows *shadows, const kg_buffer *primal); /* or NULL */
kg_value *kg_build_shadow_offset(kg_builder *b, const kg_shadow *shadow, kg_value *offset);

/* Zeroes the shadow under a store of `type` at the primal's `offset`. With `keep_own`, the cell
 * that holds the stored float's own derivative is left alone. */
void kg_build_shadow_clear(kg_builder *b, const kg_shadow *shadow, kg_value *offset, kg_type type,
                           bool keep_own);

/* Zeroes a private buffer, or a shared one with the whole block's help and no barrier. */
void kg_build_zero_fill(kg_builder *b, kg_buffer *buffer, kg_type cell);

/* For a minimum or maximum: the group's sum of `amount`, over the number of threads that win. */
kg_value *kg_build_winners_share(kg_builder *b, kg_op reduce, kg_value *amount, kg_value *wins);

#endif
