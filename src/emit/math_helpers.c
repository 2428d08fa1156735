/* Prints what a maths function's spelling needs: in C a prototype for libm, and in any dialect the
 * definitions of math_helpers.def. What a definition calls is found by reading its text.
 */
#include "emit/math_helpers.h"

#include <stdbool.h>
#include <string.h>

typedef kg_math_helper helper;

static const helper helpers[] = {
#define KG_LIBM(name, parameters) {LIBRARY, IN_C, #name, parameters, ""},
#define KG_HELPER(form, dialects, name, parameters, body) {form, dialects, #name, parameters, body},
#include "emit/math_helpers.def"
#undef KG_LIBM
#undef KG_HELPER
};

_Static_assert(2 * KG_LENGTH(helpers) <= (size_t)64 * KG_MATH_PRINTED_WORDS,
               "each helper needs a bit for each precision");

typedef struct printer {
    kg_text *out;
    kg_dialect dialect;
    uint64_t *printed;
} printer;

static void print_helper(const printer *p, const helper *h, bool is_float);

static const helper *find_helper(kg_dialect dialect, const char *name, size_t length)
{
    for (const helper *h = helpers; h < helpers + KG_LENGTH(helpers); h++)
        if (h->dialects >> dialect & 1 && strncmp(h->name, name, length) == 0 && !h->name[length])
            return h;
    return NULL;
}

/* A name that is not in the table is built into the dialect. */
static void require(const printer *p, const char *name, size_t length)
{
    const helper *h = find_helper(p->dialect, name, length);
    if (h)
        print_helper(p, h, false);
    else if (length && name[length - 1] == 'f' && (h = find_helper(p->dialect, name, length - 1)))
        print_helper(p, h, true);
}

static void require_callees(const printer *p, const char *code)
{
    while (*code) {
        size_t length = strspn(code, "abcdefghijklmnopqrstuvwxyz0123456789_");
        if (code[length] == '(')
            require(p, code, length);
        code += length ? length : 1;
    }
}

/* Fills in @, the type, and $, the suffix of a function's name. */
static const char *specialise(kg_arena *arena, const char *code, bool is_float)
{
    kg_text text = {.arena = arena};
    for (; *code; code++) {
        if (*code == '@')
            kg_text_print(&text, "%s", is_float ? "float" : "double");
        else if (*code != '$')
            kg_text_append(&text, code, 1);
        else if (is_float)
            kg_text_append(&text, "f", 1);
    }
    return text.data ? text.data : "";
}

const char *kg_math_rounding_body(kg_arena *arena, const kg_math_helper *h)
{
    kg_text body = {.arena = arena};
    kg_text_print(&body, "    return (float)%s(", h->name);
    for (const char *c = h->parameters; *c; c++) {
        if (*c == '@')
            c++;
        else
            kg_text_append(&body, c, 1);
    }
    kg_text_print(&body, ");\n");
    return body.data;
}

static void print_helper(const printer *p, const helper *h, bool is_float)
{
    size_t bit = 2 * (size_t)(h - helpers) + is_float;
    if (p->printed[bit / 64] >> bit % 64 & 1)
        return;
    p->printed[bit / 64] |= UINT64_C(1) << bit % 64;

    kg_arena *arena = p->out->arena;
    const char *signature =
        specialise(arena, kg_format(arena, "@ %s$(%s)", h->name, h->parameters), is_float);
    if (h->form == LIBRARY) {
        kg_text_print(p->out, "%s;\n", signature);
        return;
    }
    const char *body = h->form == WIDE && is_float ? kg_math_rounding_body(arena, h)
                                                   : specialise(arena, h->body, is_float);
    require_callees(p, body);
    kg_text_print(p->out, "\nstatic %sinline %s\n{\n%s}\n",
                  p->dialect == KG_DIALECT_CUDA ? "__device__ " : "", signature, body);
}

void kg_emit_math_helper(kg_text *out, kg_dialect dialect, const char *spelling, uint64_t *printed)
{
    require(&(printer){out, dialect, printed}, spelling, strlen(spelling));
}
