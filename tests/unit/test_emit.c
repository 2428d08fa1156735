/* The source printer: what it prints means what the IR does, and reads well. */
#include "printed.h"

#include "opt/opt.h"

#include <math.h>

enum { EXPRESSIONS = 360, THREADS = 8, TRIALS = 50, CELLS_OF_A_TYPE = 3 };

/* ---- Random expressions, against the evaluator ---- */

typedef struct generator {
    kg_builder b;
    kg_buffer *in, *out;
    uint64_t state;
} generator;

/* A row has one element of any type for each thread. */
typedef uint64_t row[THREADS];

static kg_value *build_own_place(kg_builder *b, int64_t row_index, kg_type type)
{
    kg_value *thread = kg_leaf(b->module, KG_OP_THREAD_INDEX, KG_I32, 0, NULL);
    return kg_build2_int(b, KG_OP_ADD, kg_build_offset(b, thread, kg_type_size(type)),
                         row_index * (int64_t)sizeof(row));
}

static uint64_t accessed_bits(const kg_value *access, const void *rows, size_t thread)
{
    uint64_t bits = 0;
    size_t size = kg_type_size(kg_access_type(access));
    memcpy(&bits, (const char *)rows + kg_arg(kg_arg(access, 0), 1)->imm + thread * size, size);
    return bits;
}

static unsigned choose(generator *g, unsigned count)
{
    g->state = g->state * 6364136223846793005u + 1442695040888963407u;
    return (unsigned)(g->state >> 33) % count;
}

static kg_type type_between(generator *g, kg_type first, kg_type last)
{
    return first + choose(g, last - first + 1);
}

static kg_op op_between(generator *g, kg_op first, kg_op last)
{
    return first + choose(g, last - first + 1);
}

static uint64_t edge_bits(generator *g, kg_type type)
{
    static const double numbers[] = {0,
                                     0.1,
                                     0.5,
                                     1,
                                     1.5,
                                     127,
                                     128,
                                     255.5,
                                     65504,
                                     65520,
                                     0x1p31,
                                     0x1p32,
                                     0x1p63,
                                     0x1p64,
                                     1e-7,
                                     3e-8,
                                     1e-40,
                                     3e38,
                                     1e300,
                                     NAN,
                                     INFINITY,
                                     1 + 0x1p-11 + 0x1p-40,
                                     1 + 0x1p-8 + 0x1p-40};
    uint64_t mask = kg_type_mask(type);
    uint64_t integers[] = {0, 1, 2, 3, 7, kg_type_bits(type), kg_type_bits(type) - 1, mask >> 1};
    if (choose(g, 4) == 0)
        return (g->state ^ g->state >> 29) & mask;
    if (kg_type_is_float(type)) {
        double number = numbers[choose(g, KG_LENGTH(numbers))];
        return kg_float_to_bits(type, choose(g, 2) ? number : -number);
    }
    uint64_t bits = integers[choose(g, KG_LENGTH(integers))];
    return (choose(g, 2) ? bits : ~bits) & mask;
}

static kg_value *random_value(generator *g, kg_type type, int depth);

static kg_value *random_op(generator *g, kg_op op, kg_type type, kg_type operand_type, int depth)
{
    kg_value *args[3];
    for (int i = 0; i < kg_ops[op].operands; i++)
        args[i] = random_value(g, op == KG_OP_SELECT && i == 0 ? KG_BOOL : operand_type, depth - 1);
    return kg_build(&g->b, op, type, (size_t)kg_ops[op].operands, args);
}

static kg_value *random_condition(generator *g, int depth)
{
    switch (choose(g, 5)) {
    case 0: return random_op(g, op_between(g, KG_OP_AND, KG_OP_XOR), KG_BOOL, KG_BOOL, depth);
    case 1: return kg_build_not(&g->b, random_value(g, KG_BOOL, depth - 1));
    case 2: {
        kg_op op = op_between(g, KG_OP_FEQ, KG_OP_FLE);
        return random_op(g, op, KG_BOOL, type_between(g, KG_F32, KG_F64), depth);
    }
    default: {
        kg_op op = op_between(g, KG_OP_EQ, KG_OP_ULE);
        return random_op(g, op, KG_BOOL, type_between(g, KG_I8, KG_I64), depth);
    }
    }
}

static kg_value *random_conversion(generator *g, kg_type to, int depth)
{
    kg_type from = type_between(g, KG_BOOL, KG_F64);
    unsigned other = choose(g, 2);
    bool from_float = kg_type_is_float(from);
    bool to_float = kg_type_is_float(to);
    if (from == to || (from_float && to == KG_BOOL))
        return random_op(g, KG_OP_SELECT, to, to, depth);
    kg_op op = from_float && to_float ? KG_OP_FCONVERT
               : from_float           ? KG_OP_FLOAT_TO_SINT + other
               : to_float             ? KG_OP_SINT_TO_FLOAT + other
               : from < to            ? KG_OP_SEXT + other
                                      : KG_OP_TRUNC;
    if (from_float != to_float && kg_type_bits(from) == kg_type_bits(to) && choose(g, 2))
        op = KG_OP_BITCAST;
    return random_op(g, op, to, from, depth);
}

static kg_value *random_value(generator *g, kg_type type, int depth)
{
    kg_module *module = g->b.module;
    if (depth <= 0 && type != KG_BOOL && choose(g, 4) == 0)
        return kg_leaf(module, KG_OP_CONST, type, edge_bits(g, type), NULL);
    if (depth <= 0 && type != KG_BOOL) {
        int64_t cell = type * CELLS_OF_A_TYPE + choose(g, CELLS_OF_A_TYPE);
        return kg_build_load(&g->b, type, g->in, build_own_place(&g->b, cell, type));
    }
    if (depth > 0 && (choose(g, 3) == 0 || type == KG_F16 || type == KG_BF16))
        return random_conversion(g, type, depth);
    if (type == KG_BOOL)
        return depth > 0 ? random_condition(g, depth) : random_op(g, KG_OP_SLT, type, KG_I8, 0);
    kg_op last = type < KG_I32 ? KG_OP_UMAX : KG_OP_REVERSE_BITS;
    kg_op op = kg_type_is_float(type) ? op_between(g, KG_OP_FADD, KG_OP_MULZ)
                                      : op_between(g, KG_OP_ADD, last);
    return random_op(g, op, type, type, depth);
}

static kg_function *random_function(const workshop *w, generator *g, uint64_t seed)
{
    kg_function *function = parse(w, "buffer $in global unknown\nbuffer $out global unknown\n"
                                     "function \"f\" {\n}\n");
    kg_module *module = function->module;
    memcpy(module->block, (uint32_t[]){THREADS, 1, 1}, sizeof module->block);
    *g = (generator){kg_builder_at_end(module, function->body), module->buffers.items[0],
                     module->buffers.items[1], seed};
    for (int64_t i = 0; i < EXPRESSIONS; i++) {
        kg_type type = type_between(g, KG_I8, KG_F64);
        kg_value *value = random_value(g, type, 1 + (int)choose(g, 3));
        kg_build_store(&g->b, g->out, build_own_place(&g->b, i, type), value);
    }
    return function;
}

static bool is_nan(kg_type type, uint64_t bits)
{
    return kg_type_is_float(type) && isnan(kg_bits_to_float(type, bits));
}

typedef struct outcome {
    uint64_t bits;
    bool is_open; /* a division by zero, or the bits of a NaN */
} outcome;

static outcome evaluate(const kg_value *value, const void *in, size_t thread)
{
    if (kg_is_const(value))
        return (outcome){value->imm, false};
    if (value->op == KG_OP_LOAD)
        return (outcome){accessed_bits(value, in, thread), false};
    uint64_t operands[3] = {0};
    outcome result = {0};
    for (size_t i = 0; i < value->args.count; i++) {
        outcome operand = evaluate(kg_arg(value, i), in, thread);
        operands[i] = operand.bits;
        result.is_open |= operand.is_open;
    }
    kg_type type = kg_arg(value, value->args.count - 1)->type;
    result.is_open |= !kg_evaluate(value->op, value->type, type, operands, &result.bits) ||
                      (value->op == KG_OP_BITCAST && is_nan(type, operands[0]));
    return result;
}

static void assert_stored(const kg_value *store, const void *in, const void *out)
{
    kg_type type = kg_access_type(store);
    for (size_t thread = 0; thread < THREADS; thread++) {
        outcome wanted = evaluate(kg_arg(store, 1), in, thread);
        unsigned long long got = accessed_bits(store, out, thread);
        if (!wanted.is_open && got != wanted.bits &&
            !(is_nan(type, got) && is_nan(type, wanted.bits)))
            fail_msg("%s of %s: %llx, not %llx", kg_ops[kg_arg(store, 1)->op].name,
                     kg_type_name(type), got, (unsigned long long)wanted.bits);
    }
}

static void check_random_expressions(workshop *w, uint64_t seed, uint32_t lanes)
{
    generator g;
    const kg_function *original = random_function(w, &g, seed);
    kg_function *function = kg_clone_function(original, "f");
    function->lanes = lanes;
    kg_lower_threads(function);
    kg_cpu_kernel *kernel = compile_for_cpu(w, function);
    for (int trial = 0; trial < TRIALS; trial++) {
        row in[KG_TYPE_COUNT * CELLS_OF_A_TYPE] = {0}, out[EXPRESSIONS];
        for (size_t i = (size_t)KG_I8 * CELLS_OF_A_TYPE * THREADS; i < KG_LENGTH(in) * THREADS;
             i++) {
            kg_type type = (kg_type)(i / THREADS / CELLS_OF_A_TYPE);
            uint64_t bits = edge_bits(&g, type);
            memcpy((char *)in[i / THREADS] + i % THREADS * kg_type_size(type), &bits,
                   kg_type_size(type));
        }
        run_block(kernel, function, (uint64_t[]){(uintptr_t)in, (uintptr_t)out});
        KG_FOR_EACH (inst, original->body)
            if (inst->op == KG_OP_STORE)
                assert_stored(inst, in, out);
    }
}

WORKSHOP_TEST(test_random_expressions_agree_with_the_evaluator)
{
    for (uint64_t seed = 1; seed <= 3; seed++)
        check_random_expressions(w, seed, 1);
}

WORKSHOP_TEST(test_random_expressions_in_vectors)
{
    check_random_expressions(w, 4, 4);
    check_random_expressions(w, 5, 8);
}

WORKSHOP_TEST(test_nvrtc_compiles_random_expressions)
{
    generator g;
    compile_for_cuda(w, random_function(w, &g, 1));
}

/* ---- Atomics ---- */

static bool combines(kg_combiner combiner, kg_type type)
{
    if (combiner == KG_COMBINE_FMIN || combiner == KG_COMBINE_FMAX)
        return kg_type_is_float(type);
    return combiner <= KG_COMBINE_UMAX || !kg_type_is_float(type);
}

/* For each combiner and type, four cells: what the atomic gives and leaves, and what it should. */
static kg_function *all_atomics(const workshop *w, kg_space space, size_t *cases)
{
    kg_function *function = parse(w, "block 1 1 1\nbuffer $out global unknown\n"
                                     "buffer $cell global unknown size 8\nfunction \"f\" {\n}\n");
    kg_module *module = function->module;
    kg_buffer *out = module->buffers.items[0];
    kg_buffer *cell = module->buffers.items[1];
    cell->space = space;
    kg_builder b = kg_builder_at_end(module, function->body);
    kg_value *zero = kg_zero(module, KG_I64);
    int64_t count = 0;
    for (kg_combiner combiner = 0; combiner < KG_COMBINER_COUNT; combiner++)
        for (kg_type type = KG_I8; type <= KG_F64; type++) {
            if (!combines(combiner, type))
                continue;
            bool is_float = kg_type_is_float(type);
            kg_value *x = is_float ? kg_float(module, type, -2.5) : kg_int(module, type, -100);
            kg_value *y = is_float ? kg_float(module, type, 0.75) : kg_int(module, type, 45);
            kg_build_store(&b, cell, zero, x);
            kg_value *old = kg_build_atomic(&b, combiner, cell, zero, y);
            kg_value *results[] = {old, kg_build_load(&b, type, cell, zero), x, NULL};
            results[3] = kg_build_combine(&b, combiner, x, y);
            for (size_t i = 0; i < KG_LENGTH(results); i++)
                kg_build_store(&b, out, kg_int(module, KG_I64, 8 * count++), results[i]);
        }
    *cases = (size_t)count / 4;
    return function;
}

WORKSHOP_TEST(test_every_atomic_on_every_type)
{
    const kg_space spaces[] = {KG_GLOBAL, KG_SHARED};
    for (size_t i = 0; i < KG_LENGTH(spaces); i++) {
        size_t cases = 0;
        kg_function *function = all_atomics(w, spaces[i], &cases);
        uint64_t out[KG_COMBINER_COUNT * KG_TYPE_COUNT][4] = {0};
        uint64_t cell = 0;
        run_block(compile_for_cpu(w, function), function,
                  (uint64_t[]){(uintptr_t)out, (uintptr_t)&cell});
        for (size_t k = 0; k < cases; k++) {
            assert_int_not_equal(out[k][0], 0);
            assert_memory_equal(&out[k][0], &out[k][2], 2 * sizeof(uint64_t));
        }
    }
}

WORKSHOP_TEST(test_nvrtc_compiles_every_atomic)
{
    size_t cases = 0;
    compile_for_cuda(w, all_atomics(w, KG_GLOBAL, &cases));
    compile_for_cuda(w, all_atomics(w, KG_SHARED, &cases));
}

/* ---- Statements ---- */

WORKSHOP_TEST(test_loop_variables_change_at_once)
{
    kg_function *function =
        parse(w, "block 1 1 1\nbuffer $out global int32\nfunction \"f\" {\n"
                 "%n, %x, %y, %z = loop true, i32:1, i32:2, i32:3, i32:9 with %i, %a, %b, %c {\n"
                 "  %sum = add i32 %a, %b\n"
                 "  %go = slt bool %a, i32:5\n"
                 "  yield %go, %c, %a, %sum\n"
                 "}\n"
                 "store $out, i64:0, %n\nstore $out, i64:4, %x\nstore $out, i64:8, %y\n"
                 "store $out, i64:12, %z\n}\n");
    int32_t out[4] = {0};
    run_block(compile_for_cpu(w, function), function, (uint64_t[]){(uintptr_t)out});
    assert_memory_equal(out, ((int32_t[]){5, 7, 6, 10}), sizeof out);
}

WORKSHOP_TEST(test_a_load_does_not_pass_a_store)
{
    kg_function *function =
        parse(w, "block 1 1 1\nbuffer $x global int32\nfunction \"f\" {\n"
                 "%a = load i32 $x, i64:0\n%twice = add i32 %a, %a\n%b = load i32 $x, i64:4\n"
                 "%less = sub i32 %b, i32:1\nstore $x, i64:4, %twice\nstore $x, i64:0, %less\n}\n");
    int32_t x[] = {10, 7};
    run_block(compile_for_cpu(w, function), function, (uint64_t[]){(uintptr_t)x});
    assert_memory_equal(x, ((int32_t[]){6, 20}), sizeof x);
}

WORKSHOP_TEST(test_tables_hold_any_bits)
{
    kg_function *function = parse(
        w, "block 1 1 1\nbuffer $out global float32\n"
           "buffer $plain constant float32 size 8 initial 0x0000803fcdcccc3d\n"
           "buffer $wild constant float32 size 8 initial 0x0000803f000080ff\nfunction \"f\" {\n"
           "%a = load f32 $plain, i64:4\n%b = load f32 $wild, i64:4\n"
           "store $out, i64:0, %a\nstore $out, i64:4, %b\n}\n");
    float out[2] = {0};
    run_block(compile_for_cpu(w, function), function, (uint64_t[]){(uintptr_t)out});
    assert_memory_equal(out, ((float[]){0.1f, -INFINITY}), sizeof out);
    compile_for_cuda(w, function);
}

WORKSHOP_TEST(test_any_name_becomes_an_identifier)
{
    static const char *const names[] = {
        "int",     "int",     "",       "9",         "a b*/",      "a_b",
        "t1",      "expf",    "NULL",   "kg_shared", "__shared__", "threadIdx",
        "block_x", "uint8_t", "\xff\n", "arguments", "f"};
    kg_function *function = parse(w, "block 1 1 1\nbuffer $out global float32\n"
                                     "function \"f\" {\n}\n");
    kg_module *module = function->module;
    kg_builder b = kg_builder_at_end(module, function->body);
    kg_value *value = kg_build_convert(&b, KG_OP_SINT_TO_FLOAT, KG_F32,
                                       kg_leaf(module, KG_OP_BLOCK_INDEX, KG_I32, 0, NULL));
    for (size_t i = 0; i < KG_LENGTH(names); i++) {
        value = kg_build2_float(&b, KG_OP_FSUB, kg_build1(&b, KG_OP_EXP, value), 1);
        value->name = names[i];
    }
    kg_build_store(&b, module->buffers.items[0], kg_zero(module, KG_I64), value);
    float out = 1;
    run_block(compile_for_cpu(w, function), function, (uint64_t[]){(uintptr_t)&out});
    assert_true(out == 0);
    compile_for_cuda(w, function);
}

WORKSHOP_TEST(test_a_kernel_reads_like_its_source)
{
    kg_function *function = parse(
        w, "block 64 1 1\nbuffer $x global float32\n"
           "buffer $y global float32\nscalar $n int32\nfunction \"sums\" {\n"
           "%count = smax i32 $n, i32:0 \"count\"\n"
           "%trips, %total = loop true, f32:0, %count with %k \"k\", %sum \"sum\" {\n"
           "  %row = mul.no_wrap i32 %k, i32:64\n%i = add.no_wrap i32 %row, thread_index:x\n"
           "  %wide = sext i64 %i\n%at = mul.no_wrap i64 %wide, i64:4\n%v = load f32 $x, %at\n"
           "  %scaled = fmul f32 %v, f32:0.1\n%next = fadd f32 %sum, %scaled \"sum\"\n"
           "  yield true, %next\n}\n"
           "%t = zext i64 thread_index:x\n%own = mul i64 %t, i64:4\nstore $y, %own, %total\n}\n");
    assert_holds(print(w, function, &cuda_target),
                 "extern \"C\" __global__ void __launch_bounds__(64) sums(\n"
                 "    const float *__restrict__ x,\n"
                 "    float *__restrict__ y,\n"
                 "    int n)\n"
                 "{\n"
                 "    int count = max(n, 0);\n"
                 "    float sum = 0.0f;\n"
                 "    for (int k = 0; k < count; k++) {\n"
                 "        sum += x[k * 64 + (int)threadIdx.x] * 0.1f;\n"
                 "    }\n"
                 "    y[threadIdx.x] = sum;\n"
                 "}\n");
}

WORKSHOP_TEST(test_a_partial_warp_names_its_lanes)
{
    kg_function *function =
        parse(w, "block 48 1 1\nbuffer $x global float16\nfunction \"f\" {\n"
                 "%v = load f16 $x, i64:0\n%w = shuffle_down f16 %v, i32:8, i32:32, i32:-1\n"
                 "warp_barrier i32:-1\nstore $x, i64:2, %w\n}\n");
    const char *text = print(w, function, &cuda_target);
    assert_holds(text, "< 32 ? -1 : 65535;");
    assert_holds(text, "__syncwarp((unsigned)lanes);");
    assert_null(strstr(text, "__restrict__"));
    compile_for_cuda(w, function);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORKSHOP(test_random_expressions_agree_with_the_evaluator),
        IN_WORKSHOP(test_random_expressions_in_vectors),
        IN_WORKSHOP(test_nvrtc_compiles_random_expressions),
        IN_WORKSHOP(test_every_atomic_on_every_type),
        IN_WORKSHOP(test_nvrtc_compiles_every_atomic),
        IN_WORKSHOP(test_loop_variables_change_at_once),
        IN_WORKSHOP(test_a_load_does_not_pass_a_store),
        IN_WORKSHOP(test_tables_hold_any_bits),
        IN_WORKSHOP(test_any_name_becomes_an_identifier),
        IN_WORKSHOP(test_a_kernel_reads_like_its_source),
        IN_WORKSHOP(test_a_partial_warp_names_its_lanes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
