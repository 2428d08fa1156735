/* Keeps a warp's lanes in the same trip of a reversed loop.
 *
 * Lanes that left a loop at different trips start its reverse at different trips, and so add to
 * different addresses although they all read the same one. Here the whole warp counts down from its
 * longest lane, and each lane joins in at its own last trip. Lanes that skip the loop tag along
 * too.
 */
#include "ad/accumulate.h"
#include "analysis/range.h"
#include "opt/opt.h"

bool kg_moves_with(const kg_linear *form, const kg_value *loop)
{
    for (size_t i = 0; i < form->count; i++)
        if (kg_is_inside(form->terms[i].variable->value, loop))
            return true;
    return false;
}

static bool is_countdown(const kg_value *inst, const kg_value *loop)
{
    if (inst->op != KG_OP_SUB || kg_arg(inst, 1) != kg_loop_trip(loop))
        return false;
    const kg_value *last = kg_arg(inst, 0);
    return last->op == KG_OP_ADD && kg_arg(last, 0) == kg_loop_limit(loop) &&
           kg_is_int(kg_arg(last, 1), -1);
}

static kg_values find_countdowns(kg_module *module, const kg_value *loop)
{
    kg_values countdowns = {0};
    KG_WALK (inst, loop->regions[0])
        if (is_countdown(inst, loop))
            KG_PUSH(module->scratch, countdowns, inst);
    return countdowns;
}

static kg_value *build_longest(kg_builder *b, kg_value *own, kg_group group)
{
    kg_op op = group == KG_WARP ? KG_OP_WARP_REDUCE : KG_OP_BLOCK_REDUCE;
    kg_value *longest = kg_build_reduce(b, op, KG_COMBINE_UMAX, own);
    /* It changes nothing, but shows that the trips stay within a tile. */
    kg_range range = kg_value_range(b->module, own);
    return range.low < 0 ? longest : kg_build2_int(b, KG_OP_UMIN, longest, range.high);
}

static void count_down_together(kg_module *module, kg_value *loop, kg_group group)
{
    kg_region *body = loop->regions[0];
    kg_value *own = kg_loop_limit(loop);
    kg_builder b = kg_builder_before(module, loop);
    kg_value *longest = build_longest(&b, own, group);
    kg_value *last = kg_build2_int(&b, KG_OP_SUB, longest, 1),
             *late = kg_build2(&b, KG_OP_SUB, longest, own);
    kg_values countdowns = find_countdowns(module, loop);

    kg_value *old_trip = kg_loop_renew_trip(module, loop, longest), *trip = kg_loop_trip(loop);
    b = kg_builder_at_start(module, body);
    kg_value *down = kg_build2(&b, KG_OP_SUB, last, trip),
             *on = kg_build2(&b, KG_OP_ULT, down, own);
    kg_replace(old_trip, kg_build2(&b, KG_OP_SUB, trip, late));
    for (size_t i = 0; i < countdowns.count; i++)
        kg_replace(countdowns.items[i], down);

    kg_value *guard = kg_build_if(&b, on);
    while (guard->next) {
        kg_value *inst = guard->next;
        kg_remove(inst);
        kg_insert(guard->regions[0], NULL, inst);
    }
    for (size_t i = 1; i < body->yields.count; i++)
        body->yields.items[i] =
            kg_if_add_result(module, guard, body->yields.items[i], body->params.items[i]);
}

/* Whether the threads that skip the loop can work out the same limit as the others. */
static bool shares_limit(const kg_indices *indices, kg_value *loop, kg_group group)
{
    kg_value *outermost = loop, *limit = kg_loop_limit(loop);
    while (outermost->parent->owner && outermost->parent->owner->op == KG_OP_IF)
        outermost = outermost->parent->owner;
    return kg_value_group(indices->uniformity, limit) <= group &&
           kg_make_available(limit, outermost);
}

void kg_run_in_step(kg_function *function, const kg_indices *indices, const kg_values *loops,
                    kg_group group)
{
    kg_module *module = function->module;
    const uint32_t *uses = kg_count_uses(function);
    kg_values reversed = {0}, markers = {0};
    for (size_t i = 0; i < loops->count; i++) {
        kg_value *loop = loops->items[i];
        if (kg_loop_is_counted(loop) && !shares_limit(indices, loop, group) &&
            !uses[loop->results.items[0]->id] &&
            kg_region_group(indices->uniformity, loop->regions[0]) > group &&
            (group == KG_WARP || find_countdowns(module, loop).count))
            KG_PUSH(module->scratch, reversed, loop);
    }
    for (size_t i = 0; i < reversed.count; i++)
        count_down_together(module, reversed.items[i], group);

    /* A collective in each body makes convergence bring every thread there. */
    for (size_t i = 0; i < loops->count; i++) {
        kg_builder b = kg_builder_at_start(module, loops->items[i]->regions[0]);
        KG_PUSH(module->scratch, markers,
                group == KG_WARP ? kg_build_warp_barrier(&b) : kg_build_barrier(&b));
    }
    kg_resolve_region(function->body);
    kg_converge_again(function, group);
    for (size_t i = 0; i < markers.count; i++)
        kg_remove(markers.items[i]);
}

static bool has_neighbour(kg_indices *indices, const kg_value *add, const kg_linear *form)
{
    const kg_value *loop = kg_enclosing_loop(add->parent);
    if (!loop || add->buffer->space != KG_GLOBAL)
        return false;
    KG_WALK (other, loop->regions[0])
        if (kg_is_shadow_add(other) && other->buffer == add->buffer &&
            kg_lanes_may_meet(indices, add->buffer, form, kg_linear_of(indices, kg_arg(other, 0))))
            return true;
    return false;
}

bool kg_is_listed(const kg_values *values, const kg_value *value)
{
    for (size_t i = 0; i < values->count; i++)
        if (values->items[i] == value)
            return true;
    return false;
}

bool kg_align_loops(kg_function *function)
{
    kg_module *module = function->module;
    kg_indices *indices = kg_analyse_indices(function);
    const uint32_t *uses = kg_count_uses(function);
    kg_values loops = {0};
    KG_WALK (add, function->body) {
        const kg_linear *form =
            kg_is_shadow_add(add) ? kg_linear_of(indices, kg_arg(add, 0)) : NULL;
        /* The search for a neighbour walks the loop's body, so it comes last. */
        for (kg_value *loop = form ? kg_enclosing_loop(add->parent) : NULL; loop;
             loop = kg_enclosing_loop(loop->parent))
            if (kg_moves_with(form, loop) &&
                kg_region_group(indices->uniformity, loop->regions[0]) > KG_WARP &&
                kg_loop_is_counted(loop) && !uses[loop->results.items[0]->id] &&
                !kg_is_listed(&loops, loop) &&
                (kg_free_lane_bits(indices, form, true) || has_neighbour(indices, add, form)))
                KG_PUSH(module->scratch, loops, loop);
    }
    if (loops.count == 0)
        return false;
    kg_run_in_step(function, indices, &loops, KG_WARP);
    return true;
}
