/* Takes out the marks that ops.def describes, apart from STOP. */
#include "ad/ignore_rules.h"

void kg_ignore_rules(kg_function *function)
{
    KG_WALK (inst, function->body) {
        if (kg_class(inst) != KG_CLASS_RULE || inst->op == KG_OP_STOP)
            continue;
        bool has_value = inst->op == KG_OP_RULE_INPUT || inst->op == KG_OP_RULE_OUTPUT;
        kg_replace(inst, has_value ? kg_arg(inst, inst->args.count - 1)
                                   : kg_zero(function->module, inst->type));
        kg_remove(inst);
    }
    kg_resolve_region(function->body);
}
