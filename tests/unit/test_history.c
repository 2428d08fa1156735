/* Which launches a device names after a fault. */
#include "device/history.h"

#include <setjmp.h>

#include <cmocka.h>

#define SHAPE ", with grid 4,2,1 and block 64,1,1"

static int first_stream, second_stream;

static void add(kg_history *history, const char *title, void *stream)
{
    kg_history_add(history, title, (uint32_t[]){4, 2, 1}, (uint32_t[]){64, 1, 1}, stream);
}

static void assert_message(const kg_history *history, kg_status status, const char *expected)
{
    kg_error *error = NULL;
    assert_int_equal(kg_history_blame(history, kg_fail(&error, status, "it"), &error), status);
    assert_string_equal(kg_error_message(error), expected);
    kg_error_destroy(error);
}

static void each_suspect_is_named_once_and_the_latest_first(void **state)
{
    (void)state;
    kg_history history = {0};
    for (int i = 0; i < 10; i++)
        add(&history, i % 2 ? "b" : "a", NULL);
    assert_message(&history, KG_KERNEL_FAULT,
                   "error: it\nnote: the last launch was b" SHAPE "\nnote: before it came a" SHAPE);
    assert_message(&history, KG_OUT_OF_MEMORY, "error: it");
    assert_int_equal(kg_history_blame(&history, KG_KERNEL_FAULT, NULL), KG_KERNEL_FAULT);
}

static void a_wait_acquits_only_what_it_waited_for(void **state)
{
    (void)state;
    kg_history history = {0};
    add(&history, "elsewhere", &second_stream);
    add(&history, "before", &first_stream);
    uint64_t time = kg_history_time(&history);
    add(&history, "meanwhile", &first_stream);
    kg_history_acquit(&history, &first_stream, time);
    assert_message(&history, KG_KERNEL_FAULT,
                   "error: it\nnote: the last launch was meanwhile" SHAPE
                   "\nnote: before it came elsewhere" SHAPE);
}

static void a_long_history_says_that_it_is_cut(void **state)
{
    (void)state;
    kg_history history = {0};
    for (char title[] = "a"; *title <= 'e'; ++*title)
        add(&history, title, NULL);
    assert_message(&history, KG_KERNEL_FAULT,
                   "error: it\nnote: the last launch was e" SHAPE "\nnote: before it came d" SHAPE
                   "\nnote: before it came c" SHAPE "\nnote: before it came b" SHAPE
                   "\nnote: earlier launches were not waited for either");
    kg_history_acquit(&history, NULL, kg_history_time(&history));
    assert_message(&history, KG_KERNEL_FAULT, "error: it");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_suspect_is_named_once_and_the_latest_first),
        cmocka_unit_test(a_wait_acquits_only_what_it_waited_for),
        cmocka_unit_test(a_long_history_says_that_it_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
