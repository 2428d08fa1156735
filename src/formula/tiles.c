/* The levels of a reduction or a scan in order, and the code of one tile. */
#include "formula/tiles.h"

enum { WIDE_TUPLE = 4, SHORT_RUN = 4, SMALL_ARRAY = 1 << 16 };

/* ---- Levels ---- */

/* A thread's tile is short, so its totals could rival the unreduced array. */
static bool suits_threads(const kg_problem *p, const kg_level *level, bool is_across)
{
    int64_t batch = kg_count_points(&level->extents, kg_order_set(&level->batch));
    int64_t stored = SMALL_ARRAY;
    for (size_t i = 0; i < level->places.count; i++)
        stored += level->places.items[i]->view->storage_count;
    if (level->length <= KG_LONGEST_RUN)
        return true;
    return (is_across || kg_is_on_cpu(p)) && batch * level->length / KG_LONGEST_RUN <= stored;
}

static void shape_level(const kg_problem *p, kg_level *level)
{
    level->length = kg_count_points(&level->extents, kg_order_set(&level->along)) - level->shift;
    bool is_across =
        kg_count_points(&level->extents, kg_order_set(&level->batch)) >= KG_WARP_THREADS &&
        !kg_favours_reduced(&level->places, &level->batch, &level->along);
    int lanes = suits_threads(p, level, is_across) ? 1 : KG_WARP_THREADS;
    level->run = lanes == 1 && level->length > KG_RUN_ELEMENTS ? KG_LONGEST_RUN : KG_RUN_ELEMENTS;
    if (p->s->values.count > WIDE_TUPLE || level->length <= (int64_t)SHORT_RUN * lanes)
        level->run = SHORT_RUN;
    level->extents.of[level->tile] = kg_divide_up(level->length, (int64_t)lanes * level->run);
    bool tile_is_outer = lanes == 1 && is_across;
    for (size_t i = 0; i <= level->batch.count; i++) {
        bool is_tile = i == (tile_is_outer ? 0 : level->batch.count);
        level->teams.items[level->teams.count++] =
            is_tile ? (uint8_t)level->tile : level->batch.items[i - tile_is_outer];
    }
    /* A vector would gather and scatter each element of a scan, which is slower than no vector. */
    bool is_scalar = kg_is_on_cpu(p) && p->s->is_scan && !is_across;
    level->spread = (kg_spread){lanes, 1, level->teams, .is_scalar = is_scalar};
}

static kg_level *add_level_above(const kg_problem *p, kg_level *below)
{
    kg_level *level = KG_NEW(p->schedule->arena, kg_level);
    *level = (kg_level){below,
                        NULL,
                        below->extents,
                        kg_order_of(KG_INDEX(below->tile)),
                        below->batch,
                        .tile = below->tile ^ 1,
                        .shift = p->s->is_scan};
    for (size_t i = 0; i < p->s->values.count; i++) {
        kg_dtype dtype = kg_kind_dtype(p, p->kinds[i]);
        below->totals[i] =
            kg_place_create(p, "totals", dtype, &below->extents, &below->teams, p->is_saving);
        if (p->s->is_scan)
            below->carries[i] =
                kg_place_create(p, "carries", dtype, &below->extents, &below->teams, p->is_saving);
        KG_PUSH(p->schedule->arena, level->places, below->totals[i]);
    }
    below->above = level;
    return level;
}

kg_level *kg_plan_levels(const kg_problem *p, const kg_outlet *outlet)
{
    kg_level *first = KG_NEW(p->schedule->arena, kg_level);
    kg_index_set along = p->s->is_scan ? KG_INDEX(p->scanned) : p->reduced;
    *first = (kg_level){.extents = p->extents,
                        kg_order_of(along),
                        .tile = KG_FIRST_SPARE_INDEX,
                        .shift = p->s->is_exclusive};
    kg_places read = kg_places_read(p, (kg_places){0}, &p->s->values);
    for (size_t i = 0; i < read.count + p->s->lefts.count; i++) {
        const kg_place *place =
            i < read.count ? read.items[i] : outlet->writes[i - read.count].place;
        if (place)
            KG_PUSH(p->schedule->arena, first->places, place);
    }
    first->batch = kg_sort_indices(&first->places, &p->extents, p->kept & ~along);
    for (kg_level *level = first;; level = add_level_above(p, level)) {
        shape_level(p, level);
        if (level->extents.of[level->tile] <= 1)
            return first;
    }
}

/* ---- A tile's elements ---- */

static kg_value *constant(const kg_writer *w, int64_t number)
{
    return kg_int(w->module, w->index, number);
}

kg_tile *kg_tile_create(const kg_problem *p, const kg_level *level, const char *name)
{
    int64_t teams = kg_count_points(&level->extents, kg_order_set(&level->teams));
    kg_writer *w =
        kg_writer_create(p, name, &level->extents, teams > level->length ? teams : level->length);
    w->places = (kg_places){level->places.items, level->places.count, level->places.count};
    w->has_runs = true;
    /* No place has a stride for the tile, which must not be counted as one with the batch. */
    kg_place *apart = KG_NEW(p->work, kg_place);
    apart->strides[level->tile] = 1;
    KG_PUSH(p->work, w->places, apart);
    kg_spread spread = level->spread;
    if (spread.lanes == 1 && kg_is_on_cpu(p))
        kg_split_row(w, &spread);
    kg_team *team = kg_spread_points(w, &spread);
    kg_point *point = &team->points[0];
    if (!point->counters[level->tile])
        point->counters[level->tile] = constant(w, 0);

    kg_tile *t = KG_NEW(p->work, kg_tile);
    *t = (kg_tile){level, w, kg_instance_at(w, point), .lane = team->lane};
    t->chunk = kg_build_step(w, point->counters[level->tile], spread.lanes, team->lane);
    t->chunk_count = kg_build_size(w, "run_count", kg_divide_up(level->length, level->run));
    return t;
}

static void set_position(const kg_tile *t, kg_point *point, kg_value *position, kg_value *length)
{
    kg_writer *w = t->w;
    if (w->p->s->is_reversed && !t->level->below)
        position = kg_build_unwrapped(
            &w->b, KG_OP_SUB, kg_build_plus(w, length, constant(w, t->level->shift - 1)), position);
    *point = *t->base.point;
    kg_point_set(w, point, &t->level->along, position);
}

/* Elements past the end repeat earlier ones. Whole runs move together, and so stay aligned. */
static void place_elements(kg_tile *t)
{
    kg_writer *w = t->w;
    kg_builder *b = &w->b;
    const kg_level *level = t->level;
    bool is_whole = level->length % level->run == 0;
    kg_value *length = is_whole ? kg_build_times(w, t->chunk_count, constant(w, level->run))
                                : kg_build_size(w, "length", level->length);
    kg_value *exists = kg_build2(b, KG_OP_SLT, t->chunk, t->chunk_count), *chunk = t->chunk;
    if (is_whole && level->spread.lanes > 1)
        chunk = kg_build2(b, KG_OP_SMIN, chunk, kg_build_plus(w, t->chunk_count, constant(w, -1)));
    for (int i = 0; i < level->run; i++) {
        kg_value *position = kg_build_step(w, chunk, level->run, constant(w, i));
        t->exists[i] = is_whole ? exists : kg_build2(b, KG_OP_SLT, position, length);
        if (!is_whole)
            position =
                kg_build2(b, KG_OP_SMIN, position, kg_build_plus(w, length, constant(w, -1)));
        kg_point *point = KG_NEW(w->p->work, kg_point);
        set_position(t, point, position, length);
        set_position(t, &t->results[i], kg_build_plus(w, position, constant(w, level->shift)),
                     length);
        t->elements[i] = kg_instance_at(w, point);
    }
}

static kg_values read_tuple(kg_instance *at, const kg_place *const *places)
{
    const kg_problem *p = at->w->p;
    kg_values values = {0};
    for (size_t i = 0; i < p->s->values.count; i++)
        KG_PUSH(p->work, values, places[i] ? kg_build_read_as(at, places[i], p->kinds[i]) : NULL);
    return values;
}

void kg_tile_load(kg_tile *t, bool checks)
{
    const kg_problem *p = t->w->p;
    const kg_level *below = t->level->below;
    kg_nodes captured = kg_value_accesses(p, &p->s->own.body);
    for (size_t i = 0; i < captured.count; i++)
        kg_build_node(&t->base, captured.items[i]);
    if (checks && !below)
        kg_build_checks(&t->base, &captured);
    place_elements(t);
    for (int i = 0; i < t->level->run; i++) {
        kg_instance *at = &t->elements[i];
        t->inputs[i] = below ? read_tuple(at, below->totals) : kg_build_values(at);
    }
    for (int i = 0; i < t->level->run && checks && !below; i++)
        kg_build_checks(&t->elements[i], &p->s->values);
}

kg_values kg_tile_read(kg_tile *t, const kg_place *const *places, int64_t first, int64_t last)
{
    kg_writer *w = t->w;
    kg_point point = *t->base.point;
    kg_value *tile = point.counters[t->level->tile];
    tile = kg_build2(&w->b, KG_OP_SMAX, tile, constant(w, first));
    tile = kg_build2(&w->b, KG_OP_SMIN, tile, kg_build_size(w, "last_tile", last));
    point.counters[t->level->tile] = point.runs[t->level->tile] = tile;
    kg_instance at = kg_instance_at(w, &point);
    return read_tuple(&at, places);
}

void kg_tile_for_each(kg_tile *t, void (*body)(kg_tile *t, int element, const void *data),
                      const void *data)
{
    kg_builder outside = t->w->b;
    for (int i = 0; i < t->level->run; i++) {
        if (i == 0 || t->exists[i] != t->exists[i - 1]) {
            t->w->b = outside;
            kg_enter_when(t->w, t->exists[i]);
        }
        body(t, i, data);
    }
    t->w->b = outside;
}

/* ---- Combining ---- */

static kg_values choose(const kg_tile *t, kg_value *condition, const kg_values *x,
                        const kg_values *y)
{
    kg_values chosen = {0};
    for (size_t i = 0; i < x->count && i < y->count; i++)
        KG_PUSH(t->w->p->work, chosen,
                kg_build_select(&t->w->b, condition, x->items[i], y->items[i]));
    return chosen;
}

/* `left` and `right` combined where `condition` holds, or is NULL. Elsewhere `otherwise`. */
static kg_values combine_if(const kg_tile *t, kg_value *condition, const kg_values *left,
                            const kg_values *right, const kg_values *otherwise)
{
    kg_values both = kg_build_combination(&t->base, left, right);
    return condition ? choose(t, condition, &both, otherwise) : both;
}

void kg_tile_reduce(kg_tile *t)
{
    kg_writer *w = t->w;
    kg_values total = t->inputs[0];
    for (int i = 1; i < t->level->run; i++)
        total = combine_if(t, t->exists[i] == t->exists[0] ? NULL : t->exists[i], &total,
                           &t->inputs[i], &total);
    for (int distance = 1; distance < t->level->spread.lanes; distance *= 2) {
        kg_values later = kg_build_shuffles(w, KG_OP_SHUFFLE_DOWN, &total, distance);
        kg_value *other = kg_build_plus(w, t->chunk, constant(w, distance));
        total = combine_if(t, kg_build2(&w->b, KG_OP_SLT, other, t->chunk_count), &total, &later,
                           &total);
    }
    t->total = total;
    t->has_total = kg_build2_int(&w->b, KG_OP_EQ, t->lane, 0);
}

/* Gives the combination of the earlier lanes' runs, which the first lane lacks. */
static kg_values scan_lanes(kg_tile *t)
{
    kg_writer *w = t->w;
    for (int distance = 1; distance < KG_WARP_THREADS; distance *= 2) {
        kg_values earlier = kg_build_shuffles(w, KG_OP_SHUFFLE_UP, &t->total, distance);
        kg_value *has_earlier = kg_build2(&w->b, KG_OP_SLE, constant(w, distance), t->lane);
        t->total = combine_if(t, has_earlier, &earlier, &t->total, &t->total);
    }
    return kg_build_shuffles(w, KG_OP_SHUFFLE_UP, &t->total, 1);
}

void kg_tile_scan(kg_tile *t)
{
    kg_writer *w = t->w;
    const kg_level *level = t->level;
    t->outputs[0] = t->inputs[0];
    for (int i = 1; i < level->run; i++)
        t->outputs[i] = combine_if(t, NULL, &t->outputs[i - 1], &t->inputs[i], NULL);
    t->total = t->outputs[level->run - 1];
    t->has_total = kg_build2_int(&w->b, KG_OP_EQ, t->lane, level->spread.lanes - 1);

    kg_values before = level->spread.lanes > 1 ? scan_lanes(t) : (kg_values){0};
    if (level->above) {
        t->carry = kg_tile_read(t, level->carries, 1, level->extents.of[level->tile] - 1);
        kg_value *is_later =
            kg_build2_int(&w->b, KG_OP_NE, t->base.point->counters[level->tile], 0);
        kg_value *has_earlier = kg_build2_int(&w->b, KG_OP_NE, t->lane, 0);
        kg_values carried =
            before.count ? combine_if(t, has_earlier, &t->carry, &before, &t->carry) : t->carry;
        before = before.count ? choose(t, is_later, &carried, &before) : carried;
    }
    kg_value *has_before = kg_build2_int(&w->b, KG_OP_NE, t->chunk, 0);
    for (int i = 0; i < level->run && before.count; i++)
        t->outputs[i] = combine_if(t, has_before, &before, &t->outputs[i], &t->outputs[i]);
}
