/* Evaluating a formula, and its entry on the tape. */
#include "formula/formula.h"
#include "tape/tape.h"

#include <string.h>

typedef struct kept_operand {
    const char *name;
    bool is_array;
    double number;
    kg_use use;
} kept_operand;

typedef struct formula_entry {
    kg_entry base;
    kg_evaluation *saved;
    size_t operand_count, result_count;
    bool assigns;
    kg_use *results; /* these and the names lie behind the operands */
    kept_operand operands[];
} formula_entry;

typedef struct call {
    kg_formula *formula;
    kg_context *context;
    const kg_operand *operands;
    size_t count, result_count;
    kg_array **results;
} call;

/* ---- The way back ---- */

/* The arrays that kg_formula_pull is given. */
typedef struct pull_arrays {
    kg_operand operands[KG_MOST_OPERANDS];
    kg_gradient gradients[KG_MOST_OPERANDS];
    kg_array *seeds[KG_MOST_RESULTS];
    kg_array contents[KG_MOST_OPERANDS], gradient_views[KG_MOST_OPERANDS];
    kg_array seed_views[KG_MOST_RESULTS];
    kg_storage absent[KG_MOST_OPERANDS];
} pull_arrays;

static kg_status find_seeds(kg_tape *tape, const formula_entry *entry, pull_arrays *p,
                            kg_error **error)
{
    for (size_t i = 0; i < entry->result_count; i++) {
        const kg_use *result = &entry->results[i];
        p->seeds[i] = NULL;
        if (!kg_has_gradient(tape, result->node))
            continue;
        if (entry->assigns)
            KG_TRY(kg_open_gradient(tape, result->node, NULL, error));
        p->seed_views[i] = kg_gradient_view(tape, result);
        p->seeds[i] = &p->seed_views[i];
    }
    return KG_OK;
}

static void find_operand(const kg_tape *tape, const kept_operand *kept, pull_arrays *p, size_t i)
{
    const kg_use *use = &kept->use;
    p->operands[i] =
        (kg_operand){kept->name, kept->is_array ? &p->contents[i] : NULL, kept->number};
    if (use->version) {
        p->contents[i] = kg_use_contents(use);
    } else if (kept->is_array) {
        p->absent[i] = (kg_storage){.references = 1,
                                    .context = tape->context,
                                    .count = use->storage_count,
                                    .dtype = use->layout.dtype};
        p->contents[i] = kg_array_on_stack(&p->absent[i], use->offset, &use->layout);
    }
}

static kg_status find_gradient(kg_tape *tape, const formula_entry *entry, pull_arrays *p, size_t i,
                               kg_error **error)
{
    const kg_use *use = &entry->operands[i].use;
    kg_gradient *gradient = &p->gradients[i];
    *gradient = (kg_gradient){0};
    if (!use->node)
        return KG_OK;
    KG_TRY(kg_open_gradient(tape, use->node, &gradient->is_fresh, error));
    for (size_t j = 0; j < i; j++)
        gradient->is_fresh |= entry->operands[j].use.node == use->node && p->gradients[j].is_fresh;
    p->gradient_views[i] = kg_gradient_view(tape, use);
    gradient->array = &p->gradient_views[i];
    return KG_OK;
}

static kg_status pull_formula(kg_tape *tape, kg_entry *base, kg_error **error)
{
    const formula_entry *entry = (formula_entry *)base;
    bool has_seed = false;
    for (size_t i = 0; i < entry->result_count; i++)
        has_seed |= kg_has_gradient(tape, entry->results[i].node);
    if (!has_seed)
        return KG_OK;
    pull_arrays p;
    KG_TRY(find_seeds(tape, entry, &p, error));
    for (size_t i = 0; i < entry->operand_count; i++) {
        find_operand(tape, &entry->operands[i], &p, i);
        KG_TRY(find_gradient(tape, entry, &p, i, error));
    }
    return kg_formula_pull(entry->saved, p.operands, entry->operand_count, p.seeds, p.gradients,
                           error);
}

static void release_formula(kg_entry *base)
{
    formula_entry *entry = (formula_entry *)base;
    for (size_t i = 0; i < entry->operand_count; i++)
        kg_let_go(entry->operands[i].use.version);
    kg_evaluation_destroy(entry->saved);
}

/* ---- The way there ---- */

static kg_status protect_targets(const call *c, kg_error **error)
{
    for (size_t result = 0; result < c->result_count; result++) {
        const char *target = kg_formula_target(c->formula, result);
        for (size_t i = 0; target && i < c->count; i++) {
            const kg_operand *operand = &c->operands[i];
            if (!operand->array || strcmp(operand->name, target) != 0)
                continue;
            KG_TRY(kg_check_apart(operand, c->operands, c->count, error));
            KG_TRY(kg_before_write(c->context, operand->array, target, error));
        }
    }
    return KG_OK;
}

static kg_status run(const call *c, kg_evaluation **saved, kg_error **error)
{
    KG_TRY(protect_targets(c, error));
    return kg_formula_run(c->formula, c->context, c->operands, c->count, c->results, saved, error);
}

static kg_status run_recorded(kg_tape *tape, const call *c, formula_entry *entry, kg_error **error)
{
    char *names = (char *)(entry->results + c->result_count);
    for (size_t i = 0; i < c->count; i++) {
        const kg_operand *operand = &c->operands[i];
        kept_operand *kept = &entry->operands[i];
        kept->name = names;
        names = stpcpy(names, operand->name) + 1;
        kept->number = operand->number;
        kept->is_array = operand->array != NULL;
        if (operand->array)
            kept->use = kg_use_of(tape, operand->array);
        if (operand->array && kg_formula_reads(c->formula, operand->name))
            KG_TRY(kg_use_keep(&kept->use, operand->array, error));
    }
    KG_TRY(run(c, &entry->saved, error));
    for (size_t i = 0; i < c->result_count; i++) {
        kg_track(tape, c->results[i]->storage);
        entry->results[i] = kg_use_of(tape, c->results[i]);
        entry->assigns |= kg_formula_target(c->formula, i) != NULL;
    }
    return KG_OK;
}

static kg_status record(kg_tape *tape, const call *c, kg_error **error)
{
    formula_entry *entry;
    size_t bytes =
        sizeof *entry + c->count * sizeof(kept_operand) + c->result_count * sizeof(kg_use);
    for (size_t i = 0; i < c->count; i++)
        bytes += strlen(c->operands[i].name) + 1;
    KG_TRY(kg_entry_create(tape, (kg_entry){.pull = pull_formula, .release = release_formula},
                           bytes, c->result_count, (void **)&entry, error));
    entry->operand_count = c->count;
    entry->result_count = c->result_count;
    entry->results = (kg_use *)(entry->operands + c->count);
    return kg_entry_finish(tape, &entry->base, run_recorded(tape, c, entry, error));
}

kg_status kg_formula_eval(kg_formula *formula, kg_context *context, const kg_operand *operands,
                          size_t count, kg_array **results, kg_error **error)
{
    call c = {formula, context, operands, count, 0, results};
    KG_TRY(kg_need(formula, "formula", error));
    KG_TRY(kg_need(results, "list of results", error));
    while (kg_formula_result(formula, c.result_count))
        results[c.result_count++] = NULL;
    if (count > KG_MOST_OPERANDS)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "a formula takes at most %d operands, not %zu; split it in two",
                       KG_MOST_OPERANDS, count);
    KG_TRY(kg_before_reading_all(context, operands, count, error));
    kg_tape *tape = context->tape;
    if (!kg_any_is_tracked(tape, operands, count))
        return run(&c, NULL, error);
    if (!tape->is_sketching)
        return record(tape, &c, error);
    KG_TRY(run(&c, NULL, error));
    for (size_t i = 0; i < c.result_count; i++)
        kg_track(tape, results[i]->storage);
    return KG_OK;
}
