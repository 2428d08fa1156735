/* Bringing the forward sweep's values back where the reverse sweep needs them.
 *
 * Values outside all branches and loops are still in scope. The reverse of an arm or of a loop's
 * body starts by replaying that region: arithmetic is repeated, and so is a load whose memory is as
 * it was. The rest is kept: handed out of the branches around it and, in a loop, saved on the tape.
 *
 * Memory is as it was if no store can follow the load, or if the reverse sweep has taken back every
 * store since. The latter costs one saved value for each store instead of one for each load.
 */
#include "ad/sweep.h"
#include "analysis/effects.h"
#include "analysis/ownership.h"
#include "analysis/range.h"
#include "opt/suppose.h"

enum { LONGEST_BOUNDED_LOOP = 1 << 16, LARGEST_REPEAT = 400 };

kg_value *kg_primal(const kg_sweep *s, kg_value *value)
{
    return kg_map_value(&s->replayed, kg_resolve(value));
}

kg_value *kg_add_edge(kg_sweep *s, kg_value *value, kg_region *from, kg_region *to)
{
    kg_builder end = kg_builder_at_end(s->module, from), start = kg_builder_at_start(s->module, to);
    kg_value *restore = kg_build(&start, KG_OP_RESTORE, value->type, 0, NULL);
    kg_build(&end, KG_OP_SAVE, KG_VOID, 1, &value)->imm = restore->imm = s->edges.count;
    KG_PUSH(s->module->arena, s->edges, NULL);
    restore->name = value->name;
    return restore;
}

static kg_value *save_on_tape(kg_sweep *s, kg_value *value, kg_value *loop, kg_group group)
{
    const kg_value *reversed = kg_map_get(&s->reversed_loops, loop);
    kg_value *restore = kg_add_edge(s, value, loop->regions[0], reversed->regions[0]);
    restore->flags =
        kg_group_flags(kg_narrower_group(group, kg_control_group(s->uniformity, loop)));
    return restore;
}

static kg_value *keep(kg_sweep *s, kg_value *value)
{
    kg_value *kept = kg_map_get(&s->kept, value);
    if (kept)
        return kept;
    kg_group group = kg_value_group(s->uniformity, value);
    kg_value *owner = kg_defining_region(value)->owner;
    for (kept = value; owner && owner->op == KG_OP_IF; owner = owner->parent->owner) {
        kept = kg_export(s->module, kept, kg_undef(s->module, value->type));
        group = kg_narrower_group(group, kg_control_group(s->uniformity, owner));
    }
    if (owner)
        kept = save_on_tape(s, kept, owner, group);
    kg_map_set(&s->kept, value, kept);
    return kept;
}

/* What has happened to memory between a point and the end of the region, going backwards. */
typedef struct later {
    bool *stored; /* by buffer id */
    bool barrier;
} later;

static void note_later(later *after, const kg_value *inst)
{
    if (kg_writes_memory(inst))
        after->stored[inst->buffer->id] = true;
    after->barrier |= kg_orders_memory(inst);
}

static void find_repeatable(kg_sweep *s, const kg_region *region, later *after)
{
    KG_FOR_EACH_REVERSE (inst, region) {
        if (inst->op == KG_OP_LOOP) {
            KG_WALK (inner, inst->regions[0])
                note_later(after, inner);
        } else if (inst->op == KG_OP_IF) {
            find_repeatable(s, inst->regions[1], after);
            find_repeatable(s, inst->regions[0], after);
        } else if (inst->op == KG_OP_LOAD) {
            const kg_buffer *buffer = inst->buffer;
            bool unchanged =
                !after->stored[buffer->id] && (!after->barrier || buffer->space == KG_PRIVATE);
            bool repeats = kg_map_get(&s->settled, inst) || (s->is_undone[buffer->id] && unchanged);
            kg_map_set(&s->repeatable, inst, repeats ? inst : NULL);
        } else {
            note_later(after, inst);
        }
    }
}

static kg_buffer *refilled(const kg_sweep *s, const kg_value *inst)
{
    return inst->buffer && inst->buffer->id < s->shadows->count
               ? s->views[inst->buffer->id].refilled
               : NULL;
}

static void recall_results(kg_sweep *s, kg_builder *b, const kg_value *loop)
{
    for (size_t i = 0; i < loop->results.count; i++)
        kg_map_set(&s->replayed, loop->results.items[i], keep(s, loop->results.items[i]));
    /* Later passes could not tell how large a restored number of trips may be. */
    kg_value *trips = loop->results.items[0];
    kg_range limit = kg_value_range(s->module, kg_loop_limit(loop));
    if (limit.low >= 0 && limit.high <= LONGEST_BOUNDED_LOOP)
        kg_map_set(&s->replayed, trips,
                   kg_build2_int(b, KG_OP_UMIN, kg_primal(s, trips), limit.high));
}

/* With `refills`, the stores to refilled tiles are repeated too, and so the barriers. */
static void replay_instructions(kg_sweep *s, kg_builder *b, const kg_region *region, bool refills);

static void replay_branch(kg_sweep *s, kg_builder *b, kg_value *branch, bool refills)
{
    size_t count = branch->results.count;
    kg_value *copy = kg_build_if(b, kg_primal(s, kg_arg(branch, 0)));
    copy->position = branch->position;
    for (int arm = 0; arm < 2; arm++) {
        kg_builder inside = kg_builder_inside(b, copy->regions[arm]);
        replay_instructions(s, &inside, branch->regions[arm], refills);
    }
    for (size_t i = 0; i < count; i++) {
        kg_value *result =
            kg_if_add_result(s->module, copy, kg_primal(s, branch->regions[0]->yields.items[i]),
                             kg_primal(s, branch->regions[1]->yields.items[i]));
        result->name = branch->results.items[i]->name;
        kg_map_set(&s->replayed, branch->results.items[i], result);
    }
}

/* Whether a trip of `loop` can work `value` out again with nothing from the tape. */
static bool needs_no_tape(const kg_sweep *s, const kg_value *value, const kg_value *loop,
                          int *budget)
{
    if (!kg_is_inside(value, loop) || value == kg_loop_trip(loop))
        return true;
    if ((*budget)-- <= 0)
        return false;
    if (value->op == KG_OP_RESULT && value->owner->op == KG_OP_IF)
        return needs_no_tape(s, kg_choice_condition(value), loop, budget) &&
               needs_no_tape(s, kg_choice_arm(value, 0), loop, budget) &&
               needs_no_tape(s, kg_choice_arm(value, 1), loop, budget);
    if (!kg_op_is_pure(value->op) && !kg_op_is_shuffle(value->op) &&
        value->op != KG_OP_WARP_REDUCE && !kg_map_get(&s->settled, value))
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!needs_no_tape(s, kg_resolve(kg_arg(value, i)), loop, budget))
            return false;
    return true;
}

/* A few shuffles cost less than a word on the tape. */
static bool repeats_across_lanes(const kg_sweep *s, const kg_value *inst)
{
    const kg_value *loop = kg_enclosing_loop(inst->parent);
    int budget = LARGEST_REPEAT;
    return loop && kg_class(inst) == KG_CLASS_WARP && s->request->is_for_gpu &&
           needs_no_tape(s, inst, loop, &budget);
}

static void replay_instructions(kg_sweep *s, kg_builder *b, const kg_region *region, bool refills)
{
    KG_FOR_EACH (inst, region) {
        if (refills && kg_orders_memory(inst) && inst->op != KG_OP_FENCE)
            inst->op == KG_OP_WARP_BARRIER ? kg_build_warp_barrier(b) : kg_build_barrier(b);
        if (refilled(s, inst)) {
            if (refills || inst->op == KG_OP_LOAD)
                kg_clone(b, inst, &s->replayed)->buffer = refilled(s, inst);
        } else if (inst->op == KG_OP_IF) {
            replay_branch(s, b, inst, refills);
        } else if (inst->op == KG_OP_LOOP) {
            recall_results(s, b, inst);
        } else if (inst->type == KG_VOID || inst->replacement) {
            continue;
        } else if (kg_map_get(&s->exit_tests, inst)) {
            kg_map_set(&s->replayed, inst, kg_map_get(&s->exit_tests, inst));
        } else if (kg_op_is_pure(inst->op) || kg_class(inst) == KG_CLASS_RULE ||
                   kg_map_get(&s->repeatable, inst) || repeats_across_lanes(s, inst)) {
            kg_value *copy = kg_clone(b, inst, &s->replayed);
            if (inst->op == KG_OP_LOAD && !kg_map_get(&s->settled, inst))
                kg_map_set(&s->undoing, copy, copy);
        } else {
            kg_map_set(&s->replayed, inst, keep(s, inst));
        }
    }
}

void kg_replay_region(kg_sweep *s, kg_builder *b, const kg_region *region)
{
    later after = {KG_NEW_ARRAY(s->module->scratch, bool, s->module->buffers.count), false};
    find_repeatable(s, region, &after);
    for (size_t i = 1; i < region->params.count; i++) {
        kg_value *param = region->params.items[i], *reread = kg_recall_extremum(s, b, param);
        reread = reread ? reread : kg_reread_variable(s, b, param);
        kg_map_set(&s->replayed, param, reread ? reread : keep(s, param));
    }
    bool refills = false;
    KG_WALK (inst, region)
        refills |= inst->op == KG_OP_STORE && refilled(s, inst) &&
                   kg_enclosing_loop(inst->parent) == region->owner;
    if (kg_start_inversions(s, region->owner)) {
        replay_instructions(s, b, region, refills);
        kg_finish_inversions(s, b, region->owner);
        refills = false;
    }
    replay_instructions(s, b, region, refills);
}

static void find_settled(kg_sweep *s, const kg_region *region, later *after)
{
    KG_FOR_EACH_REVERSE (inst, region) {
        if (inst->op == KG_OP_LOOP)
            KG_WALK (inner, inst->regions[0])
                note_later(after, inner);
        for (int i = 2; i-- > 0;)
            if (inst->regions[i])
                find_settled(s, inst->regions[i], after);
        note_later(after, inst);
        if (inst->op == KG_OP_LOAD && !after->stored[inst->buffer->id])
            kg_map_set(&s->settled, inst, inst);
    }
}

/* Two threads that both took back one cell's store would put back different values. */
static bool has_one_writer_per_cell(const kg_sweep *s, const kg_buffer *buffer)
{
    if (buffer->space == KG_PRIVATE)
        return true;
    kg_indices *indices = kg_analyse_indices(s->function);
    kg_sites stores = {0};
    KG_WALK (inst, s->function->body)
        if (inst->op == KG_OP_STORE && inst->buffer == buffer)
            KG_PUSH(s->module->scratch, stores, kg_site_of(indices, inst));
    return kg_sites_are_owned(indices, &stores);
}

void kg_choose_what_to_undo(kg_sweep *s)
{
    kg_module *module = s->module;
    later after = {KG_NEW_ARRAY(module->scratch, bool, module->buffers.count), false};
    find_settled(s, s->function->body, &after);
    s->is_undone = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count);
    if (!kg_is_on(s->request->switches, KG_SWITCH_UNDO_STORES))
        return;

    /* It pays where a loop only reads the buffer, so that loads outnumber stores. */
    bool *considered = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count);
    KG_WALK (load, s->function->body) {
        if (load->op != KG_OP_LOAD || load->replacement || considered[load->buffer->id] ||
            kg_map_get(&s->settled, load) || refilled(s, load))
            continue;
        const kg_value *loop = kg_enclosing_loop(load->parent);
        if (loop && !kg_may_change(loop, load->buffer)) {
            considered[load->buffer->id] = true;
            s->is_undone[load->buffer->id] = has_one_writer_per_cell(s, load->buffer);
        }
    }
}

void kg_undo_store(kg_sweep *s, kg_builder *b, kg_value *store)
{
    if (!s->is_undone[store->buffer->id])
        return;
    kg_builder before = kg_builder_before(s->module, store);
    kg_value *old = kg_build_load(&before, kg_access_type(store), store->buffer, kg_arg(store, 0));
    kg_value *undo = kg_build_store(b, store->buffer, kg_primal(s, kg_arg(store, 0)), keep(s, old));
    kg_map_set(&s->undoing, undo, undo);
}

void kg_drop_needless_undoing(kg_sweep *s)
{
    kg_remove_dead_code(s->function);
    bool *relied_on = KG_NEW_ARRAY(s->module->scratch, bool, s->module->buffers.count);
    KG_WALK (inst, s->function->body)
        if (inst->op == KG_OP_LOAD && kg_map_get(&s->undoing, inst))
            relied_on[inst->buffer->id] = true;
    KG_WALK (inst, s->function->body)
        if (inst->op == KG_OP_STORE && kg_map_get(&s->undoing, inst) &&
            !relied_on[inst->buffer->id])
            kg_remove(inst);
}
