/* Prints a formula's kernels and those of its gradient, with the launches that the library would
 * make for operands like the given ones. */
#include "emit/emit.h"
#include "formula/recipes.h"
#include "runtime/diff.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct printing {
    kg_formula *formula;
    kg_arguments arguments;
    kg_array results[KG_MOST_RESULTS];
    kg_storage storages[KG_MOST_RESULTS + KG_MOST_OPERANDS];
    kg_array gradients[KG_MOST_OPERANDS];
    kg_backend backend;
    kg_device device;
    kg_recipe *recipes[2]; /* the value, and the gradient */
    kg_arena *arena;
    kg_text text;
} printing;

/* ---- The two recipes ---- */

static bool is_listed(const char *const *names, const char *name)
{
    while (names && *names && strcmp(*names, name) != 0)
        names++;
    return !names || *names;
}

static kg_status check_names(const kg_formula *formula, const char *const *names,
                             const char *(*name_at)(const kg_formula *, size_t), kg_error **error)
{
    for (; names && *names; names++) {
        size_t i = 0;
        while (name_at(formula, i) && strcmp(name_at(formula, i), *names) != 0)
            i++;
        if (!name_at(formula, i))
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "the formula has no %s called `%s`; name one of its own",
                           name_at == kg_formula_result ? "result" : "operand", *names);
    }
    return KG_OK;
}

/* A row-major array of that shape, with no memory. */
static kg_array *imagine(kg_array *array, kg_storage *storage, const kg_layout *like)
{
    kg_layout layout;
    kg_layout_make(like->dtype, like->rank, like->shape, &layout, NULL);
    storage->count = (size_t)kg_layout_count(&layout);
    *array = kg_array_on_stack(storage, 0, &layout);
    return array;
}

static void imagine_derivatives(printing *p, const kg_diff *diff)
{
    const kg_statement *s = &p->formula->statement;
    kg_array **slots = p->arguments.slots;
    for (size_t i = 0; i < s->results.count; i++) {
        const kg_layout *layout = &p->recipes[0]->problem.results[i];
        if (kg_dtype_is_float(layout->dtype) && is_listed(diff->of, s->results.items[i]->name))
            slots[KG_SEED_SLOTS + i] = imagine(&p->results[i], &p->storages[i], layout);
        slots[KG_RESULT_SLOTS + i] = s->assignment == KG_DEFINE ? NULL : slots[KG_SEED_SLOTS + i];
    }
    for (size_t i = 0; i < s->operands.count; i++) {
        const kg_operand_use *use = &s->operands.items[i];
        if (!slots[i] || !kg_dtype_is_float(slots[i]->layout.dtype) || !use->is_read ||
            !is_listed(diff->wrt, use->name))
            continue;
        slots[KG_GRADIENT_SLOTS + i] =
            imagine(&p->gradients[i], &p->storages[KG_MOST_RESULTS + i], &slots[i]->layout);
        p->arguments.is_blank[KG_GRADIENT_SLOTS + i] = true;
    }
}

static kg_status plan(printing *p, size_t which, kg_error **error)
{
    kg_signature signature = {.is_saving = true};
    kg_sign_call(p->formula, &p->arguments, &signature);
    KG_TRY(kg_recipe_create(p->formula, which ? p->recipes[0] : NULL, &signature,
                            &p->backend.target, &p->recipes[which], error));
    const kg_schedule *schedule = &p->recipes[which]->schedule;
    for (size_t i = 0; i < schedule->jobs.count; i++)
        if (schedule->jobs.items[i]->kind == KG_JOB_LAUNCH)
            KG_TRY(kg_job_prepare(schedule->jobs.items[i], &p->formula->shelf, &p->device, error));
    return KG_OK;
}

/* ---- The text ---- */

static const char *slot_title(const printing *p, int slot)
{
    const kg_recipe *gradient = p->recipes[1];
    if (slot >= KG_OWN_SLOTS)
        return kg_format(p->arena, "scratch%d", slot - KG_OWN_SLOTS);
    const kg_view *view = gradient->problem.views[slot];
    return (view ? view : p->recipes[0]->problem.views[slot])->name;
}

static const char *spell_scalar(const printing *p, const kg_scalar_source *source)
{
    if (source->kind == KG_FIXED)
        return kg_format(p->arena, "%" PRId64, source->value);
    if (source->kind != KG_OFFSET)
        return p->formula->statement.operands.items[source->which].name;
    return kg_format(p->arena, "%" PRId64,
                     p->arguments.slots[source->which]->offset / source->value);
}

static kg_function *compile(printing *p, const kg_job *job, size_t number)
{
    kg_launch *launch = job->launch;
    kg_variant *variant = memset(launch->variant, 0, kg_variant_size(launch->kernel));
    variant->switches = launch->options.switches;
    memcpy(variant->block, job->block, sizeof variant->block);
    for (size_t i = 0; i < launch->kernel->parameter_count; i++)
        variant->usages[i] = (kg_usage){.same_as = (uint32_t)i,
                                        .dtype = (uint8_t)launch->kernel->parameters[i].dtype,
                                        .is_aligned = true};
    launch->options.trusts_indices = true;
    kg_program program = {.device = &p->device, .variant = variant, .arena = p->arena};
    program.plan = kg_specialise(p->arena, launch, variant);
    kg_function *function = program.plan->module->functions.items[0];
    kg_run_passes(&program, launch, NULL);
    /* The passes have made it an identifier, and ended it with its number in a file of its own. */
    int stem = (int)(strrchr(function->name, '_') - function->name);
    function->name = kg_format(p->arena, "%.*s_%zu", stem, function->name, number);
    return function;
}

static const char *spell_input(const printing *p, const kg_job *job, const kg_module *module,
                               const kg_value *input)
{
    int parameter =
        input->buffer ? input->buffer->parameter : module->scalars.items[input->imm].parameter;
    if (parameter < 0)
        return "fault";
    if (input->buffer)
        return slot_title(p, job->slots.items[parameter]);
    return spell_scalar(p, &job->scalars.items[(size_t)parameter - job->slots.count]);
}

static void list_launch(printing *p, const kg_job *job, const kg_function *function)
{
    kg_values inputs = kg_function_inputs(function);
    kg_text_print(&p->text, " *   %s<<<%u, dim3(%u, %u)>>>(", function->name, job->grid[0],
                  job->block[0], job->block[1]);
    for (size_t i = 0; i < inputs.count; i++)
        kg_text_print(&p->text, "%s%s", i ? ", " : "",
                      spell_input(p, job, function->module, inputs.items[i]));
    kg_text_print(&p->text, ")\n");
}

static void print_schedule(printing *p, const kg_schedule *schedule, kg_printer *printer,
                           kg_text *kernels, size_t *count)
{
    for (size_t i = 0; i < schedule->arrays.count; i++) {
        const kg_view *view = schedule->arrays.items[i].view;
        kg_text_print(&p->text, " *   allocate %s: %" PRId64 " of %s, for %s\n",
                      slot_title(p, view->slot), view->storage_count,
                      kg_dtype_name(view->layout.dtype), view->name);
    }
    for (size_t i = 0; i < schedule->jobs.count; i++) {
        const kg_job *job = schedule->jobs.items[i];
        if (job->kind == KG_JOB_ZERO) {
            kg_text_print(&p->text, " *   zero %s\n", slot_title(p, job->slot));
            continue;
        }
        const kg_function *function = compile(p, job, (*count)++);
        list_launch(p, job, function);
        kg_text_print(kernels, "\n%s", kg_print_kernel(printer, function));
    }
}

static void print(void *data)
{
    printing *p = data;
    kg_printer *printer = kg_printer_create(p->arena, &p->backend.target);
    kg_text kernels = {.arena = p->arena};
    size_t count = 0;
    kg_text_print(
        &p->text,
        "/* %s\n *\n * Printed by kerngrad %s for the shapes that it was given. Arrays are "
        "aligned to 16 bytes, and\n * d_NAME is a row-major seed or gradient.\n",
        kg_comment_text(p->arena, p->formula->statement.start.text), kg_version());
    for (size_t i = 0; i < KG_LENGTH(p->recipes); i++) {
        kg_text_print(&p->text, " *\n * %s\n", i ? "Then the gradient:" : "The value:");
        print_schedule(p, &p->recipes[i]->schedule, printer, &kernels, &count);
    }
    kg_text_print(&p->text, " */\n");
    if (p->backend.target.dialect == KG_DIALECT_C)
        kg_emit(&p->text, NULL, 0, &p->backend.target); /* its includes */
    kg_text_print(&p->text, "%s%s", kg_printed_definitions(printer),
                  kernels.data ? kernels.data : "");
}

static kg_status plan_and_print(printing *p, const kg_diff *diff, kg_error **error)
{
    if (diff->is_forward)
        return kg_fail(error, KG_UNSUPPORTED,
                       "a formula is printed in reverse mode alone; leave the mode out");
    KG_TRY(check_names(p->formula, diff->of, kg_formula_result, error));
    KG_TRY(check_names(p->formula, diff->wrt, kg_formula_operand, error));
    KG_TRY(kg_find_printed_target(diff->target, &p->backend.target, error));
    KG_TRY(plan(p, 0, error));
    imagine_derivatives(p, diff);
    KG_TRY(plan(p, 1, error));
    return kg_arena_guard(p->arena, print, p, error);
}

kg_status kg_formula_diff(kg_formula *formula, const kg_operand *operands, size_t count,
                          const kg_diff *diff, char **out, kg_error **error)
{
    *out = NULL;
    printing p = {.formula = formula};
    KG_TRY(kg_take_operands(formula, operands, count, &p.arguments, error));
    p.text.arena = p.arena = kg_arena_create();
    if (!p.arena)
        return kg_fail_memory(error);
    p.device.backend = &p.backend;
    atomic_init(&p.device.references, 1); /* which is never given up */
    pthread_mutex_lock(&formula->lock);
    kg_status status = plan_and_print(&p, diff ? diff : &(kg_diff){0}, error);
    pthread_mutex_unlock(&formula->lock);
    if (status == KG_OK && !(*out = strdup(p.text.data)))
        status = kg_fail_memory(error);
    kg_recipe_destroy(p.recipes[1]);
    kg_recipe_destroy(p.recipes[0]);
    kg_arena_destroy(p.arena);
    return status;
}
