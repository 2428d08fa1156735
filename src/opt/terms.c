/* The arithmetic of terms: what one instruction gives in one thread. */
#include "opt/terms.h"

#include "analysis/range.h"

enum { LANE_BITS = 5, LANE_MASK = KG_WARP_THREADS - 1 };

static kg_term known(uint64_t bits)
{
    return (kg_term){.kind = KG_TERM_KNOWN, .bits = bits};
}

static kg_term low_bits(uint64_t bits)
{
    return (kg_term){.kind = KG_TERM_LOW_BITS, .bits = bits & LANE_MASK};
}

kg_term kg_own_term(kg_value *value, uint32_t thread)
{
    return (kg_term){.root = value,
                     .lanes = 1U << thread % KG_WARP_THREADS,
                     .warps = 1U << thread / KG_WARP_THREADS,
                     .combiner = KG_COMBINER_COUNT};
}

kg_term kg_term_of(const kg_terms *terms, kg_value *value, uint32_t thread)
{
    if (kg_is_const(value))
        return known(value->imm);
    if (value->op == KG_OP_THREAD_INDEX) {
        for (uint64_t axis = 0; axis < value->imm; axis++)
            thread /= terms->module->block[axis];
        return known(thread % terms->module->block[value->imm]);
    }
    const kg_term *array = kg_map_get(&terms->arrays, value);
    return array ? array[thread] : kg_own_term(value, thread);
}

bool kg_has_terms(const kg_terms *terms, const kg_value *value)
{
    return value->op == KG_OP_THREAD_INDEX || kg_map_get(&terms->arrays, value);
}

bool kg_terms_are_equal(const kg_term *x, const kg_term *y)
{
    return x->kind == y->kind && x->root == y->root && x->bits == y->bits && x->lanes == y->lanes &&
           x->warps == y->warps && x->combiner == y->combiner && x->is_padded == y->is_padded;
}

bool kg_term_is(const kg_terms *terms, kg_value *condition, uint32_t thread, bool truth)
{
    kg_term term = kg_term_of(terms, condition, thread);
    return term.kind == KG_TERM_KNOWN && term.bits == truth;
}

int kg_shuffle_source(const kg_terms *terms, const kg_value *shuffle, uint32_t thread)
{
    kg_term operand = kg_term_of(terms, kg_arg(shuffle, 1), thread);
    if (operand.kind == KG_TERM_PARTS)
        return -1;
    int self = (int)thread, distance = (int)(operand.bits & LANE_MASK);
    int within = (int)(kg_arg(shuffle, 2)->imm - 1) & LANE_MASK;
    int first = self & ~within, last = self | within;
    switch (shuffle->op) {
    case KG_OP_SHUFFLE_INDEX: return first | (distance & within);
    case KG_OP_SHUFFLE_UP: return self - distance >= first ? self - distance : self;
    case KG_OP_SHUFFLE_DOWN: return self + distance <= last ? self + distance : self;
    default: return (self ^ distance) <= last ? self ^ distance : self;
    }
}

kg_combiner kg_step_combiner(const kg_value *inst)
{
    return inst->op == KG_OP_FADD   ? KG_COMBINE_ADD
           : inst->op == KG_OP_FMIN ? KG_COMBINE_FMIN
           : inst->op == KG_OP_FMAX ? KG_COMBINE_FMAX
                                    : KG_COMBINER_COUNT;
}

static bool has_constant(const kg_term *term)
{
    return term->kind == KG_TERM_KNOWN || term->is_padded;
}

/* A constant may enter any number of times, so in a sum it must be zero. */
static bool can_enter(kg_combiner combiner, const kg_term *term)
{
    if (combiner == KG_COMBINE_ADD && term->bits != 0)
        return false;
    return term->kind == KG_TERM_KNOWN || term->combiner == KG_COMBINER_COUNT ||
           term->combiner == combiner;
}

/* Whether the union is again some lanes of some warps, and counts no part of a sum twice. */
static bool can_unite(kg_combiner combiner, const kg_term *x, const kg_term *y)
{
    bool overlap = x->lanes & y->lanes && x->warps & y->warps;
    return x->root == y->root && (x->lanes == y->lanes || x->warps == y->warps) &&
           !(overlap && combiner == KG_COMBINE_ADD);
}

void kg_combine_terms(kg_combiner combiner, const kg_term *x, const kg_term *y, kg_term *result)
{
    if (!can_enter(combiner, x) || !can_enter(combiner, y) ||
        (has_constant(x) && has_constant(y) && x->bits != y->bits) ||
        (x->root && y->root && !can_unite(combiner, x, y)))
        return;
    if (!x->root && !y->root) {
        *result = *x;
        return;
    }
    *result = (kg_term){.root = x->root ? x->root : y->root,
                        .bits = x->bits | y->bits,
                        .lanes = x->lanes | y->lanes,
                        .warps = x->warps | y->warps,
                        .combiner = (uint8_t)combiner,
                        .is_padded = has_constant(x) || has_constant(y)};
}

/* A lane is often worked out from the thread's index in the whole grid. */
static void evaluate_low_bits(const kg_value *inst, const kg_term *x, const kg_term *y,
                              kg_term *result)
{
    if (inst->op == KG_OP_ADD && (x->kind == KG_TERM_PARTS) != (y->kind == KG_TERM_PARTS)) {
        if (kg_known_low_zeros(x->root ? x->root : y->root) >= LANE_BITS)
            *result = low_bits(x->bits | y->bits);
        return;
    }
    if (x->kind != KG_TERM_LOW_BITS)
        return;
    bool by_constant = y->kind == KG_TERM_KNOWN;
    if (inst->op == KG_OP_SEXT || inst->op == KG_OP_ZEXT ||
        (inst->op == KG_OP_TRUNC && inst->type != KG_BOOL) ||
        (inst->op == KG_OP_SREM && by_constant && y->bits == KG_WARP_THREADS))
        *result = *x;
    else if (inst->op == KG_OP_AND && by_constant && y->bits <= LANE_MASK)
        *result = known(x->bits & y->bits);
    else if ((inst->op == KG_OP_EQ || inst->op == KG_OP_NE) && by_constant &&
             x->bits != (y->bits & LANE_MASK))
        *result = known(inst->op == KG_OP_NE);
}

static void evaluate_integer(const kg_value *inst, const kg_term *args, kg_term *result)
{
    size_t count = inst->args.count;
    uint64_t bits[3] = {0}, answer;
    bool all_known = true;
    for (size_t i = 0; i < count; i++) {
        bits[i] = args[i].bits;
        all_known &= args[i].kind == KG_TERM_KNOWN;
        if (inst->type == KG_BOOL && (inst->op == KG_OP_AND || inst->op == KG_OP_OR) &&
            args[i].kind == KG_TERM_KNOWN && bits[i] == (inst->op == KG_OP_OR))
            *result = args[i];
    }
    if (!all_known)
        evaluate_low_bits(inst, &args[0], &args[count > 1], result);
    else if (kg_evaluate(inst->op, inst->type, kg_arg(inst, 0)->type, bits, &answer))
        *result = known(answer);
}

void kg_evaluate_term(const kg_terms *terms, const kg_value *pure, uint32_t thread, kg_term *result)
{
    kg_term args[3] = {0};
    for (size_t i = 0; i < pure->args.count && i < KG_LENGTH(args); i++)
        args[i] = kg_term_of(terms, kg_arg(pure, i), thread);
    if (pure->op == KG_OP_SELECT) {
        if (args[0].kind == KG_TERM_KNOWN)
            *result = args[args[0].bits ? 1 : 2];
    } else if (kg_step_combiner(pure) != KG_COMBINER_COUNT) {
        kg_combine_terms(kg_step_combiner(pure), &args[0], &args[1], result);
    } else if (!kg_type_is_float(pure->type)) {
        evaluate_integer(pure, args, result);
    }
}
