/* The whole table of maths ops, including those that no kernel can name: each spelling compiles,
 * and each rule agrees with finite differences. */
#include "ad/partials.h"
#include "device/device.h"
#include "device/nvrtc.h"
#include "emit/math_helpers.h"
#include "opt/opt.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { DRIVER_VERSION = 13000, ARCHITECTURE = 90 };

static const char *const spellings[KG_OP_COUNT][2][2] = {
#define KG_MATH(id, name, operands, c_float, c_double, cuda_float, cuda_double)                    \
    [KG_OP_##id] = {{c_float, c_double}, {cuda_float, cuda_double}},
#include "ir/math_ops.def"
#undef KG_MATH
};

typedef struct fixture {
    kg_arena *arena;
    kg_path folder, source, binary, nvrtc;
    kg_backend *cpu;
    kg_binary *loaded;
} fixture;

static void assert_ok(kg_status status, kg_error *const *error)
{
    if (status != KG_OK)
        fail_msg("%s", kg_error_message(*error));
}

/* For each op, `void NAME_f32(float *p)` and NAME_f64, which leave the result in p[0]. */
static void write_source(const fixture *f, kg_dialect dialect)
{
    static const char *const operands[] = {"p[0]", "p[0], p[1]", "p[0], p[1], p[2]"};
    uint64_t printed[KG_MATH_PRINTED_WORDS] = {0};
    kg_text text = {.arena = f->arena};
    for (kg_op op = 0; op < KG_OP_COUNT; op++) {
        for (int wide = 0; wide < 2 && kg_ops[op].class == KG_CLASS_MATH; wide++) {
            const char *spelling = spellings[op][dialect][wide];
            kg_emit_math_helper(&text, dialect, spelling, printed);
            kg_text_print(&text, "%s void %s_f%d(%s *p) { p[0] = %s(%s); }\n",
                          dialect == KG_DIALECT_CUDA ? "__global__" : "", kg_ops[op].name,
                          wide ? 64 : 32, wide ? "double" : "float", spelling,
                          operands[kg_ops[op].operands - 1]);
        }
    }
    assert_int_equal(kg_file_write(f->source.text, text.data, text.length), 0);
}

static double apply(const fixture *f, kg_op op, const double *operands)
{
    void *entry = NULL;
    kg_error *error = NULL;
    const char *name = kg_format(f->arena, "%s_f64", kg_ops[op].name);
    assert_ok(kg_cpu_functions.find_entry(f->cpu, f->loaded, name, 0, &entry, &error), &error);
    double p[3] = {operands[0], operands[1], operands[2]};
    ((void (*)(double *))entry)(p);
    return p[0];
}

/* The bits of an expression whose leaves are constants. */
static uint64_t evaluate(const fixture *f, const kg_value *value)
{
    if (kg_is_const(value))
        return value->imm;
    uint64_t bits[3] = {0}, result = 0;
    double numbers[3] = {0};
    for (size_t i = 0; i < value->args.count; i++) {
        bits[i] = evaluate(f, kg_arg(value, i));
        numbers[i] = kg_bits_to_float(KG_F64, bits[i]);
    }
    if (kg_class(value) == KG_CLASS_MATH)
        return kg_float_to_bits(KG_F64, apply(f, value->op, numbers));
    kg_type operand_type = kg_arg(value, value->args.count - 1)->type;
    assert_true(kg_evaluate(value->op, value->type, operand_type, bits, &result));
    return result;
}

static double slope_by_rule(const fixture *f, kg_op op, const double *point, unsigned index)
{
    if (!kg_has_partial(op, index))
        return 0;
    kg_module *module = kg_module_create(f->arena);
    kg_builder b = kg_builder_at_end(module, kg_module_add_function(module, "rule")->body);
    kg_call call = {.op = op, .result = kg_float(module, KG_F64, apply(f, op, point))};
    for (size_t i = 0; i < KG_LENGTH(call.args); i++)
        call.args[i] = kg_float(module, KG_F64, point[i]);
    kg_value *slope = kg_apply_partial(&b, &call, index, kg_float(module, KG_F64, 1));
    return kg_bits_to_float(KG_F64, evaluate(f, slope));
}

static double slope_by_difference(const fixture *f, kg_op op, const double *point, unsigned index)
{
    const double step = 1e-6;
    double moved[3] = {point[0], point[1], point[2]};
    moved[index] = point[index] + step;
    double above = apply(f, op, moved);
    moved[index] = point[index] - step;
    return (above - apply(f, op, moved)) / (2 * step);
}

/* Returns how many partials were compared: none outside the domain. */
static int check_at(const fixture *f, kg_op op, const double *point, unsigned first_index)
{
    int compared = 0;
    for (unsigned i = first_index; i < (unsigned)kg_ops[op].operands; i++) {
        double expected = slope_by_difference(f, op, point, i);
        if (isnan(expected))
            continue;
        double actual = slope_by_rule(f, op, point, i);
        if (!(fabs(actual - expected) <= 1e-7 * fabs(expected) + 1e-8))
            fail_msg("partial %u of %s(%g, %g) is %.12g, not %.12g", i, kg_ops[op].name, point[0],
                     point[1], actual, expected);
        compared++;
    }
    return compared;
}

static void check_op(const fixture *f, kg_op op)
{
    static const double points[] = {-2.3, -0.7, 0.3, 0.8, 1.4, 23.7};
    bool takes_order = !kg_has_partial(op, 0) && kg_has_partial(op, 1);
    int compared = 0;
    for (size_t i = 0; i < KG_LENGTH(points); i++) {
        if (takes_order)
            for (int order = 0; order < 4; order++)
                compared += check_at(f, op, (double[3]){order, points[i]}, 1);
        else
            compared += check_at(f, op, (double[3]){points[i], 2.6, -1.1}, 0);
    }
    assert_true(compared >= 2);
}

static void check_rules(void *data)
{
    fixture *f = data;
    kg_error *error = NULL;
    write_source(f, KG_DIALECT_C);
    assert_ok(kg_cpu_functions.open(0, &f->cpu, &error), &error);
    assert_ok(kg_cpu_functions.compile(f->cpu, f->source.text, f->binary.text, &error), &error);
    assert_ok(kg_cpu_functions.load(f->cpu, f->binary.text, &f->loaded, &error), &error);
    for (kg_op op = 0; op < KG_OP_COUNT; op++)
        if (kg_ops[op].class == KG_CLASS_MATH)
            check_op(f, op);
    kg_cpu_functions.unload(f->cpu, f->loaded);
    kg_cpu_functions.close(f->cpu);
}

static void compile_cuda(void *data)
{
    const fixture *f = data;
    kg_error *error = NULL;
    write_source(f, KG_DIALECT_CUDA);
    assert_ok(kg_nvrtc_compile(f->nvrtc.text, ARCHITECTURE, f->source.text, f->binary.text, &error),
              &error);
}

static void test_every_rule_agrees_with_finite_differences(void **state)
{
    fixture *f = *state;
    assert_int_equal(kg_arena_guard(f->arena, check_rules, f, NULL), KG_OK);
}

static void test_nvrtc_compiles_every_spelling(void **state)
{
    fixture *f = *state;
    if (kg_nvrtc_find(DRIVER_VERSION, ARCHITECTURE, &f->nvrtc, NULL) != KG_OK)
        skip();
    assert_int_equal(kg_arena_guard(f->arena, compile_cuda, f, NULL), KG_OK);
}

static int set_up(void **state)
{
    static fixture f;
    *state = &f;
    f.arena = kg_arena_create();
    return !f.arena || kg_folder_make_temporary(NULL, &f.folder) ||
           kg_path_print(&f.source, "%s/maths.c", f.folder.text) ||
           kg_path_print(&f.binary, "%s/maths.bin", f.folder.text);
}

static int tear_down(void **state)
{
    fixture *f = *state;
    kg_folder_remove(f->folder.text);
    kg_arena_destroy(f->arena);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_rule_agrees_with_finite_differences),
        cmocka_unit_test(test_nvrtc_compiles_every_spelling),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
