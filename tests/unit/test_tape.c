/* Kernels, formulas and rules on a tape, and tangents on arrays, against closed forms. */
#include "array_fixture.h"

enum { N = 70 };
enum { Y = UNSET + 1 };

static void stir(kg_array *x, kg_array *y, kg_array *a)
{
    assert_ok(apply(
        "stir", OPERANDS(ARRAY("x", x), ARRAY("y", y), {"a", a, 0.5}, NUMBER("n", count_of(x)))));
}

static kg_status try_kernel(const char *name, kg_array *x, kg_array *y, kg_array *out)
{
    return apply(name, OPERANDS(ARRAY("x", x), ARRAY("y", y), ARRAY("out", out),
                                NUMBER("n", count_of(out))));
}

static kg_array *multiply(kg_array *x, kg_array *y)
{
    kg_array *out = zeros(count_of(x));
    assert_ok(try_kernel("multiply", x, y, out));
    return out;
}

/* ---- Overwrites ---- */

/* The derivatives of one element after `steps` stirs, by x, y and a. */
static double stirred(int i, int steps, int by)
{
    double x = uneven(X, i), y = uneven(Y, i), d = by == 0;
    for (int step = 0; step < steps; step++) {
        d = (cos(x) * y + 0.5) * d + (by == 1) * sin(x) + (by == 2) * x;
        x = sin(x) * y + 0.5 * x;
    }
    return d * uneven(SEED, i);
}

TEST(forty_launches_in_place_keep_what_they_destroy)
{
    kg_array *x = vector(X, N), *y = vector(Y, N), *a = scalar(0.5), *seed = vector(SEED, N);
    RECORD_FROM(x, y, a);
    for (int step = 0; step < 40; step++)
        stir(x, y, a);
    assert_ok(kg_array_write(y, (double[N]){0}, &error));
    assert_ok(kg_array_write(a, &(double){9}, &error));
    double last = contents(x)[N - 1], d_a = 0;
    backward(x, seed);

    for (int i = 0; i < N; i++)
        d_a += stirred(i, 40, 2);
    assert_holds(gradient(x), N, stirred(i, 40, 0));
    assert_holds(gradient(y), N, stirred(i, 40, 1));
    assert_holds(gradient(a), 1, d_a);
    assert_near(contents(x)[N - 1], last);
    assert_holds(y, N, 0);
    assert_holds(seed, N, uneven(SEED, i));
}

TEST(an_output_that_the_backward_pass_reads_is_kept)
{
    kg_array *x = vector(X, N), *out = zeros(N);
    RECORD_FROM(x);
    assert_ok(apply("recur", OPERANDS(ARRAY("x", x), ARRAY("out", out), NUMBER("n", N))));
    kg_array *last = MADE(kg_array_copy, slice(out, N - 1, 1, 1), KG_DTYPE_FLOAT64);
    assert_ok(kg_array_write(out, (double[N]){0}, &error));
    backward(last, NULL);

    double states[N], wanted[N], d = 1;
    for (int i = 0; i < N; i++)
        states[i] = tanh((i ? states[i - 1] : 0) + uneven(X, i));
    for (int i = N; i-- > 0;)
        wanted[i] = d *= 1 - states[i] * states[i];
    assert_holds(gradient(x), N, wanted[i]);
}

TEST(the_backward_pass_has_the_recorded_shape)
{
    kg_array *x = vector(X, 100);
    RECORD_FROM(x);
    assert_ok(kg_launch_apply(launch_of("mirror", 2), context, OPERANDS(ARRAY("x", x)), &error));
    launch_of("mirror", 1);
    backward(x, vector(SEED, 100));
    assert_holds(gradient(x), 100,
                 i < 64 ? (uneven(SEED, i) + uneven(SEED, i ^ 31)) * uneven(X, i ^ 31)
                        : uneven(SEED, i));
}

TEST(a_watch_is_of_the_contents_at_that_time)
{
    kg_array *x = vector(X, N), *y = vector(Y, N), *unused = vector(W, 3);
    RECORD_FROM(x, unused);
    kg_array *product = multiply(x, y);
    assert_ok(kg_tape_watch(tape, product, &error));
    stir(product, y, NULL);
    assert_ok(kg_tape_watch(tape, product, &error));
    backward(product, NULL);
    assert_holds(gradient(product), N, cos(uneven(X, i) * uneven(Y, i)) * uneven(Y, i) + 0.5);
    assert_holds(gradient(x), N,
                 (cos(uneven(X, i) * uneven(Y, i)) * uneven(Y, i) + 0.5) * uneven(Y, i));
    assert_holds(gradient(unused), 3, 0);
}

TEST(seeds_add_up_and_stay_as_they_are)
{
    kg_array *x = vector(X, N), *seed = vector(SEED, N), *half = scalar(0.5);
    RECORD_FROM(x);
    kg_array *outputs[] = {x, multiply(x, x), slice(x, N - 1, N, -1), x, vector(W, N)};
    assert_ok(
        kg_tape_backward(tape, outputs, (kg_array *[]){seed, seed, seed, half, NULL}, 5, &error));
    assert_holds(gradient(x), N,
                 uneven(SEED, i) * (1 + 2 * uneven(X, i)) + uneven(SEED, N - 1 - i) + 0.5);
    assert_holds(seed, N, uneven(SEED, i));

    RECORD_FROM(x);
    backward(x, seed);
    assert_ok(kg_array_write(seed, (double[N]){0}, &error));
    assert_holds(gradient(x), N, uneven(SEED, i));
}

/* ---- Memory ---- */

static kg_status note_memory(void *data, kg_array *const *inputs, kg_array *const *outputs,
                             kg_array *const *seeds, kg_array *const *gradients, kg_error **failure)
{
    (void)inputs, (void)outputs, (void)seeds, (void)gradients, (void)failure;
    *(size_t *)data = kg_context_bytes(context, KG_MEMORY_IN_USE);
    return KG_OK;
}

TEST(the_tape_is_freed_on_the_way_back)
{
    const size_t array_bytes = 1024 * sizeof(double);
    kg_array *x = vector(X, 1024), *y = vector(Y, 1024), *u = zeros(1024);
    size_t at_start = 0;
    RECORD_FROM(x);
    assert_ok(kg_tape_add_rule(tape, note_memory, &at_start, &x, 1, &y, 1, &error));
    for (int step = 0; step < 40; step++)
        stir(u, y, NULL);
    assert_true(kg_context_bytes(context, KG_MEMORY_IN_USE) >= 40 * array_bytes);
    backward(u, NULL);
    assert_in_range(at_start, 3 * array_bytes, 5 * array_bytes);
}

TEST(filling_one_array_row_by_row_copies_nothing)
{
    kg_array *rows = zeros(40 * 64), *y = vector(Y, 64);
    assert_ok(kg_array_write(slice(rows, 0, 64, 1), contents(vector(X, 64)), &error));
    RECORD_FROM(y);
    size_t before = kg_context_bytes(context, KG_MEMORY_IN_USE);
    for (int row = 1; row < 40; row++)
        assert_ok(try_kernel("multiply", slice(rows, (row - 1) * 64, 64, 1), y,
                             slice(rows, row * 64, 64, 1)));
    assert_int_equal(kg_context_bytes(context, KG_MEMORY_IN_USE), before);
    backward(slice(rows, 39 * 64, 64, 1), NULL);
    assert_holds(gradient(y), 64, 39 * uneven(X, i) * pow(uneven(Y, i), 38));
}

/* ---- Views and aliases ---- */

TEST(columns_of_one_matrix_and_broadcasts_reach_a_kernel)
{
    kg_array *pairs = vector(X, 2 * N), *a = scalar(3);
    kg_array *left = slice(pairs, 0, N, 2), *right = slice(pairs, 1, N, 2);
    RECORD_FROM(pairs, a);
    assert_ok(try_kernel("multiply", left, MADE(kg_array_broadcast, a, SHAPE(N)), right));
    backward(pairs, vector(SEED, 2 * N));
    double d_a = 0;
    for (int i = 0; i < 2 * N; i += 2)
        d_a += uneven(X, i) * uneven(SEED, i + 1);
    assert_holds(pairs, 2 * N, i % 2 ? 3 * uneven(X, i - 1) : uneven(X, i));
    assert_holds(gradient(pairs), 2 * N, i % 2 ? 0 : uneven(SEED, i) + 3 * uneven(SEED, i + 1));
    assert_holds(gradient(a), 1, d_a);

    assert_bad_argument("overlap", try_kernel("multiply", left, left, slice(pairs, 2, N - 1, 2)));
    assert_bad_argument("overlap", try_kernel("multiply", pairs, pairs, slice(pairs, 0, N, 1)));
}

TEST(a_launch_keeps_its_offset)
{
    kg_array *x = vector(X, N), *out = zeros(N - 1);
    kg_launch *launch = launch_of("difference", 1);
    assert_ok(
        kg_launch_set_buffer(launch, "x", kg_array_device_pointer(x), KG_DTYPE_FLOAT64, N, &error));
    assert_ok(kg_launch_set_offset(launch, "x", 1, &error));
    RECORD_FROM(x);
    assert_ok(apply("difference", OPERANDS(ARRAY("x", x), ARRAY("out", out), NUMBER("n", N - 1))));
    assert_ok(kg_array_write(x, (double[N]){0}, &error));
    backward(out, NULL);
    assert_holds(gradient(x), N, (i > 0) * uneven(X, i - 1) + (i < N - 1) * uneven(X, i + 1));
}

TEST(memory_that_is_wrapped_twice_may_only_be_read)
{
    kg_array *x = vector(X, N);
    kg_array *again = MADE(kg_array_wrap, context, kg_array_device_pointer(x), kg_array_layout(x));
    assert_bad_argument("also wrapped", try_kernel("multiply", again, again, x));
    RECORD_FROM(x, again);
    kg_array *square = multiply(x, again);
    assert_bad_argument("also wrapped", kg_array_write(again, (double[N]){0}, &error));
    backward(square, NULL);
    assert_holds(gradient(x), N, uneven(X, i));
    assert_holds(gradient(again), N, uneven(X, i));
}

TEST(structs_carry_derivatives_in_an_array_of_their_floats)
{
    kg_array *x = vector(X, N), *particles = vector(Y, 2 * N);
    kg_array *raw = MADE(kg_array_create, context, KG_DTYPE_UNKNOWN, SHAPE(16 * N), NULL);
    assert_ok(apply("push", OPERANDS(ARRAY("particles", raw), ARRAY("x", x), NUMBER("n", N))));
    RECORD_FROM(x);
    assert_refused(KG_UNSUPPORTED, "structs",
                   apply("push", OPERANDS(ARRAY("particles", raw), ARRAY("x", x), NUMBER("n", N))));
    for (int twice = 0; twice < 2; twice++)
        assert_ok(
            apply("push", OPERANDS(ARRAY("particles", particles), ARRAY("x", x), NUMBER("n", N))));
    backward(slice(particles, 0, N, 2), NULL);
    assert_holds(gradient(x), N, 2 * uneven(X, i) * uneven(Y, 2 * i));
}

TEST(a_gradient_passes_through_narrower_floats_but_not_integers)
{
    kg_array *x = MADE(kg_array_create, context, KG_DTYPE_FLOAT64, SHAPE(2), (double[]){1.5, -2});
    RECORD_FROM(x);
    kg_array *half = MADE(kg_array_copy, x, KG_DTYPE_FLOAT16),
             *whole = MADE(kg_array_copy, x, KG_DTYPE_INT32);
    backward(multiply(MADE(kg_array_copy, half, KG_DTYPE_FLOAT64),
                      MADE(kg_array_copy, whole, KG_DTYPE_FLOAT64)),
             NULL);
    assert_holds(gradient(x), 2, i ? -2 : 1);
}

/* ---- Rules ---- */

TEST(rules_in_kernels_may_write_gradients_that_nobody_asked_for)
{
    kg_array *x = vector(X, N), *y = vector(Y, N), *first = zeros(N), *second = zeros(N);
    RECORD_FROM(x);
    assert_ok(try_kernel("with_rule", x, y, first));
    assert_ok(try_kernel("with_backward", first, y, second));
    assert_ok(kg_array_write(y, (double[N]){0}, &error));
    backward(second, NULL);
    assert_holds(gradient(x), N, uneven(Y, i) * uneven(Y, i) / 4);
}

/* Of the product of two inputs, with a factor of 3 to show that it ran. */
static kg_status tripled(void *data, kg_array *const *inputs, kg_array *const *outputs,
                         kg_array *const *seeds, kg_array *const *gradients, kg_error **failure)
{
    (void)data, (void)outputs, (void)failure;
    for (int i = 0; i < 2; i++)
        FORMULA("d[i] += 3 * s[i] * x[i]", ARRAY("d", gradients[i]), ARRAY("s", seeds[0]),
                ARRAY("x", inputs[1 - i]));
    return KG_OK;
}

TEST(a_rule_on_arrays_takes_the_place_of_what_was_recorded)
{
    kg_array *x = vector(X, N), *y = vector(Y, N);
    RECORD_FROM(x);
    kg_array *product = multiply(x, y), *constant = multiply(x, x);
    assert_ok(kg_tape_add_rule(tape, tripled, NULL, LIST(kg_array *, x, y), &product, 1, &error));
    assert_ok(kg_tape_add_rule(tape, NULL, NULL, NULL, 0, &constant, 1, &error));
    assert_ok(kg_array_write(y, (double[N]){0}, &error));
    backward(multiply(product, constant), NULL);
    assert_holds(gradient(x), N, 3 * uneven(Y, i) * uneven(X, i) * uneven(X, i));
}

static kg_status failing(void *data, kg_array *const *inputs, kg_array *const *outputs,
                         kg_array *const *seeds, kg_array *const *gradients, kg_error **failure)
{
    (void)data, (void)inputs, (void)outputs, (void)seeds, (void)gradients, (void)failure;
    return KG_SYSTEM_ERROR;
}

TEST(a_rule_that_does_not_fit_or_fails_is_reported)
{
    kg_array *x = vector(X, N), *out = zeros(N), *part = slice(out, 1, 2, 1);
    RECORD_FROM(x);
    kg_array *repeated = MADE(kg_array_broadcast, x, SHAPE(2, N));
    assert_bad_argument("shares", kg_tape_add_rule(tape, failing, NULL, &x, 1, &x, 1, &error));
    assert_bad_argument("shares", kg_tape_add_rule(tape, failing, NULL, &x, 1, &part, 1, &error));
    assert_bad_argument("twice",
                        kg_tape_add_rule(tape, failing, NULL, &repeated, 1, &out, 1, &error));
    assert_ok(kg_tape_add_rule(tape, failing, NULL, &x, 1, &out, 1, &error));
    assert_ok(kg_array_set_tangents(x, uneven_array(DIRECTION, SHAPE(1, N)), &error));
    assert_bad_argument("tangents", kg_tape_add_rule(tape, failing, NULL, &x, 1, &out, 1, &error));
    assert_refused(KG_SYSTEM_ERROR, "rule failed", kg_tape_backward(tape, &out, NULL, 1, &error));
    assert_bad_argument("must succeed", kg_tape_gradient(tape, x, new_owned(), &error));
}

/* ---- Tangents ---- */

TEST(a_gradients_tangents_are_hessian_vector_products)
{
    kg_array *x = vector(X, N), *y = vector(Y, N);
    assert_ok(kg_array_set_tangents(x, uneven_array(DIRECTION, SHAPE(2, N)), &error));
    RECORD_FROM(x, y);
    /* The first launch has no tangents of its own, but its seed has. */
    kg_array *square = multiply(y, y), *product = multiply(x, square);
    backward(FORMULA("s := sin(p[i])", ARRAY("p", product)), NULL);
    double by_x[2 * N], by_y[2 * N];
    for (int i = 0; i < 2 * N; i++) {
        double u = uneven(X, i % N), w = uneven(Y, i % N), p = u * w * w, v = uneven(DIRECTION, i);
        by_x[i] = -sin(p) * pow(w, 4) * v;
        by_y[i] = 2 * w * (cos(p) - p * sin(p)) * v;
    }
    assert_holds(tangents(product), 2 * N, pow(uneven(Y, i % N), 2) * uneven(DIRECTION, i));
    assert_holds(tangents(gradient(x)), 2 * N, by_x[i]);
    assert_holds(tangents(gradient(y)), 2 * N, by_y[i]);
}

TEST(tangents_that_do_not_fit_are_refused)
{
    kg_array *x = vector(X, N), *y = vector(Y, N), *two = uneven_array(0, SHAPE(2, N));
    assert_null(tangents(x));
    assert_bad_argument("directions", kg_array_set_tangents(x, y, &error));
    assert_ok(kg_array_set_tangents(x, two, &error));
    assert_ok(kg_array_set_tangents(y, slice(two, 0, 1, 1), &error));
    assert_bad_argument("2 tangents meets one with 1", try_kernel("multiply", x, y, zeros(N)));
    assert_refused(KG_UNSUPPORTED, "their own",
                   kg_array_set_tangents(y, MADE(kg_array_reshape, x, SHAPE(1, N)), &error));
    assert_ok(kg_array_set_tangents(x, NULL, &error));
    assert_holds(tangents(multiply(x, y)), N, uneven(X, i) * uneven(0, i));
}

/* Overwrites its input, and an array from outside. */
static kg_status stir_and_pick(void *scratch, kg_array *x, kg_array **out, kg_error **failure)
{
    kg_array *flat = MADE(kg_array_reshape, x, SHAPE(count_of(x)));
    assert_ok(try_kernel("multiply", flat, slice(flat, count_of(x) - 1, count_of(x), -1), scratch));
    assert_ok(kg_array_write(x, (double[N]){0}, &error));
    return kg_array_slice(scratch, 0, 0, 3, 2, out, failure);
}

TEST(a_jacobian_is_the_same_in_chunks_of_any_size)
{
    kg_array *x = uneven_array(X, SHAPE(2, 5)), *scratch = zeros(10);
    for (size_t chunk = 0; chunk < 3; chunk++) {
        kg_array *jacobian = MADE(kg_array_jacobian, stir_and_pick, scratch, x, chunk * chunk);
        assert_memory_equal(kg_array_layout(jacobian)->shape, ((int64_t[]){3, 2, 5}),
                            3 * sizeof(int64_t));
        assert_holds(jacobian, 30,
                     i % 10 == i / 10 * 2 || 9 - i % 10 == i / 10 * 2 ? uneven(X, 9 - i % 10) : 0);
    }
    assert_holds(x, 10, uneven(X, i));
    assert_null(tangents(scratch));

    assert_ok(kg_array_set_tangents(x, uneven_array(0, SHAPE(4, 2, 5)), &error));
    assert_refused(KG_UNSUPPORTED, "would mix",
                   kg_array_jacobian(stir_and_pick, scratch, x, 4, new_owned(), &error));
    assert_ok(kg_array_set_tangents(x, NULL, &error));
    RECORD_FROM(x);
    assert_refused(KG_UNSUPPORTED, "a tape cannot",
                   kg_array_jacobian(stir_and_pick, scratch, x, 1, new_owned(), &error));
}

static kg_status gradient_of_chain(void *data, kg_array *x, kg_array **out, kg_error **failure)
{
    (void)data;
    RECORD_FROM(x);
    backward(FORMULA("s := x[i] * x[i+1]^2", ARRAY("x", x)), NULL);
    return kg_tape_gradient(tape, x, out, failure);
}

TEST(the_jacobian_of_a_gradient_is_the_hessian)
{
    double wanted[5][5] = {0};
    for (int i = 0; i < 4; i++) {
        wanted[i][i + 1] = wanted[i + 1][i] = 2 * uneven(X, i + 1);
        wanted[i + 1][i + 1] = 2 * uneven(X, i);
    }
    kg_array *hessian = MADE(kg_array_jacobian, gradient_of_chain, NULL, vector(X, 5), 2);
    assert_holds(hessian, 25, wanted[i / 5][i % 5]);
}

/* Works on a view in the middle of its input, and then overwrites both that and the result. */
static kg_status evaluate_and_overwrite(void *text, kg_array *x, kg_array **out, kg_error **failure)
{
    kg_array *view = MADE(kg_array_reshape, slice(x, 19, 12, 1), SHAPE(3, 4));
    kg_array *result = FORMULA(text, ARRAY("x", view));
    kg_status status = kg_array_copy(result, KG_DTYPE_FLOAT64, out, failure);
    assert_ok(kg_array_write(result, (double[N]){0}, &error));
    assert_ok(kg_array_write(x, (double[N]){0}, &error));
    return status;
}

TEST(each_kind_of_formula_survives_overwrites_and_agrees_with_forward_mode)
{
    static const char *const texts[] = {
        "(max) r[i] := x[i,j]^2",
        "(*) r[i] := x[i,j]",
        "(logsumexp) r[i] := x[i,j] |> _^2",
        "(a, b -> a + b + a*b; 0) r[i] := x[i,j]",
        "r[i] := x[i,j] * x[1,j]",
    };
    for (size_t t = 0; t < sizeof texts / sizeof *texts; t++) {
        kg_array *x = vector(X, 32);
        double slopes[3][32], wanted[32] = {0};
        assert_ok(
            kg_array_read(MADE(kg_array_jacobian, evaluate_and_overwrite, (void *)texts[t], x, 1),
                          slopes, &error));
        for (int i = 0; i < 3 * 32; i++)
            wanted[i % 32] += slopes[i / 32][i % 32] * uneven(SEED, i / 32);
        RECORD_FROM(x);
        backward(MADE(evaluate_and_overwrite, (void *)texts[t], x), vector(SEED, 3));
        assert_true(wanted[23] + wanted[24] + wanted[25] + wanted[26] != 0);
        assert_holds(gradient(x), 32, wanted[i]);
        destroy_owned();
    }
}

/* ---- Misuse ---- */

static kg_status shuffle(void *data, kg_array *x, kg_array **out, kg_error **failure)
{
    (void)data, (void)failure;
    kg_array *count = MADE(kg_array_create, context, KG_DTYPE_INT32, 0, NULL, NULL);
    *out = kg_array_retain(zeros(N));
    return kg_launch_apply(
        launch_of("shuffle", 3), context,
        OPERANDS(ARRAY("x", x), ARRAY("out", *out), ARRAY("count", count), NUMBER("n", N)),
        failure);
}

static kg_status shuffle_step(void *data, uint64_t step, kg_array **state, kg_error **failure)
{
    (void)step;
    return shuffle(data, *new_owned() = state[0], state, failure);
}

TEST(a_kernel_that_depends_on_its_threads_order_runs_only_once)
{
    kg_array *x = vector(X, N), *out;
    assert_refused(KG_UNSUPPORTED, "one chunk",
                   kg_array_jacobian(shuffle, NULL, x, 1, &out, &error));
    RECORD_FROM(x);
    assert_refused(KG_UNSUPPORTED, "without a loop",
                   kg_context_loop(context, shuffle_step, NULL, 2, &x, 1, &out, &error));
    assert_ok(shuffle(NULL, x, &out, &error));
    backward(out, *new_owned() = out);
    assert_holds(gradient(x), N, 2 * pow(uneven(X, i), 3));
}

TEST(a_tape_says_what_it_needs)
{
    kg_array *x = vector(X, N),
             *integers = MADE(kg_array_create, context, KG_DTYPE_INT32, 0, NULL, NULL);
    kg_array *seed = vector(SEED, 3), *repeated = MADE(kg_array_broadcast, x, SHAPE(2, N));
    kg_tape *second;
    RECORD_FROM(x);
    assert_bad_argument("another tape", kg_tape_create(context, &second, &error));
    assert_bad_argument("int32", kg_tape_watch(tape, integers, &error));
    assert_bad_argument("must succeed", kg_tape_gradient(tape, x, new_owned(), &error));
    assert_bad_argument("(3,), but its output is float64 of shape (70,)",
                        kg_tape_backward(tape, &x, &seed, 1, &error));
    assert_bad_argument("twice", kg_tape_backward(tape, &repeated, NULL, 1, &error));
    assert_bad_argument("no output depends", kg_tape_backward(tape, &seed, NULL, 1, &error));
    backward(x, NULL);
    assert_bad_argument("records no more", kg_tape_backward(tape, &x, NULL, 1, &error));
    assert_bad_argument("does not watch", kg_tape_gradient(tape, seed, new_owned(), &error));
    assert_holds(gradient(x), N, 1);
}

TEST(operands_that_do_not_fit_a_kernel_are_refused)
{
    kg_array *x = vector(X, N), *y = vector(Y, N);
    assert_bad_argument("given twice", apply("mirror", OPERANDS(ARRAY("x", x), ARRAY("x", y))));
    assert_bad_argument("missing", apply("stir", OPERANDS(ARRAY("x", x))));
    assert_bad_argument("shape (70,)", apply("stir", OPERANDS(ARRAY("a", x))));
    assert_bad_argument("whole number", apply("stir", OPERANDS(NUMBER("n", 0.5))));
    kg_launch *launch = launch_of("recur", 1);
    assert_ok(kg_launch_set_buffer(launch, "out", kg_array_device_pointer(y), KG_DTYPE_FLOAT64, N,
                                   &error));
    assert_bad_argument("kg_array_wrap", apply("recur", OPERANDS(ARRAY("x", x), NUMBER("n", N))));
    assert_ok(kg_context_set_option(context, "profile", "apple", &error));
    assert_refused(KG_UNSUPPORTED, "double", try_kernel("multiply", x, x, y));
}

static int run_group(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(forty_launches_in_place_keep_what_they_destroy),
        IN_CONTEXT(an_output_that_the_backward_pass_reads_is_kept),
        IN_CONTEXT(the_backward_pass_has_the_recorded_shape),
        IN_CONTEXT(a_watch_is_of_the_contents_at_that_time),
        IN_CONTEXT(seeds_add_up_and_stay_as_they_are),
        IN_CONTEXT(the_tape_is_freed_on_the_way_back),
        IN_CONTEXT(filling_one_array_row_by_row_copies_nothing),
        IN_CONTEXT(columns_of_one_matrix_and_broadcasts_reach_a_kernel),
        IN_CONTEXT(a_launch_keeps_its_offset),
        IN_CONTEXT(memory_that_is_wrapped_twice_may_only_be_read),
        IN_CONTEXT(structs_carry_derivatives_in_an_array_of_their_floats),
        IN_CONTEXT(a_gradient_passes_through_narrower_floats_but_not_integers),
        IN_CONTEXT(rules_in_kernels_may_write_gradients_that_nobody_asked_for),
        IN_CONTEXT(a_rule_on_arrays_takes_the_place_of_what_was_recorded),
        IN_CONTEXT(a_rule_that_does_not_fit_or_fails_is_reported),
        IN_CONTEXT(a_gradients_tangents_are_hessian_vector_products),
        IN_CONTEXT(tangents_that_do_not_fit_are_refused),
        IN_CONTEXT(a_jacobian_is_the_same_in_chunks_of_any_size),
        IN_CONTEXT(the_jacobian_of_a_gradient_is_the_hessian),
        IN_CONTEXT(each_kind_of_formula_survives_overwrites_and_agrees_with_forward_mode),
        IN_CONTEXT(a_kernel_that_depends_on_its_threads_order_runs_only_once),
        IN_CONTEXT(a_tape_says_what_it_needs),
        IN_CONTEXT(operands_that_do_not_fit_a_kernel_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, forget_code);
}

int main(void)
{
    return run_quickly(run_group);
}
