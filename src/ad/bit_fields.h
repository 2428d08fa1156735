/* Building the float that some bytes of other values spell. */
#ifndef KG_AD_BIT_FIELDS_H
#define KG_AD_BIT_FIELDS_H

#include "ad/bit_flow.h"

/* How far apart two instructions may lie that move parts of one float. */
enum { KG_MAX_FIELD_SPAN = 256 };

typedef struct kg_byte {
    kg_value *value;
    unsigned index; /* from the low end */
} kg_byte;

typedef struct kg_field {
    kg_type type;
    /* The bytes are known to be a float, so that a NaN's payload is free. Otherwise they may be an
     * integer that shares memory with floats, and are only moved. */
    bool is_number;
    kg_byte bytes[8];
} kg_field;

/* The bytes of `value` from `first` on. */
kg_field kg_field_of(kg_value *value, unsigned first, kg_type type, bool is_number);

typedef struct kg_field_builder kg_field_builder;

kg_field_builder *kg_field_builder_create(const kg_bit_flow *flow);

/* A value with the field's type and bits. As far back as a float's route can be followed, it comes
 * by float operations. The field's values must be nodes of the flow, and visible at the cursor. */
kg_value *kg_build_field(kg_field_builder *fields, kg_builder *b, kg_field field);

#endif
