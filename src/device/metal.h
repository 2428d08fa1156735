/* What the parts of the metal device share. */
#ifndef KG_DEVICE_METAL_H
#define KG_DEVICE_METAL_H

#include "device/handles.h"
#include "device/objc.h"

enum { KG_MOST_PENDING = 32 }; /* a queue blocks at 64 command buffers */

typedef struct kg_metal {
    kg_backend base;
    kg_objc objc;
    void *device, *queue;
    bool is_unified; /* buffers have shared storage; otherwise private */
    bool has_metal_3;
    kg_handles handles;
    pthread_mutex_t lock;           /* for the rest, and for a binary's pipelines */
    void *pending[KG_MOST_PENDING]; /* command buffers, oldest first */
    unsigned pending_count;
    char failure[512]; /* of the first one that has failed since the last wait */
} kg_metal;

static inline kg_metal *kg_as_metal(kg_backend *backend)
{
    return (kg_metal *)backend;
}

/* ---- metal_queue.c ---- */

/* Takes the lock and pushes a pool; the functions after these two need both. */
void *kg_metal_enter(kg_metal *metal);
kg_status kg_metal_leave(kg_metal *metal, void *pool, kg_status status); /* returns `status` */

/* One command buffer, with one encoder of the kind that `selector` makes. */
typedef struct kg_commands {
    void *buffer, *encoder;
} kg_commands;

kg_status kg_metal_encode(kg_metal *metal, const char *selector, kg_commands *out,
                          kg_error **error);
void kg_metal_commit(kg_metal *metal, const kg_commands *commands);
/* Waits for all commands, and reports the first that failed. */
kg_status kg_metal_finish(kg_metal *metal, kg_error **error);

/* `from` NULL stands for zeros. */
kg_status kg_metal_copy(kg_metal *metal, const kg_span *to, const kg_span *from, kg_error **error);
/* Waits, and then copies `source` to the span, or the span to `sink`. The other is NULL. */
kg_status kg_metal_transfer(kg_metal *metal, const kg_span *span, void *sink, const void *source,
                            kg_error **error);
void *kg_metal_new_buffer(const kg_metal *metal, size_t bytes, bool is_shared);

/* ---- metal_code.c ---- */

kg_status kg_metal_load(kg_backend *backend, const char *binary_path, kg_binary **out,
                        kg_error **error);
void kg_metal_unload(kg_backend *backend, kg_binary *binary);
kg_status kg_metal_find_entry(kg_backend *backend, kg_binary *binary, const char *name,
                              uint64_t dynamic_bytes, void **out, kg_error **error);
kg_status kg_metal_count_resident(kg_backend *backend, void *entry, uint32_t threads,
                                  uint64_t dynamic_bytes, uint32_t *out, kg_error **error);
kg_status kg_metal_launch(kg_backend *backend, const kg_dispatch *dispatch, void *stream,
                          kg_error **error);

#endif
