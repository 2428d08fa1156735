/* Starting threads, and giving up on one that takes too long. */
#include "base/thread.h"

#include "base/limits.h"

#include <signal.h>
#include <stdlib.h>

enum { STACK_BYTES = 64 * KG_MEGABYTE };

/* Whichever of the two threads is the later one frees it. */
typedef struct errand {
    void (*work)(void *), (*discard)(void *);
    void *data;
    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t ended;
    bool has_ended, is_abandoned;
} errand;

bool kg_thread_start(pthread_t *thread, void *(*run)(void *), void *data)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool has_started = pthread_create(thread, &attributes, run, data) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return has_started;
}

static errand *create_errand(void (*work)(void *), void (*discard)(void *), void *data)
{
    errand *task = malloc(sizeof *task);
    if (!task)
        return NULL;
    *task = (errand){.work = work, .discard = discard, .data = data};
    pthread_mutex_init(&task->lock, NULL);
    pthread_cond_init(&task->ended, NULL);
    return task;
}

static void destroy_errand(errand *task)
{
    if (!task)
        return;
    pthread_cond_destroy(&task->ended);
    pthread_mutex_destroy(&task->lock);
    free(task);
}

static void *run_errand(void *data)
{
    errand *task = data;
    task->work(task->data);
    pthread_mutex_lock(&task->lock);
    task->has_ended = true;
    bool is_abandoned = task->is_abandoned;
    pthread_cond_signal(&task->ended);
    pthread_mutex_unlock(&task->lock);
    if (is_abandoned) {
        task->discard(task->data);
        destroy_errand(task);
    }
    return NULL;
}

/* A condition waits by the wall clock, which may jump, so it only waits a second at a time. */
static bool await_errand(errand *task, int seconds)
{
    double deadline = kg_steady_seconds() + seconds;
    pthread_mutex_lock(&task->lock);
    while (!task->has_ended && kg_steady_seconds() < deadline) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec++;
        pthread_cond_timedwait(&task->ended, &task->lock, &until);
    }
    bool has_ended = task->has_ended;
    task->is_abandoned = !has_ended;
    pthread_mutex_unlock(&task->lock);
    return has_ended;
}

bool kg_run_or_abandon(void (*work)(void *), void (*discard)(void *), void *data, int seconds)
{
    pthread_t thread;
    errand *task = create_errand(work, discard, data);
    if (!task || !kg_thread_start(&thread, run_errand, task)) {
        work(data);
    } else if (await_errand(task, seconds)) {
        pthread_join(thread, NULL);
    } else {
        pthread_detach(thread);
        return false;
    }
    destroy_errand(task);
    return true;
}
