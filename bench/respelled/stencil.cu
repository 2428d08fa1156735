// kernels/stencil.cu respelled: 3-D blocks, an index macro, one store, no __restrict__.
// Launch: grid (ceil(nx / 32), ceil(ny / 4), ceil(nz / 2)), block (32, 4, 2)

#define AT(i, j, k) ((i) + nx * ((j) + ny * (k)))

__device__ bool is_interior(int index, int size) { return 0 < index && index + 1 < size; }

extern "C" __global__ void stencil(float *u_next, const float *u, const float *u_prev,
                                   const float *vel, float dt, int nx, int ny, int nz) {
    const int i = threadIdx.x + blockIdx.x * blockDim.x;
    const int j = threadIdx.y + blockIdx.y * blockDim.y;
    const int k = threadIdx.z + blockIdx.z * blockDim.z;

    if (i < nx && j < ny && k < nz) {
        float next = 0.0f;
        if (is_interior(i, nx) && is_interior(j, ny) && is_interior(k, nz)) {
            const float twice = 2.0f * u[AT(i, j, k)];
            const float uxx = u[AT(i + 1, j, k)] - twice + u[AT(i - 1, j, k)];
            const float uyy = u[AT(i, j + 1, k)] - twice + u[AT(i, j - 1, k)];
            const float uzz = u[AT(i, j, k + 1)] - twice + u[AT(i, j, k - 1)];
            const float v = vel[AT(i, j, k)];
            next = twice - u_prev[AT(i, j, k)] + dt * dt * v * v * (uxx + uyy + uzz);
        }
        u_next[AT(i, j, k)] = next;
    }
}
