/* Merges the adds of lanes whose addresses depend on data, and turn out to be the same.
 *
 * A thread that adds to two floats in a row, as in interpolation, often shares one of them with the
 * next lane. And where an index is a rounded position or a quotient, nearby lanes often find the
 * very same cell.
 */
#include "ad/merge_rows.h"

enum { DEEPEST_INDEX = 3, FEWEST_COLLIDING = 4 };

static bool may_meet_neighbour(const kg_indices *indices, const kg_buffer *buffer,
                               const kg_linear *low, const kg_linear *high)
{
    const int64_t word = 4;
    if (buffer->space != KG_GLOBAL || buffer->dtype != KG_DTYPE_FLOAT32 ||
        kg_module_block_threads(indices->module) % KG_WARP_THREADS != 0 ||
        !kg_same_terms(low, high) || high->constant->sample - low->constant->sample != word)
        return false;
    for (size_t i = 0; i < low->count; i++)
        if (low->terms[i].factor->sample == word &&
            kg_variable_group(indices, low->terms[i].variable) == KG_THREAD)
            return true;
    return false;
}

static kg_value *from_lane_below(kg_builder *b, kg_value *value)
{
    return kg_build_shuffle(b, KG_OP_SHUFFLE_UP, value, kg_int(b->module, KG_I32, 1),
                            KG_WARP_THREADS);
}

/* Hands a lane's `given` add to the lane above, if that one's `taken` add has the same address. */
static void merge_with_neighbour(kg_builder *b, kg_add *taken, kg_add *given)
{
    kg_module *module = b->module;
    kg_value *offered = from_lane_below(
        b, kg_build_select(b, given->on, given->offset, kg_int(module, KG_I64, -1)));
    kg_value *lane = kg_build_lane(b), *amount = from_lane_below(b, given->amount);
    kg_value *matches =
        kg_build2(b, KG_OP_AND, taken->on, kg_build2(b, KG_OP_EQ, offered, taken->offset));
    /* Lane 0 has seen its own offer; and a lane that hands an add on must not take into it. */
    kg_value *takers = kg_build2_int(b, KG_OP_AND, kg_build_ballot(b, matches), ~INT64_C(1));
    if (taken == given)
        takers =
            kg_build2(b, KG_OP_AND, takers,
                      kg_build2_int(b, KG_OP_XOR, kg_build2_int(b, KG_OP_LSHR, takers, 1), -1));
    kg_value *own = kg_build2(b, KG_OP_LSHR, takers, lane);
    kg_value *takes = kg_build_convert(b, KG_OP_TRUNC, KG_BOOL, own);
    kg_value *gives = kg_build2_int(b, KG_OP_NE, kg_build2_int(b, KG_OP_AND, own, 2), 0);
    given->last = given->on = kg_build2(b, KG_OP_AND, given->on, kg_build_not(b, gives));
    taken->last = taken->amount =
        kg_build_sum(b, taken->amount, kg_build_only_if(b, takes, amount));
}

typedef struct pair {
    kg_add *low, *high;
} pair;

typedef KG_VECTOR(pair) pairs;

static pairs find_pairs(const kg_indices *indices, const kg_adds *adds)
{
    pairs found = {0};
    bool *is_paired = KG_NEW_ARRAY(indices->module->scratch, bool, adds->count);
    for (size_t i = 0; i < adds->count; i++) {
        for (size_t j = 0; j < adds->count && !is_paired[i]; j++) {
            kg_add *low = &adds->items[i], *high = &adds->items[j];
            if (is_paired[j] || low->is_observed || low->buffer != high->buffer ||
                low->amount->type != high->amount->type ||
                !may_meet_neighbour(indices, low->buffer, low->form, high->form) ||
                !kg_same(indices->q, high->form->constant,
                         kg_shifted(indices->q, low->form->constant, 4)))
                continue;
            KG_PUSH(indices->module->scratch, found, (pair){low, high});
            is_paired[i] = is_paired[j] = true;
        }
    }
    return found;
}

/* Two pairs are the rows of a bilinear sample, between which a line of lanes may cross. */
static void merge_with_neighbours(const kg_indices *indices, kg_builder *b, kg_adds *adds)
{
    pairs rows = find_pairs(indices, adds);
    bool may_cross = rows.count == 2 && rows.items[0].low->buffer == rows.items[1].low->buffer &&
                     rows.items[0].low->amount->type == rows.items[1].low->amount->type;
    for (size_t i = 0; i < rows.count; i++) {
        const pair *row = &rows.items[i];
        if (may_cross) {
            merge_with_neighbour(b, row->low, row->low);
            merge_with_neighbour(b, row->high, row->high);
        }
        merge_with_neighbour(b, row->low, row->high);
    }
    for (size_t i = 0; may_cross && i < 2; i++)
        merge_with_neighbour(b, rows.items[!i].low, rows.items[i].high);
}

static bool is_rounded(const kg_value *index, int depth)
{
    if (index->op == KG_OP_FLOAT_TO_SINT || index->op == KG_OP_FLOAT_TO_UINT)
        return true;
    for (size_t i = 0; depth > 0 && kg_op_is_pure(index->op) && i < index->args.count; i++)
        if (is_rounded(kg_arg(index, i), depth - 1))
            return true;
    return false;
}

static bool may_collide(const kg_indices *indices, const kg_buffer *buffer, const kg_linear *form)
{
    if (buffer->space != KG_GLOBAL ||
        kg_module_block_threads(indices->module) % KG_WARP_THREADS != 0)
        return false;
    bool has_position = false;
    for (size_t i = 0; i < form->count; i++) {
        const kg_variable *variable = form->terms[i].variable;
        if (variable->kind == KG_THREAD_PIECE && kg_variable_group(indices, variable) == KG_THREAD)
            return false;
        has_position |= kg_variable_group(indices, variable) == KG_THREAD &&
                        is_rounded(variable->value, DEEPEST_INDEX);
    }
    return has_position;
}

bool kg_lanes_may_meet(kg_indices *indices, const kg_buffer *buffer, const kg_linear *x,
                       const kg_linear *y)
{
    return may_meet_neighbour(indices, buffer, x, y) || may_meet_neighbour(indices, buffer, y, x) ||
           (x == y ? kg_crowd_of(indices, buffer, x) > 0
                   : kg_same_terms(x, y) && may_collide(indices, buffer, x));
}

/* Where the two lanes that differ in `bit` have one address, the lower adds for both. The adds of a
 * group happen together and lie at fixed distances, so the first one's address speaks for all. */
static void merge_across_bit(kg_builder *b, kg_add **group, size_t count, int bit)
{
    kg_module *module = b->module;
    kg_value *distance = kg_int(module, KG_I32, bit), *on = group[0]->on;
    kg_value *own = kg_build_select(b, on, group[0]->offset, kg_int(module, KG_I64, -1));
    kg_value *other = kg_build_shuffle(b, KG_OP_SHUFFLE_XOR, own, distance, KG_WARP_THREADS);
    kg_value *meets = kg_build2(b, KG_OP_AND, on, kg_build2(b, KG_OP_EQ, own, other));
    kg_builder any = kg_build_when(b, kg_build2_int(b, KG_OP_NE, kg_build_ballot(b, meets), 0));
    for (size_t i = 0; i < count; i++) {
        kg_value *amount = group[i]->amount;
        kg_value *received =
            kg_build_shuffle(&any, KG_OP_SHUFFLE_XOR, amount, distance, KG_WARP_THREADS);
        kg_value *sum = kg_build_select(&any, meets, kg_build_sum(&any, amount, received), amount);
        group[i]->amount = kg_export(module, sum, amount);
    }
    kg_value *is_upper =
        kg_build2_int(b, KG_OP_NE, kg_build2(b, KG_OP_AND, kg_build_lane(b), distance), 0);
    on = kg_build2(b, KG_OP_AND, on, kg_build_not(b, kg_build2(b, KG_OP_AND, meets, is_upper)));
    for (size_t i = 0; i < count; i++)
        group[i]->last = group[i]->on = on;
}

static void merge_collisions(kg_indices *indices, kg_builder *b, kg_adds *adds)
{
    kg_add **group = KG_NEW_ARRAY(b->module->scratch, kg_add *, adds->count);
    bool *is_grouped = KG_NEW_ARRAY(b->module->scratch, bool, adds->count);
    for (size_t i = 0; i < adds->count; i++) {
        const kg_add *first = &adds->items[i];
        size_t count = 0;
        unsigned crowd = is_grouped[i] ? 0 : kg_crowd_of(indices, first->buffer, first->form);
        if (!crowd && !may_collide(indices, first->buffer, first->form))
            continue;
        for (size_t j = i; j < adds->count; j++) {
            kg_add *add = &adds->items[j];
            if (is_grouped[j] || add->is_observed || (!crowd && add->buffer != first->buffer) ||
                add->on != first->on || !kg_same_terms(add->form, first->form))
                continue;
            is_grouped[j] = true;
            group[count++] = add;
        }
        unsigned reach = crowd ? crowd : count >= FEWEST_COLLIDING ? KG_WARP_THREADS : 0;
        for (unsigned bit = 1; count > 0 && bit < reach; bit *= 2)
            merge_across_bit(b, group, count, (int)bit);
    }
}

void kg_merge_lanes(kg_indices *indices, kg_builder *b, kg_adds *adds)
{
    kg_emit_crowds(indices, b, adds);
    kg_merge_rows(indices, b, adds);
    merge_collisions(indices, b, adds);
    merge_with_neighbours(indices, b, adds);
}
