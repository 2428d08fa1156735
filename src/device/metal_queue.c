/* The metal device's command buffers, and its copies.
 *
 * Metal tracks which buffers a command uses, so commands on one queue see each other's results. On
 * macOS a blit moves whole words only; anything else goes through the host.
 */
#include "device/metal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORD = 4, STATUS_COMPLETED = 4, STORAGE_SHARED = 0, STORAGE_PRIVATE = 32 };

typedef struct range {
    size_t location, length;
} range;

void *kg_metal_enter(kg_metal *metal)
{
    pthread_mutex_lock(&metal->lock);
    return metal->objc.push_pool();
}

kg_status kg_metal_leave(kg_metal *metal, void *pool, kg_status status)
{
    metal->objc.pop_pool(pool);
    pthread_mutex_unlock(&metal->lock);
    return status;
}

void *kg_metal_new_buffer(const kg_metal *metal, size_t bytes, bool is_shared)
{
    if (bytes > kg_objc_number(&metal->objc, metal->device, "maxBufferLength"))
        return NULL;
    return KG_SEND(&metal->objc, void *, metal->device,
                   "newBufferWithLength:options:", (size_t, size_t), bytes,
                   is_shared ? STORAGE_SHARED : STORAGE_PRIVATE);
}

/* ---- Command buffers ---- */

static void retire_oldest(kg_metal *metal)
{
    const kg_objc *objc = &metal->objc;
    void *buffer = metal->pending[0];
    memmove((void *)metal->pending, (void *)(metal->pending + 1),
            --metal->pending_count * sizeof buffer);
    kg_objc_tell(objc, buffer, "waitUntilCompleted");
    if (kg_objc_number(objc, buffer, "status") != STATUS_COMPLETED && !*metal->failure)
        snprintf(metal->failure, sizeof metal->failure, "%s",
                 kg_objc_describe(objc, kg_objc_pointer(objc, buffer, "error")));
    kg_objc_tell(objc, buffer, "release");
}

kg_status kg_metal_encode(kg_metal *metal, const char *selector, kg_commands *out, kg_error **error)
{
    if (metal->pending_count == KG_MOST_PENDING)
        retire_oldest(metal);
    out->buffer = kg_objc_pointer(&metal->objc, metal->queue, "commandBuffer");
    out->encoder = kg_objc_pointer(&metal->objc, out->buffer, selector);
    if (out->encoder)
        return KG_OK;
    return kg_fail(error, KG_SYSTEM_ERROR, "%s takes no more commands; open the device again",
                   metal->base.name);
}

void kg_metal_commit(kg_metal *metal, const kg_commands *commands)
{
    kg_objc_tell(&metal->objc, commands->encoder, "endEncoding");
    kg_objc_tell(&metal->objc, commands->buffer, "commit");
    metal->pending[metal->pending_count++] =
        kg_objc_pointer(&metal->objc, commands->buffer, "retain");
}

kg_status kg_metal_finish(kg_metal *metal, kg_error **error)
{
    while (metal->pending_count > 0)
        retire_oldest(metal);
    if (!*metal->failure)
        return KG_OK;
    kg_status status = kg_fail(error, KG_KERNEL_FAULT,
                               "work on %s has failed: %s; run the launch with --checked or on the "
                               "device cpu, which name the line of a bad access",
                               metal->base.name, metal->failure);
    *metal->failure = '\0';
    return kg_history_blame(&metal->base.history, status, error);
}

/* ---- Copies ---- */

static bool has_whole_words(const kg_span *span)
{
    return !span || (span->offset | span->bytes) % WORD == 0;
}

static kg_status blit(kg_metal *metal, const kg_span *to, const kg_span *from, kg_error **error)
{
    kg_commands commands;
    KG_TRY(kg_metal_encode(metal, "blitCommandEncoder", &commands, error));
    if (from)
        KG_SEND(&metal->objc, void, commands.encoder,
                "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:",
                (void *, size_t, void *, size_t, size_t), from->object, from->offset, to->object,
                to->offset, to->bytes);
    else
        KG_SEND(&metal->objc, void, commands.encoder,
                "fillBuffer:range:value:", (void *, range, uint8_t), to->object,
                ((range){to->offset, to->bytes}), 0);
    kg_metal_commit(metal, &commands);
    return KG_OK;
}

static kg_status transfer_shared(kg_metal *metal, const kg_span *span, void *sink,
                                 const void *source, kg_error **error)
{
    KG_TRY(kg_metal_finish(metal, error));
    char *place = (char *)kg_objc_pointer(&metal->objc, span->object, "contents") + span->offset;
    memcpy(sink ? sink : place, sink ? place : source, span->bytes);
    return KG_OK;
}

/* `stage` is a shared buffer for `words`, the whole words around the span. */
static kg_status transfer_private(kg_metal *metal, const kg_span *span, const kg_span *words,
                                  const kg_span *stage, void *sink, const void *source,
                                  kg_error **error)
{
    const kg_span staged = {stage->object, span->offset - words->offset, span->bytes};
    if (sink || !has_whole_words(span))
        KG_TRY(blit(metal, stage, words, error));
    KG_TRY(transfer_shared(metal, &staged, sink, source, error));
    return sink ? KG_OK : blit(metal, words, stage, error);
}

kg_status kg_metal_transfer(kg_metal *metal, const kg_span *span, void *sink, const void *source,
                            kg_error **error)
{
    if (metal->is_unified)
        return transfer_shared(metal, span, sink, source, error);
    size_t start = span->offset / WORD * WORD;
    size_t bytes = (span->offset + span->bytes + WORD - 1) / WORD * WORD - start;
    const kg_span words = {span->object, start, bytes};
    const kg_span stage = {kg_metal_new_buffer(metal, bytes, true), 0, bytes};
    if (!stage.object)
        return kg_fail_memory(error);
    kg_status status = transfer_private(metal, span, &words, &stage, sink, source, error);
    kg_objc_tell(&metal->objc, stage.object, "release");
    return status;
}

kg_status kg_metal_copy(kg_metal *metal, const kg_span *to, const kg_span *from, kg_error **error)
{
    if (to->bytes == 0)
        return KG_OK;
    if (has_whole_words(to) && has_whole_words(from))
        return blit(metal, to, from, error);
    void *host = calloc(to->bytes, 1);
    if (!host)
        return kg_fail_memory(error);
    kg_status status = from ? kg_metal_transfer(metal, from, host, NULL, error) : KG_OK;
    if (status == KG_OK)
        status = kg_metal_transfer(metal, to, NULL, host, error);
    free(host);
    return status;
}
