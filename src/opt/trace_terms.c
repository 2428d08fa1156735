/* Runs a function on symbols, for all threads of a block in step, to find which threads' operands
 * each value combines. Whatever follows from the thread's index alone is worked out as a number.
 *
 * A loop's body is run once, for any trip, so it starts and ends knowing nothing of what the loop
 * may change. A short loop that only gathers is also run trip by trip, for its results.
 */
#include "analysis/effects.h"
#include "opt/terms.h"

#include <string.h>

enum {
    MOST_THREADS = KG_MOST_WARPS * KG_WARP_THREADS,
    MOST_GATHERING_TRIPS = 32,
    LARGEST_GATHERING_BODY = 32,
    MOST_STEPS = 1 << 21 /* instructions times threads; what comes later stays unknown */
};

/* Whether a thread runs a region, given that any thread of its block does. */
typedef enum presence { ABSENT, UNSURE, PRESENT } presence;

typedef struct cell {
    kg_term term;
    uint32_t writer;
    uint32_t time; /* of the store; 0 if the contents are not known */
} cell;

typedef struct memory {
    cell *cells;
    kg_type type;
    uint32_t forgotten; /* a time: no earlier store counts */
} memory;

typedef struct tracer {
    kg_terms *terms;
    const kg_uniformity *uniformity;
    bool across_warps;
    memory *memories; /* by buffer id */
    uint32_t time, last_barrier, last_warp_barrier;
    size_t steps;
    kg_term *fresh; /* the terms of the value at hand */
} tracer;

/* Sets `fresh` to the value itself. False once the work is used up. */
static bool begin_value(tracer *t, kg_value *value)
{
    if (t->steps > MOST_STEPS)
        return false;
    t->steps += t->terms->threads;
    for (uint32_t thread = 0; thread < t->terms->threads; thread++)
        t->fresh[thread] = kg_own_term(value, thread);
    return true;
}

/* A float that each thread makes from its own values is where a reduction could start. A load never
 * is, since that would keep the stores alive. */
static bool is_news(const kg_value *value, const kg_term *term, uint32_t thread)
{
    if (!kg_type_is_float(value->type))
        return term->kind != KG_TERM_PARTS;
    if (value->op == KG_OP_LOAD)
        return term->root != value;
    kg_term own = kg_own_term(NULL, thread);
    return term->root && (term->lanes != own.lanes || term->warps != own.warps);
}

static void end_value(tracer *t, kg_value *value)
{
    kg_terms *terms = t->terms;
    uint32_t thread = 0;
    while (thread < terms->threads && !is_news(value, &t->fresh[thread], thread))
        thread++;
    kg_term *array = NULL;
    if (thread < terms->threads) {
        array = KG_NEW_ARRAY(terms->module->scratch, kg_term, terms->threads);
        memcpy(array, t->fresh, terms->threads * sizeof *array);
    }
    kg_map_set(&terms->arrays, value, array);
}

/* ---- Shared memory ---- */

static void forget_all(tracer *t)
{
    for (size_t i = 0; i < t->terms->module->buffers.count; i++)
        t->memories[i].forgotten = t->time;
}

static bool writes_shared(const kg_value *inst)
{
    return kg_writes_memory(inst) && inst->buffer->space == KG_SHARED;
}

/* NULL if the place is not known. */
static cell *find_cell(const tracer *t, const kg_value *access, uint32_t thread)
{
    const memory *m = &t->memories[access->buffer->id];
    kg_term offset = kg_term_of(t->terms, kg_arg(access, 0), thread);
    uint64_t size = kg_type_size(m->type);
    if (offset.kind != KG_TERM_KNOWN || offset.bits % size != 0 ||
        offset.bits / size >= access->buffer->size / size)
        return NULL;
    return &m->cells[offset.bits / size];
}

static bool write_cells(tracer *t, const kg_value *store, const uint8_t *present)
{
    for (uint32_t thread = 0; thread < t->terms->threads; thread++) {
        if (present[thread] == ABSENT)
            continue;
        cell *place = find_cell(t, store, thread);
        kg_term term = kg_term_of(t->terms, kg_arg(store, 1), thread);
        if (!place || present[thread] == UNSURE ||
            (place->time == t->time && !kg_terms_are_equal(&place->term, &term)))
            return false;
        *place = (cell){term, thread, t->time};
    }
    return true;
}

static void trace_write(tracer *t, const kg_value *write, const uint8_t *present)
{
    memory *m = &t->memories[write->buffer->id];
    kg_type type = kg_access_type(write);
    if (m->type != type)
        m->forgotten = t->time;
    m->type = type;
    t->time++;
    bool follows = t->across_warps && write->op == KG_OP_STORE && kg_type_is_wide_float(type);
    if (follows && !m->cells)
        m->cells = KG_NEW_ARRAY(t->terms->module->scratch, cell, write->buffer->size / 4);
    if (!follows || !write_cells(t, write, present))
        m->forgotten = t->time;
}

static void read_cell(const tracer *t, const kg_value *load, uint32_t thread, kg_term *result)
{
    const cell *place = find_cell(t, load, thread);
    if (!place || place->time <= t->memories[load->buffer->id].forgotten)
        return;
    bool same_warp = place->writer / KG_WARP_THREADS == thread / KG_WARP_THREADS;
    if (place->writer == thread || place->time <= t->last_barrier ||
        (same_warp && place->time <= t->last_warp_barrier))
        *result = place->term;
}

/* ---- Instructions ---- */

static void reduce_lanes(const tracer *t, const kg_value *reduce, uint32_t thread, kg_term *result)
{
    if (thread % KG_WARP_THREADS) {
        if (result[-1].root != reduce)
            *result = result[-1];
        return;
    }
    kg_term total = kg_term_of(t->terms, kg_arg(reduce, 0), thread);
    for (uint32_t lane = 1; lane < KG_WARP_THREADS; lane++) {
        kg_term part = kg_term_of(t->terms, kg_arg(reduce, 0), thread + lane), next = *result;
        kg_combine_terms((kg_combiner)reduce->imm, &total, &part, &next);
        if (next.root == reduce)
            return;
        total = next;
    }
    *result = total;
}

static void trace_thread(const tracer *t, const kg_value *inst, uint32_t thread, kg_term *result)
{
    if (inst->op == KG_OP_LOAD) {
        read_cell(t, inst, thread, result);
    } else if (inst->op == KG_OP_WARP_REDUCE) {
        reduce_lanes(t, inst, thread, result);
    } else if (kg_op_is_shuffle(inst->op)) {
        int source = kg_shuffle_source(t->terms, inst, thread);
        if (source >= 0)
            *result = kg_term_of(t->terms, kg_arg(inst, 0), (uint32_t)source);
    } else {
        kg_evaluate_term(t->terms, inst, thread, result);
    }
}

static bool is_worth_tracing(const tracer *t, const kg_value *inst)
{
    if (inst->op == KG_OP_LOAD) {
        const memory *m = &t->memories[inst->buffer->id];
        return m->cells && m->type == inst->type && kg_type_is_wide_float(inst->type);
    }
    if (kg_op_is_shuffle(inst->op) || (inst->op == KG_OP_WARP_REDUCE && t->across_warps))
        return kg_type_is_wide_float(inst->type);
    if (!kg_op_is_pure(inst->op) || (kg_type_is_float(inst->type) && inst->op != KG_OP_SELECT &&
                                     kg_step_combiner(inst) == KG_COMBINER_COUNT))
        return false;
    for (size_t i = 0; i < inst->args.count; i++)
        if (kg_has_terms(t->terms, kg_arg(inst, i)))
            return true;
    return false;
}

static void trace_value(tracer *t, kg_value *inst, const uint8_t *present)
{
    kg_map_set(&t->terms->arrays, inst, NULL);
    if (!is_worth_tracing(t, inst) || !begin_value(t, inst))
        return;
    for (uint32_t thread = 0; thread < t->terms->threads; thread++)
        if (present[thread] != ABSENT)
            trace_thread(t, inst, thread, &t->fresh[thread]);
    end_value(t, inst);
}

/* ---- Control ---- */

static void trace_region(tracer *t, const kg_region *region, const uint8_t *present);

static void trace_arm(tracer *t, const kg_value *branch, bool truth, const uint8_t *present)
{
    const kg_region *arm = branch->regions[!truth];
    kg_value *condition = kg_arg(branch, 0);
    bool is_agreed =
        !kg_has_terms(t->terms, condition) && kg_control_group(t->uniformity, branch) <= KG_BLOCK;
    uint8_t *inside = KG_NEW_ARRAY(t->terms->module->scratch, uint8_t, t->terms->threads);
    for (uint32_t thread = 0; thread < t->terms->threads; thread++)
        if (present[thread] != ABSENT && !kg_term_is(t->terms, condition, thread, !truth))
            inside[thread] = is_agreed || kg_term_is(t->terms, condition, thread, truth)
                                 ? present[thread]
                                 : UNSURE;
    trace_region(t, arm, inside);
    if (is_agreed && kg_region_holds(arm, writes_shared))
        forget_all(t);
}

static void trace_branch(tracer *t, const kg_value *branch, const uint8_t *present)
{
    kg_value *condition = kg_arg(branch, 0);
    trace_arm(t, branch, true, present);
    trace_arm(t, branch, false, present);
    for (size_t i = 0; i < branch->results.count; i++) {
        kg_value *result = branch->results.items[i];
        kg_map_set(&t->terms->arrays, result, NULL);
        if (!kg_has_terms(t->terms, condition) || !begin_value(t, result))
            continue;
        for (uint32_t thread = 0; thread < t->terms->threads; thread++)
            for (int arm = 0; arm < 2; arm++)
                if (kg_term_is(t->terms, condition, thread, !arm))
                    t->fresh[thread] =
                        kg_term_of(t->terms, branch->regions[arm]->yields.items[i], thread);
        end_value(t, result);
    }
}

static bool stops_gathering(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP || kg_writes_memory(inst) || kg_orders_memory(inst);
}

static bool is_gathering(const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    const kg_value *limit = kg_loop_limit(loop);
    bool combines = false;
    for (size_t i = 1; i < body->yields.count; i++)
        combines |= kg_step_combiner(body->yields.items[i]) != KG_COMBINER_COUNT;
    return combines && kg_loop_is_counted(loop) && kg_is_const(limit) &&
           limit->imm <= MOST_GATHERING_TRIPS && kg_region_size(body) <= LARGEST_GATHERING_BODY &&
           !kg_region_holds(body, stops_gathering);
}

/* Gives the loop's variables `to` the terms of `from`, all at once. A root from inside the loop
 * is dropped, since it would not say which trip's value it means. */
static void carry(tracer *t, const kg_value *loop, const kg_values *to, const kg_values *from)
{
    kg_terms *terms = t->terms;
    kg_term **arrays = KG_NEW_ARRAY(terms->module->scratch, kg_term *, to->count);
    for (size_t i = 1; i < to->count; i++) {
        arrays[i] = KG_NEW_ARRAY(terms->module->scratch, kg_term, terms->threads);
        for (uint32_t thread = 0; thread < terms->threads; thread++) {
            kg_term term = kg_term_of(terms, from->items[i], thread);
            bool is_lost = term.root && kg_is_inside(term.root, loop);
            arrays[i][thread] = is_lost ? kg_own_term(to->items[i], thread) : term;
        }
    }
    for (size_t i = 1; i < to->count; i++)
        kg_map_set(&terms->arrays, to->items[i], arrays[i]);
    t->steps += to->count * terms->threads;
}

static void trace_trips(tracer *t, const kg_value *loop, const uint8_t *present)
{
    const kg_region *body = loop->regions[0];
    const kg_values *values = &loop->args;
    for (uint64_t trip = 0; trip < kg_loop_limit(loop)->imm; trip++) {
        carry(t, loop, &body->params, values);
        for (uint32_t thread = 0; thread < t->terms->threads; thread++)
            t->fresh[thread] = (kg_term){.kind = KG_TERM_KNOWN, .bits = trip};
        end_value(t, kg_loop_trip(loop));
        trace_region(t, body, present);
        values = &body->yields;
    }
    carry(t, loop, &loop->results, values);
    for (size_t i = 1; i < loop->results.count; i++) {
        kg_value *result = loop->results.items[i];
        memcpy(t->fresh, kg_map_get(&t->terms->arrays, result),
               t->terms->threads * sizeof *t->fresh);
        end_value(t, result);
    }
    for (size_t i = 0; i < body->params.count; i++)
        kg_map_set(&t->terms->arrays, body->params.items[i], NULL);
}

static void trace_loop(tracer *t, const kg_value *loop, const uint8_t *present)
{
    if (is_gathering(loop) && t->steps <= MOST_STEPS)
        trace_trips(t, loop, present);
    /* A loop of no set length may be waiting for a store that comes later in the text. */
    bool changes = !kg_loop_is_counted(loop) || kg_holds(loop, writes_shared);
    bool is_agreed = kg_control_group(t->uniformity, loop) <= KG_BLOCK;
    uint8_t *inside = KG_NEW_ARRAY(t->terms->module->scratch, uint8_t, t->terms->threads);
    for (uint32_t thread = 0; thread < t->terms->threads; thread++)
        inside[thread] = is_agreed || present[thread] == ABSENT ? present[thread] : UNSURE;
    if (changes)
        forget_all(t);
    trace_region(t, loop->regions[0], inside);
    if (changes)
        forget_all(t);
}

static void trace_region(tracer *t, const kg_region *region, const uint8_t *present)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_IF)
            trace_branch(t, inst, present);
        else if (inst->op == KG_OP_LOOP)
            trace_loop(t, inst, present);
        else if (writes_shared(inst))
            trace_write(t, inst, present);
        else if (inst->op == KG_OP_BARRIER || inst->op == KG_OP_BARRIER_COUNT)
            t->last_barrier = t->time;
        else if (inst->op == KG_OP_WARP_BARRIER)
            t->last_warp_barrier = t->time;
        else
            trace_value(t, inst, present);
    }
}

kg_terms *kg_trace_terms(const kg_function *function, const kg_uniformity *uniformity,
                         bool across_warps)
{
    kg_module *module = function->module;
    kg_terms *terms = KG_NEW(module->scratch, kg_terms);
    *terms = (kg_terms){module, kg_module_block_threads(module), {.module = module}};
    tracer t = {.terms = terms,
                .uniformity = uniformity,
                .across_warps = across_warps,
                .memories = KG_NEW_ARRAY(module->scratch, memory, module->buffers.count),
                .fresh = KG_NEW_ARRAY(module->scratch, kg_term, terms->threads)};
    uint8_t present[MOST_THREADS];
    memset(present, PRESENT, sizeof present);
    trace_region(&t, function->body, present);
    return terms;
}
