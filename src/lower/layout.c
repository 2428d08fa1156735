/* Lays out shared memory on a GPU, where static arrays have a lower limit than dynamic memory.
 *
 * Needs:   all shared buffers together fit the target.
 * Ensures: those without an offset fit the static limit.
 */
#include "lower/layout.h"

#include "lower/lower.h"

enum { SHARED_ALIGNMENT = 16 };

static uint64_t round_up(uint64_t size, uint64_t alignment)
{
    return (size + alignment - 1) / alignment * alignment;
}

kg_buffer *kg_place_copy(kg_function *function, const kg_buffer *buffer, uint64_t size,
                         uint64_t alignment)
{
    kg_buffer *copy = kg_module_add_buffer(function->module, buffer->name, KG_SHARED, buffer->role,
                                           buffer->dtype, size);
    copy->origin = buffer->origin;
    copy->position = buffer->position;
    copy->offset = (int64_t)function->dynamic_bytes;
    function->dynamic_bytes += round_up(size ? size : 1, alignment);
    return copy;
}

bool kg_lower_shared_layout(kg_function *function, const kg_target *target)
{
    kg_module *module = function->module;
    kg_buffer **places = KG_NEW_ARRAY(module->scratch, kg_buffer *, module->buffers.count);
    uint64_t static_bytes = 0;
    function->dynamic_bytes = 0;
    KG_WALK (inst, function->body) {
        kg_buffer *buffer = inst->buffer;
        if (!buffer || buffer->space != KG_SHARED)
            continue;
        if (!places[buffer->id]) {
            uint64_t size = round_up(buffer->size ? buffer->size : 1, SHARED_ALIGNMENT);
            bool fits = static_bytes + size <= target->max_static_shared_bytes;
            static_bytes += fits ? size : 0;
            places[buffer->id] =
                fits ? buffer : kg_place_copy(function, buffer, buffer->size, SHARED_ALIGNMENT);
        }
        inst->buffer = places[buffer->id];
    }
    return function->dynamic_bytes > 0;
}
