/* A slice keeps every overload, operator and member that the kernel might mean, and one of those
 * may read a texture, say. Removing it could make clang choose another silently. So it stays, with
 * the call of an undefined function for a body, and is an error only if the kernel leads there. */
#include "import/unusable.h"

#include <string.h>

#define MARK "__kg_unusable_%zu"

/* The function that holds `place`, outside any other; one without a body if there is none. */
static kg_declaration function_around(kg_arena *arena, const kg_token *at, const kg_token *place)
{
    while (at <= place) {
        if (!at->file || kg_token_is(at, "} : public protected private")) {
            at++;
            continue;
        }
        const kg_token *brace = kg_scope_brace(at);
        kg_declaration found = brace ? (kg_declaration){0} : kg_read_declaration(arena, at);
        if (found.is_function && found.end > place)
            return found;
        brace = found.end > place ? found.body : brace;
        at = brace ? brace + 1 : found.end;
    }
    return (kg_declaration){0};
}

/* Callers need the body of a function that is constexpr or deduces its result. */
static bool can_lose_body(const kg_declaration *found, const kg_token *place)
{
    if (place <= found->body || found->is_kernel || found->is_constexpr)
        return false;
    if (found->end->length == 0) /* a brace may be missing */
        return false;
    for (const kg_token *at = found->first; at < found->body; at++)
        if (kg_token_is(at, "auto"))
            return false;
    return !kg_starts_with(found->body[2].text, "__kg_unusable_");
}

const char *kg_make_unusable(kg_arena *arena, const char *text, const kg_token *tokens,
                             kg_diagnostic error, kg_diagnostics *unusable)
{
    char *copy = kg_copy_string(arena, text, strlen(text));
    const kg_token *place = kg_token_at(tokens, error.position);
    kg_declaration found = place ? function_around(arena, tokens, place) : (kg_declaration){0};
    if (!found.body || !can_lose_body(&found, place))
        return NULL;
    size_t number = unusable->count, start = found.body->text + 1 - text;
    KG_PUSH(arena, *unusable, error);
    kg_blank_tokens(copy, text, found.body + 1, found.end - 1);
    return kg_format(arena,
                     "extern \"C\" __attribute__((host, device, noreturn)) void " MARK "();\n"
                     "%.*s::" MARK "();%s",
                     number, (int)start, copy, number, copy + start);
}

static bool is_reached(const kg_importer *importer, LLVMValueRef value, kg_table *seen)
{
    if (LLVMIsAInstruction(value))
        value = LLVMGetBasicBlockParent(LLVMGetInstructionParent(value));
    if (value == importer->kernel)
        return true;
    if (kg_table_get(seen, value))
        return false;
    kg_table_set(seen, value, value);
    for (LLVMUseRef use = LLVMGetFirstUse(value); use; use = LLVMGetNextUse(use))
        if (is_reached(importer, LLVMGetUser(use), seen))
            return true;
    return false;
}

void kg_refuse_unusable(const kg_importer *importer)
{
    kg_table seen = {.arena = importer->arena};
    for (size_t i = 0; i < importer->unusable.count; i++) {
        LLVMValueRef mark =
            LLVMGetNamedFunction(importer->source, kg_format(importer->arena, MARK, i));
        if (mark && is_reached(importer, mark, &seen))
            kg_raise_diagnostic(importer->request, importer->unusable.items[i]);
    }
}
