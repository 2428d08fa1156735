/* The three ways to run a launch: plainly, with tangents, and recorded for a backward pass. */
#include "runtime/runtime.h"

#include <stdlib.h>

enum { ALIGNMENT = 16 };

/* One of the caller's seeds, gradients or tangents. */
typedef struct port {
    size_t parameter;
    bool is_output;
    const kg_buffer *buffer; /* the plan's */
    void *memory;
} port;

struct kg_record {
    kg_kernel *kernel;
    kg_frame *frame;
    char *explanation;
    size_t seed_count, port_count;
    port ports[]; /* the seeds, then the gradients */
};

static kg_status start_call(kg_launch *launch, kg_frame **out, kg_error **error)
{
    kg_program *program;
    KG_TRY(kg_merge_aliases(launch, error));
    KG_TRY(kg_find_program(launch, launch->variant, &program, error));
    return kg_frame_create(program, launch, out, error);
}

kg_status kg_launch_run(kg_launch *launch, kg_error **error)
{
    kg_frame *frame;
    KG_TRY(kg_describe_launch(launch, KG_MODE_RUN, error));
    KG_TRY(start_call(launch, &frame, error));
    kg_status status = kg_execute(frame, KG_FORWARD, error);
    kg_frame_destroy(frame);
    return status;
}

/* Finds a parameter that can have a derivative, and marks it in the variant. */
static kg_status mark_parameter(kg_launch *launch, const char *name, bool is_source, size_t *index,
                                kg_error **error)
{
    const kg_kernel *kernel = launch->kernel;
    KG_TRY(kg_find_parameter(kernel, name, index, error));
    kg_usage *usage = &launch->variant->usages[*index];
    kg_position position = kg_parameter_position(kernel, *index);
    if (!kg_dtype_is_float(usage->dtype) && usage->dtype != KG_DTYPE_UNKNOWN)
        return kg_fail_at(
            error, KG_BAD_ARGUMENT, position,
            "`%s` is %s, which has no derivative; name floating-point parameters only", name,
            kg_dtype_name(usage->dtype));
    if (!is_source && !kernel->parameters[*index].is_buffer)
        return kg_fail_at(error, KG_BAD_ARGUMENT, position,
                          "`%s` is a scalar, which is no output of the launch; name a buffer",
                          name);
    if (is_source ? usage->is_source : usage->is_sink)
        return kg_fail_at(error, KG_BAD_ARGUMENT, position, "`%s` is named twice; name it once",
                          name);
    *(is_source ? &usage->is_source : &usage->is_sink) = true;
    return KG_OK;
}

static void find_port_buffers(const kg_frame *frame, port *ports, size_t count)
{
    const kg_plan *plan = frame->program->plan;
    for (size_t i = 0; i < count; i++) {
        uint32_t first = frame->program->variant->usages[ports[i].parameter].same_as;
        ports[i].buffer = ports[i].is_output ? plan->wanted[first] : plan->given[first];
    }
}

static bool backward_reads(const kg_plan *plan, uint32_t id)
{
    for (size_t i = 0; i < plan->steps[KG_BACKWARD].count; i++) {
        const kg_step *step = plan->steps[KG_BACKWARD].items[i];
        if (step->kind == KG_STEP_COPY && step->from->id == id)
            return true;
        for (size_t j = 0; j < step->inputs.count; j++)
            if (step->inputs.items[j]->op == KG_OP_ADDRESS &&
                step->inputs.items[j]->buffer->id == id)
                return true;
    }
    return false;
}

/* An output that the backward pass does not read may have been freed, and become a gradient. */
static bool is_reusable(const kg_frame *frame, const kg_kernel *kernel, uint32_t id)
{
    const kg_plan *plan = frame->program->plan;
    int parameter = kernel->module->buffers.items[id]->parameter;
    if (frame->program->variant->mode != KG_MODE_GRAD || parameter < 0)
        return false;
    return !backward_reads(plan,
                           kernel->places[frame->program->variant->usages[parameter].same_as]);
}

static bool overlaps_argument(const kg_frame *frame, const kg_kernel *kernel, const port *output)
{
    for (size_t i = 0; i < kernel->module->buffers.count; i++)
        if (kg_ranges_overlap(output->memory, frame->sizes[output->buffer->id], frame->addresses[i],
                              frame->sizes[i]) &&
            !is_reusable(frame, kernel, (uint32_t)i))
            return true;
    return false;
}

/* Names of one buffer may share memory, and so may a tangent's start and end. */
static bool clash(const kg_frame *frame, const port *x, const port *y)
{
    if (x->buffer == y->buffer && !x->is_output)
        return x->memory != y->memory;
    bool may_share = x->buffer == y->buffer || (frame->program->variant->mode == KG_MODE_JVP &&
                                                x->buffer->origin == y->buffer->origin);
    return (x->is_output || y->is_output) && !(may_share && x->memory == y->memory) &&
           kg_ranges_overlap(x->memory, frame->sizes[x->buffer->id], y->memory,
                             frame->sizes[y->buffer->id]);
}

static kg_status check_ports(const kg_frame *frame, const kg_kernel *kernel, const port *ports,
                             size_t count, kg_error **error)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = kernel->parameters[ports[i].parameter].name;
        if (!ports[i].memory && frame->sizes[ports[i].buffer->id] > 0)
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "the derivative of `%s` is a null pointer; give it memory", name);
        if (ports[i].is_output && overlaps_argument(frame, kernel, &ports[i]))
            return kg_fail(
                error, KG_BAD_ARGUMENT,
                "the derivative of `%s` overlaps a buffer of the launch; give it memory of its own",
                name);
        for (size_t j = 0; j < i; j++)
            if (clash(frame, &ports[i], &ports[j]))
                return kg_fail(
                    error, KG_BAD_ARGUMENT,
                    ports[i].buffer == ports[j].buffer && !ports[i].is_output
                        ? "`%s` and `%s` are one buffer, but are given two derivatives; give one"
                        : "the derivatives of `%s` and `%s` overlap; give each its own memory",
                    kernel->parameters[ports[j].parameter].name, name);
    }
    return KG_OK;
}

static kg_status copy_port(const kg_frame *frame, const port *p, kg_error **error)
{
    kg_backend *backend = frame->program->device->backend;
    void *own = frame->addresses[p->buffer->id];
    uint64_t bytes = frame->sizes[p->buffer->id];
    if (own == p->memory || bytes == 0)
        return KG_OK;
    return backend->functions->copy(backend, p->is_output ? p->memory : own,
                                    p->is_output ? own : p->memory, bytes, frame->stream, error);
}

/* Kernels count on aligned derivatives, so the rare pointer that is not goes through a copy. */
static kg_status run_with_ports(kg_frame *frame, kg_phase phase, const port *ports, size_t count,
                                kg_error **error)
{
    for (size_t i = 0; i < count; i++) {
        const kg_buffer *buffer = ports[i].buffer;
        if (frame->addresses[buffer->id])
            continue;
        if ((uintptr_t)ports[i].memory % ALIGNMENT == 0 || !buffer->origin)
            frame->addresses[buffer->id] = ports[i].memory;
        else
            KG_TRY(kg_frame_acquire(frame, buffer, frame->sizes[buffer->id], error));
        if (!ports[i].is_output)
            KG_TRY(copy_port(frame, &ports[i], error));
    }
    KG_TRY(kg_execute(frame, phase, error));
    for (size_t i = 0; i < count; i++)
        if (ports[i].is_output)
            KG_TRY(copy_port(frame, &ports[i], error));
    return KG_OK;
}

static kg_status run_derivative(kg_frame *frame, const kg_kernel *kernel, kg_phase phase,
                                port *ports, size_t count, kg_error **error)
{
    find_port_buffers(frame, ports, count);
    KG_TRY(check_ports(frame, kernel, ports, count, error));
    kg_status status = run_with_ports(frame, phase, ports, count, error);
    for (size_t i = 0; i < count; i++) {
        kg_frame_release(frame, ports[i].buffer);
        frame->addresses[ports[i].buffer->id] = NULL;
    }
    return status;
}

static kg_status mark_tangent(kg_launch *launch, const kg_tangent *tangent, port *ports,
                              size_t *port_count, kg_error **error)
{
    size_t index;
    KG_TRY(kg_find_parameter(launch->kernel, tangent->name, &index, error));
    bool is_buffer = launch->kernel->parameters[index].is_buffer;
    if (!is_buffer || tangent->initial)
        KG_TRY(mark_parameter(launch, tangent->name, true, &index, error));
    if (is_buffer && tangent->initial)
        ports[(*port_count)++] = (port){.parameter = index, .memory = (void *)tangent->initial};
    if (tangent->final) {
        KG_TRY(mark_parameter(launch, tangent->name, false, &index, error));
        ports[(*port_count)++] =
            (port){.parameter = index, .is_output = true, .memory = tangent->final};
    }
    return KG_OK;
}

static kg_status push_tangents(kg_launch *launch, const kg_tangent *tangents, size_t count,
                               port *ports, kg_frame **frame, kg_error **error)
{
    size_t port_count = 0, index;
    KG_TRY(kg_describe_launch(launch, KG_MODE_JVP, error));
    for (size_t i = 0; i < count; i++)
        KG_TRY(mark_tangent(launch, &tangents[i], ports, &port_count, error));
    KG_TRY(start_call(launch, frame, error));
    for (size_t i = 0; i < count; i++) {
        KG_TRY(kg_find_parameter(launch->kernel, tangents[i].name, &index, error));
        const kg_value *scalar = (*frame)->program->plan->scalar_tangents[index];
        if (scalar)
            (*frame)->scalars[scalar->imm] = kg_float_to_bits(scalar->type, tangents[i].scalar);
    }
    return run_derivative(*frame, launch->kernel, KG_FORWARD, ports, port_count, error);
}

kg_status kg_launch_jvp(kg_launch *launch, const kg_tangent *tangents, size_t count,
                        kg_error **error)
{
    port *ports = calloc(count + 1, 2 * sizeof *ports);
    kg_frame *frame = NULL;
    kg_status status = ports ? push_tangents(launch, tangents, count, ports, &frame, error)
                             : kg_fail_memory(error);
    kg_frame_destroy(frame);
    free(ports);
    return status;
}

static kg_status start_record(kg_launch *launch, const char *const *seeded, const char *const *wrt,
                              kg_record *record, kg_error **error)
{
    KG_TRY(kg_describe_launch(launch, KG_MODE_GRAD, error));
    for (size_t i = 0; i < record->port_count; i++) {
        port *p = &record->ports[i];
        p->is_output = i >= record->seed_count;
        const char *name = p->is_output ? wrt[i - record->seed_count] : seeded[i];
        KG_TRY(mark_parameter(launch, name, p->is_output, &p->parameter, error));
    }
    return start_call(launch, &record->frame, error);
}

static kg_status create_record(kg_launch *launch, const char *const *seeded, size_t seeded_count,
                               const char *const *wrt, size_t wrt_count, kg_record **out,
                               kg_error **error)
{
    *out = NULL;
    kg_record *record = calloc(1, sizeof *record + (seeded_count + wrt_count) * sizeof(port));
    if (!record)
        return kg_fail_memory(error);
    record->kernel = kg_kernel_retain(launch->kernel);
    record->seed_count = seeded_count;
    record->port_count = seeded_count + wrt_count;
    kg_status status = start_record(launch, seeded, wrt, record, error);
    if (status == KG_OK)
        *out = record;
    else
        kg_record_destroy(record);
    return status;
}

kg_status kg_launch_record(kg_launch *launch, const char *const *seeded, size_t seeded_count,
                           const char *const *wrt, size_t wrt_count, kg_record **out,
                           kg_error **error)
{
    KG_TRY(create_record(launch, seeded, seeded_count, wrt, wrt_count, out, error));
    kg_status status = kg_execute((*out)->frame, KG_FORWARD, error);
    if (status != KG_OK) {
        kg_record_destroy(*out);
        *out = NULL;
    }
    return status;
}

static bool saves_values(const kg_plan *plan)
{
    for (size_t i = 0; i < plan->allocations.count; i++)
        if (plan->allocations.items[i].provider == KG_KEPT)
            return true;
    for (size_t i = 0; i < plan->steps[KG_FORWARD].count; i++) {
        const kg_step *step = plan->steps[KG_FORWARD].items[i];
        if (step->log || step->kept_tape)
            return true;
    }
    return false;
}

kg_status kg_launch_recall(kg_launch *launch, const char *const *seeded, size_t seeded_count,
                           const char *const *wrt, size_t wrt_count, kg_record **out,
                           kg_error **error)
{
    KG_TRY(create_record(launch, seeded, seeded_count, wrt, wrt_count, out, error));
    if (saves_values((*out)->frame->program->plan)) {
        kg_record_destroy(*out);
        *out = NULL;
    }
    return KG_OK;
}

kg_status kg_record_backward(kg_record *record, const void *const *seeds, void *const *gradients,
                             void *stream, kg_error **error)
{
    for (size_t i = 0; i < record->port_count; i++) {
        port *p = &record->ports[i];
        if (p->is_output)
            p->memory = gradients ? gradients[i - record->seed_count] : NULL;
        else
            p->memory = seeds ? (void *)seeds[i] : NULL;
    }
    record->frame->stream = stream;
    return run_derivative(record->frame, record->kernel, KG_BACKWARD, record->ports,
                          record->port_count, error);
}

bool kg_record_reads(const kg_record *record, const char *name)
{
    const kg_program *program = record->frame->program;
    size_t index;
    if (kg_find_parameter(record->kernel, name, &index, NULL) != KG_OK ||
        !record->kernel->parameters[index].is_buffer)
        return false;
    uint32_t id = record->kernel->places[program->variant->usages[index].same_as];
    return backward_reads(program->plan, id);
}

size_t kg_record_workspace_bytes(const kg_record *record)
{
    return record->frame->most_bytes;
}

kg_status kg_record_explain(kg_record *record, const char **out, kg_error **error)
{
    free(record->explanation);
    kg_status status = kg_explain(record->frame, record->kernel, &record->explanation, error);
    *out = record->explanation;
    return status;
}

void kg_record_destroy(kg_record *record)
{
    if (!record)
        return;
    kg_frame_destroy(record->frame);
    kg_kernel_destroy(record->kernel);
    free(record->explanation);
    free(record);
}
