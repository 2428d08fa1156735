/* Remembers a device's last few launches, to name them after a fault. */
#include "device/history.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One for all devices, since one that is still being opened may already report a fault. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool gives_way(const kg_past_launch *past, const char *title, const void *stream)
{
    return past->time == 0 ||
           (past->stream == stream && strncmp(past->title, title, sizeof past->title - 1) == 0);
}

void kg_history_add(kg_history *history, const char *title, const uint32_t grid[3],
                    const uint32_t block[3], void *stream)
{
    kg_past_launch added = {.stream = stream};
    memcpy(added.title, title, strnlen(title, sizeof added.title - 1));
    memcpy(added.grid, grid, sizeof added.grid);
    memcpy(added.block, block, sizeof added.block);

    pthread_mutex_lock(&lock);
    kg_past_launch *launches = history->launches;
    size_t replaced = 0;
    while (replaced < KG_HISTORY_LENGTH - 1 && !gives_way(&launches[replaced], title, stream))
        replaced++;
    history->has_forgotten |= !gives_way(&launches[replaced], title, stream);
    memmove(launches + 1, launches, replaced * sizeof *launches);
    added.time = ++history->time;
    launches[0] = added;
    pthread_mutex_unlock(&lock);
}

uint64_t kg_history_time(const kg_history *history)
{
    pthread_mutex_lock(&lock);
    uint64_t time = history->time;
    pthread_mutex_unlock(&lock);
    return time;
}

void kg_history_acquit(kg_history *history, const void *stream, uint64_t time)
{
    pthread_mutex_lock(&lock);
    size_t kept = 0;
    for (size_t i = 0; i < KG_HISTORY_LENGTH && history->launches[i].time; i++)
        if (history->launches[i].stream != stream || history->launches[i].time > time)
            history->launches[kept++] = history->launches[i];
    history->has_forgotten &= kept > 0;
    while (kept < KG_HISTORY_LENGTH)
        history->launches[kept++].time = 0;
    pthread_mutex_unlock(&lock);
}

static void print_suspects(FILE *out, const kg_history *history)
{
    for (size_t i = 0; i < KG_HISTORY_LENGTH && history->launches[i].time; i++) {
        const kg_past_launch *past = &history->launches[i];
        fprintf(out, "\nnote: %s %s, with grid %u,%u,%u and block %u,%u,%u",
                i == 0 ? "the last launch was" : "before it came", past->title, past->grid[0],
                past->grid[1], past->grid[2], past->block[0], past->block[1], past->block[2]);
    }
    if (history->has_forgotten)
        fputs("\nnote: earlier launches were not waited for either", out);
}

kg_status kg_history_blame(const kg_history *history, kg_status status, kg_error **error)
{
    char *message = NULL;
    size_t length = 0;
    FILE *out = status == KG_KERNEL_FAULT && error ? open_memstream(&message, &length) : NULL;
    if (!out)
        return status;
    fputs(kg_error_message(*error), out);
    pthread_mutex_lock(&lock);
    print_suspects(out, history);
    pthread_mutex_unlock(&lock);
    if (fclose(out) == 0 && message) {
        kg_error_destroy(*error);
        status = kg_fail_verbatim(error, status, KG_NOWHERE, message);
    }
    free(message);
    return status;
}
