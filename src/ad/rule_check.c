/* A rule speaks of a function's parameters and result. A derivative that gets into or out of the
 * body in any other way would be lost, so that is refused.
 *
 * The marks cut the flow of derivatives at both ends of the body. So one has got in if an output
 * still carries one, and one would get out if something still needs an input. */
#include "ad/rules.h"

enum { MOST_UNIT_RUNS = 64 };

static void refuse_leaks(kg_module *module, const kg_bit_flow *flow, const kg_value *mark)
{
    if (mark->op == KG_OP_RULE_OUTPUT && flow->needed[mark->id] &&
        flow->carried[kg_arg(mark, 1)->id])
        kg_raise(module->arena, KG_UNSUPPORTED, mark->position,
                 "`%s` has a rule, but also reads a differentiated value that the rule gives no "
                 "derivative for, from a variable or through a pointer; pass that value as a "
                 "number, struct or array reference, or cut it off with kg_stop_gradient",
                 mark->text);
    if (mark->op == KG_OP_RULE_INPUT && flow->needed[mark->id] &&
        flow->carried[kg_arg(mark, 0)->id])
        kg_raise(module->arena, KG_UNSUPPORTED, mark->position,
                 "`%s` has a rule, but also hands on a differentiated value that the rule gives no "
                 "derivative for, in memory or as an integer; return it as a float, or write it to "
                 "a reference parameter",
                 mark->text);
}

static void refuse_foreign_access(kg_module *module, const kg_value *call, const kg_value *access)
{
    if (access)
        kg_raise(module->arena, KG_UNSUPPORTED, access->position,
                 kg_writes_memory(access)
                     ? "the rule of `%s` writes `%s`, which is not its own; give results through "
                       "the rule's parameters, and declare scratch memory in the rule"
                     : "the rule of `%s` reads `%s`, which the kernel changes; pass the values to "
                       "the function as numbers, a struct or an array reference",
                 call->text, access->buffer->name);
}

static void refuse_other_mode(kg_module *module, const kg_value *call, const kg_rule *rule)
{
    const char *own = rule->is_forward ? "forward" : "reverse";
    const char *missing = rule->is_forward ? "KG_REVERSE_RULE" : "KG_FORWARD_RULE";
    const kg_value *culprit = kg_find_nonlinearity(module, rule);
    if (culprit)
        kg_raise(module->arena, KG_UNSUPPORTED,
                 culprit->position.file ? culprit->position : call->position,
                 "`%s` has only a %s rule, which does more than add up multiples of one thread's "
                 "derivatives, so the other mode does not follow from it; add a %s",
                 call->text, own, missing);
    if (rule->taken.count > MOST_UNIT_RUNS)
        kg_raise(module->arena, KG_UNSUPPORTED, call->position,
                 "`%s` has only a %s rule, which takes %zu derivatives, and the other mode is "
                 "worked out for at most %d; add a %s",
                 call->text, own, rule->taken.count, MOST_UNIT_RUNS, missing);
}

static void refuse_both_modes(kg_module *module, const kg_value *call, const kg_rule *rule)
{
    const kg_value *culprit = kg_find_nonlinearity(module, rule);
    if (culprit || rule->taken.count > MOST_UNIT_RUNS)
        kg_raise(
            module->arena, KG_UNSUPPORTED,
            culprit && culprit->position.file ? culprit->position : call->position,
            "a second derivative needs the rule of `%s` to only add up multiples of at most %d "
            "derivatives, within one thread; simplify it, or define KG_IGNORE_RULES",
            call->text, MOST_UNIT_RUNS);
}

void kg_check_rules(const kg_function *function, kg_ends ends, kg_modes modes)
{
    kg_module *module = function->module;
    if (module->rules.count == 0)
        return;
    kg_bit_flow flow = kg_trace_bits(function, ends, false);
    KG_WALK (inst, function->body) {
        refuse_leaks(module, &flow, inst);
        if (inst->op != KG_OP_RULE_CALL || !flow.carried[inst->id] || !flow.needed[inst->id])
            continue;
        const kg_rule *rule = kg_rule_of(module, inst);
        refuse_foreign_access(module, inst, rule->foreign_access);
        if (modes == KG_BOTH_MODES)
            refuse_both_modes(module, inst, rule);
        else if (rule->is_forward != (modes == KG_FORWARD_MODE))
            refuse_other_mode(module, inst, rule);
    }
}
