/* Metal has no 64-bit atomics, and in OpenCL they are optional. An update whose result is not used
 * can be done on the two halves, which are right together once all updates are. */
#include "ir/builder.h"
#include "lower/portable.h"

static kg_value *build_high_half(kg_builder *b, kg_value *wide)
{
    return kg_build_resize(b, KG_I32, kg_build2_int(b, KG_OP_LSHR, wide, 32), false);
}

static void build_by_halves(kg_builder *b, const kg_value *atomic)
{
    kg_combiner combiner = (kg_combiner)atomic->imm;
    kg_value *offset = kg_arg(atomic, 0), *high = build_high_half(b, kg_arg(atomic, 1));
    kg_value *low = kg_build_resize(b, KG_I32, kg_arg(atomic, 1), false);
    kg_value *old = kg_build_atomic(b, combiner, atomic->buffer, offset, low);
    if (combiner == KG_COMBINE_ADD) {
        kg_value *carry = kg_build2(b, KG_OP_ULT, kg_build2(b, KG_OP_ADD, old, low), low);
        high = kg_build2(b, KG_OP_ADD, high, kg_build_convert(b, KG_OP_ZEXT, KG_I32, carry));
    }
    kg_build_atomic(b, combiner, atomic->buffer, kg_build2_int(b, KG_OP_ADD, offset, 4), high);
}

/* The words that a stack needs: no device holds 2^32 of them for each thread, so that is as good as
 * any larger number. */
static void build_saturated(kg_builder *b, const kg_value *atomic)
{
    kg_value *need = kg_build2_int(b, KG_OP_UMIN, kg_arg(atomic, 1), UINT32_MAX);
    kg_build_atomic(b, KG_COMBINE_UMAX, atomic->buffer, kg_arg(atomic, 0),
                    kg_build_resize(b, KG_I32, need, false));
}

static bool is_need(const kg_stack *stack, const kg_buffer *buffer)
{
    return stack && stack->need == buffer;
}

static bool has_halves(uint64_t combiner)
{
    return combiner == KG_COMBINE_ADD || combiner == KG_COMBINE_AND || combiner == KG_COMBINE_OR ||
           combiner == KG_COMBINE_XOR;
}

bool kg_lower_wide_atomics(const kg_step *step, const kg_target *target)
{
    kg_function *function = step->function;
    if (!kg_is_portable(target->dialect))
        return false;
    const uint32_t *uses = kg_count_uses(function);
    bool changed = false;
    KG_WALK (inst, function->body) {
        if ((inst->op != KG_OP_ATOMIC && inst->op != KG_OP_COMPARE_SWAP) ||
            kg_type_size(inst->type) != 8 || inst->buffer->space == KG_PRIVATE)
            continue;
        kg_builder b = kg_builder_before(function->module, inst);
        bool is_update = inst->op == KG_OP_ATOMIC && inst->type == KG_I64 && uses[inst->id] == 0;
        if (is_need(step->tape, inst->buffer) || is_need(step->log, inst->buffer))
            build_saturated(&b, inst);
        else if (!target->lacks_wide_atomics)
            continue;
        else if (is_update && has_halves(inst->imm))
            build_by_halves(&b, inst);
        else
            kg_raise(function->module->arena, KG_UNSUPPORTED, inst->position,
                     "this needs a 64-bit atomic on `%s`, which the device lacks; use a 32-bit "
                     "type, or another device",
                     inst->buffer->name);
        kg_remove(inst);
        changed = true;
    }
    return changed;
}
