/* Programs: compiling a variant, and keeping it with its kernel for the launches that follow. */
#include "runtime/cache.h"
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PROGRAMS = 64 };

typedef struct compilation {
    kg_program *program;
    const kg_launch *launch;
    const kg_variant *variant;
    kg_text source;
} compilation;

static void translate(void *data)
{
    compilation *job = data;
    kg_program *program = job->program;
    const kg_kernel *kernel = job->launch->kernel;
    size_t size = kg_variant_size(kernel);
    program->variant = memcpy(kg_allocate(program->arena, 1, size), job->variant, size);
    program->plan = kg_specialise(program->arena, job->launch, program->variant);
    kg_module *module = program->plan->module;
    const char *name = kg_kernel_name(kernel);
    program->titles[KG_FORWARD] = kg_format(
        program->arena, "%s`%s`", job->variant->mode == KG_MODE_JVP ? "the jvp of " : "", name);
    program->titles[KG_BACKWARD] = kg_format(program->arena, "the gradient of `%s`", name);
    kg_run_passes(program, job->launch, &job->source);
    kg_plan_finish(program->plan);
    program->verdict = kg_sample_verdict(module->quantities);
    kg_arena_clear(module->scratch);
}

kg_status kg_find_entry(const kg_program *program, kg_binary *binary, kg_step *step,
                        kg_error **error)
{
    kg_backend *backend = program->device->backend;
    uint64_t bytes = step->function->dynamic_bytes;
    KG_TRY(backend->functions->find_entry(backend, binary, step->function->name, bytes,
                                          &step->entry, error));
    step->resident_blocks = 1;
    if (!step->loops_over_blocks)
        return KG_OK;
    return backend->functions->count_resident(backend, step->entry,
                                              kg_function_threads(step->function), bytes,
                                              &step->resident_blocks, error);
}

static kg_status find_entries(kg_program *program, kg_error **error)
{
    for (kg_phase phase = 0; phase < KG_PHASE_COUNT; phase++) {
        for (size_t i = 0; i < program->plan->steps[phase].count; i++) {
            kg_step *step = program->plan->steps[phase].items[i];
            if (step->kind == KG_STEP_LAUNCH)
                KG_TRY(kg_find_entry(program, program->binary, step, error));
        }
    }
    return KG_OK;
}

static kg_status compile(kg_program *program, const kg_launch *launch, const kg_variant *variant,
                         kg_error **error)
{
    program->arena = kg_arena_create();
    if (!program->arena)
        return kg_fail_memory(error);
    compilation job = {program, launch, variant, {.arena = program->arena}};
    KG_TRY(kg_arena_guard(program->arena, translate, &job, error));
    KG_TRY(kg_device_add_sites(program->device, &program->sites, error));
    KG_TRY(kg_compile(program->device->backend, job.source.data, job.source.length,
                      &program->binary, error));
    return find_entries(program, error);
}

void kg_program_release(kg_program *program)
{
    if (!program || atomic_fetch_sub(&program->references, 1) > 1)
        return;
    kg_backend *backend = program->device->backend;
    if (program->binary)
        backend->functions->unload(backend, program->binary);
    if (program->checkpoint_binary)
        backend->functions->unload(backend, program->checkpoint_binary);
    pthread_mutex_destroy(&program->lock);
    kg_device_destroy(program->device);
    kg_arena_destroy(program->arena);
    free(program);
}

static bool serves(kg_program *program, const kg_launch *launch, const kg_variant *variant)
{
    if (program->device != launch->device ||
        memcmp(program->variant, variant, kg_variant_size(launch->kernel)) != 0)
        return false;
    kg_launch_facts facts = {
        launch->scalars, launch->sizes, {launch->grid[0], launch->grid[1], launch->grid[2]}};
    return kg_guards_hold(program->plan->module->quantities, &facts, &program->verdict);
}

static kg_program *look_up(const kg_launch *launch, const kg_variant *variant)
{
    kg_kernel *kernel = launch->kernel;
    pthread_mutex_lock(&kernel->lock);
    kg_program **link = &kernel->programs;
    while (*link && !serves(*link, launch, variant))
        link = &(*link)->next;
    kg_program *found = *link;
    if (found) {
        *link = found->next;
        found->next = kernel->programs;
        kernel->programs = found;
        atomic_fetch_add(&found->references, 1);
    }
    pthread_mutex_unlock(&kernel->lock);
    return found;
}

static void remember(kg_kernel *kernel, kg_program *program)
{
    atomic_fetch_add(&program->references, 1);
    pthread_mutex_lock(&kernel->lock);
    program->next = kernel->programs;
    kernel->programs = program;
    kg_program **link = &kernel->programs;
    for (int i = 0; *link && i < MOST_PROGRAMS; i++)
        link = &(*link)->next;
    kg_program *oldest = *link;
    *link = NULL;
    pthread_mutex_unlock(&kernel->lock);
    kg_program_release(oldest);
}

kg_status kg_find_program(const kg_launch *launch, const kg_variant *variant, kg_program **out,
                          kg_error **error)
{
    *out = launch->options.dump ? NULL : look_up(launch, variant);
    if (*out)
        return KG_OK;
    /* No lock is held, so two threads may both compile; either result serves. */
    kg_program *program = calloc(1, sizeof *program);
    if (!program)
        return kg_fail_memory(error);
    atomic_init(&program->references, 1);
    pthread_mutex_init(&program->lock, NULL);
    program->device = kg_device_retain(launch->device);
    kg_status status = compile(program, launch, variant, error);
    if (status != KG_OK) {
        kg_program_release(program);
        return status;
    }
    remember(launch->kernel, program);
    *out = program;
    return KG_OK;
}
