/* A backward kernel reads a row, reduces it, and only then reads the seed, so it waits for memory
 * twice. The vendor's compiler moves no load over a barrier. Where registers are plentiful, all the
 * loads of a region go in front of its first collective.
 */
#include "opt/early_loads.h"

#include "analysis/effects.h"

enum { MOST_WORDS = 16, FEW_WORDS = 2, LARGEST_ADDRESS = 64 };

typedef struct mover {
    const uint8_t *uses;
    kg_value *first; /* collective of the region */
    kg_map later;    /* it, and what follows it there */
} mover;

static bool is_later(const mover *m, const kg_value *value)
{
    return kg_map_get(&m->later, value->op == KG_OP_RESULT ? value->owner : value) != NULL;
}

static bool can_move(const mover *m, const kg_value *value, int *budget)
{
    if (!is_later(m, value))
        return true;
    bool is_fixed_load = value->op == KG_OP_LOAD && value->buffer->space == KG_GLOBAL &&
                         m->uses[value->buffer->id] == KG_LOADED;
    if (!(is_fixed_load || kg_op_is_pure(value->op)) || (*budget)-- <= 0)
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!can_move(m, kg_arg(value, i), budget))
            return false;
    return true;
}

static void move(mover *m, kg_value *value)
{
    if (!is_later(m, value))
        return;
    for (size_t i = 0; i < value->args.count; i++)
        move(m, kg_arg(value, i));
    kg_remove(value);
    kg_insert(m->first->parent, m->first, value);
    kg_map_set(&m->later, value, NULL);
}

static bool load_early_in(kg_module *module, const kg_region *region, const uint8_t *uses)
{
    mover m = {uses, NULL, {.module = module}};
    kg_values loads = {0};
    unsigned words = 0, later_words = 0;
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_LOOP)
            return false; /* it would hold the registers for long */
        if (!m.first && kg_is_collective(inst))
            m.first = inst;
        if (m.first)
            kg_map_set(&m.later, inst, inst);
        if (inst->op != KG_OP_LOAD || inst->buffer->space != KG_GLOBAL)
            continue;
        unsigned own = inst->type == KG_F64 || inst->type == KG_I64 ? 2 : 1;
        words += own;
        later_words += m.first ? own : 0;
        KG_PUSH(module->scratch, loads, inst);
    }
    if (!m.first)
        return false;
    bool has_room = words <= MOST_WORDS || later_words <= FEW_WORDS, changed = false;
    for (size_t i = 0; i < loads.count && has_room; i++) {
        int budget = LARGEST_ADDRESS;
        if (is_later(&m, loads.items[i]) && can_move(&m, loads.items[i], &budget)) {
            move(&m, loads.items[i]);
            changed = true;
        }
    }
    return changed;
}

bool kg_load_early(kg_function *function)
{
    kg_module *module = function->module;
    const uint8_t *uses = kg_buffer_uses(module, function->body);
    bool changed = load_early_in(module, function->body, uses);
    kg_values controls = {0};
    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_CONTROL)
            KG_PUSH(module->scratch, controls, inst);
    for (size_t i = 0; i < controls.count; i++)
        KG_FOR_EACH_REGION (inner, controls.items[i])
            changed |= load_early_in(module, inner, uses);
    return changed;
}
