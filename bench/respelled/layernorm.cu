// kernels/layernorm.cu respelled: `while`, offsets for moved pointers, sums that shuffle down and
// meet in shared memory, no __restrict__.
// Launch: grid rows, block 128

constexpr int THREADS = 128, WARPS = THREADS / 32;

__device__ float row_mean(float mine, int cols) {
    __shared__ float of_warp[WARPS];
    for (int delta = 16; delta != 0; delta /= 2) mine += __shfl_down_sync(~0u, mine, delta);
    __syncthreads();
    if ((threadIdx.x & 31) == 0) of_warp[threadIdx.x >> 5] = mine;
    __syncthreads();
    float total = 0.0f;
    for (int w = 0; w < WARPS; ++w) total += of_warp[w];
    return total / cols;
}

extern "C" __global__ void layernorm(float *y, const float *x, const float *weight,
                                     const float *bias, int cols, float eps) {
    const long long first = (long long)cols * blockIdx.x;

    float acc = 0.0f;
    int j = threadIdx.x;
    while (j < cols) {
        acc += x[first + j];
        j += THREADS;
    }
    const float mu = row_mean(acc, cols);

    acc = 0.0f;
    j = threadIdx.x;
    while (j < cols) {
        acc += (x[first + j] - mu) * (x[first + j] - mu);
        j += THREADS;
    }
    const float inv_sigma = rsqrtf(eps + row_mean(acc, cols));

    j = threadIdx.x;
    while (j < cols) {
        y[first + j] = bias[j] + weight[j] * (inv_sigma * (x[first + j] - mu));
        j += THREADS;
    }
}
