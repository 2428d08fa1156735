/* Turns MULZ, which takes four instructions on a GPU and cannot be fused, into plain multiplies.
 *
 * The two differ only where zero meets an infinity or a NaN, and there the plain one gives a NaN.
 * Where that cannot be ruled out, a stretch of code (see stretch.h) becomes
 *
 *   outputs = the stretch, with plain multiplies
 *   if (an output is a NaN) outputs = the stretch, with MULZ
 *
 * Needs:   convergence.
 * Ensures: the same results, but for the sign of a derivative that is zero.
 */
#include "analysis/effects.h"
#include "opt/fold.h"
#include "opt/stretch.h"

#include <math.h>

enum {
    DEEPEST_FACTOR = 4,
    MOST_COPIED = 4000,
    MOST_RECOMPUTED = 400,
    SMALLEST_RETRY = 7, /* a shorter arm would be turned into selects, and always run */
    /* In instructions: */
    PRODUCT_GAIN = 3,
    RARE_ARM_GAIN = 3,
    BRANCH_COST = 3,
    ACCESS_COST = 4, /* a branch keeps accesses to global memory from overlapping */
    LEAST_GAIN_OUTSIDE_LOOPS = 24,
    SUPPOSED_TRIPS = 16
};

/* ---- Products that need no test ---- */

enum { FINITE = 1, NONZERO = 2 };

static unsigned factor_traits(const kg_value *value, int depth)
{
    if (kg_is_const(value))
        return (isfinite(kg_const_float(value)) ? FINITE : 0) |
               (kg_const_float(value) != 0 ? NONZERO : 0);
    if (depth == 0)
        return 0;
    switch (value->op) {
    case KG_OP_SINT_TO_FLOAT:
    case KG_OP_UINT_TO_FLOAT:
    case KG_OP_SATURATE: return FINITE;
    case KG_OP_FNEG:
    case KG_OP_FABS:
    case KG_OP_COPYSIGN: return factor_traits(kg_arg(value, 0), depth - 1);
    case KG_OP_SELECT:
        return factor_traits(kg_arg(value, 1), depth - 1) &
               factor_traits(kg_arg(value, 2), depth - 1);
    default: return 0;
    }
}

static bool is_always_plain(const kg_value *product)
{
    unsigned x = factor_traits(kg_arg(product, 0), DEEPEST_FACTOR);
    unsigned y = factor_traits(kg_arg(product, 1), DEEPEST_FACTOR);
    return kg_arg(product, 0) == kg_arg(product, 1) ||
           ((x & NONZERO || y & FINITE) && (y & NONZERO || x & FINITE));
}

/* ---- Whether a test pays ---- */

static bool accesses_global(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_MEMORY && inst->buffer->space == KG_GLOBAL &&
           !(inst->flags & KG_RARE);
}

/* A loop that waits for memory has little to gain. */
static double estimate_gain(const kg_value *inst)
{
    if (kg_rare_arm(inst) >= 0)
        return RARE_ARM_GAIN;
    double gain = kg_is_loose_product(inst) ? PRODUCT_GAIN : accesses_global(inst) ? -1 : 0;
    KG_FOR_EACH_REGION (region, inst)
        KG_FOR_EACH (inner, region)
            gain += estimate_gain(inner);
    return inst->op == KG_OP_LOOP ? fmax(gain, 0) * SUPPOSED_TRIPS : gain;
}

/* Outside the region's loops. */
static int count_outer(const kg_region *region, bool (*test)(const kg_value *))
{
    int count = 0;
    KG_FOR_EACH (inst, region) {
        count += test(inst);
        if (inst->op == KG_OP_IF)
            count += count_outer(inst->regions[0], test) + count_outer(inst->regions[1], test);
    }
    return count;
}

typedef struct rewriter {
    kg_module *module;
    kg_stretch_finder *finder;
    bool at_any_cost;
    uint32_t old_values;  /* ids from here on are of copies */
    bool *has_been_tried; /* by id */
    kg_map plain, careful;
    const uint8_t *trip_uses; /* of buffers, by the loop that the retry is in */
    size_t copied;
} rewriter;

/* The products of a loop's body, or of the function's, share the cost of its accesses. */
static double access_cost_per_product(const kg_region *body)
{
    return (double)ACCESS_COST * count_outer(body, accesses_global) /
           fmax(count_outer(body, kg_is_loose_product), 1);
}

static size_t measure(const kg_stretch *stretch)
{
    size_t size = stretch->members.count;
    for (size_t i = 0; i < stretch->members.count; i++)
        KG_FOR_EACH_REGION (region, stretch->members.items[i])
            size += kg_region_size(region);
    return size;
}

static bool pays(const kg_stretch *stretch, double access_cost)
{
    double gain = -BRANCH_COST - (double)stretch->tested.count / 2;
    bool has_control = false;
    for (size_t i = 0; i < stretch->members.count; i++) {
        const kg_value *member = stretch->members.items[i];
        gain += estimate_gain(member) - (kg_is_loose_product(member) ? access_cost : 0);
        has_control |= kg_class(member) == KG_CLASS_CONTROL;
    }
    bool repeats = kg_enclosing_loop(stretch->members.items[0]->parent);
    return gain > (repeats ? 0 : LEAST_GAIN_OUTSIDE_LOOPS) &&
           (has_control || stretch->members.count >= SMALLEST_RETRY);
}

/* ---- Trying and repeating ---- */

static void make_plain(kg_value *inst)
{
    if (kg_is_loose_product(inst))
        inst->op = KG_OP_FMUL;
    KG_FOR_EACH_REGION (region, inst)
        KG_FOR_EACH (inner, region)
            make_plain(inner);
}

/* Takes the rare arms out of `tried`. `due` gets their conditions, as seen from behind it. */
static void skip_rare_arms(kg_module *module, kg_value *inst, kg_value *tried, kg_values *due)
{
    int arm = kg_rare_arm(inst);
    if (arm < 0) {
        KG_FOR_EACH_REGION (region, inst)
            KG_FOR_EACH (inner, region)
                skip_rare_arms(module, inner, tried, due);
        return;
    }
    kg_builder b = kg_builder_before(module, inst);
    kg_value *test = kg_arg(inst, 0), *taken = arm ? kg_build_not(&b, test) : test;
    /* A flag that is handed out of branches costs more than a comparison of integers. */
    if (kg_class(test) != KG_CLASS_COMPARE || !kg_make_available(taken, tried)) {
        taken = kg_build2(&b, KG_OP_AND, taken, taken);
        while (kg_is_inside(taken, tried))
            taken = kg_export(module, taken, kg_zero(module, KG_BOOL));
    }
    KG_PUSH(module->scratch, *due, taken);
    kg_inline_arm(inst, !arm);
}

/* One multiply-add looks at two more values. Its own overflow only causes a needless retry. */
static kg_value *build_has_nan(rewriter *r, kg_builder *b, const kg_values *tested, kg_type type)
{
    kg_value *all = NULL, *spare = NULL;
    for (size_t i = 0; i < tested->count; i++) {
        kg_value *value = kg_map_value(&r->plain, tested->items[i]);
        if (value->type != type)
            continue;
        if (spare)
            all = kg_build3(b, KG_OP_FMA, spare, value, all);
        spare = all && !spare ? value : NULL;
        all = all ? all : value;
    }
    if (spare)
        all = kg_build2(b, KG_OP_FADD, all, spare);
    return all ? kg_build2(b, KG_OP_FNE, all, all) : kg_zero(r->module, KG_BOOL);
}

static kg_value *build_test(rewriter *r, kg_builder *b, const kg_stretch *stretch,
                            const kg_values *due)
{
    kg_value *found = build_has_nan(r, b, &stretch->tested, KG_F32);
    found = kg_build2(b, KG_OP_OR, found, build_has_nan(r, b, &stretch->tested, KG_F64));
    for (size_t i = 0; i < due->count; i++)
        found = kg_build2(b, KG_OP_OR, found, due->items[i]);
    for (size_t i = 0; i < stretch->members.count; i++)
        if (kg_holds(stretch->members.items[i], kg_is_collective))
            return kg_build2_int(b, KG_OP_NE, kg_build_ballot(b, found), 0);
    return found;
}

static void retire(rewriter *r, kg_value *member)
{
    for (size_t i = 0; i < member->results.count; i++) {
        kg_value *result = member->results.items[i];
        if (!result->replacement)
            kg_replace(result, kg_map_value(&r->plain, result));
    }
    kg_remove(member);
}

static bool is_barrier(const kg_value *inst)
{
    return kg_orders_memory(inst) && inst->op != KG_OP_WARP_BARRIER;
}

static bool is_tile_load(const rewriter *r, const kg_value *inst)
{
    return inst->op == KG_OP_LOAD && inst->buffer->space == KG_SHARED &&
           !(inst->flags & KG_VOLATILE) && !(r->trip_uses[inst->buffer->id] & KG_WRITTEN);
}

/* Works `values` out again at `retry`, from the variables of the loop and the tiles that it only
 * reads. Otherwise they would hold registers through the whole trip. */
static void recompute(rewriter *r, kg_builder *retry, kg_values values, int *budget)
{
    const kg_region *body = kg_region_parent(retry->region);
    for (size_t i = 0; i < values.count; i++) {
        kg_value *value = kg_resolve(values.items[i]);
        if (value->parent != body || kg_map_value(&r->careful, value)->parent == retry->region ||
            (*budget)-- <= 0)
            continue;
        if (kg_op_is_pure(value->op) || is_tile_load(r, value)) {
            recompute(r, retry, value->args, budget);
            kg_clone(retry, value, &r->careful);
        }
    }
}

static void build_retry(rewriter *r, kg_builder *retry, const kg_values *members)
{
    const kg_value *owner = kg_region_parent(retry->region)->owner;
    bool is_trip = owner && owner->op == KG_OP_LOOP && !kg_holds(owner, is_barrier);
    r->careful = (kg_map){.module = r->module};
    r->trip_uses = is_trip ? kg_buffer_uses(r->module, owner->regions[0]) : NULL;
    int budget = is_trip ? MOST_RECOMPUTED : 0;
    for (size_t i = 0; i < members->count; i++) {
        kg_value *member = members->items[i];
        recompute(r, retry, member->args, &budget);
        if (kg_class(member) == KG_CLASS_CONTROL)
            recompute(r, retry, kg_free_values(r->module, member), &budget);
        kg_clone(retry, member, &r->careful);
    }
    /* Otherwise the vendor's compiler keeps the first loads in registers. A fence would do too, but
     * makes every atomic add of the kernel wait for its result. */
    KG_WALK (inst, retry->region)
        if (inst->op == KG_OP_LOAD && inst->buffer->space == KG_SHARED)
            inst->flags |= KG_VOLATILE;
}

static void rewrite(rewriter *r, const kg_stretch *stretch)
{
    const kg_values *members = &stretch->members;
    kg_values due = {0};
    for (size_t i = 0; i < members->count; i++) {
        kg_builder here = kg_builder_before(r->module, members->items[i]);
        kg_value *tried = kg_clone(&here, members->items[i], &r->plain);
        make_plain(tried);
        skip_rare_arms(r->module, tried, tried, &due);
    }
    kg_builder b = kg_builder_after(r->module, members->items[members->count - 1]);
    kg_builder retry = kg_build_when(&b, build_test(r, &b, stretch, &due));
    build_retry(r, &retry, members);
    for (size_t i = 0; i < stretch->outputs.count; i++) {
        kg_value *output = stretch->outputs.items[i];
        kg_value *result =
            kg_if_add_result(r->module, retry.region->owner, kg_map_value(&r->careful, output),
                             kg_map_value(&r->plain, output));
        result->name = output->name;
        kg_replace(output, result);
    }
    for (size_t i = 0; i < stretch->waiting.count; i++) {
        kg_remove(stretch->waiting.items[i]);
        kg_insert(b.region, b.before, stretch->waiting.items[i]);
    }
    for (size_t i = 0; i < members->count; i++)
        retire(r, members->items[i]);
}

static bool try_stretch(rewriter *r, kg_value *first, double access_cost)
{
    kg_stretch stretch = kg_find_stretch(r->finder, first);
    for (size_t i = 0; i < stretch.members.count; i++)
        r->has_been_tried[stretch.members.items[i]->id] = true;
    size_t size = measure(&stretch);
    if (size == 0 || r->copied + size > MOST_COPIED ||
        !(r->at_any_cost || pays(&stretch, access_cost)))
        return false;
    r->copied += size;
    rewrite(r, &stretch);
    return true;
}

static void rewrite_region(rewriter *r, kg_region *region, double access_cost)
{
    for (kg_value *inst = region->first, *next; inst; inst = next) {
        kg_value *previous = inst->previous;
        next = inst->next;
        if (inst->id >= r->old_values || !kg_holds(inst, kg_is_gamble))
            continue;
        if (!r->has_been_tried[inst->id] && try_stretch(r, inst, access_cost))
            next = previous ? previous->next : region->first;
        else
            KG_FOR_EACH_REGION (inner, inst)
                rewrite_region(r, inner,
                               inst->op == KG_OP_LOOP ? access_cost_per_product(inner)
                                                      : access_cost);
    }
}

static bool make_products_plain(kg_function *function, bool at_any_cost)
{
    kg_module *module = function->module;
    bool changed = false;
    KG_WALK (inst, function->body) {
        if (kg_is_loose_product(inst) && is_always_plain(inst)) {
            make_plain(inst);
            changed = true;
        }
    }
    rewriter r = {.module = module,
                  .finder = kg_stretch_finder_create(function),
                  .at_any_cost = at_any_cost,
                  .old_values = module->value_count,
                  .has_been_tried = KG_NEW_ARRAY(module->scratch, bool, module->value_count),
                  .plain = {.module = module},
                  .careful = {.module = module}};
    rewrite_region(&r, function->body, access_cost_per_product(function->body));
    kg_resolve_region(function->body);
    return changed || r.copied > 0;
}

bool kg_make_products_plain(kg_function *function)
{
    return make_products_plain(function, false);
}

bool kg_make_all_products_plain(kg_function *function)
{
    return make_products_plain(function, true);
}
