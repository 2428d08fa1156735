// Emission and absorption along rays through a trilinear volume, one thread per pixel. A pinhole
// camera looks along z at the unit cube; a ray ends when it leaves the cube or becomes opaque.
// Sizes:          volume: [res, res, res] of (r, g, b, density); frame: [imageH, imageW] of
//                 (r, g, b, opacity); res = 128, imageW = imageH = 512, maxSteps = 128
// Launch:         grid (ceil(imageW / 8), ceil(imageH / 8)), block (8, 8)
// Differentiated: volume, from a seed on frame

__device__ inline float4 lerp4(float4 a, float4 b, float t) {
    return make_float4(a.x + t * (b.x - a.x), a.y + t * (b.y - a.y), a.z + t * (b.z - a.z),
                       a.w + t * (b.w - a.w));
}

struct Volume {
    const float4 *voxels;
    int res;

    __device__ float4 at(int x, int y, int z) const { return voxels[(z * res + y) * res + x]; }

    __device__ float4 sample(float3 p) const {
        float gx = p.x * (res - 1), gy = p.y * (res - 1), gz = p.z * (res - 1);
        int x = min((int)gx, res - 2), y = min((int)gy, res - 2), z = min((int)gz, res - 2);
        float u = gx - x, v = gy - y, w = gz - z;
        float4 c00 = lerp4(at(x, y, z), at(x + 1, y, z), u);
        float4 c10 = lerp4(at(x, y + 1, z), at(x + 1, y + 1, z), u);
        float4 c01 = lerp4(at(x, y, z + 1), at(x + 1, y, z + 1), u);
        float4 c11 = lerp4(at(x, y + 1, z + 1), at(x + 1, y + 1, z + 1), u);
        return lerp4(lerp4(c00, c10, v), lerp4(c01, c11, v), w);
    }
};

extern "C" __global__ void ray_march(float4 *frame, const float4 *volume, int res, int imageW,
                                     int imageH, int maxSteps) {
    const float focal = 2.7183f, opacityThreshold = 0.99f;
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if ((x >= imageW) || (y >= imageH)) return;

    // The ray enters the face z = 0 at (0.5 + u, 0.5 + v).
    float u = (x + 0.5f) / imageW - 0.5f, v = (y + 0.5f) / imageH - 0.5f;
    float dz = 1.0f / maxSteps;
    float stepLength = dz * sqrtf(1.0f + (u * u + v * v) / (focal * focal));
    Volume grid = {volume, res};
    float4 sum = make_float4(0.0f, 0.0f, 0.0f, 0.0f);

    for (int i = 0; i < maxSteps; i++) {
        float z = (i + 0.5f) * dz, spread = 1.0f + z / focal;
        float3 pos = make_float3(0.5f + u * spread, 0.5f + v * spread, z);
        if (pos.x < 0.0f || pos.x > 1.0f || pos.y < 0.0f || pos.y > 1.0f) break;

        float4 col = grid.sample(pos);
        float weight = (1.0f - sum.w) * (1.0f - __expf(-col.w * stepLength));
        sum.x += weight * col.x;
        sum.y += weight * col.y;
        sum.z += weight * col.z;
        sum.w += weight;
        if (sum.w > opacityThreshold) break;
    }
    frame[y * imageW + x] = sum;
}
