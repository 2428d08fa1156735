/* Removes barriers that order nothing. Differentiation leaves many: it mirrors each one, and most
 * of a replay's accesses turn out to be dead.
 *
 * Needs: convergence, so that taking a barrier out of a region cannot strand a thread.
 */
#include "analysis/effects.h"
#include "opt/opt.h"

typedef struct pruner {
    kg_module *module;
    const uint8_t *buffer_uses;
    bool changed;
} pruner;

/* Whether another thread could care when this happens. */
static bool is_visible(const pruner *p, const kg_value *inst)
{
    return inst->op == KG_OP_FENCE ||
           (kg_class(inst) == KG_CLASS_MEMORY && inst->buffer->space != KG_PRIVATE &&
            p->buffer_uses[inst->buffer->id] & KG_WRITTEN);
}

static bool holds_visible(const pruner *p, const kg_value *inst)
{
    KG_FOR_EACH_REGION (region, inst)
        KG_WALK (inner, region)
            if (is_visible(p, inner))
                return true;
    return is_visible(p, inst);
}

static void remove_barrier(pruner *p, kg_value *barrier)
{
    kg_remove(barrier);
    p->changed = true;
}

/* All the barriers in a region that touches nothing do the work of one in front of it. */
static void lift_barriers(pruner *p, kg_value *control)
{
    bool found = false;
    KG_FOR_EACH_REGION (region, control)
        KG_WALK (inst, region)
            if (inst->op == KG_OP_BARRIER) {
                remove_barrier(p, inst);
                found = true;
            }
    kg_builder b = kg_builder_before(p->module, control);
    if (found)
        kg_build_barrier(&b);
}

/* `touched`: whether anything visible may have happened since the last barrier. */
static bool prune_region(pruner *p, kg_region *region, bool touched)
{
    KG_FOR_EACH (inst, region)
        if (kg_class(inst) == KG_CLASS_CONTROL && !holds_visible(p, inst))
            lift_barriers(p, inst);
    KG_FOR_EACH (inst, region) {
        if ((inst->op == KG_OP_BARRIER || inst->op == KG_OP_WARP_BARRIER) && !touched) {
            remove_barrier(p, inst);
        } else if (inst->op == KG_OP_BARRIER || inst->op == KG_OP_BARRIER_COUNT) {
            touched = false;
        } else if (inst->op == KG_OP_IF) {
            bool first = prune_region(p, inst->regions[0], touched);
            touched = prune_region(p, inst->regions[1], touched) || first;
        } else if (inst->op == KG_OP_LOOP) {
            touched |= holds_visible(p, inst) && prune_region(p, inst->regions[0], true);
        } else {
            touched |= is_visible(p, inst);
        }
    }
    return touched;
}

bool kg_prune_barriers(kg_function *function)
{
    pruner p = {function->module, kg_buffer_uses(function->module, function->body), false};
    prune_region(&p, function->body, false);
    KG_FOR_EACH_REVERSE (inst, function->body) {
        if (holds_visible(&p, inst))
            break;
        if (inst->op == KG_OP_BARRIER)
            remove_barrier(&p, inst);
    }
    return p.changed;
}
