/* Lays a function out as a list of orders with jumps, so that threads can wait anywhere in it.
 *
 * Ensures: only KG_NEXT_TRIP jumps backwards. So running the earliest crowd first brings threads
 *          together again behind each `if` and loop.
 */
#include "check/machine.h"

typedef struct writer {
    kg_machine *machine;
    kg_map registers;
} writer;

static uint64_t coordinate(uint64_t rank, const uint32_t size[3], uint64_t axis)
{
    for (uint64_t i = 0; i < axis; i++)
        rank /= size[i];
    return rank % size[axis];
}

static uint64_t leaf_bits(const kg_machine *machine, const kg_value *leaf, size_t thread)
{
    const kg_job *job = &machine->job;
    const uint32_t *block = job->function->module->block;
    switch (leaf->op) {
    case KG_OP_CONST: return leaf->imm;
    case KG_OP_SCALAR: return job->scalars[leaf->imm];
    case KG_OP_THREAD_INDEX: return coordinate(thread, block, leaf->imm);
    case KG_OP_BLOCK_SIZE: return block[leaf->imm];
    case KG_OP_GRID_SIZE: return job->grid[leaf->imm];
    case KG_OP_ADDRESS: return job->contents[leaf->buffer->id].address;
    case KG_OP_BUFFER_SIZE: return job->contents[leaf->buffer->id].size;
    default: return 0;
    }
}

static void fill_leaf(kg_machine *machine, const kg_value *leaf, kg_register *filled)
{
    if (leaf->op == KG_OP_BLOCK_INDEX)
        machine->block_index[leaf->imm] = filled;
    for (size_t thread = 0; thread < machine->thread_count; thread++) {
        filled->bits[thread] = leaf_bits(machine, leaf, thread);
        if (leaf->op == KG_OP_SCALAR && filled->slopes)
            filled->slopes[thread].value = machine->job.scalar_slopes[leaf->imm];
    }
}

static kg_register *register_of(writer *w, const kg_value *value)
{
    kg_register *found = kg_map_get(&w->registers, value);
    if (found)
        return found;
    found = kg_machine_add_register(w->machine, value->type);
    kg_map_set(&w->registers, value, found);
    if (kg_class(value) == KG_CLASS_LEAF)
        fill_leaf(w->machine, value, found);
    return found;
}

static size_t add_order(const writer *w, kg_order order)
{
    KG_PUSH(w->machine->arena, w->machine->orders, order);
    return w->machine->orders.count - 1;
}

static void land_here(const writer *w, size_t jump)
{
    w->machine->orders.items[jump].target = (uint32_t)w->machine->orders.count;
}

static void add_move(const writer *w, kg_register *to, kg_register *from)
{
    if (to != from)
        add_order(w, (kg_order){KG_MOVE, .result = to, .operands = {from}, .operand_count = 1});
}

static void write_region(writer *w, const kg_region *region);

static void write_arm(writer *w, const kg_value *branch, const kg_region *arm)
{
    write_region(w, arm);
    for (size_t i = 0; i < branch->results.count; i++)
        add_move(w, register_of(w, branch->results.items[i]), register_of(w, arm->yields.items[i]));
}

static void write_if(writer *w, const kg_value *branch)
{
    kg_register *condition = register_of(w, kg_arg(branch, 0));
    size_t skip = add_order(w, (kg_order){KG_BRANCH, branch, .operands = {condition}});
    write_arm(w, branch, branch->regions[0]);
    if (branch->regions[1]->first || branch->results.count) {
        size_t leave = add_order(w, (kg_order){KG_JUMP, .inst = branch});
        land_here(w, skip);
        write_arm(w, branch, branch->regions[1]);
        skip = leave;
    }
    land_here(w, skip);
}

/* All variables change at once, so one that takes another's value takes it from a copy. */
static void write_yields(writer *w, const kg_value *loop, kg_register *go)
{
    const kg_region *body = loop->regions[0];
    kg_register **next = KG_NEW_ARRAY(w->machine->arena, kg_register *, body->yields.count);
    for (size_t i = 0; i < body->yields.count; i++) {
        const kg_value *yield = body->yields.items[i];
        kg_register *own = next[i] = register_of(w, yield);
        if (yield->op == KG_OP_PARAM && yield->owner == loop && yield->imm != i) {
            next[i] = kg_machine_add_register(w->machine, yield->type);
            add_move(w, next[i], own);
        }
    }
    for (size_t i = 0; i < body->yields.count; i++)
        add_move(w, i ? register_of(w, body->params.items[i]) : go, next[i]);
}

static void write_loop(writer *w, const kg_value *loop)
{
    const kg_region *body = loop->regions[0];
    const kg_value *trip = body->params.items[0];
    kg_register *go = kg_machine_add_register(w->machine, KG_BOOL), *trips = register_of(w, trip);
    add_move(w, trips, register_of(w, kg_zero(w->registers.module, trip->type)));
    for (size_t i = 0; i < body->params.count; i++) {
        kg_register *variable = register_of(w, body->params.items[i]);
        kg_map_set(&w->registers, loop->results.items[i], variable);
        add_move(w, i ? variable : go, register_of(w, kg_arg(loop, i)));
    }
    kg_register *limit = register_of(w, kg_loop_limit(loop));
    size_t head = add_order(w, (kg_order){KG_TEST_TRIP, loop, .operands = {go, trips, limit}});
    write_region(w, body);
    write_yields(w, loop, go);
    add_order(w, (kg_order){KG_NEXT_TRIP, loop, trips, .target = (uint32_t)head});
    land_here(w, head);
}

static void write_plain(writer *w, const kg_value *inst)
{
    kg_order order = {KG_PERFORM, inst, .operand_count = (uint32_t)inst->args.count};
    for (size_t i = 0; i < inst->args.count; i++)
        order.operands[i] = register_of(w, kg_arg(inst, i));
    order.result = inst->type == KG_VOID ? NULL : register_of(w, inst);
    add_order(w, order);
}

static void write_region(writer *w, const kg_region *region)
{
    KG_FOR_EACH (inst, region) {
        if (inst->op == KG_OP_IF)
            write_if(w, inst);
        else if (inst->op == KG_OP_LOOP)
            write_loop(w, inst);
        else
            write_plain(w, inst);
    }
}

void kg_write_orders(kg_machine *machine)
{
    writer w = {machine, {.module = machine->job.function->module}};
    write_region(&w, machine->job.function->body);
    add_order(&w, (kg_order){.action = KG_FINISH});
}
