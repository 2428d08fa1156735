/* Runs the steps of a plan on a device.
 *
 * A stack whose size is not known gets the room that was last enough. The host then waits for the
 * kernel, and if it overflowed, starts the phase again with the room that it asked for. A backward
 * phase can simply be repeated; a forward phase first gets back the buffers that it wrote.
 */
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { WORD = 4, SMALL_TAPE_BYTES = 16 << 20, LEAST_CAPACITY = 7, FEW_ARGUMENTS = 64 };
static const uint64_t default_budget = UINT64_C(2) << 30;

typedef struct execution {
    kg_frame *frame;
    kg_backend *backend;
    const kg_plan *plan;
    const char *title;
    bool overflowed;
    kg_fault fault;
} execution;

static uint64_t product(uint64_t x, uint64_t y)
{
    uint64_t result;
    return __builtin_mul_overflow(x, y, &result) || result > INT64_MAX ? INT64_MAX : result;
}

static uint64_t smaller(uint64_t x, uint64_t y)
{
    return x < y ? x : y;
}

static uint64_t block_bytes(const execution *e, const kg_stack *stack, uint64_t capacity)
{
    uint64_t reserve = stack->reserve ? e->frame->scalars[stack->reserve->imm] : 0;
    return product(capacity + reserve + 1,
                   (uint64_t)WORD * kg_module_block_threads(e->plan->module));
}

static uint64_t budget(const execution *e)
{
    return e->frame->budget ? e->frame->budget : default_budget;
}

static bool is_capturing(const execution *e)
{
    return e->backend->functions->is_capturing(e->backend, e->frame->stream);
}

/* Sets the stack's capacity, and returns whether that is sure to be enough. */
static bool choose_capacity(const execution *e, kg_stack *stack, uint64_t guess)
{
    uint64_t capacity = atomic_load(&stack->remembered);
    if (capacity == 0 || block_bytes(e, stack, capacity) > budget(e))
        capacity = smaller(guess, budget(e) / block_bytes(e, stack, 0) -
                                      (budget(e) >= block_bytes(e, stack, 0)));
    uint64_t *chosen = &e->frame->scalars[stack->capacity->imm];
    if (capacity < *chosen)
        capacity = *chosen; /* what this call has already found that it needs */

    uint64_t bound =
        stack->bound ? (uint64_t)e->frame->quantities[stack->bound->index] : UINT64_MAX;
    bool takes_bound = stack->bound_is_tight && (!stack->saves_are_rare || is_capturing(e));
    bool is_sure = bound <= capacity || (stack->bound && (takes_bound || bound <= KG_SMALL_BOUND) &&
                                         block_bytes(e, stack, bound) <= budget(e));
    *chosen = is_sure ? bound : capacity;
    return is_sure;
}

static kg_status open_stack(execution *e, kg_stack *stack, uint64_t guess, kg_error **error)
{
    kg_frame *frame = e->frame;
    bool must_fit = choose_capacity(e, stack, guess) || is_capturing(e);
    frame->scalars[stack->must_fit->imm] = must_fit;
    if (must_fit)
        return KG_OK;
    KG_TRY(kg_frame_acquire(frame, stack->need, sizeof(uint64_t), error));
    return e->backend->functions->zero(e->backend, frame->addresses[stack->need->id],
                                       sizeof(uint64_t), frame->stream, error);
}

static kg_status close_stack(execution *e, kg_stack *stack, kg_error **error)
{
    kg_frame *frame = e->frame;
    if (frame->scalars[stack->must_fit->imm])
        return KG_OK;
    uint64_t need = 0;
    KG_TRY(kg_device_read(frame->program->device, &need, frame->addresses[stack->need->id],
                          sizeof need, frame->stream, error));
    kg_frame_release(frame, stack->need);
    if (need == 0)
        return KG_OK;
    /* Atomics may come in another order next time, so leave some slack where it is affordable. */
    uint64_t roomy = need + need / 4;
    frame->scalars[stack->capacity->imm] = block_bytes(e, stack, roomy) <= budget(e) ? roomy : need;
    atomic_store(&stack->remembered, frame->scalars[stack->capacity->imm]);
    e->overflowed = true;
    return KG_OK;
}

static kg_status acquire_words(execution *e, const kg_stack *stack, uint64_t blocks,
                               kg_error **error)
{
    uint64_t capacity = e->frame->scalars[stack->capacity->imm];
    uint64_t bytes = product(block_bytes(e, stack, capacity), blocks);
    if (kg_frame_acquire(e->frame, stack->words, bytes, NULL) == KG_OK)
        return KG_OK;
    return kg_fail_at(error, KG_OUT_OF_MEMORY, stack->position,
                      "reversing this loop needs %" PRIu64
                      " bytes of saved values, more than %s has "
                      "free; free some, set a smaller workspace, or split the loop over launches",
                      bytes, e->backend->name);
}

static uint64_t own_bytes(const execution *e)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < e->plan->allocations.count; i++) {
        const kg_buffer *buffer = e->plan->allocations.items[i].buffer;
        bytes += buffer->role == KG_ROLE_USER ? e->frame->sizes[buffer->id] : 0;
    }
    return bytes;
}

/* A tape of unknown length starts no larger than the kernel's own buffers, unless that is small. */
static uint64_t guess_capacity(const execution *e, const kg_step *step, uint64_t slots)
{
    if (step->is_fallback && !is_capturing(e))
        return 0;
    uint64_t room = own_bytes(e) > SMALL_TAPE_BYTES ? own_bytes(e) : SMALL_TAPE_BYTES;
    uint64_t words =
        room / product(slots, (uint64_t)WORD * kg_module_block_threads(e->plan->module));
    return smaller(KG_FIRST_CAPACITY, words > LEAST_CAPACITY ? words - 1 : LEAST_CAPACITY);
}

/* Acquires what each running block needs, and gives the number of blocks that may run at once. */
static kg_status acquire_slots(execution *e, const kg_step *step, uint64_t blocks, uint64_t *slots,
                               kg_error **error)
{
    const kg_target *target = &e->backend->target;
    uint64_t wave = (uint64_t)target->processors * step->resident_blocks, bytes = 0;
    if (step->tape) {
        KG_TRY(open_stack(e, step->tape, guess_capacity(e, step, smaller(blocks, wave)), error));
        bytes = block_bytes(e, step->tape, e->frame->scalars[step->tape->capacity->imm]);
        if (e->frame->budget && bytes > e->frame->budget)
            return kg_fail_at(
                error, KG_OUT_OF_MEMORY, step->tape->position,
                "reversing this loop needs %" PRIu64 " bytes of saved values for one block, "
                "but the workspace is set to %" PRIu64 "; raise it, or use smaller blocks",
                bytes, e->frame->budget);
    }
    for (size_t i = 0; i < step->slot_buffers.count; i++)
        bytes += step->slot_buffers.items[i]->size;

    uint64_t waves =
        step->loops_over_blocks && !step->fills_chip_once && !step->is_fallback ? KG_MOST_WAVES : 1;
    if (bytes > 0) /* an even load is not worth more memory than the kernel's own buffers take */
        waves = smaller(waves, 1 + (own_bytes(e) / 2) / product(wave, bytes));
    *slots = smaller(blocks, waves * wave);
    if (bytes > 0)
        *slots = smaller(*slots, budget(e) >= bytes ? budget(e) / bytes : 1);
    for (size_t i = 0; i < step->slot_buffers.count; i++)
        KG_TRY(kg_frame_acquire(e->frame, step->slot_buffers.items[i],
                                *slots * step->slot_buffers.items[i]->size, error));
    return step->tape ? acquire_words(e, step->tape, *slots, error) : KG_OK;
}

static uint64_t input_bits(const kg_frame *frame, const kg_value *input)
{
    if (input->op == KG_OP_SCALAR)
        return frame->scalars[input->imm];
    return input->op == KG_OP_ADDRESS ? (uintptr_t)frame->addresses[input->buffer->id]
                                      : frame->sizes[input->buffer->id];
}

static kg_status dispatch_step(execution *e, const kg_step *step, kg_dispatch *dispatch,
                               kg_error **error)
{
    uint64_t few[2 * FEW_ARGUMENTS];
    size_t count = step->inputs.count;
    uint64_t *arguments = count <= FEW_ARGUMENTS ? few : malloc(2 * count * sizeof *arguments);
    if (!arguments)
        return kg_fail_memory(error);
    kg_dispatch whole = *dispatch;
    uint64_t *bytes = arguments + count;
    for (size_t i = 0; i < count; i++) {
        const kg_value *input = step->inputs.items[i];
        bool is_buffer = input->op == KG_OP_ADDRESS;
        arguments[i] = input_bits(e->frame, input);
        bytes[i] = is_buffer ? e->frame->sizes[input->buffer->id] : kg_type_size(input->type);
        whole.buffer_count += is_buffer;
    }
    whole.argument_bytes = bytes;
    whole.arguments = arguments;
    whole.argument_count = count;
    kg_status status = e->backend->functions->launch(e->backend, &whole, e->frame->stream, error);
    if (arguments != few)
        free(arguments);
    if (status == KG_OK && e->backend->fault_on_host)
        kg_history_add(&e->backend->history, e->title, e->frame->grid, e->plan->module->block,
                       e->frame->stream);
    if (status == KG_OK && e->fault.site)
        return kg_report_fault(e->frame->program->device, &e->fault, error);
    return status;
}

/* A fallback whose tape may overflow makes the host wait for the whole stream. Asking first whether
 * any block is left to it waits only for the forward launch. */
static kg_status find_is_idle(const execution *e, const kg_step *step, bool *is_idle,
                              kg_error **error)
{
    const kg_backend_functions *device = e->backend->functions;
    const kg_frame *frame = e->frame;
    *is_idle = false;
    if (!step->is_fallback || !step->tape || choose_capacity(e, step->tape, 0) || is_capturing(e) ||
        (device->mark && !frame->forward_end))
        return KG_OK;
    int32_t overflowed = 0;
    const void *flag = frame->addresses[step->replays->kept_tape->overflowed->id];
    KG_TRY(device->mark ? device->read_at_mark(e->backend, &overflowed, flag, WORD,
                                               frame->forward_end, error)
                        : device->read(e->backend, &overflowed, flag, WORD, frame->stream, error));
    *is_idle = !overflowed;
    return KG_OK;
}

/* Returns the number of its blocks. */
static uint64_t find_grid(const kg_frame *frame, const kg_step *step, uint32_t grid[3])
{
    for (int axis = 0; axis < 3; axis++)
        grid[axis] = step->grid[0] ? (uint32_t)frame->quantities[step->grid[axis]->index]
                                   : frame->grid[axis];
    return (uint64_t)grid[0] * grid[1] * grid[2];
}

static kg_status launch(execution *e, const kg_step *step, kg_error **error)
{
    kg_frame *frame = e->frame;
    kg_dispatch dispatch = {0};
    uint64_t blocks = find_grid(frame, step, dispatch.grid), slots = 0;
    bool is_idle = blocks == 0;
    if (!is_idle)
        KG_TRY(find_is_idle(e, step, &is_idle, error));
    if (is_idle)
        return KG_OK;
    KG_TRY(kg_choose_checkpoints(frame, &step, blocks, budget(e), error));
    blocks = find_grid(frame, step, dispatch.grid); /* the form with checkpoints has its own */
    memcpy(dispatch.block, kg_function_block(step->function), sizeof dispatch.block);
    dispatch.entry = step->entry;
    dispatch.dynamic_bytes = step->function->dynamic_bytes;
    if (step->log) {
        KG_TRY(open_stack(e, step->log, KG_FIRST_CAPACITY, error));
        KG_TRY(acquire_words(e, step->log, blocks, error));
    }
    if (step->tape || step->loops_over_blocks || step->slot_buffers.count)
        KG_TRY(acquire_slots(e, step, blocks, &slots, error));
    dispatch.max_workers = (uint32_t)slots;
    for (int axis = 0; step->loops_over_blocks && axis < 3; axis++)
        dispatch.grid[axis] = axis ? 1 : (uint32_t)slots;
    KG_TRY(dispatch_step(e, step, &dispatch, error));
    if (step->kept_tape && !step->replays && e->backend->functions->mark && !is_capturing(e))
        KG_TRY(e->backend->functions->mark(e->backend, frame->stream, &frame->forward_end, error));

    for (size_t i = 0; i < step->slot_buffers.count; i++)
        kg_frame_release(frame, step->slot_buffers.items[i]);
    if (step->tape)
        kg_frame_release(frame, step->tape->words);
    kg_stack *stack = step->tape ? step->tape : step->log;
    return stack ? close_stack(e, stack, error) : KG_OK;
}

static kg_status copy(const execution *e, void *to, const void *from, uint64_t bytes,
                      kg_error **error)
{
    if (to == from || bytes == 0)
        return KG_OK;
    return e->backend->functions->copy(e->backend, to, from, bytes, e->frame->stream, error);
}

static kg_status run_step(execution *e, const kg_step *step, kg_error **error)
{
    if (step->kind == KG_STEP_LAUNCH)
        return launch(e, step, error);
    const kg_frame *frame = e->frame;
    void *to = frame->addresses[step->to->id];
    uint64_t bytes = frame->sizes[step->to->id];
    if (step->kind == KG_STEP_COPY)
        return copy(e, to, frame->addresses[step->from->id], bytes, error);
    if (step->kind == KG_STEP_UPLOAD)
        return e->backend->functions->write(e->backend, to, step->to->initial, bytes, frame->stream,
                                            error);
    return bytes ? e->backend->functions->zero(e->backend, to, bytes, frame->stream, error) : KG_OK;
}

static bool may_repeat_forward(const execution *e)
{
    for (size_t i = 0; i < e->plan->steps[KG_FORWARD].count; i++) {
        kg_stack *log = e->plan->steps[KG_FORWARD].items[i]->log;
        if (log && !choose_capacity(e, log, KG_FIRST_CAPACITY))
            return true;
    }
    return false;
}

static kg_status run_phase(execution *e, kg_phase phase, kg_provider provider, kg_error **error)
{
    const kg_plan *plan = e->plan;
    for (size_t i = 0; i < plan->allocations.count; i++) {
        const kg_allocation *allocation = &plan->allocations.items[i];
        if (allocation->provider == provider ||
            (allocation->provider == KG_KEPT && phase == KG_FORWARD))
            KG_TRY(kg_frame_acquire(e->frame, allocation->buffer,
                                    e->frame->sizes[allocation->buffer->id], error));
    }
    if (phase == KG_FORWARD && may_repeat_forward(e))
        KG_TRY(kg_frame_move_copies(e->frame, &plan->backups, false, error));
    for (;;) {
        e->overflowed = false;
        for (size_t i = 0; i < plan->steps[phase].count && !e->overflowed; i++)
            KG_TRY(run_step(e, plan->steps[phase].items[i], error));
        if (!e->overflowed)
            return KG_OK;
        if (phase == KG_FORWARD)
            KG_TRY(kg_frame_move_copies(e->frame, &plan->backups, true, error));
    }
}

kg_status kg_execute(kg_frame *frame, kg_phase phase, kg_error **error)
{
    const kg_plan *plan = frame->program->plan;
    execution e = {frame, frame->program->device->backend, plan,
                   .title = frame->program->titles[phase]};
    if (e.backend->functions->begin)
        KG_TRY(e.backend->functions->begin(e.backend, error));
    if (plan->faults)
        frame->addresses[plan->faults->id] =
            e.backend->fault_on_device ? e.backend->fault_on_device : &e.fault;
    bool is_last = phase == KG_BACKWARD || frame->program->variant->mode != KG_MODE_GRAD;
    kg_status status = run_phase(&e, phase, is_last ? KG_TEMPORARY : KG_KEPT, error);

    if (plan->faults)
        frame->addresses[plan->faults->id] = NULL;
    for (size_t i = 0; i < plan->backups.count; i++)
        kg_frame_release(frame, plan->backups.items[i]);
    for (size_t i = 0; i < plan->allocations.count; i++)
        if (plan->allocations.items[i].provider == KG_TEMPORARY)
            kg_frame_release(frame, plan->allocations.items[i].buffer);
    if (e.backend->functions->end)
        e.backend->functions->end(e.backend);
    return status;
}

kg_status kg_launch_run(kg_launch *launch, kg_error **error)
{
    kg_frame *frame;
    KG_TRY(kg_describe_launch(launch, KG_MODE_RUN, error));
    KG_TRY(kg_start_call(launch, &frame, error));
    kg_status status = kg_execute(frame, KG_FORWARD, error);
    kg_frame_destroy(frame);
    return status;
}
