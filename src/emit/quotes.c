/* Comments that quote the user's source. */
#include "emit/printer.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { SHORTEST_CUT = 40 };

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

/* ---- Source lines ---- */

typedef struct kg_source_file {
    const char *path;
    KG_VECTOR(const char *) lines; /* none if it cannot be read */
    struct kg_source_file *next;
} kg_source_file;

typedef struct reading {
    kg_arena *arena;
    kg_source_file *file;
    char *contents;
} reading;

static void split_lines(void *data)
{
    const reading *job = data;
    for (char *rest = job->contents, *line; (line = strsep(&rest, "\n"));) {
        line += strspn(line, " \t");
        size_t length = strlen(line);
        while (length > 0 && strchr(" \t\r{", line[length - 1]))
            length--;
        KG_PUSH(job->arena, job->file->lines, kg_copy_string(job->arena, line, length));
    }
}

/* A file that cannot be read, for whatever reason, is only not quoted. */
static const kg_source_file *find_file(kg_printer *p, const char *path)
{
    for (const kg_source_file *file = p->sources; file; file = file->next)
        if (strcmp(file->path, path) == 0)
            return file;
    reading job = {p->arena, .file = KG_NEW(p->arena, kg_source_file)};
    *job.file = (kg_source_file){path, .next = p->sources};
    struct stat facts;
    if (stat(path, &facts) == 0 && S_ISREG(facts.st_mode) &&
        kg_file_read(path, &job.contents, NULL) == 0)
        kg_arena_guard(p->arena, split_lines, &job, NULL);
    free(job.contents);
    return p->sources = job.file;
}

static bool was_quoted(const kg_printer *p, kg_position position)
{
    for (size_t i = p->quoted.count; i-- > 0;)
        if (p->quoted.items[i].line == position.line &&
            strcmp(p->quoted.items[i].file, position.file) == 0)
            return true;
    return false;
}

void kg_quote_source(kg_printer *p, kg_position position)
{
    if (!p->is_kept || !position.file || position.line == 0 || was_quoted(p, position))
        return;
    KG_PUSH(p->arena, p->quoted, position);
    const kg_source_file *file = find_file(p, position.file);
    const char *line =
        position.line <= file->lines.count ? file->lines.items[position.line - 1] : "";
    const char *quote = kg_comment_text(p->arena, kg_format(p->arena, "%s%s%s",
                                                            kg_spell_position(p->arena, position),
                                                            *line ? ": " : "", line));
    int room = KG_LINE_WIDTH - 4 * p->depth - (int)strlen("/*  */"), length = (int)strlen(quote);
    bool is_cut = length > room && room >= SHORTEST_CUT;
    if (is_cut)
        length = room - (int)strlen("...");
    while (((unsigned char)quote[length] & 0xc0) == 0x80) /* not inside a character */
        length--;
    kg_print_line(p, "/* %.*s%s */", length, quote, is_cut ? "..." : "");
}
