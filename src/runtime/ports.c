/* Checks the caller's derivatives, and binds them to a plan's buffers for one phase. */
#include "runtime/ports.h"

enum { ALIGNMENT = 16 };

kg_status kg_mark_parameter(kg_launch *launch, const char *name, bool is_source, bool is_inner,
                            size_t *index, kg_error **error)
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
    bool *mark = is_source ? &usage->is_source : &usage->is_sink;
    if (is_inner)
        mark = is_source ? &usage->is_inner_source : &usage->is_inner_sink;
    if (*mark)
        return kg_fail_at(error, KG_BAD_ARGUMENT, position, "`%s` is named twice; name it once",
                          name);
    *mark = true;
    return KG_OK;
}

/* The plan's buffer for one of the directions that it carries. */
static const kg_buffer *buffer_of(const kg_frame *frame, const kg_port *port, size_t plane)
{
    const kg_plan *plan = frame->program->plan;
    uint32_t first = frame->program->variant->usages[port->parameter].same_as;
    size_t index = kg_port_index(plan, port->layer + plane, first);
    return port->is_output ? plan->wanted[index] : plan->given[index];
}

/* ---- Checks ---- */

static uint64_t extent(const kg_frame *frame, const kg_ports *ports, const kg_port *port)
{
    return frame->sizes[buffer_of(frame, port, 0)->id] * (port->is_planar ? ports->directions : 1);
}

bool kg_backward_reads(const kg_plan *plan, uint32_t buffer_id)
{
    for (size_t i = 0; i < plan->steps[KG_BACKWARD].count; i++) {
        const kg_step *step = plan->steps[KG_BACKWARD].items[i];
        if (step->kind == KG_STEP_COPY && step->from->id == buffer_id)
            return true;
        for (size_t j = 0; j < step->inputs.count; j++)
            if (step->inputs.items[j]->op == KG_OP_ADDRESS &&
                step->inputs.items[j]->buffer->id == buffer_id)
                return true;
    }
    return false;
}

/* An output that the backward pass does not read may have been freed, and become a gradient. */
static bool is_reusable(const kg_frame *frame, const kg_ports *ports, size_t id)
{
    int parameter = ports->kernel->module->buffers.items[id]->parameter;
    if (ports->phase != KG_BACKWARD || parameter < 0)
        return false;
    uint32_t first = frame->program->variant->usages[parameter].same_as;
    return !kg_backward_reads(frame->program->plan, ports->kernel->places[first]);
}

static bool overlaps_argument(const kg_frame *frame, const kg_ports *ports, const kg_port *output)
{
    uint64_t bytes = extent(frame, ports, output);
    for (size_t i = 0; i < ports->kernel->module->buffers.count; i++)
        if (kg_ranges_overlap(output->memory, bytes, frame->addresses[i], frame->sizes[i]) &&
            !is_reusable(frame, ports, i))
            return true;
    return false;
}

/* Names of one buffer may share memory, and so may a tangent's start and end. */
static const char *find_clash(const kg_frame *frame, const kg_ports *ports, const kg_port *x,
                              const kg_port *y)
{
    const kg_buffer *first = buffer_of(frame, x, 0), *second = buffer_of(frame, y, 0);
    if (first == second && !x->is_output)
        return x->memory == y->memory ? NULL
                                      : "are one buffer, but are given two derivatives; give one";
    bool may_share =
        first == second || (ports->phase == KG_FORWARD && first->origin == second->origin);
    bool clashes =
        (x->is_output || y->is_output) && !(may_share && x->memory == y->memory) &&
        kg_ranges_overlap(x->memory, extent(frame, ports, x), y->memory, extent(frame, ports, y));
    return clashes ? "have derivatives that overlap; give each its own memory" : NULL;
}

kg_status kg_check_ports(const kg_frame *frame, const kg_ports *ports, kg_error **error)
{
    const kg_parameter *parameters = ports->kernel->parameters;
    for (const kg_port *port = ports->items; port < ports->items + ports->count; port++) {
        const char *name = parameters[port->parameter].name;
        if (!port->memory && !port->is_optional && extent(frame, ports, port) > 0)
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "the derivative of `%s` is a null pointer; give it memory", name);
        if (port->is_output && overlaps_argument(frame, ports, port))
            return kg_fail(
                error, KG_BAD_ARGUMENT,
                "the derivative of `%s` overlaps a buffer of the launch; give it memory of its own",
                name);
        for (const kg_port *earlier = ports->items; earlier < port; earlier++) {
            const char *clash = find_clash(frame, ports, port, earlier);
            if (clash)
                return kg_fail(error, KG_BAD_ARGUMENT, "`%s` and `%s` %s",
                               parameters[earlier->parameter].name, name, clash);
        }
    }
    return KG_OK;
}

/* ---- Binding ---- */

/* One derivative of the caller's, and the buffer that stands for it. */
typedef struct plane {
    const kg_buffer *buffer;
    void *memory;
    bool is_output;
} plane;

typedef kg_status plane_action(kg_frame *frame, plane p, kg_error **error);

static kg_status copy_plane(const kg_frame *frame, plane p, kg_error **error)
{
    kg_backend *backend = frame->program->device->backend;
    void *own = frame->addresses[p.buffer->id];
    uint64_t bytes = frame->sizes[p.buffer->id];
    if (own == p.memory || bytes == 0 || (p.is_output && !p.memory))
        return KG_OK;
    if (!p.memory)
        return backend->functions->zero(backend, own, bytes, frame->stream, error);
    return backend->functions->copy(backend, p.is_output ? p.memory : own,
                                    p.is_output ? own : p.memory, bytes, frame->stream, error);
}

/* Kernels count on aligned derivatives, so the rare pointer that is not goes through a copy. */
static kg_status bind_plane(kg_frame *frame, plane p, kg_error **error)
{
    uint64_t bytes = frame->sizes[p.buffer->id];
    size_t alignment =
        p.buffer->is_aligned && p.buffer->origin ? ALIGNMENT : kg_dtype_size(p.buffer->dtype);
    if (frame->addresses[p.buffer->id])
        return KG_OK;
    if ((uintptr_t)p.memory % alignment == 0 && (p.memory || bytes == 0))
        frame->addresses[p.buffer->id] = p.memory;
    else
        KG_TRY(kg_frame_acquire(frame, p.buffer, bytes, error));
    return p.is_output ? KG_OK : copy_plane(frame, p, error);
}

static kg_status deliver_plane(kg_frame *frame, plane p, kg_error **error)
{
    return p.is_output ? copy_plane(frame, p, error) : KG_OK;
}

static kg_status unbind_plane(kg_frame *frame, plane p, kg_error **error)
{
    (void)error;
    kg_frame_release(frame, p.buffer);
    frame->addresses[p.buffer->id] = NULL;
    return KG_OK;
}

static kg_status for_each_plane(kg_frame *frame, const kg_ports *ports, size_t first,
                                plane_action *act, kg_error **error)
{
    for (const kg_port *port = ports->items; port < ports->items + ports->count; port++) {
        for (size_t k = 0; k < (port->is_planar ? frame->program->plan->directions : 1); k++) {
            plane p = {buffer_of(frame, port, k), port->memory, port->is_output};
            if (p.memory && port->is_planar)
                p.memory = (char *)p.memory + (first + k) * frame->sizes[p.buffer->id];
            KG_TRY(act(frame, p, error));
        }
    }
    return KG_OK;
}

kg_status kg_run_with_ports(kg_frame *frame, const kg_ports *ports, size_t first, kg_error **error)
{
    kg_status status = for_each_plane(frame, ports, first, bind_plane, error);
    if (status == KG_OK)
        status = kg_execute(frame, ports->phase, error);
    if (status == KG_OK)
        status = for_each_plane(frame, ports, first, deliver_plane, error);
    for_each_plane(frame, ports, first, unbind_plane, NULL);
    return status;
}
