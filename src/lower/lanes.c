/* Makes the threads of a vector take every branch and loop together, under a mask.
 *
 *   if (c) A else B      becomes   if (any(c)) A under c;  if (any(!c)) B under !c;  select
 *   while (go) body      becomes   while (any(go)) body under go, which keeps the others' variables
 *
 * Arithmetic runs in all lanes, on or off. What has an effect, or costs much, obeys the mask.
 */
#include "lower/lanes.h"

#include "analysis/effects.h"
#include "analysis/varying.h"
#include "lower/lower.h"

enum {
    FEWEST_LANES = 4,
    MOST_ACCESSES = 600, /* each may be printed twice, and the C compiler's time must be bounded */
    SMALL_ARM = 12
};

/* ---- Choosing ---- */

static bool may_poll(const kg_value *inst, const uint32_t *uses)
{
    bool polls = inst->op == KG_OP_ATOMIC ? !kg_type_is_float(inst->type) && uses[inst->id] > 0
                                          : inst->op == KG_OP_LOAD && inst->flags & KG_VOLATILE;
    for (const kg_value *loop = kg_enclosing_loop(inst->parent); polls && loop;
         loop = kg_enclosing_loop(loop->parent))
        if (!kg_is_int(loop->regions[0]->yields.items[0], 1))
            return true;
    return false;
}

bool kg_may_hold_locks(const kg_function *function)
{
    const uint32_t *uses = kg_count_uses(function);
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_FENCE || inst->op == KG_OP_COMPARE_SWAP || may_poll(inst, uses))
            return true;
    return false;
}

bool kg_choose_lanes(kg_function *function, const kg_target *target)
{
    size_t accesses = 0;
    size_t operations[KG_TYPE_COUNT] = {0};
    KG_WALK (inst, function->body) {
        accesses += kg_class(inst) == KG_CLASS_MEMORY;
        operations[inst->type]++;
    }
    uint32_t row = function->module->block[0];
    uint32_t lanes = target->vector_bytes / 4;
    if (lanes > FEWEST_LANES && (row < lanes || 4 * operations[KG_F64] > operations[KG_F32]))
        lanes = FEWEST_LANES;
    bool suits = row >= FEWEST_LANES && lanes >= FEWEST_LANES && accesses <= MOST_ACCESSES &&
                 !kg_may_hold_locks(function);
    function->lanes = suits ? lanes : 1;
    return suits;
}

/* ---- Masks ---- */

bool kg_varies(const kg_fitter *f, const kg_value *value)
{
    if (kg_class(value) == KG_CLASS_LEAF)
        return value->op == KG_OP_LANE;
    return value->id >= f->analysed || f->varies[value->id];
}

kg_value *kg_build_both(kg_builder *b, kg_value *x, kg_value *y)
{
    if (!x || kg_is_int(x, 1))
        return y;
    return !y || x == y || kg_is_int(y, 1) ? x : kg_build2(b, KG_OP_AND, x, y);
}

kg_value *kg_build_any_lane(kg_builder *b, kg_value *condition)
{
    return kg_build2_int(b, KG_OP_NE, kg_build_ballot(b, condition), 0);
}

kg_value *kg_build_all_lanes(const kg_fitter *f, kg_builder *b, kg_value *condition)
{
    return kg_build2_int(b, KG_OP_EQ, kg_build_ballot(b, condition), (1 << f->lanes) - 1);
}

kg_value *kg_build_lane_total(kg_builder *b, uint32_t lanes, kg_combiner combiner, kg_value *value)
{
    if (lanes == 1)
        return value;
    for (uint32_t distance = lanes / 2; distance > 0; distance /= 2) {
        kg_value *step = kg_int(b->module, KG_I32, distance);
        value = kg_build_combine(b, combiner, value,
                                 kg_build_shuffle(b, KG_OP_SHUFFLE_XOR, value, step, (int)lanes));
    }
    return kg_build_shuffle(b, KG_OP_SHUFFLE_INDEX, value, kg_zero(b->module, KG_I32), (int)lanes);
}

/* ---- Control ---- */

static void fit_region(kg_fitter *f, kg_region *region, kg_mask mask);

/* A maths function that no vector has is a call, which a stray operand may keep busy for long. */
static bool is_call(const kg_value *inst)
{
    return kg_class(inst) == KG_CLASS_MATH && inst->op != KG_OP_SQRT && inst->op != KG_OP_FLOOR &&
           inst->op != KG_OP_CEIL && inst->op != KG_OP_FTRUNC && inst->op != KG_OP_RINT;
}

static bool needs_no_mask(const kg_region *arm)
{
    int size = 0;
    KG_FOR_EACH (inst, arm)
        if (!kg_op_is_pure(inst->op) || is_call(inst) || ++size > SMALL_ARM)
            return false;
    return true;
}

/* Moves an arm in front of its `if`, and leaves its yields visible there. */
static void move_arm_out(kg_fitter *f, kg_region *arm, kg_value *condition, kg_mask outer)
{
    kg_builder b = kg_builder_before(f->module, arm->owner);
    if (needs_no_mask(arm)) {
        fit_region(f, arm, outer);
        kg_splice(b.region, b.before, arm);
        return;
    }
    kg_value *on = kg_build_both(&b, outer.on, condition);
    fit_region(f, arm, (kg_mask){on, kg_build_all_lanes(f, &b, on)});
    kg_value *guard = kg_build_if(&b, kg_build_any_lane(&b, on));
    kg_splice(guard->regions[0], NULL, arm);
    for (size_t i = 0; i < arm->yields.count; i++) {
        kg_value **yield = &arm->yields.items[i];
        if (kg_is_inside(*yield, guard))
            *yield =
                kg_if_add_result(f->module, guard, *yield, kg_undef(f->module, (*yield)->type));
    }
}

static void fit_branch(kg_fitter *f, kg_value *branch, kg_mask mask)
{
    kg_builder b = kg_builder_before(f->module, branch);
    kg_value *condition = kg_arg(branch, 0);
    move_arm_out(f, branch->regions[0], condition, mask);
    move_arm_out(f, branch->regions[1], kg_build_not(&b, condition), mask);
    for (size_t i = 0; i < branch->results.count; i++) {
        kg_value *x = branch->regions[0]->yields.items[i];
        kg_value *y = branch->regions[1]->yields.items[i];
        kg_replace(branch->results.items[i], y->op == KG_OP_UNDEF && kg_varies(f, x)
                                                 ? x
                                                 : kg_build_select(&b, condition, x, y));
    }
    kg_remove(branch);
}

/* Adds a variable that each lane leaves as it was in its own last trip, to stand for a result. */
static void keep_for_each_lane(kg_builder *end, kg_value *on, size_t index, kg_value *initial,
                               kg_value *next)
{
    kg_value *loop = on->owner;
    kg_value *kept = kg_loop_add_variable(end->module, loop, initial);
    kg_loop_set_next(kept, kg_build_select(end, on, next, kept));
    kg_value *old = loop->results.items[index];
    kg_value *unused = loop->results.items[index] =
        kg_value_create(end->module, KG_OP_RESULT, old->type);
    unused->owner = loop;
    unused->imm = index;
    kg_replace(old, kg_loop_final(kept));
}

static void keep_variables(kg_fitter *f, kg_builder *end, kg_value *on, kg_value *made)
{
    kg_value *loop = on->owner;
    for (size_t i = 0; i < on->imm; i++) {
        kg_value *param = end->region->params.items[i];
        kg_value *next = i ? end->region->yields.items[i] : made;
        if (kg_varies(f, param))
            kg_loop_set_next(param, kg_build_select(end, on, next, param));
        else if (f->uses[loop->results.items[i]->id] > 0)
            keep_for_each_lane(end, on, i, i ? kg_arg(loop, i) : kg_zero(f->module, made->type),
                               next);
    }
}

static void fit_loop(kg_fitter *f, kg_value *loop, kg_mask mask)
{
    kg_region *body = loop->regions[0];
    kg_value *limit = kg_loop_limit(loop);
    bool own_limits = kg_varies(f, limit);
    kg_builder before = kg_builder_before(f->module, loop);
    kg_value *enters = kg_build_both(&before, mask.on, kg_arg(loop, 0));
    if (own_limits)
        enters = kg_build_both(&before, enters, kg_build2_int(&before, KG_OP_NE, limit, 0));
    kg_value *on = kg_loop_add_variable(f->module, loop, enters);
    on->name = "on";

    kg_region head = {0};
    kg_builder start = kg_builder_inside(&before, &head);
    fit_region(f, body, (kg_mask){on, kg_build_all_lanes(f, &start, on)});
    kg_splice(body, body->first, &head);

    kg_builder end = kg_builder_at_end(f->module, body);
    kg_value *made = kg_build2_int(&end, KG_OP_ADD, kg_loop_trip(loop), 1);
    kg_value *again = kg_build_both(&end, on, body->yields.items[0]);
    if (own_limits) {
        again = kg_build_both(&end, again, kg_build2(&end, KG_OP_NE, made, limit));
        loop->args.items[loop->args.count - 1] = kg_int(f->module, limit->type, -1);
    }
    keep_variables(f, &end, on, made);
    kg_loop_set_next(on, again);
    kg_loop_set_go(loop, kg_build_any_lane(&end, again));
    loop->args.items[0] = kg_build_any_lane(&before, enters);
}

static void fit_instruction(kg_fitter *f, kg_value *inst, kg_mask mask)
{
    if (kg_is_check(inst)) {
        kg_fit_check(f, inst, mask);
    } else if (!kg_varies(f, inst) || kg_class(inst) == KG_CLASS_WARP) {
        KG_FOR_EACH_REGION (inner, inst)
            fit_region(f, inner, mask);
    } else if (kg_class(inst) == KG_CLASS_CONTROL) {
        (inst->op == KG_OP_IF ? fit_branch : fit_loop)(f, inst, mask);
    } else if (kg_class(inst) == KG_CLASS_MEMORY) {
        kg_fit_access(f, NULL, inst, mask);
    } else if (kg_op_is_pure(inst->op) && !is_call(inst)) {
        kg_note_line(f, inst);
    } else {
        kg_take_turns(f, inst, inst, mask);
    }
}

static void fit_region(kg_fitter *f, kg_region *region, kg_mask mask)
{
    for (kg_value *inst = region->first, *next = NULL; inst; inst = next) {
        next = inst->next;
        kg_resolve_all(&inst->args);
        if (next)
            kg_resolve_all(&next->args);
        if (next && kg_varies(f, inst) && kg_checks_bounds_of(inst, next)) {
            kg_value *access = next;
            next = access->next;
            kg_fit_access(f, inst, access, mask);
        } else {
            fit_instruction(f, inst, mask);
        }
    }
    kg_resolve_all(&region->yields);
}

/* A vector is updated under a lock, which keeps out only other holders of locks. That is enough for
 * a shadow, which no other launch can touch, if it takes nothing but adds and exchanges. */
static const bool *find_true_atomics(const kg_function *function)
{
    const kg_module *module = function->module;
    bool *needs = KG_NEW_ARRAY(module->scratch, bool, module->buffers.count);
    KG_WALK (inst, function->body) {
        if (!kg_writes_memory(inst) || inst->op == KG_OP_STORE || inst->buffer->space != KG_GLOBAL)
            continue;
        bool is_simple = inst->op == KG_OP_ATOMIC && kg_type_size(inst->type) >= 4 &&
                         (inst->imm == KG_COMBINE_ADD || inst->imm == KG_COMBINE_EXCHANGE);
        needs[inst->buffer->id] |= !is_simple || inst->buffer->role != KG_ROLE_SHADOW;
    }
    return needs;
}

void kg_fit_to_lanes(kg_function *function)
{
    kg_module *module = function->module;
    kg_spell_out_choices(function);
    kg_fitter f = {.module = module,
                   .lanes = function->lanes,
                   .lane = kg_leaf(module, KG_OP_LANE, KG_I32, function->lanes, NULL),
                   .lines = {.module = module},
                   .copies = {.module = module}};
    kg_builder start = kg_builder_at_start(module, function->body);
    f.exists = kg_build2_int(&start, KG_OP_SLT, f.lane, f.lanes);
    f.needs_atomics = find_true_atomics(function);
    f.analysed = module->value_count;
    f.varies = kg_find_varying(function);
    f.uses = kg_count_uses(function);
    fit_region(&f, function->body, (kg_mask){0});
    kg_resolve_region(function->body);
}
