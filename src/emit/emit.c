/* Prints a file: each function's parameters, its arrays, and how a launch enters it. */
#include "emit/emit.h"

#include "analysis/effects.h"
#include "analysis/range.h"
#include "emit/printer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { TABLE_ROW = 8 };

/* ---- Names and parameters ---- */

/* Whether a thread may see what another wrote. `restrict` would deny that. */
static bool threads_communicate(const kg_printer *p, const kg_function *function)
{
    KG_WALK (inst, function->body) {
        bool is_atomic = inst->op == KG_OP_ATOMIC || inst->op == KG_OP_COMPARE_SWAP;
        if ((kg_is_collective(inst) && !p->language->runs_whole_blocks) ||
            inst->op == KG_OP_FENCE || (is_atomic && kg_notes(p, inst)->uses > 0))
            return true;
    }
    return false;
}

static const char *declare_pointer(kg_printer *p, const kg_buffer *buffer, bool is_exclusive)
{
    kg_buffer_notes *notes = &p->buffers[buffer->id];
    notes->name = kg_names_claim(&p->names, buffer->name);
    bool is_restricted =
        p->language->restricted && !notes->is_volatile && (is_exclusive || !notes->is_written);
    return kg_format(p->arena, "%s%s%s *%s%s%s", notes->is_written ? "" : "const ",
                     p->language->spaces[buffer->space], kg_spell_element(p, buffer),
                     is_restricted ? p->language->restricted : "", is_restricted ? " " : "",
                     notes->name);
}

static const char *declare_number(kg_printer *p, const kg_value *input)
{
    kg_value_notes *notes = kg_notes(p, input);
    const char *wish = input->buffer ? kg_format(p->arena, "%s_bytes", input->buffer->name)
                                     : p->module->scalars.items[input->imm].name;
    notes->name = kg_names_claim(&p->names, wish);
    bool is_byte = input->type == KG_BOOL && p->dialect == KG_DIALECT_OPENCL; /* it takes no bool */
    return kg_format(p->arena, "%s %s", kg_spell_type(p, is_byte ? KG_I8 : input->type, false),
                     notes->name);
}

static const char *unpack_argument(kg_printer *p, const kg_value *input, size_t index)
{
    const char *word = kg_format(p->arena, "arguments[%zu]", index);
    if (input->op == KG_OP_ADDRESS)
        return kg_format(p->arena, "(void *)(uintptr_t)%s", word);
    kg_type bits = kg_integer_type(kg_type_size(input->type));
    word = kg_format(p->arena, "(%s)%s", kg_spell_type(p, bits, false), word);
    if (!kg_type_is_wide_float(input->type))
        return word;
    const kg_routine *cast = kg_find_routine(p->language, "bitcast", input->type, bits);
    return kg_format(p->arena, "%s(%s)", kg_use_routine(p, cast, input->type, bits), word);
}

static bool is_used(const kg_printer *p, const kg_value *input)
{
    return kg_notes(p, input)->uses > 0 ||
           (input->op == KG_OP_ADDRESS && p->buffers[input->buffer->id].is_used);
}

static kg_parameter_texts list_inputs(kg_printer *p, const kg_function *function,
                                      const kg_values *inputs)
{
    bool is_exclusive = !threads_communicate(p, function);
    kg_parameter_texts list = {0};
    for (size_t i = 0; i < inputs->count; i++) {
        const kg_value *input = inputs->items[i];
        kg_parameter_text added = {.input = input};
        added.declaration = input->op == KG_OP_ADDRESS
                                ? declare_pointer(p, input->buffer, is_exclusive)
                                : declare_number(p, input);
        if (p->language->runs_whole_blocks)
            added.argument = unpack_argument(p, input, i);
        if (p->language->runs_whole_blocks && !is_used(p, input))
            added.declaration = NULL;
        KG_PUSH(p->arena, list, added);
    }
    return list;
}

void kg_print_parameters(kg_printer *p, const kg_parameter_texts *list)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].declaration)
            kg_text_print(&p->code, "%s\n    %s", count++ ? "," : "", list->items[i].declaration);
    kg_text_print(&p->code, "%s)\n{\n", count ? "" : "void");
}

/* ---- Arrays ---- */

static uint64_t count_elements(const kg_printer *p, const kg_buffer *buffer)
{
    kg_type element = p->buffers[buffer->id].element;
    uint64_t size = element == KG_VOID ? 1 : kg_type_size(element);
    /* A narrow atomic may be done on the word around it. */
    uint64_t bytes = kg_is_portable(p->dialect) ? (buffer->size + 3) / 4 * 4 : buffer->size;
    return bytes ? (bytes + size - 1) / size : 1;
}

static uint64_t table_entry(const kg_buffer *table, uint64_t index, unsigned size)
{
    uint64_t bits = 0;
    for (unsigned i = 0; table->initial && i < size && index * size + i < table->size; i++)
        bits |= (uint64_t)table->initial[index * size + i] << 8 * i;
    return bits;
}

/* Infinities and NaNs have no literals. */
static bool has_literals(const kg_printer *p, const kg_buffer *table)
{
    kg_type type = p->buffers[table->id].element;
    for (uint64_t i = 0; kg_type_is_float(type) && i < count_elements(p, table); i++)
        if (!isfinite(kg_bits_to_float(type, table_entry(table, i, kg_type_size(type)))))
            return false;
    return true;
}

/* From the table's length to the closing brace, which stands at `margin`. */
static const char *spell_contents(kg_printer *p, const kg_buffer *table, const char *margin)
{
    kg_buffer_notes *notes = &p->buffers[table->id];
    if (!has_literals(p, table))
        notes->element = KG_VOID;
    uint64_t count = count_elements(p, table);
    kg_type type = notes->element == KG_VOID ? KG_I8 : notes->element;
    kg_text text = {.arena = p->arena};
    kg_text_print(&text, "[%" PRIu64 "] = {", count);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t bits = table_entry(table, i, kg_type_size(type));
        kg_text_print(&text, "%s %s,", i % TABLE_ROW ? "" : kg_format(p->arena, "\n%s   ", margin),
                      kg_spell_constant(p, type, bits, notes->element == KG_VOID).text);
    }
    kg_text_print(&text, "\n%s};\n", margin);
    return text.data;
}

static void print_table(kg_printer *p, const kg_buffer *table)
{
    const char *contents = spell_contents(p, table, "    ");
    kg_text_print(&p->code, "    static const %s %s %s%s", p->language->aligned_to_16,
                  kg_spell_element(p, table), p->buffers[table->id].name, contents);
}

/* Metal has tables only at file scope, where the kernels share them. */
static void define_table(kg_printer *p, const kg_buffer *table)
{
    const char *contents = spell_contents(p, table, ""), *element = kg_spell_element(p, table);
    const char *key = kg_format(p->arena, "%s%s", element, contents);
    size_t index = 0;
    while (index < p->tables.count && strcmp(p->tables.items[index], key) != 0)
        index++;
    const char *name = p->buffers[table->id].name = kg_format(p->arena, "kg_table_%zu", index);
    if (index < p->tables.count)
        return;
    KG_PUSH(p->arena, p->tables, key);
    kg_text_print(&p->definitions, "\n%s %s%s %s%s", p->language->aligned_to_16,
                  p->language->spaces[KG_CONSTANT], element, name, contents);
}

static void print_array(kg_printer *p, const kg_buffer *buffer)
{
    const char *name = p->buffers[buffer->id].name = kg_names_claim(&p->names, buffer->name);
    const char *element = kg_spell_element(p, buffer), *aligned = p->language->aligned_to_16;
    bool is_shared = buffer->space == KG_SHARED && !p->language->runs_whole_blocks;
    if (buffer->space == KG_CONSTANT)
        (kg_is_portable(p->dialect) ? define_table : print_table)(p, buffer);
    else if (buffer->offset >= 0)
        kg_print_line(p, "%s *%s = (%s *)(kg_shared + %" PRId64 ");", element, name, element,
                      buffer->offset);
    else if (kg_is_portable(p->dialect))
        kg_print_line(p, "%s %s%s %s[%" PRIu64 "];", aligned,
                      is_shared ? p->language->spaces[KG_SHARED] : "", element, name,
                      count_elements(p, buffer));
    else
        kg_print_line(p, "%s%s %s %s[%" PRIu64 "];", is_shared ? "__shared__ " : "", aligned,
                      element, name, count_elements(p, buffer));
}

/* A promise of alignment costs a pointer its read-only loads, so it is made only where it can help.
 */
static bool may_join_accesses(const kg_printer *p, const kg_values *accesses)
{
    for (size_t i = 0; i < accesses->count; i++) {
        const kg_value *inst = accesses->items[i];
        if ((inst->op != KG_OP_LOAD && inst->op != KG_OP_STORE) || inst->imm)
            continue;
        unsigned unit = kg_notes(p, inst)->takes_index ? 1 : kg_type_size(kg_access_type(inst));
        if (kg_known_low_zeros(kg_arg(inst, 0)) > (unsigned)__builtin_ctz(unit))
            return true;
    }
    return false;
}

/* Declares the buffers that are not parameters, and prints the code. */
static void print_body(kg_printer *p, const kg_function *function)
{
    p->depth = 1;
    const kg_values *accesses = kg_buffer_accesses(function);
    for (size_t i = 0; i < p->module->buffers.count; i++) {
        const kg_buffer *buffer = p->module->buffers.items[i];
        const kg_buffer_notes *notes = &p->buffers[i];
        if (notes->is_used && !notes->name)
            print_array(p, buffer);
        else if (notes->is_used && buffer->space == KG_GLOBAL && buffer->is_aligned &&
                 p->dialect == KG_DIALECT_CUDA && may_join_accesses(p, &accesses[i]))
            kg_print_line(p, "%s = (%s%s *)__builtin_assume_aligned(%s, 16);", notes->name,
                          notes->is_written ? "" : "const ", kg_spell_element(p, buffer),
                          notes->name);
    }
    kg_print_region(p, function->body);
}

/* ---- Entry points ---- */

static void print_cuda_head(kg_printer *p, const kg_function *function,
                            const kg_parameter_texts *list)
{
    uint32_t blocks = function->least_blocks;
    kg_text_print(&p->code, "\n%s __global__ void __launch_bounds__(%u%s) %s(",
                  p->is_kept ? "static" : "extern \"C\"", kg_most_block_threads(p->module),
                  blocks ? kg_format(p->arena, ", %u", blocks) : "", function->name);
    kg_print_parameters(p, list);
    if (function->dynamic_bytes && kg_names_add(&p->defined, "kg_shared"))
        kg_text_print(&p->definitions, "\nextern __shared__ %s char kg_shared[];\n",
                      p->language->aligned_to_16);
}

static void print_gpu_kernel(kg_printer *p, const kg_function *function,
                             const kg_parameter_texts *list)
{
    if (p->dialect == KG_DIALECT_OPENCL)
        kg_print_opencl_head(p, function, list);
    else if (p->dialect == KG_DIALECT_METAL)
        kg_print_metal_head(p, function, list);
    else
        print_cuda_head(p, function, list);
    print_body(p, function);
    kg_text_print(&p->code, "}\n");
}

/* Compilers heed `restrict` on parameters alone, so the parts of the scratch memory are passed. */
static void list_scratch(kg_printer *p, kg_parameter_texts *list)
{
    for (size_t i = 0; i < p->module->buffers.count; i++) {
        const kg_buffer *buffer = p->module->buffers.items[i];
        if (p->buffers[i].is_used && buffer->space != KG_GLOBAL && buffer->offset >= 0)
            KG_PUSH(
                p->arena, *list,
                (kg_parameter_text){
                    declare_pointer(p, buffer, true),
                    kg_format(p->arena, "(void *)((char *)scratch + %" PRId64 ")", buffer->offset),
                    NULL});
    }
}

static void list_index(kg_printer *p, kg_parameter_texts *list, const kg_value *leaf)
{
    static const char *const axes[] = {"x", "y", "z"};
    const char *name = kg_spell_operand(p, leaf).text;
    const char *argument = leaf->op == KG_OP_SLOT ? "worker"
                           : leaf->op == KG_OP_BLOCK_INDEX
                               ? axes[leaf->imm]
                               : kg_format(p->arena, "grid[%" PRIu64 "]",
                                           leaf->imm + (leaf->op == KG_OP_BLOCK_SIZE ? 3 : 0));
    KG_PUSH(p->arena, *list,
            (kg_parameter_text){kg_format(p->arena, "int %s", name),
                                kg_format(p->arena, "(int)%s", argument), NULL});
}

static void list_indices(kg_printer *p, kg_parameter_texts *list, const kg_values *indices)
{
    for (size_t i = 0; i < indices->count; i++)
        if (kg_notes(p, indices->items[i])->uses > 0)
            list_index(p, list, indices->items[i]);
}

static const char vector_preamble[] =
    "#pragma GCC diagnostic ignored \"-Wpsabi\"\n"
    "#pragma GCC diagnostic ignored \"-Warray-bounds\" /* on paths that lanes never take */\n"
    "#define $N(lanes) _Pragma(\"GCC unroll 1\") \\\n"
    "    for (int kg_lane = 0; kg_lane < lanes; kg_lane++)\n";

static void print_cpu_kernel(kg_printer *p, const kg_function *function, kg_parameter_texts *list,
                             const kg_values *indices)
{
    if (p->lanes > 1)
        kg_define(p, "KG_EACH_LANE", vector_preamble, KG_VOID, KG_VOID);
    list_scratch(p, list);
    list_indices(p, list, indices);
    kg_text_print(&p->code, "\nstatic __attribute__((noinline)) int kg_block_of_%s(",
                  function->name);
    kg_print_parameters(p, list);
    print_body(p, function);
    kg_text_print(&p->code, "    return 0;\n}\n");
    kg_print_cpu_entry(p, function, list);
}

/* The leaves that say which block runs. */
static kg_values block_leaves(kg_module *module)
{
    kg_values leaves = {0};
    for (unsigned axis = 0; axis < 3; axis++) {
        KG_PUSH(module->scratch, leaves, kg_leaf(module, KG_OP_BLOCK_INDEX, KG_I32, axis, NULL));
        KG_PUSH(module->scratch, leaves, kg_leaf(module, KG_OP_GRID_SIZE, KG_I32, axis, NULL));
        if (kg_serves_any_launch(module))
            KG_PUSH(module->scratch, leaves, kg_leaf(module, KG_OP_BLOCK_SIZE, KG_I32, axis, NULL));
    }
    KG_PUSH(module->scratch, leaves, kg_leaf(module, KG_OP_SLOT, KG_I32, 0, NULL));
    return leaves;
}

static void print_function(kg_printer *p, const kg_function *original)
{
    uint32_t own_block[3];
    p->module = original->module;
    memcpy(own_block, p->module->block, sizeof own_block);
    memmove(p->module->block, kg_function_block(original), sizeof own_block);
    /* Both make leaves, which must exist before the notes do. */
    kg_values inputs = kg_function_inputs(original);
    kg_values indices = block_leaves(p->module);
    const kg_function *function = kg_prepare_printing(p, original);
    if (p->is_kept && p->language->fuses_unasked)
        kg_pin_roundings(p, function->body);
    kg_choose_inlined(p, function->body);
    kg_find_last_readers(p, function->body);
    p->quoted.count = 0;
    if (function->position.file) /* the signature says nothing of a statement */
        KG_PUSH(p->arena, p->quoted, function->position);
    p->names = (kg_names){.arena = p->arena, .is_portable = kg_is_portable(p->dialect)};

    kg_parameter_texts list = list_inputs(p, function, &inputs);
    if (p->language->runs_whole_blocks)
        print_cpu_kernel(p, function, &list, &indices);
    else
        print_gpu_kernel(p, function, &list);
    memcpy(p->module->block, own_block, sizeof own_block);
}

static kg_printer start_printer(kg_arena *arena, const kg_target *target)
{
    kg_language *language = KG_NEW(arena, kg_language);
    *language = kg_target_language(target);
    return (kg_printer){.arena = arena,
                        .target = target,
                        .dialect = target->dialect,
                        .language = language,
                        .definitions = {.arena = arena},
                        .code = {.arena = arena},
                        .defined = {.arena = arena}};
}

kg_printer *kg_printer_create(kg_arena *arena, const kg_target *target)
{
    kg_printer *p = KG_NEW(arena, kg_printer);
    *p = start_printer(arena, target);
    if (kg_is_portable(p->dialect))
        kg_text_print(&p->definitions, "%s", p->language->preamble);
    p->is_kept = true;
    return p;
}

const char *kg_print_kernel(kg_printer *p, const kg_function *function)
{
    p->code = (kg_text){.arena = p->arena};
    print_function(p, function);
    return p->code.data;
}

const char *kg_printed_definitions(const kg_printer *p)
{
    return p->definitions.data ? p->definitions.data : "";
}

void kg_emit(kg_text *out, kg_function *const *functions, size_t count, const kg_target *target)
{
    kg_text_print(out, "%s", kg_target_language(target).preamble);
    if (count == 0)
        return;
    kg_printer p = start_printer(functions[0]->module->scratch, target);
    for (size_t i = 0; i < count; i++)
        print_function(&p, functions[i]);
    if (p.definitions.data)
        kg_text_append(out, p.definitions.data, p.definitions.length);
    kg_text_append(out, p.code.data, p.code.length);
}
