/* Makes up a typical launch of a kernel, for the passes that ask questions of one.
 *
 * Every unknown integer is taken for a size. The grid then is what the kernel's own tests of its
 * indices let through, and each buffer is as long as its accesses reach. The sizes are the largest
 * that keep the buffers and the work within reason.
 */
#include "runtime/diff.h"

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "opt/opt.h"

#include <math.h>
#include <string.h>

enum {
    LARGEST_SIZE = 1 << 24,
    SMALLEST_SIZE = 4,
    SMALLEST_ROUGHENED = 48,
    MOST_BYTES = 1 << 27,
    MOST_BLOCKS = 1 << 22,
    USUAL_BYTES = 1 << 24, /* of a buffer whose indices come from data */
    USUAL_BLOCKS_X = 1 << 15,
    USUAL_BLOCKS = 16
};

static const double most_trips = 0x1p31; /* of all threads: some milliseconds of a GPU */

typedef struct guesser {
    kg_launch *launch;
    const bool *is_given;
    bool has_grid, has_guesses;
    bool has_launch; /* what cannot be worked out stays as it is */
    kg_function *function;
    kg_indices *indices;
    /* By the value of a block's index or of a trip: how many of its values pass the kernel's tests.
     * A fraction stands for the part of the block that passes at the last one. */
    kg_map reaches;
    double sized_blocks; /* of the grid's axes that follow from the sizes */
    double used; /* the largest part that is needed of a given grid, buffer or shared memory */
} guesser;

static double reach_of(const guesser *g, const kg_value *value)
{
    const double *reach = kg_map_get(&g->reaches, value);
    return reach ? *reach : 0;
}

static void extend_reach(guesser *g, const kg_value *value, double reach)
{
    double *kept = KG_NEW(g->indices->module->scratch, double);
    *kept = fmax(reach, reach_of(g, value));
    kg_map_set(&g->reaches, value, kept);
}

/* The one term that is not of the thread's index, if it is of the block's or of a trip. */
static const kg_term *leading_term(const kg_linear *form)
{
    const kg_term *found = NULL;
    for (size_t i = 0; form && i < form->count; i++) {
        kg_variable_kind kind = form->terms[i].variable->kind;
        if (kind > KG_TRIP || (found && kind != KG_THREAD_PIECE))
            return NULL;
        found = kind == KG_THREAD_PIECE ? found : &form->terms[i];
    }
    return found && found->factor->sample != 0 ? found : NULL;
}

static void note_test(guesser *g, const kg_value *test)
{
    const kg_linear *gap =
        kg_linear_difference(g->indices, kg_linear_of(g->indices, kg_arg(test, 0)),
                             kg_linear_of(g->indices, kg_arg(test, 1)));
    bool counts_trips = kg_class(test) == KG_CLASS_INTEGER;
    const kg_term *term = leading_term(gap);
    if (!term || gap->constant->kind == KG_NUMBER)
        return;
    bool is_last =
        !counts_trips && gap->count == 1 && (test->op == KG_OP_EQ || test->op == KG_OP_NE);
    extend_reach(g, term->variable->value,
                 is_last - (double)gap->constant->sample / (double)term->factor->sample);
}

/* An index that is folded into an axis runs along that axis. */
static void note_remainder(guesser *g, const kg_value *remainder)
{
    const kg_linear *dividend = kg_linear_of(g->indices, kg_arg(remainder, 0));
    const kg_linear *modulus = kg_linear_of(g->indices, kg_arg(remainder, 1));
    const kg_term *term = leading_term(dividend);
    if (term && modulus->count == 0 && modulus->constant->kind != KG_NUMBER &&
        !kg_is_number(dividend->constant, 0))
        extend_reach(g, term->variable->value,
                     (double)modulus->constant->sample / (double)term->factor->sample);
}

static void note_loop(guesser *g, const kg_value *loop)
{
    const kg_value *limit = kg_loop_limit(loop);
    if (limit->op != KG_OP_STRIPS && limit->op != KG_OP_UTRIPS)
        return;
    note_test(g, limit);
    const kg_linear *low = kg_linear_of(g->indices, kg_arg(limit, 0));
    const kg_linear *high = kg_linear_of(g->indices, kg_arg(limit, 1));
    const kg_linear *step = kg_linear_of(g->indices, kg_arg(limit, 2));
    if (high->count == 0 && step->count == 0 && step->constant->sample > 0)
        extend_reach(g, kg_loop_trip(loop),
                     ((double)high->constant->sample - (double)low->constant->sample) /
                         (double)step->constant->sample);
}

/* Analyses the function for the launch as it now is. */
static void survey(guesser *g)
{
    kg_module *module = g->function->module;
    kg_arena_clear(module->scratch);
    kg_quantities *q = module->quantities = KG_NEW(module->scratch, kg_quantities);
    *q = (kg_quantities){module,
                         .sample = {.scalars = g->launch->scalars, .sizes = g->launch->sizes}};
    memcpy(q->sample.grid, g->launch->grid, sizeof q->sample.grid);
    g->indices = kg_analyse_indices(g->function);
    g->reaches = (kg_map){.module = module};
    KG_WALK (inst, g->function->body) {
        if (inst->op == KG_OP_LOOP)
            note_loop(g, inst);
        else if (kg_class(inst) == KG_CLASS_COMPARE && kg_type_is_integer(kg_arg(inst, 0)->type))
            note_test(g, inst);
        else if (inst->op == KG_OP_SREM || inst->op == KG_OP_UREM)
            note_remainder(g, inst);
    }
}

static void note_use(guesser *g, double needed, double given)
{
    g->used = fmax(g->used, given > 0 ? needed / given : 0);
}

/* Returns whether the grid is within reason. */
static bool choose_grid(guesser *g)
{
    kg_module *module = g->function->module;
    uint32_t *grid = g->launch->grid;
    const uint32_t *limits = g->launch->device->backend->target.max_grid;
    const uint32_t usual[3] = {USUAL_BLOCKS_X, USUAL_BLOCKS, USUAL_BLOCKS};
    if (!g->has_grid && !g->has_launch)
        grid[0] = grid[1] = grid[2] = SMALLEST_SIZE;
    survey(g);
    double blocks = g->sized_blocks = 1;
    for (unsigned axis = 0; axis < 3; axis++) {
        const kg_value *index = kg_leaf(module, KG_OP_BLOCK_INDEX, KG_I32, axis, NULL);
        double count = ceil(reach_of(g, index));
        if (g->has_grid) {
            note_use(g, reach_of(g, index), grid[axis]);
            continue;
        }
        g->sized_blocks *= fmax(count, 1);
        if (count < 1 && kg_count_uses(g->function)[index->id] > 0)
            count = g->has_launch ? grid[axis] : usual[axis];
        grid[axis] = (uint32_t)fmax(1, fmin(count, limits[axis] - 1));
        blocks *= count < limits[axis] ? (double)grid[axis] : INFINITY;
    }
    return blocks <= MOST_BLOCKS;
}

/* Where the access ends at the latest; or -1 if that depends on data. */
static double find_end(const guesser *g, const kg_linear *offset, unsigned bytes)
{
    double end = (double)offset->constant->sample + bytes;
    for (const kg_term *term = offset->terms; term < offset->terms + offset->count; term++) {
        const kg_variable *variable = term->variable;
        double high = (double)variable->span.high->sample, factor = (double)term->factor->sample;
        if (high >= INT32_MAX - 1)
            return -1;
        if (variable->kind != KG_THREAD_PIECE && reach_of(g, variable->value) > 0)
            high = fmin(high, reach_of(g, variable->value) - 1);
        end += factor * (factor > 0 ? high : (double)variable->span.low->sample);
    }
    return end;
}

/* A stencil overshoots as far as it undershoots, and its tests keep it from both. */
static double measure_buffer(const guesser *g, const kg_values *accesses, double if_unknown)
{
    double end = 0, start = 0;
    for (size_t i = 0; i < accesses->count; i++) {
        const kg_value *inst = accesses->items[i];
        const kg_linear *offset = kg_linear_of(g->indices, kg_arg(inst, 0));
        double own = find_end(g, offset, kg_type_size(kg_access_type(inst)));
        end = fmax(end, own < 0 ? if_unknown : own);
        start = fmin(start, (double)offset->constant->sample);
    }
    return round(end + start > 0 ? end + start : end);
}

/* Returns whether the buffers are within reason. */
static bool choose_lengths(guesser *g)
{
    const kg_module *module = g->function->module;
    bool fits = true;
    survey(g);
    const kg_values *accesses = kg_buffer_accesses(g->function);
    for (size_t i = 0; i < module->buffers.count; i++) {
        const kg_buffer *buffer = module->buffers.items[i];
        if (buffer->is_dynamic)
            note_use(g, measure_buffer(g, &accesses[i], 0), (double)g->launch->shared_bytes);
        if (buffer->parameter < 0 || buffer->size)
            continue;
        if (g->is_given[buffer->parameter]) {
            note_use(g, measure_buffer(g, &accesses[i], 0), (double)g->launch->sizes[i]);
            continue;
        }
        double bytes = measure_buffer(g, &accesses[i],
                                      g->has_launch ? (double)g->launch->sizes[i] : USUAL_BYTES);
        uint64_t unit = kg_dtype_size(buffer->dtype);
        g->launch->sizes[i] = (uint64_t)fmin(bytes, 0x1p40) / unit * unit;
        fits &= bytes <= MOST_BYTES;
    }
    return fits;
}

/* An accessor's `a.sizes[k]` and `a.strides[k]` are neighbouring scalars, in the order of axes. */
static bool is_field(const guesser *g, size_t scalar, const char *field)
{
    const kg_module *module = g->function->module;
    return scalar < module->scalars.count &&
           strstr(g->launch->kernel->parameters[module->scalars.items[scalar].parameter].name,
                  field);
}

static size_t count_fields(const guesser *g, size_t first, const char *field)
{
    size_t count = 0;
    while (is_field(g, first + count, field))
        count++;
    return count;
}

/* Takes accessors to be row-major, and their last axes to be alike, as in broadcasting. With a
 * `size` of 0 their sizes stay. Returns whether the strides are within reason. */
static bool lay_out_accessors(const guesser *g, uint64_t size)
{
    const kg_module *module = g->function->module;
    uint64_t *values = g->launch->scalars;
    bool fits = true;
    for (size_t first = 0; first < module->scalars.count; first++) {
        size_t axes = count_fields(g, first, ".sizes[");
        if (axes == 0 || count_fields(g, first + axes, ".strides[") != axes)
            continue;
        double stride = 1;
        for (size_t later = 0; later < axes; later++) {
            size_t i = first + axes - 1 - later;
            if (size && !g->is_given[module->scalars.items[i].parameter])
                values[i] = size + later * (size / 8 + (size < 8));
            if (!g->is_given[module->scalars.items[i + axes].parameter])
                values[i + axes] = (uint64_t)fmin(stride, INT32_MAX);
            fits &= stride <= MOST_BYTES;
            stride *= (double)values[i];
        }
        first += axes;
    }
    return fits;
}

/* The sizes differ, lest a pass rely on their being equal. */
static void choose_sizes(guesser *g, uint64_t size)
{
    const kg_module *module = g->function->module;
    uint64_t count = 0;
    for (size_t i = 0; i < module->scalars.count; i++) {
        const kg_scalar *scalar = &module->scalars.items[i];
        kg_type type = kg_dtype_type(scalar->dtype);
        if (g->is_given[scalar->parameter] || kg_type_is_float(type))
            continue;
        uint64_t wish = size + count++ * (size / 8 + (size < 8));
        g->launch->scalars[i] = wish < kg_type_mask(type) / 2 ? wish : 1;
    }
    g->has_guesses = count > 0;
}

/* Of the longest nest of loops in `region`. A count that comes from data stands for 1. */
static double count_trips(const guesser *g, const kg_region *region)
{
    double most = 1;
    KG_FOR_EACH (inst, region) {
        double own = 1;
        if (inst->op == KG_OP_LOOP) {
            const kg_value *limit = kg_loop_limit(inst);
            own = kg_is_const(limit) && !kg_is_int(limit, -1) ? (double)limit->imm
                                                              : reach_of(g, kg_loop_trip(inst));
        }
        KG_FOR_EACH_REGION (inner, inst)
            most = fmax(most, fmax(own, 1) * count_trips(g, inner));
    }
    return most;
}

/* A kernel that visits all pairs meets sizes at which its grid does not fill the chip. */
static bool is_quick(const guesser *g)
{
    double threads = g->sized_blocks * kg_module_block_threads(g->function->module);
    return threads * count_trips(g, g->function->body) <= most_trips;
}

/* Returns whether the launch is within reason. */
static bool try_size(guesser *g, uint64_t size)
{
    choose_sizes(g, size);
    g->used = 0;
    bool fits = lay_out_accessors(g, size);
    fits &= choose_grid(g);
    return choose_lengths(g) && fits && g->used <= 1 && is_quick(g);
}

static kg_function *prepare(kg_arena *arena, const kg_launch *launch)
{
    static bool (*const passes[])(kg_function *) = {kg_promote_private, kg_hoist, kg_count_loops,
                                                    kg_unroll, kg_promote_private};
    kg_function *function =
        kg_specialise(arena, launch, launch->variant)->module->functions.items[0];
    kg_clean_up(function);
    for (size_t i = 0; i < KG_LENGTH(passes); i++)
        if (passes[i](function))
            kg_clean_up(function);
    return function;
}

void kg_guess_launch(kg_arena *arena, kg_launch *launch, const bool *is_given)
{
    guesser g = {launch, is_given, launch->grid[0] > 0, .function = prepare(arena, launch)};
    uint64_t size = LARGEST_SIZE;
    while (!try_size(&g, size) && g.has_guesses && size > SMALLEST_SIZE)
        size /= 2;
    /* What is given says more than what is usual, if some size uses it up exactly. */
    if (g.has_guesses && g.used > 0 && g.used < 1) {
        try_size(&g, (uint64_t)fmin(round((double)size / g.used), INT32_MAX / 4));
        if (g.used != 1)
            try_size(&g, size);
    }
    kg_arena_clear(g.function->module->scratch);
}

void kg_roughen_launch(kg_arena *arena, kg_launch *launch)
{
    guesser g = {launch, KG_NEW_ARRAY(arena, bool, launch->kernel->parameter_count),
                 .has_launch = true, .function = prepare(arena, launch)};
    const kg_module *module = g.function->module;
    for (size_t i = 0; i < module->scalars.count; i++) {
        kg_type type = kg_dtype_type(module->scalars.items[i].dtype);
        if (launch->kernel->parameters[module->scalars.items[i].parameter].is_shared)
            continue;
        int64_t size = kg_type_is_integer(type) ? kg_bits_to_signed(type, launch->scalars[i]) : 0;
        if (size >= SMALLEST_ROUGHENED) /* about 5/6 of it, in an odd number of vectors of 4 */
            launch->scalars[i] = (uint64_t)(size / 48 * 40 + 4);
    }
    lay_out_accessors(&g, 0);
    choose_grid(&g);
    choose_lengths(&g);
    kg_arena_clear(module->scratch);
}
