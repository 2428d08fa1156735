/* Changing tokens of a text. A shorter spelling is padded, so that most columns stay. */
#include "import/metal.h"

#include <string.h>

kg_draft kg_draft_start(const kg_request *request, const char *text)
{
    kg_arena *arena = request->arena;
    const kg_token *tokens = kg_tokenise(request, text);
    size_t count = 0;
    while (tokens[count].length > 0)
        count++;
    return (kg_draft){request, arena,
                      text,    kg_copy_string(arena, text, strlen(text)),
                      tokens,  KG_NEW_ARRAY(arena, const char *, count + 1)};
}

const char *kg_draft_finish(const kg_draft *draft)
{
    kg_text out = {.arena = draft->arena};
    size_t done = 0;
    for (const kg_token *at = draft->tokens; at->length > 0; at++) {
        if (!kg_draft_has_changed(draft, at))
            continue;
        size_t start = (size_t)(at->text - draft->source);
        kg_text_append(&out, draft->spaces + done, start - done);
        kg_text_print(&out, "%-*s", (int)at->length, kg_draft_spelling(draft, at));
        done = start + at->length;
    }
    kg_text_print(&out, "%s", draft->spaces + done);
    return out.data;
}

bool kg_draft_has_changed(const kg_draft *draft, const kg_token *token)
{
    return token->length > 0 && draft->spellings[token - draft->tokens];
}

const char *kg_draft_spelling(const kg_draft *draft, const kg_token *token)
{
    return kg_draft_has_changed(draft, token)
               ? draft->spellings[token - draft->tokens]
               : kg_copy_string(draft->arena, token->text, token->length);
}

void kg_draft_spell(kg_draft *draft, const kg_token *token, const char *format, ...)
{
    kg_text text = {.arena = draft->arena};
    va_list arguments;
    va_start(arguments, format);
    kg_text_print_with(&text, format, arguments);
    va_end(arguments);
    if (token->length > 0)
        draft->spellings[token - draft->tokens] = text.data ? text.data : "";
}

void kg_draft_erase(kg_draft *draft, const kg_token *first, const kg_token *end)
{
    for (const kg_token *at = first; at < end && at->length > 0; at++)
        draft->spellings[at - draft->tokens] = "";
    if (first < end)
        kg_blank_tokens(draft->spaces, draft->source, first, end);
}

const kg_token *kg_skip_attributes(const kg_token *at)
{
    return kg_token_is(at, "[") && kg_token_is(at + 1, "[") ? kg_skip_brackets(at) : NULL;
}
