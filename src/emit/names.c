/* Turning the user's names into identifiers that are unique and safe in every dialect. */
#include "emit/names.h"

#include <string.h>

enum { LONGEST_NAME = 48 };

struct kg_name {
    const char *text;
    const char *stem;     /* that a suffix was added to, or NULL */
    unsigned last_suffix; /* the search for a free one starts after it */
    bool is_released;
    bool is_safe; /* make_safe has given it */
};

/* Each word lies between spaces. */
static const char reserved[] =
    " alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class"
    " co_await co_return co_yield compl concept const const_cast consteval constexpr constinit"
    " continue decltype default delete do double dynamic_cast else enum errno explicit export"
    " extern false float for friend goto i386 if inline int linux long main math_errhandling"
    " mutable namespace new noexcept not not_eq nullptr offsetof operator or or_eq private"
    " protected public register reinterpret_cast requires restrict return short signed sizeof"
    " static static_assert static_cast stderr stdin stdout struct switch template this"
    " thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned"
    " using va_arg va_copy va_end va_start virtual void volatile while xor xor_eq"
    " threadIdx blockIdx blockDim gridDim warpSize min max fma fmaf atomicAdd atomicAnd atomicCAS"
    " atomicDec atomicExch atomicInc atomicMax atomicMin atomicOr atomicXor float2 float4"
    " block_x block_y block_z threads_x threads_y threads_z grid_x grid_y grid_z worker dim3"
    " EOF NAN "
#define KG_MATH(id, name, operands, c_float, c_double, cuda_float, cuda_double)                    \
    c_float " " c_double " " cuda_float " " cuda_double " "
#include "ir/math_ops.def"
#undef KG_MATH
    ;

static const char portable_reserved[] =
    " as_type barrier bfloat clz complex constant device fragment generic global half ilogb "
    "imaginary"
    " kernel local mem_flags metal object_data pipe popcount precise quad ray_data read_only"
    " read_write thread threadgroup threadgroup_imageblock uchar uint ulong uniform ushort vec_step"
    " vertex write_only mesh object visible intersection coherent fmin fmax lgamma rsqrt sinpi "
    "cospi ";
static const char *const portable_prefixes[] = {"atom_", "atomic_", "cl_", "get_", "native_"};
static const char *const vector_elements[] = {"bool", "char",  "uchar", "short", "ushort",
                                              "int",  "uint",  "long",  "ulong", "bfloat",
                                              "half", "float", "double"};

static struct kg_name *find_entry(const kg_names *names, const char *text)
{
    size_t hash = 0;
    for (const char *c = text; *c; c++)
        hash = hash * 1000003 + (unsigned char)*c;
    for (hash = hash * 2654435761u >> 8;; hash++) {
        struct kg_name *entry = &names->entries[hash & (names->capacity - 1)];
        if (!entry->text || strcmp(entry->text, text) == 0)
            return entry;
    }
}

static void grow(kg_names *names)
{
    kg_names old = *names;
    names->capacity = old.capacity ? 2 * old.capacity : 64;
    names->entries = KG_NEW_ARRAY(names->arena, struct kg_name, names->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].text)
            *find_entry(names, old.entries[i].text) = old.entries[i];
}

bool kg_names_add(kg_names *names, const char *name)
{
    if (2 * names->count >= names->capacity)
        grow(names);
    struct kg_name *entry = find_entry(names, name);
    if (entry->text && !entry->is_released)
        return false;
    names->count += !entry->text;
    entry->text = name;
    entry->is_released = false;
    return true;
}

bool kg_names_holds(const kg_names *names, const char *name)
{
    return names->capacity > 0 && find_entry(names, name)->text &&
           !find_entry(names, name)->is_released;
}

kg_names kg_names_copy(const kg_names *names)
{
    kg_names copy = {names->arena, .count = names->count, .capacity = names->capacity};
    copy.entries = KG_NEW_ARRAY(names->arena, struct kg_name, names->capacity);
    for (size_t i = 0; i < names->capacity; i++)
        copy.entries[i] = names->entries[i];
    return copy;
}

static bool is_lower(char c)
{
    return c >= 'a' && c <= 'z';
}

static bool is_letter(char c)
{
    return is_lower(c) || (c >= 'A' && c <= 'Z');
}

/* Letters and digits, with one underscore for each run of other bytes between them. */
static const char *keep_words(kg_arena *arena, const char *wish)
{
    char *name = KG_NEW_ARRAY(arena, char, LONGEST_NAME + 2);
    size_t length = 0;
    bool parted = false;
    for (const char *c = wish; *c && length < LONGEST_NAME; c++) {
        bool kept = is_letter(*c) || (length > 0 && *c >= '0' && *c <= '9');
        if (kept && parted)
            name[length++] = '_';
        if (kept)
            name[length++] = *c;
        parted = !kept && length > 0;
    }
    return name;
}

/* Compilers predefine more macros and types than can be listed, but they keep to conventions. */
static bool may_be_predefined(const char *name)
{
    size_t length = strlen(name);
    bool has_lower = false;
    for (const char *c = name; *c; c++)
        has_lower |= is_lower(*c);
    bool is_type = length > 5 && strcmp(name + length - 2, "_t") == 0;
    return is_type || (!has_lower && length > 3) || strncmp(name, "cuda", 4) == 0;
}

static bool is_ours(const char *name)
{
    return strncmp(name, "kg_", 3) == 0 || strcmp(name, "kg") == 0;
}

const char *kg_name_stem(kg_arena *arena, const char *wish)
{
    const char *name = keep_words(arena, wish);
    return !*name ? "kernel" : is_ours(name) ? kg_format(arena, "my_%s", name) : name;
}

static bool is_portable_word(const kg_names *names, const char *name)
{
    bool found = strstr(portable_reserved, kg_format(names->arena, " %s ", name));
    for (size_t i = 0; i < KG_LENGTH(portable_prefixes); i++)
        found |= strncmp(name, portable_prefixes[i], strlen(portable_prefixes[i])) == 0;
    size_t letters = strcspn(name, "0123456789");
    for (size_t i = 0; i < KG_LENGTH(vector_elements); i++)
        found |=
            strlen(vector_elements[i]) == letters && !strncmp(name, vector_elements[i], letters);
    return found;
}

/* The search is slow, and a kernel wishes for the same few names again and again. */
static bool is_reserved(const kg_names *names, const char *name)
{
    if (names->capacity > 0 && find_entry(names, name)->is_safe)
        return false;
    return strstr(reserved, kg_format(names->arena, " %s ", name)) ||
           (names->is_portable && is_portable_word(names, name));
}

static const char *make_safe(const kg_names *names, const char *wish)
{
    kg_arena *arena = names->arena;
    const char *name = keep_words(arena, wish);
    if (is_ours(name))
        return kg_format(arena, "my_%s", name);
    if (*name && (may_be_predefined(name) || is_reserved(names, name)))
        return kg_format(arena, "%s_", name);
    return name;
}

static const char *claim(kg_names *names, const char *stem)
{
    if (kg_names_add(names, stem) && *stem)
        return stem;
    const char *joint = !*stem ? "t" : stem[strlen(stem) - 1] == '_' ? "" : "_";
    for (;;) {
        unsigned suffix = ++find_entry(names, stem)->last_suffix;
        const char *name = kg_format(names->arena, "%s%s%u", stem, joint, suffix);
        if (!kg_names_add(names, name))
            continue;
        find_entry(names, name)->stem = stem;
        return name;
    }
}

const char *kg_names_claim(kg_names *names, const char *wish)
{
    const char *stem = wish ? make_safe(names, wish) : "";
    const char *name = claim(names, stem);
    find_entry(names, stem)->is_safe = true;
    KG_PUSH(names->arena, names->claimed, name);
    return name;
}

void kg_names_release(kg_names *names, size_t count)
{
    while (names->claimed.count > count) {
        struct kg_name *entry = find_entry(names, names->claimed.items[--names->claimed.count]);
        if (entry->stem)
            find_entry(names, entry->stem)->last_suffix--;
        entry->stem = NULL;
        entry->is_released = true;
    }
}
