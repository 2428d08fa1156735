/* Lines of a kernel: their indentation and, in a file that is kept, their length. */
#include "emit/printer.h"

#include <string.h>

enum { DEEPEST_INDENT = 24, INDENT = 4, SHORTEST_PART = 16 };

/* How much a line may prefer to end at `space`, apart from its depth in brackets. */
static int rate_break(const char *space)
{
    if (strchr(",;", space[-1]) || strncmp(space - 2, " =", 2) == 0)
        return 3;
    if (strchr("?:", space[1]) || strchr("&|", space[-1]))
        return 2;
    return strchr("+-", space[-1]) ? 1 : strchr("*/<>=", space[-1]) && space[-2] == ' ' ? 0 : -1;
}

/* The length of the first line: up to the outermost and loosest joint that fits. */
static size_t choose_break(const char *text, size_t room)
{
    size_t best = strlen(text);
    int depth = 0, best_rating = INT32_MIN;
    if (best <= room)
        return best;
    for (size_t i = 0; text[i] && i <= room; i++) {
        depth += (text[i] == '(' || text[i] == '[') - (text[i] == ')' || text[i] == ']');
        int rating = text[i] == ' ' && i >= SHORTEST_PART ? rate_break(text + i) : -1;
        if (rating >= 0 && rating - 4 * depth >= best_rating) {
            best_rating = rating - 4 * depth;
            best = i;
        }
    }
    return best;
}

static void print_wrapped(kg_text *out, const char *text, int margin)
{
    for (int indent = margin;; indent = margin + INDENT) {
        size_t length = choose_break(text, (size_t)(KG_LINE_WIDTH - indent));
        kg_text_print(out, "%*s%.*s\n", indent, "", (int)length, text);
        if (!text[length])
            return;
        text += length + 1;
    }
}

void kg_print_line(kg_printer *p, const char *format, ...)
{
    int margin = INDENT * (p->depth < DEEPEST_INDENT ? p->depth : DEEPEST_INDENT);
    kg_text line = {.arena = p->arena};
    va_list arguments;
    va_start(arguments, format);
    kg_text_print_with(&line, format, arguments);
    va_end(arguments);
    if (p->is_kept && margin < KG_LINE_WIDTH / 2 && strncmp(line.data, "/*", 2) != 0)
        print_wrapped(&p->code, line.data, margin);
    else
        kg_text_print(&p->code, "%*s%s\n", margin, "", line.data);
}
