/* Prints the text form. Values are numbered as they are printed, so the text depends on the
 * module's contents and not on its history. Invalid IR prints too, for the validator's messages. */
#include "ir/spelling.h"
#include "ir/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct printer {
    kg_text *out;
    const kg_module *module;
    const char **labels; /* of the buffers, then of the scalars */
    uint32_t *numbers;   /* by id: one more than the printed number, 0 before the definition */
    uint32_t defined;
    const char *file; /* of the last position printed */
} printer;

/* ---- Words ---- */

static void put(printer *p, const char *text)
{
    kg_text_append(p->out, text, strlen(text));
}

static void put_string(printer *p, const char *text)
{
    put(p, "\"");
    for (; text && *text; text++) {
        unsigned char c = (unsigned char)*text;
        if (c < ' ' || c > '~' || c == '"' || c == '\\')
            kg_text_print(p->out, "\\%02x", c);
        else
            kg_text_append(p->out, text, 1);
    }
    put(p, "\"");
}

static void put_position(printer *p, kg_position position)
{
    put(p, " @");
    if (!position.file)
        return;
    if (!p->file || strcmp(p->file, position.file) != 0) {
        put_string(p, position.file);
        put(p, ":");
        p->file = position.file;
    }
    kg_text_print(p->out, "%u:%u", position.line, position.column);
}

static bool same_position(kg_position a, kg_position b)
{
    if (!a.file || !b.file)
        return a.file == b.file;
    return a.line == b.line && a.column == b.column && strcmp(a.file, b.file) == 0;
}

/* The name and the position, where they are not what the parser would assume. */
static void put_source(printer *p, const char *name, kg_position position, kg_position assumed)
{
    if (name) {
        put(p, " ");
        put_string(p, name);
    }
    if (!same_position(position, assumed))
        put_position(p, position);
}

/* The fewest digits that give the same bits, with a point whatever the locale says. */
static void put_float(printer *p, kg_type type, uint64_t bits)
{
    double number = kg_bits_to_float(type, bits);
    if (!isfinite(number)) {
        kg_text_print(p->out, "0x%" PRIx64, bits);
        return;
    }
    char digits[64];
    for (int precision = 6; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, number);
        if (kg_float_to_bits(type, strtod(digits, NULL)) == bits)
            break;
    }
    size_t whole = strspn(digits, "0123456789+-e");
    kg_text_append(p->out, digits, whole);
    if (digits[whole]) {
        put(p, ".");
        put(p, digits + whole + strcspn(digits + whole, "0123456789"));
    }
}

/* ---- Labels of buffers and scalars ---- */

static bool is_word(const char *name)
{
    if (!name || !*name || (*name >= '0' && *name <= '9'))
        return false;
    while (kg_is_word_character(*name))
        name++;
    return !*name;
}

static const char *declared_name(const kg_module *module, size_t index)
{
    size_t buffers = module->buffers.count;
    return index < buffers ? module->buffers.items[index]->name
                           : module->scalars.items[index - buffers].name;
}

/* The name itself, where it is a word that no earlier declaration has. */
static const char *choose_label(const kg_module *module, size_t index)
{
    const char *name = declared_name(module, index);
    if (!is_word(name))
        return kg_format(module->scratch, "%zu", index);
    for (size_t i = 0; i < index; i++) {
        const char *earlier = declared_name(module, i);
        if (earlier && strcmp(earlier, name) == 0)
            return kg_format(module->scratch, "%zu_%s", index, name);
    }
    return name;
}

static void put_label(printer *p, size_t index)
{
    if (index >= p->module->buffers.count + p->module->scalars.count) {
        put(p, "$?");
        return;
    }
    if (!p->labels[index])
        p->labels[index] = choose_label(p->module, index);
    put(p, "$");
    put(p, p->labels[index]);
}

/* ---- Values ---- */

static void put_constant(printer *p, const kg_value *constant)
{
    if (constant->type == KG_BOOL) {
        put(p, constant->imm ? "true" : "false");
        return;
    }
    kg_text_print(p->out, "%s:", kg_type_name(constant->type));
    if (kg_type_is_float(constant->type))
        put_float(p, constant->type, constant->imm);
    else
        kg_text_print(p->out, "%" PRId64, kg_const_signed(constant));
}

static void put_leaf(printer *p, const kg_value *leaf)
{
    if (leaf->op == KG_OP_CONST) {
        put_constant(p, leaf);
    } else if (leaf->op == KG_OP_UNDEF) {
        kg_text_print(p->out, "%s:undef", kg_type_name(leaf->type));
    } else if (leaf->op == KG_OP_SCALAR) {
        put_label(p, p->module->buffers.count + leaf->imm);
    } else if (kg_op_has_axis(leaf->op)) {
        kg_text_print(p->out, "%s:%s", kg_ops[leaf->op].name,
                      leaf->imm < KG_LENGTH(kg_axis_words) ? kg_axis_words[leaf->imm] : "?");
    } else if (leaf->op == KG_OP_LANE) {
        kg_text_print(p->out, "lane:%" PRIu64, leaf->imm);
    } else {
        put(p, kg_ops[leaf->op].name);
        if (leaf->buffer) {
            put(p, ":");
            put_label(p, leaf->buffer->id);
        }
    }
}

static void put_operand(printer *p, const kg_value *value)
{
    if (value && kg_class(value) == KG_CLASS_LEAF)
        put_leaf(p, value);
    else if (value && value->id < p->module->value_count && p->numbers[value->id])
        kg_text_print(p->out, "%%%" PRIu32, p->numbers[value->id] - 1);
    else
        kg_text_print(p->out, "%%?%s", value ? kg_ops[value->op].name : "null");
}

static void put_operands(printer *p, const kg_values *operands, bool continues_list)
{
    for (size_t i = 0; i < operands->count; i++) {
        put(p, i || continues_list ? ", " : " ");
        put_operand(p, operands->items[i]);
    }
}

static void put_flags(printer *p, unsigned flags)
{
    for (size_t i = 0; i < KG_LENGTH(kg_flag_words); i++)
        if (flags >> i & 1)
            kg_text_print(p->out, ".%s", kg_flag_words[i]);
}

static void put_definition(printer *p, const kg_value *value)
{
    if (value->id < p->module->value_count)
        p->numbers[value->id] = ++p->defined;
    put_operand(p, value);
}

static void put_projections(printer *p, const kg_values *projections, const kg_value *owner)
{
    for (size_t i = 0; i < projections->count; i++) {
        const kg_value *projection = projections->items[i];
        put(p, i ? ", " : "");
        put_definition(p, projection);
        put_flags(p, projection->flags);
        put_source(p, projection->name, projection->position, owner->position);
    }
}

/* ---- Instructions ---- */

static void put_op(printer *p, const kg_value *inst)
{
    put(p, kg_ops[inst->op].name);
    if (kg_op_has_combiner(inst->op) && inst->imm < KG_COMBINER_COUNT)
        kg_text_print(p->out, ".%s", kg_combiner_name((kg_combiner)inst->imm));
    else if (inst->op == KG_OP_FENCE && inst->imm < KG_LENGTH(kg_scope_words))
        kg_text_print(p->out, ".%s", kg_scope_words[inst->imm]);
    else if (inst->imm)
        kg_text_print(p->out, ".%" PRIu64, inst->imm);
    put_flags(p, inst->flags);
}

static void put_line(printer *p, const kg_value *inst)
{
    if (inst->type != KG_VOID)
        put_definition(p, inst);
    put_projections(p, &inst->results, inst);
    if (inst->type != KG_VOID || inst->results.count)
        put(p, " = ");
    put_op(p, inst);
    if (inst->type != KG_VOID)
        kg_text_print(p->out, " %s", kg_type_name(inst->type));
    if (inst->buffer) {
        put(p, " ");
        put_label(p, inst->buffer->id);
    }
    put_operands(p, &inst->args, inst->buffer != NULL);
    if (inst->text) {
        put(p, " text ");
        put_string(p, inst->text);
    }
    put_source(p, inst->name, inst->position, KG_NOWHERE);
    if (inst->regions[0] && inst->regions[0]->params.count) {
        put(p, " with ");
        put_projections(p, &inst->regions[0]->params, inst);
    }
}

static void put_indent(printer *p, int depth)
{
    kg_text_print(p->out, "%*s", 2 * depth, "");
}

static void put_region(printer *p, const kg_region *region, int depth);

static void put_regions(printer *p, const kg_value *control, int depth)
{
    put(p, " {\n");
    put_region(p, control->regions[0], depth + 1);
    const kg_region *otherwise = control->regions[1];
    if (otherwise && (otherwise->first || otherwise->yields.count)) {
        put_indent(p, depth);
        put(p, "} else {\n");
        put_region(p, otherwise, depth + 1);
    }
    put_indent(p, depth);
    put(p, "}");
}

static void put_region(printer *p, const kg_region *region, int depth)
{
    KG_FOR_EACH (inst, region) {
        put_indent(p, depth);
        put_line(p, inst);
        if (inst->regions[0])
            put_regions(p, inst, depth);
        put(p, "\n");
    }
    if (region->yields.count) {
        put_indent(p, depth);
        put(p, "yield");
        put_operands(p, &region->yields, false);
        put(p, "\n");
    }
}

static void put_function(printer *p, const kg_function *function)
{
    p->defined = 0;
    put(p, function == p->module->backward ? "backward " : "function ");
    put_string(p, function->name);
    if (function->dynamic_bytes)
        kg_text_print(p->out, " dynamic_bytes %" PRIu64, function->dynamic_bytes);
    put_source(p, NULL, function->position, KG_NOWHERE);
    put(p, " {\n");
    put_region(p, function->body, 1);
    put(p, "}\n");
}

/* ---- Declarations ---- */

static void end_declaration(printer *p, size_t index, int parameter, kg_position position)
{
    if (parameter >= 0)
        kg_text_print(p->out, " parameter %d", parameter);
    const char *name = declared_name(p->module, index);
    put_source(p, name == p->labels[index] ? NULL : name ? name : "", position, KG_NOWHERE);
    put(p, "\n");
}

static void put_bytes(printer *p, const uint8_t *bytes, uint64_t count)
{
    static const char digits[] = "0123456789abcdef";
    put(p, "0x");
    for (uint64_t i = 0; i < count; i++)
        kg_text_append(p->out, (char[]){digits[bytes[i] >> 4], digits[bytes[i] & 15]}, 2);
}

static void put_element(printer *p, const kg_element *element)
{
    if (element->bytes)
        kg_text_print(p->out, " element %" PRIu64, element->bytes);
    for (size_t i = 0; i < element->members.count; i++) {
        const kg_member *member = &element->members.items[i];
        put(p, " member ");
        put_string(p, member->name);
        kg_text_print(p->out, " %s %zu %zu", kg_dtype_name(member->dtype), member->offset,
                      member->count);
    }
}

static void put_buffer(printer *p, const kg_buffer *buffer)
{
    put(p, "buffer ");
    put_label(p, buffer->id);
    kg_text_print(p->out, " %s %s", kg_space_words[buffer->space], kg_dtype_name(buffer->dtype));
    if (buffer->role != KG_ROLE_USER)
        kg_text_print(p->out, " %s", kg_role_words[buffer->role]);
    put(p, buffer->takes_any_type ? " any_type" : "");
    put(p, buffer->is_dynamic ? " dynamic" : "");
    put(p, buffer->is_aligned ? " aligned" : "");
    put(p, buffer->is_temporary ? " temporary" : "");
    if (buffer->size)
        kg_text_print(p->out, " size %" PRIu64, buffer->size);
    if (buffer->offset >= 0)
        kg_text_print(p->out, " offset %" PRId64, buffer->offset);
    put_element(p, &buffer->element);
    if (buffer->origin) {
        put(p, " origin ");
        put_label(p, buffer->origin->id);
    }
    if (buffer->initial) {
        put(p, " initial ");
        put_bytes(p, buffer->initial, buffer->size);
    }
    end_declaration(p, buffer->id, buffer->parameter, buffer->position);
}

static void put_scalar(printer *p, size_t index)
{
    const kg_scalar *scalar = &p->module->scalars.items[index];
    put(p, "scalar ");
    put_label(p, p->module->buffers.count + index);
    kg_text_print(p->out, " %s", kg_dtype_name(scalar->dtype));
    end_declaration(p, p->module->buffers.count + index, scalar->parameter, scalar->position);
}

static printer start_printing(kg_text *out, const kg_module *module)
{
    size_t declarations = module->buffers.count + module->scalars.count;
    kg_text_append(out, "", 0);
    return (printer){.out = out,
                     .module = module,
                     .labels = KG_NEW_ARRAY(module->scratch, const char *, declarations),
                     .numbers = KG_NEW_ARRAY(module->scratch, uint32_t, module->value_count)};
}

void kg_print_module(kg_text *out, const kg_module *module)
{
    printer p = start_printing(out, module);
    const uint32_t *block = module->block;
    if (block[0] || block[1] || block[2])
        kg_text_print(out, "block %" PRIu32 " %" PRIu32 " %" PRIu32 "\n", block[0], block[1],
                      block[2]);
    for (size_t i = 0; i < module->buffers.count; i++)
        put_buffer(&p, module->buffers.items[i]);
    for (size_t i = 0; i < module->scalars.count; i++)
        put_scalar(&p, i);
    for (size_t i = 0; i < module->functions.count; i++)
        put_function(&p, module->functions.items[i]);
    if (module->backward)
        put_function(&p, module->backward);
}

void kg_print_function(kg_text *out, const kg_function *function)
{
    printer p = start_printing(out, function->module);
    put_function(&p, function);
}

void kg_print_instruction(kg_text *out, const kg_function *function, const kg_value *inst)
{
    kg_text earlier = {.arena = function->module->scratch};
    printer p = start_printing(&earlier, function->module);
    KG_WALK (before, function->body) {
        if (before == inst)
            break;
        put_line(&p, before);
    }
    p.out = out;
    put_line(&p, inst);
}
