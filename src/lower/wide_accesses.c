/* The importer splits a float4 into its fields, and the passes scatter them. The vendor's compiler
 * seldom joins them again, and then each field is a request of its own for the same sectors. */
#include "lower/wide_accesses.h"

#include "analysis/effects.h"
#include "analysis/offsets.h"
#include "analysis/sites.h"

enum { WIDEST = 16, NARROWEST = 8, FARTHEST = 400 };

/* Accesses of one kind and type, by their place in the bytes that they fill. */
typedef struct group {
    kg_indices *indices;
    const uint8_t *uses;
    kg_value *members[WIDEST];
    int64_t size, count;
    kg_value *first, *last; /* in the program's order */
} group;

static bool can_join(const kg_value *inst)
{
    return (inst->op == KG_OP_LOAD || inst->op == KG_OP_STORE) && !(inst->flags & KG_VOLATILE) &&
           inst->buffer->space == KG_GLOBAL && inst->buffer->is_aligned;
}

static bool touches(const kg_value *inst, const kg_buffer *buffer)
{
    KG_FOR_EACH_REGION (inner, inst)
        KG_WALK (nested, inner)
            if (nested->buffer == buffer || kg_class(nested) == KG_CLASS_EFFECT)
                return true;
    return inst->buffer == buffer;
}

/* Whether `access` lies a fixed number of bytes from the group's start. */
static bool find_distance(const group *g, const kg_value *access, int64_t *distance)
{
    const kg_linear *from = kg_linear_of(g->indices, kg_arg(g->members[0], 0));
    const kg_linear *to = kg_linear_of(g->indices, kg_arg(access, 0));
    if (!kg_same_terms(from, to))
        return false;
    const kg_quantity *gap =
        kg_calculate(g->indices->q, KG_DIFFERENCE, to->constant, from->constant);
    *distance = gap->imm;
    return gap->kind == KG_NUMBER;
}

/* Whether a member may move past `inst`, which is none. */
static bool can_pass(const group *g, const kg_value *inst)
{
    const kg_value *lowest = g->members[0];
    if (lowest->op == KG_OP_LOAD && g->uses[lowest->buffer->id] == KG_LOADED)
        return inst->op != KG_OP_LOOP;
    int64_t distance;
    if (inst->buffer == lowest->buffer && (inst->op == KG_OP_LOAD || inst->op == KG_OP_STORE))
        return (lowest->op == KG_OP_LOAD && inst->op == KG_OP_LOAD) ||
               (find_distance(g, inst, &distance) && (distance >= WIDEST || distance < 0));
    return !touches(inst, lowest->buffer) && !kg_holds(inst, kg_orders_memory);
}

static bool enlist(group *g, kg_value *inst)
{
    const kg_value *lowest = g->members[0];
    int64_t distance;
    if (inst->op != lowest->op || inst->buffer != lowest->buffer || !can_join(inst) ||
        kg_access_type(inst) != kg_access_type(lowest) || !find_distance(g, inst, &distance) ||
        distance < 0 || distance >= g->count * g->size || g->members[distance / g->size])
        return false;
    g->members[distance / g->size] = inst;
    return true;
}

static bool find_group(group *g, kg_value *lowest, int64_t bytes)
{
    int64_t size = kg_type_size(kg_access_type(lowest)), found = 1;
    *g = (group){g->indices, g->uses, {lowest}, size, bytes / size, lowest, lowest};
    if (g->count < 2 || !kg_seems_aligned(g->indices, kg_arg(lowest, 0), bytes))
        return false;
    for (int forward = 0; forward < 2; forward++) {
        kg_value *inst = lowest;
        for (int steps = 0; steps < FARTHEST && found < g->count; steps++) {
            if (!(inst = forward ? inst->next : inst->previous))
                break;
            if (enlist(g, inst)) {
                *(forward ? &g->last : &g->first) = inst;
                found++;
            } else if (!can_pass(g, inst)) {
                break;
            }
        }
    }
    return found == g->count && kg_is_aligned(g->indices, kg_arg(lowest, 0), bytes);
}

/* Loads go where the first was, and stores where the last was. */
static void line_up(kg_module *module, const group *g, kg_map *done)
{
    kg_value *anchor = g->members[0]->op == KG_OP_LOAD ? g->first : g->last;
    kg_builder b = kg_builder_before(module, anchor);
    int64_t place = 0;
    while (g->members[place] != anchor)
        place++;
    kg_value *base = kg_arg(anchor, 0);
    if (place > 0)
        base = kg_build_unwrapped(&b, KG_OP_ADD, base, kg_int(module, KG_I64, -place * g->size));
    kg_value *offsets[WIDEST] = {base};
    for (int64_t i = 1; i < g->count; i++)
        offsets[i] = kg_build_unwrapped(&b, KG_OP_ADD, base, kg_int(module, KG_I64, i * g->size));
    kg_value *mark = kg_build_barrier(&b);
    for (int64_t i = 0; i < g->count; i++) {
        kg_remove(g->members[i]);
        kg_insert(mark->parent, mark, g->members[i]);
        g->members[i]->args.items[0] = offsets[i];
        g->members[i]->imm = i == 0 ? (uint64_t)g->count : KG_RUN_GOES_ON;
        kg_map_set(done, g->members[i], mark);
    }
    kg_remove(mark);
}

bool kg_line_up_accesses(kg_function *function)
{
    kg_module *module = function->module;
    kg_values accesses = {0};
    KG_WALK (inst, function->body)
        if (can_join(inst))
            KG_PUSH(module->scratch, accesses, inst);
    if (accesses.count < 2)
        return false;
    group g = {kg_analyse_indices(function), .uses = kg_buffer_uses(module, function->body)};
    kg_map done = {.module = module};
    bool changed = false;
    for (int64_t bytes = WIDEST; bytes >= NARROWEST; bytes /= 2) {
        for (size_t i = 0; i < accesses.count; i++) {
            if (kg_map_get(&done, accesses.items[i]) || !find_group(&g, accesses.items[i], bytes))
                continue;
            line_up(module, &g, &done);
            changed = true;
        }
    }
    return changed;
}
