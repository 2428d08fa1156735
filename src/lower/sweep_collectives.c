/* Shuffles and reductions on cpu, as operations on the arrays of all threads' operands. */
#include "lower/sweeps.h"

/* A reduction's first steps are a loop of this many trips, which becomes one vector operation. */
enum { VECTOR_LANES = 8 };

/* Returns the trip, and moves `b` into the loop. */
static kg_value *enter_loop(kg_builder *b, uint32_t trips, const char *name)
{
    kg_value *loop = kg_build_loop(b, NULL, kg_int(b->module, KG_I32, trips));
    *b = kg_builder_inside(b, loop->regions[0]);
    kg_loop_trip(loop)->name = name;
    return kg_loop_trip(loop);
}

static kg_value *without_wrap(kg_value *index)
{
    index->flags |= KG_NO_WRAP;
    return index;
}

static kg_value *build_warp_start(kg_builder *b, kg_value *warp)
{
    return without_wrap(kg_build2_int(b, KG_OP_MUL, warp, KG_WARP_THREADS));
}

/* Combines the `count` cells that lie `step` apart from `start` on, pairwise. */
static kg_value *build_tree(kg_builder *b, const kg_value *reduce, kg_buffer *array,
                            kg_value *start, int64_t step, int count)
{
    if (count == 1)
        return kg_build_cell_load(b, reduce->type, array, start);
    kg_value *next = without_wrap(kg_build2_int(b, KG_OP_ADD, start, step));
    kg_value *even = build_tree(b, reduce, array, start, 2 * step, count / 2);
    kg_value *odd = build_tree(b, reduce, array, next, 2 * step, count / 2);
    return kg_build_combine(b, (kg_combiner)reduce->imm, even, odd);
}

static kg_value *build_warp_total(kg_sweeper *s, kg_builder *b, const kg_value *reduce,
                                  kg_buffer *array, kg_value *start)
{
    kg_buffer *parts = kg_new_array(s, "part", reduce->type, VECTOR_LANES);
    kg_builder body = *b;
    kg_value *lane = enter_loop(&body, VECTOR_LANES, "lane");
    kg_value *first = without_wrap(kg_build2(&body, KG_OP_ADD, start, lane));
    kg_build_cell_store(
        &body, parts, lane,
        build_tree(&body, reduce, array, first, VECTOR_LANES, KG_WARP_THREADS / VECTOR_LANES));
    return build_tree(b, reduce, parts, kg_zero(b->module, KG_I32), 1, VECTOR_LANES);
}

static void pad_last_warp(kg_builder b, const kg_value *reduce, kg_buffer *array)
{
    uint32_t threads = kg_module_block_threads(b.module);
    if (threads == kg_padded_threads(b.module))
        return;
    kg_value *absent = enter_loop(&b, kg_padded_threads(b.module) - threads, "absent");
    kg_build_cell_store(&b, array, without_wrap(kg_build2_int(&b, KG_OP_ADD, absent, threads)),
                        kg_combiner_identity(b.module, (kg_combiner)reduce->imm, reduce->type));
}

static void reduce_warps(kg_sweeper *s, kg_builder b, const kg_value *reduce, kg_buffer *array)
{
    uint32_t cells = kg_padded_threads(b.module);
    kg_buffer *totals = kg_new_array(s, reduce->name ? reduce->name : "total", reduce->type, cells);
    kg_value *start = build_warp_start(&b, enter_loop(&b, cells / KG_WARP_THREADS, "warp"));
    kg_value *total = build_warp_total(s, &b, reduce, array, start);
    kg_value *lane = enter_loop(&b, KG_WARP_THREADS, "lane");
    kg_build_cell_store(&b, totals, without_wrap(kg_build2(&b, KG_OP_ADD, start, lane)), total);
    kg_set_array(s, reduce, totals);
}

/* An array of one warp's size, in which each lane has combined that lane of all warps. */
static kg_buffer *fold_warps(kg_sweeper *s, kg_builder b, const kg_value *reduce, kg_buffer *array)
{
    uint32_t warps = kg_padded_threads(b.module) / KG_WARP_THREADS;
    if (warps == 1)
        return array;
    kg_buffer *folded = kg_new_array(s, "lane_total", reduce->type, KG_WARP_THREADS);
    kg_builder first = b;
    kg_value *lane = enter_loop(&first, KG_WARP_THREADS, "lane");
    kg_build_cell_store(&first, folded, lane,
                        kg_build_cell_load(&first, reduce->type, array, lane));

    kg_value *warp = enter_loop(&b, warps - 1, "warp");
    kg_value *start = build_warp_start(&b, without_wrap(kg_build2_int(&b, KG_OP_ADD, warp, 1)));
    lane = enter_loop(&b, KG_WARP_THREADS, "lane");
    kg_value *thread = without_wrap(kg_build2(&b, KG_OP_ADD, start, lane));
    kg_value *so_far = kg_build_cell_load(&b, reduce->type, folded, lane);
    kg_value *operand = kg_build_cell_load(&b, reduce->type, array, thread);
    kg_build_cell_store(&b, folded, lane,
                        kg_build_combine(&b, (kg_combiner)reduce->imm, so_far, operand));
    return folded;
}

static void sweep_reduction(kg_sweeper *s, const kg_value *reduce)
{
    kg_buffer *array = kg_value_array(s, kg_arg(reduce, 0));
    kg_builder b = kg_before_sweep(s);
    pad_last_warp(b, reduce, array);
    if (reduce->op == KG_OP_WARP_REDUCE && kg_padded_threads(b.module) > KG_WARP_THREADS) {
        reduce_warps(s, b, reduce, array);
        return;
    }
    kg_buffer *folded = fold_warps(s, b, reduce, array);
    kg_set_scalar(s, reduce, build_warp_total(s, &b, reduce, folded, kg_zero(b.module, KG_I32)));
}

static void sweep_shuffle(kg_sweeper *s, const kg_value *shuffle)
{
    kg_buffer *array = kg_value_array(s, kg_arg(shuffle, 0));
    kg_value *operand = kg_thread_value(s, kg_arg(shuffle, 1));
    kg_value *width = kg_thread_value(s, kg_arg(shuffle, 2));
    kg_builder *b = &s->open->body;
    kg_value *lane = kg_build2_int(b, KG_OP_AND, s->open->rank, KG_WARP_THREADS - 1);
    kg_value *start = kg_build2_int(b, KG_OP_AND, s->open->rank, -KG_WARP_THREADS);
    kg_value *source = kg_build2(b, KG_OP_OR, start,
                                 kg_build_shuffle_source(b, shuffle->op, lane, operand, width));
    kg_value *got = kg_build_cell_load(b, shuffle->type, array, source);
    uint32_t threads = kg_module_block_threads(b->module);
    if (threads % KG_WARP_THREADS)
        got = kg_build_select(b, kg_build2_int(b, KG_OP_SLT, source, threads), got,
                              kg_zero(b->module, shuffle->type));
    got->name = shuffle->name;
    kg_set_in_sweep(s, shuffle, got);
}

void kg_sweep_collective(kg_sweeper *s, const kg_value *inst)
{
    (kg_op_is_shuffle(inst->op) ? sweep_shuffle : sweep_reduction)(s, inst);
}
