/* The derivative by a stabiliser is zero, but finding that out costs a reduction or a pass over the
 * row, and leaves a rounding error on the largest element.
 *
 * Suppose that the stabiliser m grew by d, and that every thread still took the same path. Follow
 * how each value would answer: by growing by k d, or by a factor of exp(k d). If no result answers
 * at all, m can be held constant. It does not matter what m is.
 */
#include "ad/stabilisers.h"

#include "analysis/effects.h"
#include "analysis/uniformity.h"
#include "opt/expansion.h"

#include <math.h>

enum { MOST_STEPS = 400000, DEEPEST_EXPONENT = 4 };

typedef enum answer_kind {
    STILL,
    SHIFTS,  /* by k d */
    SCALES,  /* by exp(k d) */
    NOTHING, /* a zero, which may as well scale */
    UNKNOWN
} answer_kind;

/* k is `number`, times or over `factor` if there is one. */
typedef struct answer {
    answer_kind kind;
    double number;
    const kg_value *factor;
    bool divides;
} answer;

typedef struct tracer {
    kg_module *module;
    const kg_uniformity *uniformity;
    const bool *matters; /* by buffer id */
    const kg_value *stabiliser;
    answer *answers; /* by id, for the values that there were at the start */
    size_t value_count;
    int steps_left;
} tracer;

static const answer still = {STILL, 0, NULL, false}, unknown = {UNKNOWN, 0, NULL, false};

static answer answer_of(const tracer *t, const kg_value *value)
{
    if (value->op == KG_OP_UNDEF || kg_is_float(value, 0))
        return (answer){.kind = NOTHING};
    return value->id < t->value_count ? t->answers[value->id] : still;
}

static bool is_still(answer x)
{
    return x.kind == STILL || x.kind == NOTHING;
}

static bool are_same(answer x, answer y)
{
    return x.kind == y.kind && x.number == y.number && x.factor == y.factor &&
           x.divides == y.divides;
}

/* For a value that is one of the two, and for a sum of values that scale. */
static answer either(answer x, answer y)
{
    if (x.kind == NOTHING || y.kind == NOTHING) {
        answer other = x.kind == NOTHING ? y : x;
        return other.kind == SHIFTS ? unknown : other;
    }
    return are_same(x, y) ? x : unknown;
}

static answer scaled(answer x, double by)
{
    x.number *= by;
    return is_still(x) || isnormal(x.number) ? x : unknown;
}

/* Adds the two k of answers that are of `kind`, or still. */
static answer combined(answer_kind kind, answer x, answer y)
{
    if ((!is_still(x) && x.kind != kind) || (!is_still(y) && y.kind != kind))
        return unknown;
    if (is_still(x) || is_still(y))
        return !is_still(x) ? x : !is_still(y) ? y : still;
    if (x.factor != y.factor || x.divides != y.divides)
        return unknown;
    x.number += y.number;
    return x.number == 0 ? still : x;
}

static answer sum_of(answer x, answer y, double sign)
{
    return x.kind == SCALES || y.kind == SCALES ? either(x, y)
                                                : combined(SHIFTS, x, scaled(y, sign));
}

/* Terms are taken to share a factor, so it must not change while m keeps its value. */
static answer shift_times(const tracer *t, answer x, const kg_value *factor, bool divides)
{
    if (kg_is_const(factor))
        return scaled(x, divides ? 1 / kg_const_float(factor) : kg_const_float(factor));
    if (x.factor || !is_still(answer_of(t, factor)))
        return unknown;
    const kg_value *loop = kg_enclosing_loop(kg_defining_region(factor));
    if (loop && !kg_is_inside(t->stabiliser, loop))
        return unknown;
    return (answer){SHIFTS, x.number, factor, divides};
}

static answer product_of(const tracer *t, const kg_value *inst, bool divides)
{
    answer x = answer_of(t, kg_arg(inst, 0)), y = answer_of(t, kg_arg(inst, 1));
    if (x.kind == SHIFTS)
        return shift_times(t, x, kg_arg(inst, 1), divides);
    if (y.kind == SHIFTS && !divides)
        return shift_times(t, y, kg_arg(inst, 0), false);
    return combined(SCALES, x, scaled(y, divides ? -1 : 1));
}

static answer converted(answer x, answer_kind from, answer_kind to, double by)
{
    if (x.kind != from)
        return unknown;
    x.kind = to;
    return scaled(x, by);
}

/* Threads may exchange what answers only if they agree on k d. */
static answer exchanged(const tracer *t, const kg_value *collective, answer x)
{
    kg_group group = kg_class(collective) == KG_CLASS_WARP ? KG_WARP : KG_BLOCK;
    bool agree = kg_value_group(t->uniformity, t->stabiliser) <= group &&
                 (!x.factor || kg_value_group(t->uniformity, x.factor) <= group);
    return agree && x.kind == SCALES ? x : unknown;
}

/* Of a float, some operand of which answers. */
static answer derive(const tracer *t, const kg_value *inst)
{
    answer x = answer_of(t, kg_arg(inst, 0));
    int base = kg_exponential_base(inst->op);
    if (base)
        return converted(x, SHIFTS, SCALES, kg_logarithm_of_base(base));
    if (kg_is_collective(inst))
        return exchanged(t, inst, x);
    switch (inst->op) {
    case KG_OP_FADD: return sum_of(x, answer_of(t, kg_arg(inst, 1)), 1);
    case KG_OP_FSUB: return sum_of(x, answer_of(t, kg_arg(inst, 1)), -1);
    case KG_OP_FNEG: return x.kind == SHIFTS ? scaled(x, -1) : x;
    case KG_OP_FMUL: return product_of(t, inst, false);
    case KG_OP_FMA: return sum_of(product_of(t, inst, false), answer_of(t, kg_arg(inst, 2)), 1);
    case KG_OP_FDIV:
    case KG_OP_FAST_DIVIDE: return product_of(t, inst, true);
    case KG_OP_LOG:
    case KG_OP_FAST_LOG: return converted(x, SCALES, SHIFTS, 1);
    case KG_OP_LOG2:
    case KG_OP_FAST_LOG2: return converted(x, SCALES, SHIFTS, 1 / log(2));
    case KG_OP_FCONVERT: return inst->type >= KG_F32 ? x : unknown;
    case KG_OP_SELECT: return either(answer_of(t, kg_arg(inst, 1)), answer_of(t, kg_arg(inst, 2)));
    default: return unknown;
    }
}

static void set_answer(tracer *t, const kg_value *value, answer x)
{
    if (value->id < t->value_count)
        t->answers[value->id] = value == t->stabiliser ? (answer){SHIFTS, 1, NULL, false} : x;
}

static bool are_still(const tracer *t, const kg_values *values)
{
    for (size_t i = 0; i < values->count; i++)
        if (!is_still(answer_of(t, values->items[i])))
            return false;
    return true;
}

static bool trace(tracer *t, const kg_region *region);

/* Each trip of a loop around m has a d of its own, which must not outlive it. */
static bool trace_loop(tracer *t, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    for (size_t i = 1; i < body->params.count; i++)
        set_answer(t, body->params.items[i], answer_of(t, kg_arg(loop, i)));
    for (bool changed = true; changed;) {
        if (!trace(t, body) || (kg_is_inside(t->stabiliser, loop) && !are_still(t, &body->yields)))
            return false;
        changed = false;
        for (size_t i = 1; i < body->params.count; i++) {
            const kg_value *param = body->params.items[i];
            answer old = answer_of(t, param),
                   now = either(old, answer_of(t, body->yields.items[i]));
            changed |= param != t->stabiliser && !are_same(old, now);
            set_answer(t, param, now);
            set_answer(t, loop->results.items[i], now);
        }
    }
    return true;
}

/* Returns whether nothing that is written answers. */
static bool trace(tracer *t, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (t->steps_left-- <= 0)
            return false;
        if (inst->op == KG_OP_LOOP) {
            if (!trace_loop(t, inst))
                return false;
        } else if (inst->op == KG_OP_IF) {
            if (!trace(t, inst->regions[0]) || !trace(t, inst->regions[1]))
                return false;
            for (size_t i = 0; i < inst->results.count; i++)
                set_answer(t, inst->results.items[i],
                           either(answer_of(t, inst->regions[0]->yields.items[i]),
                                  answer_of(t, inst->regions[1]->yields.items[i])));
        } else if (are_still(t, &inst->args)) {
            set_answer(t, inst, still);
        } else if (kg_op_is_pure(inst->op) || kg_is_collective(inst)) {
            set_answer(t, inst, kg_type_is_float(inst->type) ? derive(t, inst) : still);
        } else if (inst->op != KG_OP_STORE || t->matters[inst->buffer->id]) {
            return false;
        }
    }
    return true;
}

/* What is subtracted somewhere near the top of `exponent`, or NULL. */
static kg_value *find_subtrahend(const kg_value *exponent, int depth)
{
    if (exponent->op == KG_OP_FSUB || exponent->op == KG_OP_FNEG)
        return kg_arg(exponent, exponent->op == KG_OP_FSUB);
    bool is_arithmetic = kg_class(exponent) == KG_CLASS_FLOAT || exponent->op == KG_OP_FCONVERT;
    for (size_t i = exponent->args.count; depth > 0 && is_arithmetic && i-- > 0;) {
        kg_value *found = find_subtrahend(kg_arg(exponent, i), depth - 1);
        if (found)
            return found;
    }
    return NULL;
}

static kg_values find_candidates(const kg_function *function)
{
    kg_map seen = {.module = function->module};
    kg_values found = {0};
    KG_WALK (inst, function->body) {
        kg_value *m = kg_exponential_base(inst->op)
                          ? find_subtrahend(kg_arg(inst, 0), DEEPEST_EXPONENT)
                          : NULL;
        if (!m || !kg_defining_region(m) || m->op == KG_OP_PARAM || kg_map_get(&seen, m))
            continue;
        kg_map_set(&seen, m, m);
        KG_PUSH(function->module->scratch, found, m);
    }
    return found;
}

static void detach(kg_function *function, kg_value *value)
{
    kg_module *module = function->module;
    kg_builder b = kg_builder_after(module, value->op == KG_OP_RESULT ? value->owner : value);
    kg_value *constant = kg_build1(&b, KG_OP_STOP, value);
    constant->name = value->name;
    kg_interpose(function, value, constant);
}

static const bool *find_what_matters(const kg_function *function, const kg_request *request)
{
    kg_module *module = function->module;
    const uint8_t *uses = kg_buffer_uses(module, function->body);
    bool *matters = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count);
    for (size_t i = 0; i < module->buffers.count; i++) {
        int parameter = module->buffers.items[i]->parameter;
        matters[i] = parameter < 0 || request->sinks[parameter] || uses[i] != KG_STORED;
    }
    return matters;
}

/* Later ones go first: a later maximum depends on an earlier one until it is held constant. */
bool kg_detach_stabilisers(kg_function *function, const kg_request *request)
{
    kg_module *module = function->module;
    kg_values candidates = find_candidates(function);
    if (candidates.count == 0 || module->functions.count > 1)
        return false;
    tracer t = {module,
                kg_analyse_uniformity(function),
                find_what_matters(function, request),
                .answers = KG_NEW_ARRAY(module->scratch, answer, module->value_count),
                .value_count = module->value_count,
                .steps_left = MOST_STEPS};
    bool changed = false;
    for (size_t i = candidates.count; i-- > 0;) {
        t.stabiliser = candidates.items[i];
        if (trace(&t, function->body)) {
            detach(function, candidates.items[i]);
            changed = true;
        }
    }
    return changed;
}
