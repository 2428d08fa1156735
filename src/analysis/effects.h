/* What a piece of code does to memory. */
#ifndef KG_ANALYSIS_EFFECTS_H
#define KG_ANALYSIS_EFFECTS_H

#include "ir/ir.h"

enum kg_use { KG_LOADED = 1, KG_STORED = 2, KG_UPDATED = 4 /* by an atomic */, KG_POLLED = 8 };
enum { KG_WRITTEN = KG_STORED | KG_UPDATED };

/* A set of kg_use for each buffer, by id, in the scratch arena. KG_POLLED marks volatile access. */
uint8_t *kg_buffer_uses(kg_module *module, const kg_region *region);
/* The instructions that touch each buffer, by id and in order, in the scratch arena. */
kg_values *kg_buffer_accesses(const kg_function *function);

uint64_t kg_shared_bytes(const kg_function *function); /* of the buffers that it uses */

/* Whether `test` holds for `inst` or for anything inside it. */
bool kg_holds(const kg_value *inst, bool (*test)(const kg_value *));
bool kg_region_holds(const kg_region *region, bool (*test)(const kg_value *));
bool kg_is_loop(const kg_value *inst);
bool kg_is_collective(const kg_value *inst);
bool kg_is_block_collective(const kg_value *inst);
bool kg_is_block_barrier(const kg_value *inst); /* with a count or without */
bool kg_is_save(const kg_value *inst);
bool kg_is_rare(const kg_value *inst);

/* Whether running `inst` may change what the thread reads from `buffer`: by writing it, or by a
 * barrier that lets other threads' writes through. */
bool kg_may_change(const kg_value *inst, const kg_buffer *buffer);

#endif
