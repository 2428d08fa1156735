/* Recognises the sums, minima and maxima over a warp or a block that users spell out with shuffles
 * and shared memory. The derivative of the op is one more reduction, where that of its spelling
 * mirrors every shuffle, store and barrier.
 *
 * No spelling is known here. A value is replaced if, in every thread that goes on to use it, it
 * combines one operand of all threads of the group (see terms.h). The steps are left to die.
 *
 * Needs:   convergence.
 * Ensures: the same results, but for the order in which a sum is added up.
 */
#include "analysis/effects.h"
#include "opt/terms.h"

typedef struct crowd {
    uint32_t lanes[KG_MOST_WARPS];
} crowd;

typedef struct recogniser {
    kg_module *module;
    const kg_uniformity *uniformity;
    const kg_terms *terms;
    bool across_warps;
    kg_map users;      /* for each value, the crowd of threads in which it matters */
    kg_map reductions; /* the latest that was built, by operand */
    bool changed;
} recogniser;

static bool has_thread(const crowd *c, uint32_t thread)
{
    return c->lanes[thread / KG_WARP_THREADS] >> thread % KG_WARP_THREADS & 1;
}

static void add_thread(crowd *c, uint32_t thread)
{
    c->lanes[thread / KG_WARP_THREADS] |= 1U << thread % KG_WARP_THREADS;
}

/* ---- Which threads use a value ---- */

static crowd *users_of(recogniser *r, const kg_value *value)
{
    if (!kg_map_get(&r->users, value))
        kg_map_set(&r->users, value, KG_NEW(r->module->scratch, crowd));
    return kg_map_get(&r->users, value);
}

static void note_use(recogniser *r, const kg_value *value, const crowd *by)
{
    crowd *users = users_of(r, value);
    for (size_t warp = 0; warp < KG_MOST_WARPS; warp++)
        users->lanes[warp] |= by->lanes[warp];
}

static void note_uses(recogniser *r, const kg_values *values, const crowd *by)
{
    for (size_t i = 0; i < values->count; i++)
        note_use(r, values->items[i], by);
}

/* Those of `among` for which `condition` may be `truth`. */
static crowd narrow(const recogniser *r, const crowd *among, kg_value *condition, bool truth)
{
    if (!kg_has_terms(r->terms, condition))
        return *among;
    crowd some = {0};
    for (uint32_t thread = 0; thread < r->terms->threads; thread++)
        if (has_thread(among, thread) && !kg_term_is(r->terms, condition, thread, !truth))
            add_thread(&some, thread);
    return some;
}

static void note_choice(recogniser *r, const kg_value *chosen, kg_value *condition, bool truth,
                        const kg_value *operand)
{
    crowd some = narrow(r, users_of(r, chosen), condition, truth);
    note_use(r, operand, &some);
}

static void note_shuffle(recogniser *r, const kg_value *shuffle, const crowd *present)
{
    const crowd *readers = users_of(r, shuffle);
    crowd sources = {0};
    for (uint32_t thread = 0; thread < r->terms->threads; thread++) {
        if (!has_thread(readers, thread))
            continue;
        int source = kg_shuffle_source(r->terms, shuffle, thread);
        if (source < 0)
            sources.lanes[thread / KG_WARP_THREADS] = UINT32_MAX;
        else
            add_thread(&sources, (uint32_t)source);
    }
    note_use(r, kg_arg(shuffle, 0), &sources);
    note_use(r, kg_arg(shuffle, 1), present);
}

static void find_users(recogniser *r, const kg_region *region, const crowd *present);

static void find_users_in_arm(recogniser *r, const kg_value *branch, bool truth,
                              const crowd *present)
{
    const kg_region *arm = branch->regions[!truth];
    for (size_t i = 0; i < arm->yields.count; i++)
        note_choice(r, branch->results.items[i], kg_arg(branch, 0), truth, arm->yields.items[i]);
    crowd inside = narrow(r, present, kg_arg(branch, 0), truth);
    find_users(r, arm, &inside);
}

static void find_users(recogniser *r, const kg_region *region, const crowd *present)
{
    KG_FOR_EACH_REVERSE (inst, region) {
        if (inst->op == KG_OP_SELECT) {
            note_use(r, kg_arg(inst, 0), users_of(r, inst));
            note_choice(r, inst, kg_arg(inst, 0), true, kg_arg(inst, 1));
            note_choice(r, inst, kg_arg(inst, 0), false, kg_arg(inst, 2));
        } else if (kg_op_is_shuffle(inst->op)) {
            note_shuffle(r, inst, present);
        } else {
            note_uses(r, &inst->args, kg_op_is_pure(inst->op) ? users_of(r, inst) : present);
        }
        if (inst->op == KG_OP_IF) {
            find_users_in_arm(r, inst, true, present);
            find_users_in_arm(r, inst, false, present);
        } else if (inst->op == KG_OP_LOOP) {
            note_uses(r, &inst->regions[0]->yields, present);
            find_users(r, inst->regions[0], present);
        }
    }
}

/* ---- Replacing ---- */

/* Whether all users hold one reduction over `group`, which goes to `whole`. */
static bool is_whole(recogniser *r, kg_value *value, kg_group group, kg_term *whole)
{
    const crowd *users = users_of(r, value);
    uint32_t all_warps = UINT32_MAX >> (KG_MOST_WARPS - r->terms->threads / KG_WARP_THREADS);
    whole->root = NULL;
    for (uint32_t thread = 0; thread < r->terms->threads; thread++) {
        if (!has_thread(users, thread))
            continue;
        kg_term term = kg_term_of(r->terms, value, thread);
        if (!whole->root)
            *whole = term;
        whole->lanes = UINT32_MAX;
        whole->warps = group == KG_BLOCK ? all_warps : 1U << thread / KG_WARP_THREADS;
        if (!kg_terms_are_equal(&term, whole))
            return false;
    }
    return whole->root != NULL;
}

static kg_builder builder_after_definition(kg_module *module, kg_value *value)
{
    if (value->op == KG_OP_PARAM)
        return kg_builder_at_start(module, kg_defining_region(value));
    return kg_builder_after(module, value->op == KG_OP_RESULT ? value->owner : value);
}

/* It goes right after its operand, since a later place may be one that few threads reach. */
static kg_value *build_reduction(recogniser *r, kg_op op, const kg_term *whole, const kg_value *old)
{
    kg_value *reduce = kg_map_get(&r->reductions, whole->root);
    if (!reduce || reduce->op != op || reduce->imm != whole->combiner) {
        kg_builder b = builder_after_definition(r->module, whole->root);
        b.position = old->op == KG_OP_RESULT ? old->owner->position : old->position;
        reduce = kg_build_reduce(&b, op, (kg_combiner)whole->combiner, whole->root);
        reduce->name = old->name;
        kg_map_set(&r->reductions, whole->root, reduce);
    }
    if (!whole->is_padded)
        return reduce;
    kg_builder b = kg_builder_after(r->module, reduce);
    return kg_build_combine(&b, (kg_combiner)whole->combiner, reduce,
                            kg_leaf(r->module, KG_OP_CONST, reduce->type, whole->bits, NULL));
}

static bool replace_over(recogniser *r, kg_value *value, kg_group group)
{
    kg_term whole = {0};
    if (!is_whole(r, value, group, &whole))
        return false;
    const kg_region *home = kg_defining_region(whole.root);
    if (!home || !kg_region_encloses(home, kg_defining_region(value)) ||
        kg_region_group(r->uniformity, home) > group)
        return false;
    kg_op op = group == KG_BLOCK ? KG_OP_BLOCK_REDUCE : KG_OP_WARP_REDUCE;
    kg_replace(value, build_reduction(r, op, &whole, value));
    r->changed = true;
    return true;
}

static void replace_value(recogniser *r, kg_value *value)
{
    if (!kg_type_is_float(value->type) || !kg_has_terms(r->terms, value))
        return;
    if (r->across_warps && r->terms->threads > KG_WARP_THREADS && replace_over(r, value, KG_BLOCK))
        return;
    /* The first round has left no other reduction over a warp than those in shared memory. */
    bool is_new = value->op == KG_OP_LOAD || value->op == KG_OP_RESULT ||
                  (value->op == KG_OP_WARP_REDUCE && kg_has_terms(r->terms, kg_arg(value, 0)));
    if (!r->across_warps || is_new)
        replace_over(r, value, KG_WARP);
}

static bool recognise(kg_function *function, bool across_warps)
{
    kg_module *module = function->module;
    recogniser r = {.module = module,
                    .uniformity = kg_analyse_uniformity(function),
                    .across_warps = across_warps,
                    .users = {.module = module},
                    .reductions = {.module = module}};
    r.terms = kg_trace_terms(function, r.uniformity, across_warps);
    crowd everyone = {0};
    for (uint32_t thread = 0; thread < r.terms->threads; thread++)
        add_thread(&everyone, thread);
    find_users(&r, function->body, &everyone);
    KG_WALK (inst, function->body) {
        replace_value(&r, inst);
        for (size_t i = 0; i < inst->results.count; i++)
            replace_value(&r, inst->results.items[i]);
    }
    kg_resolve_region(function->body);
    if (r.changed)
        kg_remove_dead_code(function);
    return r.changed;
}

static bool shuffles_float(const kg_value *inst)
{
    return kg_op_is_shuffle(inst->op) && kg_type_is_float(inst->type);
}

static bool loads_shared_float(const kg_value *inst)
{
    return inst->op == KG_OP_LOAD && inst->buffer->space == KG_SHARED &&
           kg_type_is_float(inst->type);
}

/* Ladders go first, so that one is found even where its operand is a partial result of no whole. */
bool kg_recognise_reductions(kg_function *function)
{
    uint32_t threads = kg_module_block_threads(function->module);
    if (threads % KG_WARP_THREADS != 0 || threads > KG_MOST_WARPS * KG_WARP_THREADS)
        return false;
    bool changed = kg_region_holds(function->body, shuffles_float) && recognise(function, false);
    if (kg_region_holds(function->body, loads_shared_float))
        changed |= recognise(function, true);
    return changed;
}
