// Kernels for the tests of the public API.

// In place, and the result depends on the shape of the block.
__global__ void mirror(float *x, const float *w, float a)
{
    extern __shared__ float tile[];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    tile[t] = x[i];
    __syncthreads();
    x[i] = a * w[i] * tile[t] * tile[blockDim.x - 1 - t];
}

__global__ void multiply(const float *left, const float *right, float *product, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        product[i] = left[i] * right[i];
}

// The backward pass needs every state, and finds them all in the output.
__global__ void recur(const float *gate, float *states, int steps)
{
    float state = 1;
    for (int step = 0; step < steps; step++) {
        int i = step * blockDim.x + threadIdx.x;
        state = state * gate[i] + 1;
        states[i] = state;
    }
}

#ifndef FACTOR
#define FACTOR 1
#endif

__device__ double offset = 7;

struct pair {
    float first;
    int second;
};

__global__ void echo(unsigned char byte, int word, unsigned long long wide, pair both,
                     const int *optional, double *out)
{
    out[0] = byte;
    out[1] = word;
    out[2] = wide;
    out[3] = both.first;
    out[4] = both.second * FACTOR;
    out[5] = optional ? *optional : offset;
}
