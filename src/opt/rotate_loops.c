/* Moves a loop's test from the start of a trip to the end of the trip before.
 *
 *     loop { if (test(v)) v = work(v); else leave; }
 *     becomes   if (test(v)) loop { v = work(v); if (!test(v)) leave; }
 *
 * Every trip then does work, so a reverse sweep needs neither the test nor what it was made from,
 * such as a flag that only says when to stop.
 */
#include "opt/suppose.h"

enum { LARGEST_TEST = 16, DEEPEST_CHOICE = 8 };

/* Whether `value` is plain arithmetic on what is known when a trip starts. */
static bool is_known_at_start(const kg_value *value, const kg_value *loop, int *budget,
                              bool *uses_variable)
{
    if (!kg_is_inside(value, loop))
        return true;
    if (value->op == KG_OP_PARAM) {
        *uses_variable |= value->imm > 0;
        return true;
    }
    if (!kg_op_is_pure(value->op) || !kg_can_speculate(value) || (*budget)-- <= 0)
        return false;
    for (size_t i = 0; i < value->args.count; i++)
        if (!is_known_at_start(kg_arg(value, i), loop, budget, uses_variable))
            return false;
    return true;
}

static bool does_nothing(kg_suppositions *facts, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (kg_op_is_pure(inst->op))
            continue;
        const kg_value *known =
            inst->op == KG_OP_IF ? kg_supposed_value(facts, kg_arg(inst, 0)) : NULL;
        if (!known || !does_nothing(facts, inst->regions[!known->imm]))
            return false;
    }
    return true;
}

/* What a variable becomes in the trip that leaves; NULL unless that is known at its start. */
static kg_value *value_on_leaving(kg_suppositions *facts, const kg_value *loop, kg_value *next)
{
    for (int depth = 0; depth < DEEPEST_CHOICE && kg_is_inside(next, loop); depth++) {
        kg_value *condition = kg_choice_condition(next);
        const kg_value *known = condition ? kg_supposed_value(facts, condition) : NULL;
        if (!known)
            break;
        next = kg_choice_arm(next, !known->imm);
    }
    int budget = LARGEST_TEST;
    bool uses_variable = false;
    return is_known_at_start(next, loop, &budget, &uses_variable) ? next : NULL;
}

/* For each variable whose result is used, its value_on_leaving. NULL if that trip does more. */
static kg_value **study_last_trip(kg_module *module, const kg_value *loop, const uint32_t *uses)
{
    const kg_region *body = loop->regions[0];
    kg_value **finals = KG_NEW_ARRAY(module->scratch, kg_value *, body->params.count);
    kg_suppositions facts = {.module = module};
    kg_suppose(&facts, body->yields.items[0], kg_int(module, KG_BOOL, 0));
    for (size_t i = 1; i < body->params.count; i++)
        if (uses[loop->results.items[i]->id] &&
            !(finals[i] = value_on_leaving(&facts, loop, body->yields.items[i])))
            return NULL;
    return !uses[loop->results.items[0]->id] && does_nothing(&facts, body) ? finals : NULL;
}

/* `value` in a trip that starts with `state`. */
static kg_value *build_for_state(kg_builder *b, kg_value *value, const kg_value *loop,
                                 kg_value *trip, const kg_values *state)
{
    if (!kg_is_inside(value, loop))
        return value;
    if (value->op == KG_OP_PARAM)
        return value->imm ? state->items[value->imm] : trip;
    kg_value *args[3];
    for (size_t i = 0; i < value->args.count; i++)
        args[i] = build_for_state(b, kg_arg(value, i), loop, trip, state);
    kg_value *copy = kg_build(b, value->op, value->type, value->args.count, args);
    copy->flags = value->flags & KG_EXACT;
    return copy;
}

/* The trip that left is gone, so what it did to the variables is done behind the loop. */
static void finish_variables(kg_module *module, kg_value *loop, kg_value *const *finals)
{
    size_t count = loop->results.count;
    kg_value **old = KG_NEW_ARRAY(module->scratch, kg_value *, count);
    for (size_t i = 1; i < count; i++) {
        if (!finals[i] || finals[i] == loop->regions[0]->params.items[i])
            continue;
        old[i] = loop->results.items[i];
        kg_value *fresh = loop->results.items[i] =
            kg_value_create(module, KG_OP_RESULT, old[i]->type);
        fresh->owner = loop;
        fresh->imm = i;
        fresh->name = old[i]->name;
    }
    kg_builder b = kg_builder_after(module, loop);
    kg_value *made = loop->results.items[0];
    kg_value *left = kg_build2(&b, KG_OP_AND, kg_arg(loop, 0),
                               kg_build2(&b, KG_OP_ULT, made, kg_loop_limit(loop)));
    for (size_t i = 1; i < count; i++)
        if (old[i])
            kg_replace(old[i],
                       kg_build_select(&b, left,
                                       build_for_state(&b, finals[i], loop, made, &loop->results),
                                       loop->results.items[i]));
}

static void rotate(kg_module *module, kg_value *loop, kg_value *const *finals)
{
    finish_variables(module, loop, finals);
    kg_region *body = loop->regions[0];
    kg_value *test = body->yields.items[0], *trip = kg_loop_trip(loop);
    kg_builder b = kg_builder_before(module, loop);
    kg_value *enters = build_for_state(&b, test, loop, kg_zero(module, trip->type), &loop->args);
    loop->args.items[0] = kg_build2(&b, KG_OP_AND, kg_arg(loop, 0), enters);
    b = kg_builder_at_end(module, body);
    kg_loop_set_go(loop, build_for_state(&b, test, loop, kg_build2_int(&b, KG_OP_ADD, trip, 1),
                                         &body->yields));

    kg_suppositions passed = {.module = module};
    kg_suppose(&passed, test, kg_int(module, KG_BOOL, 1));
    kg_map constants = {.module = module};
    for (size_t i = 0; i < passed.facts.count; i++)
        kg_map_set(&constants, passed.facts.items[i].value, passed.facts.items[i].constant);
    kg_substitute(body, &constants);
}

bool kg_rotate_loops(kg_function *function)
{
    kg_module *module = function->module;
    const uint32_t *uses = kg_count_uses(function);
    kg_values loops = {0};
    kg_map finals = {.module = module};
    KG_WALK (loop, function->body) {
        int budget = LARGEST_TEST;
        bool uses_variable = false;
        if (loop->op != KG_OP_LOOP ||
            !is_known_at_start(loop->regions[0]->yields.items[0], loop, &budget, &uses_variable) ||
            !uses_variable)
            continue;
        kg_map_set(&finals, loop, study_last_trip(module, loop, uses));
        if (kg_map_get(&finals, loop))
            KG_PUSH(module->scratch, loops, loop);
    }
    for (size_t i = 0; i < loops.count; i++)
        rotate(module, loops.items[i], kg_map_get(&finals, loops.items[i]));
    kg_resolve_region(function->body);
    return loops.count > 0;
}
