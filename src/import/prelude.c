/* Unpacking the prelude. A hundred well-known headers lead to a few files through a virtual file
 * system, which is quicker than making a file for each. */
#include "import/prelude.h"

#include <string.h>

/* Each line is "stand-in: header header...", or a comment. */
static void map_headers(kg_text *map, const char *list)
{
    for (const char *line = list; *line; line += strspn(line, "\n")) {
        const char *end = line + strcspn(line, "\n");
        int target = (int)strcspn(line, ":\n");
        for (const char *at = line + target + 1; *line != '#' && at < end;) {
            at += strspn(at, " ");
            int length = (int)strcspn(at, " \n");
            kg_text_print(
                map, "{type: file, name: 'prelude/%.*s', external-contents: 'prelude/%.*s'},\n",
                length, at, target, line);
            at += length;
        }
        line = end;
    }
}

void kg_unpack_prelude(const kg_request *request)
{
    kg_text map = {.arena = request->arena};
    kg_text_print(&map,
                  "{version: 0, overlay-relative: true, root-relative: overlay-dir, roots: [\n");
    for (const kg_embedded_file *file = kg_prelude_files; file->name; file++) {
        if (strcmp(file->name, "headers.txt") == 0)
            map_headers(&map, file->text);
        else
            kg_request_write(request, kg_format(request->arena, "prelude/%s", file->name),
                             file->text);
    }
    kg_text_print(&map, "]}\n");
    kg_request_write(request, "prelude.yaml", map.data);
}
