/* What the compiler and a device must agree on: limits, and how a kernel reports a fault. */
#ifndef KG_BASE_TARGET_H
#define KG_BASE_TARGET_H

#include <stdbool.h>
#include <stdint.h>

enum { KG_WARP_THREADS = 32 };

/* A Metal kernel has 31 slots. Its buffers take them in order, and a struct of its numbers takes
 * the next. With more than KG_METAL_BUFFERS, all from the last of those on lie in one pool in that
 * slot, and the struct ends with the 64-bit offset of each. */
enum { KG_METAL_BUFFERS = 30 };

typedef enum kg_dialect {
    KG_DIALECT_C,
    KG_DIALECT_CUDA,
    KG_DIALECT_OPENCL,
    KG_DIALECT_METAL
} kg_dialect;

typedef struct kg_target {
    kg_dialect dialect;
    uint32_t architecture; /* 90 for sm_90, also in OpenCL; 0 unless PTX can be printed */
    uint32_t max_block_threads, max_block[3], max_grid[3];
    uint32_t max_shared_bytes;        /* static plus dynamic, for one block */
    uint32_t max_static_shared_bytes; /* the rest must be dynamic */
    uint32_t processors;              /* multiprocessors, or worker threads */
    uint32_t processor_threads;       /* threads resident on a multiprocessor; 0 on cpu */
    uint32_t vector_bytes;            /* of a cpu's vector registers */
    uint32_t max_arguments;           /* buffers that one kernel takes at no cost; 0: plenty */
    bool lacks_doubles;      /* a double is refused at its line, or computed as float on request */
    bool flushes_subnormals; /* float32 arithmetic takes and gives them as zero */
    bool lacks_warps;        /* a GPU whose shuffles, votes and float atomics are emulated */
    bool lacks_wide_atomics; /* on 64 bits */
    bool wants_one_barrier;  /* its compiler is not trusted with several barriers */
} kg_target;

/* The fields of an Apple GPU under Metal. It does not tell its cores, so they are a guess. */
#define KG_APPLE_TARGET                                                                            \
    .dialect = KG_DIALECT_METAL, .max_block_threads = 1024, .max_block = {1024, 1024, 1024},       \
    .max_grid = {INT32_MAX, 65535, 65535}, .max_shared_bytes = 32768,                              \
    .max_static_shared_bytes = 32768, .processors = 32, .processor_threads = 2048,                 \
    .max_arguments = KG_METAL_BUFFERS, .lacks_doubles = true, .lacks_wide_atomics = true

/* OpenCL C and Metal: pointers name their address space, and shared memory is all static. */
static inline bool kg_is_portable(kg_dialect dialect)
{
    return dialect == KG_DIALECT_OPENCL || dialect == KG_DIALECT_METAL;
}

/* The first thread to fail claims `site` by a compare-and-swap from 0, then fills in the rest. */
typedef struct kg_fault {
    uint32_t site;
    uint32_t thread; /* x | y << 11 | z << 22 */
    uint64_t block;  /* x | y << 32 | z << 48 */
    int64_t values[2];
} kg_fault;

#endif
