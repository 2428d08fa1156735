// kernels/lbm.cu respelled: one flat index, tables in constant memory, wrapping by comparison,
// helpers, no __restrict__.
// Launch: grid ceil(nx * ny / 256), block 256

#define Q 9

__constant__ const int EX[Q] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
__constant__ const int EY[Q] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
__constant__ const float W[Q] = {4.0f / 9,  1.0f / 9,  1.0f / 9,  1.0f / 9, 1.0f / 9,
                                 1.0f / 36, 1.0f / 36, 1.0f / 36, 1.0f / 36};

__device__ int wrap(int i, int size) { return i < 0 ? size - 1 : i == size ? 0 : i; }

__device__ float equilibrium(int d, float density, float vx, float vy) {
    const float along = 3.0f * (EX[d] * vx + EY[d] * vy);
    return W[d] * density * (1.0f + along + 0.5f * along * along - 1.5f * (vx * vx + vy * vy));
}

extern "C" __global__ void lbm(const float *f, float *f_next, float omega, int nx, int ny) {
    const int sites = nx * ny, site = threadIdx.x + blockDim.x * blockIdx.x;
    if (site < sites) {
        const int row = site / nx, col = site % nx;
        float g[Q];
        for (int d = 0; d < Q; ++d) g[d] = f[site + d * sites];

        const float density = g[0] + g[1] + g[2] + g[3] + g[4] + g[5] + g[6] + g[7] + g[8];
        const float vx = (g[1] + g[5] + g[8] - (g[3] + g[6] + g[7])) / density;
        const float vy = (g[2] + g[5] + g[6] - (g[4] + g[7] + g[8])) / density;

        for (int d = 0; d < Q; ++d) {
            const int target = wrap(col + EX[d], nx) + nx * wrap(row + EY[d], ny);
            f_next[target + d * sites] =
                (1.0f - omega) * g[d] + omega * equilibrium(d, density, vx, vy);
        }
    }
}
