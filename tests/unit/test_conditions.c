/* A printed file's conditions against the guards that they stand for. */
#include "host/conditions.h"
#include "printed.h"

enum { SCALARS = 3, LEAVES = 8, EXPRESSIONS = 20, GUARDS = 4, PROBLEMS = 400, LAUNCHES = 60 };

static uint32_t draw(uint64_t *state, size_t choices)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)((*state >> 33) % choices);
}

static kg_quantities *start(kg_arena *arena, const uint64_t *sample)
{
    kg_quantities *q = KG_NEW(arena, kg_quantities);
    kg_module *module = kg_module_create(arena);
    for (int i = 0; i < SCALARS; i++)
        kg_module_add_scalar(module, "n", KG_DTYPE_INT32, i);
    q->module = module;
    q->sample.scalars = sample;
    return q;
}

static kg_conditions *simplify(kg_arena *arena, kg_quantities *q, const kg_quantity *wanted)
{
    static const char *const names[] = {"n", "rows", "blocks"};
    kg_finish_quantities(q, &(kg_quantity_list){&wanted, 1, 1});
    kg_conditions *c = kg_conditions_create(arena, q);
    for (size_t i = 0; i < q->fact_count; i++)
        kg_define_fact(c, q->all.items[i], 1, names[q->all.items[i]->imm], "",
                       (kg_interval){INT32_MIN, INT32_MAX});
    kg_assume_guards(c);
    return c;
}

static void ask_at_random(kg_quantities *q, uint64_t *state)
{
    const kg_quantity *all[EXPRESSIONS];
    for (size_t i = 0; i < LEAVES; i++)
        all[i] = i < SCALARS ? kg_launch_fact(q, KG_SCALAR_VALUE, i)
                             : kg_number(q, (int64_t)draw(state, 12) - 3);
    for (size_t i = LEAVES; i < EXPRESSIONS; i++) {
        kg_quantity_kind kind = KG_SUM + draw(state, KG_LARGER - KG_SUM + 1);
        const kg_quantity *x = all[draw(state, i)];
        all[i] = kg_calculate(q, kind, x, all[draw(state, kind == KG_PRODUCT ? LEAVES : i)]);
    }
    for (int i = 0; i < GUARDS; i++) {
        const kg_quantity *x = all[draw(state, EXPRESSIONS)];
        kg_at_most(q, x, all[draw(state, EXPRESSIONS)]);
    }
}

WORKSHOP_TEST(test_conditions_admit_the_example_and_nothing_that_a_guard_refuses)
{
    unsigned admitted = 0, refused = 0;
    for (uint64_t problem = 0, state = 1; problem < PROBLEMS; problem++) {
        uint64_t sample[SCALARS], other[SCALARS];
        for (int i = 0; i < SCALARS; i++)
            sample[i] = (uint32_t)(draw(&state, 30) - 4);
        kg_quantities *q = start(w->arena, sample);
        ask_at_random(q, &state);
        kg_conditions *c = simplify(w->arena, q, NULL);
        kg_verdict verdict = kg_sample_verdict(q);
        assert_true(kg_conditions_admit(c, &(kg_launch_facts){.scalars = sample}));
        for (int launch = 0; launch < LAUNCHES; launch++) {
            for (int i = 0; i < SCALARS; i++)
                other[i] = (uint32_t)(sample[i] + draw(&state, 17) - 8);
            kg_launch_facts facts = {.scalars = other};
            bool holds = kg_guards_hold(q, &facts, &verdict);
            bool admits = kg_conditions_admit(c, &facts);
            assert_true(holds || !admits);
            admitted += admits;
            refused += !holds;
        }
    }
    assert_in_range(admitted, PROBLEMS * LAUNCHES / 5, PROBLEMS * LAUNCHES);
    assert_in_range(refused, PROBLEMS * LAUNCHES / 5, PROBLEMS * LAUNCHES);
}

WORKSHOP_TEST(test_only_what_the_code_relies_on_is_spelled)
{
    kg_quantities *q = start(w->arena, (const uint64_t[]){1000, 0, 4});
    const kg_quantity *n = kg_launch_fact(q, KG_SCALAR_VALUE, 0);
    const kg_quantity *threads = kg_scaled(q, kg_launch_fact(q, KG_SCALAR_VALUE, 2), 256);
    const kg_quantity *last = kg_shifted(q, kg_calculate(q, KG_SMALLER, n, threads), -1);
    kg_at_most(q, last, kg_number(q, INT32_MAX));
    kg_at_most(q, kg_scaled(q, n, 4), kg_scaled(q, kg_shifted(q, last, 1), 4));
    kg_likely_at_most(q, n, kg_number(q, 5000));
    kg_shown_at_most(q, threads, n);
    kg_conditions *c = simplify(w->arena, q, last);
    kg_strings conditions = kg_spell_conditions(c);
    assert_int_equal(conditions.count, 2);
    assert_string_equal(conditions.items[0], "n >= 1");
    assert_string_equal(conditions.items[1], "n <= 256 * blocks");
    assert_string_equal(kg_spell_quantity(c, last), "n - 1");
    assert_false(c->needs_128_bits);
}

WORKSHOP_TEST(test_a_product_of_three_sizes_takes_128_bits)
{
    kg_quantities *q = start(w->arena, (const uint64_t[]){100, 100, 100});
    const kg_quantity *volume = kg_number(q, 1);
    for (unsigned i = 0; i < SCALARS; i++)
        volume = kg_calculate(q, KG_PRODUCT, volume, kg_launch_fact(q, KG_SCALAR_VALUE, i));
    kg_at_most(q, volume, kg_number(q, INT32_MAX));
    kg_conditions *c = simplify(w->arena, q, NULL);
    kg_strings conditions = kg_spell_conditions(c);
    assert_string_equal(conditions.items[conditions.count - 1], "n * rows * blocks <= INT_MAX");
    assert_true(c->needs_128_bits);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORKSHOP(test_conditions_admit_the_example_and_nothing_that_a_guard_refuses),
        IN_WORKSHOP(test_only_what_the_code_relies_on_is_spelled),
        IN_WORKSHOP(test_a_product_of_three_sizes_takes_128_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
