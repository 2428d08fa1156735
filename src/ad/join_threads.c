/* Decides whether to join threads, and brings the loops that gain by it into step.
 *
 * Needs:   convergence.
 * Ensures: the same, for the smaller block.
 */
#include "ad/join_threads.h"

#include "analysis/effects.h"
#include "opt/opt.h"

#include <string.h>

enum {
    FEWEST_TRIPS = 16,
    ADD_WORTH = 4,       /* loads: a sum over the warp takes a shuffle, selects and an add */
    LEAST_SHARE = 6,     /* one part in this many of a trip's work must be saved */
    LARGEST_TRIP = 800,  /* instructions, of all copies together */
    MOST_CARRIED = 40,   /* variables of a loop, likewise, since each holds a register */
    LARGEST_BODY = 6000, /* likewise */
    FEWEST_WARPS = 12,   /* on each multiprocessor, to hide latency */
    SPECULATIONS = 5
};

static bool is_common(const kg_indices *indices, const kg_linear *form, unsigned axis)
{
    for (size_t i = 0; i < form->count; i++) {
        const kg_variable *variable = form->terms[i].variable;
        bool is_other_axis = variable->kind == KG_THREAD_PIECE && variable->value->imm != axis;
        if (variable->kind != KG_TRIP && !is_other_axis &&
            kg_variable_group(indices, variable) > KG_BLOCK)
            return false;
    }
    return true;
}

static int count_saved_work(kg_indices *indices, const kg_value *inst, const kg_value *loop,
                            unsigned axis)
{
    bool reads_tile = inst->op == KG_OP_LOAD && inst->buffer->space == KG_SHARED;
    if (!reads_tile && !kg_is_shadow_add(inst))
        return 0;
    const kg_linear *form = kg_linear_of(indices, kg_arg(inst, 0));
    if (!kg_moves_with(form, loop) || !is_common(indices, form, axis))
        return 0;
    return reads_tile ? 1 : ADD_WORTH;
}

static bool is_work(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_MEMORY || kg_class(inst) == KG_CLASS_FLOAT ||
           kg_class(inst) == KG_CLASS_MATH;
}

static bool is_plain(const kg_value *loop)
{
    return !kg_region_holds(loop->regions[0], kg_is_loop) &&
           !kg_region_holds(loop->regions[0], kg_orders_memory);
}

static bool gains(kg_indices *indices, const kg_value *loop, unsigned axis)
{
    int saved = 0, work = 0;
    KG_WALK (inst, loop->regions[0]) {
        saved += count_saved_work(indices, inst, loop, axis);
        work += is_work(inst);
    }
    if (saved == 0 || saved * LEAST_SHARE < work)
        return false;
    const kg_quantity *trips = kg_most_trips(&indices->spans, loop);
    return !trips || kg_likely_at_most(indices->q, kg_number(indices->q, FEWEST_TRIPS), trips);
}

/* A sum over the block would change its order, and a thread may be waiting for one of its copies.
 */
static bool is_obstacle(const kg_indices *indices, const kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_BLOCK)
        return inst->op == KG_OP_BLOCK_REDUCE ||
               kg_region_group(indices->uniformity, inst->parent) > KG_BLOCK;
    /* One warp may be polling for what another will write. */
    if (inst->op == KG_OP_ATOMIC && inst->buffer->role != KG_ROLE_SHADOW &&
        inst->buffer->role != KG_ROLE_INTERNAL && kg_enclosing_loop(inst->parent))
        return true;
    return kg_class(inst) == KG_CLASS_MEMORY &&
           (inst->buffer->space == KG_PRIVATE || inst->flags & KG_VOLATILE ||
            inst->op == KG_OP_COMPARE_SWAP);
}

/* Along the last axis that is in use, if whole warps lie along it. */
static kg_join choose_axis(const uint32_t *block)
{
    unsigned axis = block[2] > 1 ? 2 : block[1] > 1;
    uint32_t stride = axis == 0 ? 1 : axis == 1 ? block[0] : block[0] * block[1];
    if (stride % KG_WARP_THREADS == 0)
        return (kg_join){KG_MOST_JOINED, axis, 1};
    return (kg_join){KG_WARP_THREADS % stride ? 1 : KG_MOST_JOINED, axis, KG_WARP_THREADS / stride};
}

static bool leaves_enough_warps(const kg_function *function, const kg_target *target,
                                unsigned copies)
{
    kg_quantities *q = function->module->quantities;
    int64_t warps = kg_module_block_threads(function->module) / KG_WARP_THREADS / copies;
    const kg_quantity *blocks = kg_step_block_count(q);
    return kg_shared_bytes(function) * FEWEST_WARPS <= target->max_shared_bytes * (uint64_t)warps &&
           kg_likely_at_most(q, kg_number(q, (int64_t)FEWEST_WARPS * target->processors),
                             kg_scaled(q, blocks, warps));
}

static bool fits(const kg_function *function, const kg_values *loops, kg_join join)
{
    for (size_t i = 0; i < loops->count; i++)
        if (kg_region_size(loops->items[i]->regions[0]) * join.copies > LARGEST_TRIP ||
            loops->items[i]->results.count * join.copies > MOST_CARRIED)
            return false;
    return function->module->block[join.axis] % (join.run * join.copies) == 0 &&
           kg_region_size(function->body) * join.copies <= LARGEST_BODY;
}

/* The copies can then share what the branches in these loops have in common. */
static void open_branches(kg_function *function, const kg_values *loops)
{
    for (int round = 0; round < SPECULATIONS; round++) {
        kg_clean_up(function);
        kg_indices *indices = kg_analyse_indices(function);
        kg_values left = {0};
        KG_WALK (inst, function->body)
            if (kg_is_listed(loops, inst))
                KG_PUSH(function->module->scratch, left, inst);
        bool changed = false;
        for (size_t i = 0; i < left.count; i++)
            changed |= kg_speculate_trip(indices, left.items[i]);
        if (!changed)
            return;
    }
}

static bool holds_branch(const kg_function *function, const kg_values *loops)
{
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_IF && kg_is_listed(loops, kg_enclosing_loop(inst->parent)))
            return true;
    return false;
}

bool kg_join_threads(kg_function *function, const kg_target *target, bool is_forced)
{
    kg_module *module = function->module;
    kg_join join = choose_axis(module->block);
    if (join.copies == 1 || !(is_forced || kg_region_holds(function->body, kg_is_loop)))
        return false;
    kg_indices *indices = kg_analyse_indices(function);
    kg_values loops = {0};
    KG_WALK (inst, function->body) {
        if (is_obstacle(indices, inst))
            return false;
        if (inst->op == KG_OP_LOOP && is_plain(inst) &&
            (is_forced || gains(indices, inst, join.axis)))
            KG_PUSH(module->scratch, loops, inst);
    }
    while (join.copies > 1 &&
           !(fits(function, &loops, join) &&
             (is_forced || (loops.count && leaves_enough_warps(function, target, join.copies)))))
        join.copies /= 2;
    if (join.copies == 1)
        return false;

    uint32_t first_vote = module->value_count;
    kg_run_in_step(function, indices, &loops, KG_BLOCK);
    open_branches(function, &loops);
    bool has_branches = holds_branch(function, &loops);
    kg_copy_threads(function, join, first_vote);
    memcpy(function->block, module->block, sizeof function->block);
    function->block[join.axis] /= join.copies;
    /* Told how few warps will do, the compiler no longer trades latency for registers. */
    uint32_t warps = kg_module_block_threads(module) / KG_WARP_THREADS / join.copies;
    if (has_branches && warps && warps <= FEWEST_WARPS)
        function->least_blocks = FEWEST_WARPS / warps;
    return true;
}
