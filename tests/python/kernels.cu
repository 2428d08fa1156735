// The kernels that every framework is tested on. T is the type of their floats.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void wave(const T *x, const T *w, float a, T *y, int n) {
    int i = INDEX;
    if (i < n) y[i] = T(a * sin(double(x[i])) * double(w[i]) * double(w[i]));
}

// Shared memory, and a scalar with a gradient.
__global__ void softmax(const T *x, T beta, T *y, int columns) {
    extern __shared__ T powers[];
    int t = threadIdx.x, i = blockIdx.x * columns + t;
    powers[t] = exp(beta * x[i]);
    __syncthreads();
    T sum = 0;
    for (int c = 0; c < columns; c++) sum += powers[c];
    y[i] = powers[t] / sum;
}

// Shuffles, and two results.
__global__ void normalise(const T *x, T *y, T *length, int columns) {
    int t = threadIdx.x, i = blockIdx.x * columns + t;
    T value = t < columns ? x[i] : 0, sum = value * value;
    for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_xor_sync(~0u, sum, offset);
    if (t < columns) y[i] = value / sqrt(sum);
    if (t == 0) length[blockIdx.x] = sqrt(sum);
}

// Atomics, and integers going in and out.
__global__ void scatter(const T *x, const int *bin, T *sums, int *counts, int n) {
    int i = INDEX;
    if (i >= n) return;
    atomicAdd(&sums[bin[i]], x[i] * x[i] * x[i]);
    atomicAdd(&counts[bin[i]], 1);
}

// An update in place, whose backward pass needs what it overwrote.
__global__ void evolve(T *state, const T *rate, int steps, int n) {
    int i = INDEX;
    if (i >= n) return;
    for (int step = 0; step < steps; step++) state[i] += rate[i] * sin(state[i]);
}

// Where each value lands depends on the order of the threads.
__global__ void compact(const T *x, T *kept, int *count, int n) {
    int i = INDEX;
    if (i < n && x[i] > 0) kept[atomicAdd(count, 1)] = x[i] * x[i];
}
