/* Rewrites the collectives that OpenCL C or Metal lacks as exchanges through shared memory.
 *
 * Threads publish values on a board, meet at a barrier, and read. Two boards take turns, so one
 * barrier serves an exchange: whoever writes a board again has passed the barrier of the exchange
 * in between, which all reach after their reads.
 *
 * Without warps, a shuffle is such an exchange, so the whole block must reach it together.
 */
#include "analysis/effects.h"
#include "ir/shape.h"
#include "lower/lower.h"
#include "lower/portable.h"
#include "opt/opt.h"

typedef struct exchanger {
    kg_module *module;
    bool has_warps;
    kg_buffer *boards[2][2]; /* by turn, and for 4 or 8 bytes */
    bool turn;
    bool may_be_read; /* a slow thread could still be reading the board whose turn it is */
} exchanger;

/* ---- Boards ---- */

static kg_value *build_word(kg_builder *b, kg_value *value)
{
    unsigned size = kg_type_size(value->type);
    if (value->type != KG_BOOL)
        value = kg_build_convert(b, KG_OP_BITCAST, kg_integer_type(size), value);
    return size < 4 ? kg_build_convert(b, KG_OP_ZEXT, KG_I32, value) : value;
}

static kg_value *build_from_word(kg_builder *b, kg_type type, kg_value *word)
{
    if (type == KG_BOOL)
        return kg_build2_int(b, KG_OP_NE, word, 0);
    word = kg_build_resize(b, kg_integer_type(kg_type_size(type)), word, false);
    return kg_build_convert(b, KG_OP_BITCAST, type, word);
}

static kg_buffer *take_board(exchanger *e, kg_builder *b, kg_type type)
{
    if (e->may_be_read)
        kg_build_barrier(b);
    e->may_be_read = false;
    e->turn = !e->turn;
    bool is_wide = kg_type_size(type) == 8;
    uint64_t warps = (kg_most_block_threads(e->module) + KG_WARP_THREADS - 1) / KG_WARP_THREADS;
    uint64_t cells = e->has_warps ? warps : warps * KG_WARP_THREADS;
    kg_buffer **board = &e->boards[e->turn][is_wide];
    if (!*board)
        *board = kg_module_add_buffer(e->module, "board", KG_SHARED, KG_ROLE_INTERNAL,
                                      is_wide ? KG_DTYPE_INT64 : KG_DTYPE_INT32,
                                      cells * (is_wide ? 8 : 4));
    return *board;
}

static void build_write(kg_builder *b, kg_buffer *board, kg_value *cell, kg_value *value)
{
    kg_value *word = build_word(b, value);
    kg_build_store(b, board, kg_build_offset(b, cell, kg_type_size(word->type)), word);
}

static kg_value *build_read(kg_builder *b, kg_buffer *board, kg_value *cell, kg_type type)
{
    kg_type word = kg_dtype_type(board->dtype);
    kg_value *offset = kg_build_offset(b, cell, kg_type_size(word));
    return build_from_word(b, type, kg_build_load(b, word, board, offset));
}

/* A board with each thread's value at its rank. */
static kg_buffer *publish(exchanger *e, kg_builder *b, kg_value *value)
{
    kg_buffer *board = take_board(e, b, value->type);
    build_write(b, board, kg_build_thread_rank(b), value);
    kg_build_barrier(b);
    return board;
}

/* Combines `count` cells from `first` on, in one order for all threads. */
static kg_value *build_fold(kg_builder *b, kg_combiner combiner, kg_type type, kg_buffer *board,
                            kg_value *first, kg_value *count)
{
    kg_value *start = build_read(b, board, first, type);
    kg_value *second = kg_build2_int(b, KG_OP_ADD, first, 1);
    kg_value *loop = kg_build_loop(b, NULL, kg_build2_int(b, KG_OP_SUB, count, 1));
    kg_value *total = kg_loop_add_variable(b->module, loop, start);
    total->name = "total";
    kg_builder body = kg_builder_inside(b, loop->regions[0]);
    kg_value *cell = kg_build_unwrapped(&body, KG_OP_ADD, second, kg_loop_trip(loop));
    kg_loop_set_next(
        total, kg_build_combine(&body, combiner, total, build_read(&body, board, cell, type)));
    return kg_loop_final(total);
}

/* ---- Warps ---- */

static kg_value *build_first_of_warp(kg_builder *b)
{
    return kg_build2_int(b, KG_OP_AND, kg_build_thread_rank(b), -KG_WARP_THREADS);
}

static kg_value *build_lane_count(kg_builder *b)
{
    if (kg_block_divides_by(b->module, KG_WARP_THREADS))
        return kg_int(b->module, KG_I32, KG_WARP_THREADS);
    kg_value *left =
        kg_build2(b, KG_OP_SUB, kg_build_block_threads(b, KG_I32), build_first_of_warp(b));
    return kg_build2_int(b, KG_OP_SMIN, left, KG_WARP_THREADS);
}

static kg_value *build_native_shuffle(kg_builder *b, kg_op op, kg_value *value, kg_value *operand)
{
    if (kg_type_size(value->type) == 4)
        return kg_build_shuffle(b, op, value, operand, KG_WARP_THREADS);
    kg_value *word = build_word(b, value);
    kg_value *got = build_native_shuffle(b, op, kg_build_resize(b, KG_I32, word, false), operand);
    if (word->type == KG_I64) {
        kg_value *high = kg_build_resize(b, KG_I32, kg_build2_int(b, KG_OP_LSHR, word, 32), false);
        high = kg_build_resize(b, KG_I64, build_native_shuffle(b, op, high, operand), false);
        got = kg_build2(b, KG_OP_OR, kg_build2_int(b, KG_OP_SHL, high, 32),
                        kg_build_resize(b, KG_I64, got, false));
    }
    return build_from_word(b, value->type, got);
}

/* Metal needs a distance that all lanes agree on, and has no segments. */
static bool is_plain(const kg_module *module, const kg_value *shuffle)
{
    const kg_value *operand = kg_arg(shuffle, 1);
    return kg_block_divides_by(module, KG_WARP_THREADS) && kg_is_const(operand) &&
           operand->imm < KG_WARP_THREADS && kg_is_int(kg_arg(shuffle, 2), KG_WARP_THREADS);
}

static kg_value *build_shuffle(exchanger *e, kg_builder *b, const kg_value *shuffle)
{
    kg_value *value = kg_arg(shuffle, 0), *operand = kg_arg(shuffle, 1), *got;
    if (e->has_warps && is_plain(e->module, shuffle))
        return build_native_shuffle(b, shuffle->op, value, operand);
    kg_value *source =
        kg_build_shuffle_source(b, shuffle->op, kg_build_lane(b), operand, kg_arg(shuffle, 2));
    if (e->has_warps) {
        got = build_native_shuffle(b, KG_OP_SHUFFLE_INDEX, value, source);
    } else {
        kg_value *cell = kg_build2(b, KG_OP_OR, build_first_of_warp(b), source);
        got = build_read(b, publish(e, b, value), cell, value->type);
    }
    if (kg_block_divides_by(e->module, KG_WARP_THREADS))
        return got;
    return kg_build_only_if(b, kg_build2(b, KG_OP_SLT, source, build_lane_count(b)), got);
}

/* The warp's total, in lane 0. */
static kg_value *build_ladder(kg_builder *b, kg_combiner combiner, kg_value *value)
{
    kg_value *above = kg_build2(b, KG_OP_SUB, build_lane_count(b), kg_build_lane(b));
    for (int distance = KG_WARP_THREADS / 2; distance > 0; distance /= 2) {
        kg_value *step = kg_int(b->module, KG_I32, distance);
        kg_value *other = build_native_shuffle(b, KG_OP_SHUFFLE_DOWN, value, step);
        value = kg_build_select(b, kg_build2(b, KG_OP_SLT, step, above),
                                kg_build_combine(b, combiner, value, other), value);
    }
    return value;
}

static kg_value *build_warp_number(kg_builder *b)
{
    return kg_build2_int(b, KG_OP_UDIV, kg_build_thread_rank(b), KG_WARP_THREADS);
}

/* A board with each warp's total at its number. With warps, `value` is that total already. */
static kg_buffer *publish_totals(exchanger *e, kg_builder *b, kg_combiner combiner, kg_value *value)
{
    kg_buffer *parts = e->has_warps ? NULL : publish(e, b, value);
    kg_buffer *board = take_board(e, b, value->type);
    kg_builder leader = kg_build_when(b, kg_build2_int(b, KG_OP_EQ, kg_build_lane(b), 0));
    if (parts)
        value = build_fold(&leader, combiner, value->type, parts, kg_build_thread_rank(&leader),
                           build_lane_count(&leader));
    build_write(&leader, board, build_warp_number(&leader), value);
    kg_build_barrier(b);
    return board;
}

static kg_value *build_warp_total(exchanger *e, kg_builder *b, kg_combiner combiner,
                                  kg_value *value)
{
    if (e->has_warps)
        return build_native_shuffle(b, KG_OP_SHUFFLE_INDEX, build_ladder(b, combiner, value),
                                    kg_zero(e->module, KG_I32));
    kg_buffer *board = publish_totals(e, b, combiner, value);
    return build_read(b, board, build_warp_number(b), value->type);
}

static kg_value *build_vote(exchanger *e, kg_builder *b, kg_value *condition)
{
    kg_value *bit = kg_build2(b, KG_OP_SHL, build_word(b, condition), kg_build_lane(b));
    return build_warp_total(e, b, KG_COMBINE_OR, bit);
}

/* ---- Blocks ---- */

static kg_value *build_block_total(exchanger *e, kg_builder *b, kg_combiner combiner,
                                   kg_value *value)
{
    kg_buffer *board = publish_totals(e, b, combiner, value);
    kg_value *threads = kg_build_block_threads(b, KG_I32);
    kg_value *warps = kg_build2_int(
        b, KG_OP_UDIV, kg_build2_int(b, KG_OP_ADD, threads, KG_WARP_THREADS - 1), KG_WARP_THREADS);
    return build_fold(b, combiner, value->type, board, kg_zero(e->module, KG_I32), warps);
}

/* What stands for `inst`, or NULL if the target has it. */
static kg_value *build_substitute(exchanger *e, kg_builder *b, const kg_value *inst)
{
    kg_combiner combiner = (kg_combiner)inst->imm;
    kg_value *value = kg_arg(inst, 0);
    switch (inst->op) {
    case KG_OP_BALLOT: return e->has_warps ? NULL : build_vote(e, b, value);
    case KG_OP_WARP_REDUCE: return build_warp_total(e, b, combiner, value);
    case KG_OP_BLOCK_REDUCE:
        return build_block_total(e, b, combiner,
                                 e->has_warps ? build_ladder(b, combiner, value) : value);
    case KG_OP_BARRIER_COUNT:
        value = e->has_warps ? kg_build1(b, KG_OP_POPCOUNT, kg_build_ballot(b, value))
                             : build_word(b, value);
        return build_block_total(e, b, KG_COMBINE_ADD, value);
    default: return kg_op_is_shuffle(inst->op) ? build_shuffle(e, b, inst) : NULL;
    }
}

static void lower_collective(exchanger *e, kg_value *inst)
{
    if (inst->op == KG_OP_WARP_BARRIER && !e->has_warps) {
        inst->op = KG_OP_BARRIER;
        inst->args.count = 0;
    }
    if (inst->op == KG_OP_BARRIER) {
        e->may_be_read = false;
        return;
    }
    kg_resolve_all(&inst->args);
    kg_builder b = kg_builder_before(e->module, inst);
    kg_value *with = build_substitute(e, &b, inst);
    if (!with)
        return;
    kg_replace(inst, with);
    kg_remove(inst);
}

static void lower_region(exchanger *e, kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (kg_is_collective(inst)) {
            lower_collective(e, inst);
        } else if (kg_holds(inst, kg_is_collective)) {
            KG_FOR_EACH_REGION (inner, inst) {
                e->may_be_read = true;
                lower_region(e, inner);
            }
            e->may_be_read = true;
        }
    }
}

bool kg_lower_collectives(kg_function *function, const kg_target *target)
{
    if (!kg_is_portable(target->dialect) || !kg_region_holds(function->body, kg_is_collective))
        return false;
    if (target->lacks_warps)
        kg_converge(function, KG_BLOCK);
    else
        kg_lower_reductions(function);
    lower_region(&(exchanger){function->module, .has_warps = !target->lacks_warps}, function->body);
    kg_resolve_region(function->body);
    return true;
}
