/* An interpreter for the few instructions of a compare-and-swap loop.
 *
 * A few runs show what the loop does on all numbers because of what it may do with them. The
 * cell's values and the operand may be moved, compared with each other and with zero, and combined
 * once. Anything else that is made from them is unknown, and an unknown must not reach a branch or
 * the cell. So a run depends only on how those numbers are ordered, and the samples hold every
 * order. Before each access, other threads change the cell or leave it, in every combination.
 *
 * A run is right if one access combines the operand into the cell and no other access changes it.
 * Where combining would change nothing, a read may be that access. A minimum or maximum may be
 * taken again, which shows only if another thread is undoing it.
 */
#include "opt/mock_cell.h"

#include "analysis/effects.h"

#include <math.h>

enum {
    SAMPLES = 7,
    FREE_CHOICES = 3, /* the first contents are any sample; later ones stay or change */
    MAX_CHOICES = 6,
    MAX_TRIPS = 16,
    MAX_VARIABLES = 16,
    EQUATING_STEPS = 64
};

typedef enum kind { UNKNOWN, PLAIN, SAMPLE, COMBINED } kind;

typedef struct datum {
    kind kind;
    uint64_t bits;
    kg_value *steady; /* of an unknown: the value that it copies, if no trip changes that */
} datum;

typedef enum role { COMPUTED, OPERAND, CELL_LOAD, STALE_LOAD, CONSTANT, FOREIGN } role;

typedef struct slot {
    role role;
    bool is_steady;
    datum datum;
} slot;

typedef struct machine {
    const kg_fragment *fragment;
    kg_update update;
    kg_type type;
    kg_map slots;
    uint64_t samples[SAMPLES];
    unsigned choices[MAX_CHOICES], chosen;
    unsigned choice_limit;
    uint64_t operand, cell, old;
    bool took_effect, has_changed, failed;
} machine;

/* ---- Equal values ---- */

static const kg_value *uncast(const kg_value *value)
{
    return value->op == KG_OP_BITCAST ? kg_arg(value, 0) : value;
}

static bool is_steady_load(const kg_fragment *fragment, const kg_value *value)
{
    return value->op == KG_OP_LOAD && kg_map_get(&fragment->members, value) &&
           fragment->uses[value->buffer->id] == KG_LOADED;
}

static bool equates(const kg_fragment *fragment, const kg_value *x, const kg_value *y, int *steps)
{
    x = uncast(x);
    y = uncast(y);
    if (x == y)
        return true;
    if (x->op != y->op || kg_type_bits(x->type) != kg_type_bits(y->type) || (*steps)-- <= 0)
        return false;
    if (kg_is_const(x))
        return x->imm == y->imm;
    bool loads_alike =
        is_steady_load(fragment, x) && is_steady_load(fragment, y) && x->buffer == y->buffer;
    if (!loads_alike && !(kg_op_is_pure(x->op) && x->type == y->type))
        return false;
    for (size_t i = 0; i < x->args.count; i++)
        if (kg_arg(x, i)->type != kg_arg(y, i)->type ||
            !equates(fragment, kg_arg(x, i), kg_arg(y, i), steps))
            return false;
    return true;
}

/* Whether `x` and `y` are equal because they are computed alike, apart from bit casts. */
static bool are_equal(const kg_fragment *fragment, const kg_value *x, const kg_value *y)
{
    int steps = EQUATING_STEPS;
    return equates(fragment, x, y, &steps);
}

bool kg_fragment_loads_cell(const kg_fragment *fragment, const kg_value *inst)
{
    const kg_value *swap = fragment->swap;
    return inst->op == KG_OP_LOAD && inst->buffer == swap->buffer &&
           kg_type_size(inst->type) == kg_type_size(swap->type) &&
           are_equal(fragment, kg_arg(inst, 0), kg_arg(swap, 0));
}

/* ---- Values ---- */

static role find_role(const machine *m, const kg_value *value)
{
    const kg_fragment *fragment = m->fragment;
    if (kg_is_const(value))
        return CONSTANT;
    if (are_equal(fragment, value, m->update.operand))
        return OPERAND;
    if (kg_class(value) == KG_CLASS_PROJECTION)
        return kg_map_get(&fragment->members, value->owner) ? COMPUTED : FOREIGN;
    if (kg_map_get(&fragment->members, value))
        return kg_fragment_loads_cell(fragment, value) ? CELL_LOAD : COMPUTED;
    return kg_fragment_loads_cell(fragment, uncast(value)) ? STALE_LOAD : FOREIGN;
}

static bool is_steady(const kg_fragment *fragment, const kg_value *value)
{
    for (size_t i = 0; i < fragment->before.count; i++)
        if (fragment->before.items[i] == value)
            return true;
    const kg_value *definer = kg_class(value) == KG_CLASS_PROJECTION ? value->owner : value;
    return !kg_map_get(&fragment->members, definer) || kg_map_get(&fragment->steady, value);
}

static slot *slot_of(machine *m, const kg_value *value)
{
    slot *found = kg_map_get(&m->slots, value);
    if (!found) {
        found = KG_NEW(m->slots.module->scratch, slot);
        found->role = find_role(m, value);
        found->is_steady = is_steady(m->fragment, value);
        kg_map_set(&m->slots, value, found);
    }
    return found;
}

static unsigned choose(machine *m)
{
    return m->chosen < m->choice_limit ? m->choices[m->chosen++] : 0;
}

static datum get(machine *m, kg_value *value)
{
    slot *found = slot_of(m, value);
    if (found->role == CONSTANT)
        return (datum){.kind = PLAIN, .bits = value->imm};
    if (found->role == OPERAND)
        return (datum){.kind = SAMPLE, .bits = m->operand};
    /* A read from before a write or a barrier is a mere guess. */
    if (found->role == STALE_LOAD)
        return (datum){.kind = SAMPLE, .bits = m->samples[m->choices[0]]};
    if (found->is_steady && found->datum.kind == UNKNOWN)
        return (datum){.steady = value};
    return found->datum;
}

static void set(machine *m, const kg_value *value, datum known)
{
    slot_of(m, value)->datum = known;
}

static bool holds(machine *m, kg_value *condition)
{
    datum known = get(m, condition);
    m->failed |= known.kind != PLAIN;
    return !m->failed && known.bits;
}

/* Zero, and an operand that is a constant, are among the samples. */
static datum as_number(const machine *m, datum known)
{
    if (known.kind == PLAIN)
        known.kind = known.bits == 0 || (kg_is_const(m->update.operand) && known.bits == m->operand)
                         ? SAMPLE
                         : UNKNOWN;
    return known;
}

/* ---- Arithmetic ---- */

static bool evaluate(kg_op op, kg_type type, kg_type operand_type, const uint64_t *operands,
                     uint64_t *result)
{
    if (op != KG_OP_FMIN && op != KG_OP_FMAX)
        return kg_evaluate(op, type, operand_type, operands, result);
    double x = kg_bits_to_float(type, operands[0]), y = kg_bits_to_float(type, operands[1]);
    *result = kg_float_to_bits(type, op == KG_OP_FMIN ? fmin(x, y) : fmax(x, y));
    return true;
}

static uint64_t combine(const machine *m, uint64_t cell)
{
    bool is_float = kg_type_is_float(m->type);
    kg_op add = is_float ? KG_OP_FADD : KG_OP_ADD, subtract = is_float ? KG_OP_FSUB : KG_OP_SUB;
    const kg_op ops[KG_COMBINER_COUNT] = {
        [KG_COMBINE_ADD] = m->update.subtracts ? subtract : add,
        [KG_COMBINE_MUL] = is_float ? KG_OP_FMUL : KG_OP_MUL,
        [KG_COMBINE_SMIN] = KG_OP_SMIN,
        [KG_COMBINE_SMAX] = KG_OP_SMAX,
        [KG_COMBINE_UMIN] = KG_OP_UMIN,
        [KG_COMBINE_UMAX] = KG_OP_UMAX,
        [KG_COMBINE_FMIN] = KG_OP_FMIN,
        [KG_COMBINE_FMAX] = KG_OP_FMAX,
    };
    uint64_t result = m->operand;
    if (m->update.combiner != KG_COMBINE_EXCHANGE)
        evaluate(ops[m->update.combiner], m->type, m->type, (uint64_t[]){cell, m->operand},
                 &result);
    return result;
}

/* What `op` makes of two numbers, of which `weaker` is the one further from a sample. */
static kind binary_kind(kg_op op, kind weaker)
{
    switch (op) {
    case KG_OP_EQ:
    case KG_OP_NE:
    case KG_OP_FEQ:
    case KG_OP_FNE: return PLAIN;
    case KG_OP_SLT:
    case KG_OP_SLE:
    case KG_OP_ULT:
    case KG_OP_ULE:
    case KG_OP_FLT:
    case KG_OP_FLE: return weaker == SAMPLE ? PLAIN : UNKNOWN;
    case KG_OP_SMIN:
    case KG_OP_SMAX:
    case KG_OP_UMIN:
    case KG_OP_UMAX:
    case KG_OP_FMIN:
    case KG_OP_FMAX: return weaker == SAMPLE ? SAMPLE : UNKNOWN;
    case KG_OP_ADD:
    case KG_OP_SUB:
    case KG_OP_MUL:
    case KG_OP_FADD:
    case KG_OP_FSUB:
    case KG_OP_FMUL: return weaker == SAMPLE ? COMBINED : UNKNOWN;
    default: return UNKNOWN;
    }
}

/* Flags and labels may be tested and combined, but a counter would let a late trip differ. */
static bool keeps_plain(const kg_value *inst)
{
    return inst->type == KG_BOOL || inst->op == KG_OP_ZEXT || inst->op == KG_OP_TRUNC;
}

static datum compute(machine *m, const kg_value *inst)
{
    datum x = get(m, kg_arg(inst, 0)), y = get(m, kg_arg(inst, inst->args.count > 1));
    if (inst->op == KG_OP_BITCAST)
        return x;
    if (inst->op == KG_OP_SELECT)
        return x.kind == PLAIN ? get(m, kg_arg(inst, x.bits ? 1 : 2)) : (datum){0};
    /* One flag settles these, or hands on the other. */
    if (inst->type == KG_BOOL && (inst->op == KG_OP_AND || inst->op == KG_OP_OR) &&
        (x.kind == PLAIN || y.kind == PLAIN)) {
        datum flag = x.kind == PLAIN ? x : y, other = x.kind == PLAIN ? y : x;
        return (flag.bits != 0) == (inst->op == KG_OP_OR) ? flag : other;
    }
    datum result = {0};
    if (x.kind == PLAIN && y.kind == PLAIN && keeps_plain(inst)) {
        result.kind = PLAIN;
    } else {
        x = as_number(m, x);
        y = as_number(m, y);
        if (x.kind != UNKNOWN && y.kind != UNKNOWN)
            result.kind = binary_kind(inst->op, x.kind > y.kind ? x.kind : y.kind);
    }
    if (result.kind == UNKNOWN || !evaluate(inst->op, inst->type, kg_arg(inst, 0)->type,
                                            (uint64_t[]){x.bits, y.bits}, &result.bits))
        return (datum){0};
    return result;
}

/* ---- The cell ---- */

static void interfere(machine *m)
{
    if (m->chosen < FREE_CHOICES && m->chosen < m->choice_limit)
        m->cell = m->samples[choose(m)];
    else if (choose(m))
        m->cell = m->samples[m->cell == m->samples[0] ? SAMPLES - 1 : 0];
}

static bool same_number(const machine *m, uint64_t x, uint64_t y)
{
    return x == y || (kg_type_is_float(m->type) &&
                      kg_bits_to_float(m->type, x) == kg_bits_to_float(m->type, y));
}

static datum finish_access(machine *m, uint64_t contents)
{
    datum seen = {.kind = SAMPLE, .bits = m->cell};
    bool changes = !same_number(m, contents, m->cell);
    bool combines = same_number(m, contents, combine(m, m->cell));
    bool may_repeat = m->update.combiner >= KG_COMBINE_SMIN;
    m->failed |= changes && (!combines || (m->has_changed && !may_repeat));
    if (combines && (changes || !m->has_changed))
        m->old = m->cell;
    m->took_effect |= combines;
    m->has_changed |= changes;
    m->cell = contents;
    return seen;
}

static datum run_swap(machine *m, const kg_value *swap)
{
    datum expected = as_number(m, get(m, kg_arg(swap, 1)));
    datum desired = as_number(m, get(m, kg_arg(swap, 2)));
    m->failed |= expected.kind == UNKNOWN || desired.kind == UNKNOWN;
    interfere(m);
    return finish_access(m, expected.bits == m->cell ? desired.bits : m->cell);
}

/* ---- Instructions ---- */

static void run_region(machine *m, const kg_region *region);

/* All are read before any is set, since a loop's variables may trade places. */
static void pass_values(machine *m, const kg_values *to, const kg_values *from, size_t first)
{
    datum passed[MAX_VARIABLES];
    m->failed |= to->count > MAX_VARIABLES;
    if (m->failed)
        return;
    for (size_t i = first; i < to->count; i++)
        passed[i] = get(m, from->items[i]);
    for (size_t i = first; i < to->count; i++)
        set(m, to->items[i], passed[i]);
}

static void run_loop(machine *m, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    const kg_values *state = &loop->args;
    for (int trip = 0; holds(m, state->items[0]); trip++) {
        m->failed |= trip == MAX_TRIPS;
        pass_values(m, &body->params, state, 1);
        run_region(m, body);
        state = &body->yields;
    }
    pass_values(m, &loop->results, state, 1);
}

static void run_instruction(machine *m, const kg_value *inst)
{
    if (inst->op == KG_OP_LOOP) {
        run_loop(m, inst);
    } else if (inst->op == KG_OP_IF) {
        const kg_region *arm = inst->regions[!holds(m, kg_arg(inst, 0))];
        run_region(m, arm);
        pass_values(m, &inst->results, &arm->yields, 0);
    } else if (inst->op == KG_OP_COMPARE_SWAP) {
        set(m, inst, run_swap(m, inst));
    } else if (slot_of(m, inst)->role == CELL_LOAD) {
        interfere(m);
        set(m, inst, finish_access(m, m->cell));
    } else if (kg_op_is_pure(inst->op)) {
        set(m, inst, compute(m, inst));
    }
}

static void run_region(machine *m, const kg_region *region)
{
    KG_FOR_EACH (inst, region)
        run_instruction(m, inst);
}

static void run_all(machine *m, const kg_values *instructions)
{
    for (size_t i = 0; i < instructions->count; i++)
        run_instruction(m, instructions->items[i]);
}

static void run_fragment(machine *m)
{
    m->chosen = 0;
    m->took_effect = m->has_changed = m->failed = false;
    interfere(m);
    run_all(m, &m->fragment->before);
    run_instruction(m, m->fragment->root);
    run_all(m, &m->fragment->after);
}

/* ---- Trials ---- */

/* The operand's size with both signs, a neighbour on each side of each, and zero, in order. */
static void draw_samples(machine *m)
{
    const kg_value *operand = m->update.operand;
    bool is_given = kg_is_const(operand) && operand->imm != 0;
    for (int i = 0; i < SAMPLES / 2; i++) {
        uint64_t *above = &m->samples[SAMPLES / 2 + 1 + i],
                 *below = &m->samples[SAMPLES / 2 - 1 - i];
        if (kg_type_is_float(m->type)) {
            double number = (is_given ? fabs(kg_const_float(operand)) : 1.25) * (i + 1) / 2;
            *above = kg_float_to_bits(m->type, number);
            *below = kg_float_to_bits(m->type, -number);
        } else {
            *above = ((is_given ? operand->imm : 6) + (uint64_t)i - 1) & kg_type_mask(m->type);
            *below = -*above & kg_type_mask(m->type);
        }
    }
}

/* Moves to the next way of making the choices that the last run asked for. */
static bool advance_choices(machine *m)
{
    for (unsigned i = m->chosen; i-- > 0;) {
        if (++m->choices[i] < (i < FREE_CHOICES ? SAMPLES : 2))
            return true;
        m->choices[i] = 0;
    }
    return false;
}

static void narrow_outcome(machine *m, kg_outcome *outcome, bool is_first_run)
{
    datum known = get(m, outcome->value);
    if (is_first_run) {
        outcome->constant = known.bits;
        outcome->steady = known.steady;
    }
    if (!known.steady || known.steady != outcome->steady)
        outcome->meanings &= ~(unsigned)KG_MEANS_STEADY;
    if (known.kind != PLAIN || known.bits != outcome->constant)
        outcome->meanings &= ~(unsigned)KG_MEANS_CONSTANT;
    bool is_number = as_number(m, known).kind != UNKNOWN &&
                     kg_type_bits(outcome->value->type) == kg_type_bits(m->type);
    if (!is_number || !same_number(m, known.bits, m->old))
        outcome->meanings &= ~(unsigned)KG_MEANS_OLD;
    if (!is_number || !same_number(m, known.bits, combine(m, m->old)))
        outcome->meanings &= ~(unsigned)KG_MEANS_NEW;
}

static bool passes_trials(machine *m, uint64_t operand, kg_swap_verdict *verdict, bool is_first_run)
{
    m->operand = operand;
    do {
        run_fragment(m);
        if (m->failed || !m->took_effect)
            return false;
        for (size_t i = 0; i < verdict->outcomes.count; i++)
            narrow_outcome(m, &verdict->outcomes.items[i], is_first_run);
        is_first_run = false;
    } while (advance_choices(m));
    return true;
}

static bool stores_nan(machine *m)
{
    m->operand = kg_float_to_bits(m->type, NAN);
    m->choice_limit = 1;
    run_fragment(m);
    return isnan(kg_bits_to_float(m->type, m->cell));
}

static void add_outcomes(kg_arena *arena, kg_swap_verdict *verdict, const kg_values *values)
{
    for (size_t i = 0; i < values->count; i++)
        KG_PUSH(arena, verdict->outcomes,
                (kg_outcome){.value = values->items[i],
                             .meanings = KG_MEANS_OLD | KG_MEANS_NEW | KG_MEANS_CONSTANT |
                                         KG_MEANS_STEADY});
}

bool kg_fragment_performs(const kg_fragment *fragment, kg_update update, kg_swap_verdict *verdict)
{
    machine m = {.fragment = fragment,
                 .update = update,
                 .type = update.operand->type,
                 .slots = {.module = fragment->module},
                 .choice_limit = MAX_CHOICES};
    draw_samples(&m);
    *verdict = (kg_swap_verdict){0};
    add_outcomes(fragment->module->scratch, verdict, &fragment->root->results);
    add_outcomes(fragment->module->scratch, verdict, &fragment->after);
    if (kg_is_const(update.operand))
        return passes_trials(&m, update.operand->imm, verdict, true);
    for (int i = 1; i < SAMPLES; i += 2)
        if (!passes_trials(&m, m.samples[i], verdict, i == 1))
            return false;
    verdict->stores_nan = kg_type_is_float(m.type) && stores_nan(&m);
    return true;
}
