/* The passes that fit a function to a target, checked by running the result on cpu. */
#include "printed.h"

enum { MOST_THREADS = 1024 };

static const uint32_t block_shapes[][3] = {{1, 1, 1}, {5, 1, 1},   {32, 1, 1}, {48, 1, 1},
                                           {7, 5, 3}, {16, 32, 1}, {331, 1, 1}};

/* `body` sees its thread's rank as %t, and that thread's place in $out as %own. */
static kg_function *parse_body(const workshop *w, const uint32_t *shape, const char *declarations,
                               const char *body)
{
    return parse(
        w, kg_format(
               w->arena,
               "block %u %u %u\nbuffer $out global int32\n%sfunction \"f\" {\n"
               "%%plane = mul i32 thread_index:z, i32:%u\n%%row = add i32 %%plane, thread_index:y\n"
               "%%start = mul i32 %%row, i32:%u\n%%t = add i32 %%start, thread_index:x\n"
               "%%wide = zext i64 %%t\n%%own = mul i64 %%wide, i64:4\n%s}\n",
               shape[0], shape[1], shape[2], declarations, shape[1], shape[0], body));
}

static void assert_each_thread(workshop *w, const kg_function *original,
                               int32_t (*wanted)(int thread, int threads))
{
    int threads = (int)kg_module_block_threads(original->module);
    for (uint32_t bytes = 0; bytes <= 32; bytes += 32) {
        kg_function *function = kg_clone_function(original, "f");
        kg_choose_lanes(function, &(kg_target){.vector_bytes = bytes});
        kg_lower_threads(function);
        int32_t out[MOST_THREADS] = {0};
        assert_int_equal(
            run_block(compile_for_cpu(w, function), function, (uint64_t[]){(uintptr_t)out}), 0);
        for (int t = 0; t < threads; t++)
            assert_int_equal(out[t], wanted(t, threads));
        assert_int_equal(out[threads], 0);
    }
}

static int warp_end(int thread, int threads)
{
    return (thread | 31) < threads ? (thread | 31) + 1 : threads;
}

/* ---- Collectives ---- */

static const char reductions[] =
    "%n, %total = loop true, i32:0, i32:2 with %k, %sum {\n"
    "  %v = add i32 %t, %k\n%f = sint_to_float f32 %v\n%negative = fsub f32 f32:-1, %f\n"
    "  %of_warp = warp_reduce.add i32 %v\n%top = warp_reduce.fmax f32 %negative\n"
    "  %of_block = block_reduce.add i32 %v\n%most = block_reduce.umax i32 %v\n"
    "  %again = block_reduce.add i32 %most\n%whole = float_to_sint i32 %top\n"
    "  %a = add i32 %of_warp, %of_block\n%b = add i32 %a, %again\n%c = add i32 %b, %whole\n"
    "  %next = add i32 %sum, %c\nyield true, %next\n}\nstore $out, %own, %total\n";

static int32_t reduced(int thread, int threads)
{
    int32_t total = 0;
    for (int k = 0; k < 2; k++) {
        for (int t = 0; t < threads; t++)
            total += (t + k) * (t / 32 == thread / 32 ? 2 : 1);
        total += threads * (threads - 1 + k) - 1 - (thread / 32 * 32 + k);
    }
    return total;
}

WORKSHOP_TEST(test_reductions_on_cpu)
{
    for (size_t i = 0; i < KG_LENGTH(block_shapes); i++)
        assert_each_thread(w, parse_body(w, block_shapes[i], "", reductions), reduced);
}

WORKSHOP_TEST(test_reductions_as_shuffles)
{
    for (size_t i = 0; i < KG_LENGTH(block_shapes); i++) {
        kg_function *function = parse_body(w, block_shapes[i], "", reductions);
        assert_true(kg_lower_reductions(function));
        KG_WALK (inst, function->body)
            assert_true(inst->op != KG_OP_WARP_REDUCE && inst->op != KG_OP_BLOCK_REDUCE);
        assert_each_thread(w, function, reduced);
    }
}

/* A sum, a count that need not wait for it, and a barrier beside them. */
static const char neighbours[] =
    "%n, %total = loop true, i32:0, i32:3 with %k, %sum {\n"
    "  %v = add i32 %t, %k\n%all = block_reduce.add i32 %v\n%more = add i32 %sum, %all\n"
    "  %odd = trunc bool %t\n%vote = select f32 %odd, f32:1, f32:0\n"
    "  %votes = block_reduce.add f32 %vote\nbarrier\n%near = warp_reduce.add f32 %vote\n"
    "  %both = fadd f32 %votes, %near\n%whole = float_to_sint i32 %both\n"
    "  %next = add i32 %more, %whole\nyield true, %next\n}\nstore $out, %own, %total\n";

static int32_t counted(int thread, int threads)
{
    return 3 * (threads * (threads + 1) / 2 + threads / 2 +
                (warp_end(thread, threads) - thread / 32 * 32) / 2);
}

WORKSHOP_TEST(test_reductions_share_one_barrier)
{
    for (size_t i = 0; i < KG_LENGTH(block_shapes); i++) {
        kg_function *function = parse_body(w, block_shapes[i], "", neighbours);
        kg_lower_reductions(function);
        int barriers = 0;
        KG_WALK (inst, function->body)
            barriers += kg_class(inst) == KG_CLASS_BLOCK;
        assert_int_equal(barriers, 1);
        assert_each_thread(w, function, counted);
    }
}

static int32_t voted(int thread, int threads)
{
    uint32_t odd_lanes = 0;
    for (int t = thread / 32 * 32; t < warp_end(thread, threads); t++)
        odd_lanes |= (uint32_t)(t & 1) << t % 32;
    return (int32_t)(odd_lanes ^ (uint32_t)threads / 2);
}

WORKSHOP_TEST(test_votes)
{
    const char *body = "%odd = trunc bool %t\n%lanes = ballot i32 %odd, i32:-1\n"
                       "%count = barrier_count i32 %odd\n%both = xor i32 %lanes, %count\n"
                       "store $out, %own, %both\n";
    for (size_t i = 1; i < KG_LENGTH(block_shapes); i += 3)
        assert_each_thread(w, parse_body(w, block_shapes[i], "", body), voted);
}

static int32_t shifted_thrice(int thread, int threads)
{
    int last = thread | 31;
    int source = thread + 3 < last ? thread + 3 : last;
    return source < threads ? source + 1 : 0;
}

WORKSHOP_TEST(test_a_shuffled_loop_variable_and_absent_lanes)
{
    const char *body =
        "%first = add i32 %t, i32:1\n"
        "%n, %last = loop true, %first, i32:3 with %k, %v {\n"
        "  %next = shuffle_down i32 %v, i32:1, i32:32, i32:-1\nyield true, %next\n}\n"
        "store $out, %own, %last\n";
    for (size_t i = 1; i < KG_LENGTH(block_shapes); i += 2)
        assert_each_thread(w, parse_body(w, block_shapes[i], "", body), shifted_thrice);
}

/* ---- Memory ---- */

static int32_t mirrored(int thread, int threads)
{
    return 1000 * thread + (threads - 1 - thread) + 7;
}

WORKSHOP_TEST(test_private_and_shared_memory_across_a_barrier)
{
    const char *declarations = "buffer $s shared int32 size 424\nbuffer $p private int32 size 8\n";
    const char *body =
        "%big = mul i32 %t, i32:1000\nstore $p, i64:4, %big\nstore $s, %own, %t\nbarrier\n"
        "store $s, i64:420, i32:7\n%seven = load i32 $s, i64:420\n"
        "%other = sub i64 i64:416, %own\n%theirs = load i32 $s, %other\n"
        "%mine = load i32 $p, i64:4\n%a = add i32 %mine, %theirs\n%b = add i32 %a, %seven\n"
        "store $out, %own, %b\n";
    assert_each_thread(w, parse_body(w, (uint32_t[]){7, 5, 3}, declarations, body), mirrored);
}

WORKSHOP_TEST(test_only_what_passes_the_static_limit_is_dynamic)
{
    kg_function *function =
        parse_body(w, (uint32_t[]){32, 1, 1},
                   "buffer $a shared int32 size 40000\nbuffer $b shared int32 size 40004\n",
                   "store $a, %own, %t\nstore $b, %own, %t\nbarrier\n%v = load i32 $b, i64:8\n"
                   "store $out, %own, %v\n");
    assert_true(kg_lower_shared_layout(function, &cuda_target));
    assert_int_equal(function->dynamic_bytes, 40016);
    assert_int_equal(function->module->buffers.items[2]->offset, -1);
    assert_holds(print(w, function, &cuda_target), "__shared__ __align__(16) int a[10000];");
    compile_for_cuda(w, function);
}

/* ---- Bounds ---- */

static const char *checks_of(const workshop *w, const char *body)
{
    kg_function *function =
        parse_body(w, (uint32_t[]){32, 1, 1},
                   "buffer $s shared int32 size 128\nbuffer $d shared int32 dynamic size 64\n"
                   "buffer $shadow global float32 shadow origin $out\n"
                   "buffer $copy global int32 internal origin $out\n",
                   body);
    kg_lower_bounds(function);
    kg_validate(function, "bounds");
    kg_text texts = {.arena = w->arena};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_FAULT)
            kg_text_print(&texts, "%s\n", inst->text);
    return texts.data ? texts.data : "";
}

WORKSHOP_TEST(test_which_accesses_are_checked)
{
    assert_string_equal(checks_of(w, "store $s, %own, %t\n%v = load f32 $shadow, %own\n"), "");
    assert_string_equal(checks_of(w, "%v = load i32 $copy, %own\n"),
                        "reads out[{0}], out of bounds of its {1} elements; guard the index or "
                        "pass a larger array\n");
    assert_holds(checks_of(w, "store $d, %own, %t\n"), "--shared");
    assert_holds(checks_of(w, "store $s, %wide, %t\n"), "misaligned");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORKSHOP(test_reductions_on_cpu),
        IN_WORKSHOP(test_reductions_as_shuffles),
        IN_WORKSHOP(test_reductions_share_one_barrier),
        IN_WORKSHOP(test_votes),
        IN_WORKSHOP(test_a_shuffled_loop_variable_and_absent_lanes),
        IN_WORKSHOP(test_private_and_shared_memory_across_a_barrier),
        IN_WORKSHOP(test_only_what_passes_the_static_limit_is_dynamic),
        IN_WORKSHOP(test_which_accesses_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
