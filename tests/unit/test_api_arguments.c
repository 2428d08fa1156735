/* The public API's descriptions of devices and kernels, and its answers to wrong arguments. */
#include "api_fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A value for `*out` that a failing call must replace by NULL. */
static max_align_t stale;
#define STALE ((void *)&stale)

/* ---- Devices and types ---- */

TEST(a_device_describes_itself)
{
    assert_string_equal(kg_version(), KG_VERSION);
    assert_memory_equal(kg_device_name(device), device_kind, strlen(device_kind));
    assert_true(strlen(kg_device_description(device)) > 0);
    assert_int_equal(kg_device_limit(device, KG_LIMIT_BLOCK_THREADS), 1024);
    assert_true(kg_device_limit(device, KG_LIMIT_SHARED_BYTES) >= 48 << 10);
    assert_true(kg_device_limit(device, KG_LIMIT_PROCESSORS) >= 1);
    assert_int_equal(kg_device_limit(device, (kg_limit)1000), 0);
}

TEST(an_unknown_device_is_refused)
{
    const char *names[] = {"abacus", "", "cuda:", "cuda:first", "cuda:-1"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        kg_device *opened = STALE;
        assert_bad_argument("cuda", kg_device_open(names[i], &opened, &error));
        assert_null(opened);
    }
    kg_device *opened = STALE;
    assert_refused(KG_UNAVAILABLE, "", kg_device_open("cuda:999", &opened, &error));
    assert_null(opened);
}

TEST(too_much_memory_is_refused)
{
    void *memory = STALE;
    assert_refused(KG_OUT_OF_MEMORY, "memory",
                   kg_device_allocate(device, SIZE_MAX - 7, NULL, &memory, &error));
    assert_null(memory);
}

TEST(types_have_names_and_sizes)
{
    assert_string_equal(kg_dtype_name(KG_DTYPE_UINT16), "uint16");
    assert_string_equal(kg_dtype_name(KG_DTYPE_BFLOAT16), "bfloat16");
    assert_int_equal(kg_dtype_size(KG_DTYPE_UNKNOWN), 1);
    assert_int_equal(kg_dtype_size(KG_DTYPE_FLOAT16), 2);
    assert_int_equal(kg_dtype_size(KG_DTYPE_INT64), 8);
    for (kg_dtype dtype = KG_DTYPE_UNKNOWN; dtype <= KG_DTYPE_FLOAT64; dtype++)
        assert_int_equal(kg_dtype_is_float(dtype), strstr(kg_dtype_name(dtype), "float") != NULL);
}

/* ---- Kernels ---- */

TEST(a_kernel_lists_its_parameters)
{
    const kg_parameter expected[] = {
        {.name = "byte", .dtype = KG_DTYPE_UINT8},
        {.name = "word", .dtype = KG_DTYPE_INT32},
        {.name = "wide", .dtype = KG_DTYPE_UINT64},
        {.name = "both.first", .dtype = KG_DTYPE_FLOAT32},
        {.name = "both.second", .dtype = KG_DTYPE_INT32},
        {.name = "optional", .dtype = KG_DTYPE_INT32, .is_buffer = true},
        {.name = "out", .dtype = KG_DTYPE_FLOAT64, .is_buffer = true, .is_written = true},
        {.name = "offset", .dtype = KG_DTYPE_FLOAT64, .is_buffer = true, .is_optional = true},
    };
    const size_t count = sizeof expected / sizeof *expected;
    kg_kernel *kernel = load("echo");
    assert_string_equal(kg_kernel_name(kernel), "echo");
    assert_int_equal(kg_kernel_parameter_count(kernel), count);
    assert_null(kg_kernel_parameter(kernel, count));

    const kg_parameter *found = NULL;
    for (size_t i = 0; i < count; i++) {
        assert_ok(kg_kernel_find_parameter(kernel, expected[i].name, &found, &error));
        assert_ptr_equal(found, kg_kernel_parameter(kernel, i));
        assert_int_equal(found->dtype, expected[i].dtype);
        assert_int_equal(found->is_buffer, expected[i].is_buffer);
        assert_int_equal(found->is_written, expected[i].is_written);
        assert_int_equal(found->is_optional, expected[i].is_optional);
    }
    assert_bad_argument("both.second", kg_kernel_find_parameter(kernel, "third", &found, &error));
    assert_null(found);
    kg_kernel_destroy(kernel);
}

TEST(a_kernel_that_cannot_be_found_is_refused)
{
    kg_kernel *kernel = STALE;
    assert_refused(KG_BAD_SOURCE, "multiply",
                   kg_kernel_load(KERNELS, "add", NULL, &kernel, &error));
    assert_null(kernel);
    assert_refused(KG_BAD_SOURCE, "mirror", kg_kernel_load(KERNELS, NULL, NULL, &kernel, &error));

    const char *options[] = {"-O3", NULL};
    assert_bad_argument("-O3", kg_kernel_load(KERNELS, "echo", options, &kernel, &error));

    assert_int_equal(kg_kernel_load("absent.cu", NULL, NULL, &kernel, &error), KG_BAD_SOURCE);
    assert_non_null(strstr(kg_error_message(error), "absent.cu"));
    assert_null(kg_error_file(error));
    assert_int_equal(kg_error_line(error), 0);
    kg_error_destroy(error);
}

TEST(an_error_has_a_position)
{
    const char source[] = "__global__ void broken(float *x) {\n    *x = nowhere;\n}\n";
    char path[] = "/tmp/kerngrad-XXXXXX.cu", start[64];
    int file = mkstemps(path, 3);
    assert_true(file >= 0);
    assert_int_equal(write(file, source, strlen(source)), strlen(source));
    close(file);
    kg_kernel *kernel = NULL;
    kg_status status = kg_kernel_load(path, NULL, NULL, &kernel, &error);
    unlink(path);

    assert_int_equal(status, KG_BAD_SOURCE);
    assert_string_equal(kg_error_file(error), path);
    assert_int_equal(kg_error_line(error), 2);
    assert_int_equal(kg_error_column(error), 10);
    int length = snprintf(start, sizeof start, "%s:2:10: error: ", path);
    const char *message = kg_error_message(error);
    assert_memory_equal(message, start, length);
    assert_non_null(strstr(message, "*x = nowhere;"));
    assert_int_not_equal(message[strlen(message) - 1], '\n');
    kg_error_destroy(error);
}

TEST(the_error_is_optional_and_success_leaves_it_alone)
{
    kg_launch *launch = new_launch("multiply");
    kg_error *untouched = STALE;
    assert_int_equal(kg_launch_set_int(launch, "m", 1, NULL), KG_BAD_ARGUMENT);
    assert_int_equal(kg_launch_run(launch, NULL), KG_BAD_ARGUMENT);
    assert_int_equal(kg_launch_set_int(launch, "n", 1, &untouched), KG_OK);
    assert_ptr_equal(untouched, &stale);
    kg_launch_destroy(launch);
}

/* ---- Arguments ---- */

TEST(arguments_arrive_exactly)
{
    const char *options[] = {"-DFACTOR=3", NULL};
    const double expected[] = {255, INT32_MIN, (double)UINT64_MAX, 0.1f, -15, 7};
    double got[6];
    void *out = new_array(UNSET);
    kg_kernel *kernel = NULL;
    kg_launch *launch = NULL;
    assert_ok(kg_kernel_load(KERNELS, "echo", options, &kernel, &error));
    assert_ok(kg_launch_create(kernel, device, &launch, &error));
    assert_ok(set_shape(launch, 1, 1));
    assert_ok(kg_launch_set_int(launch, "byte", 255, &error));
    assert_ok(kg_launch_set_int(launch, "word", INT32_MIN, &error));
    assert_ok(kg_launch_set_uint(launch, "wide", UINT64_MAX, &error));
    assert_ok(kg_launch_set_float(launch, "both.first", 0.1, &error));
    assert_ok(kg_launch_set_int(launch, "both.second", -5, &error));
    assert_ok(kg_launch_set_buffer(launch, "optional", NULL, KG_DTYPE_INT32, 0, &error));
    assert_ok(kg_launch_set_buffer(launch, "out", out, KG_DTYPE_FLOAT64, 6, &error));

    /* A value that is refused leaves the old one. */
    assert_bad_argument("256", kg_launch_set_int(launch, "byte", 256, &error));
    assert_ok(kg_launch_run(launch, &error));
    assert_ok(kg_device_read(device, got, out, sizeof got, NULL, &error));
    for (int i = 0; i < 6; i++)
        assert_true(got[i] == expected[i]);
    kg_launch_destroy(launch);
    kg_kernel_destroy(kernel);
}

TEST(a_scalar_must_fit)
{
    kg_launch *launch = new_launch("echo");
    assert_bad_argument("byte", kg_launch_set_int(launch, "byte", -1, &error));
    assert_bad_argument("word", kg_launch_set_int(launch, "word", INT32_MIN - 1LL, &error));
    assert_bad_argument("word", kg_launch_set_uint(launch, "word", INT32_MAX + 1ULL, &error));
    assert_bad_argument("word", kg_launch_set_uint(launch, "word", UINT64_MAX, &error));
    assert_bad_argument("wide", kg_launch_set_int(launch, "wide", -1, &error));
    assert_bad_argument("word", kg_launch_set_float(launch, "word", 1.0, &error));
    assert_bad_argument("out", kg_launch_set_int(launch, "out", 1, &error));
    assert_bad_argument("out", kg_launch_set_float(launch, "out", 1.0, &error));
    assert_bad_argument("nibble", kg_launch_set_uint(launch, "nibble", 1, &error));
    kg_launch_destroy(launch);
}

TEST(a_buffer_must_fit)
{
    const kg_dtype floats = KG_DTYPE_FLOAT32;
    char *x = (char *)new_array(X);
    kg_launch *launch = new_launch("multiply");
    assert_bad_argument("float64",
                        kg_launch_set_buffer(launch, "left", x, KG_DTYPE_FLOAT64, 1, &error));
    assert_bad_argument("int32",
                        kg_launch_set_buffer(launch, "left", x, KG_DTYPE_INT32, 1, &error));
    assert_bad_argument("left", kg_launch_set_buffer(launch, "left", x, (kg_dtype)99, 1, &error));
    assert_bad_argument("left", kg_launch_set_buffer(launch, "left", NULL, floats, 1, &error));
    assert_bad_argument("left", kg_launch_set_buffer(launch, "left", x + 1, floats, 1, &error));
    assert_bad_argument("left", kg_launch_set_buffer(launch, "left", x, floats, SIZE_MAX, &error));
    assert_bad_argument("`n`", kg_launch_set_buffer(launch, "n", x, KG_DTYPE_INT32, 1, &error));
    assert_bad_argument("middle", kg_launch_set_buffer(launch, "middle", x, floats, 1, &error));
    kg_launch_destroy(launch);
}

TEST(every_argument_and_the_shape_must_be_given)
{
    kg_kernel *kernel = load("mirror");
    kg_launch *launch = NULL;
    assert_ok(kg_launch_create(kernel, device, &launch, &error));
    bind_array(launch, "x", new_array(X));
    bind_array(launch, "w", new_array(W));
    assert_ok(kg_launch_set_float(launch, "a", 1, &error));
    assert_bad_argument("shape", kg_launch_run(launch, &error));
    kg_launch_destroy(launch);
    kg_kernel_destroy(kernel);

    const char *name = "x";
    kg_record *record = STALE;
    launch = new_launch("mirror");
    bind_array(launch, "x", new_array(X));
    assert_ok(kg_launch_set_float(launch, "a", 1, &error));
    assert_bad_argument("`w`", kg_launch_run(launch, &error));
    assert_bad_argument("`w`", kg_launch_jvp(launch, NULL, 0, &error));
    assert_bad_argument("`w`", kg_launch_record(launch, &name, 1, &name, 1, &record, &error));
    assert_null(record);
    kg_launch_destroy(launch);
}

TEST(a_shape_must_fit_the_device)
{
    const uint32_t one[3] = {1, 1, 1}, empty[3] = {32, 0, 1}, large[3] = {64, 32, 1};
    const uint32_t wrapping[3] = {65536, 65536, 1}, vast[3] = {UINT32_MAX, UINT32_MAX, UINT32_MAX};
    size_t shared = kg_device_limit(device, KG_LIMIT_SHARED_BYTES);
    kg_launch *launch = new_launch("mirror");
    assert_bad_argument("block", kg_launch_set_shape(launch, one, empty, 4, &error));
    assert_bad_argument("1024", kg_launch_set_shape(launch, one, large, 4, &error));
    assert_bad_argument("block", kg_launch_set_shape(launch, one, wrapping, 4, &error));
    assert_bad_argument("grid", kg_launch_set_shape(launch, vast, one, 4, &error));
    assert_bad_argument("shared", kg_launch_set_shape(launch, one, one, shared + 1, &error));
    assert_bad_argument("shared", kg_launch_set_shape(launch, one, one, SIZE_MAX, &error));
    assert_ok(kg_launch_set_shape(launch, one, one, shared, &error));
    kg_launch_destroy(launch);
}

TEST(an_option_must_be_known_and_well_formed)
{
    kg_launch *launch = new_launch("multiply");
    assert_bad_argument("workspace", kg_launch_set_option(launch, "speed", "11", &error));
    assert_bad_argument("lots", kg_launch_set_option(launch, "workspace", "lots", &error));
    assert_bad_argument("-1", kg_launch_set_option(launch, "workspace", "-1", &error));
    assert_bad_argument("magic", kg_launch_set_option(launch, "disable", "magic", &error));
    assert_ok(kg_launch_set_option(launch, "workspace", "1048576", &error));
    assert_ok(kg_launch_set_option(launch, "disable", "all", &error));
    kg_launch_destroy(launch);
}

TEST(a_dump_goes_to_its_file)
{
    char path[] = "/tmp/kerngrad-XXXXXX", text[4096] = "";
    int file = mkstemp(path);
    assert_true(file >= 0);
    kg_launch *launch = new_multiply(new_array(X), new_array(W), new_array(UNSET));
    assert_ok(kg_launch_set_option(launch, "dump", "specialise", &error));
    assert_ok(kg_launch_set_option(launch, "dump_file", KERNELS "/not_a_folder", &error));
    assert_refused(KG_SYSTEM_ERROR, "dump_file", kg_launch_run(launch, &error));

    assert_ok(kg_launch_set_option(launch, "dump_file", path, &error));
    assert_ok(kg_launch_run(launch, &error));
    unlink(path);
    assert_true(read(file, text, sizeof text - 1) > 0);
    close(file);
    assert_non_null(strstr(text, "after specialise"));
    assert_non_null(strstr(text, "multiply"));
    kg_launch_destroy(launch);
}

/* ---- Derivatives ---- */

TEST(a_floating_point_parameter_takes_one_tangent)
{
    float *x = new_array(X), *direction = new_array(DIRECTION), *other = new_array(UNSET);
    kg_launch *launch = new_multiply(x, new_array(W), x);
    const kg_tangent unknown = {.name = "middle"}, integer = {.name = "n", .scalar = 1};
    const kg_tangent twice[] = {{"right", direction, NULL, 0}, {"right", direction, NULL, 0}};
    const kg_tangent aliased[] = {{"left", direction, NULL, 0}, {"product", other, NULL, 0}};
    assert_bad_argument("middle", kg_launch_jvp(launch, &unknown, 1, &error));
    assert_bad_argument("`n`", kg_launch_jvp(launch, &integer, 1, &error));
    assert_bad_argument("right", kg_launch_jvp(launch, twice, 2, &error));
    assert_bad_argument("product", kg_launch_jvp(launch, aliased, 2, &error));
    assert_array(x, element(X, i));
    kg_launch_destroy(launch);
}

TEST(a_floating_point_parameter_takes_one_seed_and_gradient)
{
    const char *unknown = "middle", *integer = "n", *twice[] = {"right", "right"};
    const char *aliased[] = {"left", "product"};
    float *x = new_array(X);
    kg_launch *launch = new_multiply(x, new_array(W), x);
    kg_record *record = STALE;
    assert_bad_argument("middle", kg_launch_record(launch, &unknown, 1, twice, 1, &record, &error));
    assert_bad_argument("middle",
                        kg_launch_record(launch, aliased, 1, &unknown, 1, &record, &error));
    assert_bad_argument("`n`", kg_launch_record(launch, &integer, 1, twice, 1, &record, &error));
    assert_bad_argument("`n`", kg_launch_record(launch, aliased, 1, &integer, 1, &record, &error));
    assert_bad_argument("right", kg_launch_record(launch, aliased, 1, twice, 2, &record, &error));
    assert_null(record);
    assert_array(x, element(X, i));

    /* Two names of one buffer may repeat its seed, which counts once, but may not differ. */
    const void *seeds[] = {new_array(SEED), new_array(UNSET)};
    void *gradient = new_array(UNSET);
    assert_ok(kg_launch_record(launch, aliased, 2, twice, 1, &record, &error));
    assert_bad_argument("one buffer", kg_record_backward(record, seeds, &gradient, NULL, &error));
    seeds[1] = seeds[0];
    assert_ok(kg_record_backward(record, seeds, &gradient, NULL, &error));
    assert_array(gradient, element(X, i) * element(SEED, i));
    kg_record_destroy(record);
    kg_launch_destroy(launch);
}

TEST(a_gradient_needs_memory_of_its_own)
{
    const char *seeded = "product", *wrt[] = {"left", "right"};
    float *left = new_array(X), *product = new_array(UNSET), *seed = new_array(SEED);
    float *spare = new_array(UNSET);
    kg_launch *launch = new_multiply(left, new_array(W), product);
    kg_record *record = NULL;
    assert_ok(kg_launch_record(launch, &seeded, 1, wrt, 2, &record, &error));

    const void *seeds[] = {seed}, *no_seeds[] = {NULL};
    void *taken[] = {NULL, left, seed, seed + 1, spare, spare + COUNT - 1};
    for (size_t i = 0; i < sizeof taken / sizeof *taken; i++) {
        void *gradients[] = {spare, taken[i]};
        assert_bad_argument("`right`", kg_record_backward(record, seeds, gradients, NULL, &error));
    }
    assert_array(spare, element(UNSET, i));

    void *gradients[] = {spare, new_array(UNSET)};
    assert_bad_argument("`product`", kg_record_backward(record, no_seeds, gradients, NULL, &error));
    assert_ok(kg_record_backward(record, seeds, gradients, NULL, &error));
    assert_array(spare, element(W, i) * element(SEED, i));
    gradients[1] = product; /* which the backward pass does not read */
    assert_ok(kg_record_backward(record, seeds, gradients, NULL, &error));
    assert_array(product, element(X, i) * element(SEED, i));
    kg_record_destroy(record);
    kg_launch_destroy(launch);
}

/* ---- Faults ---- */

TEST(the_cpu_survives_an_access_out_of_bounds)
{
    if (strcmp(device_kind, "cpu") != 0)
        skip();
    const char *seeded = "product", *wrt = "left";
    float *left = new_array(X), *product = new_array(UNSET);
    kg_launch *launch = new_multiply(left, new_array(W), product);
    kg_record *record = STALE;
    assert_ok(kg_launch_set_buffer(launch, "left", left, KG_DTYPE_FLOAT32, COUNT - 1, &error));
    assert_refused(KG_KERNEL_FAULT, "left", kg_launch_run(launch, &error));
    assert_refused(KG_KERNEL_FAULT, "left",
                   kg_launch_record(launch, &seeded, 1, &wrt, 1, &record, &error));
    assert_null(record);

    bind_array(launch, "left", left);
    assert_ok(kg_launch_run(launch, &error));
    assert_array(product, element(X, i) * element(W, i));
    kg_launch_destroy(launch);
}

static int run_group(void)
{
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_device_describes_itself),
        ON_DEVICE(an_unknown_device_is_refused),
        ON_DEVICE(too_much_memory_is_refused),
        ON_DEVICE(types_have_names_and_sizes),
        ON_DEVICE(a_kernel_lists_its_parameters),
        ON_DEVICE(a_kernel_that_cannot_be_found_is_refused),
        ON_DEVICE(an_error_has_a_position),
        ON_DEVICE(the_error_is_optional_and_success_leaves_it_alone),
        ON_DEVICE(arguments_arrive_exactly),
        ON_DEVICE(a_scalar_must_fit),
        ON_DEVICE(a_buffer_must_fit),
        ON_DEVICE(every_argument_and_the_shape_must_be_given),
        ON_DEVICE(a_shape_must_fit_the_device),
        ON_DEVICE(an_option_must_be_known_and_well_formed),
        ON_DEVICE(a_dump_goes_to_its_file),
        ON_DEVICE(a_floating_point_parameter_takes_one_tangent),
        ON_DEVICE(a_floating_point_parameter_takes_one_seed_and_gradient),
        ON_DEVICE(a_gradient_needs_memory_of_its_own),
        ON_DEVICE(the_cpu_survives_an_access_out_of_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void)
{
    return run_on_each_device(run_group) != 0;
}
