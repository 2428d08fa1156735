/* The library's own threads. */
#ifndef KG_BASE_THREAD_H
#define KG_BASE_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/* Starts a thread with a large stack. It blocks signals, which are the host's to handle. */
bool kg_thread_start(pthread_t *thread, void *(*run)(void *), void *data);

/* Runs `work(data)` on a new thread, and returns true if it ends within `seconds`. Otherwise `data`
 * passes to that thread, which calls `discard(data)` afterwards. Where the system has no thread to
 * give, the caller's does the work, however long that takes. */
bool kg_run_or_abandon(void (*work)(void *), void (*discard)(void *), void *data, int seconds);

#endif
