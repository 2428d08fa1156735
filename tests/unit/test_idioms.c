/* What the passes that read a user's idioms leave behind: swap loops, waits and float bits. The
 * numbers are checked end to end, in test_atomics.py and test_float_bits.py. */
#include "printed.h"

#include "ad/prepare.h"
#include "opt/opt.h"

/* $x is the source and $y the sink. `body` sees its own place in them as %at. */
static kg_function *parse_body(const workshop *w, const char *body)
{
    kg_function *function = parse(
        w, kg_format(w->arena,
                     "block 32 1 1\nbuffer $x global float32\nbuffer $y global float32\n"
                     "buffer $flag global int32\nbuffer $s shared uint8 dynamic size 512\n"
                     "scalar $v float32\nscalar $n int32\nfunction \"f\" {\n"
                     "%%t = zext i64 thread_index:x\n%%at = mul.no_wrap i64 %%t, i64:4\n%s}\n",
                     body));
    kg_clean_up(function);
    return function;
}

static int count_op(const kg_function *function, kg_op op)
{
    kg_validate(function, "the test");
    int count = 0;
    KG_WALK (inst, function->body)
        count += inst->op == op;
    return count;
}

/* ---- Swap loops ---- */

static const char until_swapped[] = "%go = ne bool %got, %seen\n";

/* `update` makes %new from %old, and `test` makes %go from %got and %seen. */
static kg_function *recognise(const workshop *w, const char *update, const char *test)
{
    kg_function *function = parse_body(
        w, kg_format(w->arena,
                     "%%first = load.volatile i32 $y, i64:8\n"
                     "%%trips, %%last = loop true, %%first, i64:-1 with %%trip, %%seen {\n"
                     "%%old = bitcast f32 %%seen\n%s%%bits = bitcast i32 %%new\n"
                     "%%got = compare_swap i32 $y, i64:8, %%seen, %%bits\n%syield %%go, %%got\n}\n",
                     update, test));
    kg_recognise_swap_loops(function);
    return function;
}

WORKSHOP_TEST(test_swap_loops_become_one_atomic)
{
    static const char *const cases[][2] = {
        {"%new = fadd f32 %old, $v\n", "atomic.add f32 $y, i64:8, $v"},
        {"%new = fsub f32 %old, $v\n", "fneg f32 $v"},
        {"%new = fmul f32 %old, f32:0.5\n", "atomic.mul f32 $y, i64:8, f32:0.5"},
        {"%new = fmax f32 $v, %old\n", "atomic.fmax"},
        {"%new = fmax f32 %old, f32:0\n", "atomic.fmax"},
        {"%c = flt bool $v, %old\n%new = select f32 %c, $v, %old\n", "atomic.fmin"},
        {"%c = flt bool $v, %old\n%new = select f32 %c, %old, $v\n", "atomic.smax f32"},
        {"%w = load f32 $x, %at\n%p = fmul f32 %w, $v\n%new = fadd f32 %p, %old\n", "atomic.add"},
    };
    for (size_t i = 0; i < KG_LENGTH(cases); i++) {
        kg_function *function = recognise(w, cases[i][0], until_swapped);
        kg_text text = {.arena = w->arena};
        kg_print_function(&text, function);
        assert_holds(text.data, cases[i][1]);
        assert_null(strstr(text.data, "volatile"));
        assert_int_equal(count_op(function, KG_OP_LOOP), 0);
    }
}

WORKSHOP_TEST(test_other_loops_stay)
{
    static const char add[] = "%new = fadd f32 %old, $v\n";
    static const char *const cases[][2] = {
        {"%new = fsub f32 $v, %old\n", until_swapped},
        {"%new = fadd f32 %old, %old\n", until_swapped},
        {"%sum = fadd f32 %old, $v\n%new = fmin f32 %sum, f32:1e30\n", until_swapped},
        {"%sum = fadd f32 %old, $v\n%new = fmax f32 %sum, f32:0\n", until_swapped},
        {"%size = fabs f32 %old\n%new = fmax f32 %size, $v\n", until_swapped},
        {"%c = feq bool %old, f32:777\n%sum = fadd f32 %old, $v\n%new = select f32 %c, $v, %sum\n",
         until_swapped},
        {add, "%go = eq bool %got, %seen\n"},
        {add, "%go = slt bool %got, %seen\n"},
        {add,
         "%no = ne bool %got, %seen\n%few = ult bool %trip, i64:99\n%go = and bool %no, %few\n"},
        {add, "store $flag, %at, %got\n%go = ne bool %got, %seen\n"},
    };
    for (size_t i = 0; i < KG_LENGTH(cases); i++)
        assert_int_equal(count_op(recognise(w, cases[i][0], cases[i][1]), KG_OP_COMPARE_SWAP), 1);
}

/* ---- Waits ---- */

/* `read` makes %got, and may use %seen from the trip before. */
static bool waits(const workshop *w, const char *read, const char *after, bool with_locks)
{
    const char *body =
        kg_format(w->arena,
                  "%%trips, %%last = loop true, i32:0, i64:-1 with %%trip, %%seen {\n%s"
                  "%%go = ne bool %%got, $n\nyield %%go, %%got\n}\n%s",
                  read, after);
    return kg_find_wait(parse_body(w, body), with_locks);
}

WORKSHOP_TEST(test_waits_are_told_from_work)
{
    const char *lock = "%got = compare_swap i32 $flag, i64:0, i32:0, i32:1\n";
    const char *unlock = "store $flag, i64:0, i32:0\n";
    assert_true(waits(w, "%got = load.volatile i32 $flag, %at\n", "", false));
    assert_true(waits(w, "%got = atomic.add i32 $flag, i64:0, i32:0\n", "", false));
    assert_true(waits(w, lock, "", false));
    assert_true(waits(w, lock, unlock, true));
    assert_false(waits(w, lock, unlock, false));
    const char *search = "%got = atomic.add i32 $flag, i64:0, i32:0\n%found = eq bool %trip, %t\n"
                         "if %found {\nstore $flag, i64:0, $n\n}\n";
    assert_false(waits(w, search, "", true));
    assert_false(waits(w, "%got = atomic.add i32 $flag, i64:0, i32:1\n", "", true));
    assert_false(waits(w, "%got = compare_swap i32 $flag, i64:0, %seen, $n\n", "", true));
    assert_false(waits(w,
                       "%slot = mul i64 %trip, i64:4\n"
                       "%got = compare_swap i32 $flag, %slot, i32:0, $n\n",
                       "", true));
}

/* ---- Float bits ---- */

static void follow(void *function)
{
    kg_follow_float_bits(function, (bool[4]){[0] = true}, (bool[2]){0}, (bool[4]){[1] = true});
    kg_clean_up(function);
}

/* `route` makes %out from %in, the bits of an element of the source. */
static kg_function *parse_route(const workshop *w, const char *route)
{
    return parse_body(
        w, kg_format(w->arena, "%%in = load i32 $x, %%at\n%sstore $y, %%at, %%out\n", route));
}

WORKSHOP_TEST(test_moved_bits_become_floats)
{
    static const char *const routes[] = {
        "%out = shuffle_xor i32 %in, i32:1, i32:32, i32:-1\n",
        "%out = and i32 %in, i32:0x7fffffff\n",
        "store $s, %at, %in\nbarrier\n%out = load i32 $s, i64:4\n",
        "%k, %out = loop true, %in, $n with %i, %b {\n"
        "%next = shuffle_up i32 %b, i32:1, i32:32, i32:-1\nyield true, %next\n}\n",
        "%w = zext i64 %in\n%h = shl i64 %w, i64:32\n%key = or i64 %h, %t\n"
        "%m = shuffle_xor i64 %key, i32:1, i32:32, i32:-1\n%l = lshr i64 %m, i64:32\n"
        "%out = trunc i32 %l\n",
    };
    for (size_t i = 0; i < KG_LENGTH(routes); i++) {
        kg_function *function = parse_route(w, routes[i]);
        follow(function);
        assert_int_equal(count_op(function, KG_OP_BITCAST) + count_op(function, KG_OP_FAULT), 0);
        KG_WALK (inst, function->body)
            if (inst->buffer || kg_op_is_shuffle(inst->op))
                assert_int_equal(kg_access_type(inst), KG_F32);
    }
}

WORKSHOP_TEST(test_arithmetic_on_bits_is_refused)
{
    static const char *const routes[] = {
        "%out = add i32 %in, i32:0x800000 @\"k.cu\":7:1\n",
        "%out = and i32 %in, i32:0xffffe000 @\"k.cu\":7:1\n",
        "%out = sint_to_float f32 %in @\"k.cu\":7:1\n",
        "%out = compare_swap i32 $flag, %at, $n, %in @\"k.cu\":7:1\n",
    };
    for (size_t i = 0; i < KG_LENGTH(routes); i++) {
        kg_error *error = NULL;
        assert_int_equal(kg_arena_guard(w->arena, follow, parse_route(w, routes[i]), &error),
                         KG_UNSUPPORTED);
        assert_holds(kg_error_message(error), "k.cu:7:1");
        kg_error_destroy(error);
    }
}

/* The floats lie at 0 to 127. */
static int count_guards(const workshop *w, const char *place_of_count)
{
    kg_function *function = parse_body(
        w,
        kg_format(w->arena,
                  "%%f = load f32 $x, %%at\nstore $s, %%at, %%f\n%s%%old = load i32 $s, %%place\n"
                  "%%new = add i32 %%old, i32:1\nstore $s, %%place, %%new\n"
                  "%%out = sint_to_float f32 %%new\nstore $y, %%at, %%out\n",
                  place_of_count));
    follow(function);
    return count_op(function, KG_OP_FAULT);
}

WORKSHOP_TEST(test_carved_memory_is_guarded_only_in_doubt)
{
    assert_int_equal(count_guards(w, "%place = add i64 %at, i64:128\n"), 0);
    assert_int_equal(count_guards(w, "%place = add i64 %at, i64:124\n"), 1);
    assert_int_equal(count_guards(w, "%place = sext i64 $n\n"), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORKSHOP(test_swap_loops_become_one_atomic),
        IN_WORKSHOP(test_other_loops_stay),
        IN_WORKSHOP(test_waits_are_told_from_work),
        IN_WORKSHOP(test_moved_bits_become_floats),
        IN_WORKSHOP(test_arithmetic_on_bits_is_refused),
        IN_WORKSHOP(test_carved_memory_is_guarded_only_in_doubt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
