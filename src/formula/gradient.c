/* The gradient of a formula is a set of formulas. For an access, it is the adjoint of the access's
 * value, summed over the indices that the access lacks. The expression is computed again each time,
 * so nothing of the size of the unreduced array is stored. */
#include "formula/passes.h"

const kg_place *kg_gradient_place(const kg_problem *p, const kg_node *access)
{
    const kg_view *view = p->views[KG_GRADIENT_SLOTS + access->which];
    return view ? kg_place_in(p, access, view) : NULL;
}

/* ---- One point ---- */

static kg_value *build_seed(kg_instance *at, const kg_term *term, size_t component, kg_value *value)
{
    kg_builder *b = &at->w->b;
    const kg_problem *p = at->w->p;
    kg_value *seed = kg_build_read_as(at, term->seeds[component], KG_REAL);
    if (term->is_pipe || kg_effective_reduction(p) != KG_REDUCE_LOGSUMEXP)
        return seed;
    kg_value *maximum = kg_build_read_as(at, p->saved_states[component], KG_REAL);
    kg_value *sum = kg_build_read_as(at, p->saved_states[term->nodes->count + component], KG_REAL);
    kg_value *scale = kg_build2(b, KG_OP_FDIV, kg_float(b->module, p->real, 1), sum);
    return kg_build2(b, KG_OP_MULZ, kg_build2(b, KG_OP_MULZ, seed, scale),
                     kg_build1(b, KG_OP_EXP, kg_build_gap(b, value, maximum)));
}

/* The point with its reduced indices where the winner was found. */
static const kg_point *winning_point(kg_instance *at, const kg_term *term)
{
    kg_writer *w = at->w;
    const kg_place *saved = w->p->saved_states[term->nodes->count + (size_t)term->winner];
    kg_point *point = KG_NEW(w->p->work, kg_point);
    kg_order order = kg_order_of(w->p->reduced);
    *point = *at->point;
    kg_point_set(w, point, &order,
                 kg_build_resize(&w->b, w->index, kg_build_read_as(at, saved, KG_SIGNED), true));
    return point;
}

static kg_pullback pull_term(kg_instance *at, const kg_term *term)
{
    const kg_problem *p = at->w->p;
    kg_pullback pull = kg_pullback_begin(at->w);
    kg_value **reduced = KG_NEW_ARRAY(p->work, kg_value *, p->s->values.count);
    for (size_t i = 0; i < p->s->values.count && term->is_pipe; i++)
        reduced[i] = kg_build_read_as(at, p->saved_results[i], p->kinds[i]);
    at->inputs = reduced;
    for (size_t i = 0; i < term->nodes->count; i++) {
        kg_value *value = kg_build_as(at->w, kg_build_node(at, term->nodes->items[i]), KG_REAL);
        if (term->seeds[i])
            kg_pullback_seed(&pull, value, build_seed(at, term, i, value));
    }
    kg_pullback_sweep(&pull);
    return pull;
}

kg_values kg_build_adjoints(kg_instance *at, const kg_term *term, const kg_nodes *accesses)
{
    kg_instance own = kg_instance_at(at->w, term->winner < 0 ? at->point : winning_point(at, term));
    kg_pullback pull = pull_term(&own, term);
    kg_values adjoints = {0};
    for (size_t i = 0; i < accesses->count; i++)
        KG_PUSH(at->w->p->work, adjoints,
                kg_pullback_result(&pull, own.memo[accesses->items[i]->id].real));
    return adjoints;
}

/* ---- Nests ---- */

typedef struct group {
    const kg_term *term;
    kg_nodes accesses;
    KG_VECTOR(kg_write) writes;
} group;

kg_places kg_term_places(const kg_problem *p, const kg_term *term)
{
    kg_places places = {0};
    for (size_t i = 0; i < term->nodes->count; i++)
        if (term->seeds[i])
            KG_PUSH(p->work, places, term->seeds[i]);
    if (term->winner < 0)
        return kg_places_read(p, places, term->nodes);
    KG_PUSH(p->work, places, p->saved_states[term->nodes->count + (size_t)term->winner]);
    return places;
}

static kg_values build_element(const kg_nest *nest, kg_instance *at)
{
    const group *g = nest->data;
    return kg_build_adjoints(at, g->term, &g->accesses);
}

static void write_totals(const kg_nest *nest, kg_instance *at, const kg_values *state)
{
    const group *g = nest->data;
    bool follows_winner = g->term->winner >= 0 && !nest->reduced;
    kg_instance there =
        kg_instance_at(at->w, follows_winner ? winning_point(at, g->term) : at->point);
    for (size_t i = 0; i < g->writes.count; i++)
        kg_build_write(&there, g->writes.items[i].place, g->writes.items[i].mode,
                       kg_datum_of(KG_REAL, state->items[i]));
}

/* An access that follows a winner may lie anywhere, so nothing is summed before it is added. */
static kg_index_set kept_by(const kg_term *term, const kg_place *place)
{
    return place->indices & ~term->indices ? term->indices : place->indices;
}

static void schedule_group(const kg_problem *p, group *g, kg_index_set kept)
{
    kg_nest nest = {.name = kg_format(p->work, "d_%s", g->accesses.items[0]->name),
                    .extents = p->extents,
                    .kept = kept,
                    .reduced = g->term->indices & ~kept,
                    .places = kg_term_places(p, g->term),
                    .width = g->accesses.count,
                    .element = build_element,
                    .finish = write_totals,
                    .data = g};
    for (size_t i = 0; i < g->writes.count; i++)
        KG_PUSH(p->work, nest.places, g->writes.items[i].place);
    kg_plan_writes(p, g->writes.items, g->writes.count, &p->extents, kept, false);
    kg_schedule_nest(p, &nest);
    kg_finish_writes(p, g->writes.items, g->writes.count);
}

/* Takes the accesses to one array out of `accesses`, if they collide and can be gathered. */
static void try_gather(const kg_problem *p, const kg_term *term, kg_nodes *accesses, size_t operand)
{
    group g = {.term = term};
    kg_nodes others = {0};
    for (size_t i = 0; i < accesses->count; i++) {
        kg_node *access = accesses->items[i];
        if (access->which != operand) {
            KG_PUSH(p->work, others, access);
            continue;
        }
        KG_PUSH(p->work, g.accesses, access);
        KG_PUSH(p->work, g.writes, (kg_write){.place = kg_gradient_place(p, access)});
    }
    bool collides = !kg_writes_are_exclusive(g.writes.items, g.writes.count, &p->extents, 0);
    if (collides && kg_schedule_gather(p, term, &g.accesses))
        *accesses = others;
}

static void differentiate(const kg_problem *p, const kg_term *term)
{
    kg_nodes seeded = {0}, open = {0};
    for (size_t i = 0; i < term->nodes->count; i++)
        if (term->seeds[i])
            KG_PUSH(p->work, seeded, term->nodes->items[i]);
    kg_nodes accesses = kg_value_accesses(p, &seeded);
    for (size_t i = 0; i < accesses.count; i++)
        if (p->views[KG_GRADIENT_SLOTS + accesses.items[i]->which] &&
            !kg_schedule_contraction_gradient(p, term, accesses.items[i]))
            KG_PUSH(p->work, open, accesses.items[i]);
    for (size_t operand = 0; operand < p->s->operands.count && term->winner < 0; operand++)
        try_gather(p, term, &open, operand);
    while (open.count) {
        group g = {.term = term};
        kg_nodes later = {0};
        kg_index_set kept = kept_by(term, kg_gradient_place(p, open.items[0]));
        for (size_t i = 0; i < open.count; i++) {
            const kg_place *place = kg_gradient_place(p, open.items[i]);
            if (kept_by(term, place) != kept) {
                KG_PUSH(p->work, later, open.items[i]);
                continue;
            }
            KG_PUSH(p->work, g.accesses, open.items[i]);
            KG_PUSH(p->work, g.writes, (kg_write){.place = place});
        }
        schedule_group(p, &g, kept);
        open = later;
    }
}

/* ---- The stages, last first ---- */

typedef struct piped {
    const kg_term *term;
    const kg_place **seeds; /* of the reduction's results */
} piped;

static kg_values pull_pipe(const kg_nest *nest, kg_instance *at)
{
    kg_pullback pull = pull_term(at, ((const piped *)nest->data)->term);
    kg_values adjoints = {0};
    for (size_t i = 0; i < nest->width; i++)
        KG_PUSH(at->w->p->work, adjoints, kg_pullback_result(&pull, at->inputs[i]));
    return adjoints;
}

static void write_seeds(const kg_nest *nest, kg_instance *at, const kg_values *state)
{
    const piped *pipe = nest->data;
    for (size_t i = 0; i < nest->width; i++)
        if (pipe->seeds[i])
            kg_build_write(at, pipe->seeds[i], KG_STORE, kg_datum_of(KG_REAL, state->items[i]));
}

static const kg_place *const *differentiate_pipe(const kg_problem *p, const kg_term *term)
{
    size_t width = p->s->values.count;
    piped pipe = {term, KG_NEW_ARRAY(p->work, const kg_place *, width)};
    kg_places places = kg_term_places(p, term);
    kg_order order = kg_sort_indices(&places, &p->extents, p->kept);
    for (size_t i = 0; i < width; i++)
        if (p->kinds[i] == KG_REAL)
            pipe.seeds[i] = kg_place_create(p, "d_reduced", kg_kind_dtype(p, KG_REAL), &p->extents,
                                            &order, false);
    kg_schedule_nest(p, &(kg_nest){.name = "d_reduced",
                                   .extents = p->extents,
                                   .kept = p->kept,
                                   .places = places,
                                   .width = width,
                                   .element = pull_pipe,
                                   .finish = write_seeds,
                                   .data = &pipe});
    differentiate(p, term);
    return pipe.seeds;
}

static void differentiate_reduction(const kg_problem *p, const kg_place *const *seeds)
{
    kg_term term = {&p->s->values, seeds, p->kept | p->reduced, .winner = -1};
    kg_reduction reduction = kg_effective_reduction(p);
    if (kg_keeps_order(p)) {
        kg_schedule_fold_gradient(p, seeds);
    } else if (reduction == KG_REDUCE_SUM || reduction == KG_REDUCE_LOGSUMEXP) {
        differentiate(p, &term);
    } else {
        for (size_t i = 0; i < term.nodes->count; i++) {
            const kg_place *alone[KG_MOST_RESULTS] = {0};
            alone[i] = p->kinds[i] == KG_REAL ? seeds[i] : NULL;
            differentiate(p, &(kg_term){term.nodes, alone, p->kept, .winner = (int)i});
        }
    }
}

/* What `=` overwrote has no gradient. A gradient that is added to later is cleared before that. */
static void clear_targets(const kg_problem *p, bool early)
{
    for (size_t i = 0; i < p->s->results.count && p->s->assignment == KG_ASSIGN; i++) {
        const kg_view *view = p->views[KG_RESULT_SLOTS + i], *seed = p->views[KG_SEED_SLOTS + i];
        if (view && seed && (view->storage != seed->storage) == early)
            kg_schedule_clear(p, kg_place_in(p, p->s->results.items[i], view));
    }
}

void kg_schedule_gradient(const kg_problem *p)
{
    const kg_statement *s = p->s;
    const kg_place *lefts[KG_MOST_RESULTS] = {0}, *const *seeds = lefts;
    bool has_seed = false, has_wish = false;
    for (size_t i = 0, result = 0; i < s->lefts.count; i++) {
        const kg_view *view = s->lefts.items[i] ? p->views[KG_SEED_SLOTS + result++] : NULL;
        lefts[i] = view ? kg_place_in(p, s->lefts.items[i], view) : NULL;
        has_seed |= view != NULL;
    }
    for (size_t i = 0; i < s->operands.count; i++)
        has_wish |= p->views[KG_GRADIENT_SLOTS + i] && s->operands.items[i].is_value;
    clear_targets(p, true);
    if (has_seed && has_wish && kg_count_points(&p->extents, p->kept) > 0) {
        if (s->pipe.count)
            seeds = differentiate_pipe(p, &(kg_term){&s->pipe, lefts, p->kept, true, -1});
        if (kg_count_points(&p->extents, p->reduced) > 0)
            differentiate_reduction(p, seeds);
    }
    clear_targets(p, false);
    for (size_t i = 0; i < s->operands.count; i++)
        if (p->views[KG_GRADIENT_SLOTS + i])
            kg_zero_if_blank(p, p->views[KG_GRADIENT_SLOTS + i]);
}
