/* One walk that folds instructions, shares repeated ones, and uses what an arm knows about its own
 * condition.
 *
 * A load is shared with an earlier load or store of the same address while nothing in between can
 * have changed the buffer. Each buffer has a version for that: a write makes a new one, and so does
 * a barrier if the function writes the buffer anywhere.
 */
#include "analysis/effects.h"
#include "opt/fold.h"

#include <string.h>

enum { MOST_REWRITES = 8, MOST_ROUNDS = 12, DEEPEST_CONDITION = 4 };

/* For a load, `args` holds the buffer's id after that of the offset. */
typedef struct expression {
    uint32_t args[3]; /* ids, counted from 1 */
    uint16_t op, type;
    uint64_t version;
} expression;

typedef struct entry {
    expression key;
    kg_value *value;
    uint32_t bucket, shadowed; /* indices count from 1 */
} entry;

typedef struct simplifier {
    kg_module *module;
    const uint8_t *buffer_uses;
    uint64_t *versions, barrier_version, latest_version;
    KG_VECTOR(entry) entries; /* a stack, so that leaving a region forgets its values */
    uint32_t *buckets, bucket_count;
    kg_map known; /* conditions that hold here, as constants */
    kg_values known_keys;
    bool changed;
} simplifier;

static uint32_t bucket_of(const simplifier *s, const expression *key)
{
    uint64_t hash = key->op + key->version * 257;
    for (int i = 0; i < 3; i++)
        hash = hash * 1000003 + key->args[i];
    return (uint32_t)((hash * UINT64_C(0x9e3779b97f4a7c15) >> 32) * s->bucket_count >> 32);
}

/* The value that is already known for `key`; if there is none, `value` becomes it. */
static kg_value *find_or_add(simplifier *s, const expression *key, kg_value *value)
{
    uint32_t bucket = bucket_of(s, key);
    for (uint32_t i = s->buckets[bucket]; i; i = s->entries.items[i - 1].shadowed)
        if (memcmp(&s->entries.items[i - 1].key, key, sizeof *key) == 0)
            return kg_resolve(s->entries.items[i - 1].value);
    KG_PUSH(s->module->scratch, s->entries, (entry){*key, value, bucket, s->buckets[bucket]});
    s->buckets[bucket] = (uint32_t)s->entries.count;
    return value;
}

static expression load_key(const simplifier *s, const kg_value *access)
{
    const kg_buffer *buffer = access->buffer;
    uint64_t version = s->versions[buffer->id];
    bool others_write = buffer->space != KG_PRIVATE && s->buffer_uses[buffer->id] & KG_WRITTEN;
    if (others_write && s->barrier_version > version)
        version = s->barrier_version;
    return (expression){
        {kg_arg(access, 0)->id + 1, buffer->id}, KG_OP_LOAD, kg_access_type(access), version};
}

static void note_effect(simplifier *s, const kg_value *inst)
{
    if (kg_writes_memory(inst))
        s->versions[inst->buffer->id] = ++s->latest_version;
    else if (kg_orders_memory(inst))
        s->barrier_version = ++s->latest_version;
}

static kg_value *read_table(kg_module *module, const kg_value *load)
{
    const kg_buffer *table = load->buffer;
    const kg_value *offset = kg_arg(load, 0);
    size_t size = kg_type_size(load->type);
    if (table->space != KG_CONSTANT || !kg_is_const(offset) || offset->imm >= table->size ||
        size > table->size - offset->imm)
        return NULL;
    uint64_t bits = 0;
    memcpy(&bits, table->initial + offset->imm, size);
    return kg_leaf(module, KG_OP_CONST, load->type, bits, NULL);
}

/* Returns the value that stands for the access: itself unless it is a load that is known. */
static kg_value *simplify_access(simplifier *s, kg_value *access)
{
    note_effect(s, access);
    if (access->flags & KG_VOLATILE || (access->op != KG_OP_LOAD && access->op != KG_OP_STORE))
        return access;
    expression key = load_key(s, access);
    if (access->op == KG_OP_STORE) {
        find_or_add(s, &key, kg_arg(access, 1));
        return access;
    }
    kg_value *constant = read_table(s->module, access);
    return constant ? constant : find_or_add(s, &key, access);
}

static kg_value *simplify_pure(simplifier *s, kg_value *inst)
{
    for (int i = 0; i < MOST_REWRITES; i++) {
        kg_value *folded = kg_fold(s->module, inst);
        if (!folded)
            break;
        s->changed = true;
        if (folded != inst)
            return folded;
    }
    expression key = {.op = inst->op, .type = inst->type};
    for (size_t i = 0; i < inst->args.count; i++)
        key.args[i] = kg_arg(inst, i)->id + 1;
    kg_value *first = find_or_add(s, &key, inst);
    first->flags = (first->flags & (inst->flags | KG_EXACT)) | (inst->flags & KG_EXACT);
    return first;
}

static void resolve_operands(simplifier *s, kg_values *operands)
{
    for (size_t i = 0; i < operands->count; i++) {
        kg_value *operand = kg_resolve(operands->items[i]);
        const kg_value *test =
            operand->op == KG_OP_SELECT ? kg_map_get(&s->known, kg_arg(operand, 0)) : NULL;
        operands->items[i] = test ? kg_resolve(kg_arg(operand, test->imm ? 1 : 2))
                                  : kg_map_value(&s->known, operand);
        s->changed |= operands->items[i] != operand;
    }
}

static void assume(simplifier *s, kg_value *condition, bool holds, int depth)
{
    if (kg_is_const(condition) || kg_map_get(&s->known, condition))
        return;
    kg_map_set(&s->known, condition, kg_int(s->module, KG_BOOL, holds));
    KG_PUSH(s->module->scratch, s->known_keys, condition);
    if (depth == 0)
        return;
    if (kg_negated(condition))
        assume(s, kg_negated(condition), !holds, depth - 1);
    else if (condition->op == (holds ? KG_OP_AND : KG_OP_OR))
        for (size_t i = 0; i < 2; i++)
            assume(s, kg_arg(condition, i), holds, depth - 1);
}

static void simplify_region(simplifier *s, kg_region *region);

static void simplify_control(simplifier *s, kg_value *control)
{
    if (control->op == KG_OP_LOOP)
        KG_WALK (inst, control->regions[0])
            note_effect(s, inst);
    KG_FOR_EACH_REGION (inner, control) {
        size_t entries = s->entries.count, known = s->known_keys.count;
        if (control->op == KG_OP_IF)
            assume(s, kg_arg(control, 0), inner == control->regions[0], DEEPEST_CONDITION);
        simplify_region(s, inner);
        while (s->known_keys.count > known)
            kg_map_set(&s->known, s->known_keys.items[--s->known_keys.count], NULL);
        while (s->entries.count > entries) {
            const entry *last = &s->entries.items[--s->entries.count];
            s->buckets[last->bucket] = last->shadowed;
        }
    }
    s->changed |= kg_fold_control(s->module, control);
}

static void simplify_instruction(simplifier *s, kg_value *inst)
{
    kg_value *same = inst;
    if (kg_op_is_pure(inst->op))
        same = simplify_pure(s, inst);
    else if (kg_class(inst) == KG_CLASS_MEMORY)
        same = simplify_access(s, inst);
    else if (kg_class(inst) == KG_CLASS_CONTROL)
        simplify_control(s, inst);
    else
        note_effect(s, inst);
    if (same != inst) {
        kg_replace(inst, same);
        kg_remove(inst);
        s->changed = true;
    }
}

static void simplify_region(simplifier *s, kg_region *region)
{
    for (kg_value *inst = region->first, *next; inst; inst = next) {
        next = inst->next;
        resolve_operands(s, &inst->args);
        if (inst->op == KG_OP_IF && kg_is_const(kg_arg(inst, 0))) {
            int arm = kg_is_int(kg_arg(inst, 0), 0);
            if (inst->regions[arm]->first)
                next = inst->regions[arm]->first;
            kg_inline_arm(inst, arm);
            s->changed = true;
        } else {
            simplify_instruction(s, inst);
        }
    }
    resolve_operands(s, &region->yields);
}

bool kg_simplify(kg_function *function)
{
    kg_module *module = function->module;
    simplifier *s = KG_NEW(module->scratch, simplifier);
    s->module = s->known.module = module;
    s->bucket_count = module->value_count / 4 + 1;
    s->buckets = KG_NEW_ARRAY(module->scratch, uint32_t, s->bucket_count);
    s->buffer_uses = kg_buffer_uses(module, function->body);
    s->versions = KG_NEW_ARRAY(module->scratch, uint64_t, module->buffers.count);
    simplify_region(s, function->body);
    if (s->changed)
        kg_resolve_region(function->body);
    return s->changed;
}

/* Cleaning up is most of the time that passes take, and is quicker if it stays in the same memory.
 */
static bool run_in_place(bool (*pass)(kg_function *), kg_function *function)
{
    kg_arena *scratch = function->module->scratch;
    kg_arena_mark mark = kg_arena_here(scratch);
    bool changed = pass(function);
    kg_arena_rewind(scratch, mark);
    return changed;
}

bool kg_clean_up(kg_function *function)
{
    bool changed = run_in_place(kg_remove_dead_code, function);
    for (int round = 0; round < MOST_ROUNDS && run_in_place(kg_simplify, function); round++) {
        run_in_place(kg_remove_dead_code, function);
        changed = true;
    }
    return changed;
}
