/* Runs of a whole launch on the machine.
 *
 * Compiled code is tens of times faster than the machine. So once a launch has taken much more work
 * than its memory accounts for, the rest of its blocks are sampled: two neighbours in each period,
 * and the last one.
 */
#include "check/examination.h"

#include "base/limits.h"

enum { LEAST_WORK = 1 << 25, WORK_PER_BYTE = 8, SAMPLED_NEIGHBOURS = 2 };
enum { SAMPLING_PERIOD = 127 }; /* a prime, so as not to keep to a grid's columns */
enum { BLOCK_SECONDS = 30, WORK_PER_SECOND = 1 << 28 }; /* counted, so that the outcome repeats */
enum { SOME_ADDRESS = 256 };

static uint64_t work_allowed(const kg_examination *e)
{
    if (e->launch->options.checks_all_blocks || e->module->backward)
        return UINT64_MAX;
    uint64_t work = LEAST_WORK;
    for (size_t i = 0; i < e->subjects.count; i++)
        work += WORK_PER_BYTE * e->subjects.items[i].size;
    return work;
}

static void run_blocks(kg_examination *e, kg_machine *machine)
{
    uint64_t allowed = e->examined_blocks ? UINT64_MAX : work_allowed(e);
    e->examined_blocks = 0;
    for (uint64_t rank = 0; rank < e->block_count; rank++) {
        if (machine->work > allowed && rank < e->first_sampled)
            e->first_sampled = rank;
        if (rank < e->first_sampled || rank == e->block_count - 1 ||
            rank % SAMPLING_PERIOD >= SAMPLING_PERIOD - SAMPLED_NEIGHBOURS) {
            kg_run_block(machine, rank);
            e->examined_blocks++;
        }
    }
}

/* Of a buffer that the launch does not pass: a variable, or a side buffer of ad/prepare.h. */
static kg_contents own_contents(const kg_contents *all, const kg_buffer *buffer)
{
    if (!buffer->origin)
        return (kg_contents){buffer->initial, NULL, buffer->size, buffer->size ? SOME_ADDRESS : 0};
    uint64_t count = all[buffer->origin->id].size / kg_dtype_size(buffer->origin->dtype);
    return (kg_contents){.size = count * kg_dtype_size(buffer->dtype), .address = SOME_ADDRESS};
}

static kg_contents *list_contents(const kg_examination *e, kg_arena *arena)
{
    kg_contents *all = KG_NEW_ARRAY(arena, kg_contents, e->module->buffers.count);
    for (size_t i = 0; i < e->module->buffers.count; i++) {
        const kg_buffer *buffer = e->module->buffers.items[i];
        const kg_subject *subject = kg_subject_of(e, buffer);
        all[i] = subject ? (kg_contents){subject->initial, subject->tangent, subject->size,
                                         (uintptr_t)e->launch->addresses[i]}
                         : own_contents(all, buffer);
    }
    return all;
}

static const double *list_scalar_slopes(const kg_examination *e, kg_arena *arena)
{
    double *slopes = KG_NEW_ARRAY(arena, double, e->module->scalars.count);
    for (size_t i = 0; i < e->subjects.count; i++) {
        const kg_subject *subject = &e->subjects.items[i];
        if (!subject->buffer && subject->is_input)
            slopes[e->launch->kernel->places[subject->parameter]] =
                kg_read_float(subject->tangent, kg_field_at(subject, 0));
    }
    return slopes;
}

static kg_machine *run_job(kg_examination *e, kg_arena *arena, kg_job job)
{
    const char *source = kg_maths_source(&e->maths, job.function);
    if (source)
        kg_require(e, kg_maths_load(&e->maths, e->cpu->backend, source, &e->failure));
    job.maths = &e->maths;
    job.remarks = &e->remarks;
    memcpy(job.grid, e->launch->grid, sizeof job.grid);
    job.scalars = e->launch->scalars;
    job.most_block_work = e->launch->options.checks_all_blocks
                              ? UINT64_MAX
                              : (uint64_t)kg_time_limit(BLOCK_SECONDS) * WORK_PER_SECOND;
    kg_machine *machine = kg_machine_create(arena, &job);
    run_blocks(e, machine);
    return machine;
}

kg_machine *kg_run_machine(kg_examination *e, kg_arena *arena, const kg_function *function,
                           unsigned purposes)
{
    return run_job(
        e, arena,
        (kg_job){function, .contents = list_contents(e, arena),
                 .scalar_slopes = purposes & KG_DIFFERING ? list_scalar_slopes(e, arena) : NULL,
                 .watches = purposes & KG_WATCHING});
}

/* A shadow starts as the seed, a copy as its origin did, and the rest as the launch left them. */
static kg_contents backward_contents(const kg_examination *e, const kg_machine *forward,
                                     const kg_buffer *buffer)
{
    if (buffer->role == KG_ROLE_SHADOW && !buffer->origin)
        return (kg_contents){.size = kg_dtype_size(buffer->dtype), .address = SOME_ADDRESS};
    const kg_buffer *own = buffer->origin ? buffer->origin : buffer;
    kg_contents contents = forward->job.contents[own->id];
    const kg_subject *subject = kg_subject_of(e, own);
    if (buffer->role == KG_ROLE_SHADOW)
        contents.bytes = subject ? subject->seed : NULL;
    else if (buffer == own && forward->banks[own->id].buffer)
        contents.bytes = forward->banks[own->id].bytes;
    return contents;
}

void kg_watch_backward(kg_examination *e, kg_arena *arena, const kg_machine *forward)
{
    kg_contents *contents = KG_NEW_ARRAY(arena, kg_contents, e->module->buffers.count);
    for (size_t i = 0; i < e->module->buffers.count; i++)
        if (e->module->buffers.items[i]->space == KG_GLOBAL)
            contents[i] = backward_contents(e, forward, e->module->buffers.items[i]);
    kg_require_finite(
        e, run_job(e, arena, (kg_job){e->module->backward, .contents = contents, .watches = true}));
}

/* Such as log(0) for "impossible", in a table that is no output. */
static bool is_meant(const kg_examination *e, const kg_bank *bank, uint64_t place)
{
    const kg_subject *subject = kg_subject_of(e, bank->buffer);
    if (!e->request.of || !subject || subject->is_output || !kg_dtype_is_float(subject->dtype))
        return false;
    kg_float_field field = kg_field_at(subject, place / subject->period);
    return field.offset + subject->period <= bank->size && isinf(kg_read_float(bank->bytes, field));
}

/* The cause that came first, among those that have left their mark. */
void kg_require_finite(const kg_examination *e, const kg_machine *machine)
{
    kg_taint first = 0;
    const kg_bank *holder = NULL;
    uint64_t place = 0;
    for (size_t i = 0; i < machine->job.function->module->buffers.count; i++) {
        const kg_bank *bank = &machine->banks[i];
        if (!bank->taints || bank->buffer->space != KG_GLOBAL)
            continue;
        for (size_t cell = 0; cell < bank->cell_count; cell++) {
            kg_taint taint = bank->taints[cell];
            if (taint && (!first || taint < first) &&
                machine->causes.items[taint - 1].kind == KG_NOT_FINITE &&
                !is_meant(e, bank, cell << bank->cell_shift)) {
                first = taint;
                holder = bank;
                place = cell << bank->cell_shift;
            }
        }
    }
    if (holder)
        kg_blame(machine, &machine->causes.items[first - 1],
                 kg_place_name(machine->arena, holder->buffer, place,
                               (unsigned)kg_dtype_size(holder->buffer->dtype)));
}
