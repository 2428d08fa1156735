/* How many directions one kernel carries in forward mode, and what running it again takes.
 *
 * More directions share more of the kernel's own work, until their tangents no longer fit on the
 * chip. So the number is the least of what registers, shared memory, the list of arguments and the
 * size of the code allow. It decides only the speed: whatever passes a limit spills.
 */
#include "ad/forward.h"
#include "analysis/effects.h"
#include "ir/shape.h"

enum {
    BLOCK_REGISTERS = 65536, /* of 4 bytes, on every GPU of the last ten years or more */
    THREAD_REGISTERS = 255,
    SPARE_REGISTERS = 16, /* for addresses, and the insides of maths functions */
    USUAL_ARGUMENTS = 120,
    MOST_INSTRUCTIONS = 20000
};

/* What the kernel takes of some resource, and what each direction adds. */
typedef struct demand {
    uint64_t own, each;
} demand;

static size_t fit(size_t count, demand d, uint64_t limit)
{
    uint64_t room = d.each == 0 ? count : limit > d.own ? (limit - d.own) / d.each : 0;
    return room < count ? (size_t)room : count;
}

/* ---- Registers ---- */

/* Walks backwards, keeping the values that are live and the most that ever were. */
typedef struct pressure {
    const kg_activity *activity;
    bool *is_live;
    demand now, peak;
} pressure;

static void set_live(pressure *p, const kg_value *value, bool is_live)
{
    if (kg_class(value) == KG_CLASS_LEAF || p->is_live[value->id] == is_live)
        return;
    p->is_live[value->id] = is_live;
    uint64_t words = kg_type_size(value->type) > 4 ? 2 : 1;
    uint64_t tangent = kg_is_active(p->activity, value) ? words : 0;
    p->now.own = is_live ? p->now.own + words : p->now.own - words;
    p->now.each = is_live ? p->now.each + tangent : p->now.each - tangent;
    p->peak.own = p->now.own > p->peak.own ? p->now.own : p->peak.own;
    p->peak.each = p->now.each > p->peak.each ? p->now.each : p->peak.each;
}

static void set_all_live(pressure *p, const kg_values *values, bool is_live)
{
    for (size_t i = 0; i < values->count; i++)
        set_live(p, values->items[i], is_live);
}

static void measure_region(pressure *p, kg_module *module, const kg_region *region)
{
    set_all_live(p, &region->yields, true);
    KG_FOR_EACH_REVERSE (inst, region) {
        set_live(p, inst, false);
        set_all_live(p, &inst->results, false);
        if (inst->op == KG_OP_LOOP) { /* the next trip needs them too */
            kg_values outer = kg_free_values(module, inst);
            set_all_live(p, &outer, true);
        }
        KG_FOR_EACH_REGION (inner, inst)
            measure_region(p, module, inner);
        set_all_live(p, &inst->args, true);
    }
    set_all_live(p, &region->params, false);
}

static demand count_registers(const kg_function *function, const kg_activity *activity)
{
    kg_module *module = function->module;
    pressure p = {activity, .is_live = KG_NEW_ARRAY(module->scratch, bool, module->value_count)};
    measure_region(&p, module, function->body);
    p.peak.own += SPARE_REGISTERS;
    return p.peak;
}

/* ---- Memory and code ---- */

static bool holds_narrow_floats(const kg_buffer *buffer)
{
    return buffer->dtype == KG_DTYPE_FLOAT16 || buffer->dtype == KG_DTYPE_BFLOAT16;
}

static demand count_shared_bytes(const kg_function *function, const kg_activity *activity)
{
    kg_module *module = function->module;
    const uint8_t *uses = kg_buffer_uses(module, function->body);
    demand d = {0};
    for (size_t i = 0; i < module->buffers.count; i++) {
        const kg_buffer *buffer = module->buffers.items[i];
        uint64_t bytes = uses[i] && buffer->space == KG_SHARED ? (buffer->size + 15) / 16 * 16 : 0;
        d.own += bytes;
        if (kg_buffer_is_active(activity, buffer))
            d.each += holds_narrow_floats(buffer) ? 2 * bytes : bytes;
    }
    return d;
}

static demand count_arguments(const kg_function *function, const kg_activity *activity)
{
    kg_values inputs = kg_function_inputs(function);
    demand d = {inputs.count, 0};
    for (size_t i = 0; i < inputs.count; i++) {
        const kg_value *input = inputs.items[i];
        d.each += input->op == KG_OP_ADDRESS ? kg_buffer_is_active(activity, input->buffer)
                                             : kg_is_active(activity, input);
    }
    return d;
}

static demand count_instructions(const kg_function *function, const kg_activity *activity)
{
    demand d = {kg_region_size(function->body), 0};
    KG_WALK (inst, function->body)
        d.each += kg_is_active(activity, inst) ? 2 : 0;
    return d;
}

size_t kg_fit_directions(const kg_plan *plan, const kg_activity *activity, const kg_target *target,
                         size_t offered)
{
    if (plan->disorder)
        return offered;
    const kg_function *kernel = plan->module->functions.items[0];
    uint64_t registers = BLOCK_REGISTERS / kg_most_block_threads(plan->module);
    size_t count = fit(offered, count_registers(kernel, activity),
                       registers < THREAD_REGISTERS ? registers : THREAD_REGISTERS);
    count = fit(count, count_shared_bytes(kernel, activity), target->max_shared_bytes);
    count = fit(count, count_arguments(kernel, activity),
                target->max_arguments ? target->max_arguments : USUAL_ARGUMENTS);
    count = fit(count, count_instructions(kernel, activity), MOST_INSTRUCTIONS);
    return count ? count : 1;
}

/* ---- Running again ---- */

/* In a kernel without races, only what an atomic returns or exchanges depends on the order. */
const kg_value *kg_find_disorder(const kg_function *function)
{
    const uint32_t *uses = kg_count_uses(function);
    KG_WALK (inst, function->body) {
        if ((inst->op != KG_OP_ATOMIC && inst->op != KG_OP_COMPARE_SWAP) ||
            inst->buffer->space == KG_PRIVATE)
            continue;
        if (inst->op == KG_OP_COMPARE_SWAP || inst->imm == KG_COMBINE_EXCHANGE || uses[inst->id])
            return inst;
    }
    return NULL;
}

void kg_plan_repeats(kg_plan *plan)
{
    kg_module *module = plan->module;
    uint8_t *uses = KG_NEW_ARRAY(module->scratch, uint8_t, module->buffers.count);
    for (size_t i = 0; i < module->functions.count; i++) {
        const uint8_t *own = kg_buffer_uses(module, module->functions.items[i]->body);
        for (size_t j = 0; j < module->buffers.count; j++)
            uses[j] |= own[j];
    }
    for (size_t i = 0; i < plan->allocations.count; i++) {
        const kg_allocation *allocation = &plan->allocations.items[i];
        unsigned use = uses[allocation->buffer->id];
        if (allocation->provider == KG_FROM_CALLER && use & KG_WRITTEN &&
            use & (KG_LOADED | KG_UPDATED))
            kg_plan_add_copy(plan, &plan->initial_copies, allocation->buffer);
    }
    plan->disorder = kg_find_disorder(module->functions.items[0]);
}
