// RMS normalisation with a gain, one warp per row, four floats per load.
// Sizes:          input, output: [n_rows, hidden]; gain: [hidden]; n_rows = 32768, hidden = 1536
//                 (a multiple of 4), epsilon = 1e-6
// Launch:         grid ceil(n_rows / 4), block (32, 4)
// Differentiated: input, gain, from a seed on output

constexpr int kWarpSize = 32;

template <typename T> __device__ __forceinline__ T warpReduceSum(T val) {
#pragma unroll
    for (int delta = kWarpSize / 2; delta >= 1; delta /= 2)
        val += __shfl_down_sync(0xffffffff, val, delta);
    return __shfl_sync(0xffffffff, val, 0);
}

extern "C" __global__ void rmsnorm(float *output, const float *input, const float *gain,
                                   const int n_rows, const int hidden, const float epsilon) {
    const int row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= n_rows) return;

    const int n_vec = hidden >> 2;
    const float4 *in4 = reinterpret_cast<const float4 *>(input) + (long long)row * n_vec;
    const float4 *gain4 = reinterpret_cast<const float4 *>(gain);
    float4 *out4 = reinterpret_cast<float4 *>(output) + (long long)row * n_vec;

    float ss = 0.f;
    for (int v = threadIdx.x; v < n_vec; v += kWarpSize) {
        const float4 t = in4[v];
        ss += t.x * t.x + t.y * t.y + t.z * t.z + t.w * t.w;
    }
    const float inv_rms = rsqrtf(warpReduceSum(ss) / hidden + epsilon);

    for (int v = threadIdx.x; v < n_vec; v += kWarpSize) {
        float4 t = in4[v];
        const float4 g = gain4[v];
        t.x *= inv_rms * g.x;
        t.y *= inv_rms * g.y;
        t.z *= inv_rms * g.z;
        t.w *= inv_rms * g.w;
        out4[v] = t;
    }
}
