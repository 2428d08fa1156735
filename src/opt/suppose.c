/* Evaluating part of a function under suppositions. */
#include "opt/suppose.h"

#include "opt/fold.h"

enum { STEPS = 400, MOST_FACTS = 256 };

void kg_suppose(kg_suppositions *s, const kg_value *value, kg_value *constant)
{
    if (s->facts.count >= MOST_FACTS)
        return;
    KG_PUSH(s->module->scratch, s->facts, (kg_supposition){value, constant});
    if (value->type != KG_BOOL)
        return;
    if (kg_negated(value))
        kg_suppose(s, kg_negated(value), kg_int(s->module, KG_BOOL, !constant->imm));
    else if (value->op == (constant->imm ? KG_OP_AND : KG_OP_OR))
        for (size_t i = 0; i < 2; i++)
            kg_suppose(s, kg_arg(value, i), constant);
}

kg_value *kg_choice_condition(const kg_value *value)
{
    if (value->op == KG_OP_RESULT && value->owner->op == KG_OP_IF)
        return kg_arg(value->owner, 0);
    return value->op == KG_OP_SELECT ? kg_arg(value, 0) : NULL;
}

kg_value *kg_choice_arm(const kg_value *choice, int arm)
{
    return choice->op == KG_OP_SELECT ? kg_arg(choice, 1 + (size_t)arm)
                                      : choice->owner->regions[arm]->yields.items[choice->imm];
}

static kg_value *evaluate(kg_suppositions *s, kg_value *value);

static kg_value *evaluate_choice(kg_suppositions *s, kg_value *condition, kg_value *if_true,
                                 kg_value *if_false)
{
    const kg_value *known = evaluate(s, condition);
    if (known)
        return evaluate(s, known->imm ? if_true : if_false);
    if (!s->is_exact && (if_true->op == KG_OP_UNDEF || if_false->op == KG_OP_UNDEF))
        return evaluate(s, if_true->op == KG_OP_UNDEF ? if_false : if_true);
    kg_value *first = evaluate(s, if_true);
    return first && first == evaluate(s, if_false) ? first : NULL;
}

static kg_value *evaluate(kg_suppositions *s, kg_value *value)
{
    value = kg_resolve(value);
    if (kg_is_const(value))
        return value;
    for (size_t i = s->facts.count; i-- > 0;)
        if (s->facts.items[i].value == value)
            return s->facts.items[i].constant;
    if (s->steps_left-- <= 0)
        return NULL;
    if (kg_choice_condition(value))
        return evaluate_choice(s, kg_choice_condition(value), kg_choice_arm(value, 0),
                               kg_choice_arm(value, 1));
    if (!kg_op_is_pure(value->op) || kg_class(value) == KG_CLASS_FLOAT_COMPARE)
        return NULL;

    bool is_logic = value->type == KG_BOOL && (value->op == KG_OP_AND || value->op == KG_OP_OR);
    kg_value *args[3] = {0};
    for (size_t i = 0; i < value->args.count; i++) {
        args[i] = evaluate(s, kg_arg(value, i));
        if (is_logic && args[i] && args[i]->imm == (value->op == KG_OP_OR))
            return args[i];
        if (!is_logic && !args[i])
            return NULL;
    }
    return kg_fold_constants(s->module, value, args);
}

kg_value *kg_supposed_value(kg_suppositions *s, kg_value *value)
{
    s->steps_left = STEPS;
    return evaluate(s, value);
}

static kg_value *mapped_yield(const kg_map *map, const kg_value *branch, int arm, size_t index)
{
    return kg_map_value(map, kg_resolve(branch->regions[arm]->yields.items[index]));
}

static void clone_branch(kg_builder *b, const kg_value *branch, kg_suppositions *s, kg_map *map)
{
    const kg_value *known = kg_supposed_value(s, kg_arg(branch, 0));
    if (known) {
        kg_clone_supposing(b, branch->regions[!known->imm], s, map);
        for (size_t i = 0; i < branch->results.count; i++)
            kg_map_set(map, branch->results.items[i], mapped_yield(map, branch, !known->imm, i));
        return;
    }
    kg_value *copy = kg_build_if(b, kg_map_value(map, kg_resolve(kg_arg(branch, 0))));
    copy->position = branch->position;
    for (int arm = 0; arm < 2; arm++) {
        kg_builder inside = kg_builder_inside(b, copy->regions[arm]);
        kg_clone_supposing(&inside, branch->regions[arm], s, map);
    }
    for (size_t i = 0; i < branch->results.count; i++)
        kg_map_set(map, branch->results.items[i],
                   kg_if_add_result(b->module, copy, mapped_yield(map, branch, 0, i),
                                    mapped_yield(map, branch, 1, i)));
}

void kg_clone_supposing(kg_builder *b, const kg_region *region, kg_suppositions *s, kg_map *map)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_IF)
            clone_branch(b, inst, s, map);
        else
            kg_clone(b, inst, map);
    }
}
