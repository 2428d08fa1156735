/* The metal device's libraries, pipelines and launches. base/target.h says how a kernel takes its
 * arguments. */
#include "base/arena.h"
#include "device/compilers.h"
#include "device/metal.h"
#include "device/saved_source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MATH_MODE_SAFE = 0,
    FUNCTIONS_PRECISE = 1,
    LANGUAGE_3_0 = 3 << 16,
    LANGUAGE_3_2 = LANGUAGE_3_0 + 2,
    MOST_NUMBER_BYTES = 4096,
    POOL_ALIGNMENT = 16
};

typedef struct extent {
    size_t width, height, depth;
} extent;

typedef struct pipeline {
    void *state;
    size_t most_threads, shared_bytes;
    struct pipeline *next;
} pipeline;

struct kg_binary {
    void *library;
    pipeline *pipelines;
    char *source_path;
};

/* ---- Libraries and pipelines ---- */

/* One call of Metal's compiler. It may outlive the device, so it owns its objects. */
typedef struct build_job {
    kg_objc objc;
    void *device;
    void *input, *options; /* a source with options, or a function without */
    void *made;            /* a library, or a pipeline's state */
    char failure[KG_LONGEST_COMPILER_LOG];
} build_job;

static void run_build(void *data)
{
    build_job *job = data;
    const kg_objc *objc = &job->objc;
    void *pool = objc->push_pool(), *failure = NULL;
    if (job->options)
        job->made = KG_SEND(objc, void *, job->device,
                            "newLibraryWithSource:options:error:", (void *, void *, void **),
                            job->input, job->options, &failure);
    else if (job->input)
        job->made = KG_SEND(objc, void *, job->device,
                            "newComputePipelineStateWithFunction:error:", (void *, void **),
                            job->input, &failure);
    if (!job->made)
        snprintf(job->failure, sizeof job->failure, "%s", kg_objc_describe(objc, failure));
    objc->pop_pool(pool);
}

static void destroy_build(void *data)
{
    build_job *job = data;
    void *pool = job->objc.push_pool();
    void *const objects[] = {job->made, job->options, job->input, job->device};
    for (size_t i = 0; i < KG_LENGTH(objects); i++)
        kg_objc_tell(&job->objc, objects[i], "release");
    job->objc.pop_pool(pool);
    free(job);
}

/* The caller owns `*out`. `input` and `options` stay the caller's too. */
static kg_status build(const kg_metal *metal, const char *path, void *input, void *options,
                       void **out, kg_error **error)
{
    const kg_objc *objc = &metal->objc;
    build_job *job = malloc(sizeof *job);
    if (!job)
        return kg_fail_memory(error);
    *job = (build_job){.objc = *objc,
                       .device = kg_objc_pointer(objc, metal->device, "retain"),
                       .input = kg_objc_pointer(objc, input, "retain"),
                       .options = kg_objc_pointer(objc, options, "retain")};
    KG_TRY(kg_compile_in_driver(&metal->base, path, run_build, destroy_build, job, error));
    *out = kg_objc_pointer(objc, job->made, "retain");
    kg_status status =
        *out ? KG_OK
             : kg_fail(error, KG_INTERNAL_ERROR,
                       "Metal's compiler fails on %s; please report this with that file:\n%s", path,
                       job->failure);
    destroy_build(job);
    return status;
}

/* Fast maths is the default, and the default language is that of the program's own age. */
static void *new_options(const kg_metal *metal)
{
    const kg_objc *objc = &metal->objc;
    void *options = kg_objc_pointer(objc, objc->find_class("MTLCompileOptions"), "new");
    bool has_modes = KG_SEND(objc, bool, options, "respondsToSelector:", (void *),
                             objc->selector("setMathMode:"));
    if (has_modes) {
        KG_SEND(objc, void, options, "setMathMode:", (long), MATH_MODE_SAFE);
        KG_SEND(objc, void, options, "setMathFloatingPointFunctions:", (long), FUNCTIONS_PRECISE);
    } else {
        KG_SEND(objc, void, options, "setFastMathEnabled:", (bool), false);
    }
    if (has_modes || metal->has_metal_3)
        KG_SEND(objc, void, options, "setLanguageVersion:", (size_t),
                has_modes ? LANGUAGE_3_2 : LANGUAGE_3_0);
    return options;
}

static kg_status new_library(const kg_metal *metal, const char *path, const char *source,
                             void **out, kg_error **error)
{
    const kg_objc *objc = &metal->objc;
    void *pool = objc->push_pool(), *options = new_options(metal);
    kg_status status = build(metal, path, kg_objc_string(objc, source), options, out, error);
    kg_objc_tell(objc, options, "release");
    objc->pop_pool(pool);
    return status;
}

kg_status kg_metal_load(kg_backend *backend, const char *binary_path, kg_binary **out,
                        kg_error **error)
{
    char *path;
    const char *source;
    *out = NULL;
    KG_TRY(kg_read_saved_source(binary_path, &path, &source, error));
    kg_binary *binary = calloc(1, sizeof *binary);
    if (!binary) {
        free(path);
        return kg_fail_memory(error);
    }
    binary->source_path = path;
    kg_status status = new_library(kg_as_metal(backend), path, source, &binary->library, error);
    if (status == KG_OK)
        *out = binary;
    else
        kg_metal_unload(backend, binary);
    return status;
}

/* A command buffer keeps what it uses. */
void kg_metal_unload(kg_backend *backend, kg_binary *binary)
{
    kg_metal *metal = kg_as_metal(backend);
    void *pool = kg_metal_enter(metal);
    for (pipeline *each = binary->pipelines, *next; each; each = next) {
        next = each->next;
        kg_objc_tell(&metal->objc, each->state, "release");
        free(each);
    }
    kg_objc_tell(&metal->objc, binary->library, "release");
    kg_metal_leave(metal, pool, KG_OK);
    free(binary->source_path);
    free(binary);
}

static kg_status fill_pipeline(const kg_metal *metal, const kg_binary *binary, const char *name,
                               pipeline *out, kg_error **error)
{
    const kg_objc *objc = &metal->objc;
    void *function = KG_SEND(objc, void *, binary->library, "newFunctionWithName:", (void *),
                             kg_objc_string(objc, name));
    kg_status status = build(metal, binary->source_path, function, NULL, &out->state, error);
    kg_objc_tell(objc, function, "release");
    KG_TRY(status);
    out->most_threads = kg_objc_number(objc, out->state, "maxTotalThreadsPerThreadgroup");
    out->shared_bytes = kg_objc_number(objc, out->state, "staticThreadgroupMemoryLength");
    size_t width = kg_objc_number(objc, out->state, "threadExecutionWidth");
    if (width == KG_WARP_THREADS || metal->base.target.lacks_warps)
        return KG_OK;
    return kg_fail(error, KG_UNSUPPORTED,
                   "%s runs `%s` in SIMD-groups of %zu threads, not 32; use another device",
                   metal->base.name, name, width);
}

kg_status kg_metal_find_entry(kg_backend *backend, kg_binary *binary, const char *name,
                              uint64_t dynamic_bytes, void **out, kg_error **error)
{
    (void)dynamic_bytes;
    kg_metal *metal = kg_as_metal(backend);
    pipeline *added = *out = calloc(1, sizeof *added);
    if (!added)
        return kg_fail_memory(error);
    void *pool = kg_metal_enter(metal);
    added->next = binary->pipelines;
    binary->pipelines = added;
    return kg_metal_leave(metal, pool, fill_pipeline(metal, binary, name, added, error));
}

kg_status kg_metal_count_resident(kg_backend *backend, void *entry, uint32_t threads,
                                  uint64_t dynamic_bytes, uint32_t *out, kg_error **error)
{
    (void)dynamic_bytes, (void)error;
    *out = kg_estimate_resident(&backend->target, threads, ((pipeline *)entry)->shared_bytes);
    return KG_OK;
}

/* ---- Launches ---- */

typedef struct arguments {
    const kg_dispatch *dispatch;
    kg_span slots[KG_METAL_BUFFERS];
    size_t slot_count, first_pooled;
    unsigned char numbers[MOST_NUMBER_BYTES];
    size_t number_bytes; /* which goes on counting where they do not fit */
} arguments;

static void add_number(arguments *a, uint64_t bits, size_t bytes)
{
    size_t place = (a->number_bytes + bytes - 1) / bytes * bytes;
    a->number_bytes = place + bytes;
    if (a->number_bytes <= sizeof a->numbers)
        memcpy(a->numbers + place, &bits, bytes);
}

/* A buffer keeps its alignment in the pool. Returns its place, and moves `end` past it. */
static size_t place_in_pool(const kg_span *span, size_t *end)
{
    size_t place = *end + span->offset % POOL_ALIGNMENT;
    *end = (place + span->bytes + POOL_ALIGNMENT) / POOL_ALIGNMENT * POOL_ALIGNMENT;
    return place;
}

/* Fills in all but the pool's object. */
static kg_status gather(kg_metal *metal, arguments *a, kg_error **error)
{
    const kg_dispatch *dispatch = a->dispatch;
    size_t buffers = dispatch->buffer_count;
    a->slot_count = buffers > KG_METAL_BUFFERS ? KG_METAL_BUFFERS : buffers;
    a->first_pooled = buffers > KG_METAL_BUFFERS ? KG_METAL_BUFFERS - 1 : buffers;
    for (size_t i = buffers; i < dispatch->argument_count; i++)
        add_number(a, dispatch->arguments[i], dispatch->argument_bytes[i]);
    for (size_t i = 0; i < buffers; i++) {
        kg_span span;
        KG_TRY(kg_handles_bind(&metal->handles, dispatch, i, &span, error));
        if (!span.object) /* the kernel does not touch it, but Metal wants every slot filled */
            KG_TRY(kg_handles_find(&metal->handles, metal->base.fault_on_device, 0, &span, error));
        if (i < a->first_pooled)
            a->slots[i] = span;
        else
            add_number(a, place_in_pool(&span, &a->slots[a->first_pooled].bytes), sizeof(uint64_t));
    }
    a->number_bytes = (a->number_bytes + 7) / 8 * 8;
    if (a->number_bytes <= sizeof a->numbers)
        return KG_OK;
    return kg_fail(error, KG_UNSUPPORTED,
                   "the kernel's scalars take %zu bytes, and Metal passes %d; put some in a buffer",
                   a->number_bytes, MOST_NUMBER_BYTES);
}

static kg_status move_pooled(kg_metal *metal, const arguments *a, bool inwards, kg_error **error)
{
    size_t end = 0;
    for (size_t i = a->first_pooled; i < a->dispatch->buffer_count; i++) {
        kg_span own;
        KG_TRY(kg_handles_bind(&metal->handles, a->dispatch, i, &own, error));
        const kg_span pooled = {a->slots[a->first_pooled].object, place_in_pool(&own, &end),
                                own.bytes};
        KG_TRY(kg_metal_copy(metal, inwards ? &pooled : &own, inwards ? &own : &pooled, error));
    }
    return KG_OK;
}

static extent extent_of(const uint32_t shape[3])
{
    return (extent){shape[0], shape[1], shape[2]};
}

static kg_status run(kg_metal *metal, const arguments *a, kg_error **error)
{
    const kg_objc *objc = &metal->objc;
    const kg_dispatch *dispatch = a->dispatch;
    kg_commands commands;
    KG_TRY(move_pooled(metal, a, true, error));
    KG_TRY(kg_metal_encode(metal, "computeCommandEncoder", &commands, error));
    KG_SEND(objc, void, commands.encoder, "setComputePipelineState:", (void *),
            ((pipeline *)dispatch->entry)->state);
    for (size_t i = 0; i < a->slot_count; i++)
        KG_SEND(objc, void, commands.encoder, "setBuffer:offset:atIndex:", (void *, size_t, size_t),
                a->slots[i].object, a->slots[i].offset, i);
    if (a->number_bytes > 0)
        KG_SEND(objc, void, commands.encoder,
                "setBytes:length:atIndex:", (const void *, size_t, size_t), a->numbers,
                a->number_bytes, a->slot_count);
    KG_SEND(objc, void, commands.encoder,
            "dispatchThreadgroups:threadsPerThreadgroup:", (extent, extent),
            extent_of(dispatch->grid), extent_of(dispatch->block));
    kg_metal_commit(metal, &commands);
    return move_pooled(metal, a, false, error);
}

static kg_status run_with_pool(kg_metal *metal, arguments *a, kg_error **error)
{
    kg_span *pool = &a->slots[a->first_pooled];
    void *memory;
    KG_TRY(kg_handles_allocate(&metal->handles, pool->bytes, &memory, error));
    kg_status status = kg_handles_find(&metal->handles, memory, pool->bytes, pool, error);
    if (status == KG_OK)
        status = run(metal, a, error);
    kg_handles_release(&metal->handles, memory);
    return status;
}

kg_status kg_metal_launch(kg_backend *backend, const kg_dispatch *dispatch, void *stream,
                          kg_error **error)
{
    (void)stream;
    kg_metal *metal = kg_as_metal(backend);
    size_t most = ((pipeline *)dispatch->entry)->most_threads;
    if ((size_t)dispatch->block[0] * dispatch->block[1] * dispatch->block[2] > most)
        return kg_fail(
            error, KG_BAD_ARGUMENT,
            "%s runs this kernel with at most %zu threads in a block; use a smaller block",
            backend->name, most);
    arguments a = {.dispatch = dispatch};
    KG_TRY(gather(metal, &a, error));
    void *pool = kg_metal_enter(metal);
    kg_status status =
        a.first_pooled < a.slot_count ? run_with_pool(metal, &a, error) : run(metal, &a, error);
    kg_note_launch(&metal->handles, dispatch);
    return kg_metal_leave(metal, pool, status);
}
