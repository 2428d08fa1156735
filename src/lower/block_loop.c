/* Lets each block of the real launch run several of the user's blocks in turn. Memory that a block
 * needs while it runs is then sized by the chip, not by the grid. */
#include "analysis/effects.h"
#include "ir/shape.h"
#include "lower/workspace.h"

/* Maps the user's block index and grid to what they are for the block of this rank. */
static void map_user_grid(kg_plan *plan, kg_builder *b, kg_value *rank, kg_map *map)
{
    static const char *const names[] = {"blocks_x", "blocks_y", "blocks_z"};
    static const char *const index_names[] = {"user_block_x", "user_block_y", "user_block_z"};
    kg_module *module = plan->module;
    kg_quantities *q = module->quantities;
    bool is_general = kg_serves_any_launch(module);
    const kg_quantity *remaining = kg_step_block_count(q);
    for (unsigned axis = 0; axis < 3; axis++) {
        const kg_quantity *blocks = kg_step_blocks(q, axis);
        kg_value *size = kg_plan_add_scalar(plan, names[axis], KG_DTYPE_INT32, blocks),
                 *index = rank;
        if (axis == 2 || (!is_general && kg_shown_at_most(q, remaining, blocks))) {
            rank = kg_zero(module, rank->type);
        } else {
            kg_value *divisor = kg_build_resize(b, rank->type, size, is_general);
            index = kg_build2(b, is_general ? KG_OP_SREM : KG_OP_UREM, rank, divisor);
            rank = kg_build2(b, is_general ? KG_OP_SDIV : KG_OP_UDIV, rank, divisor);
        }
        remaining = kg_calculate(q, KG_QUOTIENT, remaining, blocks);
        kg_map_set(map, kg_leaf(module, KG_OP_GRID_SIZE, KG_I32, axis, NULL), size);
        index = kg_build_resize(b, KG_I32, index, false);
        if (index->parent)
            index->name = index_names[axis];
        kg_map_set(map, kg_leaf(module, KG_OP_BLOCK_INDEX, KG_I32, axis, NULL), index);
    }
}

static bool shares_memory(const kg_value *inst)
{
    return kg_orders_memory(inst) || (inst->buffer && inst->buffer->space == KG_SHARED);
}

bool kg_lower_block_loop(kg_plan *plan, kg_step *step)
{
    if (step->loops_over_blocks ||
        (!step->tape && step->slot_buffers.count == 0 && !step->fills_chip_once))
        return false;
    kg_module *module = plan->module;
    kg_quantities *q = module->quantities;
    kg_region *body = step->function->body, contents = {0};
    kg_splice(&contents, NULL, body);

    const kg_quantity *count = kg_step_block_count(q);
    bool is_few =
        !kg_serves_any_launch(module) && kg_shown_at_most(q, count, kg_number(q, INT32_MAX));
    kg_type type = is_few ? KG_I32 : KG_I64;
    kg_builder b = {module, body, NULL, step->function->position};
    kg_value *blocks = kg_plan_add_scalar(plan, "blocks", kg_type_dtype(type), count);
    kg_value *slot = kg_build_resize(&b, type, kg_leaf(module, KG_OP_SLOT, KG_I32, 0, NULL), false);
    kg_value *slots =
        kg_build_resize(&b, type, kg_leaf(module, KG_OP_GRID_SIZE, KG_I32, 0, NULL), false);
    /* There are no more slots than blocks; the first test only makes a `for` of the loop. */
    kg_value *loop =
        kg_build_loop(&b, is_few ? NULL : kg_build2(&b, KG_OP_SLT, slot, blocks), NULL);
    kg_value *rank = kg_loop_add_variable(module, loop, slot);
    rank->name = "block";

    b = kg_builder_inside(&b, loop->regions[0]);
    kg_map map = {.module = module};
    map_user_grid(plan, &b, rank, &map);
    kg_substitute(&contents, &map);
    bool needs_barrier = step->slot_buffers.count > 0 || kg_region_holds(&contents, shares_memory);
    kg_splice(b.region, NULL, &contents);
    if (needs_barrier)
        kg_build_barrier(&b);
    kg_value *next = (is_few ? kg_build2 : kg_build_unwrapped)(&b, KG_OP_ADD, rank, slots);
    kg_loop_set_next(rank, next);
    kg_loop_set_go(loop, kg_build2(&b, is_few ? KG_OP_ULT : KG_OP_SLT, next, blocks));
    step->loops_over_blocks = true;
    return true;
}
