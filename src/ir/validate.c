/* Checks what ir.h and ops.def promise, in one walk that marks each value while it is visible.
 * Each check returns what is wrong, or NULL. */
#include "ir/spelling.h"
#include "ir/text.h"

typedef enum value_state { UNSEEN, VISIBLE, FINISHED } value_state;

typedef struct validator {
    const kg_module *module;
    uint8_t *states; /* by id */
    const kg_value *inst;
} validator;

static const char *unless(bool holds, const char *problem)
{
    return holds ? NULL : problem;
}

/* ---- Types ---- */

static kg_type arg_type(const kg_value *inst, size_t index)
{
    return kg_arg(inst, index)->type;
}

static bool args_are(const kg_value *inst, size_t first, kg_type type)
{
    for (size_t i = first; i < inst->args.count; i++)
        if (arg_type(inst, i) != type)
            return false;
    return true;
}

static bool integer_op_takes(kg_op op, kg_type type)
{
    switch (op) {
    case KG_OP_AND:
    case KG_OP_OR:
    case KG_OP_XOR:
    case KG_OP_EQ:
    case KG_OP_NE: return type == KG_BOOL || kg_type_is_integer(type);
    case KG_OP_POPCOUNT:
    case KG_OP_LEADING_ZEROS:
    case KG_OP_REVERSE_BITS: return type == KG_I32 || type == KG_I64;
    default: return kg_type_is_integer(type);
    }
}

static bool converts(kg_op op, kg_type from, kg_type to)
{
    bool from_float = kg_type_is_float(from), to_float = kg_type_is_float(to);
    switch (op) {
    case KG_OP_SEXT:
    case KG_OP_ZEXT: return !from_float && !to_float && from < to;
    case KG_OP_TRUNC: return !from_float && !to_float && from > to;
    case KG_OP_FCONVERT: return from_float && to_float && from != to;
    case KG_OP_SINT_TO_FLOAT:
    case KG_OP_UINT_TO_FLOAT: return !from_float && to_float;
    case KG_OP_FLOAT_TO_SINT:
    case KG_OP_FLOAT_TO_UINT: return from_float && !to_float;
    default: return kg_type_bits(from) == kg_type_bits(to);
    }
}

static bool combiner_takes(uint64_t combiner, kg_type type)
{
    if (combiner == KG_COMBINE_FMIN || combiner == KG_COMBINE_FMAX)
        return kg_type_is_float(type);
    if (combiner == KG_COMBINE_INCREMENT || combiner == KG_COMBINE_DECREMENT)
        return kg_type_is_integer(type);
    return combiner < KG_COMBINER_COUNT && type != KG_BOOL;
}

static bool access_is_typed(const kg_value *inst)
{
    kg_type type = kg_access_type(inst);
    return arg_type(inst, 0) == KG_I64 && type > KG_BOOL && args_are(inst, 1, type) &&
           (inst->op != KG_OP_STORE || inst->type == KG_VOID) &&
           (inst->op != KG_OP_COMPARE_SWAP || kg_type_is_integer(type));
}

static bool effect_is_typed(const kg_value *inst)
{
    kg_type type = inst->type;
    if (kg_op_is_shuffle(inst->op))
        return arg_type(inst, 0) == type && args_are(inst, 1, KG_I32);
    switch (inst->op) {
    case KG_OP_WARP_BARRIER: return type == KG_VOID && args_are(inst, 0, KG_I32);
    case KG_OP_BARRIER_COUNT:
    case KG_OP_BALLOT:
        return type == KG_I32 && arg_type(inst, 0) == KG_BOOL && args_are(inst, 1, KG_I32);
    case KG_OP_WARP_REDUCE:
    case KG_OP_BLOCK_REDUCE: return args_are(inst, 0, type);
    case KG_OP_FAULT:
        return type == KG_VOID && arg_type(inst, 0) == KG_I32 && arg_type(inst, 1) == KG_I32 &&
               args_are(inst, 2, KG_I64);
    case KG_OP_STOP:
    case KG_OP_RULE_RESULT:
    case KG_OP_RULE_INPUT: return args_are(inst, 0, type);
    case KG_OP_RULE_OUTPUT: return arg_type(inst, 0) == KG_BOOL && args_are(inst, 1, type);
    case KG_OP_RULE_TAKE: return kg_type_is_float(type);
    case KG_OP_RULE:
    case KG_OP_RULE_CALL:
    case KG_OP_IS_FORWARD:
    case KG_OP_SAVES_FIT: return type == KG_BOOL;
    case KG_OP_RESTORE:
    case KG_OP_LOG_READ: return type != KG_VOID;
    default: return type == KG_VOID;
    }
}

static bool is_typed(const kg_value *inst)
{
    kg_type type = inst->type;
    kg_type first = inst->args.count ? arg_type(inst, 0) : KG_VOID;
    switch (kg_class(inst)) {
    case KG_CLASS_CONTROL: return type == KG_VOID && first == KG_BOOL;
    case KG_CLASS_INTEGER: return integer_op_takes(inst->op, type) && args_are(inst, 0, type);
    case KG_CLASS_COMPARE:
        return type == KG_BOOL && integer_op_takes(inst->op, first) && args_are(inst, 0, first);
    case KG_CLASS_FLOAT_COMPARE:
        return type == KG_BOOL && kg_type_is_wide_float(first) && args_are(inst, 0, first);
    case KG_CLASS_FLOAT:
    case KG_CLASS_MATH: return kg_type_is_wide_float(type) && args_are(inst, 0, type);
    case KG_CLASS_CONVERT: return type != KG_VOID && converts(inst->op, first, type);
    case KG_CLASS_SELECT: return first == KG_BOOL && args_are(inst, 1, type);
    case KG_CLASS_MEMORY: return access_is_typed(inst);
    default: return effect_is_typed(inst);
    }
}

/* ---- Operands and fields ---- */

static bool owns_buffer(const validator *v, const kg_buffer *buffer)
{
    return buffer && buffer->id < v->module->buffers.count &&
           v->module->buffers.items[buffer->id] == buffer;
}

static bool is_sound_leaf(const validator *v, const kg_value *leaf)
{
    switch (leaf->op) {
    case KG_OP_CONST:
    case KG_OP_UNDEF: return leaf->imm <= kg_type_mask(leaf->type);
    case KG_OP_SCALAR:
        return leaf->imm < v->module->scalars.count &&
               leaf->type == kg_dtype_type(v->module->scalars.items[leaf->imm].dtype);
    case KG_OP_ADDRESS:
    case KG_OP_BUFFER_SIZE: return leaf->type == KG_I64 && owns_buffer(v, leaf->buffer);
    case KG_OP_LANE: return leaf->type == KG_I32 && leaf->imm > 1;
    default: return leaf->type == KG_I32 && leaf->imm < KG_LENGTH(kg_axis_words);
    }
}

static const char *check_operand(const validator *v, const kg_value *operand)
{
    if (!operand || operand->id >= v->module->value_count)
        return "an operand is missing, or belongs to another module";
    if (operand->replacement)
        return "an operand awaits replacement";
    if (kg_class(operand) == KG_CLASS_LEAF && !is_sound_leaf(v, operand))
        return "an operand is a malformed leaf";
    if (kg_class(operand) != KG_CLASS_LEAF && v->states[operand->id] != VISIBLE)
        return "an operand is not visible here";
    return unless(operand->type != KG_VOID, "an operand has no value");
}

static const char *check_operands(const validator *v, const kg_values *operands)
{
    const char *problem = NULL;
    for (size_t i = 0; i < operands->count && !problem; i++)
        problem = check_operand(v, operands->items[i]);
    return problem;
}

static const char *check_fields(const validator *v, const kg_value *inst)
{
    if ((inst->buffer || kg_class(inst) == KG_CLASS_MEMORY) && !owns_buffer(v, inst->buffer))
        return "the instruction needs one of the module's buffers";
    if (inst->buffer && inst->buffer->space == KG_CONSTANT && kg_writes_memory(inst))
        return "a constant table is written";
    if (kg_op_has_combiner(inst->op) && !combiner_takes(inst->imm, inst->type))
        return "the combiner does not take this type";
    if (inst->op == KG_OP_FENCE && inst->imm >= KG_LENGTH(kg_scope_words))
        return "the fence has no scope";
    if (inst->op == KG_OP_FAULT && !inst->text)
        return "the fault has no text";
    return unless(kg_class(inst) == KG_CLASS_CONTROL || (!inst->regions[0] && !inst->results.count),
                  "only if and loop have regions and results");
}

static const char *check_instruction(const validator *v, const kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_LEAF || kg_class(inst) == KG_CLASS_PROJECTION)
        return "a leaf or a projection lies in a region";
    int wanted = kg_ops[inst->op].operands;
    if (wanted < 0 ? inst->op == KG_OP_LOOP && inst->args.count < 2
                   : inst->args.count != (size_t)wanted)
        return "the number of operands is wrong";
    const char *problem = check_operands(v, &inst->args);
    if (problem)
        return problem;
    return is_typed(inst) ? check_fields(v, inst) : "the types do not fit the op";
}

/* ---- Structure ---- */

static const char *reveal(validator *v, const kg_value *value)
{
    if (value->id >= v->module->value_count || v->states[value->id] != UNSEEN)
        return "a value is defined twice, or belongs to another module";
    v->states[value->id] = VISIBLE;
    return NULL;
}

static const char *reveal_projections(validator *v, const kg_values *list, kg_op op,
                                      const kg_value *owner)
{
    const char *problem = NULL;
    for (size_t i = 0; i < list->count && !problem; i++) {
        const kg_value *projection = list->items[i];
        if (projection->op != op || projection->owner != owner || projection->imm != i)
            return "a parameter or result has the wrong op, owner or index";
        problem = reveal(v, projection);
    }
    return problem;
}

static void hide_all(validator *v, const kg_values *values)
{
    for (size_t i = 0; i < values->count; i++)
        v->states[values->items[i]->id] = FINISHED;
}

static bool types_match(const kg_values *a, const kg_values *b, size_t first)
{
    for (size_t i = first; i < a->count; i++)
        if (a->items[i]->type != b->items[i]->type)
            return false;
    return true;
}

static const char *check_branch(const kg_value *branch)
{
    KG_FOR_EACH_REGION (arm, branch)
        if (arm->params.count || arm->yields.count != branch->results.count ||
            !types_match(&arm->yields, &branch->results, 0))
            return "the yields do not match the results";
    return NULL;
}

static const char *check_loop(const kg_value *loop)
{
    const kg_values *params = &loop->regions[0]->params, *yields = &loop->regions[0]->yields;
    size_t count = loop->args.count - 1;
    if (params->count != count || yields->count != count || loop->results.count != count)
        return "the loop needs as many parameters, yields and results as it has initial values";
    kg_type trip = kg_loop_limit(loop)->type;
    if (!kg_type_is_integer(trip) || params->items[0]->type != trip)
        return "the trip and the limit need one integer type";
    return unless(yields->items[0]->type == KG_BOOL && types_match(params, &loop->args, 1) &&
                      types_match(params, yields, 1) && types_match(params, &loop->results, 0),
                  "a variable of the loop changes its type");
}

static const char *check_region(validator *v, const kg_region *region, const kg_value *owner);

static const char *check_control(validator *v, const kg_value *control)
{
    if (!control->regions[0] || !control->regions[1] != (control->op == KG_OP_LOOP))
        return "the number of regions is wrong";
    const char *problem = NULL;
    KG_FOR_EACH_REGION (inner, control)
        problem = problem ? problem : check_region(v, inner, control);
    if (!problem)
        problem = control->op == KG_OP_LOOP ? check_loop(control) : check_branch(control);
    return problem ? problem : reveal_projections(v, &control->results, KG_OP_RESULT, control);
}

static const char *check_instructions(validator *v, const kg_region *region)
{
    const kg_value *previous = NULL;
    for (const kg_value *inst = region->first; inst; previous = inst, inst = inst->next) {
        if (inst->parent != region || inst->previous != previous)
            return "a region's links are broken";
        v->inst = inst;
        const char *problem = check_instruction(v, inst);
        if (!problem && kg_class(inst) == KG_CLASS_CONTROL)
            problem = check_control(v, inst);
        problem = problem ? problem : reveal(v, inst);
        if (problem)
            return problem;
        v->inst = region->owner;
    }
    return unless(region->last == previous, "a region's links are broken");
}

static const char *check_region(validator *v, const kg_region *region, const kg_value *owner)
{
    if (region->owner != owner || (!owner && (region->params.count || region->yields.count)))
        return "a region does not fit its owner";
    const char *problem = reveal_projections(v, &region->params, KG_OP_PARAM, owner);
    problem = problem ? problem : check_instructions(v, region);
    problem = problem ? problem : check_operands(v, &region->yields);
    if (problem)
        return problem;
    hide_all(v, &region->params);
    KG_FOR_EACH (inst, region) {
        v->states[inst->id] = FINISHED;
        hide_all(v, &inst->results);
    }
    return NULL;
}

kg_flaw kg_find_flaw(const kg_function *function)
{
    const kg_module *module = function->module;
    validator v = {module, KG_NEW_ARRAY(module->scratch, uint8_t, module->value_count), NULL};
    const char *problem = check_region(&v, function->body, NULL);
    return (kg_flaw){problem, v.inst};
}

void kg_validate(const kg_function *function, const char *stage)
{
    kg_flaw flaw = kg_find_flaw(function);
    if (!flaw.problem)
        return;
    kg_text line = {.arena = function->module->scratch};
    if (flaw.inst)
        kg_print_instruction(&line, function, flaw.inst);
    kg_raise(function->module->arena, KG_INTERNAL_ERROR,
             flaw.inst ? flaw.inst->position : function->position,
             "after '%s', %s in `%s` of %s; please report this bug in kerngrad", stage,
             flaw.problem, flaw.inst ? line.data : "the body",
             function->name ? function->name : "the kernel");
}
