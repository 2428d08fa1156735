/* Turns the scattered gradient of a stencil or a convolution into a gather.
 *
 * A thread owns an element of the gradient. For each access it solves each subscript for one index,
 * its pivot, and adds the adjoint at that point if the point exists. The other indices are summed
 * over. */
#include "formula/passes.h"

#include <stdlib.h>

enum { MOST_WASTE = 4 }; /* points that are tried, for each that exists */

typedef struct solution {
    kg_node *access;
    kg_affine forms[KG_MAX_RANK];
    int pivots[KG_MAX_RANK]; /* -1 where the subscript has no index */
    kg_index_set summed;
} solution;

typedef struct gather {
    const kg_term *term;
    KG_VECTOR(const solution *) solutions;
    kg_write write;
} gather;

/* The longest index that no other subscript has. Under `mod` it must pass each element once. */
static int choose_pivot(const kg_problem *p, const solution *found, size_t axis, int64_t length)
{
    kg_index_set own = found->forms[axis].indices;
    for (size_t other = 0; other < found->access->args.count; other++)
        own &= other == axis ? ~0U : ~found->forms[other].indices;
    bool wraps = kg_subscript_edge(found->access->args.items[axis]) == KG_EDGE_MOD;
    int pivot = -1;
    for (int i = 0; i < KG_MOST_NAMED_INDICES; i++) {
        bool suits =
            !wraps || (llabs(found->forms[axis].factors[i]) == 1 && p->extents.of[i] <= length);
        if (own & KG_INDEX(i) && suits && (pivot < 0 || p->extents.of[i] > p->extents.of[pivot]))
            pivot = i;
    }
    return pivot;
}

static bool solve(const kg_problem *p, const kg_term *term, const kg_layout *layout,
                  solution *found)
{
    const kg_nodes *subscripts = &found->access->args;
    for (size_t axis = 0; axis < subscripts->count; axis++) {
        int64_t bounds[2];
        if (kg_subscript_edge(subscripts->items[axis]) == KG_EDGE_CLAMP ||
            !kg_find_affine(p, kg_subscript_value(subscripts->items[axis]), &found->forms[axis]))
            return false;
        kg_affine_bounds(p, &found->forms[axis], bounds);
        if (bounds[0] <= -KG_LARGE_COUNT / 2 || bounds[1] >= KG_LARGE_COUNT / 2)
            return false;
    }
    found->summed = term->indices;
    double tried = 1;
    for (size_t axis = 0; axis < subscripts->count; axis++) {
        int pivot = found->pivots[axis] = choose_pivot(p, found, axis, layout->shape[axis]);
        if (pivot < 0 && (found->forms[axis].indices ||
                          kg_subscript_edge(subscripts->items[axis]) == KG_EDGE_MOD))
            return false;
        found->summed &= pivot < 0 ? ~0U : ~KG_INDEX(pivot);
        tried *= (double)layout->shape[axis] / (double)(pivot < 0 ? 1 : p->extents.of[pivot]);
    }
    return !found->access->is_whole && tried > 0 && tried <= MOST_WASTE;
}

/* What the pivot's multiple must be for the subscript to reach the thread's element. */
static kg_value *build_remainder(kg_writer *w, const kg_point *point, const solution *found,
                                 size_t axis)
{
    const kg_affine *form = &found->forms[axis];
    kg_value *rest = point->counters[KG_FIRST_SPARE_INDEX + axis];
    int64_t constant = form->constant;
    rest = rest ? rest : kg_zero(w->module, w->index);
    for (int i = 0; i < KG_MOST_NAMED_INDICES; i++) {
        constant += form->factors[i] * w->p->starts[i];
        if (form->factors[i] && i != found->pivots[axis] && point->counters[i])
            rest = kg_build_step(w, point->counters[i], -form->factors[i], rest);
    }
    return kg_build_plus(w, rest, kg_build_size(w, "shift", -constant));
}

/* Sets the pivot's counter, and gives whether there is such a point. */
static kg_value *place_pivot(kg_writer *w, kg_point *point, const solution *found, size_t axis)
{
    kg_builder *b = &w->b;
    kg_value *rest = build_remainder(w, point, found, axis), *exists = NULL;
    int pivot = found->pivots[axis];
    if (pivot < 0)
        return kg_build2_int(b, KG_OP_EQ, rest, 0);
    int64_t factor = found->forms[axis].factors[pivot];
    rest = kg_build_times(w, rest, kg_int(w->module, w->index, factor < 0 ? -1 : 1));
    if (kg_subscript_edge(found->access->args.items[axis]) == KG_EDGE_MOD) {
        int64_t length = w->extents.of[KG_FIRST_SPARE_INDEX + axis], bounds[2];
        kg_affine_bounds(w->p, &found->forms[axis], bounds);
        bool is_near =
            factor > 0 && bounds[0] >= -length && bounds[1] < length + w->extents.of[pivot];
        rest = kg_build_wrapped(b, rest, kg_build_size(w, "length", length), is_near);
    } else if (llabs(factor) > 1) {
        exists = kg_build2_int(b, KG_OP_EQ, kg_build2_int(b, KG_OP_SREM, rest, llabs(factor)), 0);
        rest = kg_build2_int(b, KG_OP_SDIV, rest, llabs(factor));
    }
    point->counters[pivot] = rest;
    const char *name = kg_format(w->p->work, "%s_count", kg_index_name(w->p, pivot));
    return kg_build_and(
        w, exists, kg_build2(b, KG_OP_ULT, rest, kg_build_size(w, name, w->extents.of[pivot])));
}

static kg_values build_element(const kg_nest *nest, kg_instance *at)
{
    const gather *g = nest->data;
    kg_writer *w = at->w;
    kg_values total = kg_nest_start(w, nest, NULL);
    for (size_t i = 0; i < g->solutions.count; i++) {
        const solution *found = g->solutions.items[i];
        kg_node *access = found->access;
        kg_point point = *at->point;
        kg_value *exists = kg_int(w->module, KG_BOOL, 1);
        for (size_t axis = 0; axis < access->args.count; axis++)
            exists = kg_build_and(w, exists, place_pivot(w, &point, found, axis));
        kg_builder outside = kg_enter_when(w, exists);
        kg_instance there = kg_instance_at(w, &point);
        kg_value *adjoint = kg_build_adjoints(&there, g->term, &(kg_nodes){&access, 1, 1}).items[0];
        adjoint = kg_if_add_result(w->module, w->b.region->owner, adjoint,
                                   kg_zero(w->module, adjoint->type));
        w->b = outside;
        total.items[0] = i ? kg_build2(&w->b, KG_OP_FADD, total.items[0], adjoint) : adjoint;
    }
    return total;
}

static void write_total(const kg_nest *nest, kg_instance *at, const kg_values *state)
{
    const kg_write *write = &((const gather *)nest->data)->write;
    kg_build_write(at, write->place, write->mode, kg_datum_of(KG_REAL, state->items[0]));
}

/* The term's places as the gather steps through them, for the scheduler to judge. */
static kg_places move_places(const kg_problem *p, const kg_term *term, const solution *found)
{
    kg_places places = kg_term_places(p, term);
    for (size_t i = 0; i < places.count; i++) {
        kg_place *moved = KG_NEW(p->work, kg_place);
        *moved = *places.items[i];
        for (size_t axis = 0; axis < found->access->args.count; axis++) {
            int pivot = found->pivots[axis], index = KG_FIRST_SPARE_INDEX + (int)axis;
            moved->strides[index] = pivot < 0 ? 0 : moved->strides[pivot];
            moved->indices |= moved->strides[index] ? KG_INDEX(index) : 0;
        }
        places.items[i] = moved;
    }
    return places;
}

static void schedule_alike(const kg_problem *p, gather *g, const kg_extents *extents,
                           kg_index_set axes)
{
    const solution *first = g->solutions.items[0];
    kg_nest nest = {.name = g->write.place->view->name,
                    .extents = *extents,
                    .kept = axes,
                    .reduced = first->summed,
                    .places = move_places(p, g->term, first),
                    .width = 1,
                    .element = build_element,
                    .finish = write_total,
                    .data = g};
    KG_PUSH(p->work, nest.places, g->write.place);
    /* The pivots need each axis's own counter, so no two are counted as one. */
    kg_place *apart = KG_NEW(p->work, kg_place);
    for (int i = KG_FIRST_SPARE_INDEX; i < KG_MOST_INDICES; i++)
        apart->strides[i] = 1;
    KG_PUSH(p->work, nest.places, apart);
    kg_plan_writes(p, &g->write, 1, extents, axes, false);
    kg_schedule_nest(p, &nest);
}

bool kg_schedule_gather(const kg_problem *p, const kg_term *term, const kg_nodes *accesses)
{
    const kg_view *view = p->views[KG_GRADIENT_SLOTS + accesses->items[0]->which];
    kg_place *elements = KG_NEW(p->work, kg_place);
    kg_extents extents = p->extents;
    elements->view = view;
    for (size_t axis = 0; axis < view->layout.rank; axis++) {
        extents.of[KG_FIRST_SPARE_INDEX + axis] = view->layout.shape[axis];
        elements->strides[KG_FIRST_SPARE_INDEX + axis] = view->layout.strides[axis];
        elements->indices |= KG_INDEX(KG_FIRST_SPARE_INDEX + axis);
    }
    solution *all = KG_NEW_ARRAY(p->work, solution, accesses->count);
    for (size_t i = 0; i < accesses->count; i++) {
        all[i].access = accesses->items[i];
        if (!solve(p, term, &view->layout, &all[i]))
            return false;
    }
    if (!kg_place_is_injective(elements, &extents, elements->indices))
        return false;
    for (size_t i = 0; i < accesses->count; i++) {
        gather g = {term, .write.place = elements};
        bool is_first = true;
        for (size_t j = 0; j < accesses->count; j++) {
            is_first &= j >= i || all[j].summed != all[i].summed;
            if (all[j].summed == all[i].summed)
                KG_PUSH(p->work, g.solutions, &all[j]);
        }
        if (is_first)
            schedule_alike(p, &g, &extents, elements->indices);
    }
    return true;
}
