/* PoCL 3.1 miscompiles some kernels with barriers, without a word: where those lie under nested
 * branches and loops, and where it packs comparisons from both sides of one into a vector. So for
 * PoCL a kernel with barriers becomes one loop with one barrier:
 *
 *     do { if (state == 0) PIECE; if (state == 1) PIECE; ...; barrier; state = |state|; }
 *     while (...)
 *
 * A piece is code without barriers, and ends by naming the next piece. A later piece follows in the
 * same trip, unless it is named by its negative, which waits for the barrier. Values pass between
 * pieces through private cells, which are volatile so that they do not all ride round the loop.
 *
 * Needs: every `if` and `loop` that holds a barrier is uniform over the block.
 */
#include "analysis/effects.h"
#include "ir/builder.h"
#include "lower/portable.h"

typedef struct machine {
    kg_module *module;
    kg_builder trip, b; /* at the end of the one loop's body, and of the newest piece */
    kg_value *state;
    kg_values pieces;                /* the `if` of each */
    kg_buffer *cells[KG_TYPE_COUNT]; /* by type */
} machine;

/* ---- Cells ---- */

typedef struct cell {
    kg_type type;
    kg_buffer *buffer;
    kg_value *offset;
} cell;

static cell *add_cell(machine *m, kg_type type)
{
    kg_type stored = type == KG_BOOL ? KG_I8 : type;
    if (!m->cells[stored])
        m->cells[stored] = kg_module_add_buffer(m->module, "carried", KG_PRIVATE, KG_ROLE_INTERNAL,
                                                kg_type_dtype(stored), 0);
    kg_buffer *buffer = m->cells[stored];
    cell *added = KG_NEW(m->module->scratch, cell);
    *added = (cell){type, buffer, kg_int(m->module, KG_I64, (int64_t)buffer->size)};
    buffer->size += kg_type_size(stored);
    return added;
}

static void put(kg_builder *b, const cell *c, kg_value *value)
{
    if (c->type == KG_BOOL)
        value = kg_build_convert(b, KG_OP_ZEXT, KG_I8, value);
    kg_build_store(b, c->buffer, c->offset, value)->flags = KG_VOLATILE;
}

static kg_value *get(kg_builder *b, const cell *c)
{
    kg_value *load = kg_build_load(b, c->type == KG_BOOL ? KG_I8 : c->type, c->buffer, c->offset);
    load->flags = KG_VOLATILE;
    return c->type == KG_BOOL ? kg_build2_int(b, KG_OP_NE, load, 0) : load;
}

static cell **add_cells(machine *m, const kg_values *values)
{
    cell **cells = KG_NEW_ARRAY(m->module->scratch, cell *, values->count);
    for (size_t i = 0; i < values->count; i++)
        cells[i] = add_cell(m, values->items[i]->type);
    return cells;
}

/* ---- Pieces ---- */

static int64_t newest(const machine *m)
{
    return (int64_t)m->pieces.count - 1;
}

static int64_t open_piece(machine *m)
{
    kg_value *is_due = kg_build2_int(&m->trip, KG_OP_EQ, m->state, newest(m) + 1);
    kg_value *piece = kg_build_if(&m->trip, is_due);
    m->state = kg_if_add_result(m->module, piece, m->state, m->state);
    m->state->name = "state";
    KG_PUSH(m->module->scratch, m->pieces, piece);
    m->b = kg_builder_inside(&m->trip, piece->regions[0]);
    return newest(m);
}

static void jump(const machine *m, int64_t from, int64_t to)
{
    m->pieces.items[from]->regions[0]->yields.items[0] = kg_int(m->module, KG_I32, to);
}

static void choose(const machine *m, int64_t from, kg_value *condition, int64_t if_true,
                   int64_t if_false)
{
    kg_region *piece = m->pieces.items[from]->regions[0];
    kg_builder b = kg_builder_inside(&m->trip, piece);
    piece->yields.items[0] = kg_build_select(&b, condition, kg_int(m->module, KG_I32, if_true),
                                             kg_int(m->module, KG_I32, if_false));
}

static void cut_region(machine *m, kg_region *region);

static void cut_branch(machine *m, const kg_value *branch)
{
    cell **cells = add_cells(m, &branch->results);
    int64_t head = newest(m), starts[2], ends[2];
    for (int arm = 0; arm < 2; arm++) {
        starts[arm] = open_piece(m);
        cut_region(m, branch->regions[arm]);
        for (size_t i = 0; i < branch->results.count; i++)
            put(&m->b, cells[i], branch->regions[arm]->yields.items[i]);
        ends[arm] = newest(m);
    }
    choose(m, head, kg_arg(branch, 0), starts[0], starts[1]);
    jump(m, ends[0], open_piece(m));
    jump(m, ends[1], newest(m));
    for (size_t i = 0; i < branch->results.count; i++)
        kg_replace(branch->results.items[i], get(&m->b, cells[i]));
}

/* Passes a trip's number, whether it is to be made, and its variables to the loop's head. */
static void put_variables(machine *m, cell **cells, const cell *go, kg_value *trip,
                          kg_value *const *values, size_t count)
{
    put(&m->b, go, values[0]);
    for (size_t i = 0; i < count; i++)
        put(&m->b, cells[i], i ? values[i] : trip);
}

static void cut_loop(machine *m, const kg_value *loop)
{
    kg_region *body = loop->regions[0];
    size_t count = body->params.count;
    kg_value *trip = kg_loop_trip(loop), *limit = kg_loop_limit(loop);
    cell **cells = add_cells(m, &body->params), *go = add_cell(m, KG_BOOL);
    put_variables(m, cells, go, kg_zero(m->module, trip->type), loop->args.items, count);
    int64_t head = open_piece(m);
    jump(m, head - 1, head);
    for (size_t i = 0; i < count; i++) {
        kg_value *value = get(&m->b, cells[i]);
        kg_replace(body->params.items[i], value);
        kg_replace(loop->results.items[i], value);
    }
    kg_value *enters = get(&m->b, go);
    if (!kg_is_int(limit, -1))
        enters = kg_build2(&m->b, KG_OP_AND, enters, kg_build2(&m->b, KG_OP_ULT, trip, limit));
    open_piece(m);
    cut_region(m, body);
    put_variables(m, cells, go, kg_build2_int(&m->b, KG_OP_ADD, trip, 1), body->yields.items,
                  count);
    jump(m, newest(m), head);
    choose(m, head, enters, head + 1, open_piece(m));
}

static void cut_region(machine *m, kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        kg_remove(inst);
        if (inst->op == KG_OP_BARRIER) {
            int64_t next = open_piece(m);
            jump(m, next - 1, -next);
        } else if (!kg_holds(inst, kg_is_block_barrier)) {
            kg_insert(m->b.region, NULL, inst);
        } else if (inst->op == KG_OP_IF) {
            cut_branch(m, inst);
        } else {
            cut_loop(m, inst);
        }
    }
}

/* Makes a piece read from cells what other pieces define. `cells` has those that exist, by value.
 */
static void connect(machine *m, kg_value *piece, kg_map *cells)
{
    kg_values used = kg_free_values(m->module, piece);
    kg_builder start = kg_builder_at_start(m->module, piece->regions[0]);
    kg_map loads = {.module = m->module};
    for (size_t i = 0; i < used.count; i++) {
        kg_value *value = used.items[i];
        kg_region *home = kg_defining_region(value);
        if (!home || home == m->trip.region)
            continue;
        if (!kg_map_get(cells, value)) {
            kg_builder end = kg_builder_inside(&m->trip, home);
            kg_map_set(cells, value, add_cell(m, value->type));
            put(&end, kg_map_get(cells, value), value);
        }
        kg_map_set(&loads, value, get(&start, kg_map_get(cells, value)));
    }
    kg_substitute(piece->regions[0], &loads);
}

bool kg_lower_to_one_barrier(kg_function *function, const kg_target *target)
{
    if (!target->wants_one_barrier || !kg_region_holds(function->body, kg_is_block_barrier))
        return false;
    kg_module *module = function->module;
    kg_region contents = {0};
    kg_splice(&contents, NULL, function->body);
    kg_builder b = {module, function->body, NULL, function->position};
    kg_value *loop = kg_build_loop(&b, NULL, NULL);
    kg_value *first = kg_loop_add_variable(module, loop, kg_zero(module, KG_I32));
    machine m = {module, kg_builder_inside(&b, loop->regions[0]), .state = first};
    open_piece(&m);
    cut_region(&m, &contents);
    jump(&m, newest(&m), newest(&m) + 1);

    kg_build_barrier(&m.trip);
    kg_value *negated = kg_build2(&m.trip, KG_OP_SUB, kg_zero(module, KG_I32), m.state);
    kg_value *next = kg_build2(&m.trip, KG_OP_SMAX, m.state, negated);
    kg_loop_set_next(first, next);
    kg_loop_set_go(loop, kg_build2_int(&m.trip, KG_OP_SLE, next, newest(&m)));
    kg_resolve_region(function->body);
    kg_map cells = {.module = module};
    for (size_t i = 0; i < m.pieces.count; i++)
        connect(&m, m.pieces.items[i], &cells);
    return true;
}
