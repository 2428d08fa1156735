/* From the mangled name of an OpenCL built-in to a call of prelude/opencl. LLVM's types lack the
 * signs of integers and what pointers lead to, and the name has both. */
#include "import/opencl.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct reader {
    kg_arena *arena;
    const char *at;
    kg_strings earlier; /* the types that a substitution such as S0_ may repeat */
} reader;

static unsigned long read_number(reader *r, int base)
{
    char *end;
    unsigned long number = strtoul(r->at, &end, base);
    r->at = end;
    return number;
}

static const char *read_identifier(reader *r)
{
    size_t claimed = read_number(r, 10), length = strnlen(r->at, claimed);
    r->at += length;
    return kg_copy_string(r->arena, r->at - length, length);
}

static bool take(reader *r, const char *prefix)
{
    bool is_there = kg_starts_with(r->at, prefix);
    r->at += is_there ? strlen(prefix) : 0;
    return is_there;
}

static const char *remember(reader *r, const char *type)
{
    KG_PUSH(r->arena, r->earlier, type);
    return type;
}

static const char *read_scalar(reader *r)
{
    static const char *const scalars[][2] = {
        {"b", "bool"},   {"c", "char"},  {"a", "char"},   {"h", "uchar"}, {"s", "short"},
        {"t", "ushort"}, {"i", "int"},   {"j", "uint"},   {"l", "long"},  {"m", "ulong"},
        {"Dh", "half"},  {"f", "float"}, {"d", "double"}, {"v", "void"}};
    for (size_t i = 0; i < KG_LENGTH(scalars); i++)
        if (take(r, scalars[i][0]))
            return scalars[i][1];
    r->at += strlen(r->at);
    return "unknown";
}

static const char *read_substitution(reader *r)
{
    size_t index = *r->at == '_' ? 0 : read_number(r, 36) + 1;
    take(r, "_");
    return index < r->earlier.count ? r->earlier.items[index] : "unknown";
}

static const char *read_type(reader *r);

/* It always has an address space, and so counts as a type of its own, even if none is spelled. */
static const char *read_pointee(reader *r)
{
    if (kg_starts_with(r->at, "U3AS") && r->at[4])
        r->at += strlen("U3AS1");
    r->at += strspn(r->at, "VK");
    return remember(r, read_type(r));
}

static const char *read_type(reader *r)
{
    if (take(r, "S"))
        return read_substitution(r);
    if (take(r, "P"))
        return remember(r, kg_format(r->arena, "%s *", read_pointee(r)));
    if (take(r, "U7_Atomic"))
        return remember(r, read_type(r));
    if (take(r, "Dv")) {
        unsigned long lanes = read_number(r, 10);
        take(r, "_");
        return remember(r, kg_format(r->arena, "vector<%s, %lu>", read_scalar(r), lanes));
    }
    if (isdigit((unsigned char)*r->at)) /* an enumeration, or an opaque type */
        return remember(r, kg_starts_with(read_identifier(r), "ocl_") ? "void *" : "int");
    return read_scalar(r);
}

/* Some names hold a type, a length or a rounding mode, which become template arguments. */
static const char *spell_function(kg_arena *arena, const char *name)
{
    static const char *const moves[] = {"vloada_half", "vload_half", "vstorea_half",
                                        "vstore_half", "vload",      "vstore"};
    const char *mode = strstr(name, "_rt") ? strstr(name, "_rt") + 1 : "usual";
    if (kg_starts_with(name, "convert_")) {
        const char *type = name + strlen("convert_");
        return kg_format(arena, "convert<%.*s, %s, %s>", (int)strcspn(type, "0123456789_"), type,
                         strstr(name, "_sat") ? "true" : "false", mode);
    }
    for (size_t i = 0; i < KG_LENGTH(moves); i++) {
        if (!kg_starts_with(name, moves[i]))
            continue;
        unsigned long lanes = strtoul(name + strlen(moves[i]), NULL, 10);
        return kg_format(arena, "%s<%lu, %s>", moves[i], lanes ? lanes : 1, mode);
    }
    return name;
}

const char *kg_spell_opencl_call(kg_arena *arena, const char *symbol, kg_strings *types)
{
    reader r = {arena, .at = symbol};
    if (!take(&r, "_Z") || !isdigit((unsigned char)*r.at))
        return NULL;
    kg_text call = {.arena = arena};
    const char *name = read_identifier(&r);
    if (strcmp(name, "async_work_group_strided_copy") == 0) /* the stride is the global side's */
        name = kg_starts_with(r.at, "PU3AS3") ? "async_gather" : "async_scatter";
    kg_text_print(&call, "%s(", spell_function(arena, name));
    while (*r.at && strcmp(r.at, "v") != 0) {
        kg_text_print(&call, "%sa%zu", types->count ? ", " : "", types->count);
        const char *type = read_type(&r);
        KG_PUSH(arena, *types, type);
    }
    kg_text_print(&call, ")");
    return call.data;
}
