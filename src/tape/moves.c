/* Copying, adding and clearing views. Runs of one type are left to the device's own copy and fill,
 * which compile nothing; the rest goes through two formulas that each context keeps. */
#include "formula/formula.h"
#include "tape/tape.h"

static kg_status find_formula(kg_context *context, bool adds, kg_formula **out, kg_error **error)
{
    kg_formula **kept = adds ? &context->add : &context->assign;
    if (!*kept)
        KG_TRY(
            kg_formula_parse(adds ? "to[...] += from[...]" : "to[...] = from[...]", kept, error));
    *out = *kept;
    return KG_OK;
}

static bool are_runs(const kg_array *to, const kg_array *from)
{
    return kg_layout_is_row_major(&to->layout) && kg_layout_is_row_major(&from->layout) &&
           kg_layout_count(&to->layout) == kg_layout_count(&from->layout);
}

/* Runs lose their axes, so that one compiled kernel serves all shapes. */
static kg_array flattened(const kg_array *run)
{
    kg_layout flat = {run->layout.dtype, 1, {kg_layout_count(&run->layout)}, {1}};
    return kg_array_on_stack(run->storage, run->offset, &flat);
}

static kg_status run_formula(const kg_array *to, const kg_array *from, bool adds, kg_error **error)
{
    bool is_flat = are_runs(to, from);
    kg_array views[] = {
        is_flat ? flattened(to) : kg_array_on_stack(to->storage, to->offset, &to->layout),
        is_flat ? flattened(from) : kg_array_on_stack(from->storage, from->offset, &from->layout)};
    const kg_operand operands[] = {{"to", &views[0], 0}, {"from", &views[1], 0}};
    kg_formula *formula;
    kg_array *result;
    if (kg_layout_count(&to->layout) == 0)
        return KG_OK;
    KG_TRY(find_formula(to->context, adds, &formula, error));
    KG_TRY(kg_formula_run(formula, to->context, operands, 2, &result, NULL, error));
    kg_array_destroy(result);
    return KG_OK;
}

kg_status kg_move_into(const kg_array *to, const kg_array *from, kg_error **error)
{
    if (to->layout.dtype != from->layout.dtype || !are_runs(to, from) ||
        to->storage == from->storage)
        return run_formula(to, from, false, error);
    return kg_storage_move(to->storage, to->offset, from->storage, kg_array_extent(from), error);
}

kg_status kg_add_into(const kg_array *to, const kg_array *from, kg_error **error)
{
    return run_formula(to, from, true, error);
}

kg_status kg_clear_view(const kg_array *view, kg_error **error)
{
    kg_extent extent = kg_array_extent(view);
    if (extent.end - extent.first == kg_layout_count(&view->layout))
        return kg_storage_clear_run(view->storage, extent, error);
    kg_array *zero;
    KG_TRY(kg_array_create(view->context, view->layout.dtype, 0, NULL, NULL, &zero, error));
    kg_status status = run_formula(view, zero, false, error);
    kg_array_destroy(zero);
    return status;
}

kg_status kg_assign(kg_array *to, kg_array *from, kg_error **error)
{
    const kg_operand operands[] = {{"to", to, 0}, {"from", from, 0}};
    kg_formula *formula;
    kg_array *result;
    KG_TRY(find_formula(to->context, false, &formula, error));
    KG_TRY(kg_formula_eval(formula, to->context, operands, 2, &result, error));
    kg_array_destroy(result);
    return KG_OK;
}
