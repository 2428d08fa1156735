/* The one list of passes: from a specialised kernel to the printed source of its plan. */
#include "ad/accumulate.h"
#include "ad/ad.h"
#include "ad/join_threads.h"
#include "ad/plain_kernel.h"
#include "ad/prepare.h"
#include "ad/rules.h"
#include "ad/second_order.h"
#include "ad/stabilisers.h"
#include "ad/sum_warps.h"
#include "analysis/effects.h"
#include "base/file.h"
#include "base/limits.h"
#include "emit/emit.h"
#include "ir/shape.h"
#include "ir/text.h"
#include "lower/apple.h"
#include "lower/checks.h"
#include "lower/coarsen.h"
#include "lower/lower.h"
#include "lower/portable.h"
#include "lower/wide_accesses.h"
#include "opt/butterflies.h"
#include "opt/early_loads.h"
#include "opt/opt.h"
#include "opt/own_outputs.h"
#include "opt/schedule.h"
#include "opt/trips.h"
#include "runtime/runtime.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { MOST_UNROLL_ROUNDS = 6 };

typedef struct pipeline {
    kg_program *program;
    kg_plan *plan;
    kg_module *module;
    const kg_target *target;
    const kg_options *options;
    const char *kernel;
    bool validates;
} pipeline;

/* Tests set KERNGRAD_GPU_PASSES, to try on cpu the passes that only pay on a GPU. */
static bool is_gpu(const pipeline *p)
{
    return p->target->dialect != KG_DIALECT_C || kg_environment("KERNGRAD_GPU_PASSES");
}

/* With KERNGRAD_GPU_PASSES=always, tests try some even where they do not pay. */
static bool is_forced(void)
{
    const char *setting = kg_environment("KERNGRAD_GPU_PASSES");
    return setting && strcmp(setting, "always") == 0;
}

/* Otherwise the user's kernel, and the user's backward kernel if any, run as they are written. */
static bool differentiates(const pipeline *p)
{
    kg_mode mode = p->program->variant->mode;
    return mode == KG_MODE_JVP || p->program->variant->is_second_order ||
           (mode == KG_MODE_GRAD && !p->module->backward);
}

static bool is_dumped(const pipeline *p, const char *pass)
{
    const char *wanted = p->options->dump;
    return wanted && p->options->dump_file &&
           (strcmp(wanted, "all") == 0 || strcmp(wanted, pass) == 0);
}

static void dump(const pipeline *p, const char *pass, const kg_text *text)
{
    FILE *file = fopen(p->options->dump_file, "ae");
    bool written = file && fprintf(file, "// after %s\n%s\n", pass, text->data) >= 0;
    if ((file && fclose(file) != 0) || !written)
        kg_raise(p->module->arena, KG_SYSTEM_ERROR, KG_NOWHERE,
                 "cannot write %s: %m; name another dump_file", p->options->dump_file);
}

/* Follows every pass, and hands on whether that changed anything. */
static bool after(const pipeline *p, const char *pass, const kg_function *function, bool changed)
{
    if (changed && is_dumped(p, pass)) {
        kg_text text = {.arena = p->module->scratch};
        kg_print_function(&text, function);
        dump(p, pass, &text);
    }
    if (changed && p->validates)
        kg_validate(function, pass);
    kg_arena_clear(p->module->scratch);
    return changed;
}

static void clean_up(const pipeline *p, kg_function *function)
{
    after(p, "clean-up", function, kg_clean_up(function));
}

/* Runs a pass unless it is switched off, and cleans up after it. */
static bool optimise(const pipeline *p, kg_switch which, const char *name,
                     bool (*pass)(kg_function *), kg_function *function)
{
    if (!kg_is_on(p->options->switches, which) || !after(p, name, function, pass(function)))
        return false;
    clean_up(p, function);
    return true;
}

static void shape_loops(const pipeline *p, kg_function *function)
{
    for (int round = 0; round < MOST_UNROLL_ROUNDS; round++) {
        optimise(p, KG_SWITCH_PROMOTE, "promote", kg_promote_private, function);
        optimise(p, KG_SWITCH_PROMOTE, "narrow-flags", kg_narrow_flags, function);
        optimise(p, KG_SWITCH_HOIST, "hoist", kg_hoist, function);
        optimise(p, KG_SWITCH_COUNT_LOOPS, "count-loops", kg_count_loops, function);
        if (!optimise(p, KG_SWITCH_UNROLL, "unroll", kg_unroll, function))
            break;
    }
    optimise(p, KG_SWITCH_COUNT_LOOPS, "rebase-trips", kg_rebase_trips, function);
    optimise(p, KG_SWITCH_COUNT_LOOPS, "even-barriers", kg_even_out_barriers, function);
    optimise(p, KG_SWITCH_COUNT_LOOPS, "bound-limits", kg_bound_limits, function);
    optimise(p, KG_SWITCH_PROMOTE, "promote", kg_promote_private, function);
    optimise(p, KG_SWITCH_HOIST, "hoist", kg_hoist, function);
}

/* Sources and sinks by parameter, each given to the first name of its buffer. */
static kg_request make_request(const pipeline *p, bool is_inner)
{
    size_t parameter_count = p->plan->parameter_count;
    const kg_usage *usages = p->program->variant->usages;
    bool *sources = KG_NEW_ARRAY(p->module->arena, bool, parameter_count);
    bool *sinks = KG_NEW_ARRAY(p->module->arena, bool, parameter_count);
    for (size_t i = 0; i < parameter_count; i++) {
        sources[usages[i].same_as] |= is_inner ? usages[i].is_inner_source : usages[i].is_source;
        sinks[usages[i].same_as] |= is_inner ? usages[i].is_inner_sink : usages[i].is_sink;
    }
    return (kg_request){sources, sinks, p->options->switches, p->target, is_gpu(p)};
}

static kg_ends find_ends(kg_module *module, const kg_request *request)
{
    bool *sources = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count);
    bool *sinks = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count);
    bool *scalars = KG_NEW_ARRAY(module->scratch, bool, module->scalars.count);
    for (size_t i = 0; i < module->buffers.count; i++) {
        int parameter = module->buffers.items[i]->parameter;
        sources[i] = parameter >= 0 && request->sources[parameter];
        sinks[i] = parameter >= 0 && request->sinks[parameter];
    }
    for (size_t i = 0; i < module->scalars.count; i++) {
        int parameter = module->scalars.items[i].parameter;
        scalars[i] = parameter >= 0 && request->sources[parameter];
    }
    return (kg_ends){sources, scalars, sinks};
}

static bool follow_float_bits(kg_function *function, const kg_request *request)
{
    kg_ends ends = find_ends(function->module, request);
    return kg_follow_float_bits(function, ends.source_buffers, ends.source_scalars,
                                ends.sink_buffers);
}

/* Provides the side buffers that prepare.h speaks of. */
static void provide_side_buffers(kg_plan *plan, size_t first)
{
    kg_quantities *q = plan->module->quantities;
    for (size_t i = first; i < plan->module->buffers.count; i++) {
        kg_buffer *side = plan->module->buffers.items[i];
        if (side->space != KG_GLOBAL)
            continue;
        const kg_quantity *count =
            kg_calculate(q, KG_QUOTIENT, kg_plan_bytes(plan, side->origin),
                         kg_number(q, (int64_t)kg_dtype_size(side->origin->dtype)));
        kg_plan_provide(plan, side, KG_KEPT,
                        kg_scaled(q, count, (int64_t)kg_dtype_size(side->dtype)));
        kg_plan_zero(plan, KG_FORWARD, side);
    }
}

static kg_modes modes_of(const kg_variant *variant)
{
    if (variant->is_second_order)
        return KG_BOTH_MODES;
    return variant->mode == KG_MODE_JVP ? KG_FORWARD_MODE : KG_REVERSE_MODE;
}

static void prepare_for_derivatives(const pipeline *p, kg_function *kernel,
                                    const kg_request *request)
{
    size_t own_buffers = p->module->buffers.count;
    if (after(p, "rules", kernel, kg_extract_rules(kernel)))
        kg_check_rules(kernel, find_ends(p->module, request), modes_of(p->program->variant));
    kg_refuse_block_handshakes(kernel);
    if (after(p, "float-bits", kernel, follow_float_bits(kernel, request)))
        clean_up(p, kernel);
    after(p, "atomic-products", kernel,
          kg_expand_atomic_products(kernel, !p->target->lacks_doubles));
    provide_side_buffers(p->plan, own_buffers);
    if (after(p, "butterflies", kernel, kg_level_butterflies(kernel)))
        clean_up(p, kernel);
    bool has_new_variables = false;
    if (is_gpu(p)) {
        optimise(p, KG_SWITCH_ROWS, "rows", kg_unroll_rows, kernel);
        has_new_variables = optimise(p, KG_SWITCH_ROWS, "privatise", kg_privatise_shared, kernel);
    }
    has_new_variables |=
        optimise(p, KG_SWITCH_OWN_OUTPUTS, "own-outputs", kg_hold_own_outputs, kernel);
    if (has_new_variables)
        optimise(p, KG_SWITCH_PROMOTE, "promote", kg_promote_private, kernel);
}

/* Only NVIDIA's GPUs promise that every thread makes progress. */
static void refuse_waiting(const pipeline *p, const kg_function *kernel)
{
    const kg_value *wait = p->target->architecture ? NULL : kg_find_wait(kernel, false);
    if (wait)
        kg_raise(p->module->arena, KG_UNSUPPORTED, wait->position,
                 "this loop waits for another thread, which on %s may not run until it ends; use a "
                 "barrier or a second launch",
                 p->program->device->backend->name);
}

static bool is_zero_winning_product(const kg_value *inst)
{
    return inst->op == KG_OP_MULZ;
}

/* A formula's gradient only runs. Its products are fused once they have been made plain. */
static bool is_written_gradient(const pipeline *p, const kg_function *function)
{
    return is_gpu(p) && p->program->variant->mode == KG_MODE_RUN &&
           kg_region_holds(function->body, is_zero_winning_product);
}

/* What all three modes do to the user's code, so that they compute the same bits. */
static void normalise(const pipeline *p, kg_function *function)
{
    optimise(p, KG_SWITCH_JOIN_BRANCHES, "join-branches", kg_join_branches, function);
    if (!is_written_gradient(p, function))
        optimise(p, KG_SWITCH_FUSE, "fuse", kg_fuse_multiply_adds, function);
    if (after(p, "converge", function, kg_converge(function, KG_WARP))) {
        clean_up(p, function);
        optimise(p, KG_SWITCH_PROMOTE, "promote", kg_promote_private, function);
    }
}

static void recognise_reductions(const pipeline *p, kg_function *function)
{
    if (optimise(p, KG_SWITCH_REDUCTIONS, "reductions", kg_recognise_reductions, function))
        optimise(p, KG_SWITCH_PRUNE_BARRIERS, "prune-barriers", kg_prune_barriers, function);
}

static void make_products_plain(const pipeline *p, kg_function *function)
{
    optimise(p, KG_SWITCH_PLAIN_PRODUCTS, "plain-products",
             is_forced() ? kg_make_all_products_plain : kg_make_products_plain, function);
}

static void try_plain_kernel(const pipeline *p, const kg_step *step)
{
    kg_function *function = step->function;
    const kg_buffer *tape = step->tape ? step->tape->words : NULL;
    if (kg_is_on(p->options->switches, KG_SWITCH_PLAIN_KERNEL) && !step->checkpoints &&
        after(p, "plain-kernel", function, kg_try_plain_kernel(function, tape, is_forced())))
        optimise(p, KG_SWITCH_PROMOTE, "promote", kg_promote_private, function);
}

/* With no other block to hide its latency, a loop is better off spending registers on that. */
static bool runs_alone(const pipeline *p, const kg_step *step)
{
    kg_quantities *q = p->module->quantities;
    /* So many threads can each have all the registers that a thread can address. */
    const int64_t roomy_threads = 256, threads = kg_most_block_threads(p->module);
    int64_t blocks = threads < roomy_threads ? roomy_threads / threads : 1;
    return kg_is_on(p->options->switches, KG_SWITCH_GROUP_TRIPS) && !step->grid[0] &&
           kg_region_holds(step->function->body, kg_is_loop) &&
           kg_likely_at_most(q, kg_grid_block_count(q),
                             kg_number(q, p->target->processors * blocks));
}

/* Metal's own arithmetic flushes. */
static void flush_subnormals(const pipeline *p, kg_function *function)
{
    if (p->target->flushes_subnormals && p->target->dialect != KG_DIALECT_METAL)
        after(p, "subnormals", function, kg_flush_subnormals(function));
}

static void lower_for_gpu(const pipeline *p, kg_step *step)
{
    kg_function *function = step->function;
    if (runs_alone(p, step))
        function->least_blocks = 1;
    after(p, "collectives", function, kg_lower_collectives(function, p->target));
    after(p, "wide-atomics", function, kg_lower_wide_atomics(step, p->target));
    after(p, "lower-reductions", function, kg_lower_reductions(function));
    after(p, "spills", function, kg_lower_spills(step, p->target));
    after(p, "block-loop", function, kg_lower_block_loop(p->plan, step));
    clean_up(p, function);
    flush_subnormals(p, function);
    if (kg_is_on(p->options->switches, KG_SWITCH_WIDE_ADDS) && p->target->architecture >= 90)
        after(p, "wide-adds", function, kg_lower_wide_adds(function, p->plan));
    if (kg_is_on(p->options->switches, KG_SWITCH_WIDE_ACCESSES))
        after(p, "wide-accesses", function, kg_line_up_accesses(function));
    after(p, "faults", function, kg_lower_faults(p->plan, function, p->kernel, &p->program->sites));
    after(p, "one-barrier", function, kg_lower_to_one_barrier(function, p->target));
    after(p, "shared-layout", function, kg_lower_shared_layout(function, p->target));
}

static void lower_for_cpu(const pipeline *p, kg_step *step)
{
    kg_function *function = step->function;
    after(p, "converge-block", function, kg_converge(function, KG_BLOCK));
    if (!p->options->trusts_indices)
        after(p, "bounds", function, kg_lower_bounds(function));
    if (p->options->settings.is_apple)
        after(p, "spills", function, kg_lower_spills(step, p->target));
    clean_up(p, function);
    flush_subnormals(p, function);
    after(p, "faults", function, kg_lower_faults(p->plan, function, p->kernel, &p->program->sites));
    if (kg_is_on(p->options->switches, KG_SWITCH_VECTOR_MATHS))
        after(p, "vector-maths", function, kg_lower_maths(function));
    if (kg_is_on(p->options->switches, KG_SWITCH_VECTORS))
        kg_choose_lanes(function, p->target);
    after(p, "threads", function, kg_lower_threads(function));
    if (kg_is_on(p->options->switches, KG_SWITCH_WORKER_SUMS))
        kg_plan_worker_sums(function);
}

/* A block that runs several of the user's can keep, in registers, what they all add to. */
static void share_blocks(const pipeline *p, kg_step *step)
{
    kg_quantities *q = p->module->quantities;
    /* A thread that does the work of several takes their registers too. */
    const uint32_t *own = p->program->variant->block;
    uint32_t threads = own[0] ? own[0] * own[1] * own[2] : kg_most_block_threads(p->module);
    int64_t resident = (int64_t)p->target->processors * (p->target->processor_threads / threads);
    if (!kg_is_on(p->options->switches, KG_SWITCH_SHARE_BLOCKS) || step->grid[0] ||
        p->target->dialect == KG_DIALECT_C || !kg_blocks_share_adds(step->function) ||
        kg_likely_at_most(q, kg_grid_block_count(q), kg_number(q, 2 * resident)))
        return;
    step->fills_chip_once = true;
    after(p, "block-loop", step->function, kg_lower_block_loop(p->plan, step));
    clean_up(p, step->function);
}

/* The forward kernel of reverse mode keeps the user's shape. */
static bool may_change_shape(const pipeline *p, const kg_step *step)
{
    return step->replays || p->program->variant->mode == KG_MODE_JVP;
}

static void join_threads(const pipeline *p, const kg_step *step)
{
    kg_function *function = step->function;
    if (!kg_is_on(p->options->switches, KG_SWITCH_JOIN_THREADS) || !may_change_shape(p, step) ||
        step->checkpoints || step->is_fallback ||
        !kg_join_threads(function, p->target, is_forced()))
        return;
    memcpy(p->module->block, function->block, sizeof function->block);
    after(p, "join-threads", function, true);
    clean_up(p, function);
    optimise(p, KG_SWITCH_HOIST, "hoist", kg_hoist, function);
    optimise(p, KG_SWITCH_MERGE_ADDS, "merge-adds", kg_merge_adds, function);
}

static void coarsen(const pipeline *p, kg_step *step)
{
    if (kg_is_on(p->options->switches, KG_SWITCH_COARSEN) && may_change_shape(p, step) &&
        after(p, "coarsen", step->function, kg_coarsen(p->plan, step, p->target)))
        clean_up(p, step->function);
}

static void stage_adds(const pipeline *p, kg_step *step)
{
    if (kg_is_on(p->options->switches, KG_SWITCH_STAGE_ADDS) && step->replays &&
        !step->checkpoints &&
        after(p, "stage-adds", step->function,
              kg_stage_adds(p->plan, step, p->target, is_forced())))
        clean_up(p, step->function);
}

static void lower_derivative(const pipeline *p, kg_step *step)
{
    kg_function *function = step->function;
    kg_find_kept_values(p->program->findings, step);
    /* A turned tile's gradient may now stay with the thread that filled the cell. */
    if (is_gpu(p) && step->replays &&
        optimise(p, KG_SWITCH_TURN_TILES, "privatise", kg_privatise_shared, function))
        optimise(p, KG_SWITCH_PROMOTE, "promote", kg_promote_private, function);
    optimise(p, KG_SWITCH_FUSE, "constant-factors", kg_gather_constant_factors, function);
    optimise(p, KG_SWITCH_REFILL_TILES, "share-tiles", kg_share_tiles_between_sweeps, function);
    optimise(p, KG_SWITCH_PRUNE_BARRIERS, "prune-barriers", kg_prune_barriers, function);
    if (is_gpu(p)) {
        optimise(p, KG_SWITCH_REDUCE_ADDS, "even-trips", kg_even_out_trips, function);
        optimise(p, KG_SWITCH_SKIP_ZEROS, "skip-zeros", kg_skip_zeros, function);
    }
    if (after(p, "stacks", function, kg_lower_stacks(p->plan, step, p->target)))
        optimise(p, KG_SWITCH_PROMOTE, "promote", kg_promote_private, function);
    if (is_gpu(p)) {
        join_threads(p, step);
        optimise(p, KG_SWITCH_REDUCE_ADDS, "align-loops", kg_align_loops, function);
        optimise(p, KG_SWITCH_REDUCE_ADDS, "join-shadows", kg_join_shadows, function);
        share_blocks(p, step);
        optimise(p, KG_SWITCH_GROUP_TRIPS, "group-trips", kg_group_trips, function);
        optimise(p, KG_SWITCH_REDUCE_ADDS, "reduce-adds", kg_reduce_adds, function);
        optimise(p, KG_SWITCH_SKIP_ZEROS, "skip-zeros", kg_skip_zeros, function);
        if (kg_is_on(p->options->switches, KG_SWITCH_SUM_WARPS))
            after(p, "sum-warps", function, kg_sum_across_warps(function, p->target));
        stage_adds(p, step);
        coarsen(p, step);
        optimise(p, KG_SWITCH_EARLY_LOADS, "early-loads", kg_load_early, function);
    }
    kg_find_accumulation(p->program->findings, step);
    if (is_gpu(p)) {
        try_plain_kernel(p, step);
        make_products_plain(p, function);
    }
    optimise(p, KG_SWITCH_FUSE, "fuse", kg_fuse_multiply_adds, function);
    optimise(p, KG_SWITCH_PROMOTE, "promote", kg_promote_private, function);
    if (is_gpu(p) && kg_is_on(p->options->switches, KG_SWITCH_SCHEDULE))
        after(p, "schedule", function, kg_relieve_registers(function, is_forced()));
}

static void lower_as_written(const pipeline *p, kg_step *step)
{
    kg_function *function = step->function;
    optimise(p, KG_SWITCH_GROUP_TRIPS, "group-trips", kg_group_trips, function);
    if (!is_written_gradient(p, function))
        return;
    try_plain_kernel(p, step);
    make_products_plain(p, function);
    optimise(p, KG_SWITCH_FUSE, "fuse", kg_fuse_multiply_adds, function);
}

static void lower(const pipeline *p, kg_step *step)
{
    kg_function *function = step->function;
    uint32_t block[3];
    memcpy(block, p->module->block, sizeof block);
    p->module->quantities->grid = step->grid;
    after(p, "differentiate", function, true);
    clean_up(p, function);
    if (differentiates(p))
        lower_derivative(p, step);
    else if (is_gpu(p))
        lower_as_written(p, step);
    if (!kg_serves_any_launch(p->module)) /* whose loops are printed with their counters */
        after(p, "expand-trips", function, kg_expand_trips(function));
    if (p->target->dialect == KG_DIALECT_C)
        lower_for_cpu(p, step);
    else
        lower_for_gpu(p, step);
    step->inputs = kg_function_inputs(function);
    p->module->quantities->grid = NULL;
    memcpy(p->module->block, block, sizeof block); /* joining threads changes it for one step */
}

/* An identifier that is unique in the file and is no library's. */
static const char *entry_name(kg_arena *arena, const char *name, size_t index)
{
    char *entry = kg_format(arena, "%s_%zu", name, index);
    for (char *c = entry; *c; c++)
        if ((unsigned char)*c > 127 || !isalnum(*c))
            *c = '_';
    return entry;
}

/* Tests set KERNGRAD_FORCE_CHECKPOINTS, to try checkpoints on loops of any length. */
static kg_step *copy_with_checkpoints(const pipeline *p, const kg_step *step)
{
    if (!kg_is_on(p->options->switches, KG_SWITCH_CHECKPOINTS) || step->kept_tape ||
        !kg_region_holds(step->function->body, kg_is_save))
        return NULL;
    kg_step *copy = KG_NEW(p->module->arena, kg_step);
    *copy = *step;
    copy->function = kg_clone_function(step->function, step->function->name);
    bool always = kg_environment("KERNGRAD_FORCE_CHECKPOINTS") != NULL;
    return after(p, "checkpoints", copy->function, kg_lower_checkpoints(copy, always)) ? copy
                                                                                       : NULL;
}

static void lower_into(const pipeline *p, kg_step *step, kg_functions *functions)
{
    lower(p, step);
    step->function->name = entry_name(p->module->arena, step->function->name, functions->count);
    KG_PUSH(p->module->arena, *functions, step->function);
}

static void print(const pipeline *p, const kg_functions *functions, kg_text *source)
{
    source->arena = p->module->arena;
    kg_emit(source, functions->items, functions->count, p->target);
    if (is_dumped(p, "source"))
        dump(p, "source", source);
}

static void lower_and_print(const pipeline *p, kg_text *source)
{
    kg_functions functions = {0}, *with_checkpoints = &p->program->with_checkpoints;
    for (kg_phase phase = 0; phase < KG_PHASE_COUNT; phase++) {
        for (size_t i = 0; i < p->plan->steps[phase].count; i++) {
            kg_step *step = p->plan->steps[phase].items[i];
            if (step->kind != KG_STEP_LAUNCH)
                continue;
            kg_step *lean = copy_with_checkpoints(p, step);
            lower_into(p, step, &functions);
            if (lean && step->tape) {
                lower_into(p, lean, with_checkpoints);
                lean->tape->position = step->tape->position;
                step->with_checkpoints = lean;
            }
        }
    }
    if (!source)
        return;
    print(p, &functions, source);
    if (with_checkpoints->count && is_dumped(p, "source"))
        print(p, with_checkpoints, &p->program->checkpoint_source);
}

static void fit_doubles(const pipeline *p, kg_function *function)
{
    if (!p->options->settings.narrows_doubles && p->target->lacks_doubles)
        kg_refuse_doubles(function);
    if (p->options->settings.narrows_doubles &&
        after(p, "doubles", function, kg_narrow_doubles(function)))
        clean_up(p, function);
}

static void tidy(const pipeline *p, kg_function *function)
{
    kg_forget_alignments(function);
    if (differentiates(p))
        kg_choose_rules(function, p->program->variant->mode == KG_MODE_JVP);
    else
        kg_remove_rule_marks(function);
    if (p->program->variant->is_second_order)
        kg_mark_rule_results(function);
    after(p, "specialise", function, true);
    clean_up(p, function);
    if (after(p, "swap-loops", function, kg_recognise_swap_loops(function)))
        clean_up(p, function);
    shape_loops(p, function);
    fit_doubles(p, function);
    if (p->options->settings.is_checked && is_gpu(p) &&
        after(p, "guards", function, kg_guard_accesses(function)))
        clean_up(p, function);
}

static void prepare_to_run(const pipeline *p, kg_function *function)
{
    tidy(p, function);
    refuse_waiting(p, function);
    normalise(p, function);
}

static void prepare_to_differentiate(const pipeline *p, kg_function *kernel,
                                     const kg_request *request)
{
    tidy(p, kernel);
    prepare_for_derivatives(p, kernel, request);
    for (size_t i = 0; i < p->module->functions.count; i++)
        normalise(p, p->module->functions.items[i]);
    recognise_reductions(p, kernel);
    if (p->program->variant->mode != KG_MODE_JVP)
        optimise(p, KG_SWITCH_ROTATE_LOOPS, "rotate-loops", kg_rotate_loops, kernel);
    if (kg_is_on(p->options->switches, KG_SWITCH_STABILISERS))
        after(p, "stabilisers", kernel, kg_detach_stabilisers(kernel, request));
}

static void differentiate_twice(const pipeline *p, kg_function *kernel, const kg_request *pull)
{
    kg_request push = make_request(p, true);
    kg_second_order order = kg_start_second_order(p->plan, pull, &push);
    prepare_to_differentiate(p, kernel, &order.both);
    kg_pair_with_tangents(p->plan, &order);
    size_t own_buffers = p->module->buffers.count;
    if (p->module->rules.count) /* whose code has not been seen yet */
        after(p, "float-bits", kernel, follow_float_bits(kernel, &order.pull_pairs));
    provide_side_buffers(p->plan, own_buffers);
    for (size_t i = 0; i < p->module->functions.count; i++) {
        kg_function *function = p->module->functions.items[i];
        after(p, "tangents", function, true);
        clean_up(p, function);
        optimise(p, KG_SWITCH_PROMOTE, "promote", kg_promote_private, function);
        optimise(p, KG_SWITCH_FUSE, "fuse", kg_fuse_multiply_adds, function);
    }
    kg_reverse_mode(p->plan, &order.pull_pairs);
    kg_finish_second_order(p->plan, &order);
}

static void reverse(const pipeline *p, kg_function *kernel, const kg_request *request)
{
    if (is_gpu(p))
        optimise(p, KG_SWITCH_GROUP_TRIPS, "group-recurrences", kg_group_recurrences, kernel);
    kg_reverse_mode(p->plan, request);
}

static void differentiate(const pipeline *p, kg_function *kernel, const kg_request *request)
{
    const kg_variant *variant = p->program->variant;
    if (variant->is_second_order) {
        differentiate_twice(p, kernel, request);
        return;
    }
    prepare_to_differentiate(p, kernel, request);
    if (variant->mode == KG_MODE_JVP)
        kg_forward_mode(p->plan, request, variant->directions);
    else
        reverse(p, kernel, request);
}

void kg_run_passes(kg_program *program, const kg_launch *launch, kg_text *source)
{
    kg_module *module = program->plan->module;
    kg_function *kernel = module->functions.items[0];
    kg_arena_limit(module->arena, kg_time_limit(KG_MOST_PASS_SECONDS),
                   kg_memory_limit(KG_MOST_PASS_MEGABYTES), kernel->position);
    kg_options options = launch->options;
    options.switches = program->variant->switches;
    program->target = kg_launch_target(launch);
    pipeline p = {program,
                  program->plan,
                  module,
                  &program->target,
                  &options,
                  kernel->name,
                  kg_environment("KERNGRAD_VALIDATE") != NULL};
    kg_mode mode = program->variant->mode;
    kg_request request = make_request(&p, false);

    if (differentiates(&p)) {
        differentiate(&p, kernel, &request);
    } else if (mode == KG_MODE_RUN) {
        prepare_to_run(&p, kernel);
        kg_plan_launch(p.plan, KG_FORWARD, kernel);
    } else {
        kg_plan_own_backward(p.plan, &request);
        prepare_to_run(&p, kernel);
        prepare_to_run(&p, module->backward);
    }
    lower_and_print(&p, source);
}
