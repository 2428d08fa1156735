/* A running maximum or minimum needs no tape.
 *
 * The forward sweep notes the last trip that changed it. In later trips it had its final value. In
 * that trip it lost, so any losing value serves; and earlier trips get no adjoint through it.
 */
#include "ad/sweep.h"
#include "analysis/effects.h"

#include <math.h>

typedef struct extremum {
    kg_value *settled_from; /* a variable of the loop: the first trip that found the final value */
    double losing_value;
} extremum;

typedef struct chain {
    kg_map members; /* the variable, and its updates within a trip */
    const uint32_t *uses;
    uint32_t uses_left; /* of members, by anything that is not one */
    kg_op op;           /* FMAX, FMIN, or KG_OP_COUNT before the first update */
} chain;

static bool is_member(const chain *c, const kg_value *value)
{
    return kg_map_get(&c->members, value) != NULL;
}

static void join(chain *c, kg_value *value, uint32_t member_uses)
{
    kg_map_set(&c->members, value, value);
    c->uses_left += c->uses[value->id] - member_uses;
}

/* FMAX or FMIN where `select` keeps the better of a member and something else. */
static kg_op chosen_extremum(const chain *c, const kg_value *select)
{
    const kg_value *test = kg_arg(select, 0), *x = kg_arg(select, 1), *y = kg_arg(select, 2);
    if ((test->op != KG_OP_FLT && test->op != KG_OP_FLE) || c->uses[test->id] != 1 ||
        !is_member(c, y) || is_member(c, x))
        return KG_OP_COUNT;
    if (kg_arg(test, 0) == y && kg_arg(test, 1) == x)
        return KG_OP_FMAX;
    return kg_arg(test, 0) == x && kg_arg(test, 1) == y ? KG_OP_FMIN : KG_OP_COUNT;
}

static void follow_update(chain *c, kg_value *inst)
{
    bool is_select = inst->op == KG_OP_SELECT;
    if (is_select && is_member(c, kg_arg(inst, 1)) && is_member(c, kg_arg(inst, 2))) {
        join(c, inst, 2);
        return;
    }
    kg_op op = is_select ? chosen_extremum(c, inst) : inst->op;
    if ((op != KG_OP_FMAX && op != KG_OP_FMIN) || (c->op != KG_OP_COUNT && c->op != op) ||
        (!is_select && is_member(c, kg_arg(inst, 0)) == is_member(c, kg_arg(inst, 1))))
        return;
    c->op = op;
    join(c, inst, is_select ? 2 : 1);
}

static void follow_chain(chain *c, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op != KG_OP_IF) {
            follow_update(c, inst);
            continue;
        }
        KG_FOR_EACH_REGION (arm, inst)
            follow_chain(c, arm);
        for (size_t i = 0; i < inst->results.count; i++)
            if (is_member(c, inst->regions[0]->yields.items[i]) &&
                is_member(c, inst->regions[1]->yields.items[i]))
                join(c, inst->results.items[i], 2);
    }
}

static void track(kg_sweep *s, kg_value *param, const uint32_t *uses)
{
    kg_module *module = s->module;
    kg_value *loop = param->owner, *next = loop->regions[0]->yields.items[param->imm],
             *trip = kg_loop_trip(loop);
    chain c = {{.module = module}, uses, 0, KG_OP_COUNT};
    join(&c, param, 0);
    follow_chain(&c, loop->regions[0]);
    if (c.op == KG_OP_COUNT || !is_member(&c, next) || c.uses_left != 1)
        return;
    extremum *found = KG_NEW(module->scratch, extremum);
    found->losing_value = c.op == KG_OP_FMAX ? -INFINITY : INFINITY;
    found->settled_from = kg_loop_add_variable(module, loop, kg_zero(module, trip->type));
    kg_builder b = kg_builder_at_end(module, loop->regions[0]);
    kg_loop_set_next(found->settled_from,
                     kg_build_select(&b, kg_build2(&b, KG_OP_FNE, next, param),
                                     kg_build2_int(&b, KG_OP_ADD, trip, 1), found->settled_from));
    kg_map_set(&s->extrema, param, found);
}

static bool is_extremum(const kg_value *inst)
{
    return inst->op == KG_OP_FMAX || inst->op == KG_OP_FMIN ||
           (inst->op == KG_OP_SELECT && kg_type_is_float(inst->type));
}

void kg_track_extrema(kg_sweep *s)
{
    s->extrema.module = s->module;
    kg_values params = {0};
    KG_WALK (loop, s->function->body) {
        if (loop->op != KG_OP_LOOP || !kg_is_on(s->request->switches, KG_SWITCH_EXTREMA) ||
            !kg_holds(loop, is_extremum))
            continue;
        for (size_t i = 1; i < loop->regions[0]->params.count; i++)
            if (kg_is_active(s->activity, loop->regions[0]->params.items[i]))
                KG_PUSH(s->module->scratch, params, loop->regions[0]->params.items[i]);
    }
    for (size_t i = 0; i < params.count; i++)
        track(s, params.items[i], kg_count_uses(s->function));
}

kg_value *kg_recall_extremum(const kg_sweep *s, kg_builder *b, const kg_value *param)
{
    const extremum *found = kg_map_get(&s->extrema, param);
    if (!found)
        return NULL;
    kg_value *is_settled = kg_build2(b, KG_OP_ULE, kg_primal(s, kg_loop_final(found->settled_from)),
                                     kg_primal(s, kg_loop_trip(param->owner)));
    return kg_build_select(b, is_settled, kg_primal(s, kg_loop_final(param)),
                           kg_float(s->module, param->type, found->losing_value));
}
