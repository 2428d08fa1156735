/* Records: launches that have run, kept for their backward passes. */
#include "runtime/ports.h"

#include <stdlib.h>

struct kg_record {
    kg_kernel *kernel;
    char *explanation;
    size_t seed_count, name_count; /* the names are those seeded, then those of the gradients */
    bool takes_tangents;
    /* A port for each name. With directions, then one more for the tangent of each. */
    kg_ports ports;
    kg_frame *frames[]; /* one for each direction, and at least one */
};

typedef struct names {
    const char *const *seeded, *const *wrt;
    size_t seeded_count, wrt_count;
} names;

static size_t frame_count(const kg_record *record)
{
    return record->ports.directions ? record->ports.directions : 1;
}

static kg_status mark_names(kg_launch *launch, names n, kg_record *record, kg_error **error)
{
    KG_TRY(kg_describe_launch(launch, KG_MODE_GRAD, error));
    bool is_second_order = launch->variant->is_second_order = record->ports.directions > 0;
    record->ports.count = is_second_order ? 2 * record->name_count : record->name_count;
    for (size_t i = 0; i < record->name_count; i++) {
        kg_port *port = &record->ports.items[i];
        port->is_output = i >= n.seeded_count;
        port->layer = is_second_order ? KG_LAYER_OF_TANGENTS : KG_LAYER_OF_VALUES;
        const char *name = port->is_output ? n.wrt[i - n.seeded_count] : n.seeded[i];
        KG_TRY(kg_mark_parameter(launch, name, port->is_output, false, &port->parameter, error));
        port[record->name_count] = (kg_port){port->parameter, KG_LAYER_OF_VALUES, port->is_output,
                                             .is_planar = true, .is_optional = true};
    }
    return KG_OK;
}

/* On failure too, `*out` may hold a record. */
static kg_status create(kg_launch *launch, names n, size_t directions, kg_record **out,
                        kg_error **error)
{
    bool is_countable = directions < INT32_MAX;
    kg_record *record = *out =
        is_countable ? calloc(1, sizeof *record + (directions + 1) * sizeof(kg_frame *)) : NULL;
    if (!record) {
        kg_fail_memory(error);
        return KG_OUT_OF_MEMORY;
    }
    record->kernel = kg_kernel_retain(launch->kernel);
    record->seed_count = n.seeded_count;
    record->name_count = n.seeded_count + n.wrt_count;
    record->ports = (kg_ports){launch->kernel, KG_BACKWARD, directions,
                               .items = calloc(record->name_count + 1, 2 * sizeof(kg_port))};
    KG_TRY(record->ports.items ? mark_names(launch, n, record, error) : kg_fail_memory(error));
    return directions ? KG_OK : kg_start_call(launch, record->frames, error);
}

static void discard(kg_record **record)
{
    kg_record_destroy(*record);
    *record = NULL;
}

kg_status kg_launch_record(kg_launch *launch, const char *const *seeded, size_t seeded_count,
                           const char *const *wrt, size_t wrt_count, kg_record **out,
                           kg_error **error)
{
    kg_status status = create(launch, (names){seeded, wrt, seeded_count, wrt_count}, 0, out, error);
    if (status == KG_OK)
        status = kg_execute((*out)->frames[0], KG_FORWARD, error);
    if (status != KG_OK)
        discard(out);
    return status;
}

kg_status kg_launch_record_jvp(kg_launch *launch, const kg_tangent *tangents, size_t count,
                               size_t directions, const char *const *seeded, size_t seeded_count,
                               const char *const *wrt, size_t wrt_count, kg_record **out,
                               kg_error **error)
{
    kg_status status =
        create(launch, (names){seeded, wrt, seeded_count, wrt_count}, directions, out, error);
    if (status == KG_OK)
        status = directions
                     ? kg_run_directions(launch, tangents, count, directions, (*out)->frames, error)
                     : kg_execute((*out)->frames[0], KG_FORWARD, error);
    if (status == KG_OK)
        (*out)->takes_tangents = true;
    else
        discard(out);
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
    kg_status status = create(launch, (names){seeded, wrt, seeded_count, wrt_count}, 0, out, error);
    if (status != KG_OK || saves_values((*out)->frames[0]->program->plan))
        discard(out);
    return status;
}

static void set_memory(const kg_record *record, kg_port *ports, const void *const *inputs,
                       void *const *outputs)
{
    for (size_t i = 0; i < record->name_count; i++) {
        if (ports[i].is_output)
            ports[i].memory = outputs ? outputs[i - record->seed_count] : NULL;
        else
            ports[i].memory = inputs ? (void *)inputs[i] : NULL;
    }
}

kg_status kg_record_backward_jvp(kg_record *record, const void *const *seeds,
                                 const void *const *seed_tangents, void *const *gradients,
                                 void *const *gradient_tangents, void *stream, kg_error **error)
{
    if (!record->takes_tangents && (seed_tangents || gradient_tangents))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "this record was made without tangents; make it by kg_launch_record_jvp");
    set_memory(record, record->ports.items, seeds, gradients);
    set_memory(record, record->ports.items + record->name_count, seed_tangents, gradient_tangents);
    KG_TRY(kg_check_ports(record->frames[0], &record->ports, error));
    for (size_t k = 0; k < (gradient_tangents ? frame_count(record) : 1); k++) {
        record->frames[k]->stream = stream;
        KG_TRY(kg_run_with_ports(record->frames[k], &record->ports, k, error));
    }
    return KG_OK;
}

kg_status kg_record_backward(kg_record *record, const void *const *seeds, void *const *gradients,
                             void *stream, kg_error **error)
{
    return kg_record_backward_jvp(record, seeds, NULL, gradients, NULL, stream, error);
}

bool kg_record_reads(const kg_record *record, const char *name)
{
    const kg_program *program = record->frames[0]->program;
    size_t index;
    if (kg_find_parameter(record->kernel, name, &index, NULL) != KG_OK ||
        !record->kernel->parameters[index].is_buffer)
        return false;
    return kg_backward_reads(program->plan,
                             record->kernel->places[program->variant->usages[index].same_as]);
}

void kg_record_move_buffer(kg_record *record, size_t parameter, void *data)
{
    for (size_t k = 0; k < frame_count(record); k++)
        record->frames[k]->addresses[record->kernel->places[parameter]] = data;
}

size_t kg_record_workspace_bytes(const kg_record *record)
{
    size_t bytes = record->frames[0]->most_bytes;
    for (size_t k = 1; k < frame_count(record); k++)
        bytes += record->frames[k]->held_bytes;
    return bytes;
}

kg_status kg_record_explain(kg_record *record, const char **out, kg_error **error)
{
    free(record->explanation);
    kg_status status = kg_explain(record->frames[0], record->kernel, &record->explanation, error);
    *out = record->explanation;
    return status;
}

void kg_record_destroy(kg_record *record)
{
    if (!record)
        return;
    for (size_t k = 0; k < frame_count(record); k++)
        kg_frame_destroy(record->frames[k]);
    kg_kernel_destroy(record->kernel);
    free(record->ports.items);
    free(record->explanation);
    free(record);
}
