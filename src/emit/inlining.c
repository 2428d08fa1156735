/* Chooses the values that are printed inside the one expression that uses them.
 *
 * A value stays in its region, so it never enters a loop. A load does not pass a statement that
 * has an effect. Only integer arithmetic enters an operand that C evaluates on a condition, where
 * anything else would become a branch. Vector statements take variables alone.
 *
 * What is shorter than its name, such as `i + 1` or `i < n`, is written out at each use. Compilers
 * merge and hoist that again.
 */
#include "emit/printer.h"

#include <string.h>

enum { LARGEST_EXPRESSION = 8, LARGEST_REPEATED = 2 };

/* The statement that an inlined value becomes part of. */
typedef struct statement {
    uint32_t effects_after;
    int room;
    const char *name; /* of the value that it defines */
} statement;

typedef struct use {
    const kg_region *region;
    statement *statement;
    bool is_conditional;
    const kg_value *user; /* NULL for a yield */
} use;

typedef struct chooser {
    kg_printer *printer;
    use *uses;         /* by id; the only one, where that matters */
    uint8_t *repeated; /* by id: how many operators a value that is repeated has, plus one */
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
    return kg_op_is_pure(inst->op) ||
           (inst->op == KG_OP_LOAD && !(inst->flags & KG_VOLATILE) && !inst->imm);
}

static bool can_inline(const chooser *c, const kg_value *inst, uint32_t effects_after)
{
    const use *only = &c->uses[inst->id];
    if (kg_notes(c->printer, inst)->uses != 1 || only->region != inst->parent)
        return false;
    if (!is_movable(inst)) /* a shuffle stays where it is if the next statement takes it in */
        return kg_op_is_shuffle(inst->op) && only->user && only->user == inst->next &&
               (kg_class(only->user) == KG_CLASS_FLOAT || kg_class(only->user) == KG_CLASS_MATH) &&
               !kg_notes(c->printer, only->user)->is_inlined;
    if (only->statement->room == 0 || (only->is_conditional && !is_cheap(inst)))
        return false;
    return inst->op != KG_OP_LOAD || only->statement->effects_after == effects_after;
}

static statement *new_statement(const chooser *c, uint32_t effects_after, const char *name)
{
    statement *made = KG_NEW(c->printer->arena, statement);
    *made = (statement){effects_after, LARGEST_EXPRESSION, name};
    return made;
}

static void note_operands(const chooser *c, const kg_value *inst, use from)
{
    /* A loop's limit is read on every trip. */
    size_t count = inst->args.count - (inst->op == KG_OP_LOOP);
    for (size_t i = 0; i < count; i++) {
        use *noted = &c->uses[kg_arg(inst, i)->id];
        *noted = from;
        noted->user = inst;
        noted->is_conditional |= is_conditional_operand(c->printer, inst, i);
    }
}

/* The variable that a yield is assigned to usually has its name already. So has a sum of which this
 * is a part. */
static bool keeps_its_name(const kg_value *inst, const chooser *c)
{
    const use *only = &c->uses[inst->id];
    bool is_yield = only->statement && only->statement->room > LARGEST_EXPRESSION;
    const char *outer = only->statement ? only->statement->name : NULL;
    return inst->name && !is_yield && !(outer && strcmp(outer, inst->name) == 0);
}

static void choose_in(const chooser *c, const kg_region *region, bool in_one_lane)
{
    uint32_t effects_after = 0;
    for (size_t i = 0; i < region->yields.count; i++) {
        statement *assignment = new_statement(c, 0, region->owner->results.items[i]->name);
        assignment->room++;
        c->uses[region->yields.items[i]->id] = (use){region, assignment, false, NULL};
    }
    KG_FOR_EACH_REVERSE (inst, region) {
        bool involves_lanes = !in_one_lane && kg_involves_lanes(c->printer, inst);
        KG_FOR_EACH_REGION (inner, inst)
            choose_in(c, inner, in_one_lane || involves_lanes);
        effects_after += !is_movable(inst);
        if (involves_lanes || c->repeated[inst->id])
            continue;
        use from = c->uses[inst->id];
        if (!keeps_its_name(inst, c) && can_inline(c, inst, effects_after)) {
            kg_notes(c->printer, inst)->is_inlined = true;
            from.statement->room--;
            if (!is_movable(inst)) /* what it takes in may not follow it */
                from.statement->room = 0;
        } else {
            from = (use){region, new_statement(c, effects_after, inst->name), false, NULL};
        }
        note_operands(c, inst, from);
    }
}

static bool is_slight(const kg_value *inst)
{
    if (inst->op == KG_OP_ADD || inst->op == KG_OP_MUL)
        return kg_is_const(kg_arg(inst, 1));
    return inst->op == KG_OP_SEXT || inst->op == KG_OP_ZEXT || inst->op == KG_OP_FNEG ||
           kg_class(inst) == KG_CLASS_COMPARE;
}

/* Such as the second of two pushes onto a tape. */
static bool is_moved_copy(const kg_printer *p, const kg_value *inst)
{
    const kg_value *base = kg_arg(inst, 0);
    const char *name = base->op == KG_OP_PARAM ? kg_suggest_name(p, base) : NULL;
    return inst->op == KG_OP_ADD && name && strcmp(name, inst->name) == 0;
}

/* Repeats `inst` if it is slight and its operands need variables anyway. */
static void consider_repeating(const chooser *c, const kg_value *inst)
{
    int operators = kg_class(inst) != KG_CLASS_CONVERT;
    for (size_t i = 0; i < inst->args.count; i++) {
        const kg_value *operand = kg_arg(inst, i);
        if (c->repeated[operand->id])
            operators += c->repeated[operand->id] - 1;
        else if (operand->parent && !operand->name && kg_notes(c->printer, operand)->uses == 1 &&
                 operand->parent == inst->parent)
            return;
    }
    if (operators > LARGEST_REPEATED)
        return;
    c->repeated[inst->id] = (uint8_t)(operators + 1);
    kg_notes(c->printer, inst)->is_inlined = true;
}

void kg_choose_inlined(kg_printer *p, const kg_region *region)
{
    chooser c = {p, KG_NEW_ARRAY(p->arena, use, p->module->value_count),
                 KG_NEW_ARRAY(p->arena, uint8_t, p->module->value_count)};
    KG_WALK (inst, region)
        if (p->lanes <= 1 && is_slight(inst) && (!inst->name || is_moved_copy(p, inst)))
            consider_repeating(&c, inst);
    choose_in(&c, region, false);
}
