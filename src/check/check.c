/* kg_launch_check: watches the kernel on the machine, then compares its derivatives. */
#include "check/examination.h"

#include "ad/prepare.h"
#include "ad/rules.h"
#include "base/limits.h"
#include "check/prepare.h"
#include "lower/apple.h"
#include "opt/opt.h"

#include <inttypes.h>

void kg_require(const kg_examination *e, kg_status status)
{
    if (status != KG_OK)
        kg_raise(e->arena, status, KG_NOWHERE, "the check cannot go on");
}

void kg_excuse(kg_examination *e, const char *consequence)
{
    const char *message = kg_error_message(e->failure), *file = kg_error_file(e->failure);
    const char *cause = strstr(message + (file ? strlen(file) : 0), "error: ");
    cause = cause ? cause + strlen("error: ") : message;
    kg_remark_warning(&e->remarks,
                      (kg_position){file, kg_error_line(e->failure), kg_error_column(e->failure)},
                      "%s, because %.*s", consequence, (int)strcspn(cause, "\n"), cause);
    kg_error_destroy(e->failure);
    e->failure = NULL;
}

static void find_own_derivatives(kg_examination *e)
{
    if (e->module->backward) {
        e->own_derivatives =
            kg_format(e->arena, "the backward kernel `%s`", e->module->backward->name);
        e->own_position = e->module->backward->position;
        return;
    }
    KG_WALK (inst, e->module->functions.items[0]->body) {
        if (inst->op != KG_OP_RULE)
            continue;
        const char *name = kg_format(e->arena, "`%s`", inst->text);
        if (!e->own_derivatives) {
            e->own_derivatives = kg_format(e->arena, "the rule of %s", name);
            e->own_position = inst->position;
        } else if (!strstr(e->own_derivatives, name)) {
            e->own_derivatives = kg_format(e->arena, "%s or of %s", e->own_derivatives, name);
        }
    }
}

static bool has_derivatives(const kg_examination *e)
{
    bool has_input = false, has_output = false;
    for (size_t i = 0; i < e->subjects.count; i++) {
        has_input |= e->subjects.items[i].is_input;
        has_output |= e->subjects.items[i].is_output;
    }
    return has_input && has_output && e->block_count > 0;
}

/* Planning it refuses what it cannot serve, and tells it which buffers are null. */
static void prepare_backward(const kg_examination *e, kg_plan *plan)
{
    bool *sources = KG_NEW_ARRAY(e->arena, bool, e->launch->kernel->parameter_count);
    bool *sinks = KG_NEW_ARRAY(e->arena, bool, e->launch->kernel->parameter_count);
    for (size_t i = 0; i < e->subjects.count; i++) {
        sources[e->subjects.items[i].parameter] = e->subjects.items[i].is_input;
        sinks[e->subjects.items[i].parameter] = e->subjects.items[i].is_output;
    }
    kg_plan_own_backward(plan, &(kg_request){.sources = sources, .sinks = sinks});
    kg_prepare_to_watch(e->module->backward);
}

static void open_cpu(kg_examination *e)
{
    kg_device *own = e->launch->device;
    if (strcmp(own->backend->functions->kind, "cpu") == 0)
        e->cpu = kg_device_retain(own);
    else
        kg_require(e, kg_device_open("cpu", &e->cpu, &e->failure));
}

/* The machine runs the earliest threads first, so they would wait for ever. */
static void refuse_waiting(const kg_examination *e, const kg_function *function)
{
    const kg_value *wait = kg_find_wait(function, true);
    if (wait)
        kg_raise(e->arena, KG_UNSUPPORTED, wait->position,
                 "this loop waits for another thread, which can be neither checked nor "
                 "differentiated; use a barrier or a second launch");
}

static void summarise(kg_examination *e, const char *name)
{
    kg_text *report = &e->remarks.report;
    kg_text_print(report,
                  "`%s` has no bad access, race, divergent barrier, bad mask, "
                  "uninitialised read or NaN in ",
                  name);
    if (e->examined_blocks < e->block_count)
        kg_text_print(report,
                      "a sample of %" PRIu64 " of its %" PRIu64
                      " blocks; --all-blocks checks the rest\n",
                      e->examined_blocks, e->block_count);
    else
        kg_text_print(report, "its %" PRIu64 " block%s\n", e->block_count,
                      e->block_count == 1 ? "" : "s");
}

typedef struct rewriting {
    const kg_examination *examination;
    kg_function *function;
} rewriting;

static void follow_float_bits(void *data)
{
    const rewriting *job = data;
    const kg_examination *e = job->examination;
    bool *sources = KG_NEW_ARRAY(e->arena, bool, e->module->buffers.count);
    bool *sinks = KG_NEW_ARRAY(e->arena, bool, e->module->buffers.count);
    bool *scalars = KG_NEW_ARRAY(e->arena, bool, e->module->scalars.count);
    for (size_t i = 0; i < e->subjects.count; i++) {
        const kg_subject *subject = &e->subjects.items[i];
        uint32_t place = e->launch->kernel->places[subject->parameter];
        (subject->buffer ? sources : scalars)[place] = subject->is_input;
        if (subject->buffer)
            sinks[place] = subject->is_output;
    }
    if (kg_follow_float_bits(job->function, sources, scalars, sinks))
        kg_clean_up(job->function);
}

/* A user's rule may be there precisely because its function works on bits. */
static bool can_follow_floats(kg_examination *e, kg_function *function)
{
    kg_status status =
        kg_arena_guard(e->arena, follow_float_bits, &(rewriting){e, function}, &e->failure);
    if (status == KG_UNSUPPORTED && e->own_derivatives) {
        kg_excuse(e, "no derivative is compared");
        return false;
    }
    kg_require(e, status);
    return true;
}

typedef struct preparation {
    kg_examination *examination;
    kg_plan *plan;
    kg_function *watched, *plain;
} preparation;

/* It has a guard of its own, since the limits on compiling are not for the runs that follow. */
static void prepare(void *data)
{
    preparation *job = data;
    const kg_examination *e = job->examination;
    kg_function *kernel = job->watched = e->module->functions.items[0];
    kg_arena_limit(e->arena, kg_time_limit(KG_MOST_PASS_SECONDS),
                   kg_memory_limit(KG_MOST_PASS_MEGABYTES), kernel->position);
    if (has_derivatives(e) && e->module->backward)
        prepare_backward(e, job->plan);
    if (e->launch->options.settings.narrows_doubles)
        kg_prepare_as_floats(kernel);
    job->plain = kg_clone_function(kernel, kernel->name);
    kg_prepare_to_differ(job->plain);
    refuse_waiting(e, job->plain);
    if (kg_launch_target(e->launch).lacks_doubles)
        kg_refuse_doubles(job->plain);
    kg_prepare_to_watch(kernel);
}

static void examine(void *data)
{
    kg_examination *e = data;
    preparation job = {e, .plan = kg_specialise(e->arena, e->launch, e->launch->variant)};
    e->module = job.plan->module;
    find_own_derivatives(e);
    kg_find_subjects(e);
    open_cpu(e);
    kg_require(e, kg_arena_guard(e->arena, prepare, &job, &e->failure));

    kg_function *watched = job.watched, *plain = job.plain;
    bool compares = has_derivatives(e);
    bool runs_once = compares && !kg_moves_float_bits(watched);
    kg_arena *room = kg_arena_scratch(e->module->scratch);
    kg_machine *machine =
        kg_run_machine(e, room, watched, KG_WATCHING | (runs_once ? KG_DIFFERING : 0));
    kg_require_finite(e, machine);
    kg_check_leavers(e, machine);
    summarise(e, watched->name);
    if (!compares || (!runs_once && !can_follow_floats(e, plain)))
        return;
    if (!runs_once) {
        kg_arena_clear(room);
        machine = kg_run_machine(e, room, plain, KG_DIFFERING);
    }
    kg_compare_derivatives(e, machine);
}

static kg_status run_examination(kg_examination *e, char **report, kg_error **error)
{
    kg_error *raised = NULL;
    if (kg_arena_guard(e->arena, examine, e, &raised) == KG_OK)
        return !report || (*report = strdup(e->remarks.report.data)) ? KG_OK
                                                                     : kg_fail_memory(error);
    if (e->failure) {
        kg_error_destroy(raised);
        raised = e->failure;
    }
    return kg_fail_with_notes(&e->remarks, raised, error);
}

kg_status kg_launch_check(kg_launch *launch, const kg_check *check, char **report, kg_error **error)
{
    if (report)
        *report = NULL;
    KG_TRY(kg_describe_launch(launch, KG_MODE_RUN, error));
    KG_TRY(kg_merge_aliases(launch, error));
    kg_examination e = {launch, check ? *check : (kg_check){0}, .arena = kg_arena_create()};
    if (!e.arena)
        return kg_fail_memory(error);
    e.remarks.report.arena = e.remarks.notes.arena = e.arena;
    e.block_count = e.first_sampled = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    kg_status status = run_examination(&e, report, error);
    if (e.cpu)
        kg_maths_unload(&e.maths, e.cpu->backend);
    kg_device_destroy(e.cpu);
    kg_arena_destroy(e.arena);
    return status;
}
