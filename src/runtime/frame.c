/* Frames: the addresses, sizes and scalars of one call, and the workspace that it holds. */
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void work_out_plan(kg_frame *frame)
{
    const kg_plan *plan = frame->program->plan;
    kg_launch_facts facts = {
        frame->scalars, frame->sizes, {frame->grid[0], frame->grid[1], frame->grid[2]}};
    kg_evaluate_wanted(plan->module->quantities, &facts, frame->quantities);
    for (size_t i = 0; i < plan->allocations.count; i++) {
        const kg_allocation *allocation = &plan->allocations.items[i];
        frame->sizes[allocation->buffer->id] =
            (uint64_t)frame->quantities[allocation->bytes->index];
    }
    for (size_t i = 0; i < plan->scalars.count; i++) {
        const kg_derived_scalar *scalar = &plan->scalars.items[i];
        frame->scalars[scalar->leaf->imm] = (uint64_t)frame->quantities[scalar->value->index];
    }
}

static kg_status create(kg_program *program, const kg_launch *launch, kg_frame **out,
                        kg_error **error)
{
    const kg_module *module = program->plan->module, *own = launch->kernel->module;
    size_t buffers = module->buffers.count, scalars = module->scalars.count;
    size_t quantities = module->quantities->wanted_count;
    kg_frame *frame = *out =
        calloc(1, sizeof *frame + (buffers + scalars + quantities) * sizeof(uint64_t) +
                      buffers * (sizeof(void *) + sizeof(bool)));
    if (!frame) {
        kg_program_release(program);
        return kg_fail_memory(error);
    }
    frame->sizes = (uint64_t *)(frame + 1);
    frame->scalars = frame->sizes + buffers;
    frame->quantities = (int64_t *)(frame->scalars + scalars);
    frame->addresses = (void **)(frame->quantities + quantities);
    frame->is_owned = (bool *)(frame->addresses + buffers);

    frame->program = program;
    frame->stream = launch->stream;
    frame->allocator = launch->allocator;
    frame->budget = launch->options.workspace;
    memcpy(frame->grid, launch->grid, sizeof frame->grid);
    memcpy(frame->sizes, launch->sizes, own->buffers.count * sizeof *frame->sizes);
    memcpy(frame->scalars, launch->scalars, own->scalars.count * sizeof *frame->scalars);
    memcpy((void *)frame->addresses, (void *)launch->addresses,
           own->buffers.count * sizeof(void *));
    work_out_plan(frame);
    return KG_OK;
}

kg_status kg_start_call(kg_launch *launch, kg_frame **out, kg_error **error)
{
    kg_program *program;
    KG_TRY(kg_merge_aliases(launch, error));
    KG_TRY(kg_find_program(launch, launch->variant, &program, error));
    return create(program, launch, out, error);
}

void kg_frame_destroy(kg_frame *frame)
{
    if (!frame)
        return;
    const kg_module *module = frame->program->plan->module;
    for (size_t i = 0; i < module->buffers.count; i++)
        kg_frame_release(frame, module->buffers.items[i]);
    kg_backend *backend = frame->program->device->backend;
    if (frame->forward_end)
        backend->functions->drop_mark(backend, frame->forward_end);
    kg_program_release(frame->program);
    free(frame);
}

static kg_status allocate(const kg_frame *frame, uint64_t bytes, void **out, kg_error **error)
{
    kg_device *device = frame->program->device;
    if (!frame->allocator.allocate)
        return kg_device_allocate(device, bytes, frame->stream, out, error);
    *out = frame->allocator.allocate(frame->allocator.state, bytes ? bytes : 1, frame->stream);
    if (*out)
        return KG_OK;
    return kg_fail(error, KG_OUT_OF_MEMORY,
                   "the allocator has no %" PRIu64 " bytes of workspace on %s; free some memory",
                   bytes, kg_device_name(device));
}

kg_status kg_frame_acquire(kg_frame *frame, const kg_buffer *buffer, uint64_t bytes,
                           kg_error **error)
{
    kg_frame_release(frame, buffer);
    KG_TRY(allocate(frame, bytes, &frame->addresses[buffer->id], error));
    frame->is_owned[buffer->id] = true;
    frame->sizes[buffer->id] = bytes;
    frame->held_bytes += bytes;
    if (frame->held_bytes > frame->most_bytes)
        frame->most_bytes = frame->held_bytes;
    return KG_OK;
}

void kg_frame_release(kg_frame *frame, const kg_buffer *buffer)
{
    if (!frame->is_owned[buffer->id])
        return;
    void *memory = frame->addresses[buffer->id];
    if (frame->allocator.allocate)
        frame->allocator.release(frame->allocator.state, memory, frame->stream);
    else
        kg_device_free(frame->program->device, memory, frame->stream);
    frame->addresses[buffer->id] = NULL;
    frame->is_owned[buffer->id] = false;
    frame->held_bytes -= frame->sizes[buffer->id];
}

kg_status kg_frame_move_copies(kg_frame *frame, const kg_copies *copies, bool restore,
                               kg_error **error)
{
    kg_backend *backend = frame->program->device->backend;
    for (size_t i = 0; i < copies->count; i++) {
        const kg_buffer *copy = copies->items[i], *own = copy->origin;
        uint64_t bytes = frame->sizes[own->id];
        if (bytes == 0)
            continue;
        if (!restore)
            KG_TRY(kg_frame_acquire(frame, copy, bytes, error));
        KG_TRY(backend->functions->copy(backend, frame->addresses[(restore ? own : copy)->id],
                                        frame->addresses[(restore ? copy : own)->id], bytes,
                                        frame->stream, error));
    }
    return KG_OK;
}
