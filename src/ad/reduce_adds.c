/* Sums across the threads that add to one address, so that one of them adds for all.
 *
 * Several sums are made together. In each step of a butterfly, the lanes with the step's bit clear
 * keep one of two values and the others keep the second, so n sums over 32 lanes take about n
 * shuffles rather than 5 n. They end in different lanes, which then add at the same time.
 */
#include "ad/accumulate.h"
#include "analysis/effects.h"
#include "opt/opt.h"

enum {
    LANE_BITS = 5,
    ALL_LANE_BITS = KG_WARP_THREADS - 1,
    FEWEST_FREE_BITS = 2,
    DEEPEST_INDEX = 3
};
enum { FEW_BLOCK_SUMS = 4 };
enum { MOST_TESTED = 4 }; /* amounts; the test of more would cost as much as it saves */

static bool is_power_of_two(uint64_t number)
{
    return !(number & (number - 1));
}

static unsigned bits_of_piece(const kg_module *module, const kg_variable *piece)
{
    const uint32_t *block = module->block;
    uint64_t axis = piece->value->imm, extent = (uint64_t)piece->span.high->imm + 1;
    uint64_t stride = (uint64_t)piece->divisor * (axis == 0   ? 1
                                                  : axis == 1 ? block[0]
                                                              : block[0] * block[1]);
    if (!is_power_of_two(stride))
        return ALL_LANE_BITS;
    return (unsigned)(is_power_of_two(extent) ? stride * (extent - 1) : ~(stride - 1)) &
           ALL_LANE_BITS;
}

static bool is_of_integers(const kg_value *value)
{
    return kg_class(value) == KG_CLASS_INTEGER && kg_type_is_integer(value->type);
}

/* The lane bits that `form` may depend on. It looks through so many operations that are not linear.
 */
static unsigned bits_of_form(kg_indices *indices, const kg_linear *form, bool trips_agree,
                             int depth)
{
    unsigned bits = 0;
    for (size_t i = 0; i < form->count && bits != ALL_LANE_BITS; i++) {
        const kg_variable *variable = form->terms[i].variable;
        const kg_value *value = variable->value;
        if (kg_variable_group(indices, variable) <= KG_WARP ||
            (trips_agree && variable->kind == KG_TRIP))
            continue;
        if (variable->kind == KG_THREAD_PIECE)
            bits |= bits_of_piece(indices->module, variable);
        else if (variable->kind == KG_TRIP || !is_of_integers(value) || depth == 0)
            return ALL_LANE_BITS;
        else
            for (size_t j = 0; j < value->args.count; j++)
                bits |= bits_of_form(indices, kg_linear_of(indices, kg_arg(value, j)), trips_agree,
                                     depth - 1);
    }
    return bits;
}

unsigned kg_free_lane_bits(kg_indices *indices, const kg_linear *form, bool trips_agree)
{
    uint32_t threads = kg_module_block_threads(indices->module);
    if (threads % KG_WARP_THREADS != 0 && !is_power_of_two(threads))
        return 0;
    unsigned free_bits =
        (threads - 1) & ALL_LANE_BITS & ~bits_of_form(indices, form, trips_agree, DEEPEST_INDEX);
    return __builtin_popcount(free_bits) >= FEWEST_FREE_BITS ? free_bits : 0;
}

/* Adds that are summed together. Add i ends in the lanes whose free bits spell i. */
typedef struct batch {
    kg_builder *b;
    kg_add adds[KG_WARP_THREADS];
    size_t count;
    unsigned free_bits;
    kg_value *bit_is_set[LANE_BITS]; /* for each free bit, lowest first */
    int bit_values[LANE_BITS];
    size_t bit_count;
} batch;

static kg_value *exchange(kg_builder *b, kg_value *value, int bit)
{
    return kg_build_shuffle(b, KG_OP_SHUFFLE_XOR, value, kg_int(b->module, KG_I32, bit),
                            KG_WARP_THREADS);
}

static kg_value *build_butterfly(const batch *s)
{
    kg_value *values[KG_WARP_THREADS] = {0};
    size_t count = s->count;
    for (size_t i = 0; i < count; i++)
        values[i] = s->adds[i].amount;
    for (size_t step = 0; step < s->bit_count; step++, count = (count + 1) / 2) {
        for (size_t i = 0; i < count; i += 2) {
            kg_value *kept = values[i], *sent = values[i];
            if (i + 1 < count) {
                kept = kg_build_select(s->b, s->bit_is_set[step], values[i + 1], values[i]);
                sent = kg_build_select(s->b, s->bit_is_set[step], values[i], values[i + 1]);
            }
            values[i / 2] = kg_build_sum(s->b, kept, exchange(s->b, sent, s->bit_values[step]));
        }
    }
    return values[0];
}

/* Gives each lane the entry for the add that it ends up with. Entries may be NULL, for any. */
static kg_value *pick_by_lane(const batch *s, kg_value **entries)
{
    for (size_t step = 0, count = s->count; count > 1; step++, count = (count + 1) / 2) {
        for (size_t i = 0; i < count; i += 2) {
            kg_value *low = entries[i], *high = i + 1 < count ? entries[i + 1] : NULL;
            entries[i / 2] = !low || !high || low == high
                                 ? (low ? low : high)
                                 : kg_build_select(s->b, s->bit_is_set[step], high, low);
        }
    }
    return entries[0];
}

static kg_value *build_place(const batch *s)
{
    kg_module *module = s->b->module;
    kg_value *place = kg_zero(module, KG_I32);
    if (is_power_of_two(s->free_bits + 1))
        return kg_build2_int(s->b, KG_OP_AND, kg_build_lane(s->b), s->free_bits);
    for (size_t i = 0; i < s->bit_count; i++)
        place = kg_build2(s->b, KG_OP_OR, place,
                          kg_build_only_if(s->b, s->bit_is_set[i], kg_int(module, KG_I32, 1 << i)));
    return place;
}

static bool is_small_number(const kg_quantity *x)
{
    return x->kind == KG_NUMBER && x->imm >= 0 && x->imm <= INT32_MAX;
}

/* Where the adds go to cells of tiles that one trip picks, each lane has a start and a stride of
 * its own, which no trip changes. Otherwise NULL. */
static kg_value *build_tile_offset(const batch *s, size_t first, uint32_t members)
{
    kg_value *starts[KG_WARP_THREADS] = {0}, *strides[KG_WARP_THREADS] = {0};
    const kg_variable *trip = s->adds[first].form->terms[0].variable;
    for (size_t i = first; i < s->count; i++) {
        const kg_linear *form = s->adds[i].form;
        if (!(members >> i & 1))
            continue;
        if (form->count != 1 || form->terms[0].variable != trip || trip->kind != KG_TRIP ||
            !is_small_number(form->constant) || !is_small_number(form->terms[0].factor))
            return NULL;
        starts[i] = kg_int(s->b->module, KG_I32, form->constant->imm);
        strides[i] = kg_int(s->b->module, KG_I32, form->terms[0].factor->imm);
    }
    kg_value *cell = kg_build_resize(s->b, KG_I32, (kg_value *)trip->value, true);
    kg_value *step = kg_build2(s->b, KG_OP_MUL, pick_by_lane(s, strides), cell);
    return kg_build_resize(s->b, KG_I64, kg_build2(s->b, KG_OP_ADD, pick_by_lane(s, starts), step),
                           false);
}

static bool is_progression(kg_value *const *distances, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!distances[i] || !distances[1] ||
            kg_const_signed(distances[i]) != (int64_t)i * kg_const_signed(distances[1]))
            return false;
    return true;
}

/* The offset of each lane's add: where possible, the first one's plus a distance that is fixed. */
static kg_value *build_lane_offset(const kg_indices *indices, const batch *s, size_t first,
                                   uint32_t members)
{
    kg_value *offsets[KG_WARP_THREADS] = {0}, *distances[KG_WARP_THREADS] = {0};
    bool has_distances = true;
    for (size_t i = first; i < s->count; i++) {
        if (!(members >> i & 1))
            continue;
        const kg_linear *form = s->adds[i].form, *base = s->adds[first].form;
        int64_t distance = form->constant->sample - base->constant->sample;
        has_distances &=
            kg_same_terms(form, base) && distance == (int32_t)distance &&
            kg_same(indices->q, form->constant, kg_shifted(indices->q, base->constant, distance));
        offsets[i] = s->adds[i].offset;
        distances[i] = kg_int(s->b->module, KG_I32, distance);
    }
    if (!has_distances) {
        bool is_shared = s->adds[first].buffer->space == KG_SHARED;
        kg_value *offset = is_shared ? build_tile_offset(s, first, members) : NULL;
        return offset ? offset : pick_by_lane(s, offsets);
    }
    kg_value *distance = is_progression(distances, s->count)
                             ? kg_build2(s->b, KG_OP_MUL, build_place(s), distances[1])
                             : pick_by_lane(s, distances);
    return kg_build2(s->b, KG_OP_ADD, s->adds[first].offset,
                     kg_build_resize(s->b, KG_I64, distance, true));
}

static void emit_batch(const kg_indices *indices, batch *s)
{
    kg_module *module = s->b->module;
    kg_builder *outer = s->b, b = *outer;
    kg_value *any = kg_zero(module, KG_BOOL);
    for (size_t i = 0; i < s->count; i++)
        any = kg_build2(&b, KG_OP_OR, any,
                        s->count > MOST_TESTED
                            ? s->adds[i].on
                            : kg_build2_float(&b, KG_OP_FNE, s->adds[i].amount, 0));
    bool is_sure = true, is_observed = false;
    for (size_t i = 0; i < s->count; i++) {
        is_sure &= kg_is_int(s->adds[i].on, 1);
        is_observed |= s->adds[i].is_observed;
    }
    /* A thread counts on its add staying in order with its other accesses to the cell. */
    if (is_observed)
        kg_build_warp_barrier(outer);
    s->b = &b;
    for (int bit = 1; bit < KG_WARP_THREADS; bit *= 2) {
        if (!(s->free_bits & (unsigned)bit))
            continue;
        s->bit_values[s->bit_count] = bit;
        s->bit_is_set[s->bit_count++] =
            kg_build2_int(&b, KG_OP_NE, kg_build2_int(&b, KG_OP_AND, kg_build_lane(&b), bit), 0);
    }
    if (!is_sure)
        b = kg_build_when(&b, kg_build2_int(&b, KG_OP_NE, kg_build_ballot(&b, any), 0));

    /* Where no lane was on, the address may be out of bounds; the sum is zero then. */
    kg_value *sum = build_butterfly(s), *place = build_place(s);
    kg_value *is_due =
        is_sure ? kg_int(module, KG_BOOL, 1) : kg_build2_float(&b, KG_OP_FNE, sum, 0);
    for (uint32_t done = 0, first = 0; first < s->count; first++) {
        uint32_t members = 0;
        for (size_t i = first; i < s->count; i++)
            members |= (uint32_t)(s->adds[i].buffer == s->adds[first].buffer) << i;
        if (done >> first & 1)
            continue;
        done |= members;
        kg_value *is_member =
            kg_build_convert(&b, KG_OP_TRUNC, KG_BOOL,
                             kg_build2(&b, KG_OP_LSHR, kg_int(module, KG_I32, members), place));
        kg_add add = {s->adds[first].buffer,
                      build_lane_offset(indices, s, first, members),
                      sum,
                      kg_build2(&b, KG_OP_AND, is_member, is_due),
                      NULL,
                      NULL,
                      .position = s->adds[first].position};
        kg_build_add(&b, &add);
    }
    if (is_observed)
        kg_build_warp_barrier(outer);
    *s = (batch){.b = outer, .free_bits = s->free_bits};
}

void kg_emit_warp_sums(const kg_indices *indices, kg_builder *b, const kg_add *adds, size_t count)
{
    batch s = {.b = b, .free_bits = ALL_LANE_BITS};
    for (; s.count < count; s.count++)
        s.adds[s.count] = adds[s.count];
    emit_batch(indices, &s);
}

static void emit_block_sum(kg_builder *b, kg_add add)
{
    add.amount = kg_build_reduce(b, KG_OP_BLOCK_REDUCE, KG_COMBINE_ADD, add.amount);
    add.on = kg_build2(b, KG_OP_AND, kg_build2_int(b, KG_OP_EQ, kg_build_thread_rank(b), 0),
                       kg_build2_float(b, KG_OP_FNE, add.amount, 0));
    kg_build_add(b, &add);
}

/* All blocks would queue at this one global address, so the block's barrier is worth its cost. */
static bool wants_block_sum(const kg_indices *indices, const kg_builder *b, const kg_add *add)
{
    return add->buffer->space == KG_GLOBAL && !add->is_observed && add->form->count == 0 &&
           !kg_enclosing_loop(b->region) &&
           kg_region_group(indices->uniformity, b->region) <= KG_BLOCK;
}

/* Of more such adds than a block has warps, each warp makes fewer atomics by summing them together.
 */
static bool sums_over_block(const kg_indices *indices, const kg_builder *b, const kg_adds *adds)
{
    size_t count = 0;
    for (size_t i = 0; i < adds->count; i++)
        count += wants_block_sum(indices, b, &adds->items[i]);
    uint32_t threads = kg_module_block_threads(indices->module);
    return threads % KG_WARP_THREADS != 0 || count <= FEW_BLOCK_SUMS ||
           count <= threads / KG_WARP_THREADS;
}

/* Any lane may be the one that adds, so all must know the address. */
static unsigned free_bits_of(kg_indices *indices, const kg_add *add)
{
    return add->is_exported ? 0 : kg_free_lane_bits(indices, add->form, false);
}

void kg_emit_reductions(kg_indices *indices, kg_builder *b, kg_adds *adds)
{
    if (kg_region_group(indices->uniformity, b->region) > KG_WARP)
        return;
    size_t kept = 0;
    bool by_block = sums_over_block(indices, b, adds);
    bool *is_done = KG_NEW_ARRAY(b->module->scratch, bool, adds->count);
    for (size_t first = 0; first < adds->count; first++) {
        const kg_add *leader = &adds->items[first];
        batch s = {.b = b, .free_bits = free_bits_of(indices, leader)};
        if (!is_done[first] && by_block && wants_block_sum(indices, b, leader)) {
            emit_block_sum(b, *leader);
            is_done[first] = true;
        }
        for (size_t i = first; i < adds->count && s.free_bits; i++) {
            const kg_add *add = &adds->items[i];
            if (is_done[i] || add->amount->type != leader->amount->type ||
                (by_block && wants_block_sum(indices, b, add)) ||
                free_bits_of(indices, add) != s.free_bits)
                continue;
            is_done[i] = true;
            s.adds[s.count++] = *add;
            if (s.count == 1U << __builtin_popcount(s.free_bits))
                emit_batch(indices, &s);
        }
        if (s.count)
            emit_batch(indices, &s);
    }
    for (size_t i = 0; i < adds->count; i++)
        if (!is_done[i])
            adds->items[kept++] = adds->items[i];
    adds->count = kept;
    kg_merge_lanes(indices, b, adds);
}
