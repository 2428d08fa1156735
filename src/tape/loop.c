/* Time-stepping loops with checkpoints.
 *
 * The first run only *sketches*: it notes which storages need a gradient, and keeps nothing but a
 * copy of the state at the start of each *leg*. A leg is one entry. On the way back it runs its
 * steps again from that copy, this time recorded, and pulls through them.
 *
 * The tape then holds the checkpoints before the leg and the steps inside it, each in a *slot*. So
 * each leg has one slot fewer than the last. A leg with more steps than slots is itself sketched
 * as legs. This is Griewank's binomial schedule: s slots and r sketches serve C(s + r, r + 1)
 * steps.
 *
 * A step reaches arrays from before the loop through the caller's own handles. The loop holds
 * their contents, and lends those to the storages while it runs a leg again.
 */
#include "tape/tape.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_SLOTS = 64 };

/* A storage from before the loop that its steps read. */
typedef struct capture {
    kg_storage *storage;
    kg_held *version;
    size_t node;
    kg_storage later; /* its own fields, while it has the kept ones on loan */
} capture;

typedef struct loop {
    size_t references; /* the call, and each leg */
    kg_context *context;
    kg_loop_step *step;
    void *data;
    size_t count;
    uint64_t last_outer; /* the serial of the last storage from before the loop */
    KG_VECTOR(capture) captures;
    size_t legs_open; /* on the way back */
} loop;

/* A pass over some steps. */
typedef struct kg_loop_run {
    struct kg_loop_run *outer;
    loop *loop;
    uint64_t last_earlier; /* the serial of the last storage from before this step */
    uint64_t *given;       /* the serials of the state that this step was given */
} kg_loop_run;

/* The steps from `first` up to `end`, and the slots that their way back may use. */
typedef struct span {
    uint64_t first, end, slots;
} span;

typedef struct leg_entry {
    kg_entry base;
    loop *loop;
    span span;
    kg_array **state; /* the checkpoint; this and `given` lie behind `ends` */
    uint64_t *given;
    kg_use ends[]; /* the state after the leg */
} leg_entry;

/* ---- What a step may touch ---- */

static kg_status refuse_difference(kg_error **error)
{
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "a loop's step did something else when it was called again for the gradient; "
                   "let it depend on its number, the state and unchanging data alone");
}

static kg_status refuse_stray(const char *name, kg_error **error)
{
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "`%s` was kept from an earlier step of a loop, where the tape cannot follow it; "
                   "pass it on in the loop's state",
                   name);
}

static kg_status hold_outer(kg_tape *tape, const kg_loop_run *run, kg_storage *storage,
                            const char *name, kg_error **error)
{
    loop *l = run->loop;
    for (size_t i = 0; i < l->captures.count; i++)
        if (l->captures.items[i].storage == storage)
            return KG_OK;
    if (l->legs_open)
        return refuse_difference(error);
    capture added = {storage, .node = kg_node_of(tape, storage)};
    if (added.node == KG_SKETCHED_NODE)
        return refuse_stray(name, error);
    KG_TRY(KG_GROW(l->captures, 1, error));
    KG_TRY(kg_hold(storage, (kg_extent){0, (int64_t)storage->count}, &added.version, error));
    kg_storage_retain(storage);
    l->captures.items[l->captures.count++] = added;
    return KG_OK;
}

static bool belongs_to_step(const kg_loop_run *run, const kg_storage *storage)
{
    for (size_t i = 0; i < run->loop->count; i++)
        if (run->given[i] == storage->serial)
            return true;
    return storage->serial > run->last_earlier;
}

kg_status kg_loop_admit(kg_tape *tape, kg_storage *storage, bool is_written, const char *name,
                        kg_error **error)
{
    if (!tape->is_sketching && kg_node_of(tape, storage) == KG_SKETCHED_NODE)
        return refuse_stray(name, error);
    for (const kg_loop_run *run = tape->loop; run; run = run->outer) {
        bool is_outer = storage->serial <= run->loop->last_outer;
        if (is_written && (is_outer || !storage->block))
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "a loop's step writes `%s`, which is from outside the loop, and would "
                           "write it again for the gradient; make it part of the state",
                           name);
        if (is_outer)
            KG_TRY(hold_outer(tape, run, storage, name, error));
        else if (!belongs_to_step(run, storage))
            return refuse_stray(name, error);
    }
    return KG_OK;
}

/* ---- Running steps ---- */

static kg_status run_step(const loop *l, uint64_t step, kg_array **state, kg_error **error)
{
    kg_error *own = NULL;
    kg_status status = l->step(l->data, step, state, &own);
    KG_TRY(kg_end_callback(status, own, "step", error));
    for (size_t i = 0; i < l->count; i++) {
        if (!state[i])
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "step %" PRIu64 " leaves `state[%zu]` NULL; put an array there", step,
                           i);
        KG_TRY(kg_before_read(l->context, state[i], "state", error));
    }
    return KG_OK;
}

static kg_status run_leg(kg_tape *tape, const leg_entry *leg, kg_array **state, bool is_sketch,
                         kg_error **error)
{
    loop *l = leg->loop;
    kg_loop_run run = {tape->loop, l, .given = leg->given};
    kg_tape *recording = l->context->tape;
    kg_status status = KG_OK;
    tape->loop = &run;
    tape->is_sketching = is_sketch;
    l->context->tape = tape;
    for (uint64_t step = leg->span.first; step < leg->span.end && status == KG_OK; step++) {
        run.last_earlier = l->context->storages_made;
        for (size_t i = 0; i < l->count; i++)
            run.given[i] = state[i]->storage->serial;
        status = run_step(l, step, state, error);
    }
    l->context->tape = recording;
    tape->is_sketching = false;
    tape->loop = run.outer;
    return status;
}

static void destroy_state(kg_array **state, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        kg_array_destroy(state[i]);
        state[i] = NULL;
    }
}

/* ---- The way back ---- */

static void set_contents(kg_storage *storage, const kg_storage *from)
{
    storage->data = from->data;
    storage->tangents = from->tangents;
    storage->tangent_count = from->tangent_count;
}

static void lend_contents(const kg_tape *tape, const loop *l)
{
    for (size_t i = 0; i < l->captures.count; i++) {
        capture *c = &l->captures.items[i];
        set_contents(&c->later, c->storage);
        set_contents(c->storage, c->version->storage);
        kg_set_node(tape, c->storage, c->node);
    }
}

static void take_back_contents(const loop *l)
{
    for (size_t i = 0; i < l->captures.count; i++)
        set_contents(l->captures.items[i].storage, &l->captures.items[i].later);
}

static bool is_same_use(const kg_use *x, const kg_use *y)
{
    bool is_same = x->storage_count == y->storage_count && x->offset == y->offset &&
                   x->layout.dtype == y->layout.dtype && kg_same_shape(&x->layout, &y->layout);
    for (size_t axis = 0; axis < x->layout.rank && is_same; axis++)
        is_same = x->layout.strides[axis] == y->layout.strides[axis];
    return is_same && !x->node == !y->node;
}

/* The state that was made again takes over the gradients of the state that was made first. */
static kg_status hand_over(kg_tape *tape, const leg_entry *leg, kg_error **error)
{
    for (size_t i = 0; i < leg->loop->count; i++) {
        kg_use again = kg_use_of(tape, leg->state[i]);
        size_t first = leg->ends[i].node;
        if (!is_same_use(&again, &leg->ends[i]))
            return refuse_difference(error);
        if (again.node == first || !kg_has_gradient(tape, first))
            continue;
        if (first < leg->base.first_node || kg_has_gradient(tape, again.node))
            return refuse_difference(error);
        tape->nodes.items[again.node] = tape->nodes.items[first];
        tape->nodes.items[first].gradient = NULL;
    }
    return KG_OK;
}

static kg_status sketch_legs(kg_tape *tape, loop *l, span whole, kg_array **state,
                             kg_error **error);

static kg_status pull_leg(kg_tape *tape, kg_entry *base, kg_error **error)
{
    leg_entry *leg = (leg_entry *)base;
    loop *l = leg->loop;
    bool has_seed = false;
    for (size_t i = 0; i < l->count; i++)
        has_seed |= kg_has_gradient(tape, leg->ends[i].node);
    if (!has_seed)
        return KG_OK;
    const kg_entry *mark = tape->last;
    if (l->legs_open++ == 0)
        lend_contents(tape, l);
    kg_status status = leg->span.end - leg->span.first <= leg->span.slots
                           ? run_leg(tape, leg, leg->state, false, error)
                           : sketch_legs(tape, l, leg->span, leg->state, error);
    if (status == KG_OK)
        status = hand_over(tape, leg, error);
    destroy_state(leg->state, l->count);
    status = kg_unwind(tape, mark, status, error);
    if (--l->legs_open == 0)
        take_back_contents(l);
    return status;
}

static void release_loop(loop *l)
{
    if (--l->references > 0)
        return;
    for (size_t i = 0; i < l->captures.count; i++) {
        kg_let_go(l->captures.items[i].version);
        kg_storage_release(l->captures.items[i].storage);
    }
    free(l->captures.items);
    free(l);
}

static void release_leg(kg_entry *base)
{
    leg_entry *leg = (leg_entry *)base;
    destroy_state(leg->state, leg->loop->count);
    release_loop(leg->loop);
}

/* ---- The way there ---- */

/* The copy has the same nodes, and shares memory where the state does. */
static kg_status copy_state(kg_tape *tape, const loop *l, kg_array **state, kg_array **copy,
                            kg_error **error)
{
    for (size_t i = 0; i < l->count; i++) {
        kg_storage *shared = state[i]->storage->serial <= l->last_outer ? state[i]->storage : NULL;
        for (size_t j = 0; j < i; j++)
            if (state[j]->storage == state[i]->storage)
                shared = copy[j]->storage;
        KG_TRY(shared ? kg_array_over(shared, state[i]->offset, &state[i]->layout, &copy[i], error)
                      : kg_array_copy_storage(state[i], &copy[i], error));
        kg_set_node(tape, copy[i]->storage, kg_node_of(tape, state[i]->storage));
    }
    return KG_OK;
}

static kg_status sketch_leg(kg_tape *tape, leg_entry *leg, kg_array **state, kg_error **error)
{
    loop *l = leg->loop;
    KG_TRY(copy_state(tape, l, state, leg->state, error));
    KG_TRY(run_leg(tape, leg, state, true, error));
    for (size_t i = 0; i < l->count; i++) {
        if (kg_node_of(tape, state[i]->storage) == KG_SKETCHED_NODE)
            kg_track_anew(tape, state[i]->storage);
        leg->ends[i] = kg_use_of(tape, state[i]);
    }
    return KG_OK;
}

static kg_status record_leg(kg_tape *tape, loop *l, span steps, kg_array **state, kg_error **error)
{
    leg_entry *leg;
    size_t bytes =
        sizeof *leg + l->count * (sizeof(kg_use) + sizeof(kg_array *) + sizeof(uint64_t));
    KG_TRY(kg_entry_create(tape, (kg_entry){.pull = pull_leg, .release = release_leg}, bytes,
                           l->count, (void **)&leg, error));
    l->references++;
    leg->loop = l;
    leg->span = steps;
    leg->given = (uint64_t *)(leg->ends + l->count);
    leg->state = (kg_array **)(leg->given + l->count);
    return kg_entry_finish(tape, &leg->base, sketch_leg(tape, leg, state, error));
}

/* The most steps that can be reversed with so many slots, if each is sketched so many times. */
static double reach(uint64_t slots, int sketches)
{
    double steps = 1;
    for (int i = 0; i <= sketches; i++)
        steps = steps * (double)(slots + (uint64_t)i) / (i + 1);
    return steps;
}

/* The early legs take the steps that the later ones could not hold with one sketch fewer. */
static kg_status sketch_legs(kg_tape *tape, loop *l, span whole, kg_array **state, kg_error **error)
{
    int sketches = 1;
    while (reach(whole.slots, sketches) < (double)(whole.end - whole.first))
        sketches++;
    for (span leg = whole; leg.first < whole.end; leg.slots--) {
        double left = (double)(whole.end - leg.first);
        double length =
            fmax(left - reach(leg.slots - 1, sketches - 1), reach(leg.slots, sketches - 2));
        length = fmin(length, reach(leg.slots, sketches - 1));
        leg.end = length < left ? leg.first + (uint64_t)length : whole.end;
        KG_TRY(record_leg(tape, l, leg, state, error));
        leg.first = leg.end;
    }
    return KG_OK;
}

static kg_status run_loop(loop *l, uint64_t steps, kg_array *const *initial, kg_array **state,
                          kg_error **error)
{
    kg_tape *tape = l->context->tape;
    for (size_t i = 0; i < l->count; i++) {
        KG_TRY(kg_need(initial[i], "initial state", error));
        KG_TRY(kg_before_read(l->context, initial[i], "initial", error));
        KG_TRY(kg_array_copy(initial[i], initial[i]->layout.dtype, &state[i], error));
    }
    /* Inside another loop's sketch, nothing is kept. */
    if (!tape || tape->is_sketching) {
        for (uint64_t step = 0; step < steps; step++)
            KG_TRY(run_step(l, step, state, error));
        return KG_OK;
    }
    span whole = {0, steps, 1};
    while (whole.slots < MOST_SLOTS && reach(whole.slots, 1) < (double)steps)
        whole.slots++;
    return sketch_legs(tape, l, whole, state, error);
}

kg_status kg_context_loop(kg_context *context, kg_loop_step *step, void *data, uint64_t steps,
                          kg_array *const *initial, size_t count, kg_array **final,
                          kg_error **error)
{
    KG_TRY(kg_need(context, "context", error));
    KG_TRY(kg_need(step ? context : NULL, "step", error));
    KG_TRY(kg_need(initial, "initial state", error));
    KG_TRY(kg_need(final, "list for the final state", error));
    if (final == initial)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "the initial and the final state are one list; give each its own");
    for (size_t i = 0; i < count; i++)
        final[i] = NULL;
    loop *l = malloc(sizeof *l);
    if (!l)
        return kg_fail_memory(error);
    *l = (loop){1, context, step, data, count, .last_outer = context->storages_made};
    kg_status status = run_loop(l, steps, initial, final, error);
    if (status != KG_OK)
        destroy_state(final, count);
    release_loop(l);
    return status;
}
