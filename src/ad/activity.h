/* Activity: which floats lie on a path from something that the derivative is by (a source) to
 * something that it is of (a sink). A buffer counts as one place, whatever the order of accesses.
 */
#ifndef KG_AD_ACTIVITY_H
#define KG_AD_ACTIVITY_H

#include "ad/ad.h"

typedef struct kg_activity kg_activity;

/* Raises KG_UNSUPPORTED where an atomic's result is active. Lives in the module's arena. */
kg_activity *kg_analyse_activity(kg_module *module, const kg_request *request);
bool kg_is_active(const kg_activity *activity, const kg_value *value); /* false for later values */
bool kg_buffer_is_active(const kg_activity *activity, const kg_buffer *buffer);
/* Lets `copy`, a value made later, count as `original` does. */
void kg_share_activity(kg_activity *activity, const kg_value *copy, const kg_value *original);
void kg_set_activity(kg_activity *activity, const kg_value *value, bool is_active);

/* Whether the atomic leaves one of its operands, or the old value, in the cell. */
bool kg_atomic_selects(const kg_value *atomic);

#endif
