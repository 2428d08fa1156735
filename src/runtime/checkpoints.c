/* Choosing between a backward kernel's plain tape and its form with checkpoints.
 *
 * Checkpoints cost about two more runs of each loop, so they are taken where the plain tape would
 * leave more than half of the device idle. That form is compiled when it is first taken.
 */
#include "emit/emit.h"
#include "runtime/cache.h"
#include "runtime/runtime.h"

enum { WORD = 4, LEAST_DEPTH = 8, MOST_DEPTH = 512 };

static uint64_t quantity_or_zero(const kg_frame *frame, const kg_quantity *quantity)
{
    return quantity ? (uint64_t)frame->quantities[quantity->index] : 0;
}

/* What the tape is known to need, from the arguments or from an overflow; else `guess` at most. */
static uint64_t known_words(const kg_frame *frame, kg_stack *tape, uint64_t guess)
{
    if (tape->bound && tape->bound_is_tight && !tape->saves_are_rare)
        return quantity_or_zero(frame, tape->bound);
    uint64_t remembered = atomic_load(&tape->remembered);
    uint64_t found = frame->scalars[tape->capacity->imm];
    uint64_t words = found > remembered ? found : remembered;
    words = words ? words : guess;
    uint64_t bound = quantity_or_zero(frame, tape->bound);
    return tape->bound && bound < words ? bound : words;
}

/* The words that each thread may have, if `blocks` blocks are to run at once. */
static uint64_t share(const kg_frame *frame, uint64_t budget, uint64_t blocks)
{
    return budget / blocks / WORD / kg_module_block_threads(frame->program->plan->module);
}

/* The depth that pays, or 0. */
static uint64_t choose_depth(const kg_frame *frame, const kg_step *step, uint64_t blocks,
                             uint64_t budget)
{
    const kg_step *lean = step->with_checkpoints;
    if (lean->checkpoints->is_forced)
        return KG_FORCED_DEPTH;
    uint64_t resident =
        (uint64_t)frame->program->device->backend->target.processors * step->resident_blocks;
    uint64_t wanted = blocks < resident ? blocks : resident;
    uint64_t plain = known_words(frame, step->tape, 0);
    if (plain < share(frame, budget, (wanted + 1) / 2))
        return 0;

    uint64_t left = frame->held_bytes < budget ? budget - frame->held_bytes : budget;
    uint64_t room = share(frame, left, wanted);
    uint64_t base = known_words(frame, lean->tape, KG_FIRST_CAPACITY) + 1;
    uint64_t unit = quantity_or_zero(frame, lean->checkpoints->unit);
    uint64_t depth = room > base ? (room - base) / (unit ? unit : 1) : 0;
    depth = depth < LEAST_DEPTH ? LEAST_DEPTH : depth > MOST_DEPTH ? MOST_DEPTH : depth;
    return plain > base && (plain - base) / depth >= unit ? depth : 0;
}

static void print_source(void *data)
{
    kg_program *program = data;
    kg_text source = {.arena = program->arena};
    kg_emit(&source, program->with_checkpoints.items, program->with_checkpoints.count,
            &program->target);
    kg_arena_clear(program->plan->module->scratch);
    program->checkpoint_source = source;
}

static kg_status load_locked(kg_program *program, kg_step *lean, kg_error **error)
{
    if (!program->checkpoint_source.data)
        KG_TRY(kg_arena_guard(program->arena, print_source, program, error));
    if (!program->checkpoint_binary)
        KG_TRY(kg_compile(program->device->backend, program->checkpoint_source.data,
                          program->checkpoint_source.length, &program->checkpoint_binary, error));
    return lean->entry ? KG_OK : kg_find_entry(program, program->checkpoint_binary, lean, error);
}

kg_status kg_choose_checkpoints(kg_frame *frame, const kg_step **step, uint64_t blocks,
                                uint64_t budget, kg_error **error)
{
    kg_step *lean = (*step)->with_checkpoints;
    uint64_t depth = lean ? choose_depth(frame, *step, blocks, budget) : 0;
    if (depth == 0)
        return KG_OK;
    frame->scalars[lean->checkpoints->depth->imm] = depth;
    frame->scalars[lean->tape->reserve->imm] =
        depth * quantity_or_zero(frame, lean->checkpoints->unit);
    *step = lean;

    pthread_mutex_lock(&frame->program->lock);
    kg_status status = load_locked(frame->program, lean, error);
    pthread_mutex_unlock(&frame->program->lock);
    return status;
}
