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

static bool stays(kg_suppositions *facts, const kg_value *next, const kg_value *param)
{
    for (int depth = 0; depth < DEEPEST_CHOICE && next != param; depth++) {
        kg_value *condition = kg_choice_condition(next);
        const kg_value *known = condition ? kg_supposed_value(facts, condition) : NULL;
        if (!known)
            return false;
        next = kg_choice_arm(next, !known->imm);
    }
    return next == param;
}

static bool last_trip_is_idle(kg_module *module, const kg_value *loop, const uint32_t *uses)
{
    const kg_region *body = loop->regions[0];
    kg_suppositions facts = {.module = module};
    kg_suppose(&facts, body->yields.items[0], kg_int(module, KG_BOOL, 0));
    for (size_t i = 1; i < body->params.count; i++)
        if (uses[loop->results.items[i]->id] &&
            !stays(&facts, body->yields.items[i], body->params.items[i]))
            return false;
    return !uses[loop->results.items[0]->id] && does_nothing(&facts, body);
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

static void rotate(kg_module *module, kg_value *loop)
{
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
    KG_WALK (loop, function->body) {
        int budget = LARGEST_TEST;
        bool uses_variable = false;
        if (loop->op == KG_OP_LOOP &&
            is_known_at_start(loop->regions[0]->yields.items[0], loop, &budget, &uses_variable) &&
            uses_variable && last_trip_is_idle(module, loop, uses))
            KG_PUSH(module->scratch, loops, loop);
    }
    for (size_t i = 0; i < loops.count; i++)
        rotate(module, loops.items[i]);
    return loops.count > 0;
}
