/* WARP_REDUCE and BLOCK_REDUCE on the machine, in the order of a butterfly. */
#include "check/machine.h"

typedef struct reduction {
    const kg_order *order;
    const kg_threads *here;
    size_t end;
} reduction;

typedef struct part {
    bool is_present;
    uint64_t bits;
    kg_slope slope;
    kg_taint taint;
} part;

static bool is_here(const reduction *r, size_t t)
{
    return r->here->lanes[t / KG_WARP_THREADS] >> t % KG_WARP_THREADS & 1;
}

/* Of the threads that lie `step` apart from `first` on. */
static part combine(const reduction *r, size_t first, size_t step)
{
    const kg_register *operand = r->order->operands[0];
    if (first + step >= r->end) {
        if (!is_here(r, first))
            return (part){0};
        return (part){true, operand->bits[first],
                      operand->slopes ? operand->slopes[first] : (kg_slope){0},
                      kg_taint_of(operand, first)};
    }
    part x = combine(r, first, 2 * step), y = combine(r, first + step, 2 * step);
    if (!x.is_present || !y.is_present)
        return x.is_present ? x : y;
    kg_combiner combiner = (kg_combiner)r->order->inst->imm;
    part both = {true, kg_combine(combiner, operand->type, x.bits, y.bits),
                 .taint = x.taint ? x.taint : y.taint};
    if (operand->slopes)
        both.slope = kg_combine_slopes(combiner, operand->type, (uint64_t[]){x.bits, y.bits},
                                       (kg_slope[]){x.slope, y.slope});
    return both;
}

void kg_reduce_threads(kg_machine *machine, const kg_order *order, const kg_threads *here,
                       size_t first, size_t end)
{
    reduction r = {order, here, end};
    part total = combine(&r, first, 1);
    kg_register *result = order->result;
    kg_taint taint = kg_outlasts(machine, total.taint, result->type, total.bits) ? total.taint : 0;
    for (size_t t = first; t < end; t++) {
        if (!is_here(&r, t))
            continue;
        result->bits[t] = total.bits;
        if (result->slopes)
            result->slopes[t] = total.slope;
        kg_set_taint(machine, result, t, taint);
    }
}
