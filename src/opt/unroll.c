/* Unrolls short loops of constant length whole, where that lets something else happen: a shuffle
 * ladder gets constant distances, a local array becomes values, and neither needs a tape. Longer
 * loops over memory stay loops, which the planners understand better. */
#include "analysis/effects.h"
#include "opt/suppose.h"

enum {
    MOST_TRIPS = 64,
    MOST_PLAIN_TRIPS = 4,
    LARGEST_PLAIN_RESULT = 400,
    LARGEST_RESULT = 3000,
    LARGEST_FUNCTION = 12000
};

typedef struct unroller {
    kg_module *module;
    kg_suppositions facts;
    kg_map copies;
    size_t function_size;
} unroller;

/* Follows the variables that are constant to the loop's end. Returns its trips, or -1. */
static int count_trips(unroller *u, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    const kg_value *limit = kg_loop_limit(loop);
    if (!kg_is_int(kg_arg(loop, 0), 1) || !kg_is_const(limit))
        return -1;
    if (kg_loop_is_counted(loop))
        return limit->imm <= MOST_TRIPS ? (int)limit->imm : -1;

    kg_value **values = KG_NEW_ARRAY(u->module->scratch, kg_value *, body->params.count);
    for (size_t i = 1; i < body->params.count; i++)
        values[i] = kg_is_const(kg_arg(loop, i)) ? kg_arg(loop, i) : NULL;
    for (int trip = 0; trip <= MOST_TRIPS; trip++) {
        if ((uint64_t)trip == limit->imm)
            return trip;
        values[0] = kg_int(u->module, limit->type, trip);
        u->facts.facts.count = 0;
        for (size_t i = 0; i < body->params.count; i++)
            if (values[i])
                kg_suppose(&u->facts, body->params.items[i], values[i]);
        const kg_value *go = kg_supposed_value(&u->facts, body->yields.items[0]);
        if (!go || !go->imm)
            return go ? trip + 1 : -1;
        for (size_t i = 1; i < body->params.count; i++)
            values[i] = values[i] ? kg_supposed_value(&u->facts, body->yields.items[i]) : NULL;
    }
    return -1;
}

static bool indexes_local_array(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_MEMORY && !kg_is_const(kg_arg(inst, 0)) &&
           (inst->buffer->space == KG_PRIVATE || inst->buffer->space == KG_CONSTANT);
}

/* The size of `region` with all its loops unrolled; past LARGEST_RESULT if one has no known count.
 */
static size_t unrolled_size(unroller *u, const kg_region *region);

static size_t unrolled_loop_size(unroller *u, const kg_value *loop)
{
    const kg_value *limit = kg_supposed_value(&u->facts, kg_loop_limit(loop));
    if (!kg_loop_is_counted(loop) || !limit || limit->imm > MOST_TRIPS)
        return LARGEST_RESULT + 1;
    size_t size = 0, known = u->facts.facts.count;
    for (int64_t trip = 0; trip < (int64_t)limit->imm && size <= LARGEST_RESULT; trip++) {
        kg_suppose(&u->facts, kg_loop_trip(loop), kg_int(u->module, limit->type, trip));
        size += unrolled_size(u, loop->regions[0]);
        u->facts.facts.count = known;
    }
    return size;
}

static size_t unrolled_size(unroller *u, const kg_region *region)
{
    size_t size = 0;
    KG_FOR_EACH (inst, region) {
        size += inst->op == KG_OP_LOOP ? unrolled_loop_size(u, inst) : 1;
        for (int arm = 0; inst->op == KG_OP_IF && arm < 2; arm++)
            size += unrolled_size(u, inst->regions[arm]);
    }
    return size;
}

static bool has_varying_count(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP && !kg_is_const(kg_loop_limit(inst));
}

/* A triangular nest, as in a sorting network or a small factorisation, unrolls from the outside. */
static bool frees_inner_loops(unroller *u, const kg_value *loop)
{
    u->facts.facts.count = 0;
    return kg_holds(loop, indexes_local_array) &&
           kg_region_holds(loop->regions[0], has_varying_count) &&
           unrolled_loop_size(u, loop) <= LARGEST_RESULT;
}

static bool pays(unroller *u, const kg_value *loop, int trips, size_t size)
{
    if (kg_region_holds(loop->regions[0], kg_is_loop))
        return frees_inner_loops(u, loop);
    if (!kg_loop_is_counted(loop) || kg_holds(loop, indexes_local_array))
        return size <= LARGEST_RESULT;
    return trips <= MOST_PLAIN_TRIPS && size <= LARGEST_PLAIN_RESULT;
}

static void unroll(unroller *u, kg_value *loop, int trips)
{
    const kg_region *body = loop->regions[0];
    kg_builder b = kg_builder_before(u->module, loop);
    kg_value **values = KG_NEW_ARRAY(u->module->scratch, kg_value *, body->params.count);
    for (size_t i = 1; i < body->params.count; i++)
        values[i] = kg_arg(loop, i);
    for (int trip = 0; trip < trips; trip++) {
        values[0] = kg_int(u->module, kg_loop_trip(loop)->type, trip);
        for (size_t i = 0; i < body->params.count; i++)
            kg_map_set(&u->copies, body->params.items[i], values[i]);
        kg_clone_region(&b, body, &u->copies);
        for (size_t i = 1; i < body->params.count; i++)
            values[i] = kg_map_value(&u->copies, kg_resolve(body->yields.items[i]));
    }
    values[0] = kg_int(u->module, kg_loop_trip(loop)->type, trips);
    for (size_t i = 0; i < body->params.count; i++)
        kg_replace(loop->results.items[i], values[i]);
    kg_remove(loop);
}

static bool unroll_in(unroller *u, kg_region *region)
{
    bool changed = false;
    KG_FOR_EACH (inst, region) {
        bool inner_changed = false;
        KG_FOR_EACH_REGION (inner, inst)
            inner_changed |= unroll_in(u, inner);
        changed |= inner_changed;
        /* A body that has just grown is measured again after it has been simplified. */
        int trips = inst->op == KG_OP_LOOP && !inner_changed ? count_trips(u, inst) : -1;
        if (trips < 0)
            continue;
        size_t size = (size_t)trips * kg_region_size(inst->regions[0]);
        if (u->function_size + size <= LARGEST_FUNCTION && pays(u, inst, trips, size)) {
            u->function_size += size;
            unroll(u, inst, trips);
            changed = true;
        }
    }
    return changed;
}

bool kg_unroll(kg_function *function)
{
    kg_module *module = function->module;
    unroller u = {module, {.module = module}, {.module = module}, kg_region_size(function->body)};
    bool changed = unroll_in(&u, function->body);
    kg_resolve_region(function->body);
    return changed;
}
