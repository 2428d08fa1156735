// One step of edge-preserving (Perona-Malik) diffusion: a 5-point stencil through a shared-memory
// tile with a halo, the image's edges repeated.
// Sizes:          src, rate, dst: [NY, NX]; NX = NY = 8192, kappa = 0.8
// Launch:         grid (ceil(NX / 32), ceil(NY / 8)), block (32, 8)
// Differentiated: src, rate, from a seed on dst

#define BX 32
#define BY 8
#define CLAMP(v, n) min(max((v), 0), (n) - 1)
#define SRC(i, j) src[CLAMP(j, NY) * NX + CLAMP(i, NX)]

__device__ float flux(float d, float inv_k2) { return d / (1.0f + d * d * inv_k2); }

extern "C" __global__ void halo_diffusion(const float *src, const float *rate, float *dst, int NX,
                                          int NY, float kappa) {
    __shared__ float s[BY + 2][BX + 2];
    const int i = blockIdx.x * BX + threadIdx.x, li = threadIdx.x + 1;
    const int j = blockIdx.y * BY + threadIdx.y, lj = threadIdx.y + 1;

    s[lj][li] = SRC(i, j);
    if (threadIdx.x == 0) s[lj][0] = SRC(i - 1, j);
    if (threadIdx.x == BX - 1) s[lj][BX + 1] = SRC(i + 1, j);
    if (threadIdx.y == 0) s[0][li] = SRC(i, j - 1);
    if (threadIdx.y == BY - 1) s[BY + 1][li] = SRC(i, j + 1);
    __syncthreads();

    if (i < NX && j < NY) {
        const float c = s[lj][li], inv_k2 = 1.0f / (kappa * kappa);
        const float div = flux(s[lj][li - 1] - c, inv_k2) + flux(s[lj][li + 1] - c, inv_k2) +
                          flux(s[lj - 1][li] - c, inv_k2) + flux(s[lj + 1][li] - c, inv_k2);
        dst[j * NX + i] = c + rate[j * NX + i] * div;
    }
}
