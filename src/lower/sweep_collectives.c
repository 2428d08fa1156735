/* Shuffles and reductions on cpu, as operations on the arrays of all threads' operands. */
#include "ir/shape.h"
#include "lower/lanes.h"
#include "lower/sweeps.h"

/* ---- Reductions ---- */

/* Combines the `count` cells that lie `step` apart from `start` on, pairwise. */
static kg_value *build_tree(kg_builder *b, const kg_value *reduce, kg_buffer *array,
                            kg_value *start, int64_t step, uint32_t count)
{
    if (count == 1)
        return kg_build_cell_load(b, reduce->type, array, start);
    kg_value *next = kg_build_index(b, start, 1, kg_int(b->module, KG_I32, step));
    kg_value *even = build_tree(b, reduce, array, start, 2 * step, count / 2);
    kg_value *odd = build_tree(b, reduce, array, next, 2 * step, count / 2);
    return kg_build_combine(b, (kg_combiner)reduce->imm, even, odd);
}

/* One warp's operands, combined until they fit one vector. */
static kg_value *build_warp_part(const kg_sweeper *s, kg_builder *b, const kg_value *reduce,
                                 kg_buffer *array, kg_value *warp)
{
    uint32_t lanes = s->function->lanes;
    kg_value *start = kg_build_index(b, warp, KG_WARP_THREADS, kg_vector_lane(s));
    return build_tree(b, reduce, array, start, lanes, KG_WARP_THREADS / lanes);
}

static void pad_last_warp(kg_builder b, const kg_value *reduce, kg_buffer *array)
{
    if (kg_block_divides_by(b.module, KG_WARP_THREADS))
        return;
    kg_value *threads = kg_build_block_threads(&b, KG_I32);
    kg_value *lack = kg_build_unwrapped(&b, KG_OP_SUB, kg_zero(b.module, KG_I32), threads);
    kg_value *absent =
        kg_enter_loop_of(&b, kg_build2_int(&b, KG_OP_AND, lack, KG_WARP_THREADS - 1), "absent");
    kg_build_cell_store(&b, array, kg_build_index(&b, absent, 1, threads),
                        kg_combiner_identity(b.module, (kg_combiner)reduce->imm, reduce->type));
}

/* How many warps the block has, less `skipped`. */
static kg_value *build_warp_count(kg_builder *b, int64_t skipped)
{
    kg_module *module = b->module;
    if (!kg_serves_any_launch(module))
        return kg_int(module, KG_I32, kg_padded_threads(module) / KG_WARP_THREADS - skipped);
    kg_value *padding = kg_int(module, KG_I32, (1 - skipped) * KG_WARP_THREADS - 1);
    kg_value *padded = kg_build_index(b, kg_build_block_threads(b, KG_I32), 1, padding);
    return kg_build2_int(b, KG_OP_SDIV, padded, KG_WARP_THREADS);
}

static void reduce_warps(kg_sweeper *s, kg_builder b, const kg_value *reduce, kg_buffer *array)
{
    uint32_t cells = kg_padded_threads(b.module);
    kg_buffer *totals = kg_new_array(s, reduce->name ? reduce->name : "total", reduce->type, cells);
    kg_value *warp = kg_enter_loop_of(&b, build_warp_count(&b, 0), "warp");
    kg_value *total = kg_build_lane_total(&b, s->function->lanes, (kg_combiner)reduce->imm,
                                          build_warp_part(s, &b, reduce, array, warp));
    kg_value *lane = kg_enter_vectors(s, &b, KG_WARP_THREADS, "lane");
    kg_build_cell_store(&b, totals, kg_build_index(&b, warp, KG_WARP_THREADS, lane), total);
    kg_set_array(s, reduce, totals);
}

static void reduce_block(kg_sweeper *s, kg_builder b, const kg_value *reduce, kg_buffer *array)
{
    kg_module *module = b.module;
    kg_combiner combiner = (kg_combiner)reduce->imm;
    kg_value *part = build_warp_part(s, &b, reduce, array, kg_zero(module, KG_I32));
    kg_value *other_warps = build_warp_count(&b, 1);
    if (!kg_is_int(other_warps, 0)) {
        kg_builder body = b;
        kg_value *trip = kg_enter_loop_of(&body, other_warps, "warp");
        kg_value *warp = kg_build_index(&body, trip, 1, kg_int(module, KG_I32, 1));
        kg_value *so_far = kg_loop_add_variable(module, trip->owner, part);
        kg_value *more = build_warp_part(s, &body, reduce, array, warp);
        kg_loop_set_next(so_far, kg_build_combine(&body, combiner, so_far, more));
        part = kg_loop_final(so_far);
    }
    kg_set_scalar(s, reduce, kg_build_lane_total(&b, s->function->lanes, combiner, part));
}

static void sweep_reduction(kg_sweeper *s, const kg_value *reduce)
{
    kg_buffer *array = kg_value_array(s, kg_arg(reduce, 0));
    kg_builder b = kg_before_sweep(s);
    pad_last_warp(b, reduce, array);
    bool is_by_warp =
        reduce->op == KG_OP_WARP_REDUCE && kg_padded_threads(b.module) > KG_WARP_THREADS;
    (is_by_warp ? reduce_warps : reduce_block)(s, b, reduce, array);
}

/* ---- Shuffles ---- */

static kg_value *build_source(kg_sweeper *s, const kg_value *shuffle)
{
    kg_value *operand = kg_thread_value(s, kg_arg(shuffle, 1));
    kg_value *width = kg_thread_value(s, kg_arg(shuffle, 2));
    kg_builder *b = &s->open->body;
    kg_value *lane = kg_build2_int(b, KG_OP_AND, s->open->rank, KG_WARP_THREADS - 1);
    kg_value *start = kg_build2_int(b, KG_OP_AND, s->open->rank, -KG_WARP_THREADS);
    return kg_build2(b, KG_OP_OR, start,
                     kg_build_shuffle_source(b, shuffle->op, lane, operand, width));
}

/* An xor by a constant takes one whole vector, and permutes it. */
static kg_value *build_vector_xor(kg_sweeper *s, const kg_value *shuffle, kg_buffer *array)
{
    kg_builder *b = &s->open->body;
    int64_t lanes = s->function->lanes;
    int64_t distance = (int64_t)(kg_arg(shuffle, 1)->imm % KG_WARP_THREADS);
    kg_value *vector = kg_build2_int(b, KG_OP_XOR, s->open->vector, distance / lanes);
    kg_value *got = kg_build_cell_load(b, shuffle->type, array,
                                       kg_build_index(b, vector, lanes, kg_vector_lane(s)));
    if (distance % lanes == 0)
        return got;
    return kg_build_shuffle(b, KG_OP_SHUFFLE_XOR, got, kg_int(b->module, KG_I32, distance % lanes),
                            (int)lanes);
}

/* A shift by a constant reads neighbouring cells, except at the end of a segment. */
static kg_value *build_vector_shift(kg_sweeper *s, const kg_value *shuffle, kg_buffer *array,
                                    kg_value *source)
{
    kg_builder *b = &s->open->body;
    kg_value *rank = s->open->rank;
    int64_t distance = (int64_t)(kg_arg(shuffle, 1)->imm % KG_WARP_THREADS);
    kg_value *own = kg_build_cell_load(b, shuffle->type, array, rank);
    kg_value *branch = kg_build_if(b, kg_build2(b, KG_OP_NE, source, rank));
    kg_builder moves = kg_builder_inside(b, branch->regions[0]);
    kg_value *step =
        kg_int(b->module, KG_I32, shuffle->op == KG_OP_SHUFFLE_UP ? -distance : distance);
    kg_value *other =
        kg_build_cell_load(&moves, shuffle->type, array, kg_build_index(&moves, rank, 1, step));
    return kg_if_add_result(b->module, branch, other, own);
}

static void sweep_shuffle(kg_sweeper *s, const kg_value *shuffle)
{
    kg_buffer *array = kg_value_array(s, kg_arg(shuffle, 0));
    kg_value *source = build_source(s, shuffle);
    kg_builder *b = &s->open->body;
    uint32_t lanes = s->function->lanes;
    bool is_regular =
        lanes > 1 && b->module->block[0] % lanes == 0 && kg_is_const(kg_arg(shuffle, 1));
    kg_value *got = NULL;
    if (is_regular && shuffle->op == KG_OP_SHUFFLE_XOR &&
        kg_is_int(kg_arg(shuffle, 2), KG_WARP_THREADS))
        got = build_vector_xor(s, shuffle, array);
    else if (is_regular && (shuffle->op == KG_OP_SHUFFLE_UP || shuffle->op == KG_OP_SHUFFLE_DOWN))
        got = build_vector_shift(s, shuffle, array, source);
    else
        got = kg_build_cell_load(b, shuffle->type, array, source);
    if (!kg_block_divides_by(b->module, KG_WARP_THREADS)) {
        kg_value *exists = kg_build2(b, KG_OP_SLT, source, kg_build_block_threads(b, KG_I32));
        got = kg_build_only_if(b, exists, got);
    }
    got->name = shuffle->name;
    kg_set_in_sweep(s, shuffle, got);
}

void kg_sweep_collective(kg_sweeper *s, const kg_value *inst)
{
    (kg_op_is_shuffle(inst->op) ? sweep_shuffle : sweep_reduction)(s, inst);
}
