/* The slice holds the prelude and each declaration that the kernel reaches by name, whatever its
 * namespace. So every overload and specialisation stays, and clang chooses as in the whole file.
 * What device code cannot use goes even where its name is reached: host functions, also those that
 * are members, and host variables. */
#include "import/slice.h"
#include "import/diagnostics.h"
#include "import/table.h"
#include "import/tokens.h"

#include <assert.h>
#include <string.h>

enum { DEEPEST_SCOPE = 256 };

typedef struct item {
    kg_declaration declaration;
    const char *scope; /* such as "outer::inner::" */
    bool is_kept;
} item;

typedef KG_VECTOR(item *) items;

typedef struct slicer {
    const kg_request *request;
    kg_arena *arena;
    const char *source;
    char *text; /* a copy of the source, in which the rest is blanked */
    items all, work;
    kg_table declarers; /* a name to its items */
    kg_table existing;  /* the names of namespaces, and every word in the prelude */
    const kg_token *entry, *end;
} slicer;

const char *kg_entry_text(kg_arena *arena, const char *kernel)
{
    return kg_format(
        arena, "extern \"C\" { __attribute__((device, used)) auto *" KG_ENTRY_NAME " = &%s; }\n",
        kernel);
}

/* ---- Listing the declarations ---- */

static void note_existing(slicer *s, const kg_token *word)
{
    kg_table_set_word(&s->existing, word->text, word->length, s);
}

/* A file that has no <stdint.h> may spell these types in its own way. */
static bool repeats_integer_type(const kg_declaration *found)
{
    return kg_token_is(found->first, "typedef") && found->names.count == 1 &&
           kg_token_is(found->names.items[0], "int8_t int64_t uint64_t uintptr_t intptr_t size_t");
}

static bool is_usable(const slicer *s, const kg_declaration *found)
{
    if (s->request->language == KG_METAL)
        return true;
    if (found->is_function)
        return found->is_device || found->is_constexpr;
    return found->is_device || found->is_constexpr || found->is_const || found->is_type;
}

/* A mark of prelude/kerngrad.cuh goes with the function that it names first. */
static void name_marked_function(slicer *s, kg_declaration *found)
{
    const kg_token *at = found->first;
    while (at < found->end && !kg_token_is(at, "__kg_marked"))
        at++;
    for (at++; at < found->end && !kg_token_is(at, ", <"); at++)
        if (at->is_word)
            KG_PUSH(s->arena, found->names, at);
}

static void add_item(slicer *s, kg_declaration found, const char *scope)
{
    name_marked_function(s, &found);
    item *added = KG_NEW(s->arena, item);
    *added = (item){found, scope, false};
    KG_PUSH(s->arena, s->all, added);
    if (!is_usable(s, &found) || (*scope == '\0' && repeats_integer_type(&found)))
        return;
    for (size_t i = 0; i < found.names.count; i++) {
        const kg_token *name = found.names.items[i];
        items *declarers = kg_table_get_word(&s->declarers, name->text, name->length);
        declarers = declarers ? declarers : KG_NEW(s->arena, items);
        KG_PUSH(s->arena, *declarers, added);
        kg_table_set_word(&s->declarers, name->text, name->length, declarers);
    }
}

static void note_prelude_and_namespaces(slicer *s, const kg_token *at)
{
    for (const kg_token *brace = NULL; at->length > 0; at++) {
        if (!at->file && kg_token_is(at, KG_ENTRY_NAME))
            s->entry = at;
        if (at->file && kg_token_is(at, "namespace"))
            brace = kg_scope_brace(at);
        else if (at->is_word && (at->file ? brace && at < brace : !s->entry))
            note_existing(s, at);
    }
    s->end = at;
}

static void list_declarations(slicer *s, const kg_token *tokens)
{
    note_prelude_and_namespaces(s, tokens);
    kg_scope_walk walk = {.arena = s->arena, .at = tokens};
    for (kg_declaration found; kg_next_declaration(&walk, &found);)
        add_item(s, found, walk.scope);
}

static bool has_matching_braces(const kg_token *at)
{
    long depth = 0;
    for (; at->length > 0 && depth >= 0; at++)
        depth += (*at->text == '{') - (*at->text == '}');
    return depth == 0;
}

/* ---- Keeping what is reached ---- */

static void blank(slicer *s, const kg_declaration *found)
{
    kg_blank_tokens(s->text, s->source, found->first, found->end);
}

static void keep(slicer *s, item *reached)
{
    if (!reached->is_kept)
        KG_PUSH(s->arena, s->work, reached);
    reached->is_kept = true;
}

static bool exists(const slicer *s, const kg_token *name, const item *apart_from)
{
    const items *declarers = kg_table_get_word(&s->declarers, name->text, name->length);
    for (size_t i = 0; declarers && i < declarers->count; i++) {
        const kg_declaration *other = &declarers->items[i]->declaration;
        bool is_using = kg_token_is(other->first, "using") && !kg_token_is(other->first + 2, "=");
        if (declarers->items[i] != apart_from && !is_using)
            return true;
    }
    return kg_table_get_word(&s->existing, name->text, name->length);
}

/* Whether this is `using a::b;` or `using namespace a;`, for a name that nothing declares. */
static bool is_dangling(const slicer *s, const item *candidate)
{
    const kg_declaration *found = &candidate->declaration;
    if (!kg_token_is(found->first, "using") || kg_token_is(found->first + 2, "="))
        return false;
    for (const kg_token *at = found->first + 1; at < found->end; at++)
        if (at->is_word && !kg_token_is(at, "namespace") && !exists(s, at, candidate))
            return true;
    return false;
}

static void reach_words(slicer *s, const kg_token *first, const kg_token *end)
{
    for (const kg_token *at = first; at < end; at++) {
        items *declarers =
            at->is_word ? kg_table_get_word(&s->declarers, at->text, at->length) : NULL;
        for (size_t i = 0; declarers && i < declarers->count; i++) {
            item *declarer = declarers->items[i];
            if (!declarer->is_kept && !is_dangling(s, declarer))
                keep(s, declarer);
        }
    }
}

static bool is_host_member(const slicer *s, const kg_declaration *member)
{
    return member->is_function && !is_usable(s, member) && !member->is_virtual &&
           !kg_token_is(member->end - 2, "default delete");
}

/* Follows the words of a declaration, and drops the host functions of a class on the way. */
static void reach_from(slicer *s, const kg_declaration *found, int depth)
{
    if (!found->body || found->is_function || depth > DEEPEST_SCOPE) {
        reach_words(s, found->first, found->end);
        return;
    }
    reach_words(s, found->first, found->body);
    const kg_token *at = found->body + 1;
    while (at < found->end && !kg_token_is(at, "}")) {
        if (kg_token_is(at, "public protected private") && kg_token_is(at + 1, ":")) {
            at += 2;
            continue;
        }
        kg_declaration member = kg_read_declaration(s->arena, at);
        if (is_host_member(s, &member))
            blank(s, &member);
        else
            reach_from(s, &member, depth + 1);
        at = member.end;
    }
    reach_words(s, at, found->end);
}

/* No word leads to an operator or to `using namespace`. */
static bool is_always_needed(const slicer *s, const item *candidate)
{
    const kg_declaration *found = &candidate->declaration;
    if (kg_token_is(found->first, "using") && kg_token_is(found->first + 1, "namespace"))
        return !is_dangling(s, candidate);
    return found->is_operator && is_usable(s, found);
}

static void drop_unreached(slicer *s)
{
    for (size_t i = 0; i < s->all.count; i++)
        if (is_always_needed(s, s->all.items[i]))
            keep(s, s->all.items[i]);
    while (s->work.count > 0)
        reach_from(s, &s->work.items[--s->work.count]->declaration, 0);
    for (size_t i = 0; i < s->all.count; i++)
        if (!s->all.items[i]->is_kept)
            blank(s, &s->all.items[i]->declaration);
}

/* nvcc lets the hint stand before any statement, and nothing here reads it. */
static void drop_unroll_hints(char *text)
{
    while ((text = strstr(text, "\n#pragma unroll"))) {
        text++;
        memset(text, ' ', strcspn(text, "\n"));
    }
}

/* ---- The kernel ---- */

/* Keeps the kernel with the whole name `known`, or else the one that the request names, and
 * returns that name. NULL if `known` is not there. */
static const char *keep_kernel(slicer *s, const char *known)
{
    kg_strings names = {0};
    items kernels = {0};
    for (size_t i = 0; i < s->all.count; i++) {
        item *candidate = s->all.items[i];
        const kg_declaration *found = &candidate->declaration;
        if (!found->is_kernel || !found->body || found->names.count == 0)
            continue;
        const kg_token *own = found->names.items[0];
        const char *name =
            kg_format(s->arena, "%s%.*s", candidate->scope, (int)own->length, own->text);
        if (kg_strings_contain(&names, name) || (known && strcmp(name, known) != 0))
            continue;
        KG_PUSH(s->arena, names, name);
        KG_PUSH(s->arena, kernels, candidate);
    }
    if (known && names.count == 0)
        return NULL;
    if (names.count == 0 && s->request->missing.count > 0)
        kg_raise(s->arena, KG_BAD_SOURCE, KG_NOWHERE,
                 "%s defines no kernel; if an include that was not found has it (%s), give its "
                 "folder with -I",
                 s->request->file, kg_missing_includes(s->request));
    size_t chosen = known ? 0 : kg_request_choose(s->request, &names);
    assert(chosen < kernels.count);
    const kg_token *own = kernels.items[chosen]->declaration.names.items[0];
    reach_words(s, own, own + 1);
    return names.items[chosen];
}

/* Puts the kernel's whole name before the template arguments, whose macros are expanded by now. */
static const char *qualify_entry(slicer *s, const char *kernel)
{
    const kg_token *name = s->entry + 3, *arguments = name;
    while (arguments->length > 0 && !kg_token_is(arguments, "<"))
        arguments++;
    return kg_format(s->arena, "%.*s%s%s", (int)(name->text - s->source), s->text, kernel,
                     arguments->text);
}

static kg_slice cut(const kg_request *request, const char *text, const char *known)
{
    kg_arena *arena = request->arena;
    slicer s = {.request = request,
                .arena = arena,
                .source = text,
                .text = kg_copy_string(arena, text, strlen(text)),
                .declarers = {.arena = arena},
                .existing = {.arena = arena}};
    const kg_token *tokens = kg_tokenise(request, text);
    if (!has_matching_braces(tokens)) /* clang will say where */
        return (kg_slice){text, request->kernel ? request->kernel : ""};
    list_declarations(&s, tokens);
    const char *kernel = keep_kernel(&s, known);
    if (!kernel)
        return (kg_slice){0};
    if (s.entry)
        reach_words(&s, s.entry, s.end);
    drop_unreached(&s);
    drop_unroll_hints(s.text);
    return (kg_slice){s.entry ? qualify_entry(&s, kernel) : s.text, kernel};
}

kg_slice kg_slice_source(const kg_request *request, const char *text)
{
    return cut(request, text, NULL);
}

const char *kg_slice_again(const kg_request *request, const char *text, const char *kernel)
{
    return cut(request, text, kernel).text;
}
