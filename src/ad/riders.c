/* Puts an atomic minimum, maximum or exchange under a lock, together with its riders. */
#include "ad/riders.h"

#include "ad/activity.h"
#include "ir/builder.h"

enum { LOCKS = 4096 };

static bool can_lead(const kg_value *inst)
{
    return kg_atomic_selects(inst) && kg_type_is_float(inst->type) && !(inst->flags & KG_RIDES);
}

kg_value *kg_leader_of(kg_module *module, const kg_value *rider)
{
    for (kg_value *inst = rider->previous; inst; inst = inst->previous)
        if (can_lead(inst))
            return inst;
    kg_raise(module->arena, KG_INTERNAL_ERROR, rider->position,
             "this atomic has been parted from its tangent; please report this bug in kerngrad");
}

static kg_value *build_changes_cell(kg_builder *b, const kg_value *atomic, kg_value *old)
{
    if (atomic->imm == KG_COMBINE_EXCHANGE)
        return kg_int(b->module, KG_BOOL, 1);
    kg_type bits = kg_integer_type(kg_type_size(old->type));
    kg_value *after = kg_build_combine(b, (kg_combiner)atomic->imm, old, kg_arg(atomic, 1));
    return kg_build2(b, KG_OP_NE, kg_build_convert(b, KG_OP_BITCAST, bits, after),
                     kg_build_convert(b, KG_OP_BITCAST, bits, old));
}

static kg_value *build_lock_offset(kg_builder *b, const kg_value *atomic)
{
    kg_value *key = kg_build2_int(b, KG_OP_LSHR, kg_arg(atomic, 0), 2);
    if (atomic->buffer->space == KG_SHARED)
        key = kg_build2(b, KG_OP_ADD, key, kg_build2_int(b, KG_OP_MUL, kg_build_block_rank(b), 61));
    return kg_build_offset(b, kg_build2_int(b, KG_OP_AND, key, LOCKS - 1), 4);
}

static void build_fence(kg_builder *b)
{
    kg_build(b, KG_OP_FENCE, KG_VOID, 0, NULL)->imm = KG_FENCE_DEVICE;
}

/* The lock is given back in the trip that takes it, so lanes of one warp cannot deadlock. Returns a
 * builder for what follows a change of the cell. */
static kg_builder build_locked(kg_module *module, kg_buffer *locks, kg_value *atomic)
{
    kg_builder b = kg_builder_before(module, atomic);
    kg_value *offset = kg_arg(atomic, 0), *lock = build_lock_offset(&b, atomic);
    kg_value *seen = kg_undef(module, atomic->type), *worth_trying = NULL;
    if (atomic->buffer->space == KG_GLOBAL) {
        seen = kg_build_load(&b, atomic->type, atomic->buffer, offset);
        seen->flags = KG_VOLATILE;
        worth_trying = build_changes_cell(&b, atomic, seen);
    }
    kg_value *loop = kg_build_loop(&b, worth_trying, NULL);
    kg_value *old = kg_loop_add_variable(module, loop, seen);

    b = kg_builder_inside(&b, loop->regions[0]);
    kg_value *unlocked = kg_zero(module, KG_I32);
    kg_value *holder = kg_build(&b, KG_OP_COMPARE_SWAP, KG_I32, 3,
                                (kg_value *[]){lock, unlocked, kg_int(module, KG_I32, 1)});
    holder->buffer = locks;
    kg_builder held = kg_build_when(&b, kg_build2(&b, KG_OP_EQ, holder, unlocked));
    build_fence(&held);
    kg_value *returned =
        kg_build_atomic(&held, (kg_combiner)atomic->imm, atomic->buffer, offset, kg_arg(atomic, 1));
    kg_builder won = kg_build_when(&held, build_changes_cell(&held, atomic, returned));
    build_fence(&held);
    kg_build_atomic(&held, KG_COMBINE_EXCHANGE, locks, lock, unlocked);

    kg_loop_set_next(old, kg_export(module, returned, old));
    kg_loop_set_go(loop, kg_build2(&b, KG_OP_NE, holder, unlocked));
    kg_replace(atomic, kg_loop_final(old));
    kg_remove(atomic);
    return won;
}

void kg_lock_riders(kg_plan *plan, kg_provider provider)
{
    kg_module *module = plan->module;
    kg_function *kernel = module->functions.items[0];
    kg_values riders = {0}, leaders = {0};
    KG_WALK (inst, kernel->body) {
        if (inst->flags & KG_RIDES) {
            KG_PUSH(module->scratch, riders, inst);
            KG_PUSH(module->scratch, leaders, kg_leader_of(module, inst));
        }
    }
    if (riders.count == 0)
        return;
    kg_buffer *locks = kg_plan_add_buffer(plan, "locks", KG_ROLE_INTERNAL, KG_DTYPE_INT32, provider,
                                          kg_number(module->quantities, (int64_t)LOCKS * 4));
    kg_plan_zero(plan, KG_FORWARD, locks);
    kg_plan_do_last_first(plan, KG_FORWARD);
    kg_builder won = {0};
    for (size_t i = 0; i < riders.count; i++) {
        if (i == 0 || leaders.items[i] != leaders.items[i - 1])
            won = build_locked(module, locks, leaders.items[i]);
        riders.items[i]->flags = 0;
        kg_remove(riders.items[i]);
        kg_insert(won.region, NULL, riders.items[i]);
    }
    kg_resolve_region(kernel->body);
}
