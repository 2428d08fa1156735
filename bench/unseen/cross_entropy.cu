// Cross-entropy of logits against class labels, one block per token: a running maximum and sum in
// one pass, then a tree in shared memory. A negative label is ignored, with a loss of 0.
// Sizes:          logits: [tokens, V]; labels, losses: [tokens]; tokens = 4096, V = 32000
// Launch:         grid tokens, block 256
// Differentiated: logits, from a seed on losses

#define BLOCK_SIZE 256

extern "C" __global__ void cross_entropy(float *losses, const float *logits, const int *labels,
                                         int V) {
    __shared__ float smax[BLOCK_SIZE];
    __shared__ float ssum[BLOCK_SIZE];
    int idx = blockIdx.x;
    int tid = threadIdx.x;
    const float *row = logits + (long long)idx * V;

    float maxval = -1e30f;
    float sumval = 0.0f;
    for (int i = tid; i < V; i += BLOCK_SIZE) {
        float v = row[i];
        float newmax = fmaxf(maxval, v);
        sumval = sumval * expf(maxval - newmax) + expf(v - newmax);
        maxval = newmax;
    }
    smax[tid] = maxval;
    ssum[tid] = sumval;

    for (int stride = BLOCK_SIZE / 2; stride > 0; stride >>= 1) {
        __syncthreads();
        if (tid < stride) {
            float a = smax[tid], b = smax[tid + stride];
            float m = fmaxf(a, b);
            ssum[tid] = ssum[tid] * expf(a - m) + ssum[tid + stride] * expf(b - m);
            smax[tid] = m;
        }
    }

    if (tid == 0) {
        int label = labels[idx];
        losses[idx] = label < 0 ? 0.0f : smax[0] + logf(ssum[0]) - row[label];
    }
}
