/* The shadow of a buffer of 16-bit floats is float32, with a conversion before the launch or after
 * it. Where nothing is summed in it, the accesses convert instead, and give the same bits. */
#include "ad/shadows.h"
#include "analysis/effects.h"

enum { DEEPEST_OFFSET = 8 };

static bool is_even(const kg_value *offset, int depth)
{
    if (kg_is_const(offset))
        return offset->imm % 2 == 0;
    if (depth == 0 || (offset->op != KG_OP_ADD && offset->op != KG_OP_MUL))
        return false;
    return is_even(kg_arg(offset, 1), depth - 1) &&
           (offset->op == KG_OP_MUL || is_even(kg_arg(offset, 0), depth - 1));
}

/* Undoes the doubling where it can be seen, so that later passes know the index. */
static kg_value *build_half(kg_builder *b, kg_value *offset)
{
    if (!is_even(offset, DEEPEST_OFFSET))
        return kg_build2_int(b, KG_OP_ASHR, offset, 1);
    if (kg_is_const(offset))
        return kg_int(b->module, KG_I64, kg_const_signed(offset) / 2);
    kg_value *first = kg_arg(offset, 0);
    first = offset->op == KG_OP_ADD ? build_half(b, first) : first;
    kg_value *half = kg_build2(b, offset->op, first, build_half(b, kg_arg(offset, 1)));
    half->flags = offset->flags;
    return half;
}

kg_value *kg_build_given_load(kg_builder *b, const kg_shadow *shadow, kg_value *offset,
                              kg_type type)
{
    if (shadow->stretch == 1)
        return kg_build_load(b, type, shadow->given, offset);
    kg_value *load =
        kg_build_load(b, kg_dtype_type(shadow->given->dtype), shadow->given, build_half(b, offset));
    return kg_build_convert(b, KG_OP_FCONVERT, type, load);
}

static void narrow_access(kg_module *module, kg_value *access, kg_buffer *narrow)
{
    kg_builder b = kg_builder_before(module, access);
    kg_type type = kg_dtype_type(narrow->dtype);
    kg_value *offset = build_half(&b, kg_arg(access, 0));
    if (access->op == KG_OP_STORE) {
        kg_build_store(&b, narrow, offset,
                       kg_build_convert(&b, KG_OP_FCONVERT, type, kg_arg(access, 1)));
    } else {
        kg_value *load = kg_build_load(&b, type, narrow, offset);
        kg_replace(access, kg_build_convert(&b, KG_OP_FCONVERT, KG_F32, load));
    }
    kg_remove(access);
}

/* The caller's buffer that can stand for the shadow, or NULL. */
static kg_buffer *choose_narrow(const kg_function *function, const kg_shadow *shadow, uint8_t uses)
{
    if (shadow->stretch != 2 || shadow->is_contested || shadow->has_late_adds)
        return NULL;
    KG_WALK (inst, function->body)
        if (inst->buffer == shadow->buffer && kg_access_type(inst) != KG_F32)
            return NULL;
    if (!(uses & KG_WRITTEN) && !shadow->wanted)
        return shadow->given;
    return uses == KG_STORED ? shadow->wanted : NULL;
}

bool kg_narrow_shadows(kg_function *function, kg_shadows *shadows)
{
    kg_module *module = function->module;
    const uint8_t *uses = kg_buffer_uses(module, function->body);
    bool changed = false;
    for (kg_shadow *shadow = shadows->of; shadow < shadows->of + shadows->count; shadow++) {
        kg_buffer *wide = shadow->buffer;
        kg_buffer *narrow = wide ? choose_narrow(function, shadow, uses[wide->id]) : NULL;
        if (!narrow)
            continue;
        KG_WALK (inst, function->body)
            if (inst->buffer == wide)
                narrow_access(module, inst, narrow);
        narrow->is_gathered = wide->is_gathered;
        shadow->buffer = narrow;
        shadow->stretch = 1;
        changed = true;
    }
    kg_resolve_region(function->body);
    return changed;
}
