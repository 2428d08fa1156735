/* Free blocks lie in a list for each power of two. A block serves a request that is at most an
 * eighth smaller, so the steps of a program that repeats itself find the blocks of the last one. */
#include "array/pool.h"

#include "base/arena.h"

#include <stdlib.h>

enum { GRAIN = 64, LONGEST_SEARCH = 64, IDLE_BYTES = 16 << 20 };

void kg_pool_open(kg_pool *pool, kg_device *device)
{
    *pool = (kg_pool){.device = device};
    pthread_mutex_init(&pool->lock, NULL);
}

void kg_pool_close(kg_pool *pool)
{
    kg_pool_empty(pool, NULL);
    pthread_mutex_destroy(&pool->lock);
}

void kg_pool_empty(kg_pool *pool, void *stream)
{
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < KG_LENGTH(pool->free); i++) {
        while (pool->free[i]) {
            kg_block *block = pool->free[i];
            pool->free[i] = block->next;
            kg_device_free(pool->device, block->memory, pool->stream);
            free(block);
        }
    }
    pool->pooled = 0;
    pool->stream = stream;
    pthread_mutex_unlock(&pool->lock);
}

static kg_block **list_for(kg_pool *pool, size_t bytes)
{
    return &pool->free[63 - __builtin_clzll(bytes)];
}

static kg_block *reuse(kg_pool *pool, size_t bytes)
{
    kg_block *found = NULL;
    pthread_mutex_lock(&pool->lock);
    kg_block **link = list_for(pool, bytes);
    for (int i = 0; *link && i < LONGEST_SEARCH; i++, link = &(*link)->next) {
        if ((*link)->bytes >= bytes && (*link)->bytes - bytes <= bytes / 8) {
            found = *link;
            *link = found->next;
            pool->pooled -= found->bytes;
            break;
        }
    }
    pthread_mutex_unlock(&pool->lock);
    return found;
}

static kg_status ask_source(kg_pool *pool, size_t bytes, void **out, kg_error **error)
{
    *out = pool->source.allocate(pool->source.state, bytes, pool->stream);
    if (*out)
        return KG_OK;
    return kg_fail(error, KG_OUT_OF_MEMORY,
                   "the allocator has no %zu bytes on %s; free some memory, or use smaller arrays",
                   bytes, kg_device_name(pool->device));
}

static kg_status ask_device(kg_pool *pool, size_t bytes, void **out, kg_error **error)
{
    /* Sizes that never recur must not pile up. */
    if (pool->pooled > IDLE_BYTES && pool->pooled > pool->peak)
        kg_pool_empty(pool, pool->stream);
    if (pool->pooled > 0 &&
        kg_device_allocate(pool->device, bytes, pool->stream, out, NULL) == KG_OK)
        return KG_OK;
    kg_pool_empty(pool, pool->stream);
    return kg_device_allocate(pool->device, bytes, pool->stream, out, error);
}

static kg_status make_block(kg_pool *pool, size_t bytes, kg_block **out, kg_error **error)
{
    void *memory;
    kg_block *block = malloc(sizeof *block);
    if (!block) {
        kg_fail_memory(error);
        return KG_OUT_OF_MEMORY;
    }
    kg_status status =
        (pool->source.allocate ? ask_source : ask_device)(pool, bytes, &memory, error);
    if (status != KG_OK) {
        free(block);
        return status;
    }
    *block = (kg_block){.memory = memory, .bytes = bytes};
    *out = block;
    return KG_OK;
}

kg_status kg_pool_take(kg_pool *pool, size_t bytes, kg_block **out, kg_error **error)
{
    bytes = bytes ? (bytes + GRAIN - 1) / GRAIN * GRAIN : GRAIN;
    *out = reuse(pool, bytes);
    if (!*out)
        KG_TRY(make_block(pool, bytes, out, error));
    size_t in_use = pool->in_use += (*out)->bytes;
    if (in_use > pool->peak)
        pool->peak = in_use;
    return KG_OK;
}

void kg_pool_give(kg_pool *pool, kg_block *block)
{
    if (pool->source.allocate) {
        pool->source.release(pool->source.state, block->memory, pool->stream);
        pool->in_use -= block->bytes;
        free(block);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    kg_block **list = list_for(pool, block->bytes);
    block->next = *list;
    *list = block;
    pool->pooled += block->bytes;
    pool->in_use -= block->bytes;
    pthread_mutex_unlock(&pool->lock);
}

static void *take_workspace(void *state, size_t bytes, void *stream)
{
    (void)stream;
    kg_pool *pool = state;
    kg_block *block;
    if (kg_pool_take(pool, bytes, &block, NULL) != KG_OK)
        return NULL;
    block->next = pool->workspace;
    pool->workspace = block;
    return block->memory;
}

/* A tape frees its records newest first, so the search is short. */
static void give_workspace(void *state, void *memory, void *stream)
{
    (void)stream;
    kg_pool *pool = state;
    kg_block **link = &pool->workspace;
    while ((*link)->memory != memory)
        link = &(*link)->next;
    kg_block *block = *link;
    *link = block->next;
    kg_pool_give(pool, block);
}

kg_allocator kg_pool_allocator(kg_pool *pool)
{
    return (kg_allocator){take_workspace, give_workspace, pool};
}
