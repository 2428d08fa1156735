/* Finding dominators (after Cooper, Harvey and Kennedy) and loops.
 *
 * In `if (done) { tile[t] = 0; break; }` the store is not part of the natural loop, since it leads
 * to no further trip. But other threads may read it after a later barrier of that loop, so it must
 * not wait until the loop has ended. Such code is taken into the loop wherever the source has it
 * there. A block that LLVM has merged across the loop's closing brace is cut in two again.
 */
#include "import/flow.h"

typedef struct graph {
    kg_importer *importer;
    kg_table cuts;  /* the instructions at which a block is cut */
    kg_table nodes; /* by first instruction */
    kg_nodes ordered;
} graph;

/* ---- The graph ---- */

static kg_node *node_at(graph *g, LLVMValueRef first)
{
    kg_node *node = kg_table_get(&g->nodes, first);
    if (node)
        return node;
    node = KG_NEW(g->importer->arena, kg_node);
    node->first = node->end = first;
    while (!LLVMIsATerminatorInst(node->end) &&
           (node->end == first || !kg_table_get(&g->cuts, node->end)))
        node->end = LLVMGetNextInstruction(node->end);
    kg_table_set(&g->nodes, first, node);
    return node;
}

static void add_edge(graph *g, kg_node *from, LLVMValueRef first)
{
    kg_node *to = node_at(g, first);
    KG_PUSH(g->importer->arena, from->successors, to);
    KG_PUSH(g->importer->arena, to->predecessors, from);
}

static void add_edges(graph *g, kg_node *node)
{
    if (!LLVMIsATerminatorInst(node->end))
        add_edge(g, node, node->end);
    else
        for (unsigned i = 0; i < LLVMGetNumSuccessors(node->end); i++)
            add_edge(g, node, LLVMGetFirstInstruction(LLVMGetSuccessor(node->end, i)));
}

/* The last is visited first, which keeps reverse postorder close to the source's order. */
static kg_node *unvisited_successor(const kg_node *node)
{
    for (size_t i = node->successors.count; i-- > 0;)
        if (node->successors.items[i]->order == 0)
            return node->successors.items[i];
    return NULL;
}

static void order_nodes(graph *g)
{
    kg_arena *arena = g->importer->arena;
    kg_nodes stack = {0}, finished = {0};
    kg_node *next =
        node_at(g, LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(g->importer->kernel)));
    while (next || stack.count > 0) {
        if (next) {
            next->order = 1;
            add_edges(g, next);
            KG_PUSH(arena, stack, next);
        } else {
            KG_PUSH(arena, finished, stack.items[--stack.count]);
        }
        next = stack.count > 0 ? unvisited_successor(stack.items[stack.count - 1]) : NULL;
    }
    while (finished.count > 0) {
        KG_PUSH(arena, g->ordered, finished.items[--finished.count]);
        finished.items[finished.count]->order = g->ordered.count;
    }
}

/* ---- Dominators ---- */

static bool is_back_edge(const kg_node *from, const kg_node *to)
{
    return from->order >= to->order;
}

static kg_node *common_dominator(kg_node *first, kg_node *second)
{
    while (first != second) {
        if (first->order > second->order)
            first = first->dominator;
        else
            second = second->dominator;
    }
    return first;
}

/* One sweep is enough for a reducible graph. */
static void find_dominator(kg_node *node)
{
    for (size_t i = 0; i < node->predecessors.count; i++) {
        kg_node *from = node->predecessors.items[i];
        if (!is_back_edge(from, node))
            node->dominator = node->entrances++ ? common_dominator(node->dominator, from) : from;
    }
}

static void number_dominator_tree(const graph *g)
{
    for (size_t i = g->ordered.count; i-- > 0;) {
        kg_node *node = g->ordered.items[i];
        node->tree_size++;
        if (node->dominator) {
            node->tree_start = node->dominator->tree_size + 1; /* counted from its dominator */
            node->dominator->tree_size += node->tree_size;
        }
    }
    for (size_t i = 1; i < g->ordered.count; i++)
        g->ordered.items[i]->tree_start += g->ordered.items[i]->dominator->tree_start;
}

bool kg_node_dominates(const kg_node *above, const kg_node *below)
{
    return below->tree_start - above->tree_start < above->tree_size;
}

/* ---- Loops ---- */

bool kg_node_is_header(const kg_node *node)
{
    return node->loop && node->loop->header == node;
}

kg_flow_loop *kg_node_level(const kg_node *node)
{
    return kg_node_is_header(node) ? node->loop->parent : node->loop;
}

static void set_level(kg_node *node, kg_flow_loop *loop)
{
    *(kg_node_is_header(node) ? &node->loop->parent : &node->loop) = loop;
}

/* Adds all that reaches `latch` without passing the header. Inner loops are already complete. */
static void fill_loop(const graph *g, kg_flow_loop *loop, kg_node *latch)
{
    kg_nodes work = {0};
    KG_PUSH(g->importer->arena, work, latch);
    while (work.count > 0) {
        kg_node *node = work.items[--work.count];
        while (kg_node_level(node))
            node = kg_node_level(node)->header;
        if (node == loop->header)
            continue;
        set_level(node, loop);
        for (size_t i = 0; i < node->predecessors.count; i++)
            KG_PUSH(g->importer->arena, work, node->predecessors.items[i]);
    }
}

static void find_loop(const graph *g, kg_node *header)
{
    kg_importer *importer = g->importer;
    for (size_t i = 0; i < header->predecessors.count; i++) {
        kg_node *latch = header->predecessors.items[i];
        if (!is_back_edge(latch, header))
            continue;
        kg_position position = kg_instruction_position(importer, latch->end, importer->b.position);
        if (!header->loop) {
            header->loop = KG_NEW(importer->arena, kg_flow_loop);
            *header->loop = (kg_flow_loop){.header = header, .position = position};
        }
        kg_extent extent = kg_loop_extent(importer, latch->end);
        if (extent.start) {
            header->loop->extent = extent;
            header->loop->position = kg_location_position(importer, extent.start, position);
        }
        fill_loop(g, header->loop, latch);
    }
}

static kg_flow_loop *common_loop(kg_flow_loop *first, kg_flow_loop *second)
{
    while (first && second && first != second) {
        if (first->header->order > second->header->order)
            first = first->parent;
        else
            second = second->parent;
    }
    return first == second ? first : NULL;
}

/* The innermost loop that holds every way into `node`. */
static kg_flow_loop *loop_of_entrances(const kg_node *node)
{
    kg_flow_loop *loop = NULL;
    bool is_first = true;
    for (size_t i = 0; i < node->predecessors.count; i++) {
        const kg_node *from = node->predecessors.items[i];
        if (!is_back_edge(from, node)) {
            loop = is_first ? from->loop : common_loop(loop, from->loop);
            is_first = false;
        }
    }
    return loop;
}

/* Whether the source has `node` in `loop`. Cuts a node that only starts there. */
static bool is_written_inside(graph *g, const kg_node *node, const kg_flow_loop *loop)
{
    bool has_effect = false;
    for (LLVMValueRef inst = node->first; inst != node->end; inst = LLVMGetNextInstruction(inst)) {
        if (!LLVMIsAPHINode(inst) && kg_lies_outside(inst, loop->extent)) {
            if (has_effect)
                kg_table_set(&g->cuts, inst, inst);
            return false;
        }
        has_effect |= LLVMIsAStoreInst(inst) || LLVMIsALoadInst(inst) || LLVMIsACallInst(inst);
    }
    /* A closing branch may stay with the rest, since its targets are judged on their own. */
    return has_effect || !LLVMIsATerminatorInst(node->end) ||
           !kg_lies_outside(node->end, loop->extent);
}

static void extend_loops(graph *g, kg_node *node)
{
    for (kg_flow_loop *loop = loop_of_entrances(node); loop != kg_node_level(node);
         loop = loop->parent) {
        if (loop->extent.start && is_written_inside(g, node, loop)) {
            set_level(node, loop);
            return;
        }
    }
}

static void build_graph(graph *g)
{
    g->nodes = (kg_table){.arena = g->importer->arena};
    g->ordered = (kg_nodes){0};
    order_nodes(g);
    for (size_t i = 0; i < g->ordered.count; i++)
        find_dominator(g->ordered.items[i]);
    number_dominator_tree(g);
}

bool kg_flow_is_reducible(kg_importer *importer)
{
    graph g = {.importer = importer};
    build_graph(&g);
    for (size_t i = 0; i < g.ordered.count; i++) {
        const kg_node *from = g.ordered.items[i];
        for (size_t j = 0; j < from->successors.count; j++) {
            const kg_node *to = from->successors.items[j];
            if (is_back_edge(from, to) && !kg_node_dominates(to, from))
                return false;
        }
    }
    return true;
}

static void analyse(graph *g)
{
    build_graph(g);
    for (size_t i = g->ordered.count; i-- > 0;)
        find_loop(g, g->ordered.items[i]);
    for (size_t i = 0; i < g->ordered.count; i++)
        extend_loops(g, g->ordered.items[i]);
}

kg_nodes kg_analyse_flow(kg_importer *importer)
{
    graph g = {.importer = importer, .cuts = {.arena = importer->arena}};
    size_t cuts = 0;
    do {
        cuts = g.cuts.count;
        analyse(&g);
    } while (g.cuts.count > cuts);
    return g.ordered;
}
