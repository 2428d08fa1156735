/* Runs one block. The earliest crowd that is not waiting runs until it parts, waits, jumps or
 * catches up with another. A barrier opens when every thread that has not returned waits at it. */
#include "check/machine.h"

#include "runtime/faults.h"

#include <inttypes.h>

enum { ORDER_OVERHEAD = 8 }; /* decoding an order costs about as much as so many threads */

/* ---- Sets of threads ---- */

static bool is_empty(const kg_machine *machine, const kg_threads *threads)
{
    for (size_t warp = 0; warp < machine->warp_count; warp++)
        if (threads->lanes[warp])
            return false;
    return true;
}

static size_t first_thread(const kg_threads *threads)
{
    size_t warp = 0;
    while (!threads->lanes[warp])
        warp++;
    return warp * KG_WARP_THREADS + (size_t)__builtin_ctz(threads->lanes[warp]);
}

/* Makes `threads` those that run, and returns their number. */
static uint32_t activate(kg_machine *machine, const kg_threads *threads)
{
    kg_thread_run *end = machine->runs;
    uint32_t count = 0;
    for (uint32_t warp = 0; warp < machine->warp_count; warp++) {
        for (uint64_t lanes = threads->lanes[warp]; lanes;) {
            uint32_t lane = (uint32_t)__builtin_ctzll(lanes), first = warp * KG_WARP_THREADS + lane;
            uint32_t length = (uint32_t)__builtin_ctzll(~(lanes >> lane));
            if (end == machine->runs || end[-1].end != first)
                (end++)->first = first;
            end[-1].end = first + length;
            count += length;
            lanes &= UINT64_MAX << (lane + length);
        }
    }
    machine->runs_end = end;
    return count;
}

/* ---- Crowds ---- */

/* Takes `leavers` out of the crowd, which may leave it empty. */
static void send(kg_machine *machine, kg_crowd *from, const kg_threads *leavers, uint32_t next)
{
    kg_crowd sent = {next, false, *leavers};
    for (size_t warp = 0; warp < machine->warp_count; warp++)
        from->threads.lanes[warp] &= ~sent.threads.lanes[warp];
    if (is_empty(machine, &from->threads))
        *from = sent;
    else if (!is_empty(machine, &sent.threads))
        machine->crowds[machine->crowd_count++] = sent;
}

/* Joins the crowds that are where the earliest one that can run is. NULL if all are waiting. */
static kg_crowd *choose_crowd(kg_machine *machine)
{
    kg_crowd *crowds = machine->crowds, *earliest = NULL;
    for (size_t i = 0; i < machine->crowd_count; i++)
        if (!crowds[i].is_waiting && (!earliest || crowds[i].next < earliest->next))
            earliest = &crowds[i];
    if (!earliest || machine->crowd_count == 1)
        return earliest;
    kg_crowd chosen = *earliest;
    *earliest = crowds[0];
    crowds[0] = chosen;
    for (size_t i = machine->crowd_count; --i > 0;) {
        if (crowds[i].next != chosen.next)
            continue;
        for (size_t warp = 0; warp < machine->warp_count; warp++)
            crowds[0].threads.lanes[warp] |= crowds[i].threads.lanes[warp];
        crowds[i] = crowds[--machine->crowd_count];
    }
    return crowds;
}

/* The first order behind `crowd` at which there is another. */
static uint32_t next_company(const kg_machine *machine, const kg_crowd *crowd)
{
    uint32_t nearest = UINT32_MAX;
    for (size_t i = 0; i < machine->crowd_count; i++)
        if (machine->crowds[i].next > crowd->next && machine->crowds[i].next < nearest)
            nearest = machine->crowds[i].next;
    return nearest;
}

static const kg_value *instruction_of(const kg_machine *machine, const kg_crowd *crowd)
{
    return machine->orders.items[crowd->next].inst;
}

/* Lanes that were waiting for those that return need do so no longer. */
static void finish(kg_machine *machine, kg_crowd *crowd)
{
    for (size_t warp = 0; warp < machine->warp_count; warp++)
        machine->live.lanes[warp] &= ~crowd->threads.lanes[warp];
    *crowd = machine->crowds[--machine->crowd_count];
    for (size_t i = 0; i < machine->crowd_count; i++)
        machine->crowds[i].is_waiting = false;
}

/* ---- Control ---- */

static void branch(kg_machine *machine, const kg_order *order, kg_crowd *crowd)
{
    bool is_loop = order->action == KG_TEST_TRIP;
    const char *use = is_loop ? "decides how long this loop runs" : "decides this branch";
    kg_require_defined(machine, order->operands[0], order->inst, use);
    const uint64_t *holds = order->operands[0]->bits;
    kg_threads leavers = {0};
    KG_EACH_THREAD (t, machine)
        if (!holds[t])
            leavers.lanes[t / KG_WARP_THREADS] |= 1U << t % KG_WARP_THREADS;
    if (is_loop) {
        kg_require_defined(machine, order->operands[2], order->inst, use);
        const uint64_t *trips = order->operands[1]->bits, *limit = order->operands[2]->bits;
        KG_EACH_THREAD (t, machine)
            if (trips[t] >= limit[t])
                leavers.lanes[t / KG_WARP_THREADS] |= 1U << t % KG_WARP_THREADS;
    }
    crowd->next++;
    send(machine, crowd, &leavers, order->target);
}

static void next_trip(const kg_machine *machine, const kg_order *order, uint64_t block_work)
{
    uint64_t *trips = order->result->bits;
    KG_EACH_THREAD (t, machine)
        trips[t]++;
    size_t thread = machine->runs[0].first;
    if (block_work > machine->job.most_block_work)
        kg_machine_fault(machine, order->inst, thread, machine->block,
                         kg_format(machine->arena,
                                   "is still in this loop after %" PRIu64 " trips; if it does "
                                   "end, check a smaller launch or add --all-blocks",
                                   trips[thread]));
}

/* ---- Waiting ---- */

static void open_barrier(kg_machine *machine, const kg_order *order)
{
    if (order->inst->op == KG_OP_BLOCK_REDUCE) {
        kg_reduce_threads(machine, order, &machine->live, 0, machine->thread_count);
        return;
    }
    machine->barrier_time = ++machine->time;
    if (order->inst->op != KG_OP_BARRIER_COUNT)
        return;
    kg_require_defined(machine, order->operands[0], order->inst, "is counted here");
    uint64_t count = 0;
    KG_EACH_THREAD (t, machine)
        count += order->operands[0]->bits[t];
    KG_EACH_THREAD (t, machine)
        order->result->bits[t] = count;
}

/* Returns whether the whole crowd goes on. */
static bool wait_at_barrier(kg_machine *machine, const kg_order *order, kg_crowd *crowd)
{
    crowd->is_waiting = machine->crowd_count > 1;
    machine->awaited = crowd->is_waiting ? order->inst : NULL;
    if (!crowd->is_waiting)
        open_barrier(machine, order);
    return !crowd->is_waiting;
}

static bool wait_in_warps(kg_machine *machine, const kg_order *order, kg_crowd *crowd)
{
    kg_threads ready = kg_find_ready(machine, order, &crowd->threads);
    bool are_all_ready = memcmp(&ready, &crowd->threads, sizeof ready) == 0;
    if (!are_all_ready)
        activate(machine, &ready);
    kg_meet_in_warps(machine, order, &ready);
    if (!are_all_ready) {
        crowd->is_waiting = true;
        send(machine, crowd, &ready, crowd->next + 1);
    }
    return are_all_ready;
}

static _Noreturn void refuse_divergence(const kg_machine *machine)
{
    const kg_crowd *first = &machine->crowds[0], *second = &machine->crowds[1];
    if (first->next > second->next) {
        second = first;
        first = &machine->crowds[1];
    }
    const char *other = kg_thread_name(machine, first_thread(&second->threads));
    kg_remark_note(machine->job.remarks, instruction_of(machine, second)->position, "%s waits here",
                   other);
    kg_machine_fault(machine, instruction_of(machine, first), first_thread(&first->threads),
                     machine->block,
                     kg_format(machine->arena,
                               "waits at this barrier while %s waits at another; make every "
                               "thread that has not returned reach the same barriers",
                               other));
}

static void settle_standstill(kg_machine *machine)
{
    bool warps_wait = false;
    for (size_t i = 0; i < machine->crowd_count; i++)
        warps_wait |= kg_class(instruction_of(machine, &machine->crowds[i])) == KG_CLASS_WARP;
    if (!warps_wait)
        refuse_divergence(machine);
    kg_threads released = {0};
    kg_settle_warps(machine, &released);
    for (size_t i = machine->crowd_count; i-- > 0;) {
        kg_crowd *crowd = &machine->crowds[i];
        kg_threads leavers = {0};
        for (size_t warp = 0; warp < machine->warp_count; warp++)
            leavers.lanes[warp] = crowd->threads.lanes[warp] & released.lanes[warp];
        send(machine, crowd, &leavers, crowd->next + 1);
    }
}

/* ---- Running ---- */

static _Noreturn void report_fault(const kg_machine *machine, const kg_order *order)
{
    size_t t = machine->runs[0].first;
    int64_t values[2] = {(int64_t)order->operands[3]->bits[t],
                         (int64_t)order->operands[4]->bits[t]};
    char text[KG_LONGEST_FAULT];
    kg_fill_in_fault(text, order->inst->text, values);
    kg_machine_fault(machine, order->inst, t, machine->block, text);
}

static void note_leaver(kg_machine *machine, const kg_value *access)
{
    if (!machine->awaited || machine->leaver.barrier || access->buffer->space == KG_PRIVATE ||
        !machine->banks[access->buffer->id].last_access)
        return;
    machine->leaver.barrier = machine->awaited;
    machine->leaver.access = access;
    machine->leaver.thread = machine->runs[0].first;
    machine->leaver.block = machine->block;
}

/* Returns whether the whole crowd goes on. */
static bool perform(kg_machine *machine, const kg_order *order, kg_crowd *crowd)
{
    switch (kg_class(order->inst)) {
    case KG_CLASS_BLOCK: return wait_at_barrier(machine, order, crowd);
    case KG_CLASS_WARP: return wait_in_warps(machine, order, crowd);
    case KG_CLASS_MEMORY:
        note_leaver(machine, order->inst);
        if (order->inst->op != KG_OP_LOAD)
            kg_watch_stragglers(machine, order, &crowd->threads);
        kg_access_memory(machine, order);
        break;
    case KG_CLASS_EFFECT:
        if (order->inst->op == KG_OP_FAULT)
            report_fault(machine, order);
        break;
    default: kg_compute(machine, order); break;
    }
    return true;
}

static void run_crowd(kg_machine *machine, kg_crowd *crowd, uint64_t work_before)
{
    uint32_t cost = activate(machine, &crowd->threads) + ORDER_OVERHEAD;
    for (uint32_t company = next_company(machine, crowd); crowd->next != company; crowd->next++) {
        const kg_order *order = &machine->orders.items[crowd->next];
        machine->work += cost;
        switch (order->action) {
        case KG_PERFORM:
            if (!perform(machine, order, crowd))
                return;
            break;
        case KG_MOVE: kg_move(machine, order); break;
        case KG_BRANCH:
        case KG_TEST_TRIP: branch(machine, order, crowd); return;
        case KG_NEXT_TRIP: next_trip(machine, order, machine->work - work_before); /* fallthrough */
        case KG_JUMP: crowd->next = order->target; return;
        case KG_FINISH: finish(machine, crowd); return;
        }
    }
}

static void start_block(kg_machine *machine, uint64_t rank)
{
    machine->block = rank;
    machine->block_time = machine->barrier_time = ++machine->time;
    if (machine->job.watches)
        KG_PUSH(machine->arena, machine->block_starts, (kg_block_start){machine->time, rank});
    for (int axis = 0; axis < 3; rank /= machine->job.grid[axis++]) {
        uint64_t index = rank % machine->job.grid[axis];
        for (size_t t = 0; machine->block_index[axis] && t < machine->thread_count; t++)
            machine->block_index[axis]->bits[t] = index;
    }
    for (uint32_t warp = 0; warp < machine->warp_count; warp++) {
        uint32_t rest = machine->thread_count - warp * KG_WARP_THREADS;
        machine->live.lanes[warp] = rest < KG_WARP_THREADS ? (1U << rest) - 1 : UINT32_MAX;
    }
    machine->crowds[0] = (kg_crowd){.threads = machine->live};
    machine->crowd_count = 1;
    machine->straggler.store = NULL;
    kg_clear_banks(machine);
    kg_clear_taints(machine);
}

void kg_run_block(kg_machine *machine, uint64_t rank)
{
    start_block(machine, rank);
    for (uint64_t work_before = machine->work; machine->crowd_count > 0;) {
        kg_crowd *crowd = choose_crowd(machine);
        if (crowd)
            run_crowd(machine, crowd, work_before);
        else
            settle_standstill(machine);
    }
}
