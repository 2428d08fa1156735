/* Finds a loop's counters, writes each as start + trip * step, and turns a test of one into the
 * loop's limit. A reverse sweep then needs no counter saved, and indices become affine in the trip.
 *
 * The trip in which the test fails does little more than leave, so it is peeled off and follows the
 * loop. A counter is taken not to wrap around on its way up to its bound.
 */
#include "analysis/effects.h"
#include "analysis/range.h"
#include "analysis/span.h"
#include "opt/suppose.h"

#include <stdlib.h>

enum { LARGEST_EXIT = 200, DEEPEST_CHOICE = 8, MOST_OFFSETS = 3, LARGEST_STEP = 1 << 24 };

typedef struct counter {
    kg_value *param, *start, *step;
    kg_op op; /* ADD or SUB */
    bool cannot_wrap;
} counter;

/* The loop goes on while `tested` stands in `op` to `bound`. That is `counter * scale` plus
 * offsets, perhaps widened. */
typedef struct exit_test {
    kg_value *compare, *tested, *bound;
    kg_value *scale; /* a constant, or NULL */
    const counter *counter;
    kg_op op;
    bool is_widened, may_wrap, counter_first, goes_on_if;
} exit_test;

typedef struct counting {
    kg_module *module;
    kg_value *loop;
    KG_VECTOR(counter) counters;
    kg_suppositions facts;
    kg_map copies;
} counting;

static kg_value *go_of(const kg_value *loop)
{
    return loop->regions[0]->yields.items[0];
}

/* What `go` is when `condition` is `holds`: 0, 1, or -1 if unknown. */
static int go_given(counting *c, kg_value *condition, bool holds)
{
    size_t known = c->facts.facts.count;
    kg_suppose(&c->facts, condition, kg_int(c->module, KG_BOOL, holds));
    const kg_value *go = kg_supposed_value(&c->facts, go_of(c->loop));
    c->facts.facts.count = known;
    return go ? (int)go->imm : -1;
}

static bool same_update(const kg_value *x, const kg_value *y)
{
    return x == y || (x && y && x->op == y->op && x->op == KG_OP_ADD &&
                      kg_arg(x, 0) == kg_arg(y, 0) && kg_arg(x, 1) == kg_arg(y, 1));
}

/* What `value` is on every path that goes round again, or NULL if those paths differ. */
static kg_value *continuing_value(counting *c, kg_value *value, int depth)
{
    kg_value *condition = kg_choice_condition(value), *found = NULL;
    if (!condition || !kg_is_inside(value, c->loop))
        return value;
    if (depth == 0)
        return NULL;
    for (int arm = 0; arm < 2; arm++) {
        kg_value *chosen = kg_choice_arm(value, arm);
        if (chosen->op == KG_OP_UNDEF || go_given(c, condition, !arm) == 0)
            continue;
        size_t known = c->facts.facts.count;
        kg_suppose(&c->facts, condition, kg_int(c->module, KG_BOOL, !arm));
        chosen = continuing_value(c, chosen, depth - 1);
        c->facts.facts.count = known;
        if (!chosen || (found && !same_update(found, chosen)))
            return NULL;
        found = chosen;
    }
    return found;
}

static void find_counters(counting *c)
{
    const kg_region *body = c->loop->regions[0];
    c->counters.count = 0;
    for (size_t i = 1; i < body->params.count; i++) {
        kg_value *param = body->params.items[i];
        if (param->type != KG_I32 && param->type != KG_I64)
            continue;
        const kg_value *update = continuing_value(c, body->yields.items[i], DEEPEST_CHOICE);
        if (!update || (update->op != KG_OP_ADD && update->op != KG_OP_SUB))
            continue;
        size_t own = update->op == KG_OP_ADD && kg_arg(update, 1) == param;
        if (kg_arg(update, own) == param && !kg_is_inside(kg_arg(update, !own), c->loop))
            KG_PUSH(c->module->scratch, c->counters,
                    (counter){param, kg_arg(c->loop, i), kg_arg(update, !own), update->op,
                              update->flags & KG_NO_WRAP});
    }
}

/* The operand of a sum that changes in the loop, if only one does; else NULL. */
static kg_value *moving_operand(const counting *c, const kg_value *sum)
{
    bool first = kg_is_inside(kg_arg(sum, 0), c->loop);
    return first != kg_is_inside(kg_arg(sum, 1), c->loop) ? kg_arg(sum, !first) : NULL;
}

static bool match_counter(const counting *c, kg_value *value, exit_test *test)
{
    test->tested = value;
    test->is_widened = value->op == KG_OP_SEXT || value->op == KG_OP_ZEXT;
    value = test->is_widened ? kg_arg(value, 0) : value;
    test->may_wrap = test->tested->op == KG_OP_ZEXT;
    for (int i = 0; i < MOST_OFFSETS && value->op == KG_OP_ADD && moving_operand(c, value); i++) {
        test->may_wrap |= !(value->flags & KG_NO_WRAP);
        value = moving_operand(c, value);
    }
    bool is_scaled = value->op == KG_OP_MUL && kg_is_const(kg_arg(value, 1));
    test->scale = is_scaled ? kg_arg(value, 1) : NULL;
    test->may_wrap |= is_scaled && !(value->flags & KG_NO_WRAP);
    value = is_scaled ? kg_arg(value, 0) : value;
    for (size_t i = 0; i < c->counters.count; i++) {
        test->counter = &c->counters.items[i];
        if (test->counter->param == value)
            return true;
    }
    return false;
}

/* Also a product of launch sizes, whose range alone would allow an overflow. */
static bool is_positive(const kg_module *module, const kg_value *step, int depth)
{
    if (kg_is_const(step))
        return kg_const_signed(step) > 0 && kg_const_signed(step) < LARGEST_STEP;
    if (depth > 0 && (step->op == KG_OP_MUL || step->op == KG_OP_ZEXT || step->op == KG_OP_SEXT))
        return is_positive(module, kg_arg(step, 0), depth - 1) &&
               is_positive(module, kg_arg(step, step->args.count - 1), depth - 1);
    return kg_value_range(module, step).low > 0;
}

/* Whether the counter moves toward its bound, and so the number of trips can be worked out. */
static bool approaches_bound(const counting *c, const exit_test *test)
{
    const kg_value *step = test->counter->step;
    bool adds = test->counter->op == KG_OP_ADD;
    bool is_signed = test->op == KG_OP_SLT || test->op == KG_OP_SLE;
    bool cannot_wrap = is_signed && test->counter->cannot_wrap;
    if (test->op == KG_OP_EQ)
        return false;
    if (test->scale)
        return test->op != KG_OP_NE && test->counter_first && adds && kg_is_const(step) &&
               is_positive(c->module, step, 0) && is_positive(c->module, test->scale, 0) &&
               step->imm * test->scale->imm < LARGEST_STEP;
    if (test->op == KG_OP_NE)
        return adds && !test->is_widened && (kg_is_int(step, 1) || kg_is_int(step, -1));
    if (test->counter_first)
        return adds && (is_positive(c->module, step, 3) || (cannot_wrap && !kg_is_const(step)));
    if (!adds)
        return cannot_wrap;
    return kg_is_const(step) && kg_const_signed(step) < 0 &&
           kg_const_signed(step) > -LARGEST_STEP &&
           (cannot_wrap || (kg_is_int(step, -1) && test->op != KG_OP_ULE && !test->is_widened));
}

/* A multiple of a counter, or a test that need not ever fail, may be meant to wrap around, as in a
 * hash. It must then be shown not to step over its bound. */
static bool cannot_miss_bound(const counting *c, const exit_test *test)
{
    bool is_signed = test->op == KG_OP_SLT || test->op == KG_OP_SLE;
    bool is_strict = test->op == KG_OP_SLT || test->op == KG_OP_ULT;
    if ((!test->scale && kg_is_int(kg_loop_limit(c->loop), -1)) || test->op == KG_OP_NE ||
        (is_signed && !test->may_wrap) || (is_strict && !test->scale && !test->is_widened))
        return true;
    kg_quantities *q = c->module->quantities;
    if (!q)
        return false;
    kg_span bound = kg_value_span(&(kg_map){.module = c->module}, test->bound);
    int64_t most = (int64_t)(kg_type_mask(test->counter->param->type) >> 1) - LARGEST_STEP;
    return kg_shown_at_most(q, kg_number(q, 0), bound.low) &&
           kg_shown_at_most(q, bound.high, kg_number(q, most));
}

static bool match_test(counting *c, kg_value *compare, exit_test *test)
{
    static const kg_op opposite[] = {KG_OP_NE,  KG_OP_EQ,  KG_OP_SLE,
                                     KG_OP_SLT, KG_OP_ULE, KG_OP_ULT};
    test->compare = compare;
    test->op = compare->op;
    test->counter_first = !kg_is_inside(kg_arg(compare, 1), c->loop);
    test->bound = kg_arg(compare, test->counter_first);
    if (kg_is_inside(test->bound, c->loop) ||
        !match_counter(c, kg_arg(compare, !test->counter_first), test))
        return false;
    test->goes_on_if = go_given(c, compare, false) == 0;
    if (!test->goes_on_if) {
        if (go_given(c, compare, true) != 0)
            return false;
        test->op = opposite[compare->op - KG_OP_EQ];
        test->counter_first = !test->counter_first;
    }
    return approaches_bound(c, test) && cannot_miss_bound(c, test);
}

/* How many times `low op high` holds while their distance shrinks by `stride`. */
static kg_value *build_trips(kg_builder *b, kg_op op, kg_value *low, kg_value *high,
                             kg_value *stride)
{
    bool is_signed = op == KG_OP_SLT || op == KG_OP_SLE;
    if (op == KG_OP_SLE || op == KG_OP_ULE) {
        int64_t below_top = (int64_t)((kg_type_mask(high->type) >> is_signed) - 1);
        high = kg_build2_int(b, KG_OP_ADD,
                             kg_build2_int(b, is_signed ? KG_OP_SMIN : KG_OP_UMIN, high, below_top),
                             1);
    }
    return kg_build3(b, is_signed ? KG_OP_STRIPS : KG_OP_UTRIPS, low, high, stride);
}

static kg_value *expand_trips(kg_builder *b, const kg_value *inst)
{
    kg_value *low = kg_arg(inst, 0), *high = kg_arg(inst, 1), *step = kg_arg(inst, 2);
    bool is_signed = inst->op == KG_OP_STRIPS;
    if (kg_is_int(step, 1))
        return kg_build2(b, KG_OP_SUB, kg_build2(b, is_signed ? KG_OP_SMAX : KG_OP_UMAX, high, low),
                         low);
    kg_value *gap = kg_build2_int(b, KG_OP_SUB, kg_build2(b, KG_OP_SUB, high, low), 1);
    kg_value *further = kg_build2(b, KG_OP_UDIV, gap, kg_build2_int(b, KG_OP_UMAX, step, 1));
    kg_value *trips = kg_build2_int(b, KG_OP_ADD, further, 1),
             *none = kg_zero(b->module, low->type);
    if (!is_positive(b->module, step, 3))
        trips = kg_build_select(b, kg_build2(b, KG_OP_SLT, none, step), trips,
                                kg_int(b->module, low->type, -1));
    return kg_build_select(b, kg_build2(b, is_signed ? KG_OP_SLT : KG_OP_ULT, low, high), trips,
                           none);
}

bool kg_expand_trips(kg_function *function)
{
    bool changed = false;
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_STRIPS && inst->op != KG_OP_UTRIPS)
            continue;
        kg_builder b = kg_builder_before(function->module, inst);
        kg_replace(inst, expand_trips(&b, inst));
        kg_remove(inst);
        changed = true;
    }
    kg_resolve_region(function->body);
    return changed;
}

/* What `value`, a part of the tested expression, is in the first trip. */
static kg_value *build_first(kg_builder *b, const counter *count, kg_value *value)
{
    if (value == count->param || !kg_is_inside(value, count->param->owner))
        return value == count->param ? count->start : value;
    kg_value *args[2];
    for (size_t i = 0; i < value->args.count; i++)
        args[i] = build_first(b, count, kg_arg(value, i));
    return kg_build(b, value->op, value->type, value->args.count, args);
}

static kg_value *build_limit(kg_builder *b, const exit_test *test)
{
    kg_value *start = build_first(b, test->counter, test->tested), *step = test->counter->step;
    kg_type type = test->bound->type;
    if (test->scale)
        step = kg_int(b->module, step->type, (int64_t)(step->imm * test->scale->imm));
    if (test->op == KG_OP_NE)
        return kg_is_int(step, 1) ? kg_build2(b, KG_OP_SUB, test->bound, start)
                                  : kg_build2(b, KG_OP_SUB, start, test->bound);
    kg_value *stride = kg_is_const(step) ? kg_int(b->module, type, llabs(kg_const_signed(step)))
                                         : kg_build_resize(b, type, step, true);
    return test->counter_first ? build_trips(b, test->op, start, test->bound, stride)
                               : build_trips(b, test->op, test->bound, start, stride);
}

static kg_value *build_counter(kg_builder *b, const counter *count, kg_value *trip)
{
    kg_value *moved =
        kg_build2(b, KG_OP_MUL, kg_build_resize(b, count->param->type, trip, false), count->step);
    kg_value *value = kg_build2(b, count->op, count->start, moved);
    value->flags = moved->flags = count->cannot_wrap ? KG_NO_WRAP : 0;
    value->name = count->param->name;
    return value;
}

static bool is_too_much_to_peel(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP || kg_is_collective(inst);
}

static bool is_seen_by_others(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_MEMORY && inst->buffer->space != KG_PRIVATE;
}

/* An access on the way out comes before the later barriers of the threads that go on. */
static bool can_follow_loop(const kg_region *exit, const kg_region *body)
{
    return kg_region_size(exit) <= LARGEST_EXIT && !kg_region_holds(exit, is_too_much_to_peel) &&
           !(kg_region_holds(exit, is_seen_by_others) && kg_region_holds(body, kg_is_collective));
}

/* Appends the trip in which the test fails, to run unless the loop left in another way. Returns
 * false, with nothing changed, if that trip is more than a small exit. */
static bool peel_exit(counting *c, const exit_test *test, kg_value *limit)
{
    kg_module *module = c->module;
    kg_value *loop = c->loop;
    kg_region *body = loop->regions[0];
    size_t count = body->params.count;
    kg_builder after = kg_builder_after(module, loop);
    kg_value *exit = kg_build_if(&after, kg_arg(loop, 0));
    kg_builder b = kg_builder_inside(&after, exit->regions[0]);

    /* The old results become those of `exit`, so the copy reads stand-ins for the loop's own. */
    kg_value **finals = KG_NEW_ARRAY(module->scratch, kg_value *, count);
    for (size_t i = 1; i < count; i++) {
        finals[i] = kg_value_create(module, KG_OP_RESULT, body->params.items[i]->type);
        kg_map_set(&c->copies, body->params.items[i], finals[i]);
    }
    for (size_t i = 0; i < c->counters.count; i++)
        kg_map_set(&c->copies, c->counters.items[i].param,
                   build_counter(&b, &c->counters.items[i], limit));
    kg_value *failed = kg_int(module, KG_BOOL, !test->goes_on_if);
    kg_suppose(&c->facts, test->compare, failed);
    kg_clone_supposing(&b, body, &c->facts, &c->copies);
    c->facts.facts.count = 0;
    if (!can_follow_loop(b.region, body)) {
        kg_remove(exit);
        return false;
    }
    if (kg_map_get(&c->copies, test->compare))
        kg_replace(kg_map_get(&c->copies, test->compare), failed);

    for (size_t i = 1; i < count; i++) {
        kg_value *old = loop->results.items[i];
        finals[i]->owner = loop;
        finals[i]->imm = i;
        finals[i]->name = old->name;
        loop->results.items[i] = finals[i];
        kg_value *yielded = kg_map_value(&c->copies, kg_resolve(body->yields.items[i]));
        kg_replace(old, kg_if_add_result(module, exit, yielded, finals[i]));
    }
    kg_value *going = kg_loop_add_variable(module, loop, kg_arg(loop, 0));
    kg_loop_set_next(going, go_of(loop));
    exit->args.items[0] = kg_loop_final(going);
    if (!kg_is_int(kg_loop_limit(loop), -1)) {
        kg_builder before = kg_builder_before(module, exit);
        kg_value *comes_first = kg_build2(&before, KG_OP_ULT, limit, kg_loop_limit(loop));
        exit->args.items[0] = kg_build2(&before, KG_OP_AND, kg_loop_final(going), comes_first);
    }
    kg_replace(test->compare, kg_int(module, KG_BOOL, test->goes_on_if));
    return true;
}

static bool set_limit(counting *c, const exit_test *test)
{
    kg_value *loop = c->loop;
    kg_builder b = kg_builder_before(c->module, loop);
    kg_value *limit = build_limit(&b, test);
    if (!peel_exit(c, test, limit)) {
        /* A do-while loop: the trip that fails the test is a whole one. */
        if (go_given(c, test->compare, test->goes_on_if) != 1)
            return false;
        limit = kg_build2_int(&b, KG_OP_ADD, kg_build2_int(&b, KG_OP_UMIN, limit, -2), 1);
        kg_loop_set_go(loop, kg_int(c->module, KG_BOOL, 1));
    }
    if (!kg_is_int(kg_loop_limit(loop), -1))
        limit = kg_build2(&b, KG_OP_UMIN, kg_loop_limit(loop), limit);
    loop->args.items[loop->args.count - 1] = limit;
    kg_loop_trip(loop)->type = loop->results.items[0]->type = limit->type;
    return true;
}

static bool limit_by_a_test(counting *c)
{
    const kg_value *limit = kg_loop_limit(c->loop);
    exit_test test;
    KG_WALK (inst, c->loop->regions[0])
        if (kg_class(inst) == KG_CLASS_COMPARE && match_test(c, inst, &test))
            return (kg_is_int(limit, -1) || test.bound->type == limit->type) && set_limit(c, &test);
    return false;
}

/* A loop that has a limit may end on a second test too, whose counter is the trip by now. */
static bool tighten_limit(counting *c)
{
    kg_value *trip = kg_loop_trip(c->loop);
    c->counters.count = 0;
    KG_PUSH(c->module->scratch, c->counters,
            (counter){trip, kg_zero(c->module, trip->type), kg_int(c->module, trip->type, 1),
                      KG_OP_ADD, false});
    return limit_by_a_test(c);
}

static bool count_loop(counting *c, kg_value *loop, const uint32_t *uses)
{
    kg_region *body = loop->regions[0];
    c->loop = loop;
    kg_resolve_all(&loop->args);
    kg_resolve_region(body);
    find_counters(c);
    bool has_limit = !kg_is_int(kg_loop_limit(loop), -1);
    bool is_free = !uses[loop->results.items[0]->id];
    if (c->counters.count == 0)
        return has_limit && is_free && !kg_loop_is_counted(loop) && tighten_limit(c);
    if (!has_limit && is_free && !uses[kg_loop_trip(loop)->id])
        limit_by_a_test(c);
    kg_builder b = kg_builder_at_start(c->module, body);
    bool changed = false;
    for (size_t i = 0; i < c->counters.count; i++) {
        counter *count = &c->counters.items[i];
        kg_value *old = count->param, *value = build_counter(&b, count, kg_loop_trip(loop));
        /* The variable stays for the sake of its final value, under a parameter that is unused. */
        kg_value *unused = kg_value_create(c->module, KG_OP_PARAM, old->type);
        unused->owner = loop;
        unused->imm = old->imm;
        body->params.items[old->imm] = unused;
        kg_replace(old, value);
        changed = true;
    }
    return changed;
}

static bool count_once(kg_function *function)
{
    kg_module *module = function->module;
    const uint32_t *uses = kg_count_uses(function);
    kg_values loops = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_LOOP)
            KG_PUSH(module->scratch, loops, inst);

    counting c = {.module = module, .facts.module = module, .copies.module = module};
    bool changed = false;
    for (size_t i = loops.count; i-- > 0;)
        changed |= count_loop(&c, loops.items[i], uses);
    kg_resolve_region(function->body);
    return changed;
}

static bool may_end_early(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP && !kg_loop_is_counted(inst);
}

bool kg_count_loops(kg_function *function)
{
    if (!count_once(function))
        return false;
    kg_clean_up(function);
    if (kg_region_holds(function->body, may_end_early))
        count_once(function);
    return true;
}
