// Adds up coloured 2-D Gaussians: one block for a tile of 16 x 16 pixels, one thread for a pixel.
// Tile t draws the splats listed[first[t]] to listed[first[t + 1] - 1].

#define TILE 16
#define BATCH (TILE * TILE)

struct Splat {
    float x, y;
    float log_width, log_height, angle;
    float red, green, blue;
};

// A splat as the pixels need it. The axes are scaled to measure in standard deviations.
struct Shape {
    float2 centre, across, along;
    float3 colour;
};

__device__ Shape shape_of(Splat s) {
    float c = cosf(s.angle), n = sinf(s.angle), u = expf(-s.log_width), v = expf(-s.log_height);
    return {{s.x, s.y}, {c * u, n * u}, {-n * v, c * v}, {s.red, s.green, s.blue}};
}

__global__ void draw(const Splat *splats, const int *first, const int *listed, float3 *image,
                     int width, int height) {
    __shared__ Shape batch[BATCH];
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    int tile = blockIdx.y * gridDim.x + blockIdx.x, rank = threadIdx.y * TILE + threadIdx.x;
    float3 sum = {0, 0, 0};

    for (int start = first[tile]; start < first[tile + 1]; start += BATCH) {
        int count = min(BATCH, first[tile + 1] - start);
        if (rank < count) batch[rank] = shape_of(splats[listed[start + rank]]);
        __syncthreads();
        for (int k = 0; k < count; k++) {
            Shape s = batch[k];
            float dx = x + 0.5f - s.centre.x, dy = y + 0.5f - s.centre.y;
            float u = dx * s.across.x + dy * s.across.y, v = dx * s.along.x + dy * s.along.y;
            float weight = expf(-0.5f * fminf(u * u + v * v, 40.0f));
            sum.x += weight * s.colour.x;
            sum.y += weight * s.colour.y;
            sum.z += weight * s.colour.z;
        }
        __syncthreads();
    }
    if (x < width && y < height) image[y * width + x] = sum;
}
