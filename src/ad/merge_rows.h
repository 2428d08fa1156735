/* Merges the adds of a filter along a row, where each lane adds to its own cell and to those of the
 * lanes just below it. */
#ifndef KG_AD_MERGE_ROWS_H
#define KG_AD_MERGE_ROWS_H

#include "ad/accumulate.h"

/* Emits such adds, and leaves the rest in `adds`. The whole warp must be at `b`. */
void kg_merge_rows(const kg_indices *indices, kg_builder *b, kg_adds *adds);

#endif
