/* Dividing a running product back from its final value, instead of saving it on every trip.
 *
 * The forward sweep guards each multiplication. Where the product leaves a safe range, or enough
 * roundings have built up, that trip alone saves its value, with the number of the last trip that
 * did. The reverse sweep starts from the last such number, and restores there instead of dividing.
 *
 * An inverted value decides nothing. A test of it that ends the loop can hold on the last trip
 * only, so its final value is all that the reverse sweep needs.
 */
#include "ad/running_products.h"
#include "analysis/range.h"
#include "opt/suppose.h"

#include <math.h>

/* Roundings add up as a random walk: 256 trips there and back stay within about 1e-6. */
enum { MOST_STEPS = 256 };
/* Within these bounds a float product is finite, and its factor's reciprocal is a normal number. */
enum { MOST_BEFORE_EXPONENT = 28, MOST_FACTOR_EXPONENT = 99, LEAST_AFTER_EXPONENT = -96 };
enum { SAFE_F64_EXPONENT = 1000 };

/* What one trip does to a product. */
typedef struct step {
    kg_value *multiplies, *factor, *must_save; /* the factor is undefined unless it multiplies */
} step;

typedef struct inversion {
    kg_value *param;
    step step;
    kg_value *mark;    /* a variable: one more than the last trip that saved, or 0 */
    kg_region *saving; /* runs where the trip must save */
    kg_value *later;   /* in the reverse loop; NULL if the value comes from elsewhere */
} inversion;

typedef struct inverted_loop {
    kg_running_products found;
    inversion *inversions; /* by product */
    kg_value **last_tests; /* by exit test: a variable with its latest value */
} inverted_loop;

static kg_value *build_at_most(kg_builder *b, kg_value *value, int exponent)
{
    return kg_build2_float(b, KG_OP_FLE, kg_build1(b, KG_OP_FABS, value), ldexp(1, exponent));
}

/* Whether `after / factor` gives `before` back. A tiny `before` was saved by the trip that made it.
 */
static kg_value *build_is_safe(kg_builder *b, kg_value *before, kg_value *factor, kg_value *after)
{
    bool is_double = after->type == KG_F64;
    double least = ldexp(1, is_double ? -SAFE_F64_EXPONENT : LEAST_AFTER_EXPONENT);
    kg_value *is_bounded =
        is_double ? build_at_most(b, after, SAFE_F64_EXPONENT)
                  : kg_build2(b, KG_OP_AND, build_at_most(b, before, MOST_BEFORE_EXPONENT),
                              build_at_most(b, factor, MOST_FACTOR_EXPONENT));
    return kg_build2(b, KG_OP_AND, is_bounded,
                     kg_build2(b, KG_OP_FLE, kg_float(b->module, after->type, least),
                               kg_build1(b, KG_OP_FABS, after)));
}

static kg_value *build_like_choice(kg_module *module, kg_value *choice, kg_value *x, kg_value *y)
{
    if (choice->op == KG_OP_RESULT)
        return kg_if_add_result(module, choice->owner, x, y);
    kg_builder b = kg_builder_after(module, choice);
    return kg_build_select(&b, kg_arg(choice, 0), x, y);
}

/* Works out, beside `next`, how it comes from `param`. */
static step build_step(kg_module *module, kg_value *next, kg_value *param)
{
    if (next == param)
        return (step){kg_int(module, KG_BOOL, 0), kg_undef(module, param->type),
                      kg_int(module, KG_BOOL, 0)};
    if (next->op == KG_OP_FMUL) {
        kg_builder b = kg_builder_after(module, next);
        kg_value *factor = kg_arg(next, kg_arg(next, 0) == param);
        return (step){kg_int(module, KG_BOOL, 1), factor,
                      kg_build_not(&b, build_is_safe(&b, param, factor, next))};
    }
    step x = build_step(module, kg_choice_arm(next, 0), param);
    step y = build_step(module, kg_choice_arm(next, 1), param);
    kg_value *multiplies = build_like_choice(module, next, x.multiplies, y.multiplies);
    kg_value *factor = build_like_choice(module, next, x.factor, y.factor);
    return (step){multiplies, factor, build_like_choice(module, next, x.must_save, y.must_save)};
}

static void limit_roundings(kg_builder *b, kg_value *loop, step *made)
{
    kg_value *none = kg_zero(b->module, KG_I32);
    kg_value *steps = kg_loop_add_variable(b->module, loop, none);
    kg_value *rounds =
        kg_build2(b, KG_OP_AND, made->multiplies, kg_build2_float(b, KG_OP_FNE, made->factor, 1));
    kg_value *more = kg_build2(b, KG_OP_ADD, steps, kg_build_resize(b, KG_I32, rounds, false));
    made->must_save =
        kg_build2(b, KG_OP_OR, made->must_save, kg_build2_int(b, KG_OP_EQ, more, MOST_STEPS + 1));
    kg_loop_set_next(steps, kg_build_select(b, made->must_save, none, more));
    steps->name = "roundings";
}

static inversion guard_product(kg_module *module, kg_value *param)
{
    kg_value *loop = param->owner, *trip = kg_loop_trip(loop);
    step made = build_step(module, loop->regions[0]->yields.items[param->imm], param);
    kg_builder b = kg_builder_at_end(module, loop->regions[0]);
    kg_range trips = kg_value_range(module, kg_loop_limit(loop));
    if (trips.low < 0 || trips.high > MOST_STEPS)
        limit_roundings(&b, loop, &made);
    kg_value *mark = kg_loop_add_variable(module, loop, kg_zero(module, trip->type));
    kg_builder saving = kg_build_when(&b, made.must_save);
    kg_loop_set_next(mark, kg_export(module, kg_build2_int(&saving, KG_OP_ADD, trip, 1), mark));
    mark->name = "last_saved";
    return (inversion){param, made, mark, saving.region, NULL};
}

static kg_value *remember_test(kg_module *module, kg_value *loop, kg_exit_test exit)
{
    kg_value *stays = kg_int(module, KG_BOOL, !exit.leaves_if), *test = exit.test;
    while (kg_defining_region(test) != loop->regions[0])
        test = kg_export(module, test, stays);
    kg_value *latest = kg_loop_add_variable(module, loop, stays);
    kg_loop_set_next(latest, test);
    return latest;
}

static void prepare_loop(kg_sweep *s, kg_value *loop)
{
    kg_arena *scratch = s->module->scratch;
    kg_running_products found = kg_find_running_products(s, loop);
    if (found.params.count == 0)
        return;
    inverted_loop *l = KG_NEW(scratch, inverted_loop);
    *l = (inverted_loop){found, KG_NEW_ARRAY(scratch, inversion, found.params.count),
                         KG_NEW_ARRAY(scratch, kg_value *, found.exit_tests.count)};
    for (size_t i = 0; i < found.params.count; i++)
        l->inversions[i] = guard_product(s->module, found.params.items[i]);
    for (size_t i = 0; i < found.exit_tests.count; i++)
        l->last_tests[i] = remember_test(s->module, loop, found.exit_tests.items[i]);
    kg_map_set(&s->inverted_loops, loop, l);
}

void kg_choose_inversions(kg_sweep *s)
{
    if (!kg_is_on(s->request->switches, KG_SWITCH_INVERT_PRODUCTS))
        return;
    KG_WALK (inst, s->function->body)
        if (inst->op == KG_OP_LOOP)
            prepare_loop(s, inst);
}

static kg_value *carry_final_value(const kg_sweep *s, kg_value *reversed, const kg_value *param)
{
    kg_value *carried =
        kg_loop_add_variable(s->module, reversed, kg_primal(s, kg_loop_final(param)));
    carried->name = param->name;
    return carried;
}

bool kg_start_inversions(kg_sweep *s, const kg_value *loop)
{
    const inverted_loop *l = kg_map_get(&s->inverted_loops, loop);
    if (!l)
        return false;
    kg_value *reversed = kg_map_get(&s->reversed_loops, loop);
    for (size_t i = 0; i < l->found.exit_tests.count; i++) {
        kg_value *test = carry_final_value(s, reversed, l->last_tests[i]);
        kg_loop_set_next(test, kg_arg(loop, l->last_tests[i]->imm));
        kg_map_set(&s->exit_tests, l->found.exit_tests.items[i].test, test);
    }
    for (size_t i = 0; i < l->found.params.count; i++) {
        inversion *v = &l->inversions[i];
        if (kg_primal(s, v->param)->op != KG_OP_RESTORE)
            continue;
        v->later = carry_final_value(s, reversed, v->param);
    }
    return true;
}

/* One step of Newton's makes the GPU's quick reciprocal as good as a division, without its tests.
 */
static kg_value *build_quotient(const kg_sweep *s, kg_builder *b, kg_value *x, kg_value *y)
{
    if (x->type != KG_F32 || !s->request->is_for_gpu)
        return kg_build2(b, KG_OP_FDIV, x, y);
    kg_value *reciprocal = kg_build1(b, KG_OP_FAST_RECIPROCAL, y);
    kg_value *guess = kg_build2(b, KG_OP_FMUL, x, reciprocal);
    kg_value *rest = kg_build3(b, KG_OP_FMA, kg_build1(b, KG_OP_FNEG, guess), y, x);
    return kg_build3(b, KG_OP_FMA, rest, reciprocal, guess);
}

static kg_value *add_rare_edge(kg_sweep *s, kg_value *value, kg_region *from, kg_region *to)
{
    kg_value *restore = kg_add_edge(s, value, from, to);
    restore->flags = from->last->flags = KG_RARE;
    return restore;
}

/* The product before the trip being reversed. Only a trip that multiplied can have saved it. */
static kg_value *build_earlier(kg_sweep *s, kg_builder *b, const inversion *v, kg_value *reversed)
{
    kg_module *module = s->module;
    kg_value *mark = carry_final_value(s, reversed, v->mark);
    kg_builder changed = kg_build_when(b, kg_primal(s, v->step.multiplies));
    kg_value *trip = kg_primal(s, kg_loop_trip(v->param->owner));
    kg_value *is_saved =
        kg_build2(&changed, KG_OP_EQ, kg_build2_int(&changed, KG_OP_ADD, trip, 1), mark);
    kg_value *quotient = build_quotient(s, &changed, v->later, kg_primal(s, v->step.factor));
    kg_region *restoring = kg_build_when(&changed, is_saved).region;
    kg_value *earlier =
        kg_export(module, add_rare_edge(s, v->param, v->saving, restoring), quotient);
    kg_value *next_mark = kg_export(module, add_rare_edge(s, v->mark, v->saving, restoring), mark);
    kg_loop_set_next(mark, kg_export(module, next_mark, mark));
    return kg_export(module, earlier, v->later);
}

/* The products restore in the opposite order to that in which they save. */
void kg_finish_inversions(kg_sweep *s, kg_builder *b, const kg_value *loop)
{
    const inverted_loop *l = kg_map_get(&s->inverted_loops, loop);
    for (size_t i = l->found.params.count; i-- > 0;) {
        const inversion *v = &l->inversions[i];
        if (!v->later)
            continue;
        kg_value *value = build_earlier(s, b, v, kg_map_get(&s->reversed_loops, loop));
        value->name = v->param->name;
        kg_loop_set_next(v->later, value);
        kg_map_set(&s->replayed, v->param, value);
    }
}
