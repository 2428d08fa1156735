// One time step of the damped 2-D wave equation, for several shots at once (blockIdx.z).
// Speeds are in cells a step. Each shot's source is one cell, which is pushed by `pulse`.

__global__ void step(const float *now, const float *before, const float *speed,
                     const float *damping, const int2 *sources, const float *pulse, float *next,
                     int nx, int ny) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= nx - 1 || y >= ny - 1) return;
    int cell = y * nx + x, i = blockIdx.z * nx * ny + cell;

    float laplacian = now[i - 1] + now[i + 1] + now[i - nx] + now[i + nx] - 4 * now[i];
    float force = speed[cell] * speed[cell] * laplacian;
    if (x == sources[blockIdx.z].x && y == sources[blockIdx.z].y) force += *pulse;
    next[i] = (2 * now[i] - (1 - damping[cell]) * before[i] + force) / (1 + damping[cell]);
}
