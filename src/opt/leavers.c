/* A barrier opens only when the threads that skip it have returned, so what those do on their way
 * out comes before what the others do after it. Converged code would run it at the end instead.
 *
 * So the code that follows the last barriers is copied to where a thread leaves them behind:
 *
 *   if (c) { A } else { B }  T     becomes   if (c) { A; T } else { B; T }
 *   while (go) { A }  T            becomes   if (!go) T;  while (go) { A;  if (!go) T }
 *
 * and so on inwards. Each thread does what it did before, in the same order. Convergence then runs
 * an arm without barriers first.
 */
#include "analysis/effects.h"
#include "opt/collectives.h"

enum { MOST_COPIED = 20000 };

typedef struct leavers {
    kg_module *module;
    kg_map missable; /* the barriers that some threads may skip */
    size_t copied;
} leavers;

/* The end of a region, cut off from it. */
typedef struct tail {
    kg_region code;
    kg_region *origin;
} tail;

static bool holds_missable(const leavers *l, const kg_value *control)
{
    KG_FOR_EACH_REGION (inner, control)
        KG_WALK (inst, inner)
            if (kg_map_get(&l->missable, inst))
                return true;
    return false;
}

static bool conflict(uint8_t own, uint8_t others)
{
    return (own & KG_WRITTEN && others & KG_LOADED) || (own & KG_LOADED && others & KG_WRITTEN);
}

/* Whether another thread could tell when `code` ran. */
static bool is_observable(const leavers *l, const kg_value *control, const kg_region *code)
{
    kg_module *module = l->module;
    const uint8_t *own = kg_buffer_uses(module, code);
    KG_FOR_EACH_REGION (inner, control) {
        const uint8_t *others = kg_buffer_uses(module, inner);
        for (size_t i = 0; i < module->buffers.count; i++) {
            bool overwrites = own[i] && others[i] && (own[i] | others[i]) & KG_STORED;
            if (module->buffers.items[i]->space != KG_PRIVATE &&
                (overwrites || conflict(own[i], own[i] | others[i])))
                return true;
        }
    }
    return false;
}

/* Copies the tail to `b`, with `values` for the results of `control`. Gives what its region would
 * yield there, or NULL for what the tail does not compute. */
static kg_value **copy_tail(kg_builder *b, const tail *t, const kg_value *control,
                            kg_value *const *values)
{
    kg_map map = {.module = b->module};
    for (size_t i = 0; i < control->results.count; i++)
        kg_map_set(&map, control->results.items[i], values[i]);
    kg_clone_region(b, &t->code, &map);
    const kg_values *yields = &t->origin->yields;
    kg_value **copies = KG_NEW_ARRAY(b->module->scratch, kg_value *, yields->count);
    for (size_t i = 0; i < yields->count; i++)
        if (kg_defining_region(yields->items[i]) == &t->code)
            copies[i] = kg_map_value(&map, yields->items[i]);
    return copies;
}

static void sink_into_branch(kg_module *module, const tail *t, kg_value *branch)
{
    kg_value **copies[2];
    for (int i = 0; i < 2; i++) {
        kg_builder b = kg_builder_at_end(module, branch->regions[i]);
        copies[i] = copy_tail(&b, t, branch, branch->regions[i]->yields.items);
    }
    for (size_t i = 0; i < t->origin->yields.count; i++)
        if (copies[0][i])
            t->origin->yields.items[i] =
                kg_if_add_result(module, branch, copies[0][i], copies[1][i]);
}

/* Like copy_tail, for the threads that leave after `trips`. `state` is the go and the variables. */
static kg_value **copy_for_leavers(kg_builder *b, const tail *t, const kg_value *loop,
                                   kg_value *const *state, kg_value *trips)
{
    kg_module *module = b->module;
    kg_value *stays = state[0], *limit = kg_loop_limit(loop);
    if (!kg_is_int(limit, -1))
        stays = kg_build2(b, KG_OP_AND, stays, kg_build2(b, KG_OP_ULT, trips, limit));
    kg_value **finals = KG_NEW_ARRAY(module->scratch, kg_value *, loop->results.count);
    for (size_t i = 0; i < loop->results.count; i++)
        finals[i] = i ? state[i] : trips;
    kg_value *guard = kg_build_if(b, kg_build_not(b, stays));
    kg_builder inside = kg_builder_at_end(module, guard->regions[0]);
    kg_value **copies = copy_tail(&inside, t, loop, finals);
    for (size_t i = 0; i < t->origin->yields.count; i++)
        if (copies[i])
            copies[i] =
                kg_if_add_result(module, guard, copies[i], kg_zero(module, copies[i]->type));
    return copies;
}

static void sink_into_loop(kg_module *module, const tail *t, kg_value *loop)
{
    kg_region *body = loop->regions[0];
    kg_value *trip = kg_loop_trip(loop);
    kg_builder before = kg_builder_before(module, loop), end = kg_builder_at_end(module, body);
    kg_value **first =
        copy_for_leavers(&before, t, loop, loop->args.items, kg_zero(module, trip->type));
    kg_value **later = copy_for_leavers(&end, t, loop, body->yields.items,
                                        kg_build2_int(&end, KG_OP_ADD, trip, 1));
    for (size_t i = 0; i < t->origin->yields.count; i++) {
        if (!first[i])
            continue;
        kg_value *carried = kg_loop_add_variable(module, loop, first[i]);
        kg_loop_set_next(carried, later[i]);
        t->origin->yields.items[i] = kg_loop_final(carried);
    }
}

static void sink_tail(leavers *l, kg_region *region)
{
    kg_value *control = region->last;
    while (control && !kg_holds(control, kg_is_block_collective))
        control = control->previous;
    if (!control || !holds_missable(l, control))
        return;

    tail t = {.origin = region};
    while (control->next) {
        kg_value *moved = control->next;
        kg_remove(moved);
        kg_insert(&t.code, NULL, moved);
    }
    if (!is_observable(l, control, &t.code))
        kg_splice(region, NULL, &t.code);
    else if ((l->copied += kg_region_size(&t.code)) > MOST_COPIED)
        kg_raise(l->module->arena, KG_UNSUPPORTED, control->position,
                 "threads leave the barriers here in too many ways to follow; let every thread "
                 "reach each barrier");
    else if (control->op == KG_OP_IF)
        sink_into_branch(l->module, &t, control);
    else
        sink_into_loop(l->module, &t, control);
    KG_FOR_EACH_REGION (inner, control)
        sink_tail(l, inner);
}

bool kg_let_leavers_finish(kg_function *function)
{
    leavers l = {function->module, {.module = function->module}, 0};
    const kg_uniformity *uniformity = kg_analyse_uniformity(function);
    KG_WALK (inst, function->body)
        if (kg_is_block_collective(inst) && kg_region_group(uniformity, inst->parent) > KG_BLOCK)
            kg_map_set(&l.missable, inst, inst);
    sink_tail(&l, function->body);
    if (l.copied > 0)
        kg_clean_up(function);
    return l.copied > 0;
}
