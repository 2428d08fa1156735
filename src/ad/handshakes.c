/* Finds where threads wait for one another through memory. No derivative runs such a handshake
 * backwards, and on cpu the thread that is waited for may never get its turn.
 *
 * A loop waits if its end depends on a poll and on nothing that the loop advances by itself. A poll
 * is a volatile load of memory that the loop leaves alone, or an atomic that does the same thing
 * on every trip, at one address. So a work queue, which adds to its counter, a hash insertion,
 * which moves on, and a retry, which expects a new value each time, do not wait.
 */
#include "ad/prepare.h"
#include "analysis/effects.h"

/* How a value changes from trip to trip. */
typedef enum motion {
    FIXED,
    POLLED,   /* only as another thread changes it */
    CARRIED,  /* moved from an earlier trip */
    ADVANCING /* computed from an earlier trip */
} motion;

typedef struct survey {
    kg_module *module;
    const kg_value *loop;
    const uint8_t *uses;
    uint8_t *motions; /* by id */
    bool *reached;    /* by id */
    bool *reached_buffers;
    kg_values pending;
} survey;

static bool may_poll(const kg_value *inst)
{
    return kg_reads_memory(inst) && inst->buffer->space != KG_PRIVATE &&
           (inst->op != KG_OP_LOAD || inst->flags & KG_VOLATILE);
}

/* ---- Motion ---- */

static motion motion_of(const survey *s, const kg_value *value)
{
    return (motion)s->motions[value->id];
}

static motion faster(motion x, motion y)
{
    return x > y ? x : y;
}

/* Whether doing it a second time changes nothing. */
static bool is_repeatable(const survey *s, const kg_value *atomic)
{
    if (motion_of(s, kg_arg(atomic, 1)) != FIXED)
        return false;
    if (atomic->op == KG_OP_COMPARE_SWAP)
        return true;
    switch (atomic->imm) {
    case KG_COMBINE_ADD:
    case KG_COMBINE_XOR: return kg_arg(atomic, 1) == kg_zero(s->module, atomic->type);
    case KG_COMBINE_EXCHANGE: return true;
    case KG_COMBINE_MUL:
    case KG_COMBINE_INCREMENT:
    case KG_COMBINE_DECREMENT: return false;
    default: return kg_is_const(kg_arg(atomic, 1));
    }
}

static motion read_motion(const survey *s, const kg_value *read)
{
    motion of_address = motion_of(s, kg_arg(read, 0));
    if (of_address >= CARRIED)
        return ADVANCING;
    if (read->op != KG_OP_LOAD)
        return is_repeatable(s, read) ? POLLED : ADVANCING;
    if (s->uses[read->buffer->id] & KG_WRITTEN)
        return CARRIED;
    return may_poll(read) ? POLLED : of_address;
}

static motion instruction_motion(const survey *s, const kg_value *inst)
{
    if (kg_reads_memory(inst))
        return read_motion(s, inst);
    motion fastest = FIXED;
    for (size_t i = 0; i < inst->args.count; i++)
        fastest = faster(fastest, motion_of(s, kg_arg(inst, i)));
    bool keeps_flag = inst->type == KG_BOOL || inst->op == KG_OP_AND || inst->op == KG_OP_OR;
    bool computes = kg_op_is_pure(inst->op) && kg_class(inst) <= KG_CLASS_MATH && !keeps_flag;
    return fastest == CARRIED && computes ? ADVANCING : fastest;
}

static void find_motions(survey *s, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        s->motions[inst->id] = (uint8_t)instruction_motion(s, inst);
        KG_FOR_EACH_REGION (inner, inst) {
            for (size_t i = 0; i < inner->params.count; i++)
                s->motions[inner->params.items[i]->id] = s->motions[inst->id];
            find_motions(s, inner);
            for (size_t i = 0; i < inst->results.count; i++) {
                const kg_value *result = inst->results.items[i];
                motion known = faster(motion_of(s, inner->yields.items[i]), motion_of(s, result));
                s->motions[result->id] = (uint8_t)faster(known, motion_of(s, inst));
            }
        }
    }
}

/* ---- What the loop's end depends on ---- */

static void reach(survey *s, kg_value *value)
{
    if (!s->reached[value->id] && kg_is_inside(value, s->loop)) {
        s->reached[value->id] = true;
        KG_PUSH(s->module->scratch, s->pending, value);
    }
}

static void reach_writes(survey *s, const kg_value *read)
{
    bool is_load = read->op == KG_OP_LOAD;
    if (s->reached_buffers[read->buffer->id])
        return;
    s->reached_buffers[read->buffer->id] = is_load;
    /* What a lock protects may lie beside it, so only writes to an atomic's own cell count. */
    KG_WALK (inst, s->loop->regions[0])
        if (kg_writes_memory(inst) && inst->buffer == read->buffer &&
            (is_load || kg_arg(inst, 0) == kg_arg(read, 0)))
            reach(s, inst);
}

static void reach_causes(survey *s, const kg_value *value)
{
    if (kg_class(value) == KG_CLASS_PROJECTION) {
        reach(s, value->owner);
        KG_FOR_EACH_REGION (inner, value->owner)
            reach(s, inner->yields.items[value->imm]);
        return;
    }
    reach(s, value->parent->owner);
    for (size_t i = 0; i < value->args.count; i++)
        reach(s, kg_arg(value, i));
    if (value->op == KG_OP_LOOP)
        reach(s, value->regions[0]->yields.items[0]);
    if (kg_reads_memory(value))
        reach_writes(s, value);
}

static bool makes_progress(const survey *s, const kg_value *value)
{
    if (value->op == KG_OP_PARAM && value->owner == s->loop)
        return value->imm == 0 ||
               motion_of(s, s->loop->regions[0]->yields.items[value->imm]) == ADVANCING;
    return kg_writes_memory(value) && motion_of(s, value) >= CARRIED;
}

/* The reads that `loop` may be waiting on; none if it makes progress. */
static kg_values find_polls(kg_module *module, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    survey s = {.module = module,
                .loop = loop,
                .uses = kg_buffer_uses(module, body),
                .motions = KG_NEW_ARRAY(module->scratch, uint8_t, module->value_count),
                .reached = KG_NEW_ARRAY(module->scratch, bool, module->value_count),
                .reached_buffers = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count)};
    for (size_t i = 0; i < body->params.count; i++)
        s.motions[body->params.items[i]->id] = CARRIED;
    find_motions(&s, body);

    kg_values polls = {0};
    for (reach(&s, body->yields.items[0]); s.pending.count;) {
        kg_value *value = s.pending.items[--s.pending.count];
        if (makes_progress(&s, value))
            return (kg_values){0};
        if (may_poll(value) && motion_of(&s, value) == POLLED)
            KG_PUSH(module->scratch, polls, value);
        reach_causes(&s, value);
    }
    return polls;
}

/* ---- Locks ---- */

/* Whether `poll` takes a lock that is free at zero, and the same thread gives it back. */
static bool takes_lock(const kg_function *function, const kg_value *poll)
{
    if (poll->op == KG_OP_LOAD || kg_is_int(kg_arg(poll, poll->args.count - 1), 0) ||
        (poll->op == KG_OP_COMPARE_SWAP && !kg_is_int(kg_arg(poll, 1), 0)))
        return false;
    for (const kg_value *inst = poll; (inst = kg_walk_next(inst, function->body));) {
        if (kg_writes_memory(inst) && inst->buffer == poll->buffer &&
            kg_arg(inst, 0) == kg_arg(poll, 0))
            return true;
        /* On cpu the next thread of the block would get here before the lock is given back. */
        if (kg_is_collective(inst))
            return false;
    }
    return false;
}

const kg_value *kg_find_wait(const kg_function *function, bool with_locks)
{
    const uint32_t *uses = kg_count_uses(function);
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_LOOP || !kg_is_int(kg_loop_limit(inst), -1) ||
            !kg_holds(inst, may_poll))
            continue;
        kg_values polls = find_polls(function->module, inst);
        for (size_t i = 0; i < polls.count; i++) {
            /* An atomic whose result is unused, such as a lock's release, only writes. */
            const kg_value *poll = polls.items[i];
            if (uses[poll->id] && (with_locks || !takes_lock(function, poll)))
                return poll;
        }
    }
    return NULL;
}

void kg_refuse_block_handshakes(const kg_function *function)
{
    kg_arena *arena = function->module->arena;
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_FENCE && inst->imm == KG_FENCE_DEVICE)
            kg_raise(arena, KG_UNSUPPORTED, inst->position,
                     "a device-wide fence lets blocks hand data to each other, which cannot be "
                     "differentiated; split the kernel into two launches here, or let the blocks "
                     "meet through atomics alone");
    const kg_value *poll = kg_find_wait(function, true);
    if (!poll)
        return;
    bool is_global = poll->buffer->space == KG_GLOBAL;
    kg_raise(arena, KG_UNSUPPORTED, poll->position,
             "this loop waits for another %s to change '%s', which cannot be differentiated; %s, "
             "or use an atomic such as atomicAdd in place of a lock",
             is_global ? "block" : "thread", poll->buffer->name,
             is_global ? "split the kernel into two launches here" : "use __syncthreads()");
}
