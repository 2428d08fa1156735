/* Where the bits of differentiated floats go, through values and memory of any type. The files of
 * kg_follow_float_bits share this. */
#ifndef KG_AD_BIT_FLOW_H
#define KG_AD_BIT_FLOW_H

#include "ir/builder.h"

/* Memory is seen in one view for all integers and one for each type of float. A set of views fits
 * in a byte, so a uint64_t holds a set for each byte of a value. */
enum { KG_INTEGER_VIEW, KG_VIEW_COUNT = 1 + KG_TYPE_COUNT - KG_F16 };

static inline unsigned kg_view_of(kg_type type)
{
    return kg_type_is_float(type) ? 1 + type - KG_F16 : KG_INTEGER_VIEW;
}

static inline unsigned kg_view_set(kg_type type)
{
    return 1U << kg_view_of(type);
}

static inline uint64_t kg_in_every_byte(unsigned views)
{
    return views * UINT64_C(0x0101010101010101);
}

unsigned kg_in_any_byte(uint64_t views);

/* What is differentiated, and what is seeded or asked for. */
typedef struct kg_ends {
    const bool *source_buffers, *source_scalars, *sink_buffers;
} kg_ends;

/* Accesses to one buffer that may overlap, directly or through others. */
typedef struct kg_part {
    kg_buffer *buffer;
    unsigned accessed; /* a set of views */
    unsigned filled;   /* those in which it is stored to */
    uint32_t node;     /* that of the first view */
} kg_part;

/* The arrays are by node: the values by id, then the views of each part. */
typedef struct kg_bit_flow {
    kg_module *module;
    kg_ends ends;
    uint32_t value_count; /* values made later are no nodes */
    kg_map parts;         /* of each access */
    uint64_t *possible;   /* the bits that may be set */
    uint64_t *carried;    /* the bits that vary smoothly with a source */
    uint64_t *needed;     /* the bits that a sink varies with */
    uint64_t *held;       /* for each byte, the views of the carrying floats it may be a copy of */
} kg_bit_flow;

/* With `guarded`, a read in another view than the write is taken to be ruled out wherever the
 * result is needed: by a guard where kg_can_guard allows one, else by a refusal. */
kg_bit_flow kg_trace_bits(const kg_function *function, kg_ends ends, bool guarded);

/* Whether `read` may take bits that it needs from carrying memory of another view. */
bool kg_read_crosses(const kg_bit_flow *flow, const kg_value *read);
/* Whether `read` may as well find only what was written in its own view. */
bool kg_can_guard(const kg_bit_flow *flow, const kg_value *read);
/* The bytes of `read` that its guard must cover. */
uint64_t kg_guarded_bytes(const kg_bit_flow *flow, const kg_value *read);
/* Whether the buffer's declaration leaves open what it holds. */
bool kg_is_untyped(const kg_buffer *buffer);
/* Whether `inst` shifts its first operand by a constant: to the left if `shift` is positive. */
bool kg_is_constant_shift(const kg_value *inst, int *shift);
/* Whether each bit of `inst` is that bit of one operand, or is decided by the two alone. */
bool kg_is_bitwise(const kg_bit_flow *flow, const kg_value *inst);

/* Refuses, or guards at run time, each route that is left. Returns whether it added guards. */
bool kg_check_float_bits(kg_function *function, kg_ends ends);

#endif
