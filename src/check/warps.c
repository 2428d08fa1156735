/* Shuffles, votes and warp barriers, held to CUDA's rules for masks: a lane is in its own mask, and
 * each lane that the mask names comes with the same mask, unless it has returned. */
#include "check/machine.h"

static uint32_t mask_of(const kg_order *order, size_t thread)
{
    if (order->inst->op == KG_OP_WARP_REDUCE)
        return UINT32_MAX;
    return (uint32_t)order->operands[order->operand_count - 1]->bits[thread];
}

static uint32_t lane_bit(size_t thread)
{
    return 1U << thread % KG_WARP_THREADS;
}

static size_t lowest_lane(size_t thread, uint32_t lanes)
{
    return thread - thread % KG_WARP_THREADS + (size_t)__builtin_ctz(lanes);
}

/* __activemask(), and what stands for a warp running in step, take the lanes that are here. */
static bool waits_for_none(const kg_machine *machine, const kg_value *inst)
{
    if (!machine->language->has_masks || inst->op == KG_OP_WARP_REDUCE)
        return true;
    if (inst->op == KG_OP_BALLOT)
        return kg_is_int(kg_arg(inst, 0), 1) && kg_is_int(kg_arg(inst, 1), -1);
    return inst->op == KG_OP_WARP_BARRIER && inst->imm != 0;
}

static _Noreturn void refuse_mask(const kg_machine *machine, const kg_order *order, size_t thread,
                                  const char *problem)
{
    kg_machine_fault(machine, order->inst, thread, machine->block,
                     kg_format(machine->arena,
                               "gives the mask 0x%08x, which %s; name exactly the lanes that come "
                               "here, as __ballot_sync finds them before the branch",
                               mask_of(order, thread), problem));
}

kg_threads kg_find_ready(const kg_machine *machine, const kg_order *order, const kg_threads *here)
{
    kg_threads ready = *here;
    if (waits_for_none(machine, order->inst))
        return ready;
    kg_require_defined(machine, order->operands[order->operand_count - 1], order->inst,
                       "is this mask");
    KG_EACH_THREAD (t, machine) {
        size_t warp = t / KG_WARP_THREADS;
        uint32_t mask = mask_of(order, t);
        if (!(mask & lane_bit(t)))
            refuse_mask(machine, order, t, "leaves out its own lane");
        if (mask & machine->live.lanes[warp] & ~here->lanes[warp])
            ready.lanes[warp] &= ~lane_bit(t);
    }
    return ready;
}

/* Lanes that have returned count as having come. */
static void note_meeting(kg_machine *machine, const kg_value *inst, size_t warp, uint32_t lanes)
{
    const uint64_t time = machine->time;
    const bool orders_writes = inst->op == KG_OP_WARP_BARRIER;
    for (; lanes; lanes &= lanes - 1) {
        size_t thread = lowest_lane(warp * KG_WARP_THREADS, lanes);
        machine->met[thread] = time;
        if (orders_writes)
            machine->synced[thread] = time;
    }
}

/* The lane that `lane` reads, as kg_build_shuffle_source has it. */
static uint32_t source_lane(kg_op op, uint32_t lane, uint32_t operand, uint32_t width)
{
    int within = (int)width - 1, first = (int)lane & ~within;
    int distance = (int)(operand % KG_WARP_THREADS);
    if (op == KG_OP_SHUFFLE_INDEX)
        return (uint32_t)(first | (distance & within));
    int source = op == KG_OP_SHUFFLE_UP     ? (int)lane - distance
                 : op == KG_OP_SHUFFLE_DOWN ? (int)lane + distance
                                            : (int)lane ^ distance;
    bool is_valid = op == KG_OP_SHUFFLE_UP ? source >= first : source <= (first | within);
    return is_valid ? (uint32_t)source : lane;
}

static void shuffle(kg_machine *machine, const kg_order *order, size_t t, uint32_t party)
{
    uint32_t width = (uint32_t)order->operands[2]->bits[t];
    if (width == 0 || width > KG_WARP_THREADS || width & (width - 1))
        kg_machine_fault(machine, order->inst, t, machine->block,
                         kg_format(machine->arena,
                                   "shuffles with the width %d; give a power of two up to 32",
                                   (int)width));
    uint32_t lane = source_lane(order->inst->op, t % KG_WARP_THREADS,
                                (uint32_t)order->operands[1]->bits[t], width);
    size_t source = t - t % KG_WARP_THREADS + lane;
    bool takes_part = party >> lane & 1;
    const kg_register *value = order->operands[0];
    kg_register *result = order->result;
    result->bits[t] = takes_part ? value->bits[source] : 0;
    if (result->slopes)
        result->slopes[t] = takes_part ? value->slopes[source] : (kg_slope){0};

    kg_taint taint = takes_part ? kg_taint_of(value, source) : 0;
    bool is_live = machine->live.lanes[t / KG_WARP_THREADS] >> lane & 1;
    if (is_live ? !(mask_of(order, t) >> lane & 1)
                : machine->language->has_masks && source < machine->thread_count)
        taint = kg_add_cause(machine, (kg_cause){KG_ABSENT_LANE, order->inst, (uint32_t)t,
                                                 .numbers = {lane, mask_of(order, t), is_live}});
    if (kg_taint_of(order->operands[1], t))
        taint = kg_taint_of(order->operands[1], t);
    if (taint || result->is_tainted)
        kg_set_taint(machine, result, t, taint);
}

static void vote(kg_machine *machine, const kg_order *order, size_t warp, uint32_t party)
{
    uint32_t votes = 0;
    kg_taint taint = 0;
    for (uint32_t lanes = party; lanes; lanes &= lanes - 1) {
        size_t t = lowest_lane(warp * KG_WARP_THREADS, lanes);
        votes |= order->operands[0]->bits[t] ? lane_bit(t) : 0;
        taint = taint ? taint : kg_taint_of(order->operands[0], t);
    }
    for (uint32_t lanes = party; lanes; lanes &= lanes - 1) {
        size_t t = lowest_lane(warp * KG_WARP_THREADS, lanes);
        order->result->bits[t] = votes;
        kg_set_taint(machine, order->result, t, taint);
    }
}

/* The lanes that meet with `leader`. */
static void meet(kg_machine *machine, const kg_order *order, size_t leader, uint32_t party)
{
    const uint32_t mask = mask_of(order, leader);
    const bool is_shuffle = kg_op_is_shuffle(order->inst->op);
    for (uint32_t lanes = party; lanes; lanes &= lanes - 1) {
        size_t t = lowest_lane(leader, lanes);
        if (mask_of(order, t) != mask)
            refuse_mask(machine, order, leader,
                        kg_format(machine->arena, "names %s, whose mask is 0x%08x",
                                  kg_thread_name(machine, t), mask_of(order, t)));
        if (is_shuffle)
            shuffle(machine, order, t, party);
    }
    size_t warp = leader / KG_WARP_THREADS;
    if (order->inst->op == KG_OP_BALLOT)
        vote(machine, order, warp, party);
    note_meeting(machine, order->inst, warp, waits_for_none(machine, order->inst) ? party : mask);
}

void kg_meet_in_warps(kg_machine *machine, const kg_order *order, const kg_threads *here)
{
    machine->time++;
    for (size_t warp = 0; warp < machine->warp_count; warp++) {
        for (uint32_t rest = here->lanes[warp]; rest;) {
            size_t leader = lowest_lane(warp * KG_WARP_THREADS, rest);
            uint32_t party = mask_of(order, leader) & here->lanes[warp];
            meet(machine, order, leader, party);
            rest &= ~party;
        }
        if (order->inst->op == KG_OP_WARP_REDUCE)
            kg_reduce_threads(machine, order, here, warp * KG_WARP_THREADS,
                              (warp + 1) * KG_WARP_THREADS);
    }
}

/* Whether `later` follows a branch that holds `inst`. Leaving a loop may be a way to return. */
static bool follows_branch(const kg_value *inst, const kg_value *later)
{
    const kg_value *outermost = NULL;
    for (const kg_value *owner = inst->parent->owner; owner && !kg_is_inside(later, owner);
         owner = owner->parent->owner)
        outermost = owner;
    return outermost && outermost->op == KG_OP_IF;
}

static void find_straggler(kg_machine *machine, const kg_crowd *waiting, const kg_order *store,
                           const kg_threads *here)
{
    const kg_order *collective = &machine->orders.items[waiting->next];
    kg_op op = collective->inst->op;
    if (!(kg_op_is_shuffle(op) || op == KG_OP_BALLOT) ||
        !follows_branch(collective->inst, store->inst))
        return;
    for (size_t warp = 0; warp < machine->warp_count; warp++) {
        if (!waiting->threads.lanes[warp])
            continue;
        size_t waiter = lowest_lane(warp * KG_WARP_THREADS, waiting->threads.lanes[warp]);
        uint32_t named = mask_of(collective, waiter) & here->lanes[warp];
        if (named) {
            machine->straggler =
                (kg_straggler){collective, store, waiter, lowest_lane(waiter, named)};
            return;
        }
    }
}

/* A store before a `return` may also come later in the IR, but the waiting lanes never get to it.
 */
void kg_watch_stragglers(kg_machine *machine, const kg_order *store, const kg_threads *here)
{
    const kg_straggler *known = &machine->straggler;
    if (known->store == store &&
        here->lanes[known->waiter / KG_WARP_THREADS] & lane_bit(known->waiter)) {
        const char *other = kg_thread_name(machine, known->thread);
        kg_remark_note(machine->job.remarks, store->inst->position, "%s goes on here", other);
        refuse_mask(machine, known->collective, known->waiter,
                    kg_format(machine->arena, "names %s, but that skips this line", other));
    }
    for (size_t i = 0; i < machine->crowd_count; i++)
        if (machine->crowds[i].is_waiting)
            find_straggler(machine, &machine->crowds[i], store, here);
}

static const kg_order *order_of(const kg_machine *machine, size_t thread)
{
    const kg_crowd *crowd = machine->crowds;
    while (!(crowd->threads.lanes[thread / KG_WARP_THREADS] & lane_bit(thread)))
        crowd++;
    return &machine->orders.items[crowd->next];
}

/* A live thread that the mask of `leader` names and that cannot meet it, or else `leader`. */
static size_t find_absentee(const kg_machine *machine, size_t leader)
{
    const kg_order *own = order_of(machine, leader);
    uint32_t mask = mask_of(own, leader);
    for (uint32_t lanes = mask & machine->live.lanes[leader / KG_WARP_THREADS]; lanes;
         lanes &= lanes - 1) {
        size_t t = lowest_lane(leader, lanes);
        const kg_order *other = order_of(machine, t);
        bool pairs = own->inst->op == KG_OP_WARP_BARRIER && other->inst->op == KG_OP_WARP_BARRIER;
        if ((other != own && !pairs) || mask_of(other, t) != mask)
            return t;
    }
    return leader;
}

void kg_settle_warps(kg_machine *machine, kg_threads *released)
{
    size_t stuck = SIZE_MAX;
    for (size_t t = 0; t < machine->thread_count; t++) {
        size_t warp = t / KG_WARP_THREADS;
        if (!(machine->live.lanes[warp] & lane_bit(t)))
            continue;
        const kg_order *order = order_of(machine, t);
        if (kg_class(order->inst) != KG_CLASS_WARP)
            continue;
        if (find_absentee(machine, t) == t) {
            machine->time++;
            note_meeting(machine, order->inst, warp, mask_of(order, t));
            released->lanes[warp] = mask_of(order, t);
            return;
        }
        stuck = t < stuck ? t : stuck;
    }
    size_t absentee = find_absentee(machine, stuck);
    const char *other = kg_thread_name(machine, absentee);
    kg_remark_note(machine->job.remarks, order_of(machine, absentee)->inst->position,
                   "%s waits here", other);
    refuse_mask(machine, order_of(machine, stuck), stuck,
                kg_format(machine->arena, "names %s, but that waits elsewhere", other));
}
