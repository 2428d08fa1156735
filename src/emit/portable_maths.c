/* Spells a maths function in OpenCL C or Metal, and prints the helpers that it needs.
 *
 * Both overload their functions, so only ours have a suffix. A helper that is computed in double is
 * computed in float where there is no double, unless a NARROW row does that better.
 */
#include "emit/math_helpers.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

// clang-format off
static const kg_math_helper helpers[] = {
#define KG_LIBM(name, parameters)
#define KG_HELPER(form, dialects, name, parameters, body) {form, dialects, #name, parameters, body},
#include "emit/portable_maths.def"
#include "emit/math_helpers.def"
#undef KG_LIBM
#undef KG_HELPER
};
// clang-format on

_Static_assert(2 * KG_LENGTH(helpers) <= (size_t)64 * KG_MATH_PRINTED_WORDS,
               "each helper needs a bit for each precision");

/* Each word lies between spaces. Metal's second list has fast forms too, which are its default. */
static const char exact_functions[] = " ceil copysign fabs floor fma ilogb ldexp rint round trunc ";
static const char precise_functions[] =
    " acos acosh asin asinh atan atan2 atanh cos cosh cospi exp exp10 exp2 fmax fmin fmod log log10"
    " log2 pow rsqrt sin sinh sinpi sqrt tan tanh ";
static const char opencl_functions[] =
    " cbrt erf erfc expm1 hypot lgamma log1p logb nextafter remainder tgamma ";

typedef struct printer {
    kg_text *out;
    const kg_target *target;
    uint64_t *printed;
} printer;

static const char *spell(const printer *p, const char *name, bool is_float);

static const char *find_builtin(const printer *p, const char *name)
{
    const char *word = kg_format(p->out->arena, " %s ", name);
    bool is_metal = p->target->dialect == KG_DIALECT_METAL;
    if (strstr(precise_functions, word))
        return is_metal ? kg_format(p->out->arena, "precise::%s", name) : name;
    return strstr(exact_functions, word) || (!is_metal && strstr(opencl_functions, word)) ? name
                                                                                          : NULL;
}

static const kg_math_helper *find_helper(const printer *p, const char *stem)
{
    for (const kg_math_helper *h = helpers; h < helpers + KG_LENGTH(helpers); h++)
        if (h->dialects >> p->target->dialect & 1 && strcmp(h->name + strlen("kg_"), stem) == 0 &&
            (h->form != NARROW || p->target->lacks_doubles))
            return h;
    return NULL;
}

static size_t number_length(const char *code)
{
    size_t length = strspn(code, "0123456789.");
    if (code[length] == 'e')
        length += 1 + strspn(code + length + 1, "-0123456789");
    return length;
}

/* Appends the word at the start of `code` as the dialect has it, and returns what follows. */
static const char *translate_word(const printer *p, kg_text *text, const char *code, bool is_float)
{
    size_t length = strspn(code, "abcdefghijklmnopqrstuvwxyz0123456789_");
    const char *word = kg_copy_string(text->arena, code, length), *rest = code + length;
    rest += *rest == '$';
    if (*rest == '(')
        word = spell(p, word, is_float);
    kg_text_print(text, "%s", is_float && strcmp(word, "double") == 0 ? "float" : word);
    return rest;
}

static const char *translate(const printer *p, const char *code, bool is_float)
{
    kg_text text = {.arena = p->out->arena};
    while (*code) {
        size_t length = isdigit((unsigned char)*code) ? number_length(code) : 1;
        if (islower((unsigned char)*code)) {
            code = translate_word(p, &text, code, is_float);
            continue;
        }
        bool is_fraction = length > 1 && strspn(code, "0123456789") < length;
        if (*code == '@')
            kg_text_print(&text, is_float ? "float" : "double");
        else
            kg_text_print(&text, "%.*s%s", (int)length, code, is_fraction && is_float ? "f" : "");
        code += length;
    }
    return text.data;
}

static const char *use_helper(const printer *p, const kg_math_helper *h, bool is_float)
{
    kg_arena *arena = p->out->arena;
    const char *name = kg_format(arena, "%s%s", h->name, is_float ? "f" : "");
    size_t bit = 2 * (size_t)(h - helpers) + is_float;
    if (p->printed[bit / 64] >> bit % 64 & 1)
        return name;
    p->printed[bit / 64] |= UINT64_C(1) << bit % 64;
    bool rounds = h->form == WIDE && is_float && !p->target->lacks_doubles;
    const char *body = rounds ? translate(p, kg_math_rounding_body(arena, h), false)
                              : translate(p, h->body, is_float);
    kg_text_print(p->out, "\nstatic inline %s %s(%s)\n{\n%s}\n", is_float ? "float" : "double",
                  name, translate(p, h->parameters, is_float), body);
    return name;
}

/* kg_NAME is ours if there is a row for it, and plain NAME is the language's if it has one. */
static const char *spell(const printer *p, const char *name, bool is_float)
{
    bool is_ours = strncmp(name, "kg_", 3) == 0;
    const char *stem = is_ours ? name + 3 : name, *builtin = find_builtin(p, stem);
    const kg_math_helper *h = builtin && !is_ours ? NULL : find_helper(p, stem);
    assert((h || builtin) && "the dialect lacks this function");
    return h ? use_helper(p, h, is_float) : builtin;
}

const char *kg_use_portable_math(kg_text *out, const kg_target *target, const char *spelling,
                                 bool is_float, uint64_t *printed)
{
    return spell(&(printer){out, target, printed}, spelling, is_float);
}
