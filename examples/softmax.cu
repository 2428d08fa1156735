// y = softmax(beta * x) along each row: one block for a row, one thread for an element.
// An ordinary CUDA kernel, with nothing added for kerngrad.

#define COLUMNS 64

__global__ void softmax(const float *x, float beta, float *y)
{
    __shared__ float sums[COLUMNS];
    int t = threadIdx.x, i = blockIdx.x * COLUMNS + t;

    float e = expf(beta * x[i]);
    sums[t] = e;
    __syncthreads();
    for (int half = COLUMNS / 2; half > 0; half /= 2) {
        if (t < half)
            sums[t] += sums[t + half];
        __syncthreads();
    }
    y[i] = e / sums[0];
}
