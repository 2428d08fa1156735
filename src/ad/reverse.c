/* Reverse mode: builds each function's backward kernel, then plans the copies, logs and fills that
 * those kernels turn out to need. */
#include "ad/accumulate.h"
#include "ad/defer_adds.h"
#include "ad/handover.h"
#include "ad/kept_tape.h"
#include "ad/rules.h"
#include "analysis/effects.h"
#include "opt/opt.h"

/* A scalar's gradient is summed in a buffer of one element. */
typedef struct scalar_gradient {
    const kg_value *scalar;
    kg_buffer *sum, *wanted;
} scalar_gradient;

typedef struct reverse {
    kg_plan *plan;
    kg_module *module;
    const kg_request *request;
    kg_activity *activity;
    kg_shadows *shadows;
    KG_VECTOR(scalar_gradient) scalars;
    kg_map witnesses;
    size_t function_count; /* the user's */
} reverse;

static kg_buffer *add_cell(kg_plan *plan, const char *name, kg_type type, kg_provider provider)
{
    return kg_plan_add_buffer(plan, name, KG_ROLE_SHADOW, kg_type_dtype(type), provider,
                              kg_number(plan->module->quantities, kg_type_size(type)));
}

static void add_scalar_gradients(reverse *r)
{
    kg_module *module = r->module;
    for (size_t i = 0; i < module->scalars.count; i++) {
        const kg_scalar *scalar = &module->scalars.items[i];
        if (scalar->parameter < 0 || !r->request->sources[scalar->parameter])
            continue;
        kg_type type = kg_dtype_type(scalar->dtype), wide = kg_derivative_type(type);
        const char *name = kg_format(module->arena, "d_%s", scalar->name);
        kg_buffer *wanted = r->plan->wanted[scalar->parameter] =
            add_cell(r->plan, name, type, KG_FROM_CALLER);
        kg_buffer *sum = wide == type ? wanted : add_cell(r->plan, name, wide, KG_TEMPORARY);
        KG_PUSH(module->arena, r->scalars,
                (scalar_gradient){kg_leaf(module, KG_OP_SCALAR, type, i, NULL), sum, wanted});
    }
}

/* A buffer that only takes atomic adds never changes its shadow, which can be the seed itself. */
static void choose_read_only_shadows(const reverse *r)
{
    for (size_t i = 0; i < r->shadows->count; i++)
        r->shadows->of[i].is_read_only = true;
    for (size_t i = 0; i < r->module->functions.count; i++)
        KG_WALK (inst, r->module->functions.items[i]->body)
            if (inst->op == KG_OP_STORE || kg_atomic_selects(inst) ||
                (inst->op == KG_OP_LOAD && kg_is_active(r->activity, inst)))
                r->shadows->of[inst->buffer->id].is_read_only = false;
}

static void zero_local_shadows(const kg_sweep *s, kg_builder *b, const uint8_t *uses)
{
    bool any_shared = false;
    for (size_t i = 0; i < s->shadows->count; i++) {
        const kg_shadow *shadow = &s->shadows->of[i];
        if (!uses[i] || !shadow->buffer || shadow->buffer->space == KG_GLOBAL)
            continue;
        kg_build_zero_fill(b, shadow->buffer, shadow->cell);
        any_shared |= shadow->buffer->space == KG_SHARED;
    }
    if (any_shared)
        kg_build_barrier(b);
}

static void sum_scalar_gradients(const reverse *r, const kg_sweep *s, kg_builder *b)
{
    for (size_t i = 0; i < r->scalars.count; i++) {
        kg_value *adjoint = kg_adjoint(s, r->scalars.items[i].scalar);
        if (!adjoint)
            continue;
        b->position = r->module->scalars.items[r->scalars.items[i].scalar->imm].position;
        if (kg_is_on(r->request->switches, KG_SWITCH_REDUCE_ADDS) && r->request->is_for_gpu) {
            kg_build_atomic(b, KG_COMBINE_ADD, r->scalars.items[i].sum, kg_zero(r->module, KG_I64),
                            adjoint);
            continue;
        }
        kg_value *sum = kg_build_reduce(b, KG_OP_BLOCK_REDUCE, KG_COMBINE_ADD, adjoint);
        kg_builder first = kg_build_when(b, kg_build2_int(b, KG_OP_EQ, kg_build_thread_rank(b), 0));
        kg_build_atomic(&first, KG_COMBINE_ADD, r->scalars.items[i].sum, kg_zero(r->module, KG_I64),
                        sum);
    }
}

/* Leaves what the reverse sweep turns out to need. */
static void trim_backward(kg_sweep *s, kg_value *fits)
{
    kg_switches switches = s->request->switches;
    bool may_split = kg_is_on(switches, KG_SWITCH_KEEP_TAPE) && kg_open_sweep_split(s);
    kg_drop_needless_undoing(s);
    kg_clean_up(s->function);
    if (kg_is_on(switches, KG_SWITCH_PACK_SAVES))
        kg_pack_saves(s);
    if (may_split) {
        s->split = kg_copy_forward_sweep(s);
        kg_clean_up(s->function);
    }
    if (!kg_region_holds(s->function->body, kg_is_save)) {
        kg_replace(fits, kg_int(s->module, KG_BOOL, 1));
        kg_remove(fits);
        kg_resolve_region(s->function->body);
        kg_clean_up(s->function);
    }
}

static void build_backward(const reverse *r, kg_sweep *s, const kg_function *user,
                           const bool *written_later)
{
    kg_module *module = r->module;
    const kg_map empty = {.module = module};
    *s = (kg_sweep){module,
                    r->plan,
                    r->request,
                    r->activity,
                    r->shadows,
                    .sources = empty,
                    .replayed = empty,
                    .kept = empty,
                    .reversed_loops = empty,
                    .inverted_loops = empty,
                    .exit_tests = empty,
                    .settled = empty,
                    .repeatable = empty,
                    .undoing = empty,
                    .adjoints = empty};
    s->user = user;
    s->witnesses = &r->witnesses;
    s->is_only_function = r->function_count == 1;
    kg_build_forward_sweep(s, user, written_later);
    kg_track_extrema(s);
    kg_choose_refills(s);
    kg_choose_what_to_undo(s);
    kg_choose_inversions(s);

    /* Built apart, so that the sweep does not run into its own output. */
    kg_region reversed = {0};
    kg_builder b = {module, &reversed, NULL, user->position};
    zero_local_shadows(s, &b, kg_buffer_uses(module, user->body));
    kg_reverse_region(s, &b, s->function->body);
    sum_scalar_gradients(r, s, &b);

    b = kg_builder_at_end(module, s->function->body);
    kg_value *fits = kg_build(&b, KG_OP_SAVES_FIT, KG_BOOL, 0, NULL);
    fits->flags = KG_BLOCK_UNIFORM;
    kg_splice(kg_build_when(&b, fits).region, NULL, &reversed);
    kg_finish_rules(s->function);
    trim_backward(s, fits);
}

/* The copy of the forward sweep would not store them, so it cannot become the forward kernel. */
static void keep_summaries(kg_sweep *s)
{
    size_t allocations = s->plan->allocations.count;
    if (kg_is_on(s->request->switches, KG_SWITCH_SUMMARIES))
        kg_keep_summaries(s);
    if (s->plan->allocations.count != allocations)
        s->split = NULL;
}

/* The user's function becomes the forward kernel: it logs what the backward kernel reads. */
static void add_log_writes(kg_sweep *s)
{
    KG_WALK (inst, s->function->body) {
        kg_value *source = inst->op == KG_OP_LOG_READ ? s->edges.items[inst->imm] : NULL;
        if (!source)
            continue;
        kg_builder b = kg_builder_after(s->module, source);
        kg_build(&b, KG_OP_LOG_WRITE, KG_VOID, 1, &source)->imm = inst->imm;
        s->edges.items[inst->imm] = NULL;
        inst->flags |= KG_LOGGED;
    }
}

/* Each of these needs the seeds read in place, and leaves more adds that can become stores. */
static void move_global_adds(const reverse *r, kg_sweep *s)
{
    kg_switches on = r->request->switches;
    if (kg_is_on(on, KG_SWITCH_OWNERSHIP))
        kg_use_ownership(s->function, r->shadows, true);
    if (r->request->is_for_gpu && kg_is_on(on, KG_SWITCH_DEFER_ADDS) &&
        kg_is_on(on, KG_SWITCH_MERGE_ADDS) && kg_defer_adds(s->function)) {
        kg_clean_up(s->function);
        kg_merge_adds(s->function);
    }
    if (kg_is_on(on, KG_SWITCH_GATHER))
        kg_gather_adds(s->function, r->shadows);
    if (kg_is_on(on, KG_SWITCH_OWNERSHIP) && kg_is_on(on, KG_SWITCH_LATE_ADDS))
        s->late = kg_postpone_adds(s->function, r->shadows);
}

static void plan_accumulation(const reverse *r, kg_sweep *s)
{
    const kg_request *request = r->request;
    kg_switches on_gpu = request->is_for_gpu ? request->switches : 0;
    if (kg_is_on(on_gpu, KG_SWITCH_TURN_TILES) && kg_turn_tiles(s->function)) {
        kg_clean_up(s->function);
        kg_lay_out_tiles(s->function);
        kg_clean_up(s->function);
    }
    if (kg_is_on(request->switches, KG_SWITCH_MERGE_ADDS))
        kg_merge_adds(s->function);
    if (!s->is_only_function)
        return;
    const kg_split *split =
        kg_is_on(on_gpu, KG_SWITCH_SPLIT_LOOP) ? kg_find_split(s->function, request->target) : NULL;
    if (!split)
        move_global_adds(r, s);
    if (kg_is_on(request->switches, KG_SWITCH_OWNERSHIP))
        kg_use_ownership(s->function, r->shadows, split != NULL);
    if (split && kg_apply_split(s->function, split))
        s->parts = split->parts;
    if (kg_is_on(request->switches, KG_SWITCH_NARROW_STORES))
        kg_narrow_shadows(s->function, r->shadows);
}

static void plan_copy_of(kg_plan *plan, kg_phase phase, kg_buffer *copy, kg_buffer *from)
{
    kg_plan_provide(plan, copy, phase == KG_FORWARD ? KG_KEPT : KG_TEMPORARY,
                    kg_plan_bytes(plan, from));
    kg_plan_copy(plan, phase, copy, from);
}

static bool is_used(const uint8_t *uses, const kg_buffer *buffer)
{
    return buffer && uses[buffer->id];
}

static void plan_forward(kg_sweep *s, kg_function *user)
{
    const uint8_t *uses = kg_buffer_uses(s->module, s->function->body);
    for (size_t i = 0; i < s->shadows->count; i++)
        if (is_used(uses, s->views[i].saved) || is_used(uses, s->views[i].scratch))
            plan_copy_of(s->plan, KG_FORWARD, s->views[i].saved, s->module->buffers.items[i]);
    s->forward_step = kg_plan_launch(s->plan, KG_FORWARD, user);
    s->forward_step->kept_tape = s->split ? s->split->tape : NULL;
    for (size_t i = 0; i < s->shadows->count; i++)
        if (s->views[i].final && is_used(uses, s->views[i].claims))
            plan_copy_of(s->plan, KG_FORWARD, s->views[i].final, s->module->buffers.items[i]);
}

static void plan_backward(const kg_sweep *s)
{
    const uint8_t *uses = kg_buffer_uses(s->module, s->function->body);
    for (size_t i = 0; i < s->shadows->count; i++) {
        const kg_view *view = &s->views[i];
        if (is_used(uses, view->scratch))
            plan_copy_of(s->plan, KG_BACKWARD, view->scratch, view->saved);
        if (view->final && is_used(uses, view->claims))
            plan_copy_of(s->plan, KG_BACKWARD, view->claims, view->final);
    }
    if (s->split) {
        kg_step *quick = kg_plan_launch(s->plan, KG_BACKWARD, s->split->quick);
        quick->replays = s->forward_step;
        quick->kept_tape = s->split->tape;
    }
    kg_step *step = kg_plan_launch(s->plan, KG_BACKWARD, s->function);
    step->is_fallback = s->split != NULL;
    step->replays = s->forward_step;
    for (unsigned axis = 0; s->parts && axis < 3; axis++)
        step->grid[axis] =
            axis == 2 ? s->parts : kg_launch_fact(s->module->quantities, KG_GRID_BLOCKS, axis);
    if (s->late)
        kg_plan_launch(s->plan, KG_BACKWARD, s->late);
}

static void plan_backups(kg_plan *plan, const bool *written, size_t count)
{
    kg_module *module = plan->module;
    for (size_t i = 0; i < count; i++) {
        kg_buffer *own = module->buffers.items[i];
        if (written[i] && own->space == KG_GLOBAL)
            kg_plan_add_copy(plan, &plan->backups, own);
    }
}

void kg_reverse_mode(kg_plan *plan, const kg_request *request)
{
    kg_module *module = plan->module;
    reverse r = {plan, module, request, kg_analyse_activity(module, request), .shadows = NULL};
    r.witnesses = kg_add_witnesses(plan, r.activity);
    r.shadows = kg_find_shadows(plan, r.activity, request->sinks, request->sources, 0);
    choose_read_only_shadows(&r);
    kg_place_shadows(r.shadows);
    add_scalar_gradients(&r);

    size_t count = r.function_count = module->functions.count;
    kg_sweep *sweeps = KG_NEW_ARRAY(module->scratch, kg_sweep, count);
    bool *written_later = KG_NEW_ARRAY(module->scratch, bool, r.shadows->count);
    for (size_t i = count; i-- > 0;) {
        kg_function *user = module->functions.items[i];
        KG_WALK (inst, user->body)
            if (kg_writes_memory(inst))
                written_later[inst->buffer->id] = true;
        build_backward(&r, &sweeps[i], user, written_later);
        keep_summaries(&sweeps[i]);
        add_log_writes(&sweeps[i]);
        kg_remove_rule_marks(user);
        plan_accumulation(&r, &sweeps[i]);
        if (sweeps[i].split && !kg_finish_sweep_split(&sweeps[i], user))
            sweeps[i].split = NULL;
    }

    plan_backups(plan, written_later, r.shadows->count);
    for (size_t i = 0; i < count; i++)
        plan_forward(&sweeps[i], module->functions.items[i]);
    kg_plan_shadow_starts(r.shadows, KG_BACKWARD);
    for (size_t i = 0; i < r.scalars.count; i++)
        kg_plan_zero(plan, KG_BACKWARD, r.scalars.items[i].sum);
    for (size_t i = count; i-- > 0;)
        plan_backward(&sweeps[i]);
    kg_plan_shadow_ends(r.shadows, KG_BACKWARD);
    for (size_t i = 0; i < r.scalars.count; i++)
        if (r.scalars.items[i].sum != r.scalars.items[i].wanted)
            kg_plan_conversion(plan, KG_BACKWARD, r.scalars.items[i].wanted,
                               r.scalars.items[i].sum);
}
