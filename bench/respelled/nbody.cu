// kernels/nbody.cu respelled: a helper for each pair, a `while` over numbered tiles, dynamic shared
// memory, no __restrict__.
// Launch: grid ceil(n / 128), block 128, dynamic shared memory 2048 bytes

__device__ float4 fetch(const float4 *body, int index, int n) {
    if (index >= n) return make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    return body[index];
}

__device__ void attract(float3 &total, const float4 &target, const float4 &source, float eps2) {
    const float3 r = make_float3(source.x - target.x, source.y - target.y, source.z - target.z);
    const float inverse = rsqrtf(eps2 + r.x * r.x + r.y * r.y + r.z * r.z);
    const float strength = inverse * inverse * inverse * source.w;
    total.x += strength * r.x;
    total.y += strength * r.y;
    total.z += strength * r.z;
}

extern "C" __global__ void nbody(float4 *acc, const float4 *body, float eps2, int n) {
    extern __shared__ float4 staged[];
    const int self = threadIdx.x + blockIdx.x * blockDim.x;
    const float4 target = fetch(body, self, n);
    float3 total = make_float3(0.0f, 0.0f, 0.0f);

    int tile = 0;
    while (tile * blockDim.x < n) {
        __syncthreads();
        staged[threadIdx.x] = fetch(body, tile * blockDim.x + threadIdx.x, n);
        __syncthreads();
#pragma unroll 4
        for (unsigned s = 0; s < blockDim.x; ++s) attract(total, target, staged[s], eps2);
        ++tile;
    }
    if (self >= n) return;
    acc[self] = make_float4(total.x, total.y, total.z, 0.0f);
}
