/* Sorts the instructions that follow a product into those that can be run twice and those that
 * must wait; the rest stay where they are. See stretch.h. */
#include "opt/stretch.h"

#include "analysis/effects.h"

/* A stretch's inputs, and what waits for it, stay in registers until its test. So it may be long
 * only in a loop, whose retry works the inputs out again, and only while nothing waits. */
enum { LONGEST_STRETCH = 400, MOST_PRODUCTS = 32, LONGER_IN_A_LOOP = 6 };

typedef enum standing { CLEAR, SUSPECT, WAITING } standing;

typedef struct note {
    uint32_t search; /* in any other search, the rest is stale */
    standing standing;
    uint32_t member_uses;
    bool is_covered; /* a NaN here shows in a value that is tested */
} note;

struct kg_stretch_finder {
    kg_module *module;
    const uint32_t *uses;
    note *notes;
    uint32_t *written; /* by buffer id: the last search in which a waiting instruction wrote it */
    uint32_t search;
    bool has_spread;
};

kg_stretch_finder *kg_stretch_finder_create(const kg_function *function)
{
    kg_module *module = function->module;
    kg_stretch_finder *f = KG_NEW(module->scratch, kg_stretch_finder);
    f->module = module;
    f->uses = kg_count_uses(function);
    f->notes = KG_NEW_ARRAY(module->scratch, note, module->value_count);
    f->written = KG_NEW_ARRAY(module->scratch, uint32_t, module->buffers.count);
    return f;
}

static note *note_of(kg_stretch_finder *f, const kg_value *value)
{
    note *n = &f->notes[value->id];
    if (n->search != f->search)
        *n = (note){.search = f->search};
    return n;
}

static bool has_any(kg_stretch_finder *f, kg_values values, standing wanted)
{
    for (size_t i = 0; i < values.count; i++)
        if (note_of(f, values.items[i])->standing == wanted)
            return true;
    return false;
}

static bool uses_any(kg_stretch_finder *f, const kg_value *inst, standing wanted)
{
    return has_any(f, inst->args, wanted) || (kg_class(inst) == KG_CLASS_CONTROL &&
                                              has_any(f, kg_free_values(f->module, inst), wanted));
}

/* ---- Following a NaN ---- */

bool kg_is_loose_product(const kg_value *inst)
{
    return inst->op == KG_OP_MULZ && !(inst->flags & KG_EXACT);
}

int kg_rare_arm(const kg_value *inst)
{
    for (int arm = 0; inst->op == KG_OP_IF && arm < 2; arm++) {
        bool is_rare = false, has_more = false;
        KG_FOR_EACH (inner, inst->regions[arm]) {
            is_rare |= kg_is_rare(inner);
            has_more |= !kg_op_is_pure(inner->op) && !kg_is_rare(inner);
        }
        KG_FOR_EACH (inner, inst->regions[!arm])
            has_more |= !kg_can_speculate(inner);
        if (is_rare && !has_more)
            return arm;
    }
    return -1;
}

bool kg_is_gamble(const kg_value *inst)
{
    return kg_is_loose_product(inst) || kg_rare_arm(inst) >= 0;
}

/* Whether a NaN in any operand gives a NaN, once loose products are plain. */
static bool always_hands_on(const kg_value *inst)
{
    if (inst->op == KG_OP_FCONVERT)
        return kg_type_is_wide_float(inst->type);
    return kg_class(inst) == KG_CLASS_FLOAT &&
           (inst->op != KG_OP_MULZ || kg_is_loose_product(inst));
}

/* Whether a NaN in an operand gives a NaN, or else makes no difference. */
static bool hands_on(const kg_value *inst)
{
    return always_hands_on(inst) || inst->op == KG_OP_SELECT || kg_op_is_shuffle(inst->op) ||
           (inst->op == KG_OP_WARP_REDUCE && inst->imm == KG_COMBINE_ADD);
}

static bool is_suspect(kg_stretch_finder *f, const kg_value *value)
{
    return note_of(f, value)->standing == SUSPECT;
}

static void suspect(kg_stretch_finder *f, const kg_value *value)
{
    f->has_spread |= note_of(f, value)->standing != SUSPECT;
    note_of(f, value)->standing = SUSPECT;
}

static void spread_to_results(kg_stretch_finder *f, const kg_value *control)
{
    bool is_loop = control->op == KG_OP_LOOP;
    for (size_t i = 0; i < control->results.count; i++) {
        kg_value *sources[] = {control->regions[0]->yields.items[i],
                               is_loop ? kg_arg(control, i) : control->regions[1]->yields.items[i]};
        if (!has_any(f, (kg_values){sources, 2, 2}, SUSPECT))
            continue;
        suspect(f, control->results.items[i]);
        if (is_loop)
            suspect(f, control->regions[0]->params.items[i]);
    }
}

/* False if a suspect could be swallowed. */
static bool spread_once(kg_stretch_finder *f, const kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_CONTROL) {
        KG_FOR_EACH_REGION (region, inst)
            KG_FOR_EACH (inner, region)
                if (!spread_once(f, inner))
                    return false;
        spread_to_results(f, inst);
        for (size_t i = 0; kg_rare_arm(inst) >= 0 && i < inst->results.count; i++)
            suspect(f, inst->results.items[i]);
        return !is_suspect(f, kg_arg(inst, 0)) &&
               (inst->op == KG_OP_IF ||
                !(is_suspect(f, kg_loop_limit(inst)) || is_suspect(f, kg_loop_trip(inst))));
    } else if (kg_is_loose_product(inst) || has_any(f, inst->args, SUSPECT)) {
        suspect(f, inst);
        return hands_on(inst) && !(inst->op == KG_OP_SELECT && is_suspect(f, kg_arg(inst, 0)));
    }
    return true;
}

static bool spread(kg_stretch_finder *f, const kg_value *inst)
{
    do {
        f->has_spread = false;
        if (!spread_once(f, inst))
            return false;
    } while (f->has_spread);
    return true;
}

/* ---- Sorting instructions ---- */

static bool has_effect(const kg_value *inst)
{
    if (inst->op == KG_OP_LOOP)
        return kg_region_holds(inst->regions[0], kg_is_rare);
    if (kg_is_rare(inst) && inst->parent->owner && kg_rare_arm(inst->parent->owner) >= 0)
        return false;
    return kg_writes_memory(inst) || kg_orders_memory(inst) || inst->flags & KG_VOLATILE ||
           kg_class(inst) == KG_CLASS_BLOCK || kg_class(inst) == KG_CLASS_EFFECT;
}

static bool reads_waiting_write(const kg_stretch_finder *f, const kg_value *inst)
{
    KG_FOR_EACH_REGION (region, inst)
        KG_FOR_EACH (inner, region)
            if (reads_waiting_write(f, inner))
                return true;
    return kg_reads_memory(inst) && f->written[inst->buffer->id] == f->search;
}

static void note_writes(kg_stretch_finder *f, const kg_value *inst)
{
    KG_FOR_EACH_REGION (region, inst)
        KG_FOR_EACH (inner, region)
            note_writes(f, inner);
    if (kg_writes_memory(inst))
        f->written[inst->buffer->id] = f->search;
}

static standing judge(kg_stretch_finder *f, const kg_value *inst)
{
    if (kg_holds(inst, has_effect) || uses_any(f, inst, WAITING) || reads_waiting_write(f, inst))
        return WAITING;
    if (!kg_holds(inst, kg_is_gamble) && !uses_any(f, inst, SUSPECT))
        return CLEAR;
    /* Outside a loop, a test before a shuffle is as cheap as one after it, and needs no vote. */
    return !kg_is_collective(inst) && spread(f, inst) ? SUSPECT : WAITING;
}

static void make_wait(kg_stretch_finder *f, const kg_value *inst)
{
    note_of(f, inst)->standing = WAITING;
    for (size_t i = 0; i < inst->results.count; i++)
        note_of(f, inst->results.items[i])->standing = WAITING;
    note_writes(f, inst);
}

/* The members and the waiting, in order. Nothing is moved across a loop that waits. */
static kg_values scan(kg_stretch_finder *f, kg_value *first)
{
    kg_values involved = {0};
    int length = 0, products = 0,
        scale =
            first->parent->owner && first->parent->owner->op == KG_OP_LOOP ? LONGER_IN_A_LOOP : 1;
    for (kg_value *inst = first; inst && length++ < scale * LONGEST_STRETCH; inst = inst->next) {
        standing found = judge(f, inst);
        if (found == CLEAR)
            continue;
        if (found == WAITING) {
            if (inst == first || kg_holds(inst, kg_orders_memory) || kg_holds(inst, kg_is_loop))
                break;
            make_wait(f, inst);
            scale = kg_holds(inst, has_effect) ? 1 : scale;
        } else if (kg_is_loose_product(inst) && ++products > scale * MOST_PRODUCTS) {
            break;
        }
        KG_PUSH(f->module->scratch, involved, inst);
    }
    return involved;
}

static void count_uses_in(kg_stretch_finder *f, const kg_values *operands)
{
    for (size_t i = 0; i < operands->count; i++)
        note_of(f, operands->items[i])->member_uses++;
}

static void count_member_uses(kg_stretch_finder *f, const kg_value *inst)
{
    count_uses_in(f, &inst->args);
    KG_FOR_EACH_REGION (region, inst) {
        count_uses_in(f, &region->yields);
        KG_FOR_EACH (inner, region)
            count_member_uses(f, inner);
    }
}

/* Needs to have seen all later members. */
static void sort_suspect(kg_stretch_finder *f, kg_stretch *stretch, kg_value *value)
{
    note *n = note_of(f, value);
    if (n->standing == SUSPECT && n->member_uses < f->uses[value->id]) {
        KG_PUSH(f->module->scratch, stretch->outputs, value);
        if (!n->is_covered && kg_type_is_float(value->type))
            KG_PUSH(f->module->scratch, stretch->tested, value);
        n->is_covered = true;
    }
    for (size_t i = 0; n->is_covered && always_hands_on(value) && i < value->args.count; i++)
        note_of(f, kg_arg(value, i))->is_covered = true;
}

static void sort_member(kg_stretch_finder *f, kg_stretch *stretch, kg_value *inst)
{
    /* A last select would only hide that one output covers another. */
    if (inst->op == KG_OP_SELECT && note_of(f, inst)->member_uses == 0) {
        make_wait(f, inst);
        return;
    }
    sort_suspect(f, stretch, inst);
    for (size_t i = 0; i < inst->results.count; i++)
        sort_suspect(f, stretch, inst->results.items[i]);
    count_member_uses(f, inst);
}

kg_stretch kg_find_stretch(kg_stretch_finder *finder, kg_value *first)
{
    finder->search++;
    kg_values involved = scan(finder, first);
    kg_stretch stretch = {0};
    size_t end = 0;
    for (size_t i = involved.count; i-- > 0;) {
        if (note_of(finder, involved.items[i])->standing != WAITING)
            sort_member(finder, &stretch, involved.items[i]);
        if (!end && note_of(finder, involved.items[i])->standing != WAITING)
            end = i + 1;
    }
    for (size_t i = 0; i < end; i++) {
        bool waits = note_of(finder, involved.items[i])->standing == WAITING;
        kg_values *list = waits ? &stretch.waiting : &stretch.members;
        KG_PUSH(finder->module->scratch, *list, involved.items[i]);
    }
    return stretch;
}
