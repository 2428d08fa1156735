/* Addresses for the memory of OpenCL and Metal, which has none that the host may see.
 *
 * Each allocation gets a range of addresses that no process can map, so callers compare and offset
 * them as on any device, and a host pointer is told from them. Freed memory is kept for the next
 * allocation, which is safe on a device with one queue that runs in order.
 */
#ifndef KG_DEVICE_HANDLES_H
#define KG_DEVICE_HANDLES_H

#include "device/device.h"

#include <pthread.h>
#include <stdatomic.h>

enum { KG_MOST_SPARES = 128 };

typedef struct kg_handles {
    /* The device fills in these four. */
    kg_backend *backend;
    void *(*create)(kg_backend *backend, size_t bytes); /* NULL if there is no room */
    void (*destroy)(kg_backend *backend, void *object);
    uint64_t most_spare_bytes;

    pthread_mutex_t lock, fault_lock;
    uint64_t tag;
    struct kg_handle *all;
    uint32_t count, capacity, first_vacant;       /* the last counts from 1 */
    uint32_t spares[KG_MOST_SPARES], spare_count; /* oldest first */
    uint64_t spare_bytes;
    kg_fault fault;
    atomic_bool may_have_faulted;
} kg_handles;

/* The device's own object, and a range in it. */
typedef struct kg_span {
    void *object;
    size_t offset, bytes;
} kg_span;

void kg_handles_open(kg_handles *handles);
void kg_handles_close(kg_handles *handles); /* destroys every object */

kg_status kg_handles_allocate(kg_handles *handles, size_t bytes, void **out, kg_error **error);
void kg_handles_release(kg_handles *handles, void *memory);

/* Refuses `bytes` at `memory` unless they lie in one allocation. */
kg_status kg_handles_find(kg_handles *handles, const void *memory, size_t bytes, kg_span *out,
                          kg_error **error);
/* The same for a kernel's buffer. A null pointer gives no object. */
kg_status kg_handles_bind(kg_handles *handles, const kg_dispatch *dispatch, size_t index,
                          kg_span *out, kg_error **error);

/* The fault record lies on the device. It is created once the backend works, noted after each
 * launch has been queued, and collected in each wait. */
kg_status kg_create_fault_record(kg_handles *handles, kg_error **error);
void kg_note_launch(kg_handles *handles, const kg_dispatch *dispatch);
kg_status kg_collect_fault(kg_handles *handles, kg_error **error);

#endif
