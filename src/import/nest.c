/* Nesting a graph of blocks into `if` and `loop` regions, with each block emitted once.
 *
 * After any piece of code, control waits to take one of a list of jumps. Each has a target, a flag
 * that says whether it is the one, and the values for the target's phis. A target with one
 * entrance is emitted in the arm of the branch. Any other comes after the code that dominates it,
 * under an `if` on its flag unless no other jump waits. A loop goes on while the jump to its header
 * is taken; on every other path its variables keep their values.
 *
 * Past a depth of DEEPEST_NEST, blocks follow each other under flags instead, so that a long chain
 * of `else if` or of early returns stays shallow.
 */
#include "import/flow.h"
#include "import/instructions.h"
#include "import/pointers.h"

#include <assert.h>

enum { DEEPEST_NEST = 24 };

typedef struct jump {
    const kg_node *target; /* NULL: the thread ends */
    kg_value *taken;
    kg_values values; /* the parts of the target's phis */
} jump;

/* In the order of their targets, the thread's end first. */
typedef KG_VECTOR(jump) jumps;

typedef struct nester {
    kg_importer *importer;
    kg_values *variables; /* by a header's order, while its loop is open: what its phis are */
} nester;

/* Where code is being placed. */
typedef struct scope {
    kg_flow_loop *loop;
    int depth; /* in `if`s within that loop */
} scope;

static jumps emit_dominated(nester *n, jumps waiting, const kg_node *root, scope where);

/* ---- Jumps ---- */

static kg_value *truth(const nester *n, bool holds)
{
    return kg_int(n->importer->module, KG_BOOL, holds);
}

static size_t order_of(const jump *way)
{
    return way->target ? way->target->order : 0;
}

static jumps only(const nester *n, jump way)
{
    jumps one = {0};
    way.taken = truth(n, true);
    KG_PUSH(n->importer->arena, one, way);
    return one;
}

static jumps without(const nester *n, jumps all, size_t index)
{
    jumps rest = {0};
    for (size_t i = 0; i < all.count; i++)
        if (i != index)
            KG_PUSH(n->importer->arena, rest, all.items[i]);
    return rest;
}

static LLVMValueRef incoming_value(LLVMValueRef phi, LLVMBasicBlockRef block)
{
    unsigned i = 0;
    while (LLVMGetIncomingBlock(phi, i) != block)
        i++;
    return LLVMGetIncomingValue(phi, i);
}

static jumps follow_edge(const nester *n, const kg_node *from, const kg_node *to)
{
    jump way = {.target = to};
    LLVMBasicBlockRef block = LLVMGetInstructionParent(from->first);
    for (LLVMValueRef phi = to->first; LLVMIsAPHINode(phi); phi = LLVMGetNextInstruction(phi))
        kg_append_parts(n->importer, &way.values,
                        kg_parts(n->importer, incoming_value(phi, block)));
    return only(n, way);
}

static kg_values join_values(const nester *n, kg_value *branch, kg_values if_true,
                             kg_values if_false)
{
    kg_values joined = {0};
    for (size_t i = 0; i < if_true.count; i++)
        KG_PUSH(n->importer->arena, joined,
                kg_join(n->importer, branch, if_true.items[i], if_false.items[i]));
    return joined;
}

/* One of the two may be NULL. */
static jump join_jump(const nester *n, kg_value *branch, const jump *if_true, const jump *if_false)
{
    jump joined = if_true ? *if_true : *if_false;
    if (!joined.target)
        return joined;
    jump absent = {joined.target, truth(n, false), n->variables[joined.target->order]};
    bool has_both_sides = (if_true && if_false) || absent.values.count > 0;
    if_true = if_true ? if_true : &absent;
    if_false = if_false ? if_false : &absent;
    joined.taken = kg_join(n->importer, branch, if_true->taken, if_false->taken);
    if (has_both_sides)
        joined.values = join_values(n, branch, if_true->values, if_false->values);
    return joined;
}

/* What waits after `branch`. With `is_guard`, the second list waited before it already. */
static jumps join_arms(const nester *n, kg_value *branch, jumps first, jumps second, bool is_guard)
{
    jumps joined = {0};
    for (size_t i = 0, j = 0; i < first.count || j < second.count;) {
        size_t first_order = i < first.count ? order_of(&first.items[i]) : SIZE_MAX;
        size_t second_order = j < second.count ? order_of(&second.items[j]) : SIZE_MAX;
        const jump *if_true = first_order <= second_order ? &first.items[i++] : NULL;
        const jump *if_false = second_order <= first_order ? &second.items[j++] : NULL;
        jump way =
            is_guard && !if_true && if_false ? *if_false : join_jump(n, branch, if_true, if_false);
        KG_PUSH(n->importer->arena, joined, way);
    }
    return joined;
}

/* ---- Blocks ---- */

static void define_phis(const nester *n, const kg_node *node, kg_values values)
{
    size_t used = 0;
    for (LLVMValueRef phi = node->first; LLVMIsAPHINode(phi); phi = LLVMGetNextInstruction(phi)) {
        size_t count = kg_part_count(LLVMTypeOf(phi));
        assert(used + count <= values.count);
        kg_values parts = {0};
        for (size_t i = 0; i < count; i++)
            KG_PUSH(n->importer->arena, parts, kg_visible(n->importer, values.items[used++]));
        kg_define(n->importer, phi, parts);
    }
}

static jumps emit_branch(nester *n, const kg_node *node, scope where)
{
    kg_builder *b = &n->importer->b;
    kg_value *branch = kg_build_if(b, kg_scalar_of(n->importer, LLVMGetCondition(node->end)));
    jumps arms[2];
    where.depth++;
    for (int i = 0; i < 2; i++) {
        const kg_node *target = node->successors.items[i];
        b->region = branch->regions[i];
        arms[i] = follow_edge(n, node, target);
        if (target->entrances == 1 && where.depth < DEEPEST_NEST)
            arms[i] = emit_dominated(n, arms[i], target, where);
    }
    b->region = branch->parent;
    return join_arms(n, branch, arms[0], arms[1], false);
}

static jumps emit_block(nester *n, const kg_node *node, kg_values phis, scope where)
{
    kg_importer *importer = n->importer;
    define_phis(n, node, phis);
    for (LLVMValueRef inst = node->first; inst != node->end; inst = LLVMGetNextInstruction(inst))
        if (!LLVMIsAPHINode(inst))
            kg_translate_instruction(importer, inst);
    if (LLVMIsATerminatorInst(node->end))
        kg_translate_instruction(importer, node->end);
    if (node->successors.count == 2)
        return emit_branch(n, node, where);
    return node->successors.count ? follow_edge(n, node, node->successors.items[0])
                                  : only(n, (jump){0});
}

/* ---- Loops ---- */

static kg_values add_variables(const nester *n, kg_value *loop, jump entry)
{
    kg_importer *importer = n->importer;
    kg_values variables = {0};
    for (LLVMValueRef phi = entry.target->first; LLVMIsAPHINode(phi);
         phi = LLVMGetNextInstruction(phi)) {
        for (size_t i = 0; i < kg_part_count(LLVMTypeOf(phi)); i++) {
            kg_value *initial = kg_visible(importer, entry.values.items[variables.count]);
            kg_value *fixed = kg_fixed_part(importer, phi, i);
            KG_PUSH(importer->arena, variables,
                    fixed ? fixed : kg_loop_add_variable(importer->module, loop, initial));
        }
    }
    return variables;
}

static void close_loop(const nester *n, kg_value *loop, jump back)
{
    kg_values *variables = &n->variables[back.target->order];
    kg_loop_set_go(loop, kg_visible(n->importer, back.taken));
    for (size_t i = 0; i < variables->count; i++) {
        kg_value *variable = variables->items[i];
        if (variable->op != KG_OP_PARAM)
            continue;
        kg_loop_set_next(variable, kg_visible(n->importer, back.values.items[i]));
        kg_loop_final(variable)->name = variable->name;
        kg_table_set(&n->importer->lifted, variable, kg_loop_final(variable));
    }
    *variables = (kg_values){0};
}

static jumps emit_loop(nester *n, jump entry)
{
    kg_builder *b = &n->importer->b;
    const kg_node *header = entry.target;
    b->position = header->loop->position;
    kg_value *loop = kg_build_loop(b, NULL, NULL);
    n->variables[header->order] = add_variables(n, loop, entry);

    scope inside = {header->loop, 0};
    b->region = loop->regions[0];
    jumps waiting = emit_block(n, header, n->variables[header->order], inside);
    waiting = emit_dominated(n, waiting, header, inside);
    size_t back = 0;
    while (waiting.items[back].target != header)
        back++;
    close_loop(n, loop, waiting.items[back]);
    b->region = loop->parent;
    waiting = without(n, waiting, back);
    return waiting.count == 1 ? only(n, waiting.items[0]) : waiting;
}

/* ---- The order of emission ---- */

static jumps emit_guarded(nester *n, jumps waiting, size_t index, scope where)
{
    kg_builder *b = &n->importer->b;
    jump way = waiting.items[index];
    b->position = kg_instruction_position(n->importer, way.target->first, b->position);
    kg_value *guard = kg_build_if(b, kg_visible(n->importer, way.taken));
    b->region = guard->regions[0];
    where.depth++;
    jumps inside = emit_dominated(n, only(n, way), way.target, where);
    b->region = guard->parent;
    return join_arms(n, guard, inside, without(n, waiting, index), true);
}

/* The first target of a jump that belongs here, or `waiting.count`. Being first in reverse
 * postorder, it has no predecessor that is still to come. */
static size_t next_ready(jumps waiting, const kg_node *root, scope where)
{
    for (size_t i = 0; i < waiting.count; i++) {
        const kg_node *target = waiting.items[i].target;
        if (target && kg_node_level(target) == where.loop && kg_node_dominates(root, target))
            return i;
    }
    return waiting.count;
}

/* Emits the nodes of the present loop that `root` dominates, and returns the jumps out of them. */
static jumps emit_dominated(nester *n, jumps waiting, const kg_node *root, scope where)
{
    for (size_t i = 0; (i = next_ready(waiting, root, where)) < waiting.count;) {
        jump way = waiting.items[i];
        if (waiting.count > 1 && where.depth >= DEEPEST_NEST)
            break;
        if (waiting.count > 1)
            waiting = emit_guarded(n, waiting, i, where);
        else if (kg_node_is_header(way.target))
            waiting = emit_loop(n, way);
        else
            waiting = emit_block(n, way.target, way.values, where);
    }
    return waiting;
}

void kg_nest_blocks(kg_importer *importer)
{
    kg_nodes nodes = kg_analyse_flow(importer);
    nester n = {importer, KG_NEW_ARRAY(importer->arena, kg_values, nodes.count + 1)};
    emit_dominated(&n, only(&n, (jump){.target = nodes.items[0]}), nodes.items[0], (scope){0});
}
