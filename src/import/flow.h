/* The kernel's control flow as a graph, with its dominators and loops. */
#ifndef KG_IMPORT_FLOW_H
#define KG_IMPORT_FLOW_H

#include "import/debug.h"

typedef struct kg_node kg_node;
typedef KG_VECTOR(kg_node *) kg_nodes;

/* A natural loop, together with the code that the source has inside it on a way out. */
typedef struct kg_flow_loop {
    kg_node *header;
    struct kg_flow_loop *parent;
    kg_extent extent;
    kg_position position;
} kg_flow_loop;

/* A basic block, or a piece of one: the instructions from `first` up to `end`. */
struct kg_node {
    LLVMValueRef first, end; /* `end` is the terminator, or the first of the next piece */
    kg_nodes successors, predecessors;
    size_t order;       /* in reverse postorder, from 1 */
    size_t entrances;   /* the edges into it that are not back edges */
    kg_flow_loop *loop; /* the innermost */
    kg_node *dominator;
    size_t tree_start, tree_size; /* its subtree, in a preorder of the dominator tree */
};

/* Whether each loop of the kernel has one entrance. */
bool kg_flow_is_reducible(kg_importer *importer);

/* Returns the nodes in reverse postorder. Needs a reducible graph. */
kg_nodes kg_analyse_flow(kg_importer *importer);

bool kg_node_dominates(const kg_node *above, const kg_node *below); /* or is the same */
bool kg_node_is_header(const kg_node *node);
/* The loop in whose body the node is placed; for a header, the one around its own. */
kg_flow_loop *kg_node_level(const kg_node *node);

#endif
