/* Flushes subnormal floats in the code itself, which works alike on every device and in a printed
 * file, and leaves the floating-point state of the caller's threads alone.
 *
 * Needs:   the passes that rearrange arithmetic have run.
 * Ensures: no float32 operand or result of arithmetic is subnormal. The sum that an atomic add
 *          leaves in memory may be, until arithmetic reads it.
 */
#include "lower/apple.h"

#include <float.h>
#include <math.h>

static bool is_arithmetic(const kg_value *inst)
{
    switch (inst->op) {
    case KG_OP_FNEG:
    case KG_OP_FABS:
    case KG_OP_COPYSIGN: return false;
    case KG_OP_FCONVERT:
    case KG_OP_WARP_REDUCE:
    case KG_OP_BLOCK_REDUCE: return true;
    default:
        return kg_class(inst) == KG_CLASS_FLOAT || kg_class(inst) == KG_CLASS_MATH ||
               kg_class(inst) == KG_CLASS_FLOAT_COMPARE;
    }
}

static bool is_atomic_add(const kg_value *inst)
{
    return inst->op == KG_OP_ATOMIC && inst->imm == KG_COMBINE_ADD;
}

static kg_value *build_flushed(kg_builder *b, kg_map *flushed, kg_value *x)
{
    if (x->type != KG_F32 || x->op == KG_OP_UNDEF || kg_map_get(flushed, x))
        return x;
    if (kg_is_const(x))
        return fabs(kg_const_float(x)) < FLT_MIN
                   ? kg_float(b->module, KG_F32, copysign(0, kg_const_float(x)))
                   : x;
    kg_value *is_tiny = kg_build2_float(b, KG_OP_FLT, kg_build1(b, KG_OP_FABS, x), FLT_MIN);
    kg_value *zero = kg_build2(b, KG_OP_COPYSIGN, kg_zero(b->module, KG_F32), x);
    kg_value *result = kg_build_select(b, is_tiny, zero, x);
    kg_map_set(flushed, result, result);
    return result;
}

bool kg_flush_subnormals(kg_function *function)
{
    kg_module *module = function->module;
    uint32_t values_before = module->value_count;
    kg_map flushed = {.module = module}, copies = {.module = module};
    KG_WALK (inst, function->body) {
        if (!is_arithmetic(inst) && !is_atomic_add(inst))
            continue;
        kg_builder b = kg_builder_before(module, inst);
        for (size_t i = 0; i < inst->args.count; i++)
            inst->args.items[i] = build_flushed(&b, &flushed, kg_resolve(kg_arg(inst, i)));
        if (inst->type != KG_F32 || is_atomic_add(inst))
            continue;
        kg_replace(inst, build_flushed(&b, &flushed, kg_clone(&b, inst, &copies)));
        kg_remove(inst);
    }
    kg_resolve_region(function->body);
    return module->value_count != values_before;
}
