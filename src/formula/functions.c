/* Device functions of the user's, inlined. A small kernel calls the function, and the importer
 * reads that. What is left after clean-up must be arithmetic, branches, loops and constant tables.
 */
#include "formula/writer.h"
#include "ir/text.h"
#include "opt/opt.h"
#include "runtime/runtime.h"

#include <stdio.h>
#include <string.h>

enum { MOST_ROUNDS = 4 };

static const char *spell_type(kg_type type)
{
    return type == KG_F32 ? "float" : type == KG_F64 ? "double" : "long long";
}

static const char *write_caller(const kg_problem *p, const char *function,
                                const kg_values *arguments, size_t width, const kg_kind *kinds)
{
    kg_text text = {.arena = p->work};
    const char *quotes = strchr(p->shelf->file, '"') ? "<>" : "\"\"";
    kg_text_print(&text, "#include %c%s%c\n", quotes[0], p->shelf->file, quotes[1]);
    kg_text_print(&text, "#pragma clang diagnostic ignored \"-Wc++11-narrowing\"\n");
    kg_text_print(&text, "__global__ void kg_caller(");
    for (size_t i = 0; i < arguments->count; i++)
        kg_text_print(&text, "%s kg_in%zu, ", spell_type(arguments->items[i]->type), i);
    for (size_t i = 0; i < width; i++)
        kg_text_print(&text, "%s *kg_out%zu%s", spell_type(kg_kind_type(p, kinds[i])), i,
                      i + 1 < width ? ", " : ") {\n    auto ");
    for (size_t i = 0; i < width; i++)
        kg_text_print(&text, "%skg_%zu%s",
                      i           ? ", "
                      : width > 1 ? "["
                                  : "",
                      i, width > 1 && i + 1 == width ? "]" : "");
    kg_text_print(&text, " = %s(", function);
    for (size_t i = 0; i < arguments->count; i++)
        kg_text_print(&text, "%s%skg_in%zu%s", i ? ", " : "",
                      width > 1 && i % width == 0 ? "{" : "", i,
                      width > 1 && i % width == width - 1 ? "}" : "");
    kg_text_print(&text, ");\n");
    for (size_t i = 0; i < width; i++)
        kg_text_print(&text, "    *kg_out%zu = kg_%zu;\n", i, i);
    kg_text_print(&text, "}\n");
    return text.data;
}

static kg_function *import_caller(const kg_problem *p, const kg_node *name, const char *caller)
{
    kg_kernel *kernel = NULL;
    kg_error *error = NULL;
    kg_status status = kg_shelf_find(p->shelf, caller, true, &kernel, &error);
    if (status != KG_OK) {
        char reason[KG_LONGEST_COMPILER_LOG];
        snprintf(reason, sizeof reason, "%s", kg_error_message(error));
        kg_error_destroy(error);
        kg_raise_at(p->work, status, name->spot, "cannot call `%s` of %s with these values:\n%s",
                    name->name, p->shelf->file, reason);
    }
    kg_function *function =
        kg_parse_module(p->work, kernel->text, kernel->text_length)->functions.items[0];
    bool changed = true;
    for (int round = 0; round < MOST_ROUNDS && changed; round++) {
        kg_clean_up(function);
        changed = kg_promote_private(function);
        kg_clean_up(function);
        kg_count_loops(function);
        kg_clean_up(function);
        changed |= kg_unroll(function);
    }
    kg_clean_up(function);
    kg_fuse_multiply_adds(function); /* once, so that every kernel rounds alike */
    return function;
}

static bool is_result(const kg_function *function, const kg_value *inst)
{
    return inst->op == KG_OP_STORE && inst->parent == function->body &&
           strncmp(inst->buffer->name, "kg_out", strlen("kg_out")) == 0;
}

static const char *find_obstacle(const kg_function *function, const kg_value *inst)
{
    for (size_t i = 0; i < inst->args.count; i++)
        if (kg_arg(inst, i)->op >= KG_OP_THREAD_INDEX && kg_arg(inst, i)->op <= KG_OP_LANE)
            return "looks at its thread or at an address";
    if (kg_class(inst) == KG_CLASS_RULE)
        return "has a derivative of its own";
    if (inst->op == KG_OP_BITCAST && kg_type_is_float(inst->type))
        return "makes a float of bits";
    if (kg_op_is_pure(inst->op) || kg_class(inst) == KG_CLASS_CONTROL ||
        is_result(function, inst) || (inst->op == KG_OP_LOAD && inst->buffer->initial))
        return NULL;
    return "uses memory or other threads, or has an effect";
}

static void check_caller(const kg_problem *p, const kg_node *name, const kg_function *function)
{
    KG_WALK (inst, function->body) {
        const char *obstacle = find_obstacle(function, inst);
        if (obstacle)
            kg_raise(p->work, KG_UNSUPPORTED, inst->position,
                     "`%s` %s here, so a formula cannot call it; make it plain arithmetic, or call "
                     "it from a kernel",
                     name->name, obstacle);
    }
}

static void adopt_tables(kg_module *module, const kg_function *function)
{
    kg_buffer **tables =
        KG_NEW_ARRAY(module->scratch, kg_buffer *, function->module->buffers.count);
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_LOAD)
            continue;
        const kg_buffer *table = inst->buffer;
        if (!tables[table->id]) {
            tables[table->id] = kg_module_add_buffer(module, table->name, KG_CONSTANT, table->role,
                                                     table->dtype, table->size);
            tables[table->id]->initial = table->initial;
        }
        inst->buffer = tables[table->id];
    }
}

kg_values kg_build_device_call(kg_writer *w, const kg_node *name, const kg_values *arguments,
                               size_t width, const kg_kind *kinds)
{
    const kg_problem *p = w->p;
    if (!p->shelf->file)
        kg_raise_at(p->work, KG_BAD_SOURCE, name->spot,
                    "no function is called `%s`; check the spelling, or name the file that defines "
                    "it as a __device__ function",
                    name->name);
    kg_function *function =
        import_caller(p, name, write_caller(p, name->name, arguments, width, kinds));
    check_caller(p, name, function);
    adopt_tables(w->module, function);

    const kg_module *theirs = function->module;
    kg_map map = {.module = function->module};
    for (size_t i = 0; i < theirs->leaves.capacity; i++) {
        const kg_value *leaf = theirs->leaves.items[i];
        if (leaf && leaf->op == KG_OP_SCALAR)
            kg_map_set(&map, leaf, arguments->items[theirs->scalars.items[leaf->imm].parameter]);
        else if (leaf && !leaf->buffer)
            kg_map_set(&map, leaf, kg_leaf(w->module, leaf->op, leaf->type, leaf->imm, NULL));
    }
    kg_values results = {KG_NEW_ARRAY(p->work, kg_value *, width), width, width};
    for (size_t i = 0; i < width; i++)
        results.items[i] = kg_undef(w->module, kg_kind_type(p, kinds[i]));
    KG_FOR_EACH (inst, function->body) {
        if (is_result(function, inst))
            results.items[(size_t)inst->buffer->parameter - arguments->count] =
                kg_map_value(&map, kg_arg(inst, 1));
        else
            kg_clone(&w->b, inst, &map);
    }
    return results;
}
