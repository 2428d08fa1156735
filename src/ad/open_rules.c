/* Rules in a second derivative. Forward mode copies a rule's code into the kernel, and reverse mode
 * then differentiates that copy as it is written.
 *
 * The code reads the function's inputs through marks that stop derivatives, and its results from
 * the body. So the input marks go, and a result is read from the call's output instead, whose
 * derivative is the rule's own again.
 */
#include "ad/rules.h"
#include "analysis/effects.h"

static void mark_results(kg_module *module, kg_value *branch)
{
    kg_builder b = kg_builder_before(module, branch);
    kg_map marks = {.module = module};
    kg_values outer = kg_free_values(module, branch);
    for (size_t i = 0; i < outer.count; i++)
        kg_map_set(&marks, outer.items[i], outer.items[i]);
    for (const kg_value *inst = branch->next; inst; inst = inst->next) {
        if (inst->op != KG_OP_RULE_OUTPUT || kg_arg(inst, 0) != kg_arg(branch, 0))
            continue;
        kg_value *result = kg_arg(inst, 1);
        if (kg_map_get(&marks, result) != result || kg_class(result) == KG_CLASS_LEAF ||
            result->op == KG_OP_RULE_INPUT)
            continue;
        kg_value *mark = kg_build1(&b, KG_OP_RULE_RESULT, result);
        mark->imm = inst->imm;
        kg_map_set(&marks, result, mark);
    }
    kg_substitute(branch->regions[0], &marks);
}

void kg_mark_rule_results(kg_function *function)
{
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_IF && kg_arg(inst, 0)->op == KG_OP_RULE)
            mark_results(function->module, inst);
}

static void gather_results(kg_module *module, kg_value *call)
{
    kg_values outputs = kg_rule_outputs(module, call);
    kg_builder b = kg_builder_after(module, call);
    for (size_t i = 0; i < call->args.count; i++) {
        const kg_value *mark = kg_arg(call, i);
        if (mark->op != KG_OP_RULE_RESULT)
            continue;
        kg_value *output =
            kg_build(&b, KG_OP_RULE_OUTPUT, mark->type, 2, (kg_value *[]){call, kg_arg(mark, 0)});
        output->imm = mark->imm;
        output->text = call->text;
        if (mark->imm < outputs.count && outputs.items[mark->imm])
            kg_replace(outputs.items[mark->imm], output);
    }
}

void kg_gather_rule_results(kg_function *function)
{
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_RULE_CALL)
            gather_results(function->module, inst);
    kg_resolve_region(function->body);
    KG_WALK (inst, function->body)
        if (inst->replacement)
            kg_remove(inst);
}

kg_values kg_rule_operands(kg_builder *b, const kg_value *call)
{
    kg_values operands = {0}, outputs = kg_rule_outputs(b->module, call);
    for (size_t i = 0; i < call->args.count; i++) {
        kg_value *operand = kg_arg(call, i);
        KG_PUSH(b->module->scratch, operands,
                operand->op == KG_OP_RULE_RESULT ? outputs.items[operand->imm] : operand);
    }
    while (b->before && b->before->op == KG_OP_RULE_OUTPUT)
        b->before = b->before->next;
    return operands;
}

/* The reverse sweep runs the rule again, between the steps that undo the copy's stores. */
static void renew_scratch(kg_module *module, kg_rule *rule)
{
    const uint8_t *uses = kg_buffer_uses(module, &rule->code);
    kg_buffer **fresh = KG_NEW_ARRAY(module->scratch, kg_buffer *, module->buffers.count);
    KG_WALK (inst, &rule->code) {
        const kg_buffer *old = inst->buffer;
        if (!old || old->space == KG_GLOBAL || !(uses[old->id] & KG_WRITTEN))
            continue;
        if (!fresh[old->id]) {
            fresh[old->id] = kg_module_add_buffer(module, old->name, old->space, old->role,
                                                  old->dtype, old->size);
            fresh[old->id]->position = old->position;
        }
        inst->buffer = fresh[old->id];
    }
}

void kg_open_rules(kg_module *module)
{
    kg_function *kernel = module->functions.items[0];
    KG_WALK (inst, kernel->body) {
        if (inst->op != KG_OP_RULE_INPUT && inst->op != KG_OP_RULE_RESULT)
            continue;
        kg_replace(inst, kg_arg(inst, 0));
        kg_remove(inst);
    }
    kg_resolve_region(kernel->body);
    for (size_t i = 0; i < module->rules.count; i++)
        renew_scratch(module, module->rules.items[i]);
    kg_converge_rules(kernel);
}
