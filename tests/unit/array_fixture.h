/* What the tests of arrays and tapes share: a context for each test, and short ways to make and
 * check arrays of doubles. What they make is destroyed after the test, which must then have left no
 * memory in use. */
#ifndef KG_TESTS_ARRAY_FIXTURE_H
#define KG_TESTS_ARRAY_FIXTURE_H

#include "api_fixture.h"

#include <math.h>
#include <stdlib.h>

#define TAPE_KERNELS KG_SOURCE_DIR "/tests/unit/tape_kernels.cu"

enum { MOST_OWNED = 1024, MOST_CODE = 32, MOST_ELEMENTS = 4096 };

static kg_context *context;
static kg_tape *tape;
static kg_array *owned[MOST_OWNED], *last_made;
static size_t owned_count;

/* A list, then its length. */
#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define OPERANDS(...) LIST(kg_operand, __VA_ARGS__)
#define ARRAY(name, array) {name, array, 0}
#define NUMBER(name, number) {name, NULL, number}
/* A rank, then the lengths. */
#define SHAPE(...)                                                                                 \
    sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[])                                \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }

/* ---- Arrays ---- */

/* Where to put an array that the test owns. */
static inline kg_array **new_owned(void)
{
    assert_true(owned_count < MOST_OWNED);
    owned[owned_count] = NULL;
    return &owned[owned_count++];
}

/* The array that a call gives, from all its arguments but the last two. */
#define MADE(function, ...) made(function(__VA_ARGS__, &last_made, &error))

static inline kg_array *made(kg_status status)
{
    assert_ok(status);
    return *new_owned() = last_made;
}

/* Uneven numbers between -1 and 1; `which` picks a sequence. */
static inline double uneven(int which, int i)
{
    return sin(1.3 * i + 2.1 * which + 0.4);
}

static inline kg_array *uneven_array(int which, size_t rank, const int64_t *shape)
{
    static double host[MOST_ELEMENTS];
    for (int i = 0; i < MOST_ELEMENTS; i++)
        host[i] = uneven(which, i);
    return MADE(kg_array_create, context, KG_DTYPE_FLOAT64, rank, shape, host);
}

static inline kg_array *vector(int which, int64_t count)
{
    return uneven_array(which, 1, &count);
}

static inline kg_array *zeros(int64_t count)
{
    return MADE(kg_array_create, context, KG_DTYPE_FLOAT64, 1, &count, NULL);
}

static inline kg_array *scalar(double number)
{
    return MADE(kg_array_create, context, KG_DTYPE_FLOAT64, 0, NULL, &number);
}

static inline kg_array *slice(kg_array *array, int64_t start, int64_t count, int64_t step)
{
    return MADE(kg_array_slice, array, 0, start, count, step);
}

static inline int count_of(const kg_array *array)
{
    int64_t count = 1;
    for (size_t axis = 0; axis < kg_array_layout(array)->rank; axis++)
        count *= kg_array_layout(array)->shape[axis];
    return (int)count;
}

/* They last until the next call. */
static inline const double *contents(const kg_array *array)
{
    static double host[MOST_ELEMENTS];
    assert_non_null(array);
    assert_int_equal(kg_array_layout(array)->dtype, KG_DTYPE_FLOAT64);
    assert_true(count_of(array) <= MOST_ELEMENTS);
    assert_ok(kg_array_read(array, host, &error));
    return host;
}

#define assert_near(found, wanted)                                                                 \
    do {                                                                                           \
        double found_number = (found), wanted_number = (wanted);                                   \
        if (!(fabs(found_number - wanted_number) <= 1e-11 * (1 + fabs(wanted_number))))            \
            fail_msg("%s is %.17g, not %.17g", #found, found_number, wanted_number);               \
    } while (0)

/* `wanted` is an expression in the row-major index `i`. */
#define assert_holds(array, count, wanted)                                                         \
    do {                                                                                           \
        const kg_array *checked = (array);                                                         \
        const double *elements = contents(checked);                                                \
        assert_int_equal(count_of(checked), count);                                                \
        for (int i = 0; i < (count); i++)                                                          \
            assert_near(elements[i], wanted);                                                      \
    } while (0)

/* ---- Kernels and formulas, each compiled once for a device ---- */

static struct {
    const char *text;
    kg_launch *launch;
    kg_formula *formula;
} code[MOST_CODE];

static inline size_t find_code(const char *text)
{
    size_t i = 0;
    while (code[i].text && strcmp(code[i].text, text) != 0)
        assert_true(++i < MOST_CODE);
    code[i].text = text;
    return i;
}

/* With blocks of 32 threads, each with a double of shared memory. */
static inline kg_launch *launch_of(const char *name, uint32_t blocks)
{
    kg_launch **launch = &code[find_code(name)].launch;
    if (!*launch) {
        kg_kernel *kernel = NULL;
        assert_ok(kg_kernel_load(TAPE_KERNELS, name, NULL, &kernel, &error));
        assert_ok(kg_launch_create(kernel, device, launch, &error));
        kg_kernel_destroy(kernel);
    }
    const uint32_t grid[3] = {blocks, 1, 1}, block[3] = {32, 1, 1};
    assert_ok(kg_launch_set_shape(*launch, grid, block, 32 * sizeof(double), &error));
    return *launch;
}

static inline kg_status apply(const char *name, const kg_operand *operands, size_t count)
{
    return kg_launch_apply(launch_of(name, 3), context, operands, count, &error);
}

static inline kg_status evaluate(const char *text, const kg_operand *operands, size_t count,
                                 kg_array **out, kg_error **failure)
{
    kg_formula **formula = &code[find_code(text)].formula;
    if (!*formula)
        assert_ok(kg_formula_parse(text, formula, &error));
    return kg_formula_eval(*formula, context, operands, count, out, failure);
}

#define FORMULA(text, ...) MADE(evaluate, text, OPERANDS(__VA_ARGS__))

/* ---- Tapes ---- */

static inline void record_from(kg_array *const *watched, size_t count)
{
    kg_tape_destroy(tape);
    assert_ok(kg_tape_create(context, &tape, &error));
    for (size_t i = 0; i < count; i++)
        assert_ok(kg_tape_watch(tape, watched[i], &error));
}

#define RECORD_FROM(...) record_from(LIST(kg_array *, __VA_ARGS__))

static inline void backward(kg_array *output, kg_array *seed)
{
    assert_ok(kg_tape_backward(tape, &output, &seed, 1, &error));
}

static inline kg_array *gradient(kg_array *array)
{
    return MADE(kg_tape_gradient, tape, array);
}

static inline kg_array *tangents(kg_array *array)
{
    return MADE(kg_array_tangents, array);
}

/* ---- Around each test, and each device ---- */

static inline void destroy_owned(void)
{
    kg_tape_destroy(tape);
    tape = NULL;
    while (owned_count)
        kg_array_destroy(owned[--owned_count]);
}

static inline int open_context(void **state)
{
    (void)state;
    return (int)kg_context_create(device, &context, NULL);
}

static inline int close_context(void **state)
{
    (void)state;
    destroy_owned();
    size_t left = kg_context_bytes(context, KG_MEMORY_IN_USE);
    kg_context_destroy(context);
    return left != 0;
}

static inline int forget_code(void **state)
{
    (void)state;
    for (size_t i = 0; i < MOST_CODE; i++) {
        kg_launch_destroy(code[i].launch);
        kg_formula_destroy(code[i].formula);
    }
    memset(code, 0, sizeof code);
    return 0;
}

/* These tests are not of the printed code, so it need not be optimised. */
static inline int run_quickly(int (*run_group)(void))
{
    setenv("KERNGRAD_CC", KG_SOURCE_DIR "/tests/support/quick-cc", 0);
    return run_on_each_device(run_group);
}

#define IN_CONTEXT(test) cmocka_unit_test_setup_teardown(test, open_context, close_context)

#endif
