/* Each amount is rotated to the lane whose cell it is for. What comes round the end of the warp is
 * for the cells just before the warp's, so a filter of any width takes two adds, and one of those
 * in a few lanes only.
 */
#include "ad/merge_rows.h"

enum { LONGEST_REACH = 15 }; /* in cells */

/* Whether the lanes of a warp have neighbouring cells. */
static bool runs_along_lanes(const kg_indices *indices, const kg_add *add)
{
    int64_t lanes = 1, size = kg_type_size(add->amount->type);
    if (add->buffer->space != KG_GLOBAL || add->is_observed || add->is_exported ||
        indices->module->block[0] % KG_WARP_THREADS != 0)
        return false;
    for (const kg_term *term = add->form->terms; term < add->form->terms + add->form->count;
         term++) {
        const kg_variable *variable = term->variable;
        if (kg_variable_group(indices, variable) <= KG_WARP)
            continue;
        if (variable->kind != KG_THREAD_PIECE || variable->value->imm != 0 ||
            !kg_is_number(term->factor, size * variable->divisor))
            return false;
        lanes *= variable->span.high->imm + 1;
    }
    return lanes == KG_WARP_THREADS;
}

/* By how many cells `low` lies below `high`, if it is within reach; else 0. */
static int64_t reach_of(const kg_indices *indices, const kg_add *high, const kg_add *low)
{
    if (low->buffer != high->buffer || low->amount->type != high->amount->type ||
        low->is_exported || !kg_same_terms(low->form, high->form))
        return 0;
    int64_t size = kg_type_size(high->amount->type);
    const kg_quantity *gap =
        kg_calculate(indices->q, KG_DIFFERENCE, high->form->constant, low->form->constant);
    return gap->kind == KG_NUMBER && gap->imm > 0 && gap->imm <= LONGEST_REACH * size
               ? gap->imm / size
               : 0;
}

/* Where no lane was to add, the address may be out of bounds; the sum is zero then. */
static void emit_sum(kg_builder *b, kg_add add, kg_value *sum, int64_t cells)
{
    add.offset = kg_build2_int(b, KG_OP_ADD, add.offset, cells * kg_type_size(sum->type));
    add.amount = sum;
    add.on = kg_build2_float(b, KG_OP_FNE, sum, 0);
    kg_build_add(b, &add);
}

/* Returns whether any add lay below `high`. */
static bool merge_below(const kg_indices *indices, kg_builder *b, const kg_adds *adds,
                        const kg_add *high, bool *is_done)
{
    kg_value *own = high->amount, *before = NULL, *zero = kg_zero(b->module, own->type);
    for (size_t i = 0; i < adds->count; i++) {
        int64_t reach = is_done[i] ? 0 : reach_of(indices, high, &adds->items[i]);
        if (reach == 0)
            continue;
        kg_value *source = kg_build2_int(b, KG_OP_ADD, kg_build_lane(b), reach);
        kg_value *is_own = kg_build2_int(b, KG_OP_ULT, source, KG_WARP_THREADS);
        kg_value *amount = kg_build_shuffle(b, KG_OP_SHUFFLE_INDEX, adds->items[i].amount, source,
                                            KG_WARP_THREADS);
        own = kg_build_sum(b, own, kg_build_select(b, is_own, amount, zero));
        before = kg_build_sum(b, before, kg_build_select(b, is_own, zero, amount));
        is_done[i] = true;
    }
    if (before) {
        emit_sum(b, *high, own, 0);
        emit_sum(b, *high, before, -KG_WARP_THREADS);
    }
    return before != NULL;
}

static bool is_highest(const kg_indices *indices, const kg_adds *adds, const kg_add *add,
                       const bool *is_done)
{
    for (size_t i = 0; i < adds->count; i++)
        if (!is_done[i] && !adds->items[i].is_exported && reach_of(indices, &adds->items[i], add))
            return false;
    return true;
}

void kg_merge_rows(const kg_indices *indices, kg_builder *b, kg_adds *adds)
{
    bool *is_done = KG_NEW_ARRAY(b->module->scratch, bool, adds->count);
    for (size_t i = 0; i < adds->count; i++) {
        const kg_add *add = &adds->items[i];
        if (!is_done[i] && runs_along_lanes(indices, add) &&
            is_highest(indices, adds, add, is_done))
            is_done[i] = merge_below(indices, b, adds, add, is_done);
    }
    size_t kept = 0;
    for (size_t i = 0; i < adds->count; i++)
        if (!is_done[i])
            adds->items[kept++] = adds->items[i];
    adds->count = kept;
}
