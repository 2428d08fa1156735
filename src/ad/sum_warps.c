/* With a warp for each row, every warp of the launch adds to the same few weights, and those
 * atomics queue. So the warps of a block lay their amounts out in shared memory, several adds at a
 * time, and one warp sums and makes each add for all.
 */
#include "ad/sum_warps.h"

#include "ad/last_adds.h"
#include "analysis/effects.h"

#include <string.h>

enum { FEWEST_WARPS = 4, LARGEST_BOARD = 16384, MOST_SHARED = 32768 };

static const char board_name[] = "warp_amounts";

typedef struct summer {
    kg_builder b;
    kg_buffer *board; /* by add of the round, and then by thread */
    int64_t threads, warps;
} summer;

static bool is_common_to_warps(const kg_indices *indices, const kg_linear *form)
{
    for (size_t i = 0; i < form->count; i++) {
        const kg_variable *variable = form->terms[i].variable;
        bool is_of_lane = variable->kind == KG_THREAD_PIECE && variable->value->imm == 0 &&
                          variable->divisor * (variable->span.high->imm + 1) <= KG_WARP_THREADS;
        if (!is_of_lane && kg_variable_group(indices, variable) > KG_LAUNCH)
            return false;
    }
    return form->count > 0;
}

static kg_value *build_cell(summer *s, kg_value *start, int64_t distance)
{
    return kg_build_offset(&s->b, kg_build2_int(&s->b, KG_OP_ADD, start, distance), sizeof(float));
}

/* Warp i takes add i. Where no warp was to add, the address may be out of bounds; the sum is zero
 * then. */
static void add_sums(summer s, const kg_add *adds, size_t count)
{
    kg_value *warp = kg_build2_int(&s.b, KG_OP_UDIV, kg_build_thread_rank(&s.b), KG_WARP_THREADS);
    kg_value *start = kg_build2(&s.b, KG_OP_ADD, kg_build2_int(&s.b, KG_OP_MUL, warp, s.threads),
                                kg_build_lane(&s.b));
    s.b = kg_build_when(&s.b, kg_build2_int(&s.b, KG_OP_ULT, warp, (int64_t)count));
    kg_value *sum = NULL;
    for (int64_t i = 0; i < s.warps; i++) {
        kg_value *cell = build_cell(&s, start, i * KG_WARP_THREADS);
        sum = kg_build_sum(&s.b, sum, kg_build_load(&s.b, KG_F32, s.board, cell));
    }
    s.b = kg_build_when(&s.b, kg_build2_float(&s.b, KG_OP_FNE, sum, 0));
    for (size_t i = 0; i < count; i++) {
        kg_add add = adds[i];
        add.amount = sum;
        add.on = kg_build2_int(&s.b, KG_OP_EQ, warp, (int64_t)i);
        kg_build_add(&s.b, &add);
    }
}

static void sum_in_rounds(kg_function *function, const kg_adds *adds, int64_t threads)
{
    kg_module *module = function->module;
    summer s = {kg_builder_at_end(module, function->body), NULL, threads,
                threads / KG_WARP_THREADS};
    size_t most = LARGEST_BOARD / sizeof(float) / (size_t)threads;
    most = most < (size_t)s.warps ? most : (size_t)s.warps;
    most = most < adds->count ? most : adds->count;
    s.board = kg_module_add_buffer(module, board_name, KG_SHARED, KG_ROLE_INTERNAL,
                                   KG_DTYPE_FLOAT32, most * (size_t)threads * sizeof(float));
    for (size_t first = 0; first < adds->count; first += most) {
        size_t count = adds->count - first < most ? adds->count - first : most;
        for (size_t i = 0; i < count; i++)
            kg_build_store(&s.b, s.board,
                           build_cell(&s, kg_build_thread_rank(&s.b), (int64_t)i * threads),
                           adds->items[first + i].amount);
        kg_build_barrier(&s.b);
        add_sums(s, adds->items + first, count);
        if (first + count < adds->count)
            kg_build_barrier(&s.b);
    }
}

bool kg_is_sum_of_warps(const kg_value *amount)
{
    const kg_value *last = amount->op == KG_OP_FADD ? kg_arg(amount, 1) : amount;
    return last->op == KG_OP_LOAD && last->buffer->role == KG_ROLE_INTERNAL &&
           strcmp(last->buffer->name, board_name) == 0;
}

bool kg_sum_across_warps(kg_function *function, const kg_target *target)
{
    kg_module *module = function->module;
    uint64_t shared = LARGEST_BOARD + kg_shared_bytes(function);
    int64_t threads = kg_module_block_threads(module);
    if (module->block[0] % KG_WARP_THREADS != 0 || threads < FEWEST_WARPS * KG_WARP_THREADS ||
        shared > MOST_SHARED || shared > target->max_shared_bytes ||
        !kg_region_holds(function->body, kg_is_shadow_add))
        return false;
    kg_indices *indices = kg_analyse_indices(function);
    kg_values found = kg_find_last_adds(function);
    kg_adds adds = {0};
    for (size_t i = 0; i < found.count; i++) {
        kg_value *inst = found.items[i];
        kg_add add;
        if (inst->type == KG_F32 &&
            is_common_to_warps(indices, kg_linear_of(indices, kg_arg(inst, 0))) &&
            kg_lift_add(module, inst, &add))
            KG_PUSH(module->scratch, adds, add);
    }
    if (adds.count > 0)
        sum_in_rounds(function, &adds, threads);
    return adds.count > 0;
}
