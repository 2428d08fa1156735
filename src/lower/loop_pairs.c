/* Pairs loops by the edges of the tape. The two ends of an edge run equally often, so where the
 * branches and loops around them mirror each other, so do those loops' trips. */
#include "lower/loop_pairs.h"

#include "ir/builder.h"

typedef struct edge {
    kg_value *save, *restore;
    unsigned ends;
} edge;

typedef struct pairing {
    kg_map partners; /* both ways */
    kg_map unpaired;
} pairing;

uint64_t kg_count_edges(const kg_function *function)
{
    uint64_t count = 0;
    KG_WALK (inst, function->body)
        if ((inst->op == KG_OP_SAVE || inst->op == KG_OP_RESTORE || inst->op == KG_OP_LOG_READ) &&
            inst->imm >= count)
            count = inst->imm + 1;
    return count;
}

static size_t loop_depth(const kg_value *inst)
{
    size_t depth = 0;
    while ((inst = kg_enclosing_loop(inst->parent)))
        depth++;
    return depth;
}

static void reject_from(pairing *p, kg_value *control)
{
    for (; control; control = control->parent->owner)
        kg_map_set(&p->unpaired, control, control);
}

static void propose(pairing *p, kg_value *control, kg_value *partner)
{
    const kg_value *earlier = kg_map_get(&p->partners, control);
    if (earlier && earlier != partner)
        reject_from(p, control);
    kg_map_set(&p->partners, control, partner);
}

/* The branches within a trip have no say in which trips belong together. */
static kg_value *first_to_mirror(const kg_value *end)
{
    kg_value *loop = kg_enclosing_loop(end->parent);
    return loop ? loop : end->parent->owner;
}

static void follow_edge(pairing *p, const edge *e)
{
    kg_value *forward = first_to_mirror(e->save), *reverse = first_to_mirror(e->restore);
    while (forward && reverse && forward->op == reverse->op) {
        if (forward->op == KG_OP_LOOP) {
            propose(p, forward, reverse);
            propose(p, reverse, forward);
        }
        forward = forward->parent->owner;
        reverse = reverse->parent->owner;
    }
    reject_from(p, forward);
    reject_from(p, reverse);
}

static edge *find_edges(const kg_function *function)
{
    edge *edges = KG_NEW_ARRAY(function->module->scratch, edge, kg_count_edges(function));
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_SAVE && inst->op != KG_OP_RESTORE)
            continue;
        edge *e = &edges[inst->imm];
        *(inst->op == KG_OP_SAVE ? &e->save : &e->restore) = inst;
        e->ends++;
    }
    return edges;
}

kg_map kg_pair_loops(const kg_function *function)
{
    const kg_map empty = {.module = function->module};
    pairing p = {empty, empty};
    const edge *edges = find_edges(function);
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_SAVE && inst->op != KG_OP_RESTORE)
            continue;
        const edge *e = &edges[inst->imm];
        if (e->ends == 2 && e->save && e->restore && loop_depth(e->save) == loop_depth(e->restore))
            follow_edge(&p, e);
        else
            reject_from(&p, inst->parent->owner);
    }

    kg_map pairs = empty;
    for (const kg_value *inst = function->body->first; inst && inst->op != KG_OP_SAVES_FIT;
         inst = kg_walk_next(inst, function->body)) {
        kg_value *reverse = kg_map_get(&p.partners, inst);
        if (reverse && kg_loop_is_counted(reverse) && !kg_map_get(&p.unpaired, inst) &&
            !kg_map_get(&p.unpaired, reverse))
            kg_map_set(&pairs, inst, reverse);
    }
    return pairs;
}
