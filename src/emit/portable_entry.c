/* The head of a kernel in OpenCL C and in Metal. base/target.h says how Metal's slots are used. */
#include "emit/printer.h"

static const char *name_of(const kg_printer *p, const kg_value *input)
{
    return input->op == KG_OP_ADDRESS ? p->buffers[input->buffer->id].name
                                      : kg_notes(p, input)->name;
}

static size_t count_buffers(const kg_parameter_texts *list)
{
    size_t count = 0;
    while (count < list->count && list->items[count].input->op == KG_OP_ADDRESS)
        count++;
    return count;
}

/* ---- OpenCL ---- */

/* A sub-buffer must be coarsely aligned, so the device passes an offset beside each buffer. */
void kg_print_opencl_head(kg_printer *p, const kg_function *function,
                          const kg_parameter_texts *list)
{
    const uint32_t *block = p->module->block;
    size_t offsets = p->is_kept ? 0 : count_buffers(list);
    kg_parameter_texts all = *list;
    for (size_t i = 0; i < offsets; i++)
        KG_PUSH(p->arena, all,
                (kg_parameter_text){.declaration = kg_format(p->arena, "ulong kg_offset_%zu", i)});
    kg_text_print(&p->code, "\n__kernel ");
    if (!kg_serves_any_launch(p->module))
        kg_text_print(&p->code, "__attribute__((reqd_work_group_size(%u, %u, %u)))\n", block[0],
                      block[1], block[2]);
    kg_text_print(&p->code, "void %s(", function->name);
    kg_print_parameters(p, &all);
    for (size_t i = 0; i < offsets; i++) {
        const kg_value *input = list->items[i].input;
        kg_text_print(&p->code, "    %s = (__global %s *)((__global char *)%s + kg_offset_%zu);\n",
                      name_of(p, input), kg_spell_element(p, input->buffer), name_of(p, input), i);
    }
}

/* ---- Metal ---- */

/* The inputs before `slots` have one each, and those from there to `buffers` are in the pool. */
typedef struct binding {
    const kg_parameter_text *inputs;
    size_t slots, buffers, count;
} binding;

static binding bind(const kg_parameter_texts *list)
{
    size_t buffers = count_buffers(list);
    size_t slots = buffers > KG_METAL_BUFFERS ? KG_METAL_BUFFERS - 1 : buffers;
    return (binding){list->items, slots, buffers, list->count};
}

static void print_numbers(kg_printer *p, const char *kernel, const binding *b)
{
    kg_text_print(&p->code, "\nstruct %s_numbers {\n", kernel);
    for (size_t i = b->buffers; i < b->count; i++)
        kg_text_print(&p->code, "    %s;\n", b->inputs[i].declaration);
    for (size_t i = b->slots; i < b->buffers; i++)
        kg_text_print(&p->code, "    long %s;\n", name_of(p, b->inputs[i].input));
    kg_text_print(&p->code, "};\n");
}

static void print_unpacking(kg_printer *p, const binding *b)
{
    p->depth = 1;
    for (size_t i = b->slots; i < b->count; i++) {
        const kg_parameter_text *each = &b->inputs[i];
        const char *name = name_of(p, each->input);
        if (i < b->buffers)
            kg_print_line(p, "%s = (device %s *)(kg_pool + kg_numbers.%s);", each->declaration,
                          kg_spell_element(p, each->input->buffer), name);
        else
            kg_print_line(p, "const %s = kg_numbers.%s;", each->declaration, name);
    }
}

void kg_print_metal_head(kg_printer *p, const kg_function *function, const kg_parameter_texts *list)
{
    binding b = bind(list);
    kg_text *out = &p->code;
    if (b.slots < b.count)
        print_numbers(p, function->name, &b);
    kg_text_print(out, "\n[[max_total_threads_per_threadgroup(%u)]]\nkernel void %s(\n",
                  kg_most_block_threads(p->module), function->name);
    size_t slot = 0;
    for (; slot < b.slots; slot++)
        kg_text_print(out, "    %s [[buffer(%zu)]],\n", b.inputs[slot].declaration, slot);
    if (b.slots < b.buffers)
        kg_text_print(out, "    device uchar *kg_pool [[buffer(%zu)]],\n", slot++);
    if (b.slots < b.count)
        kg_text_print(out, "    constant %s_numbers &kg_numbers [[buffer(%zu)]],\n", function->name,
                      slot);
    kg_text_print(out, "    uint3 kg_thread [[thread_position_in_threadgroup]],\n"
                       "    uint3 kg_threads [[threads_per_threadgroup]],\n"
                       "    uint3 kg_block [[threadgroup_position_in_grid]],\n"
                       "    uint3 kg_blocks [[threadgroups_per_grid]])\n{\n");
    print_unpacking(p, &b);
}
