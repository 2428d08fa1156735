/* A module's buffers, scalars, functions and leaves. */
#include "ir/ir.h"

kg_module *kg_module_create(kg_arena *arena)
{
    kg_module *module = KG_NEW(arena, kg_module);
    module->arena = arena;
    module->scratch = kg_arena_scratch(arena);
    return module;
}

uint32_t kg_module_block_threads(const kg_module *module)
{
    return module->block[0] * module->block[1] * module->block[2];
}

const uint32_t *kg_function_block(const kg_function *function)
{
    return function->block[0] ? function->block : function->module->block;
}

uint32_t kg_function_threads(const kg_function *function)
{
    const uint32_t *block = kg_function_block(function);
    return block[0] * block[1] * block[2];
}

kg_function *kg_module_add_function(kg_module *module, const char *name)
{
    kg_function *function = KG_NEW(module->arena, kg_function);
    function->module = module;
    function->name = name;
    function->body = KG_NEW(module->arena, kg_region);
    KG_PUSH(module->arena, module->functions, function);
    return function;
}

kg_buffer *kg_module_add_buffer(kg_module *module, const char *name, kg_space space, kg_role role,
                                kg_dtype dtype, uint64_t size)
{
    kg_buffer *buffer = KG_NEW(module->arena, kg_buffer);
    *buffer = (kg_buffer){.name = name,
                          .id = (uint32_t)module->buffers.count,
                          .space = space,
                          .role = role,
                          .dtype = dtype,
                          .parameter = -1,
                          .size = size,
                          .offset = -1};
    KG_PUSH(module->arena, module->buffers, buffer);
    return buffer;
}

kg_value *kg_module_add_scalar(kg_module *module, const char *name, kg_dtype dtype, int parameter)
{
    KG_PUSH(module->arena, module->scalars,
            (kg_scalar){.name = name, .dtype = dtype, .parameter = parameter});
    kg_value *leaf =
        kg_leaf(module, KG_OP_SCALAR, kg_dtype_type(dtype), module->scalars.count - 1, NULL);
    leaf->name = name;
    return leaf;
}

/* The entry that holds this leaf, or the empty one where it belongs. */
static kg_value **find_leaf(const kg_values *table, const kg_value *key)
{
    uint64_t hash = key->imm * 31 + (uint64_t)key->op * 1021 + (uint64_t)key->type * 65599 +
                    (key->buffer ? key->buffer->id : 0);
    hash = (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    for (;; hash++) {
        kg_value **entry = &table->items[hash & (table->capacity - 1)];
        const kg_value *leaf = *entry;
        if (!leaf || (leaf->op == key->op && leaf->type == key->type && leaf->imm == key->imm &&
                      leaf->buffer == key->buffer))
            return entry;
    }
}

static void grow_leaves(kg_module *module)
{
    kg_values old = module->leaves;
    module->leaves.capacity = old.capacity ? 2 * old.capacity : 128;
    module->leaves.items = KG_NEW_ARRAY(module->arena, kg_value *, module->leaves.capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.items[i])
            *find_leaf(&module->leaves, old.items[i]) = old.items[i];
}

kg_value *kg_leaf(kg_module *module, kg_op op, kg_type type, uint64_t imm, kg_buffer *buffer)
{
    if (2 * module->leaves.count >= module->leaves.capacity)
        grow_leaves(module);
    kg_value key = {.op = op, .type = type, .imm = imm, .buffer = buffer};
    if (op == KG_OP_CONST)
        key.imm &= kg_type_mask(type);
    kg_value **entry = find_leaf(&module->leaves, &key);
    if (!*entry) {
        *entry = kg_value_create(module, op, type);
        (*entry)->imm = key.imm;
        (*entry)->buffer = buffer;
        module->leaves.count++;
    }
    return *entry;
}

kg_value *kg_int(kg_module *module, kg_type type, int64_t number)
{
    return kg_leaf(module, KG_OP_CONST, type, (uint64_t)number, NULL);
}

kg_value *kg_float(kg_module *module, kg_type type, double number)
{
    return kg_leaf(module, KG_OP_CONST, type, kg_float_to_bits(type, number), NULL);
}

kg_value *kg_zero(kg_module *module, kg_type type)
{
    return kg_leaf(module, KG_OP_CONST, type, 0, NULL);
}

kg_value *kg_undef(kg_module *module, kg_type type)
{
    return kg_leaf(module, KG_OP_UNDEF, type, 0, NULL);
}

bool kg_is_int(const kg_value *value, int64_t number)
{
    return kg_is_const(value) && !kg_type_is_float(value->type) &&
           value->imm == ((uint64_t)number & kg_type_mask(value->type));
}

bool kg_is_float(const kg_value *value, double number)
{
    return kg_is_const(value) && kg_type_is_float(value->type) && kg_const_float(value) == number;
}

int64_t kg_const_signed(const kg_value *constant)
{
    return kg_bits_to_signed(constant->type, constant->imm);
}

double kg_const_float(const kg_value *constant)
{
    return kg_bits_to_float(constant->type, constant->imm);
}

typedef struct used_inputs {
    bool *addresses, *sizes, *scalars;
} used_inputs;

static void note_inputs(used_inputs *used, const kg_values *operands)
{
    for (size_t i = 0; i < operands->count; i++) {
        const kg_value *operand = operands->items[i];
        if (operand->op == KG_OP_ADDRESS)
            used->addresses[operand->buffer->id] = true;
        else if (operand->op == KG_OP_BUFFER_SIZE)
            used->sizes[operand->buffer->id] = true;
        else if (operand->op == KG_OP_SCALAR)
            used->scalars[operand->imm] = true;
    }
}

kg_values kg_function_inputs(const kg_function *function)
{
    kg_module *module = function->module;
    used_inputs used = {KG_NEW_ARRAY(module->scratch, bool, module->buffers.count),
                        KG_NEW_ARRAY(module->scratch, bool, module->buffers.count),
                        KG_NEW_ARRAY(module->scratch, bool, module->scalars.count)};
    KG_WALK (inst, function->body) {
        if (inst->buffer && inst->buffer->space == KG_GLOBAL)
            used.addresses[inst->buffer->id] = true;
        note_inputs(&used, &inst->args);
        KG_FOR_EACH_REGION (inner, inst)
            note_inputs(&used, &inner->yields);
    }

    for (size_t i = 0; i < function->worker_sums.count; i++)
        used.sizes[function->worker_sums.items[i]->origin->id] = true;

    kg_values inputs = {0};
    for (size_t i = 0; i < module->buffers.count; i++)
        if (used.addresses[i])
            KG_PUSH(module->arena, inputs,
                    kg_leaf(module, KG_OP_ADDRESS, KG_I64, 0, module->buffers.items[i]));
    for (size_t i = 0; i < module->buffers.count; i++)
        if (used.sizes[i])
            KG_PUSH(module->arena, inputs,
                    kg_leaf(module, KG_OP_BUFFER_SIZE, KG_I64, 0, module->buffers.items[i]));
    for (size_t i = 0; i < module->scalars.count; i++)
        if (used.scalars[i])
            KG_PUSH(module->arena, inputs,
                    kg_leaf(module, KG_OP_SCALAR, kg_dtype_type(module->scalars.items[i].dtype), i,
                            NULL));
    return inputs;
}
