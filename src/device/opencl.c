/* The opencl device. It has one context and one queue, so work runs in the order of its calls and
 * `stream` means nothing. */
#include "base/arena.h"
#include "base/file.h"
#include "device/compilers.h"
#include "device/handles.h"
#include "device/opencl_driver.h"
#include "device/saved_source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_THREADS = 1024,
    MOST_SHARED_BYTES = 227 * 1024,
    GPU_THREADS = 2048, /* on one compute unit, which OpenCL does not tell */
    FIRST_WITH_PTX = 70 /* from which on a mask may name lanes that do not exist */
};

typedef struct opencl_backend {
    kg_backend base;
    kg_opencl_driver driver;
    kg_opencl_device device;
    void *context, *queue;
    const char *flags;
    kg_handles handles;
    pthread_mutex_t lock; /* for a kernel's arguments, and a binary's entries */
} opencl_backend;

typedef struct entry {
    void *kernel;
    struct entry *next;
} entry;

struct kg_binary {
    void *program;
    entry *entries;
};

static opencl_backend *as_opencl(kg_backend *backend)
{
    return (opencl_backend *)backend;
}

/* ---- Opening and closing ---- */

static uint32_t limit(const opencl_backend *cl, uint32_t property, uint32_t most)
{
    uint64_t value = kg_opencl_number(&cl->driver, cl->device.id, property);
    return value < most ? (uint32_t)value : most;
}

static uint32_t read_architecture(const opencl_backend *cl, const char *extensions)
{
    if (!strstr(extensions, "cl_nv_device_attribute_query") || kg_environment("KERNGRAD_NO_PTX"))
        return 0;
    uint32_t architecture = 10 * limit(cl, KG_CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, 99) +
                            limit(cl, KG_CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV, 9);
    return architecture >= FIRST_WITH_PTX ? architecture : 0;
}

static kg_target read_target(const opencl_backend *cl, const char *extensions)
{
    kg_target target = {
        .dialect = KG_DIALECT_OPENCL,
        .architecture = read_architecture(cl, extensions),
        .max_block_threads = limit(cl, KG_CL_DEVICE_MAX_WORK_GROUP_SIZE, MOST_THREADS),
        .max_grid = {INT32_MAX, 65535, 65535},
        .max_shared_bytes = limit(cl, KG_CL_DEVICE_LOCAL_MEM_SIZE, MOST_SHARED_BYTES),
        .processors = limit(cl, KG_CL_DEVICE_MAX_COMPUTE_UNITS, UINT16_MAX),
        .processor_threads = strcmp(cl->device.type, "cpu") ? GPU_THREADS : MOST_THREADS,
        .max_arguments = limit(cl, KG_CL_DEVICE_MAX_PARAMETER_SIZE, UINT16_MAX) / 32,
        .lacks_doubles = !strstr(extensions, "cl_khr_fp64"),
        .lacks_wide_atomics = !strstr(extensions, "cl_khr_int64_base_atomics") ||
                              !strstr(extensions, "cl_khr_int64_extended_atomics"),
    };
    target.max_static_shared_bytes = target.max_shared_bytes;
    target.lacks_warps = !target.architecture;
    size_t sizes[16] = {0};
    cl->driver.clGetDeviceInfo(cl->device.id, KG_CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes,
                               NULL);
    for (int axis = 0; axis < 3; axis++)
        target.max_block[axis] = sizes[axis] < MOST_THREADS ? (uint32_t)sizes[axis] : MOST_THREADS;
    return target;
}

static void describe(opencl_backend *cl, unsigned index)
{
    char model[200] = {0}, version[200] = {0}, platform[200] = {0};
    cl->driver.clGetDeviceInfo(cl->device.id, KG_CL_DEVICE_NAME, sizeof model - 1, model, NULL);
    cl->driver.clGetDeviceInfo(cl->device.id, KG_CL_DRIVER_VERSION, sizeof version - 1, version,
                               NULL);
    cl->driver.clGetPlatformInfo(cl->device.platform, KG_CL_PLATFORM_NAME, sizeof platform - 1,
                                 platform, NULL);
    kg_backend *base = &cl->base;
    base->target.wants_one_barrier =
        strstr(platform, "Portable Computing Language") && base->target.lacks_warps;
    snprintf(base->name, sizeof base->name, "opencl:%u", index);
    snprintf(base->description, sizeof base->description, "%s (%s), %s, driver %s, %s shuffles%s",
             model, cl->device.type, platform, version,
             base->target.lacks_warps ? "emulated" : "native",
             base->target.lacks_doubles ? ", no double" : "");
    snprintf(base->fingerprint, sizeof base->fingerprint, "opencl");
}

static kg_status choose_device(opencl_backend *cl, unsigned index, kg_error **error)
{
    kg_opencl_devices devices;
    KG_TRY(kg_opencl_start(&cl->driver, &devices, error));
    if (index >= devices.count)
        return kg_fail(error, KG_UNAVAILABLE,
                       "there is no device opencl:%u, as OpenCL shows %u; count from 0, as "
                       "`kerngrad info` does",
                       index, devices.count);
    cl->device = devices.items[index];
    char *extensions = kg_opencl_text(&cl->driver, cl->device.id, KG_CL_DEVICE_EXTENSIONS);
    if (!extensions)
        return kg_fail_memory(error);
    cl->base.target = read_target(cl, extensions);
    free(extensions);
    bool rounds = limit(cl, KG_CL_DEVICE_SINGLE_FP_CONFIG, UINT32_MAX) &
                  KG_CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    cl->flags = rounds ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
    cl->handles.most_spare_bytes =
        kg_opencl_number(&cl->driver, cl->device.id, KG_CL_DEVICE_GLOBAL_MEM_SIZE) / 8;
    describe(cl, index);
    return KG_OK;
}

static kg_status start(opencl_backend *cl, unsigned index, kg_error **error)
{
    int result = KG_CL_SUCCESS;
    KG_TRY(choose_device(cl, index, error));
    cl->context = cl->driver.clCreateContext(NULL, 1, &cl->device.id, NULL, NULL, &result);
    if (cl->context)
        cl->queue = cl->driver.clCreateCommandQueue(cl->context, cl->device.id, 0, &result);
    if (!cl->queue)
        return kg_fail(error, KG_UNAVAILABLE, "%s does not start (error %d); check its driver",
                       cl->base.name, result);
    return kg_create_fault_record(&cl->handles, error);
}

static void *create_buffer(kg_backend *backend, size_t bytes)
{
    const opencl_backend *cl = as_opencl(backend);
    return cl->driver.clCreateBuffer(cl->context, KG_CL_MEM_READ_WRITE, bytes, NULL, NULL);
}

static void destroy_buffer(kg_backend *backend, void *buffer)
{
    as_opencl(backend)->driver.clReleaseMemObject(buffer);
}

static void opencl_close(kg_backend *backend)
{
    opencl_backend *cl = as_opencl(backend);
    if (cl->queue) {
        cl->driver.clFinish(cl->queue);
        cl->driver.clReleaseCommandQueue(cl->queue);
    }
    kg_handles_close(&cl->handles);
    if (cl->context)
        cl->driver.clReleaseContext(cl->context);
    pthread_mutex_destroy(&cl->lock);
    free(cl);
}

static kg_status opencl_open(unsigned index, kg_backend **out, kg_error **error)
{
    *out = NULL;
    opencl_backend *cl = calloc(1, sizeof *cl);
    if (!cl)
        return kg_fail_memory(error);
    cl->base.functions = &kg_opencl_functions;
    cl->handles = (kg_handles){&cl->base, create_buffer, .destroy = destroy_buffer};
    kg_handles_open(&cl->handles);
    pthread_mutex_init(&cl->lock, NULL);
    kg_status status = start(cl, index, error);
    if (status == KG_OK)
        *out = &cl->base;
    else
        opencl_close(&cl->base);
    return status;
}

static kg_status opencl_find(const char *word, unsigned *index, kg_error **error)
{
    if (strcmp(word, "gpu") != 0 && strcmp(word, "accelerator") != 0 && strcmp(word, "cpu") != 0)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "there is no device called `opencl:%s`; after the colon put a number, gpu, "
                       "accelerator or cpu",
                       word);
    kg_opencl_driver driver;
    kg_opencl_devices devices;
    KG_TRY(kg_opencl_start(&driver, &devices, error));
    for (*index = 0; *index < devices.count; ++*index)
        if (strcmp(devices.items[*index].type, word) == 0)
            return KG_OK;
    return kg_fail(error, KG_UNAVAILABLE,
                   "OpenCL shows no device of the type %s; `kerngrad info` lists those that it has",
                   word);
}

/* Only a GPU does. Listing loads every driver, some with an LLVM, so look for a GPU's node first.
 */
static bool opencl_suits_default(void)
{
    unsigned index;
    return (access("/dev/dri", F_OK) == 0 || access("/dev/dxg", F_OK) == 0 ||
            access("/dev/nvidiactl", F_OK) == 0) &&
           opencl_find("gpu", &index, NULL) == KG_OK;
}

/* ---- Memory ---- */

static kg_status opencl_allocate(kg_backend *backend, size_t bytes, void *stream, void **out,
                                 kg_error **error)
{
    (void)stream;
    return kg_handles_allocate(&as_opencl(backend)->handles, bytes, out, error);
}

static void opencl_release(kg_backend *backend, void *memory, void *stream)
{
    (void)stream;
    kg_handles_release(&as_opencl(backend)->handles, memory);
}

static kg_status opencl_zero(kg_backend *backend, void *memory, size_t bytes, void *stream,
                             kg_error **error)
{
    (void)stream;
    static const char zeros[16];
    opencl_backend *cl = as_opencl(backend);
    kg_span span;
    if (bytes == 0)
        return KG_OK;
    KG_TRY(kg_handles_find(&cl->handles, memory, bytes, &span, error));
    size_t pattern = (size_t)1 << __builtin_ctzll(span.offset | bytes | sizeof zeros);
    int result = cl->driver.clEnqueueFillBuffer(cl->queue, span.object, zeros, pattern, span.offset,
                                                bytes, 0, NULL, NULL);
    return kg_opencl_check(result, "clear memory", error);
}

static kg_status opencl_copy(kg_backend *backend, void *to, const void *from, size_t bytes,
                             void *stream, kg_error **error)
{
    (void)stream;
    opencl_backend *cl = as_opencl(backend);
    kg_span source, sink;
    if (bytes == 0)
        return KG_OK;
    KG_TRY(kg_handles_find(&cl->handles, from, bytes, &source, error));
    KG_TRY(kg_handles_find(&cl->handles, to, bytes, &sink, error));
    int result = cl->driver.clEnqueueCopyBuffer(cl->queue, source.object, sink.object,
                                                source.offset, sink.offset, bytes, 0, NULL, NULL);
    return kg_opencl_check(result, "copy memory", error);
}

static kg_status opencl_write(kg_backend *backend, void *memory, const void *host, size_t bytes,
                              void *stream, kg_error **error)
{
    (void)stream;
    opencl_backend *cl = as_opencl(backend);
    kg_span span;
    if (bytes == 0)
        return KG_OK;
    KG_TRY(kg_handles_find(&cl->handles, memory, bytes, &span, error));
    int result = cl->driver.clEnqueueWriteBuffer(cl->queue, span.object, true, span.offset, bytes,
                                                 host, 0, NULL, NULL);
    return kg_opencl_check(result, "copy to the device", error);
}

static kg_status opencl_read(kg_backend *backend, void *host, const void *memory, size_t bytes,
                             void *stream, kg_error **error)
{
    (void)stream;
    opencl_backend *cl = as_opencl(backend);
    kg_span span;
    if (bytes == 0)
        return KG_OK;
    KG_TRY(kg_handles_find(&cl->handles, memory, bytes, &span, error));
    int result = cl->driver.clEnqueueReadBuffer(cl->queue, span.object, true, span.offset, bytes,
                                                host, 0, NULL, NULL);
    return kg_opencl_check(result, "copy from the device", error);
}

static kg_status opencl_wait(kg_backend *backend, void *stream, kg_error **error)
{
    (void)stream;
    opencl_backend *cl = as_opencl(backend);
    /* Drivers differ in the code that they give for a kernel's fault. */
    int result = cl->driver.clFinish(cl->queue);
    if (result == KG_CL_OUT_OF_HOST_MEMORY || result == KG_CL_MEM_OBJECT_ALLOCATION_FAILURE)
        return kg_opencl_check(result, "finish its work", error);
    if (result != KG_CL_SUCCESS) {
        kg_status status =
            kg_fail(error, KG_KERNEL_FAULT,
                    "work on %s has failed (error %d); run the launch with --checked "
                    "or on the device cpu, which name the line of a bad access",
                    backend->name, result);
        return kg_history_blame(&backend->history, status, error);
    }
    return kg_collect_fault(&cl->handles, error);
}

/* ---- Code ---- */

/* It may outlive the device, so it holds copies, and its program holds the context. */
typedef struct build_job {
    kg_opencl_driver driver;
    void *device, *program;
    const char *flags;
    int result;
} build_job;

static void run_build(void *data)
{
    build_job *job = data;
    job->result = job->driver.clBuildProgram(job->program, 1, &job->device, job->flags, NULL, NULL);
}

static void discard_build(void *data)
{
    build_job *job = data;
    job->driver.clReleaseProgram(job->program);
    free(job);
}

static kg_status report_build(const opencl_backend *cl, void *program, int result, const char *path,
                              kg_error **error)
{
    size_t bytes = 0;
    cl->driver.clGetProgramBuildInfo(program, cl->device.id, KG_CL_PROGRAM_BUILD_LOG, 0, NULL,
                                     &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log)
        cl->driver.clGetProgramBuildInfo(program, cl->device.id, KG_CL_PROGRAM_BUILD_LOG, bytes,
                                         log, NULL);
    kg_status status = kg_fail(
        error, KG_INTERNAL_ERROR,
        "the compiler of %s fails on %s (error %d); please report this with that file:\n%.*s",
        cl->base.name, path, result, KG_LONGEST_COMPILER_LOG, log ? log : "");
    free(log);
    return status;
}

/* Clears `*program` if it is left to a compiler that is late. */
static kg_status build(const opencl_backend *cl, void **program, const char *path, kg_error **error)
{
    build_job *job = malloc(sizeof *job);
    if (!job)
        return kg_fail_memory(error);
    *job = (build_job){cl->driver, cl->device.id, *program, cl->flags, KG_CL_SUCCESS};
    *program = NULL;
    KG_TRY(kg_compile_in_driver(&cl->base, path, run_build, discard_build, job, error));
    *program = job->program;
    int result = job->result;
    free(job);
    return result == KG_CL_SUCCESS ? KG_OK : report_build(cl, *program, result, path, error);
}

static kg_status read_program(const opencl_backend *cl, const char *binary_path, void **out,
                              kg_error **error)
{
    char *path;
    const char *source;
    int result = KG_CL_SUCCESS;
    KG_TRY(kg_read_saved_source(binary_path, &path, &source, error));
    *out = cl->driver.clCreateProgramWithSource(cl->context, 1, &source, NULL, &result);
    kg_status status =
        *out ? build(cl, out, path, error) : kg_opencl_check(result, "take a source", error);
    free(path);
    return status;
}

static void opencl_unload(kg_backend *backend, kg_binary *binary)
{
    const opencl_backend *cl = as_opencl(backend);
    for (entry *each = binary->entries, *next; each; each = next) {
        next = each->next;
        cl->driver.clReleaseKernel(each->kernel);
        free(each);
    }
    if (binary->program)
        cl->driver.clReleaseProgram(binary->program);
    free(binary);
}

static kg_status opencl_load(kg_backend *backend, const char *binary_path, kg_binary **out,
                             kg_error **error)
{
    *out = NULL;
    kg_binary *binary = calloc(1, sizeof *binary);
    if (!binary)
        return kg_fail_memory(error);
    kg_status status = read_program(as_opencl(backend), binary_path, &binary->program, error);
    if (status == KG_OK)
        *out = binary;
    else
        opencl_unload(backend, binary);
    return status;
}

static kg_status opencl_find_entry(kg_backend *backend, kg_binary *binary, const char *name,
                                   uint64_t dynamic_bytes, void **out, kg_error **error)
{
    (void)dynamic_bytes;
    opencl_backend *cl = as_opencl(backend);
    entry *added = malloc(sizeof *added);
    if (!added)
        return kg_fail_memory(error);
    int result = KG_CL_SUCCESS;
    *out = cl->driver.clCreateKernel(binary->program, name, &result);
    if (!*out) {
        free(added);
        return kg_opencl_check(result, "find a kernel", error);
    }
    pthread_mutex_lock(&cl->lock);
    *added = (entry){*out, binary->entries};
    binary->entries = added;
    pthread_mutex_unlock(&cl->lock);
    return KG_OK;
}

static uint64_t kernel_number(const opencl_backend *cl, void *kernel, uint32_t property)
{
    uint64_t number = 0;
    cl->driver.clGetKernelWorkGroupInfo(kernel, cl->device.id, property, sizeof number, &number,
                                        NULL);
    return number;
}

static kg_status opencl_count_resident(kg_backend *backend, void *kernel, uint32_t threads,
                                       uint64_t dynamic_bytes, uint32_t *out, kg_error **error)
{
    (void)dynamic_bytes, (void)error;
    uint64_t shared = kernel_number(as_opencl(backend), kernel, KG_CL_KERNEL_LOCAL_MEM_SIZE);
    *out = kg_estimate_resident(&backend->target, threads, shared);
    return KG_OK;
}

static kg_status set_argument(const opencl_backend *cl, const kg_dispatch *dispatch, size_t index,
                              size_t bytes, const void *value, kg_error **error)
{
    int result = cl->driver.clSetKernelArg(dispatch->entry, (uint32_t)index, bytes, value);
    return kg_opencl_check(result, "pass an argument", error);
}

static kg_status set_arguments(opencl_backend *cl, const kg_dispatch *dispatch, kg_error **error)
{
    size_t count = dispatch->argument_count;
    for (size_t i = 0; i < dispatch->buffer_count; i++) {
        kg_span span;
        KG_TRY(kg_handles_bind(&cl->handles, dispatch, i, &span, error));
        KG_TRY(set_argument(cl, dispatch, i, sizeof span.object, (void *)&span.object, error));
        KG_TRY(set_argument(cl, dispatch, count + i, sizeof span.offset, &span.offset, error));
    }
    for (size_t i = dispatch->buffer_count; i < count; i++)
        KG_TRY(set_argument(cl, dispatch, i, dispatch->argument_bytes[i], &dispatch->arguments[i],
                            error));
    return KG_OK;
}

static kg_status enqueue(opencl_backend *cl, const kg_dispatch *dispatch, kg_error **error)
{
    KG_TRY(set_arguments(cl, dispatch, error));
    size_t block[3], threads[3];
    for (int axis = 0; axis < 3; axis++) {
        block[axis] = dispatch->block[axis];
        threads[axis] = block[axis] * dispatch->grid[axis];
    }
    int result = cl->driver.clEnqueueNDRangeKernel(cl->queue, dispatch->entry, 3, NULL, threads,
                                                   block, 0, NULL, NULL);
    if (result != KG_CL_INVALID_WORK_GROUP_SIZE)
        return kg_opencl_check(result, "launch a kernel", error);
    /* NVIDIA's driver launches larger blocks than it admits to, so it is not asked beforehand. */
    return kg_fail(error, KG_BAD_ARGUMENT,
                   "%s runs this kernel with at most %u threads in a block; use a smaller block",
                   cl->base.name,
                   (unsigned)kernel_number(cl, dispatch->entry, KG_CL_KERNEL_WORK_GROUP_SIZE));
}

static kg_status opencl_launch(kg_backend *backend, const kg_dispatch *dispatch, void *stream,
                               kg_error **error)
{
    (void)stream;
    opencl_backend *cl = as_opencl(backend);
    pthread_mutex_lock(&cl->lock);
    kg_status status = enqueue(cl, dispatch, error);
    pthread_mutex_unlock(&cl->lock);
    kg_note_launch(&cl->handles, dispatch);
    return status;
}

const kg_backend_functions kg_opencl_functions = {
    .kind = "opencl",
    .open = opencl_open,
    .close = opencl_close,
    .find = opencl_find,
    .suits_default = opencl_suits_default,
    .allocate = opencl_allocate,
    .release = opencl_release,
    .zero = opencl_zero,
    .copy = opencl_copy,
    .write = opencl_write,
    .read = opencl_read,
    .wait = opencl_wait,
    .is_capturing = kg_never_captures,
    .compile = kg_save_source,
    .load = opencl_load,
    .unload = opencl_unload,
    .find_entry = opencl_find_entry,
    .count_resident = opencl_count_resident,
    .launch = opencl_launch,
};
