// kernels/layernorm.cu without shuffles.
#include "block_total.h"

__kernel void layernorm(__global const float *restrict x, __global const float *restrict weight,
                        __global const float *restrict bias, __global float *restrict y, int cols,
                        float eps) {
    __local float parts[257];
    x += get_group_id(0) * cols;
    y += get_group_id(0) * cols;

    float sum = 0.0f;
    for (int c = get_local_id(0); c < cols; c += 256) sum += x[c];
    float mean = block_sum(sum, parts) / cols;

    float squares = 0.0f;
    for (int c = get_local_id(0); c < cols; c += 256) {
        float d = x[c] - mean;
        squares += d * d;
    }
    float rstd = rsqrt(block_sum(squares, parts) / cols + eps);

    for (int c = get_local_id(0); c < cols; c += 256)
        y[c] = (x[c] - mean) * rstd * weight[c] + bias[c];
}
