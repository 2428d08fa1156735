/* A running maximum or minimum needs no tape.
 *
 * The forward sweep notes the last trip that changed it. In later trips it had its final value. In
 * that trip it lost, so any losing value serves; and earlier trips get no adjoint through it.
 *
 * That holds for its derivative only. So a copy of the variable, its surrogate, takes the adjoint,
 * and whatever else needs the variable itself, such as the winner's index, still gets true values.
 */
#include "ad/extrema.h"

#include "analysis/effects.h"
#include "opt/butterflies.h"

#include <math.h>

enum { LARGEST_BODY = 6000 };

/* What stands for a variable in the reverse sweep. */
typedef struct stand_in {
    kg_value *value;        /* computed after the loop */
    kg_value *settled_from; /* the first trip for which `value` serves, or NULL for all */
    double losing_value;
} stand_in;

/* ---- What depends on the variable ---- */

static bool is_derived(const kg_running *r, const kg_value *value)
{
    return kg_map_get(&r->derived, value) != NULL;
}

static bool carries_derivative(const kg_running *r, const kg_value *value)
{
    return is_derived(r, value) && kg_is_active(r->sweep->activity, value);
}

static bool has_any(const kg_running *r, const kg_values *values,
                    bool (*test)(const kg_running *, const kg_value *))
{
    for (size_t i = 0; i < values->count; i++)
        if (test(r, values->items[i]))
            return true;
    return false;
}

/* Returns false if a derivative leaves by way of memory, a collective or an inner loop. */
static bool follow_region(kg_running *r, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (!kg_op_is_pure(inst->op) && has_any(r, &inst->args, carries_derivative))
            return false;
        if (kg_op_is_pure(inst->op) && kg_type_is_float(inst->type) &&
            has_any(r, &inst->args, is_derived))
            kg_map_set(&r->derived, inst, inst);
        KG_FOR_EACH_REGION (inner, inst) {
            if (!follow_region(r, inner) ||
                (inst->op == KG_OP_LOOP && has_any(r, &inner->yields, carries_derivative)))
                return false;
            for (size_t i = 0; inst->op == KG_OP_IF && i < inst->results.count; i++)
                if (is_derived(r, inner->yields.items[i]))
                    kg_map_set(&r->derived, inst->results.items[i], inst->results.items[i]);
        }
    }
    return true;
}

static bool find_dependents(kg_running *r)
{
    const kg_activity *activity = r->sweep->activity;
    const kg_region *body = r->loop->regions[0];
    kg_map_set(&r->derived, r->extremum, r->extremum);
    for (size_t known = SIZE_MAX; known != r->sums.count;) {
        known = r->sums.count;
        if (!follow_region(r, body))
            return false;
        for (size_t i = 1; i < body->params.count; i++) {
            kg_value *param = body->params.items[i];
            if (is_derived(r, param) || !is_derived(r, body->yields.items[i]) ||
                !(kg_is_active(activity, param) || kg_is_active(activity, kg_loop_final(param))))
                continue;
            KG_PUSH(r->sweep->module->scratch, r->sums, param);
            kg_map_set(&r->derived, param, param);
        }
    }
    return true;
}

/* ---- The steps that update it ---- */

typedef struct chain {
    kg_running *running;
    kg_map copies; /* each step -> itself once checked, then its copy for the surrogate */
    kg_op op;      /* FMAX, FMIN, or KG_OP_COUNT before the first comparison */
} chain;

static kg_value *candidate(const kg_value *step, int index)
{
    return kg_choice_condition(step) ? kg_choice_arm(step, index) : kg_arg(step, (size_t)index);
}

/* Whether `value` is only ever the variable, or something that does not depend on it. */
static bool only_chooses(chain *c, kg_value *value)
{
    if (value == c->running->extremum || !is_derived(c->running, value) ||
        kg_map_get(&c->copies, value))
        return true;
    kg_op op = kg_contest_of(value);
    if (op == KG_OP_COUNT ? !kg_choice_condition(value) : c->op != KG_OP_COUNT && c->op != op)
        return false;
    c->op = op == KG_OP_COUNT ? c->op : op;
    c->running->is_assigned |=
        kg_choice_condition(value) && !(is_derived(c->running, candidate(value, 0)) &&
                                        is_derived(c->running, candidate(value, 1)));
    kg_map_set(&c->copies, value, value);
    return only_chooses(c, candidate(value, 0)) && only_chooses(c, candidate(value, 1));
}

static kg_value *copy_step(chain *c, kg_builder *b, kg_value *step)
{
    if (!is_derived(c->running, step))
        return kg_reach_value(c->running, step);
    if (kg_map_get(&c->copies, step) != step)
        return kg_map_get(&c->copies, step);
    kg_value *x = copy_step(c, b, candidate(step, 0)), *y = copy_step(c, b, candidate(step, 1));
    kg_value *test = kg_choice_condition(step);
    if (test && kg_contest_of(step) == KG_OP_COUNT)
        test = kg_reach_value(c->running, test);
    else if (test)
        test = c->op == KG_OP_FMIN ? kg_build2(b, test->op, x, y) : kg_build2(b, test->op, y, x);
    kg_value *copy = test ? kg_build_select(b, test, x, y) : kg_build2(b, step->op, x, y);
    kg_map_set(&c->copies, step, kg_activate(c->running, copy));
    return copy;
}

/* ---- Surrogates ---- */

kg_value *kg_reach_value(kg_running *r, kg_value *value)
{
    while (kg_is_inside(value, r->loop) && kg_defining_region(value) != r->loop->regions[0]) {
        kg_sweep *s = r->sweep;
        if (!kg_map_get(&r->exports, value)) {
            kg_value *result = kg_export(s->module, value, kg_zero(s->module, value->type));
            kg_share_activity(s->activity, result, value);
            kg_map_set(&r->exports, value, result);
        }
        value = kg_map_get(&r->exports, value);
    }
    return value;
}

kg_value *kg_activate(const kg_running *r, kg_value *value)
{
    kg_set_activity(r->sweep->activity, value, true);
    return value;
}

static void set_stand_in(kg_sweep *s, const kg_value *param, stand_in with)
{
    stand_in *kept = KG_NEW(s->module->scratch, stand_in);
    *kept = with;
    kg_map_set(&s->extrema, param, kept);
}

kg_value *kg_add_foresight(kg_running *r, kg_value *value)
{
    kg_module *module = r->sweep->module;
    kg_value *param = kg_loop_add_variable(module, r->loop, kg_undef(module, value->type));
    set_stand_in(r->sweep, param, (stand_in){.value = value});
    return param;
}

void kg_replace_variable(kg_running *r, kg_value *param, kg_value *surrogate)
{
    kg_builder b = {r->sweep->module, &r->after, NULL, r->loop->position};
    kg_value *final = kg_loop_final(param);
    kg_value *both = kg_build_select(&b, kg_int(b.module, KG_BOOL, 1), final, surrogate);
    kg_map_set(&r->sweep->surrogates, kg_activate(r, both), surrogate);
    kg_map_set(&r->replacements, final, both);
    kg_set_activity(r->sweep->activity, param, false);
    kg_set_activity(r->sweep->activity, final, false);
}

kg_value *kg_track_settling(kg_module *module, const kg_value *final)
{
    kg_region *body = final->owner->regions[0];
    kg_value *trip = kg_loop_trip(final->owner);
    kg_value *settled = kg_loop_add_variable(module, final->owner, kg_zero(module, trip->type));
    kg_builder b = kg_builder_at_end(module, body);
    kg_value *moves =
        kg_build2(&b, KG_OP_FNE, body->yields.items[final->imm], body->params.items[final->imm]);
    kg_loop_set_next(settled,
                     kg_build_select(&b, moves, kg_build2_int(&b, KG_OP_ADD, trip, 1), settled));
    settled->name = kg_loop_final(settled)->name = "settled";
    return kg_loop_final(settled);
}

const kg_value *kg_settled_extremum(const kg_sweep *s, const kg_value *result)
{
    const stand_in *found = kg_map_get(&s->extrema, result);
    return found ? found->value : NULL;
}

/* Returns the surrogate's final value. */
static kg_value *add_surrogate(chain *c)
{
    kg_running *r = c->running;
    kg_module *module = r->sweep->module;
    kg_value *param = r->extremum, *next = r->loop->regions[0]->yields.items[param->imm];
    kg_builder b = kg_builder_at_end(module, r->loop->regions[0]);
    b.position = next->op == KG_OP_RESULT ? next->owner->position : next->position;
    kg_value *surrogate = kg_loop_add_variable(module, r->loop, kg_arg(r->loop, param->imm));
    kg_map_set(&c->copies, param, kg_activate(r, surrogate));
    kg_loop_set_next(surrogate, copy_step(c, &b, next));

    stand_in with = {kg_loop_final(param), kg_track_settling(module, kg_loop_final(param)),
                     c->op == KG_OP_FMAX ? -INFINITY : INFINITY};
    set_stand_in(r->sweep, surrogate, with);
    set_stand_in(r->sweep, with.settled_from, with);
    return kg_activate(r, kg_loop_final(surrogate));
}

static void track(kg_sweep *s, kg_value *param)
{
    const kg_map empty = {.module = s->module};
    kg_running r = {
        s, param->owner, param, .derived = empty, .exports = empty, .replacements = empty};
    chain c = {&r, empty, KG_OP_COUNT};
    kg_value *next = r.loop->regions[0]->yields.items[param->imm];
    if ((kg_contest_of(next) == KG_OP_COUNT && !kg_choice_condition(next)) ||
        !find_dependents(&r) || !only_chooses(&c, next) || c.op == KG_OP_COUNT)
        return;
    const kg_rescaling *rescaling = NULL;
    if (r.sums.count && (!kg_is_on(s->request->switches, KG_SWITCH_RESCALED_SUMS) ||
                         !(rescaling = kg_find_rescaling(&r))))
        return;
    kg_value *surrogate = kg_is_active(s->activity, param) ? add_surrogate(&c) : NULL;
    if (rescaling)
        kg_replace_sums(&r, rescaling, surrogate);
    if (surrogate)
        kg_replace_variable(&r, param, surrogate);
    kg_substitute(s->function->body, &r.replacements);
    kg_splice(r.loop->parent, r.loop->next, &r.after);
}

static bool may_be_contest(const kg_value *inst)
{
    return inst->op == KG_OP_FMAX || inst->op == KG_OP_FMIN || inst->op == KG_OP_FLT ||
           inst->op == KG_OP_FLE;
}

void kg_track_extrema(kg_sweep *s)
{
    s->extrema.module = s->surrogates.module = s->module;
    kg_values params = {0};
    KG_WALK (loop, s->function->body) {
        if (loop->op != KG_OP_LOOP || !kg_is_on(s->request->switches, KG_SWITCH_EXTREMA) ||
            !kg_holds(loop, may_be_contest) || kg_region_size(loop->regions[0]) > LARGEST_BODY)
            continue;
        for (size_t i = 1; i < loop->regions[0]->params.count; i++)
            if (kg_type_is_float(loop->regions[0]->params.items[i]->type))
                KG_PUSH(s->module->scratch, params, loop->regions[0]->params.items[i]);
    }
    for (size_t i = 0; i < params.count; i++)
        track(s, params.items[i]);
}

kg_value *kg_recall_extremum(const kg_sweep *s, kg_builder *b, const kg_value *param)
{
    const stand_in *found = kg_map_get(&s->extrema, param);
    if (!found || !found->settled_from)
        return found ? kg_primal(s, found->value) : NULL;
    kg_value *is_settled = kg_build2(b, KG_OP_ULE, kg_primal(s, found->settled_from),
                                     kg_primal(s, kg_loop_trip(param->owner)));
    return kg_build_select(b, is_settled, kg_primal(s, found->value),
                           kg_float(s->module, param->type, found->losing_value));
}
