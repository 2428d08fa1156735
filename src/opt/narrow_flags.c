/* clang keeps a `bool` variable in a byte. Where a loop or a branch carries such a byte, this makes
 * it a bool again, which a GPU holds in a predicate. */
#include "opt/opt.h"

typedef struct narrower {
    kg_module *module;
    kg_values choices; /* the selects, parameters and results that are bytes */
    kg_map flags;      /* those that may yet be shown to hold 0 or 1 alone */
} narrower;

/* The operands that `choice` takes its value from. A loop's result has those of its parameter. */
static void find_sources(kg_value *choice, kg_value **sources[2])
{
    const kg_value *owner = choice->owner;
    if (choice->op == KG_OP_SELECT) {
        sources[0] = &choice->args.items[1];
        sources[1] = &choice->args.items[2];
        return;
    }
    sources[0] = &owner->regions[0]->yields.items[choice->imm];
    sources[1] = owner->op == KG_OP_IF ? &owner->regions[1]->yields.items[choice->imm]
                                       : &owner->args.items[choice->imm];
}

static bool is_widened_bool(const kg_value *value)
{
    return value->op == KG_OP_ZEXT && kg_arg(value, 0)->type == KG_BOOL;
}

static bool is_flag(const narrower *n, const kg_value *value)
{
    return value->op == KG_OP_UNDEF || kg_is_int(value, 0) || kg_is_int(value, 1) ||
           is_widened_bool(value) || kg_map_get(&n->flags, value);
}

static void consider(narrower *n, kg_value *value)
{
    bool is_trip = value->owner && value->owner->op == KG_OP_LOOP && value->imm == 0;
    if (value->type != KG_I8 || is_trip)
        return;
    KG_PUSH(n->module->scratch, n->choices, value);
    kg_map_set(&n->flags, value, value);
}

static bool rule_out(narrower *n)
{
    bool changed = false;
    for (size_t i = 0; i < n->choices.count; i++) {
        kg_value *choice = n->choices.items[i], **sources[2];
        find_sources(choice, sources);
        if (kg_map_get(&n->flags, choice) &&
            !(is_flag(n, *sources[0]) && is_flag(n, *sources[1]))) {
            kg_map_set(&n->flags, choice, NULL);
            changed = true;
        }
    }
    return changed;
}

static kg_value *as_bool(kg_module *module, kg_value *flag)
{
    if (flag->type == KG_BOOL)
        return flag;
    if (is_widened_bool(flag))
        return kg_arg(flag, 0);
    return flag->op == KG_OP_UNDEF ? kg_undef(module, KG_BOOL)
                                   : kg_int(module, KG_BOOL, (int64_t)flag->imm);
}

/* Makes `flag` a bool, and gives the byte that its users are to see. */
static kg_value *retype(kg_module *module, kg_value *flag)
{
    kg_builder b = flag->op == KG_OP_PARAM
                       ? kg_builder_at_start(module, flag->owner->regions[0])
                       : kg_builder_after(module, flag->owner ? flag->owner : flag);
    flag->type = KG_BOOL;
    return kg_build_convert(&b, KG_OP_ZEXT, KG_I8, flag);
}

bool kg_narrow_flags(kg_function *function)
{
    kg_module *module = function->module;
    narrower n = {module, .flags = {.module = module}};
    KG_WALK (inst, function->body) {
        if (inst->op == KG_OP_SELECT)
            consider(&n, inst);
        for (size_t i = 0; i < inst->results.count; i++) {
            consider(&n, inst->results.items[i]);
            if (inst->op == KG_OP_LOOP)
                consider(&n, inst->regions[0]->params.items[i]);
        }
    }
    while (rule_out(&n))
        continue;

    kg_values flags = {0};
    kg_map bytes = {.module = module};
    for (size_t i = 0; i < n.choices.count; i++) {
        if (!kg_map_get(&n.flags, n.choices.items[i]))
            continue;
        KG_PUSH(module->scratch, flags, n.choices.items[i]);
        kg_map_set(&bytes, n.choices.items[i], retype(module, n.choices.items[i]));
    }
    kg_substitute(function->body, &bytes);
    for (size_t i = 0; i < flags.count; i++)
        kg_map_value(&bytes, flags.items[i])->args.items[0] = flags.items[i];
    for (size_t i = 0; i < flags.count; i++) {
        kg_value **sources[2];
        find_sources(flags.items[i], sources);
        for (int side = 0; side < 2; side++)
            *sources[side] = as_bool(module, *sources[side]);
    }
    return flags.count > 0;
}
