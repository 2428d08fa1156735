/* Moves small powers of two outward through a loop's derivatives, until they meet and cancel: the 2
 * of a square and the -1/2 of an inverse root, for one. Such a factor changes no rounding. */
#include "opt/opt.h"

#include <math.h>
#include <stdlib.h>

enum { LARGEST_EXPONENT = 2 };

typedef struct scaled {
    kg_value *rest;
    double factor;
} scaled;

static bool is_small_power(double factor)
{
    int exponent;
    return fabs(frexp(factor, &exponent)) == 0.5 && abs(exponent - 1) <= LARGEST_EXPONENT;
}

/* `shared` holds the values with several uses, whose product would have to stay. */
static scaled take_apart(kg_value *value, const kg_value *user, const kg_map *shared)
{
    value = kg_resolve(value);
    bool is_scaling = value->op == KG_OP_FMUL && !(value->flags & KG_EXACT) &&
                      value->parent == user->parent && !kg_map_get(shared, value) &&
                      kg_is_const(kg_arg(value, 1)) &&
                      is_small_power(kg_const_float(kg_arg(value, 1)));
    return is_scaling ? (scaled){kg_resolve(kg_arg(value, 0)), kg_const_float(kg_arg(value, 1))}
                      : (scaled){value, 1};
}

/* `inst` with its operands' factors taken out, or NULL. */
static kg_value *build_scaled(kg_builder *b, const kg_value *inst, const kg_map *shared)
{
    scaled x = take_apart(kg_arg(inst, 0), inst, shared),
           y = take_apart(kg_arg(inst, 1), inst, shared);
    bool is_sum = inst->op == KG_OP_FADD;
    if (inst->op == KG_OP_FMUL && kg_is_const(y.rest)) {
        double factor = x.factor * kg_const_float(y.rest);
        return x.factor != 1 && is_small_power(factor)
                   ? kg_build2_float(b, KG_OP_FMUL, x.rest, factor)
                   : NULL;
    }
    double factor = is_sum ? x.factor : x.factor * y.factor;
    if ((x.factor == 1 && y.factor == 1) || (is_sum && x.factor != y.factor) ||
        !is_small_power(factor))
        return NULL;
    kg_value *rest = kg_build2(b, inst->op, x.rest, y.rest);
    rest->flags = inst->flags;
    return kg_build2_float(b, KG_OP_FMUL, rest, factor);
}

static bool is_derivative_arithmetic(const kg_value *inst)
{
    return !(inst->flags & KG_EXACT) && (inst->op == KG_OP_FMUL || inst->op == KG_OP_MULZ ||
                                         (inst->op == KG_OP_FADD && inst->flags & KG_ANY_ORDER));
}

bool kg_gather_constant_factors(kg_function *function)
{
    const uint32_t *uses = kg_count_uses(function);
    kg_map shared = {.module = function->module};
    bool changed = false;
    KG_WALK (inst, function->body) {
        if (!is_derivative_arithmetic(inst) || !kg_enclosing_loop(inst->parent))
            continue;
        kg_builder b = kg_builder_before(function->module, inst);
        kg_value *better = build_scaled(&b, inst, &shared);
        if (uses[inst->id] > 1)
            kg_map_set(&shared, better ? better : inst, inst);
        if (!better)
            continue;
        better->name = inst->name;
        kg_replace(inst, better);
        kg_remove(inst);
        changed = true;
    }
    kg_resolve_region(function->body);
    return changed;
}
