/* Running a rule of the user's in place of the derivative of a function's body.
 *
 * In its own mode the rule's code is copied in. For the other mode it is a linear map, whose
 * transpose is wanted: it runs once on each unit vector, and the dot product of what it gives with
 * the derivatives in hand is one entry of the result. Clean-up shares what the runs have in common.
 */
#include "ad/rules.h"
#include "ad/shadows.h"
#include "opt/collectives.h"
#include "opt/opt.h"

kg_rule *kg_rule_of(const kg_module *module, const kg_value *call)
{
    return module->rules.items[call->imm];
}

static kg_values new_list(kg_module *module, size_t count)
{
    return (kg_values){KG_NEW_ARRAY(module->scratch, kg_value *, count), count, count};
}

kg_values kg_rule_outputs(kg_module *module, const kg_value *call)
{
    kg_values outputs = {0};
    for (kg_value *inst = call->next; inst; inst = inst->next) {
        if (inst->op != KG_OP_RULE_OUTPUT || kg_arg(inst, 0) != call)
            continue;
        while (outputs.count <= inst->imm)
            KG_PUSH(module->scratch, outputs, NULL);
        outputs.items[inst->imm] = inst;
    }
    return outputs;
}

static kg_value *entry(kg_values list, size_t index)
{
    return index < list.count ? list.items[index] : NULL;
}

static kg_values run(kg_builder *b, const kg_rule *rule, kg_values operands, kg_values derivatives)
{
    kg_module *module = b->module;
    kg_map map = {.module = module};
    for (size_t i = 0; i < rule->captured.count; i++)
        kg_map_set(&map, rule->captured.items[i], operands.items[rule->input_count + i]);
    for (size_t i = 0; i < rule->taken.count; i++) {
        const kg_value *taken = rule->taken.items[i];
        if (taken)
            kg_map_set(&map, taken,
                       entry(derivatives, i)
                           ? kg_build_convert(b, KG_OP_FCONVERT, taken->type, derivatives.items[i])
                           : kg_zero(module, taken->type));
    }
    kg_clone_region(b, &rule->code, &map);
    kg_values results = new_list(module, rule->given.count);
    for (size_t i = 0; i < results.count; i++) {
        kg_value *given = rule->given.items[i] ? kg_map_value(&map, rule->given.items[i]) : NULL;
        if (given && !kg_is_float(given, 0))
            results.items[i] =
                kg_build_convert(b, KG_OP_FCONVERT, kg_derivative_type(given->type), given);
    }
    return results;
}

static kg_value *build_dot(kg_builder *b, kg_type type, kg_values xs, kg_values ys)
{
    kg_value *sum = NULL;
    for (size_t i = 0; i < xs.count; i++) {
        if (!xs.items[i] || !entry(ys, i))
            continue;
        kg_value *product = kg_build2(b, KG_OP_MULZ, xs.items[i], ys.items[i]);
        sum = kg_build_sum(b, sum, kg_build_convert(b, KG_OP_FCONVERT, type, product));
    }
    return sum;
}

kg_values kg_apply_rule(kg_builder *b, const kg_rule *rule, bool is_forward, kg_values operands,
                        kg_values derivatives)
{
    if (rule->is_forward == is_forward)
        return run(b, rule, operands, derivatives);
    kg_values results = new_list(b->module, rule->taken.count);
    for (size_t i = 0; i < results.count; i++) {
        if (!rule->taken.items[i])
            continue;
        kg_type type = kg_derivative_type(rule->taken.items[i]->type);
        kg_values unit = new_list(b->module, i + 1);
        unit.items[i] = kg_float(b->module, type, 1);
        results.items[i] = build_dot(b, type, run(b, rule, operands, unit), derivatives);
    }
    return results;
}

void kg_converge_rules(kg_function *function)
{
    const kg_module *module = function->module;
    kg_group widest = KG_THREAD;
    for (size_t i = 0; i < module->rules.count; i++)
        if (module->rules.items[i]->group < widest)
            widest = module->rules.items[i]->group;
    if (widest != KG_THREAD) {
        kg_converge_again(function, widest);
        kg_widen_masks(function);
    }
}

void kg_finish_rules(kg_function *function)
{
    kg_remove_rule_marks(function);
    kg_converge_rules(function);
}
