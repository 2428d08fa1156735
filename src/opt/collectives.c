/* What convergence does to single collectives, and the steps that prepare for it. */
#include "opt/collectives.h"

#include "analysis/effects.h"
#include "analysis/span.h"

enum { IMPLIED = 1 }; /* the `imm` of a warp barrier that stands for running in step */

static bool is_shuffle(const kg_value *inst)
{
    return kg_op_is_shuffle(inst->op);
}

bool kg_order_volatile_accesses(kg_function *function)
{
    bool changed = false;
    KG_WALK (inst, function->body) {
        if (!(inst->flags & KG_VOLATILE) || inst->buffer->space != KG_SHARED ||
            inst->buffer->role != KG_ROLE_USER)
            continue;
        kg_builder before = kg_builder_before(function->module, inst);
        kg_builder after = kg_builder_after(function->module, inst);
        kg_build_warp_barrier(&before)->imm = IMPLIED;
        kg_build_warp_barrier(&after)->imm = IMPLIED;
        inst->flags &= ~(unsigned)KG_VOLATILE;
        changed = true;
    }
    return changed;
}

bool kg_unsign_warp_numbers(kg_function *function)
{
    kg_quantities *q = function->module->quantities;
    kg_map spans = {.module = function->module};
    bool changed = false;
    KG_WALK (inst, function->body) {
        if (q && inst->op == KG_OP_SDIV && kg_is_const(kg_arg(inst, 1)) &&
            kg_const_signed(kg_arg(inst, 1)) > 0 && kg_arg(inst, 1)->imm % KG_WARP_THREADS == 0 &&
            kg_span_is_natural(q, kg_value_span(&spans, kg_arg(inst, 0)))) {
            inst->op = KG_OP_UDIV;
            changed = true;
        }
    }
    return changed;
}

static bool can_miss_barrier(const kg_function *function)
{
    const kg_uniformity *uniformity = kg_analyse_uniformity(function);
    KG_WALK (inst, function->body)
        if (kg_is_block_barrier(inst) && kg_region_group(uniformity, inst->parent) > KG_BLOCK)
            return true;
    return false;
}

static void watch_shuffles_in(kg_module *module, kg_region *arm, kg_value *other_lanes)
{
    KG_WALK (inst, arm) {
        if (!is_shuffle(inst))
            continue;
        kg_builder b = kg_builder_before(module, inst);
        kg_value *source = kg_build_shuffle_source(&b, inst->op, kg_build_lane(&b), kg_arg(inst, 1),
                                                   kg_arg(inst, 2));
        kg_value *named = kg_build2(&b, KG_OP_AND, other_lanes, kg_arg(inst, 3));
        kg_value *paired = kg_build2(&b, KG_OP_LSHR, named, source);
        kg_build_fault(&b, kg_build_convert(&b, KG_OP_TRUNC, KG_BOOL, paired),
                       "shuffles from lane {0}, which is at another shuffle in the other arm of a "
                       "branch; move the shuffle out of the branch",
                       kg_build_resize(&b, KG_I64, source, false), NULL);
    }
}

static bool is_users_warp_barrier(const kg_value *inst)
{
    return inst->op == KG_OP_WARP_BARRIER && inst->imm != IMPLIED;
}

static void watch_warp_barriers_in(kg_module *module, kg_region *arm, kg_value *other_lanes)
{
    KG_WALK (inst, arm) {
        if (!is_users_warp_barrier(inst))
            continue;
        kg_builder b = kg_builder_before(module, inst);
        kg_value *named = kg_build2(&b, KG_OP_AND, other_lanes, kg_arg(inst, 0));
        kg_build_fault(
            &b, kg_build2_int(&b, KG_OP_NE, named, 0),
            "waits at __syncwarp() for lanes that are in the other arm of a branch; move "
            "the __syncwarp() out of the branch",
            NULL, NULL);
    }
}

static bool both_arms_hold(const kg_value *branch, bool (*test)(const kg_value *))
{
    return kg_region_holds(branch->regions[0], test) && kg_region_holds(branch->regions[1], test);
}

/* Whether one arm may hand something to the other through memory. */
static bool arms_communicate(kg_module *module, const kg_value *branch)
{
    if (!both_arms_hold(branch, is_users_warp_barrier))
        return false;
    const uint8_t *first = kg_buffer_uses(module, branch->regions[0]);
    const uint8_t *second = kg_buffer_uses(module, branch->regions[1]);
    for (size_t i = 0; i < module->buffers.count; i++)
        if (first[i] && second[i] && (first[i] | second[i]) & KG_WRITTEN &&
            (first[i] | second[i]) & KG_LOADED && module->buffers.items[i]->space != KG_PRIVATE)
            return true;
    return false;
}

static void watch_arms(kg_module *module, kg_value *branch)
{
    kg_builder b = kg_builder_before(module, branch);
    bool has_shuffles = both_arms_hold(branch, is_shuffle);
    bool has_barriers = arms_communicate(module, branch);
    for (int arm = 0; arm < 2; arm++) {
        kg_value *condition = kg_arg(branch, 0);
        kg_value *others = kg_build_ballot(&b, arm ? condition : kg_build_not(&b, condition));
        if (has_shuffles)
            watch_shuffles_in(module, branch->regions[arm], others);
        if (has_barriers)
            watch_warp_barriers_in(module, branch->regions[arm], others);
    }
}

bool kg_watch_paired_shuffles(kg_function *function)
{
    kg_module *module = function->module;
    const kg_uniformity *uniformity = kg_analyse_uniformity(function);
    kg_values branches = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_IF && kg_control_group(uniformity, inst) > KG_WARP &&
            (both_arms_hold(inst, is_shuffle) || arms_communicate(module, inst)))
            KG_PUSH(module->scratch, branches, inst);
    for (size_t i = 0; i < branches.count; i++)
        watch_arms(module, branches.items[i]);
    return branches.count > 0;
}

kg_buffer *kg_watch_barriers(kg_function *function)
{
    kg_module *module = function->module;
    if (!can_miss_barrier(function))
        return NULL;
    kg_buffer *missed = kg_module_add_buffer(module, "missed_barrier", KG_PRIVATE, KG_ROLE_INTERNAL,
                                             KG_DTYPE_INT32, 4);
    kg_value *start = kg_zero(module, KG_I64);
    KG_WALK (inst, function->body) {
        if (!kg_is_block_barrier(inst))
            continue;
        kg_builder b = kg_builder_before(module, inst);
        kg_value *line = kg_build_load(&b, KG_I32, missed, start);
        kg_build_fault(
            &b, kg_build2_int(&b, KG_OP_NE, line, 0),
            "waits at this barrier, but diverged from the threads that wait at the one on "
            "line {0}; every thread that has not returned must reach the same barriers",
            kg_build_resize(&b, KG_I64, line, true), NULL);
    }
    kg_builder b = kg_builder_at_start(module, function->body);
    kg_build_store(&b, missed, start, kg_zero(module, KG_I32));
    return missed;
}

static void note_missed_barrier(kg_builder *b, kg_value *on, kg_buffer *missed)
{
    kg_value *arrived = kg_build(b, KG_OP_BARRIER_COUNT, KG_I32, 1, &on);
    kg_value *misses =
        kg_build2(b, KG_OP_AND, kg_build_not(b, on), kg_build2_int(b, KG_OP_NE, arrived, 0));
    kg_builder inside = kg_build_when(b, misses);
    kg_build_store(&inside, missed, kg_zero(b->module, KG_I64),
                   kg_int(b->module, KG_I32, b->position.line ? (int64_t)b->position.line : -1));
}

void kg_predicate_collective(kg_module *module, kg_value *collective, kg_value *on,
                             kg_buffer *missed)
{
    kg_builder b = kg_builder_before(module, collective);
    if (missed && kg_is_block_barrier(collective))
        note_missed_barrier(&b, on, missed);
    if (collective->op == KG_OP_BARRIER || collective->op == KG_OP_WARP_BARRIER)
        return;
    kg_value *operand = kg_arg(collective, 0);
    bool reduces = collective->op == KG_OP_WARP_REDUCE || collective->op == KG_OP_BLOCK_REDUCE;
    kg_combiner combiner = reduces ? (kg_combiner)collective->imm : KG_COMBINE_ADD;
    collective->args.items[0] =
        kg_build_select(&b, on, operand, kg_combiner_identity(module, combiner, operand->type));
}

static void widen_mask(kg_module *module, kg_value *inst)
{
    kg_value **mask = &inst->args.items[inst->args.count - 1];
    kg_builder b = kg_builder_before(module, inst);
    if (inst->op == KG_OP_BALLOT) {
        kg_replace(inst, kg_build2(&b, KG_OP_AND, kg_build_ballot(&b, kg_arg(inst, 0)), *mask));
        kg_remove(inst);
        return;
    }
    *mask = kg_int(module, KG_I32, -1);
    if (is_shuffle(inst) && !kg_is_const(kg_arg(inst, 2))) {
        inst->args.items[1] = kg_build_shuffle_source(&b, inst->op, kg_build_lane(&b),
                                                      kg_arg(inst, 1), kg_arg(inst, 2));
        inst->args.items[2] = kg_int(module, KG_I32, KG_WARP_THREADS);
        inst->op = KG_OP_SHUFFLE_INDEX;
    }
}

bool kg_widen_masks(kg_function *function)
{
    bool changed = false;
    KG_WALK (inst, function->body) {
        if (kg_class(inst) != KG_CLASS_WARP || inst->op == KG_OP_WARP_REDUCE)
            continue;
        if (!kg_is_int(kg_arg(inst, inst->args.count - 1), -1) ||
            (is_shuffle(inst) && !kg_is_const(kg_arg(inst, 2)))) {
            widen_mask(function->module, inst);
            changed = true;
        }
    }
    kg_resolve_region(function->body);
    return changed;
}
