/* A context's device memory. Freed blocks are kept for later, which spares the driver calls; that
 * is safe without waiting, since all work is ordered on one stream. Any thread may free a block. */
#ifndef KG_ARRAY_POOL_H
#define KG_ARRAY_POOL_H

#include "base/error.h"

#include <pthread.h>

typedef struct kg_block {
    void *memory;
    size_t bytes;
    struct kg_block *next;
} kg_block;

typedef struct kg_pool {
    kg_device *device;
    void *stream;
    kg_allocator source; /* the caller's, or zeros; its blocks are not kept */
    pthread_mutex_t lock;
    kg_block *free[64];  /* by the highest bit of the size */
    kg_block *workspace; /* in use by launches, the newest first */
    _Atomic size_t in_use, peak, pooled;
} kg_pool;

void kg_pool_open(kg_pool *pool, kg_device *device);
void kg_pool_close(kg_pool *pool);

kg_status kg_pool_take(kg_pool *pool, size_t bytes, kg_block **out, kg_error **error);
void kg_pool_give(kg_pool *pool, kg_block *block);
/* Hands the free blocks back to the device; all later ones are taken and freed on `stream`. */
void kg_pool_empty(kg_pool *pool, void *stream);

/* The pool as the source of a launch's workspace. */
kg_allocator kg_pool_allocator(kg_pool *pool);

#endif
