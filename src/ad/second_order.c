/* Makes a kernel's tangents parameters of it, and connects them to the caller's memory.
 *
 * A tangent lives in the record's workspace, where the backward kernel can read it again. That of
 * a 16-bit float is a float32, so its seed and its gradient are converted on the way.
 */
#include "ad/second_order.h"

#include "ad/forward.h"
#include "ad/riders.h"
#include "ad/rules.h"

static const bool *join(const kg_plan *plan, const bool *x, const bool *y)
{
    bool *either = KG_NEW_ARRAY(plan->module->arena, bool, plan->parameter_count);
    for (size_t i = 0; i < plan->parameter_count; i++)
        either[i] = x[i] || y[i];
    return either;
}

static const bool *in_both_layers(const kg_plan *plan, const bool *x)
{
    bool *twice = KG_NEW_ARRAY(plan->module->arena, bool, 2 * plan->parameter_count);
    for (size_t i = 0; i < plan->parameter_count; i++)
        twice[i] = twice[kg_port_index(plan, KG_LAYER_OF_TANGENTS, i)] = x[i];
    return twice;
}

kg_second_order kg_start_second_order(const kg_plan *plan, const kg_request *pull,
                                      const kg_request *push)
{
    kg_module *module = plan->module;
    if (module->backward)
        kg_raise(module->arena, KG_UNSUPPORTED, module->backward->position,
                 "the backward kernel `%s` has no derivative of its own; for a second derivative, "
                 "define KG_IGNORE_RULES, or take the jvp of that kernel",
                 module->backward->name);
    kg_second_order order = {pull, push, *pull, *pull, NULL};
    order.both.sources = join(plan, pull->sources, push->sources);
    order.both.sinks = join(plan, pull->sinks, push->sinks);
    order.pull_pairs.sources = in_both_layers(plan, pull->sources);
    order.pull_pairs.sinks = in_both_layers(plan, pull->sinks);
    return order;
}

static void place_tangent(kg_plan *plan, const kg_second_order *order, kg_buffer *primal)
{
    kg_shadow *shadow = &order->tangents->of[primal->id];
    int parameter = primal->parameter;
    if (!kg_buffer_is_active(order->tangents->activity, primal) &&
        (parameter < 0 || (!order->both.sources[parameter] && !order->both.sinks[parameter])))
        return;
    kg_buffer *tangent = shadow->buffer = kg_add_own_shadow(plan, shadow, primal);
    if (primal->space == KG_GLOBAL)
        kg_plan_provide(plan, tangent, KG_KEPT, kg_shadow_bytes(plan, shadow));
    tangent->role = KG_ROLE_USER;
    tangent->origin = NULL;
    if (parameter >= 0)
        tangent->parameter = (int)kg_port_index(plan, KG_LAYER_OF_TANGENTS, (size_t)parameter);
}

static void promote_scalar_tangents(kg_plan *plan)
{
    for (size_t i = 0; i < plan->parameter_count; i++) {
        const kg_value *leaf = plan->scalar_tangents[kg_port_index(plan, KG_LAYER_OF_DIRECTION, i)];
        if (leaf)
            plan->module->scalars.items[leaf->imm].parameter =
                (int)kg_port_index(plan, KG_LAYER_OF_TANGENTS, i);
    }
}

void kg_pair_with_tangents(kg_plan *plan, kg_second_order *order)
{
    kg_module *module = plan->module;
    kg_gather_rule_results(module->functions.items[0]);
    const kg_activity *activity = kg_analyse_activity(module, &order->both);
    kg_plan_repeats(plan);
    order->tangents = kg_find_shadows(plan, activity, order->push->sources, order->push->sinks,
                                      KG_LAYER_OF_DIRECTION);
    for (size_t i = 0; i < order->tangents->count; i++)
        place_tangent(plan, order, module->buffers.items[i]);
    kg_direction direction = {order->tangents, {.module = module}};
    kg_add_scalar_tangents(&direction, order->both.sources, KG_LAYER_OF_DIRECTION);
    promote_scalar_tangents(plan);
    kg_push_tangents(module, activity, &direction, 1);
    kg_open_rules(module);

    /* Later passes take a sum with this flag for one of adjoints. */
    for (size_t i = 0; i < module->functions.count; i++)
        KG_WALK (inst, module->functions.items[i]->body)
            inst->flags &= ~(unsigned)KG_ANY_ORDER;
}

/* ---- The ends ---- */

/* Puts a buffer of the caller's in the port, and leaves the float32 one to the workspace. */
static kg_buffer *take_over_port(kg_plan *plan, kg_buffer **port, const kg_buffer *like)
{
    kg_buffer *wide = *port;
    for (size_t i = 0; i < plan->allocations.count; i++)
        if (plan->allocations.items[i].buffer == wide)
            plan->allocations.items[i].provider = KG_TEMPORARY;
    *port = kg_plan_add_buffer(plan, wide->name, KG_ROLE_SHADOW, like->dtype, KG_FROM_CALLER,
                               kg_plan_bytes(plan, like));
    (*port)->origin = like->origin;
    return wide;
}

static bool is_narrow(const kg_buffer *buffer)
{
    return buffer && kg_dtype_size(buffer->dtype) == 2;
}

static void convert_ports(kg_plan *plan, size_t parameter)
{
    size_t port = kg_port_index(plan, KG_LAYER_OF_TANGENTS, parameter);
    if (is_narrow(plan->given[parameter])) {
        kg_buffer *wide = take_over_port(plan, &plan->given[port], plan->given[parameter]);
        kg_plan_conversion(plan, KG_BACKWARD, wide, plan->given[port]);
        kg_plan_do_last_first(plan, KG_BACKWARD);
    }
    if (is_narrow(plan->wanted[parameter])) {
        kg_buffer *wide = take_over_port(plan, &plan->wanted[port], plan->wanted[parameter]);
        kg_plan_conversion(plan, KG_BACKWARD, plan->wanted[port], wide);
    }
}

void kg_finish_second_order(kg_plan *plan, const kg_second_order *order)
{
    kg_lock_riders(plan, KG_KEPT);
    for (size_t i = 0; i < order->tangents->count; i++) {
        const kg_shadow *tangent = &order->tangents->of[i];
        if (!tangent->buffer || tangent->buffer->space != KG_GLOBAL)
            continue;
        bool converts = tangent->stretch == 2;
        kg_plan_transfer(plan, KG_FORWARD, tangent->buffer, tangent->given, converts);
        kg_plan_do_last_first(plan, KG_FORWARD);
        if (tangent->wanted)
            kg_plan_transfer(plan, KG_FORWARD, tangent->wanted, tangent->buffer, converts);
    }
    for (size_t i = 0; i < plan->parameter_count; i++)
        convert_ports(plan, i);
}
