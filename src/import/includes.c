/* clang tells which files it read, but not where it looked first. So the search is repeated here
 * for every include that the user's files mention, whether or not its line was active. */
#include "import/includes.h"
#include "base/file.h"
#include "import/table.h"

#include <ctype.h>
#include <string.h>

typedef struct listing {
    const kg_request *request;
    kg_strings folders; /* from -I, each with its last slash */
    kg_table listed;
    kg_text lines;
} listing;

/* Returns whether the file exists. */
static bool list_path(listing *list, const char *path)
{
    bool exists = kg_file_exists(path);
    if (!kg_table_get_word(&list->listed, path, strlen(path))) {
        kg_table_set_word(&list->listed, path, strlen(path), list);
        kg_text_print(&list->lines, "%c%s\n", exists ? '+' : '-', path);
    }
    return exists;
}

static bool probe(listing *list, const char *folder, const char *name)
{
    return list_path(list,
                     kg_format(list->request->arena, "%s%s", *name == '/' ? "" : folder, name));
}

/* `beside` is the including file's folder, or NULL for a name in angle brackets. */
static void search(listing *list, const char *beside, const char *name)
{
    bool found = beside && probe(list, beside, name);
    for (size_t i = 0; !found && i < list->folders.count; i++)
        found = probe(list, list->folders.items[i], name);
}

/* An include that a macro names may be any that was read from a folder, or that was missing. */
static void search_for_any(listing *list, const char *beside)
{
    const kg_request *request = list->request;
    for (size_t i = 0; i < request->missing.count; i++)
        search(list, beside, request->missing.items[i]);
    for (size_t i = 0; i < request->read.count; i++)
        for (size_t j = 0; j < list->folders.count; j++)
            if (kg_starts_with(request->read.items[i], list->folders.items[j]))
                search(list, beside, request->read.items[i] + strlen(list->folders.items[j]));
}

static bool starts_directive(const char *text, const char *word)
{
    while (word > text && isblank((unsigned char)word[-1]))
        word--;
    return word > text && (word[-1] == '#' || word[-1] == '_'); /* or __has_include */
}

static void scan_file(listing *list, const char *path)
{
    kg_arena *arena = list->request->arena;
    const char *text = kg_read_text(arena, path), *slash = strrchr(path, '/');
    const char *beside = kg_copy_string(arena, path, slash ? slash + 1 - path : 0);
    for (const char *at = text; at && (at = strstr(at, "include"));) {
        bool is_directive = starts_directive(text, at);
        at += strlen("include");
        at += strspn(at, " \t(");
        if (is_directive && (*at == '"' || *at == '<'))
            search(list, *at == '"' ? beside : NULL,
                   kg_copy_string(arena, at + 1, strcspn(at + 1, "\">\n")));
        else if (is_directive)
            search_for_any(list, beside);
    }
}

const char *kg_list_dependencies(const kg_request *request)
{
    kg_arena *arena = request->arena;
    listing list = {request, {0}, {.arena = arena}, {.arena = arena}};
    for (size_t i = 0; i < request->options.count; i++) {
        const char *option = request->options.items[i];
        if (kg_starts_with(option, "-I"))
            KG_PUSH(
                arena, list.folders,
                kg_format(arena, "%s%s", option + 2, option[strlen(option) - 1] == '/' ? "" : "/"));
    }
    list_path(&list, request->file);
    for (size_t i = 0; i < request->read.count; i++) {
        const char *path = kg_request_user_file(request, request->read.items[i]);
        if (path && list_path(&list, path))
            scan_file(&list, path);
        else if (path) /* clang misspells a backslash; this keeps the answer out of the cache */
            kg_text_print(&list.lines, "+%s\n", path);
    }
    return list.lines.data;
}
