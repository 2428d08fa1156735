// The kernels and the operator of the examples on arrays.

// Overwrites x, which the gradient by y needs.
__global__ void multiply(float *x, const float *y, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        x[i] *= y[i];
}

// Each thread squares the element that the opposite thread of its block loaded.
__global__ void square(const float *x, float *y)
{
    extern __shared__ float tile[];
    int start = blockIdx.x * blockDim.x, opposite = blockDim.x - 1 - threadIdx.x;
    tile[threadIdx.x] = x[start + threadIdx.x];
    __syncthreads();
    y[start + opposite] = tile[opposite] * tile[opposite];
}

// Compounds two rates of growth: (1 + a)(1 + b) - 1.
__device__ float compound(float a, float b)
{
    return a + b + a * b;
}
