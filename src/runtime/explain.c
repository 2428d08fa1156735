/* Explains a recorded launch. A program keeps only its lowered code, so the passes run again, with
 * somebody watching. The launch passes the program's guards, and so they decide as they did. */
#include "runtime/runtime.h"

#include <string.h>

typedef struct inquiry {
    const kg_frame *frame;
    kg_kernel *kernel;
    kg_arena *arena;
    kg_text text;
} inquiry;

static void explain(void *data)
{
    inquiry *job = data;
    const kg_frame *frame = job->frame;
    const kg_program *real = frame->program;
    kg_launch launch = {
        .kernel = job->kernel,
        .device = real->device,
        .grid = {frame->grid[0], frame->grid[1], frame->grid[2]},
        .options = {.switches = real->variant->switches,
                    .settings = real->variant->settings,
                    .workspace = frame->budget},
        .sizes = frame->sizes,
        .scalars = frame->scalars,
    };
    kg_program again = {.device = real->device, .variant = real->variant, .arena = job->arena};
    again.plan = kg_specialise(job->arena, &launch, again.variant);
    again.findings = kg_findings_create(again.plan);
    kg_run_passes(&again, &launch, &(kg_text){.arena = job->arena});
    kg_print_explanation(&job->text, again.findings,
                         &(kg_call_facts){real->plan, frame->sizes, frame->scalars,
                                          frame->held_bytes, frame->most_bytes});
}

kg_status kg_explain(const kg_frame *frame, kg_kernel *kernel, char **out, kg_error **error)
{
    *out = NULL;
    kg_arena *arena = kg_arena_create();
    if (!arena)
        return kg_fail_memory(error);
    inquiry job = {frame, kernel, arena, {.arena = arena}};
    kg_status status = kg_arena_guard(arena, explain, &job, error);
    if (status == KG_OK)
        *out = strdup(job.text.data);
    kg_arena_destroy(arena);
    return status == KG_OK && !*out ? kg_fail_memory(error) : status;
}
