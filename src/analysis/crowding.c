/* Works the form out for the first warp of a block in the middle of the launch, in the first trip
 * of every loop. What cannot be worked out stands as a number that changes with its operands. */
#include "analysis/crowding.h"

enum { MOST_STEPS = 100, STAND_IN_BITS = 20, SHORTEST_CROWD = 3 };

typedef struct lanes {
    uint64_t of[KG_WARP_THREADS];
} lanes;

typedef struct guesser {
    kg_indices *indices;
    int steps_left;
} guesser;

static lanes guess_form(guesser *g, const kg_linear *form);

static lanes guess_value(guesser *g, const kg_value *value)
{
    return guess_form(g, kg_linear_of(g->indices, value));
}

static lanes each_lane(uint64_t first, uint64_t step)
{
    lanes all;
    for (uint64_t lane = 0; lane < KG_WARP_THREADS; lane++)
        all.of[lane] = first + lane * step;
    return all;
}

static lanes guess_piece(const kg_module *module, const kg_variable *piece)
{
    uint64_t stride = piece->divisor;
    for (uint64_t axis = 0; axis < piece->value->imm; axis++)
        stride *= module->block[axis];
    lanes all;
    for (uint64_t lane = 0; lane < KG_WARP_THREADS; lane++)
        all.of[lane] = lane / stride % ((uint64_t)piece->span.high->sample + 1);
    return all;
}

static uint64_t combine(kg_op op, uint64_t x, uint64_t y)
{
    const uint64_t odd_multiplier = UINT64_C(0x9e3779b97f4a7c15);
    switch (op) {
    case KG_OP_SEXT:
    case KG_OP_ZEXT:
    case KG_OP_TRUNC:
    case KG_OP_ADD: return x + y;
    case KG_OP_SUB: return x - y;
    case KG_OP_MUL: return x * y;
    case KG_OP_SDIV:
    case KG_OP_UDIV: return y ? x / y : x;
    case KG_OP_SREM:
    case KG_OP_UREM: return y ? x % y : x;
    case KG_OP_ASHR:
    case KG_OP_LSHR: return x >> y % 64;
    case KG_OP_AND: return x & y;
    default: return (x * odd_multiplier + y + 1) * odd_multiplier >> (64 - STAND_IN_BITS);
    }
}

static lanes guess_operation(guesser *g, const kg_value *inst)
{
    if ((!kg_op_is_pure(inst->op) && inst->op != KG_OP_LOAD) || g->steps_left-- <= 0)
        return each_lane(0, UINT64_C(1) << STAND_IN_BITS);
    lanes result = guess_value(g, kg_arg(inst, 0));
    for (size_t i = inst->args.count > 1; i < inst->args.count; i++) {
        lanes operand = i ? guess_value(g, kg_arg(inst, i)) : each_lane(0, 0);
        for (size_t lane = 0; lane < KG_WARP_THREADS; lane++)
            result.of[lane] = combine(inst->op, result.of[lane], operand.of[lane]);
    }
    return result;
}

/* Where the other arm gives a constant, that is for the threads past the end. */
static const kg_value *worked_arm(const kg_value *result)
{
    const kg_value *first = result->owner->regions[0]->yields.items[result->imm];
    return kg_class(first) == KG_CLASS_LEAF ? result->owner->regions[1]->yields.items[result->imm]
                                            : first;
}

static lanes guess_variable(guesser *g, const kg_variable *variable)
{
    switch (variable->kind) {
    case KG_THREAD_PIECE: return guess_piece(g->indices->module, variable);
    case KG_BLOCK_AXIS: return each_lane((uint64_t)variable->span.high->sample / 2, 0);
    case KG_TRIP: return each_lane(0, 0);
    default: break;
    }
    const kg_value *value = variable->value;
    if (value->op == KG_OP_RESULT && value->owner->op == KG_OP_IF && g->steps_left-- > 0 &&
        kg_class(worked_arm(value)) != KG_CLASS_LEAF)
        return guess_value(g, worked_arm(value));
    if (kg_op_is_pure(value->op) || kg_variable_group(g->indices, variable) == KG_THREAD)
        return guess_operation(g, value);
    return each_lane(1, 0);
}

static lanes guess_form(guesser *g, const kg_linear *form)
{
    lanes sum = each_lane((uint64_t)form->constant->sample, 0);
    for (const kg_term *term = form->terms; term < form->terms + form->count; term++) {
        lanes variable = guess_variable(g, term->variable);
        for (size_t lane = 0; lane < KG_WARP_THREADS; lane++)
            sum.of[lane] += variable.of[lane] * (uint64_t)term->factor->sample;
    }
    return sum;
}

unsigned kg_guess_crowding(kg_indices *indices, const kg_linear *form)
{
    bool is_irregular = false;
    for (const kg_term *term = form->terms; term < form->terms + form->count; term++)
        is_irregular |= term->variable->kind >= KG_REMAINDER &&
                        kg_variable_group(indices, term->variable) == KG_THREAD;
    if (!is_irregular)
        return 0;
    lanes guess = guess_form(&(guesser){indices, MOST_STEPS}, form);
    unsigned runs = 1;
    for (size_t lane = 1; lane < KG_WARP_THREADS; lane++)
        runs += guess.of[lane] != guess.of[lane - 1];
    return KG_WARP_THREADS / runs >= SHORTEST_CROWD ? KG_WARP_THREADS / runs : 0;
}
