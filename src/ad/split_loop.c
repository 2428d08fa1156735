/* Spreads a loop's trips over more blocks, where the user's grid is too small to fill the chip.
 *
 * The trips must commute: the loop's variables are plain sums, its effects on global memory are
 * adds, and the shared memory that it reads is filled afresh by each trip. What follows the loop is
 * linear in those sums, so each part can finish on its own and add its share. Whatever does not
 * come from the loop is added by the first part alone.
 */
#include "ad/accumulate.h"
#include "analysis/effects.h"

enum { FEWEST_TRIPS = 8, SMALLEST_WORK = 2000, WAVES = 8, LONGEST_SUM = 64, USUAL_THREADS = 2048 };

/* Whether `value` is `param` plus things, with no other use of the steps between. */
static bool is_sum_of(const kg_value *value, const kg_value *param, const uint32_t *uses, int depth)
{
    if (value == param)
        return uses[param->id] == 1;
    if (depth == 0 || uses[value->id] != 1)
        return false;
    if (value->op == KG_OP_RESULT && value->owner->op == KG_OP_LOOP && value->imm > 0) {
        const kg_region *body = value->owner->regions[0];
        return is_sum_of(body->yields.items[value->imm], body->params.items[value->imm], uses,
                         depth - 1) &&
               is_sum_of(kg_arg(value->owner, value->imm), param, uses, depth - 1);
    }
    bool adds = value->op == KG_OP_OR || (value->op == KG_OP_FADD && value->flags & KG_ANY_ORDER);
    return adds && (is_sum_of(kg_arg(value, 0), param, uses, depth - 1) ||
                    is_sum_of(kg_arg(value, 1), param, uses, 0));
}

/* A refilled tile, or its shadow, which each trip leaves zero. */
static bool lasts_one_trip(const kg_function *function, const kg_buffer *buffer)
{
    const kg_module *module = function->module;
    for (size_t i = 0; i < module->buffers.count; i++) {
        const kg_buffer *tile = module->buffers.items[i];
        if (tile->space == KG_SHARED && tile->is_temporary && tile->origin &&
            tile->origin == buffer->origin)
            return true;
    }
    return false;
}

static bool sums_derivatives(const kg_value *inst)
{
    return inst->flags & KG_ANY_ORDER || kg_is_shadow_add(inst);
}

static bool trips_commute(const kg_function *function, const kg_value *loop, const uint32_t *uses)
{
    const kg_region *body = loop->regions[0];
    /* In a reversed loop an OR only says whether to add. The user's own must see every trip. */
    if (!kg_region_holds(body, sums_derivatives))
        return false;
    for (size_t i = 1; i < body->params.count; i++)
        if (!is_sum_of(body->yields.items[i], body->params.items[i], uses, LONGEST_SUM))
            return false;
    KG_WALK (inst, body)
        if (kg_class(inst) == KG_CLASS_EFFECT ||
            (kg_writes_memory(inst) &&
             !(inst->buffer->space == KG_GLOBAL ? kg_is_shadow_add(inst)
                                                : lasts_one_trip(function, inst->buffer))))
            return false;
    return !uses[loop->results.items[0]->id];
}

static const kg_quantity *work_of(kg_map *spans, const kg_region *region)
{
    kg_quantities *q = spans->module->quantities;
    const kg_quantity *work = kg_number(q, 0);
    int64_t plain = 0;
    KG_FOR_EACH (inst, region) {
        plain++;
        KG_FOR_EACH_REGION (inner, inst) {
            const kg_quantity *trips = inst->op == KG_OP_LOOP ? kg_most_trips(spans, inst) : NULL;
            work = kg_calculate(q, KG_SUM, work,
                                kg_calculate(q, KG_PRODUCT, work_of(spans, inner),
                                             trips ? trips : kg_number(q, 1)));
        }
    }
    return kg_shifted(q, work, plain);
}

static const kg_quantity *count_parts(kg_map *spans, const kg_value *loop, const kg_target *target)
{
    kg_quantities *q = spans->module->quantities;
    int64_t resident = (int64_t)target->processors *
                       (target->processor_threads ? target->processor_threads : USUAL_THREADS) /
                       kg_module_block_threads(spans->module);
    const kg_quantity *trips = kg_most_trips(spans, loop), *blocks = kg_grid_block_count(q);
    if (!trips || !kg_same(q, kg_launch_fact(q, KG_GRID_BLOCKS, 2), kg_number(q, 1)) ||
        !kg_likely_at_most(q, blocks, kg_number(q, resident / 2)) ||
        !kg_likely_at_most(q, kg_number(q, FEWEST_TRIPS), trips))
        return NULL;
    const kg_quantity *work = kg_calculate(q, KG_PRODUCT, trips, work_of(spans, loop->regions[0]));
    const kg_quantity *parts = kg_calculate(q, KG_QUOTIENT, kg_number(q, WAVES * resident), blocks);
    parts = kg_calculate(q, KG_SMALLER, kg_calculate(q, KG_SMALLER, parts, trips),
                         kg_calculate(q, KG_QUOTIENT, work, kg_number(q, SMALLEST_WORK)));
    parts = kg_calculate(q, KG_SMALLER, parts, kg_number(q, target->max_grid[2]));
    return kg_shown_at_most(q, kg_number(q, 2), parts) ? parts : NULL;
}

static bool depends(const kg_map *from_loop, const kg_values *values)
{
    for (size_t i = 0; i < values->count; i++)
        if (kg_map_get(from_loop, values->items[i]))
            return true;
    return false;
}

static void note_dependent_results(kg_map *from_loop, const kg_value *branch)
{
    for (size_t i = 0; i < branch->results.count; i++)
        KG_FOR_EACH_REGION (arm, branch)
            if (kg_map_get(from_loop, arm->yields.items[i]))
                kg_map_set(from_loop, branch->results.items[i], branch->results.items[i]);
}

/* A user's rule may do anything to an adjoint, such as clip it. The bools say whether to add. */
static bool is_linear(const kg_map *from_loop, const kg_value *inst)
{
    bool first = kg_map_get(from_loop, kg_arg(inst, 0));
    bool second = inst->args.count > 1 && kg_map_get(from_loop, kg_arg(inst, 1));
    switch (inst->op) {
    case KG_OP_FADD:
    case KG_OP_FSUB:
    case KG_OP_FNEG:
    case KG_OP_FCONVERT: return true;
    case KG_OP_AND:
    case KG_OP_OR: return inst->type == KG_BOOL;
    case KG_OP_FMUL:
    case KG_OP_MULZ: return first != second;
    case KG_OP_FDIV: return !second;
    case KG_OP_SELECT: return !first;
    case KG_OP_WARP_REDUCE:
    case KG_OP_BLOCK_REDUCE: return inst->imm == KG_COMBINE_ADD;
    default: return kg_op_is_shuffle(inst->op) && !second;
    }
}

/* Marks what depends on the loop's sums, and returns whether all of that is linear in them. */
static bool follow_sums(kg_map *from_loop, const kg_region *region, const kg_value *loop)
{
    KG_FOR_EACH (inst, region) {
        if (inst == loop)
            continue;
        KG_FOR_EACH_REGION (inner, inst)
            if (!follow_sums(from_loop, inner, loop) ||
                (inst->op == KG_OP_LOOP && depends(from_loop, &inner->yields)))
                return false;
        if (inst->op == KG_OP_IF) {
            note_dependent_results(from_loop, inst);
            continue;
        }
        bool is_global_add = kg_is_shadow_add(inst) && inst->buffer->space == KG_GLOBAL;
        if (inst->op == KG_OP_SAVES_FIT || inst->op == KG_OP_LOG_READ ||
            (kg_writes_memory(inst) && inst->buffer->space == KG_GLOBAL &&
             inst->buffer->role != KG_ROLE_SHADOW))
            return false;
        if (!depends(from_loop, &inst->args) || is_global_add)
            continue;
        if (!is_linear(from_loop, inst))
            return false;
        kg_map_set(from_loop, inst, inst);
    }
    return true;
}

kg_split *kg_find_split(const kg_function *function, const kg_target *target)
{
    kg_module *module = function->module;
    const uint32_t *uses = kg_count_uses(function);
    kg_map spans = {.module = module};
    KG_WALK (loop, function->body) {
        if (loop->op != KG_OP_LOOP || kg_enclosing_loop(loop->parent) ||
            !kg_loop_is_counted(loop) || !trips_commute(function, loop, uses))
            continue;
        kg_split *split = KG_NEW(module->scratch, kg_split);
        *split = (kg_split){loop, count_parts(&spans, loop, target), {.module = module}};
        for (size_t i = 1; i < loop->results.count; i++)
            kg_map_set(&split->from_loop, loop->results.items[i], loop->results.items[i]);
        if (split->parts && follow_sums(&split->from_loop, function->body, loop))
            return split;
    }
    return NULL;
}

static void mask(const kg_split *split, kg_builder b, kg_value *is_first, kg_value **operand)
{
    *operand = kg_resolve(*operand);
    if (kg_type_is_float((*operand)->type) && !kg_map_get(&split->from_loop, *operand) &&
        !kg_is_float(*operand, 0))
        *operand = kg_build_select(&b, is_first, *operand, kg_zero(b.module, (*operand)->type));
}

static void mask_outside_terms(kg_module *module, const kg_split *split, kg_value *inst,
                               kg_value *is_first)
{
    kg_builder b = kg_builder_before(module, inst);
    bool is_sum = inst->op == KG_OP_FADD || inst->op == KG_OP_FSUB || inst->op == KG_OP_SELECT;
    if (inst == split->loop || (is_sum && kg_map_get(&split->from_loop, inst)) ||
        (kg_is_shadow_add(inst) && inst->buffer->space == KG_GLOBAL))
        for (size_t i = 0; i < inst->args.count; i++)
            mask(split, b, is_first, &inst->args.items[i]);
    for (size_t i = 0; inst->op == KG_OP_IF && i < inst->results.count; i++)
        KG_FOR_EACH_REGION (arm, inst)
            if (kg_map_get(&split->from_loop, inst->results.items[i]))
                mask(split, kg_builder_at_end(module, arm), is_first, &arm->yields.items[i]);
}

bool kg_apply_split(kg_function *function, const kg_split *split)
{
    kg_module *module = function->module;
    const uint8_t *uses = kg_buffer_uses(module, function->body);
    kg_values outside = {0};
    KG_WALK (inst, function->body) {
        if (kg_writes_memory(inst) && inst->buffer->space == KG_GLOBAL &&
            (!kg_is_shadow_add(inst) || uses[inst->buffer->id] & KG_LOADED))
            return false;
        if (!kg_is_inside(inst, split->loop))
            KG_PUSH(module->scratch, outside, inst);
    }
    kg_value *part = kg_leaf(module, KG_OP_BLOCK_INDEX, KG_I32, 2, NULL);
    kg_value *parts = kg_leaf(module, KG_OP_GRID_SIZE, KG_I32, 2, NULL);
    kg_map user_grid = {.module = module};
    kg_map_set(&user_grid, part, kg_zero(module, KG_I32));
    kg_map_set(&user_grid, parts, kg_int(module, KG_I32, 1));
    kg_substitute(function->body, &user_grid);

    kg_builder b = kg_builder_at_start(module, function->body);
    kg_value *is_first = kg_build2_int(&b, KG_OP_EQ, part, 0);
    for (size_t i = 0; i < outside.count; i++)
        mask_outside_terms(module, split, outside.items[i], is_first);

    kg_value *loop = split->loop, *limit = kg_loop_limit(loop);
    b = kg_builder_before(module, loop);
    part = kg_build_resize(&b, limit->type, part, false);
    parts = kg_build_resize(&b, limit->type, parts, false);
    kg_value *old_trip =
        kg_loop_renew_trip(module, loop, kg_build3(&b, KG_OP_STRIPS, part, limit, parts));
    b = kg_builder_at_start(module, loop->regions[0]);
    kg_replace(old_trip,
               kg_build2(&b, KG_OP_ADD, part, kg_build2(&b, KG_OP_MUL, kg_loop_trip(loop), parts)));
    kg_resolve_region(function->body);
    return true;
}
