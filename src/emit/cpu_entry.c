/* Prints the function by which a cpu's worker enters a kernel, to run a range of blocks. */
#include "emit/printer.h"

#include <inttypes.h>

/* The expression that the entry point has for one of `buffer`'s inputs. */
static const char *find_argument(const kg_parameter_texts *list, kg_op op, const kg_buffer *buffer)
{
    const kg_parameter_text *item = list->items;
    while (!item->input || item->input->op != op || item->input->buffer != buffer)
        item++;
    return item->argument;
}

/* A copy pays only if the blocks have several threads for each of its elements. */
static void print_sum_start(kg_printer *p, const kg_parameter_texts *list, const kg_buffer *sum)
{
    const char *type = kg_spell_element(p, sum->origin);
    const char *bytes = find_argument(list, KG_OP_BUFFER_SIZE, sum->origin);
    kg_print_line(p, "%s *sum_%u = 0;", type, sum->id);
    kg_print_line(p, "if (%s > 0 && %s <= %" PRIu64 " &&", bytes, bytes, sum->size);
    kg_print_line(p, "    (uint64_t)%s / %u < end - first)", bytes,
                  kg_module_block_threads(p->module));
    kg_print_line(p, "    sum_%u = __builtin_memset((char *)scratch + %" PRId64 ", 0, %s);",
                  sum->id, sum->offset, bytes);
}

static void print_sum_end(kg_printer *p, const kg_parameter_texts *list, const kg_buffer *sum)
{
    const kg_buffer_notes *notes = &p->buffers[sum->origin->id];
    kg_type type = notes->element;
    const char *add =
        notes->takes_locks
            ? kg_use_locked_update(p, KG_COMBINE_ADD, type)
            : kg_use_routine(p, kg_find_routine(p->language, "atomic_add", type, KG_VOID), type,
                             KG_VOID);
    kg_print_line(p, "for (int64_t i = 0; sum_%u && i < %s / %u; i++)", sum->id,
                  find_argument(list, KG_OP_BUFFER_SIZE, sum->origin), kg_type_size(type));
    kg_print_line(p, "    if (sum_%u[i] != 0)", sum->id);
    kg_print_line(p, "        %s((%s *)%s + i, sum_%u[i]);", add, kg_spell_type(p, type, false),
                  find_argument(list, KG_OP_ADDRESS, sum->origin), sum->id);
}

static void print_argument(kg_printer *p, const kg_function *function,
                           const kg_parameter_text *item)
{
    bool is_address = item->input && item->input->op == KG_OP_ADDRESS;
    kg_text_print(&p->code, "\n                ");
    for (size_t i = 0; is_address && i < function->worker_sums.count; i++) {
        const kg_buffer *sum = function->worker_sums.items[i];
        if (sum->origin == item->input->buffer)
            kg_text_print(&p->code, "sum_%u ? sum_%u : ", sum->id, sum->id);
    }
    kg_text_print(&p->code, "%s", item->argument);
}

static void print_block_loop(kg_printer *p, const kg_function *function,
                             const kg_parameter_texts *list)
{
    kg_text_print(&p->code,
                  "    uint32_t x = first %% grid[0], y = first / grid[0] %% grid[1];\n"
                  "    uint32_t z = first / grid[0] / grid[1];\n"
                  "    for (uint64_t rank = first; rank < end; rank++) {\n"
                  "        if (kg_block_of_%s(",
                  function->name);
    for (size_t i = 0, count = 0; i < list->count; i++) {
        if (!list->items[i].declaration)
            continue;
        kg_text_print(&p->code, "%s", count++ ? "," : "");
        print_argument(p, function, &list->items[i]);
    }
    kg_text_print(&p->code, "))\n            return 1;\n"
                            "        if (++x == grid[0]) {\n"
                            "            x = 0;\n"
                            "            y = y + 1 == grid[1] ? 0 : y + 1;\n"
                            "            z += y == 0;\n"
                            "        }\n    }\n    (void)z;\n");
}

void kg_print_cpu_entry(kg_printer *p, const kg_function *function, const kg_parameter_texts *list)
{
    kg_text_print(&p->code,
                  "\n%sint %s(const uint64_t *arguments,\n"
                  "    const uint32_t *grid, uint64_t first, uint64_t end, uint32_t worker, void "
                  "*scratch)\n{\n"
                  "    (void)arguments, (void)worker, (void)scratch;\n",
                  p->is_kept ? "static " : "", function->name);
    for (size_t i = 0; i < function->worker_sums.count; i++)
        print_sum_start(p, list, function->worker_sums.items[i]);
    print_block_loop(p, function, list);
    for (size_t i = 0; i < function->worker_sums.count; i++)
        print_sum_end(p, list, function->worker_sums.items[i]);
    kg_text_print(&p->code, "    return 0;\n}\n");
}
