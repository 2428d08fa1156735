/* The changes that need little context:
 *
 *     device, thread, kernel, [[buffer(0)]]      vanish
 *     constant                                   const
 *     constant int n [[function_constant(0)]]    a variable in KG_CONSTANT_SECTION
 *     1.0h, 1.0bf                                1.0f16, 1.0_bf
 *     #pragma METAL fp contract                  #pragma clang fp contract
 *     v.xy                                       stays, and vectors get a property of that name
 */
#include "import/metal.h"
#include "import/table.h"

#include <ctype.h>
#include <string.h>

typedef struct rewriter {
    kg_draft draft;
    kg_table classes, swizzles;
    kg_text properties;
    const kg_token *statement; /* the first token of the current one */
} rewriter;

/* ---- Swizzles ---- */

static const char *swizzle_lanes(kg_arena *arena, const kg_token *word)
{
    static const char *const alphabets[] = {"xyzw", "rgba"};
    for (size_t i = 0; i < KG_LENGTH(alphabets); i++) {
        if (word->length < 2 || word->length > 4 ||
            strspn(word->text, alphabets[i]) != word->length)
            continue;
        kg_text lanes = {.arena = arena};
        for (size_t j = 0; j < word->length; j++)
            kg_text_print(&lanes, "%s%td", j ? "," : "",
                          strchr(alphabets[i], word->text[j]) - alphabets[i]);
        return lanes.data;
    }
    return NULL;
}

static void note_member(rewriter *r, const kg_token *word)
{
    const char *lanes = swizzle_lanes(r->draft.arena, word);
    if (!lanes || kg_table_get_word(&r->swizzles, word->text, word->length))
        return;
    kg_table_set_word(&r->swizzles, word->text, word->length, r);
    const char *name = kg_draft_spelling(&r->draft, word);
    kg_text_print(
        &r->properties,
        "__declspec(property(get = __get_%s, put = __put_%s)) vector<T, %zu> %s; "
        "constexpr vector<T, %zu> __get_%s() const { return __pick<%s>(); } "
        "constexpr vector<T, %zu> __put_%s(vector<T, %zu> v) & { return __place<%s>(v); } ",
        name, name, word->length, name, word->length, name, lanes, word->length, name, word->length,
        lanes);
}

/* ---- Qualifiers and attributes ---- */

/* Whether `word` follows the parameters of a constructor, which cannot be const. */
static bool qualifies_constructor(const rewriter *r, const kg_token *word)
{
    if (word == r->statement || !kg_token_is(word - 1, ")"))
        return false;
    size_t depth = 0;
    for (const kg_token *at = word - 1; at > r->draft.tokens; at--) {
        depth += kg_token_is(at, ")");
        if (kg_token_is(at, "(") && --depth == 0)
            return kg_table_get_word(&r->classes, at[-1].text, at[-1].length);
    }
    return false;
}

/* Its value must not be known to clang, so it is no longer const. */
static void declare_function_constant(rewriter *r, const kg_token *attribute)
{
    for (const kg_token *at = r->statement; at < attribute; at++)
        if (kg_token_is(at, "constant const constexpr"))
            kg_draft_erase(&r->draft, at, at + 1);
    kg_draft_spell(&r->draft, attribute, "__attribute__((section(\"" KG_CONSTANT_SECTION "\")))");
}

static bool is_outside_brackets(const rewriter *r, const kg_token *place)
{
    const kg_token *at = r->statement;
    while (at < place && !kg_token_is(at, "("))
        at++;
    return at == place;
}

/* Attributes with a namespace are clang's own, and may change a layout. */
static void rewrite_attributes(rewriter *r, const kg_token *first, const kg_token *end)
{
    if (kg_token_is(first + 3, "::"))
        return;
    kg_draft_erase(&r->draft, first, end);
    if (kg_token_is(first + 2, "function_constant") && kg_token_is(end, ";") &&
        is_outside_brackets(r, first))
        declare_function_constant(r, first);
}

static void rewrite_number(rewriter *r, const kg_token *number)
{
    int length = (int)number->length;
    const char *end = number->text + length;
    bool is_hexadecimal = length > 1 && tolower((unsigned char)number->text[1]) == 'x';
    if (tolower((unsigned char)end[-1]) == 'h')
        kg_draft_spell(&r->draft, number, "%.*sf16", length - 1, number->text);
    else if (length > 2 && !is_hexadecimal &&
             (!strncmp(end - 2, "bf", 2) || !strncmp(end - 2, "BF", 2)))
        kg_draft_spell(&r->draft, number, "%.*s_bf", length - 2, number->text);
}

static void rewrite_word(rewriter *r, const kg_token *word)
{
    kg_draft *draft = &r->draft;
    if (kg_token_is(word, "threadgroup"))
        kg_rewrite_threadgroup(draft, word);
    else if (kg_token_is(word, "constant") && !qualifies_constructor(r, word))
        kg_draft_spell(draft, word, "const");
    else if (kg_token_is(word, "constant device thread kernel vertex fragment"))
        kg_draft_erase(draft, word, word + 1);
    else if (kg_token_is(word, "coherent") && kg_token_is(word + 1, "( device"))
        kg_draft_erase(draft, word,
                       kg_token_is(word + 1, "(") ? kg_skip_brackets(word + 1) : word + 1);
    else if (kg_token_is(word, "double"))
        kg_draft_spell(draft, word, "__kg_double");
    else if (kg_token_is(word, "struct class union"))
        kg_table_set_word(&r->classes, word[1].text, word[1].length, r);
    else if (word > r->statement && kg_token_is(word - 1, ". >"))
        note_member(r, word);
}

/* Returns the next token to look at. */
static const kg_token *rewrite_token(rewriter *r, const kg_token *at)
{
    const kg_token *after = kg_skip_attributes(at);
    if (kg_draft_has_changed(&r->draft, at))
        return at + 1;
    if (after)
        rewrite_attributes(r, at, after);
    else if (at->is_word)
        rewrite_word(r, at);
    else if (isdigit((unsigned char)*at->text))
        rewrite_number(r, at);
    return after ? after : at + 1;
}

/* The preprocessor has left single blanks between a pragma's words. */
static const char *respell_pragmas(kg_arena *arena, const char *preprocessed)
{
    static const char own[] = "\n#pragma METAL fp contract",
                      clangs[] = "\n#pragma clang fp contract";
    char *text = kg_copy_string(arena, preprocessed, strlen(preprocessed));
    for (char *at = text; (at = strstr(at, own));)
        memcpy(at, clangs, sizeof clangs - 1);
    return text;
}

kg_slice kg_rewrite_metal(const kg_request *request, const char *preprocessed)
{
    kg_arena *arena = request->arena;
    rewriter r = {kg_draft_start(request, respell_pragmas(arena, preprocessed)),
                  .classes = {.arena = arena}, .swizzles = {.arena = arena},
                  .properties = {.arena = arena}};
    const char *kernel = kg_choose_metal_kernel(&r.draft);
    const kg_token *at = r.statement = r.draft.tokens, *marker = NULL;
    while (at->length > 0) {
        marker = !at->file && kg_token_is(at, "__kg_swizzles") ? at : marker;
        r.statement = !at->file || kg_token_is(at, "; { }") ? at + 1 : r.statement;
        at = at->file ? rewrite_token(&r, at) : at + 1;
    }
    if (marker)
        kg_draft_spell(&r.draft, marker, "%s", r.properties.data ? r.properties.data : "");
    const char *whole = kg_draft_finish(&r.draft);
    const char *slice = kg_slice_again(request, whole, kernel);
    return (kg_slice){kg_merge_overloads(request, slice ? slice : whole), kernel};
}
