/* Host code for the c target. src/host/support.c explains the form. */

//== kg_is_capturing
static bool kg_is_capturing(kg_call *call)
{
    (void)call;
    return false;
}

//== kg_allocate
static void *kg_allocate(kg_call *call, long long bytes)
{
    if (call->error || bytes <= 0)
        return NULL;
    void *memory = aligned_alloc(64, ((size_t)bytes + 63) / 64 * 64);
    if (!memory)
        kg_fail(call, "out of memory: %lld more bytes are needed", bytes);
    return memory;
}

//== kg_free
static void kg_free(kg_call *call, void *memory)
{
    (void)call;
    free(memory);
}

//== kg_zero
static void kg_zero(kg_call *call, void *memory, long long bytes)
{
    if (kg_goes_on(call) && memory && bytes > 0)
        memset(memory, 0, (size_t)bytes);
}

//== kg_copy
static void kg_copy(kg_call *call, void *to, const void *from, long long bytes)
{
    if (kg_goes_on(call) && to && from && bytes > 0)
        memcpy(to, from, (size_t)bytes);
}

//== kg_read
static void kg_read(kg_call *call, void *host, const void *memory, long long bytes)
{
    kg_copy(call, host, memory, bytes);
}

//== kg_count_workers
#ifndef KG_THREADS
#define KG_THREADS sysconf(_SC_NPROCESSORS_ONLN)
#endif
#define KG_MOST_THREADS 256

static long long kg_count_workers(void)
{
    static long long known;
    if (!__atomic_load_n(&known, __ATOMIC_RELAXED))
        __atomic_store_n(&known, kg_max(1, kg_min(KG_THREADS, KG_MOST_THREADS)), __ATOMIC_RELAXED);
    return __atomic_load_n(&known, __ATOMIC_RELAXED);
}

//== kg_launch
/* Runs the blocks from `first` to `end` - 1, and returns nonzero after a fault. */
typedef int kg_kernel(const uint64_t *arguments, const uint32_t *grid, uint64_t first, uint64_t end,
                      uint32_t worker, void *scratch);

typedef struct kg_job {
    kg_kernel *kernel;
    const uint64_t *arguments;
    uint32_t shape[6], workers_started;
    uint64_t blocks, batch, next;
    char *scratch;
    long long scratch_bytes;
} kg_job;

static void *kg_work(void *data)
{
    kg_job *job = data;
    uint32_t worker = __atomic_fetch_add(&job->workers_started, 1, __ATOMIC_RELAXED);
    for (;;) {
        uint64_t first = __atomic_fetch_add(&job->next, job->batch, __ATOMIC_RELAXED);
        uint64_t end = first + job->batch < job->blocks ? first + job->batch : job->blocks;
        if (first >= end || job->kernel(job->arguments, job->shape, first, end, worker,
                                        job->scratch + worker * job->scratch_bytes))
            return NULL;
    }
}

/* Shares the blocks out among at most `workers` threads, each with scratch memory of its own. */
static void kg_launch(kg_call *call, kg_kernel *kernel, dim3 grid, dim3 block, long long workers,
                      long long scratch_bytes, const uint64_t *arguments)
{
    workers = kg_min(workers, kg_volume(grid));
    if (!kg_goes_on(call) || workers == 0)
        return;
    kg_job job = {kernel,
                  arguments,
                  {grid.x, grid.y, grid.z, block.x, block.y, block.z},
                  .blocks = kg_volume(grid),
                  .batch = kg_max(1, kg_volume(grid) / workers / 8),
                  .scratch_bytes = scratch_bytes / 64 * 64 + 64};
    job.scratch = kg_allocate(call, workers * job.scratch_bytes);
    if (!job.scratch)
        return;
    pthread_t threads[KG_MOST_THREADS];
    int started = 0;
    while (started + 1 < workers && pthread_create(&threads[started], NULL, kg_work, &job) == 0)
        started++;
    kg_work(&job);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    kg_free(call, job.scratch);
}
