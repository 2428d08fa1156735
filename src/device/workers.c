/* A pool of threads that share out the blocks of launches.
 *
 * A launch is a job on its caller's stack. The caller is its worker 0 and can finish it alone, so
 * a launch never waits for a busy pool; idle threads join in. Blocks go out in rising order, as on
 * a GPU, so a block that waits for an earlier one waits for one that has started.
 */
#include "device/workers.h"

#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { CHUNKS_PER_WORKER = 16 };

/* Its bytes start KG_CPU_ALIGNMENT after this header. */
typedef struct scratch {
    struct scratch *next;
    uint64_t bytes;
} scratch;

typedef struct job {
    const kg_dispatch *dispatch;
    uint64_t block_count, chunk;
    _Atomic uint64_t next_block;
    uint32_t wanted, joined, busy; /* helpers; these and `next` are under the pool's lock */
    struct job *next;
} job;

struct kg_workers {
    unsigned generation;
    uint32_t count;
    pthread_mutex_t lock; /* for all below */
    pthread_cond_t job_posted, helper_left;
    job *jobs;
    scratch *spare; /* for callers; a helper keeps its own */
    bool is_closing;
    uint32_t started;
    pthread_t helpers[];
};

/* Changes only in the child of a fork, while that has one thread. */
static unsigned fork_generation;

static void count_fork(void)
{
    fork_generation++;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

static bool reserve_scratch(scratch **held, uint64_t bytes)
{
    if (*held && (*held)->bytes >= bytes)
        return true;
    void *larger = NULL;
    if (bytes > SIZE_MAX / 2 || posix_memalign(&larger, KG_CPU_ALIGNMENT, KG_CPU_ALIGNMENT + bytes))
        return false;
    free(*held);
    *held = larger;
    **held = (scratch){.bytes = bytes};
    return true;
}

static void run_chunks(job *work, uint32_t worker, scratch *memory)
{
    const kg_dispatch *dispatch = work->dispatch;
    kg_cpu_kernel *kernel = (kg_cpu_kernel *)dispatch->entry;
    uint64_t first;
    while ((first = atomic_fetch_add(&work->next_block, work->chunk)) < work->block_count) {
        uint64_t left = work->block_count - first;
        uint64_t end = first + (left < work->chunk ? left : work->chunk);
        if (kernel(dispatch->arguments, dispatch->grid, first, end, worker,
                   (char *)memory + KG_CPU_ALIGNMENT) != 0)
            atomic_store(&work->next_block, work->block_count);
    }
}

static job *find_open_job(const kg_workers *workers)
{
    for (job *work = workers->jobs; work; work = work->next)
        if (work->joined < work->wanted && atomic_load(&work->next_block) < work->block_count)
            return work;
    return NULL;
}

/* Called with the lock, which it gives up while it works. */
static void help_with(kg_workers *workers, job *work, scratch **memory)
{
    uint32_t worker = ++work->joined;
    work->busy++;
    pthread_mutex_unlock(&workers->lock);
    if (reserve_scratch(memory, work->dispatch->dynamic_bytes))
        run_chunks(work, worker, *memory);
    pthread_mutex_lock(&workers->lock);
    if (--work->busy == 0)
        pthread_cond_broadcast(&workers->helper_left);
}

static void *serve(void *data)
{
    kg_workers *workers = data;
    scratch *memory = NULL;
    pthread_mutex_lock(&workers->lock);
    while (!workers->is_closing) {
        job *work = find_open_job(workers);
        if (work)
            help_with(workers, work, &memory);
        else
            pthread_cond_wait(&workers->job_posted, &workers->lock);
    }
    pthread_mutex_unlock(&workers->lock);
    free(memory);
    return NULL;
}

/* Starts as many as the system allows. */
static void start_helpers(kg_workers *workers, uint32_t wanted)
{
    while (workers->started < wanted &&
           kg_thread_start(&workers->helpers[workers->started], serve, workers))
        workers->started++;
}

static void post_job(kg_workers *workers, job *work)
{
    pthread_mutex_lock(&workers->lock);
    start_helpers(workers, work->wanted);
    work->next = workers->jobs;
    workers->jobs = work;
    pthread_mutex_unlock(&workers->lock);
    for (uint32_t i = 0; i < work->wanted; i++)
        pthread_cond_signal(&workers->job_posted);
}

static void withdraw_job(kg_workers *workers, job *work)
{
    pthread_mutex_lock(&workers->lock);
    job **link = &workers->jobs;
    while (*link != work)
        link = &(*link)->next;
    *link = work->next;
    while (work->busy > 0)
        pthread_cond_wait(&workers->helper_left, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
}

static scratch *borrow_scratch(kg_workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    scratch *memory = workers->spare;
    if (memory)
        workers->spare = memory->next;
    pthread_mutex_unlock(&workers->lock);
    return memory;
}

static void return_scratch(kg_workers *workers, scratch *memory)
{
    if (!memory)
        return;
    pthread_mutex_lock(&workers->lock);
    memory->next = workers->spare;
    workers->spare = memory;
    pthread_mutex_unlock(&workers->lock);
}

static void run_job(kg_workers *workers, const kg_dispatch *dispatch, scratch *memory)
{
    uint64_t blocks = (uint64_t)dispatch->grid[0] * dispatch->grid[1] * dispatch->grid[2];
    uint32_t count = blocks < workers->count ? (uint32_t)blocks : workers->count;
    if (dispatch->max_workers > 0 && dispatch->max_workers < count)
        count = dispatch->max_workers;
    job work = {.dispatch = dispatch, .block_count = blocks, .chunk = blocks};
    if (count <= 1) {
        run_chunks(&work, 0, memory);
        return;
    }
    work.wanted = count - 1;
    work.chunk = (blocks - 1) / ((uint64_t)count * CHUNKS_PER_WORKER) + 1;
    post_job(workers, &work);
    run_chunks(&work, 0, memory);
    withdraw_job(workers, &work);
}

bool kg_workers_run(kg_workers *workers, const kg_dispatch *dispatch)
{
    scratch *memory = borrow_scratch(workers);
    bool has_scratch = reserve_scratch(&memory, dispatch->dynamic_bytes);
    if (has_scratch)
        run_job(workers, dispatch, memory);
    return_scratch(workers, memory);
    return has_scratch;
}

kg_workers *kg_workers_create(uint32_t count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    kg_workers *workers = calloc(1, sizeof *workers + count * sizeof *workers->helpers);
    if (!workers)
        return NULL;
    workers->generation = fork_generation;
    workers->count = count;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->job_posted, NULL);
    pthread_cond_init(&workers->helper_left, NULL);
    return workers;
}

bool kg_workers_are_inherited(const kg_workers *workers)
{
    return workers->generation != fork_generation;
}

void kg_workers_destroy(kg_workers *workers)
{
    if (!workers || kg_workers_are_inherited(workers))
        return;
    pthread_mutex_lock(&workers->lock);
    workers->is_closing = true;
    pthread_cond_broadcast(&workers->job_posted);
    pthread_mutex_unlock(&workers->lock);
    for (uint32_t i = 0; i < workers->started; i++)
        pthread_join(workers->helpers[i], NULL);
    while (workers->spare)
        free(borrow_scratch(workers));
    pthread_cond_destroy(&workers->helper_left);
    pthread_cond_destroy(&workers->job_posted);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}
