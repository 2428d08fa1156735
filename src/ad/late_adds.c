/* Moves a few irregular adds to a launch of their own.
 *
 * A loss reads all of a row, and then once more the element that a label names. That one add could
 * land anywhere, so the whole gradient would be zeroed and added to atomically. If it comes after
 * the launch instead, the other adds touch each element once and become stores.
 */
#include "ad/accumulate.h"
#include "ad/handover.h"
#include "analysis/effects.h"

enum { MOST_LATE_ADDS = 4, LEAST_CELLS_PER_ADD = 8 };

static bool is_irregular(const kg_site *site)
{
    return (site->offset->count == 0 || kg_depends_on_data(site->offset)) &&
           !kg_enclosing_loop(site->region);
}

/* The adds to postpone, which may be none. */
static kg_values choose_adds(kg_indices *indices, const kg_values *accesses, const kg_plan *plan,
                             const kg_shadow *shadow)
{
    kg_quantities *q = indices->q;
    kg_values late = {0};
    kg_sites others = {0};
    for (size_t i = 0; i < accesses->count; i++) {
        kg_value *inst = accesses->items[i];
        if (!kg_is_shadow_add(inst))
            return (kg_values){0};
        const kg_site *site = kg_site_of(indices, inst);
        if (is_irregular(site))
            KG_PUSH(indices->module->scratch, late, inst);
        else
            KG_PUSH(indices->module->scratch, others, site);
    }
    int64_t least = (int64_t)late.count * LEAST_CELLS_PER_ADD * kg_type_size(shadow->cell);
    bool pays = late.count > 0 && late.count <= MOST_LATE_ADDS && others.count > 0 &&
                kg_likely_at_most(q, kg_scaled(q, kg_launch_threads(indices->module), least),
                                  kg_shadow_bytes(plan, shadow)) &&
                kg_sites_are_owned(indices, &others);
    return pays ? late : (kg_values){0};
}

static void postpone(kg_plan *plan, kg_function *function, kg_value *add, kg_function *later)
{
    kg_module *module = function->module;
    const char *name = add->buffer->name;
    kg_buffer *amounts = kg_add_thread_cells(plan, kg_format(module->arena, "%s_amounts", name),
                                             add->type, KG_TEMPORARY);
    kg_buffer *offsets = kg_add_thread_cells(plan, kg_format(module->arena, "%s_offsets", name),
                                             KG_I64, KG_TEMPORARY);
    kg_builder b = kg_builder_at_start(module, function->body);
    kg_build_own_store(&b, amounts, kg_zero(module, add->type));
    b = kg_builder_before(module, add);
    kg_build_own_store(&b, amounts, kg_arg(add, 1));
    kg_build_own_store(&b, offsets, kg_arg(add, 0));
    kg_remove(add);

    b = (kg_builder){module, later->body, NULL, add->position};
    kg_value *amount = kg_build_own_load(&b, amounts, add->type);
    b = kg_build_when(&b, kg_build2_float(&b, KG_OP_FNE, amount, 0));
    kg_build_atomic(&b, KG_COMBINE_ADD, add->buffer, kg_build_own_load(&b, offsets, KG_I64),
                    amount);
}

kg_function *kg_postpone_adds(kg_function *function, kg_shadows *shadows)
{
    kg_module *module = function->module;
    kg_indices *indices = kg_analyse_indices(function);
    const kg_values *accesses = kg_buffer_accesses(function);
    kg_function *later = NULL;
    for (kg_shadow *shadow = shadows->of; shadow < shadows->of + shadows->count; shadow++) {
        if (!shadow->buffer || shadow->buffer->space != KG_GLOBAL || shadow->given)
            continue;
        kg_values late = choose_adds(indices, &accesses[shadow->buffer->id], shadows->plan, shadow);
        shadow->has_late_adds = late.count > 0;
        if (late.count && !later) {
            later =
                kg_module_add_function(module, kg_format(module->arena, "%s_late", function->name));
            later->position = function->position;
        }
        for (size_t i = 0; i < late.count; i++)
            postpone(shadows->plan, function, late.items[i], later);
    }
    return later;
}
