// kernels/grid_sample.cu respelled: 2-D blocks, weights made once, guarded adds, pointers that move
// through the channels in a `while`, no vector types, no __restrict__.
// Launch: grid (ceil(ow / 32), ceil(oh / 4), batch), block (32, 4)

__device__ float unnormalize(float coordinate, int size) {
    return (coordinate + 1.0f) / 2 * (size - 1);
}

__device__ bool within(int row, int col, int h, int w) {
    return (unsigned)row < (unsigned)h && (unsigned)col < (unsigned)w;
}

extern "C" __global__ void grid_sample(const float *image, const float *grid, float *out,
                                       int channels, int h, int w, int oh, int ow) {
    const int ox = threadIdx.x + blockDim.x * blockIdx.x, oy = threadIdx.y + blockDim.y * blockIdx.y;
    if (ox < ow && oy < oh) {
        const float *where = grid + 2 * (ox + ow * (oy + oh * blockIdx.z));
        const float ix = unnormalize(where[0], w), iy = unnormalize(where[1], h);
        const int west = floorf(ix), north = floorf(iy), east = west + 1, south = north + 1;
        const float nw = (east - ix) * (south - iy), ne = (ix - west) * (south - iy);
        const float sw = (east - ix) * (iy - north), se = (ix - west) * (iy - north);

        const float *from = image + (size_t)blockIdx.z * channels * h * w;
        float *to = out + (size_t)blockIdx.z * channels * oh * ow + oy * ow + ox;
        int left = channels;
        while (left-- > 0) {
            float value = 0.0f;
            if (within(north, west, h, w)) value += from[north * w + west] * nw;
            if (within(north, east, h, w)) value += from[north * w + east] * ne;
            if (within(south, west, h, w)) value += from[south * w + west] * sw;
            if (within(south, east, h, w)) value += from[south * w + east] * se;
            *to = value;
            from += h * w;
            to += oh * ow;
        }
    }
}
