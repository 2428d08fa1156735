/* Reads PTX one statement at a time. A register becomes a variable, and an instruction a block that
 * computes each lane from its row of ptx_forms.def and then writes the results. */
#include "import/ptx.h"
#include "import/ptx_forms.h"
#include "import/tokens.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NUMBERED_REGISTERS = 1024 };

/* Each lane is a C++ expression. */
typedef struct operand {
    kg_strings lanes;
    const char *second; /* behind a `|` */
    const char *offset; /* of an address; else NULL */
} operand;

typedef KG_VECTOR(operand) operands;

typedef struct reader {
    kg_arena *arena;
    kg_position position;
    const char *at;
    size_t operand_count;
    kg_strings registers; /* by number; "" once out of scope */
    KG_VECTOR(size_t) scopes;
    kg_text out;
} reader;

/* ---- Words ---- */

static _Noreturn void refuse(const reader *r, const char *kind, const char *name)
{
    kg_raise(r->arena, KG_UNSUPPORTED, r->position, "the PTX %s '%s' is not supported; %s", kind,
             name, kg_ptx_way_forward(name + (*name == '%')));
}

static _Noreturn void refuse_syntax(const reader *r)
{
    kg_raise(r->arena, KG_UNSUPPORTED, r->position,
             "this PTX cannot be read at '%.*s'; correct it, or write it in CUDA C++",
             (int)strcspn(r->at, "\n;"), r->at);
}

static char peek(reader *r)
{
    for (;;) {
        r->at += strspn(r->at, " \t\r\n");
        if (kg_starts_with(r->at, "//"))
            r->at += strcspn(r->at, "\n");
        else if (kg_starts_with(r->at, "/*") && strstr(r->at + 2, "*/"))
            r->at = strstr(r->at + 2, "*/") + 2;
        else
            return *r->at;
    }
}

static bool take(reader *r, char sign)
{
    bool is_there = peek(r) == sign;
    r->at += is_there;
    return is_there;
}

static void expect(reader *r, char sign)
{
    if (!take(r, sign))
        refuse_syntax(r);
}

static size_t word_part(const char *at)
{
    static const char unique[] = "${:uid}"; /* the user's %= */
    if (kg_starts_with(at, unique))
        return sizeof unique - 1;
    if (kg_starts_with(at, "::"))
        return 2;
    return isalnum((unsigned char)*at) || (*at && strchr("_.%$", *at));
}

static const char *read_word(reader *r)
{
    peek(r);
    const char *start = r->at;
    while (word_part(r->at))
        r->at += word_part(r->at);
    if (r->at == start)
        refuse_syntax(r);
    return kg_copy_string(r->arena, start, r->at - start);
}

/* ---- Operands ---- */

static const char *read_number(reader *r)
{
    const char *start = r->at, *kind = start + 1;
    char *end = NULL;
    if (*start == '0' && *kind && strchr("fFdD", *kind)) {
        unsigned long long bits = strtoull(kind + 1, &end, 16);
        r->at = end;
        return kg_format(r->arena, "get<%s>(%lluull)", tolower(*kind) == 'f' ? "f32" : "f64", bits);
    }
    bool is_binary = *start == '0' && tolower(*kind) == 'b';
    unsigned long long whole = strtoull(start + (is_binary ? 2 : 0), &end, is_binary ? 2 : 0);
    if (*end && strchr(".eE", *end)) {
        double number = strtod(start, &end);
        r->at = end;
        return kg_format(r->arena, "%a", number);
    }
    r->at = end + (*end == 'U' || *end == 'u');
    return kg_format(r->arena, "%lluull", whole);
}

static const char *read_numbered(reader *r)
{
    r->at++;
    bool is_braced = take(r, '{');
    char *end = NULL;
    size_t number = strtoul(r->at, &end, 10);
    if (end == r->at || number >= r->operand_count)
        refuse_syntax(r);
    r->at = end;
    if (is_braced)
        expect(r, '}');
    return kg_format(r->arena, "r%zu", number);
}

static const char *read_named(reader *r)
{
    const char *name = read_word(r);
    for (size_t i = r->registers.count; i-- > 0;)
        if (strcmp(r->registers.items[i], name) == 0)
            return kg_format(r->arena, "reg%zu", i);
    const char *special = kg_ptx_special_register(r->arena, name + strspn(name, "%"));
    if (special || strcmp(name, "_") == 0)
        return special ? special : "unused";
    if (*name == '%')
        refuse(r, "register", name + strspn(name, "%") - 1);
    kg_raise(r->arena, KG_UNSUPPORTED, r->position,
             "'%s' is not declared in this asm statement; pass it as an operand, or put the "
             "statements that share it into one",
             name);
}

static const char *read_value(reader *r)
{
    char next = peek(r);
    if (take(r, '-') || take(r, '!'))
        return kg_format(r->arena, "(%c%s)", next, read_value(r));
    if (isdigit((unsigned char)next))
        return read_number(r);
    return next == '$' && r->at[1] != '$' ? read_numbered(r) : read_named(r);
}

static operand read_operand(reader *r)
{
    operand read = {0};
    bool is_vector = take(r, '{'), is_address = !is_vector && take(r, '[');
    do {
        const char *lane = read_value(r);
        KG_PUSH(r->arena, read.lanes, lane);
    } while (is_vector && take(r, ','));
    if (is_address)
        read.offset = take(r, '+') || peek(r) == '-' ? read_value(r) : "0";
    if (is_vector || is_address)
        expect(r, is_vector ? '}' : ']');
    if (take(r, '|'))
        read.second = read_value(r);
    return read;
}

/* ---- Instructions ---- */

/* An instruction whose operands have been read. */
typedef struct instruction {
    const char *mnemonic;
    kg_ptx_form form;
    const operand *result, *sources;
    size_t width, halves; /* the lanes of its vectors, and the floats in each lane */
} instruction;

static void write_source(reader *r, const instruction *inst, size_t index, size_t lane)
{
    const kg_ptx_type *type = inst->form.sources[index];
    const operand *source = &inst->sources[index];
    const char *value = source->lanes.items[source->lanes.count > 1 ? lane / inst->halves : 0];
    if (source->offset)
        kg_text_print(&r->out, "auto %c = at<%s>(%s, %s) + %zu; ", (int)('a' + index), type->stored,
                      value, source->offset, lane);
    else
        kg_text_print(&r->out, "%s %c = get<%s>(%s, %zu); ", type->computed, (int)('a' + index),
                      type->stored, value, lane % type->lanes);
}

static void write_lane(reader *r, const instruction *inst, size_t lane)
{
    const kg_ptx_form *form = &inst->form;
    if (form->result)
        kg_text_print(&r->out, "%s v%zu; ", form->result->stored, lane);
    kg_text_print(&r->out, "{ const int lane = %zu; ", lane);
    for (size_t i = 0; i < form->source_count; i++)
        write_source(r, inst, i, lane);
    if (inst->result && inst->result->second)
        kg_text_print(&r->out, "second = %s; ", form->second_code);
    if (form->result)
        kg_text_print(&r->out, "v%zu = ", lane);
    kg_text_print(&r->out, "(%s); }\n", form->code);
}

static void write_results(reader *r, const instruction *inst)
{
    const operand *result = inst->result;
    for (size_t i = 0; i < inst->width; i++)
        if (inst->halves == 2)
            kg_text_print(&r->out, "put(%s, (u32)pack(v%zu, v%zu));\n", result->lanes.items[i],
                          2 * i, 2 * i + 1);
        else
            kg_text_print(&r->out, "put(%s, v%zu);\n", result->lanes.items[i], i);
    if (result->second)
        kg_text_print(&r->out, "put(%s, second);\n", result->second);
}

static bool is_register(const char *value)
{
    return *value == 'r' || strcmp(value, "unused") == 0;
}

static bool can_be_written(const operand *result)
{
    for (size_t i = 0; i < result->lanes.count; i++)
        if (!is_register(result->lanes.items[i]))
            return false;
    return !result->offset && (!result->second || is_register(result->second));
}

static bool operands_fit(const instruction *inst)
{
    const operand *result = inst->result;
    for (size_t i = 0; i < inst->form.source_count; i++) {
        const operand *source = &inst->sources[i];
        if ((source->offset != NULL) != inst->form.is_address[i] || source->second ||
            (source->lanes.count != 1 && source->lanes.count != inst->width))
            return false;
    }
    return !result || (can_be_written(result) && result->lanes.count == inst->width &&
                       (!result->second || inst->form.second_code));
}

/* A `mov` with a vector on one side splits a register into equal pieces, or joins them. */
static bool write_regrouping(reader *r, const instruction *inst)
{
    const kg_strings *to = &inst->result->lanes, *from = &inst->sources[0].lanes;
    size_t pieces = to->count * from->count, bits = inst->form.type->bits / pieces;
    if ((pieces != 2 && pieces != 4) || (to->count > 1 && from->count > 1) || bits < 8 ||
        !can_be_written(inst->result))
        return false;
    kg_text_print(&r->out, "T whole = ");
    for (size_t i = 0; i < from->count; i++)
        kg_text_print(&r->out, "%sget<u%zu>(%s)", i ? ", " : "pack(",
                      inst->form.type->bits / from->count, from->items[i]);
    kg_text_print(&r->out, ");\n");
    for (size_t i = 0; i < to->count; i++)
        kg_text_print(&r->out, "put(%s, get<u%zu>(whole, %zu));\n", to->items[i],
                      inst->form.type->bits / to->count, i);
    return true;
}

static void write_instruction(reader *r, const instruction *inst)
{
    kg_text_print(&r->out, "{ typedef %s T; bool second;\n",
                  inst->form.type ? inst->form.type->stored : "void");
    if (!inst->result || !kg_starts_with(inst->mnemonic, "mov.b") || !write_regrouping(r, inst)) {
        if (!operands_fit(inst))
            refuse(r, "instruction, with these operands,", inst->mnemonic);
        for (size_t lane = 0; lane < inst->width * inst->halves; lane++)
            write_lane(r, inst, lane);
        if (inst->result)
            write_results(r, inst);
    }
    kg_text_print(&r->out, "}\n");
}

static bool has_any_form(const reader *r, const char *mnemonic)
{
    kg_ptx_form form;
    for (size_t count = 0; count <= KG_PTX_MOST_OPERANDS; count++)
        if (kg_find_ptx_form(r->arena, mnemonic, count, &form))
            return true;
    return false;
}

static void read_instruction(reader *r, const char *mnemonic)
{
    if (!has_any_form(r, mnemonic))
        refuse(r, "instruction", mnemonic);
    operands all = {0};
    for (bool more = !strchr(";}", peek(r)); more; more = take(r, ',')) {
        operand next = read_operand(r);
        KG_PUSH(r->arena, all, next);
    }
    instruction inst = {.mnemonic = mnemonic, .width = 1};
    if (!kg_find_ptx_form(r->arena, mnemonic, all.count, &inst.form))
        refuse(r, "instruction, with these operands,", mnemonic);
    const char *vector = strstr(mnemonic, ".v");
    for (; vector; vector = strstr(vector + 1, ".v"))
        if (isdigit((unsigned char)vector[2]))
            inst.width = (size_t)(vector[2] - '0');
    inst.halves = inst.form.type ? inst.form.type->lanes : 1;
    assert(all.items || (!inst.form.result && inst.form.source_count == 0));
    inst.result = inst.form.result ? all.items : NULL;
    inst.sources = all.items + (inst.result != NULL);
    write_instruction(r, &inst);
}

/* ---- Statements ---- */

static void add_register(reader *r, const kg_ptx_type *type, const char *name)
{
    kg_text_print(&r->out, "%s reg%zu = 0;\n", type->lanes == 2 ? "u32" : type->stored,
                  r->registers.count);
    KG_PUSH(r->arena, r->registers, name);
}

/* `type_word` is such as ".f32". `r<4>` declares r0 to r3. */
static void read_registers(reader *r, const char *type_word)
{
    const kg_ptx_type *type = kg_ptx_type_named(type_word + 1);
    if (!type)
        refuse(r, "type of register", type_word);
    do {
        const char *name = read_word(r);
        if (!take(r, '<')) {
            add_register(r, type, name);
            continue;
        }
        size_t count = strtoul(read_word(r), NULL, 10);
        for (size_t i = 0; i < count && i < MOST_NUMBERED_REGISTERS; i++)
            add_register(r, type, kg_format(r->arena, "%s%zu", name, i));
        expect(r, '>');
    } while (take(r, ','));
}

static void close_scope(reader *r)
{
    size_t first = r->scopes.count ? r->scopes.items[--r->scopes.count] : 0;
    for (size_t i = first; i < r->registers.count; i++)
        r->registers.items[i] = "";
}

static void read_statement(reader *r)
{
    if (take(r, '@'))
        kg_text_print(&r->out, "if (%s) ", read_value(r));
    const char *word = read_word(r);
    if (kg_starts_with(word, ".reg"))
        read_registers(r, word[4] ? word + 4 : read_word(r));
    else if (strcmp(word, ".pragma") == 0)
        r->at += strcspn(r->at, ";");
    else if (take(r, ':'))
        refuse(r, "label", word);
    else
        read_instruction(r, word);
    if (!strchr(";}", peek(r)))
        refuse_syntax(r);
}

static void read_all(void *data)
{
    reader *r = data;
    kg_text_print(&r->out, "u64 unused;\n");
    while (peek(r)) {
        if (take(r, '{'))
            KG_PUSH(r->arena, r->scopes, r->registers.count);
        else if (take(r, '}'))
            close_scope(r);
        else if (!take(r, ';'))
            read_statement(r);
    }
}

const char *kg_translate_ptx(kg_arena *arena, const char *text, size_t operand_count,
                             kg_position position)
{
    reader r = {arena, position, text, operand_count, .out.arena = arena};
    read_all(&r);
    return r.out.data;
}

const char *kg_try_ptx(kg_arena *arena, const char *text, size_t operand_count)
{
    reader r = {arena, KG_NOWHERE, text, operand_count, .out.arena = arena};
    return kg_arena_guard(arena, read_all, &r, NULL) == KG_OK ? r.out.data : NULL;
}

/* ---- Percent signs ---- */

/* Copies the source up to the end of `string`. */
static void escape_string(kg_text *out, const char **copied, const kg_token *string)
{
    for (const char *at = string->text; at + 1 < string->text + string->length; at++) {
        if (*at == '%' && isalpha((unsigned char)at[1])) {
            kg_text_append(out, *copied, at + 1 - *copied);
            *copied = at;
        }
        at += *at == '%';
    }
}

const char *kg_escape_ptx_registers(const kg_request *request, const char *source)
{
    kg_text out = {.arena = request->arena};
    const char *copied = source;
    for (const kg_token *at = kg_tokenise(request, source); at->length > 0; at++) {
        if (!kg_token_is(at, "asm __asm __asm__"))
            continue;
        while (at[1].is_word)
            at++;
        for (at += kg_token_is(at + 1, "("); at[1].length && at[1].text[at[1].length - 1] == '"';)
            escape_string(&out, &copied, ++at);
    }
    kg_text_append(&out, copied, strlen(copied));
    return out.data;
}
