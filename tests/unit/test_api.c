/* The public API end to end: the three modes, what a record keeps, lifetimes, aliases, threads. */
#include "api_fixture.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* ---- The kernel `mirror`, and its derivatives by hand ---- */

typedef struct mirror {
    kg_launch *launch;
    kg_record *record;
    float a, *x, *w, *seed, *d_x, *d_w, *d_a;
} mirror;

static int opposite(int i)
{
    return i ^ (BLOCK - 1);
}

static float pair_product(int i)
{
    return element(X, i) * element(X, opposite(i));
}

static float weighted_seed(int i)
{
    return element(SEED, i) * element(W, i);
}

static mirror mirror_arrays(float a)
{
    mirror m = {.a = a};
    m.x = new_array(X);
    m.w = new_array(W);
    m.seed = new_array(SEED);
    m.d_x = new_array(UNSET);
    m.d_w = new_array(UNSET);
    m.d_a = new_array(UNSET);
    return m;
}

/* These three assert nothing, so that any thread may call them. */
static bool describe(mirror *m, kg_kernel *kernel, kg_device *on, kg_error **failure)
{
    const uint32_t grid[3] = {COUNT / BLOCK, 1, 1}, block[3] = {BLOCK, 1, 1};
    return !kg_launch_create(kernel, on, &m->launch, failure) &&
           !kg_launch_set_shape(m->launch, grid, block, BLOCK * sizeof(float), failure) &&
           !kg_launch_set_buffer(m->launch, "x", m->x, KG_DTYPE_FLOAT32, COUNT, failure) &&
           !kg_launch_set_buffer(m->launch, "w", m->w, KG_DTYPE_FLOAT32, COUNT, failure) &&
           !kg_launch_set_float(m->launch, "a", m->a, failure);
}

static kg_status record(mirror *m, kg_error **failure)
{
    const char *seeded[] = {"x"}, *wrt[] = {"a", "x", "w"};
    return kg_launch_record(m->launch, seeded, 1, wrt, 3, &m->record, failure);
}

static kg_status backward(mirror *m, kg_error **failure)
{
    const void *seeds[] = {m->seed};
    void *gradients[] = {m->d_a, m->d_x, m->d_w};
    return kg_record_backward(m->record, seeds, gradients, NULL, failure);
}

static mirror new_mirror(float a)
{
    mirror m = mirror_arrays(a);
    kg_kernel *kernel = load("mirror");
    assert_true(describe(&m, kernel, device, &error));
    kg_kernel_destroy(kernel);
    return m;
}

static void destroy_mirror(mirror *m)
{
    kg_record_destroy(m->record);
    kg_launch_destroy(m->launch);
}

static void assert_result(const mirror *m)
{
    assert_array(m->x, m->a * element(W, i) * pair_product(i));
    assert_array(m->w, element(W, i));
}

static void assert_gradients(const mirror *m)
{
    assert_array(m->d_x,
                 m->a * element(X, opposite(i)) * (weighted_seed(i) + weighted_seed(opposite(i))));
    assert_array(m->d_w, m->a * element(SEED, i) * pair_product(i));
    float d_a = 0;
    for (int i = 0; i < COUNT; i++)
        d_a += weighted_seed(i) * pair_product(i);
    assert_array(m->d_a, i == 0 ? d_a : element(UNSET, i));
}

/* For the direction DIRECTION in x and `d_a` in a. */
static float tangent_of_x(float a, float d_a, int i)
{
    int j = opposite(i);
    float d_pair = element(DIRECTION, i) * element(X, j) + element(X, i) * element(DIRECTION, j);
    return element(W, i) * (d_a * pair_product(i) + a * d_pair);
}

/* ---- Running, and forward mode ---- */

TEST(a_launch_runs_again_with_new_arguments)
{
    mirror m = new_mirror(1.5f);
    assert_ok(kg_launch_run(m.launch, &error));
    assert_result(&m);

    bind_array(m.launch, "x", m.x = new_array(X));
    assert_ok(kg_launch_set_int(m.launch, "a", -2, &error));
    m.a = -2;
    assert_ok(kg_launch_run(m.launch, &error));
    assert_result(&m);

    bind_array(m.launch, "x", m.x = new_array(X));
    assert_ok(set_shape(m.launch, COUNT / 32, 32));
    assert_ok(kg_launch_run(m.launch, &error));
    assert_array(m.x, m.a * element(W, i) * element(X, i) * element(X, i ^ 31));
    destroy_mirror(&m);
}

TEST(jvp_keeps_its_direction)
{
    mirror m = new_mirror(1.5f);
    float *direction = new_array(DIRECTION), *tangent = new_array(UNSET);
    for (int d_a = 0; d_a < 2; d_a++) {
        kg_tangent tangents[] = {{"x", direction, tangent, 0}, {.name = "a", .scalar = d_a}};
        bind_array(m.launch, "x", m.x = new_array(X));
        assert_ok(kg_launch_jvp(m.launch, tangents, 2, &error));
        assert_result(&m);
        assert_array(tangent, tangent_of_x(m.a, d_a, i));
        assert_array(direction, element(DIRECTION, i));
    }
    destroy_mirror(&m);
}

TEST(jvp_may_overwrite_its_direction)
{
    mirror m = new_mirror(1.5f);
    float *tangent = new_array(DIRECTION);
    assert_ok(kg_launch_jvp(m.launch, &(kg_tangent){"x", tangent, tangent, 0}, 1, &error));
    assert_array(tangent, tangent_of_x(m.a, 0, i));
    destroy_mirror(&m);
}

TEST(jvp_takes_a_missing_direction_as_zero)
{
    mirror m = new_mirror(1.5f);
    float *tangent = new_array(UNSET);
    assert_ok(kg_launch_jvp(m.launch, &(kg_tangent){.name = "x", .final = tangent}, 1, &error));
    assert_result(&m);
    assert_array(tangent, 0);
    destroy_mirror(&m);
}

TEST(jvp_passes_on_the_direction_of_a_buffer_that_is_only_read)
{
    mirror m = new_mirror(1.5f);
    float *direction = new_array(DIRECTION), *tangent = new_array(UNSET);
    assert_ok(kg_launch_jvp(m.launch, &(kg_tangent){"w", direction, tangent, 0}, 1, &error));
    assert_result(&m);
    assert_array(tangent, element(DIRECTION, i));
    destroy_mirror(&m);
}

/* ---- Reverse mode ---- */

TEST(backward_repeats_and_changes_only_the_gradients)
{
    mirror m = new_mirror(1.5f);
    assert_ok(record(&m, &error));
    assert_result(&m);
    for (int pass = 0; pass < 2; pass++) {
        assert_ok(backward(&m, &error));
        assert_gradients(&m);
        assert_result(&m);
        assert_array(m.seed, element(SEED, i));
    }
    /* The old contents of x are gone, so the record must hold them. */
    assert_true(kg_record_workspace_bytes(m.record) >= COUNT * sizeof(float));
    destroy_mirror(&m);
}

static void clear(float *array)
{
    const float zeros[COUNT] = {0};
    assert_ok(kg_device_write(device, array, zeros, sizeof zeros, NULL, &error));
}

TEST(a_record_says_which_buffers_it_reads)
{
    mirror m = new_mirror(1.5f);
    assert_ok(record(&m, &error));
    assert_true(kg_record_reads(m.record, "w"));
    assert_false(kg_record_reads(m.record, "x"));
    assert_false(kg_record_reads(m.record, "a"));
    assert_false(kg_record_reads(m.record, "unknown"));
    clear(m.x);
    assert_ok(backward(&m, &error));
    assert_gradients(&m);
    assert_array(m.x, 0);
    destroy_mirror(&m);
}

/* For the kernel `recur` on one block, with the gates W and the seed SEED. */
static float gradient_of_gate(int i)
{
    float state = 1, d_state = 0;
    for (int j = i % BLOCK; j < i; j += BLOCK)
        state = state * element(W, j) + 1;
    for (int j = COUNT - BLOCK + i % BLOCK; j > i; j -= BLOCK)
        d_state = (d_state + element(SEED, j)) * element(W, j);
    return (d_state + element(SEED, i)) * state;
}

/* Clears the output unless the record reads it, and returns whether it does. */
static bool differentiate_recurrence(const char *disabled)
{
    const char *seeded = "states", *wrt = "gate";
    const void *seed = new_array(SEED);
    void *states = new_array(UNSET), *gradient = new_array(UNSET);
    kg_record *recorded = NULL;
    kg_launch *launch = new_launch("recur");
    assert_ok(set_shape(launch, 1, BLOCK));
    bind_array(launch, "gate", new_array(W));
    bind_array(launch, "states", states);
    assert_ok(kg_launch_set_int(launch, "steps", COUNT / BLOCK, &error));
    assert_ok(kg_launch_set_option(launch, "disable", disabled, &error));
    assert_ok(kg_launch_record(launch, &seeded, 1, &wrt, 1, &recorded, &error));

    bool reads_output = kg_record_reads(recorded, "states");
    if (!reads_output)
        clear(states);
    assert_ok(kg_record_backward(recorded, &seed, &gradient, NULL, &error));
    assert_array(gradient, gradient_of_gate(i));
    kg_record_destroy(recorded);
    kg_launch_destroy(launch);
    return reads_output;
}

TEST(a_record_may_read_an_output)
{
    assert_true(differentiate_recurrence("unroll"));
    assert_false(differentiate_recurrence("unroll,reread-outputs"));
}

TEST(a_record_keeps_its_shape_and_arguments)
{
    mirror m = new_mirror(1.5f);
    assert_ok(record(&m, &error));

    mirror later = m;
    assert_ok(set_shape(m.launch, 3, 32));
    assert_ok(kg_launch_set_float(m.launch, "a", 7, &error));
    bind_array(m.launch, "x", new_array(UNSET));
    bind_array(m.launch, "w", new_array(UNSET));
    assert_ok(record(&later, &error));
    assert_ok(backward(&m, &error));
    assert_gradients(&m);

    destroy_mirror(&later);
    m.d_x = new_array(UNSET);
    assert_ok(backward(&m, &error));
    assert_gradients(&m);
    kg_record_destroy(m.record);
}

TEST(an_empty_grid_is_the_identity)
{
    mirror m = new_mirror(1.5f);
    float *direction = new_array(DIRECTION), *tangent = new_array(UNSET);
    assert_ok(set_shape(m.launch, 0, BLOCK));
    assert_ok(kg_launch_run(m.launch, &error));
    assert_ok(kg_launch_jvp(m.launch, &(kg_tangent){"x", direction, tangent, 0}, 1, &error));
    assert_ok(record(&m, &error));
    assert_ok(backward(&m, &error));
    assert_array(m.x, element(X, i));
    assert_array(tangent, element(DIRECTION, i));
    assert_array(m.d_x, element(SEED, i));
    assert_array(m.d_w, 0);
    assert_array(m.d_a, i == 0 ? 0 : element(UNSET, i));
    destroy_mirror(&m);
}

/* ---- Lifetimes ---- */

enum { DEVICE, KERNEL, LAUNCH, RECORD, OBJECTS };

/* After each step the record, while there is one, must still work. */
static void destroy_in_order(const int order[OBJECTS])
{
    mirror m = mirror_arrays(1.5f);
    kg_kernel *kernel = load("mirror");
    kg_device *own = NULL;
    assert_ok(kg_device_open(device_kind, &own, &error));
    assert_true(describe(&m, kernel, own, &error));
    assert_ok(record(&m, &error));
    for (int step = 0; step < OBJECTS; step++) {
        switch (order[step]) {
        case DEVICE: kg_device_destroy(own); break;
        case KERNEL: kg_kernel_destroy(kernel); break;
        case LAUNCH: kg_launch_destroy(m.launch); break;
        default: kg_record_destroy(m.record); m.record = NULL;
        }
        if (m.record) {
            m.d_x = new_array(UNSET);
            assert_ok(backward(&m, &error));
        }
    }
    assert_result(&m);
    if (order[0] != RECORD)
        assert_gradients(&m);
}

TEST(objects_are_destroyed_in_any_order)
{
    int orders = 0;
    for (int code = 0; code < 256; code++) {
        const int order[OBJECTS] = {code & 3, code >> 2 & 3, code >> 4 & 3, code >> 6};
        if ((1 << order[0] | 1 << order[1] | 1 << order[2] | 1 << order[3]) != 15)
            continue;
        destroy_in_order(order);
        free_arrays(NULL);
        orders++;
    }
    assert_int_equal(orders, 24);

    kg_record_destroy(NULL);
    kg_launch_destroy(NULL);
    kg_kernel_destroy(NULL);
    kg_device_destroy(NULL);
    kg_error_destroy(NULL);
}

/* ---- Aliases ---- */

/* The gradient of one name from the seed SEED on `product`. */
static float *gradient_of(kg_launch *launch, const char *name)
{
    const char *seeded = "product";
    const void *seed = new_array(SEED);
    void *gradient = new_array(UNSET);
    kg_record *recorded = NULL;
    assert_ok(kg_launch_record(launch, &seeded, 1, &name, 1, &recorded, &error));
    assert_ok(kg_record_backward(recorded, &seed, &gradient, NULL, &error));
    kg_record_destroy(recorded);
    return gradient;
}

TEST(names_for_written_memory_are_one_buffer)
{
    const char *names[] = {"left", "right", "product"};
    for (int name = 0; name < 3; name++) {
        float *x = new_array(X), *tangent = new_array(DIRECTION);
        kg_launch *launch = new_multiply(x, x, x);
        float *gradient = gradient_of(launch, names[name]);
        assert_array(x, element(X, i) * element(X, i));
        assert_array(gradient, 2 * element(X, i) * element(SEED, i));

        assert_ok(
            kg_launch_jvp(launch, &(kg_tangent){names[name], tangent, tangent, 0}, 1, &error));
        assert_array(tangent, 2 * element(X, i) * element(X, i) * element(DIRECTION, i));
        kg_launch_destroy(launch);
    }
}

TEST(names_for_memory_that_is_only_read_stay_apart)
{
    float *x = new_array(X);
    kg_launch *launch = new_multiply(x, x, new_array(UNSET));
    float *gradient = gradient_of(launch, "left");
    assert_array(gradient, element(X, i) * element(SEED, i));
    kg_launch_destroy(launch);
}

TEST(a_launch_notices_a_new_alias)
{
    float *x = new_array(X);
    kg_launch *launch = new_multiply(new_array(W), x, new_array(UNSET));
    float *gradient = gradient_of(launch, "left");
    assert_array(gradient, element(X, i) * element(SEED, i));

    bind_array(launch, "left", x);
    bind_array(launch, "product", x);
    gradient = gradient_of(launch, "left");
    assert_array(gradient, 2 * element(X, i) * element(SEED, i));
    kg_launch_destroy(launch);
}

TEST(only_written_buffers_must_not_overlap_in_part)
{
    enum { HALF = COUNT / 2 };
    float *x = new_array(X);
    kg_launch *launch = new_multiply(x, x, x);
    assert_ok(kg_launch_set_int(launch, "n", HALF - 1, &error));
    assert_ok(kg_launch_set_buffer(launch, "left", x, KG_DTYPE_FLOAT32, HALF, &error));
    assert_ok(kg_launch_set_buffer(launch, "right", x + 1, KG_DTYPE_FLOAT32, HALF - 1, &error));

    assert_ok(
        kg_launch_set_buffer(launch, "product", x + HALF - 1, KG_DTYPE_FLOAT32, HALF, &error));
    assert_bad_argument("overlap", kg_launch_run(launch, &error));
    assert_bad_argument("product", kg_launch_jvp(launch, NULL, 0, &error));
    assert_array(x, element(X, i));

    assert_ok(kg_launch_set_buffer(launch, "product", x + HALF, KG_DTYPE_FLOAT32, HALF, &error));
    assert_ok(kg_launch_run(launch, &error));
    assert_array(x, i < HALF || i == COUNT - 1 ? element(X, i)
                                               : element(X, i - HALF) * element(X, i - HALF + 1));
    kg_launch_destroy(launch);
}

/* ---- Threads ---- */

enum { THREADS = 8, ROUNDS = 20 };

typedef struct worker {
    pthread_t thread;
    atomic_int *absent; /* the threads that have yet to start */
    kg_kernel *kernel;
    mirror mirror;
    kg_error *failure;
} worker;

static void *differentiate_repeatedly(void *data)
{
    worker *self = data;
    mirror *m = &self->mirror;
    float x[COUNT];
    for (int i = 0; i < COUNT; i++)
        x[i] = element(X, i);
    for (--*self->absent; *self->absent > 0;)
        sched_yield();
    bool is_ok = true;
    for (int round = 0; is_ok && round < ROUNDS; round++) {
        is_ok = describe(m, self->kernel, device, &self->failure) &&
                !kg_launch_run(m->launch, &self->failure) &&
                !kg_device_write(device, m->x, x, sizeof x, NULL, &self->failure) &&
                !record(m, &self->failure) && !backward(m, &self->failure) &&
                !kg_device_wait(device, NULL, &self->failure);
        destroy_mirror(m);
        m->record = NULL;
    }
    return NULL;
}

/* The kernel is new, so the threads also race to make its code. */
TEST(threads_share_a_kernel_and_a_device)
{
    worker workers[THREADS];
    atomic_int absent = THREADS;
    kg_kernel *kernel = load("mirror");
    for (int t = 0; t < THREADS; t++)
        workers[t] = (worker){.absent = &absent, .kernel = kernel, .mirror = mirror_arrays(t + 1)};
    for (worker *w = workers; w < workers + THREADS; w++)
        assert_int_equal(pthread_create(&w->thread, NULL, differentiate_repeatedly, w), 0);
    for (int t = 0; t < THREADS; t++)
        pthread_join(workers[t].thread, NULL);
    kg_kernel_destroy(kernel);

    for (int t = 0; t < THREADS; t++) {
        if (workers[t].failure)
            fail_msg("%s", kg_error_message(workers[t].failure));
        assert_result(&workers[t].mirror);
        assert_gradients(&workers[t].mirror);
    }
}

static int run_group(void)
{
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_launch_runs_again_with_new_arguments),
        ON_DEVICE(jvp_keeps_its_direction),
        ON_DEVICE(jvp_may_overwrite_its_direction),
        ON_DEVICE(jvp_takes_a_missing_direction_as_zero),
        ON_DEVICE(jvp_passes_on_the_direction_of_a_buffer_that_is_only_read),
        ON_DEVICE(backward_repeats_and_changes_only_the_gradients),
        ON_DEVICE(a_record_says_which_buffers_it_reads),
        ON_DEVICE(a_record_may_read_an_output),
        ON_DEVICE(a_record_keeps_its_shape_and_arguments),
        ON_DEVICE(an_empty_grid_is_the_identity),
        ON_DEVICE(objects_are_destroyed_in_any_order),
        ON_DEVICE(names_for_written_memory_are_one_buffer),
        ON_DEVICE(names_for_memory_that_is_only_read_stay_apart),
        ON_DEVICE(a_launch_notices_a_new_alias),
        ON_DEVICE(only_written_buffers_must_not_overlap_in_part),
        ON_DEVICE(threads_share_a_kernel_and_a_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void)
{
    return run_on_each_device(run_group) != 0;
}
