/* Runs several trips of an innermost loop as one. Their loads are issued together, ahead of the
 * chain that depends on them, and their adds to addresses that the warp shares are summed together.
 *
 * The reverse of a trip replays it anyway. So where trips are grouped before reverse mode, a
 * recurrence saves its state once for each group, at no cost in arithmetic.
 */
#include "ad/accumulate.h"
#include "ad/recurrences.h"
#include "analysis/effects.h"

enum { MOST_TRIPS = 8, LARGEST_GROUP = 1400, LOADS_IN_FLIGHT = 32, LARGEST_ADDRESS = 64 };
enum {
    LARGEST_REPLAY = 256,
    LARGEST_OF_EIGHT = 16
}; /* instructions, whose values need registers */

static bool is_heavy(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP || kg_orders_memory(inst);
}

static bool can_load_early(const kg_value *value, const kg_region *body, const uint8_t *uses,
                           int *budget)
{
    if (kg_defining_region(value) != body || value->op == KG_OP_PARAM)
        return true;
    bool is_movable = value->op == KG_OP_LOAD
                          ? !(uses[value->buffer->id] & (KG_WRITTEN | KG_POLLED))
                          : kg_op_is_pure(value->op);
    if (!is_movable || (*budget)-- <= 0)
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!can_load_early(kg_arg(value, i), body, uses, budget))
            return false;
    return true;
}

static bool is_early_load(const kg_value *inst, const uint8_t *uses)
{
    int budget = LARGEST_ADDRESS;
    return inst->op == KG_OP_LOAD && inst->buffer->space == KG_GLOBAL &&
           can_load_early(inst, inst->parent, uses, &budget);
}

static int choose_group(kg_indices *indices, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    const uint8_t *uses = kg_buffer_uses(indices->module, body);
    int loads = 0, tile_loads = 0, shared_adds = 0, trips = MOST_TRIPS;
    KG_FOR_EACH (inst, body) {
        loads += is_early_load(inst, uses);
        tile_loads += inst->op == KG_OP_LOAD && inst->buffer->space == KG_SHARED;
        shared_adds += kg_is_shadow_add(inst) &&
                       kg_free_lane_bits(indices, kg_linear_of(indices, kg_arg(inst, 0)), false);
    }
    /* Loads from a tile are quick, and cannot pass a branch anyway. */
    KG_FOR_EACH (inst, body)
        if (inst->op == KG_OP_IF)
            tile_loads = 0;
    const kg_value *limit = kg_loop_limit(loop);
    size_t size = kg_region_size(body);
    while (trips > 1 && (trips * loads > LOADS_IN_FLIGHT || trips * shared_adds > KG_WARP_THREADS ||
                         (size_t)trips * size > LARGEST_GROUP ||
                         (kg_is_const(limit) && limit->imm < (uint64_t)trips)))
        trips /= 2;
    /* Where counts differ, groups that are nearly as long as the longest are seldom reached. */
    kg_span count = kg_value_span(&indices->spans, limit);
    while (trips > 1 && count.low != count.high && count.low->sample == 0 &&
           kg_most_trips(&indices->spans, loop) &&
           kg_likely_at_most(indices->q, count.high, kg_number(indices->q, 2 * trips)))
        trips /= 2;
    return loads || tile_loads || shared_adds ? trips : 1;
}

/* An array that each thread walks would cost more in atomics: ownership is not shown across a
 * grouped loop and its rest. */
static bool walks_memory(kg_indices *indices, const kg_value *inst, const kg_value *loop)
{
    if (kg_class(inst) != KG_CLASS_MEMORY)
        return false;
    return inst->op != KG_OP_LOAD || inst->buffer->space == KG_PRIVATE ||
           (kg_moves_with(kg_linear_of(indices, kg_arg(inst, 0)), loop) &&
            kg_value_group(indices->uniformity, kg_arg(inst, 0)) > KG_WARP);
}

static int choose_replayed_group(kg_indices *indices, const kg_value *loop)
{
    size_t size = 0;
    KG_FOR_EACH (inst, loop->regions[0]) {
        if (walks_memory(indices, inst, loop) ||
            !(kg_op_is_pure(inst->op) || inst->op == KG_OP_LOAD))
            return 1;
        size++;
    }
    /* A count that data decides, once divided, would look like a bound that sizes the tape. */
    const kg_quantity *count =
        kg_needs_its_history(indices->module, loop) ? kg_most_trips(&indices->spans, loop) : NULL;
    if (!count)
        return 1;
    int trips = size <= LARGEST_OF_EIGHT ? MOST_TRIPS : MOST_TRIPS / 2;
    while (trips > 1 && ((size_t)trips * size > LARGEST_REPLAY ||
                         !kg_likely_at_most(indices->q, kg_number(indices->q, 2 * trips), count)))
        trips /= 2;
    return trips;
}

static void move_ahead(kg_value *value, kg_value *mark, kg_map *moved)
{
    if (kg_defining_region(value) != mark->parent || value->op == KG_OP_PARAM ||
        kg_map_get(moved, value))
        return;
    for (size_t i = 0; i < value->args.count; i++)
        move_ahead(kg_arg(value, i), mark, moved);
    kg_remove(value);
    kg_insert(mark->parent, mark, value);
    kg_map_set(moved, value, value);
}

static void issue_loads_first(kg_module *module, kg_region *body, kg_map *moved)
{
    const uint8_t *uses = kg_buffer_uses(module, body);
    kg_builder start = kg_builder_at_start(module, body);
    kg_value *mark = kg_build_barrier(&start);
    KG_FOR_EACH (inst, body)
        if (is_early_load(inst, uses))
            move_ahead(inst, mark, moved);
    kg_remove(mark);
}

/* Puts a loop of whole groups in front of `loop`, which is left with the remaining trips. */
static void group_loop(kg_module *module, kg_value *loop, int trips, kg_map *copies, kg_map *moved)
{
    kg_region *body = loop->regions[0];
    kg_value *limit = kg_loop_limit(loop), *size = kg_int(module, limit->type, trips);
    kg_builder b = kg_builder_before(module, loop);
    kg_value *groups = kg_build2(&b, KG_OP_UDIV, limit, size),
             *grouped = kg_build_loop(&b, NULL, groups);
    size_t count = body->params.count;
    kg_value **values = KG_NEW_ARRAY(module->scratch, kg_value *, count);
    for (size_t i = 1; i < count; i++) {
        values[i] = kg_loop_add_variable(module, grouped, kg_resolve(kg_arg(loop, i)));
        values[i]->name = body->params.items[i]->name;
        loop->args.items[i] = kg_loop_final(values[i]);
    }
    kg_builder inside = kg_builder_inside(&b, grouped->regions[0]);
    kg_value *first = kg_build_unwrapped(&inside, KG_OP_MUL, kg_loop_trip(grouped), size);
    for (int trip = 0; trip < trips; trip++) {
        values[0] =
            kg_build_unwrapped(&inside, KG_OP_ADD, first, kg_int(module, limit->type, trip));
        for (size_t i = 0; i < count; i++)
            kg_map_set(copies, body->params.items[i], values[i]);
        kg_clone_region(&inside, body, copies);
        for (size_t i = 1; i < count; i++)
            values[i] = kg_map_value(copies, kg_resolve(body->yields.items[i]));
    }
    for (size_t i = 1; i < count; i++)
        grouped->regions[0]->yields.items[i] = values[i];
    issue_loads_first(module, grouped->regions[0], moved);

    kg_value *done = kg_build2(&b, KG_OP_MUL, groups, size);
    kg_value *old_trip = kg_loop_renew_trip(module, loop, kg_build2(&b, KG_OP_UREM, limit, size));
    inside = kg_builder_at_start(module, body);
    kg_replace(old_trip, kg_build_unwrapped(&inside, KG_OP_ADD, done, kg_loop_trip(loop)));
}

static bool group_loops(kg_function *function, int (*choose)(kg_indices *, const kg_value *))
{
    kg_module *module = function->module;
    kg_indices *indices = kg_analyse_indices(function);
    const uint32_t *uses = kg_count_uses(function);
    kg_values loops = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_LOOP && kg_loop_is_counted(inst) &&
            !uses[inst->results.items[0]->id] && !kg_region_holds(inst->regions[0], is_heavy))
            KG_PUSH(module->scratch, loops, inst);

    kg_map copies = {.module = module}, moved = {.module = module};
    bool changed = false;
    for (size_t i = 0; i < loops.count; i++) {
        int trips = choose(indices, loops.items[i]);
        if (trips > 1)
            group_loop(module, loops.items[i], trips, &copies, &moved);
        changed |= trips > 1;
    }
    kg_resolve_region(function->body);
    return changed;
}

bool kg_group_trips(kg_function *function)
{
    return group_loops(function, choose_group);
}

bool kg_group_recurrences(kg_function *function)
{
    return group_loops(function, choose_replayed_group);
}
