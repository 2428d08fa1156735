/* A stand-in for libcuda.so.1, so that a machine without a GPU can drive the cuda device.
 *
 * It poses as an H100, keeps device memory on the host, and runs no kernel. It is stricter than the
 * real driver: what would work there only by luck stops the process here, with a reason. It shares
 * no declaration with kerngrad, and where a toolkit is present it compiles against cuda.h.
 *
 * FAKE_CUDA_START_ERROR, FAKE_CUDA_FAULT   the result of cuInit; of every call after a launch
 * FAKE_CUDA_VERSION, FAKE_CUDA_MEMORY      the driver's version; the bytes that the device has
 * FAKE_CUDA_POOLS                          0 for a device without stream-ordered memory
 * FAKE_CUDA_LOG                            a file that gets a line for each launch
 */
#include "types.h"

#include <elf.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const CUresult out_of_memory = 2, not_found = 500;

enum { STATIC_SHARED = 48 * 1024, ALL_SHARED = 227 * 1024, RESERVED_SHARED = 1024 };
enum { BLOCK_THREADS = 1024, BLOCK_Z = 64, GRID_YZ = 65535, ALIGNMENT = 256 };

struct CUfunc_st {
    const char *name;
    int static_shared, dynamic_shared;
    struct CUfunc_st *next;
};

struct CUmod_st {
    Elf64_Ehdr *image;
    _Atomic(struct CUfunc_st *) functions;
};

struct CUmemPoolHandle_st {
    uint64_t threshold;
};

static struct CUctx_st {
    atomic_int references;
} primary;

static _Thread_local int context_depth;
static atomic_bool is_started;
static atomic_int sticky_error, live_objects;
static atomic_size_t used_bytes;

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "fake libcuda: %s requires %s\n", __func__, #condition);               \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define IN_CONTEXT() REQUIRE(context_depth > 0 && primary.references > 0)

#define ON_WORKING_DEVICE()                                                                        \
    do {                                                                                           \
        IN_CONTEXT();                                                                              \
        if (sticky_error)                                                                          \
            return sticky_error;                                                                   \
    } while (0)

static long setting(const char *name, long otherwise)
{
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : otherwise;
}

/* ---- The driver, the device and its context ---- */

CUresult cuInit(unsigned flags)
{
    REQUIRE(flags == 0);
    long result = setting("FAKE_CUDA_START_ERROR", 0);
    is_started = result == 0;
    return result;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = (int)setting("FAKE_CUDA_VERSION", 13000);
    return 0;
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
    *text = result ? "a simulated error" : "no error";
    return 0;
}

CUresult cuDeviceGetCount(int *count)
{
    REQUIRE(is_started);
    *count = 1;
    return 0;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    REQUIRE(is_started && ordinal == 0);
    *device = 0;
    return 0;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    REQUIRE(device == 0);
    snprintf(name, (size_t)size, "Stand-in H100");
    return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    static const int values[] = {
        [1] = BLOCK_THREADS,
        [2] = BLOCK_THREADS,
        [3] = BLOCK_THREADS,
        [4] = BLOCK_Z,
        [5] = INT32_MAX,
        [6] = GRID_YZ,
        [7] = GRID_YZ,
        [8] = STATIC_SHARED,
        [16] = 132,
        [39] = 2048,
        [75] = 9,
        [97] = ALL_SHARED,
    };
    enum { MINOR_ARCHITECTURE = 76, HAS_POOLS = 115 };
    size_t index = attribute;
    REQUIRE(device == 0);
    *value = index < sizeof values / sizeof *values ? values[index] : 0;
    REQUIRE(*value != 0 || index == MINOR_ARCHITECTURE || index == HAS_POOLS);
    if (index == HAS_POOLS)
        *value = (int)setting("FAKE_CUDA_POOLS", 1);
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    REQUIRE(is_started && device == 0);
    primary.references++;
    *context = &primary;
    return 0;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    REQUIRE(device == 0 && context_depth == 0);
    int references = --primary.references;
    REQUIRE(references > 0 || (references == 0 && live_objects == 0));
    return 0;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    REQUIRE(context == &primary && primary.references > 0);
    context_depth++;
    return 0;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    IN_CONTEXT();
    context_depth--;
    *context = &primary;
    return 0;
}

CUresult cuCtxSynchronize(void)
{
    ON_WORKING_DEVICE();
    return 0;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    (void)stream;
    return cuCtxSynchronize();
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    (void)stream;
    ON_WORKING_DEVICE();
    *status = 0;
    return 0;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ON_WORKING_DEVICE();
    REQUIRE(flags <= 1);
    *stream = malloc(1);
    live_objects++;
    return 0;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    IN_CONTEXT();
    free(stream);
    live_objects--;
    return 0;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ON_WORKING_DEVICE();
    (void)flags;
    *event = calloc(1, sizeof(bool));
    live_objects++;
    return 0;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ON_WORKING_DEVICE();
    (void)stream;
    *(bool *)event = true;
    return 0;
}

CUresult cuEventSynchronize(CUevent event)
{
    REQUIRE(*(bool *)event);
    return cuCtxSynchronize();
}

CUresult cuEventDestroy_v2(CUevent event)
{
    IN_CONTEXT();
    free(event);
    live_objects--;
    return 0;
}

/* ---- Memory ---- */

/* A device address has its top bit set, so that the host faults if it follows one. */
static const CUdeviceptr device_bit = 1ULL << 63;

static void *on_host(CUdeviceptr address)
{
    REQUIRE(address & device_bit);
    return (void *)(uintptr_t)(address ^ device_bit);
}

static void *track(void *object)
{
    REQUIRE(object);
    live_objects++;
    return object;
}

static CUresult destroy(void *object)
{
    IN_CONTEXT();
    live_objects--;
    free(object);
    return sticky_error;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    ON_WORKING_DEVICE();
    *total_bytes = (size_t)setting("FAKE_CUDA_MEMORY", 80L << 30);
    *free_bytes = *total_bytes - used_bytes;
    return 0;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes)
{
    ON_WORKING_DEVICE();
    REQUIRE(bytes > 0);
    size_t free_bytes = 0, total_bytes, *block;
    cuMemGetInfo_v2(&free_bytes, &total_bytes);
    if (bytes > free_bytes || posix_memalign((void **)&block, ALIGNMENT, ALIGNMENT + bytes) != 0)
        return out_of_memory;
    *block = bytes;
    used_bytes += bytes;
    *address = ((uintptr_t)track(block) + ALIGNMENT) | device_bit;
    return 0;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    size_t *block = on_host(address - ALIGNMENT);
    used_bytes -= *block;
    return destroy(block);
}

CUresult cuMemHostAlloc(void **host, size_t bytes, unsigned flags)
{
    enum { MAPPED = 2 };
    ON_WORKING_DEVICE();
    REQUIRE(flags & MAPPED);
    *host = memset(track(malloc(bytes)), 0xff, bytes);
    return 0;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned flags)
{
    ON_WORKING_DEVICE();
    REQUIRE(flags == 0);
    *address = (uintptr_t)host | device_bit;
    return 0;
}

CUresult cuMemFreeHost(void *host)
{
    return destroy(host);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    static const CUmemPoolProps expected = {.allocType = 1, .location = {.type = 1}};
    ON_WORKING_DEVICE();
    REQUIRE(setting("FAKE_CUDA_POOLS", 1) && memcmp(properties, &expected, sizeof expected) == 0);
    *pool = track(calloc(1, sizeof **pool));
    return 0;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    enum { RELEASE_THRESHOLD = 4 };
    REQUIRE((int)attribute == RELEASE_THRESHOLD);
    pool->threshold = *(uint64_t *)value;
    return 0;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t kept_bytes)
{
    REQUIRE(pool && kept_bytes == 0);
    return 0;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    return destroy(pool);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    (void)stream;
    REQUIRE(pool->threshold > 0);
    return cuMemAlloc_v2(address, bytes);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    (void)stream;
    REQUIRE(setting("FAKE_CUDA_POOLS", 1));
    return cuMemFree_v2(address);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream)
{
    (void)stream;
    ON_WORKING_DEVICE();
    memset(on_host(address), value, bytes);
    return 0;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    return cuMemcpyDtoHAsync_v2(on_host(to), (uintptr_t)from ^ device_bit, bytes, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    REQUIRE(to + bytes <= from || from + bytes <= to);
    return cuMemcpyDtoHAsync_v2(on_host(to), from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    (void)stream;
    ON_WORKING_DEVICE();
    memcpy(to, on_host(from), bytes);
    return 0;
}

/* ---- Code ---- */

static const Elf64_Shdr *find_section(const Elf64_Ehdr *image, const char *prefix, const char *name)
{
    const Elf64_Shdr *sections = (const void *)((const char *)image + image->e_shoff);
    const char *names = (const char *)image + sections[image->e_shstrndx].sh_offset;
    for (size_t i = 0; i < image->e_shnum; i++) {
        const char *candidate = names + sections[i].sh_name;
        if (strncmp(candidate, prefix, strlen(prefix)) == 0 &&
            strcmp(candidate + strlen(prefix), name) == 0)
            return &sections[i];
    }
    return NULL;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ON_WORKING_DEVICE();
    const Elf64_Ehdr *header = image;
    REQUIRE(memcmp(image, ELFMAG, SELFMAG) == 0 && header->e_machine == EM_CUDA);
    size_t bytes = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
    *module = track(calloc(1, sizeof **module + bytes));
    (*module)->image = memcpy(*module + 1, image, bytes);
    return 0;
}

CUresult cuModuleUnload(CUmodule module)
{
    for (CUfunction function = module->functions, next; function; function = next) {
        next = function->next;
        destroy(function);
    }
    return destroy(module);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ON_WORKING_DEVICE();
    if (!find_section(module->image, ".text.", name))
        return not_found;
    const Elf64_Shdr *shared = find_section(module->image, ".nv.shared.", name);
    CUfunction made = track(calloc(1, sizeof *made + strlen(name) + 1));
    made->name = memcpy(made + 1, name, strlen(name) + 1);
    if (shared && shared->sh_size > RESERVED_SHARED)
        made->static_shared = (int)shared->sh_size - RESERVED_SHARED;
    made->dynamic_shared = STATIC_SHARED - made->static_shared;
    made->next = atomic_exchange(&module->functions, made);
    *function = made;
    return 0;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    enum { STATIC_SHARED_BYTES = 1 };
    ON_WORKING_DEVICE();
    REQUIRE((int)attribute == STATIC_SHARED_BYTES);
    *value = function->static_shared;
    return 0;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t dynamic_bytes)
{
    (void)dynamic_bytes;
    ON_WORKING_DEVICE();
    REQUIRE(function && threads > 0 && threads <= BLOCK_THREADS);
    *blocks = BLOCK_THREADS / threads;
    return 0;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    enum { MOST_DYNAMIC_SHARED_BYTES = 8 };
    ON_WORKING_DEVICE();
    REQUIRE((int)attribute == MOST_DYNAMIC_SHARED_BYTES);
    REQUIRE(value >= 0 && function->static_shared + value <= ALL_SHARED);
    function->dynamic_shared = value;
    return 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    (void)stream;
    ON_WORKING_DEVICE();
    uint64_t threads = (uint64_t)block_x * block_y * block_z;
    REQUIRE(grid_x > 0 && grid_y > 0 && grid_z > 0 && threads > 0);
    REQUIRE(grid_x <= INT32_MAX && grid_y <= GRID_YZ && grid_z <= GRID_YZ);
    REQUIRE(threads <= BLOCK_THREADS && block_z <= BLOCK_Z);
    REQUIRE(shared_bytes <= (unsigned)function->dynamic_shared);
    REQUIRE(parameters && !extra);
    const char *path = getenv("FAKE_CUDA_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) {
        fprintf(log, "%s %d\n", function->name, function->static_shared + (int)shared_bytes);
        fclose(log);
    }
    sticky_error = (int)setting("FAKE_CUDA_FAULT", 0);
    return 0;
}
