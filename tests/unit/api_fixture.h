/* What the tests of the public API share: a device, arrays on it, and checks of a status.
 *
 * All data are small multiples of 1/2, so every result is exact in whatever order it is summed.
 * Leaks are found by running these tests under ASan.
 */
#ifndef KG_TESTS_API_FIXTURE_H
#define KG_TESTS_API_FIXTURE_H

#include "kerngrad.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define KERNELS KG_SOURCE_DIR "/tests/unit/api_kernels.cu"

enum { COUNT = 256, BLOCK = 64, MOST_ARRAYS = 64 };

/* Arrays are known by a number, which decides their first contents. */
enum { X, W, SEED, DIRECTION, UNSET };

static const char *device_kind;
static kg_device *device;
static kg_error *error;
static void *arrays[MOST_ARRAYS];
static size_t array_count;

/* ---- Statuses ---- */

/* `call` takes &error. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != KG_OK)                                                                       \
            fail_msg("%s", kg_error_message(error));                                               \
    } while (0)

/* The first line of the message, apart from the file's name, must hold `word`. */
#define assert_refused(expected, word, call)                                                       \
    do {                                                                                           \
        error = NULL;                                                                              \
        assert_int_equal(call, expected);                                                          \
        assert_int_equal(kg_error_status(error), expected);                                        \
        if (!says(word))                                                                           \
            fail_msg("no \"%s\" in: %s", word, kg_error_message(error));                           \
        kg_error_destroy(error);                                                                   \
    } while (0)

#define assert_bad_argument(word, call) assert_refused(KG_BAD_ARGUMENT, word, call)

static inline bool says(const char *word)
{
    const char *message = kg_error_message(error), *cause = strstr(message, "error: ");
    const char *found = cause ? strstr(cause, word) : NULL;
    return found && found < message + strcspn(message, "\n");
}

/* ---- Arrays of COUNT floats, freed after each test ---- */

static inline float element(int array, int i)
{
    return (float)((i * (2 * array + 3) + i / 7 + array) % 11 - 5) / 2;
}

static inline float *new_array(int array)
{
    float host[COUNT];
    for (int i = 0; i < COUNT; i++)
        host[i] = element(array, i);
    assert_true(array_count < MOST_ARRAYS);
    void **memory = &arrays[array_count++];
    assert_ok(kg_device_allocate(device, sizeof host, NULL, memory, &error));
    assert_ok(kg_device_write(device, *memory, host, sizeof host, NULL, &error));
    return *memory;
}

/* `expected` is an expression in the index `i`. */
#define assert_array(memory, expected)                                                             \
    do {                                                                                           \
        float found[COUNT];                                                                        \
        assert_ok(kg_device_read(device, found, memory, sizeof found, NULL, &error));              \
        for (int i = 0; i < COUNT; i++)                                                            \
            if (found[i] != (expected))                                                            \
                fail_msg("element %d is %g, not %g", i, found[i], (double)(expected));             \
    } while (0)

/* ---- Launches ---- */

static inline kg_kernel *load(const char *name)
{
    kg_kernel *kernel = NULL;
    assert_ok(kg_kernel_load(KERNELS, name, NULL, &kernel, &error));
    return kernel;
}

/* With a float of shared memory for each thread. */
static inline kg_status set_shape(kg_launch *launch, uint32_t blocks, uint32_t threads)
{
    const uint32_t grid[3] = {blocks, 1, 1}, block[3] = {threads, 1, 1};
    return kg_launch_set_shape(launch, grid, block, threads * sizeof(float), &error);
}

static inline void bind_array(kg_launch *launch, const char *name, float *array)
{
    assert_ok(kg_launch_set_buffer(launch, name, array, KG_DTYPE_FLOAT32, COUNT, &error));
}

/* A launch of COUNT threads, with no arguments yet. */
static inline kg_launch *new_launch(const char *name)
{
    kg_kernel *kernel = load(name);
    kg_launch *launch = NULL;
    assert_ok(kg_launch_create(kernel, device, &launch, &error));
    kg_kernel_destroy(kernel);
    assert_ok(set_shape(launch, COUNT / BLOCK, BLOCK));
    return launch;
}

static inline kg_launch *new_multiply(float *left, float *right, float *product)
{
    kg_launch *launch = new_launch("multiply");
    bind_array(launch, "left", left);
    bind_array(launch, "right", right);
    bind_array(launch, "product", product);
    assert_ok(kg_launch_set_int(launch, "n", COUNT, &error));
    return launch;
}

/* ---- Running a group on each device ---- */

static inline int free_arrays(void **state)
{
    (void)state;
    while (array_count)
        kg_device_free(device, arrays[--array_count], NULL);
    return 0;
}

/* Defines a test, which has no use for cmocka's state. */
#define TEST(name) static void name(void **state __attribute__((unused)))
#define ON_DEVICE(test) cmocka_unit_test_teardown(test, free_arrays)

/* Returns the number of failures. Only `cpu` must be present. KERNGRAD_TEST_DEVICES chooses the
 * devices, as it does for pytest. */
static inline int run_on_each_device(int (*run_group)(void))
{
    const char *named = getenv("KERNGRAD_TEST_DEVICES");
    int failures = 0;
    for (size_t i = 0; (device_kind = kg_device_kind(i)); i++) {
        if (!strstr(named && *named ? named : "cpu cuda", device_kind))
            continue;
        kg_status status = kg_device_open(device_kind, &device, &error);
        if (status == KG_OK) {
            print_message("[  DEVICE  ] %s\n", device_kind);
            failures += run_group();
            kg_device_destroy(device);
            continue;
        }
        bool may_skip = status == KG_UNAVAILABLE && strcmp(device_kind, "cpu") != 0;
        print_message("[  %s ] %s: %s\n", may_skip ? "SKIPPED" : "FAILED ", device_kind,
                      kg_error_message(error));
        kg_error_destroy(error);
        failures += !may_skip;
    }
    return failures;
}

#endif
