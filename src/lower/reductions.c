/* Rewrites reductions for a GPU: a warp's as a ladder of shuffles, and a block's as that, then one
 * cell of shared memory for each warp.
 *
 * Needs:   convergence.
 * Ensures: no WARP_REDUCE or BLOCK_REDUCE remains, and all threads of a group get the same bits.
 */
#include "lower/lower.h"

/* Up to this many warps, reading all their cells is cheaper than a second ladder. */
enum { FEW_WARPS = 8 };

static kg_value *build_step(kg_builder *b, kg_op op, kg_value *value, int64_t distance)
{
    return kg_build_shuffle(b, op, value, kg_int(b->module, KG_I32, distance), KG_WARP_THREADS);
}

static kg_value *build_butterfly(kg_builder *b, kg_combiner combiner, kg_value *value)
{
    for (int distance = KG_WARP_THREADS / 2; distance > 0; distance /= 2)
        value =
            kg_build_combine(b, combiner, value, build_step(b, KG_OP_SHUFFLE_XOR, value, distance));
    return value;
}

/* A butterfly would pass values through lanes that do not exist, so lane 0 gathers them. */
static kg_value *build_gathering(kg_builder *b, kg_combiner combiner, kg_value *value)
{
    int64_t threads = kg_module_block_threads(b->module);
    kg_value *rank = kg_build_thread_rank(b);
    for (int distance = KG_WARP_THREADS / 2; distance > 0; distance /= 2) {
        if (distance >= threads)
            continue;
        kg_value *other = build_step(b, KG_OP_SHUFFLE_DOWN, value, distance);
        kg_value *exists = kg_build2_int(b, KG_OP_SLT, rank, threads - distance);
        value = kg_build_select(b, exists, kg_build_combine(b, combiner, value, other), value);
    }
    return build_step(b, KG_OP_SHUFFLE_INDEX, value, 0);
}

static kg_value *build_warp_total(kg_builder *b, const kg_value *reduce)
{
    bool warps_are_whole = kg_module_block_threads(b->module) % KG_WARP_THREADS == 0;
    return (warps_are_whole ? build_butterfly : build_gathering)(b, (kg_combiner)reduce->imm,
                                                                 kg_resolve(kg_arg(reduce, 0)));
}

static uint32_t count_warps(const kg_module *module)
{
    return (kg_module_block_threads(module) + KG_WARP_THREADS - 1) / KG_WARP_THREADS;
}

static kg_value *build_block_total(kg_builder *b, const kg_value *reduce, kg_buffer *cells)
{
    kg_module *module = b->module;
    kg_combiner combiner = (kg_combiner)reduce->imm;
    kg_type type = reduce->type;
    int64_t size = kg_type_size(type);
    int64_t warps = count_warps(module);
    if (warps > FEW_WARPS && kg_module_block_threads(module) % KG_WARP_THREADS == 0) {
        kg_value *lane = kg_build_lane(b);
        kg_value *cell = kg_build2_int(b, KG_OP_UMIN, lane, warps - 1);
        kg_value *part = kg_build_load(b, type, cells, kg_build_offset(b, cell, (uint64_t)size));
        part = kg_build_select(b, kg_build2_int(b, KG_OP_SLT, lane, warps), part,
                               kg_combiner_identity(module, combiner, type));
        return build_butterfly(b, combiner, part);
    }
    kg_value *total = kg_build_load(b, type, cells, kg_zero(module, KG_I64));
    for (int64_t warp = 1; warp < warps; warp++)
        total = kg_build_combine(
            b, combiner, total, kg_build_load(b, type, cells, kg_int(module, KG_I64, warp * size)));
    return total;
}

static kg_buffer *build_publication(kg_builder *b, kg_value *total)
{
    uint64_t size = kg_type_size(total->type);
    kg_buffer *cells =
        kg_module_add_buffer(b->module, "warp_totals", KG_SHARED, KG_ROLE_INTERNAL,
                             kg_type_dtype(total->type), count_warps(b->module) * size);
    kg_builder leader = kg_build_when(b, kg_build2_int(b, KG_OP_EQ, kg_build_lane(b), 0));
    kg_value *warp =
        kg_build2_int(&leader, KG_OP_UDIV, kg_build_thread_rank(&leader), KG_WARP_THREADS);
    kg_build_store(&leader, cells, kg_build_offset(&leader, warp, size), total);
    return cells;
}

static void substitute(kg_value *reduce, kg_value *total)
{
    if (kg_class(total) != KG_CLASS_LEAF)
        total->flags |= reduce->op == KG_OP_BLOCK_REDUCE ? KG_BLOCK_UNIFORM : KG_WARP_UNIFORM;
    kg_replace(reduce, total);
    kg_remove(reduce);
}

/* Neighbours that do not use each other's results share their barriers. */
static kg_values find_batch(kg_module *module, kg_value *first)
{
    kg_values batch = {0};
    for (kg_value *inst = first; inst && inst->op == KG_OP_BLOCK_REDUCE; inst = inst->next) {
        if (kg_resolve(kg_arg(inst, 0))->op == KG_OP_BLOCK_REDUCE)
            break;
        KG_PUSH(module->scratch, batch, inst);
    }
    return batch;
}

static void lower_block_reductions(kg_module *module, kg_value *first)
{
    kg_values batch = find_batch(module, first);
    kg_builder b = kg_builder_after(module, batch.items[batch.count - 1]);
    kg_value **totals = KG_NEW_ARRAY(module->scratch, kg_value *, batch.count);
    kg_buffer **cells = KG_NEW_ARRAY(module->scratch, kg_buffer *, batch.count);
    for (size_t i = 0; i < batch.count; i++)
        totals[i] = build_warp_total(&b, batch.items[i]);
    /* A slow warp may still be reading the cells of the trip before. */
    if (kg_enclosing_loop(b.region))
        kg_build_barrier(&b);
    for (size_t i = 0; i < batch.count; i++)
        cells[i] = build_publication(&b, totals[i]);
    kg_build_barrier(&b);
    for (size_t i = 0; i < batch.count; i++)
        substitute(batch.items[i], build_block_total(&b, batch.items[i], cells[i]));
}

bool kg_lower_reductions(kg_function *function)
{
    kg_module *module = function->module;
    kg_values reductions = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_WARP_REDUCE || inst->op == KG_OP_BLOCK_REDUCE)
            KG_PUSH(module->scratch, reductions, inst);
    for (size_t i = 0; i < reductions.count; i++) {
        kg_value *reduce = reductions.items[i];
        if (!reduce->parent)
            continue;
        if (reduce->op == KG_OP_BLOCK_REDUCE && count_warps(module) > 1) {
            lower_block_reductions(module, reduce);
        } else {
            kg_builder b = kg_builder_before(module, reduce);
            substitute(reduce, build_warp_total(&b, reduce));
        }
    }
    kg_resolve_region(function->body);
    return reductions.count > 0;
}
