/* A row that is too long for registers is visited by several loops, and the reverse of each adds to
 * its gradient. That is a read and a write for each element and loop. Where an earlier amount takes
 * fewer reads to work out again, the last loop does so, and each element is written once.
 */
#include "ad/defer_adds.h"

#include "ad/last_adds.h"
#include "analysis/effects.h"
#include "opt/slice.h"

enum { MOST_NEW_LOADS = 2, LARGEST_COST = 80, LARGEST_ADDRESS = 64, FURTHEST_LOOP = 8 };

/* The add that `inst` is, or that it guards alone; else NULL. */
static kg_value *add_in(kg_value *inst)
{
    if (inst->op == KG_OP_IF && inst->results.count == 0 && !inst->regions[1]->first &&
        inst->regions[0]->first && inst->regions[0]->first == inst->regions[0]->last)
        inst = inst->regions[0]->first;
    return kg_is_shadow_add(inst) && inst->buffer->space == KG_GLOBAL ? inst : NULL;
}

/* Whether `x`, in a trip of one loop, is `y` in the same trip of another. */
static bool correspond(const kg_value *x, const kg_value *y, int *budget)
{
    if (x == y)
        return true;
    if (x->op != y->op || x->type != y->type || x->imm != y->imm || (*budget)-- <= 0)
        return false;
    if (x->op == KG_OP_PARAM)
        return x->imm == 0 && x->owner->parent == y->owner->parent;
    for (size_t i = 0; kg_op_is_pure(x->op) && i < x->args.count; i++)
        if (!correspond(kg_arg(x, i), kg_arg(y, i), budget))
            return false;
    return kg_op_is_pure(x->op);
}

static bool has_partner(const kg_value *loop, const kg_value *add)
{
    KG_FOR_EACH (inst, loop->regions[0]) {
        const kg_value *other = add_in(inst);
        int budget = LARGEST_ADDRESS;
        if (other && other->buffer == add->buffer && other->type == add->type &&
            correspond(kg_arg(add, 0), kg_arg(other, 0), &budget))
            return true;
    }
    return false;
}

static kg_value *find_last_loop(const kg_value *loop, const kg_value *add)
{
    kg_value *last = NULL;
    int loops = 0;
    for (kg_value *later = loop->next; later && loops < FURTHEST_LOOP; later = later->next) {
        loops += later->op == KG_OP_LOOP;
        if (later->op == KG_OP_LOOP && kg_loop_is_counted(later) &&
            kg_loop_limit(later) == kg_loop_limit(loop) && has_partner(later, add))
            last = later;
    }
    return last;
}

static int count_new_loads(kg_module *module, const kg_slice *slice, const kg_value *later)
{
    const uint8_t *uses = kg_buffer_uses(module, later->regions[0]);
    int count = 0;
    KG_WALK (inst, slice->body)
        count +=
            inst->op == KG_OP_LOAD && kg_map_get(&slice->needed, inst) && !uses[inst->buffer->id];
    return count;
}

static bool defer(kg_function *function, kg_value *loop, kg_value *inst)
{
    kg_module *module = function->module;
    kg_value *add = add_in(inst), *later = add ? find_last_loop(loop, add) : NULL;
    if (!later || !kg_only_takes_adds(function, add->buffer))
        return false;
    kg_value *needs[] = {kg_arg(add, 0), kg_arg(add, 1), kg_arg(inst, 0)};
    const kg_slice *slice =
        kg_find_trip_slice(function, loop, &(kg_values){needs, KG_LENGTH(needs), 0});
    if (!slice || slice->cost > LARGEST_COST ||
        count_new_loads(module, slice, later) > MOST_NEW_LOADS)
        return false;
    kg_map map = {.module = module};
    kg_map_set(&map, kg_loop_trip(loop), kg_loop_trip(later));
    kg_builder b = kg_builder_at_start(module, later->regions[0]);
    kg_clone_slice(&b, slice, &map);
    kg_clone(&b, inst, &map);
    kg_remove(inst);
    return true;
}

bool kg_defer_adds(kg_function *function)
{
    kg_values loops = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_LOOP && kg_loop_is_counted(inst))
            KG_PUSH(function->module->scratch, loops, inst);
    bool changed = false;
    for (size_t i = 0; i < loops.count; i++)
        KG_FOR_EACH (inst, loops.items[i]->regions[0])
            changed |= defer(function, loops.items[i], inst);
    return changed;
}
