/* The cuda device, on the driver API.
 *
 * It shares the GPU's primary context with the CUDA runtime, and so with the caller's pointers and
 * streams. A context is current for one thread, so every function, or run of them, pushes it and
 * pops it again. All work goes on the caller's stream, since a non-blocking one would not wait for
 * any other.
 */
#include "device/cuda_driver.h"
#include "device/device.h"
#include "device/nvrtc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_ARGUMENT_COUNT = 64 };

typedef struct cuda_backend {
    kg_backend base;
    kg_cuda_driver driver;
    kg_path nvrtc;
    int device;
    void *context;
    void *side_stream; /* for reading at a mark */
    void *pool;        /* NULL where the device has no stream-ordered memory */
} cuda_backend;

static cuda_backend *as_cuda(kg_backend *backend)
{
    return (cuda_backend *)backend;
}

/* The device whose context this thread has pushed for a run of calls. */
static _Thread_local const cuda_backend *begun;

static kg_status report(const cuda_backend *cuda, int result, const char *action, kg_error **error)
{
    kg_status status = kg_cuda_check(&cuda->driver, result, action, error);
    return kg_history_blame(&cuda->base.history, status, error);
}

static kg_status enter(const cuda_backend *cuda, kg_error **error)
{
    if (begun == cuda)
        return KG_OK;
    int result = cuda->driver.cuCtxPushCurrent(cuda->context);
    return report(cuda, result, "use its context on this thread", error);
}

/* Undoes `enter`, and reports the `result` of what was done in between. */
static kg_status leave(const cuda_backend *cuda, int result, const char *action, kg_error **error)
{
    void *popped;
    if (begun != cuda)
        cuda->driver.cuCtxPopCurrent(&popped);
    return report(cuda, result, action, error);
}

static kg_status cuda_begin(kg_backend *backend, kg_error **error)
{
    KG_TRY(enter(as_cuda(backend), error));
    begun = as_cuda(backend);
    return KG_OK;
}

static void cuda_end(kg_backend *backend)
{
    begun = NULL;
    leave(as_cuda(backend), KG_CUDA_SUCCESS, "end the calls", NULL);
}

/* ---- Opening and closing ---- */

static uint32_t attribute(const cuda_backend *cuda, int which)
{
    int value = 0;
    cuda->driver.cuDeviceGetAttribute(&value, which, cuda->device);
    return (uint32_t)value;
}

static kg_target read_target(const cuda_backend *cuda)
{
    kg_target target = {
        .dialect = KG_DIALECT_CUDA,
        .architecture = 10 * attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                        attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        .max_block_threads = attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        .max_shared_bytes =
            attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .max_static_shared_bytes =
            attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
        .processors = attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .processor_threads = attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
    };
    if (target.max_shared_bytes < target.max_static_shared_bytes)
        target.max_shared_bytes = target.max_static_shared_bytes;
    for (int axis = 0; axis < 3; axis++) {
        target.max_block[axis] = attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis);
        target.max_grid[axis] = attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis);
    }
    return target;
}

static kg_status choose_device(cuda_backend *cuda, unsigned index, kg_error **error)
{
    const kg_cuda_driver *driver = &cuda->driver;
    int count = 0;
    KG_TRY(kg_cuda_check(driver, driver->cuDeviceGetCount(&count), "count the GPUs", error));
    if (index >= (unsigned)count)
        return kg_fail(error, KG_UNAVAILABLE,
                       "there is no device cuda:%u, as the driver shows %d GPU%s; count from 0, "
                       "and check CUDA_VISIBLE_DEVICES",
                       index, count, count == 1 ? "" : "s");
    return kg_cuda_check(driver, driver->cuDeviceGet(&cuda->device, (int)index), "find the GPU",
                         error);
}

static void describe(cuda_backend *cuda, unsigned index)
{
    kg_backend *base = &cuda->base;
    char model[64] = {0};
    cuda->driver.cuDeviceGetName(model, sizeof model - 1, cuda->device);
    snprintf(base->name, sizeof base->name, "cuda:%u", index);
    snprintf(base->description, sizeof base->description,
             "%s, sm_%u, driver for CUDA %d.%d, compiled by %.800s", model,
             base->target.architecture, cuda->driver.version / 1000,
             cuda->driver.version % 1000 / 10, cuda->nvrtc.text);
    snprintf(base->fingerprint, sizeof base->fingerprint, "cuda sm_%u %s",
             base->target.architecture, kg_hash_print(kg_nvrtc_identity(cuda->nvrtc.text)).digits);
}

/* A pool of our own, so that keeping freed memory for the next launch changes nobody else's. */
static void create_pool(cuda_backend *cuda)
{
    const kg_cuda_pool_properties properties = {
        .allocation_type = KG_CU_MEM_ALLOCATION_TYPE_PINNED,
        .location_type = KG_CU_MEM_LOCATION_TYPE_DEVICE,
        .device = cuda->device,
    };
    void *pool;
    if (!attribute(cuda, KG_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) ||
        cuda->driver.cuMemPoolCreate(&pool, &properties) != KG_CUDA_SUCCESS)
        return;
    uint64_t threshold = UINT64_MAX;
    cuda->driver.cuMemPoolSetAttribute(pool, KG_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    cuda->pool = pool;
}

/* The record lies in host memory, so that it costs no copy and outlives a sticky error. */
static int create_fault_record(cuda_backend *cuda)
{
    void *host;
    int result = cuda->driver.cuMemHostAlloc(&host, sizeof(kg_fault), KG_CU_MEMHOSTALLOC_DEVICEMAP);
    if (result != KG_CUDA_SUCCESS)
        return result;
    cuda->base.fault_on_host = memset(host, 0, sizeof(kg_fault));
    return cuda->driver.cuMemHostGetDevicePointer(&cuda->base.fault_on_device, host, 0);
}

static kg_status start(cuda_backend *cuda, unsigned index, kg_error **error)
{
    KG_TRY(kg_cuda_driver_open(&cuda->driver, error));
    KG_TRY(choose_device(cuda, index, error));
    cuda->base.target = read_target(cuda);
    KG_TRY(
        kg_nvrtc_find(cuda->driver.version, cuda->base.target.architecture, &cuda->nvrtc, error));
    describe(cuda, index);
    void *context;
    int result = cuda->driver.cuDevicePrimaryCtxRetain(&context, cuda->device);
    KG_TRY(kg_cuda_check(&cuda->driver, result, "open the GPU", error));
    cuda->context = context;
    KG_TRY(enter(cuda, error));
    create_pool(cuda);
    result = cuda->driver.cuStreamCreate(&cuda->side_stream, KG_CU_STREAM_NON_BLOCKING);
    return leave(cuda, result ? result : create_fault_record(cuda), "set itself up", error);
}

static void cuda_close(kg_backend *backend)
{
    cuda_backend *cuda = as_cuda(backend);
    if (cuda->context && enter(cuda, NULL) == KG_OK) {
        int result = cuda->driver.cuCtxSynchronize(); /* queued kernels may write the record */
        if (backend->fault_on_host)
            cuda->driver.cuMemFreeHost(backend->fault_on_host);
        if (cuda->side_stream)
            cuda->driver.cuStreamDestroy(cuda->side_stream);
        if (cuda->pool)
            cuda->driver.cuMemPoolDestroy(cuda->pool);
        leave(cuda, result, "close", NULL);
    }
    if (cuda->context)
        cuda->driver.cuDevicePrimaryCtxRelease(cuda->device);
    free(cuda);
}

static kg_status cuda_open(unsigned index, kg_backend **out, kg_error **error)
{
    *out = NULL;
    cuda_backend *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return kg_fail_memory(error);
    cuda->base.functions = &kg_cuda_functions;
    kg_status status = start(cuda, index, error);
    if (status == KG_OK)
        *out = &cuda->base;
    else
        cuda_close(&cuda->base);
    return status;
}

/* ---- Memory and streams ---- */

static bool is_capturing(const cuda_backend *cuda, void *stream)
{
    /* The question itself fails on the legacy stream while another stream is capturing. */
    int state = KG_CU_STREAM_CAPTURE_STATUS_NONE;
    cuda->driver.cuStreamIsCapturing(stream, &state);
    return state != KG_CU_STREAM_CAPTURE_STATUS_NONE;
}

static int allocate(const cuda_backend *cuda, size_t bytes, void *stream, void **out)
{
    const kg_cuda_driver *driver = &cuda->driver;
    if (!cuda->pool)
        return driver->cuMemAlloc(out, bytes);
    int result = driver->cuMemAllocFromPoolAsync(out, bytes, cuda->pool, stream);
    if (result != KG_CUDA_ERROR_OUT_OF_MEMORY || is_capturing(cuda, stream))
        return result;
    /* Frees that are still queued, or what the pool keeps in pieces, may make the room. */
    driver->cuStreamSynchronize(stream);
    driver->cuMemPoolTrimTo(cuda->pool, 0);
    return driver->cuMemAllocFromPoolAsync(out, bytes, cuda->pool, stream);
}

static kg_status cuda_allocate(kg_backend *backend, size_t bytes, void *stream, void **out,
                               kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    void *memory = *out = NULL;
    KG_TRY(enter(cuda, error));
    int result = allocate(cuda, bytes ? bytes : 1, stream, &memory);
    if (result != KG_CUDA_ERROR_OUT_OF_MEMORY) {
        *out = result == KG_CUDA_SUCCESS ? memory : NULL;
        return leave(cuda, result, "allocate memory", error);
    }
    size_t free_bytes = 0, total_bytes = 0;
    leave(cuda, cuda->driver.cuMemGetInfo(&free_bytes, &total_bytes), "measure memory", NULL);
    return kg_fail(error, KG_OUT_OF_MEMORY,
                   "%s is out of memory: %zu bytes are needed, and %zu of %zu are free; free some, "
                   "or use smaller arrays",
                   backend->name, bytes, free_bytes, total_bytes);
}

static void cuda_release(kg_backend *backend, void *memory, void *stream)
{
    const cuda_backend *cuda = as_cuda(backend);
    if (!memory || enter(cuda, NULL) != KG_OK)
        return;
    if (!cuda->pool)
        cuda->driver.cuStreamSynchronize(stream);
    int result =
        cuda->pool ? cuda->driver.cuMemFreeAsync(memory, stream) : cuda->driver.cuMemFree(memory);
    leave(cuda, result, "free memory", NULL);
}

static kg_status cuda_zero(kg_backend *backend, void *memory, size_t bytes, void *stream,
                           kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    KG_TRY(enter(cuda, error));
    int result = bytes ? cuda->driver.cuMemsetD8Async(memory, 0, bytes, stream) : KG_CUDA_SUCCESS;
    return leave(cuda, result, "clear memory", error);
}

static kg_status cuda_copy(kg_backend *backend, void *to, const void *from, size_t bytes,
                           void *stream, kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    KG_TRY(enter(cuda, error));
    int result = bytes ? cuda->driver.cuMemcpyDtoDAsync(to, from, bytes, stream) : KG_CUDA_SUCCESS;
    return leave(cuda, result, "copy memory", error);
}

static kg_status transfer(const cuda_backend *cuda,
                          int (*copy)(void *, const void *, size_t, void *), void *to,
                          const void *from, size_t bytes, void *stream, kg_error **error)
{
    KG_TRY(enter(cuda, error));
    int result = bytes ? copy(to, from, bytes, stream) : KG_CUDA_SUCCESS;
    if (result == KG_CUDA_SUCCESS)
        result = cuda->driver.cuStreamSynchronize(stream);
    return leave(cuda, result, "copy between the host and the GPU", error);
}

static kg_status cuda_write(kg_backend *backend, void *memory, const void *host, size_t bytes,
                            void *stream, kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    return transfer(cuda, cuda->driver.cuMemcpyHtoDAsync, memory, host, bytes, stream, error);
}

static kg_status cuda_read(kg_backend *backend, void *host, const void *memory, size_t bytes,
                           void *stream, kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    return transfer(cuda, cuda->driver.cuMemcpyDtoHAsync, host, memory, bytes, stream, error);
}

static kg_status cuda_wait(kg_backend *backend, void *stream, kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    KG_TRY(enter(cuda, error));
    return leave(cuda, cuda->driver.cuStreamSynchronize(stream), "wait for the stream", error);
}

static bool cuda_is_capturing(kg_backend *backend, void *stream)
{
    const cuda_backend *cuda = as_cuda(backend);
    if (enter(cuda, NULL) != KG_OK)
        return false;
    bool answer = is_capturing(cuda, stream);
    leave(cuda, KG_CUDA_SUCCESS, "ask about the stream", NULL);
    return answer;
}

static void cuda_drop_mark(kg_backend *backend, void *mark)
{
    const cuda_backend *cuda = as_cuda(backend);
    if (enter(cuda, NULL) == KG_OK)
        leave(cuda, cuda->driver.cuEventDestroy(mark), "destroy an event", NULL);
}

static kg_status cuda_mark(kg_backend *backend, void *stream, void **out, kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    void *event = *out = NULL;
    KG_TRY(enter(cuda, error));
    int result = cuda->driver.cuEventCreate(&event, KG_CU_EVENT_DISABLE_TIMING);
    if (result == KG_CUDA_SUCCESS)
        result = cuda->driver.cuEventRecord(event, stream);
    if (result == KG_CUDA_SUCCESS)
        *out = event;
    else if (event)
        cuda->driver.cuEventDestroy(event);
    return leave(cuda, result, "record an event", error);
}

static kg_status cuda_read_at_mark(kg_backend *backend, void *host, const void *memory,
                                   size_t bytes, void *mark, kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    KG_TRY(enter(cuda, error));
    KG_TRY(leave(cuda, cuda->driver.cuEventSynchronize(mark), "wait for an event", error));
    return cuda_read(backend, host, memory, bytes, cuda->side_stream, error);
}

/* ---- Code ---- */

static kg_status cuda_compile(kg_backend *backend, const char *source_path, const char *binary_path,
                              kg_error **error)
{
    return kg_nvrtc_compile(as_cuda(backend)->nvrtc.text, backend->target.architecture, source_path,
                            binary_path, error);
}

static kg_status load_image(const cuda_backend *cuda, const void *image, kg_binary **out,
                            kg_error **error)
{
    KG_TRY(enter(cuda, error));
    void *module = NULL;
    int result = cuda->driver.cuModuleLoadData(&module, image);
    *out = result == KG_CUDA_SUCCESS ? module : NULL;
    return leave(cuda, result, "load the compiled kernel", error);
}

static kg_status cuda_load(kg_backend *backend, const char *binary_path, kg_binary **out,
                           kg_error **error)
{
    *out = NULL;
    char *image;
    int failure = kg_file_read(binary_path, &image, NULL);
    if (failure)
        return kg_fail(error, KG_SYSTEM_ERROR, "cannot read %s: %s", binary_path,
                       strerror(failure));
    kg_status status = load_image(as_cuda(backend), image, out, error);
    free(image);
    return status;
}

static void cuda_unload(kg_backend *backend, kg_binary *binary)
{
    const cuda_backend *cuda = as_cuda(backend);
    if (!binary || enter(cuda, NULL) != KG_OK)
        return;
    cuda->driver.cuCtxSynchronize();
    leave(cuda, cuda->driver.cuModuleUnload(binary), "unload a kernel", NULL);
}

/* Asks for all that there is, so that no call lowers what another thread's launch relies on. */
static int allow_shared_memory(const cuda_backend *cuda, void *function, uint64_t dynamic_bytes)
{
    const kg_target *target = &cuda->base.target;
    int fixed = 0;
    int result =
        cuda->driver.cuFuncGetAttribute(&fixed, KG_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    if (result != KG_CUDA_SUCCESS || fixed + dynamic_bytes <= target->max_static_shared_bytes)
        return result;
    return cuda->driver.cuFuncSetAttribute(function,
                                           KG_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                           (int)target->max_shared_bytes - fixed);
}

static kg_status cuda_find_entry(kg_backend *backend, kg_binary *binary, const char *name,
                                 uint64_t dynamic_bytes, void **out, kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    void *function = *out = NULL;
    KG_TRY(enter(cuda, error));
    int result = cuda->driver.cuModuleGetFunction(&function, binary, name);
    if (result == KG_CUDA_SUCCESS)
        result = allow_shared_memory(cuda, function, dynamic_bytes);
    *out = result == KG_CUDA_SUCCESS ? function : NULL;
    return leave(cuda, result, "prepare the compiled kernel", error);
}

static kg_status cuda_count_resident(kg_backend *backend, void *entry, uint32_t threads,
                                     uint64_t dynamic_bytes, uint32_t *out, kg_error **error)
{
    const cuda_backend *cuda = as_cuda(backend);
    int blocks = 0;
    KG_TRY(enter(cuda, error));
    int result = cuda->driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
        &blocks, entry, (int)threads, dynamic_bytes);
    *out = blocks > 1 ? (uint32_t)blocks : 1;
    return leave(cuda, result, "ask how many blocks fit", error);
}

static kg_status launch(const cuda_backend *cuda, const kg_dispatch *dispatch, void **parameters,
                        void *stream, kg_error **error)
{
    for (size_t i = 0; i < dispatch->argument_count; i++)
        parameters[i] = (void *)&dispatch->arguments[i];
    const uint32_t *grid = dispatch->grid, *block = dispatch->block;
    KG_TRY(enter(cuda, error));
    int result = cuda->driver.cuLaunchKernel(dispatch->entry, grid[0], grid[1], grid[2], block[0],
                                             block[1], block[2], (unsigned)dispatch->dynamic_bytes,
                                             stream, parameters, NULL);
    return leave(cuda, result, "launch the kernel", error);
}

static kg_status cuda_launch(kg_backend *backend, const kg_dispatch *dispatch, void *stream,
                             kg_error **error)
{
    if (dispatch->dynamic_bytes > backend->target.max_shared_bytes)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "the launch needs %" PRIu64 " bytes of shared memory, and %s has %u for a "
                       "block; ask for less",
                       dispatch->dynamic_bytes, backend->name, backend->target.max_shared_bytes);
    if (dispatch->grid[0] == 0 || dispatch->grid[1] == 0 || dispatch->grid[2] == 0)
        return KG_OK;
    void *usual[USUAL_ARGUMENT_COUNT];
    bool is_long = dispatch->argument_count > USUAL_ARGUMENT_COUNT;
    void **parameters = is_long ? (void **)calloc(dispatch->argument_count, sizeof *usual) : usual;
    if (!parameters)
        return kg_fail_memory(error);
    kg_status status = launch(as_cuda(backend), dispatch, parameters, stream, error);
    if (is_long)
        free((void *)parameters);
    return status;
}

const kg_backend_functions kg_cuda_functions = {
    .kind = "cuda",
    .open = cuda_open,
    .close = cuda_close,
    .begin = cuda_begin,
    .end = cuda_end,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .zero = cuda_zero,
    .copy = cuda_copy,
    .write = cuda_write,
    .read = cuda_read,
    .wait = cuda_wait,
    .is_capturing = cuda_is_capturing,
    .mark = cuda_mark,
    .read_at_mark = cuda_read_at_mark,
    .drop_mark = cuda_drop_mark,
    .compile = cuda_compile,
    .load = cuda_load,
    .unload = cuda_unload,
    .find_entry = cuda_find_entry,
    .count_resident = cuda_count_resident,
    .launch = cuda_launch,
};
