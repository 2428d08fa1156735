/* The spelling of types, constants, memory cells and routines. */
#include "ir/spelling.h"
#include "analysis/range.h"
#include "emit/printer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *kg_spell_type(const kg_printer *p, kg_type type, bool is_unsigned)
{
    return p->language->types[type][is_unsigned];
}

const char *kg_enclose(const kg_printer *p, kg_expression expression, kg_binding binding)
{
    return expression.binding < binding ? kg_format(p->arena, "(%s)", expression.text)
                                        : expression.text;
}

/* ---- Routines ---- */

void kg_define(kg_printer *p, const char *name, const char *text, kg_type type,
               kg_type operand_type)
{
    if (!kg_names_add(&p->defined, name))
        return;
    const char *vector = strstr(text, "$V") ? kg_spell_vector_type(p, type) : NULL;
    kg_text *out = &p->definitions;
    kg_text_print(out, "\n");
    for (const char *c = text; *c; c++) {
        if (*c != '$')
            kg_text_append(out, c, 1);
        else if (*++c == 'N')
            kg_text_print(out, "%s", name);
        else if (*c == 'V')
            kg_text_print(out, "%s", vector);
        else if (*c == 'B' || *c == 'W')
            kg_text_print(out, "%u", *c == 'B' ? kg_type_bits(type) : p->lanes);
        else
            kg_text_print(out, "%s", kg_spell_type(p, *c == 'S' ? operand_type : type, *c == 'U'));
    }
}

const char *kg_use_routine(kg_printer *p, const kg_routine *routine, kg_type type,
                           kg_type operand_type)
{
    if (routine->builtin)
        return routine->builtin;
    const char *name = kg_format(p->arena, "kg_%s", routine->name);
    if (type != KG_VOID && operand_type != KG_VOID && operand_type != type)
        name = kg_format(p->arena, "%s_%s_to", name, kg_type_name(operand_type));
    if (type != KG_VOID)
        name = kg_format(p->arena, "%s_%s", name, kg_type_name(type));
    const char *definition = routine->definition;
    int comment = *definition == '/' ? (int)strcspn(definition, "\n") + 1 : 0;
    const char *text = kg_format(p->arena, "%.*s%s%s", comment, definition,
                                 p->language->function_prefix, definition + comment);
    kg_define(p, name, text, type, operand_type);
    return name;
}

const char *kg_use_atomic(kg_printer *p, const kg_routine *routine, kg_type type, kg_space space)
{
    if (routine->builtin || !strstr(routine->definition, "$A"))
        return kg_use_routine(p, routine, type, KG_VOID);
    kg_text text = {.arena = p->arena};
    const char *rest = routine->definition;
    for (const char *mark; (mark = strstr(rest, "$A")); rest = mark + 2)
        kg_text_print(&text, "%.*s%s", (int)(mark - rest), rest, p->language->spaces[space]);
    kg_text_print(&text, "%s", rest);
    kg_routine placed = *routine;
    placed.name = kg_format(p->arena, "%s_%s", kg_space_words[space], routine->name);
    placed.definition = text.data;
    return kg_use_routine(p, &placed, type, KG_VOID);
}

/* ---- Constants ---- */

static kg_expression literal(const char *text, bool is_unsigned)
{
    return (kg_expression){text, *text == '-' ? KG_BINDS_PREFIX : KG_BINDS_ATOM, is_unsigned, NULL,
                           NULL};
}

static kg_expression spell_integer(const kg_printer *p, kg_type type, uint64_t bits,
                                   bool is_unsigned)
{
    const char *suffix = type == KG_I64 ? p->language->long_suffix : "";
    const char *sign = is_unsigned && type >= KG_I32 ? "U" : "";
    int64_t number = kg_bits_to_signed(type, bits);
    const char *text = NULL;
    if (is_unsigned && bits > UINT16_MAX)
        text = kg_format(p->arena, "0x%" PRIx64 "%s%s", bits, sign, suffix);
    else if (is_unsigned)
        text = kg_format(p->arena, "%" PRIu64 "%s%s", bits, sign, suffix);
    else if (type >= KG_I32 && bits == (kg_type_mask(type) >> 1) + 1)
        text = kg_format(p->arena, "(%" PRId64 "%s - 1)", number + 1, suffix);
    else
        text = kg_format(p->arena, "%" PRId64 "%s", number, suffix);
    return literal(text, is_unsigned);
}

/* The fewest digits that read back as `number`, in the locale of the process. */
static const char *shortest_digits(kg_arena *arena, kg_type type, double number)
{
    if (number == floor(number) && fabs(number) < 1e9)
        return kg_format(arena, "%.1f", number);
    for (int digits = 1;; digits++) {
        const char *text = kg_format(arena, "%.*g", digits, number);
        double read = type == KG_F32 ? strtof(text, NULL) : strtod(text, NULL);
        if (digits >= 17 || read == number)
            return text;
    }
}

static kg_expression spell_finite(const kg_printer *p, kg_type type, double number)
{
    const char *digits = shortest_digits(p->arena, type, number);
    int whole = (int)strspn(digits, "-0123456789");
    const char *rest = digits + whole + strcspn(digits + whole, "0123456789e");
    const char *point = *rest == 'e' ? "" : *rest ? "." : ".0";
    const char *suffix = type == KG_F32 ? "f" : "";
    return literal(kg_format(p->arena, "%.*s%s%s%s", whole, digits, point, rest, suffix), false);
}

kg_expression kg_spell_constant(kg_printer *p, kg_type type, uint64_t bits, bool is_unsigned)
{
    if (type == KG_BOOL)
        return literal(bits ? "true" : "false", false);
    if (kg_type_is_integer(type))
        return spell_integer(p, type, bits, is_unsigned);
    if (kg_type_size(type) == 2)
        return literal(kg_format(p->arena, "0x%04" PRIx64, bits), false);
    double number = kg_bits_to_float(type, bits);
    if (isfinite(number))
        return spell_finite(p, type, number);

    kg_type integer = kg_integer_type(kg_type_size(type));
    const kg_routine *cast = kg_find_routine(p->language, "bitcast", type, integer);
    return literal(kg_format(p->arena, "%s((%s)0x%" PRIx64 ")",
                             kg_use_routine(p, cast, type, integer),
                             kg_spell_type(p, integer, false), bits),
                   false);
}

/* ---- Memory ---- */

const char *kg_spell_element(const kg_printer *p, const kg_buffer *buffer)
{
    kg_type element = p->buffers[buffer->id].element;
    return element == KG_VOID ? kg_spell_type(p, KG_I8, true) : kg_spell_type(p, element, false);
}

/* A type through which memory of any other type may be accessed. */
static const char *use_aliasing_type(kg_printer *p, kg_type type)
{
    const char *name = kg_format(p->arena, "kg_any_%s", kg_type_name(type));
    kg_define(p, name, "typedef __attribute__((may_alias)) $T $N;\n", type, KG_VOID);
    return name;
}

static kg_expression spell_place(kg_printer *p, const kg_value *access)
{
    const kg_value *place = kg_arg(access, 0);
    if (kg_is_const(place))
        return literal(kg_format(p->arena, "%" PRId64, kg_const_signed(place)), false);
    if (place->op == KG_OP_ZEXT && kg_notes(p, place)->is_inlined &&
        kg_arg(place, 0)->type == KG_I32)
        return kg_spell_as(p, kg_arg(place, 0), true);
    return kg_favours_tidiness(p) && kg_value_range(p->module, place).low >= 0
               ? kg_spell_operand(p, place)
               : kg_spell_as(p, place, false);
}

/* The cell as `type`; NULL is the type that the buffer is declared with. */
static kg_expression spell_cell_as(kg_printer *p, const kg_value *access, const char *type)
{
    const kg_buffer_notes *buffer = &p->buffers[access->buffer->id];
    const char *constant = kg_format(p->arena, "%s%s", buffer->is_written ? "" : "const ",
                                     p->language->spaces[access->buffer->space]);
    kg_expression place = spell_place(p, access);
    if (!kg_notes(p, access)->takes_index)
        return (kg_expression){kg_format(p->arena, "*(%s%s *)((%schar *)%s + %s)", constant,
                                         type ? type : kg_spell_element(p, access->buffer),
                                         constant, buffer->name,
                                         kg_enclose(p, place, KG_BINDS_PRODUCT)),
                               KG_BINDS_PREFIX, false, NULL, NULL};
    const char *array =
        type ? kg_format(p->arena, "((%s%s *)%s)", constant, type, buffer->name) : buffer->name;
    return literal(kg_format(p->arena, "%s[%s]", array, place.text), false);
}

kg_expression kg_spell_cell(kg_printer *p, const kg_value *access)
{
    kg_type type = kg_access_type(access);
    bool is_declared = p->buffers[access->buffer->id].element == type;
    const char *spelling = is_declared ? NULL : use_aliasing_type(p, type);
    if (access->flags & KG_VOLATILE)
        spelling =
            kg_format(p->arena, "volatile %s", spelling ? spelling : kg_spell_type(p, type, false));
    return spell_cell_as(p, access, spelling);
}

const char *kg_spell_address(kg_printer *p, const kg_value *access, bool is_unsigned)
{
    const char *type = kg_spell_type(p, kg_access_type(access), is_unsigned);
    bool is_declared = strcmp(type, kg_spell_element(p, access->buffer)) == 0;
    const char *cell = spell_cell_as(p, access, is_declared ? NULL : type).text;
    return *cell == '*' ? cell + 1 : kg_format(p->arena, "&%s", cell);
}
