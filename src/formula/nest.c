/* Schedules a nest. A thread or a warp takes each kept point, whichever reads neighbouring
 * elements. Where that leaves the device idle, the reduction is cut into segments, whose states a
 * second nest merges. No atomics are used, so a result is the same on every run. */
#include "formula/nest.h"

#include <stdlib.h>

enum {
    FEW_POINTS = 64,      /* too few to give each only a thread */
    LONG_ROW = 128,       /* fills at least half a block */
    SECTOR = 8,           /* elements; a longer stride costs no more */
    LEAST_TRIPS = 16,     /* of a thread in a segment */
    MOST_CPU_TRIPS = 256, /* keeps a warp's segment in the cache, and a long sum accurate */
    MOST_STATES = 1 << 20,
    CPU_THREADS = 2048,  /* for each worker */
    LARGEST_COPIED = 400 /* parts of an expression that is worth repeating in a thread */
};

/* A nest, or the merging of its segments. */
typedef struct stage {
    const kg_nest *nest;
    kg_extents extents;
    kg_places places;
    kg_order kept, reduced;
    const kg_place *const *inputs; /* the states to merge; NULL: the nest's elements */
    const kg_place **outputs;      /* NULL: the nest is finished */
    int segment;                   /* an index */
    int64_t length, segment_length;
    kg_spread spread;
} stage;

/* ---- Choosing ---- */

bool kg_is_on_cpu(const kg_problem *p)
{
    return p->target->dialect == KG_DIALECT_C;
}

static int64_t step_cost(const kg_place *place, int index)
{
    int64_t stride = llabs(place->strides[index]);
    for (size_t i = 0; i < place->bend_count; i++)
        if (place->bends[i].subscript->indices & KG_INDEX(index))
            stride += llabs(place->bends[i].stride);
    return stride;
}

/* A scattered store costs more than a scattered load, which the cache can serve. */
static bool is_written(const kg_place *place)
{
    int slot = place->view ? place->view->slot : KG_NO_SLOT;
    return (slot >= KG_RESULT_SLOTS && slot < KG_SEED_SLOTS) ||
           (slot >= KG_GRADIENT_SLOTS && slot < KG_OWN_SLOTS);
}

static int64_t total_cost(const kg_places *places, int index, kg_index_set among, int64_t most)
{
    int64_t total = 0;
    for (size_t i = 0; i < places->count; i++) {
        int64_t cost = places->items[i]->indices & among ? step_cost(places->items[i], index) : 0;
        total += (cost < most ? cost : most) * (is_written(places->items[i]) ? 3 : 2);
    }
    return total;
}

static bool is_finer(const kg_places *places, int x, int y)
{
    int64_t near = total_cost(places, x, ~0U, SECTOR) - total_cost(places, y, ~0U, SECTOR);
    const int64_t far = INT64_C(1) << 48;
    return near ? near < 0 : total_cost(places, x, ~0U, far) < total_cost(places, y, ~0U, far);
}

static kg_order moving_indices(const kg_extents *extents, kg_index_set set)
{
    for (int i = 0; i < KG_MOST_INDICES; i++)
        set &= extents->of[i] == 1 ? ~KG_INDEX(i) : ~0U;
    return kg_order_of(set);
}

kg_order kg_sort_indices(const kg_places *places, const kg_extents *extents, kg_index_set set)
{
    kg_order order = moving_indices(extents, set);
    for (size_t i = 1; i < order.count; i++) {
        for (size_t j = i; j > 0 && is_finer(places, order.items[j - 1], order.items[j]); j--) {
            uint8_t finer = order.items[j - 1];
            order.items[j - 1] = order.items[j];
            order.items[j] = finer;
        }
    }
    return order;
}

bool kg_favours_reduced(const kg_places *places, const kg_order *kept, const kg_order *reduced)
{
    kg_index_set among = kg_order_set(reduced);
    return !kept->count || (reduced->count &&
                            total_cost(places, reduced->items[reduced->count - 1], among, SECTOR) <
                                total_cost(places, kept->items[kept->count - 1], among, SECTOR));
}

void kg_split_row(const kg_writer *w, kg_spread *spread)
{
    kg_order all = spread->row, row = {0};
    size_t first = all.count ? all.count - 1 : 0;
    while (first > 0 && kg_all_adjoin(w, all.items[first - 1], all.items[first]))
        first--;
    for (size_t i = first; i < all.count; i++)
        row.items[row.count++] = all.items[i];
    if (kg_count_points(&w->extents, kg_order_set(&row)) < LONG_ROW)
        return;
    spread->row = row;
    spread->outer = all;
    spread->outer.count = (uint8_t)first;
}

/* Whether copies along `order` would read the same element in the loop. */
static bool shares_reads(const stage *t, const kg_order *order)
{
    for (size_t i = 0; i < t->places.count && order->count; i++) {
        kg_index_set indices = t->places.items[i]->indices;
        if (indices & kg_order_set(&t->reduced) && !(indices & kg_order_set(order)))
            return true;
    }
    return false;
}

/* Whether some place runs across the row, so that copies along `outer` would be its neighbours. */
static bool is_transposing(const kg_places *places, const kg_order *order)
{
    for (size_t i = 0; i < places->count && order->count > 1; i++)
        if (step_cost(places->items[i], order->items[order->count - 1]) >= SECTOR &&
            step_cost(places->items[i], order->items[order->count - 2]) == 1)
            return true;
    return false;
}

static int choose_copies(const kg_problem *p, const stage *t)
{
    const kg_spread *spread = &t->spread;
    size_t size = t->nest->width;
    for (size_t i = 0; i < p->s->values.count; i++)
        size += p->s->values.items[i]->size;
    int64_t row = kg_count_points(&t->extents, kg_order_set(&spread->row));
    int64_t outer = kg_count_points(&t->extents, kg_order_set(&spread->outer));
    bool pays;
    if (outer > 1)
        pays = outer >= 4 * KG_MOST_COPIES &&
               (t->length == 1 ? is_transposing(&t->places, &t->kept)
                               : t->length >= LEAST_TRIPS && shares_reads(t, &spread->outer));
    else if (t->length > 1)
        pays = !kg_is_on_cpu(p) && row >= 8192 && shares_reads(t, &spread->row);
    else /* so that enough loads are in flight */
        pays = !kg_is_on_cpu(p) && row >= 1 << 18;
    return pays && spread->lanes == 1 && size <= LARGEST_COPIED ? KG_MOST_COPIES : 1;
}

static void choose_segments(const kg_problem *p, stage *t, int64_t points)
{
    int64_t lanes = t->spread.lanes, trips = kg_divide_up(t->length, lanes);
    int64_t threads = kg_divide_up(points * lanes, t->spread.copies),
            wanted = p->target->processors;
    /* Two waves of blocks even out the load, and copies hide latency as other warps would. */
    wanted *= kg_is_on_cpu(p) ? CPU_THREADS : 2 * p->target->processor_threads / t->spread.copies;
    int64_t segments = wanted / threads;
    if (kg_is_on_cpu(p) && segments < trips / MOST_CPU_TRIPS && lanes > 1)
        segments = trips / MOST_CPU_TRIPS;
    if (segments > trips / LEAST_TRIPS)
        segments = trips / LEAST_TRIPS;
    if (segments > MOST_STATES / points)
        segments = MOST_STATES / points;
    /* A second launch costs more than a short loop. */
    if (segments < 2 || trips < 8 * LEAST_TRIPS)
        segments = 1;
    t->segment_length = kg_divide_up(trips, segments) * lanes;
    t->extents.of[t->segment] = kg_divide_up(t->length, t->segment_length);
}

/* ---- Writing ---- */

static kg_values absorb(kg_writer *w, const stage *t, const kg_point *kept, const kg_values *state,
                        kg_value *position)
{
    kg_point *point = KG_NEW(w->p->work, kg_point);
    *point = *kept;
    kg_point_set(w, point, &t->reduced, position);
    kg_instance at = kg_instance_at(w, point);
    if (!t->inputs) {
        kg_values elements = t->nest->element(t->nest, &at);
        return t->length == 1 ? elements : kg_nest_absorb(w, t->nest, state, &elements, position);
    }
    kg_values other = {0};
    for (size_t i = 0; i < state->count; i++) {
        kg_type type = state->items[i]->type;
        kg_value *part =
            kg_build_read_as(&at, t->inputs[i], type == w->p->real ? KG_REAL : KG_SIGNED);
        KG_PUSH(w->p->work, other, kg_build_convert(&w->b, KG_OP_TRUNC, type, part));
    }
    return kg_nest_merge(w, t->nest, state, &other);
}

/* Our own passes cannot know that each element exists, and that nothing writes it. */
static void hoist_reads(kg_value *loop)
{
    KG_FOR_EACH (inst, loop->regions[0]) {
        bool is_fixed = kg_op_is_pure(inst->op) || inst->op == KG_OP_LOAD;
        for (size_t i = 0; is_fixed && i < inst->args.count; i++)
            is_fixed = !kg_is_inside(kg_arg(inst, i), loop);
        if (is_fixed) {
            kg_remove(inst);
            kg_insert(loop->parent, loop, inst);
        }
    }
}

/* Absorbs `trips` positions from `first` on, a team's width apart, into each copy's state. */
static void build_loop(kg_writer *w, const stage *t, const kg_team *team, kg_values *states,
                       kg_value *first, kg_value *trips)
{
    kg_value *loop = kg_build_loop(&w->b, NULL, trips);
    kg_builder outside = w->b;
    w->b = kg_builder_inside(&outside, loop->regions[0]);
    kg_value *position = kg_build_step(w, kg_loop_trip(loop), t->spread.lanes, first);
    for (int copy = 0; copy < t->spread.copies; copy++) {
        kg_values *state = &states[copy];
        for (size_t i = 0; i < state->count; i++)
            state->items[i] = kg_loop_add_variable(w->module, loop, state->items[i]);
        kg_values next = absorb(w, t, &team->points[copy], state, position);
        for (size_t i = 0; i < state->count; i++) {
            kg_loop_set_next(state->items[i], next.items[i]);
            state->items[i] = kg_loop_final(state->items[i]);
        }
    }
    w->b = outside;
    hoist_reads(loop);
}

/* The last trip, which only some lanes make; then the first lane gathers the warp's states. */
static void finish_warp(kg_writer *w, const stage *t, const kg_team *team, kg_values *state,
                        kg_value *position, kg_value *end)
{
    if (t->length % KG_WARP_THREADS) {
        kg_builder outside = kg_enter_when(w, kg_build2(&w->b, KG_OP_SLT, position, end));
        kg_values next = absorb(w, t, &team->points[0], state, position);
        for (size_t i = 0; i < state->count; i++)
            state->items[i] =
                kg_if_add_result(w->module, w->b.region->owner, next.items[i], state->items[i]);
        w->b = outside;
    }
    for (int distance = KG_WARP_THREADS / 2; distance > 0; distance /= 2) {
        kg_values other = kg_build_shuffles(w, KG_OP_SHUFFLE_DOWN, state, distance);
        *state = kg_nest_merge(w, t->nest, state, &other);
    }
}

static void reduce(kg_writer *w, const stage *t, const kg_team *team, kg_values *states)
{
    kg_value *first = kg_zero(w->module, w->index), *count = kg_build_size(w, "length", t->length);
    if (t->outputs) {
        kg_value *most = kg_build_size(w, "segment_length", t->segment_length);
        first = kg_build_times(w, team->points[0].counters[t->segment], most);
        count =
            kg_build2(&w->b, KG_OP_SMIN, kg_build_unwrapped(&w->b, KG_OP_SUB, count, first), most);
    }
    kg_value *own = kg_build_plus(w, first, team->lane);
    for (int copy = 0; copy < t->spread.copies; copy++)
        states[copy] = kg_nest_start(w, t->nest, own);
    kg_value *trips = kg_build2_int(&w->b, KG_OP_UDIV, count, t->spread.lanes);
    build_loop(w, t, team, states, own, trips);
    if (t->spread.lanes > 1)
        finish_warp(w, t, team, &states[0], kg_build_step(w, trips, t->spread.lanes, own),
                    kg_build_plus(w, first, count));
}

static void write_stage(kg_writer *w, const stage *t)
{
    const kg_team *team = kg_spread_points(w, &t->spread);
    kg_values states[KG_MOST_COPIES] = {0};
    if (t->length > 1)
        reduce(w, t, team, states);
    for (int copy = 0; copy < t->spread.copies && t->length == 1; copy++)
        states[copy] = absorb(w, t, &team->points[copy], NULL, team->lane);
    if (t->spread.lanes > 1)
        kg_enter_when(w, kg_build2_int(&w->b, KG_OP_EQ, team->lane, 0));
    for (int copy = 0; copy < t->spread.copies; copy++) {
        kg_builder outside = kg_enter_when(w, team->writes[copy]);
        kg_instance at = kg_instance_at(w, &team->points[copy]);
        for (size_t i = 0; t->outputs && i < states[copy].count; i++) {
            kg_value *part = states[copy].items[i];
            kg_build_write(&at, t->outputs[i], KG_STORE,
                           kg_datum_of(part->type == w->p->real ? KG_REAL : KG_SIGNED, part));
        }
        if (!t->outputs)
            t->nest->finish(t->nest, &at, &states[copy]);
        w->b = outside;
    }
    kg_writer_finish(w);
}

/* The segments' states lie in the order in which teams take them. */
static void provide_outputs(kg_writer *w, stage *t)
{
    kg_order order = {0};
    if (t->spread.lanes == 1)
        t->spread.slab = order = kg_order_of(KG_INDEX(t->segment));
    for (size_t i = 0; i < t->kept.count; i++)
        order.items[order.count++] = t->kept.items[i];
    if (t->spread.lanes > 1) {
        order.items[order.count++] = (uint8_t)t->segment;
        t->spread.row = order;
    }
    kg_values state = kg_nest_start(w, t->nest, kg_zero(w->module, w->index));
    t->outputs = KG_NEW_ARRAY(w->p->work, const kg_place *, state.count);
    for (size_t i = 0; i < state.count; i++)
        t->outputs[i] = kg_place_create(w->p, "partial", kg_type_dtype(state.items[i]->type),
                                        &t->extents, &order, false);
    t->places = (kg_places){t->outputs, state.count, state.count};
    w->extents = t->extents;
}

static void schedule_stage(const kg_problem *p, stage t)
{
    int64_t points = kg_count_points(&t.extents, kg_order_set(&t.kept));
    int64_t all_positions = kg_count_points(&t.nest->extents, t.nest->reduced);
    t.length = kg_count_points(&t.extents, kg_order_set(&t.reduced));
    const char *name = t.inputs ? kg_format(p->work, "%s_merge", t.nest->name) : t.nest->name;
    kg_writer *w =
        kg_writer_create(p, name, &t.extents, points > all_positions ? points : all_positions);
    w->places = t.places;
    bool takes_warps = t.length >= KG_WARP_THREADS &&
                       (points < FEW_POINTS || kg_favours_reduced(&t.places, &t.kept, &t.reduced));
    t.spread = (kg_spread){takes_warps ? KG_WARP_THREADS : 1, .row = t.kept};
    if (!takes_warps && (kg_is_on_cpu(p) || t.length > 1 || is_transposing(&t.places, &t.kept)))
        kg_split_row(w, &t.spread);
    t.spread.copies = choose_copies(p, &t);
    choose_segments(p, &t, points);
    if (t.extents.of[t.segment] > 1)
        provide_outputs(w, &t);
    write_stage(w, &t);
    if (!t.outputs)
        return;
    kg_places places = t.places;
    for (size_t i = 0; i < t.nest->places.count; i++)
        if (!(t.nest->places.items[i]->indices & t.nest->reduced))
            KG_PUSH(p->work, places, t.nest->places.items[i]);
    schedule_stage(p, (stage){t.nest, t.extents, places, t.kept, kg_order_of(KG_INDEX(t.segment)),
                              t.outputs, .segment = t.segment ^ 1});
}

void kg_schedule_nest(const kg_problem *p, const kg_nest *nest)
{
    if (kg_count_points(&nest->extents, nest->kept) == 0)
        return;
    bool has_winner = nest->reduction == KG_REDUCE_MAX || nest->reduction == KG_REDUCE_MIN;
    schedule_stage(p, (stage){nest, nest->extents, nest->places,
                              kg_sort_indices(&nest->places, &nest->extents, nest->kept),
                              has_winner
                                  ? moving_indices(&nest->extents, nest->reduced)
                                  : kg_sort_indices(&nest->places, &nest->extents, nest->reduced),
                              .segment = KG_MOST_INDICES - 1});
}
