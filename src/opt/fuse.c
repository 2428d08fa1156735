/* Fuses multiply-adds here, since the vendors' compilers are told not to: they could choose one way
 * in the forward kernel and another in its replay, which would then take another path. */
#include "opt/opt.h"

static bool can_fuse(const kg_value *product, const uint32_t *uses)
{
    return product->op == KG_OP_FMUL && !(product->flags & KG_EXACT) && uses[product->id] == 1;
}

static bool fuse(kg_module *module, kg_value *sum, const uint32_t *uses)
{
    size_t side = !can_fuse(kg_arg(sum, 0), uses);
    const kg_value *product = kg_arg(sum, side);
    if (!can_fuse(product, uses))
        return false;
    kg_builder b = kg_builder_before(module, sum);
    kg_value *factor = kg_arg(product, 0), *addend = kg_arg(sum, !side);
    if (sum->op == KG_OP_FSUB) {
        kg_value **negative = side ? &factor : &addend;
        *negative = kg_build1(&b, KG_OP_FNEG, *negative);
    }
    kg_replace(sum, kg_build3(&b, KG_OP_FMA, factor, kg_arg(product, 1), addend));
    kg_remove(sum);
    return true;
}

static bool is_loose_sum(const kg_value *value)
{
    return value->op == KG_OP_FADD && value->flags & KG_ANY_ORDER && !(value->flags & KG_EXACT);
}

/* Makes a + (p + q) into (a + p) + q, so that both products can be fused. */
static void chain_products(kg_value *sum, const uint32_t *uses)
{
    const kg_value *left = kg_arg(sum, 0);
    size_t side =
        !(is_loose_sum(left) && can_fuse(kg_arg(left, 0), uses) && !is_loose_sum(kg_arg(sum, 1)));
    kg_value *first = kg_arg(sum, !side), *inner = kg_arg(sum, side);
    if (!is_loose_sum(inner) || uses[inner->id] != 1 || inner->parent != sum->parent ||
        can_fuse(first, uses) || !can_fuse(kg_arg(inner, 1), uses))
        return;
    sum->args.items[0] = inner;
    sum->args.items[1] = kg_arg(inner, 1);
    inner->args.items[1] = kg_arg(inner, 0);
    inner->args.items[0] = first;
    kg_remove(inner);
    kg_insert(sum->parent, sum, inner);
    chain_products(inner, uses);
}

bool kg_fuse_multiply_adds(kg_function *function)
{
    const uint32_t *uses = kg_count_uses(function);
    bool changed = false;
    KG_WALK (inst, function->body)
        if (is_loose_sum(inst))
            chain_products(inst, uses);
    KG_WALK (inst, function->body)
        if ((inst->op == KG_OP_FADD || inst->op == KG_OP_FSUB) && !(inst->flags & KG_EXACT))
            changed |= fuse(function->module, inst, uses);
    kg_resolve_region(function->body);
    KG_WALK (inst, function->body)
        if (kg_class(inst) == KG_CLASS_FLOAT)
            inst->flags |= KG_EXACT;
    return changed;
}
