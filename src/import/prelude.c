/* Unpacking the prelude. A hundred well-known headers lead to a few files through a virtual file
 * system, which is quicker than making a file for each. */
#include "import/prelude.h"

#include <assert.h>
#include <string.h>

typedef struct header {
    const char *name, *stand_in;
} header;

typedef KG_VECTOR(header) headers;

/* Each line of headers.txt is "stand-in: header header...", or a comment. */
static headers list_headers(kg_arena *arena)
{
    const kg_embedded_file *file = kg_prelude_files;
    while (file->name && strcmp(file->name, "headers.txt") != 0)
        file++;
    assert(file->name);
    headers all = {0};
    kg_strings lines = kg_strings_split(arena, file->text, "\n");
    for (size_t i = 0; i < lines.count; i++) {
        if (*lines.items[i] == '#')
            continue;
        kg_strings words = kg_strings_split(arena, lines.items[i], ": ");
        for (size_t j = 1; j < words.count; j++)
            KG_PUSH(arena, all, (header){words.items[j], words.items[0]});
    }
    return all;
}

const char *kg_library_stand_in(kg_arena *arena, const char *name)
{
    headers all = list_headers(arena);
    for (const header *at = all.items; at < all.items + all.count; at++)
        if (strchr(at->name, '*') && strncmp(name, at->name, strlen(at->name) - 1) == 0)
            return at->stand_in;
    return strchr(name, '.') ? NULL : "kg_cuda.h"; /* the C++ library's have no extension */
}

void kg_unpack_prelude(const kg_request *request)
{
    kg_text map = {.arena = request->arena};
    kg_text_print(&map,
                  "{version: 0, overlay-relative: true, root-relative: overlay-dir, roots: [\n");
    for (const kg_embedded_file *file = kg_prelude_files; file->name; file++)
        if (strcmp(file->name, "headers.txt") != 0)
            kg_request_write(request, kg_format(request->arena, "prelude/%s", file->name),
                             file->text);
    headers all = list_headers(request->arena);
    for (const header *at = all.items; at < all.items + all.count; at++)
        if (!strchr(at->name, '*'))
            kg_text_print(&map,
                          "{type: file, name: 'prelude/%s', external-contents: 'prelude/%s'},\n",
                          at->name, at->stand_in);
    kg_text_print(&map, "]}\n");
    kg_request_write(request, "prelude.yaml", map.data);
}
