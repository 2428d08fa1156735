/* See kept_tape.h. Beside its tape each thread leaves the number of words that it saved, and the
 * results of its loops. */
#include "ad/kept_tape.h"

#include "ad/handover.h"
#include "analysis/effects.h"
#include "analysis/span.h"
#include "opt/fold.h"
#include "opt/stretch.h"

enum {
    WORD = 4,
    FEWEST_INNER_TRIPS = 32,
    FEWEST_TRIPS_KEPT = 2,
    MOST_WORDS = 1 << 20 /* so that a block's words can be counted in 32 bits */
};

static bool is_usual_save(const kg_value *inst)
{
    return inst->op == KG_OP_SAVE && !(inst->flags & KG_RARE);
}

/* The forward sweep must be able to stand for the user's kernel. */
static bool differs_from_user(const kg_sweep *s)
{
    for (size_t i = 0; i < s->shadows->count; i++)
        if (s->views[i].saved || s->views[i].is_logged)
            return true;
    KG_WALK (inst, s->user->body)
        if (inst->op == KG_OP_FAULT || inst->flags & KG_VOLATILE)
            return true;
    return false;
}

static bool may_save_seldom(const kg_region *body)
{
    KG_WALK (inst, body)
        if (inst->flags & KG_RARE || (inst->op == KG_OP_LOOP && kg_enclosing_loop(inst->parent)))
            return true;
    return false;
}

static void restore_global_stores(const kg_sweep *s, bool is_wanted)
{
    KG_WALK (inst, s->function->body) {
        kg_buffer *own = inst->op == KG_OP_STORE ? kg_accessed_buffer(s, inst) : NULL;
        if (own && own->space == KG_GLOBAL)
            inst->buffer = is_wanted ? own : s->nowhere;
    }
}

bool kg_open_sweep_split(const kg_sweep *s)
{
    if (!s->is_only_function || !may_save_seldom(s->function->body) || differs_from_user(s))
        return false;
    restore_global_stores(s, true);
    return true;
}

kg_sweep_split *kg_copy_forward_sweep(const kg_sweep *s)
{
    kg_module *module = s->module;
    kg_sweep_split *split = KG_NEW(module->scratch, kg_sweep_split);
    split->in_forward.module = module;
    split->forward = KG_NEW(module->arena, kg_region);
    kg_builder b = kg_builder_at_end(module, split->forward);
    for (kg_value *inst = s->function->body->first; inst && inst->op != KG_OP_SAVES_FIT;
         inst = inst->next)
        kg_clone(&b, inst, &split->in_forward);
    restore_global_stores(s, false);
    return split;
}

/* The outermost loops that save; none if anything else does. */
static kg_values find_saving_loops(const kg_function *function)
{
    kg_values loops = {0};
    KG_WALK (inst, function->body) {
        if (kg_enclosing_loop(inst->parent))
            continue;
        if (inst->op == KG_OP_SAVE)
            return (kg_values){0};
        if (inst->op == KG_OP_LOOP && kg_holds(inst, kg_is_save))
            KG_PUSH(function->module->scratch, loops, inst);
    }
    return loops;
}

static bool runs_long_unsaved(kg_map *spans, const kg_value *inst)
{
    kg_quantities *q = spans->module->quantities;
    if (inst->op != KG_OP_LOOP || kg_holds(inst, is_usual_save))
        return false;
    const kg_quantity *trips = kg_most_trips(spans, inst);
    return !trips || kg_likely_at_most(q, kg_number(q, FEWEST_INNER_TRIPS), trips);
}

/* The words that a trip usually saves; or -1 if one of them does not stand for a long loop. */
static int64_t count_usual_words(kg_map *spans, const kg_value *loop)
{
    int64_t words = 0;
    bool is_long = runs_long_unsaved(spans, loop);
    KG_WALK (inst, loop->regions[0]) {
        is_long = is_long || runs_long_unsaved(spans, inst);
        if (!is_usual_save(inst))
            continue;
        if (inst->parent != loop->regions[0])
            return -1;
        words += 1 + (kg_type_size(kg_arg(inst, 0)->type) > WORD);
    }
    return is_long ? words : -1;
}

static int64_t count_result_bytes(const kg_sweep_split *split, const kg_value *loop,
                                  const uint32_t *uses)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < loop->results.count; i++) {
        const kg_value *result = loop->results.items[i];
        if (uses[result->id] && !kg_map_get(&split->in_forward, result))
            return -1;
        bytes += uses[result->id] ? kg_type_size(result->type) : 0;
    }
    return bytes;
}

/* The words of tape that each thread can have, or NULL if too few are of use. */
static const kg_quantity *choose_capacity(const kg_sweep *s, const kg_sweep_split *split,
                                          const kg_values *loops)
{
    kg_quantities *q = s->module->quantities;
    kg_map spans = {.module = s->module};
    const uint32_t *uses = kg_count_uses(s->function);
    const kg_quantity *needed = kg_number(q, 0), *ample = needed;
    int64_t cell_bytes = WORD;
    for (size_t i = 0; i < loops->count; i++) {
        const kg_value *loop = loops->items[i];
        int64_t words = count_usual_words(&spans, loop),
                bytes = count_result_bytes(split, loop, uses);
        if (words < 0 || bytes < 0 || !kg_writes_only_for_itself(s->function, loop))
            return NULL;
        const kg_quantity *trips = kg_most_trips(&spans, loop);
        bool is_known = trips && trips->kind != KG_NUMBER;
        needed =
            kg_calculate(q, KG_SUM, needed,
                         kg_scaled(q, is_known ? trips : kg_number(q, FEWEST_TRIPS_KEPT), words));
        ample = ample && trips ? kg_calculate(q, KG_SUM, ample, kg_scaled(q, trips, words)) : NULL;
        cell_bytes += bytes;
    }
    const kg_quantity *share =
        kg_calculate(q, KG_QUOTIENT, kg_plan_user_bytes(s->plan), kg_launch_threads(s->module));
    const kg_quantity *words =
        kg_calculate(q, KG_QUOTIENT, kg_shifted(q, share, -cell_bytes), kg_number(q, WORD));
    if (!kg_likely_at_most(q, needed, words))
        return NULL;
    words = kg_calculate(q, KG_SMALLER, words, ample ? ample : words);
    words = kg_calculate(q, KG_SMALLER, words, kg_number(q, MOST_WORDS));
    return kg_calculate(q, KG_LARGER, words, kg_number(q, 1));
}

static kg_kept_tape *add_tape(kg_plan *plan, const kg_quantity *capacity)
{
    kg_quantities *q = plan->module->quantities;
    const kg_quantity *words =
        kg_calculate(q, KG_PRODUCT, kg_launch_threads(plan->module), capacity);
    kg_kept_tape *tape = KG_NEW(plan->module->arena, kg_kept_tape);
    tape->words = kg_plan_add_buffer(plan, "kept_tape", KG_ROLE_INTERNAL, KG_DTYPE_INT32, KG_KEPT,
                                     kg_scaled(q, words, WORD));
    tape->tops = kg_add_thread_cells(plan, "kept_tape_top", KG_I32, KG_KEPT);
    tape->overflowed = kg_plan_add_buffer(plan, "kept_tape_overflowed", KG_ROLE_INTERNAL,
                                          KG_DTYPE_INT32, KG_KEPT, kg_number(q, WORD));
    kg_plan_zero(plan, KG_FORWARD, tape->overflowed);
    tape->capacity = kg_plan_add_scalar(plan, "kept_tape_capacity", KG_DTYPE_INT32, capacity);
    return tape;
}

/* Has the forward kernel store the results of `loop`, and puts their loads in place of `copy`. */
static void hand_over(const kg_sweep *s, const kg_sweep_split *split, const kg_value *loop,
                      kg_value *copy)
{
    const uint32_t *uses = kg_count_uses(s->function);
    const kg_uniformity *uniformity = kg_analyse_uniformity(s->function);
    kg_builder here = kg_builder_before(s->module, copy);
    for (size_t i = 0; i < loop->results.count; i++) {
        const kg_value *result = loop->results.items[i];
        if (!uses[result->id])
            continue;
        kg_value *source = kg_map_get(&split->in_forward, result);
        const char *name = result->name ? result->name : i ? "result" : "trips";
        kg_hand_over(s->plan, source, copy->results.items[i], name,
                     kg_value_group(uniformity, result));
    }
    /* Its barriers may also have ordered what lies around it. */
    KG_WALK (inst, loop->regions[0])
        if (kg_orders_memory(inst) && inst->op != KG_OP_FENCE)
            inst->op == KG_OP_WARP_BARRIER ? kg_build_warp_barrier(&here) : kg_build_barrier(&here);
    kg_remove(copy);
}

/* Leaves `function` to the blocks whose kept tape has overflowed, or to the others. */
static void confine(kg_function *function, const kg_kept_tape *tape, bool overflowed,
                    kg_position position)
{
    kg_region contents = {0};
    kg_splice(&contents, NULL, function->body);
    kg_builder b = {function->module, function->body, NULL, position};
    kg_value *top = kg_build_own_load(&b, tape->tops, KG_I32);
    kg_value *is_over = kg_build2(&b, KG_OP_ULT, tape->capacity, top);
    kg_value *count = kg_build(&b, KG_OP_BARRIER_COUNT, KG_I32, 1, &is_over);
    kg_splice(
        kg_build_when(&b, kg_build2_int(&b, overflowed ? KG_OP_NE : KG_OP_EQ, count, 0)).region,
        NULL, &contents);
}

static void build_quick(kg_sweep *s, kg_sweep_split *split, const kg_values *loops)
{
    kg_module *module = s->module;
    kg_map copies = {.module = module};
    split->quick = kg_module_add_function(module, s->function->name);
    split->quick->position = s->function->position;
    kg_builder b = kg_builder_at_end(module, split->quick->body);
    kg_clone_region(&b, s->function->body, &copies);
    for (size_t i = 0; i < loops->count; i++)
        hand_over(s, split, loops->items[i], kg_map_get(&copies, loops->items[i]));
    KG_FOR_EACH (inst, split->quick->body) {
        if (inst->op == KG_OP_SAVES_FIT) {
            kg_replace(inst, kg_int(module, KG_BOOL, 1));
            kg_remove(inst);
        }
    }
    kg_resolve_region(split->quick->body);
    confine(split->quick, split->tape, false, loops->items[0]->position);
}

static kg_values find_rare_branches(kg_module *module, const kg_region *region)
{
    kg_values branches = {0};
    KG_WALK (inst, region)
        if (kg_rare_arm(inst) >= 0)
            KG_PUSH(module->scratch, branches, inst);
    return branches;
}

/* A rare save gives its block up, and so the quick kernel never meets a rare restore. */
static void drop_rare_edges(kg_module *module, kg_region *region, bool is_forward)
{
    kg_values branches = find_rare_branches(module, region);
    for (size_t i = 0; i < branches.count; i++) {
        kg_value *branch = branches.items[i], *test = kg_arg(branch, 0);
        int arm = kg_rare_arm(branch);
        kg_builder b = kg_builder_before(module, branch);
        if (is_forward) {
            b = kg_build_when(&b, arm ? kg_build_not(&b, test) : test);
            kg_build(&b, KG_OP_SAVE, KG_VOID, 1, &test)->flags = KG_RARE | KG_LOGGED;
        }
        kg_inline_arm(branch, !arm);
    }
    kg_resolve_region(region);
}

static bool can_drop_rare_edges(const kg_region *region)
{
    KG_WALK (inst, region)
        if (kg_is_rare(inst) && !(inst->parent->owner && kg_rare_arm(inst->parent->owner) >= 0))
            return false;
    return true;
}

/* Neither end of an edge may now be taken for dead, since the other lies in another function. */
static void fix_edges(const kg_sweep *s, const kg_sweep_split *split)
{
    bool *is_live = KG_NEW_ARRAY(s->module->scratch, bool, s->edges.count);
    KG_WALK (inst, split->quick->body) {
        if (inst->op == KG_OP_RESTORE) {
            is_live[inst->imm] = true;
            inst->flags |= KG_LOGGED;
        }
    }
    KG_WALK (inst, split->forward) {
        if (inst->op == KG_OP_SAVE && is_live[inst->imm])
            inst->flags |= KG_LOGGED;
        else if (inst->op == KG_OP_SAVE)
            kg_remove(inst);
    }
}

bool kg_finish_sweep_split(kg_sweep *s, kg_function *user)
{
    kg_sweep_split *split = s->split;
    kg_values loops = find_saving_loops(s->function);
    const kg_quantity *capacity =
        loops.count && !s->parts && !s->late ? choose_capacity(s, split, &loops) : NULL;
    if (!capacity || !can_drop_rare_edges(s->function->body) ||
        !can_drop_rare_edges(split->forward))
        return false;
    split->tape = add_tape(s->plan, capacity);
    build_quick(s, split, &loops);
    fix_edges(s, split);
    drop_rare_edges(s->module, split->forward, true);
    drop_rare_edges(s->module, split->quick->body, false);
    user->body = split->forward;
    confine(s->function, split->tape, true, loops.items[0]->position);
    s->function->name = kg_format(s->module->arena, "%s_replaying", s->function->name);
    return true;
}
