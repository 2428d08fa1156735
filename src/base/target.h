/* What the compiler and a device must agree on: limits, and how a kernel reports a fault. */
#ifndef KG_BASE_TARGET_H
#define KG_BASE_TARGET_H

#include <stdint.h>

enum { KG_WARP_THREADS = 32 };

typedef enum kg_dialect { KG_DIALECT_C, KG_DIALECT_CUDA } kg_dialect;

typedef struct kg_target {
    kg_dialect dialect;
    uint32_t architecture; /* 90 for sm_90; 0 on cpu */
    uint32_t max_block_threads, max_block[3], max_grid[3];
    uint32_t max_shared_bytes;        /* static plus dynamic, for one block */
    uint32_t max_static_shared_bytes; /* the rest must be dynamic */
    uint32_t processors;              /* multiprocessors, or worker threads */
    uint32_t processor_threads;       /* threads resident on a multiprocessor; 0 on cpu */
    uint32_t vector_bytes;            /* of a cpu's vector registers */
} kg_target;

/* The first thread to fail claims `site` by a compare-and-swap from 0, then fills in the rest. */
typedef struct kg_fault {
    uint32_t site;
    uint32_t thread; /* x | y << 11 | z << 22 */
    uint64_t block;  /* x | y << 32 | z << 48 */
    int64_t values[2];
} kg_fault;

#endif
