/* Parses and prints the header of a .npy file.
 *
 *     header = "{" 'descr' ":" type "," 'fortran_order' ":" bool "," 'shape' ":" shape "}"
 *     type   = string | "[" { "(" name "," type [ "," shape ] ")" "," } "]"
 *
 * The keys come in any order, and a list may end with a comma or not.
 */
#include "array/npy_header.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST_STRUCT = 32, MOST_AXES = 64 };

static const char *const type_codes[] = {
    [KG_DTYPE_BOOL] = "|b1",    [KG_DTYPE_INT8] = "|i1",     [KG_DTYPE_UINT8] = "|u1",
    [KG_DTYPE_INT16] = "<i2",   [KG_DTYPE_UINT16] = "<u2",   [KG_DTYPE_INT32] = "<i4",
    [KG_DTYPE_UINT32] = "<u4",  [KG_DTYPE_INT64] = "<i8",    [KG_DTYPE_UINT64] = "<u8",
    [KG_DTYPE_FLOAT16] = "<f2", [KG_DTYPE_BFLOAT16] = "<V2", [KG_DTYPE_FLOAT32] = "<f4",
    [KG_DTYPE_FLOAT64] = "<f8",
};

/* The text is a copy, in which each big-endian type is rewritten as its data will be. */
typedef struct parser {
    kg_arena *arena;
    char *at;
    const char *label;
} parser;

static _Noreturn void refuse(const parser *p, const char *fault)
{
    kg_raise(p->arena, KG_BAD_ARGUMENT, KG_NOWHERE,
             "%s has a damaged header: %s; save it again with numpy.save", p->label, fault);
}

static char peek(parser *p)
{
    p->at += strspn(p->at, " \t\r\n");
    return *p->at;
}

static bool accept(parser *p, const char *token)
{
    peek(p);
    bool found = strncmp(p->at, token, strlen(token)) == 0;
    p->at += found ? strlen(token) : 0;
    return found;
}

static void expect(parser *p, const char *token)
{
    if (!accept(p, token))
        refuse(p, kg_format(p->arena, "`%s` is missing", token));
}

/* Call this after each member of a list. */
static void expect_separator(parser *p, char closer)
{
    if (peek(p) != closer)
        expect(p, ",");
}

static const char *parse_string(parser *p)
{
    char quote = peek(p);
    if (quote != '\'' && quote != '"')
        refuse(p, "a string is missing");
    const char *start = ++p->at;
    for (; *p->at != quote; p->at++) {
        p->at += *p->at == '\\';
        if (!*p->at)
            refuse(p, "a string does not end");
    }
    return kg_format(p->arena, "%.*s", (int)(p->at++ - start), start);
}

static size_t multiply(const parser *p, size_t a, size_t b)
{
    size_t product;
    if (__builtin_mul_overflow(a, b, &product) || product > SIZE_MAX / 2)
        refuse(p, "the array is too large");
    return product;
}

/* Returns the number of elements. */
static size_t parse_shape(parser *p, size_t shape[MOST_AXES], size_t *rank)
{
    size_t count = 1;
    expect(p, "(");
    for (*rank = 0; !accept(p, ")"); expect_separator(p, ')')) {
        if (!isdigit((unsigned char)peek(p)) || *rank == MOST_AXES)
            refuse(p, "the shape is not a short tuple of sizes");
        size_t size = multiply(p, strtoull(p->at, &p->at, 10), 1);
        accept(p, "L"); /* from Python 2 */
        shape[(*rank)++] = size;
        count = multiply(p, count, size);
    }
    return count;
}

static kg_dtype find_dtype(const char *kind_and_size)
{
    for (size_t i = KG_DTYPE_BOOL; i < KG_LENGTH(type_codes); i++)
        if (strcmp(kind_and_size, type_codes[i] + 1) == 0)
            return (kg_dtype)i;
    return KG_DTYPE_UNKNOWN;
}

static void parse_plain_type(parser *p, kg_npy_item *item)
{
    peek(p);
    char *order = p->at + 1;
    const char *code = parse_string(p);
    const char *kind = code + (*code && strchr("<>|=", *code));
    item->dtype = find_dtype(kind);
    item->bytes = kg_dtype_size(item->dtype);
    if (item->dtype == KG_DTYPE_UNKNOWN) {
        if (*kind != 'V' || !kind[1] || kind[1 + strspn(kind + 1, "0123456789")])
            kg_raise(p->arena, KG_BAD_ARGUMENT, KG_NOWHERE,
                     "%s holds %s; save it with a boolean, integer or floating-point type",
                     p->label,
                     *kind == 'O' ? "Python objects"
                                  : kg_format(p->arena, "the unsupported type `%.20s`", code));
        item->bytes = multiply(p, strtoull(kind + 1, NULL, 10), 1);
    } else if (*code == '>') {
        item->is_big_endian = true;
        *order = '<';
    }
}

static kg_npy_item *parse_type(parser *p, int depth);

static const char *parse_field_name(parser *p)
{
    if (!accept(p, "("))
        return parse_string(p);
    const char *name = "";
    for (; !accept(p, ")"); expect_separator(p, ')')) /* a title and a name */
        name = parse_string(p);
    return name;
}

static kg_npy_item *parse_field(parser *p, int depth)
{
    expect(p, "(");
    const char *name = parse_field_name(p);
    expect(p, ",");
    kg_npy_item *field = parse_type(p, depth);
    field->name = name;
    if (!*name)
        field->dtype = KG_DTYPE_UNKNOWN;
    if (accept(p, ",") && peek(p) != ')')
        field->repeats = parse_shape(p, (size_t[MOST_AXES]){0}, &(size_t){0});
    expect(p, ")");
    return field;
}

static void parse_fields(parser *p, kg_npy_item *item, int depth)
{
    if (depth > DEEPEST_STRUCT)
        refuse(p, "its structs nest too deeply");
    for (const kg_npy_item **link = &item->fields; !accept(p, "]"); expect_separator(p, ']')) {
        kg_npy_item *field = parse_field(p, depth);
        item->dtype =
            !item->fields || field->dtype == item->dtype ? field->dtype : KG_DTYPE_UNKNOWN;
        item->bytes = multiply(p, item->bytes + multiply(p, field->bytes, field->repeats), 1);
        item->is_big_endian |= field->is_big_endian;
        *link = field;
        link = &field->next;
    }
}

static kg_npy_item *parse_type(parser *p, int depth)
{
    kg_npy_item *item = KG_NEW(p->arena, kg_npy_item);
    item->repeats = 1;
    if (accept(p, "["))
        parse_fields(p, item, depth + 1);
    else
        parse_plain_type(p, item);
    return item;
}

static void parse_description(parser *p, kg_npy *npy)
{
    peek(p);
    const char *start = p->at;
    npy->item = parse_type(p, 0);
    npy->dtype = npy->item->dtype;
    if (npy->item->fields || npy->item->dtype == KG_DTYPE_UNKNOWN)
        npy->fields = kg_format(p->arena, "%.*s", (int)(p->at - start), start);
}

static bool parse_bool(parser *p)
{
    if (accept(p, "True"))
        return true;
    expect(p, "False");
    return false;
}

bool kg_npy_parse_header(kg_arena *arena, const char *text, const char *label, kg_npy *npy)
{
    parser p = {arena, kg_format(arena, "%s", text), label};
    bool has_order = false, is_column_major = false;
    size_t count = 0, *shape = NULL;
    for (expect(&p, "{"); !accept(&p, "}"); expect_separator(&p, '}')) {
        const char *key = parse_string(&p);
        expect(&p, ":");
        if (strcmp(key, "descr") == 0 && !npy->item) {
            parse_description(&p, npy);
        } else if (strcmp(key, "fortran_order") == 0 && !has_order) {
            is_column_major = parse_bool(&p);
            has_order = true;
        } else if (strcmp(key, "shape") == 0 && !shape) {
            npy->shape = shape = KG_NEW_ARRAY(arena, size_t, MOST_AXES);
            count = parse_shape(&p, shape, &npy->rank);
        } else {
            refuse(&p, "a key is unknown or repeated");
        }
    }
    if (!npy->item || !has_order || !shape || peek(&p))
        refuse(&p, "it is not just descr, fortran_order and shape");
    npy->bytes = multiply(&p, count, npy->item->bytes);
    return is_column_major;
}

const char *kg_npy_print_header(kg_arena *arena, const kg_npy *npy)
{
    kg_text text = {.arena = arena};
    if (npy->fields)
        kg_text_print(&text, "{'descr': %s", npy->fields);
    else
        kg_text_print(&text, "{'descr': '%s'", npy->dtype ? type_codes[npy->dtype] : "|V1");
    kg_text_print(&text, ", 'fortran_order': False, 'shape': (");
    for (size_t axis = 0; axis < npy->rank; axis++)
        kg_text_print(&text, "%s%zu", axis ? ", " : "", npy->shape[axis]);
    kg_text_print(&text, "%s), }", npy->rank == 1 ? "," : "");
    return text.data;
}
