/* The launch's arguments as the checker sees them: host copies, and where their floats lie. */
#include "check/examination.h"

#include "ad/rules.h"

static void find_fields(kg_arena *arena, kg_subject *subject, const kg_parameter *parameter)
{
    subject->period = kg_dtype_size(subject->dtype);
    if (kg_dtype_is_float(subject->dtype)) {
        KG_PUSH(arena, subject->fields, (kg_float_field){"", kg_dtype_type(subject->dtype), 0});
    } else if (parameter->dtype == KG_DTYPE_UNKNOWN && parameter->member_count) {
        subject->period = parameter->element_bytes;
        for (size_t i = 0; i < parameter->member_count; i++) {
            const kg_member *member = &parameter->members[i];
            for (size_t j = 0; kg_dtype_is_float(member->dtype) && j < member->count; j++) {
                const char *name = member->count == 1
                                       ? kg_format(arena, ".%s", member->name)
                                       : kg_format(arena, ".%s[%zu]", member->name, j);
                KG_PUSH(arena, subject->fields,
                        (kg_float_field){name, kg_dtype_type(member->dtype),
                                         member->offset + j * kg_dtype_size(member->dtype)});
            }
        }
    }
    subject->float_count = subject->size / subject->period * subject->fields.count;
}

static void read_buffer(kg_examination *e, kg_subject *subject)
{
    const kg_launch *launch = e->launch;
    uint32_t id = launch->kernel->places[subject->parameter];
    subject->buffer = e->module->buffers.items[id];
    subject->size = launch->sizes[id];
    if (strcmp(launch->device->backend->functions->kind, "cpu") == 0) {
        subject->initial = launch->addresses[id];
        return;
    }
    subject->initial = KG_NEW_ARRAY(e->arena, uint8_t, subject->size);
    kg_require(e, kg_device_read(launch->device, subject->initial, launch->addresses[id],
                                 subject->size, launch->stream, &e->failure));
}

/* NULL for a null pointer, and for a variable that keeps its initialiser. */
static kg_subject *find_subject(const kg_examination *e, size_t parameter)
{
    for (size_t i = 0; i < e->subjects.count; i++)
        if (e->subjects.items[i].parameter == e->launch->variant->usages[parameter].same_as)
            return &e->subjects.items[i];
    return NULL;
}

static void add_subject(kg_examination *e, size_t index)
{
    const kg_parameter *parameter = &e->launch->kernel->parameters[index];
    const kg_usage *usage = &e->launch->variant->usages[index];
    if (usage->is_null || usage->is_unset)
        return;
    if (usage->same_as == index) {
        kg_subject subject = {parameter->name, index, .dtype = usage->dtype,
                              .size = kg_dtype_size(usage->dtype)};
        if (parameter->is_buffer)
            read_buffer(e, &subject);
        find_fields(e->arena, &subject, parameter);
        KG_PUSH(e->arena, e->subjects, subject);
    }
    kg_subject *subject = find_subject(e, index);
    if (subject)
        subject->is_written |= parameter->is_written;
}

static void choose_named(kg_examination *e, const char *const *names, bool are_inputs)
{
    const kg_kernel *kernel = e->launch->kernel;
    for (; *names; names++) {
        size_t index;
        kg_require(e, kg_find_parameter(kernel, *names, &index, &e->failure));
        kg_subject *subject = find_subject(e, index);
        if (!subject || !subject->fields.count || (!are_inputs && !subject->is_written))
            kg_raise(e->arena, KG_BAD_ARGUMENT, kg_parameter_position(kernel, index),
                     "`%s` is no floating-point %s of this launch; name one that is", *names,
                     are_inputs ? "input" : "output");
        *(are_inputs ? &subject->is_input : &subject->is_output) = subject->float_count > 0;
    }
}

static void choose_all(const kg_examination *e, bool are_inputs)
{
    for (size_t i = 0; i < e->subjects.count; i++) {
        kg_subject *subject = &e->subjects.items[i];
        *(are_inputs ? &subject->is_input : &subject->is_output) =
            subject->float_count > 0 && (are_inputs || subject->is_written) &&
            (!e->module->backward || kg_own_backward_serves(e->module, subject->name, are_inputs));
    }
}

static void make_room(kg_arena *arena, kg_subject *subject)
{
    if (subject->is_output) {
        subject->seed = kg_allocate_table(arena, subject->size, 1);
        subject->final_tangent = kg_allocate_table(arena, subject->size, 1);
    }
    if (!subject->is_input)
        return;
    subject->tangent = kg_allocate_table(arena, subject->size, 1);
    subject->gradient = kg_allocate_table(arena, subject->size, 1);
    for (size_t i = 0; i < subject->float_count; i++)
        kg_write_float(subject->tangent, kg_field_at(subject, i),
                       kg_random_weight(subject->parameter, i));
}

void kg_find_subjects(kg_examination *e)
{
    kg_require(e, kg_device_wait(e->launch->device, e->launch->stream, &e->failure));
    for (size_t i = 0; i < e->launch->kernel->parameter_count; i++)
        add_subject(e, i);
    for (int are_inputs = 0; are_inputs < 2; are_inputs++) {
        const char *const *names = are_inputs ? e->request.wrt : e->request.of;
        if (names)
            choose_named(e, names, are_inputs);
        else
            choose_all(e, are_inputs);
    }
    for (size_t i = 0; i < e->subjects.count; i++)
        make_room(e->arena, &e->subjects.items[i]);
}

kg_subject *kg_subject_of(const kg_examination *e, const kg_buffer *buffer)
{
    for (size_t i = 0; buffer && i < e->subjects.count; i++)
        if (e->subjects.items[i].buffer == buffer)
            return &e->subjects.items[i];
    return NULL;
}

const char *kg_float_name(kg_arena *arena, kg_float_place place)
{
    const kg_subject *subject = place.subject;
    if (!subject->buffer)
        return kg_format(arena, "`%s`", subject->name);
    return kg_format(arena, "%s[%zu]%s", subject->name, place.index / subject->fields.count,
                     kg_field_at(subject, place.index).name);
}
