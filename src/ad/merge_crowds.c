/* Sums the adds of a warp whose lanes are likely to share an address, as with `bias[i / width]`.
 *
 * One lane tells its address, and the lanes that have the same are summed as if that had been
 * shown. Two rounds serve runs as long as a warp. Any lane that is left adds alone.
 */
#include "ad/accumulate.h"
#include "analysis/crowding.h"

enum { ROUNDS = 2 };

unsigned kg_crowd_of(kg_indices *indices, const kg_buffer *buffer, const kg_linear *form)
{
    bool has_whole_warps = kg_module_block_threads(indices->module) % KG_WARP_THREADS == 0;
    return buffer->space == KG_GLOBAL && has_whole_warps ? kg_guess_crowding(indices, form) : 0;
}

/* Adds at fixed distances from the first, whose address is defined wherever one of them is on. */
typedef struct crowd {
    kg_add *adds[KG_WARP_THREADS];
    int64_t distances[KG_WARP_THREADS];
    size_t count;
} crowd;

static bool join(const kg_indices *indices, crowd *c, kg_add *add)
{
    const kg_add *first = c->adds[0];
    if (add->is_observed || add->amount->type != first->amount->type ||
        (first->is_exported && add->on != first->on) || !kg_same_terms(add->form, first->form))
        return false;
    const kg_quantity *gap =
        kg_calculate(indices->q, KG_DIFFERENCE, add->form->constant, first->form->constant);
    if (gap->kind != KG_NUMBER)
        return false;
    c->adds[c->count] = add;
    c->distances[c->count++] = gap->imm;
    return true;
}

/* Returns whether the lane has been served. */
static kg_value *serve_one_address(const kg_indices *indices, kg_builder *outer, const crowd *c,
                                   kg_value *waits)
{
    kg_module *module = outer->module;
    kg_value *lanes = kg_build_ballot(outer, waits);
    kg_builder b = kg_build_when(outer, kg_build2_int(outer, KG_OP_NE, lanes, 0));
    kg_value *leader = kg_build2_int(&b, KG_OP_XOR, kg_build1(&b, KG_OP_LEADING_ZEROS, lanes),
                                     KG_WARP_THREADS - 1);
    kg_value *own = kg_build_select(&b, waits, c->adds[0]->offset, kg_zero(module, KG_I64));
    kg_value *place = kg_build_shuffle(&b, KG_OP_SHUFFLE_INDEX, own, leader, KG_WARP_THREADS);
    kg_value *meets = kg_build2(&b, KG_OP_AND, waits, kg_build2(&b, KG_OP_EQ, own, place));
    kg_add sums[KG_WARP_THREADS];
    for (size_t i = 0; i < c->count; i++) {
        sums[i] = *c->adds[i];
        sums[i].offset = kg_build2_int(&b, KG_OP_ADD, place, c->distances[i]);
        sums[i].amount = kg_build_only_if(&b, meets, sums[i].amount);
        sums[i].on = meets;
    }
    kg_emit_warp_sums(indices, &b, sums, c->count);
    return kg_export(module, meets, kg_zero(module, KG_BOOL));
}

static void serve(const kg_indices *indices, kg_builder *b, const crowd *c)
{
    kg_value *waits = c->adds[0]->on;
    for (size_t i = 1; i < c->count; i++)
        waits = kg_build2(b, KG_OP_OR, waits, c->adds[i]->on);
    for (int round = 0; round < ROUNDS; round++)
        waits = kg_build2(b, KG_OP_AND, waits,
                          kg_build_not(b, serve_one_address(indices, b, c, waits)));
    kg_builder left = kg_build_when(b, waits);
    for (size_t i = 0; i < c->count; i++)
        kg_build_add(&left, c->adds[i]);
}

void kg_emit_crowds(kg_indices *indices, kg_builder *b, kg_adds *adds)
{
    bool *is_done = KG_NEW_ARRAY(b->module->scratch, bool, adds->count);
    size_t kept = 0;
    for (size_t i = 0; i < adds->count; i++) {
        const kg_add *first = &adds->items[i];
        if (is_done[i])
            continue;
        if (first->is_observed ||
            kg_crowd_of(indices, first->buffer, first->form) < KG_LONG_CROWD) {
            adds->items[kept++] = *first;
            continue;
        }
        crowd c = {{&adds->items[i]}, .count = 1};
        for (size_t j = i + 1; j < adds->count && c.count < KG_WARP_THREADS; j++)
            is_done[j] = is_done[j] || join(indices, &c, &adds->items[j]);
        serve(indices, b, &c);
    }
    adds->count = kept;
}
