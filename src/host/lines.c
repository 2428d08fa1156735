/* Laying out the lines of host code. */
#include "host/writer.h"

#include <limits.h>
#include <string.h>

enum { WIDTH = 100, INDENT = 4, DEEPEST_ALIGNMENT = 56 };

void kg_write_line(kg_writer *w, const char *format, ...)
{
    kg_text_print(w->out, "%*s", INDENT * w->depth, "");
    va_list arguments;
    va_start(arguments, format);
    kg_text_print_with(w->out, format, arguments);
    va_end(arguments);
    kg_text_append(w->out, "\n", 1);
}

/* The last space within `room` that has the fewest brackets around it; or 0. */
static int find_break(const char *text, int room)
{
    int found = 0, least = INT_MAX;
    for (int i = 0, depth = 0; i <= room && text[i] && text[i] != '"'; i++) {
        depth += (text[i] == '(') - (text[i] == ')');
        if (i > room / 3 && text[i] == ' ' && strchr(",+-*=<", text[i - 1]) && depth <= least) {
            found = i;
            least = depth;
        }
    }
    return found;
}

/* Goes on in further lines if it is too long for one. Returns the column after it. */
static int write_item(kg_writer *w, const char *text, int column, int margin)
{
    while (column + (int)strlen(text) > WIDTH) {
        int length = find_break(text, WIDTH - column);
        if (length == 0)
            break;
        column = margin + INDENT;
        kg_text_print(w->out, "%.*s\n%*s", length, text, column, "");
        text += length + 1;
    }
    kg_text_print(w->out, "%s", text);
    return column + (int)strlen(text);
}

void kg_write_list(kg_writer *w, const char *head, kg_strings items, const char *joint,
                   const char *tail)
{
    int margin = INDENT * w->depth, column = margin + (int)strlen(head);
    kg_text_print(w->out, "%*s%s", margin, "", head);
    const char *bracket = strpbrk(head, "({");
    margin += bracket ? (int)(bracket - head) + 1 : (int)strlen(head);
    if (margin > DEEPEST_ALIGNMENT)
        margin = INDENT * (w->depth + 1);
    for (size_t i = 0; i < items.count; i++) {
        const char *item =
            kg_format(w->arena, "%s%s", items.items[i], i + 1 < items.count ? joint : tail);
        bool wraps = i > 0 && column + 1 + (int)strlen(item) > WIDTH;
        kg_text_print(w->out, "%s%*s", wraps ? "\n" : "", wraps ? margin : i > 0, "");
        column = write_item(w, item, wraps ? margin : column + (i > 0), margin);
    }
    kg_text_print(w->out, "%s\n", items.count ? "" : tail);
}

void kg_write_paragraph(kg_writer *w, const char *margin, const char *text)
{
    size_t room = WIDTH - strlen(margin);
    while (*text) {
        size_t length = strlen(text);
        if (length > room) {
            const char *space = memrchr(text, ' ', room + 1);
            length = space ? (size_t)(space - text) : strcspn(text, " ");
        }
        kg_write_line(w, "%s%.*s", margin, (int)length, text);
        text += length + (text[length] == ' ');
    }
}

void kg_add_string(const kg_writer *w, kg_strings *list, const char *format, ...)
{
    kg_text text = {.arena = w->arena};
    va_list arguments;
    va_start(arguments, format);
    kg_text_print_with(&text, format, arguments);
    va_end(arguments);
    KG_PUSH(w->arena, *list, text.data);
}

const char *kg_join_strings(const kg_writer *w, kg_strings list, const char *joint,
                            const char *last_joint)
{
    const char *text = "";
    for (size_t i = 0; i < list.count; i++)
        text = kg_format(w->arena, "%s%s%s", text,
                         i == 0               ? ""
                         : i + 1 < list.count ? joint
                                              : last_joint,
                         list.items[i]);
    return text;
}
