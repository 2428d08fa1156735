/* Schedules the value of a formula, and saves what its gradient will need. */
#include "formula/passes.h"

const char *kg_kernel_title(const kg_problem *p, const char *part)
{
    return kg_format(p->work, "%s_%s", p->s->results.items[0]->name, part);
}

kg_reduction kg_effective_reduction(const kg_problem *p)
{
    bool is_trivial = !p->s->is_scan && kg_count_points(&p->extents, p->reduced) <= 1;
    return is_trivial ? KG_REDUCE_SUM : p->s->reduction;
}

bool kg_keeps_order(const kg_problem *p)
{
    kg_reduction reduction = kg_effective_reduction(p);
    return p->s->is_scan || reduction == KG_REDUCE_PRODUCT || reduction == KG_REDUCE_OPERATOR;
}

static void collect_places(const kg_problem *p, const kg_nodes *nodes, bool *seen,
                           kg_places *places)
{
    for (size_t i = 0; i < nodes->count; i++) {
        const kg_node *node = nodes->items[i];
        if (seen[node->id])
            continue;
        seen[node->id] = true;
        if (p->places[node->id])
            KG_PUSH(p->work, *places, p->places[node->id]);
        collect_places(p, &node->args, seen, places);
    }
}

kg_places kg_places_read(const kg_problem *p, kg_places first, const kg_nodes *nodes)
{
    collect_places(p, nodes, KG_NEW_ARRAY(p->work, bool, p->s->node_count), &first);
    return first;
}

void kg_build_results(kg_instance *at, const kg_outlet *outlet, const kg_values *reduced)
{
    const kg_problem *p = at->w->p;
    const kg_statement *s = p->s;
    for (size_t i = 0; i < reduced->count; i++)
        if (p->saved_results[i])
            kg_build_write(at, p->saved_results[i], KG_STORE,
                           kg_datum_of(p->kinds[i], reduced->items[i]));
    at->inputs = reduced->items;
    kg_build_checks(at, &s->pipe);
    for (size_t i = 0; i < s->lefts.count; i++) {
        const kg_write *write = &outlet->writes[i];
        if (!write->place)
            continue;
        kg_build_checks(at, &s->lefts.items[i]->args);
        kg_build_place_check(at, write->place, NULL);
        kg_build_write(at, write->place, write->mode,
                       s->pipe.count ? kg_build_node(at, s->pipe.items[i])
                                     : kg_datum_of(p->kinds[i], reduced->items[i]));
    }
}

static kg_values build_element(const kg_nest *nest, kg_instance *at)
{
    (void)nest;
    kg_build_checks(at, &at->w->p->s->values);
    return kg_build_values(at);
}

static kg_values build_identity(const kg_nest *nest, kg_instance *at)
{
    (void)nest;
    return kg_build_identity(at);
}

static void finish(const kg_nest *nest, kg_instance *at, const kg_values *state)
{
    kg_writer *w = at->w;
    kg_values reduced = {0};
    for (size_t i = 0; i < state->count; i++) {
        kg_value *part = state->items[i];
        if (w->p->saved_states[i])
            kg_build_write(at, w->p->saved_states[i], KG_STORE,
                           kg_datum_of(part->type == w->p->real ? KG_REAL : KG_SIGNED, part));
        if (i < nest->width && nest->reduction == KG_REDUCE_LOGSUMEXP)
            part = kg_build2(&w->b, KG_OP_FADD, part,
                             kg_build1(&w->b, KG_OP_LOG, state->items[nest->width + i]));
        if (i < nest->width)
            KG_PUSH(w->p->work, reduced, part);
    }
    kg_build_results(at, nest->data, &reduced);
}

/* An exclusive scan begins with the identity. */
static void finish_first(const kg_nest *nest, kg_instance *at, const kg_values *state)
{
    kg_writer *w = at->w;
    int scanned = w->p->scanned;
    kg_point first = *at->point;
    first.counters[scanned] =
        kg_build_size(w, "first", w->p->s->is_reversed ? w->extents.of[scanned] - 1 : 0);
    kg_instance there = kg_instance_at(w, &first);
    kg_build_results(&there, nest->data, state);
}

static void provide_saved(kg_problem *p, const kg_places *places)
{
    kg_order order = kg_sort_indices(places, &p->extents, p->kept);
    size_t width = p->s->values.count;
    kg_reduction reduction = kg_keeps_order(p) ? KG_REDUCE_SUM : kg_effective_reduction(p);
    bool is_long = kg_count_points(&p->extents, p->reduced) >= KG_LARGE_COUNT;
    for (size_t i = 0; i < width; i++) {
        kg_dtype dtype = kg_kind_dtype(p, p->kinds[i]);
        if (p->s->pipe.count)
            p->saved_results[i] = kg_place_create(p, "reduced", dtype, &p->extents, &order, true);
        if (reduction == KG_REDUCE_LOGSUMEXP) {
            p->saved_states[i] = kg_place_create(p, "maximum", dtype, &p->extents, &order, true);
            p->saved_states[width + i] =
                kg_place_create(p, "sum", dtype, &p->extents, &order, true);
        } else if (reduction != KG_REDUCE_SUM && p->kinds[i] == KG_REAL) {
            p->saved_states[width + i] = kg_place_create(
                p, "winner", is_long ? KG_DTYPE_INT64 : KG_DTYPE_INT32, &p->extents, &order, true);
        }
    }
}

static void check_scatter(const kg_problem *p, const kg_node *left)
{
    const kg_statement *s = p->s;
    if (s->reduction != KG_REDUCE_SUM || s->pipe.count || s->is_scan)
        kg_raise_at(
            p->work, KG_UNSUPPORTED, left->spot,
            "several values may land on one element of `%s`, which only a plain sum allows; "
            "reduce into a new array first",
            left->name);
}

static kg_places plan_outlet(const kg_problem *p, kg_outlet *outlet)
{
    const kg_statement *s = p->s;
    kg_places places = {0};
    bool collides = false;
    for (size_t i = 0, result = 0; i < s->lefts.count; i++) {
        const kg_node *left = s->lefts.items[i];
        if (!left)
            continue;
        outlet->writes[i].place = p->lefts[result++];
        KG_PUSH(p->work, places, outlet->writes[i].place);
        if (!kg_place_is_injective(outlet->writes[i].place, &p->extents, p->kept)) {
            check_scatter(p, left);
            collides = true;
        }
    }
    for (size_t i = 0; i < places.count && s->assignment == KG_ASSIGN && collides; i++)
        kg_schedule_clear(p, places.items[i]);
    if (s->assignment != KG_ASSIGN || collides)
        kg_plan_writes(p, outlet->writes, s->lefts.count, &p->extents, p->kept, false);
    return places;
}

void kg_schedule_value(kg_problem *p)
{
    const kg_statement *s = p->s;
    kg_outlet outlet = {0};
    kg_places results = kg_places_read(p, plan_outlet(p, &outlet), &s->pipe);
    if (p->is_saving)
        provide_saved(p, &results);
    kg_nest nest = {.name = kg_kernel_title(p, "value"),
                    .extents = p->extents,
                    .kept = p->kept,
                    .reduced = p->reduced,
                    .places = kg_places_read(p, results, &s->values),
                    .reduction = kg_effective_reduction(p),
                    .width = s->values.count,
                    .kinds = p->kinds,
                    .element = build_element,
                    .finish = finish,
                    .data = &outlet};
    bool has_points = kg_count_points(&p->extents, p->kept | p->reduced) > 0;
    if (has_points && kg_keeps_order(p))
        kg_schedule_fold(p, &outlet);
    else if (has_points && !kg_schedule_contraction(p, &nest))
        kg_schedule_nest(p, &nest);

    nest.name = kg_kernel_title(p, "identity");
    nest.reduced = 0;
    nest.reduction = KG_REDUCE_SUM;
    nest.element = build_identity;
    if (has_points && s->is_exclusive) {
        nest.kept &= ~KG_INDEX(p->scanned);
        nest.finish = finish_first;
    }
    if (!has_points || s->is_exclusive)
        kg_schedule_nest(p, &nest);
    kg_finish_writes(p, outlet.writes, s->lefts.count);
}
