/* Runs part of a trip's branches whether or not they are taken: arithmetic, and loads from shared
 * memory that are shown to be in bounds and that the trip does not change. */
#include "ad/join_threads.h"
#include "analysis/effects.h"

enum {
    LARGEST_MOVE = 160 /* operands that are looked at */,
    MOST_LEFT_OVER = 12,
    LARGEST_CHOICE = 12
};

typedef struct speculator {
    kg_indices *indices;
    const uint8_t *uses; /* of buffers, in the loop */
    kg_value *branch;    /* in the loop's body: things move in front of it */
} speculator;

static bool is_safe_load(const speculator *s, const kg_value *inst)
{
    if (inst->op != KG_OP_LOAD || inst->buffer->space != KG_SHARED ||
        s->uses[inst->buffer->id] & KG_WRITTEN)
        return false;
    const kg_site *site =
        kg_site_at(s->indices, s->branch->parent, inst->buffer, kg_arg(inst, 0), inst->type);
    /* Terms that are read from memory may rest on a promise that only the branch keeps. */
    for (size_t i = 0; i < site->offset->count; i++)
        if (site->offset->terms[i].variable->kind > KG_TRIP)
            return false;
    return kg_site_is_within(s->indices, site,
                             kg_number(s->indices->q, (int64_t)inst->buffer->size));
}

static bool can_move(const speculator *s, const kg_value *value, int *budget)
{
    if (!kg_is_inside(value, s->branch))
        return true;
    if ((*budget)-- <= 0 || !(kg_can_speculate(value) || is_safe_load(s, value)))
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!can_move(s, kg_arg(value, i), budget))
            return false;
    return true;
}

static bool try_to_move(const speculator *s, kg_value *value)
{
    int budget = LARGEST_MOVE;
    if (!kg_is_inside(value, s->branch) || !can_move(s, value, &budget))
        return false;
    kg_move_in_front(value, s->branch);
    return true;
}

static bool open_arm(const speculator *s, const kg_region *arm)
{
    kg_values wanted = {0};
    bool has_test = false;
    KG_WALK (inst, arm) {
        if (inst->op == KG_OP_LOAD)
            KG_PUSH(s->indices->module->scratch, wanted, inst);
        if (inst->op == KG_OP_IF && !has_test)
            KG_PUSH(s->indices->module->scratch, wanted, kg_arg(inst, 0));
        has_test |= inst->op == KG_OP_IF;
    }
    bool changed = false;
    for (size_t i = 0; i < wanted.count; i++)
        changed |= try_to_move(s, wanted.items[i]);

    /* With nothing else in the arm, its branch can join the one around it. */
    int others = 0;
    KG_FOR_EACH (inst, arm)
        others += kg_type_is_float(inst->type);
    KG_FOR_EACH (inst, arm)
        if (has_test && others <= MOST_LEFT_OVER)
            changed |= try_to_move(s, inst);
    return changed;
}

static bool is_cheap(const kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_MATH)
        return inst->op == KG_OP_FABS || inst->op == KG_OP_FMIN || inst->op == KG_OP_FMAX;
    return kg_can_speculate(inst) && inst->op != KG_OP_FDIV;
}

/* The instructions of both arms, or too many if one of them could not run in any case. */
static int count_arithmetic(const kg_value *branch)
{
    int count = 0;
    KG_FOR_EACH_REGION (arm, branch)
        KG_FOR_EACH (inst, arm)
            count += is_cheap(inst) ? 1 : LARGEST_CHOICE + 1;
    return count;
}

/* Leaves the arms of a small branch empty, so that it folds to selects. */
static bool empty_small_branches(kg_region *region)
{
    bool changed = false;
    KG_FOR_EACH (inst, region) {
        if (inst->op != KG_OP_IF)
            continue;
        KG_FOR_EACH_REGION (arm, inst)
            changed |= empty_small_branches(arm);
        if (count_arithmetic(inst) > LARGEST_CHOICE)
            continue;
        KG_FOR_EACH_REGION (arm, inst)
            kg_splice(region, inst, arm);
        changed = true;
    }
    return changed;
}

bool kg_speculate_trip(kg_indices *indices, kg_value *loop)
{
    const uint8_t *uses = kg_buffer_uses(indices->module, loop->regions[0]);
    bool changed = false;
    KG_FOR_EACH (inst, loop->regions[0])
        KG_FOR_EACH_REGION (arm, inst)
            changed |= open_arm(&(speculator){indices, uses, inst}, arm);
    changed |= empty_small_branches(loop->regions[0]);
    return kg_join_branches_in(indices->module, loop->regions[0]) || changed;
}
