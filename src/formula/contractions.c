/* Sums of products of arrays, taken a pair at a time in the order that needs the fewest operations.
 * A pair that is a matrix product goes to BLAS. A last nest scales the product and writes it. */
#include "formula/passes.h"

#include <math.h>

enum { MOST_FACTORS = 8, LEAST_POINTS = 1 << 18, LEAST_SIDE = 8, LEAST_GAIN = 4 };

typedef unsigned factor_set;

typedef struct contraction {
    const kg_problem *p;
    kg_places factors;
    kg_nodes scales; /* factors without indices */
    kg_index_set kept, summed;
    double costs[1 << MOST_FACTORS];
    factor_set halves[1 << MOST_FACTORS]; /* of the cheapest split */
    const kg_place *product;

    const kg_nest *value; /* or the next three */
    const kg_term *term;
    kg_node *access;
    kg_write write;
} contraction;

/* ---- The order ---- */

static bool find_factors(contraction *c, kg_node *node)
{
    const kg_problem *p = c->p;
    const kg_place *place = p->places[node->id];
    if (kg_node_calls(node, "*"))
        return find_factors(c, node->args.items[0]) && find_factors(c, node->args.items[1]);
    if (!node->indices) {
        KG_PUSH(p->work, c->scales, node);
        return true;
    }
    for (size_t i = 0; i < c->factors.count; i++)
        if (c->factors.items[i] == place)
            return false;
    KG_PUSH(p->work, c->factors, place);
    return place && place->view->layout.dtype == p->real_dtype &&
           kg_place_is_injective(place, &p->extents, 0) && c->factors.count <= MOST_FACTORS;
}

static contraction *find_contraction(const kg_problem *p)
{
    if (p->s->values.count != 1 || kg_effective_reduction(p) != KG_REDUCE_SUM ||
        kg_count_points(&p->extents, p->kept | p->reduced) < LEAST_POINTS)
        return NULL;
    contraction *c = KG_NEW(p->work, contraction);
    c->p = p;
    return find_factors(c, p->s->values.items[0]) && c->factors.count >= 2 ? c : NULL;
}

static kg_index_set indices_of(const contraction *c, factor_set set)
{
    kg_index_set indices = 0;
    for (size_t i = 0; i < c->factors.count; i++)
        indices |= set >> i & 1 ? c->factors.items[i]->indices : 0;
    return indices;
}

/* Those that the product of `set` cannot yet be summed over. */
static kg_index_set remaining(const contraction *c, factor_set set)
{
    return indices_of(c, set) & (c->kept | indices_of(c, ~set));
}

static int64_t count(const contraction *c, kg_index_set set)
{
    return kg_count_points(&c->p->extents, set);
}

/* The indices of a pair, as a stack of matrix products has them. */
enum { BATCH, ROWS, COLUMNS, DEPTH, SIDES };

static bool is_matrix_product(const contraction *c, factor_set set, kg_index_set sides[SIDES])
{
    kg_index_set x = remaining(c, c->halves[set]), y = remaining(c, set ^ c->halves[set]);
    sides[BATCH] = x & y & remaining(c, set);
    sides[ROWS] = x & ~y;
    sides[COLUMNS] = y & ~x;
    sides[DEPTH] = x & y & ~sides[BATCH];
    for (int side = 0; side < SIDES; side++)
        if (count(c, sides[side]) > INT32_MAX ||
            (side != BATCH && count(c, sides[side]) < LEAST_SIDE))
            return false;
    return c->p->blas_backend && kg_blas_exists(c->p->blas_backend, c->p->real_dtype);
}

static bool has_matrix_product(const contraction *c, factor_set set)
{
    kg_index_set sides[SIDES];
    return c->halves[set] &&
           (is_matrix_product(c, set, sides) || has_matrix_product(c, c->halves[set]) ||
            has_matrix_product(c, set ^ c->halves[set]));
}

static bool plan(contraction *c)
{
    factor_set all = (1U << c->factors.count) - 1;
    for (factor_set set = 1; set <= all; set++) {
        c->costs[set] = set & (set - 1) ? INFINITY : 0;
        for (factor_set half = (set - 1) & set; half; half = (half - 1) & set) {
            double cost = c->costs[half] + c->costs[set ^ half] +
                          (double)count(c, remaining(c, half) | remaining(c, set ^ half));
            if (cost <= c->costs[set]) {
                c->costs[set] = cost;
                c->halves[set] = half;
            }
        }
    }
    if (count(c, c->summed & ~indices_of(c, all)) > 1)
        return false;
    return has_matrix_product(c, all) ||
           LEAST_GAIN * c->costs[all] < (double)count(c, c->kept | c->summed);
}

/* ---- Pairs ---- */

static const kg_place *create(const contraction *c, kg_dtype dtype, const kg_order *parts,
                              size_t count)
{
    kg_order order = {0};
    for (const kg_order *part = parts; part < parts + count; part++)
        for (size_t i = 0; i < part->count; i++)
            order.items[order.count++] = part->items[i];
    return kg_place_create(c->p, "product", dtype, &c->p->extents, &order, false);
}

/* The one stride that steps through `order`, or -1. */
static int64_t stride_of(const contraction *c, const kg_place *place, const kg_order *order)
{
    for (size_t i = 1; i < order->count; i++)
        if (!kg_indices_adjoin(place, &c->p->extents, order->items[i - 1], order->items[i]))
            return -1;
    return order->count ? place->strides[order->items[order->count - 1]] : 0;
}

/* `parts` are the batch, the rows and the columns. */
static bool is_stack(const contraction *c, const kg_place *place, const kg_order parts[3],
                     kg_matrix_stack *stack)
{
    int64_t down = stride_of(c, place, &parts[1]), across = stride_of(c, place, &parts[2]);
    *stack = (kg_matrix_stack){NULL, stride_of(c, place, &parts[0]), across == 1 ? down : across,
                               across != 1};
    return stack->batch_stride >= 0 && (down == 1 || across == 1) && stack->leading <= INT32_MAX &&
           stack->leading >= count(c, kg_order_set(&parts[across == 1 ? 2 : 1]));
}

static const kg_place *make_stack(const contraction *c, const kg_place *place, kg_dtype dtype,
                                  const kg_order parts[3], kg_matrix_stack *stack)
{
    if (place->view->layout.dtype == dtype && is_stack(c, place, parts, stack))
        return place;
    const kg_place *packed = create(c, dtype, parts, 3);
    kg_schedule_transfer(c->p, place, packed, &c->p->extents, place->indices);
    is_stack(c, packed, parts, stack);
    return packed;
}

static const kg_place *multiply_matrices(const contraction *c, const kg_place *x, const kg_place *y,
                                         const kg_index_set sides[SIDES])
{
    const kg_problem *p = c->p;
    kg_order orders[SIDES];
    for (int side = 0; side < SIDES; side++)
        orders[side] = kg_sort_indices(&(kg_places){side == COLUMNS ? &y : &x, 1, 1}, &p->extents,
                                       sides[side]);
    kg_dtype wide = kg_kind_dtype(p, KG_REAL), dtype = x->view->layout.dtype;
    kg_matrix_product product = {dtype == y->view->layout.dtype ? dtype : wide,
                                 (int)count(c, sides[BATCH]), (int)count(c, sides[ROWS]),
                                 (int)count(c, sides[COLUMNS]),
                                 .depth = (int)count(c, sides[DEPTH])};
    const kg_place *places[3] = {0};
    places[0] = make_stack(c, x, product.dtype,
                           (kg_order[]){orders[BATCH], orders[ROWS], orders[DEPTH]}, &product.left);
    places[1] =
        make_stack(c, y, product.dtype, (kg_order[]){orders[BATCH], orders[DEPTH], orders[COLUMNS]},
                   &product.right);
    places[2] = create(c, wide, orders, 3);
    is_stack(c, places[2], orders, &product.result);
    kg_job *job = kg_schedule_job(p->schedule, KG_JOB_PRODUCT);
    job->product = product;
    for (size_t i = 0; i < KG_LENGTH(places); i++) {
        job->matrices[i] = places[i]->view;
        job->starts[i] = places[i]->start;
    }
    return places[2];
}

static kg_values single(const kg_instance *at, kg_value *value)
{
    kg_values values = {0};
    KG_PUSH(at->w->p->work, values, value);
    return values;
}

static kg_values multiply_pair(const kg_nest *nest, kg_instance *at)
{
    kg_value *x = kg_build_read_as(at, nest->places.items[0], KG_REAL);
    kg_value *y = kg_build_read_as(at, nest->places.items[1], KG_REAL);
    return single(at, kg_build2(&at->w->b, nest->data ? KG_OP_MULZ : KG_OP_FMUL, x, y));
}

static void store_pair(const kg_nest *nest, kg_instance *at, const kg_values *state)
{
    kg_build_write(at, nest->places.items[2], KG_STORE, kg_datum_of(KG_REAL, state->items[0]));
}

static const kg_place *contract(const contraction *c, factor_set set)
{
    const kg_problem *p = c->p;
    kg_dtype wide = kg_kind_dtype(p, KG_REAL);
    kg_index_set kept = remaining(c, set), sides[SIDES];
    if (!c->halves[set]) {
        const kg_place *factor = c->factors.items[__builtin_ctz(set)];
        if (factor->indices == kept)
            return factor;
        kg_order order = kg_sort_indices(&c->factors, &p->extents, kept);
        const kg_place *sums = create(c, wide, &order, 1);
        kg_schedule_transfer(p, factor, sums, &p->extents, factor->indices);
        return sums;
    }
    const kg_place *places[3] = {contract(c, c->halves[set])};
    places[1] = contract(c, set ^ c->halves[set]);
    if (is_matrix_product(c, set, sides))
        return multiply_matrices(c, places[0], places[1], sides);
    kg_order order = kg_sort_indices(&(kg_places){places, 2, 2}, &p->extents, kept);
    places[2] = create(c, wide, &order, 1);
    kg_schedule_nest(p, &(kg_nest){.name = kg_kernel_title(p, "pair"),
                                   .extents = p->extents,
                                   .kept = kept,
                                   .reduced = (places[0]->indices | places[1]->indices) & ~kept,
                                   .places = {places, 3, 3},
                                   .width = 1,
                                   .element = multiply_pair,
                                   .finish = store_pair,
                                   .data = c->term});
    return places[2];
}

/* ---- The last nest ---- */

static kg_value *build_scaled(const contraction *c, kg_instance *at)
{
    kg_value *value = kg_build_read_as(at, c->product, KG_REAL);
    for (size_t i = 0; i < c->scales.count; i++)
        value = kg_build2(&at->w->b, c->term ? KG_OP_MULZ : KG_OP_FMUL, value,
                          kg_build_as(at->w, kg_build_node(at, c->scales.items[i]), KG_REAL));
    return value;
}

static kg_values read_value(const kg_nest *nest, kg_instance *at)
{
    const contraction *c = nest->data;
    kg_build_checks(at, &c->scales);
    return single(at, build_scaled(c, at));
}

static void finish_value(const kg_nest *nest, kg_instance *at, const kg_values *state)
{
    const kg_nest *value = ((const contraction *)nest->data)->value;
    value->finish(value, at, state);
}

/* BLAS makes a NaN of a zero seed beside an infinity, so a NaN is summed again by our own rule. */
static kg_values read_gradient(const kg_nest *nest, kg_instance *at)
{
    const contraction *c = nest->data;
    kg_writer *w = at->w;
    kg_value *value = build_scaled(c, at);
    kg_builder outside = kg_enter_when(w, kg_build2(&w->b, KG_OP_FNE, value, value));
    kg_value *branch = w->b.region->owner;
    kg_value *loop = kg_build_loop(&w->b, NULL, kg_build_size(w, "length", count(c, c->summed)));
    kg_value *sum = kg_loop_add_variable(w->module, loop, kg_zero(w->module, value->type));
    w->b = kg_builder_inside(&w->b, loop->regions[0]);
    kg_point point = *at->point;
    kg_order order = kg_order_of(c->summed);
    kg_point_set(w, &point, &order, kg_loop_trip(loop));
    kg_instance there = kg_instance_at(w, &point);
    kg_node *access = c->access;
    kg_value *adjoint = kg_build_adjoints(&there, c->term, &(kg_nodes){&access, 1, 1}).items[0];
    kg_loop_set_next(sum, kg_build2(&w->b, KG_OP_FADD, sum, adjoint));
    w->b = outside;
    return single(at, kg_if_add_result(w->module, branch, kg_loop_final(sum), value));
}

static void finish_gradient(const kg_nest *nest, kg_instance *at, const kg_values *state)
{
    const kg_write *write = &((const contraction *)nest->data)->write;
    kg_build_write(at, write->place, write->mode, kg_datum_of(KG_REAL, state->items[0]));
}

bool kg_schedule_contraction(const kg_problem *p, const kg_nest *nest)
{
    contraction *c = find_contraction(p);
    if (!c)
        return false;
    c->value = nest;
    c->kept = p->kept;
    c->summed = p->reduced;
    if (!plan(c))
        return false;
    c->product = contract(c, (1U << c->factors.count) - 1);
    kg_schedule_nest(
        p, &(kg_nest){.name = nest->name,
                      .extents = p->extents,
                      .kept = p->kept,
                      .places = {(const kg_place *[]){c->product, nest->places.items[0]}, 2, 2},
                      .width = 1,
                      .element = read_value,
                      .finish = finish_value,
                      .data = c});
    return true;
}

bool kg_schedule_contraction_gradient(const kg_problem *p, const kg_term *term, kg_node *access)
{
    contraction *c = term->is_pipe ? NULL : find_contraction(p);
    if (!c || !access->indices || !kg_place_is_injective(term->seeds[0], &p->extents, 0))
        return false;
    for (size_t i = 0; i < c->factors.count; i++)
        if (c->factors.items[i]->node == access)
            c->factors.items[i] = term->seeds[0];
    c->term = term;
    c->access = access;
    c->write.place = kg_gradient_place(p, access);
    c->kept = c->write.place->indices;
    c->summed = term->indices & ~c->kept;
    if (count(c, c->summed) >= KG_LARGE_COUNT || !plan(c))
        return false;
    c->product = contract(c, (1U << c->factors.count) - 1);
    kg_plan_writes(p, &c->write, 1, &p->extents, c->kept, false);
    kg_schedule_nest(p,
                     &(kg_nest){.name = c->write.place->view->name,
                                .extents = p->extents,
                                .kept = c->kept,
                                .places = {(const kg_place *[]){c->product, c->write.place}, 2, 2},
                                .width = 1,
                                .element = read_gradient,
                                .finish = finish_gradient,
                                .data = c});
    kg_finish_writes(p, &c->write, 1);
    return true;
}
