/* Turns the code of one thread into the code of one cpu worker that runs a whole block.
 *
 * The function is cut at each collective, and each piece becomes a sweep (see sweeps.h). An `if` or
 * a `loop` that holds a collective runs once for the block, with sweeps inside it. So does what all
 * threads agree on, as long as it writes nothing.
 *
 * Needs:   convergence over the block, and faults with their sites.
 * Ensures: no THREAD_INDEX or collective remains; shared memory, and what each thread keeps from
 *          one sweep to the next, lie in the worker's scratch.
 */
#include "analysis/effects.h"
#include "analysis/uniformity.h"
#include "ir/shape.h"
#include "lower/lanes.h"
#include "lower/layout.h"
#include "lower/lower.h"
#include "lower/sweeps.h"

typedef struct buffer_notes {
    const kg_sweep *written_in; /* the latest */
    bool is_written;
    const kg_sweep *used_in; /* private: the latest */
    bool is_kept;            /* private: its contents may outlive a sweep */
    uint64_t grain;          /* private: the size of every access, or its stride if those differ */
    kg_buffer *placed;
} buffer_notes;

typedef struct private_access {
    kg_value *inst, *vector;
} private_access;

typedef struct splitter {
    kg_sweeper sweeper;
    kg_module *module;
    const kg_uniformity *uniformity;
    bool *holds_collective; /* by id */
    /* Threads may wait for one another through memory, so each must keep its own order. */
    bool has_locks;
    const kg_sweep *writing, *guarding; /* the latest to write, and to hold a block-wide check */
    buffer_notes *buffers;
    size_t buffer_count;
    KG_VECTOR(private_access) private_accesses;
} splitter;

/* An instruction and all that it holds. */
#define FOR_ALL(part, whole) for (kg_value *part = (whole); part; part = next_part(part, whole))

static kg_value *next_part(const kg_value *part, const kg_value *whole)
{
    kg_value *next = kg_walk_next(part, whole->parent);
    return next == whole->next ? NULL : next;
}

/* ---- Before splitting ---- */

/* A vote is a sum: of ones, or of each lane's own bit. */
static void rewrite_votes(kg_function *function)
{
    KG_WALK (inst, function->body) {
        if (inst->op != KG_OP_BALLOT && inst->op != KG_OP_BARRIER_COUNT)
            continue;
        kg_builder b = kg_builder_before(function->module, inst);
        kg_value *vote = kg_build_resize(&b, KG_I32, kg_arg(inst, 0), false);
        if (inst->op == KG_OP_BALLOT)
            vote = kg_build2(&b, KG_OP_SHL, vote, kg_build_lane(&b));
        else
            kg_build_barrier(&b);
        kg_op reduce = inst->op == KG_OP_BALLOT ? KG_OP_WARP_REDUCE : KG_OP_BLOCK_REDUCE;
        kg_replace(inst, kg_build_reduce(&b, reduce, KG_COMBINE_ADD, vote));
        kg_remove(inst);
    }
    kg_resolve_region(function->body);
}

static void survey(splitter *t, const kg_region *body)
{
    KG_WALK (inst, body) {
        if (kg_writes_memory(inst))
            t->buffers[inst->buffer->id].is_written = true;
        for (const kg_region *region = inst->parent; kg_is_collective(inst) && region->owner;
             region = kg_region_parent(region))
            t->holds_collective[region->owner->id] = true;
    }
}

/* ---- What runs once ---- */

static bool is_agreed(const splitter *t, const kg_value *value)
{
    return kg_value_group(t->uniformity, value) <= KG_BLOCK;
}

static bool is_agreed_control(const splitter *t, const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_CONTROL && kg_control_group(t->uniformity, inst) <= KG_BLOCK;
}

static bool may_load_early(const splitter *t, const kg_value *load)
{
    const buffer_notes *notes = &t->buffers[load->buffer->id];
    const kg_sweep *open = t->sweeper.open;
    if (load->buffer->space == KG_PRIVATE || load->flags & KG_VOLATILE ||
        (t->has_locks && notes->is_written))
        return false;
    return !open || (notes->written_in != open && t->guarding != open);
}

static bool all_hold(const splitter *t, const kg_values *values,
                     bool (*test)(const kg_sweeper *, const kg_value *))
{
    for (size_t i = 0; i < values->count; i++)
        if (!test(&t->sweeper, values->items[i]))
            return false;
    return true;
}

static bool control_runs_once(const splitter *t, kg_value *control)
{
    FOR_ALL(part, control)
    {
        bool is_harmless = kg_op_is_pure(part->op) || part->op == KG_OP_FAULT ||
                           (part->op == KG_OP_LOAD && may_load_early(t, part));
        if (!is_harmless && !is_agreed_control(t, part))
            return false;
    }
    for (size_t i = 0; i < control->results.count; i++)
        if (!is_agreed(t, control->results.items[i]))
            return false;
    kg_values free = kg_free_values(t->module, control);
    return all_hold(t, &control->args, kg_is_recomputed) && all_hold(t, &free, kg_is_recomputed);
}

static bool runs_once(const splitter *t, kg_value *inst)
{
    if (kg_class(inst) == KG_CLASS_CONTROL)
        return control_runs_once(t, inst);
    bool is_harmless =
        kg_op_is_pure(inst->op) || (inst->op == KG_OP_LOAD && may_load_early(t, inst));
    return is_harmless && all_hold(t, &inst->args, kg_is_scalar);
}

static void run_once(splitter *t, const kg_value *inst)
{
    kg_value *copy = kg_copy_to_block(&t->sweeper, inst);
    kg_set_scalar(&t->sweeper, inst, copy);
    for (size_t i = 0; i < inst->results.count; i++)
        kg_set_scalar(&t->sweeper, inst->results.items[i], copy->results.items[i]);
}

/* ---- What each thread runs ---- */

/* A multiple of any access's size, and equal to none. */
static uint64_t private_stride(const kg_buffer *buffer)
{
    return buffer->size <= 16 ? 16 : (buffer->size + 7) / 8 * 8;
}

static void note_access(splitter *t, kg_value *access)
{
    kg_sweep *sweep = t->sweeper.open;
    buffer_notes *notes = &t->buffers[access->buffer->id];
    if (kg_writes_memory(access))
        t->writing = notes->written_in = sweep;
    if (access->buffer->space != KG_PRIVATE)
        return;
    notes->is_kept |= sweep->repeats || (notes->used_in && notes->used_in != sweep);
    notes->used_in = sweep;
    uint64_t size = kg_type_size(kg_access_type(access));
    notes->grain = !notes->grain || notes->grain == size ? size : private_stride(access->buffer);
    KG_PUSH(t->module->scratch, t->private_accesses, (private_access){access, sweep->vector});
}

static void run_in_each_thread(splitter *t, kg_value *inst)
{
    kg_value *copy = kg_copy_to_sweep(&t->sweeper, inst);
    FOR_ALL(part, copy)
    {
        if (kg_class(part) == KG_CLASS_MEMORY)
            note_access(t, part);
        else if (part->op == KG_OP_FAULT && part->parent->owner == copy &&
                 is_agreed_control(t, inst))
            t->guarding = t->sweeper.open;
    }
}

/* ---- Control that runs once for the block ---- */

static void split_region(splitter *t, const kg_region *region);

/* For each of an `if`'s results or a loop's variables: its array, or NULL if it is a scalar. */
static kg_buffer **new_arrays(splitter *t, const kg_values *variables, size_t first)
{
    kg_buffer **arrays = KG_NEW_ARRAY(t->module->scratch, kg_buffer *, variables->count);
    for (size_t i = first; i < variables->count; i++) {
        const kg_value *variable = variables->items[i];
        if (t->has_locks || !is_agreed(t, variable))
            arrays[i] = kg_new_array(&t->sweeper, variable->name, variable->type,
                                     kg_padded_threads(t->module));
    }
    return arrays;
}

/* Assigns `values` all at once and ends the sweep. Returns those that are scalars. */
static kg_value **assign(splitter *t, kg_buffer *const *arrays, kg_value *const *values,
                         size_t count)
{
    kg_sweeper *s = &t->sweeper;
    kg_value **found = KG_NEW_ARRAY(t->module->scratch, kg_value *, count);
    for (size_t i = 0; i < count; i++)
        if (!arrays[i])
            found[i] = kg_first_value(s, values[i]);
    for (size_t i = 0; i < count; i++)
        if (arrays[i] && values[i]->op != KG_OP_UNDEF)
            found[i] = kg_thread_value(s, values[i]);
    for (size_t i = 0; i < count && s->open; i++)
        if (arrays[i] && found[i])
            kg_build_cell_store(&s->open->body, arrays[i], s->open->rank, found[i]);
    s->open = NULL;
    return found;
}

static kg_value **split_inside(splitter *t, const kg_region *region, kg_region *into,
                               kg_buffer *const *arrays)
{
    kg_builder outside = t->sweeper.block;
    t->sweeper.block = kg_builder_inside(&outside, into);
    split_region(t, region);
    kg_value **yields = assign(t, arrays, region->yields.items, region->yields.count);
    t->sweeper.block = outside;
    return yields;
}

static void split_if(splitter *t, const kg_value *branch)
{
    kg_sweeper *s = &t->sweeper;
    kg_value *condition = kg_first_value(s, kg_arg(branch, 0));
    s->open = NULL;
    kg_value *copy = kg_build_if(&s->block, condition);
    kg_buffer **arrays = new_arrays(t, &branch->results, 0);
    kg_value **if_true = split_inside(t, branch->regions[0], copy->regions[0], arrays);
    kg_value **if_false = split_inside(t, branch->regions[1], copy->regions[1], arrays);
    for (size_t i = 0; i < branch->results.count; i++) {
        const kg_value *result = branch->results.items[i];
        if (arrays[i])
            kg_set_array(s, result, arrays[i]);
        else
            kg_set_scalar(s, result, kg_if_add_result(t->module, copy, if_true[i], if_false[i]));
    }
}

static void split_loop(splitter *t, const kg_value *loop)
{
    kg_sweeper *s = &t->sweeper;
    const kg_values *params = &loop->regions[0]->params;
    kg_buffer **arrays = new_arrays(t, params, 1);
    kg_value *limit = kg_first_value(s, kg_loop_limit(loop));
    kg_value **initial = assign(t, arrays, loop->args.items, params->count);
    kg_value *copy = kg_build_loop(&s->block, initial[0], limit);
    kg_value **scalars = KG_NEW_ARRAY(t->module->scratch, kg_value *, params->count);
    for (size_t i = 0; i < params->count; i++) {
        kg_set_array(s, params->items[i], arrays[i]);
        kg_set_array(s, loop->results.items[i], arrays[i]);
        if (arrays[i])
            continue;
        scalars[i] = i ? kg_loop_add_variable(t->module, copy, initial[i]) : kg_loop_trip(copy);
        scalars[i]->name = params->items[i]->name;
        kg_set_scalar(s, params->items[i], scalars[i]);
        kg_set_scalar(s, loop->results.items[i], kg_loop_final(scalars[i]));
    }
    kg_value **next = split_inside(t, loop->regions[0], copy->regions[0], arrays);
    for (size_t i = 0; i < params->count; i++)
        if (scalars[i])
            kg_loop_set_next(scalars[i], next[i]);
}

static void split_collective(splitter *t, const kg_value *inst)
{
    /* Code that is written for warps in lockstep counts on a shuffle to order memory. */
    if (inst->type == KG_VOID || t->writing == t->sweeper.open)
        t->sweeper.open = NULL;
    if (inst->type != KG_VOID)
        kg_sweep_collective(&t->sweeper, inst);
}

static void split_region(splitter *t, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        t->sweeper.block.position = inst->position;
        if (kg_is_collective(inst))
            split_collective(t, inst);
        else if (t->holds_collective[inst->id])
            (inst->op == KG_OP_IF ? split_if : split_loop)(t, inst);
        else if (runs_once(t, inst))
            run_once(t, inst);
        else if (!kg_defer(&t->sweeper, inst))
            run_in_each_thread(t, inst);
    }
}

/* ---- Memory ---- */

static void place_private_buffers(splitter *t)
{
    kg_function *function = t->sweeper.function;
    const uint32_t *shape = t->module->block;
    uint64_t vectors =
        (uint64_t)(shape[0] + function->lanes - 1) / function->lanes * shape[1] * shape[2];
    if (kg_serves_any_launch(t->module))
        vectors = KG_MOST_BLOCK_THREADS;
    for (size_t i = 0; i < t->buffer_count; i++) {
        const kg_buffer *buffer = t->module->buffers.items[i];
        buffer_notes *notes = &t->buffers[i];
        uint64_t copies = (notes->is_kept ? vectors : 1) * function->lanes;
        if (notes->used_in)
            notes->placed =
                kg_place_copy(function, buffer, copies * private_stride(buffer), KG_CACHE_LINE);
    }
}

/* The lanes' copies are interleaved, so that one element of all of them is one vector. */
static void redirect_private_access(splitter *t, private_access access)
{
    const kg_buffer *buffer = access.inst->buffer;
    const buffer_notes *notes = &t->buffers[buffer->id];
    int64_t lanes = t->sweeper.function->lanes;
    kg_builder b = kg_builder_before(t->module, access.inst);
    kg_value *lane = kg_build_resize(&b, KG_I64, kg_vector_lane(&t->sweeper), true);
    bool is_interleaved = notes->grain == kg_type_size(kg_access_type(access.inst));
    kg_value *offset = kg_build_index(&b, kg_arg(access.inst, 0), is_interleaved ? lanes : 1,
                                      kg_build_offset(&b, lane, notes->grain));
    if (notes->is_kept)
        offset = kg_build_index(&b, kg_build_resize(&b, KG_I64, access.vector, true),
                                lanes * (int64_t)private_stride(buffer), offset);
    access.inst->args.items[0] = offset;
    access.inst->buffer = notes->placed;
}

static void place_shared_buffers(splitter *t, kg_function *function)
{
    KG_WALK (inst, function->body) {
        const kg_buffer *buffer = inst->buffer;
        if (!buffer || buffer->space != KG_SHARED || buffer->id >= t->buffer_count)
            continue;
        buffer_notes *notes = &t->buffers[buffer->id];
        if (!notes->placed)
            notes->placed = kg_place_copy(function, buffer, buffer->size, KG_CACHE_LINE);
        inst->buffer = notes->placed;
    }
}

bool kg_lower_threads(kg_function *function)
{
    kg_module *module = function->module;
    rewrite_votes(function);
    function->dynamic_bytes = 0;
    kg_region *body = KG_NEW(module->arena, kg_region);
    splitter t = {.module = module, .uniformity = kg_analyse_uniformity(function)};
    t.sweeper = kg_sweeper_start(function, body);
    t.holds_collective = KG_NEW_ARRAY(module->scratch, bool, module->value_count);
    t.buffer_count = module->buffers.count;
    t.buffers = KG_NEW_ARRAY(module->scratch, buffer_notes, t.buffer_count);
    survey(&t, function->body);
    t.has_locks = kg_may_hold_locks(function);
    if (function->lanes == 0)
        function->lanes = 1;
    split_region(&t, function->body);
    function->body = body;
    place_private_buffers(&t);
    for (size_t i = 0; i < t.private_accesses.count; i++)
        redirect_private_access(&t, t.private_accesses.items[i]);
    place_shared_buffers(&t, function);
    if (function->lanes > 1)
        kg_fit_to_lanes(function);
    return true;
}
