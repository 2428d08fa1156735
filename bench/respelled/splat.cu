// kernels/splat.cu respelled: flat blocks, one shared array of structs, `while` with `break`, a
// counting vote, a helper, no __restrict__.
// Launch: grid ceil(width / 16) * ceil(height / 16), block 256

constexpr int SIDE = 16, THREADS = SIDE * SIDE;

struct Gaussian {
    float4 conic;
    float2 centre;
    float rgb[3];
};

__device__ float coverage(const Gaussian &g, float x, float y) {
    const float dx = g.centre.x - x, dy = g.centre.y - y;
    const float sigma = 0.5f * (g.conic.x * dx * dx + g.conic.z * dy * dy) + g.conic.y * dx * dy;
    return fminf(g.conic.w * __expf(-sigma), 0.99f);
}

extern "C" __global__ void splat(int width, int height, const int *tile_start, const int *tile_list,
                                 const float2 *mean, const float4 *conic, const float *color,
                                 float4 *image) {
    __shared__ Gaussian batch[THREADS];
    const int across = (width + SIDE - 1) / SIDE;
    const int col = blockIdx.x % across * SIDE + threadIdx.x % SIDE;
    const int row = blockIdx.x / across * SIDE + threadIdx.x / SIDE;
    const int *next = tile_list + tile_start[blockIdx.x];
    int to_do = tile_start[blockIdx.x + 1] - tile_start[blockIdx.x];
    bool is_live = col < width && row < height;
    float T = 1.0f, rgb[3] = {};

    while (to_do > 0 && __syncthreads_count(is_live) > 0) {
        if (threadIdx.x < to_do) {
            const int id = next[threadIdx.x];
            Gaussian &g = batch[threadIdx.x];
            g.centre = mean[id];
            g.conic = conic[id];
            for (int ch = 0; ch < 3; ++ch) g.rgb[ch] = color[id * 3 + ch];
        }
        __syncthreads();

        int j = 0;
        while (is_live) {
            if (j == min(to_do, THREADS)) break;
            const Gaussian &g = batch[j++];
            const float alpha = coverage(g, col + 0.5f, row + 0.5f);
            if (alpha >= 1.0f / 255.0f) {
                for (int ch = 0; ch < 3; ++ch) rgb[ch] += g.rgb[ch] * (alpha * T);
                T = T * (1.0f - alpha);
                if (T < 1e-4f) is_live = false;
            }
        }
        next += THREADS;
        to_do -= THREADS;
    }
    if (col >= width || row >= height) return;
    image[col + width * row] = make_float4(rgb[0], rgb[1], rgb[2], 1.0f - T);
}
