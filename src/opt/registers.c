/* Two steps that move a row from memory into registers.
 *
 * A loop in which the threads stride over a row is unrolled to the most trips that this launch
 * needs, where several loops visit the row or the loop reads what every block reads. Then a shared
 * buffer whose every cell is one thread's own, at a fixed place, becomes private.
 *
 * A grid-stride loop of a few trips is unrolled too, since counting them costs as much as a trip.
 * So is a short inner loop over a vector of the thread's own, whose gradient can then be summed in
 * registers over the outer loop.
 */
#include "analysis/crowding.h"
#include "analysis/effects.h"
#include "analysis/ownership.h"
#include "opt/opt.h"

enum { MOST_ROW_TRIPS = 32, MOST_UNEVEN_TRIPS = 4, MOST_GRID_TRIPS = 8 };
enum { LARGEST_GRID_TRIP = 64 }; /* instructions; the values of longer ones would crowd registers */
enum { LARGEST_ROW_CODE = 4000, LARGEST_VECTOR_CODE = 800, MOST_CELLS = 64, MOST_ACCESSES = 512 };

static bool is_heavy(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP || kg_is_collective(inst);
}

static bool is_of_thread_alone(const kg_linear *form, const kg_value *loop)
{
    for (size_t i = 0; i < form->count; i++)
        if (form->terms[i].variable->kind != KG_THREAD_PIECE &&
            (!loop || form->terms[i].variable->loop != loop))
            return false;
    return form->count > 0;
}

/* Whether each trip moves an access on by one element for every thread along x, or in the block. */
static bool moves_by_chunks(kg_indices *indices, const kg_value *loop)
{
    const kg_module *module = indices->module;
    const kg_variable *trip = kg_linear_of(indices, kg_loop_trip(loop))->terms[0].variable;
    KG_WALK (inst, loop->regions[0]) {
        if (kg_class(inst) != KG_CLASS_MEMORY || indices->piece_count == 0)
            continue;
        const kg_linear *offset = kg_linear_of(indices, kg_arg(inst, 0));
        const kg_quantity *chunk = kg_factor_of(offset, trip);
        const kg_quantity *element = kg_factor_of(offset, indices->pieces[0]);
        if (chunk && element &&
            (chunk == kg_scaled(indices->q, element, module->block[0]) ||
             chunk == kg_scaled(indices->q, element, kg_module_block_threads(module))))
            return true;
    }
    return false;
}

static bool is_plain_sweep(const kg_value *inst)
{
    return inst->op == KG_OP_LOOP && kg_loop_is_counted(inst) && !kg_enclosing_loop(inst->parent) &&
           (kg_loop_limit(inst)->op == KG_OP_STRIPS || kg_loop_limit(inst)->op == KG_OP_UTRIPS) &&
           !kg_region_holds(inst->regions[0], is_heavy);
}

/* Whether it makes at most `trips`, and no thread's counter wraps in so many. */
static bool is_short(kg_indices *indices, const kg_value *loop, int64_t trips)
{
    kg_quantities *q = indices->q;
    const kg_value *limit = kg_loop_limit(loop);
    const kg_quantity *most = kg_most_trips(&indices->spans, loop);
    if (!most || !kg_shown_at_most(q, most, kg_number(q, trips)))
        return false;
    kg_span start = kg_value_span(&indices->spans, kg_arg(limit, 0));
    kg_span end = kg_value_span(&indices->spans, kg_arg(limit, 1));
    kg_span step = kg_value_span(&indices->spans, kg_arg(limit, 2));
    return kg_at_most(q, kg_number(q, 1), step.low) &&
           (limit->op == KG_OP_STRIPS || kg_span_is_natural(q, kg_span_hull(q, start, end))) &&
           kg_span_fits(q, kg_span_sum(q, start, kg_span_scaled(q, step, most)), limit->type);
}

static bool strides_over_grid(kg_indices *indices, const kg_value *loop)
{
    const kg_value *limit = kg_loop_limit(loop);
    const kg_linear *start = kg_linear_of(indices, kg_arg(limit, 0));
    size_t size = kg_region_size(loop->regions[0]);
    return start->count > 0 && kg_is_of_the_thread(start) && !is_of_thread_alone(start, NULL) &&
           kg_linear_of(indices, kg_arg(limit, 1))->count == 0 &&
           kg_linear_of(indices, kg_arg(limit, 2))->count == 0 && size <= LARGEST_ROW_CODE &&
           is_short(indices, loop, size <= LARGEST_GRID_TRIP ? MOST_GRID_TRIPS : 1);
}

static bool strides_over_row(kg_indices *indices, const kg_value *loop)
{
    const kg_value *limit = kg_loop_limit(loop);
    if (!kg_is_const(kg_arg(limit, 2)) ||
        !(is_of_thread_alone(kg_linear_of(indices, kg_arg(limit, 0)), NULL) ||
          (kg_is_const(kg_arg(limit, 0)) && moves_by_chunks(indices, loop))))
        return false;
    /* Where rows differ in length, each trip would wait for memory under a test of its own. */
    kg_span end = kg_value_span(&indices->spans, kg_arg(limit, 1));
    return is_short(indices, loop, end.low == end.high ? MOST_ROW_TRIPS : MOST_UNEVEN_TRIPS);
}

static bool reads_weights(kg_indices *indices, const kg_value *loop)
{
    KG_WALK (inst, loop->regions[0])
        if (inst->op == KG_OP_LOAD && inst->buffer->space == KG_GLOBAL &&
            is_of_thread_alone(kg_linear_of(indices, kg_arg(inst, 0)), loop))
            return true;
    return false;
}

/* Each unrolled trip would get its own code for summing the adds of such lanes. */
static bool reads_in_crowds(kg_indices *indices, const kg_value *loop)
{
    KG_WALK (inst, loop->regions[0])
        if (inst->op == KG_OP_LOAD && kg_type_is_float(inst->type) &&
            kg_guess_crowding(indices, kg_linear_of(indices, kg_arg(inst, 0))))
            return true;
    return false;
}

static bool is_own_vector(kg_indices *indices, const kg_value *load, const kg_value *loop,
                          const kg_value *outer)
{
    const kg_linear *form = kg_linear_of(indices, kg_arg(load, 0));
    bool moves = false, is_own = false;
    for (const kg_term *term = form->terms; term < form->terms + form->count; term++) {
        if (term->variable->loop == loop)
            moves = true;
        else if (kg_is_inside(term->variable->value, outer))
            return false;
        else
            is_own |= kg_variable_group(indices, term->variable) == KG_THREAD;
    }
    return moves && is_own;
}

/* The trips of an innermost loop, if they are the same for all threads; else NULL. */
static const kg_quantity *common_trips(kg_indices *indices, const kg_value *inst)
{
    if (inst->op != KG_OP_LOOP || !kg_loop_is_counted(inst) ||
        kg_region_holds(inst->regions[0], is_heavy))
        return NULL;
    kg_span trips = kg_value_span(&indices->spans, kg_loop_limit(inst));
    return trips.low == trips.high ? trips.low : NULL;
}

static bool is_short_vector(kg_quantities *q, const kg_value *loop, const kg_quantity *trips)
{
    int64_t most = LARGEST_VECTOR_CODE / (int64_t)(kg_region_size(loop->regions[0]) + 1);
    return kg_shown_at_most(q, kg_number(q, 0), trips) &&
           kg_shown_at_most(q, trips, kg_number(q, most < MOST_ROW_TRIPS ? most : MOST_ROW_TRIPS));
}

/* As in `for (k...) for (d = 0; d < dim; d++) ... x[i * dim + d]`. */
static bool walks_own_vector(kg_indices *indices, const kg_value *loop)
{
    const kg_value *outer = kg_enclosing_loop(loop->parent);
    KG_WALK (inst, loop->regions[0])
        if (outer && inst->op == KG_OP_LOAD && inst->buffer->space == KG_GLOBAL &&
            kg_type_is_float(inst->type) && is_own_vector(indices, inst, loop, outer))
            return true;
    return false;
}

/* Other loops of that length go with it, such as one that clears the vector. */
static void find_vectors(kg_indices *indices, const kg_function *function, kg_values *loops)
{
    kg_arena *scratch = function->module->scratch;
    kg_quantity_list lengths = {0};
    KG_WALK (inst, function->body) {
        const kg_quantity *trips = common_trips(indices, inst);
        if (trips && walks_own_vector(indices, inst) && is_short_vector(indices->q, inst, trips))
            KG_PUSH(scratch, lengths, trips);
    }
    size_t size = 0;
    KG_WALK (inst, function->body) {
        const kg_quantity *trips = lengths.count ? common_trips(indices, inst) : NULL;
        size_t place = 0;
        while (place < lengths.count && lengths.items[place] != trips)
            place++;
        if (!trips || place == lengths.count || size > LARGEST_ROW_CODE ||
            !is_short_vector(indices->q, inst, trips))
            continue;
        size += (size_t)trips->sample * kg_region_size(inst->regions[0]);
        KG_PUSH(scratch, *loops, inst);
    }
}

static int64_t pinned(kg_quantities *q, const kg_quantity *quantity)
{
    kg_same(q, quantity, kg_number(q, quantity->sample));
    return quantity->sample;
}

/* Builds one trip, under its own test unless every thread makes it. Updates `values`. */
static void build_trip(kg_builder *b, const kg_value *loop, int64_t trip, bool is_sure,
                       kg_value **values, kg_map *copies)
{
    const kg_region *body = loop->regions[0];
    const kg_value *limit = kg_loop_limit(loop);
    kg_builder inside = *b;
    if (!is_sure) {
        kg_value *moved = kg_build2_int(b, KG_OP_MUL, kg_arg(limit, 2), trip);
        kg_value *counter = kg_build2(b, KG_OP_ADD, kg_arg(limit, 0), moved);
        inside = kg_build_when(b, kg_build2(b, KG_OP_SLT, counter, kg_arg(limit, 1)));
    }
    values[0] = kg_int(b->module, limit->type, trip);
    for (size_t i = 0; i < body->params.count; i++)
        kg_map_set(copies, body->params.items[i], values[i]);
    kg_clone_region(&inside, body, copies);
    for (size_t i = 1; i < body->params.count; i++) {
        kg_value *next = kg_map_value(copies, kg_resolve(body->yields.items[i]));
        values[i] =
            is_sure ? next : kg_if_add_result(b->module, inside.region->owner, next, values[i]);
    }
}

/* In the latest copy of `body`, drops the tests of the row's end that every thread passes. */
static void drop_sure_tests(kg_indices *indices, const kg_region *body, const kg_map *copies)
{
    KG_FOR_EACH (inst, body) {
        kg_value *test = kg_class(inst) == KG_CLASS_COMPARE ? kg_map_get(copies, inst) : NULL;
        if (!test || kg_arg(test, 0)->type == KG_BOOL)
            continue;
        const kg_linear *gap = kg_linear_difference(indices, kg_linear_of(indices, kg_arg(test, 0)),
                                                    kg_linear_of(indices, kg_arg(test, 1)));
        if (gap && is_of_thread_alone(gap, NULL) && kg_always_holds(&indices->spans, test))
            kg_replace(test, kg_int(indices->module, KG_BOOL, 1));
    }
}

static void unroll_row(kg_indices *indices, kg_value *loop, kg_map *copies)
{
    kg_span trips = kg_value_span(&indices->spans, kg_loop_limit(loop));
    int64_t fewest = pinned(indices->q, trips.low), most = pinned(indices->q, trips.high);
    kg_builder b = kg_builder_before(indices->module, loop);
    kg_value **values = KG_NEW_ARRAY(indices->module->scratch, kg_value *, loop->results.count);
    for (size_t i = 1; i < loop->results.count; i++)
        values[i] = kg_arg(loop, i);
    for (int64_t trip = 0; trip < most; trip++) {
        build_trip(&b, loop, trip, trip < fewest, values, copies);
        drop_sure_tests(indices, loop->regions[0], copies);
    }
    values[0] = kg_loop_limit(loop);
    for (size_t i = 0; i < loop->results.count; i++)
        kg_replace(loop->results.items[i], values[i]);
    kg_remove(loop);
}

/* The loops over rows, or none if unrolling them does not pay. */
static kg_values find_rows(kg_indices *indices, const kg_function *function)
{
    kg_module *module = function->module;
    const kg_quantity *size = kg_number(indices->q, 0);
    kg_values loops = {0};
    KG_WALK (inst, function->body) {
        if (!is_plain_sweep(inst) || !strides_over_row(indices, inst))
            continue;
        if (reads_in_crowds(indices, inst) && !is_short(indices, inst, MOST_GRID_TRIPS))
            return (kg_values){0};
        KG_PUSH(module->scratch, loops, inst);
        size = kg_calculate(indices->q, KG_SUM, size,
                            kg_scaled(indices->q, kg_most_trips(&indices->spans, inst),
                                      (int64_t)kg_region_size(inst->regions[0])));
    }
    /* A lone loop over chunks is as likely a recurrence, which has better remedies. */
    bool pays = loops.count > 1 ||
                (loops.count == 1 && !kg_is_const(kg_arg(kg_loop_limit(loops.items[0]), 0)) &&
                 reads_weights(indices, loops.items[0]));
    if (!pays || !kg_likely_at_most(indices->q, size, kg_number(indices->q, LARGEST_ROW_CODE)))
        return (kg_values){0};
    return loops;
}

bool kg_unroll_rows(kg_function *function)
{
    kg_module *module = function->module;
    kg_indices *indices = kg_analyse_indices(function);
    kg_values loops = find_rows(indices, function);
    KG_WALK (inst, function->body)
        if (is_plain_sweep(inst) && strides_over_grid(indices, inst))
            KG_PUSH(module->scratch, loops, inst);
    find_vectors(indices, function, &loops);
    kg_map copies = {.module = module};
    for (size_t i = 0; i < loops.count; i++)
        if (!loops.items[i]->results.items[0]->replacement) /* it may be listed twice */
            unroll_row(indices, loops.items[i], &copies);
    kg_resolve_region(function->body);
    return loops.count > 0;
}

/* Gives each access its cell, or returns false if two cells may be one, or have two owners. */
static bool find_cells(kg_indices *indices, const kg_values *accesses, size_t *cell_of,
                       kg_sites *cells)
{
    for (size_t i = 0; i < accesses->count; i++) {
        const kg_value *access = accesses->items[i];
        if ((access->op != KG_OP_LOAD && access->op != KG_OP_STORE) ||
            !is_of_thread_alone(kg_linear_of(indices, kg_arg(access, 0)), NULL) ||
            !kg_site_is_within(indices, kg_site_of(indices, access),
                               kg_number(indices->q, (int64_t)access->buffer->size)))
            return false;
        const kg_region *anywhere = access->parent;
        while (anywhere->owner)
            anywhere = kg_region_parent(anywhere);
        const kg_site *site = kg_site_at(indices, anywhere, access->buffer, kg_arg(access, 0),
                                         kg_access_type(access));
        size_t *cell = &cell_of[i];
        while (*cell < cells->count &&
               !(kg_same_linear(cells->items[*cell]->offset, site->offset) &&
                 cells->items[*cell]->size == site->size))
            ++*cell;
        if (*cell < cells->count)
            continue;
        if (cells->count == MOST_CELLS || !kg_meet_in_one_thread(indices, site, site))
            return false;
        for (size_t j = 0; j < cells->count; j++)
            if (!kg_never_meet(indices, site, cells->items[j]))
                return false;
        KG_PUSH(indices->module->scratch, *cells, site);
    }
    return true;
}

static bool privatise(kg_indices *indices, const kg_values *accesses)
{
    const uint64_t cell_bytes = 8;
    kg_module *module = indices->module;
    size_t *cell_of = KG_NEW_ARRAY(module->scratch, size_t, accesses->count);
    kg_sites cells = {0};
    if (accesses->count == 0 || accesses->count > MOST_ACCESSES ||
        !find_cells(indices, accesses, cell_of, &cells))
        return false;
    const kg_buffer *shared = accesses->items[0]->buffer;
    kg_buffer *own = kg_module_add_buffer(module, shared->name, KG_PRIVATE, shared->role,
                                          shared->dtype, cells.count * cell_bytes);
    for (size_t i = 0; i < accesses->count; i++) {
        accesses->items[i]->buffer = own;
        accesses->items[i]->args.items[0] =
            kg_int(module, KG_I64, (int64_t)(cell_of[i] * cell_bytes));
    }
    return true;
}

bool kg_privatise_shared(kg_function *function)
{
    kg_module *module = function->module;
    size_t count = module->buffers.count;
    kg_values *accesses = KG_NEW_ARRAY(module->scratch, kg_values, count);
    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_MEMORY && inst->buffer->space == KG_SHARED)
            KG_PUSH(module->scratch, accesses[inst->buffer->id], inst);
    kg_indices *indices = kg_analyse_indices(function);
    bool changed = false;
    for (size_t i = 0; i < count; i++)
        changed |= privatise(indices, &accesses[i]);
    return changed;
}
