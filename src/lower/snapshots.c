/* Pushing and popping snapshots. The threads of a block each take a part of a shared buffer. */
#include "lower/snapshots.h"

#include "lower/workspace.h"

/* How a buffer is cut up: each thread moves one cell in each round. */
typedef struct cells {
    kg_type type;
    int64_t count, threads, rounds;
} cells;

static cells cut_up(const kg_module *module, const kg_buffer *buffer)
{
    unsigned size = buffer->size % 4 == 0 ? 4 : buffer->size % 2 == 0 ? 2 : 1;
    int64_t count = (int64_t)(buffer->size / size);
    int64_t threads = buffer->space == KG_SHARED ? kg_module_block_threads(module) : 1;
    return (cells){kg_integer_type(size), count, threads, (count + threads - 1) / threads};
}

static void move_buffer(kg_builder *b, kg_buffer *buffer, kg_op op, uint64_t edge)
{
    cells c = cut_up(b->module, buffer);
    kg_value *last_round = kg_int(b->module, KG_I32, c.rounds - 1);
    kg_value *loop = kg_build_loop(b, NULL, kg_int(b->module, KG_I32, c.rounds));
    kg_builder body = kg_builder_inside(b, loop->regions[0]);
    kg_value *index = kg_loop_trip(loop), *bits = NULL;
    if (op == KG_OP_RESTORE) {
        index = kg_build2(&body, KG_OP_SUB, last_round, index);
        bits = kg_build(&body, op, c.type, 0, NULL);
        bits->imm = edge;
    }
    if (c.threads > 1)
        index = kg_build2(&body, KG_OP_ADD, kg_build2_int(&body, KG_OP_MUL, index, c.threads),
                          kg_build_thread_rank(&body));
    kg_builder inside = kg_build_when(&body, kg_build2_int(&body, KG_OP_ULT, index, c.count));
    kg_value *offset = kg_build_offset(&inside, index, kg_type_size(c.type));
    if (op == KG_OP_RESTORE) {
        kg_build_store(&inside, buffer, offset, bits);
        return;
    }
    bits = kg_export(b->module, kg_build_load(&inside, c.type, buffer, offset),
                     kg_zero(b->module, c.type));
    kg_build(&body, op, KG_VOID, 1, &bits)->imm = edge;
}

void kg_order_snapshot(kg_builder *b, const kg_snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->buffers.count; i++) {
        if (snapshot->buffers.items[i]->space == KG_SHARED) {
            kg_build_barrier(b);
            return;
        }
    }
}

void kg_push_snapshot(kg_builder *b, const kg_snapshot *snapshot, kg_value *const *values)
{
    uint64_t edge = snapshot->first_edge;
    for (size_t i = 0; i < snapshot->like.count; i++)
        kg_build(b, KG_OP_SAVE, KG_VOID, 1, &values[i])->imm = edge++;
    kg_order_snapshot(b, snapshot);
    for (size_t i = 0; i < snapshot->buffers.count; i++)
        move_buffer(b, snapshot->buffers.items[i], KG_OP_SAVE, edge++);
    kg_order_snapshot(b, snapshot);
}

kg_value **kg_pop_snapshot(kg_builder *b, const kg_snapshot *snapshot)
{
    size_t count = snapshot->like.count;
    kg_order_snapshot(b, snapshot);
    for (size_t i = snapshot->buffers.count; i-- > 0;)
        move_buffer(b, snapshot->buffers.items[i], KG_OP_RESTORE, snapshot->first_edge + count + i);
    kg_order_snapshot(b, snapshot);
    kg_value **values = KG_NEW_ARRAY(b->module->scratch, kg_value *, count);
    for (size_t i = count; i-- > 0;) {
        values[i] = kg_build(b, KG_OP_RESTORE, snapshot->like.items[i]->type, 0, NULL);
        values[i]->imm = snapshot->first_edge + i;
        values[i]->name = snapshot->like.items[i]->name;
        values[i]->flags = kg_group_flags(snapshot->groups[i]);
    }
    return values;
}

int64_t kg_snapshot_words(const kg_module *module, const kg_snapshot *snapshot)
{
    int64_t words = 0;
    for (size_t i = 0; i < snapshot->like.count; i++)
        words += kg_stack_words(snapshot->like.items[i]->type);
    for (size_t i = 0; i < snapshot->buffers.count; i++)
        words += cut_up(module, snapshot->buffers.items[i]).rounds;
    return words;
}
