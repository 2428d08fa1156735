/* Building, comparing and evaluating quantities. */
#include "ir/quantity.h"

enum { FIRST_BUCKETS = 512 };

static int64_t combine(kg_quantity_kind kind, int64_t x, int64_t y)
{
    int64_t result;
    switch (kind) {
    case KG_SUM:
        return !__builtin_add_overflow(x, y, &result) ? result : x < 0 ? INT64_MIN : INT64_MAX;
    case KG_DIFFERENCE:
        return !__builtin_sub_overflow(x, y, &result) ? result : x < 0 ? INT64_MIN : INT64_MAX;
    case KG_PRODUCT:
        if (__builtin_mul_overflow(x, y, &result))
            return (x < 0) != (y < 0) ? INT64_MIN : INT64_MAX;
        return result;
    case KG_QUOTIENT: return y > 0 ? x / y - (x % y < 0) : 0;
    case KG_SMALLER: return x < y ? x : y;
    case KG_LARGER: return x > y ? x : y;
    default: return x <= y;
    }
}

static int64_t look_up(const kg_module *module, const kg_quantity *leaf,
                       const kg_launch_facts *facts)
{
    switch (leaf->kind) {
    case KG_SCALAR_VALUE:
        return kg_bits_to_signed(kg_dtype_type(module->scalars.items[leaf->imm].dtype),
                                 facts->scalars[leaf->imm]);
    case KG_GRID_BLOCKS: return facts->grid[leaf->imm];
    case KG_BUFFER_BYTES: return (int64_t)facts->sizes[leaf->imm];
    default: return leaf->imm;
    }
}

static kg_quantity **bucket_of(const kg_quantities *q, const kg_quantity *key)
{
    uint64_t hash = (uint64_t)key->imm * 131 + key->kind;
    if (key->x)
        hash += key->x->index * UINT64_C(8191) + key->y->index * UINT64_C(524287);
    return &q->buckets[(hash * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (q->bucket_count - 1)];
}

static void add_buckets(kg_quantities *q)
{
    q->bucket_count = q->bucket_count ? 4 * q->bucket_count : FIRST_BUCKETS;
    q->buckets = KG_NEW_ARRAY(q->module->arena, kg_quantity *, q->bucket_count);
    for (size_t i = 0; i < q->all.count; i++) {
        kg_quantity **bucket = bucket_of(q, q->all.items[i]);
        q->all.items[i]->next_in_bucket = *bucket;
        *bucket = q->all.items[i];
    }
}

static kg_quantity *intern(kg_quantities *q, kg_quantity key)
{
    if (q->all.count == q->bucket_count)
        add_buckets(q);
    kg_quantity **bucket = bucket_of(q, &key);
    for (kg_quantity *old = *bucket; old; old = old->next_in_bucket)
        if (old->kind == key.kind && old->imm == key.imm && old->x == key.x && old->y == key.y)
            return old;
    kg_quantity *made = KG_NEW(q->module->arena, kg_quantity);
    *made = key;
    made->sample = key.x ? combine(key.kind, key.x->sample, key.y->sample)
                         : look_up(q->module, made, &q->sample);
    made->index = (uint32_t)q->all.count;
    made->next_in_bucket = *bucket;
    KG_PUSH(q->module->arena, q->all, made);
    return *bucket = made;
}

const kg_quantity *kg_number(kg_quantities *q, int64_t number)
{
    const kg_quantity **recent =
        &q->recent_numbers[(uint64_t)number % KG_LENGTH(q->recent_numbers)];
    if (!*recent || (*recent)->imm != number)
        *recent = intern(q, (kg_quantity){.kind = KG_NUMBER, .imm = number});
    return *recent;
}

const kg_quantity *kg_launch_fact(kg_quantities *q, kg_quantity_kind kind, uint64_t which)
{
    return intern(q, (kg_quantity){.kind = kind, .imm = (int64_t)which});
}

bool kg_is_number(const kg_quantity *x, int64_t number)
{
    return x->kind == KG_NUMBER && x->imm == number;
}

/* `factor` times `base` plus `offset`; a number has no base. Sums and multiples of one base are
 * kept in this form, so that the distances between a kernel's n accesses are n quantities, not n *
 * n. */
typedef struct multiple {
    const kg_quantity *base;
    int64_t factor, offset;
} multiple;

static multiple as_multiple(const kg_quantity *x)
{
    if (x->kind == KG_NUMBER)
        return (multiple){NULL, 0, x->imm};
    multiple m = {x, 1, 0};
    if (m.base->kind == KG_SUM && m.base->y->kind == KG_NUMBER)
        m = (multiple){m.base->x, 1, m.base->y->imm};
    if (m.base->kind == KG_PRODUCT && m.base->y->kind == KG_NUMBER)
        m = (multiple){m.base->x, m.base->y->imm, m.offset};
    return m;
}

/* With such coefficients, the new form saturates only about where the old one would. */
static bool is_small(multiple m)
{
    return m.factor == (int32_t)m.factor && m.offset == (int32_t)m.offset;
}

static const kg_quantity *build_multiple(kg_quantities *q, multiple m)
{
    if (m.factor == 0)
        return kg_number(q, m.offset);
    const kg_quantity *x = m.base;
    if (m.factor != 1)
        x = intern(q, (kg_quantity){.kind = KG_PRODUCT, .x = x, .y = kg_number(q, m.factor)});
    if (m.offset != 0)
        x = intern(q, (kg_quantity){.kind = KG_SUM, .x = x, .y = kg_number(q, m.offset)});
    return x;
}

/* NULL unless the result is a multiple too. */
static const kg_quantity *combine_multiples(kg_quantities *q, kg_quantity_kind kind, multiple x,
                                            multiple y)
{
    if (!is_small(x) || !is_small(y) || (x.base && y.base && x.base != y.base))
        return NULL;
    multiple result = {x.base ? x.base : y.base, 0, combine(kind, x.offset, y.offset)};
    if (kind == KG_SUM || kind == KG_DIFFERENCE)
        result.factor = combine(kind, x.factor, y.factor);
    else if (kind == KG_PRODUCT && (!x.base || !y.base))
        result.factor = x.factor * y.offset + y.factor * x.offset;
    else if ((kind == KG_SMALLER || kind == KG_LARGER || kind == KG_AT_MOST) &&
             x.factor == y.factor)
        result.factor = kind == KG_AT_MOST ? 0 : x.factor;
    else
        return NULL;
    return is_small(result) ? build_multiple(q, result) : NULL;
}

const kg_quantity *kg_calculate(kg_quantities *q, kg_quantity_kind kind, const kg_quantity *x,
                                const kg_quantity *y)
{
    if (x->kind == KG_NUMBER && y->kind == KG_NUMBER)
        return kg_number(q, combine(kind, x->imm, y->imm));
    const kg_quantity *simple = combine_multiples(q, kind, as_multiple(x), as_multiple(y));
    if (simple)
        return simple;
    bool commutes = kind == KG_SUM || kind == KG_PRODUCT || kind == KG_SMALLER || kind == KG_LARGER;
    if (commutes && y->kind != KG_NUMBER && (x->kind == KG_NUMBER || x->index > y->index)) {
        const kg_quantity *first = x;
        x = y;
        y = first;
    }
    if (x == y && kind != KG_SUM && kind != KG_PRODUCT && kind != KG_QUOTIENT)
        return kind == KG_SMALLER || kind == KG_LARGER ? x : kg_number(q, kind == KG_AT_MOST);
    if (kg_is_number(y, 0) && (kind == KG_SUM || kind == KG_DIFFERENCE || kind == KG_PRODUCT))
        return kind == KG_PRODUCT ? y : x;
    if (kg_is_number(y, 1) && (kind == KG_PRODUCT || kind == KG_QUOTIENT))
        return x;
    return intern(q, (kg_quantity){.kind = kind, .x = x, .y = y});
}

const kg_quantity *kg_scaled(kg_quantities *q, const kg_quantity *x, int64_t factor)
{
    return kg_calculate(q, KG_PRODUCT, x, kg_number(q, factor));
}

const kg_quantity *kg_shifted(kg_quantities *q, const kg_quantity *x, int64_t amount)
{
    return kg_calculate(q, KG_SUM, x, kg_number(q, amount));
}

const kg_quantity *kg_grid_block_count(kg_quantities *q)
{
    const kg_quantity *count = kg_number(q, 1);
    for (unsigned axis = 0; axis < 3; axis++)
        count = kg_calculate(q, KG_PRODUCT, count, kg_launch_fact(q, KG_GRID_BLOCKS, axis));
    return count;
}

const kg_quantity *kg_step_blocks(kg_quantities *q, uint64_t axis)
{
    return q->grid && q->grid[0] ? q->grid[axis] : kg_launch_fact(q, KG_GRID_BLOCKS, axis);
}

const kg_quantity *kg_step_block_count(kg_quantities *q)
{
    return kg_calculate(q, KG_PRODUCT, kg_step_blocks(q, 0),
                        kg_calculate(q, KG_PRODUCT, kg_step_blocks(q, 1), kg_step_blocks(q, 2)));
}

static bool ask(kg_quantities *q, const kg_quantity *x, const kg_quantity *y, bool is_relied_on)
{
    const kg_quantity *answer = kg_calculate(q, KG_AT_MOST, x, y);
    if (answer->kind != KG_NUMBER) {
        q->all.items[answer->index]->is_guard = true;
        q->all.items[answer->index]->is_relied_on |= is_relied_on;
    }
    return answer->sample;
}

bool kg_at_most(kg_quantities *q, const kg_quantity *x, const kg_quantity *y)
{
    return ask(q, x, y, true);
}

bool kg_shown_at_most(kg_quantities *q, const kg_quantity *x, const kg_quantity *y)
{
    return ask(q, x, y, x->sample <= y->sample);
}

bool kg_likely_at_most(kg_quantities *q, const kg_quantity *x, const kg_quantity *y)
{
    return ask(q, x, y, false);
}

bool kg_same(kg_quantities *q, const kg_quantity *x, const kg_quantity *y)
{
    /* Ask first what settles it, so that an unequal pair leaves one guard. */
    if (x->sample > y->sample)
        return kg_at_most(q, x, y);
    return kg_at_most(q, y, x) && kg_at_most(q, x, y);
}

static bool is_fact(const kg_quantity *quantity)
{
    return !quantity->x && quantity->kind != KG_NUMBER;
}

/* Why a quantity is kept. The finished list has the higher ranks first. */
typedef enum rank { DROPPED, FOR_GUARD, WANTED, FACT } rank;

static void raise_rank(rank *ranks, const kg_quantity *quantity, rank least)
{
    if (quantity && ranks[quantity->index] < least)
        ranks[quantity->index] = is_fact(quantity) ? FACT : least;
}

static const rank *find_ranks(const kg_quantities *q, const kg_quantity_list *wanted)
{
    rank *ranks = KG_NEW_ARRAY(q->module->scratch, rank, q->all.count);
    for (size_t i = 0; i < wanted->count; i++)
        raise_rank(ranks, wanted->items[i], WANTED);
    for (size_t i = q->all.count; i-- > 0;) {
        const kg_quantity *quantity = q->all.items[i];
        if (quantity->is_guard)
            raise_rank(ranks, quantity, FOR_GUARD);
        raise_rank(ranks, quantity->x, ranks[i]);
        raise_rank(ranks, quantity->y, ranks[i]);
    }
    return ranks;
}

void kg_finish_quantities(kg_quantities *q, const kg_quantity_list *wanted)
{
    const rank *ranks = find_ranks(q, wanted);
    kg_quantity **old = q->all.items;
    size_t count = q->all.count;
    q->all.items = KG_NEW_ARRAY(q->module->arena, kg_quantity *, count);
    q->all.count = 0;
    q->all.capacity = count;
    for (size_t i = 0; i < count; i++)
        old[i]->index = UINT32_MAX;
    for (rank next = FACT; next > DROPPED; next--) {
        for (size_t i = 0; i < count; i++) {
            if (ranks[i] != next)
                continue;
            old[i]->index = (uint32_t)q->all.count;
            q->all.items[q->all.count++] = old[i];
        }
        q->fact_count = next == FACT ? q->all.count : q->fact_count;
        q->wanted_count = next == WANTED ? q->all.count : q->wanted_count;
    }
    q->sample = (kg_launch_facts){0}; /* it pointed into the launch */
}

static int64_t evaluate(const kg_quantities *q, const kg_quantity *quantity,
                        const kg_launch_facts *facts, const int64_t *values)
{
    if (!quantity->x)
        return look_up(q->module, quantity, facts);
    return combine(quantity->kind, values[quantity->x->index], values[quantity->y->index]);
}

void kg_evaluate_wanted(const kg_quantities *q, const kg_launch_facts *facts, int64_t *values)
{
    for (size_t i = 0; i < q->wanted_count; i++)
        values[i] = evaluate(q, q->all.items[i], facts, values);
}

kg_verdict kg_sample_verdict(const kg_quantities *q)
{
    kg_verdict verdict = {KG_NEW_ARRAY(q->module->arena, int64_t, q->all.count), true};
    for (size_t i = 0; i < q->all.count; i++)
        verdict.values[i] = q->all.items[i]->sample;
    return verdict;
}

bool kg_guards_hold(const kg_quantities *q, const kg_launch_facts *facts, kg_verdict *last)
{
    bool differs = false;
    for (size_t i = 0; i < q->fact_count; i++) {
        int64_t value = look_up(q->module, q->all.items[i], facts);
        differs |= value != last->values[i];
        last->values[i] = value;
    }
    if (!differs)
        return last->holds;
    last->holds = true;
    for (size_t i = q->fact_count; i < q->all.count && last->holds; i++) {
        const kg_quantity *quantity = q->all.items[i];
        last->values[i] = evaluate(q, quantity, facts, last->values);
        last->holds = !quantity->is_guard || last->values[i] == quantity->sample;
    }
    return last->holds;
}
