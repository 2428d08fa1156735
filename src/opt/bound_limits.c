/* A limit such as min(left, 256) bounds its loop only if `left` is not negative, since limits are
 * read as unsigned. Where an outer loop or branch shows that, the limit becomes max(limit, 0),
 * which later passes understand by itself. */
#include "analysis/inequalities.h"
#include "analysis/range.h"
#include "ir/shape.h"
#include "opt/opt.h"

bool kg_bound_limits(kg_function *function)
{
    kg_module *module = function->module;
    kg_indices *indices = NULL;
    bool changed = false;
    KG_WALK (loop, function->body) {
        kg_value *limit = loop->op == KG_OP_LOOP ? kg_loop_limit(loop) : NULL;
        if (!limit || limit->op != KG_OP_SMIN || kg_value_range(module, limit).low >= 0 ||
            kg_serves_any_launch(module))
            continue;
        indices = indices ? indices : kg_analyse_indices(function);
        if (!kg_is_natural_in(indices, loop->parent, limit))
            continue;
        kg_builder b = kg_builder_before(module, loop);
        loop->args.items[loop->args.count - 1] = kg_build2_int(&b, KG_OP_SMAX, limit, 0);
        changed = true;
    }
    return changed;
}
