/* Runs a launch or its derivatives as a user would, on copies of its buffers. */
#include "check/examination.h"

/* The device's copies for one subject. */
typedef struct copies {
    void *contents, *given, *wanted;
} copies;

typedef struct trial {
    kg_examination *examination;
    kg_device *device;
    void *stream;
    kg_launch *launch;
    copies *copies; /* by subject */
    kg_error **error;
} trial;

static kg_status upload(const trial *t, const uint8_t *host, uint64_t bytes, void **out)
{
    KG_TRY(kg_device_allocate(t->device, bytes, t->stream, out, t->error));
    return host ? kg_device_write(t->device, *out, host, bytes, t->stream, t->error) : KG_OK;
}

static kg_options choose_options(const kg_examination *e, kg_trial kind)
{
    const kg_switches rounding = (kg_switches)1 << KG_SWITCH_FUSE |
                                 (kg_switches)1 << KG_SWITCH_REDUCTIONS |
                                 (kg_switches)1 << KG_SWITCH_VECTOR_MATHS;
    kg_options options = e->launch->options;
    options.dump = options.dump_file = NULL;
    options.switches &= kind == KG_BIT_FOR_BIT ? ~rounding : KG_ALL_SWITCHES;
    options.settings.ignores_rules |= kind == KG_WITHOUT_RULES;
    /* The machine has not seen the accesses of the other blocks. */
    options.settings.is_checked |= e->examined_blocks < e->block_count;
    return options;
}

static kg_status copy_launch(trial *t, kg_trial kind)
{
    const kg_launch *own = t->examination->launch;
    const kg_kernel *kernel = own->kernel;
    KG_TRY(kg_launch_create(own->kernel, t->device, &t->launch, t->error));
    kg_launch *copy = t->launch;
    copy->stream = t->stream;
    copy->options = choose_options(t->examination, kind);
    size_t buffers = kernel->module->buffers.count;
    memcpy(copy->sizes, own->sizes, buffers * sizeof *own->sizes);
    memcpy(copy->offsets, own->offsets, buffers * sizeof *own->offsets);
    memcpy(copy->scalars, own->scalars, kernel->module->scalars.count * sizeof *own->scalars);
    memcpy(copy->dtypes, own->dtypes, kernel->parameter_count * sizeof *own->dtypes);
    memcpy(copy->is_set, own->is_set, kernel->parameter_count * sizeof *own->is_set);
    return kg_launch_set_shape(copy, own->grid, own->block, own->shared_bytes, t->error);
}

static kg_status bind_buffer(const trial *t, const kg_subject *subject, copies *made)
{
    const kg_launch *own = t->examination->launch;
    const kg_kernel *kernel = own->kernel;
    KG_TRY(upload(t, subject->initial, subject->size, &made->contents));
    for (size_t i = 0; i < kernel->parameter_count; i++)
        if (own->variant->usages[i].same_as == subject->parameter)
            t->launch->addresses[kernel->places[i]] = made->contents;
    return KG_OK;
}

static kg_status prepare_subject(const trial *t, const kg_subject *subject, copies *made,
                                 bool is_forward)
{
    if (subject->buffer)
        KG_TRY(bind_buffer(t, subject, made));
    const uint8_t *given = is_forward ? subject->tangent : subject->seed;
    if (given && subject->buffer)
        KG_TRY(upload(t, given, subject->size, &made->given));
    if (is_forward ? subject->is_output : subject->is_input)
        KG_TRY(upload(t, NULL, subject->size, &made->wanted));
    return KG_OK;
}

/* Room for one entry for each subject. It is made first, since making it may leave the guard. */
typedef struct lists {
    kg_tangent *tangents;
    const char **seeded, **wrt;
    void **seeds, **gradients;
} lists;

static kg_status run_forward(const trial *t, const lists *l)
{
    size_t count = 0;
    for (size_t i = 0; i < t->examination->subjects.count; i++) {
        const kg_subject *subject = &t->examination->subjects.items[i];
        if (!subject->is_input && !subject->is_output)
            continue;
        double scalar =
            subject->buffer ? 0 : kg_read_float(subject->tangent, kg_field_at(subject, 0));
        l->tangents[count++] =
            (kg_tangent){subject->name, t->copies[i].given, t->copies[i].wanted, scalar};
    }
    return kg_launch_jvp(t->launch, l->tangents, count, t->error);
}

static kg_status run_reverse(const trial *t, const lists *l)
{
    size_t seeds = 0, gradients = 0;
    for (size_t i = 0; i < t->examination->subjects.count; i++) {
        const kg_subject *subject = &t->examination->subjects.items[i];
        if (subject->is_output) {
            l->seeded[seeds] = subject->name;
            l->seeds[seeds++] = t->copies[i].given;
        }
        if (subject->is_input) {
            l->wrt[gradients] = subject->name;
            l->gradients[gradients++] = t->copies[i].wanted;
        }
    }
    kg_record *record;
    KG_TRY(kg_launch_record(t->launch, l->seeded, seeds, l->wrt, gradients, &record, t->error));
    kg_status status = kg_record_backward(record, (const void *const *)l->seeds, l->gradients,
                                          t->stream, t->error);
    kg_record_destroy(record);
    return status;
}

static kg_status run(trial *t, const lists *l, kg_trial kind, bool is_forward)
{
    const kg_subject *subjects = t->examination->subjects.items;
    size_t count = t->examination->subjects.count;
    KG_TRY(copy_launch(t, kind));
    for (size_t i = 0; i < count; i++)
        KG_TRY(prepare_subject(t, &subjects[i], &t->copies[i], is_forward));
    KG_TRY(is_forward ? run_forward(t, l) : run_reverse(t, l));
    for (size_t i = 0; i < count; i++)
        if (t->copies[i].wanted)
            KG_TRY(kg_device_read(t->device,
                                  is_forward ? subjects[i].final_tangent : subjects[i].gradient,
                                  t->copies[i].wanted, subjects[i].size, t->stream, t->error));
    return KG_OK;
}

static trial start(kg_examination *e, kg_trial kind)
{
    bool is_on_cpu = kind == KG_BIT_FOR_BIT;
    return (trial){e,
                   is_on_cpu ? e->cpu : e->launch->device,
                   is_on_cpu ? NULL : e->launch->stream,
                   NULL,
                   KG_NEW_ARRAY(e->arena, copies, e->subjects.count),
                   &e->failure};
}

/* Hands on `status`. */
static kg_status finish(const trial *t, kg_status status)
{
    for (size_t i = 0; i < t->examination->subjects.count; i++) {
        kg_device_free(t->device, t->copies[i].contents, t->stream);
        kg_device_free(t->device, t->copies[i].given, t->stream);
        kg_device_free(t->device, t->copies[i].wanted, t->stream);
    }
    kg_launch_destroy(t->launch);
    return status;
}

kg_status kg_try_derivative(kg_examination *e, kg_trial kind, bool is_forward)
{
    size_t count = e->subjects.count;
    lists l = {KG_NEW_ARRAY(e->arena, kg_tangent, count),
               KG_NEW_ARRAY(e->arena, const char *, count),
               KG_NEW_ARRAY(e->arena, const char *, count), KG_NEW_ARRAY(e->arena, void *, count),
               KG_NEW_ARRAY(e->arena, void *, count)};
    trial t = start(e, kind);
    return finish(&t, run(&t, &l, kind, is_forward));
}

static kg_status run_plainly(trial *t, uint8_t *const *results)
{
    const kg_subject *subjects = t->examination->subjects.items;
    size_t count = t->examination->subjects.count;
    KG_TRY(copy_launch(t, KG_BIT_FOR_BIT));
    for (size_t i = 0; i < count; i++)
        if (subjects[i].buffer)
            KG_TRY(bind_buffer(t, &subjects[i], &t->copies[i]));
    KG_TRY(kg_launch_run(t->launch, t->error));
    for (size_t i = 0; i < count; i++)
        if (results[i])
            KG_TRY(kg_device_read(t->device, results[i], t->copies[i].contents, subjects[i].size,
                                  t->stream, t->error));
    return KG_OK;
}

kg_status kg_try_kernel(kg_examination *e, uint8_t *const *results)
{
    trial t = start(e, KG_BIT_FOR_BIT);
    return finish(&t, run_plainly(&t, results));
}
