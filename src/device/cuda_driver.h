/* The part of NVIDIA's driver API that kerngrad uses, declared here so that building needs no
 * toolkit. A constant is cuda.h's with KG_ in front. */
#ifndef KG_DEVICE_CUDA_DRIVER_H
#define KG_DEVICE_CUDA_DRIVER_H

#include "base/error.h"

enum {
    KG_CUDA_SUCCESS = 0,
    KG_CUDA_ERROR_OUT_OF_MEMORY = 2,
    KG_CUDA_ERROR_NOT_INITIALIZED = 3,
    KG_CUDA_ERROR_STUB_LIBRARY = 34,
    KG_CUDA_ERROR_NO_DEVICE = 100,
    KG_CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    KG_CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES = 701,
    KG_CUDA_ERROR_LAUNCH_TIMEOUT = 702,
    KG_CUDA_ERROR_ASSERT = 710,
    KG_CUDA_ERROR_HARDWARE_STACK_ERROR = 714,
    KG_CUDA_ERROR_ILLEGAL_INSTRUCTION = 715,
    KG_CUDA_ERROR_MISALIGNED_ADDRESS = 716,
    KG_CUDA_ERROR_INVALID_ADDRESS_SPACE = 717,
    KG_CUDA_ERROR_INVALID_PC = 718,
    KG_CUDA_ERROR_LAUNCH_FAILED = 719,

    KG_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1,
    KG_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X = 2, /* Y and Z follow */
    KG_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X = 5,  /* Y and Z follow */
    KG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
    KG_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    KG_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
    KG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    KG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    KG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    KG_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,

    KG_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    KG_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,

    KG_CU_MEMHOSTALLOC_DEVICEMAP = 2,
    KG_CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    KG_CU_MEM_LOCATION_TYPE_DEVICE = 1,
    KG_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
    KG_CU_STREAM_NON_BLOCKING = 1,
    KG_CU_EVENT_DISABLE_TIMING = 2,
    KG_CU_STREAM_CAPTURE_STATUS_NONE = 0,
};

typedef struct kg_cuda_pool_properties {
    int allocation_type, handle_types, location_type, device;
    void *security_attributes;
    unsigned char reserved[64];
} kg_cuda_pool_properties;

/* Each returns a CUresult. Handles, and device addresses, are `void *` here. The suffix selects the
 * ABI that these parameters describe: the bare name is often exported too, with an older one. */
#define KG_CUDA_FUNCTIONS(X)                                                                       \
    X(cuInit, "", unsigned flags)                                                                  \
    X(cuDriverGetVersion, "", int *version)                                                        \
    X(cuGetErrorString, "", int result, const char **text)                                         \
    X(cuDeviceGetCount, "", int *count)                                                            \
    X(cuDeviceGet, "", int *device, int ordinal)                                                   \
    X(cuDeviceGetName, "", char *name, int size, int device)                                       \
    X(cuDeviceGetAttribute, "", int *value, int attribute, int device)                             \
    X(cuDevicePrimaryCtxRetain, "", void **context, int device)                                    \
    X(cuDevicePrimaryCtxRelease, "_v2", int device)                                                \
    X(cuCtxPushCurrent, "_v2", void *context)                                                      \
    X(cuCtxPopCurrent, "_v2", void **context)                                                      \
    X(cuCtxSynchronize, "", void)                                                                  \
    X(cuStreamSynchronize, "", void *stream)                                                       \
    X(cuStreamIsCapturing, "", void *stream, int *status)                                          \
    X(cuStreamCreate, "", void **stream, unsigned flags)                                           \
    X(cuStreamDestroy, "_v2", void *stream)                                                        \
    X(cuEventCreate, "", void **event, unsigned flags)                                             \
    X(cuEventRecord, "", void *event, void *stream)                                                \
    X(cuEventSynchronize, "", void *event)                                                         \
    X(cuEventDestroy, "_v2", void *event)                                                          \
    X(cuMemGetInfo, "_v2", size_t *free_bytes, size_t *total_bytes)                                \
    X(cuMemAlloc, "_v2", void **memory, size_t bytes)                                              \
    X(cuMemFree, "_v2", void *memory)                                                              \
    X(cuMemHostAlloc, "", void **host, size_t bytes, unsigned flags)                               \
    X(cuMemHostGetDevicePointer, "_v2", void **memory, void *host, unsigned flags)                 \
    X(cuMemFreeHost, "", void *host)                                                               \
    X(cuMemPoolCreate, "", void **pool, const kg_cuda_pool_properties *properties)                 \
    X(cuMemPoolSetAttribute, "", void *pool, int attribute, void *value)                           \
    X(cuMemPoolTrimTo, "", void *pool, size_t kept_bytes)                                          \
    X(cuMemPoolDestroy, "", void *pool)                                                            \
    X(cuMemAllocFromPoolAsync, "", void **memory, size_t bytes, void *pool, void *stream)          \
    X(cuMemFreeAsync, "", void *memory, void *stream)                                              \
    X(cuMemsetD8Async, "", void *memory, unsigned char value, size_t bytes, void *stream)          \
    X(cuMemcpyHtoDAsync, "_v2", void *to, const void *from, size_t bytes, void *stream)            \
    X(cuMemcpyDtoHAsync, "_v2", void *to, const void *from, size_t bytes, void *stream)            \
    X(cuMemcpyDtoDAsync, "_v2", void *to, const void *from, size_t bytes, void *stream)            \
    X(cuModuleLoadData, "", void **module, const void *image)                                      \
    X(cuModuleUnload, "", void *module)                                                            \
    X(cuModuleGetFunction, "", void **function, void *module, const char *name)                    \
    X(cuFuncGetAttribute, "", int *value, int attribute, void *function)                           \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "", int *blocks, void *function, int threads,   \
      size_t dynamic_bytes)                                                                        \
    X(cuFuncSetAttribute, "", void *function, int attribute, int value)                            \
    X(cuLaunchKernel, "", void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,       \
      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,   \
      void **parameters, void **extra)

typedef struct kg_cuda_driver {
#define KG_DECLARE(name, suffix, ...) int (*name)(__VA_ARGS__);
    KG_CUDA_FUNCTIONS(KG_DECLARE)
#undef KG_DECLARE
    int version; /* 13000 for CUDA 13.0 */
} kg_cuda_driver;

/* Opens and starts the driver, which then stays loaded. KG_UNAVAILABLE says what is missing. */
kg_status kg_cuda_driver_open(kg_cuda_driver *driver, kg_error **error);

/* KG_OK for a `result` of 0, else an error about `action`, such as "copy memory". */
kg_status kg_cuda_check(const kg_cuda_driver *driver, int result, const char *action,
                        kg_error **error);

#endif
