// kernels/matmul.cu respelled: flat 16 x 16 tiles, a `while` over numbered tiles, a helper for the
// guarded loads, no __restrict__.
// Launch: grid (ceil(n / 16), ceil(m / 16)), block (16, 16)

constexpr int SIDE = 16;

__device__ float element(const float *matrix, int i, int j, int rows, int cols) {
    if (i >= rows || j >= cols) return 0.0f;
    return matrix[j + cols * i];
}

extern "C" __global__ void matmul(int m, int n, int k, const float *a, const float *b, float *c) {
    __shared__ float As[SIDE * SIDE];
    __shared__ float Bs[SIDE * SIDE];
    const int i = threadIdx.y + SIDE * blockIdx.y, j = threadIdx.x + SIDE * blockIdx.x;
    const int mine = threadIdx.x + SIDE * threadIdx.y, phases = (k + SIDE - 1) / SIDE;

    float dot = 0.0f;
    int phase = 0;
    while (phase < phases) {
        As[mine] = element(a, i, phase * SIDE + threadIdx.x, m, k);
        Bs[mine] = element(b, phase * SIDE + threadIdx.y, j, k, n);
        __syncthreads();
        for (int e = 0; e < SIDE; ++e)
            dot = fmaf(As[SIDE * threadIdx.y + e], Bs[SIDE * e + threadIdx.x], dot);
        __syncthreads();
        ++phase;
    }
    if (i >= m || j >= n) return;
    c[j + n * i] = dot;
}
