/* Handing values out of the `if` that defines them. */
#include "ir/builder.h"

kg_value *kg_export(kg_module *module, kg_value *value, kg_value *otherwise)
{
    const kg_region *arm = kg_defining_region(value);
    bool in_first = arm == arm->owner->regions[0];
    kg_value *result = kg_if_add_result(module, arm->owner, in_first ? value : otherwise,
                                        in_first ? otherwise : value);
    result->name = value->name;
    return result;
}

static void repair_operands(kg_map *exports, const kg_region *user, kg_values *operands)
{
    for (size_t i = 0; i < operands->count; i++) {
        kg_value *value = kg_resolve(operands->items[i]);
        while (kg_defining_region(value) && !kg_region_encloses(kg_defining_region(value), user)) {
            if (!kg_map_get(exports, value))
                kg_map_set(
                    exports, value,
                    kg_export(exports->module, value, kg_undef(exports->module, value->type)));
            value = kg_map_get(exports, value);
        }
        operands->items[i] = value;
    }
}

void kg_repair_visibility(kg_function *function)
{
    kg_map exports = {.module = function->module};
    KG_WALK (inst, function->body) {
        repair_operands(&exports, inst->parent, &inst->args);
        KG_FOR_EACH_REGION (inner, inst)
            repair_operands(&exports, inner, &inner->yields);
    }
}
