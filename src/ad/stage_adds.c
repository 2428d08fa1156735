/* Sums adds at data-dependent addresses in a window of shared memory, over a run of the user's
 * blocks, and adds each cell to global memory once.
 *
 * A small table lies wholly in the window. Otherwise the window lies around the first address that
 * the run adds to, which suits indices that stay near each other, as in a banded matrix. An add
 * outside it goes to global memory as before.
 */
#include "ad/accumulate.h"
#include "ad/side_buffers.h"
#include "analysis/effects.h"
#include "ir/shape.h"

enum {
    WORD = 4,
    SMALLEST_WINDOW = 4096,
    MOVING_WINDOW = 16384,
    LARGEST_WINDOW = 32768,
    UNPLACED = 1, /* no window starts there */
    WINDOW_ALIGNMENT = 128,
    WAVES = 4,         /* how often the smaller grid must still fill the chip */
    ADDS_PER_CELL = 4, /* at least, for the final adds to be the lesser part */
    SUPPOSED_TRIPS = 4,
    DEEPEST_INDEX = 6
};

typedef struct stage {
    kg_buffer *shadow;
    kg_values adds;
    bool in_loop;
    int64_t bytes;
    kg_buffer *window;
    kg_buffer *start; /* an i32 in shared memory: the window's offset; NULL if that is 0 */
} stage;

static bool is_loaded_in(const kg_value *value, const kg_value *loop, int depth)
{
    if (loop && !kg_is_inside(value, loop))
        return false;
    for (size_t i = 0; i < value->args.count && kg_op_is_pure(value->op) && depth > 0; i++)
        if (is_loaded_in(kg_arg(value, i), loop, depth - 1))
            return true;
    return value->op == KG_OP_LOAD;
}

/* As in `x[index[j]]`. A walk from a loaded start, as in `x[start[i] + j]`, meets no cell twice. */
static bool is_scattered(const kg_indices *indices, const kg_linear *form, const kg_value *add)
{
    return form->count == 1 && kg_depends_on_data(form) &&
           kg_is_number(form->terms[0].factor, WORD) &&
           kg_variable_group(indices, form->terms[0].variable) == KG_THREAD &&
           is_loaded_in(form->terms[0].variable->value, kg_enclosing_loop(add->parent),
                        DEEPEST_INDEX);
}

/* Has no adds unless all that the function does to `shadow` is add floats. */
static stage find_adds(const kg_function *function, kg_buffer *shadow)
{
    stage s = {.shadow = shadow};
    KG_WALK (inst, function->body) {
        if (inst->buffer != shadow)
            continue;
        if (!kg_is_shadow_add(inst) || inst->type != KG_F32)
            return (stage){0};
        KG_PUSH(function->module->scratch, s.adds, inst);
        s.in_loop |= kg_enclosing_loop(inst->parent) != NULL;
    }
    return s;
}

/* Sets `bytes`, and returns whether the window is to move; `bytes` stays 0 where none would pay. */
static bool size_window(const kg_plan *plan, kg_indices *indices, stage *s)
{
    kg_quantities *q = indices->q;
    bool is_irregular = false, is_all_scattered = true, has_neighbours = false;
    for (size_t i = 0; i < s->adds.count; i++) {
        const kg_linear *form = kg_linear_of(indices, kg_arg(s->adds.items[i], 0));
        is_irregular |= kg_depends_on_data(form);
        is_all_scattered &= is_scattered(indices, form, s->adds.items[i]);
        has_neighbours |= !kg_is_number(form->constant, 0); /* which are merged in other ways */
    }
    const kg_quantity *size = is_irregular ? kg_plan_bytes(plan, s->shadow) : NULL;
    if (!size || !kg_shown_at_most(q, size, kg_number(q, INT32_MAX)))
        return false;
    for (int64_t bytes = SMALLEST_WINDOW; bytes <= LARGEST_WINDOW && !s->bytes; bytes *= 2)
        s->bytes = kg_likely_at_most(q, size, kg_number(q, bytes)) ? bytes : 0;
    bool moves = !s->bytes && is_all_scattered && s->in_loop && !has_neighbours;
    s->bytes = moves ? MOVING_WINDOW : s->bytes;
    return moves;
}

/* How many of the user's blocks along x share a window, or NULL if too few can. */
static const kg_quantity *choose_run(const kg_module *module, const kg_target *target,
                                     const stage *s, bool moves)
{
    kg_quantities *q = module->quantities;
    int64_t threads = kg_module_block_threads(module);
    int64_t adds = threads * (s->in_loop ? SUPPOSED_TRIPS : (int64_t)s->adds.count);
    int64_t least = (s->bytes / WORD * ADDS_PER_CELL + adds - 1) / adds;
    int64_t resident =
        target->processors * (target->processor_threads ? target->processor_threads / threads : 1);
    const kg_quantity *run = kg_calculate(q, KG_QUOTIENT, kg_grid_block_count(q),
                                          kg_number(q, moves ? WAVES * resident : resident));
    run = kg_calculate(q, KG_SMALLER, run, kg_launch_fact(q, KG_GRID_BLOCKS, 0));
    if (!kg_likely_at_most(q, kg_number(q, moves ? least / 2 : least / ADDS_PER_CELL), run))
        return NULL;
    run = moves ? kg_calculate(q, KG_SMALLER, run, kg_number(q, 2 * least)) : run;
    return kg_calculate(q, KG_LARGER, run, kg_number(q, 1));
}

static kg_value *build_start(kg_builder *b, const stage *s, kg_value *offset)
{
    kg_module *module = b->module;
    kg_value *here = kg_zero(module, KG_I64), *unplaced = kg_int(module, KG_I32, UNPLACED);
    kg_value *start = kg_build_load(b, KG_I32, s->start, here);
    start->flags = KG_VOLATILE;
    kg_builder first = kg_build_when(b, kg_build2(b, KG_OP_EQ, start, unplaced));
    kg_value *wish =
        kg_build2_int(&first, KG_OP_AND, kg_build2_int(&first, KG_OP_SUB, offset, s->bytes / 2),
                      -WINDOW_ALIGNMENT);
    kg_value *found =
        kg_build(&first, KG_OP_COMPARE_SWAP, KG_I32, 3, (kg_value *[]){here, unplaced, wish});
    found->buffer = s->start;
    return kg_export(
        module, kg_build_select(&first, kg_build2(&first, KG_OP_EQ, found, unplaced), wish, found),
        start);
}

static void redirect(kg_module *module, const stage *s, kg_value *add)
{
    kg_builder b = kg_builder_before(module, add);
    kg_value *place = kg_build_resize(&b, KG_I32, kg_arg(add, 0), false);
    if (s->start)
        place = kg_build2(&b, KG_OP_SUB, place, build_start(&b, s, place));
    kg_builder inside = kg_build_when(&b, kg_build2_int(&b, KG_OP_ULT, place, s->bytes));
    kg_build_atomic(&inside, KG_COMBINE_ADD, s->window,
                    kg_build_resize(&inside, KG_I64, place, false), kg_arg(add, 1));
    kg_remove(add);
    kg_insert(inside.region->owner->regions[1], NULL, add);
}

static void open_window(kg_builder *b, stage *s, bool moves)
{
    kg_module *module = b->module;
    s->window =
        kg_module_add_buffer(module, kg_format(module->arena, "%s_window", s->shadow->name),
                             KG_SHARED, KG_ROLE_SHADOW, KG_DTYPE_FLOAT32, (uint64_t)s->bytes);
    s->window->origin = s->shadow;
    kg_build_zero_fill(b, s->window, KG_F32);
    if (moves) {
        s->start = kg_module_add_buffer(module, "window_start", KG_SHARED, KG_ROLE_INTERNAL,
                                        KG_DTYPE_INT32, WORD);
        kg_build_store(b, s->start, kg_zero(module, KG_I64), kg_int(module, KG_I32, UNPLACED));
    }
    kg_build_barrier(b);
}

/* A cell that is not zero has been added to, and so lies within the shadow. */
static void flush_window(kg_builder *b, const stage *s)
{
    kg_module *module = b->module;
    kg_build_barrier(b);
    kg_value *start = s->start ? kg_build_load(b, KG_I32, s->start, kg_zero(module, KG_I64))
                               : kg_zero(module, KG_I32);
    kg_value *cell;
    kg_builder each =
        kg_build_strided_loop(b, kg_build_thread_rank(b), kg_build_block_threads(b, KG_I32),
                              kg_int(module, KG_I32, s->bytes / WORD), &cell);
    kg_value *offset = kg_build_offset(&each, cell, WORD);
    kg_value *sum = kg_build_load(&each, KG_F32, s->window, offset);
    kg_builder due = kg_build_when(&each, kg_build2_float(&each, KG_OP_FNE, sum, 0));
    kg_build_atomic(&due, KG_COMBINE_ADD, s->shadow,
                    kg_build2(&due, KG_OP_ADD, kg_build_resize(&due, KG_I64, start, true), offset),
                    sum);
}

/* Runs `contents` for each of this block's share of the user's blocks. */
static void repeat_for_run(kg_plan *plan, kg_builder *b, kg_region *contents,
                           const kg_quantity *run, bool needs_barrier)
{
    kg_module *module = plan->module;
    kg_value *index = kg_leaf(module, KG_OP_BLOCK_INDEX, KG_I32, 0, NULL);
    kg_value *blocks = kg_plan_add_scalar(plan, "blocks", KG_DTYPE_INT32,
                                          kg_launch_fact(module->quantities, KG_GRID_BLOCKS, 0));
    kg_value *length = kg_plan_add_scalar(plan, "run", KG_DTYPE_INT32, run);
    kg_value *first = kg_build2(b, KG_OP_MUL, index, length);
    kg_value *loop = kg_build_loop(
        b, NULL, kg_build2(b, KG_OP_UMIN, length, kg_build2(b, KG_OP_SUB, blocks, first)));
    kg_builder inside = kg_builder_inside(b, loop->regions[0]);
    kg_map map = {.module = module};
    kg_value *block = kg_build2(&inside, KG_OP_ADD, first, kg_loop_trip(loop));
    block->name = "block";
    kg_map_set(&map, index, block);
    kg_map_set(&map, kg_leaf(module, KG_OP_GRID_SIZE, KG_I32, 0, NULL), blocks);
    kg_substitute(contents, &map);
    kg_splice(inside.region, NULL, contents);
    if (needs_barrier)
        kg_build_barrier(&inside);
}

static void apply(kg_plan *plan, kg_step *step, stage *s, bool moves, const kg_quantity *run)
{
    kg_module *module = plan->module;
    kg_quantities *q = module->quantities;
    kg_region contents = {0};
    bool needs_barrier = kg_shared_bytes(step->function) > 0 ||
                         kg_region_holds(step->function->body, kg_orders_memory);
    kg_splice(&contents, NULL, step->function->body);
    kg_builder b = {module, step->function->body, NULL, s->adds.items[0]->position};
    open_window(&b, s, moves);
    repeat_for_run(plan, &b, &contents, run, needs_barrier);
    flush_window(&b, s);
    for (size_t i = 0; i < s->adds.count; i++)
        redirect(module, s, s->adds.items[i]);
    for (unsigned axis = 0; axis < 3; axis++)
        step->grid[axis] = kg_launch_fact(q, KG_GRID_BLOCKS, axis);
    step->grid[0] = kg_calculate(
        q, KG_QUOTIENT, kg_calculate(q, KG_SUM, step->grid[0], kg_shifted(q, run, -1)), run);
}

bool kg_stage_adds(kg_plan *plan, kg_step *step, const kg_target *target)
{
    kg_module *module = plan->module;
    const uint8_t *uses = kg_buffer_uses(module, step->function->body);
    kg_indices *indices = NULL;
    for (size_t i = 0; i < module->buffers.count && !step->grid[0] && !step->loops_over_blocks;
         i++) {
        kg_buffer *shadow = module->buffers.items[i];
        if (uses[i] != KG_UPDATED || shadow->space != KG_GLOBAL || shadow->role != KG_ROLE_SHADOW)
            continue;
        indices = indices ? indices : kg_analyse_indices(step->function);
        stage s = find_adds(step->function, shadow);
        if (s.adds.count == 0)
            continue;
        bool moves = size_window(plan, indices, &s);
        bool fits = s.bytes && kg_shared_bytes(step->function) + (uint64_t)s.bytes + WORD <=
                                   target->max_static_shared_bytes;
        const kg_quantity *run = fits ? choose_run(module, target, &s, moves) : NULL;
        if (run) {
            apply(plan, step, &s, moves, run);
            return true;
        }
    }
    return false;
}
