/* Spares the backward kernel a long loop of which it needs only the results, such as a row's sum or
 * a tiled product in front of an activation. The forward kernel stores them, a cell for each
 * thread.
 */
#include "ad/extrema.h"
#include "ad/handover.h"
#include "analysis/effects.h"
#include "analysis/span.h"
#include "opt/opt.h"

/* In loads of a word from global memory. A stored word is written and read, and may well miss the
 * cache where the loop's second reading would not. */
enum { COST_OF_WORD = 16, INSTRUCTIONS_PER_LOAD = 32, SUPPOSED_TRIPS = 64 };

typedef struct summariser {
    kg_sweep *sweep;
    kg_module *module;
    kg_map originals; /* a loop of the forward sweep, or a result of one -> the user's */
    kg_map spans;
    int64_t words; /* that each thread leaves so far */
} summariser;

static bool leaves_only_results(const kg_function *function, const kg_value *loop)
{
    KG_WALK (inst, loop->regions[0])
        if (kg_class(inst) == KG_CLASS_EFFECT)
            return false;
    return kg_writes_only_for_itself(function, loop);
}

/* In instructions. */
static const kg_quantity *cost_of(summariser *m, const kg_value *inst)
{
    kg_quantities *q = m->module->quantities;
    bool is_load = inst->op == KG_OP_LOAD && inst->buffer->space == KG_GLOBAL;
    const kg_quantity *cost = kg_number(q, 0);
    int64_t plain = is_load ? INSTRUCTIONS_PER_LOAD : 1;
    KG_FOR_EACH_REGION (region, inst)
        KG_FOR_EACH (inner, region) {
            const kg_quantity *part = cost_of(m, inner);
            if (part->kind == KG_NUMBER && part->imm < INT32_MAX)
                plain += part->imm;
            else
                cost = kg_calculate(q, KG_SUM, cost, part);
        }
    cost = kg_shifted(q, cost, plain);
    if (inst->op != KG_OP_LOOP)
        return cost;
    const kg_quantity *trips = kg_most_trips(&m->spans, inst);
    return kg_calculate(q, KG_PRODUCT, cost, trips ? trips : kg_number(q, SUPPOSED_TRIPS));
}

static kg_value *users_variable(const summariser *m, const kg_value *result)
{
    const kg_value *extremum = kg_settled_extremum(m->sweep, result);
    return kg_map_get(&m->originals, extremum ? extremum : result);
}

/* Takes the room, if it pays and all summaries stay smaller than the kernel's own buffers. */
static bool reserve(summariser *m, const kg_value *loop, const uint32_t *uses)
{
    int64_t words = 0;
    for (size_t i = 0; i < loop->results.count; i++) {
        const kg_value *result = loop->results.items[i];
        if (uses[result->id] && !users_variable(m, result))
            return false;
        words += uses[result->id] ? 1 + (kg_type_size(result->type) > 4) : 0;
    }
    kg_quantities *q = m->module->quantities;
    const kg_quantity *bytes = kg_scaled(q, kg_launch_threads(m->module), 4 * (m->words + words));
    if (!kg_likely_at_most(q, kg_number(q, words * COST_OF_WORD * INSTRUCTIONS_PER_LOAD),
                           cost_of(m, loop)) ||
        !kg_likely_at_most(q, bytes, kg_plan_user_bytes(m->sweep->plan)))
        return false;
    m->words += words;
    return true;
}

static void hand_over(const summariser *m, kg_value *result, kg_group group)
{
    kg_value *source = users_variable(m, result);
    if (kg_settled_extremum(m->sweep, result))
        source = kg_track_settling(m->module, source);
    kg_hand_over(m->sweep->plan, source, result, result->name ? result->name : "result", group);
}

static void summarise(const summariser *m, kg_value *loop, const uint32_t *uses)
{
    const kg_uniformity *uniformity = kg_analyse_uniformity(m->sweep->function);
    for (size_t i = 0; i < loop->results.count; i++)
        if (uses[loop->results.items[i]->id])
            hand_over(m, loop->results.items[i],
                      kg_value_group(uniformity, loop->results.items[i]));
    /* The loop's barriers may also have ordered what lies around it. */
    bool has_barrier = false, has_warp_barrier = false;
    KG_WALK (inst, loop->regions[0]) {
        has_barrier |= kg_is_block_barrier(inst);
        has_warp_barrier |= inst->op == KG_OP_WARP_BARRIER;
    }
    kg_builder b = kg_builder_before(m->module, loop);
    if (has_barrier || has_warp_barrier)
        has_barrier ? kg_build_barrier(&b) : kg_build_warp_barrier(&b);
    kg_remove(loop);
    kg_resolve_region(m->sweep->function->body);
    kg_clean_up(m->sweep->function);
}

static void note_originals(summariser *m, kg_value *loop)
{
    const kg_map *copies = &m->sweep->copies;
    kg_map_set(&m->originals, kg_map_get(copies, loop), loop);
    for (size_t i = 0; i < loop->results.count; i++)
        kg_map_set(&m->originals, kg_map_get(copies, loop->results.items[i]),
                   loop->results.items[i]);
}

/* The user's outermost loops that have not been considered, in order. */
static kg_values find_loops(const summariser *m)
{
    kg_values loops = {0};
    KG_WALK (inst, m->sweep->function->body)
        if (inst->op == KG_OP_LOOP && kg_map_get(&m->originals, inst) &&
            !kg_enclosing_loop(inst->parent))
            KG_PUSH(m->module->scratch, loops, inst);
    return loops;
}

/* Later loops go first, since earlier ones may then be of no use at all. */
void kg_keep_summaries(kg_sweep *s)
{
    summariser m = {s, s->module, {.module = s->module}, {.module = s->module}, 0};
    KG_WALK (inst, s->user->body)
        if (inst->op == KG_OP_LOOP)
            note_originals(&m, inst);
    const uint32_t *uses = kg_count_uses(s->function);
    for (kg_values loops = find_loops(&m); loops.count > 0;) {
        kg_value *loop = loops.items[--loops.count];
        kg_map_set(&m.originals, loop, NULL);
        if (!leaves_only_results(s->function, loop) || !reserve(&m, loop, uses))
            continue;
        summarise(&m, loop, uses);
        uses = kg_count_uses(s->function);
        loops = find_loops(&m);
    }
}
