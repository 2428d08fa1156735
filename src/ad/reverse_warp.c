/* The reverse of collectives, in converged code.
 *
 * A barrier stays a barrier. A shuffle is a gather, so its reverse is a scatter-add: a lane
 * receives the adjoints of all lanes that read it, its own included where it kept its value. Every
 * thread gets a sum, so each operand's adjoint is the sum of all the results' adjoints.
 */
#include "ad/sweep.h"
#include "ir/shape.h"

/* At one distance for all lanes, a lane has at most one reader besides itself. */
static kg_value *scatter_by_distance(kg_builder *b, kg_op op, kg_value *adjoint, kg_value *distance,
                                     kg_value *width)
{
    kg_op opposite = op == KG_OP_SHUFFLE_UP     ? KG_OP_SHUFFLE_DOWN
                     : op == KG_OP_SHUFFLE_DOWN ? KG_OP_SHUFFLE_UP
                                                : op;
    if (op == KG_OP_SHUFFLE_XOR &&
        (width->imm == KG_WARP_THREADS || (kg_is_const(distance) && distance->imm < width->imm)))
        return kg_build_shuffle(b, op, adjoint, distance, KG_WARP_THREADS);

    kg_value *lane = kg_build_lane(b), *whole_warp = kg_int(b->module, KG_I32, KG_WARP_THREADS);
    kg_value *keeps =
        kg_build2(b, KG_OP_EQ, kg_build_shuffle_source(b, op, lane, distance, width), lane);
    kg_value *sent = kg_build_only_if(b, kg_build_not(b, keeps), adjoint);
    kg_value *received = kg_build_shuffle(b, opposite, sent, distance, KG_WARP_THREADS);
    kg_value *has_reader = kg_build2(
        b, KG_OP_NE, kg_build_shuffle_source(b, opposite, lane, distance, whole_warp), lane);
    return kg_build_sum(b, kg_build_only_if(b, keeps, adjoint),
                        kg_build_only_if(b, has_reader, received));
}

/* One lane of each segment is read by the whole segment. */
static kg_value *scatter_to_one(kg_builder *b, kg_value *adjoint, kg_value *source, int width)
{
    kg_value *sum = adjoint;
    if (width == KG_WARP_THREADS)
        sum = kg_build_reduce(b, KG_OP_WARP_REDUCE, KG_COMBINE_ADD, adjoint);
    for (int bit = 1; width < KG_WARP_THREADS && bit < width; bit *= 2)
        sum = kg_build_sum(b, sum,
                           kg_build_shuffle(b, KG_OP_SHUFFLE_XOR, sum,
                                            kg_int(b->module, KG_I32, bit), KG_WARP_THREADS));
    return kg_build_only_if(b, kg_build2(b, KG_OP_EQ, source, kg_build_lane(b)), sum);
}

/* Any pattern: each lane of the segment in turn tells the others whom it read. */
static kg_value *scatter_anywhere(kg_builder *b, kg_value *adjoint, kg_value *source, int width)
{
    kg_module *module = b->module;
    kg_value *lane = kg_build_lane(b);
    kg_value *loop = kg_build_loop(b, NULL, kg_int(module, KG_I32, width));
    kg_value *sum = kg_loop_add_variable(module, loop, kg_zero(module, adjoint->type));
    kg_builder body = kg_builder_inside(b, loop->regions[0]);
    kg_value *target =
        kg_build_shuffle(&body, KG_OP_SHUFFLE_INDEX, source, kg_loop_trip(loop), width);
    kg_value *amount =
        kg_build_shuffle(&body, KG_OP_SHUFFLE_INDEX, adjoint, kg_loop_trip(loop), width);
    kg_loop_set_next(
        sum,
        kg_build_sum(&body, sum,
                     kg_build_only_if(&body, kg_build2(&body, KG_OP_EQ, target, lane), amount)));
    return kg_loop_final(sum);
}

static kg_value *scatter(const kg_sweep *s, kg_builder *b, const kg_value *shuffle,
                         kg_value *adjoint)
{
    kg_value *operand = kg_primal(s, kg_arg(shuffle, 1)), *width = kg_arg(shuffle, 2);
    bool is_uniform = kg_value_group(s->uniformity, kg_arg(shuffle, 1)) <= KG_WARP;
    if (is_uniform && shuffle->op != KG_OP_SHUFFLE_INDEX)
        return scatter_by_distance(b, shuffle->op, adjoint, operand, width);

    kg_value *source = kg_build_shuffle_source(b, shuffle->op, kg_build_lane(b), operand, width);
    bool has_whole_segments = kg_block_divides_by(s->module, (uint32_t)width->imm);
    if (is_uniform && (has_whole_segments || width->imm == KG_WARP_THREADS))
        return scatter_to_one(b, adjoint, source, (int)width->imm);
    /* Only an xor can read outside its own segment. */
    return scatter_anywhere(b, adjoint, source,
                            shuffle->op == KG_OP_SHUFFLE_XOR ? KG_WARP_THREADS : (int)width->imm);
}

static kg_value *spread(const kg_sweep *s, kg_builder *b, kg_value *reduce, kg_value *adjoint)
{
    if (reduce->imm == KG_COMBINE_ADD)
        return kg_build_reduce(b, reduce->op, KG_COMBINE_ADD, adjoint);
    kg_value *wins = kg_build2(b, KG_OP_FEQ, kg_primal(s, kg_arg(reduce, 0)), kg_primal(s, reduce));
    return kg_build_only_if(b, wins, kg_build_winners_share(b, reduce->op, adjoint, wins));
}

void kg_reverse_collective(kg_sweep *s, kg_builder *b, kg_value *collective)
{
    kg_value *adjoint = kg_adjoint(s, collective);
    if (collective->op == KG_OP_WARP_BARRIER) {
        kg_build_warp_barrier(b);
    } else if (kg_orders_memory(collective)) {
        kg_build_barrier(b);
    } else if (adjoint && kg_op_is_shuffle(collective->op)) {
        kg_add_adjoint(s, b, kg_arg(collective, 0), scatter(s, b, collective, adjoint));
    } else if (adjoint) {
        kg_add_adjoint(s, b, kg_arg(collective, 0), spread(s, b, collective, adjoint));
    }
}
