/* Snapshots: values and whole buffers that go on the tape together, and come back together. */
#ifndef KG_LOWER_SNAPSHOTS_H
#define KG_LOWER_SNAPSHOTS_H

#include "analysis/uniformity.h"
#include "ir/builder.h"

/* Private buffers, and shared ones where the whole block takes the snapshot at once. */
typedef KG_VECTOR(kg_buffer *) kg_buffers;

typedef struct kg_snapshot {
    kg_values like;   /* values with the types and names of those saved */
    kg_group *groups; /* who agrees on each of them */
    kg_buffers buffers;
    uint64_t first_edge; /* of one for each value and buffer */
} kg_snapshot;

void kg_push_snapshot(kg_builder *b, const kg_snapshot *snapshot, kg_value *const *values);
/* Puts the buffers back, and gives the values in the scratch arena. */
kg_value **kg_pop_snapshot(kg_builder *b, const kg_snapshot *snapshot);
/* A barrier, if any of the buffers is shared. */
void kg_order_snapshot(kg_builder *b, const kg_snapshot *snapshot);

int64_t kg_snapshot_words(const kg_module *module, const kg_snapshot *snapshot);

#endif
