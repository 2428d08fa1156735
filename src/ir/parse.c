/* Parses the text form, a line at a time and without recursion. It checks only what it needs to
 * build the structure, and leaves types and visibility to the validator. */
#include "ir/scanner.h"
#include "ir/spelling.h"
#include "ir/text.h"

#include <limits.h>
#include <string.h>

/* Passes recurse into regions, so their depth is bounded here. */
enum { MAX_DEPTH = 2048 };

typedef struct entry {
    kg_word label;
    kg_value *value;
    kg_buffer *buffer;
    kg_op op;
} entry;

typedef KG_VECTOR(entry) table; /* hashed; the capacity is a power of two */

/* A label, with what the text says of it before its value can be made. */
typedef struct definition {
    kg_word label;
    unsigned flags;
    const char *name;
    kg_position position;
    bool has_position;
} definition;

typedef struct origin {
    kg_buffer *buffer;
    kg_word label;
    unsigned line;
} origin;

typedef struct parser {
    kg_scanner s;
    kg_module *module;
    table ops, declarations, values;
    KG_VECTOR(definition) definitions; /* the list that was read last */
    KG_VECTOR(origin) origins;
    KG_VECTOR(unsigned) lines; /* by value id */
    kg_region *region;
    unsigned depth;
} parser;

/* ---- Labels ---- */

/* The entry that has this label, or the empty one where it belongs. */
static entry *find_entry(const table *labels, kg_word label)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < label.length; i++)
        hash = (hash + (unsigned char)label.start[i]) * UINT64_C(0x9e3779b97f4a7c15);
    for (hash >>= 32;; hash++) {
        entry *found = &labels->items[hash & (labels->capacity - 1)];
        if (!found->label.length || (found->label.length == label.length &&
                                     memcmp(found->label.start, label.start, label.length) == 0))
            return found;
    }
}

static void grow_table(parser *p, table *labels)
{
    table old = *labels;
    labels->capacity = old.capacity ? 4 * old.capacity : 256;
    labels->items = KG_NEW_ARRAY(p->module->scratch, entry, labels->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.items[i].label.length)
            *find_entry(labels, old.items[i].label) = old.items[i];
}

static entry *define(parser *p, table *labels, kg_word label)
{
    if (2 * labels->count >= labels->capacity)
        grow_table(p, labels);
    entry *added = find_entry(labels, label);
    if (added->label.length)
        kg_scan_fail_word(&p->s, "a second definition of", label);
    added->label = label;
    labels->count++;
    return added;
}

static const entry *look_up(parser *p, const table *labels, kg_word label)
{
    const entry *found = labels->capacity ? find_entry(labels, label) : NULL;
    if (!found || !found->label.length)
        kg_scan_fail_word(&p->s, "nothing is called", label);
    return found;
}

static kg_word parse_label(parser *p, char sigil)
{
    kg_scan_expect(&p->s, sigil);
    return kg_scan_word(&p->s);
}

static kg_buffer *look_up_buffer(parser *p, kg_word label)
{
    kg_buffer *buffer = look_up(p, &p->declarations, label)->buffer;
    if (!buffer)
        kg_scan_fail_word(&p->s, "expected a buffer, not", label);
    return buffer;
}

/* ---- Small parts ---- */

#define TAKE_ANY(p, words) kg_scan_take_any(&(p)->s, words, KG_LENGTH(words))

static int require(parser *p, int choice, const char *problem)
{
    if (choice < 0)
        kg_scan_fail(&p->s, problem);
    return choice;
}

/* KG_VOID for any other word. */
static kg_type type_named(kg_word word)
{
    for (kg_type type = KG_BOOL; type < KG_TYPE_COUNT; type++)
        if (kg_word_is(word, kg_type_name(type)))
            return type;
    return KG_VOID;
}

static kg_dtype parse_dtype(parser *p)
{
    kg_word word = kg_scan_word(&p->s);
    for (kg_dtype dtype = KG_DTYPE_UNKNOWN; dtype <= KG_DTYPE_FLOAT64; dtype++)
        if (kg_word_is(word, kg_dtype_name(dtype)))
            return dtype;
    kg_scan_fail_word(&p->s, "expected an element type, not", word);
}

/* Returns whether there is a position. */
static bool parse_source(parser *p, const char **name, kg_position *position)
{
    if (kg_scan_peek(&p->s) == '"')
        *name = kg_scan_string(&p->s);
    return kg_scan_take_position(&p->s, position);
}

/* ---- Operands ---- */

static kg_value *parse_named_leaf(parser *p, kg_word word)
{
    kg_op op = look_up(p, &p->ops, word)->op;
    if (op == KG_OP_SLOT)
        return kg_leaf(p->module, op, KG_I32, 0, NULL);
    kg_scan_expect(&p->s, ':');
    if (op == KG_OP_LANE)
        return kg_leaf(p->module, op, KG_I32, kg_scan_number(&p->s, KG_WARP_THREADS), NULL);
    if (op == KG_OP_ADDRESS || op == KG_OP_BUFFER_SIZE)
        return kg_leaf(p->module, op, KG_I64, 0, look_up_buffer(p, parse_label(p, '$')));
    if (!kg_op_has_axis(op))
        kg_scan_fail_word(&p->s, "expected an operand, not", word);
    int axis = require(p, TAKE_ANY(p, kg_axis_words), "expected x, y or z");
    return kg_leaf(p->module, op, KG_I32, (uint64_t)axis, NULL);
}

static kg_value *parse_leaf(parser *p)
{
    kg_word word = kg_scan_word(&p->s);
    if (kg_word_is(word, "true") || kg_word_is(word, "false"))
        return kg_int(p->module, KG_BOOL, *word.start == 't');
    kg_type type = type_named(word);
    if (type == KG_VOID)
        return parse_named_leaf(p, word);
    kg_scan_expect(&p->s, ':');
    if (kg_scan_take_word(&p->s, "undef"))
        return kg_undef(p->module, type);
    return kg_leaf(p->module, KG_OP_CONST, type, kg_scan_constant(&p->s, type), NULL);
}

/* `buffer` is NULL where the list cannot name one. */
static void parse_operands(parser *p, kg_values *operands, kg_buffer **buffer)
{
    char next = kg_scan_peek(&p->s);
    if (next == '\n' || next == '"' || next == '@' || kg_word_is(kg_scan_peek_word(&p->s), "text"))
        return;
    do {
        char sigil = kg_scan_peek(&p->s);
        entry found = {0};
        if (sigil == '%' || sigil == '$')
            found =
                *look_up(p, sigil == '%' ? &p->values : &p->declarations, parse_label(p, sigil));
        else
            found.value = parse_leaf(p);
        if (found.value)
            KG_PUSH(p->module->arena, *operands, found.value);
        else if (buffer && !*buffer && !operands->count)
            *buffer = found.buffer;
        else
            kg_scan_fail_word(&p->s, "expected a value, not the buffer", found.label);
    } while (kg_scan_take(&p->s, ','));
}

/* ---- Instructions ---- */

static uint64_t parse_immediate(parser *p, kg_op op)
{
    if (op == KG_OP_FENCE)
        return (uint64_t)require(p, TAKE_ANY(p, kg_scope_words), "expected block or device");
    if (!kg_op_has_combiner(op))
        return kg_scan_number(&p->s, UINT64_MAX);
    for (kg_combiner combiner = 0; combiner < KG_COMBINER_COUNT; combiner++)
        if (kg_scan_take_word(&p->s, kg_combiner_name(combiner)))
            return combiner;
    kg_scan_fail(&p->s, "expected a combiner");
}

static void parse_modifiers(parser *p, kg_value *value)
{
    while (kg_scan_take(&p->s, '.')) {
        int flag = TAKE_ANY(p, kg_flag_words);
        if (flag >= 0)
            value->flags |= 1U << flag;
        else
            value->imm = parse_immediate(p, value->op);
    }
}

static void parse_definitions(parser *p)
{
    do {
        definition read = {.label = parse_label(p, '%')};
        while (kg_scan_take(&p->s, '.'))
            read.flags |= 1U << require(p, TAKE_ANY(p, kg_flag_words), "expected a flag");
        read.has_position = parse_source(p, &read.name, &read.position);
        KG_PUSH(p->module->scratch, p->definitions, read);
    } while (kg_scan_take(&p->s, ','));
}

/* Makes the pending definitions projections of `owner`, whose types come later. */
static kg_values define_projections(parser *p, kg_op op, kg_value *owner)
{
    kg_values projections = {0};
    for (size_t i = 0; i < p->definitions.count; i++) {
        const definition *read = &p->definitions.items[i];
        kg_value *projection = kg_value_create(p->module, op, KG_VOID);
        projection->owner = owner;
        projection->imm = i;
        projection->flags = read->flags;
        projection->name = read->name;
        projection->position = read->has_position ? read->position : owner->position;
        define(p, &p->values, read->label)->value = projection;
        KG_PUSH(p->module->arena, projections, projection);
    }
    p->definitions.count = 0;
    return projections;
}

/* An if's results have the types that its first region yields. A loop's variables have those of
 * their initial values, and its trip that of the limit. */
static void infer_types(const kg_value *control, const kg_values *projections)
{
    bool is_loop = control->op == KG_OP_LOOP;
    const kg_values *from = is_loop ? &control->args : &control->regions[0]->yields;
    for (size_t i = 0; i < projections->count && i < from->count; i++)
        projections->items[i]->type = from->items[is_loop && i == 0 ? from->count - 1 : i]->type;
}

static void open_control(parser *p, kg_value *control)
{
    control->results = define_projections(p, KG_OP_RESULT, control);
    if (kg_scan_take_word(&p->s, "with")) {
        parse_definitions(p);
        control->regions[0]->params = define_projections(p, KG_OP_PARAM, control);
        infer_types(control, &control->regions[0]->params);
    }
    kg_scan_expect(&p->s, '{');
    if (++p->depth > MAX_DEPTH)
        kg_scan_fail(&p->s, "branches and loops are nested too deeply");
    p->region = control->regions[0];
}

static void close_region(parser *p)
{
    kg_value *control = p->region->owner;
    if (control && control->regions[1] && p->region == control->regions[0] &&
        kg_scan_take_word(&p->s, "else")) {
        kg_scan_expect(&p->s, '{');
        p->region = control->regions[1];
        return;
    }
    p->region = kg_region_parent(p->region);
    if (control) {
        infer_types(control, &control->results);
        p->depth--;
    }
}

static void define_result(parser *p, kg_value *inst)
{
    if (p->definitions.count > 1)
        kg_scan_fail(&p->s, "only if and loop have several results");
    if (!p->definitions.count)
        return;
    inst->type = type_named(kg_scan_word(&p->s));
    if (inst->type == KG_VOID)
        kg_scan_fail(&p->s, "expected the result's type");
    define(p, &p->values, p->definitions.items[0].label)->value = inst;
    p->definitions.count = 0;
}

static kg_value *add_instruction(parser *p)
{
    kg_word word = kg_scan_word(&p->s);
    kg_op op = look_up(p, &p->ops, word)->op;
    if (kg_ops[op].class == KG_CLASS_LEAF || kg_ops[op].class == KG_CLASS_PROJECTION)
        kg_scan_fail_word(&p->s, "expected an instruction, not", word);
    kg_value *inst = kg_value_create(p->module, op, KG_VOID);
    kg_insert(p->region, NULL, inst);
    while (p->lines.count <= inst->id)
        KG_PUSH(p->module->scratch, p->lines, p->s.line);
    return inst;
}

static void parse_instruction(parser *p)
{
    if (kg_scan_peek(&p->s) == '%') {
        parse_definitions(p);
        kg_scan_expect(&p->s, '=');
    }
    kg_value *inst = add_instruction(p);
    parse_modifiers(p, inst);
    if (!inst->regions[0])
        define_result(p, inst);
    parse_operands(p, &inst->args, &inst->buffer);
    if (kg_scan_take_word(&p->s, "text"))
        inst->text = kg_scan_string(&p->s);
    parse_source(p, &inst->name, &inst->position);
    if (inst->regions[0])
        open_control(p, inst);
}

static void parse_body_line(parser *p)
{
    if (kg_scan_take(&p->s, '}'))
        close_region(p);
    else if (p->region->yields.count)
        kg_scan_fail(&p->s, "expected '}' after a yield");
    else if (kg_scan_take_word(&p->s, "yield"))
        parse_operands(p, &p->region->yields, NULL);
    else
        parse_instruction(p);
}

static void parse_function(parser *p)
{
    kg_function *function = kg_module_add_function(p->module, kg_scan_string(&p->s));
    if (kg_scan_take_word(&p->s, "dynamic_bytes"))
        function->dynamic_bytes = kg_scan_number(&p->s, INT64_MAX);
    kg_scan_take_position(&p->s, &function->position);
    kg_scan_expect(&p->s, '{');
    p->values = (table){0};
    for (p->region = function->body; p->region; parse_body_line(p)) {
        kg_scan_end_line(&p->s);
        if (!kg_scan_find_line(&p->s))
            kg_scan_fail(&p->s, "the text ends inside a function");
    }
    kg_flaw flaw = kg_find_flaw(function);
    if (flaw.inst)
        p->s.line = p->lines.items[flaw.inst->id];
    if (flaw.problem)
        kg_scan_fail(&p->s, flaw.problem);
}

static void parse_backward(parser *p)
{
    parse_function(p);
    p->module->backward = p->module->functions.items[--p->module->functions.count];
}

/* ---- Declarations ---- */

static void parse_declaration_end(parser *p, int *parameter, const char **name,
                                  kg_position *position)
{
    if (kg_scan_take_word(&p->s, "parameter"))
        *parameter = (int)kg_scan_number(&p->s, INT_MAX);
    parse_source(p, name, position);
}

static void parse_member(parser *p, kg_element *element)
{
    kg_member member = {.name = kg_scan_string(&p->s)};
    member.dtype = parse_dtype(p);
    member.offset = kg_scan_number(&p->s, INT64_MAX);
    member.count = kg_scan_number(&p->s, INT64_MAX);
    KG_PUSH(p->module->arena, element->members, member);
}

/* Returns false where no attribute comes next. */
static bool parse_buffer_attribute(parser *p, kg_buffer *buffer)
{
    kg_scanner *s = &p->s;
    int role = TAKE_ANY(p, kg_role_words);
    if (role >= 0)
        buffer->role = (kg_role)role;
    else if (kg_scan_take_word(s, "any_type"))
        buffer->takes_any_type = true;
    else if (kg_scan_take_word(s, "dynamic"))
        buffer->is_dynamic = true;
    else if (kg_scan_take_word(s, "aligned"))
        buffer->is_aligned = true;
    else if (kg_scan_take_word(s, "temporary"))
        buffer->is_temporary = true;
    else if (!buffer->initial && kg_scan_take_word(s, "size"))
        buffer->size = kg_scan_number(s, INT64_MAX);
    else if (kg_scan_take_word(s, "offset"))
        buffer->offset = (int64_t)kg_scan_number(s, INT64_MAX);
    else if (kg_scan_take_word(s, "initial"))
        buffer->initial = kg_scan_bytes(s, buffer->size);
    else if (kg_scan_take_word(s, "element"))
        buffer->element.bytes = kg_scan_number(s, INT64_MAX);
    else if (kg_scan_take_word(s, "member"))
        parse_member(p, &buffer->element);
    else if (kg_scan_take_word(s, "origin"))
        KG_PUSH(p->module->scratch, p->origins, (origin){buffer, parse_label(p, '$'), s->line});
    else
        return false;
    return true;
}

static void parse_buffer(parser *p)
{
    kg_word label = parse_label(p, '$');
    const char *name = kg_copy_string(p->module->arena, label.start, label.length);
    kg_space space = (kg_space)require(p, TAKE_ANY(p, kg_space_words), "expected a space");
    kg_buffer *buffer =
        kg_module_add_buffer(p->module, name, space, KG_ROLE_USER, parse_dtype(p), 0);
    define(p, &p->declarations, label)->buffer = buffer;
    while (parse_buffer_attribute(p, buffer))
        continue;
    parse_declaration_end(p, &buffer->parameter, &buffer->name, &buffer->position);
}

static void parse_scalar(parser *p)
{
    kg_word label = parse_label(p, '$');
    kg_scalar read = {.name = kg_copy_string(p->module->arena, label.start, label.length),
                      .dtype = parse_dtype(p),
                      .parameter = -1};
    parse_declaration_end(p, &read.parameter, &read.name, &read.position);
    kg_value *leaf = kg_module_add_scalar(p->module, read.name, read.dtype, read.parameter);
    p->module->scalars.items[leaf->imm].position = read.position;
    define(p, &p->declarations, label)->value = leaf;
}

static void parse_module_line(parser *p)
{
    if (kg_scan_take_word(&p->s, "block"))
        for (int axis = 0; axis < 3; axis++)
            p->module->block[axis] = (uint32_t)kg_scan_number(&p->s, UINT32_MAX);
    else if (kg_scan_take_word(&p->s, "buffer"))
        parse_buffer(p);
    else if (kg_scan_take_word(&p->s, "scalar"))
        parse_scalar(p);
    else if (kg_scan_take_word(&p->s, "function"))
        parse_function(p);
    else if (kg_scan_take_word(&p->s, "backward"))
        parse_backward(p);
    else
        kg_scan_fail(&p->s, "expected block, buffer, scalar or function");
    kg_scan_end_line(&p->s);
}

kg_module *kg_parse_module(kg_arena *arena, const char *text, size_t length)
{
    text = length ? text : "";
    parser p = {.s = {.arena = arena, .at = text, .end = text + length, .line = 1},
                .module = kg_module_create(arena)};
    for (kg_op op = 0; op < KG_OP_COUNT; op++)
        define(&p, &p.ops, (kg_word){kg_ops[op].name, strlen(kg_ops[op].name)})->op = op;
    while (kg_scan_find_line(&p.s))
        parse_module_line(&p);
    /* An origin may be declared after the buffer that names it. */
    for (size_t i = 0; i < p.origins.count; i++) {
        p.s.line = p.origins.items[i].line;
        p.origins.items[i].buffer->origin = look_up_buffer(&p, p.origins.items[i].label);
    }
    return p.module;
}
