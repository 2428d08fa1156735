/* Running a formula and its backward pass on arrays. */
#include "formula/recipes.h"

#include <stdlib.h>
#include <string.h>

struct kg_evaluation {
    kg_formula *formula;
    kg_context *context;
    kg_recipe *recipe;
    kg_array *saved[]; /* by the recipe's own arrays; NULL where it is not saved */
};

/* One call. It owns the copies that it makes of arguments, and the schedule's arrays. */
typedef struct call {
    kg_formula *formula;
    kg_context *context;
    kg_arguments arguments;
    bool is_copy[KG_OWN_SLOTS];
    kg_recipe *recipe;
    kg_array **slots;
} call;

/* Whether `slot` shares memory with one of the `count` slots from `first` on. With `is_wrapped`,
 * only memory that is wrapped twice counts. */
static bool overlaps(const call *c, size_t slot, size_t first, size_t count, bool is_wrapped)
{
    kg_array *const *slots = c->arguments.slots;
    for (size_t i = first; i < first + count && slots[slot]; i++) {
        const kg_storage *x = slots[slot]->storage, *y = slots[i] ? slots[i]->storage : NULL;
        if (x == y ? !is_wrapped
                   : y && kg_ranges_overlap(x->data, kg_storage_bytes(x), y->data,
                                            kg_storage_bytes(y)))
            return true;
    }
    return false;
}

static kg_status read_from_copy(call *c, size_t slot, kg_error **error)
{
    kg_array *copy;
    KG_TRY(kg_array_copy_storage(c->arguments.slots[slot], &copy, error));
    c->arguments.slots[slot] = copy;
    c->is_copy[slot] = true;
    return KG_OK;
}

static kg_status find_recipe(call *c, kg_recipe *value, bool is_saving, kg_error **error)
{
    kg_signature signature;
    signature.device = c->context->device;
    signature.is_saving = is_saving;
    signature.allows_blas =
        !c->context->options.settings.is_apple && !(value && !value->signature->allows_blas);
    kg_sign_call(c->formula, &c->arguments, &signature);
    return kg_find_recipe(c->formula, value, &signature, &c->recipe, error);
}

static kg_status fill_slots(call *c, kg_error **error)
{
    const kg_schedule *schedule = &c->recipe->schedule;
    c->slots = (kg_array **)calloc((size_t)schedule->first_slot + schedule->arrays.count,
                                   sizeof *c->slots);
    if (!c->slots)
        return kg_fail_memory(error);
    memcpy((void *)c->slots, (void *)c->arguments.slots, sizeof c->arguments.slots);
    return KG_OK;
}

static kg_status run_schedule(const call *c, kg_error **error)
{
    return kg_schedule_run(&c->recipe->schedule, &c->formula->shelf, c->context, c->slots,
                           c->arguments.numbers, error);
}

static void end_call(const call *c)
{
    for (size_t i = 0; i < KG_OWN_SLOTS; i++)
        if (c->is_copy[i])
            kg_array_destroy(c->arguments.slots[i]);
    for (size_t i = 0; c->slots && i < c->recipe->schedule.arrays.count; i++)
        kg_array_destroy(c->slots[(size_t)c->recipe->schedule.first_slot + i]);
    free((void *)c->slots);
}

/* ---- The value ---- */

static kg_status save(call *c, kg_evaluation **out, kg_error **error)
{
    const kg_schedule *schedule = &c->recipe->schedule;
    kg_evaluation *saved = calloc(1, sizeof *saved + schedule->arrays.count * sizeof(kg_array *));
    if (!saved)
        return kg_fail_memory(error);
    *saved = (kg_evaluation){c->formula, kg_context_retain(c->context), c->recipe};
    atomic_fetch_add(&c->formula->references, 1);
    c->recipe->users++;
    for (size_t i = 0; i < schedule->arrays.count; i++)
        if (schedule->arrays.items[i].is_saved)
            saved->saved[i] = kg_array_retain(c->slots[KG_OWN_SLOTS + i]);
    *out = saved;
    return KG_OK;
}

static kg_status check_operands(const call *c, kg_error **error)
{
    const kg_statement *s = &c->formula->statement;
    kg_array *const *slots = c->arguments.slots;
    for (size_t i = 0; i < s->operands.count; i++)
        if (slots[i] && slots[i]->context != c->context)
            return kg_fail(error, KG_BAD_ARGUMENT,
                           "`%s` belongs to another context; copy it into this one",
                           s->operands.items[i].name);
    return KG_OK;
}

/* The right side sees the targets as they were. */
static kg_status copy_overwritten(call *c, bool is_saving, kg_error **error)
{
    const kg_statement *s = &c->formula->statement;
    int64_t offsets[KG_SEED_SLOTS] = {0};
    for (size_t i = 0; i < KG_SEED_SLOTS; i++)
        offsets[i] = c->arguments.slots[i] ? c->arguments.slots[i]->offset : 0;
    bool has_copies = false;
    for (size_t i = 0; i < s->operands.count; i++) {
        if (!s->operands.items[i].is_read ||
            (!overlaps(c, i, KG_RESULT_SLOTS, s->results.count, true) &&
             kg_can_read_in_place(&c->recipe->problem, i, offsets)))
            continue;
        KG_TRY(read_from_copy(c, i, error));
        has_copies = true;
    }
    return has_copies ? find_recipe(c, NULL, is_saving, error) : KG_OK;
}

static kg_status evaluate(call *c, kg_array **results, kg_evaluation **saved, kg_error **error)
{
    const kg_statement *s = &c->formula->statement;
    KG_TRY(check_operands(c, error));
    KG_TRY(find_recipe(c, NULL, saved != NULL, error));
    if (s->assignment != KG_DEFINE)
        KG_TRY(copy_overwritten(c, saved != NULL, error));
    KG_TRY(fill_slots(c, error));
    for (size_t i = 0; i < s->results.count; i++) {
        if (s->assignment == KG_DEFINE)
            KG_TRY(
                kg_array_allocate(c->context, &c->recipe->problem.results[i], &results[i], error));
        else
            results[i] = kg_array_retain(c->slots[KG_RESULT_SLOTS + i]);
        c->slots[KG_RESULT_SLOTS + i] = results[i];
    }
    KG_TRY(run_schedule(c, error));
    return saved ? save(c, saved, error) : KG_OK;
}

kg_status kg_formula_run(kg_formula *formula, kg_context *context, const kg_operand *operands,
                         size_t count, kg_array **results, kg_evaluation **saved, kg_error **error)
{
    call c = {formula, .context = context};
    size_t result_count = formula->statement.results.count;
    for (size_t i = 0; i < result_count; i++)
        results[i] = NULL;
    KG_TRY(kg_take_operands(formula, operands, count, &c.arguments, error));
    pthread_mutex_lock(&formula->lock);
    kg_status status = evaluate(&c, results, saved, error);
    end_call(&c);
    pthread_mutex_unlock(&formula->lock);
    for (size_t i = 0; i < result_count; i++)
        kg_array_keep_if(status, &results[i]);
    return status;
}

/* ---- The gradient ---- */

static kg_status pull(call *c, const kg_evaluation *saved, kg_array *const *seeds,
                      const kg_gradient *gradients, kg_error **error)
{
    const kg_statement *s = &c->formula->statement;
    kg_arguments *arguments = &c->arguments;
    for (size_t i = 0; i < s->operands.count; i++) {
        const kg_gradient *gradient = &gradients[arguments->positions[i]];
        if (!gradient->array || !kg_dtype_is_float(gradient->array->layout.dtype))
            continue;
        arguments->slots[KG_GRADIENT_SLOTS + i] = gradient->array;
        arguments->is_blank[KG_GRADIENT_SLOTS + i] = gradient->is_fresh;
    }
    /* A target that is not read adds nothing to its own gradient. */
    for (size_t i = 0; i < s->results.count && s->assignment != KG_DEFINE; i++)
        if (seeds[i] && !s->operands.items[s->results.items[i]->which].is_read)
            arguments->slots[KG_GRADIENT_SLOTS + s->results.items[i]->which] = NULL;
    for (size_t i = 0; i < s->results.count; i++) {
        arguments->slots[KG_RESULT_SLOTS + i] = s->assignment == KG_DEFINE ? NULL : seeds[i];
        arguments->slots[KG_SEED_SLOTS + i] = seeds[i];
        if (overlaps(c, KG_SEED_SLOTS + i, KG_GRADIENT_SLOTS, s->operands.count, false))
            KG_TRY(read_from_copy(c, KG_SEED_SLOTS + i, error));
    }
    KG_TRY(find_recipe(c, saved->recipe, true, error));
    KG_TRY(fill_slots(c, error));
    memcpy((void *)&c->slots[KG_OWN_SLOTS], (const void *)saved->saved,
           saved->recipe->schedule.arrays.count * sizeof *c->slots);
    return run_schedule(c, error);
}

kg_status kg_formula_pull(kg_evaluation *saved, const kg_operand *operands, size_t count,
                          kg_array *const *seeds, const kg_gradient *gradients, kg_error **error)
{
    call c = {saved->formula, .context = saved->context};
    KG_TRY(kg_take_operands(c.formula, operands, count, &c.arguments, error));
    pthread_mutex_lock(&c.formula->lock);
    kg_status status = pull(&c, saved, seeds, gradients, error);
    end_call(&c);
    pthread_mutex_unlock(&c.formula->lock);
    return status;
}

void kg_evaluation_destroy(kg_evaluation *saved)
{
    if (!saved)
        return;
    for (size_t i = 0; i < saved->recipe->schedule.arrays.count; i++)
        kg_array_destroy(saved->saved[i]);
    saved->recipe->users--;
    kg_formula_destroy(saved->formula);
    kg_context_destroy(saved->context);
    free(saved);
}
