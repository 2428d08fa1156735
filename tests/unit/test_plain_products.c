/* Where products become plain, and what is tested. The numbers are in test_plain_products.py. */
#include "printed.h"

#include "opt/opt.h"

/* `body` sees loaded floats %a and %b, and its own place in $x and $y as %at. */
static const char *rewrite(const workshop *w, bool (*pass)(kg_function *), const char *body)
{
    kg_function *function =
        parse(w, kg_format(w->arena,
                           "block 32 1 1\nbuffer $x global float32\nbuffer $y global float32\n"
                           "scalar $n int32\nfunction \"f\" {\n"
                           "%%t = zext i64 thread_index:x\n%%at = mul.no_wrap i64 %%t, i64:4\n"
                           "%%a = load f32 $x, %%at\n%%b = load f32 $y, %%at\n%s}\n",
                           body));
    pass(function);
    kg_validate(function, "the test");
    kg_text text = {.arena = w->arena};
    kg_print_function(&text, function);
    return text.data;
}

static int count(const char *text, const char *word)
{
    int found = 0;
    for (; (text = strstr(text, word)); text++)
        found++;
    return found;
}

static void assert_order(const char *text, const char *first, const char *second)
{
    assert_holds(text, first);
    assert_holds(strstr(text, first), second);
}

WORKSHOP_TEST(test_factors_that_need_no_test)
{
    static const struct {
        const char *factors;
        int left;
    } cases[] = {
        {"%sign, %a", 0}, {"%a, %a", 0},     {"%whole, %mask", 0},
        {"%mask, %a", 1}, {"%a, %whole", 1}, {"%huge, %whole", 1},
    };
    for (size_t i = 0; i < KG_LENGTH(cases); i++) {
        const char *body =
            kg_format(w->arena,
                      "%%c = flt bool %%a, %%b\n%%sign = select f32 %%c, f32:1, f32:-1\n"
                      "%%mask = select f32 %%c, f32:1, f32:0\n%%whole = sint_to_float f32 $n\n"
                      "%%huge = select f32 %%c, f32:1, f32:inf\n"
                      "%%p = mulz f32 %s\nstore $y, %%at, %%p\n",
                      cases[i].factors);
        const char *text = rewrite(w, kg_make_products_plain, body);
        assert_int_equal(count(text, "mulz"), cases[i].left);
        assert_int_equal(count(text, "fne "), 0);
    }
}

/* `step` makes %q from the product %p. */
static const char *rewrite_loop(const workshop *w, const char *step)
{
    return rewrite(w, kg_make_products_plain,
                   kg_format(w->arena,
                             "%%trips, %%total = loop true, f32:0, $n with %%k, %%sum {\n"
                             "%%p = mulz f32 %%a, %%b\n%s%%next = fadd f32 %%sum, %%q\n"
                             "yield true, %%next\n}\nstore $y, %%at, %%total\n",
                             step));
}

WORKSHOP_TEST(test_a_loop_that_only_adds_is_tested_once_afterwards)
{
    const char *text = rewrite_loop(w, "%q = fneg f32 %p\n");
    assert_int_equal(count(text, "loop"), 2);
    assert_int_equal(count(text, "fne "), 1);
    assert_int_equal(count(text, "ballot"), 0);
    assert_order(text, "fmul", "fne ");
    assert_order(text, "fne ", "mulz");
}

WORKSHOP_TEST(test_a_loop_with_shuffles_is_repeated_by_the_whole_warp)
{
    assert_order(rewrite_loop(w, "%q = shuffle_xor f32 %p, i32:1, i32:32, i32:-1\n"), "ballot",
                 "mulz");
}

WORKSHOP_TEST(test_a_loop_that_could_hide_a_nan_or_has_effects_is_not_repeated)
{
    static const char *const steps[] = {
        "%q = fmax f32 %p, %a\n",
        "%c = flt bool %p, %a\n%q = select f32 %c, %a, %b\n",
        "%i = float_to_sint i32 %p\n%q = sint_to_float f32 %i\n",
        "%c = flt bool %sum, %a\n%q = select f32 %c, %p, %b\n",
        "%q = warp_reduce.fmax f32 %p\n",
        "store $x, %at, %a\n%q = fneg f32 %p\n",
    };
    for (size_t i = 0; i < KG_LENGTH(steps); i++)
        assert_int_equal(count(rewrite_loop(w, steps[i]), "fmul"), 0);
}

static const char chain[] = "%p = mulz f32 %a, %b\nstore $x, %at, %p\n%q = mulz f32 %p, %b\n";

WORKSHOP_TEST(test_one_output_covers_another_unless_a_select_parts_them)
{
    const char *body = kg_format(w->arena, "%sstore $y, %%at, %%q\n", chain);
    const char *text = rewrite(w, kg_make_all_products_plain, body);
    assert_int_equal(count(text, "fne "), 1);
    assert_int_equal(count(text, "fadd "), 0);
    assert_order(text, "mulz", "store $x");
    assert_int_equal(count(rewrite(w, kg_make_products_plain, body), "fne "), 0);

    body = kg_format(w->arena,
                     "%s%%c = flt bool %%a, %%b\n%%s = select f32 %%c, %%q, %%a\n"
                     "%%r = mulz f32 %%s, %%b\nstore $y, %%at, %%r\n",
                     chain);
    /* Two outputs are tested as their sum. */
    assert_order(rewrite(w, kg_make_all_products_plain, body), "fadd ", "fne ");
}

WORKSHOP_TEST(test_a_load_waits_with_the_store_before_it)
{
    const char *body = kg_format(
        w->arena, "%s%%v = load f32 $x, i64:0\n%%r = mulz f32 %%q, %%v\nstore $y, %%at, %%r\n",
        chain);
    assert_order(rewrite(w, kg_make_all_products_plain, body), "store $x", "load f32 $x, i64:0");
}

WORKSHOP_TEST(test_an_exact_product_is_left_alone)
{
    const char *body = "%p = mulz.exact f32 %a, %b\nstore $y, %at, %p\n";
    assert_int_equal(count(rewrite(w, kg_make_all_products_plain, body), "fmul"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORKSHOP(test_factors_that_need_no_test),
        IN_WORKSHOP(test_a_loop_that_only_adds_is_tested_once_afterwards),
        IN_WORKSHOP(test_a_loop_with_shuffles_is_repeated_by_the_whole_warp),
        IN_WORKSHOP(test_a_loop_that_could_hide_a_nan_or_has_effects_is_not_repeated),
        IN_WORKSHOP(test_one_output_covers_another_unless_a_select_parts_them),
        IN_WORKSHOP(test_a_load_waits_with_the_store_before_it),
        IN_WORKSHOP(test_an_exact_product_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
