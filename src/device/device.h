/* A device behind one struct of functions. Nothing here knows the IR.
 *
 * Every function may be called from several threads at once. `stream` is the caller's; work is
 * queued on it unless a comment says that it waits.
 */
#ifndef KG_DEVICE_DEVICE_H
#define KG_DEVICE_DEVICE_H

#include "base/error.h"
#include "base/target.h"
#include "device/history.h"

enum { KG_LONGEST_COMPILER_LOG = 4000 }; /* bytes of it in a message */

typedef struct kg_backend kg_backend;
typedef struct kg_binary kg_binary; /* compiled code, loaded */

/* On cuda and opencl a kernel takes each argument as a parameter of its own type; on opencl each
 * buffer's offset in its allocation follows them all. base/target.h has metal's rule. On cpu it is
 * this function, which runs the blocks of rank first to end - 1 and returns nonzero once it has
 * reported a fault. `scratch` has the launch's `dynamic_bytes`, is aligned to 64 and belongs to
 * `worker`. */
typedef int kg_cpu_kernel(const uint64_t *arguments, const uint32_t *grid, uint64_t first,
                          uint64_t end, uint32_t worker, void *scratch);

typedef struct kg_dispatch {
    void *entry; /* from find_entry */
    uint32_t grid[3], block[3];
    uint64_t dynamic_bytes;
    uint32_t max_workers;      /* cpu: `worker` stays below this; 0 is no limit */
    const uint64_t *arguments; /* each in the low bytes of its word */
    size_t argument_count;
    size_t buffer_count;            /* the buffers come first */
    const uint64_t *argument_bytes; /* of each buffer or number; 0 for the fault record */
} kg_dispatch;

typedef struct kg_backend_functions {
    const char *kind; /* "cuda" */
    kg_status (*open)(unsigned index, kg_backend **out, kg_error **error);
    void (*close)(kg_backend *backend);
    /* Optional: the index for a word after the colon, as in "opencl:gpu". */
    kg_status (*find)(const char *word, unsigned *index, kg_error **error);
    /* Optional: whether device 0 may be chosen unasked. Without this function it may. */
    bool (*suits_default)(void);

    /* Optional: brackets a run of this thread's calls, to spare each its own setting up. */
    kg_status (*begin)(kg_backend *backend, kg_error **error);
    void (*end)(kg_backend *backend);

    /* Aligned to at least 64, and never NULL, even for no bytes. */
    kg_status (*allocate)(kg_backend *backend, size_t bytes, void *stream, void **out,
                          kg_error **error);
    void (*release)(kg_backend *backend, void *memory, void *stream);
    kg_status (*zero)(kg_backend *backend, void *memory, size_t bytes, void *stream,
                      kg_error **error);
    kg_status (*copy)(kg_backend *backend, void *to, const void *from, size_t bytes, void *stream,
                      kg_error **error);
    /* These three wait. */
    kg_status (*write)(kg_backend *backend, void *memory, const void *host, size_t bytes,
                       void *stream, kg_error **error);
    kg_status (*read)(kg_backend *backend, void *host, const void *memory, size_t bytes,
                      void *stream, kg_error **error);
    kg_status (*wait)(kg_backend *backend, void *stream, kg_error **error);
    /* Whether `stream` is recording a graph, so that waiting is forbidden. */
    bool (*is_capturing)(kg_backend *backend, void *stream);

    /* Optional, where work is queued: a mark is a point in a stream that is not capturing. Reading
     * at a mark waits for what came before it, and for nothing later. */
    kg_status (*mark)(kg_backend *backend, void *stream, void **out, kg_error **error);
    kg_status (*read_at_mark)(kg_backend *backend, void *host, const void *memory, size_t bytes,
                              void *mark, kg_error **error);
    void (*drop_mark)(kg_backend *backend, void *mark);

    /* Compiles the file at `source_path` into a file at `binary_path`. */
    kg_status (*compile)(kg_backend *backend, const char *source_path, const char *binary_path,
                         kg_error **error);
    kg_status (*load)(kg_backend *backend, const char *binary_path, kg_binary **out,
                      kg_error **error);
    /* Work that is still queued may use the binary. */
    void (*unload)(kg_backend *backend, kg_binary *binary);
    /* Also allows the kernel `dynamic_bytes` of shared memory. */
    kg_status (*find_entry)(kg_backend *backend, kg_binary *binary, const char *name,
                            uint64_t dynamic_bytes, void **out, kg_error **error);
    /* GPU: how many blocks of the kernel one multiprocessor holds at once; at least 1. */
    kg_status (*count_resident)(kg_backend *backend, void *entry, uint32_t threads,
                                uint64_t dynamic_bytes, uint32_t *out, kg_error **error);
    kg_status (*launch)(kg_backend *backend, const kg_dispatch *dispatch, void *stream,
                        kg_error **error);
} kg_backend_functions;

/* Each device's own state starts with this. */
struct kg_backend {
    const kg_backend_functions *functions;
    kg_target target;
    char name[32];          /* "cuda:0" */
    char description[1024]; /* for people */
    char fingerprint[512];  /* all that decides a binary, apart from its source */
    /* One record that kernels write and the host reads after a wait. Both are NULL where every
     * call is complete when it returns, so that a launch can have a record of its own. */
    kg_fault *fault_on_host;
    void *fault_on_device;
    kg_history history; /* empty where there is no such record */
};

/* For devices that cannot ask: the blocks that a processor holds at once. No result depends on it.
 */
static inline uint32_t kg_estimate_resident(const kg_target *target, uint32_t threads,
                                            uint64_t shared_bytes)
{
    const uint64_t most_blocks = 32, shared_room = 4 * (uint64_t)target->max_shared_bytes;
    uint64_t blocks = target->processor_threads / threads;
    if (shared_bytes * blocks > shared_room)
        blocks = shared_room / shared_bytes;
    return (uint32_t)(blocks < 1 ? 1 : blocks < most_blocks ? blocks : most_blocks);
}

static inline bool kg_never_captures(kg_backend *backend, void *stream)
{
    (void)backend, (void)stream;
    return false;
}

extern const kg_backend_functions kg_cuda_functions, kg_opencl_functions, kg_metal_functions,
    kg_cpu_functions;

#endif
