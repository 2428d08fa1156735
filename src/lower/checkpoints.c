/* Checkpoints: reversing a loop of any length on a tape of fixed size.
 *
 * The forward loop saves only its start. With a depth d that the host chooses, its reverse becomes
 *
 *     end = trips
 *     do  pop a checkpoint, taken at `start`
 *         while end - start > d:  push it again, and run on from it, saving nothing
 *         run from start to end, saving;  reverse those trips;  end = start
 *     while end > 0
 *
 * How far to run on follows Griewank's binomial schedule (1992): with d checkpoints, and no trip
 * skipped over more than r times, d * C(d + r, r) trips can be reversed. A checkpoint holds the
 * loop's variables, and the private and shared memory that it reads and that may since have
 * changed. Every value is computed again bit for bit, so the gradient is that of the plain tape.
 *
 * A loop keeps the plain tape if it reads the log or global memory that changes, or if it reads
 * shared memory that changes while its block is not converged.
 */
#include "analysis/effects.h"
#include "lower/loop_pairs.h"
#include "lower/snapshots.h"
#include "lower/workspace.h"

enum { FEW_WORDS = 64, MOST_LOOPS = 64 };

typedef struct planner {
    kg_function *function;
    kg_module *module;
    kg_checkpoints *checkpoints;
    kg_map pairs;
    uint64_t edge_count;
    unsigned loop_count;
} planner;

/* One loop. A state is the number of trips made, then the loop's variables. */
typedef struct rerun {
    kg_module *module;
    kg_value *forward, *reverse;
    kg_value *depth;
    kg_snapshot state;
    kg_snapshot context; /* the outer values that the loop uses and its reverse cannot see */
    kg_value **restored_context;
    kg_group together; /* the threads that follow one schedule */
} rerun;

static bool cannot_repeat(const kg_value *inst)
{
    return inst->op == KG_OP_LOG_READ || inst->op == KG_OP_FAULT ||
           (kg_writes_memory(inst) && inst->op != KG_OP_STORE);
}

/* By buffer id: whether anything that can run once `loop` has started writes it. */
static bool *find_changing(const kg_function *function, const kg_value *loop)
{
    bool *changes = KG_NEW_ARRAY(function->module->scratch, bool, function->module->buffers.count);
    while (kg_enclosing_loop(loop->parent))
        loop = kg_enclosing_loop(loop->parent);
    for (const kg_value *inst = loop; inst; inst = kg_walk_next(inst, function->body))
        if (kg_writes_memory(inst))
            changes[inst->buffer->id] = true;
    return changes;
}

static bool choose_buffers(const planner *p, rerun *r)
{
    const uint8_t *uses = kg_buffer_uses(p->module, r->forward->regions[0]);
    const bool *changes = find_changing(p->function, r->forward);
    for (size_t i = 0; i < p->module->buffers.count; i++) {
        kg_buffer *buffer = p->module->buffers.items[i];
        if (!(uses[i] & KG_LOADED) || !changes[i])
            continue;
        if (buffer->space == KG_GLOBAL || (buffer->space == KG_SHARED && r->together > KG_BLOCK))
            return false;
        KG_PUSH(p->module->scratch, r->state.buffers, buffer);
    }
    return true;
}

static void finish_snapshot(planner *p, kg_snapshot *snapshot, const kg_uniformity *uniformity,
                            kg_group widest)
{
    snapshot->groups = KG_NEW_ARRAY(p->module->scratch, kg_group, snapshot->like.count);
    for (size_t i = 0; i < snapshot->like.count; i++)
        snapshot->groups[i] =
            kg_narrower_group(kg_value_group(uniformity, snapshot->like.items[i]), widest);
    snapshot->first_edge = p->edge_count;
    p->edge_count += snapshot->like.count + snapshot->buffers.count;
}

static bool describe(planner *p, rerun *r)
{
    const kg_uniformity *uniformity = kg_analyse_uniformity(p->function);
    kg_group around = kg_region_group(uniformity, r->forward->parent);
    r->together = kg_narrower_group(kg_region_group(uniformity, r->forward->regions[0]),
                                    kg_region_group(uniformity, r->reverse->regions[0]));
    if (kg_holds(r->forward, cannot_repeat) || !choose_buffers(p, r))
        return false;
    r->state.like = r->forward->regions[0]->params;
    kg_values used = kg_free_values(p->module, r->forward);
    for (size_t i = 0; i < used.count; i++) {
        const kg_region *region = kg_defining_region(used.items[i]);
        if (region && !kg_region_encloses(region, r->reverse->parent))
            KG_PUSH(p->module->scratch, r->context.like, used.items[i]);
    }
    finish_snapshot(p, &r->state, uniformity, r->together);
    finish_snapshot(p, &r->context, uniformity, around);
    return true;
}

static bool is_in_state(const rerun *r, const kg_buffer *buffer)
{
    for (size_t i = 0; i < r->state.buffers.count; i++)
        if (r->state.buffers.items[i] == buffer)
            return true;
    return false;
}

static void remove_saves(const kg_value *loop)
{
    KG_WALK (inst, loop->regions[0])
        if (inst->op == KG_OP_SAVE)
            kg_remove(inst);
}

/* A copy of the forward loop that makes `trips` trips from `state`. */
static kg_value *build_run(const rerun *r, kg_builder *b, kg_value *const *state, kg_value *trips)
{
    const kg_region *body = r->forward->regions[0];
    kg_map map = {.module = r->module};
    for (size_t i = 0; i < r->context.like.count; i++)
        kg_map_set(&map, r->context.like.items[i], r->restored_context[i]);
    kg_value *loop = kg_build_loop(b, NULL, trips);
    kg_builder inside = kg_builder_inside(b, loop->regions[0]);
    kg_map_set(&map, body->params.items[0],
               kg_build2(&inside, KG_OP_ADD, state[0], kg_loop_trip(loop)));
    for (size_t i = 1; i < body->params.count; i++) {
        kg_value *param = kg_loop_add_variable(r->module, loop, state[i]);
        param->name = body->params.items[i]->name;
        kg_map_set(&map, body->params.items[i], param);
    }
    kg_clone_region(&inside, body, &map);
    for (size_t i = 1; i < body->params.count; i++)
        loop->regions[0]->yields.items[i] = kg_map_value(&map, body->yields.items[i]);

    KG_WALK (inst, loop->regions[0]) {
        /* Threads on schedules of their own no longer make the same trip at the same time. */
        if (r->together > KG_BLOCK && inst->flags & (KG_WARP_UNIFORM | KG_BLOCK_UNIFORM))
            inst->flags = (inst->flags & ~(unsigned)(KG_WARP_UNIFORM | KG_BLOCK_UNIFORM)) |
                          kg_group_flags(r->together);
        if (inst->op == KG_OP_STORE && !is_in_state(r, inst->buffer))
            kg_remove(inst);
    }
    return loop;
}

/* The largest of d * C(free + r, r) that is less than `distance`. */
static kg_value *build_stride(const rerun *r, kg_builder *b, kg_value *distance, kg_value *free)
{
    kg_value *wide = kg_build_resize(b, KG_I64, distance, false);
    kg_value *loop = kg_build_loop(b, NULL, NULL);
    kg_value *stride = kg_loop_add_variable(r->module, loop, r->depth);
    stride->name = "stride";
    kg_builder inside = kg_builder_inside(b, loop->regions[0]);
    kg_value *passes = kg_build2_int(&inside, KG_OP_ADD, kg_loop_trip(loop), 1);
    kg_value *product =
        kg_build2(&inside, KG_OP_MUL, stride, kg_build2(&inside, KG_OP_ADD, free, passes));
    kg_value *next = kg_build2(&inside, KG_OP_UDIV, product, passes);
    kg_value *is_less = kg_build2(&inside, KG_OP_ULT, next, wide);
    kg_loop_set_next(stride, kg_build_select(&inside, is_less, next, stride));
    kg_loop_set_go(loop, is_less);
    return kg_build_resize(b, distance->type, kg_loop_final(stride), false);
}

static kg_value *build_is_far(const rerun *r, kg_builder *b, kg_value *start, kg_value *end)
{
    kg_value *distance = kg_build2(b, KG_OP_SUB, end, start);
    return kg_build2(b, KG_OP_ULT, r->depth, kg_build_resize(b, KG_I64, distance, false));
}

/* Moves `state` close to `end`, leaving checkpoints. Gives how many more the tape has room for. */
static kg_value *build_approach(const rerun *r, kg_builder *b, kg_value **state, kg_value *end,
                                kg_value *free)
{
    size_t count = r->state.like.count;
    kg_value *loop = kg_build_loop(b, build_is_far(r, b, state[0], end), NULL);
    free = kg_loop_add_variable(r->module, loop, free);
    for (size_t i = 0; i < count; i++)
        state[i] = kg_loop_add_variable(r->module, loop, state[i]);

    kg_builder inside = kg_builder_inside(b, loop->regions[0]);
    kg_push_snapshot(&inside, &r->state, state);
    kg_value *stride = build_stride(r, &inside, kg_build2(&inside, KG_OP_SUB, end, state[0]), free);
    kg_value *run = build_run(r, &inside, state, stride);
    remove_saves(run);
    kg_value *reached = kg_build2(&inside, KG_OP_ADD, state[0], stride);
    kg_loop_set_go(loop, build_is_far(r, &inside, reached, end));
    kg_loop_set_next(free, kg_build2_int(&inside, KG_OP_SUB, free, 1));
    for (size_t i = 0; i < count; i++) {
        kg_loop_set_next(state[i], i ? run->results.items[i] : reached);
        state[i] = kg_loop_final(state[i]);
    }
    return kg_loop_final(free);
}

/* Moves the reverse loop into `outer`, where it makes `trips` trips after the first `done`. */
static void nest_reverse(const rerun *r, kg_builder *b, kg_value *outer, kg_value *done,
                         kg_value *trips)
{
    kg_value *whole = r->reverse;
    kg_region *body = whole->regions[0];
    kg_value *part = kg_build_loop(b, NULL, trips);
    kg_builder inside = kg_builder_inside(b, part->regions[0]);
    kg_replace(kg_loop_trip(whole), kg_build2(&inside, KG_OP_ADD, done, kg_loop_trip(part)));
    kg_replace(whole->results.items[0], kg_loop_limit(whole));
    for (size_t i = 1; i < body->params.count; i++) {
        kg_value *carried = kg_loop_add_variable(r->module, outer, kg_arg(whole, i));
        kg_value *param = kg_loop_add_variable(r->module, part, carried);
        carried->name = param->name = body->params.items[i]->name;
        kg_loop_set_next(param, body->yields.items[i]);
        kg_loop_set_next(carried, kg_loop_final(param));
        kg_replace(body->params.items[i], param);
        kg_replace(whole->results.items[i], kg_loop_final(carried));
    }
    kg_splice(part->regions[0], NULL, body);
    kg_remove(whole);
}

static void rewrite_reverse(rerun *r)
{
    kg_builder b = kg_builder_before(r->module, r->reverse);
    kg_value *total = kg_loop_limit(r->reverse);
    r->restored_context = kg_pop_snapshot(&b, &r->context);
    kg_value *outer = kg_build_loop(&b, NULL, NULL);
    kg_value *end = kg_loop_add_variable(r->module, outer, total);
    kg_value *free = kg_loop_add_variable(r->module, outer, r->depth); /* after the pop */
    end->name = "end";
    free->name = "free_checkpoints";

    b = kg_builder_inside(&b, outer->regions[0]);
    kg_value **state = kg_pop_snapshot(&b, &r->state);
    kg_loop_set_next(free,
                     kg_build2_int(&b, KG_OP_ADD, build_approach(r, &b, state, end, free), 1));
    kg_value *trips = kg_build2(&b, KG_OP_SUB, end, state[0]);
    build_run(r, &b, state, trips);
    kg_order_snapshot(&b, &r->state);
    nest_reverse(r, &b, outer, kg_build2(&b, KG_OP_SUB, total, end), trips);
    kg_loop_set_next(end, state[0]);
    kg_loop_set_go(outer, kg_build2_int(&b, KG_OP_NE, state[0], 0));
}

static void rewrite_forward(const rerun *r)
{
    kg_builder b = kg_builder_before(r->module, r->forward);
    kg_value **state = KG_NEW_ARRAY(r->module->scratch, kg_value *, r->state.like.count);
    state[0] = kg_zero(r->module, kg_loop_trip(r->forward)->type);
    for (size_t i = 1; i < r->state.like.count; i++)
        state[i] = kg_arg(r->forward, i);
    kg_push_snapshot(&b, &r->state, state);
    kg_push_snapshot(&b, &r->context, r->context.like.items);
    remove_saves(r->forward);
}

static bool saves_little(const rerun *r, const kg_quantity *trip_words)
{
    const kg_value *limit = kg_loop_limit(r->forward);
    uint64_t start =
        kg_snapshot_words(r->module, &r->state) + kg_snapshot_words(r->module, &r->context);
    return kg_is_const(limit) && limit->imm <= UINT16_MAX && trip_words->kind == KG_NUMBER &&
           trip_words->imm <= UINT16_MAX && limit->imm * trip_words->imm <= FEW_WORDS + start;
}

/* Gives the words that reversing the loop needs for each unit of depth, or NULL if it stays. */
static const kg_quantity *checkpoint_loop(planner *p, kg_value *loop)
{
    rerun r = {p->module, loop, kg_map_get(&p->pairs, loop), .depth = p->checkpoints->depth};
    if (!r.reverse || p->loop_count++ >= MOST_LOOPS || !describe(p, &r))
        return NULL;
    const kg_quantity *trip_words = kg_most_saved_words(p->module, loop->regions[0]);
    if (!trip_words || (!p->checkpoints->is_forced && saves_little(&r, trip_words)))
        return NULL;
    rewrite_reverse(&r);
    rewrite_forward(&r);
    kg_resolve_region(p->function->body);
    return kg_shifted(p->module->quantities, trip_words, kg_snapshot_words(p->module, &r.state));
}

/* Inner loops come first, which bounds what a trip of an outer one saves. */
static const kg_quantity *checkpoint_region(planner *p, const kg_region *region)
{
    kg_quantities *q = p->module->quantities;
    const kg_quantity *none = kg_number(q, 0), *most = none;
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_SAVES_FIT)
            break;
        KG_FOR_EACH_REGION (inner, inst) {
            const kg_quantity *words = checkpoint_region(p, inner);
            const kg_quantity *own = inst->op == KG_OP_LOOP ? checkpoint_loop(p, inst) : NULL;
            words = own ? kg_calculate(q, KG_SUM, words, own) : words;
            most = most == none ? words : kg_calculate(q, KG_LARGER, most, words);
        }
    }
    return most;
}

bool kg_lower_checkpoints(kg_step *step, bool is_forced)
{
    kg_function *function = step->function;
    kg_module *module = function->module;
    kg_checkpoints *checkpoints = step->checkpoints = KG_NEW(module->arena, kg_checkpoints);
    checkpoints->is_forced = is_forced;
    checkpoints->depth = kg_module_add_scalar(module, "checkpoint_depth", KG_DTYPE_INT64, -1);
    planner p = {function, module, checkpoints, kg_pair_loops(function),
                 .edge_count = kg_count_edges(function)};
    checkpoints->unit = checkpoint_region(&p, function->body);
    return checkpoints->unit != kg_number(module->quantities, 0);
}
