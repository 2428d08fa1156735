// Causal depthwise convolution along time, then SiLU: one block per sequence and channel.
// Sizes:          x, out: [batch, dim, seqlen]; weight: [dim, 4]; bias: [dim];
//                 batch = 8, dim = 2048, seqlen = 2048
// Launch:         grid (batch, dim), block 128
// Differentiated: x, weight, bias, from a seed on out

static constexpr int kWidth = 4;

extern "C" __global__ void __launch_bounds__(128)
    causal_conv(const float *__restrict__ x, const float *__restrict__ weight,
                const float *__restrict__ bias, float *__restrict__ out, int dim, int seqlen) {
    const int batch_id = blockIdx.x;
    const int channel_id = blockIdx.y;
    const size_t offset = (static_cast<size_t>(batch_id) * dim + channel_id) * seqlen;

    float taps[kWidth];
#pragma unroll
    for (int w = 0; w < kWidth; ++w) {
        taps[w] = weight[channel_id * kWidth + w];
    }
    const float bias_val = bias[channel_id];

    for (int t = threadIdx.x; t < seqlen; t += blockDim.x) {
        float acc = bias_val;
#pragma unroll
        for (int w = 0; w < kWidth; ++w) {
            const int source = t - (kWidth - 1 - w);
            if (source >= 0) {
                acc += taps[w] * x[offset + source];
            }
        }
        out[offset + t] = acc / (1.0f + expf(-acc));
    }
}
