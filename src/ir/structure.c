/* Reading and changing how instructions lie in regions, and tables keyed by value. */
#include "ir/ir.h"

kg_type kg_access_type(const kg_value *access)
{
    return access->op == KG_OP_STORE ? kg_arg(access, 1)->type : access->type;
}

bool kg_can_speculate(const kg_value *inst)
{
    /* A vendor's compiler may take a division as proof that the divisor is not zero. */
    if (inst->op >= KG_OP_SDIV && inst->op <= KG_OP_UREM)
        return kg_is_const(kg_arg(inst, 1)) && kg_const_signed(kg_arg(inst, 1)) > 0;
    return kg_op_is_pure(inst->op);
}

kg_region *kg_defining_region(const kg_value *value)
{
    if (value->op == KG_OP_PARAM)
        return value->owner->regions[0];
    return value->op == KG_OP_RESULT ? value->owner->parent : value->parent;
}

kg_region *kg_region_parent(const kg_region *region)
{
    return region->owner ? region->owner->parent : NULL;
}

bool kg_region_encloses(const kg_region *outer, const kg_region *inner)
{
    while (inner && inner != outer)
        inner = kg_region_parent(inner);
    return inner != NULL;
}

bool kg_is_inside(const kg_value *value, const kg_value *control)
{
    const kg_region *region = kg_defining_region(value);
    while (region && region->owner != control)
        region = kg_region_parent(region);
    return region != NULL;
}

kg_value *kg_ancestor_in(const kg_value *inst, const kg_region *region)
{
    while (inst->parent != region)
        inst = inst->parent->owner;
    return (kg_value *)inst;
}

kg_value *kg_enclosing_loop(const kg_region *region)
{
    for (; region && region->owner; region = kg_region_parent(region))
        if (region->owner->op == KG_OP_LOOP)
            return region->owner;
    return NULL;
}

size_t kg_region_size(const kg_region *region)
{
    size_t size = 0;
    KG_WALK (inst, region)
        size++;
    return size;
}

static void add_free_values(kg_module *module, const kg_value *control, const kg_values *operands,
                            kg_values *found)
{
    for (size_t i = 0; i < operands->count; i++) {
        kg_value *operand = operands->items[i];
        if (operand->listed_in != found && !kg_is_inside(operand, control)) {
            operand->listed_in = found;
            KG_PUSH(module->scratch, *found, operand);
        }
    }
}

kg_values kg_free_values(kg_module *module, const kg_value *control)
{
    kg_values found = {0};
    KG_FOR_EACH_REGION (region, control) {
        KG_WALK (inst, region) {
            add_free_values(module, control, &inst->args, &found);
            KG_FOR_EACH_REGION (inner, inst)
                add_free_values(module, control, &inner->yields, &found);
        }
        add_free_values(module, control, &region->yields, &found);
    }
    for (size_t i = 0; i < found.count; i++)
        found.items[i]->listed_in = NULL;
    return found;
}

kg_value *kg_walk_across(const kg_value *inst, const kg_region *root)
{
    KG_FOR_EACH_REGION (inner, inst)
        if (inner->first)
            return inner->first;
    while (!inst->next) {
        const kg_region *finished = inst->parent;
        if (finished == root)
            return NULL;
        inst = finished->owner;
        if (finished == inst->regions[0] && inst->regions[1] && inst->regions[1]->first)
            return inst->regions[1]->first;
    }
    return inst->next;
}

kg_value *kg_value_create(kg_module *module, kg_op op, kg_type type)
{
    kg_value *value = KG_NEW(module->arena, kg_value);
    value->op = op;
    value->type = type;
    value->id = module->value_count++;
    int regions = op == KG_OP_IF ? 2 : op == KG_OP_LOOP;
    for (int i = 0; i < regions; i++) {
        value->regions[i] = KG_NEW(module->arena, kg_region);
        value->regions[i]->owner = value;
    }
    return value;
}

void kg_insert(kg_region *region, kg_value *before, kg_value *inst)
{
    inst->parent = region;
    inst->next = before;
    inst->previous = before ? before->previous : region->last;
    *(inst->previous ? &inst->previous->next : &region->first) = inst;
    *(before ? &before->previous : &region->last) = inst;
}

void kg_remove(kg_value *inst)
{
    *(inst->previous ? &inst->previous->next : &inst->parent->first) = inst->next;
    *(inst->next ? &inst->next->previous : &inst->parent->last) = inst->previous;
    inst->parent = NULL;
    inst->previous = inst->next = NULL;
}

void kg_splice(kg_region *region, kg_value *before, kg_region *from)
{
    KG_FOR_EACH (inst, from) {
        kg_remove(inst);
        kg_insert(region, before, inst);
    }
}

void kg_replace(kg_value *value, kg_value *with)
{
    with = kg_resolve(with);
    if (with == value)
        return;
    value->replacement = with;
    if (!with->name && kg_class(with) != KG_CLASS_LEAF && kg_class(value) != KG_CLASS_LEAF)
        with->name = value->name;
}

void kg_resolve_all(kg_values *values)
{
    for (size_t i = 0; i < values->count; i++)
        values->items[i] = kg_resolve(values->items[i]);
}

void kg_resolve_region(kg_region *region)
{
    KG_WALK (inst, region) {
        kg_resolve_all(&inst->args);
        KG_FOR_EACH_REGION (inner, inst)
            kg_resolve_all(&inner->yields);
    }
    kg_resolve_all(&region->yields);
}

void kg_map_set(kg_map *map, const kg_value *key, void *item)
{
    if (key->id >= map->capacity)
        map->items = kg_reserve(map->module->scratch, (void *)map->items, &map->capacity,
                                map->module->value_count, sizeof *map->items);
    map->items[key->id] = item;
}

kg_value *kg_map_value(const kg_map *map, kg_value *key)
{
    kg_value *found = kg_map_get(map, key);
    return found ? found : key;
}

void kg_substitute_all(kg_values *operands, const kg_map *map)
{
    for (size_t i = 0; i < operands->count; i++)
        operands->items[i] = kg_map_value(map, operands->items[i]);
}

void kg_substitute(kg_region *region, const kg_map *map)
{
    KG_WALK (inst, region) {
        kg_substitute_all(&inst->args, map);
        KG_FOR_EACH_REGION (inner, inst)
            kg_substitute_all(&inner->yields, map);
    }
}

void kg_interpose(kg_function *function, const kg_value *value, kg_value *with)
{
    kg_map map = {.module = function->module};
    kg_map_set(&map, value, with);
    kg_values own = with->args;
    with->args.count = 0;
    kg_substitute(function->body, &map);
    with->args = own;
}

static void count_operands(uint32_t *uses, const kg_values *operands)
{
    for (size_t i = 0; i < operands->count; i++)
        uses[operands->items[i]->id]++;
}

uint32_t *kg_count_uses(const kg_function *function)
{
    kg_module *module = function->module;
    uint32_t *uses = KG_NEW_ARRAY(module->scratch, uint32_t, module->value_count);
    KG_WALK (inst, function->body) {
        count_operands(uses, &inst->args);
        KG_FOR_EACH_REGION (inner, inst)
            count_operands(uses, &inner->yields);
    }
    return uses;
}
