/* Which variable holds a value, and what it is called.
 *
 * The IR has a new value for each assignment, and few names. Here a value takes over the variable
 * that it updates, if nothing reads that any more, and one with no name is named after its job.
 */
#include "emit/printer.h"

#include <string.h>

enum { LONGEST_BORROWED_NAME = 12, DEEPEST_SUGGESTION = 4 };

/* ---- Last readers ---- */

/* `reader` NULL stands for the yields of `region`. */
static void note_read(const kg_printer *p, const kg_value *value, const kg_region *region,
                      const kg_value *reader)
{
    kg_value_notes *notes = kg_notes(p, value);
    for (size_t i = 0; notes->is_inlined && i < value->args.count; i++)
        note_read(p, kg_arg(value, i), region, reader);
    const kg_region *home = kg_defining_region(value);
    for (; home && region != home; region = kg_region_parent(region))
        reader = region->owner;
    notes->last_reader = reader;
}

void kg_find_last_readers(const kg_printer *p, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        for (size_t i = 0; !kg_notes(p, inst)->is_inlined && i < inst->args.count; i++)
            note_read(p, kg_arg(inst, i), region, inst);
        KG_FOR_EACH_REGION (inner, inst)
            kg_find_last_readers(p, inner);
    }
    for (size_t i = 0; i < region->yields.count; i++)
        note_read(p, region->yields.items[i], region, NULL);
}

/* ---- Taking variables over ---- */

bool kg_reads_value(const kg_printer *p, const kg_value *expression, const kg_value *value)
{
    for (size_t i = 0; kg_notes(p, expression)->is_inlined && i < expression->args.count; i++)
        if (kg_reads_value(p, kg_arg(expression, i), value))
            return true;
    return expression == value;
}

static const char *users_name(const kg_printer *p, const kg_value *value)
{
    bool is_implied = kg_class(value) == KG_CLASS_PROJECTION || kg_notes(p, value)->job;
    return is_implied ? kg_suggest_name(p, value) : value->name;
}

static bool have_one_name(const kg_printer *p, const kg_value *x, const kg_value *y)
{
    const char *first = users_name(p, x), *second = users_name(p, y);
    return first && second && strcmp(first, second) == 0;
}

/* Whether `old` has a variable of its own that `value` can be assigned to. */
static bool can_take_over(const kg_printer *p, const kg_value *value, const kg_value *old)
{
    const kg_value_notes *notes = kg_notes(p, old);
    return notes->name && !notes->is_unsigned && old->type == value->type &&
           notes->is_vector == (kg_notes(p, value)->varies && !p->in_one_lane) &&
           kg_defining_region(old) == kg_defining_region(value);
}

static bool is_earlier_form(const kg_printer *p, const kg_value *old, const kg_value *inst)
{
    if (kg_class(old) == KG_CLASS_PROJECTION && old->owner->op == KG_OP_LOOP && old->imm == 0)
        return false;
    return have_one_name(p, old, inst) ||
           (old->op == KG_OP_PARAM && inst->parent->yields.items[old->imm] == inst);
}

static const kg_value *find_updated(const kg_printer *p, const kg_value *inst, const kg_value *user)
{
    for (size_t i = 0; i < user->args.count; i++) {
        const kg_value *old = kg_arg(user, i);
        if (kg_notes(p, old)->is_inlined)
            old = find_updated(p, inst, old);
        else if (kg_notes(p, old)->last_reader != inst || !can_take_over(p, inst, old) ||
                 !is_earlier_form(p, old, inst))
            old = NULL;
        if (old)
            return old;
    }
    return NULL;
}

/* The variable of the `if` around `value` that it is only ever assigned to, or NULL. It may stand
 * for `value` itself, since nothing reads it before that `if` ends. */
static const kg_value *variable_it_becomes(const kg_printer *p, const kg_value *value)
{
    const kg_region *region = kg_defining_region(value);
    if (kg_notes(p, value)->uses != 1 || !region->owner || region->owner->op != KG_OP_IF)
        return NULL;
    for (size_t i = 0; i < region->yields.count; i++) {
        const kg_value *outer = region->owner->results.items[i];
        if (region->yields.items[i] == value && kg_notes(p, outer)->name &&
            kg_notes(p, outer)->is_vector == (kg_notes(p, value)->varies && !p->in_one_lane))
            return outer;
    }
    return NULL;
}

/* `x` in `if (c) x = f(x)`, where nothing else reads it. */
static const kg_value *variable_it_amends(const kg_printer *p, const kg_value *result)
{
    const kg_value *changed = result->owner->regions[0]->yields.items[result->imm];
    const kg_value *old = result->owner->regions[1]->yields.items[result->imm];
    bool amends = kg_notes(p, old)->uses == 2 && old->op != KG_OP_PARAM &&
                  kg_notes(p, changed)->is_inlined && kg_notes(p, changed)->uses == 1 &&
                  kg_arg(changed, 0) == old;
    return amends && can_take_over(p, result, old) ? old : NULL;
}

/* The variable that a loop's own starts from, if the loop may use that instead. */
static const kg_value *variable_it_continues(const kg_printer *p, const kg_value *param)
{
    const kg_value *loop = param->owner, *outer = kg_arg(loop, param->imm);
    const kg_value *result = loop->results.items[param->imm];
    if (kg_notes(p, outer)->uses != 1 || !can_take_over(p, result, outer) ||
        kg_notes(p, result)->varies != kg_notes(p, param)->varies)
        return NULL;
    if (outer->op != KG_OP_PARAM)
        return have_one_name(p, outer, param) ? outer : NULL;
    bool returns = outer->imm > 0 && loop->parent->yields.items[outer->imm] == result;
    return returns && kg_notes(p, result)->uses == 1 ? outer : NULL;
}

const kg_value *kg_find_variable(const kg_printer *p, const kg_value *value)
{
    if (value->op == KG_OP_PARAM) {
        const kg_value *result = value->owner->results.items[value->imm];
        const kg_value *outer = variable_it_continues(p, value);
        return outer || p->lanes > 1 ? outer : variable_it_becomes(p, result);
    }
    /* A statement for one lane has its results gathered into vectors, which have their names. */
    if (p->in_one_lane && kg_notes(p, value)->name)
        return NULL;
    const kg_value *outer = variable_it_becomes(p, value);
    if (outer)
        return outer;
    return value->op == KG_OP_RESULT ? variable_it_amends(p, value) : find_updated(p, value, value);
}

/* ---- Names ---- */

static const char *short_name(const kg_printer *p, const kg_value *value)
{
    while (kg_class(value) == KG_CLASS_CONVERT && kg_notes(p, value)->is_inlined)
        value = kg_arg(value, 0);
    const char *name = value->op == KG_OP_SCALAR ? kg_notes(p, value)->name : value->name;
    if (!name && !kg_notes(p, value)->is_inlined)
        name = kg_notes(p, value)->job;
    return name && strlen(name) <= LONGEST_BORROWED_NAME ? name : NULL;
}

static const char *join(const kg_printer *p, const char *first, const char *second)
{
    return first && second ? kg_format(p->arena, "%s_%s", first, second) : NULL;
}

static bool adds_thread_index(const kg_value *value, uint64_t axis)
{
    return value->op == KG_OP_ADD && kg_arg(value, 0)->op == KG_OP_MUL &&
           kg_arg(value, 1)->op == KG_OP_THREAD_INDEX && kg_arg(value, 1)->imm == axis;
}

static bool is_rank(const kg_value *value)
{
    return adds_thread_index(value, 0) && adds_thread_index(kg_arg(kg_arg(value, 0), 0), 1);
}

static const char *suggest(const kg_printer *p, const kg_value *value, int depth);

static const char *suggest_for_projection(const kg_printer *p, const kg_value *value, int depth)
{
    const kg_value *control = value->owner;
    if (control->op == KG_OP_LOOP && control->results.items[value->imm]->name)
        return control->results.items[value->imm]->name;
    const char *name = NULL;
    KG_FOR_EACH_REGION (inner, control) {
        const kg_value *yield = inner->yields.items[value->imm];
        if (!name && control->op == KG_OP_LOOP && !yield->name && yield->flags & KG_ANY_ORDER)
            name = "total";
        name = name ? name : suggest(p, yield, depth);
    }
    return name;
}

static const char *suggest(const kg_printer *p, const kg_value *value, int depth)
{
    if (value->name || depth-- == 0)
        return value->name;
    if (kg_notes(p, value)->job)
        return kg_notes(p, value)->job;
    const char *operand = value->args.count ? short_name(p, kg_arg(value, 0)) : NULL;
    switch (kg_class(value)) {
    case KG_CLASS_PROJECTION: return suggest_for_projection(p, value, depth);
    case KG_CLASS_MEMORY: return join(p, value->buffer->name, operand ? operand : "value");
    case KG_CLASS_MATH: return join(p, kg_ops[value->op].name, operand ? operand : "value");
    case KG_CLASS_CONVERT:
        return value->op == KG_OP_BITCAST ? suggest(p, kg_arg(value, 0), depth)
                                          : join(p, operand, kg_type_name(value->type));
    case KG_CLASS_WARP: return kg_op_is_shuffle(value->op) ? "other" : "total";
    case KG_CLASS_BLOCK: return "total";
    default: return value->type == KG_BOOL ? "test" : is_rank(value) ? "rank" : NULL;
    }
}

const char *kg_suggest_name(const kg_printer *p, const kg_value *value)
{
    return suggest(p, value, DEEPEST_SUGGESTION);
}
