/* Whether an operand that shares a target's storage can be read where it lies, with no copy. Either
 * it lies apart from all that is written, as the steps of a history do, or each thread reads just
 * the element that it is about to write. */
#include "formula/problem.h"

#include <string.h>

/* The lowest and the highest element that a place may touch. */
static void find_reach(const kg_problem *p, const kg_place *place, int64_t offset, int64_t reach[2])
{
    reach[0] = reach[1] = offset + place->start;
    for (int i = 0; i < KG_MOST_INDICES; i++)
        reach[place->strides[i] > 0] += place->strides[i] * (p->extents.of[i] - 1);
    for (size_t i = 0; i < place->bend_count; i++)
        reach[place->bends[i].stride > 0] += place->bends[i].stride * (place->bends[i].length - 1);
}

static bool is_harmless(const kg_problem *p, const kg_place *read, const kg_place *written,
                        const int64_t *offsets)
{
    int64_t from = offsets[read->view->slot], to = offsets[written->view->slot], x[2], y[2];
    find_reach(p, read, from, x);
    find_reach(p, written, to, y);
    if (x[1] < y[0] || y[1] < x[0])
        return true;
    bool writes_last = !p->s->is_scan && !p->s->pipe.count && p->s->results.count == 1;
    /* A thread that only repeats another's point may see the new value, and must not check that. */
    bool is_index = p->s->operands.items[read->node->which].sets_shape;
    return writes_last && !is_index && !read->bend_count &&
           from + read->start == to + written->start &&
           memcmp(read->strides, written->strides, sizeof read->strides) == 0 &&
           kg_place_is_injective(written, &p->extents, p->kept);
}

bool kg_can_read_in_place(const kg_problem *p, size_t operand, const int64_t *offsets)
{
    for (size_t i = 0; i < p->s->accesses.count; i++) {
        const kg_place *read = p->places[p->s->accesses.items[i]->id];
        for (size_t j = 0; j < p->s->results.count && read && read->node->which == operand; j++)
            if (read->view->storage == p->lefts[j]->view->storage &&
                !is_harmless(p, read, p->lefts[j], offsets))
                return false;
    }
    return true;
}
