/* The reverse of loads, stores and atomics. A buffer's shadow holds the adjoint of its contents at
 * the point that the reverse sweep has come back to.
 *
 * - A load adds its adjoint to the shadow. Other threads may too, so the add is atomic.
 * - A store takes the shadow and leaves zero. Other threads may have stored the same value there,
 *   so it takes by exchange, and exactly one of them gets it.
 * - An atomic add reads the shadow, and leaves it.
 * - An atomic minimum, maximum or exchange takes the shadow if its operand is the value that the
 *   adjoint belongs to. `claims` holds that value: the final contents at first, and then whatever a
 *   load, or the witness of a round of adds, had seen. What nobody takes goes on to the earlier
 *   contents. A rider takes its own shadow if its leader wins.
 */
#include "ad/riders.h"
#include "ad/sweep.h"

static kg_value *build_take(kg_builder *b, kg_buffer *shadow, kg_value *offset, kg_type type)
{
    kg_value *zero = kg_zero(b->module, type);
    if (shadow->space != KG_PRIVATE)
        return kg_build_atomic(b, KG_COMBINE_EXCHANGE, shadow, offset, zero);
    kg_value *taken = kg_build_load(b, type, shadow, offset);
    kg_build_store(b, shadow, offset, zero);
    return taken;
}

static void reverse_load(kg_sweep *s, kg_builder *b, kg_value *load, const kg_shadow *shadow,
                         const kg_view *view)
{
    kg_value *adjoint = kg_adjoint(s, kg_resolve(load));
    if (!adjoint)
        return;
    kg_value *primal_offset = kg_primal(s, kg_arg(load, 0));
    kg_value *offset = kg_build_shadow_offset(b, shadow, primal_offset);
    if (shadow->buffer->space == KG_PRIVATE)
        kg_build_store(
            b, shadow->buffer, offset,
            kg_build_sum(b, kg_build_load(b, adjoint->type, shadow->buffer, offset), adjoint));
    else
        kg_build_atomic(b, KG_COMBINE_ADD, shadow->buffer, offset, adjoint);
    if (view->claims)
        kg_build_store(b, view->claims, primal_offset, kg_primal(s, load));
}

static void reverse_store(kg_sweep *s, kg_builder *b, const kg_value *store,
                          const kg_shadow *shadow)
{
    kg_value *offset = kg_primal(s, kg_arg(store, 0)), *value = kg_arg(store, 1);
    bool is_active = kg_is_active(s->activity, value);
    if (is_active)
        kg_add_adjoint(s, b, value,
                       build_take(b, shadow->buffer, kg_build_shadow_offset(b, shadow, offset),
                                  kg_derivative_type(value->type)));
    kg_build_shadow_clear(b, shadow, offset, value->type, is_active);
}

static kg_value *build_wins(kg_sweep *s, kg_builder *b, const kg_value *atomic)
{
    const kg_value *source = kg_map_get(&s->sources, atomic);
    if (source->flags & KG_RIDES)
        source = kg_leader_of(s->module, source);
    kg_buffer *claims = s->views[source->buffer->id].claims;
    if (!claims)
        kg_raise(s->module->arena, KG_UNSUPPORTED, source->position,
                 "only the tangent of this atomic's operand depends on a differentiated value, "
                 "through a rule; pass that value to the rule's function as a number");
    atomic = kg_map_get(&s->copies, source);
    kg_value *operand = kg_primal(s, kg_arg(atomic, 1));
    kg_type type = kg_derivative_type(operand->type);
    kg_value *claim = kg_build_load(b, operand->type, claims, kg_primal(s, kg_arg(atomic, 0)));
    return kg_build2(b, KG_OP_FEQ, kg_build_convert(b, KG_OP_FCONVERT, type, claim),
                     kg_build_convert(b, KG_OP_FCONVERT, type, operand));
}

static void reverse_selection(kg_sweep *s, kg_builder *b, const kg_value *atomic,
                              const kg_shadow *shadow)
{
    kg_value *offset = kg_build_shadow_offset(b, shadow, kg_primal(s, kg_arg(atomic, 0)));
    kg_value *operand = kg_arg(atomic, 1);
    kg_type type = kg_derivative_type(operand->type);
    kg_builder won = kg_build_when(b, build_wins(s, b, atomic));
    kg_value *taken = build_take(&won, shadow->buffer, offset, type);
    kg_add_adjoint(s, b, operand, kg_export(s->module, taken, kg_zero(s->module, type)));
}

static void reverse_atomic_add(kg_sweep *s, kg_builder *b, const kg_value *atomic,
                               const kg_shadow *shadow, const kg_view *view)
{
    kg_value *offset = kg_primal(s, kg_arg(atomic, 0)), *operand = kg_arg(atomic, 1);
    kg_add_adjoint(s, b, operand,
                   kg_build_load(b, kg_derivative_type(operand->type), shadow->buffer,
                                 kg_build_shadow_offset(b, shadow, offset)));
    const kg_witness *witness = kg_map_get(s->witnesses, kg_map_get(&s->sources, atomic));
    if (!witness)
        return;
    kg_value *flag = kg_primal(s, kg_map_get(&s->copies, witness->flag));
    kg_builder first = kg_build_when(b, kg_build2_int(b, KG_OP_NE, flag, 0));
    kg_build_store(&first, view->claims, offset,
                   kg_primal(s, kg_map_get(&s->copies, witness->seen)));
}

void kg_reverse_access(kg_sweep *s, kg_builder *b, kg_value *access)
{
    const kg_buffer *buffer = kg_accessed_buffer(s, access);
    if (!buffer)
        return;
    if (access->op == KG_OP_STORE)
        kg_undo_store(s, b, access);
    const kg_shadow *shadow = kg_shadow_of(s->shadows, buffer);
    const kg_view *view = &s->views[buffer->id];
    if (!shadow)
        return;
    if (access->op == KG_OP_LOAD)
        reverse_load(s, b, access, shadow, view);
    else if (access->op == KG_OP_STORE)
        reverse_store(s, b, access, shadow);
    else if (kg_type_is_float(access->type) && kg_atomic_selects(access))
        reverse_selection(s, b, access, shadow);
    else if (kg_type_is_float(access->type))
        reverse_atomic_add(s, b, access, shadow, view);
}
