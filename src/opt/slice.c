/* Finds a slice in one walk backwards, and copies it in one walk forwards. */
#include "opt/slice.h"

#include "analysis/effects.h"

enum { LOAD_COST = 3, FUNCTION_COST = 12 };

static void need(kg_slice *slice, kg_value *value)
{
    kg_map_set(&slice->needed, value, value);
    if (value->op == KG_OP_RESULT)
        kg_map_set(&slice->needed, value->owner, value->owner);
}

static bool is_needed(const kg_slice *slice, const kg_value *value)
{
    return kg_map_get(&slice->needed, value);
}

static bool can_repeat(const kg_value *inst, const uint8_t *uses)
{
    if (inst->op != KG_OP_LOAD)
        return inst->op == KG_OP_IF || kg_op_is_pure(inst->op);
    return (inst->buffer->space == KG_GLOBAL || inst->buffer->space == KG_CONSTANT) &&
           uses[inst->buffer->id] == KG_LOADED;
}

static int cost_of(const kg_value *inst)
{
    if (inst->op == KG_OP_LOAD)
        return LOAD_COST;
    if (kg_class(inst) == KG_CLASS_MATH || inst->op == KG_OP_FDIV ||
        (inst->op != KG_OP_IF && !kg_can_speculate(inst)))
        return FUNCTION_COST;
    return kg_class(inst) == KG_CLASS_FLOAT && !kg_is_float(kg_arg(inst, inst->args.count - 1), 0);
}

static bool close_over(kg_slice *slice, const kg_region *region, const uint8_t *uses)
{
    KG_FOR_EACH_REVERSE (inst, region) {
        if (!is_needed(slice, inst))
            continue;
        if (!can_repeat(inst, uses))
            return false;
        slice->cost += cost_of(inst);
        KG_FOR_EACH_REGION (arm, inst) {
            for (size_t i = 0; i < inst->results.count; i++)
                if (is_needed(slice, inst->results.items[i]))
                    need(slice, arm->yields.items[i]);
            if (!close_over(slice, arm, uses))
                return false;
        }
        for (size_t i = 0; i < inst->args.count; i++)
            need(slice, kg_arg(inst, i));
    }
    return true;
}

static const kg_slice *find_in(const kg_function *function, const kg_region *body,
                               const kg_values *values)
{
    kg_module *module = function->module;
    kg_slice *slice = KG_NEW(module->scratch, kg_slice);
    *slice = (kg_slice){body, {.module = module}, 0};
    for (size_t i = 0; i < values->count; i++)
        need(slice, values->items[i]);
    return close_over(slice, body, kg_buffer_uses(module, function->body)) ? slice : NULL;
}

const kg_slice *kg_find_slice(const kg_function *function, const kg_values *values)
{
    return find_in(function, function->body, values);
}

const kg_slice *kg_find_trip_slice(const kg_function *function, const kg_value *loop,
                                   const kg_values *values)
{
    const kg_region *body = loop->regions[0];
    const kg_slice *slice = find_in(function, body, values);
    for (size_t i = 1; slice && i < body->params.count; i++)
        if (is_needed(slice, body->params.items[i]))
            return NULL;
    return slice;
}

static void clone_part(kg_builder *b, const kg_slice *slice, const kg_region *region, kg_map *map);

static void clone_branch(kg_builder *b, const kg_slice *slice, const kg_value *branch, kg_map *map)
{
    b->position = branch->position;
    kg_value *copy = kg_build_if(b, kg_map_value(map, kg_arg(branch, 0)));
    for (int arm = 0; arm < 2; arm++) {
        kg_builder inside = kg_builder_inside(b, copy->regions[arm]);
        clone_part(&inside, slice, branch->regions[arm], map);
    }
    for (size_t i = 0; i < branch->results.count; i++)
        if (is_needed(slice, branch->results.items[i]))
            kg_map_set(map, branch->results.items[i],
                       kg_if_add_result(b->module, copy,
                                        kg_map_value(map, branch->regions[0]->yields.items[i]),
                                        kg_map_value(map, branch->regions[1]->yields.items[i])));
}

static void clone_part(kg_builder *b, const kg_slice *slice, const kg_region *region, kg_map *map)
{
    KG_FOR_EACH (inst, region) {
        if (!is_needed(slice, inst) || kg_map_get(map, inst))
            continue;
        if (inst->op == KG_OP_IF)
            clone_branch(b, slice, inst, map);
        else
            kg_clone(b, inst, map)->flags &= ~(unsigned)(KG_WARP_UNIFORM | KG_BLOCK_UNIFORM);
    }
}

void kg_clone_slice(kg_builder *b, const kg_slice *slice, kg_map *map)
{
    clone_part(b, slice, slice->body, map);
}
