/* Reads the text of a formula, by recursive descent. docs/formulas.md describes the language. */
#include "formula/syntax.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_TEXT = 1 << 16, DEEPEST_NESTING = 100 };

typedef struct parser {
    kg_statement *s;
    kg_spot at;
    int depth;
} parser;

/* ---- Tokens ---- */

static const char *rest(parser *p)
{
    p->at.offset += strspn(p->at.text + p->at.offset, " \t\r\n");
    return p->at.text + p->at.offset;
}

static kg_spot here(parser *p)
{
    rest(p);
    return p->at;
}

static _Noreturn void expected(parser *p, const char *what)
{
    kg_raise_at(p->s->arena, KG_BAD_SOURCE, here(p), "expected %s%s", what,
                *rest(p) ? "" : ", but the formula ends here");
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (unsigned char)c > 127 || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z');
}

static size_t token_length(parser *p)
{
    static const char *const long_signs[] = {
        "...", ":=", "+=", "|>", "->", "<=", ">=", "==", "!=", "&&", "||", "//", "**"};
    const char *text = rest(p);
    size_t length = 0;
    while (is_letter(text[length]) || (length > 0 && is_digit(text[length])))
        length++;
    for (size_t i = 0; length == 0 && i < KG_LENGTH(long_signs); i++)
        if (strncmp(text, long_signs[i], strlen(long_signs[i])) == 0)
            length = strlen(long_signs[i]);
    return length ? length : *text != '\0';
}

static bool sees(parser *p, const char *token)
{
    size_t length = token_length(p);
    return length == strlen(token) && strncmp(rest(p), token, length) == 0;
}

static bool accept(parser *p, const char *token)
{
    bool is_there = sees(p, token);
    p->at.offset += is_there ? strlen(token) : 0;
    return is_there;
}

static void expect(parser *p, const char *token)
{
    if (!accept(p, token))
        expected(p, kg_format(p->s->arena, "`%s`", token));
}

static kg_node *read_name(parser *p, const char *what)
{
    if (!is_letter(*rest(p)) || sees(p, "where") || sees(p, "for"))
        expected(p, what);
    kg_node *node = kg_node_create(p->s, KG_NODE_NAME, here(p));
    size_t length = token_length(p);
    node->name = kg_copy_string(p->s->arena, rest(p), length);
    p->at.offset += length;
    return node;
}

static kg_node *read_number(parser *p)
{
    kg_node *node = kg_node_create(p->s, KG_NODE_NUMBER, here(p));
    /* The caller's locale may have a decimal comma. */
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0), callers = uselocale(plain);
    char *end = NULL;
    node->number = strtod(rest(p), &end);
    uselocale(callers);
    if (plain)
        freelocale(plain);
    char *digits_end = NULL;
    errno = 0;
    node->integer = strtoull(rest(p), &digits_end, (rest(p)[1] | 32) == 'x' ? 16 : 10);
    node->is_integer = digits_end == end && errno == 0;
    p->at.offset = (size_t)(end - p->at.text);
    if (is_letter(*end) || *end == '.')
        expected(p, "an operator after the number, as in `2*i`");
    return node;
}

/* ---- Expressions ---- */

static kg_node *read_expression(parser *p);

static kg_node *make_call(parser *p, const char *name, kg_spot spot, kg_node *x, kg_node *y)
{
    kg_node *call = kg_node_create(p->s, KG_NODE_CALL, spot);
    call->name = name;
    KG_PUSH(p->s->arena, call->args, x);
    if (y)
        KG_PUSH(p->s->arena, call->args, y);
    return call;
}

static kg_nodes read_list(parser *p)
{
    kg_nodes items = {0};
    do {
        kg_node *item = read_expression(p);
        KG_PUSH(p->s->arena, items, item);
    } while (accept(p, ","));
    return items;
}

static void read_subscripts(parser *p, kg_node *access)
{
    access->kind = KG_NODE_ACCESS;
    access->is_whole = accept(p, "...");
    if (!access->is_whole && !sees(p, "]"))
        access->args = read_list(p);
    if (!accept(p, "]"))
        expected(p, access->is_whole ? "`]`, since `...` stands for all axes" : "`,` or `]`");
    if (sees(p, "["))
        expected(p, "all subscripts in one pair of brackets, as in `x[i,j]`");
    if (access->args.count > KG_MAX_RANK)
        kg_raise_at(p->s->arena, KG_BAD_SOURCE, access->spot,
                    "`%s` has %zu subscripts, but an array has at most %d axes; merge some",
                    access->name, access->args.count, KG_MAX_RANK);
}

static kg_node *read_named(parser *p)
{
    kg_node *node = read_name(p, "a number, a name or `(`");
    if (accept(p, "[")) {
        read_subscripts(p, node);
    } else if (accept(p, "(")) {
        node->kind = KG_NODE_CALL;
        node->args = read_list(p);
        expect(p, ")");
    } else if (strcmp(node->name, "pi") == 0 || strcmp(node->name, "inf") == 0) {
        node->kind = KG_NODE_NUMBER;
        node->number = node->name[0] == 'p' ? M_PI : INFINITY;
    }
    return node;
}

static kg_node *read_primary(parser *p)
{
    const char *text = rest(p);
    kg_spot spot = here(p);
    if (is_digit(text[0]) || (text[0] == '.' && is_digit(text[1])))
        return read_number(p);
    if (sees(p, ":"))
        expected(p, "a value; in place of a slice, name an index, as in `x[i,j]`");
    if (accept(p, "$")) {
        kg_node *scalar = read_name(p, "the name of a number");
        scalar->kind = KG_NODE_ACCESS;
        return scalar;
    }
    if (!accept(p, "("))
        return read_named(p);
    kg_node *tuple = kg_node_create(p->s, KG_NODE_TUPLE, spot);
    tuple->args = read_list(p);
    expect(p, ")");
    return tuple->args.count == 1 ? tuple->args.items[0] : tuple;
}

static void descend(parser *p)
{
    if (++p->depth > DEEPEST_NESTING)
        kg_raise_at(p->s->arena, KG_UNSUPPORTED, here(p),
                    "the formula nests more than %d deep; split it in two", DEEPEST_NESTING);
}

static kg_node *read_unary(parser *p)
{
    descend(p);
    kg_spot spot = here(p);
    kg_node *node;
    if (accept(p, "-")) {
        node = make_call(p, "-", spot, read_unary(p), NULL);
    } else if (accept(p, "!")) {
        node = make_call(p, "!", spot, read_unary(p), NULL);
    } else if (accept(p, "+")) {
        node = read_unary(p);
    } else {
        node = read_primary(p);
        spot = here(p);
        if (accept(p, "^") || accept(p, "**"))
            node = make_call(p, "^", spot, node, read_unary(p));
    }
    p->depth--;
    return node;
}

enum { EITHER, BOTH, COMPARISON, SUM, PRODUCT, LEVELS, MOST_SIGNS = 6 };

static const char *accept_sign(parser *p, int level)
{
    static const char *const signs[LEVELS][MOST_SIGNS] = {
        {"||"}, {"&&"}, {"<", "<=", ">", ">=", "==", "!="}, {"+", "-"}, {"*", "/", "//", "%"}};
    for (int i = 0; i < MOST_SIGNS && signs[level][i]; i++)
        if (accept(p, signs[level][i]))
            return signs[level][i];
    return NULL;
}

static kg_node *read_binary(parser *p, int level)
{
    if (level == LEVELS)
        return read_unary(p);
    kg_node *node = read_binary(p, level + 1);
    for (int count = 0;; count++) {
        kg_spot spot = here(p);
        const char *sign = accept_sign(p, level);
        if (!sign)
            return node;
        if (level == COMPARISON && count > 0)
            kg_raise_at(p->s->arena, KG_BAD_SOURCE, spot,
                        "comparisons do not chain; join them with `&&`");
        node = make_call(p, sign, spot, node, read_binary(p, level + 1));
    }
}

static kg_node *read_expression(parser *p)
{
    kg_node *condition = read_binary(p, EITHER);
    kg_spot spot = here(p);
    if (!accept(p, "?"))
        return condition;
    descend(p);
    kg_node *choice = make_call(p, "?", spot, condition, read_expression(p));
    expect(p, ":");
    kg_node *otherwise = read_expression(p);
    KG_PUSH(p->s->arena, choice->args, otherwise);
    p->depth--;
    return choice;
}

static kg_nodes read_tuple(parser *p)
{
    kg_nodes items = read_list(p);
    if (items.count == 1 && items.items[0]->kind == KG_NODE_TUPLE)
        items = items.items[0]->args;
    if (items.count > KG_MOST_RESULTS)
        kg_raise_at(p->s->arena, KG_UNSUPPORTED, items.items[KG_MOST_RESULTS]->spot,
                    "a tuple has at most %d components; split the formula", KG_MOST_RESULTS);
    return items;
}

/* ---- Statements ---- */

static void read_locals(parser *p, kg_definitions *locals)
{
    do {
        kg_definition local = {.name = read_name(p, "a name to define")};
        expect(p, "=");
        local.value = read_expression(p);
        KG_PUSH(p->s->arena, *locals, local);
    } while (accept(p, ","));
}

static void read_ranges(parser *p)
{
    do {
        kg_definition range = {.name = read_name(p, "an index")};
        expect(p, "in");
        range.value = read_binary(p, SUM);
        expect(p, ":");
        range.end = read_binary(p, SUM);
        KG_PUSH(p->s->arena, p->s->ranges, range);
    } while (accept(p, ","));
}

static void read_scan(parser *p)
{
    kg_statement *s = p->s;
    s->is_scan = true;
    s->scanned = read_name(p, "the index to scan along");
    s->is_reversed = accept(p, "reversed");
    s->is_exclusive = accept(p, "exclusive");
    s->is_reversed = s->is_reversed || accept(p, "reversed");
}

static size_t read_parameters(parser *p)
{
    bool is_tuple = accept(p, "(");
    size_t count = 0;
    do {
        kg_node *name = read_name(p, "the name of the operator's parameter");
        KG_PUSH(p->s->arena, p->s->own.parameters, name);
        count++;
    } while (is_tuple && accept(p, ","));
    if (is_tuple)
        expect(p, ")");
    return count;
}

static void read_operator(parser *p)
{
    kg_operator *own = &p->s->own;
    size_t width = read_parameters(p);
    if (width == 1 && sees(p, ";")) {
        own->function = own->parameters.items[--own->parameters.count];
    } else {
        if (!accept(p, ","))
            kg_raise_at(p->s->arena, KG_BAD_SOURCE, own->spot,
                        "this is no reduction; write +, *, max, min, logsumexp, or an operator "
                        "with its identity, as in `a, b -> a + b + a*b; 0`");
        kg_spot second = here(p);
        if (read_parameters(p) != width)
            kg_raise_at(p->s->arena, KG_BAD_SOURCE, second,
                        "the first parameter has %zu components; give the second as many", width);
        expect(p, "->");
        own->body = read_tuple(p);
        if (accept(p, "where"))
            read_locals(p, &own->locals);
    }
    if (!accept(p, ";"))
        expected(p, "`;` and the operator's identity");
    own->identity = read_tuple(p);
    own->is_unchecked = accept(p, ";");
    if (own->is_unchecked)
        expect(p, "unchecked");
}

static void read_reduction(parser *p)
{
    static const char *const names[] = {"+", "*", "max", "min", "logsumexp"};
    kg_statement *s = p->s;
    s->own.spot = here(p);
    for (s->reduction = 0; s->reduction < KG_REDUCE_OPERATOR; s->reduction++)
        if (accept(p, names[s->reduction]))
            return;
    read_operator(p);
}

static void read_lefts(parser *p)
{
    do {
        kg_node *left = accept(p, "_") ? NULL : read_name(p, "the name of the result");
        if (left && accept(p, "["))
            read_subscripts(p, left);
        KG_PUSH(p->s->arena, p->s->lefts, left);
    } while (accept(p, ","));
    if (accept(p, "="))
        p->s->assignment = KG_ASSIGN;
    else if (accept(p, "+="))
        p->s->assignment = KG_ACCUMULATE;
    else if (!accept(p, ":="))
        expected(p, "`:=` for a new array, or `=` or `+=` for one that exists");
}

static parser begin(kg_statement *s, const char *text)
{
    parser p = {s, .at = {text, 0}};
    if (strlen(text) > LONGEST_TEXT)
        kg_raise_at(s->arena, KG_UNSUPPORTED, p.at,
                    "the formula has %zu bytes, and the limit is %d; split it", strlen(text),
                    LONGEST_TEXT);
    return p;
}

static void end(parser *p)
{
    if (*rest(p))
        expected(p, "an operator, or the end");
}

void kg_parse_formula(kg_statement *s, const char *text)
{
    parser p = begin(s, text);
    s->start = s->own.spot = here(&p);
    if (accept(&p, "(")) {
        read_reduction(&p);
        expect(&p, ")");
    }
    read_lefts(&p);
    s->values = read_tuple(&p);
    for (;;) {
        if (!s->pipe.count && accept(&p, "|>"))
            s->pipe = read_tuple(&p);
        else if (accept(&p, "where"))
            read_locals(&p, &s->locals);
        else if (accept(&p, "for"))
            read_ranges(&p);
        else if (!s->is_scan && accept(&p, "scan"))
            read_scan(&p);
        else
            break;
    }
    end(&p);
}

void kg_parse_reduction(kg_statement *s, const char *text)
{
    parser p = begin(s, text);
    read_reduction(&p);
    end(&p);
}

void kg_parse_whole(kg_statement *s, const char *text)
{
    parser p = begin(s, text);
    s->start = here(&p);
    s->has_whole_names = true;
    s->values = read_tuple(&p);
    if (accept(&p, "|>"))
        s->pipe = read_tuple(&p);
    if (accept(&p, "where"))
        read_locals(&p, &s->locals);
    end(&p);
    size_t count = s->pipe.count ? s->pipe.count : s->values.count;
    for (size_t i = 0; i < count; i++) {
        kg_node *left = kg_node_create(s, KG_NODE_ACCESS, s->start);
        left->name = count == 1 ? "out" : kg_format(s->arena, "out%zu", i);
        left->is_whole = true;
        KG_PUSH(s->arena, s->lefts, left);
    }
}
