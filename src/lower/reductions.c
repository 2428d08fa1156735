/* Rewrites reductions for a GPU: a warp's as a ladder of shuffles, and a block's as that, then one
 * cell of shared memory for each warp and one barrier, which independent reductions share.
 *
 * Needs:   convergence.
 * Ensures: no WARP_REDUCE or BLOCK_REDUCE remains, and all threads of a group get the same bits.
 *          Without a block shape they all remain, and the printer has a routine for each.
 */
#include "ir/shape.h"
#include "lower/lower.h"

/* Up to this many warps, reading all their cells is cheaper than a second ladder. */
enum { FEW_WARPS = 8 };
enum { LONGEST_MOVE = 200 };

static kg_value *build_step(kg_builder *b, kg_op op, kg_value *value, int64_t distance)
{
    return kg_build_shuffle(b, op, value, kg_int(b->module, KG_I32, distance), KG_WARP_THREADS);
}

static kg_value *build_butterfly(kg_builder *b, kg_combiner combiner, kg_value *value, int lanes)
{
    for (int distance = lanes / 2; distance > 0; distance /= 2)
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

/* `c` if `reduce` adds up `c ? 1 : 0` as a float, else NULL. */
static kg_value *counted_condition(const kg_value *reduce)
{
    const kg_value *vote = kg_resolve(kg_arg(reduce, 0));
    bool counts = reduce->imm == KG_COMBINE_ADD && vote->op == KG_OP_SELECT &&
                  kg_is_float(kg_arg(vote, 1), 1) && kg_is_float(kg_arg(vote, 2), 0);
    return counts ? kg_arg(vote, 0) : NULL;
}

static bool has_whole_warps(const kg_module *module)
{
    return kg_module_block_threads(module) % KG_WARP_THREADS == 0;
}

static kg_value *build_warp_total(kg_builder *b, const kg_value *reduce)
{
    kg_value *condition = counted_condition(reduce), *operand = kg_resolve(kg_arg(reduce, 0));
    if (condition)
        return kg_build_convert(b, KG_OP_UINT_TO_FLOAT, reduce->type,
                                kg_build1(b, KG_OP_POPCOUNT, kg_build_ballot(b, condition)));
    if (has_whole_warps(b->module))
        return build_butterfly(b, (kg_combiner)reduce->imm, operand, KG_WARP_THREADS);
    return build_gathering(b, (kg_combiner)reduce->imm, operand);
}

static uint32_t count_warps(const kg_module *module)
{
    return (kg_module_block_threads(module) + KG_WARP_THREADS - 1) / KG_WARP_THREADS;
}

/* Where the warps leave their totals: a cell each, from cell `start` on. */
typedef struct board {
    kg_buffer *cells;
    kg_value *start;
    kg_type type;
} board;

static kg_value *build_cell_offset(kg_builder *b, const board *on, kg_value *warp)
{
    return kg_build_offset(b, kg_build2(b, KG_OP_ADD, on->start, warp), kg_type_size(on->type));
}

static kg_value *build_cell(kg_builder *b, const board *on, kg_value *warp)
{
    return kg_build_load(b, on->type, on->cells, build_cell_offset(b, on, warp));
}

/* Each segment of lanes reads all cells, one for each lane. */
static kg_value *build_second_ladder(kg_builder *b, kg_combiner combiner, const board *on)
{
    int64_t warps = count_warps(b->module);
    int lanes = warps > KG_WARP_THREADS / 2 ? KG_WARP_THREADS : KG_WARP_THREADS / 2;
    kg_value *warp = kg_build2_int(b, KG_OP_AND, kg_build_thread_rank(b), lanes - 1);
    kg_value *part = build_cell(b, on, kg_build2_int(b, KG_OP_UMIN, warp, warps - 1));
    /* Only a sum minds a part that comes twice. */
    if (combiner == KG_COMBINE_ADD)
        part = kg_build_only_if(b, kg_build2_int(b, KG_OP_SLT, warp, warps), part);
    return build_butterfly(b, combiner, part, lanes);
}

static kg_value *build_tree(kg_builder *b, kg_combiner combiner, const board *on, int first,
                            int count)
{
    if (count == 1)
        return build_cell(b, on, kg_int(b->module, KG_I32, first));
    kg_value *low = build_tree(b, combiner, on, first, count / 2);
    kg_value *high = build_tree(b, combiner, on, first + count / 2, count - count / 2);
    return kg_build_combine(b, combiner, low, high);
}

static kg_value *build_block_total(kg_builder *b, kg_combiner combiner, const board *on)
{
    int warps = (int)count_warps(b->module);
    if (warps > FEW_WARPS && has_whole_warps(b->module))
        return build_second_ladder(b, combiner, on);
    return build_tree(b, combiner, on, 0, warps);
}

static void substitute(kg_value *reduce, kg_value *total)
{
    if (kg_class(total) != KG_CLASS_LEAF)
        total->flags |= reduce->op == KG_OP_BLOCK_REDUCE ? KG_BLOCK_UNIFORM : KG_WARP_UNIFORM;
    kg_replace(reduce, total);
    kg_remove(reduce);
}

/* ---- Sharing barriers ---- */

static bool holds_any(const kg_map *set, kg_values values)
{
    for (size_t i = 0; i < values.count; i++)
        if (kg_map_get(set, values.items[i]))
            return true;
    return false;
}

static bool uses_any(const kg_map *set, const kg_value *inst)
{
    return holds_any(set, inst->args) || (kg_class(inst) == KG_CLASS_CONTROL &&
                                          holds_any(set, kg_free_values(set->module, inst)));
}

/* Brings `first` down to the later reductions that do not wait for it, with the arithmetic that
 * does. Returns them all; they are then neighbours. */
static kg_values gather_batch(kg_module *module, kg_value *first)
{
    kg_values batch = {0}, waiting = {0};
    kg_map pending = {.module = module};
    size_t deferred = 0, distance = 0;
    kg_value *end = first->next;
    KG_PUSH(module->scratch, batch, first);
    kg_map_set(&pending, first, first);
    for (kg_value *inst = end; inst && distance++ < LONGEST_MOVE; inst = inst->next) {
        bool waits = uses_any(&pending, inst);
        if (waits && !kg_op_is_pure(inst->op))
            break;
        if (waits) {
            KG_PUSH(module->scratch, waiting, inst);
        } else if (inst->op == KG_OP_BLOCK_REDUCE) {
            KG_PUSH(module->scratch, batch, inst);
            deferred = waiting.count;
            end = inst->next;
        }
        if (waits || inst->op == KG_OP_BLOCK_REDUCE)
            kg_map_set(&pending, inst, inst);
    }
    kg_region *region = first->parent;
    for (size_t i = 0; i < batch.count + deferred; i++) {
        kg_value *moved = i < batch.count ? batch.items[i] : waiting.items[i - batch.count];
        kg_remove(moved);
        kg_insert(region, end, moved);
    }
    return batch;
}

/* The batch's own barrier does the work of one that only arithmetic parts from it. */
static void absorb_barrier(kg_value *inst, bool forward)
{
    while (inst && kg_op_is_pure(inst->op))
        inst = forward ? inst->next : inst->previous;
    if (inst && inst->op == KG_OP_BARRIER)
        kg_remove(inst);
}

/* Whether a slow warp could still be reading the cells when the batch comes round again. */
static bool can_be_lapped(const kg_region *region, size_t batch_size)
{
    size_t meetings = 0;
    KG_FOR_EACH (inst, region)
        meetings += kg_class(inst) == KG_CLASS_BLOCK;
    return meetings == batch_size && kg_enclosing_loop(region);
}

/* A number that is 0 and `step` by turns. */
static kg_value *build_alternation(kg_builder *b, kg_function *function, int64_t step)
{
    kg_module *module = b->module;
    kg_buffer *turn =
        kg_module_add_buffer(module, "turn", KG_PRIVATE, KG_ROLE_INTERNAL, KG_DTYPE_INT32, 4);
    kg_value *start = kg_zero(module, KG_I64), *now = kg_build_load(b, KG_I32, turn, start);
    kg_build_store(b, turn, start, kg_build2_int(b, KG_OP_XOR, now, step));
    kg_builder entry = kg_builder_at_start(module, function->body);
    kg_build_store(&entry, turn, start, kg_zero(module, KG_I32));
    return now;
}

static board publish(kg_builder *b, kg_value *total, kg_value *start)
{
    uint64_t cells = (uint64_t)count_warps(b->module) * (kg_is_const(start) ? 1 : 2);
    board on = {kg_module_add_buffer(b->module, "warp_totals", KG_SHARED, KG_ROLE_INTERNAL,
                                     kg_type_dtype(total->type), cells * kg_type_size(total->type)),
                start, total->type};
    kg_builder leader = kg_build_when(b, kg_build2_int(b, KG_OP_EQ, kg_build_lane(b), 0));
    kg_value *warp =
        kg_build2_int(&leader, KG_OP_UDIV, kg_build_thread_rank(&leader), KG_WARP_THREADS);
    kg_build_store(&leader, on.cells, build_cell_offset(&leader, &on, warp), total);
    return on;
}

/* The barrier can count, and so give the result of `counter` if there is one. */
static kg_value *build_meeting(kg_builder *b, const kg_value *counter)
{
    if (!counter)
        return kg_build_barrier(b);
    kg_value *condition = counted_condition(counter);
    return kg_build_convert(b, KG_OP_UINT_TO_FLOAT, counter->type,
                            kg_build(b, KG_OP_BARRIER_COUNT, KG_I32, 1, &condition));
}

static void lower_batch(kg_function *function, kg_value *first)
{
    kg_module *module = function->module;
    kg_values batch = gather_batch(module, first);
    kg_value *last = batch.items[batch.count - 1], *counter = NULL;
    absorb_barrier(first->previous, false);
    absorb_barrier(last->next, true);
    kg_builder b = kg_builder_after(module, last);
    kg_value *start = can_be_lapped(b.region, batch.count)
                          ? build_alternation(&b, function, count_warps(module))
                          : kg_zero(module, KG_I32);

    /* With no branch between them, the ladders overlap. */
    kg_value **totals = KG_NEW_ARRAY(module->scratch, kg_value *, batch.count);
    for (size_t i = 0; i < batch.count; i++) {
        if (!counter && counted_condition(batch.items[i]))
            counter = batch.items[i];
        else
            totals[i] = build_warp_total(&b, batch.items[i]);
    }
    board *boards = KG_NEW_ARRAY(module->scratch, board, batch.count);
    for (size_t i = 0; i < batch.count; i++)
        if (totals[i])
            boards[i] = publish(&b, totals[i], start);
    kg_value *count = build_meeting(&b, counter);
    for (size_t i = 0; i < batch.count; i++) {
        kg_value *reduce = batch.items[i];
        substitute(reduce,
                   totals[i] ? build_block_total(&b, (kg_combiner)reduce->imm, &boards[i]) : count);
    }
}

bool kg_lower_reductions(kg_function *function)
{
    kg_module *module = function->module;
    if (kg_serves_any_launch(module))
        return false;
    kg_values reductions = {0};
    KG_WALK (inst, function->body)
        if (inst->op == KG_OP_WARP_REDUCE || inst->op == KG_OP_BLOCK_REDUCE)
            KG_PUSH(module->scratch, reductions, inst);
    for (size_t i = 0; i < reductions.count; i++) {
        kg_value *reduce = reductions.items[i];
        if (!reduce->parent)
            continue;
        if (reduce->op == KG_OP_BLOCK_REDUCE && count_warps(module) > 1) {
            lower_batch(function, reduce);
        } else {
            kg_builder b = kg_builder_before(module, reduce);
            substitute(reduce, build_warp_total(&b, reduce));
        }
    }
    kg_resolve_region(function->body);
    return reductions.count > 0;
}
