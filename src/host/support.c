/* Picks the helpers that a file's host code calls, so that a compiler finds none unused.
 *
 * The build embeds the files of support/. There a line "//== NAME" starts a piece, which is printed
 * if later text mentions NAME. The target's pieces stand at the line "//== target" of common.h,
 * and those of OpenCL or Metal at the line "//== driver" of portable.h.
 */
#include "host/writer.h"

#include <ctype.h>
#include <string.h>

extern const char kg_support_common[], kg_support_cuda[], kg_support_c[], kg_support_portable[],
    kg_support_opencl[], kg_support_metal[];

static const char marker[] = "\n//== ";

typedef struct piece {
    const char *name, *text;
} piece;

typedef KG_VECTOR(piece) pieces;

static void cut_up(const kg_writer *w, const char *file, pieces *out)
{
    for (const char *start = strstr(file, marker), *end; start; start = end) {
        const char *name = start + strlen(marker), *text = strchr(name, '\n');
        end = strstr(text, marker);
        piece found = {kg_copy_string(w->arena, name, (size_t)(text - name)),
                       kg_copy_string(w->arena, text, end ? (size_t)(end - text) : strlen(text))};
        if (strcmp(found.name, "target") == 0)
            cut_up(w,
                   w->is_portable ? kg_support_portable
                   : w->is_cuda   ? kg_support_cuda
                                  : kg_support_c,
                   out);
        else if (strcmp(found.name, "driver") == 0)
            cut_up(w,
                   w->request->target->dialect == KG_DIALECT_METAL ? kg_support_metal
                                                                   : kg_support_opencl,
                   out);
        else
            KG_PUSH(w->arena, *out, found);
    }
}

static bool mentions(const char *code, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = strstr(code, name); at; at = strstr(at + length, name))
        if (at[length] != '_' && !isalnum((unsigned char)at[length]))
            return true;
    return false;
}

const char *kg_gather_support(const kg_writer *w, const char *code)
{
    pieces all = {0};
    cut_up(w, kg_support_common, &all);
    const char *support = "";
    for (size_t i = all.count; i-- > 0;)
        if (mentions(code, all.items[i].name) || mentions(support, all.items[i].name))
            support = kg_format(w->arena, "%s%s", all.items[i].text, support);
    return support;
}
