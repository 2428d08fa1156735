/* Prints a run of neighbouring loads or stores (see analysis/offsets.h) as one aligned struct, or
 * in OpenCL C as a vector. */
#include "analysis/offsets.h"
#include "emit/printer.h"

static bool is_whole_run(const kg_value *first)
{
    if ((first->op != KG_OP_LOAD && first->op != KG_OP_STORE) || first->imm <= KG_RUN_GOES_ON)
        return false;
    const kg_value *member = first->next;
    for (uint64_t i = 1; i < first->imm; i++, member = member->next)
        if (!member || member->op != first->op || member->imm != KG_RUN_GOES_ON)
            return false;
    return true;
}

static const char *use_struct(kg_printer *p, kg_type type, unsigned count)
{
    const char *name = kg_format(p->arena, "kg_%sx%u", kg_type_name(type), count);
    kg_define(p, name,
              kg_format(p->arena, "struct __align__(%u) $N {\n    $T at[%u];\n};\n",
                        count * kg_type_size(type), count),
              type, type);
    return name;
}

static void print_loads(kg_printer *p, const kg_value *load, const char *type, const char *address)
{
    const char *name =
        kg_names_claim(&p->names, kg_format(p->arena, "%s_run", p->buffers[load->buffer->id].name));
    kg_print_line(p, "%s %s = *(const %s *)%s;", type, name, type, address);
    for (unsigned i = 0, count = (unsigned)load->imm; i < count; i++, load = load->next) {
        kg_notes(p, load)->name = kg_format(p->arena, "%s.at[%u]", name, i);
        kg_notes(p, load)->is_in_run = true;
    }
}

/* The vendor's compiler often takes a plain store of a struct apart again. */
static const char *use_store(kg_printer *p, const kg_value *store, const char *type)
{
    const char *name = kg_format(p->arena, "%s_store", type);
    unsigned words = (unsigned)store->imm * kg_type_size(kg_access_type(store)) / 4;
    const char *text = kg_format(p->arena,
                                 "%svoid $N(void *cell, %s run)\n{\n    uint%u bits;\n"
                                 "    memcpy(&bits, &run, sizeof bits);\n"
                                 "    asm volatile(\"st.global.v%u.b32 [%%0], {%s};\"\n"
                                 "                 : : \"l\"(__cvta_generic_to_global(cell)), "
                                 "\"r\"(bits.x), \"r\"(bits.y)%s\n"
                                 "                 : \"memory\");\n}\n",
                                 p->language->function_prefix, type, words, words,
                                 words == 4 ? "%1, %2, %3, %4" : "%1, %2",
                                 words == 4 ? ", \"r\"(bits.z), \"r\"(bits.w)" : "");
    kg_define(p, name, text, KG_VOID, KG_VOID);
    return name;
}

static void print_stores(kg_printer *p, const kg_value *store, const char *type,
                         const char *address)
{
    const char *routine = use_store(p, store, type);
    kg_text values = {.arena = p->arena};
    for (uint64_t i = 0, count = store->imm; i < count; i++, store = store->next) {
        kg_type element = kg_access_type(store);
        const char *value = kg_spell_as(p, kg_arg(store, 1), false).text;
        if (kg_type_is_integer(element)) /* braces allow no narrowing */
            value = kg_format(p->arena, "(%s)(%s)", kg_spell_type(p, element, false), value);
        kg_text_print(&values, "%s%s", i ? ", " : "", value);
        kg_notes(p, store)->is_in_run = true;
    }
    kg_print_line(p, "%s(%s, {{%s}});", routine, address, values.data);
}

static void print_opencl_run(kg_printer *p, const kg_value *access)
{
    unsigned count = (unsigned)access->imm;
    bool loads = access->op == KG_OP_LOAD;
    const char *type =
        kg_format(p->arena, "%s%u", kg_spell_type(p, kg_access_type(access), false), count);
    const char *cell = kg_format(p->arena, "*(%s__global %s *)%s", loads ? "const " : "", type,
                                 kg_spell_address(p, access, false));
    const char *wish = kg_format(p->arena, "%s_run", p->buffers[access->buffer->id].name);
    const char *name = loads ? kg_names_claim(&p->names, wish) : NULL;
    kg_text values = {.arena = p->arena};
    for (unsigned i = 0; i < count; i++, access = access->next) {
        kg_notes(p, access)->is_in_run = true;
        if (loads)
            kg_notes(p, access)->name = kg_format(p->arena, "%s.s%x", name, i);
        else
            kg_text_print(&values, "%s%s", i ? ", " : "",
                          kg_spell_as(p, kg_arg(access, 1), false).text);
    }
    if (loads)
        kg_print_line(p, "%s %s = %s;", type, name, cell);
    else
        kg_print_line(p, "%s = (%s)(%s);", cell, type, values.data);
}

bool kg_print_run(kg_printer *p, const kg_value *inst)
{
    if (!is_whole_run(inst) || p->dialect == KG_DIALECT_METAL)
        return kg_notes(p, inst)->is_in_run;
    if (p->dialect == KG_DIALECT_OPENCL) {
        print_opencl_run(p, inst);
        return true;
    }
    const char *type = use_struct(p, kg_access_type(inst), (unsigned)inst->imm);
    const char *address = kg_spell_address(p, inst, false);
    if (inst->op == KG_OP_LOAD)
        print_loads(p, inst, type, address);
    else
        print_stores(p, inst, type, address);
    return true;
}
