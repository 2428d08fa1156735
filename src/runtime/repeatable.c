/* Whether a kernel may be run twice in place of once. Frameworks that ask for results and for their
 * derivatives in separate calls need that: with slots handed out by an atomic, the second run would
 * give the derivative of another arrangement. In a kernel without races, only what an atomic
 * returns or exchanges depends on the order of the threads. */
#include "ad/forward.h"
#include "ad/rules.h"
#include "ir/text.h"
#include "opt/opt.h"
#include "runtime/runtime.h"

typedef struct inspection {
    const kg_kernel *kernel;
    kg_arena *arena;
} inspection;

static void inspect(void *data)
{
    const inspection *job = data;
    kg_module *module = kg_parse_module(job->arena, job->kernel->text, job->kernel->text_length);
    kg_function *function = module->functions.items[0];
    kg_remove_rule_marks(function);
    kg_clean_up(function);
    if (kg_recognise_swap_loops(function))
        kg_clean_up(function);
    const kg_value *atomic = kg_find_disorder(function);
    if (atomic)
        kg_raise(job->arena, KG_UNSUPPORTED, atomic->position,
                 "this atomic makes the results of `%s` depend on the order of its threads, so "
                 "a second run may differ from the first; take results and derivatives from "
                 "one run",
                 function->name);
}

kg_status kg_kernel_check_repeatable(const kg_kernel *kernel, kg_error **error)
{
    inspection job = {kernel, kg_arena_create()};
    kg_status status =
        job.arena ? kg_arena_guard(job.arena, inspect, &job, error) : kg_fail_memory(error);
    kg_arena_destroy(job.arena);
    return status;
}
