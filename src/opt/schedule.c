/* The reverse of a trip replays all of it before it uses any of it. With a state of 64 floats that
 * is several hundred live values, and the vendor's compiler spills them.
 *
 * Between two barriers, accesses and branches keep their order. All else is computed when something
 * first needs it, and a tile is loaded again rather than held. That order is taken if it keeps
 * fewer values alive.
 */
#include "opt/schedule.h"

#include "analysis/effects.h"

enum { CROWDED = 200, LEAST_GAIN = 32 }; /* in registers */

typedef struct window {
    kg_module *module;
    kg_values insts;
    kg_value *end; /* what follows them, or NULL */
    kg_region *region;
    kg_map movable, placed;
    kg_values order;   /* a load may come several times */
    size_t first_held; /* the loads from here on in the order are still in registers */
} window;

static bool ends_window(const kg_value *inst)
{
    return kg_holds(inst, kg_is_block_barrier) || kg_holds(inst, kg_is_loop);
}

static kg_values operands_of(kg_module *module, const kg_value *inst)
{
    if (!inst->regions[0])
        return inst->args;
    kg_values all = kg_free_values(module, inst);
    for (size_t i = 0; i < inst->args.count; i++)
        KG_PUSH(module->scratch, all, kg_arg(inst, i));
    return all;
}

static void note_writes(const kg_value *inst, bool *is_written)
{
    if (kg_writes_memory(inst))
        is_written[inst->buffer->id] = true;
    KG_FOR_EACH_REGION (arm, inst)
        KG_FOR_EACH (inner, arm)
            note_writes(inner, is_written);
}

/* A load may pass a warp barrier only if the block's barrier still comes before any write. */
static void find_movable(window *w)
{
    bool *is_written = KG_NEW_ARRAY(w->module->scratch, bool, w->module->buffers.count);
    bool may_load_late = true;
    for (size_t i = 0; i < w->insts.count; i++) {
        note_writes(w->insts.items[i], is_written);
        may_load_late &= !kg_holds(w->insts.items[i], kg_orders_memory);
    }
    may_load_late |= w->end && kg_is_block_barrier(w->end);
    for (size_t i = 0; i < w->insts.count; i++) {
        kg_value *inst = w->insts.items[i];
        bool is_tile_load = inst->op == KG_OP_LOAD && inst->buffer->space == KG_SHARED &&
                            !is_written[inst->buffer->id] && !(inst->flags & KG_VOLATILE);
        if (kg_op_is_pure(inst->op) || kg_op_is_shuffle(inst->op) ||
            (is_tile_load && may_load_late))
            kg_map_set(&w->movable, inst, inst);
    }
}

static bool is_at_hand(const window *w, const kg_value *value)
{
    const size_t *place = kg_map_get(&w->placed, value);
    return !kg_map_get(&w->movable, value) ||
           (place && (value->op != KG_OP_LOAD || *place >= w->first_held));
}

/* An instruction that waits for its operands, of which those before `ready` are at hand. */
typedef struct waiter {
    kg_value *inst;
    kg_values operands;
    size_t ready;
} waiter;

static kg_value *missing_operand(const window *w, waiter *waiting)
{
    for (; waiting->ready < waiting->operands.count; waiting->ready++)
        if (!is_at_hand(w, waiting->operands.items[waiting->ready]))
            return waiting->operands.items[waiting->ready];
    return NULL;
}

/* Appends `root` after all that it needs. Chains are too long to recurse on. */
static void place(window *w, kg_value *root)
{
    kg_arena *scratch = w->module->scratch;
    KG_VECTOR(waiter) path = {0};
    KG_PUSH(scratch, path, (waiter){root, operands_of(w->module, root), 0});
    while (path.count) {
        waiter *last = &path.items[path.count - 1];
        kg_value *inst = last->inst, *missing = missing_operand(w, last);
        if (missing) {
            KG_PUSH(scratch, path, (waiter){missing, operands_of(w->module, missing), 0});
            continue;
        }
        size_t *at = KG_NEW(scratch, size_t);
        *at = w->order.count;
        kg_map_set(&w->placed, inst, at);
        KG_PUSH(scratch, w->order, inst);
        path.count--;
    }
}

/* The values that are used after the window. */
static kg_map find_lasting(const window *w)
{
    kg_map lasting = {.module = w->module};
    for (const kg_value *inst = w->end;; inst = inst->next) {
        kg_values used = inst ? operands_of(w->module, inst) : w->region->yields;
        for (size_t i = 0; i < used.count; i++)
            kg_map_set(&lasting, used.items[i], used.items[i]);
        if (!inst)
            return lasting;
    }
}

/* The vendor's compiler would join two loads that only arithmetic parts. */
static void choose_order(window *w, const kg_map *lasting)
{
    for (size_t i = 0; i < w->insts.count; i++) {
        kg_value *inst = w->insts.items[i];
        if (kg_map_get(&w->movable, inst))
            continue;
        place(w, inst);
        if (kg_holds(inst, kg_orders_memory))
            w->first_held = w->order.count;
    }
    for (size_t i = 0; i < w->insts.count; i++)
        if (kg_map_get(lasting, w->insts.items[i]) && !kg_map_get(&w->placed, w->insts.items[i]))
            place(w, w->insts.items[i]);
}

static int set_live(const window *w, kg_map *live, kg_value *value, bool is_live)
{
    if (kg_defining_region(value) != w->region || (kg_map_get(live, value) != NULL) == is_live)
        return 0;
    kg_map_set(live, value, is_live ? value : NULL);
    return (is_live ? 1 : -1) * (int)((kg_type_size(value->type) + 2) / 4);
}

/* The most registers that the region's own values take during `order`. */
static int measure(const window *w, const kg_values *order, const kg_map *lasting)
{
    kg_map live = {.module = w->module};
    int now = 0;
    for (size_t i = 0; i < lasting->capacity; i++)
        if (lasting->items[i] && (kg_map_get(&w->placed, lasting->items[i]) ||
                                  kg_class(lasting->items[i]) == KG_CLASS_PROJECTION))
            now += set_live(w, &live, lasting->items[i], true);
    int most = now;
    for (size_t i = order->count; i-- > 0;) {
        kg_value *inst = order->items[i];
        now += set_live(w, &live, inst, false);
        for (size_t j = 0; j < inst->results.count; j++)
            now += set_live(w, &live, inst->results.items[j], false);
        kg_values operands = operands_of(w->module, inst);
        for (size_t j = 0; j < operands.count; j++)
            now += set_live(w, &live, operands.items[j], true);
        most = now > most ? now : most;
    }
    return most;
}

static void apply_order(const window *w)
{
    kg_map latest = {.module = w->module};
    for (size_t i = 0; i < w->insts.count; i++)
        kg_remove(w->insts.items[i]);
    kg_builder b = {w->module, w->region, w->end, KG_NOWHERE};
    for (size_t i = 0; i < w->order.count; i++) {
        kg_value *inst = w->order.items[i];
        if (inst->parent) {
            kg_clone(&b, inst, &latest);
            continue;
        }
        kg_insert(w->region, w->end, inst);
        kg_substitute_all(&inst->args, &latest);
        KG_FOR_EACH_REGION (arm, inst) {
            kg_substitute(arm, &latest);
            kg_substitute_all(&arm->yields, &latest);
        }
    }
}

static bool relieve_window(window *w, bool is_forced)
{
    if (w->insts.count < (is_forced ? 1 : CROWDED))
        return false;
    kg_map lasting = find_lasting(w);
    find_movable(w);
    choose_order(w, &lasting);
    int before = measure(w, &w->insts, &lasting);
    if (!is_forced && (before < CROWDED || measure(w, &w->order, &lasting) > before - LEAST_GAIN))
        return false;
    apply_order(w);
    return true;
}

static bool relieve_region(kg_module *module, kg_region *region, bool is_forced)
{
    const kg_map empty = {.module = module};
    bool changed = false;
    KG_FOR_EACH (inst, region)
        KG_FOR_EACH_REGION (inner, inst)
            changed |= relieve_region(module, inner, is_forced);
    for (kg_value *next = region->first; next;) {
        window w = {module, .end = next, .region = region, .movable = empty, .placed = empty};
        for (; w.end && !ends_window(w.end); w.end = w.end->next)
            KG_PUSH(module->scratch, w.insts, w.end);
        changed |= relieve_window(&w, is_forced);
        next = w.end ? w.end->next : NULL;
    }
    return changed;
}

bool kg_relieve_registers(kg_function *function, bool is_forced)
{
    return relieve_region(function->module, function->body, is_forced);
}
