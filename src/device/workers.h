/* The cpu device's pool of threads. They start at the first launch that can use them. */
#ifndef KG_DEVICE_WORKERS_H
#define KG_DEVICE_WORKERS_H

#include "device/device.h"

enum { KG_CPU_ALIGNMENT = 64 };

typedef struct kg_workers kg_workers;

/* `count` includes the thread that launches. Returns NULL without memory. */
kg_workers *kg_workers_create(uint32_t count);
void kg_workers_destroy(kg_workers *workers);

/* Whether the pool was made before a fork, in the parent. Its threads are then gone and its lock
 * may be held: it must not be run, and destroying it does nothing. */
bool kg_workers_are_inherited(const kg_workers *workers);

/* Runs every block, or stops early once the kernel has reported a fault. Returns false, having run
 * nothing, if there is no memory for scratch. Several threads may call this at once. */
bool kg_workers_run(kg_workers *workers, const kg_dispatch *dispatch);

#endif
