// Damps each element by an amount that grows with its own size.
__global__ void damp(const float *x, float rate, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float decay = expf(-rate * x[i]);
        y[i] = x[i] * decay;
    }
}
