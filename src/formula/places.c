/* Where accesses lie, and what can be shown of that. */
#include "formula/problem.h"

#include <stdlib.h>

kg_order kg_order_of(kg_index_set set)
{
    kg_order order = {0};
    for (; set; set &= set - 1)
        order.items[order.count++] = (uint8_t)__builtin_ctz(set);
    return order;
}

kg_index_set kg_order_set(const kg_order *order)
{
    kg_index_set set = 0;
    for (size_t i = 0; i < order->count; i++)
        set |= KG_INDEX(order->items[i]);
    return set;
}

int64_t kg_count_points(const kg_extents *extents, kg_index_set set)
{
    int64_t count = 1;
    for (; set; set &= set - 1)
        if (__builtin_mul_overflow(count, extents->of[__builtin_ctz(set)], &count))
            count = INT64_MAX;
    return count;
}

static bool is_left(const kg_statement *s, const kg_node *access)
{
    for (size_t i = 0; i < s->results.count; i++)
        if (s->results.items[i] == access)
            return true;
    return false;
}

static void add_whole_axes(const kg_problem *p, kg_place *place)
{
    const kg_layout *layout = &place->view->layout;
    kg_index_set axes = is_left(p->s, place->node) ? p->kept : p->kept | p->reduced;
    kg_order order = kg_order_of(axes & KG_WHOLE_AXES);
    for (size_t axis = 0; axis < layout->rank; axis++)
        if (layout->shape[axis] != 1)
            place->strides[order.items[order.count - layout->rank + axis]] = layout->strides[axis];
}

static void add_subscript(const kg_problem *p, kg_place *place, size_t axis)
{
    const kg_node *subscript = place->node->args.items[axis];
    int64_t length = place->view->layout.shape[axis], bounds[2] = {0};
    int64_t stride = length > 1 ? place->view->layout.strides[axis] : 0;
    int index = kg_plain_index(subscript);
    if (index >= 0 && p->s->assignment == KG_DEFINE && is_left(p->s, place->node)) {
        place->strides[index] += stride; /* a new axis begins where the range does */
        return;
    }
    kg_affine form;
    bool is_affine = kg_find_affine(p, kg_subscript_value(subscript), &form);
    if (is_affine)
        kg_affine_bounds(p, &form, bounds);
    if (!is_affine || bounds[0] < 0 || bounds[1] >= length) {
        place->bends[place->bend_count++] = (kg_bend){subscript, axis, length, stride};
        place->indices |= subscript->indices;
        return;
    }
    for (int i = 0; i < KG_MOST_NAMED_INDICES; i++) {
        form.constant += form.factors[i] * p->starts[i];
        place->strides[i] += p->extents.of[i] > 1 ? form.factors[i] * stride : 0;
    }
    place->start += form.constant * stride;
}

static const kg_place *finish(kg_place *place, const kg_extents *extents)
{
    for (int i = 0; i < KG_MOST_INDICES; i++) {
        place->indices |= place->strides[i] ? KG_INDEX(i) : 0;
        if (extents->of[i] == 1) {
            place->indices &= ~KG_INDEX(i);
            place->strides[i] = 0;
        }
    }
    return place;
}

const kg_place *kg_place_in(const kg_problem *p, const kg_node *access, const kg_view *view)
{
    kg_place *place = KG_NEW(p->schedule->arena, kg_place);
    place->view = view;
    place->node = access;
    if (access->is_whole)
        add_whole_axes(p, place);
    for (size_t axis = 0; axis < access->args.count; axis++)
        add_subscript(p, place, axis);
    return finish(place, &p->extents);
}

const kg_place *kg_place_create(const kg_problem *p, const char *name, kg_dtype dtype,
                                const kg_extents *extents, const kg_order *order, bool is_saved)
{
    kg_place *place = KG_NEW(p->schedule->arena, kg_place);
    int64_t count = 1;
    for (size_t i = order->count; i-- > 0;) {
        place->strides[order->items[i]] = count;
        count *= extents->of[order->items[i]];
    }
    place->view = kg_schedule_array(p->schedule, name, dtype, count, is_saved);
    return finish(place, extents);
}

bool kg_place_is_injective(const kg_place *place, const kg_extents *extents, kg_index_set set)
{
    int64_t span = 0;
    for (set |= place->indices; set && !place->bend_count;) {
        int finest = __builtin_ctz(set);
        for (kg_index_set rest = set; rest; rest &= rest - 1)
            if (llabs(place->strides[__builtin_ctz(rest)]) < llabs(place->strides[finest]))
                finest = __builtin_ctz(rest);
        if (extents->of[finest] > 1 && llabs(place->strides[finest]) <= span)
            return false;
        span += llabs(place->strides[finest]) * (extents->of[finest] - 1);
        set &= ~KG_INDEX(finest);
    }
    return !place->bend_count;
}

bool kg_places_are_disjoint(const kg_place *x, const kg_place *y, const kg_extents *extents)
{
    if (x->view->slot != y->view->slot || x->bend_count || y->bend_count)
        return false;
    int64_t step = 0, gap = y->start - x->start, least = gap, greatest = gap;
    for (int i = 0; i < KG_MOST_INDICES; i++) {
        step = kg_common_divisor(kg_common_divisor(step, x->strides[i]), y->strides[i]);
        int64_t reaches[] = {y->strides[i] * (extents->of[i] - 1),
                             -x->strides[i] * (extents->of[i] - 1)};
        for (size_t side = 0; side < KG_LENGTH(reaches); side++)
            *(reaches[side] < 0 ? &least : &greatest) += reaches[side];
    }
    return least > 0 || greatest < 0 || (step && gap % step != 0);
}

static void collect(const kg_problem *p, kg_node *node, bool *seen, kg_nodes *found)
{
    if (seen[node->id])
        return;
    seen[node->id] = true;
    if (node->kind == KG_NODE_ACCESS && p->views[node->which])
        KG_PUSH(p->work, *found, node);
    for (size_t i = 0; i < node->args.count && node->kind != KG_NODE_ACCESS; i++)
        collect(p, node->args.items[i], seen, found);
}

kg_nodes kg_value_accesses(const kg_problem *p, const kg_nodes *nodes)
{
    bool *seen = KG_NEW_ARRAY(p->work, bool, p->s->node_count);
    kg_nodes found = {0};
    for (size_t i = 0; i < nodes->count; i++)
        collect(p, nodes->items[i], seen, &found);
    return found;
}
