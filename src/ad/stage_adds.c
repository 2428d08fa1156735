/* Sums adds in a window of shared memory, over a run of the user's blocks, and adds each cell to
 * global memory once. There, adds to one line wait for each other, wherever they come from.
 *
 * A small table lies wholly in the window. For data-dependent addresses in a large one, the window
 * lies around the first that the run adds to, which suits indices that stay near each other, as in
 * a banded matrix. An add outside it goes to global memory as before.
 *
 * An atomic add in shared memory starts again when lanes meet, and lanes in one bank take turns. So
 * each lane has its own copy of a tiny table, and the rows of any other start in different banks.
 */
#include "ad/accumulate.h"
#include "ad/side_buffers.h"
#include "ad/sum_warps.h"
#include "analysis/effects.h"
#include "ir/shape.h"

enum {
    WORD = 4,
    TINY_TABLE = 256,
    BANKS = 32,
    SMALLEST_WINDOW = 1024,
    MOVING_WINDOW = 16384,
    LARGEST_WINDOW = 32768,
    UNPLACED = 1, /* no window starts there */
    WINDOW_ALIGNMENT = 128,
    WAVES = 4,         /* how often the smaller grid must still fill the chip */
    ADDS_PER_CELL = 4, /* at least, for the final adds to be the lesser part */
    SUPPOSED_TRIPS = 4,
    MOST_LIKELY_TRIPS = 1 << 20, /* a higher bound is that of a type */
    DEEPEST_INDEX = 6
};

typedef struct stage {
    kg_buffer *shadow;
    kg_values adds;
    kg_type type;
    bool in_loop, moves;
    int64_t bytes; /* of the shadow that the window stands for */
    kg_buffer *window;
    kg_buffer *start; /* an i32 in shared memory: the window's offset; NULL if that is 0 */
} stage;

typedef KG_VECTOR(stage) stages;

static int64_t copies_of(const stage *s)
{
    return s->bytes == TINY_TABLE ? KG_WARP_THREADS : 1;
}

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

/* Has no adds unless all that the function does to `shadow` is add floats of one type. */
static stage find_adds(const kg_function *function, kg_buffer *shadow)
{
    stage s = {.shadow = shadow};
    KG_WALK (inst, function->body) {
        if (inst->buffer != shadow)
            continue;
        if (!kg_is_shadow_add(inst) || (s.type && inst->type != s.type))
            return (stage){0};
        s.type = inst->type;
        KG_PUSH(function->module->scratch, s.adds, inst);
        s.in_loop |= kg_enclosing_loop(inst->parent) != NULL;
    }
    return s;
}

/* Sets `bytes` and `moves`; `bytes` stays 0 where no window would pay. */
static void size_window(const kg_plan *plan, kg_indices *indices, stage *s)
{
    kg_quantities *q = indices->q;
    bool is_all_scattered = true, has_neighbours = false;
    for (size_t i = 0; i < s->adds.count; i++) {
        const kg_linear *form = kg_linear_of(indices, kg_arg(s->adds.items[i], 0));
        is_all_scattered &= is_scattered(indices, form, s->adds.items[i]);
        has_neighbours |= !kg_is_number(form->constant, 0); /* which are merged in other ways */
    }
    const kg_quantity *size = kg_plan_bytes(plan, s->shadow);
    if (!kg_shown_at_most(q, size, kg_number(q, INT32_MAX)))
        return;
    s->bytes = kg_likely_at_most(q, size, kg_number(q, TINY_TABLE)) ? TINY_TABLE : 0;
    for (int64_t bytes = SMALLEST_WINDOW; bytes <= LARGEST_WINDOW && !s->bytes; bytes *= 2)
        s->bytes = kg_likely_at_most(q, size, kg_number(q, bytes)) ? bytes : 0;
    s->moves = !s->bytes && s->type == KG_F32 && is_all_scattered && s->in_loop && !has_neighbours;
    s->bytes = s->moves ? MOVING_WINDOW : s->bytes;
}

/* How many of the user's blocks along x can run as one, with `waves` of the rest left for the chip.
 */
static const kg_quantity *longest_run(const kg_module *module, const kg_target *target,
                                      int64_t waves)
{
    kg_quantities *q = module->quantities;
    int64_t threads = kg_module_block_threads(module);
    int64_t resident =
        target->processors * (target->processor_threads ? target->processor_threads / threads : 1);
    const kg_quantity *run =
        kg_calculate(q, KG_QUOTIENT, kg_grid_block_count(q), kg_number(q, waves * resident));
    return kg_calculate(q, KG_SMALLER, run, kg_launch_fact(q, KG_GRID_BLOCKS, 0));
}

/* NULL if too few blocks can share the window. */
static const kg_quantity *choose_moving_run(const kg_module *module, const kg_target *target)
{
    kg_quantities *q = module->quantities;
    int64_t adds = (int64_t)kg_module_block_threads(module) * SUPPOSED_TRIPS;
    int64_t least = (MOVING_WINDOW / WORD * ADDS_PER_CELL + adds - 1) / adds;
    const kg_quantity *run = longest_run(module, target, WAVES);
    if (!kg_likely_at_most(q, kg_number(q, least / 2), run))
        return NULL;
    return kg_calculate(q, KG_LARGER, kg_calculate(q, KG_SMALLER, run, kg_number(q, 2 * least)),
                        kg_number(q, 1));
}

static const kg_quantity *guess_trips(kg_indices *indices, const kg_value *loop)
{
    const kg_quantity *most = kg_most_trips(&indices->spans, loop);
    return most && most->sample <= MOST_LIKELY_TRIPS ? most : kg_number(indices->q, SUPPOSED_TRIPS);
}

static bool is_sum_of_block(const kg_value *amount)
{
    return amount->op == KG_OP_BLOCK_REDUCE || kg_is_sum_of_warps(amount);
}

/* Whether there are more adds than cells in each window, apart from sums of the whole block. */
static bool is_busy(kg_indices *indices, const stage *s, const kg_quantity *run)
{
    kg_quantities *q = indices->q;
    const kg_quantity *adds = kg_number(q, 0);
    for (size_t i = 0; i < s->adds.count; i++) {
        if (is_sum_of_block(kg_arg(s->adds.items[i], 1)))
            continue;
        const kg_quantity *count = kg_number(q, kg_module_block_threads(indices->module));
        for (const kg_value *loop = kg_enclosing_loop(s->adds.items[i]->parent); loop;
             loop = kg_enclosing_loop(loop->parent))
            count = kg_calculate(q, KG_PRODUCT, count, guess_trips(indices, loop));
        adds = kg_calculate(q, KG_SUM, adds, count);
    }
    return kg_likely_at_most(q, kg_number(q, s->bytes / WORD),
                             run ? kg_calculate(q, KG_PRODUCT, adds, run) : adds);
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

/* Where the cell at `place`, an i32 offset in what the window stands for, lies in the window. */
static kg_value *build_window_offset(kg_builder *b, const stage *s, kg_value *place, kg_value *copy)
{
    int64_t size = kg_type_size(s->type);
    if (copies_of(s) > 1) {
        place = kg_build2(b, KG_OP_ADD, kg_build2_int(b, KG_OP_MUL, place, copies_of(s)),
                          kg_build2_int(b, KG_OP_MUL, copy, size));
    } else if (!s->moves) {
        kg_value *row = kg_build2_int(b, KG_OP_LSHR, place, __builtin_ctz(BANKS));
        place = kg_build2(b, KG_OP_XOR, place,
                          kg_build2_int(b, KG_OP_AND, row, (int64_t)BANKS * WORD - size));
    }
    return kg_build_resize(b, KG_I64, place, false);
}

/* It differs between the lanes of a warp, and between the first lanes of all warps. */
static kg_value *build_own_copy(kg_builder *b)
{
    kg_value *rank = kg_build_thread_rank(b);
    kg_value *warp = kg_build2_int(b, KG_OP_UDIV, rank, KG_WARP_THREADS);
    return kg_build2_int(b, KG_OP_AND, kg_build2(b, KG_OP_ADD, rank, warp), KG_WARP_THREADS - 1);
}

static void redirect(kg_module *module, const stage *s, kg_value *add)
{
    kg_builder b = kg_builder_before(module, add);
    kg_value *place = kg_build_resize(&b, KG_I32, kg_arg(add, 0), false);
    if (s->start)
        place = kg_build2(&b, KG_OP_SUB, place, build_start(&b, s, place));
    kg_builder inside = kg_build_when(&b, kg_build2_int(&b, KG_OP_ULT, place, s->bytes));
    kg_build_atomic(&inside, KG_COMBINE_ADD, s->window,
                    build_window_offset(&inside, s, place, build_own_copy(&inside)),
                    kg_arg(add, 1));
    kg_remove(add);
    kg_insert(inside.region->owner->regions[1], NULL, add);
}

static void open_window(kg_builder *b, stage *s)
{
    kg_module *module = b->module;
    s->window = kg_module_add_buffer(module, kg_format(module->arena, "%s_window", s->shadow->name),
                                     KG_SHARED, KG_ROLE_SHADOW, kg_type_dtype(s->type),
                                     (uint64_t)(s->bytes * copies_of(s)));
    s->window->origin = s->shadow;
    kg_build_zero_fill(b, s->window, s->type);
    if (s->moves) {
        s->start = kg_module_add_buffer(module, "window_start", KG_SHARED, KG_ROLE_INTERNAL,
                                        KG_DTYPE_INT32, WORD);
        kg_build_store(b, s->start, kg_zero(module, KG_I64), kg_int(module, KG_I32, UNPLACED));
    }
}

/* Each cell starts at another copy, and so in another bank. */
static kg_value *build_cell_sum(kg_builder *b, const stage *s, kg_value *cell)
{
    kg_module *module = b->module;
    kg_value *place = kg_build2_int(b, KG_OP_MUL, cell, kg_type_size(s->type));
    if (copies_of(s) == 1)
        return kg_build_load(b, s->type, s->window, build_window_offset(b, s, place, NULL));
    kg_value *loop = kg_build_loop(b, NULL, kg_int(module, KG_I32, copies_of(s)));
    kg_value *sum = kg_loop_add_variable(module, loop, kg_zero(module, s->type));
    kg_builder each = kg_builder_inside(b, loop->regions[0]);
    kg_value *copy = kg_build2_int(
        &each, KG_OP_AND, kg_build2(&each, KG_OP_ADD, cell, kg_loop_trip(loop)), copies_of(s) - 1);
    kg_value *part =
        kg_build_load(&each, s->type, s->window, build_window_offset(&each, s, place, copy));
    kg_loop_set_next(sum, kg_build_sum(&each, sum, part));
    return kg_loop_final(sum);
}

/* A cell that is not zero has been added to, and so lies within the shadow. */
static void flush_window(kg_builder *b, const stage *s)
{
    kg_module *module = b->module;
    kg_value *start = s->start ? kg_build_load(b, KG_I32, s->start, kg_zero(module, KG_I64))
                               : kg_zero(module, KG_I32);
    kg_value *cell;
    kg_builder each =
        kg_build_strided_loop(b, kg_build_thread_rank(b), kg_build_block_threads(b, KG_I32),
                              kg_int(module, KG_I32, s->bytes / kg_type_size(s->type)), &cell);
    kg_value *offset = kg_build_offset(&each, cell, kg_type_size(s->type));
    kg_value *sum = build_cell_sum(&each, s, cell);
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

static void apply(kg_plan *plan, kg_step *step, const stages *all, const kg_quantity *run)
{
    kg_module *module = plan->module;
    kg_quantities *q = module->quantities;
    kg_region contents = {0};
    bool needs_barrier = kg_shared_bytes(step->function) > 0 ||
                         kg_region_holds(step->function->body, kg_orders_memory);
    kg_splice(&contents, NULL, step->function->body);
    kg_builder b = {module, step->function->body, NULL, all->items[0].adds.items[0]->position};
    for (stage *s = all->items; s < all->items + all->count; s++)
        open_window(&b, s);
    kg_build_barrier(&b);
    if (run)
        repeat_for_run(plan, &b, &contents, run, needs_barrier);
    else
        kg_splice(b.region, NULL, &contents);
    kg_build_barrier(&b);
    for (const stage *s = all->items; s < all->items + all->count; s++) {
        b.position = s->adds.items[0]->position;
        flush_window(&b, s);
        for (size_t i = 0; i < s->adds.count; i++)
            redirect(module, s, s->adds.items[i]);
    }
    if (!run)
        return;
    for (unsigned axis = 0; axis < 3; axis++)
        step->grid[axis] = kg_launch_fact(q, KG_GRID_BLOCKS, axis);
    step->grid[0] = kg_calculate(
        q, KG_QUOTIENT, kg_calculate(q, KG_SUM, step->grid[0], kg_shifted(q, run, -1)), run);
}

static bool may_stage(const kg_buffer *buffer, uint8_t uses)
{
    return uses == KG_UPDATED && buffer->space == KG_GLOBAL && buffer->role == KG_ROLE_SHADOW;
}

/* Whole tables share a run, and a window that moves comes alone. A block that already does the work
 * of several makes no run, and has summed in registers what it adds outside its loops. */
bool kg_stage_adds(kg_plan *plan, kg_step *step, const kg_target *target, bool always)
{
    kg_module *module = plan->module;
    kg_quantities *q = module->quantities;
    const uint8_t *uses = kg_buffer_uses(module, step->function->body);
    const kg_quantity *run =
        step->grid[0] || step->loops_over_blocks
            ? NULL
            : kg_calculate(q, KG_LARGER, longest_run(module, target, 1), kg_number(q, 1));
    uint64_t taken = kg_shared_bytes(step->function) + WORD;
    kg_indices *indices = NULL;
    stages all = {0};
    for (size_t i = 0; i < module->buffers.count; i++) {
        if (!may_stage(module->buffers.items[i], uses[i]))
            continue;
        if (!always &&
            !kg_likely_at_most(q, kg_number(q, target->processors), kg_step_block_count(q)))
            return false; /* so few blocks make no queue */
        indices = indices ? indices : kg_analyse_indices(step->function);
        stage s = find_adds(step->function, module->buffers.items[i]);
        if (s.adds.count == 0)
            continue;
        size_window(plan, indices, &s);
        uint64_t bytes = (uint64_t)(s.bytes * copies_of(&s));
        if (!bytes || taken + bytes > target->max_static_shared_bytes || (!run && !s.in_loop))
            continue;
        const kg_quantity *own_run =
            s.moves && run && !all.count ? choose_moving_run(module, target) : NULL;
        if (s.moves ? !own_run : !always && !is_busy(indices, &s, run))
            continue;
        KG_PUSH(module->scratch, all, s);
        taken += bytes;
        if (own_run) {
            run = own_run;
            break;
        }
    }
    if (all.count > 0)
        apply(plan, step, &all, run);
    return all.count > 0;
}
