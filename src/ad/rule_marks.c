/* The importer leaves a rule's code in the kernel, in a branch that never runs. There it is
 * specialised and simplified with the rest. Then it moves out, and what it used of the kernel's
 * values becomes operands of the call, so that any later pass keeps them alive and replays them. */
#include "ad/rules.h"
#include "analysis/effects.h"
#include "opt/fold.h"

static bool is_mark(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_RULE;
}

void kg_choose_rules(kg_function *function, bool is_forward)
{
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_IS_FORWARD)
            continue;
        kg_replace(inst, kg_int(function->module, KG_BOOL, is_forward));
        kg_remove(inst);
    }
    kg_resolve_region(function->body);
}

bool kg_remove_rule_marks(kg_function *function)
{
    if (!kg_region_holds(function->body, is_mark))
        return false;
    KG_WALK (inst, function->body) {
        if (!is_mark(inst))
            continue;
        bool has_value = inst->op == KG_OP_STOP || inst->op == KG_OP_RULE_INPUT ||
                         inst->op == KG_OP_RULE_OUTPUT || inst->op == KG_OP_RULE_RESULT;
        kg_replace(inst, has_value ? kg_arg(inst, inst->args.count - 1)
                                   : kg_zero(function->module, inst->type));
        kg_remove(inst);
    }
    kg_resolve_region(function->body);
    return true;
}

/* ---- Extraction ---- */

static _Noreturn void refuse_tangle(kg_module *module, const kg_value *call)
{
    kg_raise(module->arena, KG_UNSUPPORTED, call->position,
             "this call of `%s` lies in too many branches for its rule to be told from the code "
             "around it; call it before them",
             call->text);
}

static void set_at(kg_module *module, kg_values *list, size_t index, kg_value *value)
{
    while (list->count <= index)
        KG_PUSH(module->arena, *list, NULL);
    list->items[index] = value;
}

/* A failed assertion in the rule leaves the end of it in a branch. */
static kg_value *given_value(kg_module *module, const kg_rule *rule, const kg_value *give)
{
    kg_value *value = kg_arg(give, 0), *zero = kg_zero(module, value->type);
    for (const kg_region *arm = give->parent; arm != &rule->code; arm = kg_region_parent(arm)) {
        bool is_first = arm == arm->owner->regions[0];
        value =
            kg_if_add_result(module, arm->owner, is_first ? value : zero, is_first ? zero : value);
    }
    return value;
}

/* The gives become the code's yields. */
static void find_ends(kg_module *module, kg_rule *rule)
{
    KG_WALK (inst, &rule->code) {
        if (inst->op == KG_OP_RULE_TAKE) {
            set_at(module, &rule->taken, inst->imm / 2, inst);
        } else if (inst->op == KG_OP_RULE_GIVE) {
            rule->is_forward = inst->imm % 2;
            set_at(module, &rule->given, inst->imm / 2, given_value(module, rule, inst));
        } else {
            continue;
        }
        kg_remove(inst);
    }
}

static void capture(kg_module *module, kg_rule *rule, kg_value *call, const kg_value *branch)
{
    kg_values outer = kg_free_values(module, branch);
    kg_map names = {.module = module};
    for (size_t i = 0; i < outer.count; i++) {
        if (kg_class(outer.items[i]) == KG_CLASS_LEAF)
            continue;
        kg_value *name = kg_value_create(module, KG_OP_RULE_TAKE, outer.items[i]->type);
        kg_map_set(&names, outer.items[i], name);
        KG_PUSH(module->arena, rule->captured, name);
        KG_PUSH(module->arena, call->args, outer.items[i]);
    }
    kg_substitute(branch->regions[0], &names);
}

/* Threads that meet in the rule must come to the call together, also on the way back. */
static void gather_threads(kg_module *module, kg_rule *rule, kg_value *call)
{
    kg_builder b = kg_builder_before(module, call);
    rule->group = kg_region_holds(&rule->code, kg_is_block_collective) ? KG_BLOCK
                  : kg_region_holds(&rule->code, kg_is_collective)     ? KG_WARP
                                                                       : KG_THREAD;
    if (rule->group == KG_BLOCK)
        kg_build_barrier(&b);
    else if (rule->group == KG_WARP)
        kg_build_warp_barrier(&b);
}

static void extract(kg_module *module, kg_value *branch)
{
    kg_value *start = kg_arg(branch, 0);
    if (start->replacement || start->parent != branch->parent)
        refuse_tangle(module, start);
    kg_builder b = kg_builder_before(module, branch);
    kg_value *call = kg_build(&b, KG_OP_RULE_CALL, KG_BOOL, start->args.count, start->args.items);
    call->text = start->text;
    call->position = start->position;
    call->imm = module->rules.count;
    kg_rule *rule = KG_NEW(module->arena, kg_rule);
    KG_PUSH(module->arena, module->rules, rule);
    rule->input_count = start->args.count;

    capture(module, rule, call, branch);
    kg_splice(&rule->code, NULL, branch->regions[0]);
    find_ends(module, rule);
    kg_let_zeros_win(module, rule);
    gather_threads(module, rule, call);
    kg_inline_arm(branch, 1);
    kg_replace(start, call);
    kg_remove(start);
}

static void extract_all(kg_module *module, kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_IF && kg_arg(inst, 0)->op == KG_OP_RULE)
            extract(module, inst);
        else
            KG_FOR_EACH_REGION (inner, inst)
                extract_all(module, inner);
    }
}

/* A reverse rule gives nothing where there is no input, so clean-up has removed its branch. */
static void extract_empty(kg_function *function)
{
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_RULE || inst->args.count > 0)
            continue;
        kg_builder b = kg_builder_after(function->module, inst);
        extract(function->module, kg_build_if(&b, inst));
    }
}

/* ---- Settling the calls ---- */

/* The body reads an input through its mark, and the call takes it from before that. What a
 * parameter held before it was overwritten unread is no input. */
static void settle_inputs(kg_module *module, kg_value *call, const uint32_t *uses)
{
    for (size_t i = 0; i < kg_rule_of(module, call)->input_count; i++) {
        kg_value *mark = kg_arg(call, i);
        if (mark->op != KG_OP_RULE_INPUT)
            refuse_tangle(module, call);
        bool is_unread = mark->imm && uses[mark->id] == 0;
        call->args.items[i] = is_unread ? kg_zero(module, mark->type) : kg_arg(mark, 0);
    }
}

static const kg_value *find_foreign_access(const kg_rule *rule, const uint8_t *kernel_uses)
{
    KG_WALK (inst, &rule->code) {
        if (kg_class(inst) != KG_CLASS_MEMORY)
            continue;
        unsigned uses = kernel_uses[inst->buffer->id];
        if (uses & KG_WRITTEN ||
            (kg_writes_memory(inst) && (uses || inst->buffer->space == KG_GLOBAL)))
            return inst;
    }
    return NULL;
}

static void settle_calls(kg_function *function)
{
    kg_module *module = function->module;
    uint32_t *uses = kg_count_uses(function);
    const uint8_t *buffer_uses = kg_buffer_uses(module, function->body);
    KG_WALK (inst, function->body) {
        for (size_t i = 0; inst->op == KG_OP_RULE_CALL && i < inst->args.count; i++)
            uses[kg_arg(inst, i)->id]--;
        if (inst->op == KG_OP_RULE)
            refuse_tangle(module, inst);
    }
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_RULE_CALL)
            continue;
        settle_inputs(module, inst, uses);
        kg_rule *rule = kg_rule_of(module, inst);
        rule->foreign_access = find_foreign_access(rule, buffer_uses);
    }
}

static bool is_rule(const kg_value *inst)
{
    return inst->op == KG_OP_RULE;
}

bool kg_extract_rules(kg_function *function)
{
    if (!kg_region_holds(function->body, is_rule))
        return false;
    extract_all(function->module, function->body);
    extract_empty(function);
    kg_resolve_region(function->body);
    kg_clean_up(function);
    settle_calls(function);
    return true;
}
