/* Checkpointed loops, against the same steps on a plain tape. */
#include "array_fixture.h"

enum { N = 64, RATE = UNSET + 1 };

static kg_array *rate;

static kg_status diffuse(kg_array *u, kg_array *next, kg_error **failure)
{
    return kg_launch_apply(
        launch_of("diffuse", 2), context,
        OPERANDS(ARRAY("u", u), ARRAY("rate", rate), ARRAY("next", next), NUMBER("n", N)), failure);
}

static kg_status swap_step(void *calls, uint64_t step, kg_array **state, kg_error **failure)
{
    (void)step;
    kg_array *u = state[0];
    if (calls)
        ++*(int *)calls;
    state[0] = state[1];
    state[1] = u;
    return diffuse(u, state[0], failure);
}

/* Replaces one array, adds to another in place, and depends on its number. */
static kg_status mixed_step(void *data, uint64_t step, kg_array **state, kg_error **failure)
{
    (void)data;
    kg_array *next, *total;
    assert_ok(kg_array_create(context, KG_DTYPE_FLOAT64, SHAPE(N), NULL, &next, &error));
    assert_ok(diffuse(state[0], next, &error));
    kg_array_destroy(state[0]);
    state[0] = next;
    kg_status status = evaluate(
        "t[i] += w * u[i]^2",
        OPERANDS(ARRAY("t", state[1]), ARRAY("u", next), NUMBER("w", 1.0 / (double)(step + 1))),
        &total, failure);
    kg_array_destroy(total);
    return status;
}

/* Leaves a view of its other array, or an array from outside, in the state. */
static kg_status sharing_step(void *data, uint64_t step, kg_array **state, kg_error **failure)
{
    (void)data;
    kg_array *next;
    assert_ok(evaluate("n[i] := sin(u[i]) + v[i] / 2",
                       OPERANDS(ARRAY("u", state[0]), ARRAY("v", state[1])), &next, &error));
    kg_array_destroy(state[0]);
    kg_array_destroy(state[1]);
    state[0] = next;
    return kg_array_slice(step % 3 ? next : rate, 0, N - 1, N, -1, &state[1], failure);
}

static kg_status nested_step(void *data, uint64_t step, kg_array **state, kg_error **failure)
{
    kg_array *initial[] = {state[0], state[1]};
    kg_status status =
        kg_context_loop(context, mixed_step, data, step % 6, initial, 2, state, failure);
    kg_array_destroy(initial[0]);
    kg_array_destroy(initial[1]);
    return status;
}

typedef struct outcome {
    kg_array *by_start, *by_rate;
    size_t peak;
} outcome;

static void run_plainly(kg_loop_step *step, void *data, uint64_t steps, kg_array **initial,
                        kg_array **state)
{
    for (int i = 0; i < 2; i++)
        assert_ok(kg_array_copy(initial[i], KG_DTYPE_FLOAT64, &state[i], &error));
    for (uint64_t i = 0; i < steps; i++)
        assert_ok(step(data, i, state, &error));
}

/* The rate is overwritten before the backward pass. */
static outcome differentiate(kg_loop_step *step, void *data, uint64_t steps, bool is_loop,
                             bool has_tangents)
{
    double rates[N];
    for (int i = 0; i < N; i++)
        rates[i] = (2 + uneven(RATE, i)) / 1000;
    kg_array *initial[] = {vector(X, N), zeros(N)}, *seeds[] = {vector(SEED, N), vector(W, N)},
             *final[2];
    rate = MADE(kg_array_create, context, KG_DTYPE_FLOAT64, SHAPE(N), rates);
    if (has_tangents)
        assert_ok(kg_array_set_tangents(rate, uneven_array(DIRECTION, SHAPE(1, N)), &error));
    RECORD_FROM(initial[0], rate);
    kg_context_trim(context);
    size_t before = kg_context_bytes(context, KG_MEMORY_IN_USE);
    if (is_loop)
        assert_ok(kg_context_loop(context, step, data, steps, initial, 2, final, &error));
    else
        run_plainly(step, data, steps, initial, final);
    *new_owned() = final[0];
    *new_owned() = final[1];
    kg_array *spent = MADE(kg_array_copy, final[1], KG_DTYPE_FLOAT64);
    assert_ok(kg_array_write(rate, (double[N]){0}, &error));
    assert_ok(kg_tape_backward(tape, (kg_array *[]){final[0], spent}, seeds, 2, &error));
    assert_holds(rate, N, 0);
    assert_holds(initial[0], N, uneven(X, i));
    return (outcome){gradient(initial[0]), gradient(rate),
                     kg_context_bytes(context, KG_MEMORY_PEAK) - before};
}

static void assert_same(const kg_array *found, const kg_array *wanted)
{
    double copy[N];
    memcpy(copy, contents(wanted), sizeof copy);
    assert_holds(found, N, copy[i]);
}

static void compare(kg_loop_step *step, uint64_t steps, bool has_tangents)
{
    outcome plain = differentiate(step, NULL, steps, false, has_tangents);
    outcome looped = differentiate(step, NULL, steps, true, has_tangents);
    assert_true(contents(steps < 2 ? plain.by_start : plain.by_rate)[0] != 0);
    assert_same(looped.by_start, plain.by_start);
    assert_same(looped.by_rate, plain.by_rate);
    if (has_tangents) {
        assert_same(tangents(looped.by_start), tangents(plain.by_start));
        assert_same(tangents(looped.by_rate), tangents(plain.by_rate));
    }
    destroy_owned();
}

TEST(ten_thousand_steps_take_the_memory_of_two_hundred)
{
    int calls = 0;
    outcome looped = differentiate(swap_step, &calls, 10000, true, false);
    outcome plain = differentiate(swap_step, NULL, 10000, false, false);
    size_t short_peak = differentiate(swap_step, NULL, 200, false, false).peak;
    print_message("peaks: %zu bytes, %zu with no checkpoints, %zu for 200 steps\n", looped.peak,
                  plain.peak, short_peak);
    assert_true(looped.peak <= short_peak);
    assert_in_range(calls, 20000, 30000);
    assert_same(looped.by_start, plain.by_start);
    assert_same(looped.by_rate, plain.by_rate);
}

TEST(a_loop_of_any_length_has_the_plain_gradient)
{
    for (uint64_t steps = 0; steps < 12; steps++) {
        compare(swap_step, steps, false);
        compare(mixed_step, steps, false);
        compare(sharing_step, steps, false);
    }
}

/* Past 2,080 steps, a leg has legs of its own. */
TEST(a_long_loop_has_the_plain_gradient)
{
    compare(mixed_step, 2200, false);
    compare(sharing_step, 2081, false);
}

TEST(loops_nest)
{
    compare(nested_step, 11, false);
}

TEST(tangents_pass_through_a_loop_and_back)
{
    compare(swap_step, 9, true);
}

TEST(a_loop_needs_no_tape)
{
    kg_array *initial[] = {vector(X, N), zeros(N)}, *looped[2], *plain[2];
    rate = vector(RATE, N);
    assert_ok(kg_context_loop(context, swap_step, NULL, 5, initial, 2, looped, &error));
    run_plainly(swap_step, NULL, 5, initial, plain);
    for (int i = 0; i < 2; i++)
        assert_same(*new_owned() = looped[i], *new_owned() = plain[i]);
}

/* ---- Steps that break the rules ---- */

typedef enum fault {
    WRITES_OUTSIDE,
    READS_STRAY,
    LEAKS,
    EMPTIES,
    WATCHES,
    READS_ANOTHER,
    SHRINKS
} fault;

static kg_array *stray, *another;
static bool is_again;

static kg_status faulty_step(void *data, uint64_t step, kg_array **state, kg_error **failure)
{
    kg_array *u = state[0];
    switch (*(fault *)data) {
    case WRITES_OUTSIDE: return diffuse(u, another, failure);
    case READS_STRAY:
        return step ? diffuse(stray, u, failure)
                    : kg_array_copy(u, KG_DTYPE_FLOAT64, &stray, failure);
    case LEAKS: return step ? KG_OK : kg_array_copy(u, KG_DTYPE_FLOAT64, &stray, failure);
    case WATCHES: return kg_tape_watch(tape, u, failure);
    case READS_ANOTHER: return diffuse(is_again ? another : rate, u, failure);
    case EMPTIES: state[0] = NULL; break;
    case SHRINKS:
        assert_ok(kg_array_slice(u, 0, 0, count_of(u) - is_again, 1, state, &error));
        break;
    }
    kg_array_destroy(u);
    return KG_OK;
}

static kg_status run_faulty(fault which)
{
    kg_array *x = vector(X, N), ** final = new_owned();
    rate = vector(RATE, N);
    another = zeros(N);
    stray = NULL;
    is_again = false;
    RECORD_FROM(x);
    kg_status status = kg_context_loop(context, faulty_step, &which, 4, &x, 1, final, &error);
    is_again = true;
    if (status == KG_OK)
        status = kg_tape_backward(tape, stray ? &stray : final, NULL, 1, &error);
    kg_array_destroy(stray);
    return status;
}

TEST(a_step_that_the_tape_cannot_repeat_is_refused)
{
    assert_bad_argument("writes `next`, which is from outside", run_faulty(WRITES_OUTSIDE));
    assert_bad_argument("`u` was kept from an earlier step", run_faulty(READS_STRAY));
    assert_bad_argument("`output` was kept from an earlier step", run_faulty(LEAKS));
    assert_bad_argument("step 0 leaves `state[0]` NULL", run_faulty(EMPTIES));
    assert_bad_argument("cannot watch", run_faulty(WATCHES));
    assert_bad_argument("something else", run_faulty(READS_ANOTHER));
    assert_bad_argument("something else", run_faulty(SHRINKS));
}

static int run_group(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(ten_thousand_steps_take_the_memory_of_two_hundred),
        IN_CONTEXT(a_loop_of_any_length_has_the_plain_gradient),
        IN_CONTEXT(a_long_loop_has_the_plain_gradient),
        IN_CONTEXT(loops_nest),
        IN_CONTEXT(tangents_pass_through_a_loop_and_back),
        IN_CONTEXT(a_loop_needs_no_tape),
        IN_CONTEXT(a_step_that_the_tape_cannot_repeat_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, forget_code);
}

int main(void)
{
    return run_quickly(run_group);
}
