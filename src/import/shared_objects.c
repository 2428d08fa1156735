/* `__shared__ Vector tile[32];` becomes
 *
 *     typedef Vector __kg_type_tile[32];
 *     __shared__ __kg_unconstructed<__kg_type_tile> __kg_room_tile;
 *     static constexpr auto &tile = __kg_room_tile.__value;
 *
 * The reference is static so that a lambda uses it without a capture, as it would the variable.
 */
#include "import/shared_objects.h"
#include "import/tokens.h"

#include <string.h>

enum { ATTRIBUTE_TOKENS = 6 }; /* __attribute__ ( ( word ) ) */

typedef struct rewriter {
    kg_text out;
    const char *copied; /* the input before this is done */
} rewriter;

bool kg_is_about_shared_object(const char *message)
{
    return strstr(message, "initialization is not supported for __shared__") != NULL;
}

/* In a malformed declaration, what one replacement took may reach into the next. */
static void copy_up_to(rewriter *r, const char *end)
{
    if (end < r->copied)
        return;
    kg_text_append(&r->out, r->copied, end - r->copied);
    r->copied = end;
}

static void replace(rewriter *r, const kg_token *first, const kg_token *end, const char *with)
{
    for (const kg_token *at = first; at < end; at++) {
        copy_up_to(r, at->text);
        r->copied += r->copied == at->text ? at->length : 0;
    }
    kg_text_print(&r->out, "%s", with);
}

static bool is_attribute(const kg_token *at, const char *word)
{
    return kg_token_is(at, "__attribute__") && kg_token_is(at + 3, word);
}

static bool is_declarator(const kg_declaration *found, const kg_token *at)
{
    for (size_t i = 0; i < found->names.count; i++)
        if (found->names.items[i] == at)
            return kg_token_is(at + 1, "[ , ;");
    return false;
}

static void rewrite(rewriter *r, const kg_declaration *found)
{
    kg_text rooms = {.arena = r->out.arena};
    for (const kg_token *at = found->first; at < found->end; at++) {
        if (is_attribute(at, "shared device")) {
            replace(r, at, at + ATTRIBUTE_TOKENS, kg_token_is(at + 3, "shared") ? "typedef" : "");
        } else if (kg_token_is(at, "static alignas")) {
            replace(r, at, kg_token_is(at, "static") ? at + 1 : kg_skip_brackets(at + 1), "");
        } else if (is_declarator(found, at)) {
            const char *name = kg_copy_string(r->out.arena, at->text, at->length);
            replace(r, at, at + 1, kg_format(r->out.arena, "__kg_type_%s", name));
            kg_text_print(
                &rooms,
                " __attribute__((shared)) __kg_unconstructed<__kg_type_%s> " KG_ROOM_PREFIX
                "%s; static constexpr auto &%s = " KG_ROOM_PREFIX "%s.__value;",
                name, name, name, name);
        }
    }
    copy_up_to(r, found->end[-1].text + found->end[-1].length);
    kg_text_append(&r->out, rooms.data ? rooms.data : "", rooms.length);
}

static bool is_plain(const kg_declaration *found)
{
    for (const kg_token *at = found->first; at < found->end; at++)
        if (kg_token_is(at, "extern = {"))
            return false;
    return !found->is_function;
}

const char *kg_unconstruct_shared(const kg_request *request, const char *text)
{
    rewriter r = {{.arena = request->arena}, text};
    const kg_token *at = kg_tokenise(request, text), *statement = at;
    for (; at->length > 0; at++) {
        if (kg_token_is(at, "; { }"))
            statement = at + 1;
        if (!at->file || !is_attribute(at, "shared") || statement->text < r.copied)
            continue;
        kg_declaration found = kg_read_declaration(request->arena, statement);
        if (is_plain(&found))
            rewrite(&r, &found);
    }
    copy_up_to(&r, at->text);
    return r.out.data;
}
