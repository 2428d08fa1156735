/* Chooses the values that are printed inside the one expression that uses them.
 *
 * A value stays in its region, so it never enters a loop. A load does not pass a statement that
 * has an effect. Only integer arithmetic enters an operand that C evaluates on a condition, where
 * anything else would become a branch. Vector statements take variables alone.
 */
#include "emit/printer.h"

enum { LARGEST_EXPRESSION = 8 };

/* The statement that an inlined value becomes part of. */
typedef struct statement {
    uint32_t effects_after;
    int room;
} statement;

typedef struct use {
    const kg_region *region;
    statement *statement;
    bool is_conditional;
} use;

typedef struct chooser {
    kg_printer *printer;
    use *uses; /* by id; the only one, where that matters */
} chooser;

static bool is_conditional_operand(const kg_printer *p, const kg_value *user, size_t index)
{
    bool is_logic = user->type == KG_BOOL && (user->op == KG_OP_AND || user->op == KG_OP_OR);
    return index > 0 && (user->op == KG_OP_SELECT || (is_logic && !p->language->avoids_branches));
}

static bool is_cheap(const kg_value *inst)
{
    switch (inst->op) {
    case KG_OP_SDIV:
    case KG_OP_UDIV:
    case KG_OP_SREM:
    case KG_OP_UREM: return false;
    case KG_OP_SEXT:
    case KG_OP_ZEXT:
    case KG_OP_TRUNC:
    case KG_OP_FNEG: return true;
    default: return kg_class(inst) == KG_CLASS_INTEGER || kg_class(inst) == KG_CLASS_COMPARE;
    }
}

static bool is_movable(const kg_value *inst)
{
    return kg_op_is_pure(inst->op) || (inst->op == KG_OP_LOAD && !(inst->flags & KG_VOLATILE));
}

static bool can_inline(const chooser *c, const kg_value *inst, uint32_t effects_after)
{
    const use *only = &c->uses[inst->id];
    if (kg_notes(c->printer, inst)->uses != 1 || only->region != inst->parent || !is_movable(inst))
        return false;
    if (only->statement->room == 0 || (only->is_conditional && !is_cheap(inst)))
        return false;
    return inst->op != KG_OP_LOAD || only->statement->effects_after == effects_after;
}

static statement *new_statement(const chooser *c, uint32_t effects_after)
{
    statement *made = KG_NEW(c->printer->arena, statement);
    *made = (statement){effects_after, LARGEST_EXPRESSION};
    return made;
}

static void note_operands(const chooser *c, const kg_value *inst, use from)
{
    /* A loop's limit is read on every trip. */
    size_t count = inst->args.count - (inst->op == KG_OP_LOOP);
    for (size_t i = 0; i < count; i++) {
        use *noted = &c->uses[kg_arg(inst, i)->id];
        *noted = from;
        noted->is_conditional |= is_conditional_operand(c->printer, inst, i);
    }
}

/* The variable that a yield is assigned to usually has its name already. */
static bool keeps_its_name(const kg_value *inst, const chooser *c)
{
    const use *only = &c->uses[inst->id];
    bool is_yield = only->statement && only->statement->room > LARGEST_EXPRESSION;
    return inst->name && !is_yield;
}

static void choose_in(const chooser *c, const kg_region *region, bool in_one_lane)
{
    uint32_t effects_after = 0;
    for (size_t i = 0; i < region->yields.count; i++) {
        statement *assignment = new_statement(c, 0);
        assignment->room++;
        c->uses[region->yields.items[i]->id] = (use){region, assignment, false};
    }
    KG_FOR_EACH_REVERSE (inst, region) {
        bool involves_lanes = !in_one_lane && kg_involves_lanes(c->printer, inst);
        KG_FOR_EACH_REGION (inner, inst)
            choose_in(c, inner, in_one_lane || involves_lanes);
        effects_after += !is_movable(inst);
        if (involves_lanes)
            continue;
        use from = c->uses[inst->id];
        if (!keeps_its_name(inst, c) && can_inline(c, inst, effects_after)) {
            kg_notes(c->printer, inst)->is_inlined = true;
            from.statement->room--;
        } else {
            from = (use){region, new_statement(c, effects_after), false};
        }
        note_operands(c, inst, from);
    }
}

void kg_choose_inlined(kg_printer *p, const kg_region *region)
{
    chooser c = {p, KG_NEW_ARRAY(p->arena, use, p->module->value_count)};
    choose_in(&c, region, false);
}
