/* A loop's variable whose next value each trip stores in an output, never to be overwritten, is
 * read from where the trip before stored it, instead of from the tape. */
#include "ad/sweep.h"
#include "analysis/ownership.h"

enum { LARGEST_ADDRESS = 64 };

static bool follows_from_trip(const kg_value *value, const kg_value *loop, int *budget)
{
    if (value == kg_loop_trip(loop) || !kg_is_inside(value, loop))
        return true;
    if (!kg_op_is_pure(value->op) || (*budget)-- <= 0)
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!follows_from_trip(kg_arg(value, i), loop, budget))
            return false;
    return true;
}

static kg_value *build_for_trip(const kg_sweep *s, kg_builder *b, kg_value *value,
                                const kg_value *loop, kg_value *trip)
{
    if (value == kg_loop_trip(loop))
        return trip;
    if (!kg_is_inside(value, loop))
        return kg_primal(s, value);
    kg_value *args[3];
    for (size_t i = 0; i < value->args.count; i++)
        args[i] = build_for_trip(s, b, kg_arg(value, i), loop, trip);
    kg_value *copy = kg_build(b, value->op, value->type, value->args.count, args);
    copy->flags = value->flags;
    return copy;
}

/* Whether what `store` writes is still there when the launch has ended. */
static bool is_lasting(const kg_sweep *s, const kg_value *store)
{
    const kg_buffer *output = kg_accessed_buffer(s, store);
    if (!output || output->space != KG_GLOBAL || output->parameter < 0 ||
        s->views[output->id].is_logged || !s->is_only_function)
        return false;
    kg_indices *indices = kg_analyse_indices(s->user);
    kg_sites sites = {0};
    KG_WALK (inst, s->user->body)
        if (inst->buffer == output && inst->op == KG_OP_STORE)
            KG_PUSH(s->module->scratch, sites, kg_site_of(indices, inst));
    return kg_sites_touch_once(indices, &sites);
}

static const kg_value *find_lasting_store(const kg_sweep *s, const kg_value *param)
{
    const kg_value *loop = param->owner, *next = loop->regions[0]->yields.items[param->imm];
    KG_FOR_EACH (inst, loop->regions[0]) {
        int budget = LARGEST_ADDRESS;
        if (inst->op == KG_OP_STORE && kg_arg(inst, 1) == next &&
            follows_from_trip(kg_arg(inst, 0), loop, &budget) && is_lasting(s, inst))
            return inst;
    }
    return NULL;
}

kg_value *kg_reread_variable(kg_sweep *s, kg_builder *b, const kg_value *param)
{
    const kg_value *store = kg_is_on(s->request->switches, KG_SWITCH_REREAD_OUTPUTS)
                                ? find_lasting_store(s, param)
                                : NULL;
    if (!store)
        return NULL;
    /* The first trip reads its own store and ignores it, so that the load needs no branch. */
    const kg_value *loop = param->owner;
    kg_value *trip = kg_primal(s, kg_loop_trip(loop));
    kg_value *before = kg_build2_int(b, KG_OP_SUB, kg_build2_int(b, KG_OP_UMAX, trip, 1), 1);
    kg_value *stored = kg_build_load(b, param->type, kg_accessed_buffer(s, store),
                                     build_for_trip(s, b, kg_arg(store, 0), loop, before));
    kg_value *value = kg_build_select(b, kg_build2_int(b, KG_OP_EQ, trip, 0),
                                      kg_primal(s, kg_arg(loop, param->imm)), stored);
    value->name = param->name;
    return value;
}
