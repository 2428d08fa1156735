// kernels/recurrence.cu respelled: pointers that move in a `while`, a helper, no __restrict__.
// Launch: grid ceil(channels / 64), block 64

__device__ float sigmoid(float v) { return 1.0f / (expf(-v) + 1.0f); }

extern "C" __global__ void recurrence(float *h, const float *h0, const float *gate, const float *b,
                                      int channels, int steps) {
    const unsigned channel = threadIdx.x + blockDim.x * blockIdx.x;
    if (channel < channels) {
        gate += channel;
        b += channel;
        h += channel;
        float carry = h0[channel];
        int remaining = steps;
        while (remaining > 0) {
            carry = fmaf(sigmoid(*gate), carry, *b);
            *h = carry;
            gate += channels;
            b += channels;
            h += channels;
            --remaining;
        }
    }
}
