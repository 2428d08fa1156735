// The scan h[t] = keep[t] * h[t - 1] + add[t] along each row, by one warp, 32 steps at a time.
// Two steps of that form make one of the same form, so the lanes combine theirs with shuffles.

__global__ void recur(const float *keep, const float *add, float *h, int steps) {
    int lane = threadIdx.x, row = blockIdx.x * steps;
    float carried = 0;
    for (int start = 0; start < steps; start += 32) {
        int t = start + lane;
        float a = t < steps ? keep[row + t] : 1, b = t < steps ? add[row + t] : 0;
        for (int gap = 1; gap < 32; gap *= 2) {
            float earlier_a = __shfl_up_sync(~0u, a, gap), earlier_b = __shfl_up_sync(~0u, b, gap);
            if (lane >= gap) {
                b += a * earlier_b;
                a *= earlier_a;
            }
        }
        float state = a * carried + b;
        if (t < steps) h[row + t] = state;
        carried = __shfl_sync(~0u, state, 31);
    }
}
