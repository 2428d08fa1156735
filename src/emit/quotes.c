/* Comments that quote the user's source. */
#include "emit/printer.h"

#include <string.h>

const char *kg_comment_text(kg_arena *arena, const char *text)
{
    kg_text safe = {.arena = arena};
    kg_text_print(&safe, "%s", "");
    for (const char *c = text; *c; c++) {
        kg_text_append(&safe, (unsigned char)*c < ' ' ? " " : c, 1);
        if (strncmp(c, "*/", 2) == 0 || strncmp(c, "/*", 2) == 0 || strncmp(c, "??", 2) == 0)
            kg_text_append(&safe, " ", 1);
    }
    return safe.data;
}

const char *kg_spell_position(kg_arena *arena, kg_position position)
{
    if (!position.file)
        return "the kernel";
    const char *slash = strrchr(position.file, '/');
    return kg_format(arena, "%s:%u", slash ? slash + 1 : position.file, position.line);
}
