/* The optimisations that can be switched off by name. Results must not depend on them. */
#ifndef KG_BASE_SWITCHES_H
#define KG_BASE_SWITCHES_H

#include <stdbool.h>
#include <stdint.h>

#define KG_SWITCHES(X)                                                                             \
    X(HOIST, "hoist")                                                                              \
    X(COUNT_LOOPS, "count-loops")                                                                  \
    X(UNROLL, "unroll")                                                                            \
    X(PROMOTE, "promote")                                                                          \
    X(JOIN_BRANCHES, "join-branches")                                                              \
    X(FUSE, "fuse")                                                                                \
    X(VECTORS, "vectors")                                                                          \
    X(WORKER_SUMS, "worker-sums")                                                                  \
    X(VECTOR_MATHS, "vector-maths")                                                                \
    X(REDUCTIONS, "reductions")                                                                    \
    X(PLAIN_PRODUCTS, "plain-products")                                                            \
    X(PRUNE_BARRIERS, "prune-barriers")                                                            \
    X(ROWS, "rows")                                                                                \
    X(UNDO_STORES, "undo-stores")                                                                  \
    X(REFILL_TILES, "refill-tiles")                                                                \
    X(REREAD_OUTPUTS, "reread-outputs")                                                            \
    X(TURN_TILES, "turn-tiles")                                                                    \
    X(SPLIT_LOOP, "split-loop")                                                                    \
    X(ROTATE_LOOPS, "rotate-loops")                                                                \
    X(INVERT_PRODUCTS, "invert-products")                                                          \
    X(PACK_SAVES, "pack-saves")                                                                    \
    X(KEEP_TAPE, "keep-tape")                                                                      \
    X(CHECKPOINTS, "checkpoints")                                                                  \
    X(EXTREMA, "extrema")                                                                          \
    X(RESCALED_SUMS, "rescaled-sums")                                                              \
    X(STABILISERS, "stabilisers")                                                                  \
    X(EARLY_LOADS, "early-loads")                                                                  \
    X(PLAIN_KERNEL, "plain-kernel")                                                                \
    X(SCHEDULE, "schedule")                                                                        \
    X(SUM_WARPS, "sum-warps")                                                                      \
    X(WIDE_ACCESSES, "wide-accesses")                                                              \
    X(OWN_OUTPUTS, "own-outputs")                                                                  \
    X(SUMMARIES, "summaries")                                                                      \
    X(LATE_ADDS, "late-adds")                                                                      \
    X(DEFER_ADDS, "defer-adds")                                                                    \
    X(NARROW_STORES, "narrow-stores")                                                              \
    X(STAGE_ADDS, "stage-adds")                                                                    \
    X(WIDE_ADDS, "wide-adds")                                                                      \
    X(MERGE_ADDS, "merge-adds")                                                                    \
    X(OWNERSHIP, "ownership")                                                                      \
    X(GATHER, "gather")                                                                            \
    X(REDUCE_ADDS, "reduce-adds")                                                                  \
    X(COARSEN, "coarsen")                                                                          \
    X(JOIN_THREADS, "join-threads")                                                                \
    X(SKIP_ZEROS, "skip-zeros")                                                                    \
    X(SHARE_BLOCKS, "share-blocks")                                                                \
    X(GROUP_TRIPS, "group-trips")

typedef enum kg_switch {
#define KG_SWITCH(id, name) KG_SWITCH_##id,
    KG_SWITCHES(KG_SWITCH)
#undef KG_SWITCH
        KG_SWITCH_COUNT
} kg_switch;

/* A bit for each switch that is on. */
typedef uint64_t kg_switches;
_Static_assert(KG_SWITCH_COUNT < 64, "a switch has no bit");
#define KG_ALL_SWITCHES (((kg_switches)1 << KG_SWITCH_COUNT) - 1)

static inline bool kg_is_on(kg_switches switches, kg_switch which)
{
    return switches >> which & 1;
}

#endif
