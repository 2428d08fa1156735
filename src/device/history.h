/* The launches that a device has been given since they were last waited for. A driver tells of a
 * fault late and does not say whose it is, so these are the suspects. Safe from any thread. */
#ifndef KG_DEVICE_HISTORY_H
#define KG_DEVICE_HISTORY_H

#include "base/error.h"

enum { KG_HISTORY_LENGTH = 4, KG_LONGEST_TITLE = 128 };

typedef struct kg_past_launch {
    char title[KG_LONGEST_TITLE]; /* "the gradient of `scale`" */
    uint32_t grid[3], block[3];
    void *stream;
    uint64_t time; /* counts launches from 1; 0 in an entry that is free */
} kg_past_launch;

/* Starts as zeros. Launches with one title and stream share an entry. */
typedef struct kg_history {
    kg_past_launch launches[KG_HISTORY_LENGTH]; /* the latest first */
    uint64_t time;
    bool has_forgotten; /* a launch that may still be running */
} kg_history;

void kg_history_add(kg_history *history, const char *title, const uint32_t grid[3],
                    const uint32_t block[3], void *stream);
uint64_t kg_history_time(const kg_history *history);
/* After a wait for `stream` that began at `time` and met no fault. */
void kg_history_acquit(kg_history *history, const void *stream, uint64_t time);
/* Returns `status`. If that is KG_KERNEL_FAULT, `*error` gains a note for each suspect. */
kg_status kg_history_blame(const kg_history *history, kg_status status, kg_error **error);

#endif
