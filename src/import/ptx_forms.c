/* Matching an instruction against the rows of ptx_forms.def. Every modifier must be accounted for,
 * so that none is silently dropped. */
#include "import/ptx_forms.h"

#include <assert.h>
#include <string.h>

static const kg_ptx_type types[] = {
    {"pred", "bool", "bool", 1, 1}, {"b8", "u8", "u8", 8, 1},     {"b16", "u16", "u16", 16, 1},
    {"b32", "u32", "u32", 32, 1},   {"b64", "u64", "u64", 64, 1}, {"u8", "u8", "u8", 8, 1},
    {"u16", "u16", "u16", 16, 1},   {"u32", "u32", "u32", 32, 1}, {"u64", "u64", "u64", 64, 1},
    {"s8", "s8", "s8", 8, 1},       {"s16", "s16", "s16", 16, 1}, {"s32", "s32", "s32", 32, 1},
    {"s64", "s64", "s64", 64, 1},   {"f16", "f16", "f32", 16, 1}, {"f16x2", "f16", "f32", 32, 2},
    {"bf16", "bf16", "f32", 16, 1}, {"f32", "f32", "f32", 32, 1}, {"bf16x2", "bf16", "f32", 32, 2},
    {"f64", "f64", "f64", 64, 1},
};

typedef struct row {
    const char *spelling, *types, *operands, *code;
} row;

static const row rows[] = {
#define KG_PTX(...) {__VA_ARGS__},
#include "import/ptx_forms.def"
#undef KG_PTX
};

typedef struct mnemonic {
    const char *opcode;
    kg_strings modifiers, types;
} mnemonic;

const kg_ptx_type *kg_ptx_type_named(const char *name)
{
    for (size_t i = 0; i < KG_LENGTH(types); i++)
        if (strcmp(types[i].name, name) == 0)
            return &types[i];
    return NULL;
}

static mnemonic read_mnemonic(kg_arena *arena, const char *text)
{
    kg_strings words = kg_strings_split(arena, text, ".");
    mnemonic read = {.opcode = words.count ? words.items[0] : ""};
    for (size_t i = 1; i < words.count; i++) {
        kg_strings *list = kg_ptx_type_named(words.items[i]) ? &read.types : &read.modifiers;
        KG_PUSH(arena, *list, words.items[i]);
    }
    return read;
}

/* `choices` ends at a blank. */
static bool is_among(const char *word, const char *choices)
{
    for (;; choices++) {
        size_t length = strcspn(choices, "|? ");
        if (length == strlen(word) && memcmp(choices, word, length) == 0)
            return true;
        choices += length;
        if (*choices != '|')
            return false;
    }
}

static const char *find_among(const kg_strings *words, const char *choices)
{
    for (size_t i = 0; i < words->count; i++)
        if (is_among(words->items[i], choices))
            return words->items[i];
    return NULL;
}

static bool modifiers_fit(const kg_strings *spelling, const kg_strings *modifiers)
{
    size_t found = 0;
    for (size_t i = 1; i < spelling->count; i++) {
        if (find_among(modifiers, spelling->items[i]))
            found++;
        else if (!strchr(spelling->items[i], '?'))
            return false;
    }
    for (size_t i = 0; i < modifiers->count; i++) {
        size_t place = 1;
        while (place < spelling->count && !is_among(modifiers->items[i], spelling->items[place]))
            place++;
        if (place == spelling->count)
            return false;
    }
    return found >= modifiers->count;
}

static bool types_fit(kg_strings wanted, const kg_strings *given)
{
    for (size_t i = 0; i < wanted.count && i < given->count; i++)
        if (!is_among(given->items[i], wanted.items[i]))
            return false;
    return wanted.count == given->count;
}

static const kg_ptx_type *operand_type(const mnemonic *given, const char *word)
{
    bool is_named = strcmp(word, "T") == 0 || strcmp(word, "S") == 0;
    assert(!is_named || given->types.count > 0);
    return kg_ptx_type_named(is_named ? given->types.items[*word == 'S'] : word);
}

/* CUDA's functions call the directions down and up. */
static const char *fill_in(kg_arena *arena, const char *code, const char *modifier)
{
    modifier = strcmp(modifier, "rm") == 0 ? "rd" : strcmp(modifier, "rp") == 0 ? "ru" : modifier;
    kg_text text = {.arena = arena};
    for (; *code; code++)
        kg_text_append(&text, *code == '$' ? modifier : code, *code == '$' ? strlen(modifier) : 1);
    return text.data;
}

static const char *with_limits(kg_arena *arena, const mnemonic *given, const kg_ptx_type *result,
                               const char *code)
{
    if (kg_strings_contain(&given->modifiers, "relu"))
        return kg_format(arena, "relu(%s)", code);
    if (kg_strings_contain(&given->modifiers, "sat") && *result->computed == 'f')
        return kg_format(arena, "__kg_saturate_%s(%s)", result->computed, code);
    return code;
}

static kg_ptx_form make_form(kg_arena *arena, const mnemonic *given, const row *found)
{
    kg_strings spelling = kg_strings_split(arena, found->spelling, " ");
    kg_strings operands = kg_strings_split(arena, found->operands, " ");
    kg_ptx_form form = {.type = given->types.count ? operand_type(given, "T") : NULL,
                        .result = operand_type(given, operands.items[0]),
                        .source_count = operands.count - 1};
    for (size_t i = 0; i < form.source_count; i++) {
        form.is_address[i] = *operands.items[i + 1] == '*';
        form.sources[i] = operand_type(given, operands.items[i + 1] + form.is_address[i]);
    }
    const char *first = spelling.count > 1 ? find_among(&given->modifiers, spelling.items[1]) : "";
    kg_strings codes =
        kg_strings_split(arena, fill_in(arena, found->code, first ? first : ""), ";");
    form.code = with_limits(arena, given, form.result, codes.items[0]);
    form.second_code = codes.count > 1 ? codes.items[1] : NULL;
    return form;
}

bool kg_find_ptx_form(kg_arena *arena, const char *text, size_t operand_count, kg_ptx_form *form)
{
    mnemonic given = read_mnemonic(arena, text);
    for (const row *at = rows; at < rows + KG_LENGTH(rows); at++) {
        if (!is_among(given.opcode, at->spelling))
            continue;
        kg_strings spelling = kg_strings_split(arena, at->spelling, " ");
        if (modifiers_fit(&spelling, &given.modifiers) &&
            types_fit(kg_strings_split(arena, at->types, " "), &given.types) &&
            kg_strings_split(arena, at->operands, " ").count - (*at->operands == '-') ==
                operand_count) {
            *form = make_form(arena, &given, at);
            return true;
        }
    }
    return false;
}

const char *kg_ptx_special_register(kg_arena *arena, const char *name)
{
    static const char *const meanings[][2] = {
        {"laneid", "__kg_lane()"},
        {"warpid", "(__kg_thread_rank() / 32)"},
        {"WARP_SZ", "32"},
        {"warpsize", "32"},
        {"lanemask_eq", "(1u << __kg_lane())"},
        {"lanemask_lt", "~(~0u << __kg_lane())"},
        {"lanemask_le", "~(~1u << __kg_lane())"},
        {"lanemask_gt", "(~1u << __kg_lane())"},
        {"lanemask_ge", "(~0u << __kg_lane())"},
    };
    static const char *const vectors[][2] = {{"tid.", "threadIdx"},
                                             {"ntid.", "blockDim"},
                                             {"ctaid.", "blockIdx"},
                                             {"nctaid.", "gridDim"}};
    for (size_t i = 0; i < KG_LENGTH(meanings); i++)
        if (strcmp(name, meanings[i][0]) == 0)
            return meanings[i][1];
    for (size_t i = 0; i < KG_LENGTH(vectors); i++)
        if (kg_starts_with(name, vectors[i][0]) && is_among(name + strlen(vectors[i][0]), "x|y|z"))
            return kg_format(arena, "%s.%s", vectors[i][1], name + strlen(vectors[i][0]));
    return NULL;
}

const char *kg_ptx_way_forward(const char *name)
{
    static const struct {
        const char *prefixes[8];
        const char *advice;
    } families[] = {
        {{"wmma", "mma", "wgmma", "tcgen05", "ldmatrix", "stmatrix", "movmatrix"},
         "it is a tensor-core instruction, so write the product as plain loops"},
        {{"tex", "tld4", "txq"},
         "it reads a texture, so pass the data as a pointer, and interpolate in the kernel"},
        {{"suld", "sust", "sured", "suq"}, "it uses a surface, so pass the data as a pointer"},
        {{"barrier.cluster", "cluster", "mapa", "griddepcontrol", "ld.acquire", "st.release",
          "envreg"},
         "it lets blocks wait for each other, so split the kernel in two there"},
        {{"bar.", "barrier", "mbarrier"},
         "only barriers of a whole warp or block are, so use __syncwarp or __syncthreads"},
        {{"cp.async", "cp.reduce"}, "copy with plain loads and stores"},
        {{"clock", "globaltimer", "smid", "nsmid", "gridid"},
         "its value would differ when the kernel runs again, so remove what depends on it"},
    };
    for (size_t i = 0; i < KG_LENGTH(families); i++)
        for (const char *const *prefix = families[i].prefixes; *prefix; prefix++)
            if (kg_starts_with(name, *prefix))
                return families[i].advice;
    return "write it in CUDA C++";
}
