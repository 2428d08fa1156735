/* Which threads agree on each value. Every value starts as agreed by the whole launch, and moves to
 * smaller groups until nothing changes. */
#include "analysis/uniformity.h"

#include "analysis/effects.h"
#include "analysis/range.h"

enum { WARP_BITS = 5, DEEPEST_SUM = 6 };

struct kg_uniformity {
    const kg_module *module;
    const uint8_t *buffer_uses;
    uint8_t *groups;
    uint32_t count;
    bool has_new_variable; /* some loop's variable has narrowed since its body was visited */
};

/* How far apart in rank two neighbours along `axis` are. */
static uint32_t axis_stride(const kg_module *module, uint64_t axis)
{
    return axis == 0 ? 1 : axis == 1 ? module->block[0] : module->block[0] * module->block[1];
}

static kg_group leaf_group(const kg_module *module, const kg_value *leaf)
{
    if (leaf->op == KG_OP_THREAD_INDEX) {
        if (module->block[leaf->imm] == 1)
            return KG_LAUNCH;
        uint32_t stride = axis_stride(module, leaf->imm);
        return stride && stride % KG_WARP_THREADS == 0 ? KG_WARP : KG_THREAD;
    }
    return leaf->op == KG_OP_BLOCK_INDEX || leaf->op == KG_OP_SLOT ? KG_BLOCK : KG_LAUNCH;
}

kg_group kg_value_group(const kg_uniformity *uniformity, const kg_value *value)
{
    if (kg_class(value) == KG_CLASS_LEAF)
        return leaf_group(uniformity->module, value);
    return value->id < uniformity->count ? uniformity->groups[value->id] : KG_THREAD;
}

kg_group kg_control_group(const kg_uniformity *uniformity, const kg_value *control)
{
    kg_group group = kg_value_group(uniformity, kg_arg(control, 0));
    if (control->op == KG_OP_IF)
        return group;
    group = kg_narrower_group(group, kg_value_group(uniformity, kg_loop_limit(control)));
    return kg_narrower_group(group,
                             kg_value_group(uniformity, control->regions[0]->yields.items[0]));
}

kg_group kg_region_group(const kg_uniformity *uniformity, const kg_region *region)
{
    kg_group group = KG_LAUNCH;
    for (; region && region->owner; region = kg_region_parent(region))
        group = kg_narrower_group(group, kg_control_group(uniformity, region->owner));
    return group;
}

static bool is_whole_warps(const kg_uniformity *u, const kg_value *value)
{
    return kg_value_group(u, value) <= KG_WARP && kg_known_low_zeros(value) >= WARP_BITS;
}

/* Reads `value` as a sum of thread indices and of multiples of 32 that the warp agrees on. */
static bool add_thread_terms(const kg_uniformity *u, const kg_value *value, uint64_t scale,
                             uint64_t terms[3], int depth)
{
    if (kg_value_group(u, value) <= KG_WARP)
        return scale % KG_WARP_THREADS == 0 || is_whole_warps(u, value);
    if (value->op == KG_OP_THREAD_INDEX) {
        terms[value->imm] += scale;
        return true;
    }
    if (depth == 0)
        return false;
    if (value->op == KG_OP_SEXT || value->op == KG_OP_ZEXT)
        return scale == 1 && add_thread_terms(u, kg_arg(value, 0), scale, terms, depth - 1);
    if (value->op == KG_OP_MUL && kg_is_const(kg_arg(value, 1)))
        return add_thread_terms(u, kg_arg(value, 0), scale * kg_arg(value, 1)->imm, terms,
                                depth - 1);
    return value->op == KG_OP_ADD &&
           add_thread_terms(u, kg_arg(value, 0), scale, terms, depth - 1) &&
           add_thread_terms(u, kg_arg(value, 1), scale, terms, depth - 1);
}

/* Whether the lanes of a warp differ in the low five bits of `value` alone. */
static bool differs_by_lane(const kg_uniformity *u, const kg_value *value)
{
    const kg_module *module = u->module;
    uint64_t terms[3] = {0};
    if (!module->block[0] || !add_thread_terms(u, value, 1, terms, DEEPEST_SUM))
        return false;
    for (unsigned axis = 0; axis < 3; axis++) {
        uint32_t stride = axis_stride(module, axis);
        if (module->block[axis] > 1 && stride % KG_WARP_THREADS != 0 && terms[axis] != stride)
            return false;
    }
    return true;
}

/* `rank / 32`, `rank < 64` and the like. */
static bool ignores_lane(const kg_uniformity *u, const kg_value *inst)
{
    if (inst->args.count != 2)
        return false;
    const kg_value *x = kg_arg(inst, 0), *y = kg_arg(inst, 1);
    switch (inst->op) {
    case KG_OP_LSHR:
    case KG_OP_ASHR: return kg_is_const(y) && y->imm >= WARP_BITS && differs_by_lane(u, x);
    case KG_OP_SDIV:
        /* Signed division rounds toward zero, which splits a warp of negative numbers. */
        return kg_value_range(u->module, x).low >= 0 && is_whole_warps(u, y) &&
               differs_by_lane(u, x);
    case KG_OP_UDIV:
    case KG_OP_AND:
    case KG_OP_SLT:
    case KG_OP_ULT: return is_whole_warps(u, y) && differs_by_lane(u, x);
    case KG_OP_SLE:
    case KG_OP_ULE: return is_whole_warps(u, x) && differs_by_lane(u, y);
    default: return false;
    }
}

static kg_group load_group(const kg_uniformity *u, const kg_value *load)
{
    unsigned uses = u->buffer_uses[load->buffer->id];
    if (load->buffer->space == KG_PRIVATE || uses & (KG_UPDATED | KG_POLLED))
        return KG_THREAD;
    return kg_narrower_group(kg_value_group(u, kg_arg(load, 0)),
                             uses & KG_STORED ? KG_BLOCK : KG_LAUNCH);
}

static kg_group instruction_group(const kg_uniformity *u, const kg_value *inst)
{
    if (kg_op_is_pure(inst->op) || kg_class(inst) == KG_CLASS_RULE) {
        kg_group group = KG_LAUNCH;
        for (size_t i = 0; i < inst->args.count; i++)
            group = kg_narrower_group(group, kg_value_group(u, kg_arg(inst, i)));
        return group == KG_THREAD && ignores_lane(u, inst) ? KG_WARP : group;
    }
    switch (inst->op) {
    case KG_OP_LOAD: return load_group(u, inst);
    case KG_OP_BARRIER_COUNT:
    case KG_OP_BLOCK_REDUCE: return KG_BLOCK;
    case KG_OP_WARP_REDUCE: return KG_WARP;
    case KG_OP_BALLOT: return kg_narrower_group(KG_WARP, kg_value_group(u, kg_arg(inst, 1)));
    case KG_OP_SHUFFLE_INDEX:
        if (!kg_is_int(kg_arg(inst, 2), KG_WARP_THREADS))
            return KG_THREAD;
        return kg_narrower_group(kg_narrower_group(KG_WARP, kg_value_group(u, kg_arg(inst, 1))),
                                 kg_value_group(u, kg_arg(inst, 3)));
    default: return KG_THREAD;
    }
}

static void narrow_to(kg_uniformity *u, const kg_value *value, kg_group group)
{
    if (value->flags & KG_BLOCK_UNIFORM && group > KG_BLOCK)
        group = KG_BLOCK;
    if (value->flags & KG_WARP_UNIFORM && group > KG_WARP)
        group = KG_WARP;
    if (group > u->groups[value->id]) {
        u->groups[value->id] = (uint8_t)group;
        u->has_new_variable |= value->op == KG_OP_PARAM;
    }
}

static void visit_control(kg_uniformity *u, const kg_value *control)
{
    for (size_t i = 0; i < control->results.count; i++) {
        kg_group group = KG_LAUNCH;
        if (control->op == KG_OP_IF || i > 0) {
            const kg_value *other =
                control->op == KG_OP_IF ? control->regions[1]->yields.items[i] : kg_arg(control, i);
            group = kg_narrower_group(kg_value_group(u, control->regions[0]->yields.items[i]),
                                      kg_value_group(u, other));
        }
        if (control->op == KG_OP_LOOP)
            narrow_to(u, control->regions[0]->params.items[i], group);
        narrow_to(u, control->results.items[i],
                  kg_narrower_group(group, kg_control_group(u, control)));
    }
}

/* The body comes next, so what changes here needs no further round. */
static void enter_loop(kg_uniformity *u, const kg_value *loop)
{
    bool before = u->has_new_variable;
    visit_control(u, loop);
    u->has_new_variable = before;
}

static void visit_region(kg_uniformity *u, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_LOOP)
            enter_loop(u, inst);
        KG_FOR_EACH_REGION (inner, inst)
            visit_region(u, inner);
        if (kg_class(inst) == KG_CLASS_CONTROL)
            visit_control(u, inst);
        else
            narrow_to(u, inst, instruction_group(u, inst));
    }
}

kg_uniformity *kg_analyse_uniformity(const kg_function *function)
{
    kg_module *module = function->module;
    kg_uniformity *u = KG_NEW(module->scratch, kg_uniformity);
    u->module = module;
    u->buffer_uses = kg_buffer_uses(module, function->body);
    u->count = module->value_count;
    u->groups = KG_NEW_ARRAY(module->scratch, uint8_t, u->count);
    do {
        u->has_new_variable = false;
        visit_region(u, function->body);
    } while (u->has_new_variable);
    return u;
}
