// kernels/softmax.cu respelled: one templated reduction, loops over chunks, a division for the
// product, no __restrict__.
// Launch: grid rows, block 512, dynamic shared memory 4 * cols bytes

struct Max {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct Add {
    __device__ float operator()(float a, float b) const { return a + b; }
};

template <class Op> __device__ float across_warp(float v, Op op) {
    for (int mask = 1; mask < 32; mask *= 2) v = op(v, __shfl_xor_sync(0xffffffffu, v, mask));
    return v;
}

template <class Op> __device__ float across_block(float v, Op op, float identity) {
    __shared__ float staged[32];
    const unsigned lane = threadIdx.x & 31;
    v = across_warp(v, op);
    if (!lane) staged[threadIdx.x >> 5] = v;
    __syncthreads();
    v = identity;
    if (lane < blockDim.x >> 5) v = staged[lane];
    return across_warp(v, op);
}

extern "C" __global__ void softmax(float *y, const float *x, int cols) {
    extern __shared__ float cache[];
    const float lowest = -3.402823466e38f;
    const int threads = blockDim.x, chunks = (cols + threads - 1) / threads;

    float peak = lowest;
    for (int chunk = 0; chunk < chunks; ++chunk) {
        const int j = chunk * threads + threadIdx.x;
        if (j < cols) peak = fmaxf(cache[j] = x[blockIdx.x * cols + j], peak);
    }
    peak = across_block(peak, Max(), lowest);

    float total = 0.0f;
    for (int chunk = 0; chunk < chunks; ++chunk) {
        const int j = chunk * threads + threadIdx.x;
        if (j < cols) total += cache[j] = expf(cache[j] - peak);
    }
    total = across_block(total, Add(), 0.0f);

    for (int chunk = 0; chunk < chunks; ++chunk) {
        const int j = chunk * threads + threadIdx.x;
        if (j < cols) y[blockIdx.x * cols + j] = cache[j] / total;
    }
}
