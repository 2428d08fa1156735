/* Long use of the library holds on to nothing, and many threads may use it at once.
 *
 * ASan finds memory that is lost. These tests also find memory that is kept within reach, and
 * descriptors, threads and mappings. scripts/test-threads runs them under TSan.
 */
#include "api_fixture.h"

#include <assert.h>
#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>

enum { LAUNCHES = 100000, CYCLES = 1000, WARMING = 20, THREADS = 8, ROUNDS = 10 };

/* Less than the smallest allocation for each launch or cycle. */
enum { SLACK_BYTES = 8 * CYCLES, SLACK_MAPPINGS = CYCLES / 10 };

__attribute__((weak)) size_t __sanitizer_get_current_allocated_bytes(void); /* NOLINT */

typedef struct holdings {
    size_t bytes, descriptors, threads, mappings;
} holdings;

static size_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    assert(folder);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static holdings measure(void)
{
    assert_ok(kg_device_wait(device, NULL, &error));
    holdings held = {.descriptors = count_entries("/proc/self/fd"),
                     .threads = count_entries("/proc/self/task")};
    FILE *maps = fopen("/proc/self/maps", "r");
    assert(maps);
    for (int c; (c = fgetc(maps)) != EOF;)
        held.mappings += c == '\n';
    fclose(maps);
    held.bytes = __sanitizer_get_current_allocated_bytes
                     ? __sanitizer_get_current_allocated_bytes()
                     : mallinfo2().uordblks + mallinfo2().hblkhd;
    return held;
}

static void assert_no_growth(holdings before)
{
    holdings after = measure();
    assert_in_range(after.descriptors, 0, before.descriptors);
    assert_in_range(after.threads, 0, before.threads);
    assert_in_range(after.mappings, 0, before.mappings + SLACK_MAPPINGS);
    if (strcmp(device_kind, "cpu") == 0) /* a driver's heap is its own affair */
        assert_in_range(after.bytes, 0, before.bytes + SLACK_BYTES);
}

typedef struct job {
    float *left, *right, *product, *seed, *gradient;
    kg_error *failure;
    pthread_t thread;
} job;

static job new_job(void)
{
    return (job){new_array(X),    new_array(W),     new_array(UNSET),
                 new_array(SEED), new_array(UNSET), .failure = NULL};
}

static bool differentiate(job *j, kg_launch *launch)
{
    const char *seeded = "product", *wrt = "left";
    kg_record *record = NULL;
    bool is_ok = !kg_launch_record(launch, &seeded, 1, &wrt, 1, &record, &j->failure) &&
                 !kg_record_backward(record, (const void *[]){j->seed}, (void *[]){j->gradient},
                                     NULL, &j->failure);
    kg_record_destroy(record);
    return is_ok;
}

/* Loads the kernel, differentiates it, meets a refusal, and frees all. */
static bool cycle(job *j)
{
    const uint32_t grid[3] = {COUNT / BLOCK, 1, 1}, block[3] = {BLOCK, 1, 1};
    kg_kernel *kernel = NULL;
    kg_launch *launch = NULL;
    kg_error **e = &j->failure, *refusal = NULL;
    bool is_ok = !kg_kernel_load(KERNELS, "multiply", NULL, &kernel, e) &&
                 !kg_launch_create(kernel, device, &launch, e) &&
                 !kg_launch_set_shape(launch, grid, block, 0, e) &&
                 !kg_launch_set_buffer(launch, "left", j->left, KG_DTYPE_FLOAT32, COUNT, e) &&
                 !kg_launch_set_buffer(launch, "right", j->right, KG_DTYPE_FLOAT32, COUNT, e) &&
                 !kg_launch_set_buffer(launch, "product", j->product, KG_DTYPE_FLOAT32, COUNT, e) &&
                 kg_launch_run(launch, &refusal) == KG_BAD_ARGUMENT &&
                 !kg_launch_set_int(launch, "n", COUNT, e) && differentiate(j, launch) &&
                 !kg_device_wait(device, NULL, e);
    kg_error_destroy(refusal);
    kg_launch_destroy(launch);
    kg_kernel_destroy(kernel);
    return is_ok;
}

static void assert_done(const job *j)
{
    if (j->failure)
        fail_msg("%s", kg_error_message(j->failure));
    assert_array(j->gradient, element(W, i) * element(SEED, i));
}

static void *cycle_repeatedly(void *data)
{
    for (int round = 0; round < ROUNDS && cycle(data); round++)
        continue;
    return NULL;
}

/* This comes first, so that the threads may meet a cold cache and an idle device. */
TEST(threads_load_and_free_at_once)
{
    job jobs[THREADS];
    for (int t = 0; t < THREADS; t++)
        jobs[t] = new_job();
    for (job *j = jobs; j < jobs + THREADS; j++)
        assert_int_equal(pthread_create(&j->thread, NULL, cycle_repeatedly, j), 0);
    for (int t = 0; t < THREADS; t++)
        pthread_join(jobs[t].thread, NULL);
    for (int t = 0; t < THREADS; t++)
        assert_done(&jobs[t]);
}

TEST(launches_hold_on_to_nothing)
{
    job j = new_job();
    kg_launch *launch = new_multiply(j.left, j.right, j.product);
    const kg_tangent tangent = {"left", .initial = j.seed};
    holdings before = {0};
    for (int round = -WARMING; round < LAUNCHES / 4 && differentiate(&j, launch); round++) {
        assert_ok(kg_launch_run(launch, &error));
        assert_ok(kg_launch_jvp(launch, &tangent, 1, &error));
        if (round == 0)
            before = measure();
    }
    assert_done(&j);
    assert_no_growth(before);
    kg_launch_destroy(launch);
}

TEST(loading_and_freeing_hold_on_to_nothing)
{
    job j = new_job();
    holdings before = {0};
    for (int round = -WARMING; round < CYCLES && cycle(&j); round++)
        if (round == 0)
            before = measure();
    assert_done(&j);
    assert_no_growth(before);
}

static int run_group(void)
{
    const struct CMUnitTest tests[] = {
        ON_DEVICE(threads_load_and_free_at_once),
        ON_DEVICE(launches_hold_on_to_nothing),
        ON_DEVICE(loading_and_freeing_hold_on_to_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void)
{
    return run_on_each_device(run_group) != 0;
}
