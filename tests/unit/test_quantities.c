/* Quantities against plain arithmetic, and the guards' memory of the last launch. */
#include "ir/quantity.h"
#include "printed.h"

enum { SCALARS = 2, EXPRESSIONS = 3000, LARGEST = 1000000 };

static const uint64_t sample[SCALARS] = {7, 100};

static kg_quantities *start(kg_arena *arena)
{
    kg_quantities *q = KG_NEW(arena, kg_quantities);
    kg_module *module = kg_module_create(arena);
    for (int i = 0; i < SCALARS; i++)
        kg_module_add_scalar(module, "n", KG_DTYPE_INT64, i);
    q->module = module;
    q->sample.scalars = sample;
    return q;
}

static int64_t plainly(kg_quantity_kind kind, int64_t x, int64_t y)
{
    switch (kind) {
    case KG_SUM: return x + y;
    case KG_DIFFERENCE: return x - y;
    case KG_PRODUCT: return x * y;
    case KG_QUOTIENT: return y > 0 ? (x - (x % y + y) % y) / y : 0;
    case KG_SMALLER: return x < y ? x : y;
    case KG_LARGER: return x > y ? x : y;
    default: return x <= y;
    }
}

static uint32_t draw(uint64_t *state, size_t choices)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)((*state >> 33) % choices);
}

WORKSHOP_TEST(rewriting_keeps_values)
{
    kg_quantities *q = start(w->arena);
    const uint64_t other[SCALARS] = {(uint64_t)-3, 12};
    int64_t *expected = KG_NEW_ARRAY(w->arena, int64_t, EXPRESSIONS);
    kg_quantity_list all = {0};
    for (int i = 0; i < 10; i++) {
        expected[i] = i < SCALARS ? (int64_t)other[i] : i - 5;
        KG_PUSH(w->arena, all,
                i < SCALARS ? kg_launch_fact(q, KG_SCALAR_VALUE, i) : kg_number(q, expected[i]));
    }
    for (uint64_t state = 1; all.count < EXPRESSIONS;) {
        kg_quantity_kind kind = KG_SUM + draw(&state, KG_AT_MOST - KG_SUM + 1);
        size_t x = draw(&state, all.count), y = draw(&state, draw(&state, 2) ? 10 : all.count);
        int64_t value = expected[all.count] = plainly(kind, expected[x], expected[y]);
        if (value > -LARGEST && value < LARGEST)
            KG_PUSH(w->arena, all, kg_calculate(q, kind, all.items[x], all.items[y]));
    }
    kg_finish_quantities(q, &all);
    int64_t *values = KG_NEW_ARRAY(w->arena, int64_t, q->wanted_count);
    kg_evaluate_wanted(q, &(kg_launch_facts){.scalars = other}, values);
    for (size_t i = 0; i < all.count; i++)
        assert_int_equal(values[all.items[i]->index], expected[i]);
}

WORKSHOP_TEST(equal_distances_are_one_quantity)
{
    kg_quantities *q = start(w->arena);
    const kg_quantity *n = kg_launch_fact(q, KG_SCALAR_VALUE, 0);
    const kg_quantity *far = kg_scaled(q, kg_shifted(q, kg_scaled(q, n, 9), 1), 4);
    const kg_quantity *near = kg_shifted(q, kg_scaled(q, n, 32), 4);
    assert_ptr_equal(kg_calculate(q, KG_DIFFERENCE, far, near), kg_scaled(q, n, 4));
}

WORKSHOP_TEST(guards_follow_a_changing_launch)
{
    kg_quantities *q = start(w->arena);
    const kg_quantity *n = kg_launch_fact(q, KG_SCALAR_VALUE, 0);
    const kg_quantity *m = kg_launch_fact(q, KG_SCALAR_VALUE, 1);
    kg_calculate(q, KG_QUOTIENT, m, n); /* which nothing needs */
    assert_true(kg_at_most(q, n, m));
    kg_finish_quantities(q, &(kg_quantity_list){0});
    assert_int_equal(q->all.count, 3);

    kg_verdict last = kg_sample_verdict(q);
    const uint64_t launches[][SCALARS] = {{7, 100}, {7, 6}, {7, 6}, {5, 6}, {5, 6}, {101, 100}};
    for (size_t i = 0; i < KG_LENGTH(launches); i++)
        assert_int_equal(kg_guards_hold(q, &(kg_launch_facts){.scalars = launches[i]}, &last),
                         launches[i][0] <= launches[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORKSHOP(rewriting_keeps_values),
        IN_WORKSHOP(equal_distances_are_one_quantity),
        IN_WORKSHOP(guards_follow_a_changing_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
