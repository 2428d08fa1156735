/* Finding races by what orders two accesses, so that the order in which the machine happens to run
 * the threads does not matter.
 *
 * Nothing orders two blocks. Within a block a barrier orders everything, and a warp barrier the
 * accesses of its lanes. A shuffle or a vote promises less, but a read before it has surely
 * happened. For each kind of access a cell keeps one visit: the time, and the lowest and highest
 * thread among the accesses that are not yet ordered. That tells exactly whether they are all one
 * thread's, or one warp's.
 *
 * Two accesses may be unordered if both read, both are atomic, or both store the same bits.
 */
#include "check/machine.h"

#include "analysis/effects.h"
#include "lower/checks.h"

enum { ORDER_BITS = 22 };

/* A visitor is a thread, above the index of its order. */
typedef struct kg_visit {
    uint64_t time; /* 0 if there has been none */
    uint32_t lowest, highest;
} kg_visit;

/* An access that is about to happen. */
typedef struct arrival {
    kg_machine *machine;
    const kg_order *order;
    kg_bank *bank;
    uint32_t visitor;
} arrival;

static inline size_t thread_of(uint32_t visitor)
{
    return visitor >> ORDER_BITS;
}

static const kg_order *order_of(const kg_machine *machine, uint32_t visitor)
{
    return &machine->orders.items[visitor & ((1U << ORDER_BITS) - 1)];
}

static inline arrival arrive(kg_machine *machine, const kg_order *order, kg_bank *bank, size_t t)
{
    return (arrival){machine, order, bank,
                     (uint32_t)t << ORDER_BITS | (uint32_t)(order - machine->orders.items)};
}

void kg_open_visits(kg_machine *machine, kg_bank *bank, unsigned uses)
{
    static const unsigned needs[KG_ACCESS_COUNT] = {KG_LOADED, KG_STORED, KG_UPDATED};
    for (kg_access kind = 0; kind < KG_ACCESS_COUNT; kind++)
        if (uses & needs[kind])
            bank->visits[kind] =
                kg_allocate_table(machine->arena, bank->cell_count, sizeof(kg_visit));
}

static inline bool is_ordered(const arrival *a, const kg_visit *visit, kg_access kind)
{
    const kg_machine *machine = a->machine;
    if (visit->time < machine->barrier_time)
        return visit->time >= machine->block_time || visit->time == 0 ||
               a->bank->buffer->space == KG_SHARED || machine->blocks_may_meet;
    size_t t = thread_of(a->visitor);
    size_t lowest = thread_of(visit->lowest), highest = thread_of(visit->highest);
    if (lowest == t && highest == t)
        return true;
    const uint64_t *meetings = kind == KG_READ ? machine->met : machine->synced;
    return ((lowest ^ t) | (highest ^ t)) < KG_WARP_THREADS && meetings[t] > visit->time &&
           meetings[lowest] > visit->time && meetings[highest] > visit->time;
}

/* A visit by an earlier block stays, since it races with whatever this one would. */
static inline void record(const arrival *a, kg_visit *visit, kg_access kind)
{
    if (is_ordered(a, visit, kind)) {
        *visit = (kg_visit){a->machine->time, a->visitor, a->visitor};
    } else if (visit->time >= a->machine->block_time) {
        visit->time = a->machine->time;
        visit->lowest = a->visitor < visit->lowest ? a->visitor : visit->lowest;
        visit->highest = a->visitor > visit->highest ? a->visitor : visit->highest;
    }
}

/* ---- Reporting ---- */

static uint64_t block_at(const kg_machine *machine, uint64_t time)
{
    size_t i = machine->block_starts.count - 1;
    while (machine->block_starts.items[i].time > time)
        i--;
    return machine->block_starts.items[i].rank;
}

/* One store, or the two halves of one `+=`: no barrier can go between them. */
static bool is_one_update(const kg_value *x, const kg_value *y)
{
    return kg_arg(x, 0) == kg_arg(y, 0) && x->position.line == y->position.line &&
           x->position.column == y->position.column;
}

static const char *remedy(const arrival *a, uint64_t block, const kg_value *other)
{
    const kg_value *own = a->order->inst;
    if (is_one_update(own, other))
        return "give each thread its own element, or use an atomic";
    if (block != a->machine->block)
        return "nothing orders two blocks, so use a second buffer, atomics or a second launch";
    return kg_format(a->machine->arena, "put a barrier, such as %s, between the two",
                     a->machine->language->barrier);
}

static _Noreturn void refuse_race(const arrival *a, const kg_visit *visit)
{
    const kg_machine *machine = a->machine;
    const kg_value *own = a->order->inst;
    size_t t = thread_of(a->visitor);
    uint64_t block = block_at(machine, visit->time);
    bool is_highest_farther = (thread_of(visit->highest) ^ t) > (thread_of(visit->lowest) ^ t);
    uint32_t visitor = is_highest_farther ? visit->highest : visit->lowest;
    const kg_value *other = order_of(machine, visitor)->inst;
    const char *name = block == machine->block
                           ? kg_thread_name(machine, thread_of(visitor))
                           : kg_thread_title(machine, thread_of(visitor), block);
    const char *place = kg_place_name(machine->arena, own->buffer, machine->places[t],
                                      kg_type_size(kg_access_type(own)));
    kg_remark_note(machine->job.remarks, other->position, "%s %s it here", name,
                   kg_access_verb(other));
    kg_machine_fault(machine, own, t, machine->block,
                     kg_format(machine->arena, "%s %s in a race with %s, which %s it; %s",
                               kg_access_verb(own), place, name, kg_access_verb(other),
                               remedy(a, block, other)));
}

/* ---- Accesses ---- */

/* The cell's visit of that kind, if it is not ordered before the arrival. */
static inline const kg_visit *find_rival(const arrival *a, size_t cell, kg_access kind)
{
    const kg_visit *visits = a->bank->visits[kind];
    return visits && !is_ordered(a, &visits[cell], kind) ? &visits[cell] : NULL;
}

/* Threads that all store one value may each read it back. */
static bool is_among(const arrival *a, const kg_visit *writers)
{
    size_t t = thread_of(a->visitor);
    return writers->time >= a->machine->block_time && thread_of(writers->lowest) <= t &&
           t <= thread_of(writers->highest);
}

static bool forgives_guess(const kg_value *inst)
{
    return inst->op == KG_OP_COMPARE_SWAP ||
           (inst->op == KG_OP_ATOMIC && inst->imm >= KG_COMBINE_SMIN &&
            inst->imm <= KG_COMBINE_FMAX);
}

/* Whether such an atomic on the same buffer follows the read before any barrier, or a swap has the
 * read in its loop. */
static bool is_guess(const kg_order *read)
{
    const kg_buffer *buffer = read->inst->buffer;
    for (const kg_order *next = read; next->action != KG_FINISH; next++) {
        if (next->action != KG_PERFORM)
            continue;
        if (kg_is_block_barrier(next->inst))
            break;
        if (next->inst->buffer == buffer && forgives_guess(next->inst))
            return true;
    }
    const kg_value *loop = kg_enclosing_loop(read->inst->parent);
    if (loop)
        KG_WALK (inst, loop->regions[0])
            if (inst->op == KG_OP_COMPARE_SWAP && inst->buffer == buffer)
                return true;
    return false;
}

/* A stale value does no harm as the first guess of a compare-and-swap, or in a test that only
 * spares an atomic minimum or maximum. A volatile read stands for an atomic. */
static bool may_peek(const kg_machine *machine, uint32_t reader, uint32_t updater)
{
    const kg_order *read = order_of(machine, reader);
    return read->inst->flags & KG_VOLATILE ||
           (forgives_guess(order_of(machine, updater)->inst) && is_guess(read));
}

static inline void watch_read(const arrival *a, size_t cell)
{
    const kg_visit *rival = find_rival(a, cell, KG_WRITE);
    if (rival && !is_among(a, rival))
        refuse_race(a, rival);
    rival = find_rival(a, cell, KG_UPDATE);
    if (rival && !may_peek(a->machine, a->visitor, rival->lowest))
        refuse_race(a, rival);
    record(a, &a->bank->visits[KG_READ][cell], KG_READ);
}

static inline void watch_store(const arrival *a, size_t cell, bool changes_nothing)
{
    const kg_visit *writers = find_rival(a, cell, KG_WRITE), *rival;
    if (writers && !changes_nothing)
        refuse_race(a, writers);
    if ((rival = find_rival(a, cell, KG_UPDATE)) ||
        (!writers && (rival = find_rival(a, cell, KG_READ))))
        refuse_race(a, rival);
    record(a, &a->bank->visits[KG_WRITE][cell], KG_WRITE);
}

static void watch_update(const arrival *a, size_t cell)
{
    const kg_visit *rival = find_rival(a, cell, KG_WRITE);
    if (rival)
        refuse_race(a, rival);
    rival = find_rival(a, cell, KG_READ);
    if (rival && !may_peek(a->machine, rival->lowest, a->visitor))
        refuse_race(a, rival);
    record(a, &a->bank->visits[KG_UPDATE][cell], KG_UPDATE);
}

static size_t cells_of(const kg_order *order, const kg_bank *bank)
{
    return kg_type_size(kg_access_type(order->inst)) >> bank->cell_shift;
}

/* Shared memory that nothing has written since the last barrier holds no rival. Of the neighbouring
 * threads that read one cell of it, only the first and the last can change its visit. */
static void record_reads(kg_machine *machine, const kg_order *order, kg_bank *bank, size_t part)
{
    const uint64_t *places = machine->places;
    kg_visit *visits = bank->visits[KG_READ] + part;
    const unsigned shift = bank->cell_shift;
    for (const kg_thread_run *run = machine->runs; run < machine->runs_end; run++) {
        for (size_t t = run->first, first = t, last = run->end - 1; t <= last; t++) {
            if (t > first && t < last && places[t - 1] == places[t] && places[t] == places[t + 1])
                continue;
            arrival a = arrive(machine, order, bank, t);
            record(&a, &visits[places[t] >> shift], KG_READ);
        }
    }
}

void kg_watch_reads(kg_machine *machine, const kg_order *order, kg_bank *bank)
{
    bool is_settled = bank->buffer->space == KG_SHARED && bank->write_time < machine->barrier_time;
    for (size_t i = 0, count = cells_of(order, bank); i < count; i++) {
        if (is_settled) {
            record_reads(machine, order, bank, i);
            continue;
        }
        KG_EACH_THREAD (t, machine) {
            arrival a = arrive(machine, order, bank, t);
            watch_read(&a, (machine->places[t] >> bank->cell_shift) + i);
        }
    }
}

void kg_watch_write(kg_machine *machine, const kg_order *order, kg_bank *bank, size_t thread,
                    size_t cell, bool changes_nothing)
{
    arrival a = arrive(machine, order, bank, thread);
    bank->write_time = machine->time;
    if (order->inst->op == KG_OP_STORE)
        watch_store(&a, cell, changes_nothing);
    else
        watch_update(&a, cell);
}
