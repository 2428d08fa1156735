/* Doubles on a target that has none: they are refused where they enter, or computed as floats.
 *
 * C promotes silently, so a conversion seldom shows in the source. The message names what the
 * converted value meets: the literal or the call that asked for a double.
 */
#include "lower/apple.h"

#include <stdlib.h>
#include <string.h>

enum { DEEPEST_CAUSE = 6 };

#define NO_DOUBLES ", and the target has no 64-bit floats; "
#define OR_NARROW ", or compute doubles as floats with --double-as-float (the option double=float)"

static const kg_value *double_operand(const kg_value *inst, kg_op op)
{
    for (size_t i = 0; i < inst->args.count; i++)
        if (kg_arg(inst, i)->type == KG_F64 && (op == KG_OP_COUNT || kg_arg(inst, i)->op == op))
            return kg_arg(inst, i);
    return NULL;
}

static bool touches_double(const kg_value *inst)
{
    return inst->type == KG_F64 || double_operand(inst, KG_OP_COUNT);
}

/* ---- What the caller passes ---- */

static _Noreturn void refuse_parameter(kg_module *module, kg_position position, const char *name)
{
    kg_raise(module->arena, KG_UNSUPPORTED, position,
             "`%s` is passed in as double" NO_DOUBLES "declare it as float", name);
}

static void refuse_passed_scalars(kg_module *module, const kg_values *operands,
                                  kg_position position)
{
    for (size_t i = 0; i < operands->count; i++) {
        const kg_value *operand = operands->items[i];
        if (operand->op == KG_OP_SCALAR && operand->type == KG_F64) {
            const kg_scalar *scalar = &module->scalars.items[operand->imm];
            refuse_parameter(module, scalar->position.file ? scalar->position : position,
                             scalar->name);
        }
    }
}

static void refuse_passed_doubles(const kg_function *function)
{
    KG_WALK (inst, function->body) {
        if (kg_class(inst) == KG_CLASS_MEMORY && inst->buffer->space == KG_GLOBAL &&
            kg_access_type(inst) == KG_F64)
            refuse_parameter(function->module, inst->position, inst->buffer->name);
        refuse_passed_scalars(function->module, &inst->args, inst->position);
        KG_FOR_EACH_REGION (inner, inst)
            refuse_passed_scalars(function->module, &inner->yields, inst->position);
    }
}

/* ---- Refusing ---- */

/* With the fewest digits that give the number back, as its author probably wrote it. */
static const char *spell_literal(kg_arena *arena, double number)
{
    const char *text = NULL;
    for (int digits = 6; digits <= 17 && (!text || strtod(text, NULL) != number); digits++)
        text = kg_format(arena, "%.*g", digits, number);
    return strpbrk(text, ".en") ? text : kg_format(arena, "%s.0", text);
}

static const kg_value *first_user(const kg_function *function, const kg_value *value)
{
    KG_WALK (inst, function->body)
        for (size_t i = 0; i < inst->args.count; i++)
            if (kg_arg(inst, i) == value)
                return inst;
    return value;
}

/* The call, or the arithmetic with a literal, that `value` is or comes from; else NULL. */
static const kg_value *find_promoter(const kg_value *value, int depth)
{
    if (kg_class(value) == KG_CLASS_CONTROL || depth == 0)
        return NULL;
    if (kg_class(value) == KG_CLASS_MATH || double_operand(value, KG_OP_CONST))
        return value;
    const kg_value *found = NULL;
    for (size_t i = 0; i < value->args.count && !found; i++)
        if (kg_arg(value, i)->type == KG_F64)
            found = find_promoter(kg_arg(value, i), depth - 1);
    return found;
}

static _Noreturn void refuse_promoter(kg_arena *arena, const kg_value *cause)
{
    const kg_value *literal = double_operand(cause, KG_OP_CONST);
    const char *call = kg_class(cause) == KG_CLASS_MATH ? kg_ops[cause->op].name : NULL;
    if (!literal)
        kg_raise(arena, KG_UNSUPPORTED, cause->position,
                 "this call of `%s` takes and gives a double" NO_DOUBLES
                 "call `%sf` on floats" OR_NARROW,
                 call, call);
    const char *text = spell_literal(arena, kg_const_float(literal));
    kg_raise(arena, KG_UNSUPPORTED, cause->position,
             "the literal %s makes this %s a double" NO_DOUBLES "write %sf" OR_NARROW, text,
             call ? kg_format(arena, "call of `%s`", call) : "arithmetic", text);
}

/* A variable that is declared as double is the cause itself, whatever it meets on a later line. */
static _Noreturn void refuse_entry(const kg_function *function, const kg_value *entry)
{
    kg_arena *arena = function->module->arena;
    const kg_value *user =
        kg_class(entry) == KG_CLASS_CONVERT ? first_user(function, entry) : entry;
    const kg_value *cause = find_promoter(user, DEEPEST_CAUSE);
    if (cause && (!entry->name || cause->position.line == entry->position.line))
        refuse_promoter(arena, cause);
    const char *name = kg_class(user) == KG_CLASS_MEMORY ? user->buffer->name : entry->name;
    kg_raise(arena, KG_UNSUPPORTED, entry->position.file ? entry->position : user->position,
             "%s a double" NO_DOUBLES "use float" OR_NARROW,
             name ? kg_format(arena, "`%s` holds", name) : "a value here becomes");
}

void kg_refuse_doubles(const kg_function *function)
{
    refuse_passed_doubles(function);
    const kg_value *control = NULL; /* its own position says less than that of a use within it */
    KG_WALK (inst, function->body) {
        if (!touches_double(inst))
            continue;
        if (kg_class(inst) != KG_CLASS_CONTROL)
            refuse_entry(function, inst);
        control = inst;
    }
    if (control)
        refuse_entry(function, control);
}

/* ---- Narrowing ---- */

static bool stores_zero(const kg_value *access)
{
    return access->op == KG_OP_STORE && kg_is_const(kg_arg(access, 1)) &&
           kg_arg(access, 1)->imm == 0;
}

/* In memory a float takes the first half of its double's place, so nothing else may look there. */
static bool *find_double_buffers(const kg_function *function)
{
    kg_module *module = function->module;
    bool *holds = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count);
    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_MEMORY && kg_access_type(inst) == KG_F64)
            holds[inst->buffer->id] = true;
    KG_WALK (inst, function->body) {
        bool is_mixed = kg_class(inst) == KG_CLASS_MEMORY && holds[inst->buffer->id] &&
                        kg_access_type(inst) != KG_F64 && !stores_zero(inst);
        if (is_mixed || (inst->op == KG_OP_BITCAST && touches_double(inst)))
            kg_raise(module->arena, KG_UNSUPPORTED, inst->position,
                     "this may use the bits of a double, which a float cannot stand for; declare "
                     "the value as float");
    }
    return holds;
}

static void narrow_buffer(kg_module *module, kg_buffer *buffer)
{
    if (buffer->dtype == KG_DTYPE_FLOAT64)
        buffer->dtype = KG_DTYPE_FLOAT32;
    if (!buffer->initial)
        return;
    uint8_t *table = kg_allocate(module->arena, buffer->size, 1);
    for (uint64_t at = 0; at + sizeof(double) <= buffer->size; at += sizeof(double)) {
        double wide;
        memcpy(&wide, buffer->initial + at, sizeof wide);
        uint32_t bits = (uint32_t)kg_float_to_bits(KG_F32, wide);
        memcpy(table + at, &bits, sizeof bits);
    }
    buffer->initial = table;
}

static void narrow_values(kg_module *module, kg_values *values)
{
    for (size_t i = 0; i < values->count; i++) {
        kg_value *value = values->items[i];
        if (value->type != KG_F64)
            continue;
        if (kg_class(value) != KG_CLASS_LEAF)
            value->type = KG_F32;
        else
            values->items[i] = kg_is_const(value) ? kg_float(module, KG_F32, kg_const_float(value))
                                                  : kg_undef(module, KG_F32);
    }
}

bool kg_narrow_doubles(kg_function *function)
{
    kg_module *module = function->module;
    refuse_passed_doubles(function);
    const bool *holds = find_double_buffers(function);
    for (size_t i = 0; i < module->buffers.count; i++)
        if (holds[i])
            narrow_buffer(module, module->buffers.items[i]);
    bool changed = false;
    KG_WALK (inst, function->body) {
        changed |= touches_double(inst);
        inst->type = inst->type == KG_F64 ? KG_F32 : inst->type;
        narrow_values(module, &inst->args);
        narrow_values(module, &inst->results);
        KG_FOR_EACH_REGION (inner, inst) {
            narrow_values(module, &inner->params);
            narrow_values(module, &inner->yields);
        }
        if (inst->op == KG_OP_FCONVERT && inst->type == kg_arg(inst, 0)->type) {
            kg_replace(inst, kg_arg(inst, 0));
            kg_remove(inst);
        }
    }
    kg_resolve_region(function->body);
    return changed;
}
