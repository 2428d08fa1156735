/* Host code for the cuda target. src/host/support.c explains the form. */

//== kg_expect
static void kg_expect(kg_call *call, cudaError_t result)
{
    if (result != cudaSuccess)
        kg_fail(call, "CUDA: %s", cudaGetErrorString(result));
}

//== kg_device_attribute
static int kg_device_attribute(cudaDeviceAttr which)
{
    int device = 0, value = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&value, which, device);
    return value;
}

//== kg_is_capturing
static bool kg_is_capturing(kg_call *call)
{
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    kg_expect(call, cudaStreamIsCapturing(call->stream, &status));
    return status != cudaStreamCaptureStatusNone;
}

//== kg_allocate
#ifndef KG_ALLOCATE
/* The default pool gives its memory back at every wait, and getting it again is slow. */
static cudaError_t kg_take_from_pool(void **memory, size_t bytes, cudaStream_t stream)
{
    static std::mutex lock;
    static std::map<int, cudaMemPool_t> pools;
    std::lock_guard<std::mutex> guard(lock);
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    cudaError_t result = cudaGetDevice(&properties.location.id);
    cudaMemPool_t &pool = pools[properties.location.id];
    if (result == cudaSuccess && !pool) {
        unsigned long long kept = KG_WORKSPACE_BYTES;
        result = cudaMemPoolCreate(&pool, &properties);
        if (result == cudaSuccess)
            result = cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept);
    }
    return result == cudaSuccess ? cudaMallocFromPoolAsync(memory, bytes, pool, stream) : result;
}
#define KG_ALLOCATE kg_take_from_pool
#define KG_FREE cudaFreeAsync
#endif

static void *kg_allocate(kg_call *call, long long bytes)
{
    void *memory = NULL;
    if (!call->error && bytes > 0)
        kg_expect(call, KG_ALLOCATE(&memory, (size_t)bytes, call->stream));
    return memory;
}

//== kg_free
static void kg_free(kg_call *call, void *memory)
{
    if (memory)
        kg_expect(call, KG_FREE(memory, call->stream));
}

//== kg_zero
static void kg_zero(kg_call *call, void *memory, long long bytes)
{
    if (kg_goes_on(call) && bytes > 0)
        kg_expect(call, cudaMemsetAsync(memory, 0, (size_t)bytes, call->stream));
}

//== kg_copy
static void kg_copy(kg_call *call, void *to, const void *from, long long bytes)
{
    if (kg_goes_on(call) && bytes > 0)
        kg_expect(call, cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDefault, call->stream));
}

//== kg_read
static void kg_read(kg_call *call, void *host, const void *memory, long long bytes)
{
    kg_copy(call, host, memory, bytes);
    kg_expect(call, cudaStreamSynchronize(call->stream));
}

//== kg_find_fault
static __device__ kg_fault_record kg_first_fault;

static void *kg_find_fault(kg_call *call)
{
    void *fault = NULL;
    kg_expect(call, cudaGetSymbolAddress(&fault, kg_first_fault));
    return fault;
}

//== kg_allow_shared
template <typename Kernel> static void kg_allow_shared(kg_call *call, Kernel kernel, int bytes)
{
    if (bytes > 0)
        kg_expect(call,
                  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

//== kg_count_resident
/* How many blocks of the kernel fill the device. */
template <typename Kernel>
static long long kg_count_resident(kg_call *call, Kernel kernel, dim3 block, int shared_bytes)
{
    int blocks = 1;
    kg_allow_shared(call, kernel, shared_bytes);
    kg_expect(call, cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                        &blocks, kernel, (int)kg_volume(block), shared_bytes));
    return kg_max(1, blocks * kg_device_attribute(cudaDevAttrMultiProcessorCount));
}

//== kg_launch
template <typename... Parameters, typename... Arguments>
static void kg_launch(kg_call *call, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                      int shared_bytes, Arguments... arguments)
{
    kg_allow_shared(call, kernel, shared_bytes);
    if (!kg_goes_on(call) || kg_volume(grid) == 0)
        return;
    kernel<<<grid, block, shared_bytes, call->stream>>>((Parameters)arguments...);
    kg_expect(call, cudaGetLastError());
}
