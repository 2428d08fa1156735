/* The metal device. It has one queue, so work runs in the order of its calls and `stream` means
 * nothing. It has run only against the stand-in in tests/fake_metal, so it is never the default. */
#include "device/metal.h"

#include "device/saved_source.h"

#include <stdio.h>
#include <stdlib.h>

enum { FAMILY_APPLE_7 = 1007, FAMILY_METAL_3 = 5001 };

/* ---- Opening and closing ---- */

static bool supports(const kg_metal *metal, long family)
{
    return KG_SEND(&metal->objc, bool, metal->device, "supportsFamily:", (long), family);
}

static kg_status choose_device(kg_metal *metal, unsigned index, kg_error **error)
{
    const kg_objc *objc = &metal->objc;
    void *all = objc->copy_metal_devices();
    size_t count = kg_objc_number(objc, all, "count");
    if (index < count)
        metal->device = kg_objc_pointer(
            objc, KG_SEND(objc, void *, all, "objectAtIndex:", (size_t), index), "retain");
    kg_objc_tell(objc, all, "release");
    if (metal->device)
        return KG_OK;
    return kg_fail(error, KG_UNAVAILABLE,
                   "there is no device metal:%u, as Metal shows %zu; count from 0", index, count);
}

static void describe(kg_metal *metal, unsigned index)
{
    const kg_objc *objc = &metal->objc;
    kg_backend *base = &metal->base;
    size_t shared = kg_objc_number(objc, metal->device, "maxThreadgroupMemoryLength");
    metal->is_unified = kg_objc_flag(objc, metal->device, "hasUnifiedMemory");
    metal->has_metal_3 = supports(metal, FAMILY_METAL_3);
    metal->handles.most_spare_bytes =
        kg_objc_number(objc, metal->device, "recommendedMaxWorkingSetSize") / 8;
    base->target = (kg_target){KG_APPLE_TARGET};
    base->target.max_shared_bytes = base->target.max_static_shared_bytes = (uint32_t)shared;
    base->target.lacks_warps = !metal->has_metal_3 || !supports(metal, FAMILY_APPLE_7);
    const char *model =
        kg_objc_pointer(objc, kg_objc_pointer(objc, metal->device, "name"), "UTF8String");
    snprintf(base->name, sizeof base->name, "metal:%u", index);
    snprintf(base->description, sizeof base->description,
             "%s, %s storage, %s shuffles; this device has not yet run on Apple hardware", model,
             metal->is_unified ? "shared" : "private",
             base->target.lacks_warps ? "emulated" : "native");
    snprintf(base->fingerprint, sizeof base->fingerprint, "metal");
}

static kg_status start(kg_metal *metal, unsigned index, kg_error **error)
{
    KG_TRY(choose_device(metal, index, error));
    describe(metal, index);
    metal->queue = kg_objc_pointer(&metal->objc, metal->device, "newCommandQueue");
    if (!metal->queue)
        return kg_fail(error, KG_UNAVAILABLE, "%s gives no command queue; use another device",
                       metal->base.name);
    return kg_create_fault_record(&metal->handles, error);
}

static void *create_buffer(kg_backend *backend, size_t bytes)
{
    const kg_metal *metal = kg_as_metal(backend);
    void *pool = metal->objc.push_pool();
    void *buffer = kg_metal_new_buffer(metal, bytes, metal->is_unified);
    metal->objc.pop_pool(pool);
    return buffer;
}

static void destroy_buffer(kg_backend *backend, void *buffer)
{
    const kg_objc *objc = &kg_as_metal(backend)->objc;
    void *pool = objc->push_pool();
    kg_objc_tell(objc, buffer, "release");
    objc->pop_pool(pool);
}

static void metal_close(kg_backend *backend)
{
    kg_metal *metal = kg_as_metal(backend);
    void *pool = kg_metal_enter(metal);
    kg_metal_finish(metal, NULL);
    kg_handles_close(&metal->handles);
    kg_objc_tell(&metal->objc, metal->queue, "release");
    kg_objc_tell(&metal->objc, metal->device, "release");
    kg_metal_leave(metal, pool, KG_OK);
    pthread_mutex_destroy(&metal->lock);
    free(metal);
}

static kg_status metal_open(unsigned index, kg_backend **out, kg_error **error)
{
    kg_objc objc;
    *out = NULL;
    KG_TRY(kg_objc_open(&objc, error));
    kg_metal *metal = calloc(1, sizeof *metal);
    if (!metal)
        return kg_fail_memory(error);
    metal->base.functions = &kg_metal_functions;
    metal->objc = objc;
    metal->handles = (kg_handles){&metal->base, create_buffer, .destroy = destroy_buffer};
    kg_handles_open(&metal->handles);
    pthread_mutex_init(&metal->lock, NULL);
    void *pool = objc.push_pool();
    kg_status status = start(metal, index, error);
    objc.pop_pool(pool);
    if (status == KG_OK)
        *out = &metal->base;
    else
        metal_close(&metal->base);
    return status;
}

static bool metal_suits_default(void)
{
    return false;
}

/* ---- Memory ---- */

static kg_status metal_allocate(kg_backend *backend, size_t bytes, void *stream, void **out,
                                kg_error **error)
{
    (void)stream;
    return kg_handles_allocate(&kg_as_metal(backend)->handles, bytes, out, error);
}

static void metal_release(kg_backend *backend, void *memory, void *stream)
{
    (void)stream;
    kg_handles_release(&kg_as_metal(backend)->handles, memory);
}

static kg_status copy_or_zero(kg_metal *metal, void *to, const kg_span *source, size_t bytes,
                              kg_error **error)
{
    kg_span sink;
    KG_TRY(kg_handles_find(&metal->handles, to, bytes, &sink, error));
    void *pool = kg_metal_enter(metal);
    return kg_metal_leave(metal, pool, kg_metal_copy(metal, &sink, source, error));
}

static kg_status metal_zero(kg_backend *backend, void *memory, size_t bytes, void *stream,
                            kg_error **error)
{
    (void)stream;
    return bytes ? copy_or_zero(kg_as_metal(backend), memory, NULL, bytes, error) : KG_OK;
}

static kg_status metal_copy(kg_backend *backend, void *to, const void *from, size_t bytes,
                            void *stream, kg_error **error)
{
    (void)stream;
    kg_span source;
    if (bytes == 0)
        return KG_OK;
    KG_TRY(kg_handles_find(&kg_as_metal(backend)->handles, from, bytes, &source, error));
    return copy_or_zero(kg_as_metal(backend), to, &source, bytes, error);
}

static kg_status transfer(kg_metal *metal, const void *memory, void *sink, const void *source,
                          size_t bytes, kg_error **error)
{
    kg_span span;
    if (bytes == 0)
        return KG_OK;
    KG_TRY(kg_handles_find(&metal->handles, memory, bytes, &span, error));
    void *pool = kg_metal_enter(metal);
    return kg_metal_leave(metal, pool, kg_metal_transfer(metal, &span, sink, source, error));
}

static kg_status metal_write(kg_backend *backend, void *memory, const void *host, size_t bytes,
                             void *stream, kg_error **error)
{
    (void)stream;
    return transfer(kg_as_metal(backend), memory, NULL, host, bytes, error);
}

static kg_status metal_read(kg_backend *backend, void *host, const void *memory, size_t bytes,
                            void *stream, kg_error **error)
{
    (void)stream;
    return transfer(kg_as_metal(backend), memory, host, NULL, bytes, error);
}

static kg_status metal_wait(kg_backend *backend, void *stream, kg_error **error)
{
    (void)stream;
    kg_metal *metal = kg_as_metal(backend);
    void *pool = kg_metal_enter(metal);
    KG_TRY(kg_metal_leave(metal, pool, kg_metal_finish(metal, error)));
    return kg_collect_fault(&metal->handles, error);
}

const kg_backend_functions kg_metal_functions = {
    .kind = "metal",
    .open = metal_open,
    .close = metal_close,
    .suits_default = metal_suits_default,
    .allocate = metal_allocate,
    .release = metal_release,
    .zero = metal_zero,
    .copy = metal_copy,
    .write = metal_write,
    .read = metal_read,
    .wait = metal_wait,
    .is_capturing = kg_never_captures,
    .compile = kg_save_source,
    .load = kg_metal_load,
    .unload = kg_metal_unload,
    .find_entry = kg_metal_find_entry,
    .count_resident = kg_metal_count_resident,
    .launch = kg_metal_launch,
};
