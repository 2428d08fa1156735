/* Finds the global buffers that a function only adds to. Where such a buffer is small, every block
 * adds to the same few cache lines, and workers would spend their time taking those from each
 * other. So each gets room in the worker's scratch, to which the entry point may divert the adds.
 */
#include "lower/lanes.h"
#include "lower/layout.h"
#include "lower/lower.h"

enum { LARGEST_SUM = 64 * 1024, MOST_SUMS = 16 };

typedef struct usage {
    kg_type added; /* KG_VOID if there is no add */
    bool has_other_use;
} usage;

static void note_usage(usage *usages, const kg_value *inst, const uint32_t *uses)
{
    if (!inst->buffer)
        return;
    usage *use = &usages[inst->buffer->id];
    bool is_add = inst->op == KG_OP_ATOMIC && inst->imm == KG_COMBINE_ADD && uses[inst->id] == 0 &&
                  kg_type_size(inst->type) >= 4;
    use->has_other_use |= !is_add || (use->added != KG_VOID && use->added != inst->type);
    use->added = inst->type;
}

bool kg_plan_worker_sums(kg_function *function)
{
    if (kg_may_hold_locks(function))
        return false;
    kg_module *module = function->module;
    usage *usages = KG_NEW_ARRAY(module->scratch, usage, module->buffers.count);
    kg_values inputs = kg_function_inputs(function);
    const uint32_t *uses = kg_count_uses(function);
    KG_WALK (inst, function->body)
        note_usage(usages, inst, uses);
    for (size_t i = 0; i < inputs.count && function->worker_sums.count < MOST_SUMS; i++) {
        kg_buffer *buffer = inputs.items[i]->buffer;
        bool is_only_accessed = inputs.items[i]->op == KG_OP_ADDRESS && !uses[inputs.items[i]->id];
        if (!is_only_accessed || usages[buffer->id].has_other_use)
            continue;
        kg_buffer *sum = kg_place_copy(function, buffer, LARGEST_SUM, KG_CACHE_LINE);
        sum->origin = buffer;
        KG_PUSH(module->arena, function->worker_sums, sum);
    }
    return function->worker_sums.count > 0;
}
