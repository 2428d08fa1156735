/* Decides what a compare-and-swap loop means, by running it against a mock of its cell. */
#ifndef KG_OPT_MOCK_CELL_H
#define KG_OPT_MOCK_CELL_H

#include "opt/opt.h"

/* A loop, or an `if` around one, whose only effect is one compare-and-swap on a fixed cell. */
typedef struct kg_fragment {
    kg_module *module;
    kg_value *swap, *root;
    kg_values before; /* what runs on the way to `root`, after the cell was last written */
    kg_values after;  /* the pure instructions that follow `root` */
    kg_map members;   /* the instructions of all three */
    kg_map steady;    /* what is defined in `root`, yet the same on every trip */
    uint8_t *uses;    /* kg_use for each buffer, over the fragment */
} kg_fragment;

bool kg_fragment_loads_cell(const kg_fragment *fragment, const kg_value *inst);

typedef struct kg_update {
    kg_combiner combiner;
    kg_value *operand;
    bool subtracts;
} kg_update;

enum kg_meaning { KG_MEANS_OLD = 1, KG_MEANS_NEW = 2, KG_MEANS_CONSTANT = 4, KG_MEANS_STEADY = 8 };

/* A result of the root, or an instruction after it, and what it was found to be in every run. */
typedef struct kg_outcome {
    kg_value *value;
    unsigned meanings;
    uint64_t constant;
    kg_value *steady; /* such as a later branch's condition, merged into the loop's exit */
} kg_outcome;

typedef struct kg_swap_verdict {
    KG_VECTOR(kg_outcome) outcomes; /* in program order */
    bool stores_nan;                /* a NaN operand gets into the cell */
} kg_swap_verdict;

/* Whether the fragment does what one atomic `update` does, whatever other threads do meanwhile. */
bool kg_fragment_performs(const kg_fragment *fragment, kg_update update, kg_swap_verdict *verdict);

#endif
