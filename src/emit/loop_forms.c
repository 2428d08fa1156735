/* Gives loops the heads that a person would write.
 *
 * A loop that only uses its trip to compute a counter gets that counter as a variable again. Then
 * a loop that makes one test before its first trip and after each gets that test at its top.
 */
#include "analysis/range.h"
#include "emit/printer.h"
#include "ir/builder.h"

/* `value` runs from `first` in steps of `step` while `test` holds between it and `bound`. */
typedef struct counter {
    kg_value *value, *first, *step, *bound;
    kg_value *product; /* of the trip and the step, where that is a value of its own */
    kg_op test;
} counter;

static kg_value *only_user(const kg_value *loop, const kg_value *value, const uint32_t *uses)
{
    KG_FOR_EACH (inst, loop->regions[0])
        for (size_t i = 0; uses[value->id] == 1 && i < inst->args.count; i++)
            if (kg_arg(inst, i) == value)
                return inst;
    return NULL;
}

/* The instruction that is the only user of `value`, if that is `value op other`. */
static kg_value *combined_with(const kg_value *loop, kg_value *value, kg_op op,
                               const kg_value *other, const uint32_t *uses)
{
    if (!value || kg_is_int(other, op == KG_OP_MUL))
        return value;
    kg_value *user = only_user(loop, value, uses);
    return user && user->op == op && (kg_arg(user, 0) == other || kg_arg(user, 1) == other) ? user
                                                                                            : NULL;
}

static counter find_rising_counter(const kg_value *loop, const uint32_t *uses)
{
    const kg_value *limit = kg_loop_limit(loop);
    if (limit->op != KG_OP_STRIPS && limit->op != KG_OP_UTRIPS)
        return (counter){0};
    kg_value *first = kg_arg(limit, 0), *step = kg_arg(limit, 2);
    kg_value *moved = combined_with(loop, kg_loop_trip(loop), KG_OP_MUL, step, uses);
    kg_value *value = combined_with(loop, moved, KG_OP_ADD, first, uses);
    bool cannot_wrap = value && limit->op == KG_OP_STRIPS && value->flags & KG_NO_WRAP;
    /* The last step may pass the largest integer, unless the user's own did just that. */
    if (!value || !(kg_is_int(step, 1) || cannot_wrap || value->name))
        return (counter){0};
    return (counter){value,
                     first,
                     step,
                     kg_arg(limit, 1),
                     moved == value ? NULL : moved,
                     limit->op == KG_OP_STRIPS ? KG_OP_SLT : KG_OP_ULT};
}

static bool is_one_less(const kg_value *x, const kg_value *y)
{
    if (kg_is_const(x) && kg_is_const(y))
        return kg_const_signed(x) == kg_const_signed(y) - 1;
    return x->op == KG_OP_ADD && kg_arg(x, 0) == y && kg_is_int(kg_arg(x, 1), -1);
}

static counter find_falling_counter(kg_module *module, const kg_value *loop, const uint32_t *uses)
{
    const kg_value *limit = kg_loop_limit(loop), *trip = kg_loop_trip(loop);
    kg_value *user = only_user(loop, trip, uses);
    if (!user || user->op != KG_OP_SUB || kg_value_range(module, limit).low < 0 ||
        !is_one_less(kg_arg(user, 0), limit) || kg_is_inside(kg_arg(user, 0), loop))
        return (counter){0};
    kg_value *minus_one = kg_int(module, trip->type, -1);
    return (counter){user, kg_arg(user, 0), minus_one, kg_zero(module, trip->type),
                     NULL, KG_OP_SLE};
}

static kg_value *build_test(kg_builder *b, const counter *c, kg_value *value)
{
    return c->test == KG_OP_SLE ? kg_build2(b, c->test, c->bound, value)
                                : kg_build2(b, c->test, value, c->bound);
}

static void restore_counter(kg_module *module, kg_value *loop, const counter *c)
{
    kg_builder before = kg_builder_before(module, loop);
    kg_builder end = kg_builder_at_end(module, loop->regions[0]);
    kg_value *variable = kg_loop_add_variable(module, loop, c->first);
    kg_value *next = kg_build2(&end, KG_OP_ADD, variable, c->step);
    next->flags = c->test == KG_OP_SLE || kg_is_int(c->step, 1) ? KG_NO_WRAP : c->value->flags;
    if (c->test == KG_OP_ULT)
        next->flags = 0;
    variable->name = c->value->name ? c->value->name : "trip";
    kg_loop_set_next(variable, next);
    kg_loop_set_go(loop, build_test(&end, c, next));
    loop->args.items[0] = build_test(&before, c, c->first);
    loop->args.items[loop->args.count - 1] = kg_int(module, variable->type, -1);
    kg_replace(c->value, variable);
    if (c->value->parent)
        kg_remove(c->value);
    if (c->product && c->product->parent)
        kg_remove(c->product);
}

/* What is `first` before the loop and `later` after each trip: one of its variables, or a value
 * that it does not change. NULL if there is no such thing. */
static kg_value *at_top(const kg_value *loop, kg_value *first, const kg_value *later)
{
    const kg_region *body = loop->regions[0];
    for (size_t i = 1; i < body->params.count; i++)
        if (kg_arg(loop, i) == first && body->yields.items[i] == later)
            return body->params.items[i];
    return first == later ? first : NULL;
}

static bool test_at_top(kg_module *module, kg_value *loop, const uint32_t *uses)
{
    const kg_value *first = kg_arg(loop, 0), *later = loop->regions[0]->yields.items[0];
    bool needs_trip = uses[kg_loop_trip(loop)->id] + uses[loop->results.items[0]->id] > 0;
    if (first->op != later->op || kg_class(first) != KG_CLASS_COMPARE || needs_trip ||
        !kg_is_int(kg_loop_limit(loop), -1))
        return false;
    kg_value *x = at_top(loop, kg_arg(first, 0), kg_arg(later, 0));
    kg_value *y = at_top(loop, kg_arg(first, 1), kg_arg(later, 1));
    if (!x || !y)
        return false;
    kg_builder end = kg_builder_at_end(module, loop->regions[0]);
    kg_loop_set_go(loop, kg_build2(&end, first->op, x, y));
    loop->args.items[0] = kg_int(module, KG_BOOL, 1);
    return true;
}

kg_values kg_shape_loops(const kg_function *function)
{
    kg_module *module = function->module;
    const uint32_t *uses = kg_count_uses(function);
    kg_values loops = {0}, tested = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_LOOP)
            KG_PUSH(module->scratch, loops, inst);
    counter *counters = KG_NEW_ARRAY(module->scratch, counter, loops.count);
    for (size_t i = 0; i < loops.count; i++) {
        const kg_value *loop = loops.items[i];
        if (!kg_loop_is_counted(loop) || uses[loop->results.items[0]->id] > 0)
            continue;
        counters[i] = find_falling_counter(module, loop, uses);
        if (!counters[i].value)
            counters[i] = find_rising_counter(loop, uses);
    }
    for (size_t i = 0; i < loops.count; i++)
        if (counters[i].value)
            restore_counter(module, loops.items[i], &counters[i]);
    kg_resolve_region(function->body);
    uses = kg_count_uses(function);
    for (size_t i = 0; i < loops.count; i++)
        if (test_at_top(module, loops.items[i], uses))
            KG_PUSH(module->scratch, tested, loops.items[i]);
    return tested;
}
