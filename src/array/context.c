/* Contexts: a device with a stream, options and a pool. */
#include "array/array.h"

#include <stdlib.h>
#include <string.h>

/* Each type's 1 has a slot that is aligned as any block is. */
enum { FLOAT_TYPES = KG_DTYPE_FLOAT64 - KG_DTYPE_FLOAT16 + 1, SLOT_BYTES = 64 };

kg_status kg_context_create(kg_device *device, kg_context **out, kg_error **error)
{
    *out = NULL;
    if (!device)
        return kg_fail(error, KG_BAD_ARGUMENT, "a context needs a device; open one first");
    kg_context *context = calloc(1, sizeof *context);
    if (!context)
        return kg_fail_memory(error);
    atomic_init(&context->references, 1);
    context->device = kg_device_retain(device);
    context->options.switches = KG_ALL_SWITCHES;
    kg_pool_open(&context->pool, device);
    *out = context;
    return KG_OK;
}

kg_context *kg_context_retain(kg_context *context)
{
    atomic_fetch_add(&context->references, 1);
    return context;
}

void kg_context_destroy(kg_context *context)
{
    if (!context || atomic_fetch_sub(&context->references, 1) > 1)
        return;
    for (size_t i = 0; i < KG_KNOWN_KERNELS; i++)
        kg_kernel_destroy(context->repeatable[i]);
    kg_formula_destroy(context->assign);
    kg_formula_destroy(context->add);
    kg_pool_close(&context->pool);
    kg_device_free(context->device, context->ones, context->stream);
    kg_device_destroy(context->device);
    free(context->options.dump);
    free(context->options.dump_file);
    free(context);
}

void kg_context_set_stream(kg_context *context, void *stream)
{
    if (stream != context->stream)
        kg_pool_empty(&context->pool, stream);
    context->stream = stream;
}

kg_status kg_context_set_option(kg_context *context, const char *name, const char *value,
                                kg_error **error)
{
    kg_launch holder = {.device = context->device, .options = context->options};
    kg_status status = kg_launch_set_option(&holder, name, value, error);
    context->options = holder.options;
    return status;
}

kg_status kg_context_set_allocator(kg_context *context, const kg_allocator *allocator,
                                   kg_error **error)
{
    if (allocator && (!allocator->allocate || !allocator->release))
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "the allocator lacks a function; give both `allocate` and `release`");
    if (context->pool.in_use)
        return kg_fail(error, KG_BAD_ARGUMENT,
                       "the context has %zu bytes in use; set its allocator before its first array",
                       (size_t)context->pool.in_use);
    kg_pool_empty(&context->pool, context->stream);
    context->pool.source = allocator ? *allocator : (kg_allocator){0};
    return KG_OK;
}

size_t kg_context_bytes(const kg_context *context, kg_memory which)
{
    switch (which) {
    case KG_MEMORY_IN_USE: return context->pool.in_use;
    case KG_MEMORY_PEAK: return context->pool.peak;
    case KG_MEMORY_POOLED: return context->pool.pooled;
    default: return 0;
    }
}

void kg_context_trim(kg_context *context)
{
    kg_pool_empty(&context->pool, context->stream);
    context->pool.peak = context->pool.in_use;
}

static kg_status upload_ones(kg_context *context, kg_error **error)
{
    char slots[FLOAT_TYPES][SLOT_BYTES] = {0};
    for (int i = 0; i < FLOAT_TYPES; i++) {
        uint64_t bits = kg_float_to_bits(kg_dtype_type(KG_DTYPE_FLOAT16 + i), 1);
        memcpy(slots[i], &bits, sizeof bits);
    }
    void *memory;
    KG_TRY(kg_device_allocate(context->device, sizeof slots, context->stream, &memory, error));
    kg_status status =
        kg_device_write(context->device, memory, slots, sizeof slots, context->stream, error);
    if (status == KG_OK)
        context->ones = memory;
    else
        kg_device_free(context->device, memory, context->stream);
    return status;
}

kg_status kg_context_one(kg_context *context, kg_dtype dtype, kg_storage **out, kg_error **error)
{
    *out = NULL;
    if (!context->ones)
        KG_TRY(upload_ones(context, error));
    char *slot = (char *)context->ones + (size_t)(dtype - KG_DTYPE_FLOAT16) * SLOT_BYTES;
    return kg_storage_wrap(context, dtype, 1, slot, out, error);
}
