/* Turns the adds of a stencil into one store for each element.
 *
 * Where every thread t adds a_j(t) to the cell t + s_j of a zeroed gradient, the cell e ends as the
 * sum of a_j(e - s_j). The thread at e can work that out alone, by repeating the slice that gives
 * a_j as its neighbour e - s_j would run it, branches included.
 *
 * A clamped or periodic neighbour counts as one add for each step that it can come to.
 *
 * A cell has an owner if the launch has a thread at its coordinates. If all cells do, the gradient
 * needs no zeroing. Otherwise the zeroing stays, and so do the adds to cells without an owner.
 */
#include "ad/accumulate.h"
#include "analysis/cases.h"
#include "analysis/effects.h"
#include "analysis/lattice.h"
#include "opt/slice.h"

enum {
    MOST_ADDS = 128,
    MOST_PARTS = 256,
    ADD_COST = 40,         /* of an atomic, in the units of a slice's cost */
    LARGEST_COPY = 1 << 15 /* the instructions of all slices together, at worst */
};

/* One case of an add. */
typedef struct part {
    kg_value *add;
    const kg_case *when;
    bool is_first; /* of the add's parts */
    kg_shift shift;
    kg_value *amount; /* in the function's body: zero where the add is not reached */
    kg_value *share;  /* what the neighbour adds to this thread's cell */
} part;

/* A gradient that can be gathered. */
typedef struct scatter {
    kg_shadow *shadow;
    const kg_lattice *lattice;
    KG_VECTOR(part) parts;
    const kg_quantity *owners[KG_MOST_COORDINATES]; /* how many along each coordinate */
    bool is_covered;
} scatter;

/* The parts that one and the same neighbour computes. */
typedef struct neighbour {
    const kg_lattice *lattice;
    const kg_shift *shift;
    KG_VECTOR(part *) parts;
    const kg_slice *slice; /* NULL for the thread itself */
} neighbour;

typedef KG_VECTOR(neighbour) neighbours;

typedef struct gatherer {
    kg_function *function;
    kg_module *module;
    kg_plan *plan;
    kg_quantities *q;
    kg_indices *indices;
    const kg_values *accesses; /* by buffer, before any rewriting */
    KG_VECTOR(scatter *) scatters;
} gatherer;

/* ---- What can be gathered ---- */

/* The adds to `buffer`, if nothing else touches it and none repeats. */
static kg_values find_adds(const gatherer *g, const kg_buffer *buffer)
{
    kg_values adds = {0};
    const kg_values *accesses = &g->accesses[buffer->id];
    for (size_t i = 0; i < accesses->count; i++) {
        kg_value *inst = accesses->items[i];
        if (!kg_is_shadow_add(inst) || kg_enclosing_loop(inst->parent) || adds.count == MOST_ADDS ||
            (adds.count && inst->type != adds.items[0]->type))
            return (kg_values){0};
        KG_PUSH(g->module->scratch, adds, inst);
    }
    return adds;
}

static bool is_first_of_its_field(const scatter *s, const part *p)
{
    const part *first = s->parts.items;
    while (first->shift.field != p->shift.field)
        first++;
    return first == p;
}

static void find_owners(const gatherer *g, scatter *s)
{
    kg_quantities *q = g->q;
    const kg_quantity *bytes = kg_shadow_bytes(g->plan, s->shadow), *owned = kg_number(q, 0);
    for (const part *p = s->parts.items; p < s->parts.items + s->parts.count; p++)
        if (is_first_of_its_field(s, p))
            owned = kg_shifted(q, owned, kg_type_size(p->add->type));
    for (size_t i = 0; i < s->lattice->count; i++) {
        const kg_coordinate *c = &s->lattice->coordinates[i];
        const kg_quantity *cells =
            c->length ? c->length : kg_calculate(q, KG_QUOTIENT, bytes, c->stride);
        s->owners[i] = kg_calculate(q, KG_SMALLER, cells, c->threads);
        owned = kg_calculate(q, KG_PRODUCT, owned, s->owners[i]);
    }
    s->is_covered = kg_shown_at_most(q, bytes, owned);
}

/* Whether most adds find an owner, which steps as long as the launch do not. */
static bool stays_near(const gatherer *g, const scatter *s)
{
    size_t last = s->lattice->count - 1;
    for (size_t i = 0; i < s->parts.count; i++)
        if (!kg_at_most(g->q, kg_scaled(g->q, s->parts.items[i].shift.steps[last], 2),
                        s->owners[last]))
            return false;
    return true;
}

/* Adds that never meet become stores anyway, so then only the zeroing can be saved. */
static bool gains(const gatherer *g, const scatter *s)
{
    kg_sites sites = {0};
    for (const part *p = s->parts.items; p < s->parts.items + s->parts.count; p++) {
        if (p->when->equation_count > 0)
            return s->is_covered;
        KG_PUSH(g->module->scratch, sites, &p->when->site);
    }
    if (!kg_sites_touch_once(g->indices, &sites))
        return s->is_covered || stays_near(g, s);
    return s->is_covered &&
           !kg_sites_cover(g->indices, &sites, kg_shadow_bytes(g->plan, s->shadow));
}

static bool add_parts(const gatherer *g, scatter *s, kg_value *add)
{
    kg_cases cases = kg_split_site(g->indices, kg_site_of(g->indices, add));
    for (size_t i = 0; i < cases.count; i++) {
        part p = {add, cases.items[i], .is_first = i == 0};
        if (!s->lattice)
            s->lattice = kg_find_lattice(g->indices, p.when->site.offset);
        if (!s->lattice || !kg_find_shift(g->indices, s->lattice, &p.when->site, &p.shift))
            return false;
        KG_PUSH(g->module->scratch, s->parts, p);
    }
    return cases.count > 0 && s->parts.count <= MOST_PARTS;
}

static bool find_parts(const gatherer *g, scatter *s)
{
    kg_values adds = find_adds(g, s->shadow->buffer);
    for (size_t i = 0; i < adds.count; i++)
        if (!add_parts(g, s, adds.items[i]))
            return false;
    if (adds.count > 0)
        find_owners(g, s);
    return adds.count > 0 && gains(g, s);
}

static kg_value *quantity_value(const gatherer *g, const char *name, const kg_quantity *quantity)
{
    if (quantity->kind == KG_NUMBER)
        return kg_int(g->module, KG_I32, quantity->imm);
    return kg_plan_add_scalar(g->plan, name, KG_DTYPE_INT32, quantity);
}

static kg_value *build_amount_in_case(const gatherer *g, const part *p)
{
    kg_builder b = kg_builder_before(g->module, p->add);
    kg_value *amount = kg_arg(p->add, 1);
    for (size_t i = 0; i < p->when->equation_count; i++) {
        const kg_equation *e = &p->when->equations[i];
        kg_value *expected = e->anchor;
        if (e->apart)
            expected = kg_build2(
                &b, KG_OP_ADD, expected,
                kg_build_resize(&b, expected->type, quantity_value(g, "apart", e->apart), true));
        amount = kg_build_only_if(&b, kg_build2(&b, KG_OP_EQ, e->value, expected), amount);
    }
    return amount;
}

static kg_value *export_amount(kg_module *module, const kg_value *add, kg_value *amount)
{
    kg_value *zero = kg_zero(module, add->type);
    for (const kg_region *arm = add->parent; arm->owner; arm = kg_region_parent(arm))
        amount = arm == arm->owner->regions[0] ? kg_if_add_result(module, arm->owner, amount, zero)
                                               : kg_if_add_result(module, arm->owner, zero, amount);
    return amount;
}

/* ---- Neighbours ---- */

static bool moves(const neighbour *n)
{
    for (size_t i = 0; i < n->lattice->count; i++)
        if (!kg_is_number(n->shift->steps[i], 0))
            return true;
    return false;
}

static bool is_neighbour(const gatherer *g, const neighbour *n, const kg_lattice *lattice,
                         const kg_shift *shift)
{
    for (size_t i = 0; i < lattice->count; i++)
        if (n->lattice->count != lattice->count ||
            !kg_same_terms(n->lattice->coordinates[i].index, lattice->coordinates[i].index) ||
            n->shift->steps[i]->sample != shift->steps[i]->sample ||
            !kg_same(g->q, n->shift->steps[i], shift->steps[i]))
            return false;
    return true;
}

static void sort_parts(const gatherer *g, const scatter *s, neighbours *all)
{
    for (part *p = s->parts.items; p < s->parts.items + s->parts.count; p++) {
        size_t i = 0;
        while (i < all->count && !is_neighbour(g, &all->items[i], s->lattice, &p->shift))
            i++;
        if (i == all->count)
            KG_PUSH(g->module->scratch, *all, (neighbour){s->lattice, .shift = &p->shift});
        KG_PUSH(g->module->scratch, all->items[i].parts, p);
    }
}

/* Returns whether repeating them is possible, and cheaper than the adds. */
static bool find_slices(const gatherer *g, neighbours *all)
{
    int gain = 0;
    if (all->count * kg_region_size(g->function->body) > LARGEST_COPY)
        return false;
    for (neighbour *n = all->items; n < all->items + all->count; n++) {
        kg_values amounts = {0};
        for (size_t i = 0; i < n->parts.count; i++) {
            KG_PUSH(g->module->scratch, amounts, n->parts.items[i]->amount);
            gain += n->parts.items[i]->is_first ? ADD_COST : 0;
        }
        if (moves(n) && !(n->slice = kg_find_slice(g->function, &amounts)))
            return false;
        gain -= n->slice ? n->slice->cost : 0;
    }
    return gain >= 0;
}

static void consider(gatherer *g, kg_shadow *shadow)
{
    scatter *s = KG_NEW(g->module->scratch, scatter);
    s->shadow = shadow;
    if (!find_parts(g, s))
        return;
    for (part *p = s->parts.items; p < s->parts.items + s->parts.count; p++)
        p->share = p->amount = export_amount(g->module, p->add, build_amount_in_case(g, p));
    neighbours own = {0};
    sort_parts(g, s, &own);
    if (find_slices(g, &own))
        KG_PUSH(g->module->scratch, g->scatters, s);
}

/* ---- Building ---- */

static kg_value *axis_leaf(kg_module *module, kg_op op, int axis, int64_t if_absent)
{
    return axis == KG_NO_AXIS ? kg_int(module, KG_I32, if_absent)
                              : kg_leaf(module, op, KG_I32, (uint64_t)axis, NULL);
}

static kg_value *block_size(kg_module *module, const kg_coordinate *c)
{
    return kg_int(module, KG_I32, c->thread_axis == KG_NO_AXIS ? 1 : module->block[c->thread_axis]);
}

static kg_value *build_coordinate(kg_builder *b, const kg_coordinate *c)
{
    kg_module *module = b->module;
    kg_value *block = axis_leaf(module, KG_OP_BLOCK_INDEX, c->block_axis, 0);
    return kg_build_unwrapped(b, KG_OP_ADD,
                              kg_build_unwrapped(b, KG_OP_MUL, block, block_size(module, c)),
                              axis_leaf(module, KG_OP_THREAD_INDEX, c->thread_axis, 0));
}

/* Maps the coordinate to `place`, in whichever way the kernel works it out. */
static void map_coordinate(const gatherer *g, kg_builder *b, const neighbour *n,
                           const kg_coordinate *c, kg_value *place, kg_map *map)
{
    kg_module *module = g->module;
    if (c->thread_axis != KG_NO_AXIS)
        kg_map_set(map, axis_leaf(module, KG_OP_THREAD_INDEX, c->thread_axis, 0),
                   kg_build2(b, KG_OP_UREM, place, block_size(module, c)));
    if (c->block_axis != KG_NO_AXIS)
        kg_map_set(map, axis_leaf(module, KG_OP_BLOCK_INDEX, c->block_axis, 0),
                   kg_build2(b, KG_OP_UDIV, place, block_size(module, c)));
    KG_WALK (inst, g->function->body)
        if (inst->op == KG_OP_ADD && kg_map_get(&n->slice->needed, inst) &&
            kg_same_linear(kg_linear_of(g->indices, inst), c->index))
            kg_map_set(map, inst, kg_build_resize(b, inst->type, place, true));
}

static void build_shares(const gatherer *g, kg_builder *b, const neighbour *n)
{
    kg_module *module = g->module;
    kg_map map = {.module = module};
    kg_value *exists = kg_int(module, KG_BOOL, 1);
    for (size_t i = 0; i < n->lattice->count; i++) {
        const kg_coordinate *c = &n->lattice->coordinates[i];
        if (kg_is_number(n->shift->steps[i], 0))
            continue;
        kg_value *place = kg_build_unwrapped(b, KG_OP_SUB, build_coordinate(b, c),
                                             quantity_value(g, "step", n->shift->steps[i]));
        kg_value *threads = quantity_value(g, "threads", c->threads);
        exists = kg_build2(b, KG_OP_AND, exists, kg_build2(b, KG_OP_ULT, place, threads));
        map_coordinate(g, b, n, c, place, &map);
    }
    kg_builder inside = kg_build_when(b, exists);
    kg_clone_slice(&inside, n->slice, &map);
    for (size_t i = 0; i < n->parts.count; i++) {
        part *p = n->parts.items[i];
        p->share = kg_if_add_result(module, inside.region->owner, kg_map_value(&map, p->amount),
                                    kg_zero(module, p->amount->type));
    }
}

/* Whether the thread's cell, or the one at `shift` from it, has an owner. */
static kg_value *build_is_owned(const gatherer *g, kg_builder *b, const scatter *s,
                                const kg_shift *shift)
{
    kg_value *all = kg_int(g->module, KG_BOOL, 1);
    for (size_t i = 0; i < s->lattice->count; i++) {
        kg_value *place = build_coordinate(b, &s->lattice->coordinates[i]);
        if (shift)
            place =
                kg_build_unwrapped(b, KG_OP_ADD, place, quantity_value(g, "step", shift->steps[i]));
        all = kg_build2(b, KG_OP_AND, all,
                        kg_build2(b, KG_OP_ULT, place, quantity_value(g, "cells", s->owners[i])));
    }
    return all;
}

static kg_value *build_cell_offset(const gatherer *g, kg_builder *b, const scatter *s)
{
    const kg_lattice *lattice = s->lattice;
    bool is_small = kg_at_most(g->q, kg_shadow_bytes(g->plan, s->shadow),
                               kg_number(g->q, lattice->cell_bytes * INT32_MAX));
    kg_type type = is_small ? KG_I32 : KG_I64;
    kg_value *cell = NULL;
    for (const kg_coordinate *c = lattice->coordinates + lattice->count;
         c-- != lattice->coordinates;) {
        kg_value *place = kg_build_resize(b, type, build_coordinate(b, c), true);
        if (cell) {
            kg_value *length =
                kg_build_resize(b, type, quantity_value(g, "length", c->length), true);
            place = kg_build_unwrapped(b, KG_OP_ADD, kg_build_unwrapped(b, KG_OP_MUL, cell, length),
                                       place);
        }
        cell = place;
    }
    return kg_build_unwrapped(b, KG_OP_MUL, kg_build_resize(b, KG_I64, cell, true),
                              kg_int(g->module, KG_I64, lattice->cell_bytes));
}

static void build_stores(const gatherer *g, kg_builder *b, const scatter *s)
{
    const part *end = s->parts.items + s->parts.count;
    kg_builder owner = kg_build_when(b, build_is_owned(g, b, s, NULL));
    kg_value *cell = build_cell_offset(g, &owner, s);
    for (const part *first = s->parts.items; first < end; first++) {
        if (!is_first_of_its_field(s, first))
            continue;
        kg_value *sum = NULL, *field = kg_int(g->module, KG_I64, first->shift.field);
        for (const part *p = first; p < end; p++)
            if (p->shift.field == first->shift.field)
                sum = kg_build_sum(&owner, sum, p->share);
        kg_build_store(&owner, s->shadow->buffer,
                       kg_build_unwrapped(&owner, KG_OP_ADD, cell, field), sum);
    }
}

static void remove_adds(const gatherer *g, const scatter *s)
{
    for (const part *p = s->parts.items; p < s->parts.items + s->parts.count; p++) {
        if (!p->is_first)
            continue;
        kg_builder b = kg_builder_after(g->module, p->add);
        kg_remove(p->add);
        if (s->is_covered)
            continue;
        kg_builder stray = kg_build_when(&b, kg_build_not(&b, build_is_owned(g, &b, s, &p->shift)));
        kg_insert(stray.region, NULL, p->add);
    }
}

/* Gradients of one shape then share the test that a thread owns a cell. */
static void share_owner_counts(const gatherer *g, scatter *s)
{
    const scatter *first = g->scatters.items[0];
    for (size_t i = 0; i < s->lattice->count && i < first->lattice->count; i++)
        if (kg_same(g->q, s->owners[i], first->owners[i]))
            s->owners[i] = first->owners[i];
}

static void rewrite(const gatherer *g, const neighbours *all)
{
    kg_builder b = {g->module, g->function->body, NULL, g->function->position};
    for (size_t i = 0; i < all->count; i++)
        if (all->items[i].slice)
            build_shares(g, &b, &all->items[i]);
    for (size_t i = 0; i < g->scatters.count; i++) {
        scatter *s = g->scatters.items[i];
        b.position = s->parts.items[0].add->position;
        s->parts.items[0].add->buffer->is_gathered = true;
        share_owner_counts(g, s);
        build_stores(g, &b, s);
        remove_adds(g, s);
        s->shadow->needs_no_start = s->is_covered;
    }
}

bool kg_gather_adds(kg_function *function, kg_shadows *shadows)
{
    kg_module *module = function->module;
    gatherer g = {function,
                  module,
                  shadows->plan,
                  module->quantities,
                  .indices = kg_analyse_indices(function),
                  .accesses = kg_buffer_accesses(function)};
    for (kg_shadow *shadow = shadows->of; shadow < shadows->of + shadows->count; shadow++)
        if (shadow->buffer && shadow->buffer->space == KG_GLOBAL && !shadow->given &&
            !shadow->is_contested)
            consider(&g, shadow);
    neighbours all = {0};
    for (size_t i = 0; i < g.scatters.count; i++)
        sort_parts(&g, g.scatters.items[i], &all);
    if (all.count == 0 || !find_slices(&g, &all))
        return false;
    rewrite(&g, &all);
    return true;
}
