/* Nodes, and errors that point into a formula. */
#include "formula/syntax.h"

#include <string.h>

enum { CONTEXT_BYTES = 160 }; /* of a long line, on each side of the caret */

kg_node *kg_node_create(kg_statement *s, kg_node_kind kind, kg_spot spot)
{
    kg_node *node = KG_NEW(s->arena, kg_node);
    *node = (kg_node){kind, s->node_count++, spot, .name = ""};
    return node;
}

bool kg_node_calls(const kg_node *node, const char *name)
{
    return node->kind == KG_NODE_CALL && strcmp(node->name, name) == 0;
}

kg_edge kg_subscript_edge(const kg_node *subscript)
{
    size_t count = subscript->args.count;
    if (kg_node_calls(subscript, "pad") && count >= 1 && count <= 3)
        return KG_EDGE_PAD;
    if (count == 1 && kg_node_calls(subscript, "mod"))
        return KG_EDGE_MOD;
    return count == 1 && kg_node_calls(subscript, "clamp") ? KG_EDGE_CLAMP : KG_EDGE_NONE;
}

const kg_node *kg_subscript_value(const kg_node *subscript)
{
    return kg_subscript_edge(subscript) ? subscript->args.items[0] : subscript;
}

kg_position kg_spot_position(kg_spot spot)
{
    kg_position position = {"<formula>", 1, 1};
    for (size_t i = 0; i < spot.offset; i++) {
        position.line += spot.text[i] == '\n';
        position.column = spot.text[i] == '\n' ? 1 : position.column + 1;
    }
    return position;
}

static bool continues_character(char c)
{
    return ((unsigned char)c & 0xc0) == 0x80;
}

void kg_raise_at(kg_arena *arena, kg_status status, kg_spot spot, const char *format, ...)
{
    kg_text text = {.arena = arena};
    va_list arguments;
    va_start(arguments, format);
    kg_text_print_with(&text, format, arguments);
    va_end(arguments);

    kg_position position = kg_spot_position(spot);
    const char *at = spot.text + spot.offset;
    size_t before = position.column - 1, after = strcspn(at, "\r\n");
    before = before < CONTEXT_BYTES ? before : CONTEXT_BYTES;
    after = after < CONTEXT_BYTES ? after : CONTEXT_BYTES;
    kg_text_print(&text, "\n%5u | %.*s\n      | ", position.line, (int)(before + after),
                  at - before);
    for (const char *c = at - before; c < at; c++)
        if (!continues_character(*c))
            kg_text_append(&text, *c == '\t' ? "\t" : " ", 1);
    kg_raise(arena, status, position, "%s^", text.data);
}
