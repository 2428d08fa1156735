/* Loops over a block's threads, and how values pass from one to another. */
#include "lower/sweeps.h"

#include "ir/shape.h"
#include "lower/layout.h"

/* The most instructions that are repeated in place of one load. */
enum { DEAREST_RECOMPUTED = 24 };

struct kg_home {
    kg_value *scalar;
    int cost; /* positive where it is recomputed */
    kg_sweep *defined_in, *fetched_in;
    kg_value *computed; /* in `defined_in` */
    kg_buffer *array;
};

kg_sweeper kg_sweeper_start(kg_function *function, kg_region *body)
{
    kg_module *module = function->module;
    return (kg_sweeper){.function = function,
                        .block = kg_builder_at_end(module, body),
                        .homes = KG_NEW_ARRAY(module->scratch, struct kg_home, module->value_count),
                        .in_sweep = {.module = module},
                        .in_block = {.module = module}};
}

kg_value *kg_build_index(kg_builder *b, kg_value *x, int64_t factor, kg_value *y)
{
    if (kg_is_int(x, 0))
        return y;
    if (factor != 1)
        x = kg_build_unwrapped_int(b, KG_OP_MUL, x, factor);
    return kg_is_int(y, 0) ? x : kg_build_unwrapped(b, KG_OP_ADD, x, y);
}

kg_value *kg_vector_lane(const kg_sweeper *s)
{
    uint32_t lanes = s->function->lanes;
    kg_module *module = s->block.module;
    return lanes > 1 ? kg_leaf(module, KG_OP_LANE, KG_I32, lanes, NULL) : kg_zero(module, KG_I32);
}

kg_value *kg_enter_loop(kg_builder *b, uint32_t trips, const char *name)
{
    return kg_enter_loop_of(b, kg_int(b->module, KG_I32, trips), name);
}

kg_value *kg_enter_loop_of(kg_builder *b, kg_value *trips, const char *name)
{
    kg_value *loop = kg_build_loop(b, NULL, trips);
    *b = kg_builder_inside(b, loop->regions[0]);
    kg_loop_trip(loop)->name = name;
    return kg_loop_trip(loop);
}

static uint32_t count_vectors(const kg_sweeper *s, uint32_t items)
{
    return (items + s->function->lanes - 1) / s->function->lanes;
}

kg_value *kg_enter_vectors(const kg_sweeper *s, kg_builder *b, uint32_t count, const char *name)
{
    kg_value *vector = kg_enter_loop(b, count_vectors(s, count), "vector");
    kg_value *item = kg_build_index(b, vector, s->function->lanes, kg_vector_lane(s));
    item->name = name;
    if (count % s->function->lanes)
        *b = kg_build_when(b, kg_build2_int(b, KG_OP_SLT, item, count));
    return item;
}

/* There are no vectors without a block shape. */
static void enter_any_block(kg_sweep *sweep)
{
    static const char *const names[] = {"thread_x", "thread_y", "thread_z"};
    kg_builder *b = &sweep->body;
    kg_value *sizes[3], **indices = sweep->indices;
    for (unsigned axis = 3; axis-- > 0;) {
        sizes[axis] = kg_leaf(b->module, KG_OP_BLOCK_SIZE, KG_I32, axis, NULL);
        indices[axis] = kg_enter_loop_of(b, sizes[axis], names[axis]);
    }
    kg_value *rank = indices[2];
    for (unsigned axis = 2; axis-- > 0;)
        rank = kg_build_index(b, kg_build_unwrapped(b, KG_OP_MUL, rank, sizes[axis]), 1,
                              indices[axis]);
    rank->name = "rank";
    sweep->rank = sweep->vector = rank;
}

static void enter_block(const kg_sweeper *s, kg_sweep *sweep)
{
    kg_builder *b = &sweep->body;
    const uint32_t *shape = b->module->block;
    kg_value **indices = sweep->indices;
    indices[2] = shape[2] > 1 ? kg_enter_loop(b, shape[2], "thread_z") : kg_zero(b->module, KG_I32);
    indices[1] = shape[1] > 1 ? kg_enter_loop(b, shape[1], "thread_y") : kg_zero(b->module, KG_I32);
    kg_value *row = kg_build_index(b, indices[2], shape[1], indices[1]);
    indices[0] = kg_enter_vectors(s, b, shape[0], "thread_x");
    sweep->rank = kg_build_index(b, row, shape[0], indices[0]);
    sweep->vector = kg_build_index(b, row, count_vectors(s, shape[0]),
                                   kg_loop_trip(kg_enclosing_loop(b->region)));
}

/* The open sweep, which is begun if there is none. Setting `open` to NULL ends it. */
static kg_sweep *open_sweep(kg_sweeper *s)
{
    if (s->open)
        return s->open;
    s->open = KG_NEW(s->block.module->scratch, kg_sweep);
    s->open->body = s->block;
    s->open->repeats = kg_enclosing_loop(s->block.region) != NULL;
    if (kg_serves_any_launch(s->block.module))
        enter_any_block(s->open);
    else
        enter_block(s, s->open);
    s->open->loop = s->block.region->last;
    return s->open;
}

kg_builder kg_before_sweep(const kg_sweeper *s)
{
    kg_builder b = s->block;
    b.before = s->open ? s->open->loop : NULL;
    return b;
}

/* ---- Arrays ---- */

static kg_type cell_type(kg_type type)
{
    return type == KG_BOOL ? KG_I32 : type;
}

uint32_t kg_padded_threads(const kg_module *module)
{
    return (kg_most_block_threads(module) + KG_WARP_THREADS - 1) & -(uint32_t)KG_WARP_THREADS;
}

kg_buffer *kg_new_array(kg_sweeper *s, const char *name, kg_type type, uint32_t cells)
{
    kg_buffer model = {.name = kg_format(s->block.module->arena, "%s_of", name ? name : "value"),
                       .role = KG_ROLE_INTERNAL,
                       .dtype = kg_type_dtype(cell_type(type))};
    return kg_place_copy(s->function, &model, (uint64_t)cells * kg_type_size(cell_type(type)),
                         KG_CACHE_LINE);
}

static kg_value *build_cell_offset(kg_builder *b, kg_value *index, kg_type type)
{
    return kg_build_offset(b, kg_build_resize(b, KG_I64, index, true), kg_type_size(type));
}

kg_value *kg_build_cell_load(kg_builder *b, kg_type type, kg_buffer *array, kg_value *index)
{
    kg_value *cell =
        kg_build_load(b, cell_type(type), array, build_cell_offset(b, index, cell_type(type)));
    return type == KG_BOOL ? kg_build2_int(b, KG_OP_NE, cell, 0) : cell;
}

void kg_build_cell_store(kg_builder *b, kg_buffer *array, kg_value *index, kg_value *value)
{
    value = kg_build_convert(b, KG_OP_ZEXT, cell_type(value->type), value);
    kg_build_store(b, array, build_cell_offset(b, index, value->type), value);
}

/* ---- Where values are ---- */

void kg_set_scalar(kg_sweeper *s, const kg_value *value, kg_value *scalar)
{
    s->homes[value->id].scalar = scalar;
}

void kg_set_in_sweep(kg_sweeper *s, const kg_value *value, kg_value *computed)
{
    struct kg_home *home = &s->homes[value->id];
    home->defined_in = home->fetched_in = s->open;
    home->computed = computed;
    kg_map_set(&s->in_sweep, value, computed);
}

void kg_set_array(kg_sweeper *s, const kg_value *value, kg_buffer *array)
{
    s->homes[value->id].array = array;
}

bool kg_is_scalar(const kg_sweeper *s, const kg_value *value)
{
    if (kg_class(value) == KG_CLASS_LEAF)
        return value->op != KG_OP_THREAD_INDEX;
    return s->homes[value->id].scalar != NULL;
}

bool kg_is_recomputed(const kg_sweeper *s, const kg_value *value)
{
    return kg_class(value) == KG_CLASS_LEAF || kg_is_scalar(s, value) || s->homes[value->id].cost;
}

static bool is_cheap(const kg_value *inst)
{
    switch (inst->op) {
    case KG_OP_SDIV:
    case KG_OP_UDIV:
    case KG_OP_SREM:
    case KG_OP_UREM: return kg_is_const(kg_arg(inst, 1));
    case KG_OP_SEXT:
    case KG_OP_ZEXT:
    case KG_OP_TRUNC: return true;
    default: return kg_class(inst) == KG_CLASS_INTEGER || kg_class(inst) == KG_CLASS_COMPARE;
    }
}

bool kg_defer(kg_sweeper *s, const kg_value *inst)
{
    if (!is_cheap(inst))
        return false;
    int cost = 1;
    for (size_t i = 0; i < inst->args.count; i++) {
        const kg_value *operand = kg_arg(inst, i);
        if (!kg_is_recomputed(s, operand))
            return false;
        cost += kg_class(operand) == KG_CLASS_LEAF ? 0 : s->homes[operand->id].cost;
    }
    if (cost <= DEAREST_RECOMPUTED)
        s->homes[inst->id].cost = cost;
    return cost <= DEAREST_RECOMPUTED;
}

static kg_buffer *store_in_array(kg_sweeper *s, kg_sweep *sweep, const kg_value *value,
                                 kg_value *computed)
{
    kg_buffer *array =
        kg_new_array(s, value->name, value->type, kg_padded_threads(s->block.module));
    kg_build_cell_store(&sweep->body, array, sweep->rank, computed);
    return array;
}

static kg_buffer *home_array(kg_sweeper *s, const kg_value *value)
{
    struct kg_home *home = &s->homes[value->id];
    if (!home->array)
        home->array = store_in_array(s, home->defined_in, value, home->computed);
    return home->array;
}

kg_value *kg_thread_value(kg_sweeper *s, kg_value *value)
{
    kg_sweep *sweep = open_sweep(s);
    if (kg_class(value) == KG_CLASS_LEAF)
        return value->op == KG_OP_THREAD_INDEX ? sweep->indices[value->imm] : value;
    struct kg_home *home = &s->homes[value->id];
    if (home->scalar)
        return home->scalar;
    if (home->fetched_in != sweep && home->cost) {
        for (size_t i = 0; i < value->args.count; i++)
            kg_map_set(&s->in_sweep, kg_arg(value, i), kg_thread_value(s, kg_arg(value, i)));
        kg_clone(&sweep->body, value, &s->in_sweep);
    } else if (home->fetched_in != sweep) {
        kg_value *cell =
            kg_build_cell_load(&sweep->body, value->type, home_array(s, value), sweep->rank);
        cell->name = value->name;
        kg_map_set(&s->in_sweep, value, cell);
    }
    home->fetched_in = sweep;
    return kg_map_get(&s->in_sweep, value);
}

kg_buffer *kg_value_array(kg_sweeper *s, kg_value *value)
{
    /* The array of a loop's variable changes at the end of each trip. */
    if (kg_is_recomputed(s, value) || value->op == KG_OP_PARAM) {
        kg_value *computed = kg_thread_value(s, value);
        kg_buffer *copy = store_in_array(s, s->open, value, computed);
        s->open = NULL;
        return copy;
    }
    if (s->homes[value->id].defined_in == s->open)
        s->open = NULL;
    return home_array(s, value);
}

kg_value *kg_first_value(kg_sweeper *s, kg_value *value)
{
    kg_value *zero = kg_zero(s->block.module, KG_I32);
    if (kg_class(value) == KG_CLASS_LEAF)
        return value->op == KG_OP_THREAD_INDEX ? zero : value;
    if (kg_is_scalar(s, value))
        return s->homes[value->id].scalar;
    if (kg_is_recomputed(s, value))
        return kg_copy_to_block(s, value);
    kg_buffer *array = kg_value_array(s, value);
    kg_builder b = kg_before_sweep(s);
    return kg_build_cell_load(&b, value->type, array, zero);
}

static void map_operands(kg_sweeper *s, const kg_value *inst, kg_map *map,
                         kg_value *(*find)(kg_sweeper *, kg_value *))
{
    for (size_t i = 0; i < inst->args.count; i++)
        kg_map_set(map, kg_arg(inst, i), find(s, kg_arg(inst, i)));
    kg_values free = kg_free_values(s->block.module, inst);
    for (size_t i = 0; i < free.count; i++)
        kg_map_set(map, free.items[i], find(s, free.items[i]));
}

kg_value *kg_copy_to_sweep(kg_sweeper *s, const kg_value *inst)
{
    kg_sweep *sweep = open_sweep(s);
    map_operands(s, inst, &s->in_sweep, kg_thread_value);
    kg_value *copy = kg_clone(&sweep->body, inst, &s->in_sweep);
    kg_set_in_sweep(s, inst, copy);
    for (size_t i = 0; i < inst->results.count; i++)
        kg_set_in_sweep(s, inst->results.items[i], copy->results.items[i]);
    return copy;
}

kg_value *kg_copy_to_block(kg_sweeper *s, const kg_value *inst)
{
    map_operands(s, inst, &s->in_block, kg_first_value);
    kg_builder b = kg_before_sweep(s);
    return kg_clone(&b, inst, &s->in_block);
}
