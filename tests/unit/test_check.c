/* kg_launch_check through the public API. Under ASan, each way out of it must free everything. */
#include "api_fixture.h"

static const char wrong_rule[] =
    "#include <kerngrad.cuh>\n"
    "__device__ float f(float v) { return expf(v); }\n"
    "__device__ float forward(float, float y, float d) { return y * d; }\n"
    "__device__ void reverse(float, float y, float d, float &dv) { dv = y * d + d; }\n"
    "KG_FORWARD_RULE(f, forward);\n"
    "KG_REVERSE_RULE(f, reverse);\n"
    "__global__ void apply(float *x) { x[threadIdx.x] = f(x[threadIdx.x]); }\n";

static kg_launch *new_wrong_launch(uint32_t blocks)
{
    kg_kernel *kernel = NULL;
    kg_launch *launch = NULL;
    assert_ok(kg_kernel_load_text(wrong_rule, "cu", NULL, NULL, &kernel, &error));
    assert_ok(kg_launch_create(kernel, device, &launch, &error));
    kg_kernel_destroy(kernel);
    assert_ok(set_shape(launch, blocks, BLOCK));
    bind_array(launch, "x", new_array(X));
    return launch;
}

TEST(a_sound_launch_gets_a_report_and_keeps_its_buffers)
{
    float *product = new_array(UNSET);
    kg_launch *launch = new_multiply(new_array(X), new_array(W), product);
    char *report = NULL;
    assert_ok(kg_launch_check(launch, NULL, &report, &error));
    assert_non_null(strstr(report, "in its 4 blocks\njvp on"));
    assert_non_null(strstr(report, "\ngrad on"));
    kg_string_destroy(report);
    assert_array(product, element(UNSET, i));

    assert_ok(kg_launch_check(launch, &(kg_check){.wrt = (const char *[]){NULL}}, &report, &error));
    assert_null(strstr(report, "jvp"));
    kg_string_destroy(report);
    assert_bad_argument(
        "`n`",
        kg_launch_check(launch, &(kg_check){.wrt = (const char *[]){"n", NULL}}, NULL, &error));
    kg_launch_destroy(launch);
}

TEST(a_race_has_a_line_and_a_note)
{
    kg_launch *launch = new_wrong_launch(2);
    char *report = "";
    assert_int_equal(kg_launch_check(launch, NULL, NULL, NULL), KG_KERNEL_FAULT);
    assert_int_equal(kg_launch_check(launch, NULL, &report, &error), KG_KERNEL_FAULT);
    assert_null(report);
    assert_true(says("race"));
    assert_int_equal(kg_error_line(error), 7);
    assert_non_null(strstr(kg_error_message(error), "note: thread (0,0,0) of block (0,0,0)"));
    kg_error_destroy(error);
    kg_launch_destroy(launch);
}

TEST(a_wrong_reverse_rule_is_found_beside_a_right_forward_one)
{
    kg_launch *launch = new_wrong_launch(1);
    assert_refused(KG_KERNEL_FAULT, "for the gradient of x[",
                   kg_launch_check(launch, NULL, NULL, &error));
    kg_launch_destroy(launch);
}

TEST(made_up_numbers_keep_to_their_range)
{
    const kg_parameter parameter = {.name = "labels"};
    int8_t labels[COUNT];
    int counts[3] = {0};
    assert_ok(
        kg_parameter_make_up(&parameter, KG_DTYPE_INT8, COUNT, (double[]){-1, 1}, labels, &error));
    for (int i = 0; i < COUNT; i++) {
        assert_in_range(labels[i] + 1, 0, 2);
        counts[labels[i] + 1]++;
    }
    assert_true(counts[0] > COUNT / 5 && counts[1] > COUNT / 5 && counts[2] > COUNT / 5);
    assert_bad_argument("within int8", kg_parameter_make_up(&parameter, KG_DTYPE_INT8, COUNT,
                                                            (double[]){0, 128}, labels, &error));
    assert_bad_argument(
        "no type", kg_parameter_make_up(&parameter, KG_DTYPE_UNKNOWN, COUNT, NULL, labels, &error));
}

static int run_group(void)
{
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_sound_launch_gets_a_report_and_keeps_its_buffers),
        ON_DEVICE(a_race_has_a_line_and_a_note),
        ON_DEVICE(a_wrong_reverse_rule_is_found_beside_a_right_forward_one),
        ON_DEVICE(made_up_numbers_keep_to_their_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void)
{
    return run_on_each_device(run_group) != 0;
}
