/* Runs a launch with tangents. Where there are more directions than one kernel carries, it runs
 * once for each chunk of them, every time from the buffers' initial contents. */
#include "runtime/ports.h"

#include <stdlib.h>

enum { ALIGNMENT = 16 };

typedef struct pushing {
    kg_launch *launch;
    const kg_tangent *tangents;
    size_t count;
    size_t layer; /* of the first direction */
    kg_ports ports;
    kg_frame *first, *rest; /* in forward mode: for whole chunks, and for what they leave */
} pushing;

size_t kg_most_directions(const kg_device *device)
{
    (void)device;
    return KG_MOST_DIRECTIONS;
}

static kg_status add_port(pushing *p, const char *name, bool is_output, void *memory,
                          kg_error **error)
{
    kg_launch *launch = p->launch;
    size_t index;
    KG_TRY(kg_mark_parameter(launch, name, !is_output, launch->variant->is_second_order, &index,
                             error));
    if (!launch->kernel->parameters[index].is_buffer)
        return KG_OK;
    uint64_t bytes = launch->sizes[launch->kernel->places[index]];
    if (bytes > INT64_MAX / p->ports.directions)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "no memory holds %zu tangents of `%s`; pass their true number",
                       p->ports.directions, name);
    if (p->ports.directions > 1 && bytes % ALIGNMENT != 0)
        launch->variant->usages[index].is_aligned = false;
    p->ports.items[p->ports.count++] =
        (kg_port){index, p->layer, is_output, .is_planar = true, .memory = memory};
    return KG_OK;
}

static kg_status add_ports(pushing *p, kg_error **error)
{
    const kg_kernel *kernel = p->launch->kernel;
    for (const kg_tangent *tangent = p->tangents; tangent < p->tangents + p->count; tangent++) {
        size_t index;
        KG_TRY(kg_find_parameter(kernel, tangent->name, &index, error));
        if (tangent->initial || !kernel->parameters[index].is_buffer)
            KG_TRY(add_port(p, tangent->name, false, (void *)tangent->initial, error));
        if (tangent->final)
            KG_TRY(add_port(p, tangent->name, true, tangent->final, error));
    }
    return KG_OK;
}

static kg_status run_chunk(const pushing *p, kg_frame *frame, size_t first, kg_error **error)
{
    const kg_plan *plan = frame->program->plan;
    for (const kg_tangent *tangent = p->tangents; tangent < p->tangents + p->count; tangent++) {
        size_t index;
        KG_TRY(kg_find_parameter(p->launch->kernel, tangent->name, &index, error));
        const double *numbers = tangent->initial;
        for (size_t k = 0; k < plan->directions; k++) {
            const kg_value *leaf = plan->scalar_tangents[kg_port_index(plan, p->layer + k, index)];
            if (leaf)
                frame->scalars[leaf->imm] =
                    kg_float_to_bits(leaf->type, numbers ? numbers[first + k] : tangent->scalar);
        }
    }
    return kg_run_with_ports(frame, &p->ports, first, error);
}

static kg_status start_chunks(pushing *p, size_t directions, kg_frame **out, kg_error **error)
{
    kg_variant *variant = p->launch->variant;
    if (!variant->is_second_order)
        variant->directions = directions < KG_MOST_DIRECTIONS ? directions : KG_MOST_DIRECTIONS;
    return kg_start_call(p->launch, out, error);
}

static kg_status prepare_to_repeat(kg_frame *frame, size_t directions, kg_error **error)
{
    const kg_plan *plan = frame->program->plan;
    if (plan->disorder)
        return kg_fail_at(error, KG_UNSUPPORTED, plan->disorder->position,
                          "this atomic makes the results depend on the order of the threads, so "
                          "all directions must share one run, which carries %zu and not %zu; ask "
                          "for fewer at once",
                          plan->directions, directions);
    return kg_frame_move_copies(frame, &plan->initial_copies, false, error);
}

/* The frame for the chunk that starts at `done`, which is not the first. */
static kg_status choose_frame(pushing *p, size_t done, kg_frame **frames, kg_frame **out,
                              kg_error **error)
{
    size_t left = p->ports.directions - done;
    if (!frames && left >= p->first->program->plan->directions)
        return KG_OK;
    kg_frame **place = frames ? &frames[done] : &p->rest;
    KG_TRY(start_chunks(p, left, place, error));
    *out = *place;
    return KG_OK;
}

static kg_status run_chunks(pushing *p, kg_frame **frames, kg_error **error)
{
    size_t directions = p->ports.directions;
    KG_TRY(add_ports(p, error));
    KG_TRY(start_chunks(p, directions, frames ? frames : &p->first, error));
    kg_frame *first = frames ? frames[0] : p->first, *frame = first;
    const kg_plan *plan = first->program->plan;
    KG_TRY(kg_check_ports(first, &p->ports, error));
    if (plan->directions < directions)
        KG_TRY(prepare_to_repeat(first, directions, error));
    for (size_t done = 0; done < directions; done += frame->program->plan->directions) {
        if (done > 0) {
            KG_TRY(choose_frame(p, done, frames, &frame, error));
            KG_TRY(kg_frame_move_copies(first, &plan->initial_copies, true, error));
        }
        KG_TRY(run_chunk(p, frame, done, error));
    }
    for (size_t i = 0; i < plan->initial_copies.count; i++)
        kg_frame_release(first, plan->initial_copies.items[i]);
    return KG_OK;
}

kg_status kg_run_directions(kg_launch *launch, const kg_tangent *tangents, size_t count,
                            size_t directions, kg_frame **frames, kg_error **error)
{
    pushing p = {launch, tangents, count, frames ? KG_LAYER_OF_DIRECTION : 0,
                 .ports = {launch->kernel, KG_FORWARD, directions,
                           .items = calloc(count + 1, 2 * sizeof(kg_port))}};
    kg_status status = p.ports.items ? run_chunks(&p, frames, error) : kg_fail_memory(error);
    kg_frame_destroy(p.first);
    kg_frame_destroy(p.rest);
    free(p.ports.items);
    return status;
}

kg_status kg_launch_jvp_many(kg_launch *launch, const kg_tangent *tangents, size_t count,
                             size_t directions, kg_error **error)
{
    if (directions == 0)
        return kg_launch_run(launch, error);
    KG_TRY(kg_describe_launch(launch, KG_MODE_JVP, error));
    return kg_run_directions(launch, tangents, count, directions, NULL, error);
}

kg_status kg_launch_jvp(kg_launch *launch, const kg_tangent *tangents, size_t count,
                        kg_error **error)
{
    return kg_launch_jvp_many(launch, tangents, count, 1, error);
}
