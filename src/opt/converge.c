/* Makes all threads of a group reach each of its collectives together, whether or not the user's
 * threads had left. Reverse mode needs that, since threads that left early are alive again on the
 * way back, and so does any device that is not an NVIDIA GPU.
 *
 * Two rewrites are applied from the outside in, until every `if` and `loop` that holds a collective
 * is uniform over its group:
 *
 *   if (c) { A; K; B }    becomes   if (c) A;  K, ignoring threads without c;  if (c) B
 *   while (go) { body }   becomes   while (any(go)) { if (go) body }
 *
 * Ensures: the above, full masks and constant widths. A thread that is off touches no memory, and
 *          gives a collective its identity.
 */
#include "analysis/effects.h"
#include "opt/collectives.h"

typedef struct converger {
    kg_function *function;
    kg_module *module;
    bool (*is_collective)(const kg_value *);
    kg_group group;
    kg_uniformity *uniformity;
    bool is_for_speed; /* the code was converged already, and is not differentiated again */
    kg_buffer *missed; /* see kg_watch_barriers; NULL where that is not needed */
} converger;

static kg_value *build_any(const converger *c, kg_builder *b, kg_value *condition)
{
    kg_value *votes = c->group == KG_WARP ? kg_build_ballot(b, condition)
                                          : kg_build(b, KG_OP_BARRIER_COUNT, KG_I32, 1, &condition);
    return kg_build2_int(b, KG_OP_NE, votes, 0);
}

/* Puts all of `region` under `on`. Threads that are off yield `otherwise`, or undefined values. */
static void guard_region(kg_module *module, kg_region *region, kg_value *on,
                         kg_value *const *otherwise)
{
    kg_region contents = {0};
    kg_splice(&contents, NULL, region);
    kg_builder b = kg_builder_at_end(module, region);
    kg_value *guard = kg_build_if(&b, on);
    kg_splice(guard->regions[0], NULL, &contents);
    for (size_t i = 0; i < region->yields.count; i++) {
        kg_value **yield = &region->yields.items[i];
        if (otherwise || kg_class(*yield) != KG_CLASS_LEAF)
            *yield = kg_if_add_result(module, guard, *yield,
                                      otherwise ? otherwise[i] : kg_undef(module, (*yield)->type));
    }
}

/* Threads that are off keep their variables. */
static void guard_trip(kg_module *module, kg_region *body, kg_value *on)
{
    kg_value **kept = KG_NEW_ARRAY(module->scratch, kg_value *, body->params.count);
    for (size_t i = 0; i < body->params.count; i++)
        kept[i] = i ? body->params.items[i] : kg_zero(module, KG_BOOL);
    guard_region(module, body, on, kept);
}

/* Makes a loop go on while a flag holds in any thread. Returns the thread's own count of trips. */
static kg_value *converge_by_flag(const converger *c, kg_value *loop)
{
    kg_module *module = c->module;
    kg_region *body = loop->regions[0];
    kg_value *limit = kg_loop_limit(loop), *trip = kg_loop_trip(loop);
    bool limited = !kg_is_int(limit, -1);
    kg_builder before = kg_builder_before(module, loop), end = kg_builder_at_end(module, body);

    kg_value *enters =
        kg_build2(&before, KG_OP_AND, kg_arg(loop, 0), kg_build2_int(&before, KG_OP_NE, limit, 0));
    kg_value *on = kg_loop_add_variable(module, loop, enters);
    kg_value *trips = kg_loop_add_variable(module, loop, kg_zero(module, trip->type));
    kg_value *made = kg_build2_int(&end, KG_OP_ADD, trip, 1), *again = body->yields.items[0];
    if (limited)
        again = kg_build2(&end, KG_OP_AND, again, kg_build2(&end, KG_OP_ULT, made, limit));
    kg_loop_set_next(on, again);
    kg_loop_set_next(trips, made);
    kg_loop_set_go(loop, again);

    guard_trip(module, body, on);
    kg_loop_set_go(loop, build_any(c, &end, body->yields.items[on->imm]));
    loop->args.items[0] = build_any(c, &before, enters);
    return trips;
}

/* The same with one variable in place of two: the trip at which the thread ends. */
static kg_value *converge_by_end(const converger *c, kg_value *loop)
{
    kg_module *module = c->module;
    kg_region *body = loop->regions[0];
    kg_value *limit = kg_loop_limit(loop), *trip = kg_loop_trip(loop);
    kg_builder before = kg_builder_before(module, loop), b = kg_builder_at_end(module, body);
    kg_value *first = kg_build_only_if(&before, kg_arg(loop, 0), limit);
    kg_value *end = kg_loop_add_variable(module, loop, first);
    end->name = "end";
    kg_loop_set_next(end, kg_build_select(&b, body->yields.items[0], end,
                                          kg_build2_int(&b, KG_OP_ADD, trip, 1)));

    kg_value *on = kg_build2(&before, KG_OP_ULT, trip, end);
    kg_remove(on);
    guard_trip(module, body, on);
    kg_insert(body, body->first, on);
    kg_value *goes_on = kg_build2(&b, KG_OP_ULT, kg_build2_int(&b, KG_OP_ADD, trip, 1),
                                  body->yields.items[end->imm]);
    kg_loop_set_go(loop, build_any(c, &b, goes_on));
    loop->args.items[0] = build_any(c, &before, kg_build2_int(&before, KG_OP_NE, first, 0));
    return end;
}

static void converge_loop(const converger *c, kg_value *loop)
{
    kg_module *module = c->module;
    kg_value *limit = kg_loop_limit(loop), *trip = kg_loop_trip(loop);
    bool has_end = c->is_for_speed && limit->type == KG_I32 && !kg_is_int(limit, -1);
    kg_value *trips = has_end ? converge_by_end(c, loop) : converge_by_flag(c, loop);
    /* A limit that the group agrees on still tells how large a tape can grow. */
    if (kg_value_group(c->uniformity, limit) > c->group)
        loop->args.items[loop->args.count - 1] = kg_int(module, limit->type, -1);

    kg_value *own_trips = loop->results.items[0];
    loop->results.items[0] = kg_value_create(module, KG_OP_RESULT, trip->type);
    loop->results.items[0]->owner = loop;
    kg_replace(own_trips, kg_loop_final(trips));
}

/* An arm on its way out of its `if`: its instructions go in front of `b`'s cursor. */
typedef struct flattening {
    kg_builder b;
    kg_value *on;
    kg_value *guard; /* the `if (on)` that takes the next instruction, or NULL */
} flattening;

/* Whether threads that are off hold a true value too, and agree with the others. */
static bool is_agreed(const converger *c, const flattening *f, kg_value *value)
{
    const kg_region *region = kg_defining_region(value);
    return (!region || kg_region_encloses(region, f->b.region)) &&
           kg_value_group(c->uniformity, value) <= c->group;
}

static bool can_stay_unguarded(const flattening *f, const kg_value *inst)
{
    if (!kg_can_speculate(inst) || kg_class(inst) == KG_CLASS_MATH)
        return false;
    for (size_t i = 0; i < inst->args.count; i++) {
        const kg_region *region = kg_defining_region(kg_arg(inst, i));
        if (region && !kg_region_encloses(region, f->b.region))
            return false;
    }
    return true;
}

static bool is_index_arithmetic(const kg_value *inst)
{
    return kg_can_speculate(inst) && kg_type_is_integer(inst->type);
}

static void place_plain(const converger *c, flattening *f, kg_value *inst)
{
    if (can_stay_unguarded(f, inst) && (!f->guard || !c->is_for_speed)) {
        kg_insert(f->b.region, f->guard ? f->guard : f->b.before, inst);
        return;
    }
    /* Handed out of a guard, indices would no longer show how they are related. */
    if (c->is_for_speed && (is_index_arithmetic(inst) || can_stay_unguarded(f, inst))) {
        kg_insert(f->b.region, f->b.before, inst);
        f->guard = NULL;
        return;
    }
    if (!f->guard)
        f->guard = kg_build_if(&f->b, f->on);
    kg_insert(f->guard->regions[0], NULL, inst);
}

static void place_loop(const converger *c, flattening *f, kg_value *loop)
{
    kg_module *module = c->module;
    kg_builder b = kg_builder_before(module, loop);
    kg_value **limit = &loop->args.items[loop->args.count - 1];
    kg_value *none = kg_zero(module, (*limit)->type);
    if (kg_loop_is_counted(loop) && is_agreed(c, f, *limit)) {
        /* With every thread off, the limit may be a number that the user's test had ruled out. */
        if (!kg_is_const(*limit))
            *limit = kg_build_select(&b, build_any(c, &b, f->on), *limit, none);
        guard_region(module, loop->regions[0], f->on, NULL);
        return;
    }
    loop->args.items[0] = kg_build2(&b, KG_OP_AND, f->on, kg_arg(loop, 0));
}

/* Replaces the results of an `if` whose arms have left it, and removes it. */
static void select_results(kg_module *module, kg_value *branch)
{
    kg_builder b = kg_builder_before(module, branch);
    for (size_t i = 0; i < branch->results.count; i++)
        kg_replace(branch->results.items[i],
                   kg_build_select(&b, kg_arg(branch, 0), branch->regions[0]->yields.items[i],
                                   branch->regions[1]->yields.items[i]));
    kg_remove(branch);
}

/* Threads that will not wait at a barrier finish before it opens, so their arm goes first. */
static int first_arm(const converger *c, const kg_value *branch)
{
    return kg_region_holds(branch->regions[0], c->is_collective) &&
           !kg_region_holds(branch->regions[1], c->is_collective);
}

static kg_value *arm_condition(kg_builder *b, const kg_value *branch, int arm)
{
    return arm ? kg_build_not(b, kg_arg(branch, 0)) : kg_arg(branch, 0);
}

static void place_branch(const converger *c, flattening *f, kg_value *branch)
{
    if (is_agreed(c, f, kg_arg(branch, 0))) {
        KG_FOR_EACH_REGION (arm, branch)
            guard_region(c->module, arm, f->on, NULL);
        return;
    }
    kg_builder b = kg_builder_before(c->module, branch);
    for (int arm = first_arm(c, branch), i = 0; i < 2; arm = !arm, i++) {
        kg_value *on = kg_build2(&b, KG_OP_AND, f->on, arm_condition(&b, branch, arm));
        kg_splice(kg_build_if(&b, on)->regions[0], NULL, branch->regions[arm]);
    }
    select_results(c->module, branch);
}

static void flatten_arm(const converger *c, kg_value *branch, int arm)
{
    flattening f = {.b = kg_builder_before(c->module, branch)};
    f.on = arm_condition(&f.b, branch, arm);
    KG_FOR_EACH (inst, branch->regions[arm]) {
        kg_remove(inst);
        kg_resolve_all(&inst->args);
        if (!kg_holds(inst, c->is_collective)) {
            place_plain(c, &f, inst);
            continue;
        }
        f.guard = NULL;
        kg_insert(f.b.region, branch, inst);
        if (inst->op == KG_OP_LOOP)
            place_loop(c, &f, inst);
        else if (inst->op == KG_OP_IF)
            place_branch(c, &f, inst);
        else
            kg_predicate_collective(c->module, inst, f.on, c->missed);
    }
}

/* Rewrites the outermost controls that are not yet uniform. */
static bool converge_outermost(const converger *c, kg_region *region)
{
    bool changed = false;
    KG_FOR_EACH (inst, region) {
        if (kg_class(inst) != KG_CLASS_CONTROL || !kg_holds(inst, c->is_collective))
            continue;
        if (kg_control_group(c->uniformity, inst) <= c->group) {
            KG_FOR_EACH_REGION (inner, inst)
                changed |= converge_outermost(c, inner);
            continue;
        }
        changed = true;
        if (inst->op == KG_OP_LOOP) {
            converge_loop(c, inst);
            continue;
        }
        int first = first_arm(c, inst);
        flatten_arm(c, inst, first);
        flatten_arm(c, inst, !first);
        select_results(c->module, inst);
    }
    return changed;
}

static bool converge_over(converger *c, kg_group group, bool (*is_collective)(const kg_value *))
{
    c->group = group;
    c->is_collective = is_collective;
    bool changed = false;
    for (;;) {
        c->uniformity = kg_analyse_uniformity(c->function);
        if (!converge_outermost(c, c->function->body))
            return changed;
        kg_repair_visibility(c->function);
        changed = true;
    }
}

bool kg_converge(kg_function *function, kg_group warp_group)
{
    bool changed = kg_order_volatile_accesses(function);
    if (!kg_region_holds(function->body, kg_is_collective))
        return changed;
    converger c = {.function = function, .module = function->module};
    if (warp_group == KG_BLOCK) {
        changed |= converge_over(&c, KG_BLOCK, kg_is_collective);
        return kg_widen_masks(function) || changed;
    }

    changed |= kg_unsign_warp_numbers(function);
    changed |= kg_let_leavers_finish(function);
    changed |= kg_watch_paired_shuffles(function);
    c.missed = kg_watch_barriers(function);
    changed |= converge_over(&c, KG_BLOCK, kg_is_block_collective);
    c.missed = NULL;
    changed |= converge_over(&c, KG_WARP, kg_is_collective);
    return kg_widen_masks(function) || changed;
}

bool kg_converge_again(kg_function *function, kg_group group)
{
    converger c = {.function = function, .module = function->module, .is_for_speed = true};
    bool changed = group == KG_BLOCK && converge_over(&c, KG_BLOCK, kg_is_block_collective);
    return converge_over(&c, KG_WARP, kg_is_collective) || changed;
}
