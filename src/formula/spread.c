/* Sharing points out among threads, and turning a point's number into counters. */
#include "formula/writer.h"

#include <inttypes.h>

enum { BLOCK_THREADS = 256, SMALL_DIVISOR = 8 };

bool kg_indices_adjoin(const kg_place *place, const kg_extents *extents, int outer, int inner)
{
    return place->strides[outer] == place->strides[inner] * extents->of[inner];
}

bool kg_all_adjoin(const kg_writer *w, int outer, int inner)
{
    for (size_t i = 0; i < w->places.count; i++)
        if (!kg_indices_adjoin(w->places.items[i], &w->extents, outer, inner))
            return false;
    return true;
}

/* Takes the fastest digit, in that base, off `*flat`. */
static kg_value *take_digit(kg_writer *w, kg_value **flat, kg_value *base)
{
    if (kg_is_int(base, 1))
        return kg_zero(w->module, w->index);
    kg_value *quotient = kg_build2(&w->b, KG_OP_UDIV, *flat, base);
    kg_value *digit =
        kg_build_unwrapped(&w->b, KG_OP_SUB, *flat, kg_build_times(w, quotient, base));
    *flat = quotient;
    return digit;
}

/* A short axis is seldom a batch, and a division by a constant is cheap. */
static kg_value *build_count(kg_writer *w, int index, int64_t count)
{
    if (count <= SMALL_DIVISOR)
        return kg_int(w->module, w->index, count);
    return kg_build_size(w, kg_format(w->p->work, "%s_count", kg_index_name(w->p, index)), count);
}

static void set_run(kg_writer *w, kg_point *point, const kg_order *run, kg_value *flat)
{
    int innermost = run->items[run->count - 1];
    point->runs[innermost] = flat;
    point->members[innermost] = *run;
    for (size_t i = run->count; i-- > 1;) {
        int index = run->items[i];
        point->counters[index] = take_digit(w, &flat, build_count(w, index, w->extents.of[index]));
    }
    point->counters[run->items[0]] = flat;
}

void kg_point_set(kg_writer *w, kg_point *point, const kg_order *order, kg_value *flat)
{
    kg_order moving = {0};
    for (size_t i = 0; i < order->count; i++)
        if (w->extents.of[order->items[i]] > 1)
            moving.items[moving.count++] = order->items[i];
    for (size_t end = moving.count, first; end > 0; end = first) {
        first = end - 1;
        while (first > 0 && kg_all_adjoin(w, moving.items[first - 1], moving.items[first]))
            first--;
        kg_order run = {0};
        for (size_t i = first; i < end; i++)
            run.items[run.count++] = moving.items[i];
        kg_value *count =
            build_count(w, run.items[0], kg_count_points(&w->extents, kg_order_set(&run)));
        set_run(w, point, &run, first == 0 ? flat : take_digit(w, &flat, count));
    }
}

kg_point *kg_origin(kg_writer *w)
{
    kg_point *point = KG_NEW(w->p->work, kg_point);
    for (int i = 0; i < KG_MOST_INDICES; i++)
        point->counters[i] = kg_zero(w->module, w->index);
    return point;
}

static kg_value *build_id(kg_writer *w, kg_op op, unsigned axis)
{
    return kg_build_resize(&w->b, w->index, kg_leaf(w->module, op, KG_I32, axis, NULL), false);
}

/* A point past the end repeats the last, so that no load needs a branch. */
static kg_value *keep_within(kg_writer *w, kg_value *flat, kg_value *count, kg_value **writes)
{
    *writes = kg_build2(&w->b, KG_OP_SLT, flat, count);
    kg_value *last = kg_build_plus(w, count, kg_int(w->module, w->index, -1));
    return kg_build2(&w->b, KG_OP_SMIN, flat, last);
}

static void set_shape(kg_writer *w, uint32_t width, int64_t blocks)
{
    if (blocks > w->p->target->max_grid[0])
        KG_REFUSE(w->p, w->p->s->start,
                  "this needs %" PRId64 " blocks, but the device allows %u; split the arrays",
                  blocks, w->p->target->max_grid[0]);
    kg_job *job = w->job;
    job->grid[0] = (uint32_t)blocks;
    job->block[0] = width;
    job->block[1] = BLOCK_THREADS / job->block[0];
    job->grid[1] = job->grid[2] = job->block[2] = 1;
}

kg_team *kg_spread_points(kg_writer *w, const kg_spread *spread)
{
    int64_t teams = BLOCK_THREADS / spread->lanes;
    int64_t row = kg_count_points(&w->extents, kg_order_set(&spread->row));
    int64_t outer = kg_count_points(&w->extents, kg_order_set(&spread->outer));
    int64_t slabs = kg_count_points(&w->extents, kg_order_set(&spread->slab));
    int outer_copies = outer > 1 ? spread->copies : 1, row_copies = spread->copies / outer_copies;
    int64_t row_blocks = kg_divide_up(row, teams * row_copies);
    int64_t outer_blocks = kg_divide_up(outer, outer_copies);
    bool has_team_rows = spread->lanes > 1 || spread->is_scalar;
    set_shape(w, has_team_rows ? (uint32_t)spread->lanes : BLOCK_THREADS,
              row_blocks * outer_blocks * slabs);

    kg_team *team = KG_NEW(w->p->work, kg_team);
    kg_value *block = build_id(w, KG_OP_BLOCK_INDEX, 0), *zero = kg_zero(w->module, w->index);
    kg_value *along = outer * slabs > 1
                          ? take_digit(w, &block, kg_build_size(w, "row_blocks", row_blocks))
                          : block;
    kg_value *across =
        slabs > 1 ? take_digit(w, &block, kg_build_size(w, "outer_blocks", outer_blocks)) : block;
    kg_value *row_count = kg_build_size(w, "row_count", row);
    along =
        kg_build_step(w, along, teams * row_copies, build_id(w, KG_OP_THREAD_INDEX, has_team_rows));
    team->lane = spread->lanes > 1 ? build_id(w, KG_OP_THREAD_INDEX, 0) : zero;
    kg_enter_when(w, kg_build2(&w->b, KG_OP_SLT, along, row_count));

    for (int copy = 0; copy < spread->copies; copy++) {
        kg_value *x = along,
                 *y = kg_build_times(w, across, kg_int(w->module, w->index, outer_copies));
        if (copy > 0 && row_copies > 1)
            x = keep_within(w, kg_build_plus(w, x, kg_int(w->module, w->index, copy * teams)),
                            row_count, &team->writes[copy]);
        else if (copy > 0)
            y = keep_within(w, kg_build_plus(w, y, kg_int(w->module, w->index, copy)),
                            kg_build_size(w, "outer_count", outer), &team->writes[copy]);
        kg_point_set(w, &team->points[copy], &spread->row, x);
        kg_point_set(w, &team->points[copy], &spread->outer, y);
        kg_point_set(w, &team->points[copy], &spread->slab, block);
    }
    return team;
}
