/* The text form and the validator. */
#include "printed.h"

#include <math.h>

static const char every_field[] =
    "block 32 2 1\n"
    "buffer $x global float32 any_type aligned temporary parameter 0 @\"a "
    "\\22b\\22\\0a\\ff.cu\":1:2\n"
    "buffer $1_x shared unknown shadow dynamic size 64 offset 16 origin $table \"x\"\n"
    "buffer $table constant uint8 internal size 3 initial 0x00ff10\n"
    "scalar $3 float64 parameter 1 \"params.dt\" @3:4\n"
    "function \"f<1, 2>\" dynamic_bytes 80 @\"other.h\":5:6 {\n"
    "  %0 = add.no_wrap.warp_uniform i64 address:$x, buffer_size:$x \"sum\" @7:8\n"
    "  %1, %2.block_uniform \"v\" @9:1 = loop true, $3, i32:-1 @9:9 with %3 \"i\" @, %4 {\n"
    "    %5 = ult bool thread_index:y, slot\n"
    "    %6 = if %5 {\n"
    "      %7 = load.volatile f64 $1_x, %0\n"
    "      yield %7\n"
    "    } else {\n"
    "      yield f64:undef\n"
    "    }\n"
    "    %8 = fadd.exact.any_order f64 %4, %6\n"
    "    yield %5, %8\n"
    "  }\n"
    "  if false {\n"
    "    %9 = atomic.fmax f32 $x, i64:0, f32:-1.5e-07\n"
    "    fault $x, i32:1, block_index:z, i64:0, %0, %0 text \"{0} # \\5c\"\n"
    "  }\n"
    "  fence.device\n"
    "  save.3 %2\n"
    "}\n"
    "function \"second\" {\n"
    "  %0 = restore.3 f64\n"
    "}\n";

static const char *reprint(const workshop *w, const char *text)
{
    kg_text out = {.arena = w->arena};
    kg_print_module(&out, kg_parse_module(w->arena, text, strlen(text)));
    return out.data;
}

WORKSHOP_TEST(test_every_field_survives)
{
    assert_string_equal(reprint(w, every_field), every_field);
    const kg_module *module = parse(w, every_field)->module;
    assert_string_equal(module->buffers.items[0]->position.file, "a \"b\"\n\xff.cu");
    assert_ptr_equal(module->buffers.items[1]->origin, module->buffers.items[2]);
    assert_string_equal(module->scalars.items[0].name, "params.dt");
}

WORKSHOP_TEST(test_labels_become_dense_numbers)
{
    assert_string_equal(
        reprint(
            w, "# note\n\nfunction \"f\" {\n%b = add i8 i8:255, i8:0x7f # why\n%7=xor i8 %b,%b\n}"),
        "function \"f\" {\n  %0 = add i8 i8:-1, i8:127\n  %1 = xor i8 %0, %0\n}\n");
}

static uint64_t next_random(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return *state ^ *state >> 32;
}

WORKSHOP_TEST(test_constants_keep_their_bits)
{
    kg_function *function = kg_module_add_function(kg_module_create(w->arena), "f");
    kg_builder b = kg_builder_at_end(function->module, function->body);
    uint64_t state = 1;
    for (kg_type type = KG_BOOL; type < KG_TYPE_COUNT; type++) {
        const uint64_t edges[] = {0, 1, UINT64_MAX, kg_type_mask(type) / 2 + 1,
                                  kg_float_to_bits(type < KG_F16 ? KG_F32 : type, -INFINITY)};
        for (size_t i = 0; i < 500; i++) {
            uint64_t bits = i < KG_LENGTH(edges) ? edges[i] : next_random(&state);
            kg_build(&b, KG_OP_SAVE, KG_VOID, 1,
                     (kg_value *[]){kg_leaf(b.module, KG_OP_CONST, type, bits, NULL)});
        }
    }
    kg_text text = {.arena = w->arena};
    kg_print_function(&text, function);
    const kg_value *copy = parse(w, text.data)->body->first;
    KG_FOR_EACH (inst, function->body) {
        assert_int_equal(kg_arg(copy, 0)->type, kg_arg(inst, 0)->type);
        assert_int_equal(kg_arg(copy, 0)->imm, kg_arg(inst, 0)->imm);
        copy = copy->next;
    }
}

typedef struct input {
    kg_arena *arena;
    const char *text;
    size_t length;
} input;

static void parse_and_reprint(void *data)
{
    const input *in = data;
    kg_text once = {.arena = in->arena};
    kg_print_module(&once, kg_parse_module(in->arena, in->text, in->length));
    assert_string_equal(reprint(&(workshop){.arena = in->arena}, once.data), once.data);
}

/* The text is copied to the end of an allocation, where the sanitizer sees a read past it. */
static kg_status try_parsing(const char *text, size_t length, kg_error **error)
{
    char *copy = malloc(length + 1);
    memcpy(copy + 1, text, length);
    input in = {kg_arena_create(), copy + 1, length};
    kg_status status = kg_arena_guard(in.arena, parse_and_reprint, &in, error);
    kg_arena_destroy(in.arena);
    free(copy);
    return status;
}

WORKSHOP_TEST(test_faults_name_their_line)
{
    static const char *const cases[][2] = {
        {"%a = add i32 %b, %b", "nothing is called 'b'"},
        {"%a = add i32 %a, %a", "not visible"},
        {"%a = add i32 i32:1", "number of operands"},
        {"%a = add i32 i32:1, i64:1", "types do not fit"},
        {"%a = fadd f16 f16:1, f16:1", "types do not fit"},
        {"%a = zext i8 i32:1", "types do not fit"},
        {"%a = add i8 i8:256, i8:0", "too large"},
        {"%a = load f32 i64:0", "buffers"},
        {"%a = atomic.fmax i32 $x, i64:0, i32:0", "combiner"},
        {"%a = frobnicate f32", "nothing is called 'frobnicate'"},
        {"%a = if true {\nyield i32:1\n}", "yields do not match"},
        {"%a = if true {\nyield %a\n} else {\nyield %a\n}", "not visible"},
        {"%n, %a = loop true, i32:0, i32:4 with %i, %v {\nyield true, f32:0\n}",
         "changes its type"},
        {"loop true, i32:4 {\n}", "as many parameters"},
        {"barrier \"open", "does not end"},
    };
    for (size_t i = 0; i < KG_LENGTH(cases); i++) {
        const char *text =
            kg_format(w->arena, "buffer $x global int32\nfunction \"f\" {\n%s\n}\n", cases[i][0]);
        kg_error *error = NULL;
        assert_int_equal(try_parsing(text, strlen(text), &error), KG_BAD_SOURCE);
        assert_holds(kg_error_message(error), "line 3 ");
        assert_holds(kg_error_message(error), cases[i][1]);
        kg_error_destroy(error);
    }
}

static void assert_survives(const char *text, size_t length)
{
    kg_status status = try_parsing(text, length, NULL);
    assert_true(status == KG_OK || status == KG_BAD_SOURCE);
}

WORKSHOP_TEST(test_damaged_text_is_parsed_or_refused)
{
    size_t length = strlen(every_field);
    for (size_t cut = 0; cut < length; cut++)
        assert_survives(every_field, cut);
    uint64_t state = 2;
    for (int round = 0; round < 3000; round++) {
        char *text = kg_copy_string(w->arena, every_field, length);
        for (int change = 0; change <= round % 2; change++) {
            uint64_t byte = next_random(&state);
            text[next_random(&state) % length] = round % 5 ? text[byte % length] : (char)byte;
        }
        assert_survives(text, length);
    }
}

WORKSHOP_TEST(test_endless_nesting_is_refused)
{
    kg_text text = {.arena = w->arena};
    kg_text_print(&text, "function \"f\" {\n");
    for (int i = 0; i < 200000; i++)
        kg_text_print(&text, i < 100000 ? "if true {\n" : "}\n");
    kg_text_print(&text, "}\n");
    assert_int_equal(try_parsing(text.data, text.length, NULL), KG_BAD_SOURCE);
}

static void validate(void *function)
{
    kg_validate(function, "some pass");
}

static void assert_invalid(const workshop *w, kg_function *function, const char *words)
{
    kg_error *error = NULL;
    assert_int_equal(kg_arena_guard(w->arena, validate, function, &error), KG_INTERNAL_ERROR);
    assert_holds(kg_error_message(error), "some pass");
    assert_holds(kg_error_message(error), words);
    kg_error_destroy(error);
}

WORKSHOP_TEST(test_validator_sees_what_a_pass_broke)
{
    const char *text = "function \"f\" {\n%a = fneg f32 f32:1\n%b = fneg f32 %a\n}\n";
    kg_function *function = parse(w, text);
    kg_replace(function->body->first, kg_zero(function->module, KG_F32));
    assert_invalid(w, function, "awaits replacement in `%1 = fneg f32 %0`");

    function = parse(w, text);
    kg_remove(function->body->first);
    assert_invalid(w, function, "not visible");

    function = parse(w, text);
    function->body->last->previous = NULL;
    assert_invalid(w, function, "links");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORKSHOP(test_every_field_survives),
        IN_WORKSHOP(test_labels_become_dense_numbers),
        IN_WORKSHOP(test_constants_keep_their_bits),
        IN_WORKSHOP(test_faults_name_their_line),
        IN_WORKSHOP(test_damaged_text_is_parsed_or_refused),
        IN_WORKSHOP(test_endless_nesting_is_refused),
        IN_WORKSHOP(test_validator_sees_what_a_pass_broke),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
