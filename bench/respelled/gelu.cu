// kernels/gelu.cu respelled: a grid-stride `while`, 64-bit indices, a helper, no __restrict__.
// Launch: grid ceil(n / 1024), block 512

__device__ float normal_cdf(float v) { return (erff(0.70710678f * v) + 1.0f) / 2.0f; }

extern "C" __global__ void gelu(int n, float *y, const float *x) {
    size_t at = threadIdx.x + (size_t)blockDim.x * blockIdx.x;
    while (at < (size_t)n) {
        y[at] = x[at] * normal_cdf(x[at]);
        at += (size_t)blockDim.x * gridDim.x;
    }
}
