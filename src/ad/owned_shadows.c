/* Plain loads and stores for the shadow cells that one thread owns.
 *
 *   what is shown                                   what the access becomes
 *   each cell is taken once, and never added to     a load of the seed, where it lies
 *   each cell of a zeroed gradient is added to once a store; no zeroing if that covers the buffer
 *   each cell is taken once, before any add to it   a load of the seed, which then needs no copy
 *   no other thread changes the cell meanwhile      a load and a store
 */
#include "ad/accumulate.h"
#include "analysis/effects.h"

enum { MOST_ACCESSES = 96 };

/* One shadow's accesses. Stores and takes both leave a value behind, so they go together. */
typedef struct accesses {
    kg_values adds, stores, loads;
    kg_values writes; /* the adds and the stores, in order */
} accesses;

typedef struct owner {
    kg_module *module;
    kg_indices *indices;
    kg_plan *plan;
    bool changed;
} owner;

static kg_sites sites_of(const owner *o, const kg_values *list)
{
    kg_sites sites = {0};
    for (size_t i = 0; i < list->count; i++)
        KG_PUSH(o->module->scratch, sites, kg_site_of(o->indices, list->items[i]));
    return sites;
}

/* Looks along one region, up to but not at `end`. */
static bool has_barrier_from(const kg_value *inst, const kg_value *end)
{
    while (inst != end && !kg_is_block_barrier(inst))
        inst = inst->next;
    return inst != end;
}

/* Whether a barrier lies on every way from either instruction to the other. `x` comes first. */
static bool are_parted(const kg_value *x, const kg_value *y)
{
    const kg_region *region = x->parent;
    while (!kg_region_encloses(region, y->parent))
        region = kg_region_parent(region);
    x = kg_ancestor_in(x, region);
    y = kg_ancestor_in(y, region);
    if (!has_barrier_from(x, y))
        return false;
    return !kg_enclosing_loop(region) || has_barrier_from(y, NULL) ||
           has_barrier_from(region->first, x);
}

/* By place in `list`: whether no other thread can be at any of them on the same cell. */
static bool *find_undisturbed(const owner *o, const kg_values *list)
{
    kg_sites sites = sites_of(o, list);
    bool *undisturbed = KG_NEW_ARRAY(o->module->scratch, bool, list->count);
    for (size_t i = 0; i < list->count && list->count <= MOST_ACCESSES; i++)
        undisturbed[i] = kg_meet_in_one_thread(o->indices, sites.items[i], sites.items[i]);
    for (size_t i = 0; i < list->count; i++) {
        for (size_t j = 0; j < i; j++) {
            if ((!undisturbed[i] && !undisturbed[j]) ||
                (list->items[i]->buffer->space == KG_SHARED &&
                 are_parted(list->items[j], list->items[i])))
                continue;
            if (!kg_meet_in_one_thread(o->indices, sites.items[i], sites.items[j]))
                undisturbed[i] = undisturbed[j] = false;
        }
    }
    return undisturbed;
}

static void make_plain(owner *o, const kg_values *list)
{
    const bool *undisturbed = find_undisturbed(o, list);
    for (size_t i = 0; i < list->count; i++) {
        kg_value *atomic = list->items[i];
        if (!undisturbed[i] || atomic->op != KG_OP_ATOMIC)
            continue;
        kg_builder b = kg_builder_before(o->module, atomic);
        kg_value *old = kg_build_load(&b, atomic->type, atomic->buffer, kg_arg(atomic, 0));
        kg_value *operand = kg_arg(atomic, 1);
        kg_build_store(&b, atomic->buffer, kg_arg(atomic, 0),
                       kg_is_shadow_add(atomic) ? kg_build_sum(&b, old, operand) : operand);
        kg_replace(atomic, old);
        kg_remove(atomic);
        o->changed = true;
    }
}

static bool only_clears(const kg_values *stores)
{
    for (size_t i = 0; i < stores->count; i++)
        if (!kg_is_float(kg_arg(stores->items[i], 1), 0))
            return false;
    return true;
}

static bool read_seed_in_place(owner *o, kg_shadow *shadow, const accesses *found)
{
    if (found->adds.count || found->loads.count || !shadow->given || shadow->wanted ||
        !only_clears(&found->stores))
        return false;
    kg_sites sites = sites_of(o, &found->stores);
    if (!kg_sites_touch_once(o->indices, &sites))
        return false;
    if (shadow->stretch == 1)
        shadow->buffer = shadow->given;
    for (size_t i = 0; i < found->stores.count; i++) {
        kg_value *take = found->stores.items[i];
        kg_builder b = kg_builder_before(o->module, take);
        if (take->op == KG_OP_ATOMIC)
            kg_replace(take, kg_build_load(&b, take->type, shadow->buffer, kg_arg(take, 0)));
        kg_remove(take);
    }
    return o->changed = true;
}

/* The `if` that kg_merge_adds put around `add` alone, or NULL. */
static kg_value *guard_of(const kg_value *add)
{
    kg_value *guard = add->parent->owner;
    bool is_alone = guard && guard->op == KG_OP_IF && add->parent == guard->regions[0] &&
                    !add->previous && !add->next && !guard->regions[1]->first &&
                    guard->results.count == 0;
    return is_alone ? guard : NULL;
}

static bool bring_to(kg_value *value, const kg_region *region)
{
    for (const kg_region *home;
         (home = kg_defining_region(value)) && !kg_region_encloses(home, region);)
        if (!kg_make_available(value, home->owner))
            return false;
    return true;
}

/* Where `add` is reached once its guard keeps only the site's tests. */
static kg_site *widened_site(const owner *o, const kg_value *add)
{
    const kg_value *guard = guard_of(add);
    kg_site *site = kg_site_at(o->indices, guard ? guard->parent : add->parent, add->buffer,
                               kg_arg(add, 0), add->type);
    size_t nonzero_count = site->nonzero.count;
    if (guard)
        kg_site_assume(o->indices, site, kg_arg(guard, 0), true);
    site->nonzero.count = nonzero_count; /* a not-equal test is not among those kept */
    return site;
}

/* An add whose guard is off may as well add zero. So where only the guard's tests of indices are
 * kept, the adds may come to cover the buffer, as when a stencil skips its boundary. */
static bool widen_to_cover(owner *o, const kg_values *adds, const kg_quantity *bytes)
{
    kg_sites sites = {0};
    for (size_t i = 0; i < adds->count; i++) {
        const kg_site *site = widened_site(o, adds->items[i]);
        for (size_t j = 0; j < site->tests.count; j++)
            if (!bring_to(site->tests.items[j].value, site->region))
                return false;
        KG_PUSH(o->module->scratch, sites, site);
    }
    if (!kg_sites_touch_once(o->indices, &sites) || !kg_sites_cover(o->indices, &sites, bytes))
        return false;
    for (size_t i = 0; i < adds->count; i++) {
        kg_value *add = adds->items[i], *guard = guard_of(add);
        if (!guard)
            continue;
        kg_builder b = kg_builder_before(o->module, guard);
        kg_value *all = kg_int(o->module, KG_BOOL, 1);
        for (size_t j = 0; j < sites.items[i]->tests.count; j++) {
            kg_test test = sites.items[i]->tests.items[j];
            all = kg_build2(&b, KG_OP_AND, all,
                            test.holds ? test.value : kg_build_not(&b, test.value));
        }
        add->args.items[1] = kg_build_only_if(&b, kg_arg(guard, 0), kg_arg(add, 1));
        guard->args.items[0] = all;
    }
    return true;
}

static void make_store(kg_value *add)
{
    add->op = KG_OP_STORE;
    add->type = KG_VOID;
    add->imm = 0;
}

static bool store_fresh_gradient(owner *o, kg_shadow *shadow, const accesses *found)
{
    if (found->stores.count || found->loads.count || !found->adds.count || shadow->given)
        return false;
    shadow->needs_no_start = widen_to_cover(o, &found->adds, kg_shadow_bytes(o->plan, shadow));
    kg_sites sites = sites_of(o, &found->adds);
    if (!shadow->needs_no_start && !kg_sites_touch_once(o->indices, &sites))
        return false;
    for (size_t i = 0; i < found->adds.count; i++)
        make_store(found->adds.items[i]);
    return o->changed = true;
}

/* Where each cell has one owner and the first add covers the buffer, that add can be a store. */
static void store_first_add(owner *o, kg_shadow *shadow, const accesses *found)
{
    if (found->stores.count || found->loads.count || found->adds.count < 2 || shadow->given)
        return;
    kg_value *first = found->adds.items[0];
    for (const kg_value *loop = kg_enclosing_loop(first->parent); loop;
         loop = kg_enclosing_loop(loop->parent))
        if (kg_is_inside(found->adds.items[1], loop))
            return;
    kg_sites sites = sites_of(o, &found->adds);
    sites.items[0] = widened_site(o, first);
    if (!kg_sites_are_owned(o->indices, &sites) ||
        !widen_to_cover(o, &(kg_values){&first, 1, 1}, kg_shadow_bytes(o->plan, shadow)))
        return;
    make_store(first);
    shadow->needs_no_start = o->changed = true;
}

/* Whether one thread makes `take`, and then `add`, at any cell that they share. */
static bool is_taken_first(const owner *o, const accesses *found, const kg_value *take,
                           const kg_value *add)
{
    const kg_site *site = kg_site_of(o->indices, take), *other = kg_site_of(o->indices, add);
    size_t first = 0;
    while (found->writes.items[first] != take && found->writes.items[first] != add)
        first++;
    const kg_region *common = take->parent;
    while (!kg_region_encloses(common, add->parent))
        common = kg_region_parent(common);
    if (found->writes.items[first] == take && !kg_enclosing_loop(common))
        return kg_meet_in_one_thread(o->indices, site, other);
    if (found->writes.items[first] != take || !kg_same_linear(site->offset, other->offset) ||
        take->type != add->type)
        return kg_never_meet(o->indices, site, other);
    const kg_site *each_trip =
        kg_site_at(o->indices, common, take->buffer, kg_arg(take, 0), take->type);
    return kg_sites_touch_once(o->indices, &(kg_sites){&each_trip, 1, 1});
}

/* Returns the store of the zero that the take leaves, or NULL. */
static kg_value *load_seed(const owner *o, const kg_shadow *shadow, kg_value *take,
                           bool leaves_zero)
{
    kg_builder b = kg_builder_before(o->module, take);
    kg_replace(take, kg_build_given_load(&b, shadow, kg_arg(take, 0), take->type));
    kg_value *store =
        leaves_zero ? kg_build_store(&b, take->buffer, kg_arg(take, 0), kg_arg(take, 1)) : NULL;
    kg_remove(take);
    return store;
}

/* For a buffer that is updated in place. The zero that each take leaves starts the shadow, unless
 * the adds can. */
static void take_from_seed(owner *o, kg_shadow *shadow, accesses *found)
{
    const kg_values *takes = &found->stores;
    if (!shadow->given || found->loads.count || found->writes.count > MOST_ACCESSES)
        return;
    for (size_t i = 0; i < takes->count; i++)
        if (takes->items[i]->op != KG_OP_ATOMIC || !kg_is_float(kg_arg(takes->items[i], 1), 0))
            return;
    kg_sites sites = sites_of(o, takes);
    if (takes->count == 0 || !kg_sites_touch_once(o->indices, &sites) ||
        !kg_sites_cover(o->indices, &sites, kg_shadow_bytes(o->plan, shadow)))
        return;
    for (size_t i = 0; i < takes->count; i++)
        for (size_t j = 0; j < found->adds.count; j++)
            if (!is_taken_first(o, found, takes->items[i], found->adds.items[j]))
                return;
    bool stores_adds = widen_to_cover(o, &found->adds, kg_shadow_bytes(o->plan, shadow));
    for (size_t i = 0; i < found->adds.count && stores_adds; i++)
        make_store(found->adds.items[i]);
    for (size_t i = 0; i < found->writes.count; i++)
        if (found->writes.items[i]->imm == KG_COMBINE_EXCHANGE)
            found->writes.items[i] = load_seed(o, shadow, found->writes.items[i], !stores_adds);
    found->writes.count = stores_adds ? 0 : found->writes.count;
    shadow->needs_no_start = o->changed = true;
}

/* Forward mode: tangents that are all stored, and never read. */
static bool is_overwritten(const owner *o, const kg_shadow *shadow, const accesses *found)
{
    for (size_t i = 0; i < found->stores.count; i++)
        if (found->stores.items[i]->op != KG_OP_STORE)
            return false;
    if (found->adds.count || found->loads.count)
        return false;
    kg_sites sites = sites_of(o, &found->stores);
    return kg_sites_touch_once(o->indices, &sites) &&
           kg_sites_cover(o->indices, &sites, kg_shadow_bytes(o->plan, shadow));
}

static void use_ownership(owner *o, kg_shadow *shadow, accesses *found)
{
    if (shadow->buffer->space == KG_GLOBAL) {
        if (read_seed_in_place(o, shadow, found) || store_fresh_gradient(o, shadow, found))
            return;
        shadow->needs_no_start |= is_overwritten(o, shadow, found);
        store_first_add(o, shadow, found);
        take_from_seed(o, shadow, found);
    }
    make_plain(o, &found->writes);
}

/* Nobody looks at a shadow that is not wanted once the last take has been made. */
static void drop_unseen_adds(kg_function *function, const kg_shadow *shadow)
{
    const kg_value *last = NULL;
    KG_WALK (inst, function->body)
        if (inst->buffer == shadow->buffer && !kg_is_shadow_add(inst))
            last = inst;
    while (last && kg_enclosing_loop(last->parent))
        last = kg_enclosing_loop(last->parent);
    bool is_past = false;
    KG_WALK (inst, function->body) {
        is_past |= inst == last;
        if (is_past && inst->buffer == shadow->buffer && kg_is_shadow_add(inst) &&
            !kg_is_inside(inst, last))
            kg_remove(inst);
    }
}

bool kg_use_ownership(kg_function *function, kg_shadows *shadows, bool keeps_global_adds)
{
    kg_module *module = function->module;
    const uint8_t *uses = kg_buffer_uses(module, function->body);
    for (const kg_shadow *shadow = shadows->of; shadow < shadows->of + shadows->count; shadow++)
        if (shadow->buffer && shadow->given && !shadow->wanted && !shadow->is_contested &&
            uses[shadow->buffer->id] & KG_UPDATED)
            drop_unseen_adds(function, shadow);
    accesses *found = KG_NEW_ARRAY(module->scratch, accesses, module->buffers.count);
    KG_WALK (inst, function->body) {
        if (kg_class(inst) != KG_CLASS_MEMORY)
            continue;
        accesses *own = &found[inst->buffer->id];
        kg_values *list = kg_is_shadow_add(inst)   ? &own->adds
                          : inst->op == KG_OP_LOAD ? &own->loads
                                                   : &own->stores;
        KG_PUSH(module->scratch, *list, inst);
        if (kg_writes_memory(inst))
            KG_PUSH(module->scratch, own->writes, inst);
    }
    owner o = {module, kg_analyse_indices(function), shadows->plan, false};
    for (size_t i = 0; i < shadows->count; i++) {
        kg_shadow *shadow = &shadows->of[i];
        if (!shadow->buffer || shadow->buffer->space == KG_PRIVATE || shadow->is_read_only ||
            shadow->is_contested)
            continue;
        if (!keeps_global_adds || shadow->buffer->space == KG_SHARED ||
            !found[shadow->buffer->id].adds.count)
            use_ownership(&o, shadow, &found[shadow->buffer->id]);
    }
    kg_resolve_region(function->body);
    return o.changed;
}
