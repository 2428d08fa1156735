/* Metal overloads on address spaces, and without them two functions may be the same to C++. Nearly
 * always their bodies are the same too, and one is dropped. If not, the choice is lost, so a call
 * is refused. */
#include "import/metal.h"
#include "import/table.h"

#include <string.h>

enum { DEEPEST_SCOPE = 256 };

/* `const T *` and `T const *` are spelled alike. */
static const char *spell(kg_arena *arena, const kg_token *first, const kg_token *end)
{
    kg_text text = {.arena = arena};
    bool is_const = false;
    for (const kg_token *at = first; at < end; at++) {
        bool ends_type = kg_token_is(at, "* & , ( ) > : = ;");
        if (kg_token_is(at, "const"))
            is_const = true;
        else
            kg_text_print(&text, "%s%.*s ", is_const && ends_type ? "const " : "", (int)at->length,
                          at->text);
        is_const &= !ends_type;
    }
    kg_text_print(&text, "%s", is_const ? "const" : "");
    return text.data ? text.data : "";
}

static const kg_token *head_end(const kg_declaration *found)
{
    return found->body ? found->body : found->end;
}

static void merge(kg_draft *draft, const kg_declaration *kept, const kg_declaration *repeat)
{
    kg_arena *arena = draft->arena;
    bool agree = strcmp(spell(arena, head_end(kept), kept->end),
                        spell(arena, head_end(repeat), repeat->end)) == 0;
    if (!agree && (!kept->is_function || kept->names.count == 0))
        return;
    kg_draft_erase(draft, repeat->first, repeat->end);
    const kg_token *name = agree ? NULL : kept->names.items[0];
    if (name && !kg_draft_has_changed(draft, name))
        kg_draft_spell(draft, name,
                       "__attribute__((unavailable(\"overloads that differ only in address spaces "
                       "must have the same body; give them different names\"))) %s",
                       kg_draft_spelling(draft, name));
}

/* Returns the brace that ends the scope, or the end of the text. */
static const kg_token *merge_in_scope(kg_draft *draft, const kg_token *at, int depth)
{
    kg_table seen = {.arena = draft->arena};
    while (at->length > 0 && (depth == 0 || !kg_token_is(at, "}"))) {
        const kg_token *brace = depth < DEEPEST_SCOPE && at->file ? kg_scope_brace(at) : NULL;
        if (brace || !at->file || kg_token_is(at, "} : public protected private")) {
            at = brace ? merge_in_scope(draft, brace + 1, depth + 1) : at;
            at += at->length > 0;
            continue;
        }
        kg_declaration *found = KG_NEW(draft->arena, kg_declaration);
        *found = kg_read_declaration(draft->arena, at);
        at = found->end;
        bool is_named = found->is_function || (found->body && found->names.count > 0 &&
                                               kg_token_is(found->first, "template"));
        const char *head = spell(draft->arena, found->first, head_end(found));
        const kg_declaration *earlier = kg_table_get_word(&seen, head, strlen(head));
        if (is_named && earlier)
            merge(draft, earlier, found);
        else if (is_named)
            kg_table_set_word(&seen, head, strlen(head), found);
        if (!earlier && found->body && !found->is_function && depth < DEEPEST_SCOPE)
            merge_in_scope(draft, found->body + 1, depth + 1);
    }
    return at;
}

const char *kg_merge_overloads(const kg_request *request, const char *text)
{
    kg_draft draft = kg_draft_start(request, text);
    merge_in_scope(&draft, draft.tokens, 0);
    return kg_draft_finish(&draft);
}
