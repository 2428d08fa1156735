/* Copying instructions, regions and functions. */
#include "ir/builder.h"

static kg_values map_values(kg_module *module, const kg_values *values, const kg_map *map)
{
    kg_values mapped = {KG_NEW_ARRAY(module->arena, kg_value *, values->count), values->count,
                        values->count};
    for (size_t i = 0; i < values->count; i++)
        mapped.items[i] = kg_map_value(map, kg_resolve(values->items[i]));
    return mapped;
}

static kg_value *copy_value(kg_module *module, const kg_value *value, kg_map *map)
{
    kg_value *copy = kg_value_create(module, value->op, value->type);
    copy->flags = value->flags;
    copy->imm = value->imm;
    copy->buffer = value->buffer;
    copy->text = value->text;
    copy->name = value->name;
    copy->position = value->position;
    kg_map_set(map, value, copy);
    return copy;
}

static kg_values copy_projections(kg_module *module, const kg_values *projections, kg_value *owner,
                                  kg_map *map)
{
    kg_values copies = {0};
    for (size_t i = 0; i < projections->count; i++) {
        kg_value *copy = copy_value(module, projections->items[i], map);
        copy->owner = owner;
        KG_PUSH(module->arena, copies, copy);
    }
    return copies;
}

kg_value *kg_clone(kg_builder *b, const kg_value *inst, kg_map *map)
{
    kg_module *module = b->module;
    kg_value *copy = copy_value(module, inst, map);
    copy->args = map_values(module, &inst->args, map);
    kg_insert(b->region, b->before, copy);
    for (int i = 0; i < 2 && inst->regions[i]; i++) {
        kg_builder inside = kg_builder_inside(b, copy->regions[i]);
        copy->regions[i]->params = copy_projections(module, &inst->regions[i]->params, copy, map);
        kg_clone_region(&inside, inst->regions[i], map);
        copy->regions[i]->yields = map_values(module, &inst->regions[i]->yields, map);
    }
    copy->results = copy_projections(module, &inst->results, copy, map);
    return copy;
}

void kg_clone_region(kg_builder *b, const kg_region *region, kg_map *map)
{
    KG_FOR_EACH (inst, region)
        kg_clone(b, inst, map);
}

kg_function *kg_clone_function(const kg_function *function, const char *name)
{
    kg_function *copy = kg_module_add_function(function->module, name);
    copy->position = function->position;
    kg_map map = {.module = function->module};
    kg_builder b = kg_builder_at_end(function->module, copy->body);
    kg_clone_region(&b, function->body, &map);
    return copy;
}
