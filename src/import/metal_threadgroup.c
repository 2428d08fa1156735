/* In `threadgroup float *p` the word says where a pointer leads, and is dropped. But
 * `threadgroup float tile[32];` becomes
 *
 *     typedef float __kg_type_tile[32];
 *     static __attribute__((address_space(3))) __kg::room<__kg_type_tile> __kg_room_tile;
 *     auto &tile = *(__kg_type_tile *)&__kg_room_tile;
 *
 * Dropping the word by mistake would give each thread its own variable, so any other use is
 * refused.
 */
#include "import/metal.h"
#include "import/shared_objects.h"

typedef KG_VECTOR(const kg_token *) tokens;

/* The first token of the statement that holds `word`; NULL if that lies within parentheses. */
static const kg_token *statement_start(const kg_draft *draft, const kg_token *word)
{
    size_t depth = 0;
    const kg_token *at = word;
    for (; at > draft->tokens && at[-1].file && !kg_token_is(at - 1, "; { }"); at--) {
        if (kg_token_is(at - 1, "(") && depth-- == 0)
            return NULL;
        depth += kg_token_is(at - 1, ")");
    }
    return at;
}

static bool has_operand(const kg_token *at)
{
    return kg_token_is(at, "alignas decltype __attribute__") && kg_token_is(at + 1, "(");
}

/* The first punctuation after a type, or after a type and a name. */
static const kg_token *skip_specifiers(const kg_token *at)
{
    for (size_t depth = 0; at->length > 0 && !kg_token_is(at, "; { }");) {
        if (has_operand(at) || (depth > 0 && kg_token_is(at, "("))) {
            at = kg_skip_brackets(at + at->is_word);
            continue;
        }
        if (depth == 0 && !at->is_word && !kg_token_is(at, ":: <"))
            break;
        depth += kg_token_is(at, "<");
        depth -= kg_token_is(at, ">");
        at++;
    }
    return at;
}

static bool is_indirect(const kg_token *declarator)
{
    return kg_token_is(declarator + kg_token_is(declarator, "("), "* &");
}

static bool qualifies_method(const kg_draft *draft, const kg_token *word)
{
    return word > draft->tokens && kg_token_is(word - 1, ") const volatile") &&
           kg_token_is(word + 1 + kg_token_is(word + 1, "const"), ": { ; = - noexcept");
}

/* Whether a later declarator is a variable, as in `threadgroup float *p, tile[32];`. */
static bool has_direct_declarator(const kg_token *at)
{
    for (; at->length > 0 && !kg_token_is(at, "; = { } >");
         at = kg_token_is(at, "( [") ? kg_skip_brackets(at) : at + 1)
        if (kg_token_is(at, ",") && at[1].is_word && kg_token_is(at + 2, "[ ;"))
            return true;
    return false;
}

/* Reads `a[2][3], b;` and returns the semicolon, or NULL if there is anything else. */
static const kg_token *read_names(kg_arena *arena, const kg_token *at, tokens *names)
{
    for (; at->is_word; at++) {
        KG_PUSH(arena, *names, at++);
        while (kg_token_is(at, "[") || has_operand(at))
            at = kg_skip_brackets(at + at->is_word);
        if (!kg_token_is(at, ","))
            return kg_token_is(at, ";") ? at : NULL;
    }
    return NULL;
}

static void give_room(kg_draft *draft, const kg_token *name, const kg_token *semicolon)
{
    const char *own = kg_draft_spelling(draft, name);
    kg_draft_spell(draft, name, "__kg_type_%s", own);
    kg_draft_spell(draft, semicolon,
                   "%s static __attribute__((address_space(3), loader_uninitialized)) "
                   "__kg::room<__kg_type_%s> " KG_ROOM_PREFIX "%s; "
                   "auto &%s = *(__kg_type_%s *)&" KG_ROOM_PREFIX "%s;",
                   kg_draft_spelling(draft, semicolon), own, own, own, own, own);
}

static bool declare_variables(kg_draft *draft, const kg_token *first, const kg_token *word)
{
    const kg_token *after = skip_specifiers(first);
    if (after <= word + 1 || kg_token_is(first, "typedef using"))
        return false;
    const kg_token *name = after - 1;
    for (const kg_token *at = after - 1; at > word; at--) /* an attribute may follow the name */
        name = kg_token_is(after - 1, ")") && has_operand(at) && name == after - 1 ? at - 1 : name;
    tokens names = {0};
    const kg_token *semicolon = read_names(draft->arena, name, &names);
    if (!semicolon)
        return false;
    for (const kg_token *at = first; at < semicolon; at++)
        if (kg_token_is(at, "static alignas"))
            kg_draft_erase(draft, at, has_operand(at) ? kg_skip_brackets(at + 1) : at + 1);
    kg_draft_spell(draft, word, "typedef");
    for (size_t i = 0; i < names.count; i++)
        give_room(draft, names.items[i], semicolon);
    return true;
}

void kg_rewrite_threadgroup(kg_draft *draft, const kg_token *word)
{
    kg_draft_erase(draft, word, word + 1);
    const kg_token *first = statement_start(draft, word), *after = skip_specifiers(word);
    if (!first || qualifies_method(draft, word) || kg_token_is(after, ">"))
        return;
    if (is_indirect(after) ? has_direct_declarator(after) : !declare_variables(draft, first, word))
        kg_draft_spell(draft, first,
                       "static_assert(false, \"this use of `threadgroup` is not supported; declare "
                       "the variable alone, with no initialiser or typedef, as in `threadgroup "
                       "float tile[32];`\"); %s",
                       kg_draft_spelling(draft, first));
}
